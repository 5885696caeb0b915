//! Some of a problem's variables: their values, and how far each is from optimal.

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
    /// target − Kβ.
    pub residual: Vec<f64>,
    /// `residual + rise` is the gain from raising a variable; −∞ at its upper bound.
    pub rise: Vec<f64>,
    /// `residual + fall` is the loss from lowering it; +∞ at its lower bound.
    pub fall: Vec<f64>,
    pub epsilon: f64,
    pub groups: Groups,
}

/// A group is optimal when no gain passes any loss; its intercept lies between the two.
#[derive(Clone, Copy)]
pub struct Window {
    pub highest_gain: f64,
    pub lowest_loss: f64,
}

impl Window {
    pub fn gap(self) -> f64 {
        (self.highest_gain - self.lowest_loss).max(0.0)
    }

    pub fn centre(self) -> f64 {
        match (self.highest_gain.is_finite(), self.lowest_loss.is_finite()) {
            (true, true) => self.highest_gain / 2.0 + self.lowest_loss / 2.0,
            (true, false) => self.highest_gain,
            (false, true) => self.lowest_loss,
            (false, false) => 0.0,
        }
    }
}

pub fn largest_gap(windows: &[Window]) -> f64 {
    windows.iter().map(|window| window.gap()).fold(0.0, f64::max)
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
            residual: problem.target.clone(),
            rise: zeros.clone(),
            fall: zeros.clone(),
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

    /// Leaves the residual to the caller.
    #[inline(always)]
    pub fn set(&mut self, at: usize, beta: f64) {
        let slope = |is_positive: bool| if is_positive { -self.epsilon } else { self.epsilon };
        self.rise[at] = if beta < self.upper[at] { slope(beta >= 0.0) } else { f64::NEG_INFINITY };
        self.fall[at] = if beta > self.lower[at] { slope(beta > 0.0) } else { f64::INFINITY };
        self.beta[at] = beta;
    }

    /// Whether the objective is smooth in this variable here.
    #[inline(always)]
    pub fn is_free(&self, at: usize) -> bool {
        self.rise[at] == self.fall[at]
    }

    pub fn free_count(&self) -> usize {
        self.rise.iter().zip(&self.fall).filter(|(rise, fall)| rise == fall).count()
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
            residual: pick(&self.residual),
            rise: pick(&self.rise),
            fall: pick(&self.fall),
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

    /// A window that nothing has widened yet. Without a fixed sum the intercept is zero.
    pub fn empty_window(&self) -> Window {
        let far = if self.groups == Groups::None { 0.0 } else { f64::INFINITY };
        Window { highest_gain: -far, lowest_loss: far }
    }

    pub fn windows(&self) -> Vec<Window> {
        self.spans().map(|span| widened(self.empty_window(), self, span)).collect()
    }

    /// Each group's: the mean over its free variables, or else the middle of its window.
    pub fn intercepts(&self) -> [f64; 2] {
        let mut intercepts = [0.0; 2];
        if self.groups != Groups::None {
            for ((intercept, span), window) in
                intercepts.iter_mut().zip(self.spans()).zip(self.windows())
            {
                let free = span.filter(|&at| self.is_free(at));
                let offsets =
                    free.clone().map(|at| self.residual[at] + self.rise[at] - window.centre());
                *intercept = window.centre() + offsets.sum::<f64>() / free.count().max(1) as f64;
            }
        }
        intercepts
    }

    /// The machine's: with two groups, it lies midway between theirs.
    pub fn intercept(&self) -> f64 {
        let [first, second] = self.intercepts();
        if matches!(self.groups, Groups::Two(_)) { (first + second) / 2.0 } else { first }
    }

    /// The value of the dual problem, which rises to the primal's optimum.
    pub fn objective(&self, target: &[f64]) -> f64 {
        let terms = self.beta.iter().zip(&self.residual).zip(target);
        terms.fold(0.0, |sum, ((beta, residual), target)| {
            sum + beta * (target + residual) / 2.0 - self.epsilon * beta.abs()
        })
    }

    /// Roughly how far the primal's value lies above the dual's.
    pub fn duality_gap(&self) -> f64 {
        let intercepts = self.intercepts();
        let shortfall = |at: usize| {
            let excess = self.residual[at] - intercepts[self.groups.of(at)];
            (excess + self.rise[at]).max(0.0) * (self.upper[at] - self.beta[at])
                + (-excess - self.fall[at]).max(0.0) * (self.beta[at] - self.lower[at])
        };
        (0..self.len()).map(shortfall).sum()
    }
}

/// The gains and losses of one vector of the variables in `span`.
#[inline(always)]
pub fn gains_and_losses<S: Simd>(state: &State, at: usize, end: usize) -> (S::F64, S::F64) {
    let residual = load_padded::<S>(&state.residual[..end], at, 0.0);
    (
        residual + load_padded::<S>(&state.rise[..end], at, f64::NEG_INFINITY),
        residual + load_padded::<S>(&state.fall[..end], at, f64::INFINITY),
    )
}

dispatch! {
    fn widened<S>(window: Window, state: &State, span: Range<usize>) -> Window {
        let mut highest = S::F64::splat(window.highest_gain);
        let mut lowest = S::F64::splat(window.lowest_loss);
        for at in span.clone().step_by(S::F64::LANES) {
            let (gains, losses) = gains_and_losses::<S>(state, at, span.end);
            (highest, lowest) = (gains.max(highest), losses.min(lowest));
        }
        Window { highest_gain: highest.largest(), lowest_loss: -(S::F64::zero() - lowest).largest() }
    }
}
