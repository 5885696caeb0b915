//! Fits whose oracle is a Python object.

use super::vector::Vector;
use super::{Settings, misfit};
use crate::convert::{Array1, copied, from_python, to_python};
use crate::job::execute;
use kernml_core::storage::Matrix;
use kernml_core::structured::{
    self as core, Entry, Expansion, Form, KernelRows, Linear, Oracle, Plane, Problem, Solution,
    Space, Weighted,
};
use kernml_core::{Context, Result};
use numpy::PyArray1;
use numpy::prelude::*;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::sync::{Arc, Mutex, RwLock};

/// The nanoseconds to spend on known planes for each call of a hook: a small part of any call.
const COST: f64 = 2_500.0;
const UNPOISONED: &str = "nothing panics while it holds the lock";

/// An output, its loss, and the joint features of the truth and of the output.
type Answer = (Py<PyAny>, f64, Py<Vector>, Py<Vector>);

struct Output(Py<PyAny>, f64);

/// The planes along which the weights have moved since Python last saw them.
#[derive(Default)]
struct Changes {
    planes: Vec<Plane>,
    entries: usize,
}

struct Hooks {
    oracle: Py<PyAny>,
    form: Form,
    /// Explicit weights are mirrored in this array, of this length.
    mirror: Option<(Py<PyArray1<f64>>, usize)>,
    changes: Mutex<Changes>,
}

/// Whether to copy all weights rather than look up the changed ones.
fn are_many(entries: usize, dimension: usize) -> bool {
    16 * entries > dimension
}

impl Hooks {
    fn plane(&self, (output, loss, truth, guess): Answer) -> Plane {
        Plane::of_output(self.form, loss, truth.get().minus(guess.get()), Output(output, loss))
    }

    fn publish(&self, py: Python<'_>, weights: &[f64]) -> PyResult<()> {
        let changes = &mut *self.changes.lock().expect(UNPOISONED);
        let Some((mirror, dimension)) = self.mirror.as_ref().filter(|_| changes.entries > 0) else {
            return Ok(());
        };
        let mut mirror = mirror.bind(py).try_readwrite()?;
        let mirror = mirror.as_slice_mut()?;
        if are_many(std::mem::take(&mut changes.entries), *dimension) {
            mirror.copy_from_slice(&weights[..*dimension]);
        } else {
            for entry in changes.planes.iter().flat_map(Plane::entries) {
                mirror[entry.id as usize] = weights[entry.id as usize];
            }
        }
        changes.planes.clear();
        Ok(())
    }

    fn start_from(&self, problem: &mut Problem, known: Vec<(usize, Answer, f64)>) {
        for (block, answer, share) in known {
            problem.planes.push(Weighted { block, plane: self.plane(answer), share });
        }
    }
}

impl Oracle for Hooks {
    fn most_violated(
        &self,
        example: usize,
        space: &dyn Space,
        _: Context,
    ) -> Result<Option<Plane>> {
        Python::attach(|py| {
            self.publish(py, space.direct())?;
            let answer = self.oracle.bind(py).call_method1(intern!(py, "ask"), (example,))?;
            Ok(answer.extract::<Option<Answer>>()?.map(|answer| self.plane(answer)))
        })
        .map_err(from_python)
    }

    fn cost(&self) -> f64 {
        COST
    }

    fn is_parallel(&self) -> bool {
        false
    }

    fn moved(&self, planes: &[Plane], steps: &[f64]) {
        let Some((_, dimension)) = self.mirror else { return };
        let changes = &mut *self.changes.lock().expect(UNPOISONED);
        for (plane, &step) in planes.iter().zip(steps) {
            if step != 0.0 && !are_many(changes.entries, dimension) {
                changes.entries += plane.direct_count() + 1;
                changes.planes.push(plane.clone());
            }
        }
    }
}

impl KernelRows for Hooks {
    fn row(&self, row: usize) -> Result<Vec<f64>> {
        Python::attach(|py| {
            let values = self.oracle.bind(py).call_method1(intern!(py, "kernel_row"), (row,))?;
            Ok(copied(&values.extract::<Array1<f64>>()?))
        })
        .map_err(from_python)
    }
}

fn report<'py>(
    py: Python<'py>,
    settings: &Settings,
    solution: &Solution,
) -> PyResult<Bound<'py, PyDict>> {
    let report = settings.report(py, solution)?;
    let found = || solution.active.iter().filter_map(|active| active.plane.origin::<Output>());
    report.set_item("outputs", found().map(|output| output.0.bind(py)).collect::<Vec<_>>())?;
    report.set_item("losses", PyArray1::from_iter(py, found().map(|output| output.1)))?;
    Ok(report)
}

#[pyfunction]
pub fn fit_explicit<'py>(
    settings: Settings,
    oracle: Py<PyAny>,
    known: Vec<(usize, Answer, f64)>,
    weights: Bound<'py, PyArray1<f64>>,
    run: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyDict>> {
    let (py, dimension) = (run.py(), weights.len());
    let fits = |entry: &Entry| entry.is_direct() && (entry.id as usize) < dimension;
    let mut problem = settings.problem(|entry| Some(entry).filter(fits))?;
    let mirror = Some((weights.unbind(), dimension));
    let hooks = Hooks { oracle, form: settings.form(), mirror, changes: Mutex::default() };
    hooks.start_from(&mut problem, known);
    let no_rows = Matrix::dense(0, 0, Vec::new());
    let mut space = no_rows.and_then(|rows| Linear::new(dimension, rows, 0)).map_err(to_python)?;
    let solution = execute(run, |context| core::solve(problem, &hooks, &mut space, context))?;
    hooks.publish(py, space.direct())?;
    report(py, &settings, &solution)
}

/// A kernel expansion while it is being fitted.
#[pyclass(frozen, module = "kernml._core.structured")]
#[derive(Default)]
pub struct Tables(Arc<RwLock<core::Tables>>);

#[pymethods]
impl Tables {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn score(&self, row: usize, id: usize) -> Option<f64> {
        self.0.read().expect(UNPOISONED).scores.get(id)?.get(row).copied()
    }

    fn coefficients<'py>(&self, py: Python<'py>, id: usize) -> Bound<'py, PyArray1<f64>> {
        let tables = self.0.read().expect(UNPOISONED);
        PyArray1::from_slice(py, tables.coefficients.get(id).map_or(&[], Vec::as_slice))
    }
}

#[pyfunction]
pub fn fit_terms<'py>(
    settings: Settings,
    oracle: Py<PyAny>,
    known: Vec<(usize, Answer, f64)>,
    tables: &Tables,
    rows: usize,
    run: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyDict>> {
    if !tables.0.read().expect(UNPOISONED).scores.is_empty() {
        return Err(misfit("a used table"));
    }
    let mut problem = settings.problem(|entry| (!entry.is_direct()).then_some(entry))?;
    let hooks = Hooks { oracle, form: settings.form(), mirror: None, changes: Mutex::default() };
    hooks.start_from(&mut problem, known);
    let solution = execute(run, |context| {
        let mut space = Expansion::new(0, &hooks, (rows, 0), tables.0.clone(), context)?;
        core::solve(problem, &hooks, &mut space, context)
    })?;
    let report = report(run.py(), &settings, &solution)?;
    settings.report_terms(&report, &solution)?;
    Ok(report)
}
