//! The exponential and whole powers, which Rust does not vectorise by itself.

use super::{Lanes, Real};

/// Chebyshev interpolants of (2ʳ − 1) / r on [−½, ½], lowest power first.
#[allow(clippy::approx_constant)]
const SINGLE: [f64; 6] = [
    0.6931471880262288,
    0.24022650760568126,
    0.05550357114219078,
    0.009618082557277852,
    0.0013390863364671234,
    0.0001545316294512069,
];
#[allow(clippy::approx_constant)]
const DOUBLE: [f64; 11] = [
    0.6931471805599453,
    0.24022650695910097,
    0.05550410866482432,
    0.009618129107606888,
    0.0013333558145807202,
    0.0001540353044173605,
    1.5252734387306888e-05,
    1.321544258792169e-06,
    1.0177839457538207e-07,
    7.072585949269223e-09,
    4.487395261105245e-10,
];

/// 2ˣ within three roundings. Results too small to multiply without denormals become zero.
#[inline(always)]
pub fn exp2<V: Lanes>(x: V) -> V {
    exp2_each([x])[0]
}

/// [`exp2`] of several vectors in step, so that each hides the others' latency.
#[inline(always)]
pub fn exp2_each<V: Lanes, const N: usize>(mut x: [V; N]) -> [V; N] {
    let (terms, limit) = match V::Scalar::IS_F64 {
        true => (&DOUBLE[..], 960.0),
        false => (&SINGLE[..], 80.0),
    };
    let (mut whole, mut series) = (x, [V::of(terms[terms.len() - 1]); N]);
    for k in 0..N {
        let bounded = V::of(-limit).max(x[k]);
        whole[k] = bounded.round();
        x[k] = bounded - whole[k];
    }
    for &term in terms.iter().rev().skip(1) {
        for k in 0..N {
            series[k] = series[k].mul_add(x[k], V::of(term));
        }
    }
    for k in 0..N {
        series[k] = series[k].mul_add(x[k], V::of(1.0));
        x[k] = V::of(0.5 - limit).select_greater(whole[k], V::zero(), series[k].scale(whole[k]));
    }
    x
}

/// eˣ for x up to 88 in f32 and 709 in f64, within 3 + 2|x| roundings.
#[inline(always)]
pub fn exp<V: Lanes>(x: V) -> V {
    exp2(x * V::of(std::f64::consts::LOG2_E))
}

#[inline(always)]
pub fn power<V: Lanes>(base: V, degree: u32) -> V {
    let mut result = V::of(1.0);
    for bit in (0..u32::BITS - degree.leading_zeros()).rev() {
        result = result * result;
        if degree >> bit & 1 == 1 {
            result = result * base;
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::at_every_level;

    crate::dispatch! {
        fn exp2_of<S, T: Real>(x: T) -> T {
            exp2(T::Vector::<S>::splat(x)).largest()
        }
    }

    fn check<T: Real>() {
        for step in -79_000..10_000 {
            let x = T::of(step as f64 * 1.000_37e-3);
            let error = (exp2_of(x).wide() / x.wide().exp2() - 1.0).abs();
            assert!(error <= 3.0 * T::ROUNDING + f64::EPSILON, "{x:?}: {error}");
        }
        assert_eq!(exp2_of(T::ZERO).wide(), 1.0);
        assert_eq!(exp2_of(T::of(f64::NEG_INFINITY)).wide(), 0.0);
    }

    #[test]
    fn the_error_bound_holds() {
        at_every_level(check::<f32>);
        at_every_level(check::<f64>);
    }
}
