//! Immutable dense and sparse matrices.

mod any;
mod columns;
mod dictionary;
mod input;
mod matrix;

pub use any::AnyMatrix;
pub use dictionary::Dictionary;
pub use input::{Block, Input, Scratch};
pub use matrix::{Filling, Matrix, Row};
