//! Minimises ½‖Σᵢ βᵢxᵢ‖² + Σᵢ conjugateᵢ(βᵢ), the dual of a loss under the L2 penalty, by coordinate
//! descent with shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008). It suits wide data.
//!
//! The intercept is the weight of a short feature, whose penalty is re-centred after every pass.

use super::fit::Start;
use super::loss::{Loss, Term, clipped, soft_threshold};
use super::problem::{Intercept, Problem, ensure_finite, unbalanced_gap};
use super::stopping::{DescentStopping, ScoreTolerance, Tolerance};
use crate::linalg::{add_row, row_dot};
use crate::simd::prefetch;
use crate::storage::{Matrix, Row};
use crate::{Context, Convergence, Random, Result, Stop, dispatch};

/// A row is fetched from memory this many visits before its own.
const AHEAD: usize = 3;
const MOST_REVISITS: usize = 20;

pub struct Solution {
    pub weights: Vec<f64>,
    pub duals: Vec<f64>,
    /// An iteration limit means that progress is too slow, and Newton's method should go on.
    pub convergence: Convergence,
}

/// Solves a problem on the rows of `matrix`.
pub fn descend(
    matrix: &Matrix,
    problem: &Problem,
    start: Start,
    tolerance: Tolerance,
    context: Context,
) -> Result<Solution> {
    let mut state = State::new(matrix, problem, context)?;
    if !start.weights.is_empty() {
        state.warm(start, context.part(0.0))?;
    }
    state.run(tolerance, context)
}

/// All that a visit needs of a row, kept together for the cache.
struct Entry<'a> {
    features: Row<'a>,
    term: Term,
    dual: f64,
    squared_length: f64,
}

/// Sums over the rows of a pass.
#[derive(Default)]
struct Tally {
    loss: f64,
    gap: f64,
    curvature: f64,
    violation: f64,
    dual_size: f64,
}

struct State<'a> {
    problem: &'a Problem<'a>,
    entries: Vec<Entry<'a>>,
    /// The rows of the last pass whose violation was among the largest.
    worst_rows: Vec<u32>,
    weights: Vec<f64>,
    intercept: f64,
    dual_sum: f64,
    /// The square of the intercept's feature.
    reach: f64,
    /// A row whose residual is this far from moving its dual off a bound is set aside.
    margin: f64,
    /// Of the longest row.
    length: f64,
}

impl<'a> State<'a> {
    fn new(matrix: &'a Matrix, problem: &'a Problem<'a>, context: Context) -> Result<Self> {
        let (space, terms, origin) = (problem.space, &problem.terms, problem.origin(context)?);
        let unit = if terms.loss == Loss::Absolute { problem.score_unit(&origin) } else { 1.0 };
        // Large enough that the duals can move the intercept, and no larger: it slows the rows.
        let enough = (0.03 * space.radius.powi(2)).max(10.0 * unit / terms.costs().sum::<f64>());
        let reach = match space.intercept {
            Intercept::Free => enough.max(1e-100),
            Intercept::Penalized if terms.loss != Loss::Logistic => enough.min(1.0),
            _ => space.bias(),
        };
        let squares = space.design.squared_lengths(context.part(0.0))?;
        let entry = |(row, features): (usize, Row<'a>)| Entry {
            features,
            term: terms.term(row),
            dual: 0.0,
            squared_length: (squares[row] + reach).max(1e-300),
        };
        let longest = space.design.longest(context)?;
        Ok(Self {
            problem,
            entries: matrix.rows().enumerate().map(entry).collect(),
            worst_rows: Vec::new(),
            intercept: origin.weights[space.size() - 1],
            weights: origin.weights,
            dual_sum: 0.0,
            reach,
            margin: f64::INFINITY,
            length: longest.max((1e-15 * reach).sqrt()),
        })
    }

    /// Starts from the best of some multiples of the duals that `start` has or implies.
    fn warm(&mut self, start: Start, context: Context) -> Result<()> {
        let (problem, space) = (self.problem, self.problem.space);
        let last = space.size() - 1;
        let duals = match start.duals {
            [] => &problem.point_at(start.weights.to_vec(), context)?.duals,
            duals => duals,
        };
        let sums = space.sums(&problem.rows, 1, duals, context)?;
        let squares = space.penalty_product(&sums, &sums);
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
            self.weights = sums.iter().map(|sum| scale * sum).collect();
            self.entries.iter_mut().zip(duals).for_each(|(entry, dual)| entry.dual = scale * dual);
            self.dual_sum = scale * sums[last];
            self.intercept = if is_free { start.weights[last] } else { self.dual_sum };
        }
        Ok(())
    }

    fn run(mut self, tolerance: Tolerance, context: Context) -> Result<Solution> {
        let (problem, space, loss) = (self.problem, self.problem.space, self.problem.terms.loss);
        let (mut meter, context) = (context.meter(), context.part(0.0));
        let (count, mut random) = (self.entries.len() as f64, Random::new(2));
        // Passes that may go by without the gap falling tenfold.
        let patience: f64 = if loss == Loss::Absolute { 150.0 } else { 25.0 };
        let (mut epochs, mut passes, mut milestone) = (0, 0.0, (f64::INFINITY, 0.0));
        let mut active = problem.rows.clone();
        // An early survey pays only where it sets rows aside, or the start may be good enough.
        let is_cold = loss == Loss::Logistic && self.entries.iter().all(|entry| entry.dual == 0.0);
        let mut aim =
            if is_cold { 1e-4 * problem.terms.costs().sum::<f64>() } else { f64::INFINITY };
        let mut stopping = DescentStopping::default();
        loop {
            let (started, mut last_gap) = (passes, 0.0);
            while passes < started + 10.0 && !context.out_of_time() {
                random.shuffle(&mut active);
                passes += (active.len() as f64 / count).max(0.01);
                epochs += 1;
                let tally = self.pass(&mut active, context)?;
                self.intercept += self.reach * (self.dual_sum - space.ridges().1 * self.intercept);
                self.margin = 0.2 * tally.violation;
                // The tally lags a pass behind, so the gap is lower by as much again as it fell.
                if tally.gap * (1.2 * tally.gap / last_gap).min(1.0) <= aim {
                    break;
                }
                last_gap = tally.gap;
                self.revisit(active.len(), &mut random, context)?;
            }
            self.weights[space.size() - 1] = self.intercept;
            let scores = space.scores(&problem.rows, &self.weights, context)?;
            let tally = self.survey(&scores, &mut active);
            let (objective, gap) = self.certified(&tally);
            ensure_finite(objective)?;
            let share = if gap > 0.0 { (gap / objective).min(1.0) } else { 0.0 };
            meter.reach(0.95 * share.ln() / tolerance.objective.ln());
            if share <= 0.1 * milestone.0 {
                milestone = (share, passes);
            }
            let (mut goal, mut near) = (tolerance.objective * objective, ScoreTolerance::ANY);
            if tolerance.scores.is_finite() {
                let scores = scores.iter().copied();
                near = ScoreTolerance::of(
                    problem,
                    scores.clone(),
                    tally.dual_size / count,
                    tolerance.scores,
                );
                let proving = near.proving_gap(space, loss, self.length, tally.curvature);
                goal = goal.min(stopping.goal(scores, (gap, tally.violation), near, proving));
            }
            aim = (0.003 * share * objective).max(goal);
            let stop = match () {
                _ if gap <= goal => near.stop(),
                _ if context.out_of_time() => Stop::TimeLimit,
                // With few rows Newton's method is cheap, and there is less reason to wait.
                _ if passes > milestone.1 + patience.min(5.0 + count / 4.0) => Stop::IterationLimit,
                _ => continue,
            };
            let convergence = Convergence { stop, gap: share, iterations: epochs, objective };
            let duals = self.entries.iter().map(|entry| entry.dual).collect();
            return Ok(Solution { weights: self.weights, duals, convergence });
        }
    }

    /// Rows that are nearly alike pass their duals back and forth in many small steps. Those few
    /// are visited again, for a part of the price of a pass over the `active` rows.
    fn revisit(&mut self, active: usize, random: &mut Random, context: Context) -> Result<()> {
        let mut rows = std::mem::take(&mut self.worst_rows);
        for _ in 0..(active / 4 / rows.len().max(1)).min(MOST_REVISITS) {
            random.shuffle(&mut rows);
            self.pass(&mut rows, context)?;
        }
        Ok(())
    }

    /// Moves the duals of `rows`, and keeps those that may move again. Tallies an estimate of the
    /// gap, and the violation.
    fn pass(&mut self, rows: &mut Vec<u32>, context: Context) -> Result<Tally> {
        let (mut tally, mut kept) = (Tally::default(), Vec::with_capacity(rows.len()));
        self.worst_rows.clear();
        for rows in rows.chunks((2e6 / self.problem.space.design.row_cost) as usize + 1) {
            context.check()?;
            visit(self, rows, &mut kept, &mut tally);
        }
        *rows = kept;
        Ok(tally)
    }

    /// Tallies all rows at their `scores`, and finds those that may move.
    fn survey(&self, scores: &[f64], active: &mut Vec<u32>) -> Tally {
        let (loss, epsilon) = (self.problem.terms.loss, self.problem.terms.epsilon);
        let mut tally = Tally::default();
        active.clear();
        for (row, (entry, score)) in self.entries.iter().zip(scores).enumerate() {
            let (term, dual, residual) = (entry.term, entry.dual, entry.term.target - score);
            let step = entry.step(loss, epsilon, residual, self.margin);
            let value = term.value(loss, epsilon, residual);
            active.extend(step.is_active.then_some(row as u32));
            tally.loss += value;
            tally.dual_size += dual.abs();
            if loss == Loss::Logistic {
                tally.gap +=
                    step.gap.max(value - dual * residual + term.conjugate(loss, 0.0, dual));
                tally.curvature += dual.abs() * (1.0 - dual / (term.upper + term.lower));
            } else {
                tally.gap += step.gap;
                tally.curvature += if dual == 0.0 { 0.0 } else { 2.0 * term.cost(dual) };
                tally.violation = tally.violation.max(step.violation);
            }
        }
        tally
    }

    /// The objective and the duality gap, from a survey.
    fn certified(&self, tally: &Tally) -> (f64, f64) {
        let space = self.problem.space;
        let objective = tally.loss + space.penalty_product(&self.weights, &self.weights) / 2.0;
        let excess = self.dual_sum.abs();
        let gap = match space.intercept {
            // Scaling one side's duals down by the excess would balance them.
            Intercept::Free if self.problem.terms.loss == Loss::Absolute => {
                tally.gap + 2.0 * excess * objective / tally.dual_size.max(f64::MIN_POSITIVE)
            }
            Intercept::Free => {
                let own = unbalanced_gap(0.0, excess, space.radius, tally.curvature);
                (tally.gap.max(0.0).sqrt() + own.sqrt()).powi(2)
            }
            Intercept::Penalized => tally.gap + 0.5 * (self.intercept - self.dual_sum).powi(2),
            Intercept::Absent => tally.gap,
        };
        (objective, gap)
    }
}

dispatch! {
    fn visit<S>(state: &mut State, rows: &[u32], kept: &mut Vec<u32>, tally: &mut Tally) {
        let State { problem, entries, worst_rows, weights, reach, margin, .. } = state;
        let (loss, epsilon, reach, margin) = (problem.terms.loss, problem.terms.epsilon, *reach, *margin);
        let (entries, weights) = (&mut entries[..], &mut weights[..]);
        for (at, &row) in rows.iter().enumerate() {
            if let Some(&later) = rows.get(at + 2 * AHEAD) {
                prefetch(&entries[later as usize..][..1]);
                match entries[rows[at + AHEAD] as usize].features {
                    Row::Dense(values) => prefetch(values),
                    Row::Sparse(columns, values) => {
                        prefetch(columns);
                        prefetch(values);
                    }
                }
            }
            let entry = &mut entries[row as usize];
            let residual = entry.term.target - state.intercept - row_dot::<S>(entry.features, weights);
            let step = entry.step(loss, epsilon, residual, margin);
            if step.change != 0.0 {
                add_row::<S>(weights, step.change, entry.features);
                entry.dual += step.change;
                if loss != Loss::Squared {
                    entry.dual = snapped(entry.dual, entry.term.lower, entry.term.upper);
                }
                state.dual_sum += step.change;
                state.intercept += reach * step.change;
            }
            tally.gap += step.gap;
            tally.violation = clipped(step.violation, tally.violation, f64::MAX);
            if step.is_active {
                kept.push(row);
            }
            if step.violation > margin {
                worst_rows.push(row);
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

/// What one row's dual should do.
struct Step {
    change: f64,
    /// How far that moves the row's own score; not kept for the logistic loss.
    violation: f64,
    /// The row's part of the duality gap. For the logistic loss it is a lower bound, which keeps
    /// its digits where the gap itself is lost in rounding.
    gap: f64,
    /// Whether the dual would move at a residual within the margin.
    is_active: bool,
}

impl Entry<'_> {
    #[inline(always)]
    fn step(&self, loss: Loss, epsilon: f64, residual: f64, margin: f64) -> Step {
        let Self { term, dual, squared_length: length, .. } = *self;
        if loss == Loss::Logistic {
            // Towards the dual that the residual asks for, as far as is sure to pay.
            let (signed, cost) = (term.upper + term.lower, term.upper - term.lower);
            let (share, wanted) =
                (dual / signed, 1.0 / (1.0 + (-residual * signed.signum()).exp()));
            let nearest_half = clipped(0.5, share.min(wanted), share.max(wanted));
            let curvature = (nearest_half * (1.0 - nearest_half)).max(1e-300);
            let change = signed * (wanted - share) / (1.0 + length * cost * curvature);
            let gap = 0.5 * cost * (wanted - share).powi(2) / curvature;
            return Step { change, violation: 0.0, gap, is_active: true };
        }
        let best = |residual: f64| {
            let pushed = soft_threshold(dual * length + residual, epsilon);
            let twice = 2.0 * term.cost(pushed);
            match loss {
                Loss::Absolute => clipped(pushed / length, term.lower, term.upper),
                _ => pushed * twice / (twice * length + 1.0),
            }
        };
        let change = best(residual) - dual;
        let is_active = (best(residual - margin) != dual) | (best(residual + margin) != dual);
        let gap = term.gap(loss, epsilon, residual, dual);
        Step { change, violation: change.abs() * length, gap, is_active }
    }
}
