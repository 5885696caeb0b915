//! Each problem is solved in units of its own, so that the scale of a regression's target, or of
//! weights that matter only by their ratios, reaches no threshold in the solver.

use super::formulation::{Examples, Formulation, Machine, Setting};

/// What the solver takes for 1.
#[derive(Clone, Copy)]
pub struct Units {
    target: f64,
    weight: f64,
    /// Of coefficients, scores and violations.
    pub score: f64,
}

impl Units {
    /// `spread` is that of a regression's target.
    pub fn of(formulation: Formulation, weights: &[f64], spread: f64, path: &[Setting]) -> Self {
        match formulation {
            Formulation::Classes { .. } => Self { target: 1.0, weight: 1.0, score: 1.0 },
            Formulation::NuClasses => Self { target: 1.0, weight: median(weights), score: 1.0 },
            Formulation::OneClass => {
                let weight = median(weights);
                Self { target: 1.0, weight, score: weight }
            }
            Formulation::Regression | Formulation::NuRegression => {
                // Either way a coefficient on its bound comes back exactly on it.
                let is_default = path.iter().all(|setting| setting.c == spread);
                let target = if is_default { spread } else { spread.log2().round().exp2() };
                Self { target, weight: 1.0, score: target }
            }
        }
    }

    pub fn examples(self, mut examples: Examples) -> Examples {
        examples.target.iter_mut().for_each(|target| *target /= self.target);
        examples.weights.iter_mut().for_each(|weight| *weight /= self.weight);
        examples
    }

    pub fn setting(self, setting: Setting) -> Setting {
        Setting {
            c: setting.c / self.target,
            epsilon: setting.epsilon / self.target,
            tolerance: setting.tolerance / self.target,
            ..setting
        }
    }

    /// In the user's units, with its scores multiplied by `sign`.
    pub fn machine(self, machine: &mut Machine, sign: f64) {
        machine.terms.iter_mut().for_each(|term| term.1 *= sign * self.score);
        machine.intercept = sign * self.score * machine.intercept + 0.0;
        machine.tolerance *= self.score;
        machine.left_out.iter_mut().for_each(|left_out| left_out.value *= sign * self.score);
        let unit = self.target * self.weight;
        machine.convergence.gap *= self.score;
        machine.convergence.objective = machine.convergence.objective * unit * unit;
    }
}

/// Raised where the largest weight would otherwise overflow the solver's sums.
fn median(weights: &[f64]) -> f64 {
    let mut weights = weights.to_vec();
    let middle = weights.len() / 2;
    let (_, &mut median, above) = weights.select_nth_unstable_by(middle, f64::total_cmp);
    above.iter().fold(median, |unit, weight| unit.max(1e-6 * weight))
}
