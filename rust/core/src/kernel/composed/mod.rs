//! Kernel sources made of given values, of other sources, or of a caller's function.

mod callback;
mod combined;
mod given;
mod normalized;
mod pairs;

pub use callback::{BlockFunction, Callback};
pub use combined::{Combination, Combined};
pub use given::{Given, symmetrised};
pub use normalized::{Form, WithDiagonals};
pub use pairs::{Pairing, Pairs};

use crate::simd::Real;

/// Denormals would slow every later product.
#[inline(always)]
fn flushed<T: Real>(value: T) -> T {
    let tiny = T::of(if T::IS_F64 { 0.0 } else { 1e-30 });
    if value < tiny && value > -tiny { T::ZERO } else { value }
}

fn gathered<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| values[row as usize]).collect()
}
