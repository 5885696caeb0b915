//! `kernml._core.storage`.

use crate::convert::{Array1, Strided, copied, positions, to_python};
use crate::job::{execute, in_one_pass};
use kernml_core::linalg::Moments;
use kernml_core::memory::reserve;
use kernml_core::storage::{self, Row};
use kernml_core::{Buffer, Context, Result};
use numpy::prelude::*;
use numpy::{PyArray1, PyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

type Array<'py, T> = Bound<'py, PyArray1<T>>;
type Compressed<'py> = (Array<'py, i64>, Array<'py, i64>, Array<'py, f64>);

const SPARSE: &str = "a sparse matrix";

#[pyclass(frozen, eq, module = "kernml._core.storage")]
#[derive(PartialEq)]
pub struct Matrix(pub storage::Matrix);

fn converted<A: Copy, B>(
    values: &[A],
    context: Context,
    convert: impl Fn(A) -> B,
) -> Result<Vec<B>> {
    let mut copy = Vec::new();
    reserve(&mut copy, values.len(), SPARSE)?;
    for part in values.chunks(1 << 16) {
        context.check()?;
        copy.extend(part.iter().map(|&value| convert(value)));
    }
    Ok(copy)
}

#[pymethods]
impl Matrix {
    #[staticmethod]
    fn dense(py: Python<'_>, values: Strided<f64>) -> PyResult<Self> {
        let values = values.as_array();
        let copy_row = |index: usize, out: &mut [f64]| match values.row(index).as_slice() {
            Some(row) => out.copy_from_slice(row),
            None => out.iter_mut().zip(values.row(index)).for_each(|(out, &x)| *out = x),
        };
        in_one_pass(py, values.len(), |context| {
            storage::Matrix::dense_from_rows(values.nrows(), values.ncols(), context, copy_row)
        })
        .map(Self)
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
        py: Python<'_>,
        width: usize,
        starts: Array1<i64>,
        columns: Array1<i64>,
        values: Array1<f64>,
    ) -> PyResult<Self> {
        let starts = starts.as_slice()?.iter().map(|&start| start as usize).collect();
        let (columns, values) = (columns.as_slice()?, values.as_slice()?);
        in_one_pass(py, values.len(), |context| {
            let columns = converted(columns, context, |it| it.try_into().unwrap_or(u32::MAX))?;
            storage::Matrix::sparse(width, starts, columns, converted(values, context, |it| it)?)
        })
        .map(Self)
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

    fn columns(&self, py: Python<'_>, sources: Array1<i64>) -> PyResult<Self> {
        let (sources, dense) = (sources.as_slice()?, self.0.len().saturating_mul(sources.len()));
        let size = if self.0.is_sparse() { self.0.entries() } else { dense };
        in_one_pass(py, size, |context| self.0.columns(sources, context)).map(Self)
    }

    fn beside(&self, py: Python<'_>, right: &Self) -> PyResult<Self> {
        let size = self.0.entries() + right.0.entries();
        in_one_pass(py, size, |context| self.0.beside(&right.0, context)).map(Self)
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
        let Moments { mean, deviation, min, max } =
            execute(run, |context| Moments::of(&self.0, &weights, context))?;
        Ok([mean, deviation, min, max].map(|values| values.into_pyarray(run.py())))
    }

    fn to_dense<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let shape = (self.0.len(), self.0.width());
        let dense = crate::convert::zeros(py, shape)?;
        let mut values = dense.readwrite();
        let rows = self.0.rows().zip(values.as_slice_mut()?.chunks_mut(shape.1.max(1)));
        in_one_pass(py, shape.0 * shape.1, |context| {
            let mut pace = context.pace();
            for (row, out) in rows {
                row.write_dense(out);
                pace.count(out.len())?;
            }
            Ok(())
        })?;
        Ok(dense)
    }

    /// The row starts, columns and values. A dense matrix's zeros are left out.
    fn to_sparse<'py>(&self, py: Python<'py>) -> PyResult<Compressed<'py>> {
        let entries = self.0.entries();
        let (starts, columns, values) = in_one_pass(py, entries, |context| {
            let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
            let mut pace = context.pace();
            for row in self.0.rows() {
                // A sparse matrix gets all its room at once, and a dense one as it needs it.
                let most = row.values().len();
                let room = if self.0.is_sparse() { entries - values.len() } else { most };
                reserve(&mut columns, room, SPARSE)?;
                reserve(&mut values, room, SPARSE)?;
                if let Row::Sparse(own_columns, own_values) = row {
                    columns.extend(own_columns.iter().map(|&column| i64::from(column)));
                    values.extend_from_slice(own_values);
                } else {
                    for (column, &value) in (0..).zip(row.values()).filter(|it| *it.1 != 0.0) {
                        columns.push(column);
                        values.push(value);
                    }
                }
                starts.push(values.len() as i64);
                pace.count(most)?;
            }
            Ok((starts, columns, values))
        })?;
        Ok((starts.into_pyarray(py), columns.into_pyarray(py), values.into_pyarray(py)))
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        let class = py.get_type::<Self>();
        if !self.0.is_sparse() {
            return Ok((class.getattr("dense")?, (self.to_dense(py)?,).into_pyobject(py)?));
        }
        let (starts, columns, values) = self.to_sparse(py)?;
        Ok((class.getattr("sparse")?, (self.width(), starts, columns, values).into_pyobject(py)?))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Matrix>()
}
