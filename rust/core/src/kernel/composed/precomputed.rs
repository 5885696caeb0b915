//! Kernel values that the user computed.

use super::{flushed, gathered};
use crate::kernel::{
    Bounds, Columns, PANEL, Prepared, Profile, Source, in_either_precision, stride,
};
use crate::linalg::pieces;
use crate::simd::{Real, columns_of, prefetch};
use crate::storage::Matrix;
use crate::{Buffer, Context, Result, dispatch, ensure};
use std::ops::Range;

/// Mirrored values may differ by this share of their scale: f32 sums and printed digits do.
const ASYMMETRY: f64 = 2e-5;
const BLOCK: usize = 64;

/// Chosen columns of a dense matrix.
pub struct Precomputed {
    matrix: Matrix,
    columns: Vec<u32>,
    /// Whether the matrix's rows are the right side, and `columns` the left.
    transposed: bool,
    largest: f64,
}

impl Precomputed {
    /// No value of `matrix` may be larger in magnitude than `largest`.
    pub fn new(matrix: Matrix, columns: Vec<u32>, transposed: bool, largest: f64) -> Result<Self> {
        ensure!(!matrix.is_sparse(), "a kernel matrix must be dense");
        let inside = columns.iter().all(|&column| (column as usize) < matrix.width());
        ensure!(inside, "the kernel matrix has only {} columns", matrix.width());
        Ok(Self { matrix, columns, transposed, largest })
    }

    fn columns<T: Real>(&self, right: &[u32], _: Context) -> Prepared<'_, T> {
        if self.transposed {
            let right = right.to_vec();
            return Ok(Columns::new((256, PANEL), move |left, columns, out, _| {
                let (left, stride) = (gathered(&self.columns, left), stride(&columns));
                for (place, &row) in right[columns].iter().enumerate() {
                    let values = self.matrix.row(row as usize).values();
                    for (out, &column) in out.chunks_mut(stride).zip(&left) {
                        out[place] = flushed(T::of(values[column as usize]));
                    }
                }
                Ok(())
            }));
        }
        let right = gathered(&self.columns, right);
        Ok(Columns::new((16, 32 * PANEL), move |left, columns, out, _| {
            for (&row, out) in left.iter().zip(out.chunks_mut(stride(&columns).max(1))) {
                let values = self.matrix.row(row as usize).values();
                for (out, &column) in out.iter_mut().zip(&right[columns.clone()]) {
                    *out = flushed(T::of(values[column as usize]));
                }
            }
            Ok(())
        }))
    }
}

impl Source for Precomputed {
    fn profile(&self) -> Profile {
        let (rows, columns) = (self.matrix.len(), self.columns.len());
        let shape = if self.transposed { (columns, rows) } else { (rows, columns) };
        Profile { shape, cost: 0.8, memory: 0, bounds: Bounds::rounded(self.largest) }
    }

    in_either_precision!();
}

pub struct Symmetrised {
    pub matrix: Matrix,
    /// Of the values as they were given.
    pub digest: u64,
    /// The largest magnitude, which is not finite unless all values are.
    pub largest: f64,
}

/// Square row-major values made exactly symmetric; or an error if they are finite, and not
/// symmetric up to rounding.
pub fn symmetrised<T: Real>(values: &[T], context: Context) -> Result<Symmetrised> {
    let size = values.len().isqrt();
    ensure!(size * size == values.len(), "the matrix must be square");
    let rows: Vec<&[T]> = values.chunks(size.max(1)).collect();
    let roots: Vec<f64> = (0..size).map(|at| rows[at][at].wide().abs().sqrt()).collect();
    let mut means = Buffer::zeroed(values.len())?;
    let mut found = vec![(0, 0, None); size.div_ceil(BLOCK)];
    let bands = means.chunks_mut(BLOCK * size.max(1)).zip(pieces(0..size, BLOCK)).zip(&mut found);
    context.sized_for(values.len() as f64).for_each(bands, |((out, band), found), _| {
        let digest = digest(&rows[band.clone()]);
        let (largest, is_close) = write_means(&rows, &roots, band.clone(), out);
        let places = band.flat_map(|i| (i..size).map(move |j| (i, j)));
        let mut places = places.take_while(|_| !is_close);
        let apart = places
            .find(|&(i, j)| differ(rows[i][j].wide(), rows[j][i].wide(), roots[i] * roots[j]));
        *found = (digest, largest, apart);
        Ok(())
    })?;
    let largest = f64::from_bits(found.iter().fold(0, |most, band| band.1.max(most)));
    if let Some((i, j)) = found.iter().find_map(|band| band.2).filter(|_| largest.is_finite()) {
        let (a, b) = (rows[i][j].wide(), rows[j][i].wide());
        ensure!(false, "the matrix is not symmetric: [{i}, {j}] is {a} but [{j}, {i}] is {b}");
    }
    let digest = found.iter().fold(0, |hash, band| mixed(hash, band.0));
    Ok(Symmetrised { matrix: Matrix::dense(size, size, means)?, digest, largest })
}

#[inline(always)]
fn differ(a: f64, b: f64, scale: f64) -> bool {
    ((a - b).abs() > ASYMMETRY * scale) & ((a - b).abs() > ASYMMETRY * a.abs())
}

dispatch! {
    /// Writes the mean of a band of rows and its mirror image. Returns the bits of the largest
    /// magnitude, which order as magnitudes do, and whether the two are close.
    fn write_means<S, T: Real>(
        rows: &[&[T]],
        roots: &[f64],
        band: Range<usize>,
        out: &mut [f64],
    ) -> (u64, bool) {
        let (mut largest, mut is_apart, mut mirror) = (0, false, [[0.0; BLOCK]; BLOCK]);
        for columns in pieces(0..rows.len(), BLOCK) {
            for (group, own) in pieces(columns.clone(), 8).enumerate() {
                for later in rows.iter().skip(own.end + 8).take(8) {
                    prefetch(&later[band.clone()]);
                }
                for (mirror, first) in mirror.chunks_exact_mut(8).zip(band.clone().step_by(8)) {
                    for (mirror, values) in mirror.iter_mut().zip(columns_of::<S, T>(&rows[own.clone()], first)) {
                        mirror[8 * group..][..8].copy_from_slice(&values);
                    }
                }
            }
            for ((row, out), mirror) in band.clone().zip(out.chunks_mut(rows.len())).zip(&mirror) {
                if let Some(later) = rows[row].get(columns.end..columns.end + BLOCK) {
                    prefetch(later);
                    prefetch(&out[columns.end..][..BLOCK]);
                }
                let pairs = rows[row][columns.clone()].iter().zip(mirror);
                let (places, own) = (out[columns.clone()].iter_mut().zip(&roots[columns.clone()]), roots[row]);
                for ((a, &b), (out, root)) in pairs.zip(places) {
                    let a = a.wide();
                    *out = if a == b { a } else { 0.5 * a + 0.5 * b };
                    largest = a.abs().to_bits().max(largest);
                    is_apart |= differ(a, b, own * root);
                }
            }
        }
        (largest, !is_apart)
    }
}

#[inline(always)]
fn mixed(hash: u64, word: u64) -> u64 {
    (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

fn digest<T: Real>(rows: &[&[T]]) -> u64 {
    // Four chains hide the multiplier's latency. Adding zero makes -0 and 0 one value.
    let mut chains = [1, 2, 3, 4];
    let mut add = |values: &[T]| {
        for (chain, value) in chains.iter_mut().zip(values) {
            *chain = mixed(*chain, (value.wide() + 0.0).to_bits());
        }
    };
    for (quads, rest) in rows.iter().map(|row| row.as_chunks::<4>()) {
        quads.iter().for_each(|quad| add(quad));
        add(rest);
    }
    chains.into_iter().fold(0, mixed)
}
