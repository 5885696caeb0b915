//! Weighted sums of kernel rows. Each sum is taken in f64 and in the order of its terms, so
//! neither tiles nor threads change a bit.

use super::PANEL;
use crate::dispatch;
use crate::simd::{Lanes, Real, Simd};

/// A row's number among some rows of values, and its factor.
pub type Term = (u32, f64);

#[inline(always)]
fn add_panel<S: Simd, T: Real>(
    out: &mut [f64; PANEL],
    terms: &[Term],
    values: &[T],
    stride: usize,
) {
    let lanes = S::F64::LANES;
    for (part, out) in out.chunks_exact_mut(8 * lanes).enumerate() {
        let mut sums = [S::F64::zero(); 8];
        for (k, sum) in sums.iter_mut().enumerate() {
            *sum = S::F64::load(&out[k * lanes..]);
        }
        for &(row, factor) in terms {
            let values = &values[row as usize * stride + part * 8 * lanes..][..8 * lanes];
            for (k, sum) in sums.iter_mut().enumerate() {
                *sum = T::load_wide::<S>(&values[k * lanes..]).mul_add(S::F64::splat(factor), *sum);
            }
        }
        for (k, sum) in sums.iter().enumerate() {
            sum.store(&mut out[k * lanes..]);
        }
    }
}

dispatch! {
    /// Adds rows of `values`, which are `stride` apart and padded to whole panels, to `out`.
    pub fn add_rows<S, T: Real>(out: &mut [f64], terms: &[Term], values: &[T], stride: usize) {
        let (panels, rest) = out.as_chunks_mut::<PANEL>();
        for (number, out) in panels.iter_mut().enumerate() {
            add_panel::<S, T>(out, terms, &values[number * PANEL..], stride);
        }
        if !rest.is_empty() {
            let mut padded = [0.0; PANEL];
            padded[..rest.len()].copy_from_slice(rest);
            add_panel::<S, T>(&mut padded, terms, &values[panels.len() * PANEL..], stride);
            rest.copy_from_slice(&padded[..rest.len()]);
        }
    }
}
