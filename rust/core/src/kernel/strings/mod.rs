//! Kernels and explicit features for sequences of letters.

mod coded;
mod counts;
mod dictionary;
mod kmers;
mod mismatch;
mod weighted_degree;

pub use coded::{Coded, Compared, Comparison, diagonal};
pub use counts::{features, squared_norms, vocabulary};
pub use kmers::{Form, Kmers};
pub use mismatch::{Mismatch, shared_neighbours};
pub use weighted_degree::WeightedDegree;
