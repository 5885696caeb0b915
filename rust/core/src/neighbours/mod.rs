//! Nearest neighbours in a kernel's space, found exactly by one pass over tiles of f64 values.
//!
//! A row of weight w is w neighbours. Rows that tie for the last place share what is left of k
//! in proportion to their weights, so the order of the rows never matters.

use crate::kernel::{PANEL, Source, stride};
use crate::{Context, Result, ensure};

/// Weights that fall short of k by less than this share do so by rounding.
const SHORTFALL: f64 = 1e-12;
/// The most queries that one thread takes at a time.
const BATCH: usize = 3 * PANEL;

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

    /// Sorts, drops what cannot be among the `k` nearest, and gives the highest rank that can.
    fn prune(&mut self, k: f64) -> f64 {
        self.candidates.sort_by(|a, b| a.rank.total_cmp(&b.rank).then(a.code.cmp(&b.code)));
        // Merging keeps the list short however many rows tie.
        self.candidates.dedup_by(|later, kept| {
            let same = (later.rank, later.code) == (kept.rank, kept.code);
            kept.weight += if same { later.weight } else { 0.0 };
            same
        });
        let (_, highest) = self.last_place(k);
        self.candidates.retain(|candidate| candidate.rank <= highest);
        self.prune_at = 2 * self.candidates.len() + 2;
        highest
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
                    shortlist.prune(most);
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

    /// A shortlist for each query; under the similarity rule, that many for each class.
    fn shortlists(
        &self,
        source: &dyn Source,
        right: &[u32],
        k: f64,
        context: Context,
    ) -> Result<Vec<Shortlist>> {
        let by_class = self.rule == Rule::Similarity;
        let count = right.len() * if by_class { self.classes } else { 1 };
        let mut shortlists = vec![Shortlist::default(); count];
        let mut limits = vec![f64::INFINITY; count];
        let prepared = source.exact(right, context)?;
        let (height, width) = prepared.tile_shape();
        let rows: Vec<u32> = (0..self.codes.len() as u32).collect();
        let mut tile = vec![0.0; height.min(rows.len()) * width.min(stride(&(0..right.len())))];
        for left in rows.chunks(height) {
            context.check()?;
            for queries in (0..right.len()).step_by(width).map(|at| at..right.len().min(at + width))
            {
                let tile = &mut tile[..left.len() * stride(&queries)];
                prepared.fill(left, queries.clone(), tile)?;
                for (&row, values) in left.iter().zip(tile.chunks(stride(&queries))) {
                    let list = if by_class { self.codes[row as usize] as usize } else { 0 };
                    let own = list * right.len() + queries.start..list * right.len() + queries.end;
                    let (lists, limits) = (&mut shortlists[own.clone()], &mut limits[own]);
                    self.offer(row as usize, &values[..queries.len()], k, lists, limits)?;
                }
            }
        }
        Ok(shortlists)
    }

    /// Puts a row on the shortlists of the queries that it is near enough to.
    fn offer(
        &self,
        row: usize,
        values: &[f64],
        k: f64,
        shortlists: &mut [Shortlist],
        limits: &mut [f64],
    ) -> Result<()> {
        let (offset, weight, code) = (self.offsets[row], self.weights[row], self.codes[row]);
        let mut query = 0;
        while let Some(skipped) =
            first_within(offset, self.factor, &values[query..], &limits[query..])
        {
            query += skipped;
            let rank = offset + self.factor * values[query];
            ensure!(rank.is_finite(), "the kernel overflows; scale the features (Standardize)");
            let slack = self.rounding * (rank.abs() + offset.abs());
            let shortlist = &mut shortlists[query];
            shortlist.candidates.push(Candidate { rank, slack, weight, code });
            if shortlist.candidates.len() >= shortlist.prune_at {
                limits[query] = shortlist.prune(k);
            }
            query += 1;
        }
        Ok(())
    }
}

crate::dispatch! {
    /// The first place where `offset + factor * value` is not above its limit.
    fn first_within<S>(offset: f64, factor: f64, values: &[f64], limits: &[f64]) -> Option<usize> {
        use crate::simd::Lanes;
        let lanes = S::F64::LANES;
        let mut start = 0;
        for (values, limits) in values.chunks_exact(lanes).zip(limits.chunks_exact(lanes)) {
            let ranks = S::F64::splat(offset) + S::F64::splat(factor) * S::F64::load(values);
            let above = ranks.greater_bits(S::F64::load(limits)).trailing_ones() as usize;
            if above < lanes {
                return Some(start + above);
            }
            start += lanes;
        }
        let within = |&at: &usize| {
            (offset + factor * values[at]).partial_cmp(&limits[at]).is_none_or(|side| side.is_le())
        };
        (start..values.len()).find(within)
    }
}
