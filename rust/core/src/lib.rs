//! The solvers, kernels and parsers of kernml. Nothing here knows Python.

#![deny(unsafe_code)]

mod convergence;
mod error;
pub mod features;
pub mod job;
pub mod kernel;
pub mod linalg;
pub mod linear;
pub mod memory;
pub mod neighbours;
pub mod parse;
pub mod pool;
pub mod predict;
mod random;
pub mod simd;
pub mod statistics;
pub mod storage;
pub mod structured;
pub mod svm;

pub use convergence::{Convergence, Stop};
pub use error::{Error, Result};
pub use job::Context;
pub use memory::Buffer;
pub use random::Random;
