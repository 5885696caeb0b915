//! Products and sums of whole slices, for use inside `dispatch!`.

use super::{Lanes, Real, Simd};

/// The inner product of two slices of one length, summed in f64.
#[inline(always)]
pub fn dot<S: Simd, T: Real>(a: &[T], b: &[f64]) -> f64 {
    let lanes = S::F64::LANES;
    let b = &b[..a.len()];
    let mut sums = [S::F64::zero(); 4];
    let (a_blocks, b_blocks) = (a.chunks_exact(4 * lanes), b.chunks_exact(4 * lanes));
    let (a, b) = (a_blocks.remainder(), b_blocks.remainder());
    for (a, b) in a_blocks.zip(b_blocks) {
        for (k, sum) in sums.iter_mut().enumerate() {
            *sum = T::load_wide::<S>(&a[k * lanes..]).mul_add(S::F64::load(&b[k * lanes..]), *sum);
        }
    }
    let (a, b) = (a.chunks_exact(lanes), b.chunks_exact(lanes));
    let mut tail = 0.0;
    for (a, b) in a.remainder().iter().zip(b.remainder()) {
        tail += a.wide() * b;
    }
    for (a, b) in a.zip(b) {
        sums[0] = T::load_wide::<S>(a).mul_add(S::F64::load(b), sums[0]);
    }
    ((sums[0] + sums[1]) + (sums[2] + sums[3])).sum() + tail
}

/// `out += factor * values`, for slices of one length.
#[inline(always)]
pub fn add_scaled<S: Simd, T: Real>(out: &mut [f64], factor: f64, values: &[T]) {
    let mut values = values[..out.len()].chunks_exact(S::F64::LANES);
    let mut out = out.chunks_exact_mut(S::F64::LANES);
    for (out, values) in (&mut out).zip(&mut values) {
        T::load_wide::<S>(values).mul_add(S::F64::splat(factor), S::F64::load(out)).store(out);
    }
    for (out, value) in out.into_remainder().iter_mut().zip(values.remainder()) {
        *out += factor * value.wide();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::at_every_level;

    crate::dispatch! {
        fn dot_then_add<S>(a: &[f32], b: &mut [f64]) -> f64 {
            let product = dot::<S, f32>(a, b);
            add_scaled::<S, f32>(b, 2.0, a);
            product
        }
    }

    #[test]
    fn every_length_matches_the_scalar_loop() {
        at_every_level(|| {
            for len in 0..=64 {
                let a: Vec<f32> = (0..len).map(|i| i as f32).collect();
                let mut b: Vec<f64> = (0..len).map(|i| 3.0 - i as f64).collect();
                let expected: f64 = (0..len).map(|i| (i * (3 - i)) as f64).sum();
                assert_eq!(dot_then_add(&a, &mut b), expected);
                assert_eq!(b, (0..len).map(|i| 3.0 + i as f64).collect::<Vec<_>>());
            }
        });
    }
}
