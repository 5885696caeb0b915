//! Tolerances that follow the solution. A violation is in the units of the scores, so it says
//! little until it is small beside them.

use super::formulation::{Formulation, Setting};
use super::member::Member;
use crate::{Result, Stop, ensure};

/// A margin below this share of the kernel's scale is none.
const LEAST_MARGIN: f64 = 1e-11;
/// A regression's violation, as a share of its fitted values' deviation.
const OF_DEVIATION: f64 = 2e-3;
/// Fitted values that vary by less than this share of their size are constant.
const FLAT: f64 = 1e-10;
/// The most that one round tightens by, since the scale is rough until the next.
const LARGEST_CUT: f64 = 1000.0;

/// The tolerances that one problem is solved to, one after another.
pub struct Tightening {
    setting: Setting,
    /// The latest.
    pub tolerance: f64,
    /// What a ν-classifier's scores are divided by, and its violation with them.
    pub margin: f64,
    was_eased: bool,
}

impl Tightening {
    pub fn new(setting: Setting) -> Self {
        Self { setting, tolerance: setting.tolerance, margin: 1.0, was_eased: false }
    }

    /// After a solve to the latest tolerance: the next, unless that solve was the last.
    pub fn next(&mut self, formulation: Formulation, member: &mut Member) -> Result<Option<f64>> {
        let next = match formulation {
            Formulation::NuClasses => self.for_margin(member)?,
            Formulation::OneClass => self.for_scores(member, true)?,
            _ if self.setting.follows_scores => self.for_scores(member, false)?,
            _ => None,
        };
        self.tolerance = next.unwrap_or(self.tolerance);
        Ok(next)
    }

    /// The one that was met, in the units of the machine's scores.
    pub fn met(&self, formulation: Formulation) -> f64 {
        if formulation == Formulation::NuClasses { self.setting.tolerance } else { self.tolerance }
    }

    fn for_scores(&self, member: &Member, is_region: bool) -> Result<Option<f64>> {
        let stop = member.convergence.stop;
        if matches!(stop, Stop::TimeLimit | Stop::IterationLimit) {
            return Ok(None);
        }
        let wanted = match is_region {
            true => self.setting.tolerance * for_region(member)?,
            false => for_fitted_values(sums(member).map(|sum| sum + member.intercept())),
        };
        let wanted = wanted.max(1000.0 * member.noise());
        let goes_on = self.tolerance > wanted && stop == Stop::Converged;
        Ok(goes_on.then(|| (0.8 * wanted).max(self.tolerance / LARGEST_CUT)))
    }

    fn for_margin(&mut self, member: &mut Member) -> Result<Option<f64>> {
        let largest = member.state().beta.iter().fold(0.0, |most: f64, beta| most.max(beta.abs()));
        let least = (LEAST_MARGIN * typical_diagonal(member) * largest).max(f64::MIN_POSITIVE);
        let ([first, second], convergence) = (member.intercepts, &mut member.convergence);
        let margin = (second - first) / 2.0;
        let (wanted, tolerance) = (self.setting.tolerance * margin, self.tolerance);
        // Large features make a wide margin, which needs less than the tolerance that failed.
        if convergence.stop == Stop::Precision
            && !std::mem::replace(&mut self.was_eased, true)
            && tolerance < 0.4 * wanted
        {
            return Ok(Some(0.8 * wanted));
        }
        let is_loose = tolerance > wanted && convergence.stop == Stop::Converged;
        if is_loose && margin.max(0.0) + tolerance >= least {
            return Ok(Some((0.8 * wanted).max(tolerance / LARGEST_CUT)));
        }
        let was_cut = matches!(convergence.stop, Stop::TimeLimit | Stop::IterationLimit);
        ensure!(
            margin > least || was_cut,
            "NuSVM: nu={} is too small for classes that overlap this much, so the best margin is \
             zero; raise nu, or choose a more flexible kernel",
            self.setting.nu
        );
        self.margin = if margin > least { margin } else { 1.0 };
        if is_loose {
            convergence.stop = Stop::Precision;
        }
        convergence.gap /= self.margin;
        Ok(None)
    }
}

/// The violation that is small beside a regression's fitted values.
pub fn for_fitted_values(fitted: impl Iterator<Item = f64> + Clone) -> f64 {
    let (mean, deviation) = mean_and_deviation(fitted);
    (OF_DEVIATION * deviation).max(FLAT * mean.abs())
}

/// The same for a one-class machine, whose scores may be on any scale, as a share of `tol`.
fn for_region(member: &Member) -> Result<f64> {
    let (state, total) = (member.state(), member.problem.sums[0]);
    let mean = |values: &[f64]| -> f64 {
        state.beta.iter().zip(values).map(|(beta, value)| beta / total * value).sum()
    };
    // What the support rows score above a row that is like none of them.
    let height = mean(&state.gradient).abs();
    ensure!(
        height > LEAST_MARGIN * typical_diagonal(member) * total,
        "OneClassSVM: the rows surround the origin of the kernel's space, as centred rows do \
         under Linear(), so the best weights are zero and no row would be flagged; use \
         kernel=Gaussian()"
    );
    // Under a narrow kernel every row lies on the boundary, and the scores have no deviation.
    let scatter = total * mean(&state.diagonal) - height;
    Ok(height.min(mean_and_deviation(sums(member)).1.max(0.1 * scatter)))
}

/// Kβ, for each of its own variables.
fn sums(member: &Member) -> impl Iterator<Item = f64> + Clone {
    let gradient = member.own_values(&member.state().gradient);
    member.own_values(&member.problem.target).zip(gradient).map(|(target, it)| target - it)
}

fn mean_and_deviation(values: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    let count = values.clone().count() as f64;
    let mean = values.clone().sum::<f64>() / count;
    (mean, (values.map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt())
}

fn typical_diagonal(member: &Member) -> f64 {
    let count = member.own.len() as f64;
    member.own_values(&member.state().diagonal).map(|value| value.abs() / count).sum()
}
