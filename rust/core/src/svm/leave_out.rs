//! Exact leave-one-out. A row that is not a support vector leaves the machine as it is, and the
//! others are refitted from the full solution.

use super::certificate::recompute;
use super::solver::Solver;
use crate::kernel::Term;
use crate::{Context, Convergence, Result};
use std::collections::HashSet;

/// What the refits said about their own rows.
#[derive(Clone)]
pub struct Refit {
    /// The row left out, and the score for it.
    pub score: Term,
    pub convergence: Convergence,
}

/// For a solved problem with a variable for each row and a box that no other row affects.
/// Only the `wanted` rows of the source are left out.
pub fn refits(
    solved: &Solver,
    wanted: &[u32],
    tolerance: f64,
    context: Context,
) -> Result<Vec<Refit>> {
    let wanted: HashSet<u32> = wanted.iter().copied().collect();
    let state = &solved.state;
    // Without a free variable, any row may be one of the two that pin the intercept.
    let is_pinned = state.free_count() > 0;
    let matters =
        |&at: &usize| (state.beta[at] != 0.0 || !is_pinned) && wanted.contains(&state.rows[at]);
    let left_out: Vec<usize> = (0..state.len()).filter(matters).collect();
    let memory = context.memory() / context.threads();
    context.map(left_out.len(), |number, context| {
        let (at, mut solver) = (left_out[number], solved.fork(memory)?);
        let mut problem = solver.problem.clone();
        (problem.lower[at], problem.upper[at]) = (0.0, 0.0);
        solver.continue_with(problem, context)?;
        let convergence = solver.solve(tolerance, context)?;
        recompute(solver.source(), (&mut solver.state, &solver.problem.target), &[at], context)?;
        let score =
            solver.problem.target[at] - solver.state.residual[at] + solver.state.intercepts()[0];
        Ok(Refit { score: (state.rows[at], score), convergence })
    })
}
