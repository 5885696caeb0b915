//! `kernml._core.storage`.

use crate::convert::{Array1, Strided, copied, positions, to_python};
use crate::job::execute;
use kernml_core::Buffer;
use kernml_core::job::unwatched;
use kernml_core::storage::{self, Moments, Row};
use numpy::prelude::*;
use numpy::{PyArray1, PyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

type Array<'py, T> = Bound<'py, PyArray1<T>>;

#[pyclass(frozen, eq, module = "kernml._core.storage")]
#[derive(PartialEq)]
pub struct Matrix(pub storage::Matrix);

#[pymethods]
impl Matrix {
    #[staticmethod]
    #[pyo3(signature = (values, threads = 1))]
    fn dense(values: Strided<f64>, threads: usize) -> PyResult<Self> {
        let values = values.as_array();
        let copy_row = |index: usize, out: &mut [f64]| match values.row(index).as_slice() {
            Some(row) => out.copy_from_slice(row),
            None => out.iter_mut().zip(values.row(index)).for_each(|(out, &x)| *out = x),
        };
        let matrix = unwatched(threads, |context| {
            storage::Matrix::dense_from_rows(values.nrows(), values.ncols(), context, copy_row)
        });
        matrix.map(Self).map_err(to_python)
    }

    /// Only one block need exist at a time, so a frame is copied just once.
    #[staticmethod]
    fn from_blocks(rows: usize, width: usize, blocks: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut values = Buffer::zeroed(rows.saturating_mul(width)).map_err(to_python)?;
        let mut unfilled = values.chunks_mut(width.max(1));
        let mut count = 0usize;
        for block in blocks.try_iter()? {
            let block: Strided<f64> = block?.extract()?;
            let block = block.as_array();
            if block.ncols() != width {
                return Err(PyValueError::new_err("a block has another width than the matrix"));
            }
            count = count.saturating_add(block.nrows());
            for (row, out) in block.rows().into_iter().zip(&mut unfilled) {
                out.iter_mut().zip(row).for_each(|(out, &x)| *out = x);
            }
        }
        if count != rows {
            return Err(PyValueError::new_err(format!("the blocks have {count} rows, not {rows}")));
        }
        storage::Matrix::dense(rows, width, values).map(Self).map_err(to_python)
    }

    #[staticmethod]
    fn sparse(
        width: usize,
        starts: Array1<i64>,
        columns: Array1<i64>,
        values: Array1<f64>,
    ) -> PyResult<Self> {
        let starts = starts.as_array().iter().map(|&start| start as usize).collect();
        let columns = positions(&columns, width)?;
        let matrix = storage::Matrix::sparse(width, starts, columns, copied(&values));
        matrix.map(Self).map_err(to_python)
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    #[getter]
    fn width(&self) -> usize {
        self.0.width()
    }

    #[getter]
    fn is_sparse(&self) -> bool {
        self.0.is_sparse()
    }

    #[getter]
    fn entries(&self) -> usize {
        self.0.entries()
    }

    fn take(&self, rows: Array1<i64>) -> PyResult<Self> {
        self.0.take(&positions(&rows, self.0.len())?).map(Self).map_err(to_python)
    }

    fn widened(&self, width: usize) -> PyResult<Self> {
        self.0.widened(width).map(Self).map_err(to_python)
    }

    #[pyo3(signature = (sources, threads = 1))]
    fn columns(&self, py: Python<'_>, sources: Array1<i64>, threads: usize) -> PyResult<Self> {
        let sources = copied(&sources);
        let chosen = py.detach(|| unwatched(threads, |context| self.0.columns(&sources, context)));
        chosen.map(Self).map_err(to_python)
    }

    fn beside(&self, py: Python<'_>, right: &Self) -> PyResult<Self> {
        let joined = py.detach(|| unwatched(1, |context| self.0.beside(&right.0, context)));
        joined.map(Self).map_err(to_python)
    }

    fn detached(&self, run: &Bound<'_, PyAny>) -> PyResult<Self> {
        execute(run, |context| self.0.detached(context)).map(Self)
    }

    fn first_non_finite(&self) -> Option<(usize, usize, f64)> {
        self.0.first_non_finite()
    }

    fn moments<'py>(
        &self,
        weights: Array1<f64>,
        run: &Bound<'py, PyAny>,
    ) -> PyResult<[Array<'py, f64>; 4]> {
        let weights = copied(&weights);
        let Moments { mean, variance, min, max } =
            execute(run, |context| Moments::of(&self.0, &weights, context))?;
        Ok([mean, variance, min, max].map(|values| values.into_pyarray(run.py())))
    }

    fn to_dense<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let shape = (self.0.len(), self.0.width());
        let dense = crate::convert::zeros(py, shape)?;
        let mut values = dense.readwrite();
        for (row, out) in self.0.rows().zip(values.as_slice_mut()?.chunks_mut(shape.1.max(1))) {
            row.write_dense(out);
        }
        drop(values);
        Ok(dense)
    }

    /// The row starts, columns and values. A dense matrix's zeros are left out.
    fn to_sparse<'py>(
        &self,
        py: Python<'py>,
    ) -> (Array<'py, i64>, Array<'py, i64>, Array<'py, f64>) {
        let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
        for row in self.0.rows() {
            row.for_each(|column, value| {
                if value != 0.0 || matches!(row, Row::Sparse(..)) {
                    columns.push(column as i64);
                    values.push(value);
                }
            });
            starts.push(values.len() as i64);
        }
        (starts.into_pyarray(py), columns.into_pyarray(py), values.into_pyarray(py))
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        let class = py.get_type::<Self>();
        if !self.0.is_sparse() {
            return Ok((class.getattr("dense")?, (self.to_dense(py)?,).into_pyobject(py)?));
        }
        let (starts, columns, values) = self.to_sparse(py);
        Ok((class.getattr("sparse")?, (self.width(), starts, columns, values).into_pyobject(py)?))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Matrix>()
}
