//! Scaling columns and rows.

use crate::linalg::{pieces, unit_for};
use crate::simd::{Real, Simd, dot};
use crate::storage::{Filling, Matrix, Row};
use crate::{Buffer, Context, Result, dispatch, ensure};
use std::ops::Range;

const ROWS_PER_BATCH: usize = 1024;

/// x becomes `low + span * (x - center) / scale`, or 0 where `scale` is 0.
pub struct Scaling<'a> {
    pub center: &'a [f64],
    pub scale: &'a [f64],
    pub low: f64,
    pub span: f64,
}

impl Scaling<'_> {
    #[inline(always)]
    fn of(&self, x: f64, center: f64, scale: f64) -> f64 {
        let scaled = self.low + self.span * ((x - center) / scale);
        if scale == 0.0 { 0.0 } else { scaled }
    }

    /// The result is sparse if the matrix is, and zeros stay zeros.
    pub fn apply<T: Real>(&self, matrix: &Matrix<T>, context: Context) -> Result<Matrix> {
        let width = matrix.width();
        ensure!(
            self.center.len() == width && self.scale.len() == width,
            "a scaling of {} columns cannot be applied to {width}",
            self.scale.len()
        );
        let at = |column: usize, x: f64| self.of(x, self.center[column], self.scale[column]);
        let zeros: Vec<f64> = match matrix.is_sparse() {
            true => (0..width).map(|column| at(column, 0.0)).collect(),
            false => Vec::new(),
        };
        if matrix.is_sparse() && zeros.iter().all(|&zero| zero == 0.0) {
            return map_stored(matrix, context, |row, out| {
                let mut out = out.iter_mut();
                row.for_each(|column, x| *out.next().expect("one for each") = at(column, x));
            });
        }
        let context = context.sized_for((matrix.len() * width) as f64 / 4.0);
        if matrix.is_sparse() {
            return Matrix::dense_from_rows(matrix.len(), width, context, |row, out| {
                out.copy_from_slice(&zeros);
                matrix.row(row).for_each(|column, x| out[column] = at(column, x));
            });
        }
        // Short rows are scaled several as one, which leaves no register part empty.
        let [center, scale] =
            [self.center, self.scale].map(|it| it.repeat(if width < 256 { 16 } else { 1 }));
        let (repeated, mut filling) = (
            Scaling { center: &center, scale: &scale, ..*self },
            Filling::new(matrix.len(), width)?,
        );
        filling
            .push(matrix.len(), context, |rows, out| scale_rows(&repeated, matrix, rows, out))?;
        filling.finished()
    }
}

dispatch! {
    /// `scaling` covers a whole number of rows.
    fn scale_rows<S, T: Real>(scaling: &Scaling, matrix: &Matrix<T>, rows: Range<usize>, out: &mut [f64]) {
        let together = scaling.scale.len() / matrix.width();
        for (rows, out) in pieces(rows, together).zip(out.chunks_mut(scaling.scale.len())) {
            for (row, out) in rows.zip(out.chunks_mut(matrix.width())) {
                out.iter_mut().zip(matrix.row(row).values()).for_each(|(out, x)| *out = x.wide());
            }
            for ((x, &center), &scale) in out.iter_mut().zip(scaling.center).zip(scaling.scale) {
                *x = scaling.of(*x, center, scale);
            }
        }
    }
}

/// A matrix of the same form, whose stored values `write` makes from each row.
pub(super) fn map_stored<T: Real>(
    matrix: &Matrix<T>,
    context: Context,
    write: impl Fn(Row<T>, &mut [f64]) + Sync,
) -> Result<Matrix> {
    let (rows, entries) = (matrix.len(), matrix.entries());
    let context = context.sized_for(entries as f64);
    if !matrix.is_sparse() {
        return Matrix::dense_from_rows(rows, matrix.width(), context, |row, out| {
            write(matrix.row(row), out);
        });
    }
    let mut starts = vec![0];
    matrix.rows().for_each(|row| starts.push(starts[starts.len() - 1] + row.values().len()));
    let (mut columns, mut values) = (Buffer::zeroed(entries)?, Buffer::zeroed(entries)?);
    let (mut columns_left, mut values_left) = (&mut columns[..], &mut values[..]);
    let batches = (0..rows).step_by(ROWS_PER_BATCH).map(|first| {
        let end = rows.min(first + ROWS_PER_BATCH);
        let size = ..starts[end] - starts[first];
        (first..end, columns_left.split_off_mut(size).zip(values_left.split_off_mut(size)))
    });
    context.for_each(batches, |(batch, room), _| {
        let (columns, values) = room.expect("the batches add up to the entries");
        let base = starts[batch.start];
        for index in batch {
            let (row, span) = (matrix.row(index), starts[index] - base..starts[index + 1] - base);
            if let Row::Sparse(at, _) = row {
                columns[span.clone()].copy_from_slice(at);
            }
            write(row, &mut values[span]);
        }
        Ok(())
    })?;
    Matrix::sparse(matrix.width(), starts, columns, values)
}

#[derive(Clone, Copy)]
pub enum Norm {
    L1,
    L2,
    Max,
}

/// Each row over its norm. A row of zeros stays as it is.
pub fn normalized<T: Real>(matrix: &Matrix<T>, norm: Norm, context: Context) -> Result<Matrix> {
    map_stored(matrix, context, |row, out| normalize_row(row.values(), norm, out))
}

dispatch! {
    fn normalize_row<S, T: Real>(values: &[T], norm: Norm, out: &mut [f64]) {
        out.iter_mut().zip(values).for_each(|(out, x)| *out = x.wide());
        let mut size = size_of_row::<S>(out, norm);
        if !(1e-100..1e100).contains(&size) {
            let unit = unit_for(size_of_row::<S>(out, Norm::Max));
            out.iter_mut().for_each(|x| *x *= unit);
            size = size_of_row::<S>(out, norm);
        }
        if size != 0.0 {
            out.iter_mut().for_each(|x| *x /= size);
        }
    }
}

#[inline(always)]
fn size_of_row<S: Simd>(values: &[f64], norm: Norm) -> f64 {
    match norm {
        Norm::L1 => values.iter().map(|x| x.abs()).sum(),
        Norm::L2 => dot::<S, f64>(values, values).sqrt(),
        // The bits of finite magnitudes order as they do, and an integer maximum vectorises.
        Norm::Max => f64::from_bits(values.iter().fold(0, |most, x| x.abs().to_bits().max(most))),
    }
}
