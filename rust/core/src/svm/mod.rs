//! Kernel support vector machines: one quadratic problem, and a two-level solver for it.

mod cache;
mod certificate;
mod cholesky;
mod coefficients;
mod descent;
mod formulation;
mod leave_out;
mod linear_route;
mod newton;
mod problem;
mod progress;
mod selection;
mod smo;
mod solver;
mod state;
mod tightening;
mod training;
mod units;
mod votes;

pub use coefficients::{add_primal_weights, coefficients, support, terms_by_machine};
pub use formulation::{Examples, Formulation, Machine, Setting};
pub use training::{Fit, Training, train};
pub use votes::class_scores;
