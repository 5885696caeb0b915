//! Immutable dense and sparse matrices.

mod any;
mod columns;
mod dictionary;
mod matrix;

pub use any::AnyMatrix;
pub use dictionary::Dictionary;
pub use matrix::{Filling, Matrix, Row};
