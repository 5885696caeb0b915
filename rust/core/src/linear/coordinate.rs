//! Minimises ½‖Σᵢ βᵢxᵢ‖² + Σᵢ conjugateᵢ(βᵢ), the dual of a loss under the L2 penalty, by coordinate
//! descent with shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008). It suits wide data.
//!
//! Problems on the same rows run side by side in the lanes of a vector, so one pass serves them
//! all. A free intercept is a penalised one whose penalty is re-centred after every pass.

use super::fit::Start;
use super::loss::{Loss, Term, clipped, soft_threshold};
use super::problem::{Intercept, Problem, Space, ensure_finite, unbalanced_gap};
use super::stopping::{DescentStopping, ScoreTolerance, Tolerance};
use crate::linalg::{add_row, inner, row_dot};
use crate::simd::Simd;
use crate::storage::{Matrix, Row};
use crate::{Buffer, Context, Convergence, Random, Result, Stop, dispatch};
use std::array::from_fn;

/// How many problems share a pass: their weights for one feature fill a cache line.
pub const GROUP: usize = 8;
/// Rows are fetched this many at a time, so that their cache misses overlap.
const BATCH: usize = 32;
const MOST_REVISITS: usize = 20;

pub struct Solution {
    pub weights: Vec<f64>,
    pub duals: Vec<f64>,
    /// An iteration limit means that progress is too slow, and Newton's method should go on.
    pub convergence: Convergence,
}

/// Solves up to [`GROUP`] problems on the rows of `matrix`.
pub fn descend(
    matrix: &Matrix,
    problems: &[(&Problem, Start)],
    tolerance: Tolerance,
    context: Context,
) -> Result<Vec<Solution>> {
    match problems {
        [_] => State::<1>::new(matrix, problems, context)?.run(problems, tolerance, context),
        _ => State::<GROUP>::new(matrix, problems, context)?.run(problems, tolerance, context),
    }
}

/// All that a visit needs of a row besides its features, kept together for the cache.
#[derive(Clone, Copy)]
struct Entry<const N: usize> {
    terms: [Term; N],
    duals: [f64; N],
    squared_length: f64,
}

/// Each lane's sums over the rows of a pass.
#[derive(Clone, Copy)]
struct Tally<const N: usize> {
    loss: [f64; N],
    gap: [f64; N],
    curvature: [f64; N],
    violation: [f64; N],
    dual_size: [f64; N],
}

struct State<'a, const N: usize> {
    space: Space<'a>,
    matrix: &'a Matrix,
    loss: Loss,
    epsilon: f64,
    used: usize,
    entries: Vec<Entry<N>>,
    /// Each row's, from the last pass that moved nothing.
    scores: Vec<[f64; N]>,
    /// Whether each lane is still being solved.
    is_open: [bool; N],
    /// The rows of the last pass whose violation was among the largest.
    worst_rows: Vec<u32>,
    /// Feature by feature.
    weights: Buffer<f64>,
    intercepts: [f64; N],
    dual_sums: [f64; N],
    /// The square of the intercept's feature.
    reach: f64,
}

impl<const N: usize> Tally<N> {
    const ZERO: Self = Self {
        loss: [0.0; N],
        gap: [0.0; N],
        curvature: [0.0; N],
        violation: [0.0; N],
        dual_size: [0.0; N],
    };
}

impl<'a, const N: usize> State<'a, N> {
    fn new(
        matrix: &'a Matrix,
        problems: &[(&Problem<'a>, Start)],
        context: Context,
    ) -> Result<Self> {
        let (first, _) = problems[0];
        let (space, terms, origin) = (first.space, &first.terms, first.origin(context)?);
        let unit = if terms.loss == Loss::Absolute { first.score_unit(&origin) } else { 1.0 };
        let reach = match space.intercept {
            // Large enough that the duals can move the intercept, and no larger: it slows the rows.
            Intercept::Free => (0.1 * space.radius.powi(2))
                .max(10.0 * unit / terms.costs().sum::<f64>())
                .max(1e-100),
            _ => space.bias(),
        };
        let entry = |(row, features): (usize, Row)| Entry {
            terms: from_fn(|lane| problems[lane.min(problems.len() - 1)].0.terms.term(row)),
            duals: [0.0; N],
            squared_length: (inner(features.values(), features.values()) + reach).max(1e-300),
        };

        let mut state = Self {
            space,
            matrix,
            loss: terms.loss,
            epsilon: terms.epsilon,
            used: problems.len(),
            entries: matrix.rows().enumerate().map(entry).collect(),
            scores: vec![[0.0; N]; matrix.len()],
            is_open: from_fn(|lane| lane < problems.len()),
            worst_rows: Vec::new(),
            weights: Buffer::zeroed(matrix.width() * N)?,
            intercepts: [origin.weights[space.size() - 1]; N],
            dual_sums: [0.0; N],
            reach,
        };
        for (lane, &(problem, start)) in problems.iter().enumerate() {
            if !start.weights.is_empty() {
                state.warm(lane, problem, start, context.part(0.0))?;
            }
        }
        Ok(state)
    }

    /// Starts a lane from the best of some multiples of the duals that `start` has or implies.
    fn warm(
        &mut self,
        lane: usize,
        problem: &Problem,
        start: Start,
        context: Context,
    ) -> Result<()> {
        let (space, last) = (self.space, self.space.size() - 1);
        let duals = match start.duals {
            [] => &problem.point_at(start.weights.to_vec(), context)?.duals,
            duals => duals,
        };
        let sums = space.sums(&problem.rows, 1, duals, context)?;
        let squares = inner(&sums, &space.ridged(&sums));
        let is_free = space.intercept == Intercept::Free;
        let unbalanced = if is_free { start.weights[last] * sums[last] } else { 0.0 };
        let value = |scale: f64| {
            let rows = problem.terms.dual_value(duals, scale, context);
            rows.map(|rows| rows - scale * (unbalanced + 0.5 * scale * squares))
        };
        let (mut scale, mut best) = (1.0, value(1.0)?);
        while scale > 1e-3 {
            let lower = value(0.6 * scale)?;
            if lower <= best {
                break;
            }
            (scale, best) = (0.6 * scale, lower);
        }
        if best > 0.0 {
            let places = self.weights.iter_mut().skip(lane).step_by(N);
            places.zip(&sums).for_each(|(weight, sum)| *weight = scale * sum);
            for (entry, dual) in self.entries.iter_mut().zip(duals) {
                entry.duals[lane] = scale * dual;
            }
            self.dual_sums[lane] = scale * sums[last];
            self.intercepts[lane] = if is_free { start.weights[last] } else { scale * sums[last] };
        }
        Ok(())
    }

    fn run(
        mut self,
        problems: &[(&Problem, Start)],
        tolerance: Tolerance,
        context: Context,
    ) -> Result<Vec<Solution>> {
        let mut meter = context.meter();
        let (all, mut random) = (self.space.design.all_rows(), Random::new(2));
        // Passes that may go by without the gap falling tenfold.
        let patience: f64 = if self.loss == Loss::Absolute { 150.0 } else { 25.0 };
        let (mut epochs, mut passes, mut milestone) = (0, 0.0, (f64::INFINITY, 0.0));
        let (mut aims, mut margins) = ([f64::INFINITY; N], [f64::INFINITY; N]);
        let mut active = all.clone();
        let mut stoppings: Vec<_> = (0..self.used).map(|_| DescentStopping::default()).collect();
        let longest = self.entries.iter().map(|entry| entry.squared_length).fold(0.0, f64::max);
        let length = (longest - self.reach).max(1e-15 * longest).sqrt();
        let mut solutions: Vec<Option<Solution>> = (0..self.used).map(|_| None).collect();
        loop {
            let started = passes;
            while passes < started + 10.0 && !context.out_of_time() {
                random.shuffle(&mut active);
                passes += (active.len() as f64 / all.len() as f64).max(0.01);
                epochs += 1;
                let tally = self.pass(&mut active, true, margins, context)?;
                if self.space.intercept == Intercept::Free {
                    (0..N).for_each(|k| self.intercepts[k] += self.reach * self.dual_sums[k]);
                }
                margins = tally.violation.map(|violation| 0.2 * violation);
                if (0..self.used).all(|lane| tally.gap[lane] <= aims[lane]) {
                    break;
                }
                self.revisit(active.len(), margins, &mut random, context)?;
            }
            active.clone_from(&all);
            let tally = self.pass(&mut active, false, margins, context)?;
            let (objectives, gaps) = self.certified(&tally);
            ensure_finite(objectives.iter().sum())?;
            let shares: [f64; N] =
                from_fn(|k| if gaps[k] > 0.0 { (gaps[k] / objectives[k]).min(1.0) } else { 0.0 });
            let open = (0..self.used).filter(|&lane| solutions[lane].is_none());
            let worst = open.map(|lane| shares[lane]).fold(0.0, f64::max);
            meter.reach(0.95 * worst.ln() / tolerance.objective.ln());
            if worst <= 0.1 * milestone.0 {
                milestone = (worst, passes);
            }
            // With few rows Newton's method is cheap, and there is less reason to wait.
            let is_slow = passes > milestone.1 + patience.min(5.0 + all.len() as f64 / 4.0);
            let is_late = context.out_of_time();
            for (lane, solution) in solutions.iter_mut().enumerate() {
                if solution.is_some() {
                    continue;
                }
                let (gap, objective) = (shares[lane], objectives[lane]);
                let (mut goal, mut score_tolerance) =
                    (tolerance.objective * objective, ScoreTolerance::ANY);
                if tolerance.scores.is_finite() {
                    let scores = self.scores.iter().map(|scores| scores[lane]);
                    let dual = tally.dual_size[lane] / all.len() as f64;
                    score_tolerance = ScoreTolerance::of(
                        problems[lane].0,
                        scores.clone(),
                        dual,
                        tolerance.scores,
                    );
                    let proving = score_tolerance.proving_gap(
                        self.space,
                        self.loss,
                        length,
                        tally.curvature[lane],
                    );
                    let seen = (gaps[lane], tally.violation[lane]);
                    goal = goal.min(stoppings[lane].goal(scores, seen, score_tolerance, proving));
                }
                aims[lane] = (0.003 * worst * objective).max(goal);
                let stop = match () {
                    _ if gaps[lane] <= goal => score_tolerance.stop(),
                    _ if is_late => Stop::TimeLimit,
                    _ if is_slow => Stop::IterationLimit,
                    _ => continue,
                };
                (aims[lane], self.is_open[lane]) = (f64::INFINITY, false);
                let convergence = Convergence { stop, gap, iterations: epochs, objective };
                *solution = Some(self.solution(lane, convergence));
            }
            if solutions.iter().all(Option::is_some) {
                return Ok(solutions.into_iter().flatten().collect());
            }
        }
    }

    /// Rows that are nearly alike pass their duals back and forth in many small steps. Those few
    /// are visited again, for a part of the price of a pass over the `active` rows.
    fn revisit(
        &mut self,
        active: usize,
        margins: [f64; N],
        random: &mut Random,
        context: Context,
    ) -> Result<()> {
        let mut rows = std::mem::take(&mut self.worst_rows);
        for _ in 0..(active / 4 / rows.len().max(1)).min(MOST_REVISITS) {
            random.shuffle(&mut rows);
            self.pass(&mut rows, true, margins, context)?;
        }
        Ok(())
    }

    /// Visits `rows`, and keeps those that are not `margins` inside a bound in every lane.
    fn pass(
        &mut self,
        rows: &mut Vec<u32>,
        moves: bool,
        margins: [f64; N],
        context: Context,
    ) -> Result<Tally<N>> {
        let (mut tally, mut kept) = (Tally::ZERO, Vec::with_capacity(rows.len()));
        self.worst_rows.clear();
        let stretch = (2e6 / self.space.design.row_cost) as usize + 1;
        for rows in rows.chunks(stretch) {
            context.check()?;
            visit_rows(Visit { state: self, moves, margins, tally: &mut tally }, rows, &mut kept);
        }
        *rows = kept;
        Ok(tally)
    }

    /// Each lane's objective and duality gap, from a pass that moved nothing.
    fn certified(&self, tally: &Tally<N>) -> ([f64; N], [f64; N]) {
        let (mut objectives, mut gaps) = (tally.loss, tally.gap);
        for weights in self.weights.as_chunks::<N>().0 {
            (0..N).for_each(|k| objectives[k] += 0.5 * weights[k] * weights[k]);
        }
        for lane in 0..N {
            let excess = self.dual_sums[lane].abs();
            match self.space.intercept {
                Intercept::Free if self.loss == Loss::Absolute => {
                    let sizes = tally.dual_size[lane];
                    // Scaling one side's duals down by the excess would balance them.
                    gaps[lane] += 2.0 * excess * objectives[lane] / sizes.max(f64::MIN_POSITIVE);
                }
                Intercept::Free => {
                    let own = unbalanced_gap(0.0, excess, self.space.radius, tally.curvature[lane]);
                    gaps[lane] = (gaps[lane].max(0.0).sqrt() + own.sqrt()).powi(2);
                }
                _ => objectives[lane] += 0.5 * self.intercepts[lane].powi(2),
            }
        }
        (objectives, gaps)
    }

    fn solution(&self, lane: usize, convergence: Convergence) -> Solution {
        let weights = self.weights.iter().skip(lane).step_by(N).chain([&self.intercepts[lane]]);
        let duals = self.entries.iter().map(|entry| entry.duals[lane]).collect();
        Solution { weights: weights.copied().collect(), duals, convergence }
    }
}

struct Visit<'a, 'b, const N: usize> {
    state: &'a mut State<'b, N>,
    moves: bool,
    margins: [f64; N],
    tally: &'a mut Tally<N>,
}

/// Lets `dispatch!`, which takes no constant parameters, serve both lane counts.
trait Visitor {
    fn visit<S: Simd>(self, rows: &[u32], kept: &mut Vec<u32>);
}

dispatch! {
    fn visit_rows<S, V: Visitor>(visitor: V, rows: &[u32], kept: &mut Vec<u32>) {
        visitor.visit::<S>(rows, kept);
    }
}

impl<const N: usize> Visitor for Visit<'_, '_, N> {
    #[inline(always)]
    fn visit<S: Simd>(self, rows: &[u32], kept: &mut Vec<u32>) {
        let Self { state, moves, margins, tally } = self;
        let (loss, epsilon, weights) = (state.loss, state.epsilon, &mut *state.weights);
        for batch in rows.chunks(BATCH) {
            let features = state.matrix.rows_at(batch);
            for (&row, &features) in batch.iter().zip(&features) {
                std::hint::black_box((touch(features), state.entries[row as usize].squared_length));
            }
            for (&row, features) in batch.iter().zip(features) {
                let entry = &mut state.entries[row as usize];
                let scores = lane_scores::<S, N>(features, weights);
                let residuals: [f64; N] =
                    from_fn(|k| entry.terms[k].target - scores[k] - state.intercepts[k]);
                if !moves {
                    state.scores[row as usize] = from_fn(|k| scores[k] + state.intercepts[k]);
                    (0..N).for_each(|k| tally.dual_size[k] += entry.duals[k].abs());
                }
                let (changes, is_active) = match loss {
                    Loss::Logistic => (logistic_step(entry, residuals, moves, tally), [true; N]),
                    _ => piecewise_step(entry, loss, epsilon, residuals, margins, tally),
                };
                if (0..N).any(|k| is_active[k] & state.is_open[k]) {
                    kept.push(row);
                }
                let is_large = |k: usize| changes[k].abs() * entry.squared_length > margins[k];
                if loss != Loss::Logistic && (0..N).any(|k| is_large(k) & state.is_open[k]) {
                    state.worst_rows.push(row);
                }
                if moves && changes != [0.0; N] {
                    add_to_lanes::<S, N>(weights, changes, features);
                    for (k, change) in changes.into_iter().enumerate() {
                        entry.duals[k] += change;
                        if loss != Loss::Squared {
                            let Term { lower, upper, .. } = entry.terms[k];
                            entry.duals[k] = snapped(entry.duals[k], lower, upper);
                        }
                        state.dual_sums[k] += change;
                        state.intercepts[k] += state.reach * change;
                    }
                }
            }
        }
    }
}

/// A dual that rounding left beside or beyond a bound, on that bound.
#[inline(always)]
fn snapped(dual: f64, lower: f64, upper: f64) -> f64 {
    const NEARLY: f64 = 1.0 - 2.0 * f64::EPSILON;
    let dual = if dual >= NEARLY * upper { upper } else { dual };
    if dual <= NEARLY * lower { lower } else { dual }
}

/// Reads the ends of a row, to start it on its way from memory.
#[inline(always)]
fn touch(row: Row) -> u64 {
    match row {
        Row::Sparse([first, .., last], [x, .., y]) => {
            u64::from(first ^ last) ^ x.to_bits() ^ y.to_bits()
        }
        _ => 0,
    }
}

#[inline(always)]
fn lane_scores<S: Simd, const N: usize>(row: Row, weights: &[f64]) -> [f64; N] {
    if N == 1 {
        return [row_dot::<S>(row, weights); N];
    }
    let (mut sums, weights) = ([0.0; N], weights.as_chunks::<N>().0);
    row.for_each(|column, x| sums = from_fn(|k| sums[k] + x * weights[column][k]));
    sums
}

#[inline(always)]
fn add_to_lanes<S: Simd, const N: usize>(weights: &mut [f64], factors: [f64; N], row: Row) {
    if N == 1 {
        return add_row::<S>(weights, factors[0], row);
    }
    let weights = weights.as_chunks_mut::<N>().0;
    row.for_each(|column, x| weights[column] = from_fn(|k| weights[column][k] + x * factors[k]));
}

/// The best change of each lane's dual, and whether it may still want one later.
#[inline(always)]
fn piecewise_step<const N: usize>(
    entry: &Entry<N>,
    loss: Loss,
    epsilon: f64,
    residuals: [f64; N],
    margins: [f64; N],
    tally: &mut Tally<N>,
) -> ([f64; N], [bool; N]) {
    let (length, mut changes, mut is_active) = (entry.squared_length, [0.0; N], [false; N]);
    for k in 0..N {
        let (term, dual, residual) = (entry.terms[k], entry.duals[k], residuals[k]);
        let best = |residual: f64| {
            let pushed = soft_threshold(dual * length + residual, epsilon);
            let twice = 2.0 * term.cost(pushed);
            match loss {
                Loss::Absolute => clipped(pushed / length, term.lower, term.upper),
                _ => pushed * twice / (twice * length + 1.0),
            }
        };
        changes[k] = best(residual) - dual;
        is_active[k] = best(residual - margins[k]) != dual || best(residual + margins[k]) != dual;
        tally.loss[k] += term.value(loss, epsilon, residual);
        tally.gap[k] += term.gap(loss, epsilon, residual, dual);
        tally.curvature[k] += if dual == 0.0 { 0.0 } else { 2.0 * term.cost(dual) };
        tally.violation[k] = clipped(changes[k].abs() * length, tally.violation[k], f64::MAX);
    }
    (changes, is_active)
}

/// Moves each dual towards the one that its residual asks for, as far as is sure to pay.
#[inline(always)]
fn logistic_step<const N: usize>(
    entry: &Entry<N>,
    residuals: [f64; N],
    estimates: bool,
    tally: &mut Tally<N>,
) -> [f64; N] {
    from_fn(|k| {
        let (term, dual, residual) = (entry.terms[k], entry.duals[k], residuals[k]);
        let (signed, cost) = (term.upper + term.lower, term.upper - term.lower);
        let wrong = if signed > 0.0 { residual } else { -residual };
        let (share, wanted) = (dual / signed, 1.0 / (1.0 + (-wrong).exp()));
        let nearest_half = clipped(0.5, share.min(wanted), share.max(wanted));
        let curvature = (nearest_half * (1.0 - nearest_half)).max(1e-300);
        // A lower bound, which keeps its digits where the gap itself is lost in rounding.
        let least_gap = 0.5 * cost * (wanted - share).powi(2) / curvature;
        if estimates {
            tally.gap[k] += least_gap;
        } else {
            let value = term.value(Loss::Logistic, 0.0, residual);
            let gap = value - dual * residual + term.conjugate(Loss::Logistic, 0.0, dual);
            tally.loss[k] += value;
            tally.gap[k] += gap.max(least_gap);
            tally.curvature[k] += cost * share * (1.0 - share);
        }
        signed * (wanted - share) / (1.0 + entry.squared_length * cost * curvature)
    })
}
