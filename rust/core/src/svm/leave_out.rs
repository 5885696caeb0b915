//! Exact leave-one-out. A row that is not a support vector leaves the machine as it is, and the
//! others are refitted from the full solution (DeCoste and Wagstaff, 2000).

use super::certificate::recompute;
use super::formulation::Machine;
use super::member::Member;
use super::solver::Solver;
use crate::pool::Crew;
use crate::{Context, Convergence, Result, Stop};

/// The refits that are solved together.
const IN_STEP: usize = 8;

/// A row's score from a machine that was fitted without it.
#[derive(Clone, Copy)]
pub struct LeftOut {
    pub row: u32,
    pub value: f64,
    /// Otherwise time ran out, and `value` takes the row's own term off the full machine's score:
    /// the estimate of Jaakkola and Haussler (1999).
    pub is_refitted: bool,
}

/// Fills in `machine.left_out` for the `wanted` rows, which are in order. The solver's one problem
/// must have a variable for each row, and a box that no other row affects.
pub fn refit(
    solved: &Solver,
    machine: &mut Machine,
    wanted: &[u32],
    context: Context,
) -> Result<()> {
    let (full, tolerance) = (&solved.members[0], machine.tolerance);
    let (state, target) = (full.state(), &full.problem.target[..]);
    // Without a free variable, any row may be one of the two that pin the intercept.
    let is_pinned = state.survey().1 > 0;
    let matters = |&at: &usize| {
        (state.beta[at] != 0.0 || !is_pinned) && wanted.binary_search(&state.rows[at]).is_ok()
    };
    let left_out: Vec<usize> = (0..state.len()).filter(matters).collect();
    let estimated = |at: usize, convergence| {
        let value = -state.beta[at] * state.diagonal[at];
        (LeftOut { row: state.rows[at], value, is_refitted: false }, convergence)
    };
    let batches: Vec<_> = left_out.chunks(IN_STEP).collect();
    let memory = context.memory() / context.threads();
    let refits = context.map(batches.len(), |number, context| {
        let batch = batches[number];
        if context.out_of_time() {
            return Ok(batch.iter().map(|&at| estimated(at, Convergence::UNSTARTED)).collect());
        }
        let crew = Crew::new(context.threads(), 1, 1);
        let mut solver = solved.fork(batch.len(), memory, &crew)?;
        solver.members.iter_mut().zip(batch).for_each(|(member, &at)| member.leave_out(at));
        solver.solve(&vec![Some(tolerance); batch.len()], context)?;
        let mut states: Vec<_> =
            solver.members.iter_mut().map(|it| (&mut it.iterate.state, target)).collect();
        recompute(solved.source(), &mut states, batch, context)?;
        let refit = |(member, &at): (&Member, &usize)| {
            let convergence = Convergence { objective: 0.0, ..member.convergence };
            let value = target[at] - member.state().gradient[at] + member.intercept();
            match convergence.stop {
                Stop::TimeLimit => estimated(at, convergence),
                _ => (LeftOut { row: state.rows[at], value, is_refitted: true }, convergence),
            }
        };
        Ok(solver.members.iter().zip(batch).map(refit).collect::<Vec<_>>())
    })?;
    let refits = refits.concat();
    let records = refits.iter().map(|refit| refit.1);
    machine.convergence = Convergence::merged(records.chain([machine.convergence]));
    machine.left_out = refits.into_iter().map(|refit| refit.0).collect();
    Ok(())
}
