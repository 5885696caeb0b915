//! `kernml._core.statistics`.

use crate::convert::{Array1, Array2, positions};
use crate::job::in_one_pass;
use kernml_core::{ensure, statistics};
use numpy::PyArray1;
use numpy::prelude::*;
use pyo3::prelude::*;

#[pyfunction]
fn first_appearances<'py>(
    keys: Array2<'py, u8>,
    codes: &Bound<'py, PyArray1<i64>>,
) -> PyResult<Bound<'py, PyArray1<i64>>> {
    let (py, width, mut codes) = (keys.py(), keys.shape()[1], codes.try_readwrite()?);
    let (keys, codes) = (keys.as_slice()?, codes.as_slice_mut()?);
    in_one_pass(py, codes.len(), |it| statistics::first_appearances(keys, width, codes, it))
        .map(|firsts| firsts.into_pyarray(py))
}

#[pyfunction]
fn errors<'py>(
    targets: Array1<'py, f64>,
    predictions: Array1<f64>,
    weights: Option<Array1<f64>>,
    starts: Array1<i64>,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (py, targets, predictions) = (targets.py(), targets.as_slice()?, predictions.as_slice()?);
    let weights = weights.as_ref().map(|it| it.as_slice()).transpose()?;
    let (count, starts) = (targets.len(), positions(&starts, targets.len() + 1)?);
    let found = in_one_pass(py, count, |context| {
        let are_aligned = predictions.len() == count && weights.is_none_or(|it| it.len() == count);
        ensure!(are_aligned && starts.is_sorted(), "the folds do not match their rows");
        let (mut found, mut pace) = (Vec::new(), context.pace());
        for rows in starts.windows(2).map(|ends| ends[0] as usize..ends[1] as usize) {
            pace.count(rows.len())?;
            let weights = weights.map(|all| &all[rows.clone()]);
            found.extend(statistics::errors(&targets[rows.clone()], &predictions[rows], weights));
        }
        Ok(found)
    })?;
    Ok(found.into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(errors, module)?)?;
    module.add_function(wrap_pyfunction!(first_appearances, module)?)
}
