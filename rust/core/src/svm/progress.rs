//! How far a solve has come. Early on the dual's share of the primal tells; later, the gap.

use super::state::State;
use crate::Context;
use crate::job::Meter;

const EARLY_SHARE: f64 = 0.6;
/// Until the dual can tell, a solve is taken to need this many iterations for each variable.
const ITERATIONS_EACH: f64 = 2.0;
/// Smaller problems end too soon to repay a look at the primal.
const LEAST_VARIABLES: usize = 5000;

pub struct Estimate<'a> {
    meter: Meter<'a>,
    target: &'a [f64],
    tolerance: f64,
    first_iteration: u64,
    largest_gap: f64,
    dual_share: f64,
    rounds: usize,
}

impl<'a> Estimate<'a> {
    pub fn new(
        target: &'a [f64],
        tolerance: f64,
        first_iteration: u64,
        context: Context<'a>,
    ) -> Self {
        let dual_share = f64::from(target.len() < LEAST_VARIABLES);
        let meter = context.meter();
        Self { meter, target, tolerance, first_iteration, largest_gap: 0.0, dual_share, rounds: 0 }
    }

    /// `state` may hold only some of the variables.
    pub fn observe(&mut self, state: &State, gap: f64, iterations: u64) {
        let len = self.target.len();
        if state.len() == len && len >= LEAST_VARIABLES {
            self.rounds += 1;
            if self.rounds.is_multiple_of(4) {
                let dual = state.objective(self.target).abs();
                self.dual_share = self.dual_share.max(dual / (dual + state.duality_gap()));
            }
        }
        self.largest_gap = self.largest_gap.max(gap);
        let gap_share = (self.largest_gap / gap).ln() / (self.largest_gap / self.tolerance).ln();
        let by_count = (iterations - self.first_iteration) as f64 / (ITERATIONS_EACH * len as f64);
        let early = self.dual_share.max(by_count.min(0.2));
        let late = EARLY_SHARE + (1.0 - EARLY_SHARE) * gap_share.clamp(0.0, 1.0);
        self.meter.reach(0.98 * early * late);
    }
}
