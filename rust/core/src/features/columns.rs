//! A matrix seen column by column. Dense and sparse storage give the same entries, so whatever is
//! computed from them has the same bits.

use crate::linalg::transposed;
use crate::memory::filled;
use crate::simd::Real;
use crate::storage::{AnyMatrix, Matrix};
use crate::{Context, Error, Result, either};
use std::array::from_fn;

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

/// The values of `N` neighbouring columns, not all zero, in a row of positive weight.
#[derive(Clone, Copy)]
pub struct Entry<const N: usize = 1> {
    pub values: [f64; N],
    pub row: usize,
}

/// Calls `visit` with the entries of each `N` columns, in row order, and those columns' `depth`
/// places each in the result. `scratch` makes the working space for a batch of columns. Sparse rows
/// are taken one column at a time.
pub fn map_columns<T, const N: usize>(
    matrix: &AnyMatrix,
    weights: &[f64],
    depth: usize,
    context: Context,
    scratch: impl Fn() -> T + Sync,
    visit: impl Fn(&mut T, &mut [Entry<N>], &mut [f64], Context) -> Result<()> + Sync,
) -> Result<Vec<f64>> {
    either!(matrix, |matrix| ensure_room_for_columns(matrix, context))?;
    let what = format_args!("{depth} scores for each of {} columns", matrix.width());
    let mut result = filled(0.0, matrix.width().saturating_mul(depth), what)?;
    let transpose =
        matrix.is_sparse().then(|| transposed(&matrix.wide(context)?, context)).transpose()?;
    let batch = match transpose {
        Some(_) => SPARSE_BATCH,
        None => DENSE_BATCH.max(N) * (1024 / matrix.len().max(1)).max(1),
    };
    context.for_each(result.chunks_mut(batch * depth).enumerate(), |(number, out), context| {
        let (first, mut scratch) = (number * batch, scratch());
        let note = |entries: &mut Vec<Entry<N>>, row: usize, values: [f64; N]| {
            if values.iter().any(|&x| x != 0.0) && weights[row] > 0.0 {
                entries.push(Entry { values, row });
            }
        };
        if let Some(transpose) = &transpose {
            let mut entries = Vec::new();
            return (first..).zip(out.chunks_mut(depth)).try_for_each(|(column, out)| {
                entries.clear();
                transpose.row(column).for_each(|row, value| note(&mut entries, row, [value; N]));
                visit(&mut scratch, &mut entries, out, context)
            });
        }
        let mut strips: Vec<_> =
            out.chunks(N * depth).map(|_| Vec::with_capacity(matrix.len())).collect();
        either!(matrix, |matrix| for (row, values) in matrix.rows().enumerate() {
            for (strip, values) in strips.iter_mut().zip(values.values()[first..].chunks(N)) {
                let padded = || from_fn(|at| values.get(at).map_or(0.0, |x| x.wide()));
                note(strip, row, values.first_chunk().map_or_else(padded, |it| it.map(Real::wide)));
            }
        });
        let mut strips = strips.iter_mut().zip(out.chunks_mut(N * depth));
        strips.try_for_each(|(strip, out)| visit(&mut scratch, strip, out, context))
    })?;
    Ok(result)
}
