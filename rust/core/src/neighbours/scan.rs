//! A pass over any kernel's values: tiles in f32 rule out the rows that are surely too far, and
//! f64 values rank the rest.

use super::shortlist::Shortlist;
use super::{Poll, Search, overflow};
use crate::job::Pace;
use crate::kernel::{PANEL, Precision, Source, stride};
use crate::linalg::pieces;
use crate::memory::extend;
use crate::simd::{Lanes, Real};
use crate::{Context, Result};
use std::iter::repeat_n;
use std::sync::Arc;

/// Training rows are the source's left ones, and queries its right ones.
pub struct Scan(pub Arc<dyn Source>);

impl Search for Scan {
    fn shape(&self) -> (usize, usize) {
        self.0.shape()
    }

    fn cost(&self) -> f64 {
        self.0.shape().0 as f64 * (self.0.cost() + 1.0)
    }

    fn batch(&self) -> (usize, usize) {
        (PANEL, 2 * PANEL)
    }

    fn shortlists(
        &self,
        poll: Poll,
        right: &[u32],
        k: f64,
        context: Context,
    ) -> Result<Vec<Shortlist>> {
        let rows = self.contenders(poll, right, k, context)?;
        let prune = |list: &mut Shortlist, pace: &mut Pace| list.settle(k, pace);
        self.scan::<f64>(poll, (&rows, right), usize::MAX, &prune, context)?.ok_or_else(overflow)
    }
}

impl Scan {
    /// The rows that may be among some query's nearest, judged by f32 values and their error
    /// bound. That is all of them if the bound tells too few apart.
    fn contenders(&self, poll: Poll, right: &[u32], k: f64, context: Context) -> Result<Vec<u32>> {
        let (voters, all) = (poll.voters, Vec::from_iter(0..self.shape().0 as u32));
        let margin = 2.0 * voters.ranks.factor.abs() * self.0.bounds().error();
        let wanted = k * (voters.lists() * right.len()) as f64;
        if !margin.is_finite() || 4.0 * wanted > all.len() as f64 {
            return Ok(all);
        }
        let longest = super::longest_list(k);
        let prune = |list: &mut Shortlist, pace: &mut Pace| list.prune(k, margin, pace);
        let Some(lists) = self.scan::<f32>(poll, (&all, right), longest, &prune, context)? else {
            return Ok(all);
        };
        let mut rows: Vec<_> =
            lists.iter().flat_map(|it| &it.candidates).map(|it| it.row).collect();
        rows.sort_unstable();
        rows.dedup();
        Ok(rows)
    }

    /// Puts each row on the lists whose limit its rank is within; `prune` gives a list's new limit.
    /// None if a list grew past `longest`, or a rank was not finite.
    fn scan<T: Precision>(
        &self,
        poll: Poll,
        (rows, right): (&[u32], &[u32]),
        longest: usize,
        prune: &dyn Fn(&mut Shortlist, &mut Pace) -> Result<f64>,
        context: Context,
    ) -> Result<Option<Vec<Shortlist>>> {
        let (voters, mut lists, mut pace) = (poll.voters, Vec::new(), context.pace());
        extend(&mut lists, repeat_n(Shortlist::default(), voters.lists() * right.len()), "KNN")?;
        let mut limits = vec![f64::INFINITY; lists.len()];
        let prepared = T::columns(&*self.0, right, context)?;
        let (height, width) = prepared.tile_shape();
        let mut tile = vec![T::ZERO; height.min(rows.len()) * width.min(stride(&(0..right.len())))];
        for left in rows.chunks(height) {
            context.check()?;
            for queries in pieces(0..right.len(), width) {
                prepared.fill(left, queries.clone(), &mut tile, context)?;
                for (&row, values) in left.iter().zip(tile.chunks(stride(&queries))) {
                    let (offset, code) = (voters.offset(row), voters.codes[row as usize]);
                    let base = code as usize % voters.lists() * right.len() + queries.start;
                    let (values, mut at) = (&values[..queries.len()], 0);
                    while let Some(skipped) = first_within(
                        offset,
                        voters.ranks.factor,
                        &values[at..],
                        &limits[base + at..],
                    ) {
                        at += skipped;
                        let rank = offset + voters.ranks.factor * values[at].wide();
                        let list = &mut lists[base + at];
                        if let Some(new) = poll.candidate(right[queries.start + at], row, rank)
                            && list.push(new)?
                        {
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
