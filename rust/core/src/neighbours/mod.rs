//! Nearest neighbours in a kernel's space, found exactly: a pass over tiles of f32 values rules
//! out the rows that are surely too far, and f64 values rank the rest.
//!
//! A row of weight w is w neighbours. Rows that tie for the last place share what is left of k
//! in proportion to their weights, so the order of the rows changes no score. Of classes that tie
//! for the top score, the nearer wins.

use crate::job::Pace;
use crate::kernel::{PANEL, Precision, Source, stride};
use crate::linalg::pieces;
use crate::memory::{extend, reserve};
use crate::simd::{Lanes, Real};
use crate::{Context, Error, Result, ensure};
use std::iter::repeat_n;

/// Weights that fall short of k by less than this share do so by rounding.
const SHORTFALL: f64 = 1e-12;
/// The most queries that one thread takes at a time.
const BATCH: usize = 2 * PANEL;
/// What a batch's shortlists should stay within. With a huge k, it has fewer queries.
const BATCH_BYTES: usize = 256 << 20;
/// A list of f32 candidates may be this much longer than it usually needs to be.
const SPARE_PLACES: usize = 64;

/// How many neighbours are looked at to settle a tie between classes.
fn tie_depth(k: f64) -> f64 {
    2.0 * k + 100.0
}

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
    fn push(&mut self, candidate: Candidate) -> Result<bool> {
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
    fn prune(&mut self, k: f64, margin: f64, pace: &mut Pace) -> Result<f64> {
        pace.count(self.candidates.len())?;
        self.sort();
        let limit = self.last_place(k).1 + margin;
        self.candidates.retain(|candidate| candidate.rank <= limit);
        self.prune_at = 2 * self.candidates.len() + 2;
        Ok(limit)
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

    /// Goes outwards through the `k` nearest, which are sorted. At each distance, only those of the
    /// `tied` classes stay that have the most weight there.
    fn narrow(&self, k: f64, tied: &mut Vec<u32>, pace: &mut Pace) -> Result<()> {
        let (mut rest, mut seen) = (&self.candidates[..], 0.0);
        while tied.len() > 1 && !rest.is_empty() && seen < k * (1.0 - SHORTFALL) {
            let limit = rest[0].rank + rest[0].slack;
            let level;
            (level, rest) = rest.split_at(rest.partition_point(|at| at.rank <= limit));
            let mut weights = vec![0.0; tied.len()];
            for candidate in level {
                seen += candidate.weight;
                if let Ok(place) = tied.binary_search(&candidate.code) {
                    weights[place] += candidate.weight;
                }
            }
            *tied = argmax_all(&mut weights).iter().map(|&place| tied[place as usize]).collect();
            pace.count(level.len() + weights.len())?;
        }
        Ok(())
    }
}

/// The places of the values that are the largest up to rounding, which it makes equal.
fn argmax_all(values: &mut [f64]) -> Vec<u32> {
    let top = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let leads = |value: f64| value == top || value >= top - SHORTFALL * top.abs();
    let places: Vec<u32> =
        (0..values.len() as u32).filter(|&at| leads(values[at as usize])).collect();
    places.iter().for_each(|&at| values[at as usize] = top);
    places
}

impl Voters<'_> {
    /// Adds to `scores`, which is right rows by `ks` by classes, and gives the winning class for
    /// each right row and k.
    pub fn score(
        &self,
        source: &dyn Source,
        ks: &[f64],
        scores: &mut [f64],
        context: Context,
    ) -> Result<Vec<u32>> {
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
        let most = ks.iter().copied().fold(0.0, f64::max);
        // A list grows to twice the rows that weigh k before it is pruned, in a vector that doubles.
        let share = 2.0 * most * self.lists() as f64 / self.weights.iter().sum::<f64>();
        let bytes = 2 * size_of::<Candidate>() * (share.min(1.0) * rows as f64 + 1.0) as usize;
        let room = BATCH_BYTES.min(context.memory() / context.threads());
        let batch = batch.clamp(PANEL, BATCH).min((room / bytes).max(1));
        let mut first_rows = vec![usize::MAX; self.classes];
        for (row, &code) in self.codes.iter().enumerate().rev() {
            first_rows[code as usize] = row;
        }
        let mut winners = vec![0; queries * ks.len()];
        let batches =
            scores.chunks_mut(batch * per_query).zip(winners.chunks_mut(batch * ks.len()));
        context.for_each(batches.enumerate(), |(at, (scores, winners)), context| {
            let count = scores.len() / per_query;
            let right: Vec<u32> = (at * batch..at * batch + count).map(|row| row as u32).collect();
            let tied = self.score_batch(source, &right, ks, scores, context.part(0.0))?;
            for (winner, tied) in winners.iter_mut().zip(tied) {
                // Only the rows' order is left to tell these apart without the classes' names.
                *winner = tied.into_iter().min_by_key(|&it| first_rows[it as usize]).unwrap_or(0);
            }
            context.advance(1.0);
            Ok(())
        })?;
        Ok(winners)
    }

    /// Adds to `scores`, and gives for each query and k the classes that nothing sets behind.
    fn score_batch(
        &self,
        source: &dyn Source,
        right: &[u32],
        ks: &[f64],
        scores: &mut [f64],
        context: Context,
    ) -> Result<Vec<Vec<u32>>> {
        let most = ks.iter().copied().fold(0.0, f64::max);
        let lists = self.shortlists(source, right, most, context)?;
        let (mut tied, mut open, mut pace) = (Vec::new(), Vec::new(), context.pace());
        for (query, scores) in scores.chunks_mut(ks.len() * self.classes).enumerate() {
            let mut nearest = None;
            for (&k, scores) in ks.iter().zip(scores.chunks_mut(self.classes)) {
                for list in lists[query..].iter().step_by(right.len()) {
                    list.add_scores(k, self.rule, scores);
                    pace.count(list.candidates.len())?;
                }
                let mut classes = argmax_all(scores);
                pace.count(scores.len())?;
                if classes.len() > 1 {
                    let nearest = nearest.get_or_insert_with(|| self.joined(&lists, query));
                    nearest.narrow(most.min(tie_depth(k)), &mut classes, &mut pace)?;
                }
                if classes.len() > 1 && open.last() != Some(&query) {
                    open.push(query);
                }
                tied.push(classes);
            }
        }
        if !open.is_empty() {
            let again: Vec<u32> = open.iter().map(|&query| right[query]).collect();
            let lists = self.shortlists(source, &again, tie_depth(most), context)?;
            for (place, &query) in open.iter().enumerate() {
                let nearest = self.joined(&lists, place);
                pace.count(nearest.candidates.len())?;
                for (&k, classes) in ks.iter().zip(&mut tied[query * ks.len()..]) {
                    nearest.narrow(tie_depth(k), classes, &mut pace)?;
                }
            }
        }
        Ok(tied)
    }

    /// All of one query's shortlists as one.
    fn joined(&self, lists: &[Shortlist], query: usize) -> Shortlist {
        let own = lists[query..].iter().step_by(lists.len() / self.lists());
        let candidates = own.flat_map(|list| list.candidates.iter().copied()).collect();
        let mut all = Shortlist { candidates, prune_at: 0 };
        all.sort();
        all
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
        let prune = |list: &mut Shortlist, pace: &mut Pace| list.prune(k, margin, pace);
        let Some(lists) = self.scan::<f32>(source, (&all, right), longest, &prune, context)? else {
            return Ok(all);
        };
        let mut rows: Vec<_> =
            lists.iter().flat_map(|it| &it.candidates).map(|it| it.row).collect();
        rows.sort_unstable();
        rows.dedup();
        Ok(rows)
    }

    /// A sorted shortlist for each query; under the similarity rule, that many for each class.
    fn shortlists(
        &self,
        source: &dyn Source,
        right: &[u32],
        k: f64,
        context: Context,
    ) -> Result<Vec<Shortlist>> {
        let rows = self.contenders(source, right, k, context)?;
        let prune = |list: &mut Shortlist, pace: &mut Pace| {
            list.merge_equals();
            list.prune(k, 0.0, pace)
        };
        let lists = self.scan::<f64>(source, (&rows, right), usize::MAX, &prune, context)?;
        let overflow = "the kernel overflows; scale the features (Standardize)";
        lists.ok_or_else(|| Error::Value(overflow.into()))
    }

    /// Puts each row on the lists whose limit its rank is within; `prune` gives a list's new limit.
    /// None if a list grew past `longest`, or a rank was not finite.
    fn scan<T: Precision>(
        &self,
        source: &dyn Source,
        (rows, right): (&[u32], &[u32]),
        longest: usize,
        prune: &dyn Fn(&mut Shortlist, &mut Pace) -> Result<f64>,
        context: Context,
    ) -> Result<Option<Vec<Shortlist>>> {
        let (mut lists, mut pace) = (Vec::new(), context.pace());
        extend(&mut lists, repeat_n(Shortlist::default(), self.lists() * right.len()), "KNN")?;
        let mut limits = vec![f64::INFINITY; lists.len()];
        let prepared = T::columns(source, right, context)?;
        let (height, width) = prepared.tile_shape();
        let mut tile = vec![T::ZERO; height.min(rows.len()) * width.min(stride(&(0..right.len())))];
        for left in rows.chunks(height) {
            context.check()?;
            for queries in pieces(0..right.len(), width) {
                prepared.fill(left, queries.clone(), &mut tile, context)?;
                for (&row, values) in left.iter().zip(tile.chunks(stride(&queries))) {
                    let (offset, code) = (self.offsets[row as usize], self.codes[row as usize]);
                    let base = code as usize % self.lists() * right.len() + queries.start;
                    let (values, mut at) = (&values[..queries.len()], 0);
                    while let Some(skipped) =
                        first_within(offset, self.factor, &values[at..], &limits[base + at..])
                    {
                        at += skipped;
                        let rank = offset + self.factor * values[at].wide();
                        let slack = self.rounding * (rank.abs() + offset.abs());
                        let (list, weight) = (&mut lists[base + at], self.weights[row as usize]);
                        if list.push(Candidate { rank, slack, weight, code, row })? {
                            limits[base + at] = prune(list, &mut pace)?;
                        }
                        if !rank.is_finite() || list.candidates.len() > longest {
                            return Ok(None);
                        }
                        at += 1;
                    }
                }
            }
        }
        lists.iter_mut().try_for_each(|list| prune(list, &mut pace).map(drop))?;
        Ok(Some(lists))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::at_every_level;

    #[test]
    fn the_first_rank_within_its_limit_is_found_at_every_place() {
        at_every_level(|| {
            for (len, place) in (0..20).flat_map(|len| (0..=len).map(move |place| (len, place))) {
                for within in [2.0, 3.0, f32::NAN] {
                    let values: Vec<_> =
                        (0..len).map(|at| if at < place { 1.0 } else { within }).collect();
                    let found = first_within(1.0, -2.0, &values, &vec![-3.0; len]);
                    assert_eq!(found, (place < len).then_some(place));
                }
            }
        });
    }
}
