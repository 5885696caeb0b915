//! Kernels that are a function of another source's values.

use super::{Bounds, Columns, Precision, Prepared, Profile, Source, stride};
use crate::simd::{Lanes, Real, exp, exp2_each, power};
use crate::{Context, dispatch, ensure};
use std::f64::consts::LOG2_E;
use std::sync::Arc;

/// Nominal nanoseconds for a value.
const COST: f64 = 0.08;

/// exp(−gamma · value) of distances, or the same of their roots; else a power, or tanh, of
/// gamma · value + offset.
#[derive(Clone, Copy)]
pub enum Map {
    Exponential { gamma: f64 },
    RootExponential { gamma: f64 },
    Polynomial { gamma: f64, offset: f64, degree: u32 },
    Sigmoid { gamma: f64, offset: f64 },
}

pub struct Mapped {
    base: Arc<dyn Source>,
    map: Map,
    profile: Profile,
    /// Whether f32 values are rounded from f64 ones.
    rounds: bool,
}

impl Map {
    /// Those of the mapped values, from those of the inner ones.
    pub(super) fn bounds(self, inner: Bounds) -> Bounds {
        let (map, rounding) = (self, f32::ROUNDING);
        let (Map::Exponential { gamma }
        | Map::RootExponential { gamma }
        | Map::Polynomial { gamma, .. }
        | Map::Sigmoid { gamma, .. }) = map;
        let argument = |offset: f64| {
            let largest = gamma.abs() * inner.largest + offset.abs();
            (largest, gamma.abs() * inner.error() + 3.0 * rounding * largest)
        };
        let mut bounds = match map {
            // With t = gamma · distance: √t·e⁻ᵗ ≤ 0.61·√(e⁻ᵗ) and t·e⁻ᵗ ≤ 0.74·√(e⁻ᵗ).
            Map::Exponential { .. } => Bounds {
                largest: 1.0,
                absolute: 0.0,
                root: 0.61 * gamma.sqrt() * inner.root + 0.74 * (inner.relative + 2.0 * rounding),
                relative: gamma * inner.absolute + 3.0 * rounding,
            },
            // |√a − √b| is at most √|a − b|, and at most |a − b| / √a.
            Map::RootExponential { .. } => Map::Exponential { gamma }.bounds(Bounds {
                largest: inner.largest.sqrt(),
                absolute: inner.absolute.sqrt() + inner.root,
                root: 0.0,
                relative: inner.relative + rounding,
            }),
            Map::Polynomial { offset, degree, .. } => {
                let ((largest, error), degree) = (argument(offset), f64::from(degree));
                let absolute = degree * largest.powf(degree - 1.0) * error;
                let relative = degree * rounding;
                Bounds { relative, ..Bounds::absolute(largest.powf(degree), absolute) }
            }
            Map::Sigmoid { offset, .. } => {
                Bounds { absolute: argument(offset).1 + 6.0 * rounding, ..Bounds::rounded(1.0) }
            }
        };
        if !(inner.error().is_finite() && (1e-25..1e25).contains(&gamma.abs())) {
            bounds.absolute = f64::INFINITY;
        }
        bounds
    }

    pub(crate) fn apply<T: Real>(self, values: &mut [T]) {
        apply(self, values);
    }
}

impl Mapped {
    pub fn new(base: Arc<dyn Source>, map: Map) -> Self {
        let given = base.profile();
        // Near zero, a root would turn the error of cancelled products into half the digits.
        let rounds = matches!(map, Map::RootExponential { .. }) && given.bounds.absolute > 0.0;
        let (cost, bounds) = match rounds {
            true => (base.exact_cost() + 2.0 * COST, Bounds::rounded(1.0)),
            false => (given.cost + COST, map.bounds(given.bounds)),
        };
        Self { base, map, profile: Profile { cost, bounds, ..given }, rounds }
    }

    fn columns<T: Precision>(&self, right: &[u32], context: Context) -> Prepared<'_, T> {
        let mut base = T::columns(&*self.base, right, context)?;
        if let (Map::Exponential { gamma }, None) = (self.map, base.scale) {
            base.scale = Some(binary_scale(gamma));
            return Ok(base);
        }
        Ok(Columns::new(base.tile_shape(), move |left, columns, out, context| {
            base.fill(left, columns.clone(), out, context)?;
            apply(self.map, out);
            if !self.profile.bounds.largest.is_finite() {
                let mut values = out.chunks(stride(&columns)).flat_map(|row| &row[..columns.len()]);
                ensure!(
                    values.all(|value| value.wide().is_finite()),
                    "kernel overflow: a polynomial's value is past 1e308; scale the features \
                 (Standardize), or lower its degree or gamma"
                );
            }
            Ok(())
        }))
    }
}

impl Source for Mapped {
    fn profile(&self) -> Profile {
        self.profile
    }

    fn exact_cost(&self) -> f64 {
        self.base.exact_cost() + 2.0 * COST
    }

    fn layout(&self) -> Option<&[u32]> {
        self.base.layout()
    }

    fn exact(&self, right: &[u32], context: Context) -> Prepared<'_, f64> {
        self.columns(right, context)
    }

    fn fast(&self, right: &[u32], context: Context) -> Prepared<'_, f32> {
        match self.rounds {
            true => Ok(self.exact(right, context)?.rounded()),
            false => self.columns(right, context),
        }
    }
}

/// exp(−gamma · x) is 2 to the power of x times this.
fn binary_scale(gamma: f64) -> f64 {
    (-gamma * LOG2_E).max(f64::MIN)
}

#[inline(always)]
fn tanh<V: Lanes>(x: V) -> V {
    let decay = exp(x.abs() * V::of(-2.0));
    let size = (V::of(1.0) - decay) / (V::of(1.0) + decay);
    // Near zero the quotient cancels, and the series is the more precise.
    let series =
        x * (x * x).mul_add((x * x).mul_add(V::of(2.0 / 15.0), V::of(-1.0 / 3.0)), V::of(1.0));
    let signed = x.select_greater(V::zero(), size, V::zero() - size);
    x.abs().select_greater(V::of(0.005), signed, series)
}

dispatch! {
    /// 2^(`scale` · value), for whole panels.
    pub(super) fn decay<S, T: Real>(scale: f64, values: &mut [T]) {
        let (scale, lanes) = (T::Vector::<S>::of(scale), T::Vector::<S>::LANES);
        for values in values.chunks_exact_mut(4 * lanes) {
            let mut powers = [scale; 4];
            for (k, power) in powers.iter_mut().enumerate() {
                *power = T::Vector::<S>::load(&values[k * lanes..]) * scale;
            }
            for (k, value) in exp2_each(powers).into_iter().enumerate() {
                value.store(&mut values[k * lanes..]);
            }
        }
    }
}

dispatch! {
    fn apply<S, T: Real>(map: Map, values: &mut [T]) {
        let lanes = T::Vector::<S>::LANES;
        match map {
            Map::Exponential { gamma } => decay(binary_scale(gamma), values),
            Map::RootExponential { gamma } => {
                for values in values.chunks_exact_mut(lanes) {
                    T::Vector::<S>::load(values).max(Lanes::zero()).sqrt().store(values);
                }
                decay(binary_scale(gamma), values);
            }
            Map::Polynomial { gamma, offset, degree } => {
                let (gamma, offset) = (T::Vector::<S>::of(gamma), T::Vector::<S>::of(offset));
                for values in values.chunks_exact_mut(lanes) {
                    power(T::Vector::<S>::load(values).mul_add(gamma, offset), degree)
                        .store(values);
                }
            }
            Map::Sigmoid { gamma, offset } => {
                let (gamma, offset) = (T::Vector::<S>::of(gamma), T::Vector::<S>::of(offset));
                for values in values.chunks_exact_mut(lanes) {
                    tanh(T::Vector::<S>::load(values).mul_add(gamma, offset)).store(values);
                }
            }
        }
    }
}
