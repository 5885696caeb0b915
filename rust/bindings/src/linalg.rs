//! `kernml._core.linalg`.

use crate::convert::{Array1, Array2, copied, zeros};
use crate::job::execute;
use crate::kernel::Source;
use crate::storage::Matrix;
use kernml_core::linalg;
use numpy::prelude::*;
use numpy::{PyArray1, PyArray2};
use pyo3::prelude::*;

type Vector<'py> = Bound<'py, PyArray1<f64>>;
type Table<'py> = Bound<'py, PyArray2<f64>>;
type Run<'py> = Bound<'py, PyAny>;

#[pyclass(module = "kernml._core.linalg")]
struct Symmetric(linalg::Symmetric);

#[pymethods]
impl Symmetric {
    #[staticmethod]
    fn of_source(source: &Source, scale: Array1<f64>, run: &Run) -> PyResult<Option<Self>> {
        let scale = copied(&scale);
        let gather = linalg::Symmetric::of_source;
        Ok(execute(run, |context| gather(&*source.0, &scale, context))?.map(Self))
    }

    #[staticmethod]
    fn of_columns(rows: &Matrix, weights: Array1<f64>, run: &Run) -> PyResult<Option<Self>> {
        let weights = copied(&weights);
        let gather = linalg::Symmetric::of_columns;
        Ok(execute(run, |context| gather(&rows.0, &weights, context))?.map(Self))
    }

    fn diagonal<'py>(&self, py: Python<'py>) -> Vector<'py> {
        PyArray1::from_iter(py, (0..self.0.size()).map(|row| self.0.get(row, row)))
    }

    fn to_dense<'py>(&self, py: Python<'py>) -> PyResult<Table<'py>> {
        let dense = zeros(py, (self.0.size(), self.0.size()))?;
        for ((row, column), out) in dense.readwrite().as_array_mut().indexed_iter_mut() {
            *out = self.0.get(row, column);
        }
        Ok(dense)
    }

    fn times<'py>(&self, vector: Array1<f64>, run: &Run<'py>) -> PyResult<Vector<'py>> {
        let vector = copied(&vector);
        Ok(execute(run, |context| self.0.times(&vector, context))?.into_pyarray(run.py()))
    }

    fn subtract_outer(&mut self, a: Array1<f64>, b: Array1<f64>, run: &Run) -> PyResult<()> {
        let (a, b) = (copied(&a), copied(&b));
        execute(run, |context| self.0.subtract_outer(&a, &b, context))
    }

    fn factor(&mut self, shift: f64, keep: bool, run: &Run) -> PyResult<Option<Factor>> {
        let factor = execute(run, |context| {
            let matrix = if keep { self.0.copy(context.part(0.0))? } else { self.0.take() };
            linalg::Factor::new(matrix, shift, context)
        })?;
        Ok(factor.map(Factor))
    }
}

#[pyclass(frozen, module = "kernml._core.linalg")]
struct Factor(linalg::Factor);

#[pymethods]
impl Factor {
    fn solve<'py>(&self, values: Array2<f64>, run: &Run<'py>) -> PyResult<Table<'py>> {
        let (height, width) = values.as_array().dim();
        let solutions = zeros(run.py(), (height, width))?;
        let mut writable = solutions.readwrite();
        writable.as_array_mut().assign(&values.as_array());
        let out = writable.as_slice_mut()?;
        execute(run, |context| self.0.solve(out, width, context))?;
        Ok(solutions)
    }

    fn inverse_diagonal<'py>(&self, run: &Run<'py>) -> PyResult<Vector<'py>> {
        Ok(execute(run, |context| self.0.inverse_diagonal(context))?.into_pyarray(run.py()))
    }

    fn leverages<'py>(
        &self,
        rows: &Matrix,
        centre: Array1<f64>,
        run: &Run<'py>,
    ) -> PyResult<Vector<'py>> {
        let centre = copied(&centre);
        let leverages = execute(run, |context| self.0.leverages(&rows.0, &centre, context))?;
        Ok(leverages.into_pyarray(run.py()))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Symmetric>()?;
    module.add_class::<Factor>()
}
