//! `kernml._core.linalg`.

use crate::convert::{Array1, Array2, Strided, copied, zeros};
use crate::job::execute;
use crate::kernel::Source;
use crate::storage::Matrix;
use kernml_core::linalg::{self, Dense, Gram, Regularisation, eigen};
use kernml_core::{Context, Result, kernel};
use numpy::prelude::*;
use numpy::{PyArray1, PyArray2, PyReadwriteArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

type Vector<'py> = Bound<'py, PyArray1<f64>>;
type Table<'py> = Bound<'py, PyArray2<f64>>;
type Scratch<'py> = PyReadwriteArray2<'py, f64>;
type Run<'py> = Bound<'py, PyAny>;

/// A pivot that has shrunk to this share of its diagonal entry is mostly rounding error.
const LEAST_PIVOT: f64 = 64.0 * f64::EPSILON;

/// A new array, whose zeros `write` replaces under the run.
fn written<'py>(
    shape: (usize, usize),
    run: &Run<'py>,
    write: impl FnOnce(&mut [f64], Context) -> Result<()> + Send,
) -> PyResult<Table<'py>> {
    let table = zeros(run.py(), shape)?;
    let mut values = table.readwrite();
    let out = values.as_slice_mut()?;
    execute(run, |context| write(out, context))?;
    Ok(table)
}

/// An array's values where they lie, which must be row by row or column by column.
fn borrowed<'a>(array: &'a Strided<f64>) -> PyResult<Dense<'a>> {
    let (view, (rows, width)) = (array.as_array(), array.as_array().dim());
    match (view.to_slice(), view.reversed_axes().to_slice()) {
        (Some(values), _) => Ok(Dense::new(values, rows, width)),
        (_, Some(values)) => Ok(Dense::new(values, width, rows).transposed_if(true)),
        _ => Err(PyValueError::new_err("expected a contiguous array")),
    }
}

#[pyfunction]
#[pyo3(signature = (left, right, run, *, transposed = false))]
fn product<'py>(
    left: &Bound<'py, PyAny>,
    right: &Bound<'py, PyAny>,
    run: &Run<'py>,
    transposed: bool,
) -> PyResult<Table<'py>> {
    if let Ok(matrix) = left.cast::<Matrix>() {
        let (matrix, right) = (&matrix.get().0, right.extract::<Array2<f64>>()?);
        let right = (right.as_slice()?, right.shape()[1]);
        let height = if transposed { matrix.width() } else { matrix.len() };
        return written((height, right.1), run, |out, context| {
            linalg::product(&matrix.wide(context)?, transposed, right, out, context)
        });
    }
    let (left, right) = (left.extract()?, right.extract()?);
    let (left, right) = (borrowed(&left)?.transposed_if(transposed), borrowed(&right)?);
    written((left.shape().0, right.shape().1), run, |out, context| {
        linalg::dense_product(left, right, out, context)
    })
}

#[pyfunction]
fn far_origin<'py>(
    matrix: &Matrix,
    weights: Option<Array1<f64>>,
    run: &Run<'py>,
) -> PyResult<Option<Vector<'py>>> {
    let weights = weights.as_ref().map(copied);
    let far = execute(run, |context| {
        linalg::far_columns(&matrix.0.wide(context)?, weights.as_deref(), context)
    })?;
    Ok(linalg::origin_of(&far, matrix.0.width()).map(|origin| origin.into_pyarray(run.py())))
}

#[pyfunction]
fn shifted(matrix: &Matrix, origin: Array1<f64>, run: &Run) -> PyResult<Matrix> {
    let origin = copied(&origin);
    execute(run, |context| linalg::shifted(&matrix.0.wide(context)?, &origin, context))
        .map(Matrix::of)
}

#[pyfunction]
fn decompose<'py>(mut matrix: Scratch, mut rows: Scratch, run: &Run<'py>) -> PyResult<Vector<'py>> {
    let (matrix, rows) = (matrix.as_slice_mut()?, rows.as_slice_mut()?);
    Ok(execute(run, |context| eigen::decompose(matrix, rows, context))?.into_pyarray(run.py()))
}

#[pyfunction]
fn reflect(reflections: Scratch, mut rows: Scratch, run: &Run) -> PyResult<()> {
    let (reflections, rows) = (reflections.as_slice()?, rows.as_slice_mut()?);
    execute(run, |context| eigen::reflect(reflections, rows, context))
}

#[pyclass(module = "kernml._core.linalg")]
struct Symmetric(linalg::Symmetric);

#[pymethods]
impl Symmetric {
    #[staticmethod]
    fn of_source(source: &Source, scale: Array1<f64>, run: &Run) -> PyResult<Option<Self>> {
        let scale = copied(&scale);
        Ok(execute(run, |context| kernel::symmetric(&*source.0, &scale, context))?.map(Self))
    }

    #[staticmethod]
    #[pyo3(signature = (rows, weights, run, *, optional = true))]
    fn of_columns(
        rows: &Matrix,
        weights: Array1<f64>,
        run: &Run,
        optional: bool,
    ) -> PyResult<Option<Self>> {
        let weights = copied(&weights);
        let rows = rows.wide(run.py())?;
        let gram = Gram { is_optional: optional, ..Gram::of(&rows, &weights) };
        Ok(execute(run, |context| gram.matrix(context))?.map(Self))
    }

    fn diagonal<'py>(&self, py: Python<'py>) -> Vector<'py> {
        self.0.diagonal().into_pyarray(py)
    }

    fn to_dense<'py>(&self, run: &Run<'py>) -> PyResult<Table<'py>> {
        let size = self.0.size();
        written((size, size), run, |out, context| {
            let (mut rows, mut pace) = (out.chunks_mut(size.max(1)).enumerate(), context.pace());
            rows.try_for_each(|(row, out)| pace.count(size).map(|()| self.0.write_row(row, out)))
        })
    }

    fn times<'py>(&self, vector: Array1<f64>, run: &Run<'py>) -> PyResult<Vector<'py>> {
        let vector = copied(&vector);
        Ok(execute(run, |context| self.0.times(&vector, context))?.into_pyarray(run.py()))
    }

    fn subtract_outer(&mut self, a: Array1<f64>, b: Array1<f64>, run: &Run) -> PyResult<()> {
        let (a, b) = (copied(&a), copied(&b));
        let less_outer = |entry: f64, [a, b]: [f64; 2], [c, d]: [f64; 2]| entry - (a * d + b * c);
        execute(run, |context| self.0.update([&a, &b], context, less_outer))
    }

    fn factor(&mut self, shift: f64, keep: bool, run: &Run) -> PyResult<Option<Cholesky>> {
        let factor = execute(run, |context| {
            let matrix =
                if keep { self.0.copy(context.part(0.0))? } else { std::mem::take(&mut self.0) };
            let shift = Regularisation::Shift { shift, least_pivot: LEAST_PIVOT };
            linalg::Cholesky::of(matrix, shift, context)
        })?;
        Ok(factor.map(Cholesky))
    }
}

#[pyclass(frozen, module = "kernml._core.linalg")]
struct Cholesky(linalg::Cholesky);

#[pymethods]
impl Cholesky {
    fn solve<'py>(&self, values: Array2<f64>, run: &Run<'py>) -> PyResult<Table<'py>> {
        let (shape, values) = (values.as_array().dim(), values.as_slice()?);
        written(shape, run, |out, context| {
            out.copy_from_slice(values);
            self.0.solve_columns(out, shape.1, context)
        })
    }

    fn inverse_diagonal<'py>(&self, run: &Run<'py>) -> PyResult<Option<Vector<'py>>> {
        let diagonal = execute(run, |context| self.0.inverse_diagonal(context))?;
        Ok(diagonal.map(|values| values.into_pyarray(run.py())))
    }

    fn leverages<'py>(
        &self,
        rows: &Matrix,
        centre: Array1<f64>,
        run: &Run<'py>,
    ) -> PyResult<Option<Vector<'py>>> {
        let centre = copied(&centre);
        let leverages =
            execute(run, |context| self.0.leverages(&rows.0.wide(context)?, &centre, context))?;
        Ok(leverages.map(|values| values.into_pyarray(run.py())))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Symmetric>()?;
    module.add_class::<Cholesky>()?;
    module.add_function(wrap_pyfunction!(decompose, module)?)?;
    module.add_function(wrap_pyfunction!(reflect, module)?)?;
    module.add_function(wrap_pyfunction!(far_origin, module)?)?;
    module.add_function(wrap_pyfunction!(shifted, module)?)?;
    module.add_function(wrap_pyfunction!(product, module)?)
}
