//! Immutable dense and sparse matrices.

mod columns;
mod dictionary;
mod matrix;

pub use dictionary::Dictionary;
pub use matrix::{Matrix, Row};
