//! `kernml._core.neighbours`.

use crate::convert::{Array1, copied, positions, zeros};
use crate::job::execute;
use crate::kernel::Source;
use kernml_core::neighbours::{Rule, Voters};
use numpy::prelude::*;
use numpy::{PyArray1, PyArray2};
use pyo3::prelude::*;

/// Scores, and the winning classes.
type Votes<'py> = (Bound<'py, PyArray2<f64>>, Bound<'py, PyArray1<i64>>);

#[pyfunction]
#[pyo3(signature = (source, *, offsets, factor, rounding, weights, codes, classes, by_class, ks, run))]
#[allow(clippy::too_many_arguments)]
fn scores<'py>(
    source: &Source,
    offsets: Array1<f64>,
    factor: f64,
    rounding: f64,
    weights: Array1<f64>,
    codes: Array1<i64>,
    classes: usize,
    by_class: bool,
    ks: Vec<f64>,
    run: &Bound<'py, PyAny>,
) -> PyResult<Votes<'py>> {
    let voters = Voters {
        offsets: &copied(&offsets),
        factor,
        rounding,
        weights: &copied(&weights),
        codes: &positions(&codes, classes)?,
        classes,
        rule: if by_class { Rule::Similarity } else { Rule::Vote },
    };
    let scores = zeros(run.py(), (source.0.shape().1, ks.len() * classes))?;
    let mut writable = scores.readwrite();
    let out = writable.as_slice_mut()?;
    let winners = execute(run, |context| voters.score(&*source.0, &ks, out, context))?;
    Ok((scores, PyArray1::from_iter(run.py(), winners.into_iter().map(i64::from))))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(scores, module)?)
}
