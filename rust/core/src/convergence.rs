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

impl Convergence {
    /// Of a solve that the time limit left no turn.
    pub const UNSTARTED: Self =
        Self { stop: Stop::TimeLimit, gap: f64::INFINITY, iterations: 0, objective: 0.0 };

    /// Several solves as one: the first early stop, the largest gap, and totals.
    pub fn merged(parts: impl Iterator<Item = Self>) -> Self {
        let none = Self { stop: Stop::Converged, gap: 0.0, iterations: 0, objective: 0.0 };
        parts.fold(none, |all, part| Self {
            stop: if all.stop == Stop::Converged { part.stop } else { all.stop },
            gap: all.gap.max(part.gap),
            iterations: all.iterations + part.iterations,
            objective: all.objective + part.objective,
        })
    }
}
