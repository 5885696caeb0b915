//! How far a solve has come. Early on the dual's share of the primal tells; later, the gap.

use super::state::State;
use crate::Context;
use crate::job::Meter;

const EARLY_SHARE: f64 = 0.6;
/// Smaller problems end before anyone looks.
const LEAST_VARIABLES: usize = 2000;

pub struct Estimate<'a> {
    meter: Meter<'a>,
    tolerance: f64,
    first_gap: Option<f64>,
    dual_share: f64,
    rounds: usize,
}

impl<'a> Estimate<'a> {
    pub fn new(tolerance: f64, context: Context<'a>) -> Self {
        Self { meter: context.meter(), tolerance, first_gap: None, dual_share: 0.0, rounds: 0 }
    }

    /// `whole` is the state and its target, if they cover every variable.
    pub fn observe(&mut self, gap: f64, whole: Option<(&State, &[f64])>) {
        let first_gap = *self.first_gap.get_or_insert(gap);
        if let Some((state, target)) = whole.filter(|whole| whole.0.len() >= LEAST_VARIABLES) {
            self.rounds += 1;
            if self.rounds.is_multiple_of(16) {
                let dual = state.objective(target).abs();
                self.dual_share = self.dual_share.max(dual / (dual + state.duality_gap()));
            }
        }
        let gap_share = ((first_gap / gap).ln() / (first_gap / self.tolerance).ln()).clamp(0.0, 1.0);
        let early = self.dual_share.max(gap_share);
        self.meter.reach(0.98 * (EARLY_SHARE * early + (1.0 - EARLY_SHARE) * gap_share));
    }
}
