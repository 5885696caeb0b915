//! Immutable dense and sparse matrices, and what is computed from their columns.

mod columns;
mod dictionary;
mod matrix;
mod moments;

pub use dictionary::Dictionary;
pub use matrix::{Matrix, Row};
pub use moments::Moments;
