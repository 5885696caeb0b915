//! Some of a problem's variables, with the gradient and the optimality conditions there
//! (Keerthi, Shevade, Bhattacharyya and Murthy, 2001).

use super::problem::{Groups, Problem};
use crate::dispatch;
use crate::simd::{Lanes, Simd, load_padded};
use std::ops::Range;

#[derive(Clone)]
pub struct State {
    pub rows: Vec<u32>,
    pub diagonal: Vec<f64>,
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    pub beta: Vec<f64>,
    /// target − Kβ, the gradient of D's smooth part: LIBSVM's −y·∇f.
    pub gradient: Vec<f64>,
    /// `gradient + i_up` is D's derivative upwards; −∞ outside I_up, the variables that can rise.
    pub i_up: Vec<f64>,
    /// `gradient + i_low` is D's derivative from below; +∞ outside I_low, those that can fall.
    pub i_low: Vec<f64>,
    pub epsilon: f64,
    pub groups: Groups,
}

/// The maximal violating pair's m, the largest derivative in I_up, and M, the least in I_low.
/// A group is optimal when m ≤ M, and its intercept lies between the two.
#[derive(Clone, Copy)]
pub struct Violation {
    pub max_up: f64,
    pub min_low: f64,
}

impl Violation {
    pub fn gap(self) -> f64 {
        (self.max_up - self.min_low).max(0.0)
    }

    pub fn centre(self) -> f64 {
        match (self.max_up.is_finite(), self.min_low.is_finite()) {
            (true, true) => self.max_up / 2.0 + self.min_low / 2.0,
            (true, false) => self.max_up,
            (false, true) => self.min_low,
            (false, false) => 0.0,
        }
    }
}

pub fn largest_gap(violations: &[Violation]) -> f64 {
    violations.iter().map(|violation| violation.gap()).fold(0.0, f64::max)
}

impl State {
    /// At β = 0. `diagonal` has an entry for each row of the source.
    pub fn at_zero(problem: &Problem, diagonal: &[f64]) -> Self {
        let zeros = vec![0.0; problem.rows.len()];
        let mut state = Self {
            rows: problem.rows.clone(),
            diagonal: problem.rows.iter().map(|&row| diagonal[row as usize]).collect(),
            lower: problem.lower.clone(),
            upper: problem.upper.clone(),
            gradient: problem.target.clone(),
            i_up: zeros.clone(),
            i_low: zeros.clone(),
            beta: zeros,
            epsilon: problem.epsilon,
            groups: problem.groups,
        };
        (0..state.len()).for_each(|at| state.set(at, 0.0));
        state
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Leaves the gradient to the caller.
    #[inline(always)]
    pub fn set(&mut self, at: usize, beta: f64) {
        let slope = |is_positive: bool| if is_positive { -self.epsilon } else { self.epsilon };
        self.i_up[at] = if beta < self.upper[at] { slope(beta >= 0.0) } else { f64::NEG_INFINITY };
        self.i_low[at] = if beta > self.lower[at] { slope(beta > 0.0) } else { f64::INFINITY };
        self.beta[at] = beta;
    }

    /// Whether the objective is smooth in this variable here.
    #[inline(always)]
    pub fn is_free(&self, at: usize) -> bool {
        self.i_up[at] == self.i_low[at]
    }

    pub fn free_count(&self) -> usize {
        self.i_up.iter().zip(&self.i_low).filter(|(i_up, i_low)| i_up == i_low).count()
    }

    /// The first bound or kink in a direction.
    #[inline(always)]
    pub fn next_stop(&self, at: usize, upwards: bool) -> f64 {
        let (beta, has_kink) = (self.beta[at], self.epsilon > 0.0);
        match upwards {
            true if has_kink && beta < 0.0 => self.upper[at].min(0.0),
            true => self.upper[at],
            false if has_kink && beta > 0.0 => self.lower[at].max(0.0),
            false => self.lower[at],
        }
    }

    /// Adds `step`, landing exactly on the next stop if only rounding would miss it.
    #[inline(always)]
    pub fn advance(&mut self, at: usize, step: f64) {
        let (beta, stop) = (self.beta[at], self.next_stop(at, step > 0.0));
        let reaches = (stop - beta).abs() <= step.abs() * (1.0 + 1e-13);
        self.set(at, if reaches { stop } else { beta + step });
    }

    /// The variables at the given increasing positions.
    pub fn subset(&self, positions: &[u32]) -> Self {
        let pick = |values: &[f64]| positions.iter().map(|&at| values[at as usize]).collect();
        Self {
            rows: positions.iter().map(|&at| self.rows[at as usize]).collect(),
            diagonal: pick(&self.diagonal),
            lower: pick(&self.lower),
            upper: pick(&self.upper),
            beta: pick(&self.beta),
            gradient: pick(&self.gradient),
            i_up: pick(&self.i_up),
            i_low: pick(&self.i_low),
            epsilon: self.epsilon,
            groups: match self.groups {
                Groups::Two(split) => {
                    Groups::Two(positions.partition_point(|&at| at < split as u32))
                }
                groups => groups,
            },
        }
    }

    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        self.groups.spans(self.len())
    }

    /// The m and M of no variables. Without a fixed sum the intercept is zero.
    pub fn no_violation(&self) -> Violation {
        let far = if self.groups == Groups::None { 0.0 } else { f64::INFINITY };
        Violation { max_up: -far, min_low: far }
    }

    pub fn violations(&self) -> Vec<Violation> {
        self.spans().map(|span| widened(self.no_violation(), self, span)).collect()
    }

    /// Each group's: the mean over its free variables, or else midway between its m and M.
    pub fn intercepts(&self) -> [f64; 2] {
        let mut intercepts = [0.0; 2];
        if self.groups != Groups::None {
            for ((intercept, span), violation) in
                intercepts.iter_mut().zip(self.spans()).zip(self.violations())
            {
                let free = span.filter(|&at| self.is_free(at));
                let offsets =
                    free.clone().map(|at| self.gradient[at] + self.i_up[at] - violation.centre());
                *intercept = violation.centre() + offsets.sum::<f64>() / free.count().max(1) as f64;
            }
        }
        intercepts
    }

    /// D, which rises to the primal's optimum.
    pub fn objective(&self, target: &[f64]) -> f64 {
        let terms = self.beta.iter().zip(&self.gradient).zip(target);
        terms.fold(0.0, |sum, ((beta, gradient), target)| {
            sum + beta * (target + gradient) / 2.0 - self.epsilon * beta.abs()
        })
    }

    /// Roughly how far the primal's value lies above the dual's.
    pub fn duality_gap(&self) -> f64 {
        let intercepts = self.intercepts();
        let shortfall = |at: usize| {
            let excess = self.gradient[at] - intercepts[self.groups.of(at)];
            (excess + self.i_up[at]).max(0.0) * (self.upper[at] - self.beta[at])
                + (-excess - self.i_low[at]).max(0.0) * (self.beta[at] - self.lower[at])
        };
        (0..self.len()).map(shortfall).sum()
    }
}

/// The derivatives over I_up and I_low, for one vector of the variables before `end`.
#[inline(always)]
pub fn derivatives<S: Simd>(state: &State, at: usize, end: usize) -> (S::F64, S::F64) {
    let gradient = load_padded::<S>(&state.gradient[..end], at, 0.0);
    (
        gradient + load_padded::<S>(&state.i_up[..end], at, f64::NEG_INFINITY),
        gradient + load_padded::<S>(&state.i_low[..end], at, f64::INFINITY),
    )
}

dispatch! {
    fn widened<S>(violation: Violation, state: &State, span: Range<usize>) -> Violation {
        let mut highest = S::F64::splat(violation.max_up);
        let mut lowest = S::F64::splat(violation.min_low);
        for at in span.clone().step_by(S::F64::LANES) {
            let (up, low) = derivatives::<S>(state, at, span.end);
            (highest, lowest) = (up.max(highest), low.min(lowest));
        }
        Violation { max_up: highest.largest(), min_low: -(S::F64::zero() - lowest).largest() }
    }
}
