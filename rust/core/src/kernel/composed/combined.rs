//! Weighted sums and products of sources.

use super::flushed;
use crate::kernel::{Bounds, Columns, PANEL, Precision, Source, stride};
use crate::simd::Real;
use crate::{Context, Result, dispatch, ensure};
use std::ops::Range;
use std::sync::Arc;

const MOST_TILE_VALUES: usize = 1 << 17;

pub enum Combination {
    /// With a weight for each part.
    Sum(Vec<f64>),
    Product,
}

pub struct Combined {
    parts: Vec<Arc<dyn Source>>,
    how: Combination,
}

impl Combined {
    pub fn new(parts: Vec<Arc<dyn Source>>, how: Combination) -> Result<Self> {
        ensure!(!parts.is_empty(), "there are no kernels to combine");
        let shape = parts[0].shape();
        ensure!(parts.iter().all(|part| part.shape() == shape), "the kernels differ in shape");
        if let Combination::Sum(weights) = &how {
            ensure!(weights.len() == parts.len(), "each kernel of a sum needs one weight");
        }
        let combined = Self { parts, how };
        ensure!(combined.bounds().largest.is_finite(), "kernel overflow: scale the data down");
        Ok(combined)
    }

    fn prepared<'a, T: Precision>(
        &'a self,
        right: &[u32],
        context: Context,
    ) -> Result<Box<dyn Columns<T> + 'a>> {
        let parts = self.parts.iter().map(|part| T::columns(&**part, right, context));
        Ok(Box::new(Prepared { parts: parts.collect::<Result<_>>()?, how: &self.how }))
    }
}

impl Source for Combined {
    fn shape(&self) -> (usize, usize) {
        self.parts[0].shape()
    }

    fn cost(&self) -> f64 {
        self.parts.iter().map(|part| part.cost() + 0.1).sum()
    }

    fn memory(&self) -> usize {
        self.parts.iter().map(|part| part.memory()).sum()
    }

    fn bounds(&self) -> Bounds {
        let parts = self.parts.iter().map(|part| part.bounds());
        // A part that is all zeros has no error, though it is out of f32's range.
        let parts = parts.map(|b| (b.largest, if b.largest == 0.0 { 0.0 } else { b.error() }));
        let (largest, error) = match &self.how {
            Combination::Sum(weights) => {
                parts.zip(weights).fold((0.0, 0.0), |(largest, error), (part, weight)| {
                    let usable = *weight == 0.0 || (1e-18..1e18).contains(&weight.abs());
                    let added = if usable { weight.abs() * part.1 } else { f64::INFINITY };
                    (largest + weight.abs() * part.0, error + added)
                })
            }
            Combination::Product => parts.fold((1.0, 0.0), |(largest, error), part| {
                let error = error * (part.0 + part.1) + largest * part.1;
                let usable = (1e-18..1e18).contains(&(largest * part.0));
                (largest * part.0, if usable { error } else { f64::INFINITY })
            }),
        };
        let error = if error.is_nan() { f64::INFINITY } else { error };
        let rounding = (self.parts.len() + 1) as f64 * f32::ROUNDING * largest;
        Bounds { largest, absolute: error + rounding, root: 0.0, relative: 0.0 }
    }

    fn exact<'a>(&'a self, right: &[u32], context: Context) -> Result<Box<dyn Columns<f64> + 'a>> {
        self.prepared(right, context)
    }

    fn fast<'a>(&'a self, right: &[u32], context: Context) -> Result<Box<dyn Columns<f32> + 'a>> {
        self.prepared(right, context)
    }
}

struct Prepared<'a, T> {
    parts: Vec<Box<dyn Columns<T> + 'a>>,
    how: &'a Combination,
}

impl<T: Real> Columns<T> for Prepared<'_, T> {
    /// As large as any part's: an inverted index wants wide tiles, a dense product tall ones.
    fn tile_shape(&self) -> (usize, usize) {
        let shapes = self.parts.iter().map(|part| part.tile_shape());
        let (height, width) = shapes.fold((1, PANEL), |a, b| (a.0.max(b.0), a.1.max(b.1)));
        (height.min(MOST_TILE_VALUES / width).max(1), width)
    }

    fn fill(&self, left: &[u32], columns: Range<usize>, out: &mut [T]) -> Result<()> {
        let whole = stride(&columns).max(1);
        let out = &mut out[..left.len() * stride(&columns)];
        out.fill(T::of(if matches!(self.how, Combination::Product) { 1.0 } else { 0.0 }));
        let mut values = Vec::new();
        for (number, part) in self.parts.iter().enumerate() {
            let (height, width) = part.tile_shape();
            for start in columns.clone().step_by(width) {
                let span = start..columns.end.min(start + width);
                for (left, out) in left.chunks(height).zip(out.chunks_mut(height * whole)) {
                    values.resize(left.len() * stride(&span), T::ZERO);
                    part.fill(left, span.clone(), &mut values)?;
                    for (out, values) in out.chunks_mut(whole).zip(values.chunks(stride(&span))) {
                        let out = &mut out[start - columns.start..];
                        match self.how {
                            Combination::Sum(weights) => add(out, T::of(weights[number]), values),
                            Combination::Product => multiply(out, values),
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

dispatch! {
    fn add<S, T: Real>(out: &mut [T], weight: T, values: &[T]) {
        for (out, &value) in out.iter_mut().zip(values) {
            *out = flushed(*out + weight * value);
        }
    }
}

dispatch! {
    fn multiply<S, T: Real>(out: &mut [T], values: &[T]) {
        for (out, &value) in out.iter_mut().zip(values) {
            *out = flushed(*out * value);
        }
    }
}
