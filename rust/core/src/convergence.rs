//! The record that every iterative solver returns.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Converged,
    TimeLimit,
    IterationLimit,
    /// Rounding in f64 is larger than the tolerance.
    Precision,
}

impl Stop {
    /// The value of Python's `Convergence.stop`.
    pub fn name(self) -> &'static str {
        match self {
            Stop::Converged => "converged",
            Stop::TimeLimit => "time_limit",
            Stop::IterationLimit => "iteration_limit",
            Stop::Precision => "precision",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Convergence {
    pub stop: Stop,
    /// The quantity that the solver's tolerance bounds.
    pub gap: f64,
    pub iterations: u64,
    pub objective: f64,
}
