//! Kernel values that the user computed.

use super::{flushed, gathered};
use crate::kernel::{
    Bounds, Columns, PANEL, Prepared, Profile, Source, in_either_precision, stride,
};
use crate::simd::Real;
use crate::storage::Matrix;
use crate::{Context, Result, ensure};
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

/// A square matrix made exactly symmetric, and a digest of its values; or an error if it is not
/// symmetric up to rounding.
pub fn symmetrised(matrix: &Matrix, context: Context) -> Result<(Matrix, u64)> {
    let size = matrix.len();
    ensure!(!matrix.is_sparse() && matrix.width() == size, "the matrix must be dense and square");
    let context = context.sized_for((size * size) as f64);
    let rows: Vec<&[f64]> = matrix.rows().map(|row| row.values()).collect();
    let bands = context.map(size.div_ceil(BLOCK), |band, _| {
        let band = band * BLOCK..size.min((band + 1) * BLOCK);
        Ok((compare_with_mirror(&rows, band.clone()), digest(&rows[band])))
    })?;
    if let Some((i, j)) = bands.iter().find_map(|(mirror, _)| mirror.err()) {
        let (a, b) = (rows[i][j], rows[j][i]);
        ensure!(false, "the matrix is not symmetric: [{i}, {j}] is {a} but [{j}, {i}] is {b}");
    }
    let digest = bands.iter().fold(0, |hash, band| mixed(hash, band.1));
    if bands.iter().all(|(mirror, _)| *mirror == Ok(true)) {
        return Ok((matrix.clone(), digest));
    }
    let mean = Matrix::dense_from_rows(size, size, context, |i, out| {
        for (j, out) in out.iter_mut().enumerate() {
            *out = 0.5 * rows[i][j] + 0.5 * rows[j][i];
        }
    })?;
    Ok((mean, digest))
}

/// Whether a band of rows equals its mirror image exactly, or a place where it is not even close.
fn compare_with_mirror(
    rows: &[&[f64]],
    band: Range<usize>,
) -> std::result::Result<bool, (usize, usize)> {
    let mut equal = true;
    for start in (band.start..rows.len()).step_by(BLOCK) {
        for i in band.clone() {
            for j in start..rows.len().min(start + BLOCK) {
                let (a, b) = (rows[i][j], rows[j][i]);
                if a != b {
                    let scale = (rows[i][i].abs().sqrt() * rows[j][j].abs().sqrt()).max(a.abs());
                    if (a - b).abs() > ASYMMETRY * scale {
                        return Err((i, j));
                    }
                    equal = false;
                }
            }
        }
    }
    Ok(equal)
}

fn mixed(hash: u64, word: u64) -> u64 {
    (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

fn digest(rows: &[&[f64]]) -> u64 {
    // Four chains hide the multiplier's latency. Adding zero makes -0 and 0 one value.
    let mut chains = [1, 2, 3, 4];
    for values in rows.iter().flat_map(|row| row.chunks(4)) {
        for (chain, value) in chains.iter_mut().zip(values) {
            *chain = mixed(*chain, (value + 0.0).to_bits());
        }
    }
    chains.into_iter().fold(0, mixed)
}
