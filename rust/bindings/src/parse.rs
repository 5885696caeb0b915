//! `kernml._core.parse`.

use crate::convert::{Array1, copied, positions};
use crate::job::{execute, list_of};
use crate::storage::Matrix;
use kernml_core::parse::{self, Extras, Heads, Names, SparseReader, SparseWriter};
use numpy::prelude::*;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::fmt::Write;
use std::path::PathBuf;

const BLOCK_SIZE: usize = 1 << 17;

#[derive(FromPyObject)]
enum Content<'py> {
    Bytes(Bound<'py, PyBytes>),
    File(PathBuf),
}

#[pyfunction]
#[pyo3(signature = (path, run, most = u64::MAX))]
fn read_bytes(path: PathBuf, run: &Bound<'_, PyAny>, most: u64) -> PyResult<Vec<u8>> {
    execute(run, |context| parse::read_up_to(parse::open(&path)?, most, context))
}

#[pyfunction]
fn compress(content: &[u8], format: &str, run: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    execute(run, |context| parse::compress(content, format, context))
}

#[pyfunction]
#[pyo3(signature = (content, run, text_heads = false, first_line = 1, first_byte = 0))]
fn read_sparse<'py>(
    content: Content<'py>,
    run: &Bound<'py, PyAny>,
    text_heads: bool,
    first_line: u64,
    first_byte: u64,
) -> PyResult<Bound<'py, PyAny>> {
    let py = run.py();
    let (bytes, path, length) = match &content {
        Content::Bytes(bytes) => (bytes.as_bytes(), None, bytes.as_bytes().len() as u64),
        Content::File(path) => (&[][..], Some(path), path.metadata()?.len()),
    };
    let open = || {
        let input = match path {
            Some(path) => parse::open(path),
            None => parse::decompressed(bytes, length),
        };
        parse::skipping(input?, first_byte)
    };
    let reader =
        SparseReader { open: &open, block_size: BLOCK_SIZE, length, first_line, text_heads };
    let file = execute(run, |context| reader.read(context))?;
    let names = match file.names {
        Names::From(first) => first.into_bound_py_any(py)?,
        Names::Words(words) => list_of(words.keys(), run)?.into_any(),
    };
    let heads = match file.heads {
        Heads::Integers(labels) => labels.into_pyarray(py).into_any(),
        Heads::Floats(labels) => labels.into_pyarray(py).into_any(),
        Heads::Text(text, lines) => (text, lines.into_pyarray(py)).into_bound_py_any(py)?,
    };
    let queries = file.queries.map(|queries| queries.into_pyarray(py));
    let Extras { costs, slack_ids, notes } = file.extras;
    (Matrix::of(file.matrix), names, heads, queries, (costs, slack_ids, notes))
        .into_bound_py_any(py)
}

#[derive(FromPyObject)]
enum Spelling<'py> {
    Numbers(Array1<'py, i64>),
    Words(Vec<String>),
}

#[pyfunction]
fn write_sparse(
    matrix: &Matrix,
    heads: Vec<String>,
    tails: Vec<String>,
    names: Spelling<'_>,
    announced: Array1<i64>,
    in_every_row: bool,
    run: &Bound<'_, PyAny>,
) -> PyResult<Vec<u8>> {
    let (numbers, words) = match names {
        Spelling::Numbers(numbers) => (copied(&numbers), Vec::new()),
        Spelling::Words(words) => (Vec::new(), words),
    };
    let matrix = &matrix.wide(run.py())?;
    if numbers.len() + words.len() != matrix.width() {
        return Err(PyValueError::new_err("expected a name for each column"));
    }
    let names = |column: usize, out: &mut String| match words.get(column) {
        Some(word) => out.push_str(word),
        None => write!(out, "{}", numbers[column]).unwrap_or_default(),
    };
    let announced = positions(&announced, matrix.width())?;
    let (heads, tails) = (&heads, &tails);
    let writer =
        SparseWriter { matrix, heads, tails, names: &names, announced: &announced, in_every_row };
    execute(run, |context| writer.write(context)).map(String::into_bytes)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(read_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(compress, module)?)?;
    module.add_function(wrap_pyfunction!(read_sparse, module)?)?;
    module.add_function(wrap_pyfunction!(write_sparse, module)?)
}
