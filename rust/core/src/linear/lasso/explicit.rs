//! The quadratic model through its Hessian, on which an active-set method is exact however
//! correlated the features are.

use super::model::Model;
use crate::linalg::{Cholesky, Regularisation, Symmetric, add_multiple, inner};
use crate::linear::loss::soft_threshold;
use crate::{Context, Result};

const MOST_ROUNDS: usize = 50;
const SWEEPS: usize = 3;

struct Quadratic {
    hessian: Vec<Vec<f64>>,
    penalties: Vec<f64>,
    values: Vec<f64>,
    /// Minus the loss's gradient at `values`.
    negative_gradients: Vec<f64>,
}

pub fn minimise(model: &mut Model, context: Context) -> Result<()> {
    let Some(hessian) = model.hessian(context)? else { return Ok(()) };
    let own = &model.coordinates;
    let mut quadratic = Quadratic {
        hessian,
        penalties: own.iter().map(|own| own.penalty).collect(),
        values: own.iter().map(|own| own.value).collect(),
        negative_gradients: model.negative_gradients(context)?,
    };
    let mut gained = 0.0;
    for _ in 0..MOST_ROUNDS {
        let mut gain: f64 = (0..SWEEPS).map(|_| quadratic.sweep()).sum();
        for damping in [1e-13, 1e-8] {
            let settled = quadratic.minimise_on_support(damping, context)?;
            gain += settled;
            if settled > 0.0 {
                break;
            }
        }
        gained += gain;
        if gain <= 1e-3 * gained || context.out_of_time() {
            break;
        }
    }
    model.coordinates.iter_mut().zip(quadratic.values).for_each(|(own, value)| own.value = value);
    Ok(())
}

impl Quadratic {
    fn sweep(&mut self) -> f64 {
        let mut gain = 0.0;
        for (at, line) in self.hessian.iter().enumerate() {
            let pushed = self.values[at] * line[at] + self.negative_gradients[at];
            let value = soft_threshold(pushed, self.penalties[at]) / line[at];
            let change = value - std::mem::replace(&mut self.values[at], value);
            if change != 0.0 {
                add_multiple(&mut self.negative_gradients, -change, line);
                gain += 0.5 * line[at] * change * change;
            }
        }
        gain
    }

    /// Minimises over the weights that are not zero, and holds each at zero once it gets there.
    /// Returns the gain.
    fn minimise_on_support(&mut self, damping: f64, context: Context) -> Result<f64> {
        let Self { hessian, penalties, values, negative_gradients } = self;
        let support: Vec<usize> =
            (0..values.len()).filter(|&at| values[at] != 0.0 || penalties[at] == 0.0).collect();
        let matrix = Symmetric::from_rows(support.len(), |first, out| {
            let line = &hessian[support[first]];
            out.iter_mut().zip(&support[first..]).for_each(|(entry, &at)| *entry = line[at]);
        })?;
        let Some(mut factor) = Cholesky::of(matrix, Regularisation::Damping(damping), context)?
        else {
            return Ok(0.0);
        };
        let descent: Vec<f64> = support
            .iter()
            .map(|&at| negative_gradients[at] - penalties[at] * values[at].signum())
            .collect();
        let mut moved: Vec<f64> = support.iter().map(|&at| values[at]).collect();
        // The share of `descent` that the moves so far have left.
        let mut left = 1.0;
        while !context.out_of_time() {
            context.check()?;
            let mut direction: Vec<f64> = descent.iter().map(|slope| left * slope).collect();
            factor.solve(&mut direction);
            let crossing = (0..direction.len())
                .filter(|&k| penalties[support[k]] * values[support[k]] * direction[k] < 0.0);
            let first =
                crossing.map(|k| (-moved[k] / direction[k], k)).min_by(|a, b| a.0.total_cmp(&b.0));
            let Some((length, k)) = first.filter(|(length, _)| *length < 1.0) else {
                add_multiple(&mut moved, 1.0, &direction);
                break;
            };
            add_multiple(&mut moved, length, &direction);
            (moved[k], left) = (0.0, (1.0 - length) * left);
            factor.remove(k);
        }

        let changes: Vec<f64> =
            moved.iter().zip(&support).map(|(new, &at)| new - values[at]).collect();
        let mut hessian_product = vec![0.0; values.len()];
        support
            .iter()
            .zip(&changes)
            .for_each(|(&at, &by)| add_multiple(&mut hessian_product, by, &hessian[at]));
        let bend: f64 =
            support.iter().zip(&changes).map(|(&at, change)| hessian_product[at] * change).sum();
        let gain = inner(&descent, &changes) - 0.5 * bend.abs();
        if gain > 0.0 {
            support.iter().zip(moved).for_each(|(&at, value)| values[at] = value);
            add_multiple(negative_gradients, -1.0, &hessian_product);
        }
        Ok(gain.max(0.0))
    }
}
