//! Kernel sources made of given values, of other sources, or of a caller's function.

mod callback;
mod combined;
mod normalized;
mod pairs;
mod precomputed;

pub use callback::{BlockFunction, Callback};
pub use combined::{Combined, Operator};
pub use normalized::{Form, WithDiagonals};
pub use pairs::{Pairing, Pairs};
pub use precomputed::{Precomputed, Symmetrised, symmetrised};

use super::source::flushed;

fn gathered<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| values[row as usize]).collect()
}
