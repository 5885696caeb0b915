//! Exact leave-one-out. A row that is not a support vector leaves the machine as it is, and the
//! others are refitted from the full solution (DeCoste and Wagstaff, 2000).

use super::certificate::recompute;
use super::formulation::Machine;
use super::solver::Solver;
use crate::{Context, Convergence, Result, Stop};

/// A row's score from a machine that was fitted without it.
#[derive(Clone, Copy)]
pub struct LeftOut {
    pub row: u32,
    pub value: f64,
    /// Otherwise time ran out, and `value` takes the row's own term off the full machine's score:
    /// the estimate of Jaakkola and Haussler (1999).
    pub is_refitted: bool,
}

/// Fills in `machine.left_out` for the `wanted` rows, which are in order. The solved problem must
/// have a variable for each row, and a box that no other row affects.
pub fn refit(
    solved: &Solver,
    machine: &mut Machine,
    wanted: &[u32],
    context: Context,
) -> Result<()> {
    let state = &solved.state;
    // Without a free variable, any row may be one of the two that pin the intercept.
    let is_pinned = state.free_count() > 0;
    let matters = |&at: &usize| {
        (state.beta[at] != 0.0 || !is_pinned) && wanted.binary_search(&state.rows[at]).is_ok()
    };
    let left_out: Vec<usize> = (0..state.len()).filter(matters).collect();
    let memory = context.memory() / context.threads();
    let refits = context.map(left_out.len(), |number, context| {
        let (at, row) = (left_out[number], state.rows[left_out[number]]);
        let mut convergence = Convergence::UNSTARTED;
        if !context.out_of_time() {
            let (mut solver, mut problem) = (solved.fork(memory)?, solved.problem.clone());
            (problem.lower[at], problem.upper[at]) = (0.0, 0.0);
            solver.continue_with(problem);
            convergence =
                Convergence { objective: 0.0, ..solver.solve(machine.tolerance, context)? };
            if convergence.stop != Stop::TimeLimit {
                let target = &solved.problem.target;
                recompute(solved.source(), (&mut solver.state, target), &[at], context)?;
                let value = target[at] - solver.state.gradient[at] + solver.intercept();
                return Ok((LeftOut { row, value, is_refitted: true }, convergence));
            }
        }
        let value = -state.beta[at] * state.diagonal[at];
        Ok((LeftOut { row, value, is_refitted: false }, convergence))
    })?;
    let records = refits.iter().map(|refit| refit.1);
    machine.convergence = Convergence::merged(records.chain([machine.convergence]));
    machine.left_out = refits.into_iter().map(|refit| refit.0).collect();
    Ok(())
}
