//! The vector loops under the products, the factorisation and the solves.

use super::{SIDE, Slice};
use crate::dispatch;
use crate::simd::{Lanes, Simd, add_scaled, dot};
use std::ops::Range;

/// The columns of a panel that stay in the first-level cache while other panels pass by.
const DEPTH: usize = 160;
/// The right-hand sides that a solve carries at once.
pub const STRIP: usize = 8;
const HALF: usize = SIDE / 2;

/// One row of a strip of right-hand sides.
pub type Strip = [f64; STRIP];

/// `block -= own otherᵀ`, for a square block and the same columns of two panels.
#[inline(always)]
fn subtract_block<S: Simd>(block: &mut [Slice], own: &[Slice], other: &[Slice]) {
    let lanes = S::F64::LANES;
    let width = if S::REGISTERS >= 32 { 8 } else { 4 };
    for top in (0..SIDE / (3 * lanes)).map(|part| part * 3 * lanes) {
        for left in (0..SIDE / width).map(|part| part * width) {
            let mut sums = [[S::F64::zero(); 3]; 8];
            for (own, other) in own.iter().zip(other) {
                let rows = [
                    S::F64::load(&own[top..]),
                    S::F64::load(&own[top + lanes..]),
                    S::F64::load(&own[top + 2 * lanes..]),
                ];
                for (sums, &factor) in sums.iter_mut().zip(&other[left..left + width]) {
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        *sum = row.mul_add(S::F64::splat(factor), *sum);
                    }
                }
            }
            for (slice, sums) in block[left..left + width].iter_mut().zip(sums) {
                for (part, sum) in sums.into_iter().enumerate() {
                    let out = &mut slice[top + part * lanes..];
                    (S::F64::load(out) - sum).store(out);
                }
            }
        }
    }
}

dispatch! {
    /// For each panel `p` of `own` and `q` of `others`, subtracts their product over `columns`
    /// from block `q` of `blocks[p]`, if it has that many.
    pub fn subtract_products<S>(
        blocks: &mut [&mut [Slice]],
        own: &[&[Slice]],
        others: &[&[Slice]],
        columns: Range<usize>,
    ) {
        for start in columns.clone().step_by(DEPTH) {
            let span = start..columns.end.min(start + DEPTH);
            for (blocks, own) in blocks.iter_mut().zip(own) {
                for (block, other) in blocks.chunks_exact_mut(SIDE).zip(others) {
                    subtract_block::<S>(block, &own[span.clone()], &other[span.clone()]);
                }
            }
        }
    }
}

dispatch! {
    /// Replaces `blocks` by `blocks L⁻ᵀ`. The rows of the triangle L are `factored`'s, from the
    /// column `first` on.
    pub fn substitute<S>(blocks: &mut [Slice], factored: &[&[Slice]], first: usize) {
        for (number, panel) in factored.iter().enumerate() {
            let (solved, block) = blocks[..(number + 1) * SIDE].split_at_mut(number * SIDE);
            let (before, triangle) = panel[first..].split_at(number * SIDE);
            subtract_block::<S>(block, solved, before);
            for column in 0..SIDE {
                let mut slice = block[column];
                let reciprocal = 1.0 / triangle[column][column];
                for value in &mut slice {
                    *value *= reciprocal;
                }
                block[column] = slice;
                for later in column + 1..SIDE {
                    add_scaled::<S, f64>(&mut block[later], -triangle[column][later], &slice);
                }
            }
        }
    }
}

dispatch! {
    /// `own -= panel solved`, for a panel's rows of a strip.
    pub fn subtract_forward<S>(own: &mut [Strip], panel: &[Slice], solved: &[Strip]) {
        for (panel, solved) in panel.chunks(DEPTH).zip(solved.chunks(DEPTH)) {
            for lane in (0..STRIP).step_by(S::F64::LANES) {
                for top in [0, HALF] {
                    let mut sums = [S::F64::zero(); HALF];
                    for (slice, strip) in panel.iter().zip(solved) {
                        let values = S::F64::load(&strip[lane..]);
                        for (sum, &factor) in sums.iter_mut().zip(&slice[top..top + HALF]) {
                            *sum = values.mul_add(S::F64::splat(factor), *sum);
                        }
                    }
                    for (strip, sum) in own[top..top + HALF].iter_mut().zip(sums) {
                        (S::F64::load(&strip[lane..]) - sum).store(&mut strip[lane..]);
                    }
                }
            }
        }
    }
}

dispatch! {
    /// `earlier -= panelᵀ own`, for a panel's rows of a strip.
    pub fn subtract_backward<S>(earlier: &mut [Strip], panel: &[Slice], own: &[Strip]) {
        let mut negated = [S::F64::zero(); SIDE];
        for lane in (0..STRIP).step_by(S::F64::LANES) {
            for (values, strip) in negated.iter_mut().zip(&own[..SIDE]) {
                *values = S::F64::zero() - S::F64::load(&strip[lane..]);
            }
            for (strip, slice) in earlier.iter_mut().zip(panel) {
                let mut sums = [S::F64::load(&strip[lane..]), S::F64::zero(), S::F64::zero()];
                for row in 0..SIDE {
                    sums[row % 3] = negated[row].mul_add(S::F64::splat(slice[row]), sums[row % 3]);
                }
                (sums[0] + sums[1] + sums[2]).store(&mut strip[lane..]);
            }
        }
    }
}

dispatch! {
    /// Adds a panel's part of a symmetric product: `own += panel vector`, and its mirror image
    /// `earlier += panelᵀ rows`, where `rows` is the panel's own stretch of `vector`.
    pub fn both_ways<S>(
        panel: &[Slice],
        vector: &[f64],
        rows: &Slice,
        earlier: &mut [f64],
        own: &mut Slice,
    ) {
        for (column, (slice, &value)) in panel.iter().zip(vector).enumerate() {
            add_scaled::<S, f64>(own, value, slice);
            if let Some(sum) = earlier.get_mut(column) {
                *sum += dot::<S, f64>(slice, rows);
            }
        }
    }
}
