//! Nearest neighbours in a kernel's space, found exactly.
//!
//! A row of weight w is w neighbours. Rows that tie for the last place share what is left of k
//! in proportion to their weights, so the order of the rows changes no score. Of classes that tie
//! for the top score, the nearer wins. Every [`Search`] finds the same rows.

mod index;
mod quantised;
mod scan;
mod shortlist;
#[cfg(test)]
mod tests;
mod tree;

pub use index::Index;
pub use scan::Scan;

use crate::memory::filled;
use crate::storage::AnyMatrix;
use crate::{Context, Error, Result, either, ensure};
use shortlist::{Candidate, Shortlist, argmax_all};
use std::sync::Mutex;

/// What a batch's shortlists should stay within. With a huge k, it has fewer queries.
const BATCH_BYTES: usize = 256 << 20;

/// How many neighbours are looked at to settle a tie between classes.
fn tie_depth(k: f64) -> f64 {
    2.0 * k + 100.0
}

/// Past this length, a list of rows with inexact ranks tells too few of them apart.
fn longest_list(k: f64) -> usize {
    (8.0 * k + 64.0) as usize
}

#[inline]
fn write_row(matrix: &AnyMatrix, row: usize, out: &mut [f64]) {
    either!(matrix, |matrix| matrix.row(row).write_dense(out));
}

fn overflow() -> Error {
    Error::Value("the kernel overflows; scale the features (Standardize)".into())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    /// A class scores its weight among the k rows of lowest rank.
    Vote,
    /// A class scores minus the sum of its own k lowest ranks.
    Similarity,
}

/// A way to find the training rows that are nearest to some queries.
pub trait Search: Sync {
    /// How many training rows and queries there are.
    fn shape(&self) -> (usize, usize);

    /// Roughly the nanoseconds that one query takes.
    fn cost(&self) -> f64;

    /// One thread best takes a multiple of the first number of queries, up to the second.
    fn batch(&self) -> (usize, usize);

    /// The queries in the order that is quickest to search in.
    fn order(&self, _context: Context) -> Result<Vec<u32>> {
        Ok((0..self.shape().1 as u32).collect())
    }

    /// A sorted shortlist for each query; under the similarity rule, that many for each class.
    fn shortlists(
        &self,
        poll: Poll,
        queries: &[u32],
        k: f64,
        context: Context,
    ) -> Result<Vec<Shortlist>>;
}

/// A row's rank is `offset + factor * value`.
pub struct Ranks {
    /// Empty for zeros.
    pub offsets: Vec<f64>,
    pub factor: f64,
    /// Ranks that differ by less than this share of their terms are a tie.
    pub rounding: f64,
}

/// The training rows' weights and classes.
pub struct Voters {
    ranks: Ranks,
    /// Empty if each is 1, which spares a search the cache misses.
    weights: Vec<f64>,
    total_weight: f64,
    codes: Vec<u32>,
    classes: usize,
    rule: Rule,
    first_rows: Vec<[usize; 2]>,
}

/// The fold of each training row and of each query. No row votes on a query of its own fold.
#[derive(Clone, Copy)]
pub struct Folds<'a> {
    pub rows: &'a [u32],
    pub queries: &'a [u32],
}

/// Who may vote on which query.
#[derive(Clone, Copy)]
pub struct Poll<'a> {
    voters: &'a Voters,
    folds: Option<Folds<'a>>,
    first_rows: &'a [[usize; 2]],
}

impl Poll<'_> {
    /// Where a class first comes among the rows that vote on a query.
    fn first_row(&self, query: u32, code: u32) -> usize {
        let [first, other] = self.first_rows[code as usize];
        if first == usize::MAX || self.may_vote(query, first) { first } else { other }
    }

    #[inline]
    fn may_vote(&self, query: u32, row: usize) -> bool {
        self.folds.is_none_or(|folds| folds.rows[row] != folds.queries[query as usize])
    }

    #[inline]
    fn candidate(&self, query: u32, row: u32, rank: f64) -> Option<Candidate> {
        let Voters { ranks, weights, codes, .. } = self.voters;
        let slack = ranks.rounding * (rank.abs() + self.voters.offset(row).abs());
        let (weight, code) =
            (weights.get(row as usize).copied().unwrap_or(1.0), codes[row as usize]);
        self.may_vote(query, row as usize).then_some(Candidate { rank, slack, weight, code, row })
    }
}

/// Each class's first row, and its first in another fold than that one.
fn first_rows(codes: &[u32], classes: usize, folds: Option<&[u32]>) -> Vec<[usize; 2]> {
    let mut firsts = vec![[usize::MAX; 2]; classes];
    for (row, &code) in codes.iter().enumerate() {
        let [first, other] = &mut firsts[code as usize];
        *first = row.min(*first);
        if folds.is_some_and(|folds| folds[row] != folds[*first]) {
            *other = row.min(*other);
        }
    }
    firsts
}

/// Copies the rows of `own` to their `places` among the rows of `all`.
fn scatter<T: Copy>(own: &[T], places: &[u32], all: &mut [T]) {
    let width = own.len() / places.len();
    for (row, &place) in own.chunks(width).zip(places) {
        all[place as usize * width..][..width].copy_from_slice(row);
    }
}

impl Voters {
    pub fn new(
        ranks: Ranks,
        weights: Vec<f64>,
        codes: Vec<u32>,
        classes: usize,
        rule: Rule,
    ) -> Result<Self> {
        ensure!(
            weights.len() == codes.len()
                && [0, codes.len()].contains(&ranks.offsets.len())
                && codes.iter().all(|&code| (code as usize) < classes),
            "the neighbours' weights and classes do not match"
        );
        let (total_weight, first_rows) = (weights.iter().sum(), first_rows(&codes, classes, None));
        let weights = if weights.iter().all(|&it| it == 1.0) { Vec::new() } else { weights };
        Ok(Self { ranks, weights, total_weight, codes, classes, rule, first_rows })
    }

    pub fn classes(&self) -> usize {
        self.classes
    }

    #[inline]
    fn offset(&self, row: u32) -> f64 {
        self.ranks.offsets.get(row as usize).copied().unwrap_or(0.0)
    }

    fn lists(&self) -> usize {
        if self.rule == Rule::Similarity { self.classes } else { 1 }
    }

    /// Writes `scores`, which is queries by `ks` by classes, and gives the winning class for each
    /// query and k.
    pub fn score(
        &self,
        search: &dyn Search,
        folds: Option<Folds>,
        ks: &[f64],
        scores: &mut [f64],
        context: Context,
    ) -> Result<Vec<u32>> {
        let ((rows, queries), per_query) = (search.shape(), ks.len() * self.classes);
        ensure!(
            self.codes.len() == rows
                && folds.is_none_or(|it| (it.rows.len(), it.queries.len()) == (rows, queries))
                && per_query > 0
                && scores.len() == queries * per_query,
            "the neighbours' classes, folds and scores do not match their kernel"
        );
        let context = context.sized_for(queries as f64 * search.cost());
        let most = ks.iter().copied().fold(0.0, f64::max);
        // A list grows to twice the rows that weigh k before it is pruned, in a vector that doubles.
        let share = 2.0 * most * self.lists() as f64 / self.total_weight;
        let bytes = 4 * size_of::<Candidate>() * (share.min(1.0) * rows as f64 + 1.0) as usize;
        let bytes = bytes + size_of::<f64>() * per_query;
        let room = BATCH_BYTES.min(context.memory() / context.threads());
        let (step, largest) = search.batch();
        let turns = queries.div_ceil(largest * context.threads()).max(1) * context.threads();
        let batch = queries.div_ceil(turns).next_multiple_of(step).min(room / bytes).max(1);
        let in_folds = folds.map(|it| first_rows(&self.codes, self.classes, Some(it.rows)));
        let poll =
            Poll { voters: self, folds, first_rows: in_folds.as_ref().unwrap_or(&self.first_rows) };
        let (mut winners, order) = (vec![0; queries * ks.len()], search.order(context.part(0.0))?);
        let out = Mutex::new((scores, &mut winners));
        context.for_each(order.chunks(batch), |right, context| {
            let mut own = filled(0.0, right.len() * per_query, "KNN's scores")?;
            let found = self.score_batch((search, poll), right, ks, &mut own, context.part(0.0))?;
            let (scores, winners) = &mut *out.lock().map_err(|_| Error::Cancelled)?;
            scatter(&own, right, scores);
            scatter(&found, right, winners);
            context.advance(1.0);
            Ok(())
        })?;
        Ok(winners)
    }

    /// For each query, the `k` rows of lowest rank and their ranks. Of equals the earlier comes first,
    /// so each row must be a class of its own, and of weight 1.
    pub fn nearest(
        &self,
        search: &dyn Search,
        k: usize,
        context: Context,
    ) -> Result<Vec<(u32, f64)>> {
        let (rows, queries) = search.shape();
        ensure!(
            [self.codes.len(), self.classes] == [rows; 2]
                && (1..=rows).contains(&k)
                && self.lists() == 1,
            "the neighbours do not match their kernel"
        );
        let context = context.sized_for(queries as f64 * search.cost());
        let poll = Poll { voters: self, folds: None, first_rows: &self.first_rows };
        let (mut found, order) =
            (filled((0, 0.0), queries * k, "KNN's neighbours")?, search.order(context.part(0.0))?);
        let out = Mutex::new(&mut found);
        context.for_each(order.chunks(search.batch().1), |right, context| {
            let mut own = Vec::new();
            for list in search.shortlists(poll, right, k as f64, context.part(0.0))? {
                let list = Shortlist::joined([list].iter());
                let first = list.candidates.get(..k).ok_or_else(overflow)?;
                own.extend(first.iter().map(|it| (it.row, it.rank)));
            }
            scatter(&own, right, &mut out.lock().map_err(|_| Error::Cancelled)?);
            context.advance(1.0);
            Ok(())
        })?;
        Ok(found)
    }

    /// Adds to `scores`, and gives the winning class for each query and k.
    fn score_batch(
        &self,
        (search, poll): (&dyn Search, Poll),
        right: &[u32],
        ks: &[f64],
        scores: &mut [f64],
        context: Context,
    ) -> Result<Vec<u32>> {
        let most = ks.iter().copied().fold(0.0, f64::max);
        let lists = search.shortlists(poll, right, most, context)?;
        let own = |query: usize| lists[query..].iter().step_by(right.len());
        let (mut winners, mut open, mut tied, mut pace) =
            (Vec::new(), Vec::new(), Vec::new(), context.pace());
        for (query, scores) in scores.chunks_mut(ks.len() * self.classes).enumerate() {
            let mut joined = None;
            for (&k, scores) in ks.iter().zip(scores.chunks_mut(self.classes)) {
                for list in own(query) {
                    list.add_scores(k, self.rule, scores);
                    pace.count(list.candidates.len())?;
                }
                tied.clear();
                tied.extend(argmax_all(scores));
                pace.count(scores.len())?;
                if tied.len() > 1 {
                    let nearest = match self.lists() {
                        1 => &lists[query],
                        _ => joined.get_or_insert_with(|| Shortlist::joined(own(query))),
                    };
                    nearest.narrow(most.min(tie_depth(k)), &mut tied, &mut pace)?;
                }
                if tied.len() > 1 {
                    open.push((right[query], winners.len(), tied.clone()));
                }
                winners.push(tied.first().copied().unwrap_or(0));
            }
        }
        let mut again: Vec<u32> = open.iter().map(|it| it.0).collect();
        again.dedup();
        if again.is_empty() {
            return Ok(winners);
        }
        let lists = search.shortlists(poll, &again, tie_depth(most), context)?;
        for (place, ties) in open.chunk_by_mut(|a, b| a.0 == b.0).enumerate() {
            let nearest = Shortlist::joined(lists[place..].iter().step_by(again.len()));
            pace.count(nearest.candidates.len())?;
            for (query, at, tied) in ties {
                nearest.narrow(tie_depth(ks[*at % ks.len()]), tied, &mut pace)?;
                // Only the rows' order is left to tell these apart without the classes' names.
                let first = tied.iter().min_by_key(|&&code| poll.first_row(*query, code));
                winners[*at] = first.copied().unwrap_or(0);
            }
        }
        Ok(winners)
    }
}
