//! Products with a few columns, as iterations take them. Each value on the left meets just one
//! register, so it is read where it lies and never packed.

use super::dense::Dense;
use super::tiles::{DEPTH, pieces};
use crate::simd::{Lanes, Real, Simd, prefetch};
use crate::{Context, Result, dispatch};
use std::ops::Range;

const MOST_COLUMNS: usize = 8;
/// The rows of the result whose sums stay in registers.
const ROWS: usize = 8;

pub fn suits<T: Real>(left: &Dense<T>, right: &Dense) -> bool {
    let is_plain = T::IS_F64 && !left.is_centred() && !right.is_centred() && !right.is_transposed;
    is_plain && (1..=MOST_COLUMNS).contains(&right.shape().1) && left.shape().0 >= ROWS
}

/// Writes some `rows` of `left · right`, with the bits that the packed product gives.
pub fn write<T: Real>(
    left: Dense<T>,
    right: Dense,
    rows: Range<usize>,
    out: &mut [f64],
    context: Context,
) -> Result<()> {
    let ((depth, width), mut pace) = (right.shape(), context.pace());
    for (rows, out) in pieces(rows, 32 * ROWS).zip(out.chunks_mut(32 * ROWS * width)) {
        out.fill(0.0);
        for span in pieces(0..depth, DEPTH) {
            pace.count(rows.len() * span.len())?;
            add_span(&left, &right, rows.clone(), span, out);
        }
    }
    context.advance(1.0);
    Ok(())
}

dispatch! {
    fn add_span<S, T: Real>(
        left: &Dense<T>,
        right: &Dense,
        rows: Range<usize>,
        span: Range<usize>,
        out: &mut [f64],
    ) {
        let ((height, _), (_, width)) = (left.shape(), right.shape());
        let (mut packed, mut lines) = ([S::F64::zero(); DEPTH], [&[][..]; DEPTH]);
        let (packed, lines) = (&mut packed[..span.len()], &mut lines[..span.len()]);
        if left.is_transposed {
            lines.iter_mut().zip(span.clone()).for_each(|(line, at)| *line = left.line(at));
        }
        for columns in pieces(0..width, S::F64::LANES) {
            for (register, at) in packed.iter_mut().zip(span.clone()) {
                *register = S::load_first(&right.line(at)[columns.clone()]);
            }
            for own in pieces(rows.clone(), ROWS) {
                // The last group reaches back, so that it too is whole.
                let (first, mut sums) = (own.start.min(height - ROWS), [S::F64::zero(); ROWS]);
                if left.is_transposed {
                    for (&register, line) in packed.iter().zip(&*lines) {
                        prefetch(line.get(first + 4 * ROWS..=first + 4 * ROWS).unwrap_or_default());
                        for (sum, x) in sums.iter_mut().zip(&line[first..][..ROWS]) {
                            *sum = register.mul_add(S::F64::splat(x.wide()), *sum);
                        }
                    }
                } else {
                    add_lines::<S, T>(&mut sums, left, first, span.start, packed);
                }
                for (row, sum) in (first..).zip(sums).filter(|(row, _)| own.contains(row)) {
                    let out = &mut out[(row - rows.start) * width..][columns.clone()];
                    S::store_first(S::load_first(out) + sum, out);
                }
            }
        }
    }
}

#[inline(always)]
fn add_lines<S: Simd, T: Real>(
    sums: &mut [S::F64; ROWS],
    left: &Dense<T>,
    first_row: usize,
    first_column: usize,
    packed: &[S::F64],
) {
    let mut lines = [&[][..]; ROWS];
    for (line, row) in lines.iter_mut().zip(first_row..) {
        *line = &left.line(row)[first_column..][..packed.len()];
    }
    for (at, &register) in packed.iter().enumerate() {
        for (sum, line) in sums.iter_mut().zip(lines) {
            *sum = register.mul_add(S::F64::splat(line[at].wide()), *sum);
        }
    }
}
