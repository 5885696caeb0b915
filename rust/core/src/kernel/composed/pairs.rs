//! Kernels between pairs of items, from a kernel between the items.

use super::{flushed, gathered};
use crate::kernel::{Bounds, Columns, Precision, Prepared, Profile, Source, in_either_precision};
use crate::simd::Real;
use crate::{Context, Result, ensure};
use std::sync::Arc;

/// The value for the pairs (a, b) and (c, d).
#[derive(Clone, Copy, PartialEq)]
pub enum Pairing {
    /// k(a, c) k(b, d) + k(a, d) k(b, c)
    Tensor,
    /// k(a, c) + k(b, d) + k(a, d) + k(b, c)
    Sum,
    /// k(a, c) + k(b, d)
    Ordered,
}

pub struct Pairs {
    items: Arc<dyn Source>,
    how: Pairing,
    /// Each pair's first item, and its second.
    left: [Vec<u32>; 2],
    right: [Vec<u32>; 2],
}

impl Pairs {
    pub fn new(
        items: Arc<dyn Source>,
        how: Pairing,
        left: [Vec<u32>; 2],
        right: [Vec<u32>; 2],
    ) -> Result<Self> {
        for ([first, second], count) in [(&left, items.shape().0), (&right, items.shape().1)] {
            let known = first.iter().chain(second).all(|&item| (item as usize) < count);
            ensure!(known && first.len() == second.len(), "each pair needs two of {count} items");
        }
        let pairs = Self { items, how, left, right };
        ensure!(pairs.bounds().largest.is_finite(), "kernel overflow: scale the data down");
        Ok(pairs)
    }

    fn columns<T: Precision>(&self, right: &[u32], context: Context) -> Prepared<'_, T> {
        let prepare = |items| T::columns(&*self.items, &gathered(items, right), context);
        let ends = [prepare(&self.right[0])?, prepare(&self.right[1])?];
        let [a, b] = ends.each_ref().map(Columns::tile_shape);
        Ok(Columns::new((a.0.min(b.0), a.1.min(b.1)), move |left, columns, out, context| {
            let size = out.len();
            let tile = |left_end: usize, right_end: usize| -> Result<Vec<T>> {
                let (items, mut values) =
                    (gathered(&self.left[left_end], left), vec![T::ZERO; size]);
                ends[right_end].fill(&items, columns.clone(), &mut values, context)?;
                Ok(values)
            };
            out.fill(T::ZERO);
            let crossings = if self.how == Pairing::Ordered { 1 } else { 2 };
            for crossed in 0..crossings {
                let values = tile(0, crossed)?.into_iter().zip(tile(1, 1 - crossed)?);
                let places = out.iter_mut().zip(values);
                match self.how {
                    Pairing::Tensor => places.for_each(|(out, (a, b))| *out += flushed(a * b)),
                    _ => places.for_each(|(out, (a, b))| *out += a + b),
                }
            }
            Ok(())
        }))
    }
}

impl Source for Pairs {
    fn profile(&self) -> Profile {
        let items = self.items.profile();
        let (most, error) = (items.bounds.largest, items.bounds.error());
        let (largest, error) = match self.how {
            Pairing::Tensor => (2.0 * most * most, 2.0 * error * (2.0 * most + error)),
            Pairing::Sum => (4.0 * most, 4.0 * error),
            Pairing::Ordered => (2.0 * most, 2.0 * error),
        };
        let bounds = Bounds::absolute(largest, error + 2.0 * f32::ROUNDING * largest);
        let cost = (items.cost + 0.1) * if self.how == Pairing::Ordered { 2.0 } else { 4.0 };
        Profile { shape: (self.left[0].len(), self.right[0].len()), cost, bounds, ..items }
    }

    in_either_precision!();
}
