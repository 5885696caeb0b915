//! The structural SVM (Tsochantaridis et al., 2005).
//!
//! All four forms are one problem: minimise ½‖w‖² + Σ cᵢ ξᵢ (or cᵢ ξᵢ²) subject to w·a ≥ b − ξᵢ
//! for each [`Plane`] (a, b) of block i. An [`Oracle`] finds the planes, a [`Space`] holds w, and
//! the solvers know nothing more of either.

mod block;
pub mod builtin;
mod expansion;
mod linear;
mod one_slack;
mod plane;
mod simplex;
mod solver;
mod space;
mod stopping;
mod training;
mod walk;

pub use expansion::{Expansion, KernelRows, SourceRows, Tables};
pub use linear::Linear;
pub use plane::{Entry, Form, Plane, merged};
pub use solver::{Problem, Solution, Solver, Weighted, solve};
pub use space::{Space, padded};
pub use training::{Misses, Oracle};
