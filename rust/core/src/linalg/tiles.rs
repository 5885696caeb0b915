//! The register tile under every dense product, Gram matrix and factorisation.
//!
//! Both factors lie in panels of [`SIDE`] rows, column after column, so the tile reads each in
//! order (Goto and van de Geijn, 2008). No sum's order depends on where its entry lies in a tile.

use crate::dispatch;
use crate::simd::{Lanes, Simd};
use std::ops::Range;

pub const SIDE: usize = 24;
/// The columns of a panel that stay in the first-level cache while other panels pass by.
pub const DEPTH: usize = 96;

/// A panel's values in one column.
pub type Slice = [f64; SIDE];

/// `range` in consecutive pieces of at most `length`.
pub fn pieces(
    range: Range<usize>,
    length: usize,
) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator {
    range.clone().step_by(length).map(move |first| first..range.end.min(first + length))
}

dispatch! {
    /// Adds `sign · own · otherᵀ` to one of `blocks` for each of `others`, whose columns count from
    /// `first`. The last block may be narrow. `wanted` tells how many rows count, and whether only
    /// the lower half of the last block does; the rest may change too.
    pub fn add_products<S>(
        blocks: &mut [Slice],
        wanted: (usize, bool),
        sign: f64,
        own: &[Slice],
        others: &[&[Slice]],
        first: usize,
    ) {
        let (count, (height, is_diagonal)) = (blocks.len().div_ceil(SIDE), wanted);
        for (number, (block, other)) in blocks.chunks_mut(SIDE).zip(others).enumerate() {
            let is_diagonal = is_diagonal && number + 1 == count;
            add_block::<S>(block, height.min(SIDE), is_diagonal, sign, own, &other[first..]);
        }
    }
}

#[inline(always)]
fn add_block<S: Simd>(
    block: &mut [Slice],
    height: usize,
    is_diagonal: bool,
    sign: f64,
    own: &[Slice],
    other: &[Slice],
) {
    let (lanes, wide) = (S::F64::LANES, if S::REGISTERS >= 32 { 8 } else { 6 });
    for (number, out) in block.chunks_mut(wide).enumerate() {
        let left = number * wide;
        let mut top = if is_diagonal { left / lanes * lanes } else { 0 };
        while top < height {
            let at = (top, left);
            top += match ((height - top).div_ceil(lanes), wide) {
                (1, 8) => add_tile::<S, 1, 8>(out, at, sign, own, other),
                (2, 8) => add_tile::<S, 2, 8>(out, at, sign, own, other),
                (_, 8) => add_tile::<S, 3, 8>(out, at, sign, own, other),
                (1, _) => add_tile::<S, 1, 6>(out, at, sign, own, other),
                _ => add_tile::<S, 2, 6>(out, at, sign, own, other),
            };
        }
    }
}

/// The sums, `TALL` vectors by `WIDE` columns, stay in registers. Returns the rows covered.
#[inline(always)]
fn add_tile<S: Simd, const TALL: usize, const WIDE: usize>(
    out: &mut [Slice],
    (top, left): (usize, usize),
    sign: f64,
    own: &[Slice],
    other: &[Slice],
) -> usize {
    let lanes = S::F64::LANES;
    // These change nothing, but let the compiler drop the loop's bounds checks.
    let (top, left) = (top.min(SIDE - TALL * lanes), left.min(SIDE - WIDE));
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
    for (column, sums) in sums.into_iter().enumerate() {
        let Some(slice) = out.get_mut(column) else { continue };
        for (part, sum) in sums.into_iter().enumerate() {
            let out = &mut slice[top + part * lanes..];
            sum.mul_add(S::F64::splat(sign), S::F64::load(out)).store(out);
        }
    }
    TALL * lanes
}

/// `own -= block · vectors` for `N` vectors, which share each load from the block.
#[inline(always)]
fn subtract_block<S: Simd, const N: usize>(own: &mut [Slice], block: &[Slice], vectors: &[Slice]) {
    let (lanes, vectors) = (S::F64::LANES, &vectors[..N]);
    let mut sums = [[S::F64::zero(); SIDE / 2]; N];
    for (column, slice) in block[..SIDE].iter().enumerate() {
        for part in 0..SIDE / lanes {
            let values = S::F64::load(&slice[part * lanes..]);
            for (sums, vector) in sums.iter_mut().zip(vectors) {
                sums[part] = values.mul_add(S::F64::splat(vector[column]), sums[part]);
            }
        }
    }
    for (own, sums) in own.iter_mut().zip(sums) {
        for (out, sum) in own.chunks_exact_mut(lanes).zip(sums) {
            (S::F64::load(out) - sum).store(out);
        }
    }
}

dispatch! {
    /// `own -= panel · vectors`. The vectors are interleaved: one slice of each, then the next.
    pub fn subtract_times<S>(own: &mut [Slice], panel: &[Slice], vectors: &[Slice]) {
        for (block, vectors) in panel.chunks_exact(SIDE).zip(vectors.chunks(own.len())) {
            for (own, vectors) in own.chunks_mut(2).zip(vectors.chunks(2)) {
                match vectors.len() {
                    2 => subtract_block::<S, 2>(own, block, vectors),
                    _ => subtract_block::<S, 1>(own, block, vectors),
                }
            }
        }
    }
}

dispatch! {
    /// `earlier -= panelsᵀ · vectors`, for interleaved vectors and the panels' columns from `first`.
    pub fn subtract_transposed_times<S>(
        earlier: &mut [Slice],
        panels: &[&[Slice]],
        first: usize,
        vectors: &[Slice],
    ) {
        const WIDE: usize = 8;
        let (lanes, count) = (S::F64::LANES, vectors.len() / panels.len());
        for (block, earlier) in earlier.chunks_mut(count).enumerate() {
            for (number, out) in earlier.iter_mut().enumerate() {
                for (part, out) in out.as_chunks_mut::<WIDE>().0.iter_mut().enumerate() {
                    let mut sums = [S::F64::zero(); WIDE];
                    for (at, panel) in panels.iter().enumerate() {
                        let slices = &panel[first + block * SIDE + part * WIDE..][..WIDE];
                        let vector = &vectors[at * count + number];
                        for top in (0..SIDE / lanes).map(|part| part * lanes) {
                            let factors = S::F64::load(&vector[top..]);
                            for (sum, slice) in sums.iter_mut().zip(slices) {
                                *sum = S::F64::load(&slice[top..]).mul_add(factors, *sum);
                            }
                        }
                    }
                    for (out, sum) in out.iter_mut().zip(sums) {
                        *out -= sum.sum();
                    }
                }
            }
        }
    }
}
