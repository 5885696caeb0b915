//! One query's nearest rows so far, and how they vote.

use super::Rule;
use crate::Result;
use crate::job::Pace;
use crate::memory::reserve;

/// Weights that fall short of k by less than this share do so by rounding.
const SHORTFALL: f64 = 1e-12;
/// Up to this length, insertion is quicker than sorting now and then.
const SHORT: usize = 48;

#[derive(Clone, Copy)]
pub struct Candidate {
    pub rank: f64,
    /// How far rounding may have moved the rank.
    pub slack: f64,
    pub weight: f64,
    pub code: u32,
    pub row: u32,
}

/// The rows that may yet be among one query's nearest.
#[derive(Clone, Default)]
pub struct Shortlist {
    pub candidates: Vec<Candidate>,
    prune_at: usize,
}

impl Shortlist {
    /// The candidates of several lists as one.
    pub fn joined<'a>(lists: impl Iterator<Item = &'a Self>) -> Self {
        let candidates = lists.flat_map(|list| list.candidates.iter().copied()).collect();
        let mut all = Self { candidates, prune_at: 0 };
        all.sort();
        all
    }

    /// The lowest and highest rank that tie for place `k` of the sorted candidates.
    fn last_place(&self, k: f64) -> (f64, f64) {
        let mut seen = 0.0;
        let last = self.candidates.iter().find(|candidate| {
            seen += candidate.weight;
            seen >= k * (1.0 - SHORTFALL)
        });
        last.map_or((f64::INFINITY, f64::INFINITY), |at| (at.rank - at.slack, at.rank + at.slack))
    }

    /// Whether it is now time to prune.
    pub fn push(&mut self, candidate: Candidate) -> Result<bool> {
        reserve(&mut self.candidates, 1, "KNN's nearest rows (a smaller k needs less)")?;
        self.candidates.push(candidate);
        Ok(self.candidates.len() >= self.prune_at)
    }

    fn sort(&mut self) {
        self.candidates.sort_by(|a, b| a.rank.total_cmp(&b.rank).then(a.code.cmp(&b.code)));
    }

    /// Keeps the list short however many rows tie.
    fn merge_equals(&mut self) {
        self.sort();
        self.candidates.dedup_by(|later, kept| {
            let same = (later.rank, later.code) == (kept.rank, kept.code);
            kept.weight += if same { later.weight } else { 0.0 };
            same
        });
    }

    /// Sorts, drops what lies more than `margin` past the `k` nearest, and gives that limit.
    pub fn prune(&mut self, k: f64, margin: f64, pace: &mut Pace) -> Result<f64> {
        pace.count(self.candidates.len())?;
        self.sort();
        let limit = self.last_place(k).1 + margin;
        self.candidates.retain(|candidate| candidate.rank <= limit);
        self.prune_at = 2 * self.candidates.len() + 2;
        Ok(limit)
    }

    /// [`Self::prune`] for exact ranks.
    pub fn settle(&mut self, k: f64, pace: &mut Pace) -> Result<f64> {
        self.merge_equals();
        self.prune(k, 0.0, pace)
    }

    /// Takes a row, and lowers `limit` to the highest rank that may still count. A short list stays
    /// sorted, so that its limit never lags.
    #[inline(always)]
    pub fn offer(
        &mut self,
        new: Candidate,
        k: f64,
        limit: &mut f64,
        pace: &mut Pace,
    ) -> Result<()> {
        let mut place = self.candidates.len();
        if self.prune_at > 0 || place >= SHORT {
            if self.push(new)? {
                *limit = self.settle(k, pace)?.min(*limit);
            }
            return Ok(());
        }
        if place == 0 {
            self.candidates.reserve(SHORT / 3);
        }
        self.candidates.push(new);
        let list = &mut self.candidates[..];
        while place > 0 && list[place - 1].rank > new.rank {
            list[place] = list[place - 1];
            place -= 1;
        }
        list[place] = new;
        *limit = self.last_place(k).1.min(*limit);
        while self.candidates.pop_if(|last| last.rank > *limit).is_some() {}
        Ok(())
    }

    /// Sorts a list after the last [`Self::offer`].
    pub fn finish(&mut self, k: f64, pace: &mut Pace) -> Result<()> {
        if self.prune_at > 0 { self.settle(k, pace).map(drop) } else { Ok(()) }
    }

    pub fn add_scores(&self, k: f64, rule: Rule, scores: &mut [f64]) {
        let (lowest, highest) = self.last_place(k);
        let nearest = &self.candidates[..self.candidates.partition_point(|at| at.rank <= highest)];
        let (sure, tied) = nearest.split_at(nearest.partition_point(|at| at.rank < lowest));
        let total = |part: &[Candidate]| part.iter().map(|at| at.weight).sum::<f64>();
        for (part, share) in [(sure, 1.0), (tied, ((k - total(sure)) / total(tied)).min(1.0))] {
            for candidate in part {
                let worth = if rule == Rule::Vote { 1.0 } else { -candidate.rank };
                scores[candidate.code as usize] += share * candidate.weight * worth;
            }
        }
    }

    /// Goes outwards through the `k` nearest, which are sorted. At each distance, only those of the
    /// `tied` classes stay that have the most weight there.
    pub fn narrow(&self, k: f64, tied: &mut Vec<u32>, pace: &mut Pace) -> Result<()> {
        let (mut rest, mut seen) = (&self.candidates[..], 0.0);
        while tied.len() > 1 && !rest.is_empty() && seen < k * (1.0 - SHORTFALL) {
            let limit = rest[0].rank + rest[0].slack;
            let level;
            (level, rest) = rest.split_at(rest.partition_point(|at| at.rank <= limit));
            if let [alone] = level {
                seen += alone.weight;
                if tied.binary_search(&alone.code).is_ok() {
                    tied.retain(|&code| code == alone.code);
                }
                pace.count(0)?;
                continue;
            }
            let mut weights = vec![0.0; tied.len()];
            for candidate in level {
                seen += candidate.weight;
                if let Ok(place) = tied.binary_search(&candidate.code) {
                    weights[place] += candidate.weight;
                }
            }
            *tied = argmax_all(&mut weights).map(|place| tied[place as usize]).collect();
            pace.count(level.len() + weights.len())?;
        }
        Ok(())
    }
}

/// The places of the values that are the largest up to rounding, which it makes equal.
pub fn argmax_all(values: &mut [f64]) -> impl Iterator<Item = u32> {
    let top = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let leads = move |value: f64| value == top || value >= top - SHORTFALL * top.abs();
    values.iter_mut().for_each(|value| *value = if leads(*value) { top } else { *value });
    (0..).zip(values).filter(move |(_, value)| **value == top).map(|(at, _)| at)
}
