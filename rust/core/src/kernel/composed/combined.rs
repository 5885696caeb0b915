//! Weighted sums and products of sources.

use super::flushed;
use crate::kernel::{
    Bounds, Columns, PANEL, Precision, Prepared, Profile, Source, in_either_precision, stride,
};
use crate::simd::Real;
use crate::{Context, Result, dispatch, ensure};
use std::sync::Arc;

const MOST_TILE_VALUES: usize = 1 << 17;

pub enum Operator {
    /// With a weight for each part.
    Sum(Vec<f64>),
    Product,
}

pub struct Combined {
    parts: Vec<Arc<dyn Source>>,
    how: Operator,
    profile: Profile,
}

impl Combined {
    pub fn new(parts: Vec<Arc<dyn Source>>, how: Operator) -> Result<Self> {
        ensure!(!parts.is_empty(), "there are no kernels to combine");
        let shape = parts[0].shape();
        ensure!(parts.iter().all(|part| part.shape() == shape), "the kernels differ in shape");
        if let Operator::Sum(weights) = &how {
            ensure!(weights.len() == parts.len(), "each kernel of a sum needs one weight");
        }
        let bounds = parts.iter().map(|part| part.bounds());
        // A part that is all zeros has no error, though it is out of f32's range.
        let sizes = bounds.map(|b| (b.largest, if b.largest == 0.0 { 0.0 } else { b.error() }));
        let (largest, error): (f64, f64) = match &how {
            Operator::Sum(weights) => {
                sizes.zip(weights).fold((0.0, 0.0), |(largest, error), (part, weight)| {
                    let in_range = *weight == 0.0 || (1e-18..1e18).contains(&weight.abs());
                    let added = if in_range { weight.abs() * part.1 } else { f64::INFINITY };
                    (largest + weight.abs() * part.0, error + added)
                })
            }
            Operator::Product => sizes.fold((1.0, 0.0), |(largest, error), part| {
                let error = error * (part.0 + part.1) + largest * part.1;
                let in_range = (1e-18..1e18).contains(&(largest * part.0));
                (largest * part.0, if in_range { error } else { f64::INFINITY })
            }),
        };
        let error = if error.is_nan() { f64::INFINITY } else { error };
        let rounding = (parts.len() + 1) as f64 * f32::ROUNDING * largest;
        ensure!(largest.is_finite(), "kernel overflow: scale the data down");
        let bounds = Bounds::absolute(largest, error + rounding);
        let cost = parts.iter().map(|part| part.cost() + 0.1).sum();
        let memory = parts.iter().map(|part| part.profile().memory).sum();
        Ok(Self { parts, how, profile: Profile { shape, cost, memory, bounds } })
    }

    fn columns<T: Precision>(&self, right: &[u32], context: Context) -> Prepared<'_, T> {
        let prepare = |part| Ok((T::columns(part, right, context)?, part.cost()));
        let parts: Vec<_> =
            self.parts.iter().map(|part| prepare(&**part)).collect::<Result<_>>()?;
        // As large as any part's: an inverted index wants wide tiles, a dense product tall ones.
        let shapes = parts.iter().map(|part| part.0.tile_shape());
        let (height, width) = shapes.fold((1, PANEL), |a, b| (a.0.max(b.0), a.1.max(b.1)));
        let shape = (height.min(MOST_TILE_VALUES / width).max(1), width);
        Ok(Columns::new(shape, move |left, columns, out, context| {
            let whole = stride(&columns).max(1);
            out.fill(T::of(if matches!(self.how, Operator::Product) { 1.0 } else { 0.0 }));
            let (mut values, mut pace) = (Vec::new(), context.pace());
            for (number, (part, cost)) in parts.iter().enumerate() {
                let (height, width) = part.tile_shape();
                for start in columns.clone().step_by(width) {
                    let span = start..columns.end.min(start + width);
                    for (left, out) in left.chunks(height).zip(out.chunks_mut(height * whole)) {
                        values.resize(left.len() * stride(&span), T::ZERO);
                        part.fill(left, span.clone(), &mut values, context)?;
                        pace.count((cost * values.len() as f64).min(1e9) as usize)?;
                        for (out, values) in out.chunks_mut(whole).zip(values.chunks(stride(&span)))
                        {
                            let out = &mut out[start - columns.start..];
                            include(&self.how, number, values, out);
                        }
                    }
                }
            }
            Ok(())
        }))
    }
}

impl Source for Combined {
    fn profile(&self) -> Profile {
        self.profile
    }

    fn exact_cost(&self) -> f64 {
        self.parts.iter().map(|part| part.exact_cost() + 0.2).sum()
    }

    fn layout(&self) -> Option<&[u32]> {
        self.parts.iter().find_map(|part| part.layout())
    }

    in_either_precision!();
}

dispatch! {
    /// Adds the values of the part of this number to `out`, or multiplies it by them.
    fn include<S, T: Real>(how: &Operator, number: usize, values: &[T], out: &mut [T]) {
        if let Operator::Sum(weights) = how {
            let weight = T::of(weights[number]);
            for (out, &value) in out.iter_mut().zip(values) {
                *out = flushed(*out + weight * value);
            }
        } else {
            for (out, &value) in out.iter_mut().zip(values) {
                *out = flushed(*out * value);
            }
        }
    }
}
