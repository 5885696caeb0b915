//! One answer where a free intercept has many: under the absolute loss, and among many classes.

use super::coordinate::Solution;
use super::loss::Loss;
use super::problem::{Intercept, Problem};
use crate::{Context, Result};

/// Sums of costs this close are a tie.
pub const TIE: f64 = 1e-12;

/// The duals, each moved to zero or to a bound, if that moves some but no more than `share` of
/// their size in all.
pub fn nearby_corner(duals: &[f64], lower: &[f64], upper: &[f64], share: f64) -> Option<Vec<f64>> {
    let nearest = |((&dual, &lower), &upper): ((&f64, &f64), &f64)| {
        let bound = if dual > 0.0 { upper } else { lower };
        if dual.abs() > (bound - dual).abs() { bound } else { 0.0 }
    };
    let corner = duals.iter().zip(lower).zip(upper).map(nearest);
    let distance: f64 = corner.clone().zip(duals).map(|(a, b)| (a - b).abs()).sum();
    let size: f64 = duals.iter().map(|dual| dual.abs()).sum();
    (distance > 0.0 && distance <= share * size).then(|| corner.collect())
}

/// Moves the intercept to the middle of those that are best for the weights, as the kernel solver
/// does, so that it depends neither on the start nor on the solver.
pub fn settle(problem: &Problem, solution: &mut Solution, context: Context) -> Result<()> {
    let (terms, size) = (&problem.terms, problem.space.size());
    if terms.outputs > 1 && problem.space.intercept == Intercept::Free {
        let sum: f64 = solution.weights.chunks(size).map(|own| own[size - 1]).sum();
        solution
            .weights
            .chunks_mut(size)
            .for_each(|own| own[size - 1] -= sum / terms.outputs as f64);
    }
    if terms.loss != Loss::Absolute || problem.space.intercept != Intercept::Free {
        return Ok(());
    }
    let residuals = problem.point_at(solution.weights.clone(), context.part(0.0))?.residuals;
    // The shifts of the intercept at which the loss's slope rises, and by how much.
    let mut kinks = Vec::with_capacity(residuals.len());
    for (row, residual) in residuals.iter().enumerate() {
        let sides = [(-terms.epsilon, terms.upper[row]), (terms.epsilon, -terms.lower[row])];
        let costly = sides.into_iter().filter(|side| side.1 > 0.0);
        kinks.extend(costly.map(|(offset, cost)| (residual + offset, cost)));
    }
    let descent: f64 = terms.upper.iter().sum();
    let [low, high] = [1.0 - TIE, 1.0 + TIE].map(|share| reaching(&mut kinks, share * descent));
    let shift = low + (high - low) / 2.0;
    let loss = |shift: f64| -> f64 {
        let of_row =
            |row: usize| terms.term(row).value(terms.loss, terms.epsilon, residuals[row] - shift);
        (0..residuals.len()).map(of_row).sum()
    };
    solution.weights[size - 1] += shift;
    let objective = &mut solution.convergence.objective;
    *objective = (*objective + (loss(shift) - loss(0.0))).max(0.0);
    Ok(())
}

/// The least place at which the amounts up to it reach `wanted`.
fn reaching(mut kinks: &mut [(f64, f64)], mut wanted: f64) -> f64 {
    loop {
        let middle = kinks.len() / 2;
        let (below, &mut (place, amount), above) =
            kinks.select_nth_unstable_by(middle, |a, b| a.0.total_cmp(&b.0));
        let before: f64 = below.iter().map(|kink| kink.1).sum();
        if before >= wanted && !below.is_empty() {
            kinks = below;
        } else if before + amount < wanted && !above.is_empty() {
            (kinks, wanted) = (above, wanted - before - amount);
        } else {
            return place;
        }
    }
}
