//! One problem on its way through the decomposition, and when it stops.

use super::smo::Effort;
use super::state::{State, Violation, largest_gap};
use crate::kernel::Term;
use crate::{Context, Stop};

/// A gap within this many roundings that stops falling for this many rounds will not fall further.
const NEAR_NOISE: f64 = 16.0;
const STALLED_ROUNDS: usize = 24;

#[derive(Clone, Copy, Default)]
pub struct Goal {
    pub gap: f64,
    /// Σβ² of the variables outside the subproblem.
    pub outside: f64,
    /// The rounding of the gradient that does not depend on β.
    pub least_noise: f64,
    pub last_iteration: u64,
    /// More rounding than this ends the solve, whatever the gap.
    pub most_noise: f64,
    /// Whether its progress stands for that of all.
    pub leads: bool,
}

#[derive(Clone)]
pub struct Iterate {
    pub state: State,
    pub effort: Effort,
    pub goal: Goal,
    /// Σ|Δβ| over all moves, which bounds the gradient's rounding.
    pub total_step: f64,
    /// When it was last measured.
    pub gap: f64,
    /// Why the last run ended, once it has.
    pub stop: Option<Stop>,
}

impl Iterate {
    pub fn new(state: State, effort: Effort, goal: Goal) -> Self {
        Self { state, effort, goal, total_step: 0.0, gap: f64::INFINITY, stop: None }
    }

    /// Gives the variables at increasing positions new values. Returns the moves that must then be
    /// brought into the gradient.
    pub fn set(&mut self, values: impl ExactSizeIterator<Item = (u32, f64)>) -> Vec<Term> {
        // Whether a variable has moved is too hard to predict for a branch.
        let (state, mut moves, mut count) = (&mut self.state, vec![(0, 0.0); values.len()], 0);
        for (at, beta) in values {
            moves[count] = (at, beta);
            count += usize::from(beta != state.beta[at as usize]);
        }
        moves.truncate(count);
        for (at, value) in &mut moves {
            let beta = std::mem::replace(value, state.beta[*at as usize] - *value);
            self.total_step += value.abs();
            state.set(*at as usize, beta);
        }
        moves
    }

    pub fn limit_reached(&self, context: Context) -> Option<Stop> {
        if context.out_of_time() {
            return Some(Stop::TimeLimit);
        }
        (self.effort.iterations >= self.goal.last_iteration).then_some(Stop::IterationLimit)
    }
}

/// An iterate during a run, with what each round measures.
pub struct Running<'a> {
    pub iterate: &'a mut Iterate,
    pub violations: Vec<Violation>,
    pub free: usize,
    /// Σβ², also of the variables outside.
    pub squares: f64,
    noise: f64,
    best_gap: f64,
    stalled: usize,
}

impl<'a> Running<'a> {
    pub fn new(iterate: &'a mut Iterate) -> Self {
        let squares = iterate.goal.outside + sum_of_squares(&iterate.state.beta);
        let (violations, best_gap) = (Vec::new(), f64::INFINITY);
        iterate.stop = None;
        Self { iterate, violations, free: 0, squares, noise: 0.0, best_gap, stalled: 0 }
    }

    /// Sets the iterate's gap, and its `stop` if it has come to one. `rounding` is a kernel
    /// value's.
    pub fn measure(&mut self, rounding: f64, context: Context) {
        let Iterate { state, goal, .. } = &*self.iterate;
        (self.violations, self.free) = state.survey();
        let gap = largest_gap(&self.violations);
        self.noise = goal.least_noise + rounding * self.squares.max(0.0).sqrt();
        let is_falling = gap < self.best_gap || gap > NEAR_NOISE * self.noise;
        self.stalled = if is_falling { 0 } else { self.stalled + 1 };
        self.best_gap = self.best_gap.min(gap);
        let is_lost = gap <= self.noise
            || self.noise > goal.most_noise
            || self.stalled > STALLED_ROUNDS
            || !gap.is_finite();
        self.iterate.stop = match gap <= goal.gap {
            true => Some(Stop::Converged),
            false => self.iterate.limit_reached(context).or(is_lost.then_some(Stop::Precision)),
        };
        self.iterate.gap = gap;
    }

    /// The gap that a subproblem is solved to, if that is to leave this `share` of the present one.
    pub fn aim(&self, share: f64) -> f64 {
        self.iterate.goal.gap.max(self.iterate.gap * share).max(self.noise / 2.0)
    }

    /// The problem in the variables at `positions`, to be solved to `gap`.
    pub fn subset(&mut self, positions: &[u32], gap: f64) -> Iterate {
        let state = self.iterate.state.subset(positions);
        self.squares -= sum_of_squares(&state.beta);
        let goal = Goal { gap, outside: self.squares, ..self.iterate.goal };
        Iterate::new(state, self.iterate.effort.clone(), goal)
    }

    /// Takes over the solution of a [`Self::subset`], and returns the moves.
    pub fn adopt(&mut self, positions: &[u32], solved: Iterate) -> Vec<Term> {
        self.squares += sum_of_squares(&solved.state.beta);
        self.iterate.effort = solved.effort;
        self.iterate.set(positions.iter().copied().zip(solved.state.beta))
    }
}

fn sum_of_squares(values: &[f64]) -> f64 {
    crate::linalg::inner(values, values)
}
