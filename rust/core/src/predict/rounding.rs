//! When a row's kernel values may be f32.
//!
//! A source bounds each value's error. Those errors add up like independent ones, so a score's is
//! about the root of Σ (coefficient · bound)², which is summed for each row beside the score. How
//! far a model's true errors go towards that estimate is measured once, on some support vectors.

use crate::dispatch;
use crate::kernel::{Bounds, PANEL};
use crate::simd::{Lanes, Real};

/// Factors are kept above this, so that no product is denormal.
const LEAST_FACTOR: f64 = 1e-6;
/// The measured share of the estimate is multiplied by this, and is taken to be at least 1/16.
const MARGIN: f64 = 4.0;
const LEAST_SHARE: f64 = 1.0 / 16.0;

pub struct Rounding {
    /// Each support vector's largest squared coefficient, in units of `unit`, padded to panels.
    squares: Vec<f32>,
    unit: f64,
    total: f64,
}

impl Rounding {
    /// From each support vector's largest coefficient.
    pub fn new(largest: &[f64]) -> Self {
        let unit = largest.iter().fold(f64::MIN_POSITIVE, |unit, &size| unit.max(size));
        let square = |size: &f64| (size / unit).powi(2).max(LEAST_FACTOR) as f32;
        let mut squares: Vec<f32> = largest.iter().map(square).collect();
        squares.resize(largest.len().next_multiple_of(PANEL), 0.0);
        Self { total: squares.iter().map(|square| square.wide()).sum(), squares, unit }
    }

    /// Adds to `sums` the part of each row's estimate that follows its values, which lie in a tile
    /// whose first column is `first`.
    pub fn add(&self, bounds: Bounds, tile: &[f32], first: usize, sums: &mut [f64]) {
        let squares = &self.squares[first..][..tile.len() / sums.len()];
        let (root, relative) = (bounds.root.powi(2), bounds.relative.powi(2));
        let shares = [(root / (root + relative)).max(LEAST_FACTOR), relative / (root + relative)];
        add_squares(squares, shares, tile, sums);
    }

    /// The estimate of a score's error, from the row's total in [`Self::add`].
    pub fn estimate(&self, bounds: Bounds, sum: f64) -> f64 {
        let scale = bounds.root.powi(2) + bounds.relative.powi(2);
        self.unit * (bounds.absolute * self.total.sqrt() + (2.0 * scale * sum).sqrt())
    }
}

/// What estimates are multiplied by, from some rows' true errors and estimates.
pub fn trusted_share(measured: impl Iterator<Item = (f64, f64)>) -> f64 {
    MARGIN * measured.map(|(error, estimate)| error / estimate).fold(LEAST_SHARE, f64::max)
}

dispatch! {
    /// Σ square · |value| · (shares[0] + shares[1] · |value|), for each row of the tile.
    fn add_squares<S>(squares: &[f32], shares: [f64; 2], tile: &[f32], sums: &mut [f64]) {
        let (lanes, root, relative) = (S::F32::LANES, S::F32::of(shares[0]), S::F32::of(shares[1]));
        for (sum, values) in sums.iter_mut().zip(tile.chunks_exact(squares.len())) {
            let mut totals = [S::F32::zero(); 4];
            for (values, squares) in values.chunks_exact(4 * lanes).zip(squares.chunks_exact(4 * lanes)) {
                for (k, total) in totals.iter_mut().enumerate() {
                    let size = S::F32::load(&values[k * lanes..]).abs();
                    let weighted = size * S::F32::load(&squares[k * lanes..]);
                    *total = weighted.mul_add(size.mul_add(relative, root), *total);
                }
            }
            *sum += ((totals[0] + totals[1]) + (totals[2] + totals[3])).sum().wide();
        }
    }
}
