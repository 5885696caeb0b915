//! `kernml._core.strings`.

use crate::composed::wrapped;
use crate::convert::to_python;
use crate::job::execute;
use crate::kernel::Source;
use crate::storage::Matrix;
use kernml_core::kernel::strings::{self, Coded, Compared, Form, Mismatch, WeightedDegree};
use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use std::collections::BTreeMap;

type Floats<'py> = Bound<'py, PyArray1<f64>>;

fn borrowed(texts: &[PyBackedStr]) -> Vec<&str> {
    texts.iter().map(|text| &**text).collect()
}

fn letters(text: &str) -> Vec<char> {
    let mut letters: Vec<char> = text.chars().collect();
    letters.sort_unstable();
    letters.dedup();
    letters
}

#[pyclass(frozen, module = "kernml._core.strings")]
struct Counter(strings::Kmers);

#[pymethods]
impl Counter {
    #[new]
    #[pyo3(signature = (lengths, form = "plain", places = 0, alphabet = None, skip = "", unit_norm = false))]
    fn new(
        lengths: Vec<(usize, f64)>,
        form: &str,
        places: usize,
        alphabet: Option<&str>,
        skip: &str,
        unit_norm: bool,
    ) -> PyResult<Self> {
        let form = match form {
            _ if lengths.iter().any(|&(length, _)| length == 0) => {
                return Err(PyValueError::new_err("k must be at least 1"));
            }
            "plain" => Form::Plain,
            "wildcard" => Form::Wildcard,
            "positional" => Form::Positional,
            "neighbours" => Form::Neighbours(places),
            "blanked" => Form::Blanked(places),
            _ => return Err(PyValueError::new_err(format!("there is no form {form:?}"))),
        };
        let (alphabet, skip) = (alphabet.map(letters), letters(skip));
        Ok(Self(strings::Kmers { lengths, form, alphabet, skip, unit_norm }))
    }

    fn features(
        &self,
        sequences: Vec<PyBackedStr>,
        names: Option<Vec<PyBackedStr>>,
        run: &Bound<'_, PyAny>,
    ) -> PyResult<Matrix> {
        let (sequences, names) = (borrowed(&sequences), names.as_deref().map(borrowed));
        execute(run, |context| strings::features(&self.0, &sequences, names.as_deref(), context))
            .map(Matrix)
    }

    fn vocabulary(
        &self,
        sequences: Vec<PyBackedStr>,
        run: &Bound<'_, PyAny>,
    ) -> PyResult<Vec<String>> {
        execute(run, |context| strings::vocabulary(&self.0, &borrowed(&sequences), context))
    }

    fn squared_norms<'py>(
        &self,
        sequences: Vec<PyBackedStr>,
        run: &Bound<'py, PyAny>,
    ) -> PyResult<Floats<'py>> {
        execute(run, |context| strings::squared_norms(&self.0, &borrowed(&sequences), context))
            .map(|norms| norms.into_pyarray(run.py()))
    }
}

/// Each letter that occurs, in order, and how often.
fn census(sequences: &[PyBackedStr]) -> impl Iterator<Item = (char, u64)> {
    let mut counts = vec![0; 128];
    for letter in sequences.iter().flat_map(|text| text.chars()) {
        if letter as usize >= counts.len() {
            counts.resize(letter as usize + 1, 0);
        }
        counts[letter as usize] += 1;
    }
    let seen = (0..).zip(counts).filter(|&(_, count)| count > 0);
    seen.filter_map(|(code, count)| Some((char::from_u32(code)?, count)))
}

#[pyfunction]
fn alphabet(sequences: Vec<PyBackedStr>) -> String {
    census(&sequences).map(|(letter, _)| letter).collect()
}

#[pyfunction]
fn letter_counts(sequences: Vec<PyBackedStr>) -> BTreeMap<char, u64> {
    census(&sequences).collect()
}

#[pyfunction]
fn shared_neighbours(k: usize, mismatches: usize, letters: usize) -> PyResult<Vec<f64>> {
    strings::shared_neighbours(k, mismatches, letters).map_err(to_python)
}

/// The degree, the shift, the mismatches, and the letters that match nothing.
type Degree = (usize, usize, usize, String);

fn by_degree(
    sequences: &[PyBackedStr],
    (degree, shift, mismatches, unknown): Degree,
) -> PyResult<(WeightedDegree, Coded)> {
    let how = WeightedDegree::new(degree, shift, mismatches).map_err(to_python)?;
    let (known, unmatched): (Vec<_>, Vec<_>) =
        census(sequences).map(|(letter, _)| letter).partition(|&it| !unknown.contains(it));
    let alphabet = (!unmatched.is_empty()).then_some(&known[..]);
    Ok((how, Coded::new(&borrowed(sequences), alphabet).map_err(to_python)?))
}

#[pyfunction]
fn weighted_degree(
    sequences: Vec<PyBackedStr>,
    split: Option<usize>,
    settings: Degree,
) -> PyResult<Source> {
    let (how, coded) = by_degree(&sequences, settings)?;
    let largest = how.largest(coded.longest());
    wrapped(Compared::new(how, coded, split, largest))
}

#[pyfunction]
fn weighted_degree_diagonal<'py>(
    sequences: Vec<PyBackedStr>,
    settings: Degree,
    run: &Bound<'py, PyAny>,
) -> PyResult<Floats<'py>> {
    let (how, coded) = by_degree(&sequences, settings)?;
    Ok(execute(run, |context| strings::diagonal(&how, &coded, context))?.into_pyarray(run.py()))
}

/// k, the mismatches, the alphabet, and whether only windows with unknown letters count.
type Windows = (usize, usize, String, bool);

fn by_windows(
    sequences: &[PyBackedStr],
    (k, mismatches, alphabet, only_unknown): Windows,
) -> PyResult<(Mismatch, Coded)> {
    let alphabet = letters(&alphabet);
    let coded = Coded::new(&borrowed(sequences), Some(&alphabet)).map_err(to_python)?;
    let how = Mismatch::new(k, mismatches, alphabet.len(), only_unknown, &coded);
    Ok((how.map_err(to_python)?, coded))
}

#[pyfunction]
fn mismatch(
    sequences: Vec<PyBackedStr>,
    split: Option<usize>,
    settings: Windows,
    largest: f64,
) -> PyResult<Source> {
    let (how, coded) = by_windows(&sequences, settings)?;
    wrapped(Compared::new(how, coded, split, largest))
}

#[pyfunction]
fn mismatch_diagonal<'py>(
    sequences: Vec<PyBackedStr>,
    settings: Windows,
    run: &Bound<'py, PyAny>,
) -> PyResult<Floats<'py>> {
    let (how, coded) = by_windows(&sequences, settings)?;
    Ok(execute(run, |context| strings::diagonal(&how, &coded, context))?.into_pyarray(run.py()))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Counter>()?;
    module.add_function(wrap_pyfunction!(alphabet, module)?)?;
    module.add_function(wrap_pyfunction!(letter_counts, module)?)?;
    module.add_function(wrap_pyfunction!(shared_neighbours, module)?)?;
    module.add_function(wrap_pyfunction!(weighted_degree, module)?)?;
    module.add_function(wrap_pyfunction!(weighted_degree_diagonal, module)?)?;
    module.add_function(wrap_pyfunction!(mismatch, module)?)?;
    module.add_function(wrap_pyfunction!(mismatch_diagonal, module)?)
}
