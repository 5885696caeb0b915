//! A matrix seen column by column. Dense and sparse storage give the same entries, so whatever is
//! computed from them has the same bits.

use crate::memory::filled;
use crate::storage::{Matrix, Row};
use crate::{Context, Error, Result};

/// One cache line of a dense row.
const DENSE_BATCH: usize = 8;
const SPARSE_BATCH: usize = 256;
const BYTES_PER_COLUMN: usize = 128;
const ALWAYS_AFFORDABLE: usize = 1 << 28;

/// Refuses a matrix so wide, and so empty, that a few numbers for each column would not fit.
pub fn ensure_room_for_columns(matrix: &Matrix, context: Context) -> Result<()> {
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
    let rows = || matrix.rows().enumerate().filter(|&(row, _)| weights[row] > 0.0);
    if !matrix.is_sparse() {
        let batch = DENSE_BATCH * (1024 / matrix.len().max(1)).max(1);
        context.for_each(
            result.chunks_mut(batch * depth).enumerate(),
            |(number, out), context| {
                let mut columns: Vec<_> =
                    out.chunks(depth).map(|_| Vec::with_capacity(matrix.len())).collect();
                for (row, values) in rows() {
                    for (column, &value) in
                        columns.iter_mut().zip(&values.values()[number * batch..])
                    {
                        if value != 0.0 {
                            column.push(Entry { value, row });
                        }
                    }
                }
                let mut scratch = scratch();
                let mut columns = columns.iter_mut().zip(out.chunks_mut(depth));
                columns.try_for_each(|(column, out)| visit(&mut scratch, column, out, context))
            },
        )?;
        return Ok(result);
    }

    let mut ends = vec![0; matrix.width() + 1];
    for (_, values) in rows() {
        non_zeros(values, |column, _| ends[column + 1] += 1);
    }
    (1..ends.len()).for_each(|column| ends[column] += ends[column - 1]);
    let mut entries = vec![Entry::default(); ends[matrix.width()]];
    for (row, values) in rows() {
        context.check()?;
        non_zeros(values, |column, value| {
            entries[ends[column]] = Entry { value, row };
            ends[column] += 1;
        });
    }
    let (mut rest, mut taken) = (&mut entries[..], 0);
    let batches = result.chunks_mut(SPARSE_BATCH * depth).zip(ends.chunks(SPARSE_BATCH));
    let batches = batches.map(|(out, ends)| {
        let columns = ends.iter().map(|&end| {
            let length = end - std::mem::replace(&mut taken, end);
            rest.split_off_mut(..length).expect("the columns add up to the entries")
        });
        (columns.collect::<Vec<_>>(), out)
    });
    context.for_each(batches, |(columns, out), context| {
        let mut scratch = scratch();
        let mut columns = columns.into_iter().zip(out.chunks_mut(depth));
        columns.try_for_each(|(column, out)| visit(&mut scratch, column, out, context))
    })?;
    Ok(result)
}

fn non_zeros(row: Row, mut visit: impl FnMut(usize, f64)) {
    row.for_each(|column, value| {
        if value != 0.0 {
            visit(column, value);
        }
    });
}
