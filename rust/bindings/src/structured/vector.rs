//! A joint feature vector from a user's hook, checked and without its zeros.

use crate::convert::Array1;
use kernml_core::Random;
use kernml_core::structured::{Entry, merged};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::cmp::Ordering;

#[pyclass(frozen, module = "kernml._core.structured")]
pub struct Vector(pub Vec<Entry>);

impl Vector {
    fn checked(entries: Vec<Entry>) -> PyResult<Self> {
        match entries.iter().find(|entry| !entry.factor.is_finite()) {
            Some(bad) => {
                let what = if bad.factor.is_nan() { "NaN" } else { "infinite" };
                Err(PyValueError::new_err(match bad.is_direct() {
                    true => format!("feature {} is {what}", bad.id),
                    false => format!("a term's factor is {what}"),
                }))
            }
            None => Ok(Self(merged(entries))),
        }
    }

    pub fn minus(&self, other: &Self) -> Vec<Entry> {
        let (mut own, mut others) = (&self.0[..], &other.0[..]);
        let mut difference = Vec::with_capacity(own.len() + others.len());
        while let ([a, own_rest @ ..], [b, others_rest @ ..]) = (own, others) {
            let entry;
            (entry, own, others) = match a.place().cmp(&b.place()) {
                Ordering::Less => (*a, own_rest, others),
                Ordering::Greater => (b.times(-1.0), own, others_rest),
                Ordering::Equal => {
                    (Entry { factor: a.factor - b.factor, ..*a }, own_rest, others_rest)
                }
            };
            if entry.factor != 0.0 {
                difference.push(entry);
            }
        }
        difference.extend(own);
        difference.extend(others.iter().map(|entry| entry.times(-1.0)));
        difference
    }
}

#[pymethods]
impl Vector {
    #[staticmethod]
    fn dense(values: Array1<f64>) -> PyResult<Self> {
        let (values, mut entries) = (values.as_slice()?, Vec::with_capacity(512));
        for (number, values) in values.chunks(64).enumerate() {
            if values.iter().fold(0, |bits, value| bits | value.to_bits()) == 0 {
                continue;
            }
            // Which values are zero is too irregular for a branch each.
            let mut used = values.iter().rev().fold(0, |used, &it| 2 * used + u64::from(it != 0.0));
            while used != 0 {
                let at = used.trailing_zeros() as usize;
                entries.push(Entry::direct(64 * number + at, values[at]));
                used &= used - 1;
            }
        }
        if entries.len() < 64 {
            entries.shrink_to_fit();
        }
        Self::checked(entries)
    }

    #[staticmethod]
    fn sparse(values: &Bound<'_, PyDict>, dimension: usize) -> PyResult<Self> {
        let mut entries = Vec::with_capacity(values.len());
        for (key, value) in values {
            let (Ok(feature), Ok(factor)) = (key.extract::<i64>(), value.extract::<f64>()) else {
                return Err(PyTypeError::new_err(format!(
                    "a dict must map whole feature numbers to numbers, got {key:?}: {value:?}"
                )));
            };
            if feature as u64 >= dimension as u64 {
                return Err(PyValueError::new_err(format!(
                    "feature {feature} is outside the dimension {dimension} (features count from 0)"
                )));
            }
            entries.push(Entry::direct(feature as usize, factor));
        }
        Self::checked(entries)
    }

    #[staticmethod]
    fn of_terms(terms: Vec<(u32, u32, f64)>) -> PyResult<Self> {
        Self::checked(
            terms.into_iter().map(|(row, id, factor)| Entry { row, id, factor }).collect(),
        )
    }

    fn dot(&self, weights: Array1<f64>) -> PyResult<f64> {
        let weights = weights.as_slice()?;
        let product = |entry: &Entry| Some(entry.factor * weights.get(entry.id as usize)?);
        let total: Option<f64> = self.0.iter().map(product).sum();
        total.map(|total| total + 0.0).ok_or_else(|| super::misfit("a vector"))
    }

    fn digest(&self) -> i64 {
        let parts = self.0.iter().flat_map(|entry| [entry.place(), entry.factor.to_bits()]);
        parts.fold(0, |digest, part| Random::new(digest ^ part).bits()) as i64
    }
}
