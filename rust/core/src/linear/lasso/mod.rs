//! Minimises ‖w‖₁ + Σᵢ costᵢ · loss(yᵢ, w·xᵢ + b), by proximal Newton steps on a working set of
//! weights (Friedman, Hastie and Tibshirani, 2010; Yuan, Ho and Lin, 2012).
//!
//! The penalty starts high and falls to its true price in stages, so that few weights enter that
//! must leave again. Each step minimises a quadratic model, through the features' columns
//! ([`columns`]) or, where that is slow, through the model's Hessian ([`explicit`]).

mod columns;
mod explicit;

use super::coordinate::Solution;
use super::loss::{Line, Terms};
use super::problem::{Intercept, Point, Problem, ensure_finite};
use super::stopping::{ScoreTolerance, Tolerance, largest_change};
use crate::linalg::{add_multiple, inner, transposed};
use crate::memory::require;
use crate::storage::Row;
use crate::{Context, Convergence, Error, Result, Stop};
use columns::Model;

const MOST_STEPS: u64 = 2000;
/// The penalty falls by this factor from stage to stage.
const STAGE: f64 = 5.0;
/// Steps without progress, after which only rounding is left.
const PATIENCE: u32 = 5;

/// One weight of the working set.
struct Coordinate<'a> {
    place: usize,
    output: usize,
    column: Row<'a>,
    /// Of a unit of its magnitude; 0 for a free intercept.
    penalty: f64,
    curvature: f64,
    value: f64,
}

/// Begins at `start`, if that has weights which fit the rows better than none.
pub fn solve(
    problem: &Problem,
    start: &[f64],
    tolerance: Tolerance,
    context: Context,
) -> Result<Solution> {
    let matrix = problem.space.design.matrix().ok_or_else(|| {
        Error::Value("the L1 penalty needs the features in memory; raise memory_mb".into())
    })?;
    let (mut meter, context) = (context.meter(), context.part(0.0));
    let mut point = problem.origin(context)?;
    if !start.is_empty() {
        let warm = problem.point_at(start.to_vec(), context)?;
        if warm.totals.loss < point.totals.loss {
            point = warm;
        }
    }
    let (columns, ones) = (transposed(matrix, context)?, vec![1.0; matrix.len()]);
    let (terms, size) = (&problem.terms, problem.space.size());
    let is_free = problem.space.intercept == Intercept::Free;
    let penalty = |place: usize| f64::from(!is_free || place % size + 1 < size);
    let (mut best, mut idle, mut gain) = (f64::INFINITY, 0, f64::INFINITY);
    let (mut iterations, mut stage, mut sweeps) = (0, f64::INFINITY, 40);
    // The most that a score was to move in the last step, if that was at the true price.
    let mut moved = f64::INFINITY;
    loop {
        let descent = problem.descent(&point, context)?;
        let sizes = point.weights.iter().enumerate().map(|(at, weight)| penalty(at) * weight.abs());
        let objective = point.totals.loss + sizes.sum::<f64>();
        ensure_finite(objective + inner(&descent, &descent))?;
        let pulls = descent.iter().enumerate().map(|(at, slope)| penalty(at) * slope.abs());
        let steepest = pulls.fold(1.0, f64::max);
        let gap = objective - lower_bound(terms, &point, &descent, steepest, &penalty, context)?;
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
        if steepest <= 2.0 * stage || is_stuck {
            stage = (stage.min(steepest) / STAGE).max(1.0);
        }

        let mut pace = context.pace();
        let coordinate = |place: usize| {
            let (output, feature) = (place / size, place % size);
            let column = if feature + 1 < size { columns.row(feature) } else { Row::Dense(&ones) };
            pace.count(column.values().len())?;
            let (mut curvature, mut squares) = (0.0, 0.0);
            column.for_each(|row, x| {
                curvature += point.curvature[row * terms.outputs + output] * x * x;
                squares += (terms.upper[row] - terms.lower[row]) * x * x;
            });
            let curvature = curvature.max(1e-30 * squares).max(1e-300);
            let (penalty, value) = (stage * penalty(place), point.weights[place]);
            Ok(Coordinate { place, output, column, penalty, curvature, value })
        };
        let places = working_set(&point.weights, &descent, &|place| stage * penalty(place));
        let coordinates = places.into_iter().map(coordinate).collect::<Result<_>>()?;
        let mut model = Model::new(terms, &point, coordinates);
        // A Hessian costs about a sweep for every four of its rows, and its factor must pay too.
        let count = model.coordinates.len();
        let sweep =
            model.coordinates.iter().map(|own| own.column.values().len() + 20).sum::<usize>();
        let allowed = count / 4 + count.saturating_pow(3) / (30 * sweep.max(1));
        let bytes = 24 * count * count;
        let fits = bytes <= context.memory().max(32 << 20) && require(bytes, "a Hessian").is_ok();
        if !(fits && allowed <= sweeps) {
            sweeps =
                sweeps.max(model.minimise(if fits { 2 * allowed } else { usize::MAX }, context)?);
        }
        if fits && allowed <= sweeps {
            explicit::minimise(&mut model, context)?;
        }
        let step = model.step(context)?;
        let Model { coordinates, .. } = model;
        gain = backtrack(terms, &mut point, &coordinates, &step, objective, context)?;
        moved = if stage == 1.0 { largest_change(&step, terms.outputs) } else { f64::INFINITY };
        iterations += 1;
    }
}

/// The dual value at the duals, scaled down until none pulls a weight harder than its price.
fn lower_bound(
    terms: &Terms,
    point: &Point,
    descent: &[f64],
    steepest: f64,
    penalty: &dyn Fn(usize) -> f64,
    context: Context,
) -> Result<f64> {
    let value = terms.dual_value(&point.duals, steepest.recip(), context)?;
    let sizes: f64 = point.duals.iter().map(|dual| dual.abs()).sum();
    // Duals that should sum to zero and do not are worth less, by about their share of the value.
    let discount = |at: usize| {
        descent[at] * point.weights[at] / steepest + (value * descent[at]).abs() / sizes.max(1e-300)
    };
    Ok(value - (0..descent.len()).filter(|&at| penalty(at) == 0.0).map(discount).sum::<f64>())
}

/// The weights that are not zero, and as many again of those that most want to leave zero.
fn working_set(weights: &[f64], descent: &[f64], penalty: &dyn Fn(usize) -> f64) -> Vec<usize> {
    let wanting =
        (0..weights.len()).filter(|&at| weights[at] != 0.0 || descent[at].abs() > penalty(at));
    let (mut set, mut entering): (Vec<_>, Vec<_>) =
        wanting.partition(|&at| weights[at] != 0.0 || penalty(at) == 0.0);
    let room = set.len().max(30);
    if entering.len() > room {
        entering
            .select_nth_unstable_by(room, |&a, &b| descent[b].abs().total_cmp(&descent[a].abs()));
        entering.truncate(room);
    }
    set.extend(entering);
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
