//! `kernml._core.features`.

use crate::convert::copied;
use crate::job::execute;
use crate::storage::Matrix;
use kernml_core::features::{self, Norm, Scaling, Spread};
use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

type Floats<'py> = Bound<'py, PyArray1<f64>>;

#[pyfunction]
fn spread<'py>(
    matrix: &Matrix,
    weights: PyReadonlyArray1<f64>,
    run: &Bound<'py, PyAny>,
) -> PyResult<[Floats<'py>; 4]> {
    let weights = copied(&weights);
    let Spread { mean, deviation, min, max } =
        execute(run, |context| Spread::of(&matrix.0, &weights, context))?;
    Ok([mean, deviation, min, max].map(|values| values.into_pyarray(run.py())))
}

#[pyfunction]
fn scaled(
    matrix: &Matrix,
    center: PyReadonlyArray1<f64>,
    scale: PyReadonlyArray1<f64>,
    low: f64,
    span: f64,
    run: &Bound<'_, PyAny>,
) -> PyResult<Matrix> {
    let scaling = Scaling { center: &copied(&center), scale: &copied(&scale), low, span };
    execute(run, |context| scaling.apply(&matrix.0, context)).map(Matrix)
}

#[pyfunction]
fn normalized(matrix: &Matrix, norm: &str, run: &Bound<'_, PyAny>) -> PyResult<Matrix> {
    let norm = match norm {
        "l1" => Norm::L1,
        "l2" => Norm::L2,
        "max" => Norm::Max,
        _ => return Err(PyValueError::new_err(format!("there is no norm {norm:?}"))),
    };
    execute(run, |context| features::normalized(&matrix.0, norm, context)).map(Matrix)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(spread, module)?)?;
    module.add_function(wrap_pyfunction!(scaled, module)?)?;
    module.add_function(wrap_pyfunction!(normalized, module)?)
}
