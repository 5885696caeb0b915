//! The vector loops under the products, the factorisation and the solves.

use super::{SIDE, Slice};
use crate::dispatch;
use crate::simd::{Lanes, Simd, add_scaled, dot};
use std::ops::Range;

/// The columns of a panel that stay in cache while other panels pass by.
const DEPTH: usize = 96;
/// The columns that a solve reads from memory before it uses them again.
const RUN: usize = 24;
/// The right-hand sides that a solve carries at once.
pub const STRIP: usize = 16;
const HALF: usize = SIDE / 2;

/// One row of a strip of right-hand sides.
pub type Strip = [f64; STRIP];

/// `block -= own otherᵀ`, for a square block and the same columns of two panels.
#[inline(always)]
fn subtract_block<S: Simd>(block: &mut [Slice], own: &[Slice], other: &[Slice]) {
    if S::REGISTERS >= 32 {
        subtract_in_tiles::<S, 3, 8>(block, own, other);
    } else {
        subtract_in_tiles::<S, 2, 6>(block, own, other);
    }
}

/// A tile's sums, `TALL` vectors by `WIDE` columns, stay in registers.
#[inline(always)]
fn subtract_in_tiles<S: Simd, const TALL: usize, const WIDE: usize>(
    block: &mut [Slice],
    own: &[Slice],
    other: &[Slice],
) {
    let lanes = S::F64::LANES;
    debug_assert!(SIDE.is_multiple_of(TALL * lanes));
    for left in (0..SIDE / WIDE).map(|part| part * WIDE) {
        for top in (0..SIDE / (TALL * lanes)).map(|part| part * TALL * lanes) {
            let mut sums = [[S::F64::zero(); TALL]; WIDE];
            for (own, other) in own.iter().zip(other) {
                let mut rows = [S::F64::zero(); TALL];
                for (part, row) in rows.iter_mut().enumerate() {
                    *row = S::F64::load(&own[top + part * lanes..]);
                }
                for (sums, &factor) in sums.iter_mut().zip(&other[left..left + WIDE]) {
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        *sum = row.mul_add(S::F64::splat(factor), *sum);
                    }
                }
            }
            for (slice, sums) in block[left..left + WIDE].iter_mut().zip(sums) {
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
    /// `own -= panel solved`, for a panel's rows of a strip whose first `used` places matter.
    pub fn subtract_forward<S>(own: &mut [Strip], panel: &[Slice], solved: &[Strip], used: usize) {
        let lanes = S::F64::LANES;
        for (panel, solved) in panel.chunks(RUN).zip(solved.chunks(RUN)) {
            for lane in (0..used.min(STRIP).div_ceil(lanes)).map(|part| part * lanes) {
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
    /// `earlier -= panelᵀ own`, likewise.
    pub fn subtract_backward<S>(earlier: &mut [Strip], panel: &[Slice], own: &[Strip], used: usize) {
        let lanes = S::F64::LANES;
        for (earlier, panel) in earlier.chunks_mut(RUN).zip(panel.chunks(RUN)) {
            for lane in (0..used.min(STRIP).div_ceil(lanes)).map(|part| part * lanes) {
                for top in [0, HALF] {
                    let mut rows = [[S::F64::zero(); 2]; HALF / 2];
                    for (row, strip) in rows.as_flattened_mut().iter_mut().zip(&own[top..top + HALF]) {
                        *row = S::F64::zero() - S::F64::load(&strip[lane..]);
                    }
                    for (strip, slice) in earlier.iter_mut().zip(panel) {
                        let (mut even, mut odd) = (S::F64::load(&strip[lane..]), S::F64::zero());
                        for (rows, factors) in rows.iter().zip(slice[top..].as_chunks::<2>().0) {
                            even = rows[0].mul_add(S::F64::splat(factors[0]), even);
                            odd = rows[1].mul_add(S::F64::splat(factors[1]), odd);
                        }
                        (even + odd).store(&mut strip[lane..]);
                    }
                }
            }
        }
    }
}

dispatch! {
    /// Solves with a diagonal block's triangle, or with its transpose, likewise.
    pub fn solve_triangle<S>(own: &mut [Strip], triangle: &[Slice], transposed: bool, used: usize) {
        let lanes = S::F64::LANES;
        for number in 0..SIDE {
            let row = if transposed { SIDE - 1 - number } else { number };
            for lane in (0..used.min(STRIP).div_ceil(lanes)).map(|part| part * lanes) {
                let values = S::F64::load(&own[row][lane..]) / S::F64::splat(triangle[row][row]);
                values.store(&mut own[row][lane..]);
                for other in if transposed { 0..row } else { row + 1..SIDE } {
                    let factor = S::F64::splat(-triangle[row.min(other)][row.max(other)]);
                    let out = &mut own[other][lane..];
                    values.mul_add(factor, S::F64::load(out)).store(out);
                }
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
