//! A Cholesky factor that variables can be taken out of.

use crate::kernel::{PANEL, Term, add_rows};
use crate::simd::{add_scaled, dot};
use crate::{Buffer, Context, Result, dispatch};

/// Upper triangular R with RᵀR = A + ridge·I.
pub struct Factor {
    values: Buffer<f64>,
    len: usize,
    stride: usize,
    removed: Vec<bool>,
}

impl Factor {
    /// `write_row` gives a row of A from its diagonal on. None if the matrix is not definite.
    pub fn new(
        len: usize,
        ridge: f64,
        write_row: &dyn Fn(usize, &mut [f64]),
        context: Context,
    ) -> Result<Option<Self>> {
        // An odd number of cache lines keeps a column's entries out of each other's cache sets.
        let stride = len.next_multiple_of(PANEL) + 8;
        let mut values = Buffer::<f64>::zeroed(len * stride)?;
        let mut terms: Vec<Term> = Vec::with_capacity(len);
        for first in (0..len).step_by(PANEL) {
            let (done, band) = values.split_at_mut(first * stride);
            let band = &mut band[..PANEL.min(len - first) * stride];
            for (row, at) in band.chunks_mut(stride).zip(first..) {
                write_row(at, &mut row[at..len]);
                row[at] += ridge;
            }
            subtract_earlier_rows(band, done, first..len, stride, context)?;
            for at in first..len.min(first + PANEL) {
                let (above, row) = band.split_at_mut((at - first) * stride);
                terms.clear();
                terms.extend(
                    above.chunks(stride).zip(0..).map(|(above, number)| (number, -above[at])),
                );
                if at > first {
                    add_rows(&mut row[first..stride - 8], &terms, &above[first..], stride);
                }
                let is_definite = row[at] > 0.0;
                if !is_definite {
                    return Ok(None);
                }
                let scale = 1.0 / row[at].sqrt();
                row[first..at].fill(0.0);
                row[at..len].iter_mut().for_each(|value| *value *= scale);
            }
        }
        Ok(Some(Self { values, len, stride, removed: vec![false; len] }))
    }

    /// The solution for the variables that remain, and zero for the others.
    pub fn solve(&self, right: &[f64]) -> Vec<f64> {
        let mut solution = right.to_vec();
        substitute(self, &mut solution);
        solution
    }

    pub fn remove(&mut self, at: usize) {
        if !std::mem::replace(&mut self.removed[at], true) {
            rotate_out(self, at);
        }
    }
}

/// Takes the part that the `done` rows account for off a band of rows, a panel at a time.
fn subtract_earlier_rows(
    band: &mut [f64],
    done: &[f64],
    columns: std::ops::Range<usize>,
    stride: usize,
    context: Context,
) -> Result<()> {
    if done.is_empty() {
        return Ok(());
    }
    let context =
        context.sized_for(0.05 * (band.len() / stride * columns.len() * columns.start) as f64);
    let rows_each = (band.len() / stride).div_ceil(context.threads());
    context.for_each(band.chunks_mut(rows_each * stride).enumerate(), |(part, rows), context| {
        let first = columns.start + part * rows_each;
        let mut terms = vec![[(0, 0.0); PANEL]; rows.len() / stride];
        for done in done.chunks(PANEL * stride) {
            for (number, above) in done.chunks(stride).enumerate() {
                for (terms, factor) in terms.iter_mut().zip(&above[first..]) {
                    terms[number] = (number as u32, -factor);
                }
            }
            for panel in columns.clone().step_by(PANEL) {
                for (row, terms) in rows.chunks_mut(stride).zip(&terms) {
                    add_rows(&mut row[panel..panel + PANEL], terms, &done[panel..], stride);
                }
            }
        }
        context.check()
    })
}

dispatch! {
    fn substitute<S>(factor: &Factor, values: &mut [f64]) {
        let rows = factor.values.chunks(factor.stride).map(|row| &row[..factor.len]).enumerate();
        for (at, row) in rows.clone() {
            values[at] = if factor.removed[at] { 0.0 } else { values[at] / row[at] };
            if !factor.removed[at] {
                let known = values[at];
                add_scaled::<S, f64>(&mut values[at + 1..], -known, &row[at + 1..]);
            }
        }
        for (at, row) in rows.rev() {
            if !factor.removed[at] {
                values[at] = (values[at] - dot::<S, f64>(&row[at + 1..], &values[at + 1..])) / row[at];
            }
        }
    }
}

dispatch! {
    /// Folds a removed variable's row into the later ones by Givens rotations.
    fn rotate_out<S>(factor: &mut Factor, removed: usize) {
        let (len, stride) = (factor.len, factor.stride);
        let (spare, later) = factor.values[removed * stride..].split_at_mut(stride);
        for (row, at) in later.chunks_mut(stride).zip(removed + 1..) {
            if !factor.removed[at] {
                let scale = 1.0 / (row[at] * row[at] + spare[at] * spare[at]).sqrt();
                let (cosine, sine) = (row[at] * scale, spare[at] * scale);
                for (a, b) in row[at..len].iter_mut().zip(&mut spare[at..len]) {
                    (*a, *b) = (cosine * *a + sine * *b, cosine * *b - sine * *a);
                }
            }
        }
    }
}
