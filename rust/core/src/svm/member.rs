//! One of the problems that a solver takes in step. They share their variables: a row that is not
//! one's own, such as a fold's held-out row, has the box [0, 0] there.

use super::certificate;
use super::iterate::{Goal, Iterate};
use super::problem::{Groups, Problem};
use super::smo::Effort;
use super::state::State;
use crate::kernel::{Source, Term};
use crate::linalg::inner;
use crate::linear::{TIE, nearby_corner};
use crate::simd::Real;
use crate::{Context, Convergence, Result};

/// The most variables that an intercept is estimated from.
const SAMPLE: usize = 64;

#[derive(Clone)]
pub struct Member {
    /// In the shared variables.
    pub problem: Problem,
    /// Where the variables of the problem as it was given are.
    pub own: Vec<u32>,
    pub iterate: Iterate,
    /// Of the last solve, and each group's intercept after it.
    pub convergence: Convergence,
    pub intercepts: [f64; 2],
    /// Where the next solve begins, if not where the last ended.
    pub(super) start: Option<Vec<f64>>,
    /// The count of iterations when this problem was set.
    pub(super) first_iteration: u64,
    /// Whether the gradient comes from f32 values.
    pub(super) is_rounded: bool,
    /// Whether some of it was corrected, so that it carries the errors of two βs.
    pub(super) is_mixed: bool,
    /// The tolerance that the state is known to meet.
    pub(super) certified: f64,
    pub(super) largest_target: f64,
    /// No kernel value is larger.
    largest: f64,
}

/// The variables of several problems together, in the order of their rows' `places`, and where
/// each problem's are among them. One problem on computed values keeps its own order.
pub fn shared_variables(
    problems: &[Problem],
    places: Option<&[u32]>,
) -> (Vec<u32>, Groups, Vec<Vec<u32>>) {
    if let ([only], None) = (problems, places) {
        return (only.rows.clone(), only.groups, vec![(0..only.rows.len() as u32).collect()]);
    }
    let mut all = Vec::new();
    for (number, problem) in problems.iter().enumerate() {
        all.extend(problem.rows.iter().enumerate().map(|(at, &row)| {
            let place = places.map_or(row, |places| places[row as usize]);
            ((problem.groups.of(at) as u64) << 32 | u64::from(place), number as u32, at as u32)
        }));
    }
    all.sort_by_key(|variable| variable.0);
    let mut own: Vec<_> = problems.iter().map(|problem| vec![0; problem.rows.len()]).collect();
    let (mut rows, mut split) = (Vec::new(), 0);
    let mut variables: Vec<_> = all.chunk_by(|a, b| a.0 == b.0).collect();
    if places.is_none() {
        // The inner solver passes over the stretches that are not a problem's own.
        let owners =
            |same: &[(u64, u32, u32)]| same.iter().fold(0, |all, it| all | 1u64 << (it.1 % 32));
        variables.sort_by_cached_key(|same| same[0].0 >> 32 << 32 | owners(same));
    }
    for same in variables {
        same.iter().for_each(|it| own[it.1 as usize][it.2 as usize] = rows.len() as u32);
        rows.push(problems[same[0].1 as usize].rows[same[0].2 as usize]);
        split += usize::from(same[0].0 >> 32 == 0);
    }
    let groups = problems[0].groups;
    (rows, if matches!(groups, Groups::Two(_)) { Groups::Two(split) } else { groups }, own)
}

impl Member {
    /// At β = 0, and about to move to the feasible point nearest `start`.
    pub fn new(
        (problem, mut start): (Problem, Vec<f64>),
        (rows, groups, own): (&[u32], Groups, Vec<u32>),
        diagonal: &[f64],
        largest: f64,
    ) -> Self {
        problem.make_feasible(&mut start);
        let start = start.iter().any(|it| *it != 0.0).then(|| spread(&start, &own, rows.len()));
        let [target, lower, upper] = [&problem.target, &problem.lower, &problem.upper]
            .map(|it| spread(it, &own, rows.len()));
        let problem = Problem { rows: rows.to_vec(), groups, target, lower, upper, ..problem };
        let state = State::at_zero(&problem, diagonal);
        Self {
            largest_target: problem.target.iter().fold(0.0, |most, z| most.max(z.abs())),
            problem,
            own,
            iterate: Iterate::new(state, Effort::default(), Goal::default()),
            convergence: Convergence::UNSTARTED,
            intercepts: [0.0; 2],
            start,
            first_iteration: 0,
            is_rounded: false,
            is_mixed: false,
            certified: f64::INFINITY,
            largest,
        }
    }

    pub fn state(&self) -> &State {
        &self.iterate.state
    }

    /// Its own variables' entries of some shared ones, in their given order.
    pub fn own_values<'a>(&'a self, values: &'a [f64]) -> impl Iterator<Item = f64> + Clone {
        self.own.iter().map(|&at| values[at as usize])
    }

    /// Carries the solution over to a problem with the rows and target of the given one.
    pub fn continue_with(&mut self, next: Problem) {
        let problem = &mut self.problem;
        for (&at, (&lower, &upper)) in self.own.iter().zip(next.lower.iter().zip(&next.upper)) {
            (problem.lower[at as usize], problem.upper[at as usize]) = (lower, upper);
        }
        (problem.epsilon, problem.sums) = (next.epsilon, next.sums);
        let before = std::mem::replace(&mut problem.scale, next.scale);
        self.carry_over(before);
    }

    /// Carries it over to the problem in which the shared variable `at` has no part.
    pub fn leave_out(&mut self, at: usize) {
        (self.problem.lower[at], self.problem.upper[at]) = (0.0, 0.0);
        self.carry_over(self.problem.scale);
    }

    /// Follows a change of the problem's box or sums, whose scale was `before`.
    fn carry_over(&mut self, before: f64) {
        let (next, state) = (&self.problem, &mut self.iterate.state);
        let (free, support) =
            (state.survey().1, state.beta.iter().filter(|it| **it != 0.0).count());
        // Variables at the bound mostly stay there, and scaling takes them along for nothing.
        let ratio = next.scale / before;
        let is_scaled =
            ratio != 1.0 && ratio.is_normal() && (support > 2 * free || next.sums[0] != 0.0);
        if is_scaled {
            state.scale(ratio, next);
            self.iterate.total_step *= ratio;
        }
        if state.set_box(next) || is_scaled {
            self.certified = f64::INFINITY;
        }
        let mut beta = state.beta.clone();
        next.make_feasible(&mut beta);
        self.start = (beta != state.beta).then_some(beta);
        (self.iterate.gap, self.first_iteration) = (f64::INFINITY, self.iterate.effort.iterations);
    }

    /// Moves β to any `start`, and returns the moves that the gradient still lacks.
    pub(super) fn take_start(&mut self) -> Vec<Term> {
        let start = self.start.take().unwrap_or_default();
        self.iterate.set((0..start.len() as u32).zip(start))
    }

    /// Forgets the gradient, so that the next solve computes it afresh.
    pub(super) fn restart(&mut self) {
        let state = &mut self.iterate.state;
        let beta = state.beta.clone();
        state.beta.fill(0.0);
        state.set_box(&self.problem);
        state.gradient.copy_from_slice(&self.problem.target);
        self.start.get_or_insert(beta);
        (self.iterate.total_step, self.is_rounded, self.is_mixed) = (0.0, false, false);
    }

    /// Puts a group's variables on their bounds if only the rounding of its sum holds any off.
    /// Such a one would count as free, and pin the intercept to one end of its interval.
    pub(super) fn snap(&mut self) -> bool {
        let state = &self.iterate.state;
        for span in state.spans().filter(|_| state.groups != Groups::None) {
            let [beta, lower, upper] =
                [&state.beta, &state.lower, &state.upper].map(|values| &values[span.clone()]);
            if let Some(corner) = nearby_corner(beta, lower, upper, TIE) {
                self.start.get_or_insert_with(|| state.beta.clone())[span].copy_from_slice(&corner);
            }
        }
        self.start.is_some()
    }

    /// Without the whole gradient, in about `work` nanoseconds. Given the weights, the primal's
    /// best intercept is the quantile of the gradient that leaves above it as much of the boxes as
    /// β fills.
    pub(super) fn estimate_intercepts(
        &mut self,
        source: &dyn Source,
        work: f64,
        context: Context,
    ) -> Result<()> {
        let (state, target) = (&mut self.iterate.state, &self.problem.target[..]);
        let support = state.beta.iter().filter(|beta| **beta != 0.0).count();
        let size = ((work / (source.cost() * support as f64)) as usize).clamp(4, SAMPLE);
        for (group, span) in state.spans().enumerate() {
            let own: Vec<usize> = span.filter(|&at| state.lower[at] < state.upper[at]).collect();
            // Near the optimum the free variables all tell the same, so they are the better sample.
            let free: Vec<usize> = own.iter().copied().filter(|&at| state.is_free(at)).collect();
            let pool = if free.len() >= 8 { free } else { own };
            if pool.is_empty() {
                continue;
            }
            let total = |of: &[f64]| pool.iter().map(|&at| of[at] - state.lower[at]).sum::<f64>();
            let filled = total(&state.beta) / total(&state.upper);
            let sample: Vec<_> = pool.iter().copied().step_by(pool.len().div_ceil(size)).collect();
            certificate::recompute(source, &mut [(&mut *state, target)], &sample, context)?;
            let kink = |at: usize| if state.is_free(at) { state.i_up[at] } else { 0.0 };
            let mut found: Vec<_> =
                sample.iter().map(|&at| state.gradient[at] + kink(at)).collect();
            found.sort_by(|a, b| b.total_cmp(a));
            let quantile = found[((filled * found.len() as f64) as usize).min(found.len() - 1)];
            self.intercepts[group] = if state.groups == Groups::None { 0.0 } else { quantile };
        }
        Ok(())
    }

    /// The machine's: with two groups, it lies midway between theirs.
    pub fn intercept(&self) -> f64 {
        let [first, second] = self.intercepts;
        if matches!(self.problem.groups, Groups::Two(_)) { (first + second) / 2.0 } else { first }
    }

    /// The rounding of a gradient that is computed afresh, below which no check can see.
    pub fn noise(&self) -> f64 {
        let beta = &self.state().beta;
        let size = match inner(beta, beta) {
            squares if squares.is_normal() => squares.sqrt(),
            _ => beta.iter().fold(0.0, |size: f64, beta| size.hypot(*beta)),
        };
        f64::ROUNDING * (4.0 * self.largest_target + self.largest * size)
    }
}

/// `values` at their `own` positions among `len` zeros.
fn spread(values: &[f64], own: &[u32], len: usize) -> Vec<f64> {
    let mut shared = vec![0.0; len];
    own.iter().zip(values).for_each(|(&at, &value)| shared[at as usize] = value);
    shared
}
