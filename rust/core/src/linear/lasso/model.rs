//! The quadratic model through the features' columns. Coordinate descent finds roughly which weights
//! are zero. Conjugate gradients, projected so that no weight changes its sign, do the rest: they
//! need far fewer passes, and threads can share each.

use super::Coordinate;
use super::columns::{Column, Columns, add_column, column_dot};
use crate::linalg::{add_multiple, inner};
use crate::linear::loss::{Terms, soft_threshold};
use crate::linear::stopping::largest;
use crate::storage::Row;
use crate::{Context, Random, Result};

const MOST_ROUNDS: usize = 10;
const SWEEPS: usize = 3;
/// Of conjugate gradients, between sweeps of coordinate descent.
const MOST_ITERATIONS: usize = 100;

/// The loss's quadratic model at a point, plus the penalty.
pub struct Model<'a> {
    terms: &'a Terms,
    columns: &'a Columns<'a>,
    /// The point's, in the rows of `columns`.
    curvature: &'a [f64],
    /// The point's, which the Hessian of many classes needs.
    duals: &'a [f64],
    pub coordinates: Vec<Coordinate>,
    /// The Hessian's diagonal.
    diagonal: Vec<f64>,
    /// How far the model has the duals move from the point to the coordinates' values.
    dual_changes: Vec<f64>,
}

impl<'a> Model<'a> {
    pub fn new(
        terms: &'a Terms,
        columns: &'a Columns<'a>,
        (curvature, duals): (&'a [f64], &'a [f64]),
        coordinates: Vec<Coordinate>,
        context: Context,
    ) -> Result<Self> {
        let cost = terms.costs().fold(0.0, f64::max);
        let diagonal = columns.each(context, |column| {
            let (mut bend, mut squares) = (0.0, 0.0);
            column.values.for_each(|row, x| {
                bend += curvature[row * terms.outputs + column.output] * (x * x);
                squares += x * x;
            });
            bend.max(1e-30 * cost * squares).max(1e-300)
        })?;
        let dual_changes = vec![0.0; curvature.len()];
        Ok(Self { terms, columns, curvature, duals, coordinates, diagonal, dual_changes })
    }

    /// Goes on until the squared gradient has fallen to the share `accuracy` or no part of the
    /// gradient passes `slope`, or for about `most` sweeps' worth of work. Returns how many it took.
    pub fn minimise(
        &mut self,
        (accuracy, slope): (f64, f64),
        most: usize,
        context: Context,
    ) -> Result<usize> {
        let (mut random, mut enough, mut sweeps) = (Random::new(3), None, 0);
        let mut order: Vec<usize> = (0..self.coordinates.len()).collect();
        for _ in 0..MOST_ROUNDS {
            for _ in 0..SWEEPS {
                random.shuffle(&mut order);
                let squares = self.sweep(&order, context)?;
                sweeps += 1;
                if squares <= *enough.get_or_insert(accuracy * squares) {
                    return Ok(sweeps);
                }
            }
            let allowed = most.saturating_sub(sweeps).min(MOST_ITERATIONS);
            let (iterations, is_done) =
                self.descend((enough.unwrap_or(0.0), slope), allowed, context)?;
            sweeps += iterations;
            if is_done || sweeps >= most || context.out_of_time() {
                break;
            }
        }
        Ok(sweeps)
    }

    /// Minus the loss's slope in each weight.
    pub fn negative_gradients(&self, context: Context) -> Result<Vec<f64>> {
        let change = |column: Column| column_dot(column, self.terms.outputs, &self.dual_changes);
        let mut slopes = self.columns.each(context, change)?;
        slopes.iter_mut().zip(&self.coordinates).for_each(|(slope, own)| *slope += own.descent);
        Ok(slopes)
    }

    /// None if the time ran out.
    pub fn hessian(&self, context: Context) -> Result<Option<Vec<Vec<f64>>>> {
        let (all, outputs) = (&self.columns.all, self.terms.outputs);
        let rows = self.columns.rows;
        let context = context.sized_for((self.columns.entries * all.len()) as f64 / 8.0);
        let mut lines = context.map(all.len(), |at, context| {
            if context.out_of_time() {
                return Ok(Vec::new());
            }
            let mut hessian_product = vec![0.0; rows * outputs];
            add_column(&mut hessian_product, 1.0, all[at], outputs);
            self.times_hessian(&mut hessian_product);
            if outputs > 1 {
                let of_output = |output: usize| hessian_product[output..].iter().step_by(outputs);
                hessian_product = (0..outputs).flat_map(of_output).copied().collect();
            }
            let of_output = |output: usize| &hessian_product[output * rows..][..rows];
            let earlier = all[..at].iter().map(|&own| column_dot(own, 1, of_output(own.output)));
            Ok(earlier.chain([self.diagonal[at]]).collect::<Vec<f64>>())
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

    /// Returns the sum of the squared gradients, each over its curvature.
    fn sweep(&mut self, order: &[usize], context: Context) -> Result<f64> {
        let (outputs, mut squares, mut pace) = (self.terms.outputs, 0.0, context.pace());
        let mut unit = vec![0.0; outputs];
        // With many classes one sweep can take minutes, and any part of it is a descent.
        for &at in order.iter().take_while(|_| !context.out_of_time()) {
            let (own, column, bend) =
                (&mut self.coordinates[at], self.columns.all[at], self.diagonal[at]);
            let (duals, curvature) = (&mut self.dual_changes[..], self.curvature);
            pace.count(column.values.values().len() * outputs)?;
            let pushed = own.value * bend + own.descent + column_dot(column, outputs, duals);
            let value = soft_threshold(pushed, own.penalty) / bend;
            let change = value - std::mem::replace(&mut own.value, value);
            if change == 0.0 {
                continue;
            }
            squares += bend * change * change;
            match column.values {
                Row::Dense(values) if outputs == 1 => {
                    let rows = duals.iter_mut().zip(curvature).zip(values);
                    rows.for_each(|((dual, bend), x)| *dual -= change * bend * x);
                }
                values if outputs == 1 => {
                    values.for_each(|row, x| duals[row] -= change * curvature[row] * x)
                }
                values => values.for_each(|row, x| {
                    unit.fill(0.0);
                    unit[column.output] = change * x;
                    self.terms.hessian_times(row, curvature, self.duals, &mut unit);
                    duals[row * outputs..].iter_mut().zip(&unit).for_each(|(dual, by)| *dual -= by);
                }),
            }
        }
        Ok(squares)
    }

    fn times_hessian(&self, scores: &mut [f64]) {
        self.terms.hessian_times(0, self.curvature, self.duals, scores);
    }

    /// The model's second derivative along a change of the scores. Writes how the duals fall.
    fn bend(&self, scores: &[f64], fall: &mut [f64]) -> f64 {
        fall.copy_from_slice(scores);
        self.times_hessian(fall);
        inner(scores, fall)
    }

    /// Conjugate gradients in Polak and Ribière's form, which outlasts a change of the support.
    /// Returns the iterations, and whether the squared gradient fell to `enough`.
    fn descend(
        &mut self,
        (enough, slope): (f64, f64),
        most: usize,
        context: Context,
    ) -> Result<(usize, bool)> {
        let count = self.coordinates.len();
        let (mut search, mut last_scaled) = (vec![0.0; count], vec![0.0; count]);
        let (mut fall, mut last_squares, mut gained) =
            (vec![0.0; self.curvature.len()], f64::INFINITY, 0.0);
        for iteration in 0..most {
            let mut descent = self.negative_gradients(context)?;
            let mut scaled = Vec::with_capacity(count);
            for ((slope, own), bend) in
                descent.iter_mut().zip(&self.coordinates).zip(&self.diagonal)
            {
                *slope = match own.value {
                    0.0 => soft_threshold(*slope, own.penalty),
                    value => *slope - own.penalty.copysign(value),
                };
                scaled.push(*slope / bend);
            }
            let squares = inner(&descent, &scaled);
            let memory = ((squares - inner(&descent, &last_scaled)) / last_squares).max(0.0);
            for ((search, own), &scaled) in search.iter_mut().zip(&self.coordinates).zip(&scaled) {
                *search = scaled + if own.value == 0.0 { 0.0 } else { memory * *search };
            }
            if inner(&descent, &search) <= 0.1 * squares {
                search.clone_from(&scaled);
            }
            (last_scaled, last_squares) = (scaled, squares);
            let gain = self.advance(&descent, &search, &mut fall, context)?;
            gained += gain;
            // A small gradient can hide much where the model is flat, so the gains must fade too.
            let is_done = (squares <= enough || largest(&descent) <= slope)
                && gain * (iteration + 1) as f64 <= 0.5 * gained;
            if is_done || gain == 0.0 || context.out_of_time() {
                return Ok((iteration + 1, is_done));
            }
        }
        Ok((most, false))
    }

    /// Moves to the least value along `search`, but holds each weight at zero once it gets there.
    /// Returns the gain.
    fn advance(
        &mut self,
        descent: &[f64],
        search: &[f64],
        fall: &mut [f64],
        context: Context,
    ) -> Result<f64> {
        let along = self.columns.scores(search, context)?;
        let slope = inner(descent, search);
        // Where more weights are in use than the rows can fix, the model is flat.
        let bend = self.bend(&along, fall).max(1e-12 * slope);
        let mut length = slope / bend;
        if !(length > 0.0 && length.is_finite()) {
            return Ok(0.0);
        }
        for _ in 0..30 {
            let mut scores: Vec<f64> = along.iter().map(|score| length * score).collect();
            let mut changes: Vec<f64> = search.iter().map(|search| length * search).collect();
            for ((own, change), &column) in
                self.coordinates.iter().zip(&mut changes).zip(&self.columns.all)
            {
                if own.penalty * own.value * (own.value + *change) < 0.0 {
                    add_column(&mut scores, -own.value - *change, column, self.terms.outputs);
                    *change = -own.value;
                }
            }
            let gain = inner(descent, &changes) - 0.5 * self.bend(&scores, fall);
            if gain > 0.0 {
                self.coordinates.iter_mut().zip(changes).for_each(|(own, by)| own.value += by);
                add_multiple(&mut self.dual_changes, -1.0, fall);
                return Ok(gain);
            }
            length *= 0.3;
            context.check()?;
        }
        Ok(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Limits;
    use crate::linear::loss::{Loss, Term};
    use std::time::Duration;

    #[test]
    fn no_weight_moves_after_the_deadline() {
        let term = Term { target: 1.0, lower: -1.0, upper: 1.0 };
        let terms = Terms::new(Loss::Squared, 0.0, 1, [term].into_iter());
        let columns = Columns::new(vec![Column { values: Row::Dense(&[1.0]), output: 0 }], 1, 1);
        for (time, expected) in [(None, 0.5), (Some(Duration::ZERO), 0.0)] {
            let own = Coordinate { place: 0, penalty: 1.0, descent: 2.0, value: 0.0 };
            let limits = Limits { time, ..Limits::default() };
            limits.run(&|_| Ok(()), |context| {
                let mut model =
                    Model::new(&terms, &columns, (&[2.0], &[2.0]), vec![own], context).unwrap();
                model.minimise((0.1, 0.0), 10, context).unwrap();
                assert_eq!(model.coordinates[0].value, expected);
            });
        }
    }
}
