//! Sets up the problems of one fit, and picks their solvers.

use super::coordinate::{self, Solution};
use super::design::Design;
use super::loss::{Loss, Term, Terms};
use super::problem::{Intercept, Penalty, Point, Problem, Space};
use super::stopping::Tolerance;
use super::{intercept, lasso, newton};
use crate::linalg::Cholesky;
use crate::memory::require;
use crate::storage::Matrix;
use crate::{Context, Convergence, Result, Stop, ensure};

#[derive(Clone, Copy)]
pub struct Settings {
    pub loss: Loss,
    pub epsilon: f64,
    pub penalty: Penalty,
    pub intercept: Intercept,
    pub tolerance: Tolerance,
    /// Whether to return the duals, which warm-start the next fit better than weights alone.
    pub keeps_duals: bool,
}

#[derive(Clone, Copy)]
pub enum Targets<'a> {
    Values(&'a [f64]),
    /// Whether each row is positive, for one two-class problem after another.
    Positives(&'a [bool]),
    /// Each row's class in one multinomial problem with this many classes.
    Classes(&'a [u32], usize),
}

/// An earlier solution, laid out as in [`Fitted`]. Either part may be empty.
#[derive(Clone, Copy, Default)]
pub struct Start<'a> {
    pub weights: &'a [f64],
    pub duals: &'a [f64],
}

/// Problem by problem; a multinomial fit is one problem.
#[derive(Default)]
pub struct Fitted {
    /// Each output's weights and then its intercept.
    pub weights: Vec<f64>,
    pub duals: Vec<f64>,
    pub convergence: Vec<Convergence>,
}

impl Targets<'_> {
    /// How many problems there are, and how many outputs each has.
    fn shape(self, rows: usize) -> Result<(usize, usize)> {
        let (given, shape) = match self {
            Targets::Values(values) => (values.len(), (1, 1)),
            Targets::Positives(flags) => (flags.len(), ((flags.len() / rows).max(1), 1)),
            Targets::Classes(codes, classes) => {
                let in_range = codes.iter().all(|&code| (code as usize) < classes);
                ensure!(classes > 1 && in_range, "classes must be numbered below {classes}");
                (codes.len(), (1, classes))
            }
        };
        ensure!(given == shape.0 * rows, "{given} targets do not fit {rows} rows");
        Ok(shape)
    }

    fn terms(self, problem: usize, costs: &[f64], settings: Settings) -> Terms {
        let Settings { loss, epsilon, .. } = settings;
        match self {
            Targets::Values(values) => {
                let term = |(&target, &cost): (_, &f64)| Term { target, lower: -cost, upper: cost };
                Terms::new(loss, epsilon, 1, values.iter().zip(costs).map(term))
            }
            Targets::Positives(flags) => {
                let margin = f64::from(loss != Loss::Logistic);
                let term = |(&is_positive, &cost): (&bool, &f64)| {
                    let share = f64::from(is_positive);
                    let target = margin * (2.0 * share - 1.0);
                    Term { target, lower: (share - 1.0) * cost, upper: share * cost }
                };
                Terms::new(loss, 0.0, 1, flags[problem * costs.len()..].iter().zip(costs).map(term))
            }
            Targets::Classes(codes, classes) => {
                let term = |(&code, &upper)| Term { target: f64::from(code), lower: 0.0, upper };
                Terms::new(Loss::Logistic, 0.0, classes, codes.iter().zip(costs).map(term))
            }
        }
    }
}

/// Minimises the penalty plus each row's loss times its cost.
pub fn fit(
    design: &Design,
    targets: Targets,
    costs: &[f64],
    settings: Settings,
    start: Start,
    context: Context,
) -> Result<Fitted> {
    let rows = design.len();
    ensure!(rows > 0 && costs.len() == rows, "{} costs do not fit {rows} rows", costs.len());
    let largest =
        costs.iter().fold(0.0, |largest, &cost| if cost > largest { cost } else { largest });
    ensure!(
        (1e-100..=1e100).contains(&largest),
        "C times the largest row weight must lie between 1e-100 and 1e100, got {largest:e}"
    );
    ensure!(costs.iter().fold(true, |all, &cost| all & (cost > 0.0)), "costs must be positive");
    let (count, outputs) = targets.shape(rows)?;
    let sizes = (outputs * (design.width() + 1), outputs * rows);
    let fits = |values: &[f64], size: usize| values.is_empty() || values.len() == count * size;
    ensure!(fits(start.weights, sizes.0) && fits(start.duals, sizes.1), "the start does not fit");
    let Settings { penalty, intercept, loss, .. } = settings;
    ensure!(penalty == Penalty::L2 || loss != Loss::Absolute, "this loss needs the L2 penalty");

    let shifted = if intercept == Intercept::Free { design.shifted(context)? } else { None };
    let design = shifted.as_ref().map_or(design, |shifted| &shifted.design);
    let mut start_weights = start.weights.to_vec();
    shifted.iter().for_each(|shifted| shifted.convert(&mut start_weights, 1.0));
    let space = Space { design, penalty, intercept, radius: design.radius(context)? };
    start_weights.chunks_mut(space.size()).for_each(|own| own[own.len() - 1] *= space.bias());
    let start_of = |problem: usize| Start {
        weights: start_weights.chunks(sizes.0).nth(problem).unwrap_or_default(),
        duals: start.duals.chunks(sizes.1).nth(problem).unwrap_or_default(),
    };

    // Past the cache, Newton's passes in order and on every thread beat visits at random.
    let is_tall = rows > 2 * design.width() && rows as f64 * design.entries > 4e6;
    let prefers_newton = outputs > 1 || (is_tall && count == 1 && loss != Loss::Absolute);
    let wide = wide_matrix(space).filter(|_| !prefers_newton);
    let bytes = 16 * size_of::<f64>() * (sizes.0 + sizes.1);
    let workers = (context.memory() / bytes).clamp(1, context.threads());
    // Newton's method holds about 14 arrays like the weights, and 8 like the duals.
    let working = 14 * sizes.0 + 8 * (sizes.1 + rows);
    let results = 2 * count * (sizes.0 + usize::from(settings.keeps_duals) * sizes.1);
    let what =
        format_args!("{} scores on {rows} rows of {} features", count * outputs, design.width());
    require(size_of::<f64>() * (workers.min(count) * working + results), what)?;
    // From here on there is always a model to hand in.
    let context = context.without_cutoff();
    let context = context.sized_for(20.0 * (count * outputs * rows) as f64 * design.row_cost);
    let solved = context.map_on(workers, count, |number, context| {
        let mut problem = Problem::new(space, targets.terms(number, costs, settings));
        if number > 0 && start.weights.is_empty() && context.out_of_time() {
            return unsolved(&problem, settings, context);
        }
        let (start, tolerance) = (start_of(number), settings.tolerance);
        let mut solution = match wide {
            Some(matrix) => {
                let descended =
                    coordinate::descend(matrix, &problem, start, tolerance, context.part(0.7))?;
                finish(&mut problem, descended, tolerance, context.part(0.3))?
            }
            None => solve(&mut problem, start, tolerance, context)?,
        };
        intercept::settle(&problem, &mut solution, context)?;
        if !settings.keeps_duals {
            solution.duals = Vec::new();
        }
        Ok(solution)
    })?;
    let mut fitted = Fitted::default();
    for solution in solved {
        fitted.weights.extend(solution.weights);
        fitted.duals.extend(solution.duals);
        fitted.convergence.push(solution.convergence);
    }
    shifted.iter().for_each(|shifted| shifted.convert(&mut fitted.weights, -1.0));
    Ok(fitted)
}

/// The origin, for a problem that the time did not reach. It takes no pass over the features.
fn unsolved(problem: &Problem, settings: Settings, context: Context) -> Result<Solution> {
    let Point { weights, duals, totals, .. } = problem.origin(context)?;
    let duals = if settings.keeps_duals { duals } else { Vec::new() };
    let convergence =
        Convergence { stop: Stop::TimeLimit, gap: 1.0, iterations: 0, objective: totals.loss };
    Ok(Solution { weights, duals, convergence })
}

/// The stored rows, if they have too many features for Newton's method to be the first choice.
pub(super) fn wide_matrix<'a>(space: Space<'a>) -> Option<&'a Matrix> {
    let design = space.design;
    let pass = design.len() as f64 * design.row_cost;
    let is_wide = Cholesky::cost(space.size()) > 2.0 * pass + 2e4;
    design.matrix().filter(|_| is_wide && space.penalty == Penalty::L2)
}

/// Hands a problem on which coordinate descent was too slow to Newton's method.
pub(super) fn finish(
    problem: &mut Problem,
    descended: Solution,
    tolerance: Tolerance,
    context: Context,
) -> Result<Solution> {
    if descended.convergence.stop != Stop::IterationLimit {
        context.advance(1.0);
        return Ok(descended);
    }
    let duals = if descended.convergence.gap < 0.1 { &descended.duals[..] } else { &[] };
    let mut solution =
        solve(problem, Start { weights: &descended.weights, duals }, tolerance, context)?;
    solution.convergence.iterations += descended.convergence.iterations;
    Ok(solution)
}

fn solve(
    problem: &mut Problem,
    start: Start,
    tolerance: Tolerance,
    context: Context,
) -> Result<Solution> {
    if problem.space.penalty == Penalty::L1 {
        return lasso::solve(problem, start.weights, tolerance, context);
    }
    let mut point = newton::first_point(problem, start, context)?;
    let convergence = newton::minimise(problem, &mut point, tolerance, context)?;
    Ok(Solution { weights: point.weights, duals: point.duals, convergence })
}
