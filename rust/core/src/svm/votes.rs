//! One against one: the pairs of classes, and class scores from their decisions.

use crate::dispatch;
use crate::simd::{Lanes, load_padded};

/// Decisions are summed as if none were larger.
const LARGEST: f64 = 1e300;

/// Every pair of classes, the earlier first. A decision above zero is for the later.
pub fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |earlier| (earlier + 1..classes).map(move |later| (earlier, later)))
}

dispatch! {
    /// Each class's votes, plus its summed decisions squeezed into (−⅓, ⅓) to break ties.
    pub fn class_scores<S>(decisions: &[f64], scores: &mut [f64]) {
        let (classes, lanes, zero) = (scores.len(), S::F64::LANES, S::F64::zero());
        let (one, minus_one, largest) = (S::F64::of(1.0), S::F64::of(-1.0), S::F64::of(LARGEST));
        // Wins less losses, and summed decisions. The padding gets only zeros.
        let mut totals = vec![0.0; 2 * (classes + lanes)];
        let (leads, confidence) = totals.split_at_mut(classes + lanes);
        let mut rest = decisions;
        for earlier in 0..classes {
            let Some(own) = rest.split_off(..classes - earlier - 1) else { break };
            let (mut lead, mut sum) = (zero, zero);
            for at in (0..own.len()).step_by(lanes) {
                let decision = load_padded::<S>(own, at, 0.0).min(largest).max(zero - largest);
                let sign = decision.select_greater(zero, one, zero.select_greater(decision, minus_one, zero));
                let (leads, confidence) = (&mut leads[earlier + 1 + at..], &mut confidence[earlier + 1 + at..]);
                (S::F64::load(leads) + sign).store(leads);
                (S::F64::load(confidence) + decision).store(confidence);
                (lead, sum) = (lead + sign, sum + decision);
            }
            let (lead, sum) = (leads[earlier] - lead.sum(), confidence[earlier] - sum.sum());
            scores[earlier] = (lead + (classes - 1) as f64) / 2.0 + sum / (3.0 * (sum.abs() + 1.0));
        }
    }
}
