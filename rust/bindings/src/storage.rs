//! `kernml._core.storage`.

use crate::borrowed::{Borrowed, Part};
use crate::convert::{Array1, positions, to_python};
use crate::job::{execute, in_one_pass};
use kernml_core::linalg::Moments;
use kernml_core::memory::reserve;
use kernml_core::simd::Real;
use kernml_core::storage::{self, AnyMatrix, Filling, Row};
use kernml_core::{Context, Result, either};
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
pub struct Matrix(pub AnyMatrix);

impl Matrix {
    pub fn of(matrix: impl Into<AnyMatrix>) -> Self {
        Self(matrix.into())
    }

    /// [`AnyMatrix::wide`], for code that is handed no run.
    pub fn wide(&self, py: Python<'_>) -> PyResult<storage::Matrix> {
        match &self.0 {
            AnyMatrix::F64(matrix) => Ok(matrix.clone()),
            narrow => in_one_pass(py, narrow.entries(), |context| narrow.wide(context)),
        }
    }
}

fn filled<'py, T: Real>(
    py: Python<'py>,
    (rows, width): (usize, usize),
    blocks: impl Iterator<Item = PyResult<Vec<Part<'py>>>>,
) -> PyResult<storage::Matrix<T>> {
    let mut filling = Filling::new(rows, width).map_err(to_python)?;
    for parts in blocks {
        let parts = parts?;
        let block = Borrowed::of(&parts)?;
        if block.shape.1 != width {
            return Err(PyValueError::new_err("a block has another width than the matrix"));
        }
        in_one_pass(py, block.shape.0 * width, |context| {
            filling.push(block.shape.0, context, |rows, out| block.write(rows, out))
        })?;
    }
    filling.finished().map_err(to_python)
}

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
    fn dense<'py>(py: Python<'py>, values: Part<'py>) -> PyResult<Self> {
        let (is_f32, parts) = (matches!(values, Part::F32(_)), vec![values]);
        let (shape, blocks) = (Borrowed::of(&parts)?.shape, [Ok(parts)].into_iter());
        match is_f32 {
            true => filled::<f32>(py, shape, blocks).map(Self::of),
            false => filled::<f64>(py, shape, blocks).map(Self::of),
        }
    }

    /// Only one block need exist at a time, so a frame is copied just once.
    #[staticmethod]
    #[pyo3(signature = (rows, width, blocks, is_f32 = false))]
    fn from_blocks(
        rows: usize,
        width: usize,
        blocks: &Bound<'_, PyAny>,
        is_f32: bool,
    ) -> PyResult<Self> {
        let (py, blocks) = (blocks.py(), blocks.try_iter()?.map(|block| block?.extract()));
        match is_f32 {
            true => filled::<f32>(py, (rows, width), blocks).map(Self::of),
            false => filled::<f64>(py, (rows, width), blocks).map(Self::of),
        }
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
        .map(Self::of)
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

    #[getter]
    fn is_f32(&self) -> bool {
        matches!(self.0, AnyMatrix::F32(_))
    }

    fn in_f64(&self, py: Python<'_>) -> PyResult<Self> {
        self.wide(py).map(Self::of)
    }

    fn take(&self, rows: Array1<i64>) -> PyResult<Self> {
        let rows = positions(&rows, self.0.len())?;
        either!(&self.0, |matrix| matrix.take(&rows).map(Self::of)).map_err(to_python)
    }

    fn widened(&self, width: usize) -> PyResult<Self> {
        either!(&self.0, |matrix| matrix.widened(width).map(Self::of)).map_err(to_python)
    }

    fn columns(&self, py: Python<'_>, sources: Array1<i64>) -> PyResult<Self> {
        let (sources, dense) = (sources.as_slice()?, self.0.len().saturating_mul(sources.len()));
        let size = if self.0.is_sparse() { self.0.entries() } else { dense };
        in_one_pass(py, size, |context| self.0.columns(sources, context)).map(Self)
    }

    fn beside(&self, py: Python<'_>, right: &Self) -> PyResult<Self> {
        let size = self.0.entries() + right.0.entries();
        in_one_pass(py, size, |it| self.0.wide(it)?.beside(&right.0.wide(it)?, it)).map(Self::of)
    }

    fn detached(&self, run: &Bound<'_, PyAny>) -> PyResult<Self> {
        execute(run, |context| self.0.detached(context)).map(Self)
    }

    fn first_non_finite(&self) -> Option<(usize, usize, f64)> {
        either!(&self.0, |matrix| matrix.first_non_finite())
    }

    fn moments<'py>(
        &self,
        weights: Array1<f64>,
        run: &Bound<'py, PyAny>,
    ) -> PyResult<[Array<'py, f64>; 4]> {
        let weights = weights.as_slice()?;
        let Moments { mean, deviation, min, max } =
            execute(run, |context| either!(&self.0, |it| Moments::of(it, weights, context)))?;
        Ok([mean, deviation, min, max].map(|values| values.into_pyarray(run.py())))
    }

    fn to_dense<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let shape = (self.0.len(), self.0.width());
        let dense = crate::convert::zeros(py, shape)?;
        let mut values = dense.readwrite();
        let rows = values.as_slice_mut()?.chunks_mut(shape.1.max(1)).enumerate();
        in_one_pass(py, shape.0 * shape.1, |context| {
            let mut pace = context.pace();
            for (row, out) in rows {
                either!(&self.0, |matrix| matrix.row(row).write_dense(out));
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
            let (matrix, mut pace) = (self.0.wide(context)?, context.pace());
            for row in matrix.rows() {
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
            let mut values = self.to_dense(py)?.into_any();
            if self.is_f32() {
                values = values.call_method1("astype", ("f4",))?;
            }
            return Ok((class.getattr("dense")?, (values,).into_pyobject(py)?));
        }
        let (starts, columns, values) = self.to_sparse(py)?;
        Ok((class.getattr("sparse")?, (self.width(), starts, columns, values).into_pyobject(py)?))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Matrix>()
}
