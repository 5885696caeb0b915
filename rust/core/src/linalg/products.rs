//! Products of whole matrices, and transposes.

use super::rows::{accumulate, multiply};
use super::tiles::{DEPTH, SIDE, Slice, add_products, pieces};
use crate::memory::filled;
use crate::storage::{Matrix, Row};
use crate::{Buffer, Context, Result, dispatch, ensure};
use std::ops::Range;

/// The rows and the columns of the result that share their packed factors.
const BAND: usize = 10 * SIDE;
/// The sparse rows between two checkpoints.
const BATCH: usize = 256;

/// A borrowed dense matrix.
pub struct Dense<'a> {
    lines: Vec<&'a [f64]>,
    length: usize,
    /// Whether the lines are its columns, not its rows.
    is_transposed: bool,
}

impl<'a> Dense<'a> {
    /// From row-major values.
    pub fn new(values: &'a [f64], rows: usize, width: usize) -> Self {
        let lines = (0..rows).map(|row| &values[row * width..][..width]).collect();
        Self { lines, length: width, is_transposed: false }
    }

    pub fn of(matrix: &'a Matrix) -> Self {
        let lines = matrix.rows().map(Row::values).collect();
        Self { lines, length: matrix.width(), is_transposed: false }
    }

    pub fn transposed_if(self, condition: bool) -> Self {
        Self { is_transposed: self.is_transposed != condition, ..self }
    }

    pub fn shape(&self) -> (usize, usize) {
        let (count, length) = (self.lines.len(), self.length);
        if self.is_transposed { (length, count) } else { (count, length) }
    }
}

dispatch! {
    /// Copies part of a matrix into panels of [`DEPTH`] slices.
    fn pack<S>(matrix: &Dense, rows: Range<usize>, columns: Range<usize>, panels: &mut [Slice]) {
        if matrix.is_transposed {
            for (at, line) in matrix.lines[columns].iter().enumerate() {
                let (whole, rest) = line[rows.clone()].as_chunks::<SIDE>();
                for (number, slice) in whole.iter().enumerate() {
                    panels[number * DEPTH + at] = *slice;
                }
                if !rest.is_empty() {
                    panels[whole.len() * DEPTH + at][..rest.len()].copy_from_slice(rest);
                }
            }
        } else {
            for (at, line) in matrix.lines[rows].iter().enumerate() {
                let places = panels[at / SIDE * DEPTH..].iter_mut();
                places.zip(&line[columns.clone()]).for_each(|(slice, &x)| slice[at % SIDE] = x);
            }
        }
    }
}

/// Writes `left · right` to the row-major `out`.
pub fn dense_product(left: Dense, right: Dense, out: &mut [f64], context: Context) -> Result<()> {
    let ((height, depth), width) = (left.shape(), right.shape().1);
    ensure_shapes((height, depth), right.shape(), out)?;
    let right = right.transposed_if(true);
    let context = context.sized_for(height as f64 * depth as f64 * (width as f64 / 40.0 + 0.3));
    let bands = height.div_ceil(BAND).max(1).next_multiple_of(context.threads());
    let band = height.div_ceil(bands).max(1).next_multiple_of(SIDE);
    let bands = out.chunks_mut(band * width.max(1)).zip(pieces(0..height, band));
    context.for_each(bands, |(out, rows), context| {
        let (most, count) = (width.min(BAND).div_ceil(SIDE), rows.len().div_ceil(SIDE));
        let mut scratch = Buffer::<f64>::zeroed(((most + count) * DEPTH + most * band) * SIDE)?;
        let (own, rest) = scratch.as_chunks_mut().0.split_at_mut(most * DEPTH);
        let (others, sums) = rest.split_at_mut(count * DEPTH);
        // The tile's columns are the result's rows, so that its slices can be copied out.
        for columns in pieces(0..width, BAND) {
            for span in pieces(0..depth, DEPTH) {
                context.check()?;
                pack(&right, columns.clone(), span.clone(), own);
                pack(&left, rows.clone(), span.clone(), others);
                let others: Vec<&[Slice]> = others.chunks(DEPTH).collect();
                let panels = sums.chunks_mut(rows.len()).zip(own.chunks(DEPTH));
                for ((sums, own), lanes) in panels.zip(pieces(columns.clone(), SIDE)) {
                    add_products(sums, (lanes.len(), false), 1.0, &own[..span.len()], &others, 0);
                }
            }
            for (sums, lanes) in sums.chunks_mut(rows.len()).zip(pieces(columns, SIDE)) {
                for (out, sums) in out.chunks_mut(width).zip(sums) {
                    out[lanes.clone()].copy_from_slice(&std::mem::take(sums)[..lanes.len()]);
                }
            }
        }
        context.advance(1.0);
        Ok(())
    })
}

/// Writes `matrix · right`, or `matrixᵀ · right`, over the zeros in `out`. Both of those are
/// row-major, and `width` wide.
pub fn product(
    matrix: &Matrix,
    is_transposed: bool,
    (right, width): (&[f64], usize),
    out: &mut [f64],
    context: Context,
) -> Result<()> {
    if width == 0 {
        return Ok(());
    }
    let (count, length, depth) = (matrix.len(), matrix.width(), right.len() / width);
    if !matrix.is_sparse() {
        let left = Dense::of(matrix).transposed_if(is_transposed);
        return dense_product(left, Dense::new(right, depth, width), out, context);
    }
    let shape = if is_transposed { (length, count) } else { (count, length) };
    ensure_shapes(shape, (depth, width), out)?;
    let context = context.sized_for(matrix.entries() as f64 * (width as f64 / 4.0 + 0.5));
    if !is_transposed {
        let batches = out.chunks_mut(BATCH * width).zip(pieces(0..count, BATCH));
        return context.for_each(batches, |(out, rows), context| {
            multiply(&rows.map(|row| matrix.row(row)).collect::<Vec<_>>(), right, width, out);
            context.advance(1.0);
            Ok(())
        });
    }
    // Each column is summed in row order by one thread, however the columns are dealt out.
    let share = length.div_ceil(4 * context.threads() - 3).max(1);
    let shares = out.chunks_mut(share * width).zip(pieces(0..length, share));
    context.for_each(shares, |(out, columns), context| {
        let within = |row: usize| match matrix.row(row) {
            Row::Sparse(at, values) if columns.len() < length => {
                let place = |bound: usize| at.partition_point(|&column| (column as usize) < bound);
                let span = place(columns.start)..place(columns.end);
                Row::Sparse(&at[span.clone()], &values[span])
            }
            whole => whole,
        };
        for (rows, factors) in pieces(0..count, BATCH).zip(right.chunks(BATCH * width)) {
            context.check()?;
            accumulate(&rows.map(within).collect::<Vec<_>>(), factors, width, columns.start, out);
        }
        Ok(())
    })
}

fn ensure_shapes(left: (usize, usize), right: (usize, usize), out: &[f64]) -> Result<()> {
    let fits = left.1 == right.0 && out.len() == left.0 * right.1;
    ensure!(fits, "matrices of shapes {left:?} and {right:?} have no product");
    Ok(())
}

/// A matrix with a row for each column of `matrix`, stored in the same form.
pub fn transposed(matrix: &Matrix, context: Context) -> Result<Matrix> {
    let (count, width) = (matrix.len(), matrix.width());
    if !matrix.is_sparse() {
        let mut values = Buffer::zeroed(count * width)?;
        let bands = values.chunks_mut(8 * count.max(1)).enumerate();
        context.sized_for((count * width) as f64).for_each(bands, |(number, band), _| {
            for (index, row) in matrix.rows().enumerate() {
                let places = band[index..].iter_mut().step_by(count);
                places.zip(&row.values()[8 * number..]).for_each(|(place, &x)| *place = x);
            }
            Ok(())
        })?;
        return Matrix::dense(width, count, values);
    }
    let mut starts = filled(0, width + 1, format_args!("{width} columns"))?;
    matrix.rows().for_each(|row| row.for_each(|column, _| starts[column + 1] += 1));
    (0..width).for_each(|column| starts[column + 1] += starts[column]);
    let (mut rows, mut values) = (Buffer::zeroed(starts[width])?, Buffer::zeroed(starts[width])?);
    let (mut next, row_places, value_places) = (starts.clone(), &mut *rows, &mut *values);
    for (index, row) in matrix.rows().enumerate() {
        if index % 4096 == 0 {
            context.check()?;
        }
        row.for_each(|column, x| {
            (row_places[next[column]], value_places[next[column]]) = (index as u32, x);
            next[column] += 1;
        });
    }
    Matrix::sparse(count, starts, rows, values)
}
