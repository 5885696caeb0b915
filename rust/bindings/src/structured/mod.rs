//! `kernml._core.structured`.

mod builtin;
mod hooks;
mod vector;

use crate::convert::convergence_fields;
use kernml_core::structured::{Entry, Form, Plane, Problem, Solution, Solver, Weighted, merged};
use numpy::prelude::*;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use vector::Vector;

const SOLVERS: [(&str, Solver); 3] = [
    ("frank_wolfe", Solver::FrankWolfe),
    ("n_slack", Solver::NSlack),
    ("one_slack", Solver::OneSlack),
];

/// The attributes of Python's `Settings`.
#[derive(FromPyObject)]
struct Settings {
    form: (String, String),
    solver: Option<String>,
    tol: Option<f64>,
    costs: Vec<f64>,
    examples: usize,
    special: Vec<(usize, Py<Vector>, f64, f64)>,
}

/// The origin of a special constraint's plane: its number.
struct Special(usize);

fn form(rescaling: &str, slack: &str) -> Form {
    Form { slack_rescaling: rescaling == "slack", squared: slack == "l2" }
}

impl Settings {
    fn form(&self) -> Form {
        form(&self.form.0, &self.form.1)
    }

    /// `place` checks a special constraint's entry, and gives it as the space knows it.
    fn problem(&self, place: impl Fn(Entry) -> Option<Entry>) -> PyResult<Problem> {
        let mut planes = Vec::new();
        for (number, (block, vector, at_least, share)) in self.special.iter().enumerate() {
            let entries = vector.get().0.iter().map(|&entry| place(entry)).collect::<Option<_>>();
            let entries = entries.ok_or_else(|| misfit("a constraint"))?;
            let plane = Plane::new(entries, *at_least, Special(number));
            planes.push(Weighted { block: *block, plane, share: *share });
        }
        let named = SOLVERS.iter().find(|(name, _)| Some(*name) == self.solver.as_deref());
        Ok(Problem {
            form: self.form(),
            costs: self.costs.clone(),
            examples: self.examples,
            planes,
            solver: named.map(|&(_, solver)| solver),
            tolerance: self.tol,
        })
    }

    /// What every kind of fit reports, as the fields of Python's `Solved`.
    fn report<'py>(&self, py: Python<'py>, solution: &Solution) -> PyResult<Bound<'py, PyDict>> {
        let (mut special, mut examples, mut shares) =
            (vec![0.0; self.special.len()], vec![], vec![]);
        for Weighted { block, plane, share } in &solution.active {
            match plane.origin::<Special>() {
                Some(&Special(number)) => special[number] = *share,
                None => {
                    examples.push(*block as i64);
                    shares.push(*share);
                }
            }
        }
        let (report, misses) = (PyDict::new(py), solution.misses);
        let solver = SOLVERS.iter().find(|(_, solver)| *solver == solution.solver);
        report.set_item("convergence", convergence_fields(solution.convergence))?;
        report.set_item("solver", solver.map(|(name, _)| name))?;
        report.set_item("slacks", solution.slacks.to_pyarray(py))?;
        report.set_item("examples", examples.into_pyarray(py))?;
        report.set_item("shares", shares.into_pyarray(py))?;
        report.set_item("special_shares", special.into_pyarray(py))?;
        report.set_item("oracle_calls", solution.oracle_calls)?;
        report.set_item("misses", (misses.count, misses.example, misses.shortfall))?;
        Ok(report)
    }

    /// Adds a kernel expansion's terms, summed afresh so that unused rows are exactly absent.
    fn report_terms(&self, report: &Bound<'_, PyDict>, solution: &Solution) -> PyResult<()> {
        let mut terms = Vec::new();
        for Weighted { block, plane, share } in &solution.active {
            terms.extend(plane.terms().iter().map(|term| term.times(share * self.costs[*block])));
        }
        let (terms, py) = (merged(terms), report.py());
        let rows: Vec<i64> = terms.iter().map(|term| term.row.into()).collect();
        let ids: Vec<i64> = terms.iter().map(|term| term.id.into()).collect();
        let factors: Vec<f64> = terms.iter().map(|term| term.factor).collect();
        let arrays = (rows.into_pyarray(py), ids.into_pyarray(py), factors.into_pyarray(py));
        report.set_item("terms", arrays)
    }
}

fn misfit(what: &str) -> PyErr {
    PyValueError::new_err(format!("StructuredSVM: {what} does not fit the weights"))
}

/// The slack that an output needs if the truth's score leads its own by `lead`.
#[pyfunction]
fn violation(rescaling: &str, slack: &str, loss: f64, lead: f64) -> f64 {
    form(rescaling, slack).violation(loss, lead)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Vector>()?;
    module.add_class::<builtin::Native>()?;
    module.add_class::<hooks::Tables>()?;
    module.add_function(wrap_pyfunction!(violation, module)?)?;
    module.add_function(wrap_pyfunction!(builtin::swapped_pairs, module)?)?;
    module.add_function(wrap_pyfunction!(hooks::fit_explicit, module)?)?;
    module.add_function(wrap_pyfunction!(hooks::fit_terms, module)?)
}
