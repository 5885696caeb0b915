//! `kernml._core.neighbours`.

use crate::convert::{Array1, copied, positions, to_python, zeros};
use crate::job::execute;
use crate::kernel::Source;
use crate::storage::Matrix;
use kernml_core::Context;
use kernml_core::kernel::Measure;
use kernml_core::neighbours::{self, Folds, Ranks, Rule, Scan, Search};
use numpy::prelude::*;
use numpy::{PyArray1, PyArray2};
use pyo3::prelude::*;

/// Scores, and the winning classes.
type Votes<'py> = (Bound<'py, PyArray2<f64>>, Bound<'py, PyArray1<i64>>);
/// Rows, and their ranks.
type Nearest<'py> = (Bound<'py, PyArray1<i64>>, Bound<'py, PyArray1<f64>>);

#[pyclass(frozen, module = "kernml._core.neighbours")]
struct Index(neighbours::Index);

#[pymethods]
impl Index {
    #[new]
    fn new(matrix: &Matrix, is_l1: bool, k: f64) -> Self {
        let measure = if is_l1 { Measure::L1Distance } else { Measure::SquaredDistance };
        Self(neighbours::Index::new(matrix.0.clone(), measure, k))
    }
}

#[derive(FromPyObject)]
enum Queries {
    Indexed(Py<Index>, Py<Matrix>),
    Scanned(Py<Source>),
}

impl Queries {
    fn search(&self, context: Context) -> kernml_core::Result<Box<dyn Search + '_>> {
        match self {
            Self::Indexed(index, matrix) => index.get().0.search(&matrix.get().0, context),
            Self::Scanned(source) => Ok(Box::new(Scan(source.get().0.clone()))),
        }
    }
}

#[pyclass(frozen, module = "kernml._core.neighbours")]
struct Voters(neighbours::Voters);

#[pymethods]
impl Voters {
    #[new]
    #[pyo3(signature = (*, offsets, factor, rounding, weights, codes, classes, by_class))]
    fn new(
        offsets: Option<Array1<f64>>,
        factor: f64,
        rounding: f64,
        weights: Array1<f64>,
        codes: Array1<i64>,
        classes: usize,
        by_class: bool,
    ) -> PyResult<Self> {
        let ranks =
            Ranks { offsets: offsets.as_ref().map(copied).unwrap_or_default(), factor, rounding };
        let rule = if by_class { Rule::Similarity } else { Rule::Vote };
        neighbours::Voters::new(ranks, copied(&weights), positions(&codes, classes)?, classes, rule)
            .map(Self)
            .map_err(to_python)
    }

    fn scores<'py>(
        &self,
        queries: Queries,
        ks: Vec<f64>,
        folds: Option<[Array1<i64>; 2]>,
        run: &Bound<'py, PyAny>,
    ) -> PyResult<Votes<'py>> {
        let count = match &queries {
            Queries::Indexed(_, matrix) => matrix.get().0.len(),
            Queries::Scanned(source) => source.get().0.shape().1,
        };
        let folds = folds.iter().flatten().map(|it| positions(it, u32::MAX as usize));
        let folds = folds.collect::<PyResult<Vec<_>>>()?;
        let folds = folds.first_chunk().map(|[rows, queries]| Folds { rows, queries });
        let scores = zeros(run.py(), (count, ks.len() * self.0.classes()))?;
        let mut writable = scores.readwrite();
        let out = writable.as_slice_mut()?;
        let winners = execute(run, |context| {
            self.0.score(&*queries.search(context)?, folds, &ks, out, context)
        })?;
        Ok((scores, PyArray1::from_iter(run.py(), winners.into_iter().map(i64::from))))
    }

    fn nearest<'py>(
        &self,
        queries: Queries,
        k: usize,
        run: &Bound<'py, PyAny>,
    ) -> PyResult<Nearest<'py>> {
        let found = execute(run, |context| self.0.nearest(&*queries.search(context)?, k, context))?;
        let rows = PyArray1::from_iter(run.py(), found.iter().map(|it| i64::from(it.0)));
        Ok((rows, PyArray1::from_iter(run.py(), found.iter().map(|it| it.1))))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Index>()?;
    module.add_class::<Voters>()
}
