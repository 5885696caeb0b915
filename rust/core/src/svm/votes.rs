//! One against one: the pairs of classes, and class scores from their decisions.

use crate::dispatch;
use crate::simd::{Lanes, Simd, load_padded};

/// Decisions are summed as if none were larger.
const LARGEST: f64 = 1e300;

/// Every pair of classes, the earlier first. A decision above zero is for the later.
pub fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |earlier| (earlier + 1..classes).map(move |later| (earlier, later)))
}

/// The length of one row's tally: each class's wins less its losses, and then each one's summed
/// decisions. Both halves are padded by a register.
pub fn tally_len(classes: usize) -> usize {
    2 * (classes + 8)
}

/// Counts the decisions of the class `earlier` against those from `first` on.
#[inline(always)]
pub fn add_votes<S: Simd>(tally: &mut [f64], earlier: usize, first: usize, decisions: &[f64]) {
    let (leads, confidence) = tally.split_at_mut(tally.len() / 2);
    let (zero, one, largest) = (S::F64::zero(), S::F64::of(1.0), S::F64::of(LARGEST));
    let (mut lead, mut sum) = (zero, zero);
    for at in (0..decisions.len()).step_by(S::F64::LANES) {
        let decision = load_padded::<S>(decisions, at, 0.0).min(largest).max(zero - largest);
        let sign =
            decision.select_greater(zero, one, zero.select_greater(decision, zero - one, zero));
        let (leads, confidence) = (&mut leads[first + at..], &mut confidence[first + at..]);
        (S::F64::load(leads) + sign).store(leads);
        (S::F64::load(confidence) + decision).store(confidence);
        (lead, sum) = (lead + sign, sum + decision);
    }
    leads[earlier] -= lead.sum();
    confidence[earlier] -= sum.sum();
}

/// Each class's votes, plus its summed decisions squeezed into (−⅓, ⅓) to break ties.
pub fn write_tally(tally: &[f64], scores: &mut [f64]) {
    let ((leads, confidence), rivals) =
        (tally.split_at(tally.len() / 2), scores.len() as f64 - 1.0);
    for (score, (lead, sum)) in scores.iter_mut().zip(leads.iter().zip(confidence)) {
        *score = (lead + rivals) / 2.0 + sum / (3.0 * (sum.abs() + 1.0));
    }
}

dispatch! {
    /// [`write_tally`], from the decisions of all pairs.
    pub fn class_scores<S>(decisions: &[f64], scores: &mut [f64]) {
        let (mut tally, mut rest) = (vec![0.0; tally_len(scores.len())], decisions);
        for earlier in 0..scores.len() {
            let Some(own) = rest.split_off(..scores.len() - earlier - 1) else { break };
            add_votes::<S>(&mut tally, earlier, earlier + 1, own);
        }
        write_tally(&tally, scores);
    }
}
