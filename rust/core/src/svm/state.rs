//! Some of a problem's variables, with the gradient and the optimality conditions there
//! (Keerthi, Shevade, Bhattacharyya and Murthy, 2001).

use super::problem::{Groups, Problem};
use crate::dispatch;
use crate::linalg::{inner, total_size};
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
            lower: zeros.clone(),
            upper: zeros.clone(),
            gradient: problem.target.clone(),
            i_up: zeros.clone(),
            i_low: zeros.clone(),
            beta: zeros,
            epsilon: problem.epsilon,
            groups: problem.groups,
        };
        state.set_box(problem);
        state
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Leaves the gradient to the caller.
    #[inline(always)]
    pub fn set(&mut self, at: usize, beta: f64) {
        (self.i_up[at], self.i_low[at]) =
            offsets(beta, self.lower[at], self.upper[at], self.epsilon);
        self.beta[at] = beta;
    }

    /// Takes a problem's box and epsilon. Tells whether that changed I_up, I_low or a derivative.
    pub fn set_box(&mut self, problem: &Problem) -> bool {
        self.lower.copy_from_slice(&problem.lower);
        self.upper.copy_from_slice(&problem.upper);
        self.epsilon = problem.epsilon;
        renew_offsets(self)
    }

    /// Multiplies β by `ratio`, with the variables at a bound exactly on that of `next`.
    pub fn scale(&mut self, ratio: f64, next: &Problem) {
        scale(self, ratio, next);
    }

    /// Whether the objective is smooth in this variable here.
    #[inline(always)]
    pub fn is_free(&self, at: usize) -> bool {
        self.i_up[at] == self.i_low[at]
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
        self.survey().0
    }

    /// Each group's violation, and the count of free variables.
    pub fn survey(&self) -> (Vec<Violation>, usize) {
        let mut free = 0;
        (
            self.spans().map(|span| widened(self.no_violation(), self, span, &mut free)).collect(),
            free,
        )
    }

    /// Each group's: the mean over its free variables, or else midway between its m and M.
    pub fn intercepts(&self, violations: &[Violation]) -> [f64; 2] {
        let mut intercepts = [0.0; 2];
        if self.groups != Groups::None {
            for ((intercept, span), violation) in
                intercepts.iter_mut().zip(self.spans()).zip(violations)
            {
                *intercept = violation.centre() + mean_of_free(self, span, violation.centre());
            }
        }
        intercepts
    }

    /// D, which rises to the primal's optimum.
    pub fn objective(&self, target: &[f64]) -> f64 {
        let kinks = if self.epsilon > 0.0 { self.epsilon * total_size(&self.beta) } else { 0.0 };
        inner(&self.beta, target) / 2.0 + inner(&self.beta, &self.gradient) / 2.0 - kinks
    }

    /// Roughly how far the primal's value lies above the dual's.
    pub fn duality_gap(&self) -> f64 {
        let intercepts = self.intercepts(&self.violations());
        let shortfall = |at: usize| {
            let excess = self.gradient[at] - intercepts[self.groups.of(at)];
            (excess + self.i_up[at]).max(0.0) * (self.upper[at] - self.beta[at])
                + (-excess - self.i_low[at]).max(0.0) * (self.beta[at] - self.lower[at])
        };
        (0..self.len()).map(shortfall).sum()
    }
}

/// A variable's `i_up` and `i_low`.
#[inline(always)]
fn offsets(beta: f64, lower: f64, upper: f64, epsilon: f64) -> (f64, f64) {
    let slope = |is_positive: bool| if is_positive { -epsilon } else { epsilon };
    (
        if beta < upper { slope(beta >= 0.0) } else { f64::NEG_INFINITY },
        if beta > lower { slope(beta > 0.0) } else { f64::INFINITY },
    )
}

dispatch! {
    fn renew_offsets<S>(state: &mut State) -> bool {
        let (mut changed, boxes) = (false, state.lower.iter().zip(&state.upper));
        let all = state.i_up.iter_mut().zip(&mut state.i_low).zip(&state.beta).zip(boxes);
        for (((i_up, i_low), &beta), (&lower, &upper)) in all {
            let new = offsets(beta, lower, upper, state.epsilon);
            changed |= (new.0 != *i_up) | (new.1 != *i_low);
            (*i_up, *i_low) = new;
        }
        changed
    }
}

dispatch! {
    fn scale<S>(state: &mut State, ratio: f64, next: &Problem) {
        let boxes = state.lower.iter().zip(&state.upper).zip(next.lower.iter().zip(&next.upper));
        for (beta, ((lower, upper), (&next_lower, &next_upper))) in state.beta.iter_mut().zip(boxes)
        {
            let inside = if beta == lower { next_lower } else { *beta * ratio };
            *beta = if beta == upper { next_upper } else { inside };
        }
        for (gradient, target) in state.gradient.iter_mut().zip(&next.target) {
            *gradient = target - ratio * (target - *gradient);
        }
    }
}

dispatch! {
    /// Of their derivatives less `centre`; 0 if there are none.
    fn mean_of_free<S>(state: &State, span: Range<usize>, centre: f64) -> f64 {
        let (zero, centre) = (S::F64::zero(), S::F64::splat(centre));
        let (mut total, mut count) = (zero, zero);
        for at in span.clone().step_by(S::F64::LANES) {
            let (up, low) = derivatives::<S>(state, at, span.end);
            total = total + low.select_greater(up, zero, up - centre);
            count = count + low.select_greater(up, zero, S::F64::of(1.0));
        }
        total.sum() / count.sum().max(1.0)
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
    fn widened<S>(
        violation: Violation,
        state: &State,
        span: Range<usize>,
        free: &mut usize,
    ) -> Violation {
        let mut highest = S::F64::splat(violation.max_up);
        let (mut lowest, mut bounded) = (S::F64::splat(violation.min_low), 0);
        for at in span.clone().step_by(S::F64::LANES) {
            let (up, low) = derivatives::<S>(state, at, span.end);
            (highest, lowest) = (up.max(highest), low.min(lowest));
            bounded += low.greater_bits(up).count_ones() as usize;
        }
        *free += span.len().next_multiple_of(S::F64::LANES) - bounded;
        Violation { max_up: highest.largest(), min_low: -(S::F64::zero() - lowest).largest() }
    }
}
