//! Kernel support vector machines: one quadratic problem, and a decomposition method for it.
//!
//! `training` cuts requests into machines, `formulation` states each as a `problem`, and `solver`
//! takes a `batch` of those on one kernel in step: by `decomposition` into blocks for `smo`, with a
//! `certificate` at the end.

mod batch;
mod cache;
mod certificate;
mod coefficients;
mod decomposition;
mod formulation;
mod iterate;
mod leave_out;
mod linear_route;
mod member;
mod newton;
mod packed;
mod plan;
mod problem;
mod progress;
mod selection;
mod smo;
mod solver;
mod state;
mod subproblem;
#[cfg(test)]
mod tests;
mod tightening;
mod training;
mod units;
pub(crate) mod votes;

pub use coefficients::{add_primal_weights, terms_by_machine};
pub use formulation::{Examples, Formulation, Setting};
pub use training::{Fit, Request, train};
pub use votes::class_scores;
