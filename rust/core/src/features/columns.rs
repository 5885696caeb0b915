//! A matrix seen column by column. Dense and sparse storage give the same entries, so whatever is
//! computed from them has the same bits.

use crate::linalg::transposed;
use crate::memory::filled;
use crate::simd::Real;
use crate::storage::Matrix;
use crate::{Context, Error, Result};

/// One cache line of a dense row.
const DENSE_BATCH: usize = 8;
const SPARSE_BATCH: usize = 256;
const BYTES_PER_COLUMN: usize = 128;
const ALWAYS_AFFORDABLE: usize = 1 << 28;

/// Refuses a matrix so wide, and so empty, that a few numbers for each column would not fit.
pub fn ensure_room_for_columns<T: Real>(matrix: &Matrix<T>, context: Context) -> Result<()> {
    let (width, bytes) = (matrix.width(), matrix.width().saturating_mul(BYTES_PER_COLUMN));
    if bytes <= context.memory().max(ALWAYS_AFFORDABLE) || width <= matrix.entries() {
        return Ok(());
    }
    Err(Error::Memory(format!(
        "statistics of {width} columns take {} MB, which is more than memory_mb; \
         drop the unused columns or raise memory_mb",
        bytes >> 20
    )))
}

/// A value that is not zero, in a row of positive weight.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub value: f64,
    pub row: usize,
}

/// Calls `visit` with each column's entries, in row order, and its `depth` places in the result.
/// `scratch` makes the working space for a batch of columns.
pub fn map_columns<T>(
    matrix: &Matrix,
    weights: &[f64],
    depth: usize,
    context: Context,
    scratch: impl Fn() -> T + Sync,
    visit: impl Fn(&mut T, &mut [Entry], &mut [f64], Context) -> Result<()> + Sync,
) -> Result<Vec<f64>> {
    ensure_room_for_columns(matrix, context)?;
    let what = format_args!("{depth} scores for each of {} columns", matrix.width());
    let mut result = filled(0.0, matrix.width().saturating_mul(depth), what)?;
    let transpose = matrix.is_sparse().then(|| transposed(matrix, context)).transpose()?;
    let batch = match transpose {
        Some(_) => SPARSE_BATCH,
        None => DENSE_BATCH * (1024 / matrix.len().max(1)).max(1),
    };
    context.for_each(result.chunks_mut(batch * depth).enumerate(), |(number, out), context| {
        let (first, mut scratch) = (number * batch, scratch());
        let note = |entries: &mut Vec<Entry>, row: usize, value: f64| {
            if value != 0.0 && weights[row] > 0.0 {
                entries.push(Entry { value, row });
            }
        };
        if let Some(transpose) = &transpose {
            let mut entries = Vec::new();
            return (first..).zip(out.chunks_mut(depth)).try_for_each(|(column, out)| {
                entries.clear();
                transpose.row(column).for_each(|row, value| note(&mut entries, row, value));
                visit(&mut scratch, &mut entries, out, context)
            });
        }
        let mut columns: Vec<_> =
            out.chunks(depth).map(|_| Vec::with_capacity(matrix.len())).collect();
        for (row, values) in matrix.rows().enumerate() {
            let pairs = columns.iter_mut().zip(&values.values()[first..]);
            pairs.for_each(|(column, &value)| note(column, row, value));
        }
        let mut columns = columns.iter_mut().zip(out.chunks_mut(depth));
        columns.try_for_each(|(column, out)| visit(&mut scratch, column, out, context))
    })?;
    Ok(result)
}
