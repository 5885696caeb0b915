//! Minimises ‖w‖₁ + Σᵢ costᵢ · loss(yᵢ, w·xᵢ + b), by proximal Newton steps on a working set of
//! weights (Friedman, Hastie and Tibshirani, 2010; Yuan, Ho and Lin, 2012).
//!
//! The penalty starts high and falls to its true price in stages, so that few weights enter that
//! must leave again. Each step minimises a quadratic model, through the features' columns
//! ([`model`]) or, where that is slow, through the model's Hessian ([`explicit`]).

mod columns;
mod explicit;
mod model;

use super::coordinate::Solution;
use super::loss::{Line, Terms};
use super::problem::{Intercept, Point, Problem, ensure_finite, without_zeros};
use super::stopping::{ScoreTolerance, Tolerance, largest_change};
use crate::linalg::{add_multiple, inner};
use crate::memory::require;
use crate::storage::Row;
use crate::{Context, Convergence, Result, Stop};
use columns::{Column, Columns};
use model::Model;

const MOST_STEPS: u64 = 2000;
/// The penalty falls by this factor from stage to stage.
const STAGE: f64 = 5.0;
/// Steps without progress, after which only rounding is left.
const PATIENCE: u32 = 5;
/// A Hessian that costs no more than a sweep over this many stored values is always made.
const BRIEF: usize = 50_000;
/// What a step is taken to need where the curved rows barely fix the weights. The iterations then
/// end early, with a small gradient but far from the model's minimum.
const NEARLY_FLAT_SWEEPS: usize = 1500;

/// One weight of the working set.
struct Coordinate {
    place: usize,
    /// Of a unit of its magnitude; 0 for a free intercept.
    penalty: f64,
    /// Minus the loss's slope at the point.
    descent: f64,
    value: f64,
}

/// Begins at `start`, if that has weights which fit the rows better than none.
pub fn solve(
    problem: &Problem,
    start: &[f64],
    tolerance: Tolerance,
    context: Context,
) -> Result<Solution> {
    let (mut meter, context) = (context.meter(), context.part(0.0));
    let mut point = problem.origin(context)?;
    if !start.is_empty() {
        let warm = problem.point_at(start.to_vec(), context)?;
        if warm.totals.loss < point.totals.loss {
            point = warm;
        }
    }
    let (features, ones) = (problem.space.design.columns(context)?, vec![1.0; problem.rows.len()]);
    let (terms, size) = (&problem.terms, problem.space.size());
    let is_free = problem.space.intercept == Intercept::Free;
    let mut penalties = vec![1.0; point.weights.len()];
    penalties.chunks_mut(size).for_each(|own| own[size - 1] = f64::from(!is_free));
    let (mut best, mut idle, mut gain) = (f64::INFINITY, 0, f64::INFINITY);
    let (mut iterations, mut stage, mut sweeps) = (0, f64::INFINITY, 0);
    // The most that a score was to move in the last step, if that was at the true price.
    let mut moved = f64::INFINITY;
    let mut packed = Vec::new();
    loop {
        let descent = problem.descent(&point, context)?;
        let survey = Survey::of(&point.weights, &descent, &penalties);
        let objective = point.totals.loss + survey.penalty;
        ensure_finite(objective + inner(&descent, &descent))?;
        let steepest = survey.steepest.max(1.0);
        // Far from the end the bound is not worth its pass.
        let is_early = steepest > 2.0 && gain > 1e-6 * objective && !context.out_of_time();
        let gap = objective
            - if is_early {
                0.0
            } else {
                lower_bound(problem, &point, &descent, steepest, context)?
            };
        let enough = tolerance.objective * objective;
        let is_stuck = gain <= 1e-14 * objective;
        idle = if gap < 0.7 * best || !is_stuck || stage > 1.0 { 0 } else { idle + 1 };
        best = best.min(gap);
        // Once the gradient is mostly rounding, the model's own estimate is the better one.
        let gap = if idle >= PATIENCE { gap.min(gain) } else { gap };
        // Nothing makes the objective strongly convex, so Newton's step has to tell the error.
        let score_tolerance = match gap <= enough {
            true => Some(ScoreTolerance::at(problem, &point, tolerance.scores, context)?),
            false => None,
        };
        let near = score_tolerance.filter(|score_tolerance| {
            moved <= (0.1 * score_tolerance.error).max(1e-15 * problem.terms.unit)
        });
        let stops = [
            (near.is_some(), near.map_or(Stop::Converged, ScoreTolerance::stop)),
            (idle >= PATIENCE, Stop::Precision),
            (context.out_of_time(), Stop::TimeLimit),
            (iterations == MOST_STEPS, Stop::IterationLimit),
        ];
        let gap = if gap > 0.0 { (gap / objective).min(1.0) } else { 0.0 };
        if let Some((_, stop)) = stops.into_iter().find(|(holds, _)| *holds) {
            let convergence = Convergence { stop, gap, iterations, objective };
            return Ok(Solution { weights: point.weights, duals: point.duals, convergence });
        }
        meter.reach(0.95 * gap.ln() / tolerance.objective.ln());
        if survey.steepest_at_zero <= 2.0 * stage || is_stuck {
            stage = (stage.min(survey.steepest_at_zero) / STAGE).max(1.0);
        }

        let room = (problem.rows.len() / 8).max(30);
        let places = working_set(&point.weights, &descent, &penalties, stage, room);
        let column = |&place: &usize| {
            let (output, feature) = (place / size, place % size);
            let values = if feature + 1 < size { features.row(feature) } else { Row::Dense(&ones) };
            Column { values, output }
        };
        let whole = Columns::new(places.iter().map(column).collect(), ones.len(), terms.outputs);
        let coordinate = |place: usize| {
            let (penalty, value) = (stage * penalties[place], point.weights[place]);
            Coordinate { place, penalty, descent: descent[place], value }
        };
        let coordinates = places.into_iter().map(coordinate).collect();
        let may_pack = features.is_sparse() && terms.outputs == 1 && whole.entries > BRIEF;
        let curved = may_pack.then(|| without_zeros(&problem.rows, &point.curvature)).flatten();
        let fewer = match curved.filter(|(rows, _)| 4 * rows.len() < 3 * ones.len()) {
            Some((rows, curvature)) => {
                Some((whole.in_rows(&rows, &mut packed, context)?, curvature))
            }
            None => None,
        };
        let (columns, curvature) =
            fewer.as_ref().map_or((&whole, &point.curvature), |(a, b)| (a, b));
        let mut model =
            Model::new(terms, columns, (curvature, &point.duals), coordinates, context)?;
        // A Hessian costs about a sweep for every four of its rows, and its factor must pay too.
        let (count, sweep) = (model.coordinates.len(), columns.entries.max(1));
        let allowed = count / 4 + count.saturating_pow(3) / (30 * sweep) + 2;
        let bytes = 24 * count * count;
        let fits = bytes <= context.memory().max(32 << 20) && require(bytes, "a Hessian").is_ok();
        if 2 * count > curvature.iter().filter(|&&bend| bend > 0.0).count() {
            sweeps = sweeps.max(NEARLY_FLAT_SWEEPS);
        }
        let is_explicit = |sweeps: usize| fits && allowed <= sweeps.max(BRIEF / sweep);
        if !is_explicit(sweeps) {
            // A gradient this small closes the gap, which is about as large a share of the objective.
            let goal = ((gain / objective).sqrt().clamp(1e-4, 0.1), 0.3 * tolerance.objective);
            let took =
                model.minimise(goal, if fits { 2 * allowed } else { usize::MAX }, context)?;
            sweeps = sweeps.max(took);
        }
        if is_explicit(sweeps) {
            explicit::minimise(&mut model, context)?;
        }
        let Model { coordinates, .. } = model;
        let change = |own: &Coordinate| own.value - point.weights[own.place];
        let step = whole.scores(&coordinates.iter().map(change).collect::<Vec<_>>(), context)?;
        gain = backtrack(terms, &mut point, &coordinates, &step, objective, context)?;
        moved = if stage == 1.0 { largest_change(&step, terms.outputs) } else { f64::INFINITY };
        iterations += 1;
    }
}

/// What one pass over the weights finds.
struct Survey {
    penalty: f64,
    /// The hardest pull on a penalised weight, and on one of those that are zero.
    steepest: f64,
    steepest_at_zero: f64,
}

impl Survey {
    fn of(weights: &[f64], descent: &[f64], penalties: &[f64]) -> Self {
        let mut found = Self { penalty: 0.0, steepest: 0.0, steepest_at_zero: 0.0 };
        for ((&weight, slope), price) in weights.iter().zip(descent).zip(penalties) {
            let pull = price * slope.abs();
            if weight != 0.0 {
                found.penalty += price * weight.abs();
                found.steepest = found.steepest.max(pull);
            } else if pull > found.steepest_at_zero {
                found.steepest_at_zero = pull;
            }
        }
        Self { steepest: found.steepest.max(found.steepest_at_zero), ..found }
    }
}

/// The dual value at the duals, scaled down until none pulls a weight harder than its price.
fn lower_bound(
    problem: &Problem,
    point: &Point,
    descent: &[f64],
    steepest: f64,
    context: Context,
) -> Result<f64> {
    let value = problem.terms.dual_value(&point.duals, steepest.recip(), context)?;
    if problem.space.intercept != Intercept::Free {
        return Ok(value);
    }
    let sizes: f64 = point.duals.iter().map(|dual| dual.abs()).sum();
    // Duals that should sum to zero and do not are worth less, by about their share of the value.
    let discount = |at: usize| {
        descent[at] * point.weights[at] / steepest + (value * descent[at]).abs() / sizes.max(1e-300)
    };
    let size = problem.space.size();
    Ok(value - (size - 1..descent.len()).step_by(size).map(discount).sum::<f64>())
}

/// The weights that are not zero, and of those that most want to leave zero as many again, or
/// `room`.
fn working_set(
    weights: &[f64],
    descent: &[f64],
    penalties: &[f64],
    stage: f64,
    room: usize,
) -> Vec<usize> {
    let wanting = (0..weights.len())
        .filter(|&at| (weights[at] != 0.0) | (descent[at].abs() > stage * penalties[at]));
    let (mut set, mut entering): (Vec<_>, Vec<_>) =
        wanting.partition(|&at| weights[at] != 0.0 || penalties[at] == 0.0);
    let room = set.len().max(room);
    if entering.len() > room {
        entering
            .select_nth_unstable_by(room, |&a, &b| descent[b].abs().total_cmp(&descent[a].abs()));
        entering.truncate(room);
    }
    set.extend(entering);
    set.sort_unstable();
    set
}

/// Moves `point` towards the model's minimum as far as the objective agrees. Returns the gain
/// that the model promised.
fn backtrack(
    terms: &Terms,
    point: &mut Point,
    coordinates: &[Coordinate],
    step: &[f64],
    objective: f64,
    context: Context,
) -> Result<f64> {
    let Point { weights, residuals, duals, curvature, totals } = point;
    let between =
        |own: &Coordinate, length: f64| (1.0 - length) * weights[own.place] + length * own.value;
    let rise = |length: f64| -> f64 {
        let rise = |own: &Coordinate| {
            own.penalty * (between(own, length).abs() - weights[own.place].abs())
        };
        coordinates.iter().map(rise).sum()
    };
    let (gain, loss, mut length) = ((inner(duals, step) - rise(1.0)).max(0.0), totals.loss, 1.0);
    loop {
        *totals = terms.evaluate(Line { residuals, step, length }, duals, curvature, context)?;
        let fall = loss - totals.loss - rise(length);
        if fall >= 0.01 * length * gain - 1e-14 * objective || length < 1e-18 {
            break;
        }
        length *= 0.5;
    }
    let values: Vec<f64> = coordinates.iter().map(|own| between(own, length)).collect();
    coordinates.iter().zip(values).for_each(|(own, value)| weights[own.place] = value);
    add_multiple(residuals, -length, step);
    Ok(gain)
}
