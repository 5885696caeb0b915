//! A penalised problem, a point in it, and the exact line search.

use super::design::{Design, Factors, add_rows, evenly_spaced};
use super::direction::Direction;
use super::loss::{Line, Loss, Terms, Totals, duals_after};
use crate::linalg::{add_multiple, inner};
use crate::{Context, Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Penalty {
    None,
    L1,
    L2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intercept {
    Absent,
    Free,
    /// The weight of one more feature, which is 1 in every row.
    Penalized,
}

/// What every part of one fit shares.
#[derive(Clone, Copy)]
pub struct Space<'a> {
    pub design: &'a Design<'a>,
    pub penalty: Penalty,
    pub intercept: Intercept,
    /// A typical row's length.
    pub radius: f64,
}

pub struct Problem<'a> {
    pub space: Space<'a>,
    /// The design's row for each term.
    pub rows: Vec<u32>,
    pub terms: Terms,
    /// The weighted sum of rows that were set aside with fixed duals; empty if there are none.
    pub set_aside: Vec<f64>,
}

pub struct Point {
    pub weights: Vec<f64>,
    pub residuals: Vec<f64>,
    pub duals: Vec<f64>,
    pub curvature: Vec<f64>,
    pub totals: Totals,
}

impl Point {
    /// The rounding error in a sum of the duals.
    pub fn noise_in_sum(&self) -> f64 {
        1e-15 * (inner(&self.duals, &self.duals) * self.duals.len() as f64).sqrt()
    }
}

impl Space<'_> {
    /// The length of one output's weights, with its intercept.
    pub fn size(&self) -> usize {
        self.design.width() + 1
    }

    /// The value of the intercept's feature.
    pub fn bias(&self) -> f64 {
        f64::from(self.intercept != Intercept::Absent)
    }

    /// The second derivative of the penalty in a weight, and in the intercept.
    pub fn ridges(&self) -> (f64, f64) {
        let ridge = f64::from(self.penalty == Penalty::L2);
        (ridge, if self.intercept == Intercept::Free { 0.0 } else { ridge })
    }

    /// `a` times the quadratic penalty's Hessian times `b`.
    pub fn penalty_product(&self, a: &[f64], b: &[f64]) -> f64 {
        let ((ridge, last), width) = (self.ridges(), self.design.width());
        let own =
            |(a, b): (&[f64], &[f64])| ridge * inner(&a[..width], b) + last * a[width] * b[width];
        if ridge == 0.0 { 0.0 } else { a.chunks(width + 1).zip(b.chunks(width + 1)).map(own).sum() }
    }

    pub fn scores(&self, rows: &[u32], weights: &[f64], context: Context) -> Result<Vec<f64>> {
        let outputs = weights.len() / self.size();
        let mut scores = vec![0.0; rows.len() * outputs];
        self.design.pass(rows, outputs, Some(weights), &mut scores, None, context)?;
        Ok(scores)
    }

    /// [`Design::pass`], for a sum in which an absent intercept has no part.
    pub fn weighted_pass(
        &self,
        rows: &[u32],
        outputs: usize,
        weights: Option<&[f64]>,
        scores: &mut [f64],
        factors: Factors,
        context: Context,
    ) -> Result<Vec<f64>> {
        let mut sums = self.design.pass(rows, outputs, weights, scores, Some(factors), context)?;
        sums.chunks_mut(self.size()).for_each(|own| own[own.len() - 1] *= self.bias());
        Ok(sums)
    }

    /// The sum of the rows, each times its factor for each output.
    pub fn sums(
        &self,
        rows: &[u32],
        outputs: usize,
        factors: &[f64],
        context: Context,
    ) -> Result<Vec<f64>> {
        let fewer = if outputs == 1 { without_zeros(rows, factors) } else { None };
        let (rows, factors) = fewer.as_ref().map_or((rows, factors), |(a, b)| (a, b));
        let copy = |first: usize, out: &mut [f64]| {
            out.copy_from_slice(&factors[first * outputs..][..out.len()]);
        };
        self.weighted_pass(rows, outputs, None, &mut [], &copy, context)
    }
}

/// The rows whose value is not zero, and those values; or nothing if that is all of them.
pub fn without_zeros(rows: &[u32], values: &[f64]) -> Option<(Vec<u32>, Vec<f64>)> {
    let count = values.iter().filter(|&&value| value != 0.0).count();
    if count == rows.len() {
        return None;
    }
    let (mut kept_rows, mut kept_values, mut next) = (vec![0; count + 1], vec![0.0; count + 1], 0);
    for (&row, &value) in rows.iter().zip(values) {
        (kept_rows[next], kept_values[next]) = (row, value);
        next += usize::from(value != 0.0);
    }
    kept_rows.pop();
    kept_values.pop();
    Some((kept_rows, kept_values))
}

/// The median of a sample.
fn middle(values: &[f64]) -> f64 {
    let mut sample: Vec<f64> = evenly_spaced(values.len(), 255).map(|at| values[at]).collect();
    let half = sample.len() / 2;
    *sample.select_nth_unstable_by(half, f64::total_cmp).1
}

/// The mean distance from `centre`, unless a few wild values make up most of it.
fn typical_size(values: &[f64], centre: f64) -> f64 {
    let size = |value: &f64| (value - centre).abs();
    let mean = values.iter().map(size).sum::<f64>() / values.len() as f64;
    let sample = evenly_spaced(values.len(), 255).map(|at| size(&values[at]));
    let sizes: Vec<f64> = sample.filter(|&size| size > 0.0).collect();
    if sizes.is_empty() { mean } else { mean.min(10.0 * middle(&sizes)) }
}

pub fn ensure_finite(value: f64) -> Result<()> {
    ensure!(
        value.is_finite(),
        "the fit overflows 64-bit floats; scale the features (Standardize) or lower C"
    );
    Ok(())
}

impl<'a> Problem<'a> {
    pub fn new(space: Space<'a>, mut terms: Terms) -> Self {
        if terms.is_regression() {
            terms.unit = typical_size(&terms.target, middle(&terms.target));
        }
        Self { space, rows: space.design.all_rows(), terms, set_aside: Vec::new() }
    }

    /// The problem of the terms at `positions` alone.
    pub fn take(&self, positions: &[u32]) -> Self {
        let rows = positions.iter().map(|&at| self.rows[at as usize]).collect();
        Self { rows, terms: self.terms.take(positions), set_aside: Vec::new(), ..*self }
    }

    pub fn point(&self, weights: Vec<f64>, residuals: Vec<f64>, context: Context) -> Result<Point> {
        let (duals, curvature) = (vec![0.0; residuals.len()], vec![0.0; residuals.len()]);
        let mut point = Point { weights, residuals, duals, curvature, totals: Totals::default() };
        self.refresh(&mut point, context)?;
        Ok(point)
    }

    pub fn point_at(&self, weights: Vec<f64>, context: Context) -> Result<Point> {
        let mut residuals = self.terms.origin();
        add_multiple(&mut residuals, -1.0, &self.space.scores(&self.rows, &weights, context)?);
        self.point(weights, residuals, context)
    }

    /// The size of a typical residual.
    pub fn score_unit(&self, point: &Point) -> f64 {
        typical_size(&point.residuals, 0.0)
    }

    /// Zero weights. A free intercept starts amid the targets of a regression.
    pub fn origin(&self, context: Context) -> Result<Point> {
        let (terms, size) = (&self.terms, self.space.size());
        let (mut weights, mut residuals) = (vec![0.0; size * terms.outputs], terms.origin());
        if self.space.intercept == Intercept::Free && terms.is_regression() {
            let low = terms.target.iter().copied().fold(f64::INFINITY, f64::min);
            let high = terms.target.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            weights[size - 1] = match high - low <= 2.0 * terms.epsilon {
                true => low + (high - low) / 2.0,
                false if terms.loss == Loss::Absolute => middle(&terms.target),
                false => inner(&terms.target, &terms.upper) / terms.upper.iter().sum::<f64>(),
            };
            residuals.iter_mut().for_each(|residual| *residual -= weights[size - 1]);
        }
        self.point(weights, residuals, context)
    }

    /// Brings a point's duals, curvature and totals up to date with its residuals.
    pub fn refresh(&self, point: &mut Point, context: Context) -> Result<()> {
        let line = Line { residuals: &point.residuals, step: &point.residuals, length: 0.0 };
        point.totals =
            self.terms.evaluate(line, &mut point.duals, &mut point.curvature, context)?;
        Ok(())
    }

    /// The loss and the quadratic penalty.
    pub fn objective(&self, point: &Point) -> f64 {
        point.totals.loss + 0.5 * self.space.penalty_product(&point.weights, &point.weights)
    }

    /// Minus the gradient of the smoothed objective.
    pub fn descent(&self, point: &Point, context: Context) -> Result<Vec<f64>> {
        let sums = self.space.sums(&self.rows, self.terms.outputs, &point.duals, context)?;
        Ok(self.descent_from(sums, &point.weights))
    }

    /// In one pass, what `direction` does to the scores and the descent at its end.
    pub fn look_ahead(
        &self,
        point: &Point,
        direction: &[f64],
        context: Context,
    ) -> Result<(Vec<f64>, Vec<f64>)> {
        let (mut step, mut weights) = (vec![0.0; self.rows.len()], point.weights.clone());
        let duals = |first: usize, step: &mut [f64]| {
            duals_after(&self.terms, first, &point.residuals[first..], step)
        };
        let sums =
            self.space.weighted_pass(&self.rows, 1, Some(direction), &mut step, &duals, context)?;
        add_multiple(&mut weights, 1.0, direction);
        Ok((step, self.descent_from(sums, &weights)))
    }

    /// Moves `point` the whole way if that lowers the objective. If not, a line search must follow.
    pub fn take_whole(
        &self,
        point: &mut Point,
        direction: &Direction,
        context: Context,
    ) -> Result<bool> {
        let (before, mut weights) = (self.objective(point), point.weights.clone());
        add_multiple(&mut weights, 1.0, &direction.weights);
        let line = Line { residuals: &point.residuals, step: &direction.step, length: 1.0 };
        point.totals =
            self.terms.evaluate(line, &mut point.duals, &mut point.curvature, context)?;
        let after = point.totals.loss + 0.5 * self.space.penalty_product(&weights, &weights);
        if after <= before * (1.0 + 1e-13) {
            point.weights = weights;
            add_multiple(&mut point.residuals, -1.0, &direction.step);
            return Ok(true);
        }
        Ok(false)
    }

    /// The descent at `weights`, from the rows' sum with their duals as factors.
    fn descent_from(&self, mut descent: Vec<f64>, weights: &[f64]) -> Vec<f64> {
        if !self.set_aside.is_empty() {
            add_multiple(&mut descent, 1.0, &self.set_aside);
        }
        if self.space.penalty == Penalty::L2 {
            let (last, ridge) = (self.space.size() - 1, self.space.ridges().1);
            for (descent, weights) in descent.chunks_mut(last + 1).zip(weights.chunks(last + 1)) {
                add_multiple(&mut descent[..last], -1.0, weights);
                descent[last] -= ridge * weights[last];
            }
        }
        descent
    }

    /// The part of an L2 problem's duality gap that is due to its gradient.
    pub fn gradient_gap(&self, point: &Point, descent: &[f64]) -> f64 {
        if self.space.intercept != Intercept::Free {
            return 0.5 * inner(descent, descent);
        }
        let mut curvatures = vec![0.0; self.terms.outputs];
        add_rows(&mut curvatures, &point.curvature);
        let noise = point.noise_in_sum();
        let gap = |(descent, curvature): (&[f64], f64)| {
            let (excess, weights) = descent.split_last().expect("there is an intercept");
            let excess = (excess.abs() - noise).max(0.0);
            let band = if self.terms.loss == Loss::Absolute { self.terms.band } else { 0.0 };
            let length = inner(weights, weights).sqrt();
            unbalanced_gap(length, excess, self.space.radius, curvature) + excess * band
        };
        descent.chunks(self.space.size()).zip(curvatures).map(gap).sum()
    }

    /// Moves `point` to near the least value along `direction`, which changes the scores by `step`
    /// and has the slope `-fall`. Returns the length of the move.
    pub fn line_search(
        &self,
        point: &mut Point,
        direction: &[f64],
        step: &[f64],
        fall: f64,
        context: Context,
    ) -> Result<f64> {
        let mut pace = context.pace();
        let bend = self.space.penalty_product(direction, direction);
        let slope = self.space.penalty_product(direction, &point.weights)
            - inner(&self.set_aside, direction);
        let close = fall * if self.terms.loss == Loss::Absolute { 0.02 } else { 0.05 };
        let (mut low, mut high, mut length) = (0.0, f64::INFINITY, 1.0);
        for attempt in 0.. {
            pace.count(step.len())?;
            let line = Line { residuals: &point.residuals, step, length };
            point.totals =
                self.terms.evaluate(line, &mut point.duals, &mut point.curvature, context)?;
            let derivative = slope + length * bend - point.totals.fall;
            *(if derivative < 0.0 { &mut low } else { &mut high }) = length;
            // Past the minimum a flat slope is no proof of descent, so it must be flatter still.
            let flat = -close <= derivative && derivative <= close * (low / length).max(0.02);
            let is_late = derivative <= 0.0 && context.out_of_time();
            if flat || is_late || high - low <= 1e-13 * low || attempt == 80 {
                break;
            }
            let newton = length - derivative / (bend + point.totals.bend);
            length = if high == f64::INFINITY {
                newton.min(16.0 * length)
            } else if low < newton && newton < high && (attempt < 6 || attempt % 2 == 0) {
                newton
            } else {
                low + (high - low) * if low == 0.0 { 0.2 } else { 0.5 }
            };
        }
        add_multiple(&mut point.weights, length, direction);
        add_multiple(&mut point.residuals, -length, step);
        Ok(length)
    }
}

/// The duality gap that is left when duals which should sum to zero sum to `excess`, and their
/// weighted rows miss the weights by `length`. The excess is taken from the rows whose losses are
/// curved, with `curvature` in all, and that moves the sum by about `radius` for each unit.
pub fn unbalanced_gap(length: f64, excess: f64, radius: f64, curvature: f64) -> f64 {
    let moved = if excess == 0.0 { 0.0 } else { excess * excess / curvature };
    0.5 * (length + radius * excess).powi(2) + moved
}
