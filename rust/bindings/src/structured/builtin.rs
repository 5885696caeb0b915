//! The structures that run wholly in Rust.

use super::{Settings, misfit};
use crate::convert::{Array1, Array2, copied, to_python, zeros};
use crate::job::{execute, require_memory};
use crate::kernel::Source;
use crate::storage::Matrix;
use kernml_core::structured::builtin::{
    self, Examples, MultiLabel, Multiclass, Output, Ranking, Structure, Tagging,
};
use kernml_core::structured::{
    self as core, Entry, Expansion, Linear, Problem, Solution, SourceRows, Space, Weighted,
};
use kernml_core::{Context, Result};
use numpy::PyArray1;
use numpy::prelude::*;
use pyo3::prelude::*;
use pyo3::types::PyDict;

type Floats<'py> = Array1<'py, f64>;
type Ints<'py> = Array1<'py, i64>;

/// The attributes of Python's `TrainingSet`.
#[derive(FromPyObject)]
struct TrainingSet<'py> {
    starts: Ints<'py>,
    truths: Floats<'py>,
    intercept: bool,
    /// Examples, shares, and the starts and numbers of outputs.
    known: (Ints<'py>, Floats<'py>, Ints<'py>, Floats<'py>),
}

fn sizes(array: &Ints) -> Vec<usize> {
    array.as_array().iter().map(|&size| size as usize).collect()
}

#[pyclass(frozen, module = "kernml._core.structured")]
pub struct Native(Box<dyn Structure>);

impl Native {
    fn new(structure: Result<impl Structure + 'static>) -> PyResult<Self> {
        let structure = structure.map_err(to_python)?;
        if structure.ids() == 0 {
            return Err(misfit("a structure without classes"));
        }
        Ok(Self(Box::new(structure)))
    }

    fn examples(
        &self,
        settings: &Settings,
        training: &TrainingSet,
        rows: usize,
    ) -> PyResult<Examples<'_>> {
        require_memory(8.0 * training.truths.len() as f64, "the targets, rows by labels,")?;
        let (starts, truths) = (sizes(&training.starts), copied(&training.truths));
        if starts.last() != Some(&rows) || starts.len() != settings.examples + 1 {
            return Err(misfit("the training set"));
        }
        Examples::new(&*self.0, settings.form(), starts, truths, training.intercept)
            .map_err(to_python)
    }
}

fn start_from(problem: &mut Problem, examples: &Examples, training: &TrainingSet) -> PyResult<()> {
    let (blocks, shares, starts, numbers) = &training.known;
    let (starts, numbers) = (sizes(starts), numbers.as_slice()?);
    let weighted = sizes(blocks).into_iter().zip(copied(shares));
    for ((block, share), run) in weighted.zip(starts.windows(2)) {
        let plane = numbers.get(run[0]..run[1]).and_then(|it| examples.recalled(block, it));
        problem.planes.extend(plane.map(|plane| Weighted { block, plane, share }));
    }
    Ok(())
}

/// The solution, and the weights that belong to no feature.
fn solve(
    problem: Problem,
    examples: Examples,
    space: &mut dyn Space,
    context: Context,
) -> Result<(Solution, Vec<f64>)> {
    let examples = examples.scored_in(space);
    let solution = core::solve(problem, &examples, space, context)?;
    Ok((solution, space.direct()[..examples.direct_count()].to_vec()))
}

fn report<'py>(
    py: Python<'py>,
    settings: &Settings,
    (solution, direct): &(Solution, Vec<f64>),
) -> PyResult<Bound<'py, PyDict>> {
    let report = settings.report(py, solution)?;
    let (mut starts, mut numbers, mut losses) = (vec![0], Vec::new(), Vec::new());
    for output in solution.active.iter().filter_map(|active| active.plane.origin::<Output>()) {
        numbers.extend(&output.numbers);
        starts.push(numbers.len() as i64);
        losses.push(output.loss);
    }
    report
        .set_item("outputs", (starts.into_pyarray(py), PyArray1::<f64>::from_vec(py, numbers)))?;
    report.set_item("losses", losses.into_pyarray(py))?;
    report.set_item("direct", direct.to_pyarray(py))?;
    Ok(report)
}

#[pymethods]
impl Native {
    #[staticmethod]
    fn multiclass(classes: usize, losses: Option<Floats>) -> PyResult<Self> {
        Self::new(Multiclass::new(classes, losses.as_ref().map(copied)))
    }

    #[staticmethod]
    fn tagging(tags: usize) -> PyResult<Self> {
        Self::new(Ok(Tagging { tags }))
    }

    #[staticmethod]
    fn multilabel(labels: usize, pairs: bool) -> PyResult<Self> {
        Self::new(MultiLabel::new(labels, pairs))
    }

    #[staticmethod]
    fn ranking() -> PyResult<Self> {
        Self::new(Ok(Ranking))
    }

    #[getter]
    fn direct_count(&self) -> usize {
        self.0.direct_count()
    }

    fn fit_linear<'py>(
        &self,
        settings: Settings,
        training: TrainingSet<'py>,
        rows: &Matrix,
        run: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, ids, width) = (run.py(), self.0.ids(), rows.0.width());
        let examples = self.examples(&settings, &training, rows.0.len())?;
        let direct = examples.direct_count();
        let mut space = Linear::new(direct, rows.wide(py)?, ids).map_err(to_python)?;
        // Users count each id's features in turn, and then the direct weights.
        let mut problem = settings.problem(|entry| {
            let at = entry.is_direct().then_some(entry.id as usize)?;
            let place = match at.checked_sub(ids * width) {
                Some(place) => (place < direct).then_some(place)?,
                None => space.place(at % width, at / width),
            };
            Some(Entry::direct(place, entry.factor))
        })?;
        start_from(&mut problem, &examples, &training)?;
        let solved = execute(run, |context| solve(problem, examples, &mut space, context))?;
        let (report, weights) = (report(py, &settings, &solved)?, zeros(py, (width, ids))?);
        space.write_feature_weights(weights.readwrite().as_slice_mut()?);
        report.set_item("feature_weights", weights)?;
        Ok(report)
    }

    fn fit_kernel<'py>(
        &self,
        settings: Settings,
        training: TrainingSet<'py>,
        source: &Source,
        run: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let shape = (source.0.shape().0, self.0.ids());
        let examples = self.examples(&settings, &training, shape.0)?;
        let mut problem = settings.problem(|_| None)?;
        start_from(&mut problem, &examples, &training)?;
        let solved = execute(run, |context| {
            let kernel = SourceRows::new(&*source.0, context.part(0.0))?;
            let direct = examples.direct_count();
            let mut space = Expansion::new(direct, &kernel, shape, Default::default(), context)?;
            solve(problem, examples, &mut space, context)
        })?;
        let report = report(run.py(), &settings, &solved)?;
        settings.report_terms(&report, &solved.0)?;
        Ok(report)
    }

    fn predict<'py>(
        &self,
        scores: Array2<f64>,
        starts: Ints,
        direct: Floats,
        run: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let (scores, starts, direct) = (scores.as_slice()?, sizes(&starts), direct.as_slice()?);
        let found = execute(run, |it| builtin::predict(&*self.0, scores, &starts, direct, it))?;
        Ok(found.into_pyarray(run.py()))
    }
}

#[pyfunction]
pub fn swapped_pairs<'py>(
    truths: Floats<'py>,
    scores: Floats,
    starts: Ints,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let counts = builtin::swapped_pairs(copied(&truths), &copied(&scores), &sizes(&starts));
    Ok(counts.map_err(to_python)?.into_pyarray(truths.py()))
}
