//! Newton's equations (I + XᵀDX) d = −gradient, where D holds the rows' curvatures, by preconditioned
//! conjugate gradients (Hestenes and Stiefel, 1952).
//!
//! The preconditioner is the Hessian's diagonal, or a factor of the Hessian itself: over the
//! features (from a sample of rows, if that is much cheaper) or over the curved rows (Woodbury's
//! identity). A factor is made, or made again, once the iterations have cost as much as it would.

use super::design::add_rows;
use super::loss::Loss;
use super::problem::{Intercept, Penalty, Point, Problem, Space, without_zeros};
use crate::linalg::{Cholesky, Gram, Regularisation, Symmetric, add_multiple, inner, transposed};
use crate::memory::require;
use crate::storage::Matrix;
use crate::{Context, Random, Result};
use std::borrow::Cow;

const MOST_ITERATIONS: usize = 500;
/// Factors this small are allowed under any memory budget.
const SMALL_BYTES: usize = 32 << 20;

enum Preconditioner {
    Diagonal(Vec<f64>),
    Features(Cholesky),
    /// Of the identity plus the products between `rows`, each scaled by its entry in `roots`.
    Rows {
        cholesky: Cholesky,
        rows: Vec<u32>,
        roots: Vec<f64>,
    },
}

#[derive(Clone, Copy)]
enum Plan {
    Features { sample: usize },
    Rows,
}

/// What one Newton step leaves for the next.
#[derive(Default)]
pub struct NewtonEquations {
    /// One for each output, or none.
    factors: Vec<Preconditioner>,
    /// Nanoseconds of iterations since the factors were made.
    debt: f64,
    /// For this many more steps an old factor is not worth trying.
    eager: u32,
    /// How often the sample has proved too small.
    doublings: u32,
    /// The loss's Hessian over all rows, and the curvature at which it has each.
    whole: Option<(Symmetric, Vec<f64>)>,
}

pub struct Direction {
    pub weights: Vec<f64>,
    /// Its change of every row's scores.
    pub step: Vec<f64>,
}

/// The Hessian at a point, as the rows that have any curvature.
struct Hessian<'a> {
    problem: &'a Problem<'a>,
    point: &'a Point,
    rows: Cow<'a, [u32]>,
    curvature: Cow<'a, [f64]>,
    intercept_ridge: f64,
}

impl NewtonEquations {
    /// The Newton direction, with at most the share `accuracy` of its gain left out.
    pub fn next(
        &mut self,
        problem: &Problem,
        point: &Point,
        descent: &[f64],
        accuracy: f64,
        context: Context,
    ) -> Result<Direction> {
        let (space, hessian) = (problem.space, Hessian::at(problem, point));
        self.whole = None;
        let (weights, step) = self.solve(&hessian, descent, accuracy, context)?;
        let step = match step {
            Some(step) => step,
            None => space.scores(&problem.rows, &weights, context)?,
        };
        Ok(Direction { weights, step })
    }

    /// Makes a factor over the features for quasi-Newton steps: the first, or a new one if the old
    /// `is_stale` and has had its price in passes. Returns whether it did; none if none would pay.
    pub fn factorise(
        &mut self,
        problem: &Problem,
        point: &Point,
        is_stale: bool,
        context: Context,
    ) -> Result<Option<bool>> {
        let first = self.factors.is_empty();
        self.debt += 1.5 * problem.rows.len() as f64 * problem.space.design.row_cost;
        if !first && !is_stale {
            return Ok(Some(false));
        }
        let hessian = Hessian::at(problem, point);
        let product = hessian.product_cost();
        // No iterations make up for the sample's error, so it is twice the size.
        let Some((Plan::Features { sample }, price)) =
            hessian.plan(self.doublings + 1, product, context.memory())
        else {
            return Ok(None);
        };
        let space = problem.space;
        // Under the squared loss few rows change their curvature, so a whole Hessian is updated.
        let is_whole = problem.terms.loss == Loss::Squared && sample >= hessian.rows.len();
        let held = match self.whole.take() {
            None if is_whole && price <= 60.0 * product => {
                Some((Symmetric::zeroed(space.size())?, vec![0.0; problem.rows.len()]))
            }
            held => held,
        };
        let factor = if let Some(held) = held {
            let (matrix, curvature) = self.whole.insert(held);
            let mut changes = point.curvature.clone();
            add_multiple(&mut changes, -1.0, curvature);
            let changed = changes.iter().filter(|&&change| change != 0.0).count();
            let cholesky = Cholesky::cost(space.size());
            if !first
                && cholesky + price * changed as f64 / hessian.rows.len() as f64 > 2.0 * self.debt
            {
                return Ok(Some(false));
            }
            curvature.clone_from(&point.curvature);
            for sign in [1.0, -1.0] {
                let part: Vec<f64> =
                    changes.iter().map(|change| (sign * change).max(0.0)).collect();
                let (rows, weights) = without_zeros(&problem.rows, &part)
                    .unwrap_or_else(|| (problem.rows.clone(), part));
                if !space.add_outer_products(matrix, &rows, &weights, sign, context)? {
                    return Ok(None);
                }
            }
            hessian.factor(matrix.copied()?, context)?
        } else if price <= if first { 60.0 * product } else { 2.0 * self.debt } {
            hessian.over_features(0, sample, context)?
        } else {
            return Ok((!first).then_some(false));
        };
        (self.factors, self.debt) = (Vec::from_iter(factor), 0.0);
        Ok((!self.factors.is_empty()).then_some(true))
    }

    fn solve(
        &mut self,
        hessian: &Hessian,
        descent: &[f64],
        accuracy: f64,
        context: Context,
    ) -> Result<(Vec<f64>, Option<Vec<f64>>)> {
        let (space, outputs) = (hessian.problem.space, hessian.problem.terms.outputs);
        let product = hessian.product_cost();
        let mut plan = hessian.plan(self.doublings, product, context.memory());
        let price = plan.map_or(f64::INFINITY, |(_, price)| price);
        let first = self.factors.is_empty();
        let is_due =
            self.eager > 0 || price <= self.debt + product * if first { 60.0 } else { 3.0 };
        let mut is_fresh = false;
        if let Some((plan, _)) = plan.filter(|_| is_due) {
            (self.factors, self.debt, is_fresh) =
                (hessian.factors(Some(plan), context)?, 0.0, true);
            self.eager = self.eager.saturating_sub(1);
            if let (Plan::Features { sample }, [Preconditioner::Features(factor)]) =
                (plan, &self.factors[..])
                && sample >= hessian.rows.len()
                && factor.is_accurate
            {
                return Ok((self.precondition(space, descent, context)?, None));
            }
        } else if first || plan.is_none() || matches!(self.factors[0], Preconditioner::Diagonal(_))
        {
            self.factors = hessian.factors(None, context)?;
        }

        let keeps_scores = hessian.rows.len() == hessian.problem.rows.len();
        let kept = if keeps_scores { hessian.curvature.len() } else { 0 };
        let (mut step, mut scores) = (vec![0.0; kept], vec![0.0; kept]);
        let (mut solution, mut residual) = (vec![0.0; descent.len()], descent.to_vec());
        let mut conjugate = self.precondition(space, &residual, context)?;
        let (mut rho, mut gained, mut spent) = (inner(&residual, &conjugate), 0.0, 0.0);
        let mut initial = rho;
        for iteration in 0..MOST_ITERATIONS {
            let hessian_product = hessian.times(&conjugate, &mut scores, context)?;
            let length = rho / inner(&conjugate, &hessian_product);
            // Without a penalty, collinear features leave directions in which all is rounding.
            let longest =
                if space.penalty == Penalty::None && is_fresh { 1e3 } else { f64::INFINITY };
            if !(length > 0.0 && length < longest) {
                if iteration == 0 {
                    return Ok((if rho > 0.0 { conjugate } else { residual }, None));
                }
                break;
            }
            add_multiple(&mut solution, length, &conjugate);
            add_multiple(&mut step, length, &scores);
            add_multiple(&mut residual, -length, &hessian_product);
            let gain = length * rho;
            gained += gain;
            let mut next = self.precondition(space, &residual, context)?;
            let next_rho = inner(&residual, &next);
            // A weak preconditioner can hide much in a small residual, so the gains must fade too.
            let has_faded = is_fresh || gain * (iteration + 1) as f64 <= 0.5 * gained;
            let is_small = next_rho <= accuracy * initial;
            if (is_small && has_faded)
                || next_rho <= 1e-4 * accuracy * initial
                || context.out_of_time()
            {
                break;
            }
            let cost = product + self.factors.iter().map(Preconditioner::cost).sum::<f64>();
            (self.debt, spent) = (self.debt + cost, spent + cost);
            if let Some((current, price)) = plan
                && spent > price
            {
                let is_sampled =
                    matches!(current, Plan::Features { sample } if sample < hessian.rows.len());
                if !is_fresh || (is_sampled && outputs == 1) {
                    self.doublings += u32::from(is_fresh);
                    self.eager = if hessian.problem.terms.loss == Loss::Absolute { 4 } else { 0 };
                    plan = hessian.plan(self.doublings, product, context.memory());
                    self.factors =
                        hessian.factors(Some(plan.map_or(current, |(plan, _)| plan)), context)?;
                    (self.debt, spent, is_fresh) = (0.0, 0.0, true);
                    conjugate = self.precondition(space, &residual, context)?;
                    rho = inner(&residual, &conjugate);
                    initial = gained + rho;
                    continue;
                }
            }
            add_multiple(&mut next, next_rho / rho, &conjugate);
            (conjugate, rho) = (next, next_rho);
        }
        Ok((solution, keeps_scores.then_some(step)))
    }

    pub fn precondition(&self, space: Space, vector: &[f64], context: Context) -> Result<Vec<f64>> {
        let mut solved = vector.to_vec();
        for (factor, own) in self.factors.iter().zip(solved.chunks_mut(space.size())) {
            factor.solve(space, own, context)?;
        }
        // Adding the same weights to every class changes no probability, so they sum to zero.
        if self.factors.len() > 1 {
            let mut sum = vec![0.0; space.size()];
            solved.chunks(space.size()).for_each(|own| add_multiple(&mut sum, 1.0, own));
            let share = -1.0 / self.factors.len() as f64;
            solved.chunks_mut(space.size()).for_each(|own| add_multiple(own, share, &sum));
        }
        Ok(solved)
    }
}

impl Space<'_> {
    /// Adds `sign` times the rows' weighted outer products. Tells whether there was time to.
    fn add_outer_products(
        &self,
        matrix: &mut Symmetric,
        rows: &[u32],
        weights: &[f64],
        sign: f64,
        context: Context,
    ) -> Result<bool> {
        let batch = match self.design.matrix() {
            Some(_) => rows.len().max(1),
            None => (SMALL_BYTES / 8).div_ceil(self.size()),
        };
        for (rows, weights) in rows.chunks(batch).zip(weights.chunks(batch)) {
            let rows = &self.design.gather(rows, context)?;
            let gram = Gram { rows, weights, bias: Some(self.bias()), is_optional: true };
            if !gram.add_to(matrix, sign, context)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A stand-in for the penalty that a free intercept lacks, on the scale of the features'.
    fn free_ridge(&self) -> f64 {
        if self.radius > 0.0 { self.radius.powi(-2) } else { 1.0 }
    }

    /// The inverse of the intercept's penalty in a factor over rows.
    fn intercept_reach(&self) -> f64 {
        if self.intercept == Intercept::Free { self.free_ridge().recip() } else { self.bias() }
    }
}

impl Preconditioner {
    fn cost(&self) -> f64 {
        match self {
            Preconditioner::Diagonal(_) => 0.0,
            Preconditioner::Features(cholesky) | Preconditioner::Rows { cholesky, .. } => {
                0.25 * (cholesky.size() as f64).powi(2)
            }
        }
    }

    fn solve(&self, space: Space, vector: &mut [f64], context: Context) -> Result<()> {
        match self {
            Preconditioner::Diagonal(entries) => {
                vector.iter_mut().zip(entries).for_each(|(x, d)| *x /= d)
            }
            Preconditioner::Features(cholesky) => cholesky.solve(vector),
            Preconditioner::Rows { cholesky, rows, roots } => {
                let (last, reach) = (vector.len() - 1, space.intercept_reach());
                let rooted =
                    |values: &mut [f64]| values.iter_mut().zip(roots).for_each(|(x, r)| *x *= r);
                vector[last] *= reach;
                let mut factors = space.scores(rows, vector, context)?;
                rooted(&mut factors);
                cholesky.solve(&mut factors);
                rooted(&mut factors);
                let mut sums = space.sums(rows, 1, &factors, context)?;
                sums[last] *= reach;
                add_multiple(vector, -1.0, &sums);
            }
        }
        Ok(())
    }
}

impl<'a> Hessian<'a> {
    fn at(problem: &'a Problem<'a>, point: &'a Point) -> Self {
        let (space, is_single) = (problem.space, problem.terms.outputs == 1);
        let fewer = is_single.then(|| without_zeros(&problem.rows, &point.curvature)).flatten();
        let all = (Cow::from(&problem.rows), Cow::from(&point.curvature));
        let (rows, curvature) = fewer.map_or(all, |(rows, values)| (rows.into(), values.into()));
        let intercept_ridge = match space.intercept {
            Intercept::Absent => 1.0,
            // Nothing else would bound the intercept's step.
            Intercept::Free if rows.is_empty() => space.free_ridge(),
            _ => space.ridges().1,
        };
        Self { problem, point, rows, curvature, intercept_ridge }
    }

    /// Roughly the nanoseconds of [`Self::times`].
    fn product_cost(&self) -> f64 {
        let pass = self.curvature.len() as f64 * self.problem.space.design.row_cost;
        1.5 * pass + 4.0 * self.point.weights.len() as f64 + 500.0
    }

    fn times(&self, vector: &[f64], scores: &mut [f64], context: Context) -> Result<Vec<f64>> {
        let (space, terms) = (self.problem.space, &self.problem.terms);
        let bend = |first: usize, changes: &mut [f64]| {
            terms.hessian_times(first, &self.curvature, &self.point.duals, changes);
        };
        let mut product =
            space.weighted_pass(&self.rows, terms.outputs, Some(vector), scores, &bend, context)?;
        let last = space.size() - 1;
        for (product, vector) in product.chunks_mut(last + 1).zip(vector.chunks(last + 1)) {
            add_multiple(&mut product[..last], space.ridges().0, vector);
            product[last] += self.intercept_ridge * vector[last];
        }
        Ok(product)
    }

    /// The cheaper factor that fits in memory, and roughly its nanoseconds.
    fn plan(&self, doublings: u32, product: f64, memory: usize) -> Option<(Plan, f64)> {
        let (space, terms) = (self.problem.space, &self.problem.terms);
        let (size, count, outputs) = (space.size(), self.rows.len(), terms.outputs as f64);
        let entries = space.design.entries;
        let room = memory.max(SMALL_BYTES) as f64;
        let fits = |size: usize| 16.0 * outputs * (size as f64).powi(2) <= room;
        let per_row = match space.design.matrix() {
            Some(matrix) if matrix.is_sparse() => {
                Gram::dense_cost(size).min(Gram::sparse_cost(entries))
            }
            Some(_) => Gram::dense_cost(size),
            None => 5.0 * Gram::dense_cost(size),
        } + space.design.row_cost;
        let affordable = (product / (outputs * per_row)) as usize;
        let enough = affordable.clamp(6 * size, 300 * size) << doublings.min(30);
        let may_sample = space.penalty == Penalty::L2 && terms.loss != Loss::Absolute;
        // A sample of sparse rows misses rare features, so there the whole is worth more.
        let is_sparse = space.design.matrix().is_some_and(Matrix::is_sparse);
        let cheap = if is_sparse { 12 * affordable } else { (4 * affordable).min(300 * size) };
        let is_cheap = count <= cheap.max(3 * enough / 2);
        let sample = if may_sample && !is_cheap { enough } else { count };
        let features = fits(size)
            .then(|| (Plan::Features { sample }, sample as f64 * per_row + Cholesky::cost(size)));
        let by_rows = space.penalty == Penalty::L2 && count < size && fits(count);
        let rows = by_rows.then(|| {
            let per_pair = (size as f64 / 60.0).min(0.5 + entries / 20.0);
            let gram = count as f64 * (count as f64 * per_pair + 4.0 * entries) + 8.0 * size as f64;
            (Plan::Rows, gram + Cholesky::cost(count) + 4.0 * product)
        });
        let cheaper = features.into_iter().chain(rows).min_by(|a, b| a.1.total_cmp(&b.1));
        cheaper.map(|(plan, price)| (plan, outputs * price))
    }

    fn of_output(&self, output: usize) -> Cow<'_, [f64]> {
        match self.problem.terms.outputs {
            1 => Cow::from(&self.curvature[..]),
            outputs => self.curvature.iter().skip(output).step_by(outputs).copied().collect(),
        }
    }

    /// Diagonals, if there is no plan or no time for it.
    fn factors(&self, plan: Option<Plan>, context: Context) -> Result<Vec<Preconditioner>> {
        let outputs = self.problem.terms.outputs;
        let size = match plan {
            Some(Plan::Features { .. }) => self.problem.space.size(),
            Some(Plan::Rows) => self.rows.len(),
            None => 0,
        };
        require(4 * size * size * outputs, format_args!("{outputs} Hessians of {size} rows"))?;
        context.map(outputs, |output, context| {
            let factor = match plan.filter(|_| output == 0 || !context.out_of_time()) {
                Some(Plan::Features { sample }) => self.over_features(output, sample, context)?,
                Some(Plan::Rows) => self.over_rows(output, context)?,
                None => None,
            };
            factor.map_or_else(|| self.diagonal(output, context), Ok)
        })
    }

    fn over_features(
        &self,
        output: usize,
        sample: usize,
        context: Context,
    ) -> Result<Option<Preconditioner>> {
        let space = self.problem.space;
        let (rows, weights) = sampled(&self.rows, &self.of_output(output), sample);
        let mut matrix = Symmetric::zeroed(space.size())?;
        match space.add_outer_products(&mut matrix, &rows, &weights, 1.0, context)? {
            true => self.factor(matrix, context),
            false => Ok(None),
        }
    }

    /// Of the loss's Hessian plus the penalty's.
    fn factor(&self, mut matrix: Symmetric, context: Context) -> Result<Option<Preconditioner>> {
        let (space, last) = (self.problem.space, self.problem.space.size() - 1);
        (0..last).for_each(|at| *matrix.diagonal_entry(at) += space.ridges().0);
        *matrix.diagonal_entry(last) += self.intercept_ridge;
        let damping = if space.penalty == Penalty::L2 { 4e-15 } else { 1e-11 };
        Ok(Cholesky::of(matrix, Regularisation::Damping(damping), context)?
            .map(Preconditioner::Features))
    }

    fn over_rows(&self, output: usize, context: Context) -> Result<Option<Preconditioner>> {
        let (space, reach) = (self.problem.space, self.problem.space.intercept_reach());
        let columns = transposed(&space.design.gather(&self.rows, context)?, context)?;
        let ones = vec![1.0; columns.len()];
        let gram = Gram { is_optional: true, ..Gram::of(&columns, &ones) };
        let Some(mut matrix) = gram.matrix(context)? else { return Ok(None) };
        let roots: Vec<f64> = self.of_output(output).iter().map(|it| it.sqrt()).collect();
        matrix.update([&roots; 2], context, |entry, [a, _], [b, _]| (entry + reach) * a * b)?;
        (0..roots.len()).for_each(|at| *matrix.diagonal_entry(at) += 1.0);
        let cholesky = Cholesky::of(matrix, Regularisation::Damping(4e-15), context)?;
        Ok(cholesky.map(|cholesky| Preconditioner::Rows {
            cholesky,
            rows: self.rows.to_vec(),
            roots,
        }))
    }

    fn diagonal(&self, output: usize, context: Context) -> Result<Preconditioner> {
        let space = self.problem.space;
        // A hundredth of the loss's part evens out large scales without favouring rare features.
        let (ridge, share) = (space.ridges().0, 0.01);
        let mut entries = vec![ridge; space.size()];
        entries[space.size() - 1] = self.intercept_ridge;
        let curvatures = self.curvature.iter().skip(output).step_by(self.problem.terms.outputs);
        for (at, (&row, curvature)) in self.rows.iter().zip(curvatures).enumerate() {
            if at % 1024 == 0 && context.check().map(|()| context.out_of_time())? {
                break;
            }
            entries[space.size() - 1] += share * curvature * space.bias();
            if let Some(matrix) = space.design.matrix() {
                let add = |column: usize, x: f64| entries[column] += share * curvature * x * x;
                matrix.row(row as usize).for_each(add);
            }
        }
        entries.iter_mut().filter(|entry| **entry == 0.0).for_each(|entry| *entry = 1.0);
        Ok(Preconditioner::Diagonal(entries))
    }
}

/// About `wanted` rows, drawn in proportion to their curvature and weighted to stand for all.
fn sampled(rows: &[u32], curvature: &[f64], wanted: usize) -> (Vec<u32>, Vec<f64>) {
    if wanted >= rows.len() {
        return (rows.to_vec(), curvature.to_vec());
    }
    let mut total = [0.0];
    add_rows(&mut total, curvature);
    let mut least = total[0] / wanted as f64;
    // Rows above `least` are taken just once, which leaves draws to spare for the others.
    least = curvature.iter().map(|weight| weight.min(least)).sum::<f64>() / wanted as f64;
    // One draw falls in each stretch of `least`, so the rows between cost only an addition.
    let (mut random, mut drawn) = (Random::new(0), (Vec::new(), Vec::new()));
    let mut place = random.unit();
    let mut ahead = place * least;
    for (&row, &weight) in rows.iter().zip(curvature) {
        if weight >= least {
            drawn.extend([(row, weight)]);
            continue;
        }
        ahead -= weight;
        let mut draws = 0.0;
        while ahead < 0.0 {
            let last = std::mem::replace(&mut place, random.unit());
            (ahead, draws) = (ahead + (1.0 - last + place) * least, draws + 1.0);
        }
        if draws > 0.0 {
            drawn.extend([(row, draws * least)]);
        }
    }
    drawn
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_stands_for_all_rows_even_if_they_alternate() {
        let rows: Vec<u32> = (0..40_000).collect();
        let curvature: Vec<f64> =
            rows.iter().map(|row| if row % 1000 == 1 { 500.0 } else { 1.0 }).collect();
        let (drawn, weights) = sampled(&rows, &curvature, 2000);
        assert!((1500..4000).contains(&drawn.len()) && drawn.contains(&1001));
        let even: f64 = drawn.iter().zip(&weights).filter(|it| it.0 % 2 == 0).map(|it| it.1).sum();
        assert!((even / 20_000.0 - 1.0).abs() < 0.1);
        assert!((weights.iter().sum::<f64>() / curvature.iter().sum::<f64>() - 1.0).abs() < 0.01);
    }
}
