//! Kernels between pairs of items, from a kernel between the items.

use super::{flushed, gathered};
use crate::kernel::{Bounds, Columns, Precision, Profile, Source, in_either_precision, stride};
use crate::simd::Real;
use crate::{Context, Result, ensure};
use std::ops::Range;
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

    fn columns<T: Precision>(&self, right: &[u32], context: Context) -> Result<Ends<'_, T>> {
        let [first, second] = self.right.each_ref().map(|items| gathered(items, right));
        let prepare = |items| T::columns(&*self.items, items, context);
        Ok(Ends { pairs: self, ends: [prepare(&first)?, prepare(&second)?] })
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

struct Ends<'a, T> {
    pairs: &'a Pairs,
    ends: [Box<dyn Columns<T> + 'a>; 2],
}

impl<T: Real> Columns<T> for Ends<'_, T> {
    fn tile_shape(&self) -> (usize, usize) {
        let [a, b] = self.ends.each_ref().map(|end| end.tile_shape());
        (a.0.min(b.0), a.1.min(b.1))
    }

    fn fill(
        &self,
        left: &[u32],
        columns: Range<usize>,
        out: &mut [T],
        context: Context,
    ) -> Result<()> {
        let out = &mut out[..left.len() * stride(&columns)];
        let size = out.len();
        let tile = |left_end: usize, right_end: usize| -> Result<Vec<T>> {
            let (items, mut values) = (&self.pairs.left[left_end], vec![T::ZERO; size]);
            self.ends[right_end].fill(
                &gathered(items, left),
                columns.clone(),
                &mut values,
                context,
            )?;
            Ok(values)
        };
        out.fill(T::ZERO);
        let crossings = if self.pairs.how == Pairing::Ordered { 1 } else { 2 };
        for crossed in 0..crossings {
            let places =
                out.iter_mut().zip(tile(0, crossed)?.into_iter().zip(tile(1, 1 - crossed)?));
            match self.pairs.how {
                Pairing::Tensor => places.for_each(|(out, (a, b))| *out += flushed(a * b)),
                _ => places.for_each(|(out, (a, b))| *out += a + b),
            }
        }
        Ok(())
    }
}
