//! Immutable dense and sparse matrices, and what is computed from their columns.

mod columns;
mod matrix;
mod moments;

pub use matrix::{Matrix, Row};
pub use moments::Moments;
