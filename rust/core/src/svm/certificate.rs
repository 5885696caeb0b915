//! The precision guard: bounds the true KKT violation of a state whose gradient may be off.

use super::state::{State, Violation, largest_gap};
use crate::kernel::{PANEL, Source, add_rows, add_weighted, stride};
use crate::simd::Real;
use crate::{Buffer, Context, Result};

/// Converged means a true violation of at most this many tolerances.
const ALLOWED: f64 = 1.4;

/// What each entry of the gradient may be off by.
#[derive(Clone, Copy)]
pub struct ErrorBound {
    /// Whatever the kernel's values are.
    pub fixed: f64,
    /// The multiple of |β| that met f32 values.
    pub rounded_share: f64,
}

/// Recomputes in f64 the entries that could break the tolerance, and tells whether none does.
pub fn certify(
    source: &dyn Source,
    (state, target): (&mut State, &[f64]),
    bound: ErrorBound,
    tolerance: f64,
    context: Context,
) -> Result<bool> {
    let mut worst = bound.fixed;
    if bound.rounded_share > 0.0 {
        let size: f64 = state.beta.iter().map(|beta| beta.abs()).sum();
        worst += bound.rounded_share * size * source.bounds().error();
    }
    let violations = state.violations();
    if largest_gap(&violations) + 2.0 * worst <= ALLOWED * tolerance {
        return Ok(true);
    }
    let mut errors = vec![worst; state.len()];
    let is_doubtful = |at: usize, error: f64| {
        let excess = state.gradient[at] - violations[state.groups.of(at)].centre();
        (excess + state.i_up[at]).max(-excess - state.i_low[at]) + error > ALLOWED * tolerance / 2.0
    };
    let mut doubtful: Vec<usize> = (0..state.len()).filter(|&at| is_doubtful(at, worst)).collect();
    if bound.rounded_share > 0.0 && doubtful.len() > 4 * PANEL {
        // Most values of a narrow kernel are tiny, and so are their errors. A sample tells.
        let sample: Vec<usize> = doubtful.iter().copied().step_by(doubtful.len() / 32).collect();
        for rows in [&sample, &doubtful] {
            for (&at, error) in rows.iter().zip(errors_of_rows(source, state, rows, context)?) {
                errors[at] = bound.fixed + bound.rounded_share * error;
            }
            if 3 * rows.iter().filter(|&&at| is_doubtful(at, errors[at])).count() > rows.len() {
                break;
            }
        }
        doubtful.retain(|&at| is_doubtful(at, errors[at]));
    }
    recompute(source, (state, target), &doubtful, context)?;
    doubtful.iter().for_each(|&at| errors[at] = 0.0);
    let widest = state.spans().map(|span| {
        span.fold(state.no_violation(), |violation, at| Violation {
            max_up: violation.max_up.max(state.gradient[at] + state.i_up[at] + errors[at]),
            min_low: violation.min_low.min(state.gradient[at] + state.i_low[at] - errors[at]),
        })
    });
    Ok(largest_gap(&widest.collect::<Vec<_>>()) <= ALLOWED * tolerance)
}

/// The rows with a coefficient, and the factors of their kernel values in the gradient.
fn support(state: &State) -> (Vec<u32>, Vec<f64>) {
    let terms = state.rows.iter().zip(&state.beta);
    terms.filter(|(_, beta)| **beta != 0.0).map(|(&row, &beta)| (row, -beta)).unzip()
}

/// Sets the gradient at `positions` from f64 kernel values.
pub fn recompute(
    source: &dyn Source,
    (state, target): (&mut State, &[f64]),
    positions: &[usize],
    context: Context,
) -> Result<()> {
    let (left, factors) = support(state);
    let context = context.sized_for(2.0 * source.cost() * (left.len() * positions.len()) as f64);
    for positions in positions.chunks(COLUMNS_AT_A_TIME) {
        let mut gradient: Vec<f64> = positions.iter().map(|&at| target[at]).collect();
        let right: Vec<u32> = positions.iter().map(|&at| state.rows[at]).collect();
        add_weighted(&source.exact(&right, context)?, &left, &factors, &mut gradient, context)?;
        positions.iter().zip(gradient).for_each(|(&at, value)| state.gradient[at] = value);
    }
    Ok(())
}

/// Keeps the prepared f64 copy of the rows small.
const COLUMNS_AT_A_TIME: usize = 32 * PANEL;

/// For each of `positions`, Σ|β|·(the error of the f32 value), by the source's bounds.
fn errors_of_rows(
    source: &dyn Source,
    state: &State,
    positions: &[usize],
    context: Context,
) -> Result<Vec<f64>> {
    let ((left, factors), bounds) = (support(state), source.bounds());
    let size: f64 = factors.iter().map(|factor| factor.abs()).sum();
    let context = context.sized_for(source.cost() * (left.len() * positions.len()) as f64);
    let right: Vec<u32> = positions.iter().map(|&at| state.rows[at]).collect();
    let columns = source.fast(&right, context)?;
    let (height, width) = columns.tile_shape();
    let mut sums = vec![0.0; right.len()];
    context.for_each(sums.chunks_mut(width).enumerate(), |(number, sums), context| {
        let span = number * width..number * width + sums.len();
        let mut tile = Buffer::<f32>::zeroed(height * stride(&span))?;
        for (left, factors) in left.chunks(height).zip(factors.chunks(height)) {
            let tile = &mut tile[..left.len() * stride(&span)];
            columns.fill(left, span.clone(), tile, context)?;
            tile.iter_mut().for_each(|value| *value = value.abs());
            let terms: Vec<_> = (0..).zip(factors.iter().map(|factor| factor.abs())).collect();
            add_rows(sums, &terms, tile, stride(&span));
            context.check()?;
        }
        Ok(())
    })?;
    // Σ|β|·√|K| ≤ √(Σ|β| · Σ|β|·|K|), by Cauchy and Schwarz.
    let error = |sum: f64| {
        let sum = sum * (1.0 + f32::ROUNDING);
        bounds.absolute * size + bounds.root * (size * sum).sqrt() + bounds.relative * sum
    };
    Ok(sums.into_iter().map(error).collect())
}
