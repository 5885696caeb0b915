//! From a block's scores to its classes and probabilities. The scores lie class by class, each
//! padded to whole registers, so that rows fill the lanes.

use crate::dispatch;
use crate::simd::{Lanes, exp};

/// No probability is below e to this power, so each has a logarithm.
const LEAST_LOG_ODDS: f64 = -700.0;

#[derive(Clone, Copy, Default)]
pub struct Decision {
    /// If not 0, the outputs are the decisions of pairs of so many classes, which vote.
    pub voters: usize,
    /// Whether a single score above 0 means the first class, and not the second.
    pub first_is_positive: bool,
    /// Whether the scores are log-odds.
    pub has_probabilities: bool,
}

impl Decision {
    /// How many scores and probabilities there are for so many outputs.
    pub fn columns(&self, outputs: usize) -> (usize, usize) {
        let scores = if self.voters > 0 { self.voters } else { outputs };
        (scores, if self.has_probabilities { scores.max(2) } else { 0 })
    }
}

dispatch! {
    /// The class with the top score; of equal ones, the first.
    pub fn write_codes<S>(decision: Decision, scores: &[f64], height: usize, codes: &mut [i64]) {
        if scores.len() == height {
            for (code, &score) in codes.iter_mut().zip(scores) {
                *code = i64::from((score > 0.0) != decision.first_is_positive);
            }
            return;
        }
        let lanes = S::F64::LANES;
        for (number, codes) in codes.chunks_mut(lanes).enumerate() {
            let (mut top, mut best) = (S::F64::splat(f64::NEG_INFINITY), S::F64::zero());
            for (class, scores) in scores.chunks_exact(height).enumerate() {
                let score = S::F64::load(&scores[number * lanes..]);
                best = score.select_greater(top, S::F64::splat(class as f64), best);
                top = top.max(score);
            }
            let mut found = [0.0; 8];
            best.store(&mut found);
            codes.iter_mut().zip(found).for_each(|(code, best)| *code = best as i64);
        }
    }
}

dispatch! {
    /// Replaces each class's score by its probability.
    pub fn softmax<S>(scores: &mut [f64], height: usize) {
        for first in (0..height).step_by(S::F64::LANES) {
            let (mut top, mut total) = (S::F64::splat(f64::NEG_INFINITY), S::F64::zero());
            for scores in scores.chunks_exact(height) {
                top = top.max(S::F64::load(&scores[first..]));
            }
            for scores in scores.chunks_exact_mut(height) {
                let power = (S::F64::load(&scores[first..]) - top).max(S::F64::splat(LEAST_LOG_ODDS));
                // The whole power could be below the exponential's range.
                let root = exp(power * S::F64::splat(0.5));
                (root * root).store(&mut scores[first..]);
                total = total + root * root;
            }
            for scores in scores.chunks_exact_mut(height) {
                (S::F64::load(&scores[first..]) / total).store(&mut scores[first..]);
            }
        }
    }
}
