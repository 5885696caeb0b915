//! Quasi-Newton steps (limited-memory BFGS; Nocedal, 1980) that start from a factor of the Hessian.
//!
//! Each takes one pass over the rows, which gives both the step's scores and the gradient at its
//! end. A Newton step takes three or more, so these go first for as long as they make good progress.

use super::direction::{Direction, NewtonEquations};
use super::loss::Loss;
use super::problem::{Penalty, Point, Problem};
use crate::linalg::{add_multiple, inner};
use crate::{Context, Result};

const MEMORY: usize = 8;
/// A pass of fewer nanoseconds is not worth saving.
const BRIEF_PASS: f64 = 3e4;
/// The nanoseconds of a row whose features cost far more than its loss.
const LONG_ROW: f64 = 50.0;
/// Steps that fail to halve the gain, after which Newton's method takes over.
const MOST_SLOW_STEPS: u32 = 4;

/// A change of the weights, and how far the descent fell by it.
struct Pair {
    change: Vec<f64>,
    fall: Vec<f64>,
}

pub struct Secants {
    pairs: Vec<Pair>,
    /// The gains of the last two steps.
    gains: [f64; 2],
    slow_steps: u32,
}

pub struct Stride {
    pub direction: Direction,
    pub length: f64,
    /// Twice the fall of the objective that the direction promised.
    pub gain: f64,
    /// At the new point.
    pub descent: Vec<f64>,
}

impl Secants {
    /// None unless the problem is large, smooth and strongly convex.
    pub fn of(problem: &Problem) -> Option<Self> {
        let (terms, space) = (&problem.terms, problem.space);
        let is_large = problem.rows.len() as f64 * space.design.row_cost > BRIEF_PASS;
        let suits =
            terms.loss != Loss::Absolute && terms.outputs == 1 && space.penalty == Penalty::L2;
        let fresh = Self { pairs: Vec::new(), gains: [f64::INFINITY; 2], slow_steps: 0 };
        (is_large && suits).then_some(fresh)
    }

    /// Moves `point`, unless it is time for Newton's method.
    pub fn step(
        &mut self,
        equations: &mut NewtonEquations,
        problem: &Problem,
        point: &mut Point,
        descent: &[f64],
        context: Context,
    ) -> Result<Option<Stride>> {
        let curved = point.curvature.iter().filter(|&&bend| bend > 0.0).count();
        // Newton's iterations read only the curved rows, which pays if those are few or rows long.
        let least = if problem.space.design.row_cost > LONG_ROW { 2 } else { 1 };
        if self.slow_steps >= MOST_SLOW_STEPS || 3 * curved < least * problem.rows.len() {
            return Ok(None);
        }
        // The Hessian drifts far from the end, and shortly before it a new factor comes too late.
        let share = self.gains[1] / point.totals.loss;
        let is_stale = share > 0.01 || (share > 1e-6 && self.gains[1] > 0.03 * self.gains[0]);
        let Some(is_fresh) = equations.factorise(problem, point, is_stale, context)? else {
            return Ok(None);
        };
        let kept = if is_fresh { 0 } else { MEMORY };
        self.pairs.drain(..self.pairs.len().saturating_sub(kept));
        let weights = self.direction(equations, problem, descent, context)?;
        let gain = inner(descent, &weights);
        if !(gain > 1e-14 * point.totals.loss && gain.is_finite()) {
            return Ok(None);
        }
        let (step, ahead) = problem.look_ahead(point, &weights, context)?;
        let direction = Direction { weights, step };
        let slope = inner(&ahead, &direction.weights);
        let (length, next) = if slope.abs() <= 0.7 * gain
            && problem.take_whole(point, &direction, context)?
        {
            (1.0, ahead)
        } else {
            let length =
                problem.line_search(point, &direction.weights, &direction.step, gain, context)?;
            (length, problem.descent(point, context)?)
        };
        let change: Vec<f64> = direction.weights.iter().map(|weight| length * weight).collect();
        let fall: Vec<f64> = descent.iter().zip(&next).map(|(old, new)| old - new).collect();
        if inner(&change, &fall) > 0.0 {
            self.pairs.push(Pair { change, fall });
        }
        self.slow_steps += u32::from(gain > 0.5 * self.gains[1]);
        self.gains = [self.gains[1], gain];
        Ok(Some(Stride { direction, length, gain, descent: next }))
    }

    /// The two-loop recursion.
    fn direction(
        &self,
        equations: &NewtonEquations,
        problem: &Problem,
        descent: &[f64],
        context: Context,
    ) -> Result<Vec<f64>> {
        let (mut rest, mut shares) = (descent.to_vec(), Vec::new());
        for Pair { change, fall } in self.pairs.iter().rev() {
            shares.push(inner(change, &rest) / inner(change, fall));
            add_multiple(&mut rest, -shares[shares.len() - 1], fall);
        }
        let mut direction = equations.precondition(problem.space, &rest, context)?;
        for (Pair { change, fall }, share) in self.pairs.iter().zip(shares.into_iter().rev()) {
            let back = inner(fall, &direction) / inner(change, fall);
            add_multiple(&mut direction, share - back, change);
        }
        Ok(direction)
    }
}
