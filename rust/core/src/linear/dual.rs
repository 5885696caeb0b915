//! The kernel solver's problem for the linear kernel, solved without any kernel values: it is the
//! dual of the absolute loss, whose solvers run until the duals meet the KKT conditions.

use super::coordinate::{self, Solution};
use super::design::Design;
use super::fit::{Start, finish, wide_matrix};
use super::intercept::{TIE, nearby_corner};
use super::loss::{Loss, Term, Terms, clipped};
use super::newton;
use super::problem::{Intercept, Penalty, Problem, Space};
use super::stopping::Tolerance;
use crate::storage::Matrix;
use crate::{Context, Convergence, Result, Stop, ensure};

/// Minimise ½βᵀXXᵀβ − targetᵀβ + ε‖β‖₁ with lower ≤ β ≤ upper, where every box holds zero.
#[derive(Clone, Copy)]
pub struct Dual<'a> {
    pub target: &'a [f64],
    pub lower: &'a [f64],
    pub upper: &'a [f64],
    pub epsilon: f64,
    /// Whether Σβ = 0, which gives the model an intercept.
    pub balanced: bool,
    /// A bound on the largest KKT violation.
    pub tolerance: f64,
}

/// The solution's duals are β. Its gap is the largest KKT violation, and its objective minus the
/// one above.
pub fn solve_dual(matrix: &Matrix, dual: Dual, start: Start, context: Context) -> Result<Solution> {
    let Dual { target, lower, upper, .. } = dual;
    let count = matrix.len();
    let fits = [target.len(), lower.len(), upper.len()] == [count; 3]
        && [0, count].contains(&start.duals.len())
        && [0, matrix.width() + 1].contains(&start.weights.len());
    ensure!(fits && count > 0, "the problem does not fit {count} rows");
    ensure!((0..count).all(|row| lower[row] <= 0.0 && 0.0 <= upper[row]), "a box must hold zero");
    let term = |row: usize| Term { target: target[row], lower: lower[row], upper: upper[row] };
    let terms = Terms::new(Loss::Absolute, dual.epsilon, 1, (0..count).map(term));

    let design = Design::stored(matrix.clone());
    let shifted = if dual.balanced { design.shifted(context)? } else { None };
    let design = shifted.as_ref().map_or(&design, |shifted| &shifted.design);
    let intercept = if dual.balanced { Intercept::Free } else { Intercept::Absent };
    let space = Space { design, penalty: Penalty::L2, intercept, radius: design.radius(context)? };
    let context = context.without_cutoff();
    let mut weights = start.weights.to_vec();
    shifted.iter().for_each(|shifted| shifted.convert(&mut weights, 1.0));
    let within = |(row, &dual): (usize, &f64)| clipped(dual, lower[row], upper[row]);
    let mut duals: Vec<f64> = start.duals.iter().enumerate().map(within).collect();
    if duals.iter().all(|&dual| dual == 0.0) {
        duals.clear();
    }
    let problem = Problem::new(space, terms);
    if weights.is_empty() && !duals.is_empty() {
        weights = certified(&problem, &duals, context.part(0.0))?.0;
    }
    let mut solution = tighten(problem, weights, duals, dual.tolerance, context)?;
    shifted.iter().for_each(|shifted| shifted.convert(&mut solution.weights, -1.0));
    Ok(solution)
}

/// Solves to smaller and smaller duality gaps, until the violation is within `tolerance`.
fn tighten(
    mut problem: Problem,
    mut weights: Vec<f64>,
    mut duals: Vec<f64>,
    tolerance: f64,
    context: Context,
) -> Result<Solution> {
    let space = problem.space;
    let (mut share, mut iterations) = (0.8, 0);
    let mut point = None;
    let to = |objective: f64| Tolerance { objective, scores: f64::INFINITY };
    let mut gap = 0.03 * tolerance.min(0.01);
    loop {
        let (part, start) = (context.part(share), Start { weights: &weights, duals: &duals });
        let mut solution = match (wide_matrix(space), &mut point) {
            (Some(matrix), None) => {
                let descended =
                    coordinate::descend(matrix, &problem, start, to(gap), part.part(0.7))?;
                let is_slow = descended.convergence.stop == Stop::IterationLimit;
                let solution = finish(&mut problem, descended, to(gap), part.part(0.3))?;
                if is_slow {
                    problem.terms.centre.clone_from(&solution.duals);
                    point = Some(problem.point_at(solution.weights.clone(), context.part(0.0))?);
                }
                solution
            }
            (_, point) => {
                let point = match point {
                    Some(point) => point,
                    None => point.insert(newton::first_point(&mut problem, start, part)?),
                };
                // Newton's last digits are cheap, and they make the primal objective right too.
                gap = gap.min(1e-9);
                let convergence = newton::minimise(&mut problem, point, to(gap), part)?;
                Solution { weights: point.weights.clone(), duals: point.duals.clone(), convergence }
            }
        };
        iterations += solution.convergence.iterations;
        let violation;
        (weights, violation) = feasible(&problem, &mut solution.duals, tolerance, context)?;
        let stop = match solution.convergence.stop {
            _ if violation <= tolerance => Stop::Converged,
            Stop::Converged if gap > 0.0 => {
                gap *= (0.1 * tolerance / violation).max(1e-4);
                (duals, share, gap) =
                    (solution.duals, 0.15 * share, if gap < 1e-15 { 0.0 } else { gap });
                continue;
            }
            Stop::Converged => Stop::Precision,
            stop => stop,
        };
        let objective = problem.terms.dual_value(&solution.duals, 1.0, context)?
            - 0.5 * space.penalty_product(&weights, &weights);

        let convergence = Convergence { stop, gap: violation, iterations, objective };
        return Ok(Solution { weights, duals: solution.duals, convergence });
    }
}

/// Balances the duals, and certifies them. They go to a corner of their box if that serves, since
/// one that is barely free would pin the intercept to one end of its interval.
fn feasible(
    problem: &Problem,
    duals: &mut Vec<f64>,
    tolerance: f64,
    context: Context,
) -> Result<(Vec<f64>, f64)> {
    let (terms, context) = (&problem.terms, context.part(0.0));
    if problem.space.intercept == Intercept::Free {
        if let Some(corner) = nearby_corner(duals, &terms.lower, &terms.upper, 1e-4)
            && corner.iter().sum::<f64>().abs()
                <= TIE * corner.iter().map(|it| it.abs()).sum::<f64>()
            && let found = certified(problem, &corner, context)?
            && found.1 <= tolerance
        {
            *duals = corner;
            return Ok(found);
        }
        balance(terms, duals);
    }
    certified(problem, duals, context)
}

/// Makes the duals sum to zero, leaving those on a bound alone if the others have room.
fn balance(terms: &Terms, duals: &mut [f64]) {
    let excess: f64 = duals.iter().sum();
    let room = |row: usize, dual: f64| (terms.term(row).cost(dual) - dual.abs()).min(dual.abs());
    let all_room: f64 = duals.iter().enumerate().map(|(row, &dual)| room(row, dual)).sum();
    let heavier: f64 = duals.iter().filter(|&&dual| dual * excess > 0.0).sum();
    if all_room > excess.abs() {
        duals
            .iter_mut()
            .enumerate()
            .for_each(|(row, dual)| *dual -= excess * room(row, *dual) / all_room);
    } else if excess.abs() > 1e-12 * heavier.abs() {
        duals
            .iter_mut()
            .filter(|dual| **dual * excess > 0.0)
            .for_each(|dual| *dual *= 1.0 - excess / heavier);
    }
}

/// The weights and intercept that the duals stand for, and their largest KKT violation.
fn certified(problem: &Problem, duals: &[f64], context: Context) -> Result<(Vec<f64>, f64)> {
    let (space, terms) = (problem.space, &problem.terms);
    let mut weights = space.sums(&problem.rows, 1, duals, context)?;
    weights[space.size() - 1] = 0.0;
    let scores = space.scores(&problem.rows, &weights, context)?;
    // An intercept must be at least `floor` and at most `ceiling`.
    let (mut floor, mut ceiling) = (f64::NEG_INFINITY, f64::INFINITY);
    let (mut free_sum, mut free_count) = (0.0, 0.0);
    for (row, (&dual, score)) in duals.iter().zip(scores).enumerate() {
        let Term { target, lower, upper } = terms.term(row);
        let beyond =
            |is_above: bool| target - score + if is_above { -terms.epsilon } else { terms.epsilon };
        if dual < upper {
            floor = floor.max(beyond(dual >= 0.0));
        }
        if dual > lower {
            ceiling = ceiling.min(beyond(dual > 0.0));
        }
        if lower < dual && dual < upper && dual != 0.0 {
            (free_sum, free_count) = (free_sum + beyond(dual > 0.0), free_count + 1.0);
        }
    }
    if space.intercept != Intercept::Free {
        return Ok((weights, floor.max(-ceiling).max(0.0)));
    }
    weights[space.size() - 1] = match (floor.is_finite(), ceiling.is_finite()) {
        _ if free_count > 0.0 => free_sum / free_count,
        (true, true) => (floor + ceiling) / 2.0,
        (true, false) => floor,
        (false, _) => ceiling,
    };
    Ok((weights, (floor - ceiling).max(0.0)))
}
