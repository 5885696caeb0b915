//! The mismatch kernel (Leslie et al. 2004) by comparing every two windows, in constant memory.
//!
//! Two windows add the number of k-mers over the alphabet that are near both. For windows of
//! known letters that depends only on their Hamming distance.

use super::coded::{Coded, END, UNKNOWN};
use crate::job::Pace;
use crate::memory::extend;
use crate::{Context, Result, ensure};

const MOST_MISMATCHES: usize = 6;
const MOST_LENGTH: usize = 200;
/// What a letter that is unknown or past the end adds to a distance, to put it out of range.
const VOID: u16 = 256;
/// How many distances are held before they are counted.
const SPAN: usize = 128;
const LANES: usize = u64::BITS as usize;

/// Of two windows' places, how many differ in each way.
#[derive(Clone, Copy, Default)]
struct Differences {
    known: usize,
    first_unknown: usize,
    second_unknown: usize,
    both_unknown: usize,
}

/// How many k-mers over `letters` letters are within `mismatches` of both windows.
fn shared(k: usize, mismatches: usize, letters: f64, found: Differences) -> f64 {
    let Differences { known, first_unknown, second_unknown, both_unknown } = found;
    let Some(same) = k.checked_sub(known + first_unknown + second_unknown + both_unknown) else {
        return 0.0;
    };
    // For each kind of place, the letters that miss neither window, the first, the second, both.
    let places = [
        (same, [1.0, 0.0, 0.0, letters - 1.0]),
        (known, [0.0, 1.0, 1.0, letters - 2.0]),
        (first_unknown, [0.0, 1.0, 0.0, letters - 1.0]),
        (second_unknown, [0.0, 0.0, 1.0, letters - 1.0]),
        (both_unknown, [0.0, 0.0, 0.0, letters]),
    ];
    // By misses of each window, offset by one so that the edge needs no test.
    let mut ways = [[0.0; MOST_MISMATCHES + 2]; MOST_MISMATCHES + 2];
    ways[1][1] = 1.0;
    for (count, [neither, first, second, both]) in places {
        for _ in 0..count {
            for a in (1..=mismatches + 1).rev() {
                for b in (1..=mismatches + 1).rev() {
                    ways[a][b] = neither * ways[a][b]
                        + (first * ways[a - 1][b] + second * ways[a][b - 1])
                        + both * ways[a - 1][b - 1];
                }
            }
        }
    }
    ways.as_flattened().iter().sum()
}

/// For each Hamming distance from 0 on, how many k-mers are near both of two known windows.
pub fn shared_neighbours(k: usize, mismatches: usize, letters: usize) -> Result<Vec<f64>> {
    ensure!(
        k <= MOST_LENGTH && mismatches <= MOST_MISMATCHES,
        "at most {MOST_MISMATCHES} mismatches in {MOST_LENGTH} letters are supported"
    );
    let at = |known| shared(k, mismatches, letters as f64, Differences { known, ..<_>::default() });
    Ok((0..=k.min(2 * mismatches)).map(at).collect())
}

pub struct Mismatch {
    k: usize,
    mismatches: usize,
    /// By Hamming distance. Empty if pairs of known windows are left to another source.
    by_distance: Vec<f64>,
    /// By [`Mismatch::place`].
    by_differences: Vec<f64>,
    /// Where the windows start that have unknown letters, but not too many.
    partly_known: Vec<usize>,
    /// Where each sequence's part of `partly_known` ends, after a 0.
    ends: Vec<usize>,
}

impl Mismatch {
    /// With `only_unknown`, it adds up only the pairs of windows that hold an unknown letter.
    pub fn new(
        k: usize,
        mismatches: usize,
        letters: usize,
        only_unknown: bool,
        coded: &Coded,
        context: Context,
    ) -> Result<Self> {
        ensure!(k > 0, "k must be at least 1");
        let mut by_distance = shared_neighbours(k, mismatches, letters)?;
        by_distance.truncate(if only_unknown { 0 } else { usize::MAX });
        let (mut partly_known, mut ends, mut pace) = (Vec::new(), vec![0], context.pace());
        for letters in (0..coded.len()).map(|row| coded.get(row)) {
            let searched = if letters.contains(&UNKNOWN) { letters } else { &[] };
            for (start, window) in searched.windows(k).enumerate() {
                let unknown = window.iter().filter(|&&letter| letter == UNKNOWN).count();
                if (1..=mismatches).contains(&unknown) {
                    extend(&mut partly_known, [start], "the windows with unknown letters")?;
                }
                pace.count(k)?;
            }
            ends.push(partly_known.len());
        }
        let side = mismatches + 1;
        let differences =
            (0..if partly_known.is_empty() { 0 } else { 2 * side.pow(4) }).map(|at| Differences {
                known: at / side.pow(3),
                first_unknown: at / side.pow(2) % side,
                second_unknown: at / side % side,
                both_unknown: at % side,
            });
        let by_differences =
            differences.map(|found| shared(k, mismatches, letters as f64, found)).collect();
        Ok(Self { k, mismatches, by_distance, by_differences, partly_known, ends })
    }

    fn place(&self, found: Differences) -> usize {
        let digits = [found.first_unknown, found.second_unknown, found.both_unknown];
        digits.iter().fold(found.known, |place, digit| place * (self.mismatches + 1) + digit)
    }

    fn between_windows(&self, first: &[u16], second: &[u16]) -> f64 {
        let mut found = Differences::default();
        for (&a, &b) in first.iter().zip(second) {
            found.known += (a != b && a != UNKNOWN && b != UNKNOWN) as usize;
            found.first_unknown += (a == UNKNOWN && b != UNKNOWN) as usize;
            found.second_unknown += (a != UNKNOWN && b == UNKNOWN) as usize;
            found.both_unknown += (a == UNKNOWN && b == UNKNOWN) as usize;
        }
        let unknown = found.first_unknown.max(found.second_unknown) + found.both_unknown;
        let near = unknown <= self.mismatches && found.known <= 2 * self.mismatches;
        if near { self.by_differences[self.place(found)] } else { 0.0 }
    }

    /// The sum over the pairs of windows that hold an unknown letter.
    #[inline(always)]
    fn with_unknown(&self, coded: &Coded, a: usize, b: usize, pace: &mut Pace) -> Result<f64> {
        let mut total = 0.0;
        for (own, other, unknown_too) in [(a, coded.get(b), true), (b, coded.get(a), false)] {
            for &start in &self.partly_known[self.ends[own]..self.ends[own + 1]] {
                total += self.along(&coded.get(own)[start..][..self.k], other, unknown_too);
                pace.count(other.len())?;
            }
        }
        Ok(total)
    }

    /// One window's sum over a sequence's windows, or over only the known ones.
    #[inline(always)]
    fn along(&self, window: &[u16], letters: &[u16], unknown_too: bool) -> f64 {
        let (count, mut total) = ((letters.len() + 1).saturating_sub(self.k), 0.0);
        for first in (0..count).step_by(LANES) {
            let rest = &letters[first..];
            let mut padded = [END; LANES + MOST_LENGTH];
            let filled = rest.len().min(LANES + self.k);
            padded[..filled].copy_from_slice(&rest[..filled]);
            let mut distances = [0u16; LANES];
            for (at, &letter) in window.iter().enumerate() {
                let others = &padded[at..][..LANES];
                for lane in 0..LANES {
                    distances[lane] += (others[lane] != letter) as u16;
                }
            }
            let mut near = 0u64;
            for (lane, &distance) in distances.iter().enumerate() {
                near |= ((distance <= 2 * self.mismatches as u16) as u64) << lane;
            }
            near &= u64::MAX >> LANES.saturating_sub(count - first);
            while near != 0 {
                let other = &rest[near.trailing_zeros() as usize..][..self.k];
                if unknown_too || !other.contains(&UNKNOWN) {
                    total += self.between_windows(window, other);
                }
                near &= near - 1;
            }
        }
        total
    }

    /// Adds the pairs of known windows that start at the same position.
    #[inline(always)]
    fn add_aligned<const N: usize>(
        &self,
        letters: &[u16],
        panel: &[[u16; N]],
        held: &mut [[u16; N]; SPAN],
        out: &mut [f64; N],
    ) {
        let (length, mut distance) = (letters.len().min(panel.len()), [0u16; N]);
        for at in 0..self.k - 1 {
            for lane in 0..N {
                distance[lane] += difference(letters[at], panel[at][lane]);
            }
        }
        for first in (self.k - 1..length).step_by(SPAN) {
            let held = &mut held[..SPAN.min(length - first)];
            for (end, held) in (first..).zip(held.iter_mut()) {
                let (entering, others) = (letters[end], &panel[end]);
                let (leaving, earlier) = (letters[end + 1 - self.k], &panel[end + 1 - self.k]);
                for lane in 0..N {
                    held[lane] = distance[lane] + difference(entering, others[lane]);
                    distance[lane] = held[lane] - difference(leaving, earlier[lane]);
                }
            }
            for (wanted, &value) in (0..).zip(&self.by_distance) {
                let mut counts = [0u16; N];
                for held in held.iter() {
                    for lane in 0..N {
                        counts[lane] += (held[lane] == wanted) as u16;
                    }
                }
                for lane in 0..N {
                    out[lane] += value * counts[lane] as f64;
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn values<const N: usize>(
        &self,
        coded: &Coded,
        (row, others): (usize, &[u32]),
        panel: &[[u16; N]],
        pace: &mut Pace,
    ) -> Result<[f64; N]> {
        let (letters, mut total) = (coded.get(row), [0.0; N]);
        if !self.by_distance.is_empty() && letters.len().min(panel.len()) >= self.k {
            let (mut held, last) = ([[0; N]; SPAN], letters.len() - self.k);
            for offset in 0..=last + panel.len() - self.k {
                let letters = &letters[last.saturating_sub(offset)..];
                let panel = &panel[offset.saturating_sub(last)..];
                self.add_aligned(letters, panel, &mut held, &mut total);
                pace.count(letters.len().min(panel.len()))?;
            }
        }
        if !self.by_differences.is_empty() {
            for (total, &other) in total.iter_mut().zip(others) {
                *total += self.with_unknown(coded, row, other as usize, pace)?;
            }
        }
        Ok(total)
    }

    pub(super) fn cost(&self, length: f64) -> f64 {
        let known = 0.04 * self.by_distance.len() as f64 * length * length;
        let partly_known = self.partly_known.len() as f64 / (self.ends.len() - 1).max(1) as f64;
        known + 1.0 + partly_known * (30.0 + length)
    }
}

#[inline(always)]
fn difference(a: u16, b: u16) -> u16 {
    if a.max(b) >= UNKNOWN { VOID } else { (a != b) as u16 }
}
