//! `kernml._core.eigen`.

use crate::job::execute;
use kernml_core::linalg::eigen;
use numpy::{IntoPyArray, PyArray1, PyReadwriteArray2};
use pyo3::prelude::*;

type Scratch<'py> = PyReadwriteArray2<'py, f64>;

#[pyfunction]
fn decompose<'py>(
    mut matrix: Scratch,
    mut vectors: Scratch,
    run: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (matrix, vectors) = (matrix.as_slice_mut()?, vectors.as_slice_mut()?);
    Ok(execute(run, |context| eigen::decompose(matrix, vectors, context))?.into_pyarray(run.py()))
}

#[pyfunction]
fn reflect(reflections: Scratch, mut vectors: Scratch, run: &Bound<PyAny>) -> PyResult<()> {
    let (reflections, vectors) = (reflections.as_slice()?, vectors.as_slice_mut()?);
    execute(run, |context| eigen::reflect(reflections, vectors, context))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(decompose, module)?)?;
    module.add_function(wrap_pyfunction!(reflect, module)?)
}
