//! The precision guard: bounds the true KKT violation of states whose gradients may be off.

use super::state::{State, Violation, largest_gap};
use crate::kernel::{Combination, PANEL, Rounding, Sample, Source, WORTH_MEASURING};
use crate::linalg::total_size;
use crate::{Context, Result};

/// Converged means a true violation of at most this many tolerances.
const ALLOWED: f64 = 1.4;
/// Keeps the prepared f64 copy of the rows small.
const COLUMNS_AT_A_TIME: usize = 32 * PANEL;

/// That a state meets a tolerance. All claims of one check have the same variables.
pub struct Claim<'a> {
    pub state: &'a mut State,
    pub target: &'a [f64],
    pub tolerance: f64,
    /// What each entry of the gradient may be off by, whatever the kernel's values are.
    pub fixed: f64,
    /// The multiple of β that met f32 values.
    pub rounded_share: f64,
}

/// A claim, and what each entry of its gradient may be off by.
struct Check<'a> {
    claim: Claim<'a>,
    violations: Vec<Violation>,
    errors: Vec<f64>,
}

impl Check<'_> {
    fn is_doubtful(&self, at: usize, error: f64) -> bool {
        let Claim { state, tolerance, .. } = &self.claim;
        let excess = state.gradient[at] - self.violations[state.groups.of(at)].centre();
        (excess + state.i_up[at]).max(-excess - state.i_low[at]) + error > ALLOWED * tolerance / 2.0
    }

    /// Given the error of one sum over β.
    fn error(&self, of_sum: f64) -> f64 {
        self.claim.fixed + self.claim.rounded_share * of_sum
    }

    fn holds(&self) -> bool {
        let (state, errors) = (&*self.claim.state, &self.errors);
        let widest = state.spans().map(|span| {
            span.fold(state.no_violation(), |violation, at| Violation {
                max_up: violation.max_up.max(state.gradient[at] + state.i_up[at] + errors[at]),
                min_low: violation.min_low.min(state.gradient[at] + state.i_low[at] - errors[at]),
            })
        });
        largest_gap(&widest.collect::<Vec<_>>()) <= ALLOWED * self.claim.tolerance
    }
}

/// Recomputes in f64 the entries that could break a tolerance. Tells for each claim whether none
/// does, and whether any entry was recomputed.
pub fn certify(
    source: &dyn Source,
    claims: Vec<Claim>,
    context: Context,
) -> Result<(Vec<bool>, bool)> {
    let (mut holds, mut numbers, mut checks) = (vec![true; claims.len()], Vec::new(), Vec::new());
    for (number, claim) in claims.into_iter().enumerate() {
        let mut worst = claim.fixed;
        if claim.rounded_share > 0.0 {
            worst += claim.rounded_share * total_size(&claim.state.beta) * source.bounds().error();
        }
        let violations = claim.state.violations();
        let is_safe = largest_gap(&violations) + 2.0 * worst <= ALLOWED * claim.tolerance;
        if !is_safe {
            numbers.push(number);
            checks.push(Check { errors: vec![worst; claim.state.len()], violations, claim });
        }
    }
    let Some(first) = checks.first() else { return Ok((holds, false)) };
    let mut doubtful: Vec<usize> = (0..first.errors.len()).collect();
    keep_doubtful(&checks, &mut doubtful);
    if first.claim.rounded_share > 0.0 && doubtful.len() >= WORTH_MEASURING {
        narrow(source, &mut checks, &mut doubtful, context)?;
    }
    let mut states: Vec<_> =
        checks.iter_mut().map(|it| (&mut *it.claim.state, it.claim.target)).collect();
    recompute(source, &mut states, &doubtful, context)?;
    for (number, mut check) in numbers.into_iter().zip(checks) {
        doubtful.iter().for_each(|&at| check.errors[at] = 0.0);
        holds[number] = check.holds();
    }
    Ok((holds, !doubtful.is_empty()))
}

fn keep_doubtful(checks: &[Check], positions: &mut Vec<usize>) {
    positions.retain(|&at| checks.iter().any(|check| check.is_doubtful(at, check.errors[at])));
}

/// Puts estimates of the errors at `doubtful` in the place of the worst case, in which every
/// rounding goes the same way, and drops the positions that this clears.
fn narrow(
    source: &dyn Source,
    checks: &mut [Check],
    doubtful: &mut Vec<usize>,
    context: Context,
) -> Result<()> {
    let (mut sizes, rows) = (vec![0.0; checks[0].errors.len()], checks[0].claim.state.rows.clone());
    for Check { claim, .. } in checks.iter() {
        for (at, size) in sizes_with_copies(claim.state, claim.target) {
            sizes[at] = size.max(sizes[at]);
        }
    }
    let support = support(checks.iter().map(|check| &*check.claim.state), context)?;
    let rounding =
        Rounding::new(&support.left.iter().map(|&at| sizes[at as usize]).collect::<Vec<_>>());
    let support = support.among(&rows);
    let rows_at = |positions: &[usize]| positions.iter().map(|&at| rows[at]).collect::<Vec<_>>();
    let context = context.sized_for(source.cost() * (support.left.len() * doubtful.len()) as f64);
    let Sample { share, estimates } =
        support.sample(source, &rows_at(doubtful), &rounding, context)?;
    let share = share.max(1.0);
    let lower = |checks: &mut [Check], at: usize, estimate: f64| {
        for check in checks {
            check.errors[at] = check.errors[at].min(check.error(share * estimate));
        }
    };
    let widest = rounding.widest(source.bounds());
    doubtful.iter().for_each(|&at| lower(checks, at, widest));
    keep_doubtful(checks, doubtful);
    // Most values of a narrow kernel are small, and so are their errors. The sample tells.
    let typical = share * estimates.iter().sum::<f64>() / estimates.len() as f64;
    let stays = |at: usize| checks.iter().any(|check| check.is_doubtful(at, check.error(typical)));
    let staying = doubtful.iter().filter(|&&at| stays(at)).count() as f64;
    if (doubtful.len() as f64 - staying) * source.exact_cost()
        > doubtful.len() as f64 * source.cost()
    {
        let estimates = support.estimates(source, &rows_at(doubtful), &rounding, context)?;
        doubtful.iter().zip(estimates).for_each(|(&at, estimate)| lower(checks, at, estimate));
        keep_doubtful(checks, doubtful);
    }
    Ok(())
}

/// Each support variable, and the size that its coefficient has in an estimate of the error. Copies
/// of one row have the same errors, which add up in full; they are known by their equal sums.
fn sizes_with_copies(state: &State, target: &[f64]) -> Vec<(usize, f64)> {
    let support = (0..state.len()).filter(|&at| state.beta[at] != 0.0);
    let mut sums: Vec<_> = support.map(|at| (at, target[at] - state.gradient[at])).collect();
    sums.sort_unstable_by(|a, b| a.1.total_cmp(&b.1));
    for copies in sums.chunk_by_mut(|a, b| b.1 - a.1 <= 1e-11 * (1.0 + b.1.abs())) {
        let beta = copies.iter().map(|it| state.beta[it.0]);
        let (net, total) = (beta.clone().sum::<f64>().abs(), beta.map(f64::abs).sum::<f64>());
        for (at, size) in copies {
            let own = state.beta[*at].abs();
            *size = own.max(net * (own / total).sqrt());
        }
    }
    sums
}

/// The variables with a coefficient, and the factors of their kernel values in each gradient.
fn support<'a>(states: impl Iterator<Item = &'a State>, context: Context) -> Result<Combination> {
    let terms = |state: &State| {
        (0..).zip(&state.beta).filter(|it| *it.1 != 0.0).map(|(at, beta)| (at, -beta)).collect()
    };
    Combination::new(states.map(terms).collect(), None, context)
}

/// Sets the gradients at `positions` from f64 kernel values. Each state comes with its target.
pub fn recompute(
    source: &dyn Source,
    states: &mut [(&mut State, &[f64])],
    positions: &[usize],
    context: Context,
) -> Result<()> {
    if positions.is_empty() {
        return Ok(());
    }
    let support = support(states.iter().map(|it| &*it.0), context)?.among(&states[0].0.rows);
    let context = context.sized_for(support.work(source.exact_cost()) * positions.len() as f64);
    for positions in positions.chunks(COLUMNS_AT_A_TIME) {
        let at_positions = |target: &[f64]| positions.iter().map(|&at| target[at]).collect();
        let mut gradients: Vec<Vec<f64>> = states.iter().map(|it| at_positions(it.1)).collect();
        let right: Vec<u32> = positions.iter().map(|&at| states[0].0.rows[at]).collect();
        let outs = gradients.iter_mut().map(|it| &mut it[..]).collect();
        support.add_to(&source.exact(&right, context)?, outs, context)?;
        for ((state, _), gradient) in states.iter_mut().zip(gradients) {
            positions.iter().zip(gradient).for_each(|(&at, value)| state.gradient[at] = value);
        }
    }
    Ok(())
}
