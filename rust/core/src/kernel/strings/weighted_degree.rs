//! The weighted degree kernel (Rätsch, Sonnenburg and Schölkopf 2005).
//!
//! If the longest matching k-mer that ends at a position has r letters, r at most the degree d,
//! then the position adds d + (d - 1) + ... + (d - r + 1), in units of 2 / (d (d + 1)). One pass
//! in 16-bit integers therefore serves all lengths.

use super::coded::{END, UNKNOWN, UNMATCHED};
use crate::job::Pace;
use crate::{Result, ensure};

/// The gain of a position must fit in 16 bits.
const MOST_DEGREE: usize = 255;

pub struct WeightedDegree {
    degree: u16,
    pub(super) shift: usize,
    mismatches: usize,
}

impl WeightedDegree {
    pub fn new(degree: usize, shift: usize, mismatches: usize) -> Result<Self> {
        ensure!((1..=MOST_DEGREE).contains(&degree), "the degree must be 1 to {MOST_DEGREE}");
        Ok(Self { degree: degree as u16, shift, mismatches: mismatches.min(degree) })
    }

    /// No value between sequences of at most this length is larger.
    pub(super) fn largest(&self, length: usize) -> f64 {
        (0..=self.shift.min(length)).map(|shift| (length - shift) as f64 / (shift + 1) as f64).sum()
    }

    fn full_gain(&self) -> usize {
        self.degree as usize * (self.degree as usize + 1) / 2
    }

    /// Adds the gains of all positions. They are whole numbers, so their order does not matter.
    #[inline(always)]
    fn add_aligned<const N: usize>(&self, letters: &[u16], panel: &[[u16; N]], out: &mut [f64; N]) {
        let (degree, span) = (self.degree, u16::MAX as usize / self.full_gain());
        let (mut gain, mut next) = ([0u16; N], [degree; N]);
        // For each number of mismatches, the length of the longest match that ends here.
        let mut runs = vec![[0u16; N]; if self.mismatches > 0 { self.mismatches + 1 } else { 0 }];
        for (letters, panel) in letters.chunks(span).zip(panel.chunks(span)) {
            let mut sum = [0u16; N];
            if self.mismatches == 0 {
                for (letter, others) in letters.iter().map(matchable).zip(panel) {
                    for lane in 0..N {
                        let same = ((others[lane] == letter) as u16).wrapping_neg();
                        gain[lane] = (gain[lane] + next[lane]) & same;
                        next[lane] = next[lane].saturating_sub(1).max(degree & !same);
                        sum[lane] += gain[lane];
                    }
                }
            } else {
                for (letter, others) in letters.iter().map(matchable).zip(panel) {
                    let longest = extend_runs(&mut runs, letter, others, degree);
                    for lane in 0..N {
                        let gain = longest[lane] * (2 * degree + 1 - longest[lane]) / 2;
                        sum[lane] += if others[lane] == END { 0 } else { gain };
                    }
                }
            }
            for lane in 0..N {
                out[lane] += sum[lane] as f64;
            }
        }
    }

    #[inline(always)]
    pub(super) fn values<const N: usize>(
        &self,
        letters: &[u16],
        panel: &[[u16; N]],
        pace: &mut Pace,
    ) -> Result<[f64; N]> {
        let (mut total, steps) = ([0.0; N], letters.len().min(panel.len()) * (self.mismatches + 1));
        pace.count(steps)?;
        self.add_aligned(letters, panel, &mut total);
        for shift in 1..=self.shift.min(letters.len().max(panel.len())) {
            pace.count(2 * steps)?;
            let mut gains = [0.0; N];
            self.add_aligned(letters.get(shift..).unwrap_or_default(), panel, &mut gains);
            self.add_aligned(letters, panel.get(shift..).unwrap_or_default(), &mut gains);
            let weight = 0.5 / (shift + 1) as f64;
            for lane in 0..N {
                total[lane] += weight * gains[lane];
            }
        }
        let unit = 1.0 / self.full_gain() as f64;
        for value in &mut total {
            *value *= unit;
        }
        Ok(total)
    }

    pub(super) fn cost(&self, length: f64) -> f64 {
        let passes = 1.0 + 2.0 * length.min(self.shift as f64);
        passes * (0.2 + 0.03 * length) * (1 + 2 * self.mismatches) as f64
    }
}

/// An unknown letter does not even match another.
#[inline(always)]
fn matchable(letter: &u16) -> u16 {
    if *letter == UNKNOWN { UNMATCHED } else { *letter }
}

/// Moves the runs on by one position, and returns the one that allows the most mismatches.
#[inline(always)]
fn extend_runs<const N: usize>(
    runs: &mut [[u16; N]],
    letter: u16,
    others: &[u16; N],
    degree: u16,
) -> [u16; N] {
    let (mut after_mismatch, mut longest) = ([0; N], [0; N]);
    for run in runs {
        for lane in 0..N {
            let longer = (run[lane] + 1).min(degree);
            longest[lane] = if others[lane] == letter { longer } else { after_mismatch[lane] };
            after_mismatch[lane] = longer;
        }
        *run = longest;
    }
    longest
}
