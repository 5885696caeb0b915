//! Minimises ½‖w‖² + Σᵢ costᵢ · loss(yᵢ, w·xᵢ + b), or the sum alone, by a truncated Newton method
//! with a line search (Keerthi and DeCoste, 2005).
//!
//! The absolute loss has no curvature, so it is solved by the method of multipliers (the proximal
//! point method on the dual; Rockafellar, 1976): Newton's method minimises a smoothed loss, whose
//! duals become the centre of the next, narrower smoothing. Only rows near the margin are curved,
//! which makes the Hessian cheap, and all other duals lie exactly on their bounds.

use super::direction::{Direction, NewtonEquations};
use super::fit::Start;
use super::loss::Loss;
use super::problem::{Intercept, Penalty, Point, Problem, ensure_finite};
use super::secant::Secants;
use super::stopping::{NewtonStopping, Tolerance, largest, largest_change};
use crate::linalg::{add_multiple, inner};
use crate::{Context, Convergence, Random, Result, Stop};

const MOST_STEPS: u64 = 3000;
/// A squared loss that takes more is solved at lower costs first, if it is [`STIFF`].
const FEW_STEPS: u64 = 60;
/// A cost times a row's squared length.
const STIFF: f64 = 1e4;
/// Where the longest row is this stiff, the residuals, which are updated step by step, can drift from the
/// weights. They are then computed again, and the solver goes on from there if that matters.
const DRIFTING: f64 = 1e12;
const MOST_RESTARTS: u32 = 3;
/// Steps without progress, after which only rounding is left.
const PATIENCE: u32 = 6;
/// A cold start first solves a problem with one row in this many.
const COARSE: usize = 8;
/// The band narrows by this factor while the duals move slowly. More would cost Newton steps.
const NARROWING: f64 = 3.0;

/// Where the solver starts: the origin, moved along `start` or a coarse solution as far as pays.
pub fn first_point(problem: &mut Problem, start: Start, context: Context) -> Result<Point> {
    let context = context.part(0.0);
    let mut point = problem.origin(context)?;
    let is_absolute = problem.terms.loss == Loss::Absolute;
    if is_absolute {
        // A band that is too stiff at first would make Newton's equations needlessly singular.
        let stiffest = 1e-6 * mean_cost(problem) * problem.space.radius.powi(2);
        problem.terms.band = problem.score_unit(&point).max(stiffest).max(f64::MIN_POSITIVE.sqrt());
        problem.refresh(&mut point, context)?;
    }
    let mut direction = match start {
        Start { weights: weights @ [_, ..], duals: duals @ [_, ..] } if is_absolute => {
            problem.terms.centre.copy_from_slice(duals);
            problem.terms.band *= 0.3;
            return problem.point_at(weights.to_vec(), context);
        }
        Start { weights: [_, ..], .. } => start.weights.to_vec(),
        _ => match coarse_solution(problem, context)? {
            Some(weights) => weights,
            None => return Ok(point),
        },
    };
    add_multiple(&mut direction, -1.0, &point.weights);
    let step = problem.space.scores(&problem.rows, &direction, context)?;
    let fall = inner(&point.duals, &step);
    if fall > 0.0 && fall.is_finite() {
        problem.line_search(&mut point, &direction, &step, fall, context)?;
    }
    Ok(point)
}

fn coarse_solution(problem: &Problem, context: Context) -> Result<Option<Vec<f64>>> {
    let count = problem.rows.len() / COARSE;
    let is_small = count < (5 * problem.space.size()).max(500);
    if is_small || problem.space.penalty != Penalty::L2 || context.out_of_time() {
        return Ok(None);
    }
    let mut random = Random::new(1);
    let rows: Vec<u32> = (0..count).map(|at| (at * COARSE + random.below(COARSE)) as u32).collect();
    let mut coarse = problem.take(&rows);
    let mut point = first_point(&mut coarse, Start::default(), context)?;
    let mut equations = NewtonEquations::default();
    for _ in (0..10).take_while(|_| !context.out_of_time()) {
        let descent = coarse.descent(&point, context)?;
        let direction = equations.next(&coarse, &point, &descent, 0.1, context)?;
        let gain = advance(&coarse, &mut point, &descent, &direction, context)?.gain;
        if gain <= 0.1 * coarse.objective(&point) {
            break;
        }
    }
    Ok(Some(point.weights))
}

struct Move {
    length: f64,
    /// Twice the fall of the objective, as the direction promised it or the search found it.
    gain: f64,
}

fn advance(
    problem: &Problem,
    point: &mut Point,
    descent: &[f64],
    direction: &Direction,
    context: Context,
) -> Result<Move> {
    let fall = inner(descent, &direction.weights);
    if !(fall > 0.0 && fall.is_finite()) {
        return Ok(Move { length: 0.0, gain: 0.0 });
    }
    let length = problem.line_search(point, &direction.weights, &direction.step, fall, context)?;
    let is_smooth = problem.terms.loss == Loss::Logistic;
    Ok(Move { length, gain: fall * if is_smooth { length } else { length.max(1.0) } })
}

/// Moves `point` until its duality gap and its scores meet the tolerance.
pub fn minimise(
    problem: &mut Problem,
    point: &mut Point,
    tolerance: Tolerance,
    context: Context,
) -> Result<Convergence> {
    let mut ended = descend(problem, point, tolerance, context)?;
    let longest = problem.space.design.longest(context.part(0.0))?;
    if mean_cost(problem) * longest * longest < DRIFTING {
        return Ok(ended);
    }
    for restart in 0.. {
        let fresh = problem.point_at(point.weights.clone(), context.part(0.0))?;
        let objective = problem.objective(&fresh);
        let drift = (objective - problem.objective(point)).abs() / objective;
        let mut changes = fresh.residuals.clone();
        add_multiple(&mut changes, -1.0, &point.residuals);
        let is_rounding = largest(&changes) <= 1e-9 * problem.terms.unit;
        if is_rounding || drift <= (0.1 * tolerance.objective).max(1e-9) || drift.is_nan() {
            break;
        }
        *point = fresh;
        if restart == MOST_RESTARTS || context.out_of_time() {
            let stop = if context.out_of_time() { Stop::TimeLimit } else { Stop::Precision };
            return Ok(Convergence { stop, gap: (ended.gap + drift).min(1.0), objective, ..ended });
        }
        let again = descend(problem, point, tolerance, context.part(0.0))?;
        ended = Convergence { iterations: ended.iterations + again.iterations, ..again };
    }
    Ok(ended)
}

fn descend(
    problem: &mut Problem,
    point: &mut Point,
    tolerance: Tolerance,
    context: Context,
) -> Result<Convergence> {
    let stiffness = mean_cost(problem) * problem.space.radius.powi(2);
    if problem.terms.loss != Loss::Squared || stiffness < STIFF {
        return iterate(problem, point, tolerance, MOST_STEPS, context);
    }
    let first = iterate(problem, point, tolerance, FEW_STEPS, context)?;
    if first.stop != Stop::IterationLimit {
        return Ok(first);
    }
    // A margin that is all but hard lets in one row a step. Lower costs find those rows together.
    let (mut steps, mut share, context) = (first.iterations, 1.0 / stiffness, context.part(0.0));
    while share < 1.0 && !context.out_of_time() {
        let mut soft = problem.take(&(0..problem.rows.len() as u32).collect::<Vec<_>>());
        soft.terms.lower.iter_mut().chain(&mut soft.terms.upper).for_each(|cost| *cost *= share);
        soft.refresh(point, context)?;
        let rough = Tolerance { objective: 1e-6, scores: f64::INFINITY };
        steps += iterate(&mut soft, point, rough, FEW_STEPS, context)?.iterations;
        share *= 10.0;
    }
    problem.refresh(point, context)?;
    let last = iterate(problem, point, tolerance, MOST_STEPS, context)?;
    Ok(Convergence { iterations: steps + last.iterations, ..last })
}

fn mean_cost(problem: &Problem) -> f64 {
    problem.terms.costs().sum::<f64>() / problem.rows.len() as f64
}

fn iterate(
    problem: &mut Problem,
    point: &mut Point,
    tolerance: Tolerance,
    most_steps: u64,
    context: Context,
) -> Result<Convergence> {
    let (mut meter, context) = (context.meter(), context.part(0.0));
    let (loss, is_penalised) = (problem.terms.loss, problem.space.penalty == Penalty::L2);
    let narrowest = 1e-9 * problem.score_unit(point).max(1e-3 * problem.terms.band.min(1.0));
    let least_cost = match is_penalised {
        true => 0.0,
        false => problem.terms.costs().fold(f64::INFINITY, f64::min),
    };
    let mut solver =
        Solver { equations: NewtonEquations::default(), steps: 0, reach: f64::INFINITY };
    let (mut gain, mut is_settled) = (f64::INFINITY, false);
    let (mut best, mut idle, mut stalled, mut last_strain) = (f64::INFINITY, 0, 0, 0.0);
    let mut stopping =
        NewtonStopping::new(if is_penalised { tolerance.scores } else { f64::INFINITY });
    let (mut secants, mut known_descent) = (Secants::of(problem), None);
    loop {
        context.check()?;
        let mut descent =
            known_descent.take().map_or_else(|| problem.descent(point, context), Ok)?;
        let (objective, slack) = (problem.objective(point), point.totals.slack);
        ensure_finite(objective + inner(&descent, &descent))?;
        let enough = tolerance.objective * objective;
        // Without a penalty there is no dual bound, and Newton's own estimate has to serve. It is
        // driven on until separated rows show, as probabilities of nearly 0 and 1.
        let (gap, gap_goal) = match is_penalised {
            true => (slack + problem.gradient_gap(point, &descent), enough),
            false => (gain, enough.clamp(1e-14 * least_cost, 1e-12 * least_cost)),
        };
        let (score_goal, is_near) = match slack <= gap_goal {
            true => stopping.judge(problem, point, gap, gap <= gap_goal, context)?,
            false => (stopping.goal, false),
        };
        // `scale` is what rounding is measured against: the objective, unless that hides the goal.
        let goal = gap_goal.min(score_goal);
        let scale = objective.min(1e10 * score_goal).max(f64::MIN_POSITIVE);
        stalled = if gap < 0.7 * best || gain > 1e-14 * objective { 0 } else { stalled + 1 };
        let is_still = gain <= 1e-14 * scale || (stalled > 0 && stopping.is_still());
        idle = if gap < 0.7 * best || !is_still { 0 } else { idle + 1 };
        best = best.min(gap);
        let ended = |stop, gap: f64| {
            let gap = if gap > 0.0 { (gap / objective).min(1.0) } else { 0.0 };
            Ok(Convergence { stop, gap, iterations: solver.steps, objective })
        };
        if is_near {
            return ended(stopping.score_tolerance.stop(), gap);
        } else if idle >= PATIENCE || stalled >= 20 * PATIENCE {
            // The gradient is rounding by now, which Newton's estimate of the gap is free of.
            // But that estimate misses a penalty which the Hessian's rounding swallows.
            let is_blind = tolerance.scores.is_finite()
                && is_penalised
                && largest(&point.curvature) * problem.space.radius.powi(2) > 1e18
                && point.totals.loss < 0.999 * objective;
            let is_close = slack + gain <= enough && stopping.has_come_to_rest(slack) && !is_blind;
            let stop = if is_close { stopping.score_tolerance.stop() } else { Stop::Precision };
            return ended(stop, slack + gain);
        } else if context.out_of_time() {
            return ended(Stop::TimeLimit, gap);
        } else if solver.steps >= most_steps {
            return ended(Stop::IterationLimit, gap);
        }
        meter.reach(
            0.95 * ((slack + gain) / objective).min(1.0).ln() / (0.01 * goal / objective).ln(),
        );

        if (is_settled || idle > 1) && slack > 0.5 * goal {
            problem.terms.centre.copy_from_slice(&point.duals);
            let least = narrowest.min(stopping.score_tolerance.error).max(1e-6 * narrowest);
            if point.totals.strain > 0.01 * last_strain
                && problem.terms.band > least
                && !is_rounding_stiff(problem, point)
            {
                problem.terms.band /= NARROWING;
                idle = 0;
            }
            last_strain = point.totals.strain;
            problem.refresh(point, context)?;
            descent = problem.descent(point, context)?;
        }
        if let Some(own) = &mut secants
            && let Some(stride) =
                own.step(&mut solver.equations, problem, point, &descent, context)?
        {
            // Such a step tells the error less surely than Newton's, so it counts double.
            stopping.record(gap, 2.0 * stride.length.max(1.0) * largest(&stride.direction.step));
            (gain, known_descent) = (stride.gain, Some(stride.descent));
            solver.steps += 1;
            continue;
        }
        secants = None;
        let accuracy = match loss {
            Loss::Absolute => 1e-3,
            _ => (gain / scale).sqrt().clamp(1e-3, 0.1),
        };
        let near = solver.near_rows(problem, point);
        let (direction, inner_gain) = match &near {
            Some(near) => solver.reduced_direction(
                near,
                problem,
                point,
                &descent,
                (goal, scale),
                accuracy,
                context,
            )?,
            None => (solver.direction(problem, point, &descent, accuracy, context)?, 0.0),
        };
        let moved = advance(problem, point, &descent, &direction, context)?;
        let is_whole = near.is_some() && moved.length > 0.8;
        gain = moved.gain;
        is_settled = is_settled_by(if is_whole { inner_gain } else { gain }, point, scale);
        let change = largest_change(&direction.step, problem.terms.outputs);
        stopping.record(gap, moved.length.max(1.0) * change);
        let typical = (inner(&direction.step, &direction.step) / problem.rows.len() as f64).sqrt();
        solver.reach = match near.is_some() && !is_whole {
            true => (2.0 * solver.reach).max(2.0 * typical * moved.length),
            false => 3.0 * typical * moved.length,
        };
    }
}

/// Whether the band is so narrow that a residual's rounding shows in the free duals. That comes
/// early where they are far smaller than their costs, as on separable rows of large features.
fn is_rounding_stiff(problem: &Problem, point: &Point) -> bool {
    let free = point.duals.iter().zip(&point.curvature).filter(|(_, bend)| **bend > 0.0);
    let (size, stiffness) =
        free.fold((0.0, 0.0), |(a, b), (dual, bend)| (a + dual.abs(), b + bend));
    1e-13 * problem.terms.unit * stiffness > size
}

/// Whether so little is left to gain that the smoothing is what keeps the optimum away.
fn is_settled_by(gain: f64, point: &Point, scale: f64) -> bool {
    let at_stake = point.totals.slack.min(point.totals.strain);
    gain <= (0.3 * at_stake).max(1e-24 * scale)
}

struct Solver {
    equations: NewtonEquations,
    steps: u64,
    /// How far the next move is expected to change a residual.
    reach: f64,
}

impl Solver {
    fn direction(
        &mut self,
        problem: &Problem,
        point: &Point,
        descent: &[f64],
        accuracy: f64,
        context: Context,
    ) -> Result<Direction> {
        self.steps += 1;
        let last = problem.space.size() - 1;
        let is_flat = || point.curvature.iter().all(|&curvature| curvature == 0.0);
        let is_free = problem.space.intercept == Intercept::Free && problem.terms.outputs == 1;
        if is_free && is_flat() && descent[last].abs() > point.noise_in_sum() {
            // Nothing bounds Newton's step in the intercept, so it moves alone until a row bends.
            let shift = problem.terms.band.copysign(descent[last]);
            let mut weights = vec![0.0; last + 1];
            weights[last] = shift;
            return Ok(Direction { weights, step: vec![shift; problem.rows.len()] });
        }
        self.equations.next(problem, point, descent, accuracy, context)
    }

    /// The rows whose duals the next move may change, if they are few.
    fn near_rows(&self, problem: &Problem, point: &Point) -> Option<Vec<u32>> {
        let count = problem.rows.len();
        let is_small = count as f64 * problem.space.design.row_cost < 2e4;
        if problem.terms.loss == Loss::Logistic || self.reach == f64::INFINITY || is_small {
            return None;
        }
        let reach = match problem.terms.loss {
            Loss::Absolute => self.reach.max(2.0 * problem.terms.band),
            _ => self.reach,
        };
        let (mut near, mut next) = (vec![0; count + 1], 0);
        for (row, &residual) in point.residuals.iter().enumerate() {
            near[next] = row as u32;
            next += usize::from(problem.terms.distance_to_bend(row, residual) <= reach);
        }
        near.truncate(next);
        (next > 0 && next < count * 2 / 5).then_some(near)
    }

    /// The way to the optimum that holds if only the `near` rows' duals change, and the gain of
    /// the last step towards it.
    #[allow(clippy::too_many_arguments)]
    fn reduced_direction(
        &mut self,
        near: &[u32],
        problem: &Problem,
        point: &Point,
        descent: &[f64],
        (goal, scale): (f64, f64),
        accuracy: f64,
        context: Context,
    ) -> Result<(Direction, f64)> {
        let mut part = problem.take(near);
        let residuals = near.iter().map(|&row| point.residuals[row as usize]).collect();
        let mut moving = part.point(point.weights.clone(), residuals, context)?;
        let mut descent = descent.to_vec();
        let own = part.descent(&moving, context)?;
        part.set_aside = descent.iter().zip(own).map(|(all, own)| all - own).collect();
        let (mut weights, mut gain, mut first_gain) = (vec![0.0; descent.len()], 0.0, 0.0f64);
        for _ in 0..20 {
            let direction = self.direction(&part, &moving, &descent, accuracy, context)?;
            let before = moving.residuals.clone();
            let moved = advance(&part, &mut moving, &descent, &direction, context)?;
            add_multiple(&mut weights, moved.length, &direction.weights);
            (gain, first_gain) = (moved.gain, first_gain.max(moved.gain));
            let slack = moving.totals.slack;
            let squares = before.iter().zip(&moving.residuals).map(|(a, b)| (a - b) * (a - b));
            let has_strayed = squares.sum::<f64>()
                > near.len() as f64 * (2.0 * self.reach.max(part.terms.band)).powi(2);
            let is_done = match part.terms.loss {
                Loss::Absolute if slack > 0.5 * goal => is_settled_by(gain, &moving, scale),
                Loss::Absolute => gain <= 1e-16 * scale,
                _ => gain <= 1e-2 * first_gain,
            };
            if is_done || has_strayed || context.out_of_time() {
                break;
            }
            descent = part.descent(&moving, context)?;
            if slack <= 0.5 * goal && part.gradient_gap(&moving, &descent) <= 0.25 * goal {
                break;
            }
        }
        let step = problem.space.scores(&problem.rows, &weights, context)?;
        Ok((Direction { weights, step }, gain))
    }
}
