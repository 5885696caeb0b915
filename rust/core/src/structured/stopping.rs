//! How small a duality gap is small enough.
//!
//! The objective is a poor yardstick: most of it may be loss that no weight can change, as when
//! the features are small or one loss is huge. By default the gap is also held against the score
//! mass, Σ multiplier · |w·a| over all planes, which measures what the scores do. Without the
//! absolute values it is ‖w‖², and ‖w − w*‖² is at most the gap.

use super::block::Objective;

/// The share of the objective that the gap may be by default.
const OF_OBJECTIVE: f64 = 1e-3;
/// The share of ‖w‖² that puts the weights within 0.7%.
const OF_SQUARE: f64 = 5e-5;
/// The share of the score mass that puts the scores within 1%, where the gap grows as their error's
/// square.
const OF_SCORE_MASS: f64 = 2e-6;
/// The share that does so while coordinate steps are quick. Most of their gap is then from examples
/// on the margin, and grows as the error itself.
const OF_SCORE_MASS_IF_QUICK: f64 = 1e-5;
const QUICK_PASSES: f64 = 100.0;
/// A fit goes further while it has done less than this many nanoseconds of counted work: small
/// problems have the flattest optima, and digits cost them little.
const CHEAP: f64 = 1e8;
const MOST_EXTRA: f64 = 1e-9;
/// A gap this small beside the objective cannot be measured.
const ROUNDING: f64 = 2.0 * f64::EPSILON;
/// The share of the mass that such a gap may be. Scores are added to losses, and lost beyond it.
const MOST_ROUNDING: f64 = 1e-3;

/// A score under this share of its margin may be what is left when planes cancel each other.
pub(super) const NEGLIGIBLE: f64 = 1e-6;
/// It is, if it is also under this share of its plane's own part, multiplier · ‖a‖².
pub(super) const CANCELLED: f64 = 1e-3;

/// Whether the penalty, which chooses among weights of equal loss, is below the loss's rounding.
pub(super) fn is_flat(score: f64, margin: f64, own_part: f64) -> bool {
    own_part > 1e12 * margin.max(score)
}

/// Whether a score's square is too small for the objective to show. A yet smaller one stands for 0.
pub(super) fn is_faint(score: f64, margin: f64, own_part: f64) -> bool {
    score > 1e-9 * margin && score < (NEGLIGIBLE * margin).min(CANCELLED * own_part)
}

/// A block's Σ multiplier · |w·a|, and the same with signs.
#[derive(Clone, Copy, Default)]
pub(super) struct ScoreMass {
    pub size: f64,
    pub signed: f64,
}

pub(super) struct StoppingRule {
    /// A user's bound on the gap over the objective, which is then all that is asked.
    tolerance: Option<f64>,
    /// Of the score mass.
    share: f64,
    mass: f64,
    square: f64,
}

impl StoppingRule {
    pub fn new(tolerance: Option<f64>) -> Self {
        Self { tolerance, share: OF_SCORE_MASS, mass: f64::INFINITY, square: 0.0 }
    }

    pub fn needs_scores(&self) -> bool {
        self.tolerance.is_none()
    }

    /// The largest relative gap that could be enough.
    pub fn loosest(&self) -> f64 {
        self.tolerance.unwrap_or(OF_OBJECTIVE)
    }

    /// Notes how many passes of coordinate steps there were, or None for another method.
    pub fn set_passes(&mut self, passes: Option<u64>) {
        let quickness =
            passes.map_or(0.0, |passes| (QUICK_PASSES / passes as f64).powi(2).min(1.0));
        self.share = OF_SCORE_MASS.max(OF_SCORE_MASS_IF_QUICK * quickness);
    }

    /// Sums the blocks' masses. The top tenth are cut down, so that a few cannot hide the rest.
    pub fn sum_masses(&mut self, masses: &[ScoreMass]) {
        let square: f64 = masses.iter().map(|mass| mass.signed).sum();
        let sizes = masses.iter().map(|mass| mass.size);
        let mut masses: Vec<f64> = sizes.filter(|&size| size > 0.0).collect();
        self.mass = 0.0;
        if let Some(last) = masses.len().checked_sub(1) {
            let most = *masses.select_nth_unstable_by(last * 9 / 10, f64::total_cmp).1;
            self.mass = masses.iter().map(|mass| mass.min(most)).sum();
        }
        self.square = square.min(self.mass);
    }

    /// The gap that is small beside the scores.
    fn enough(&self) -> f64 {
        (self.share * self.mass).max(OF_SQUARE * self.square)
    }

    /// The gap at which to stop, after so much work.
    pub fn goal(&self, objective: Objective, work: f64) -> f64 {
        let primal = objective.primal().abs();
        if let Some(tolerance) = self.tolerance {
            return tolerance * primal;
        }
        let extra = (work / CHEAP).powi(4).clamp(MOST_EXTRA, 1.0);
        let cheap = extra * OF_OBJECTIVE * self.mass.min(primal);
        cheap.min(self.enough()).max(ROUNDING * primal)
    }

    /// Whether a fit that ends here has converged.
    pub fn is_met(&self, objective: Objective) -> bool {
        let rounding = ROUNDING * objective.primal().abs();
        let is_measurable = self.mass == 0.0 || rounding <= MOST_ROUNDING * self.mass;
        let is_small = objective.gap <= rounding.max(self.enough());
        objective.relative_gap() <= self.loosest()
            && (!self.needs_scores() || (is_small && is_measurable))
    }
}

/// Notices when rounding has ended all progress.
pub(super) struct Stall {
    pub best_gap: f64,
    best_dual: f64,
    rounds: u32,
}

impl Stall {
    pub fn new() -> Self {
        Self { best_gap: f64::INFINITY, best_dual: f64::NEG_INFINITY, rounds: 0 }
    }

    pub fn is_stuck(&mut self, objective: Objective) -> bool {
        let rose = objective.dual - self.best_dual > 1e-13 * objective.dual.abs();
        self.rounds = if rose || objective.gap < self.best_gap { 0 } else { self.rounds + 1 };
        self.best_gap = self.best_gap.min(objective.gap);
        self.best_dual = self.best_dual.max(objective.dual);
        self.rounds > 200
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SWAMPED: Objective = Objective { dual: 1e6, gap: 1.0 };

    fn score_mass(size: f64) -> ScoreMass {
        ScoreMass { size, signed: 0.0 }
    }

    #[test]
    fn one_block_cannot_hide_the_others() {
        let mut rule = StoppingRule::new(None);
        rule.sum_masses(&[1.0, 0.0, 1.0, 1e9, 1.0].map(score_mass));
        assert!(!rule.is_met(SWAMPED));
        assert_eq!(rule.goal(SWAMPED, CHEAP), 4.0 * OF_SCORE_MASS);
    }

    #[test]
    fn a_given_tolerance_is_relative_to_the_objective() {
        let mut rule = StoppingRule::new(Some(1e-3));
        rule.sum_masses(&[score_mass(1.0)]);
        assert!(rule.is_met(SWAMPED));
    }

    #[test]
    fn scores_lost_in_rounding_prove_nothing() {
        let mut rule = StoppingRule::new(None);
        rule.sum_masses(&[score_mass(1e-20)]);
        assert!(!rule.is_met(Objective { dual: 1.0, gap: 0.0 }));
    }
}
