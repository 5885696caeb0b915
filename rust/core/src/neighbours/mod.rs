//! Nearest neighbours in a kernel's space, found exactly: a pass over tiles of f32 values rules
//! out the rows that are surely too far, and f64 values rank the rest.
//!
//! A row of weight w is w neighbours. Rows that tie for the last place share what is left of k
//! in proportion to their weights, so the order of the rows never matters.

use crate::kernel::{PANEL, Precision, Source, stride};
use crate::simd::{Lanes, Real};
use crate::{Context, Result, ensure};

/// Weights that fall short of k by less than this share do so by rounding.
const SHORTFALL: f64 = 1e-12;
/// The most queries that one thread takes at a time.
const BATCH: usize = 2 * PANEL;
/// A list of f32 candidates may be this much longer than it usually needs to be.
const SPARE_PLACES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    /// A class scores its weight among the k rows of lowest rank.
    Vote,
    /// A class scores minus the sum of its own k lowest ranks.
    Similarity,
}

/// Training rows, which are a source's left ones. A row's rank is `offset + factor * value`.
pub struct Voters<'a> {
    pub offsets: &'a [f64],
    pub factor: f64,
    /// Ranks that differ by less than this share of their terms are a tie.
    pub rounding: f64,
    pub weights: &'a [f64],
    pub codes: &'a [u32],
    pub classes: usize,
    pub rule: Rule,
}

#[derive(Clone, Copy)]
struct Candidate {
    rank: f64,
    /// How far rounding may have moved the rank.
    slack: f64,
    weight: f64,
    code: u32,
    row: u32,
}

/// The rows that may yet be among one query's nearest.
#[derive(Clone, Default)]
struct Shortlist {
    candidates: Vec<Candidate>,
    prune_at: usize,
}

impl Shortlist {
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
    fn push(&mut self, candidate: Candidate) -> bool {
        self.candidates.push(candidate);
        self.candidates.len() >= self.prune_at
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
    fn prune(&mut self, k: f64, margin: f64) -> f64 {
        self.sort();
        let limit = self.last_place(k).1 + margin;
        self.candidates.retain(|candidate| candidate.rank <= limit);
        self.prune_at = 2 * self.candidates.len() + 2;
        limit
    }

    fn add_scores(&self, k: f64, rule: Rule, scores: &mut [f64]) {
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
}

impl Voters<'_> {
    /// Adds to `scores`, which is right rows by `ks` by classes.
    pub fn score(
        &self,
        source: &dyn Source,
        ks: &[f64],
        scores: &mut [f64],
        context: Context,
    ) -> Result<()> {
        let ((rows, queries), per_query) = (source.shape(), ks.len() * self.classes);
        ensure!(
            [self.offsets.len(), self.weights.len(), self.codes.len()] == [rows; 3]
                && self.codes.iter().all(|&code| (code as usize) < self.classes)
                && per_query > 0
                && scores.len() == queries * per_query,
            "the neighbours' weights, classes and scores do not match their kernel"
        );
        let context = context.sized_for(rows as f64 * queries as f64 * (source.cost() + 1.0));
        let batch = queries.div_ceil(4 * context.threads()).next_multiple_of(PANEL);
        let batch = batch.clamp(PANEL, BATCH);
        let most = ks.iter().copied().fold(0.0, f64::max);
        context.for_each(
            scores.chunks_mut(batch * per_query).enumerate(),
            |(at, scores), context| {
                let count = scores.len() / per_query;
                let right: Vec<u32> =
                    (at * batch..at * batch + count).map(|row| row as u32).collect();
                let shortlists = self.shortlists(source, &right, most, context.part(0.0))?;
                for (number, mut shortlist) in shortlists.into_iter().enumerate() {
                    shortlist.merge_equals();
                    shortlist.prune(most, 0.0);
                    let scores = &mut scores[number % count * per_query..][..per_query];
                    for (&k, scores) in ks.iter().zip(scores.chunks_mut(self.classes)) {
                        shortlist.add_scores(k, self.rule, scores);
                    }
                }
                context.advance(1.0);
                Ok(())
            },
        )
    }

    fn lists(&self) -> usize {
        if self.rule == Rule::Similarity { self.classes } else { 1 }
    }

    /// The rows that may be among some query's nearest, judged by f32 values and their error
    /// bound. That is all of them if the bound tells too few apart.
    fn contenders(
        &self,
        source: &dyn Source,
        right: &[u32],
        k: f64,
        context: Context,
    ) -> Result<Vec<u32>> {
        let all: Vec<u32> = (0..self.codes.len() as u32).collect();
        let margin = 2.0 * self.factor.abs() * source.bounds().error();
        let wanted = k * (self.lists() * right.len()) as f64;
        if !margin.is_finite() || 4.0 * wanted > all.len() as f64 {
            return Ok(all);
        }
        let longest = 8 * k as usize + SPARE_PLACES;
        let mut lists = vec![Shortlist::default(); self.lists() * right.len()];
        let complete =
            self.scan::<f32>(source, &all, right, context, &mut |list, limit, found| {
                let list = &mut lists[list];
                if list.push(found) {
                    *limit = list.prune(k, margin);
                }
                list.candidates.len() <= longest
            })?;
        if !complete {
            return Ok(all);
        }
        let mut rows = Vec::new();
        for mut list in lists {
            list.prune(k, margin);
            rows.extend(list.candidates.iter().map(|candidate| candidate.row));
        }
        rows.sort_unstable();
        rows.dedup();
        Ok(rows)
    }

    /// A shortlist for each query; under the similarity rule, that many for each class.
    fn shortlists(
        &self,
        source: &dyn Source,
        right: &[u32],
        k: f64,
        context: Context,
    ) -> Result<Vec<Shortlist>> {
        let rows = self.contenders(source, right, k, context)?;
        let mut lists = vec![Shortlist::default(); self.lists() * right.len()];
        let finite =
            self.scan::<f64>(source, &rows, right, context, &mut |list, limit, found| {
                let list = &mut lists[list];
                if list.push(found) {
                    list.merge_equals();
                    *limit = list.prune(k, 0.0);
                }
                true
            })?;
        ensure!(finite, "the kernel overflows; scale the features (Standardize)");
        Ok(lists)
    }

    /// Offers each row to the lists whose limit its rank is within, with the list's number and
    /// limit. False if `offer` gave up, or a rank was not finite.
    fn scan<T: Precision>(
        &self,
        source: &dyn Source,
        rows: &[u32],
        right: &[u32],
        context: Context,
        offer: &mut dyn FnMut(usize, &mut f64, Candidate) -> bool,
    ) -> Result<bool> {
        let mut limits = vec![f64::INFINITY; self.lists() * right.len()];
        let prepared = T::columns(source, right, context)?;
        let (height, width) = prepared.tile_shape();
        let mut tile = vec![T::ZERO; height.min(rows.len()) * width.min(stride(&(0..right.len())))];
        for left in rows.chunks(height) {
            context.check()?;
            for first in (0..right.len()).step_by(width) {
                let queries = first..right.len().min(first + width);
                let tile = &mut tile[..left.len() * stride(&queries)];
                prepared.fill(left, queries.clone(), tile)?;
                for (&row, values) in left.iter().zip(tile.chunks(stride(&queries))) {
                    let (offset, code) = (self.offsets[row as usize], self.codes[row as usize]);
                    let base = code as usize % self.lists() * right.len() + first;
                    let (values, mut at) = (&values[..queries.len()], 0);
                    while let Some(skipped) =
                        first_within(offset, self.factor, &values[at..], &limits[base + at..])
                    {
                        at += skipped;
                        let rank = offset + self.factor * values[at].wide();
                        let slack = self.rounding * (rank.abs() + offset.abs());
                        let weight = self.weights[row as usize];
                        let found = Candidate { rank, slack, weight, code, row };
                        if !(rank.is_finite() && offer(base + at, &mut limits[base + at], found)) {
                            return Ok(false);
                        }
                        at += 1;
                    }
                }
            }
        }
        Ok(true)
    }
}

crate::dispatch! {
    /// The first place where `offset + factor * value` is not above its limit.
    fn first_within<S, T: Real>(
        offset: f64,
        factor: f64,
        values: &[T],
        limits: &[f64],
    ) -> Option<usize> {
        let lanes = S::F64::LANES;
        let mut start = 0;
        for (values, limits) in values.chunks_exact(lanes).zip(limits.chunks_exact(lanes)) {
            let ranks = S::F64::splat(offset) + S::F64::splat(factor) * T::load_wide::<S>(values);
            let above = ranks.greater_bits(S::F64::load(limits)).trailing_ones() as usize;
            if above < lanes {
                return Some(start + above);
            }
            start += lanes;
        }
        let within = |&at: &usize| {
            let rank = offset + factor * values[at].wide();
            rank.partial_cmp(&limits[at]).is_none_or(|side| side.is_le())
        };
        (start..values.len()).find(within)
    }
}
