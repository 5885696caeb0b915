//! The structural SVM (Tsochantaridis et al., 2005).
//!
//! All four forms are one problem: minimise ½‖w‖² + Σ cᵢ ξᵢ (or cᵢ ξᵢ²) subject to w·a ≥ b − ξᵢ
//! for each cutting [`Plane`] (a, b) of block i. With margin rescaling, a is Ψ(xᵢ, yᵢ) − Ψ(xᵢ, y)
//! and b is Δ(yᵢ, y). A separation [`Oracle`] finds the planes, a [`Space`] holds
//! w = Σ multiplier · a, and the solvers know nothing more of either.

mod block;
pub mod builtin;
mod expansion;
mod frank_wolfe;
mod linear;
mod one_slack;
mod plane;
mod simplex;
mod solver;
mod space;
mod stopping;
mod training;

pub use expansion::{Expansion, KernelRows, SourceRows, Tables};
pub use linear::Linear;
pub use plane::{Entry, Form, Plane, merged};
pub use solver::{Problem, Solution, Solver, Weighted, solve};
pub use space::{Space, padded};
pub use training::{Misses, Oracle};
