//! Products of a matrix, usually sparse, with a few dense columns held row-major.

use crate::simd::add_scaled;
use crate::storage::{Matrix, Row};
use crate::{Context, Result, dispatch, ensure};
use std::ops::Range;

const ROWS_PER_BATCH: usize = 256;

/// `out` (rows × depth, zero at first) becomes `matrix · right` (width × depth).
pub fn product(
    matrix: &Matrix,
    right: &[f64],
    depth: usize,
    out: &mut [f64],
    context: Context,
) -> Result<()> {
    ensure_shapes(matrix, out.len(), right.len(), depth)?;
    let context = context.sized_for((matrix.entries() * depth) as f64 / 4.0);
    context.for_each(out.chunks_mut(ROWS_PER_BATCH * depth).enumerate(), |(batch, out), _| {
        for (offset, out) in out.chunks_mut(depth).enumerate() {
            gather(matrix.row(batch * ROWS_PER_BATCH + offset), right, out);
        }
        Ok(())
    })
}

/// `out` (width × depth, zero at first) becomes `matrixᵀ · right` (rows × depth).
pub fn transposed_product(
    matrix: &Matrix,
    right: &[f64],
    depth: usize,
    out: &mut [f64],
    context: Context,
) -> Result<()> {
    ensure_shapes(matrix, right.len(), out.len(), depth)?;
    let context = context.sized_for((matrix.entries() * depth) as f64 / 4.0);
    // Each column is summed in row order by one thread, however the columns are dealt out.
    let batch = matrix.width().div_ceil(4 * context.threads()).max(1);
    context.for_each(out.chunks_mut(batch * depth).enumerate(), |(number, out), context| {
        let columns = number * batch..number * batch + out.len() / depth;
        for (index, (row, factors)) in matrix.rows().zip(right.chunks(depth)).enumerate() {
            if index % ROWS_PER_BATCH == 0 {
                context.check()?;
            }
            scatter(row, columns.clone(), factors, out);
        }
        Ok(())
    })
}

fn ensure_shapes(matrix: &Matrix, by_row: usize, by_column: usize, depth: usize) -> Result<()> {
    let (rows, width) = (matrix.len(), matrix.width());
    ensure!(
        depth > 0 && by_row == rows * depth && by_column == width * depth,
        "the factors of a product do not match a matrix of {rows} x {width}"
    );
    Ok(())
}

dispatch! {
    fn gather<S>(row: Row, right: &[f64], out: &mut [f64]) {
        let depth = out.len();
        match row {
            Row::Dense(values) => {
                for (&x, right) in values.iter().zip(right.chunks(depth)) {
                    add_scaled::<S, f64>(out, x, right);
                }
            }
            Row::Sparse(at, values) => {
                for (&column, &x) in at.iter().zip(values) {
                    add_scaled::<S, f64>(out, x, &right[column as usize * depth..]);
                }
            }
        }
    }
}

dispatch! {
    fn scatter<S>(row: Row, columns: Range<usize>, factors: &[f64], out: &mut [f64]) {
        let depth = factors.len();
        match row {
            Row::Dense(values) => {
                for (&x, out) in values[columns].iter().zip(out.chunks_mut(depth)) {
                    add_scaled::<S, f64>(out, x, factors);
                }
            }
            Row::Sparse(at, values) => {
                let place = |bound: usize| at.partition_point(|&column| (column as usize) < bound);
                for entry in place(columns.start)..place(columns.end) {
                    let first = (at[entry] as usize - columns.start) * depth;
                    add_scaled::<S, f64>(&mut out[first..][..depth], values[entry], factors);
                }
            }
        }
    }
}
