//! The quadratic model through the features' columns. Coordinate descent finds which weights are
//! zero, and conjugate gradients settle the others, which descent alone does slowly.

use super::Coordinate;
use crate::linalg::{add_multiple, add_row, inner, row_dot};
use crate::linear::loss::{Terms, soft_threshold};
use crate::linear::problem::Point;
use crate::storage::Row;
use crate::{Context, Random, Result, dispatch};

const MOST_ROUNDS: usize = 30;
const SWEEPS: usize = 4;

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
pub struct Model<'a, 'b> {
    terms: &'b Terms,
    point: &'b Point,
    pub coordinates: Vec<Coordinate<'a>>,
    /// The duals that the model predicts at the coordinates' values.
    pub duals: Vec<f64>,
}

impl<'a, 'b> Model<'a, 'b> {
    pub fn new(terms: &'b Terms, point: &'b Point, coordinates: Vec<Coordinate<'a>>) -> Self {
        Self { terms, point, coordinates, duals: point.duals.clone() }
    }

    /// Stops early after about `most` sweeps' worth of work. Returns how many it took.
    pub fn minimise(&mut self, most: usize, context: Context) -> Result<usize> {
        let (mut random, mut gained, mut sweeps) = (Random::new(3), 0.0, 0);
        for round in 0..MOST_ROUNDS {
            let mut gain = 0.0;
            for _ in 0..SWEEPS {
                random.shuffle(&mut self.coordinates);
                gain += self.sweep(context)?;
            }
            sweeps += SWEEPS;
            if !context.out_of_time() {
                gain += self.minimise_on_support(&mut sweeps, context)?;
            }
            gained += gain;
            if gain * (round + 1) as f64 <= 0.1 * gained || sweeps > most || context.out_of_time() {
                break;
            }
        }
        Ok(sweeps)
    }

    /// The change of the scores from the point to the coordinates' values.
    pub fn step(&self, context: Context) -> Result<Vec<f64>> {
        let change = |own: &Coordinate| own.value - self.point.weights[own.place];
        self.scores(self.coordinates.iter().map(|own| (own, change(own))), context)
    }

    /// Minus the loss's slope in one weight.
    pub fn negative_gradient(&self, own: &Coordinate, duals: &[f64]) -> f64 {
        column_dot(own.column, own.output, self.terms.outputs, duals)
    }

    /// None if the time ran out.
    pub fn hessian(&self, context: Context) -> Result<Option<Vec<Vec<f64>>>> {
        let (all, outputs) = (&self.coordinates, self.terms.outputs);
        let entries: usize = all.iter().map(|own| own.column.values().len()).sum();
        let context = context.sized_for((entries * all.len()) as f64 / 8.0);
        let mut lines = context.map(all.len(), |at, context| {
            if context.out_of_time() {
                return Ok(Vec::new());
            }
            let mut hessian_product = self.hessian_product(&[at], &[1.0], context)?.0;
            if outputs > 1 {
                let of_output = |output: usize| hessian_product[output..].iter().step_by(outputs);
                hessian_product = (0..outputs).flat_map(of_output).copied().collect();
            }
            let of_output =
                |output: usize| &hessian_product[output * self.terms.len()..][..self.terms.len()];
            let earlier =
                all[..at].iter().map(|own| column_dot(own.column, 0, 1, of_output(own.output)));
            Ok(earlier.chain([all[at].curvature]).collect::<Vec<f64>>())
        })?;
        if context.out_of_time() {
            return Ok(None);
        }
        for at in 0..all.len() {
            let (line, later) = lines[at..].split_first_mut().expect("there is a line for each");
            line.extend(later.iter().map(|other| other[at]));
        }
        Ok(Some(lines))
    }

    fn sweep(&mut self, context: Context) -> Result<f64> {
        let (outputs, mut gain) = (self.terms.outputs, 0.0);
        let mut unit = vec![0.0; outputs];
        // With many classes one sweep can take minutes, and any part of it is a descent.
        for at in (0..self.coordinates.len()).take_while(|_| !context.out_of_time()) {
            context.check()?;
            let own = &self.coordinates[at];
            let pushed = own.value * own.curvature + self.negative_gradient(own, &self.duals);
            let value = soft_threshold(pushed, own.penalty) / own.curvature;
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
                    self.terms.hessian_times(row, &point.curvature, &point.duals, &mut unit);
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
    fn hessian_product(
        &self,
        support: &[usize],
        changes: &[f64],
        context: Context,
    ) -> Result<(Vec<f64>, f64)> {
        let moved = support.iter().map(|&at| &self.coordinates[at]).zip(changes.iter().copied());
        let scores = self.scores(moved, context)?;
        let mut hessian_product = scores.clone();
        self.terms.hessian_times(0, &self.point.curvature, &self.point.duals, &mut hessian_product);
        let bend = inner(&scores, &hessian_product);
        Ok((hessian_product, bend))
    }

    /// Minimises over the weights that are not zero, keeping their signs. Returns the gain.
    fn minimise_on_support(&mut self, sweeps: &mut usize, context: Context) -> Result<f64> {
        let all = &self.coordinates;
        let support: Vec<usize> =
            (0..all.len()).filter(|&at| all[at].value != 0.0 || all[at].penalty == 0.0).collect();
        let each = |of: &dyn Fn(usize, &Coordinate) -> f64| -> Vec<f64> {
            support.iter().enumerate().map(|(k, &at)| of(k, &all[at])).collect()
        };
        let descent = each(&|_, own| {
            self.negative_gradient(own, &self.duals) - own.penalty * own.value.signum()
        });
        let (mut residual, mut direction) = (descent.clone(), vec![0.0; support.len()]);
        let mut search = each(&|k, own| residual[k] / own.curvature);
        let mut left = inner(&residual, &search);
        let enough = 1e-3 * left;
        for _ in 0..(2 * support.len()).min(60) {
            let (hessian_product, bend) = self.hessian_product(&support, &search, context)?;
            // Where more weights are in use than the rows can fix, the model is flat.
            let length = left / bend.max(1e-12 * left);
            if left <= enough || !length.is_finite() || context.out_of_time() {
                break;
            }
            *sweeps += 1;
            add_multiple(&mut direction, length, &search);
            add_multiple(
                &mut residual,
                -length,
                &each(&|_, own| self.negative_gradient(own, &hessian_product)),
            );
            let mut next = each(&|k, own| residual[k] / own.curvature);
            let next_left = inner(&residual, &next);
            add_multiple(&mut next, next_left / left, &search);
            (search, left) = (next, next_left);
        }
        let crossings = each(&|k, own| match own.penalty * own.value * direction[k] < 0.0 {
            true => -own.value / direction[k],
            false => f64::INFINITY,
        });
        let first = crossings.iter().copied().fold(1.0, f64::min);
        for length in
            [1.0, 0.3, 0.1, 0.01].into_iter().filter(|&length| length > first).chain([first])
        {
            let changes = each(&|k, own| {
                if crossings[k] <= length { -own.value } else { length * direction[k] }
            });
            let (hessian_product, bend) = self.hessian_product(&support, &changes, context)?;
            let gain = inner(&descent, &changes) - 0.5 * bend;
            if gain > 0.0 {
                support.iter().zip(changes).for_each(|(&at, by)| self.coordinates[at].value += by);
                add_multiple(&mut self.duals, -1.0, &hessian_product);
                return Ok(gain);
            }
        }
        Ok(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Limits;
    use crate::linear::loss::{Loss, Term, Totals};
    use std::time::Duration;

    #[test]
    fn no_weight_moves_after_the_deadline() {
        let term = Term { target: 1.0, lower: -1.0, upper: 1.0 };
        let terms = Terms::new(Loss::Squared, 0.0, 1, [term].into_iter());
        let (weights, residuals) = (vec![0.0], vec![1.0]);
        let (duals, curvature, totals) = (vec![2.0], vec![2.0], Totals::default());
        let point = Point { weights, residuals, duals, curvature, totals };
        for (time, expected) in [(None, 0.5), (Some(Duration::ZERO), 0.0)] {
            let (column, value) = (Row::Dense(&[1.0]), 0.0);
            let own =
                Coordinate { place: 0, output: 0, column, penalty: 1.0, curvature: 2.0, value };
            let mut model = Model::new(&terms, &point, vec![own]);
            let limits = Limits { time, ..Limits::default() };
            limits.run(&|_| Ok(()), |context| model.minimise(10, context)).unwrap();
            assert_eq!(model.coordinates[0].value, expected);
        }
    }
}
