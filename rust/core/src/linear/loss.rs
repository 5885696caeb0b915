//! The rows' losses, as functions of the residual: the target minus the score.
//!
//! A row's *dual* is the slope of its loss in the residual; at the optimum of an L2 problem the
//! weights are the rows' sum with the duals as factors.

use crate::simd::{Lanes, Simd, exp, load_padded, store_clipped};
use crate::{Context, Result, dispatch};

/// The scores that a thread evaluates at a time.
const PIECE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Hinge or ε-insensitive: proportional to the residual's excess over ε.
    Absolute,
    /// The square of that excess.
    Squared,
    /// Logistic, of two classes or of many.
    Logistic,
}

/// One row's loss with one output. `upper` prices a positive residual and `-lower` a negative one,
/// so in classification one of them is zero. A logistic row's target is zero.
#[derive(Clone, Copy, Default)]
pub struct Term {
    pub target: f64,
    pub lower: f64,
    pub upper: f64,
}

/// `value` moved towards zero by `amount`, and no further.
#[inline(always)]
pub fn soft_threshold(value: f64, amount: f64) -> f64 {
    value - clipped(value, -amount, amount)
}

#[inline(always)]
pub fn clipped(value: f64, lower: f64, upper: f64) -> f64 {
    let value = if value > lower { value } else { lower };
    if value < upper { value } else { upper }
}

fn entropy(share: f64) -> f64 {
    if share > 0.0 { -share * share.ln() } else { 0.0 }
}

impl Term {
    /// The cost on the side of zero where `value` lies.
    #[inline(always)]
    pub fn cost(self, value: f64) -> f64 {
        if value > 0.0 { self.upper } else { -self.lower }
    }

    #[inline(always)]
    pub fn value(self, loss: Loss, epsilon: f64, residual: f64) -> f64 {
        let excess = soft_threshold(residual, epsilon);
        match loss {
            Loss::Absolute => self.cost(excess) * excess.abs(),
            Loss::Squared => self.cost(excess) * excess * excess,
            Loss::Logistic => {
                let wrong = if self.upper > 0.0 { residual } else { -residual };
                (self.upper - self.lower) * (wrong.max(0.0) + (-wrong.abs()).exp().ln_1p())
            }
        }
    }

    /// The row's part of the duality gap under the absolute or the squared loss, in a form where a
    /// large loss does not cancel.
    #[inline(always)]
    pub fn gap(self, loss: Loss, epsilon: f64, residual: f64, dual: f64) -> f64 {
        let excess = soft_threshold(residual, epsilon);
        let (cost, tube) = (self.cost(excess), epsilon * dual.abs());
        let within = clipped(residual, -epsilon, epsilon);
        match loss {
            Loss::Absolute => (cost.copysign(excess) - dual) * excess + (tube - dual * within),
            _ => {
                let (miss, free) =
                    (dual - 2.0 * cost * excess, if cost > 0.0 { within } else { residual });
                miss / (4.0 * self.upper.max(-self.lower)) * miss + (tube - dual * free)
            }
        }
    }

    /// The convex conjugate: `value(r) >= dual * r - conjugate(dual)` for every residual r.
    #[inline(always)]
    pub fn conjugate(self, loss: Loss, epsilon: f64, dual: f64) -> f64 {
        let cost = self.cost(dual).max(f64::MIN_POSITIVE);
        match loss {
            Loss::Absolute => epsilon * dual.abs(),
            Loss::Squared => epsilon * dual.abs() + dual / (4.0 * cost) * dual,
            Loss::Logistic => {
                let share = dual.abs() / cost;
                let rest = if share < 1.0 { (1.0 - share) * (-share).ln_1p() } else { 0.0 };
                cost * (rest - entropy(share))
            }
        }
    }
}

/// All rows' losses.
#[derive(Clone)]
pub struct Terms {
    pub loss: Loss,
    pub epsilon: f64,
    /// More than one for the multinomial loss, whose `target` is a class and `upper` a cost.
    pub outputs: usize,
    pub target: Vec<f64>,
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    /// The absolute loss is smoothed: its dual leaves `centre` in proportion to the residual, and
    /// crosses its whole box over a stretch of residuals `band` long.
    pub centre: Vec<f64>,
    pub band: f64,
    /// How far a typical target is from the middle one; 1 for classes.
    pub unit: f64,
}

/// Sums over the rows at one point of a line.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    /// Not smoothed.
    pub loss: f64,
    /// What smoothing adds to the duality gap.
    pub slack: f64,
    /// The duals' squared distance from the smoothing's centre, in units of the objective.
    pub strain: f64,
    /// How fast the smoothed loss falls along the line, and its second derivative.
    pub fall: f64,
    pub bend: f64,
}

/// The residuals `residuals - length * step`.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub residuals: &'a [f64],
    pub step: &'a [f64],
    pub length: f64,
}

impl Terms {
    pub fn new(
        loss: Loss,
        epsilon: f64,
        outputs: usize,
        rows: impl Iterator<Item = Term> + Clone,
    ) -> Self {
        let target: Vec<f64> = rows.clone().map(|term| term.target).collect();
        let lower = rows.clone().map(|term| term.lower).collect();
        let upper = rows.map(|term| term.upper).collect();
        let centre = vec![0.0; if loss == Loss::Absolute { target.len() } else { 0 }];
        Self { loss, epsilon, outputs, target, lower, upper, centre, band: 1.0, unit: 1.0 }
    }

    pub fn len(&self) -> usize {
        self.target.len()
    }

    pub fn is_regression(&self) -> bool {
        self.len() > 0 && self.lower[0] < 0.0 && self.upper[0] > 0.0
    }

    #[inline(always)]
    pub fn term(&self, row: usize) -> Term {
        Term { target: self.target[row], lower: self.lower[row], upper: self.upper[row] }
    }

    /// The length of each row's box.
    pub fn costs(&self) -> impl Iterator<Item = f64> {
        self.upper.iter().zip(&self.lower).map(|(upper, lower)| upper - lower)
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        let take = |values: &[f64]| match values {
            [] => Vec::new(),
            _ => rows.iter().map(|&row| values[row as usize]).collect(),
        };
        let [target, lower, upper, centre] =
            [&self.target, &self.lower, &self.upper, &self.centre].map(|values| take(values));
        Self { target, lower, upper, centre, ..*self }
    }

    /// The residuals where every score is zero.
    pub fn origin(&self) -> Vec<f64> {
        if self.outputs == 1 { self.target.clone() } else { vec![0.0; self.len() * self.outputs] }
    }

    /// Writes each row's dual and its loss's second derivative.
    pub fn evaluate(
        &self,
        line: Line,
        duals: &mut [f64],
        curvature: &mut [f64],
        context: Context,
    ) -> Result<Totals> {
        // The pieces depend on the data alone, so that the sums' bits do not follow the threads.
        let (rows, outputs) = ((PIECE / self.outputs).max(1), self.outputs);
        let mut parts = vec![Totals::default(); self.len().div_ceil(rows)];
        let outs = duals.chunks_mut(rows * outputs).zip(curvature.chunks_mut(rows * outputs));
        let context = context.part(0.0).sized_for(line.step.len() as f64);
        let pieces = outs.zip(&mut parts).enumerate();
        let work = |(at, ((duals, curvature), part)): (usize, ((&mut [f64], _), &mut Totals))| {
            let (first, start) = (at * rows, at * rows * outputs);
            let span = start..start + duals.len();
            let (residuals, step) = (&line.residuals[span.clone()], &line.step[span]);
            let line = Line { residuals, step, ..line };
            *part = match outputs {
                1 => evaluate_rows(self, first, line, duals, curvature),
                _ => evaluate_softmax(self, first, line, duals, curvature),
            };
            Ok(())
        };
        if context.threads() > 1 {
            context.for_each(pieces, |piece, _| work(piece))?;
        } else {
            // A piece is too brief for a checkpoint of its own.
            let mut pace = context.pace();
            for piece in pieces {
                pace.count(rows * outputs).and_then(|()| work(piece))?;
            }
        }
        Ok(parts.into_iter().fold(Totals::default(), |sum, part| Totals {
            loss: sum.loss + part.loss,
            slack: sum.slack + part.slack,
            strain: sum.strain + part.strain,
            fall: sum.fall + part.fall,
            bend: sum.bend + part.bend,
        }))
    }

    /// Multiplies changes of scores, from row `first` on, by their rows' Hessians.
    pub fn hessian_times(
        &self,
        first: usize,
        curvature: &[f64],
        duals: &[f64],
        changes: &mut [f64],
    ) {
        if self.outputs == 1 {
            return changes.iter_mut().zip(&curvature[first..]).for_each(|(x, bend)| *x *= bend);
        }
        let duals = duals[first * self.outputs..].chunks(self.outputs);
        for (row, (changes, duals)) in (first..).zip(changes.chunks_mut(self.outputs).zip(duals)) {
            let (class, cost) = (self.target[row] as usize, self.upper[row]);
            let own = changes[class];
            let products = changes.iter().zip(duals).map(|(change, dual)| dual * (change - own));
            let mean = -products.sum::<f64>() / cost;
            for (change, dual) in changes.iter_mut().zip(duals) {
                *change = -dual * (*change - own - mean);
            }
            changes[class] -= cost * mean;
        }
    }

    /// The rows' part of the dual objective at `scale` times the duals.
    pub fn dual_value(&self, duals: &[f64], scale: f64, context: Context) -> Result<f64> {
        if self.outputs == 1 {
            let value = |(row, dual): (usize, &f64)| {
                let (term, dual) = (self.term(row), scale * dual);
                dual * term.target - term.conjugate(self.loss, self.epsilon, dual)
            };
            return Ok(duals.iter().enumerate().map(value).sum());
        }
        let mut pace = context.pace();
        let value = |(row, duals): (usize, &[f64])| {
            pace.count(duals.len())?;
            let term = self.term(row);
            let share = |(k, dual): (usize, &f64)| {
                f64::from(k == term.target as usize) - scale * dual / term.upper
            };
            Ok(term.upper * duals.iter().enumerate().map(share).map(entropy).sum::<f64>())
        };
        duals.chunks(self.outputs).enumerate().map(value).sum()
    }

    /// How far a row's residual is from where its piecewise quadratic loss is curved.
    #[inline(always)]
    pub fn distance_to_bend(&self, row: usize, residual: f64) -> f64 {
        let (Term { lower, upper, .. }, epsilon) = (self.term(row), self.epsilon);
        let (position, reach) = match self.loss {
            Loss::Absolute => {
                let per_dual = self.band / (upper - lower);
                (residual + self.centre[row] * per_dual, per_dual)
            }
            _ => (residual, f64::INFINITY),
        };
        let side = |position: f64, cost: f64| {
            let outside = (epsilon - position).max(position - epsilon - cost * reach);
            if cost > 0.0 { outside } else { f64::INFINITY }
        };
        side(position, upper).min(side(-position, -lower))
    }
}

#[inline(always)]
fn shrunk_lanes<V: Lanes>(value: V, amount: V) -> V {
    value - value.max(V::zero() - amount).min(amount)
}

/// ln(1 + x) for x from 0 to 1, by the series of 2 artanh(x / (2 + x)).
#[inline(always)]
fn log_one_plus<V: Lanes>(x: V) -> V {
    let ratio = x / (V::of(2.0) + x);
    let square = ratio * ratio;
    // Alternate terms are summed apart, which halves the chain of dependent steps.
    let (fourth, mut even, mut odd) = (square * square, V::zero(), V::zero());
    for pair in (0..8).rev() {
        even = even.mul_add(fourth, V::of(2.0 / (4 * pair + 1) as f64));
        odd = odd.mul_add(fourth, V::of(2.0 / (4 * pair + 3) as f64));
    }
    ratio * odd.mul_add(square, even)
}

#[inline(always)]
fn evaluate_as<S: Simd>(
    loss: Loss,
    terms: &Terms,
    first: usize,
    line: Line,
    duals: &mut [f64],
    curvatures: &mut [f64],
) -> Totals {
    let (zero, one, epsilon) = (S::F64::zero(), S::F64::of(1.0), S::F64::of(terms.epsilon));
    let (back, per_band) = (S::F64::of(-line.length), S::F64::of(terms.band.recip()));
    // Each residual has a rounding of its own, so many rows cannot all lie exactly on the margin.
    let noise = S::F64::of(f64::EPSILON * (terms.epsilon + 4.0 * terms.unit));
    let [mut losses, mut slacks, mut strains, mut falls, mut bends] = [zero; 5];
    let [lower, upper, centre] = [&terms.lower, &terms.upper, &terms.centre]
        .map(|values| values.get(first..first + duals.len()).unwrap_or_default());
    for at in (0..duals.len()).step_by(S::F64::LANES) {
        let step = load_padded::<S>(line.step, at, 0.0);
        let residual = step.mul_add(back, load_padded::<S>(line.residuals, at, 0.0));
        let lower = load_padded::<S>(lower, at, 0.0);
        let upper = load_padded::<S>(upper, at, 0.0);
        let excess = shrunk_lanes(residual, epsilon);
        let (value, dual, curvature) = match loss {
            Loss::Absolute => {
                let stiffness = (upper - lower) * per_band;
                let centre = load_padded::<S>(centre, at, 0.0);
                let pushed = stiffness.mul_add(residual, centre);
                let dual = shrunk_lanes(pushed, stiffness * epsilon).max(lower).min(upper);
                let inside = (upper - dual).min(dual - lower).select_greater(zero, stiffness, zero);
                let curvature = (stiffness * epsilon).select_greater(pushed.abs(), zero, inside);
                let value = (upper * excess).max(lower * excess);
                // As in `Term::gap`.
                let within = residual.max(zero - epsilon).min(epsilon);
                let beyond = shrunk_lanes(excess, noise);
                let outer = ((upper - dual) * beyond).max((lower - dual) * beyond);
                let inner = (epsilon - noise) * dual.abs() - dual * within;
                slacks = slacks + outer + inner.max(zero);
                strains = (dual - centre)
                    .mul_add((dual - centre) / stiffness.max(S::F64::of(1e-300)), strains);
                (value, dual, curvature)
            }
            Loss::Squared => {
                let cost = residual.select_greater(zero, upper, zero - lower);
                let curvature = epsilon.select_greater(residual.abs(), zero, cost + cost);
                (cost * excess * excess, (cost + cost) * excess, curvature)
            }
            Loss::Logistic => {
                let wrong = upper.select_greater(zero, residual, zero - residual);
                let odds = exp((zero - wrong.abs()).max(S::F64::of(-300.0)));
                let (likelier, cost) = (one / (one + odds), upper - lower);
                let share = wrong.select_greater(zero, likelier, odds * likelier);
                let value = cost * (wrong.max(zero) + log_one_plus(odds));
                (value, (upper + lower) * share, cost * odds * likelier * likelier)
            }
        };
        store_clipped(dual, duals, at);
        store_clipped(curvature, curvatures, at);
        losses = losses + value;
        falls = dual.mul_add(step, falls);
        bends = (curvature * step).mul_add(step, bends);
    }
    Totals {
        loss: losses.sum(),
        slack: slacks.sum(),
        strain: strains.sum(),
        fall: falls.sum(),
        bend: bends.sum(),
    }
}

dispatch! {
    fn evaluate_softmax<S>(
        terms: &Terms, first: usize, line: Line, duals: &mut [f64], curvature: &mut [f64],
    ) -> Totals {
        let (classes, mut totals) = (terms.outputs, Totals::default());
        let inputs = line.residuals.chunks(classes).zip(line.step.chunks(classes));
        let outputs = duals.chunks_mut(classes).zip(curvature.chunks_mut(classes));
        for (row, ((residuals, step), (duals, curvature))) in (first..).zip(inputs.zip(outputs)) {
            let (class, cost) = (terms.target[row] as usize, terms.upper[row]);
            let (step, curvature) = (&step[..duals.len()], &mut curvature[..duals.len()]);
            let mut top = f64::NEG_INFINITY;
            for ((score, step), residual) in duals.iter_mut().zip(step).zip(residuals) {
                *score = line.length * step - residual;
                top = if *score > top { *score } else { top };
            }
            let lead = top - duals[class];
            let mut vectors = duals.chunks_exact_mut(S::F64::LANES);
            for scores in &mut vectors {
                exp((S::F64::load(scores) - S::F64::of(top)).max(S::F64::of(-600.0))).store(scores);
            }
            vectors.into_remainder().iter_mut().for_each(|it| *it = (*it - top).max(-600.0).exp());
            // Summing the other classes apart keeps the digits of a tiny loss.
            let others: f64 = duals[..class].iter().chain(&duals[class + 1..]).sum();
            let total = duals[class] + others;
            totals.loss += cost * if lead > 0.0 { lead + total.ln() } else { others.ln_1p() };
            let (mut mean, mut square) = (0.0, 0.0);
            for k in 0..classes {
                let (share, change) = (duals[k] / total, step[k] - step[class]);
                let rest = if k == class { others / total } else { 1.0 - share };
                duals[k] = cost * if k == class { rest } else { -share };
                curvature[k] = cost * share * rest;
                mean += share * change;
                square += share * change * change;
            }
            totals.fall -= cost * mean;
            totals.bend += cost * (square - mean * mean);
        }
        totals
    }
}

dispatch! {
    fn evaluate_rows<S>(
        terms: &Terms, first: usize, line: Line, duals: &mut [f64], bends: &mut [f64],
    ) -> Totals {
        evaluate_single::<S>(terms, first, line, duals, bends)
    }
}

#[inline(always)]
fn evaluate_single<S: Simd>(
    terms: &Terms,
    first: usize,
    line: Line,
    duals: &mut [f64],
    bends: &mut [f64],
) -> Totals {
    match terms.loss {
        Loss::Absolute => evaluate_as::<S>(Loss::Absolute, terms, first, line, duals, bends),
        Loss::Squared => evaluate_as::<S>(Loss::Squared, terms, first, line, duals, bends),
        Loss::Logistic => evaluate_as::<S>(Loss::Logistic, terms, first, line, duals, bends),
    }
}

dispatch! {
    /// Replaces the changes of the scores, from row `first` on, by the duals that they lead to.
    pub fn duals_after<S>(terms: &Terms, first: usize, residuals: &[f64], step: &mut [f64]) {
        let [mut duals, mut bends] = [[0.0; 256]; 2];
        for (at, step) in (0..).step_by(duals.len()).zip(step.chunks_mut(duals.len())) {
            let line = Line { residuals: &residuals[at..][..step.len()], step, length: 1.0 };
            let (duals, bends) = (&mut duals[..step.len()], &mut bends[..step.len()]);
            evaluate_single::<S>(terms, first + at, line, duals, bends);
            step.copy_from_slice(duals);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Limits;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    #[test]
    fn a_rows_gap_is_its_loss_plus_the_conjugate_and_survives_a_wild_residual() {
        let (hinge, tube) = ((0.0, 0.0, 3.0), (0.2, -3.0, 3.0));
        for (loss, (epsilon, lower, upper)) in [Loss::Absolute, Loss::Squared]
            .into_iter()
            .flat_map(|loss| [(loss, hinge), (loss, tube)])
        {
            let term = Term { target: 0.0, lower, upper };
            for residual in [-2.0, -0.1, 0.0, 0.1, 0.7] {
                for dual in [lower, lower / 4.0, 0.0, 1.0, upper] {
                    let plain = term.value(loss, epsilon, residual) - dual * residual
                        + term.conjugate(loss, epsilon, dual);
                    assert!((term.gap(loss, epsilon, residual, dual) - plain).abs() < 1e-12);
                }
            }
            assert_eq!(term.gap(Loss::Absolute, epsilon, 1e30, upper), 0.0);
        }
    }

    #[test]
    fn passes_over_many_classes_have_checkpoints_within_them() {
        let (rows, classes, checks) = (1000, 1000, AtomicUsize::new(0));
        let term = |row: usize| Term { target: row as f64, lower: 0.0, upper: 1.0 };
        let terms = Terms::new(Loss::Logistic, 0.0, classes, (0..rows).map(term));
        let (zeros, mut duals, mut curvature) = (terms.origin(), terms.origin(), terms.origin());
        let watcher = |_| {
            checks.fetch_add(1, Relaxed);
            Ok(())
        };
        Limits::default().run(&watcher, |context| {
            let line = Line { residuals: &zeros, step: &zeros, length: 0.0 };
            let loss = terms.evaluate(line, &mut duals, &mut curvature, context).unwrap().loss;
            assert!(checks.swap(0, Relaxed) > 10);
            let dual = terms.dual_value(&duals, 1.0, context).unwrap();
            assert!(checks.load(Relaxed) > 10);
            let expected = rows as f64 * (classes as f64).ln();
            assert!((loss - expected).abs() < 1e-6 && (dual - expected).abs() < 1e-6);
        });
    }
}
