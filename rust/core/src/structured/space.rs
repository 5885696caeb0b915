//! The seam between the solvers and the weights, which are explicit or a kernel expansion.

use super::{Entry, Plane};
use crate::Result;
use std::ops::Range;

/// The distance between rows in a table of `ids` scores each: whole vector registers.
pub fn padded(ids: usize) -> usize {
    ids.next_multiple_of(8)
}

/// The weights w, zero at first.
pub trait Space: Sync {
    /// The weights that direct entries name, and at least 8 more so that vector loads may overrun.
    fn direct(&self) -> &[f64];

    /// Writes the rows' scores under every id, [`padded`].
    fn row_scores(&self, rows: Range<usize>, out: &mut [f64]);

    /// Writes w·a for each plane.
    fn values(&mut self, planes: &[Plane], out: &mut [f64]) -> Result<()>;

    /// Writes `plane`'s inner product with each of `others`.
    fn products(&mut self, plane: &Plane, others: &[Plane], out: &mut [f64]) -> Result<()>;

    /// w += Σ step · a.
    fn add(&mut self, planes: &[Plane], steps: &[f64]) -> Result<()>;

    /// Σ factor · a, in the form that is quickest to use again.
    fn sum(&mut self, parts: &mut dyn Iterator<Item = (&Plane, f64)>) -> Vec<Entry>;

    /// Roughly the nanoseconds that one term's score takes.
    fn term_cost(&self) -> f64;

    /// Whether the time limit cut a long `products` or `add` short. The direct weights are still
    /// right, but scores and products are not.
    fn is_stale(&self) -> bool {
        false
    }

    /// How many weights there are, if they are explicit.
    fn dimension(&self) -> Option<usize>;
}
