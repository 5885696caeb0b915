//! Tolerances that follow the solution. A violation is in the units of the scores, so it says
//! little until it is small beside them.

use super::formulation::Setting;
use super::solver::Solver;
use crate::{Context, Convergence, Result, Stop, ensure};

/// A margin below this share of the kernel's scale is none.
const LEAST_MARGIN: f64 = 1e-11;
/// A regression's violation, as a share of its fitted values' deviation.
const OF_DEVIATION: f64 = 2e-3;
/// Fitted values that vary by less than this share of their size are constant.
const FLAT: f64 = 1e-10;
/// The most that one round tightens by, since the scale is rough until the next.
const LARGEST_CUT: f64 = 1000.0;

/// The violation that is small beside a regression's fitted values.
pub fn for_fitted_values(fitted: impl Iterator<Item = f64> + Clone) -> f64 {
    let (mean, deviation) = mean_and_deviation(fitted);
    (OF_DEVIATION * deviation).max(FLAT * mean.abs())
}

/// The same for a one-class machine, whose scores may be on any scale, as a share of `tol`.
fn for_region(solver: &Solver) -> Result<f64> {
    let (state, total) = (&solver.state, solver.problem.sums[0]);
    let mean = |values: &[f64]| -> f64 {
        state.beta.iter().zip(values).map(|(beta, value)| beta / total * value).sum()
    };
    // What the support rows score above a row that is like none of them.
    let height = mean(&state.gradient).abs();
    ensure!(
        height > LEAST_MARGIN * typical_diagonal(solver) * total,
        "OneClassSVM: the rows surround the origin of the kernel's space, as centred rows do \
         under Linear(), so the best weights are zero and no row would be flagged; use \
         kernel=Gaussian()"
    );
    // Under a narrow kernel every row lies on the boundary, and the scores have no deviation.
    let scatter = total * mean(&state.diagonal) - height;
    Ok(height.min(mean_and_deviation(sums(solver)).1.max(0.1 * scatter)))
}

/// Solves on until the violation is small beside the scores of a one-class machine or a
/// regression. Returns the tolerance that was met.
pub fn to_scores(
    solver: &mut Solver,
    is_region: bool,
    asked: f64,
    convergence: &mut Convergence,
    context: Context,
) -> Result<f64> {
    let mut tolerance = asked;
    while !matches!(convergence.stop, Stop::TimeLimit | Stop::IterationLimit) {
        let wanted = match is_region {
            true => asked * for_region(solver)?,
            false => for_fitted_values(sums(solver).map(|sum| sum + solver.intercept())),
        };
        let wanted = wanted.max(1000.0 * solver.noise());
        if tolerance <= wanted || convergence.stop != Stop::Converged {
            break;
        }
        tolerance = (0.8 * wanted).max(tolerance / LARGEST_CUT);
        *convergence = solver.solve(tolerance, context)?;
    }
    Ok(tolerance)
}

/// Kβ, for each variable.
fn sums(solver: &Solver) -> impl Iterator<Item = f64> + Clone {
    solver.problem.target.iter().zip(&solver.state.gradient).map(|(target, it)| target - it)
}

fn mean_and_deviation(values: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    let count = values.clone().count() as f64;
    let mean = values.clone().sum::<f64>() / count;
    (mean, (values.map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt())
}

fn typical_diagonal(solver: &Solver) -> f64 {
    let count = solver.state.len() as f64;
    solver.state.diagonal.iter().map(|value| value.abs() / count).sum()
}

/// A ν-classifier's scores are divided by its margin, and its violation with them. Returns the
/// margin.
pub fn to_margin(
    solver: &mut Solver,
    setting: Setting,
    convergence: &mut Convergence,
    context: Context,
) -> Result<f64> {
    let largest_beta = solver.state.beta.iter().fold(0.0, |most: f64, beta| most.max(beta.abs()));
    let least = (LEAST_MARGIN * typical_diagonal(solver) * largest_beta).max(f64::MIN_POSITIVE);
    let (mut tolerance, mut was_eased) = (setting.tolerance, false);
    loop {
        let [first, second] = solver.intercepts;
        let margin = (second - first) / 2.0;
        let is_tight = tolerance <= setting.tolerance * margin;
        // Large features make a wide margin, which needs less than the tolerance that failed.
        if convergence.stop == Stop::Precision
            && !std::mem::replace(&mut was_eased, true)
            && tolerance < 0.4 * setting.tolerance * margin
        {
            tolerance = 0.8 * setting.tolerance * margin;
            *convergence = solver.solve(tolerance, context)?;
            continue;
        }
        let is_decided =
            is_tight || convergence.stop != Stop::Converged || margin.max(0.0) + tolerance < least;
        if is_decided {
            let was_cut = matches!(convergence.stop, Stop::TimeLimit | Stop::IterationLimit);
            ensure!(
                margin > least || was_cut,
                "NuSVM: nu={} is too small for classes that overlap this much, so the best margin \
                 is zero; raise nu, or choose a more flexible kernel",
                setting.nu
            );
            let margin = if margin > least { margin } else { 1.0 };
            if !is_tight && convergence.stop == Stop::Converged {
                convergence.stop = Stop::Precision;
            }
            convergence.gap /= margin;
            return Ok(margin);
        }
        tolerance = (0.8 * setting.tolerance * margin).max(tolerance / LARGEST_CUT);
        *convergence = solver.solve(tolerance, context)?;
    }
}
