//! The L1 penalty, by proximal Newton steps on a working set of weights.
//!
//! Coordinate descent on each quadratic model finds which weights are zero, and conjugate
//! gradients settle the others, which descent alone does slowly when features are correlated.

use super::gram::transposed;
use super::loss::{Line, Terms, shrunk};
use super::problem::{Intercept, Point, Problem, ensure_finite};
use super::products::{add_multiple, add_row, inner, row_dot};
use crate::storage::{Matrix, Row};
use crate::{Context, Convergence, Random, Result, Stop, dispatch};

const MOST_STEPS: u64 = 1000;
const MOST_ROUNDS: usize = 30;
const SWEEPS: usize = 4;

/// One weight of the working set.
struct Coordinate<'a> {
    place: usize,
    output: usize,
    column: Row<'a>,
    /// 0 for a free intercept, else 1.
    price: f64,
    curvature: f64,
    value: f64,
}

pub fn minimise(
    problem: &Problem,
    matrix: &Matrix,
    point: &mut Point,
    tolerance: f64,
    context: Context,
) -> Result<Convergence> {
    let (mut meter, context) = (context.meter(), context.part(0.0));
    let (columns, ones) = (transposed(matrix, context)?, vec![1.0; matrix.len()]);
    let size = problem.space.size();
    let is_free = problem.space.intercept == Intercept::Free;
    let price = |place: usize| f64::from(!is_free || place % size + 1 < size);
    let (mut best, mut idle, mut gain) = (f64::INFINITY, 0, f64::INFINITY);
    for iterations in 0.. {
        let descent = problem.descent(point, context)?;
        let penalty: f64 =
            point.weights.iter().enumerate().map(|(at, w)| price(at) * w.abs()).sum();
        let objective = point.totals.loss + penalty;
        ensure_finite(objective + inner(&descent, &descent))?;
        let gap = duality_gap(problem, point, &descent, objective, &price);
        idle = if gap < 0.7 * best || gain > 1e-14 * objective { 0 } else { idle + 1 };
        best = best.min(gap);
        // Once the gradient is mostly rounding, the model's own estimate is the better one.
        let gap = if idle >= 5 { gap.min(gain) } else { gap };
        let stop = [
            (gap <= tolerance * objective, Stop::Converged),
            (idle >= 5, Stop::Precision),
            (context.out_of_time(), Stop::TimeLimit),
            (iterations == MOST_STEPS, Stop::IterationLimit),
        ];
        let gap = if gap > 0.0 { (gap / objective).min(1.0) } else { 0.0 };
        if let Some((_, stop)) = stop.into_iter().find(|(holds, _)| *holds) {
            return Ok(Convergence { stop, gap, iterations, objective });
        }
        meter.reach(0.95 * gap.ln() / tolerance.ln());

        let coordinates = working_set(&point.weights, &descent, &price).into_iter().map(|place| {
            let (output, feature) = (place / size, place % size);
            let column = if feature + 1 < size { columns.row(feature) } else { Row::Dense(&ones) };
            let (outputs, mut curvature, mut squares) = (problem.terms.outputs, 0.0, 0.0);
            column.for_each(|row, x| {
                curvature += point.curvature[row * outputs + output] * x * x;
                squares += (problem.terms.upper[row] - problem.terms.lower[row]) * x * x;
            });
            let (curvature, value) =
                (curvature.max(1e-14 * squares).max(1e-300), point.weights[place]);
            Coordinate { place, output, column, price: price(place), curvature, value }
        });
        let mut model = Model::new(&problem.terms, point, coordinates.collect());
        model.minimise(context)?;
        let Model { coordinates, step, .. } = model;
        gain = backtrack(&problem.terms, point, &coordinates, &step, objective);
    }
    unreachable!("the loop ends at its limit")
}

/// The objective's excess over the dual value at the duals, scaled down until they are feasible.
fn duality_gap(
    problem: &Problem,
    point: &Point,
    descent: &[f64],
    objective: f64,
    price: &dyn Fn(usize) -> f64,
) -> f64 {
    let steepest = descent.iter().enumerate().map(|(at, pull)| price(at) * pull.abs());
    let scale = steepest.fold(1.0, f64::max).recip();
    let unit = objective / point.duals.iter().map(|dual| dual.abs()).sum::<f64>().max(1e-300);
    let free = (0..descent.len()).filter(|&at| price(at) == 0.0);
    let unbalanced =
        free.map(|at| scale * descent[at] * point.weights[at] + unit * descent[at].abs());
    objective - problem.terms.dual_value(&point.duals, scale) + unbalanced.sum::<f64>()
}

/// The weights that are not zero, and as many again of those that most want to leave zero.
fn working_set(weights: &[f64], descent: &[f64], price: &dyn Fn(usize) -> f64) -> Vec<usize> {
    let wanting =
        (0..weights.len()).filter(|&at| weights[at] != 0.0 || descent[at].abs() > price(at));
    let (mut set, mut entering): (Vec<_>, Vec<_>) =
        wanting.partition(|&at| weights[at] != 0.0 || price(at) == 0.0);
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
) -> f64 {
    let Point { weights, residuals, duals, curvature, totals } = point;
    let between =
        |own: &Coordinate, length: f64| (1.0 - length) * weights[own.place] + length * own.value;
    let rise = |length: f64| -> f64 {
        let rise =
            |own: &Coordinate| own.price * (between(own, length).abs() - weights[own.place].abs());
        coordinates.iter().map(rise).sum()
    };
    let (gain, loss, mut length) = ((inner(duals, step) - rise(1.0)).max(0.0), totals.loss, 1.0);
    loop {
        *totals = terms.evaluate(Line { residuals, step, length }, duals, curvature);
        let fall = loss - totals.loss - rise(length);
        if fall >= 0.01 * length * gain - 1e-14 * objective || length < 1e-18 {
            break;
        }
        length *= 0.5;
    }
    let values: Vec<f64> = coordinates.iter().map(|own| between(own, length)).collect();
    coordinates.iter().zip(values).for_each(|(own, value)| weights[own.place] = value);
    add_multiple(residuals, -length, step);
    gain
}

dispatch! {
    fn column_dot<S>(column: Row, output: usize, outputs: usize, values: &[f64]) -> f64 {
        if outputs == 1 {
            return row_dot::<S>(column, values);
        }
        let mut sum = 0.0;
        column.for_each(|row, x| sum += x * values[row * outputs + output]);
        sum
    }
}

dispatch! {
    fn add_column<S>(out: &mut [f64], factor: f64, column: Row, output: usize, outputs: usize) {
        match outputs {
            1 => add_row::<S>(out, factor, column),
            _ => column.for_each(|row, x| out[row * outputs + output] += factor * x),
        }
    }
}

/// The loss's quadratic model at a point, plus the penalty.
struct Model<'a, 'b> {
    terms: &'b Terms,
    point: &'b Point,
    coordinates: Vec<Coordinate<'a>>,
    /// The duals that the model predicts at the coordinates' values.
    duals: Vec<f64>,
    /// The change of the scores from the point to those values, once minimised.
    step: Vec<f64>,
}

impl<'a, 'b> Model<'a, 'b> {
    fn new(terms: &'b Terms, point: &'b Point, coordinates: Vec<Coordinate<'a>>) -> Self {
        Self { terms, point, coordinates, duals: point.duals.clone(), step: Vec::new() }
    }

    fn minimise(&mut self, context: Context) -> Result<()> {
        let (mut random, mut gained) = (Random::new(3), 0.0);
        for round in 0..MOST_ROUNDS {
            let mut gain = 0.0;
            for _ in 0..SWEEPS {
                random.shuffle(&mut self.coordinates);
                gain += self.sweep(context)?;
            }
            gain += self.settle_support(context)?;
            gained += gain;
            if gain * (round + 1) as f64 <= 0.05 * gained || context.out_of_time() {
                break;
            }
        }
        let moved =
            self.coordinates.iter().map(|own| (own, own.value - self.point.weights[own.place]));
        self.step = self.scores(moved, context)?;
        Ok(())
    }

    fn pull(&self, own: &Coordinate, duals: &[f64]) -> f64 {
        column_dot(own.column, own.output, self.terms.outputs, duals)
    }

    fn sweep(&mut self, context: Context) -> Result<f64> {
        let (outputs, mut gain) = (self.terms.outputs, 0.0);
        let mut unit = vec![0.0; outputs];
        for at in 0..self.coordinates.len() {
            context.check()?;
            let own = &self.coordinates[at];
            let pushed = own.value * own.curvature + self.pull(own, &self.duals);
            let value = shrunk(pushed, own.price) / own.curvature;
            let (change, duals, point) = (value - own.value, &mut self.duals, self.point);
            if change == 0.0 {
                continue;
            }
            gain += 0.5 * own.curvature * change * change;
            match own.column {
                Row::Dense(values) if outputs == 1 => {
                    let rows = duals.iter_mut().zip(&point.curvature).zip(values);
                    rows.for_each(|((dual, bend), x)| *dual -= change * bend * x);
                }
                column if outputs == 1 => {
                    column.for_each(|row, x| duals[row] -= change * point.curvature[row] * x);
                }
                column => column.for_each(|row, x| {
                    unit.fill(0.0);
                    unit[own.output] = change * x;
                    self.terms.bend_softmax(row, &point.duals, &mut unit);
                    duals[row * outputs..].iter_mut().zip(&unit).for_each(|(dual, by)| *dual -= by);
                }),
            }
            self.coordinates[at].value = value;
        }
        Ok(gain)
    }

    fn scores<'c>(
        &self,
        changes: impl Iterator<Item = (&'c Coordinate<'c>, f64)>,
        context: Context,
    ) -> Result<Vec<f64>> {
        let mut scores = vec![0.0; self.duals.len()];
        for (own, change) in changes.filter(|(_, change)| *change != 0.0) {
            context.check()?;
            add_column(&mut scores, change, own.column, own.output, self.terms.outputs);
        }
        Ok(scores)
    }

    /// How the duals fall when the `support` changes, and the model's second derivative that way.
    fn bent(
        &self,
        support: &[usize],
        changes: &[f64],
        context: Context,
    ) -> Result<(Vec<f64>, f64)> {
        let moved = support.iter().map(|&at| &self.coordinates[at]).zip(changes.iter().copied());
        let scores = self.scores(moved, context)?;
        let mut bent = scores.clone();
        match self.terms.outputs {
            1 => bent.iter_mut().zip(&self.point.curvature).for_each(|(x, bend)| *x *= bend),
            _ => self.terms.bend_softmax(0, &self.point.duals, &mut bent),
        }
        let bend = inner(&scores, &bent);
        Ok((bent, bend))
    }

    /// Minimises over the weights that are not zero, keeping their signs. Returns the gain.
    fn settle_support(&mut self, context: Context) -> Result<f64> {
        let all = &self.coordinates;
        let support: Vec<usize> =
            (0..all.len()).filter(|&at| all[at].value != 0.0 || all[at].price == 0.0).collect();
        let each = |of: &dyn Fn(usize, &Coordinate) -> f64| -> Vec<f64> {
            support.iter().enumerate().map(|(k, &at)| of(k, &all[at])).collect()
        };
        let descent = each(&|_, own| self.pull(own, &self.duals) - own.price * own.value.signum());
        let (mut residual, mut way) = (descent.clone(), vec![0.0; support.len()]);
        let mut search = each(&|k, own| residual[k] / own.curvature);
        let mut left = inner(&residual, &search);
        let enough = 1e-5 * left;
        for _ in 0..(2 * support.len()).min(60) {
            let (bent, bend) = self.bent(&support, &search, context)?;
            // Where more weights are in use than the rows can fix, the model is flat.
            let length = left / bend.max(1e-12 * left);
            if left <= enough || !length.is_finite() {
                break;
            }
            add_multiple(&mut way, length, &search);
            add_multiple(&mut residual, -length, &each(&|_, own| self.pull(own, &bent)));
            let mut next = each(&|k, own| residual[k] / own.curvature);
            let next_left = inner(&residual, &next);
            add_multiple(&mut next, next_left / left, &search);
            (search, left) = (next, next_left);
        }
        let crossings = each(&|k, own| match own.price * own.value * way[k] < 0.0 {
            true => -own.value / way[k],
            false => f64::INFINITY,
        });
        let first = crossings.iter().copied().fold(1.0, f64::min);
        for length in
            [1.0, 0.3, 0.1, 0.01].into_iter().filter(|&length| length > first).chain([first])
        {
            let changes =
                each(&|k, own| if crossings[k] <= length { -own.value } else { length * way[k] });
            let (bent, bend) = self.bent(&support, &changes, context)?;
            let gain = inner(&descent, &changes) - 0.5 * bend;
            if gain > 0.0 {
                support.iter().zip(changes).for_each(|(&at, by)| self.coordinates[at].value += by);
                add_multiple(&mut self.duals, -1.0, &bent);
                return Ok(gain);
            }
        }
        Ok(0.0)
    }
}
