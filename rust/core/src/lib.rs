//! The solvers, kernels and parsers of kernml. Nothing here knows Python.

#![deny(unsafe_code)]

mod buffer;
pub mod composed;
mod convergence;
mod error;
pub mod features;
pub mod job;
pub mod kernel;
pub mod linear;
pub mod neighbours;
pub mod parse;
mod pool;
mod random;
pub mod simd;
pub mod storage;
pub mod strings;
pub mod structured;
pub mod svm;
pub mod symmetric;

pub use buffer::Buffer;
pub use convergence::{Convergence, Stop};
pub use error::{Error, Result};
pub use job::Context;
pub use random::Random;
