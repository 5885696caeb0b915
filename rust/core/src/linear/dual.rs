//! The kernel solver's problem for the linear kernel, solved without any kernel values.

use super::centre::Centred;
use super::coordinate::{self, Solution};
use super::design::Design;
use super::fit::{finish, wide_matrix};
use super::loss::{Loss, Term, Terms};
use super::newton;
use super::problem::{Intercept, Penalty, Problem, Space};
use super::products::inner;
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

pub struct DualSolution {
    pub coefficients: Vec<f64>,
    pub weights: Vec<f64>,
    pub intercept: f64,
    /// Its gap is the largest KKT violation, and its objective the one above.
    pub convergence: Convergence,
}

/// `start` is empty, or coefficients to start from.
pub fn solve_dual(
    matrix: &Matrix,
    dual: Dual,
    start: &[f64],
    context: Context,
) -> Result<DualSolution> {
    let count = matrix.len();
    let lengths = [dual.target.len(), dual.lower.len(), dual.upper.len()];
    ensure!(
        lengths == [count; 3] && [0, count].contains(&start.len()),
        "the problem does not fit {count} rows"
    );
    let holds_zero = |row: usize| dual.lower[row] <= 0.0 && 0.0 <= dual.upper[row];
    ensure!((0..count).all(holds_zero), "every row's box must hold zero");
    let rows: Vec<u32> = (0..count as u32)
        .filter(|&row| dual.lower[row as usize] < dual.upper[row as usize])
        .collect();
    ensure!(!rows.is_empty(), "there are no rows of positive weight");
    let term = |&row: &u32| {
        let row = row as usize;
        Term { target: dual.target[row], lower: dual.lower[row], upper: dual.upper[row] }
    };
    let terms = Terms::new(Loss::Absolute, dual.epsilon, 1, rows.iter().map(term));
    let within = |row: &u32| {
        start.get(*row as usize).map(|dual| dual.clamp(term(row).lower, term(row).upper))
    };
    let start: Vec<f64> = rows.iter().filter_map(within).collect();

    let design = Design::stored(matrix.take(&rows)?);
    let centred = if dual.balanced { Centred::of(&design, context)? } else { None };
    let design = centred.as_ref().map_or(&design, |centred| &centred.design);
    let intercept = if dual.balanced { Intercept::Free } else { Intercept::Absent };
    let space = Space { design, penalty: Penalty::L2, intercept, radius: design.radius(context)? };
    let mut solution = tighten(Problem::new(space, terms), start, dual.tolerance, context)?;
    centred.iter().for_each(|centred| centred.convert(&mut solution.weights, -1.0));

    let mut coefficients = vec![0.0; count];
    rows.iter().zip(solution.duals).for_each(|(&row, dual)| coefficients[row as usize] = dual);
    let intercept = solution.weights.pop().expect("there is an intercept");
    Ok(DualSolution {
        coefficients,
        weights: solution.weights,
        intercept,
        convergence: solution.convergence,
    })
}

/// Solves to smaller and smaller duality gaps, until the violation is within `tolerance`.
fn tighten(
    mut problem: Problem,
    mut duals: Vec<f64>,
    tolerance: f64,
    context: Context,
) -> Result<Solution> {
    let space = problem.space;
    let (mut share, mut iterations) = (0.8, 0);
    let mut point = None;
    let mut gap = 0.03 * tolerance.min(0.01);
    loop {
        let part = context.part(share);
        let mut solution = match (wide_matrix(space), &mut point) {
            (Some(matrix), None) => {
                let lane = [(&problem.terms, &duals[..])];
                let descended =
                    coordinate::descend(space, matrix, &lane, gap, part.part(0.7))?.remove(0);
                let is_slow = descended.convergence.stop == Stop::IterationLimit;
                let solution = finish(&mut problem, descended, gap, part.part(0.3))?;
                if is_slow {
                    problem.terms.centre.clone_from(&solution.duals);
                    point = Some(problem.point_at(solution.weights.clone(), context.part(0.0))?);
                }
                solution
            }
            (_, point) => {
                let point = match point {
                    Some(point) => point,
                    None => point.insert(newton::first_point(&mut problem, None, part)?),
                };
                // Newton's last digits are cheap, and they make the primal objective right too.
                gap = gap.min(1e-9);
                let convergence = newton::minimise(&mut problem, point, gap, part)?;
                Solution { weights: point.weights.clone(), duals: point.duals.clone(), convergence }
            }
        };
        iterations += solution.convergence.iterations;
        if space.intercept == Intercept::Free {
            balance(&problem.terms, &mut solution.duals);
        }
        let (weights, violation) = certified(&problem, &solution.duals, context.part(0.0))?;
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
        let objective = 0.5 * inner(&weights, &space.ridged(&weights))
            - problem.terms.dual_value(&solution.duals, 1.0);
        // Short of the optimum, the duals' sum of rows is far noisier than the solver's weights.
        let weights = if stop == Stop::Converged { weights } else { solution.weights };
        let convergence = Convergence { stop, gap: violation, iterations, objective };
        return Ok(Solution { weights, duals: solution.duals, convergence });
    }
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
