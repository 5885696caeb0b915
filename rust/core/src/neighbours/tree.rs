//! A k-d tree (Friedman, Bentley and Finkel, 1977) with the incremental distances to cells of Arya
//! and Mount (1993). Distances are summed in f64 from differences, so they need no second look.

use super::shortlist::{Candidate, Shortlist};
use super::{Poll, Search, overflow, write_row};
use crate::job::Pace;
use crate::kernel::Measure;
use crate::memory::filled;
use crate::simd::Lanes;
use crate::storage::AnyMatrix;
use crate::{Buffer, Context, Result, dispatch, either};
use std::hint::{black_box, select_unpredictable};
use std::ops::Range;

const LEAF: usize = 32;
/// The rows of a node that decide which feature it splits.
const SAMPLED: usize = 16;
/// The rows whose neighbours are looked for, to learn how much of the tree a query visits.
const PROBES: usize = 16;

/// The node over the leaves `a..b` has its split at `(a + b) / 2`, so it needs no pointers.
pub struct Tree {
    is_l1: bool,
    width: usize,
    /// A feature, and a value with no greater one on its left and no less one on its right.
    splits: Vec<(usize, f64)>,
    /// For each leaf and feature, the values of the leaf's rows.
    lines: Buffer<[f64; LEAF]>,
    /// The training rows in the order of the leaves.
    rows: Vec<u32>,
    /// Roughly the nanoseconds that one query takes.
    pub cost: f64,
}

/// Moves the rows into their leaves. `splits` has a place for each leaf, the first unused.
fn partition(
    (values, width): (&[f64], usize),
    keyed: &mut [(f64, u32)],
    splits: &mut [(usize, f64)],
    context: Context,
) -> Result<()> {
    if splits.len() < 2 {
        return Ok(());
    }
    let value = |row: u32, feature: usize| values[row as usize * width + feature];
    let spread = |feature: usize| {
        let sample = (0..SAMPLED).map(|at| value(keyed[at * keyed.len() / SAMPLED].1, feature));
        let mean = sample.clone().sum::<f64>() / SAMPLED as f64;
        (sample.map(|x| (x - mean).abs()).sum::<f64>(), feature)
    };
    let feature = (0..width).map(spread).max_by(|a, b| a.0.total_cmp(&b.0)).map_or(0, |it| it.1);
    let mut pace = context.pace();
    for part in keyed.chunks_mut(1 << 12) {
        part.iter_mut().for_each(|(key, row)| *key = value(*row, feature));
        pace.count(part.len())?;
    }
    let middle = splits.len() / 2;
    let order = |a: &(f64, u32), b: &(f64, u32)| a.0.total_cmp(&b.0);
    splits[middle] = (feature, keyed.select_nth_unstable_by(middle * LEAF, order).1.0);
    let context = context.sized_for(10.0 * keyed.len() as f64);
    let ((low, high), (left, right)) = (keyed.split_at_mut(middle * LEAF), splits.split_at_mut(middle));
    context.for_each([(low, left), (high, right)].into_iter(), |(keyed, splits), context| {
        partition((values, width), keyed, splits, context)
    })
}

impl Tree {
    /// For finite rows of at least one feature. The cost is that of finding `k` rows.
    pub fn new(matrix: &AnyMatrix, measure: Measure, k: f64, context: Context) -> Result<Self> {
        let (count, width, leaves) = (matrix.len(), matrix.width(), matrix.len().div_ceil(LEAF));
        let (mut values, mut pace) = (Buffer::zeroed(count.saturating_mul(width))?, context.pace());
        let mut keyed = filled((0.0, 0), count, "KNN's tree")?;
        for (row, (out, entry)) in values.chunks_mut(width).zip(&mut keyed).enumerate() {
            write_row(matrix, row, out);
            entry.1 = row as u32;
            pace.count(width)?;
        }
        let (values, mut splits) = (&values[..], vec![(0, 0.0); leaves]);
        partition((values, width), &mut keyed, &mut splits, context)?;
        let mut lines = Buffer::<[f64; LEAF]>::zeroed(leaves * width)?;
        let parts = lines.chunks_mut(256 * width).zip(keyed.chunks(256 * LEAF));
        context.for_each(parts, |(lines, keyed), _| {
            for (lines, keyed) in lines.chunks_mut(width).zip(keyed.chunks(LEAF)) {
                for (at, &(_, row)) in keyed.iter().enumerate() {
                    let row = &values[row as usize * width..];
                    lines.iter_mut().zip(row).for_each(|(line, &x)| line[at] = x);
                }
            }
            Ok(())
        })?;
        let rows = keyed.iter().map(|entry| entry.1).collect();
        let is_l1 = measure == Measure::L1Distance;
        let mut tree = Self { is_l1, width, splits, lines, rows, cost: 0.0 };
        let mut walk = Walk::new(&tree, k + 1.0, context);
        for probe in 0..PROBES {
            write_row(matrix, probe * count / PROBES, &mut walk.point);
            walk.nearest(&|row, rank| Some(Candidate { rank, slack: 0.0, weight: 1.0, code: 0, row }))?;
        }
        tree.cost = 500.0 + walk.leaves as f64 / PROBES as f64 * (30.0 + 2.5 * width as f64);
        Ok(tree)
    }
}

/// The state of a search.
struct Walk<'a> {
    tree: &'a Tree,
    k: f64,
    point: Vec<f64>,
    /// Each feature's part of the distance to the current cell.
    gaps: Vec<f64>,
    list: Shortlist,
    limit: f64,
    leaves: usize,
    pace: Pace<'a>,
}

impl<'a> Walk<'a> {
    fn new(tree: &'a Tree, k: f64, context: Context<'a>) -> Self {
        let (point, gaps, list) = (vec![0.0; tree.width], vec![0.0; tree.width], <_>::default());
        Self { tree, k, point, gaps, list, limit: 0.0, leaves: 0, pace: context.pace() }
    }

    fn nearest(&mut self, voter: &impl Fn(u32, f64) -> Option<Candidate>) -> Result<Shortlist> {
        self.limit = f64::INFINITY;
        self.visit(0..self.tree.splits.len(), 0.0, voter)?;
        self.list.finish(self.k, &mut self.pace)?;
        Ok(std::mem::take(&mut self.list))
    }

    fn visit(
        &mut self,
        leaves: Range<usize>,
        distance: f64,
        voter: &impl Fn(u32, f64) -> Option<Candidate>,
    ) -> Result<()> {
        if leaves.len() == 1 {
            return self.read(leaves.start, voter);
        }
        let middle = leaves.start + leaves.len() / 2;
        let (feature, value) = self.tree.splits[middle];
        let (gap, left, right) = (self.point[feature] - value, leaves.start..middle, middle..leaves.end);
        // Two branches, which queries in the order of their leaves make predictable.
        let far = if gap < 0.0 {
            self.visit(left, distance, voter)?;
            right
        } else {
            self.visit(black_box(right), distance, voter)?;
            left
        };
        let (gap, before) = (if self.tree.is_l1 { gap.abs() } else { gap * gap }, self.gaps[feature]);
        let distance = distance + (gap - before);
        if distance <= self.limit {
            self.gaps[feature] = gap;
            self.visit(far, distance, voter)?;
            self.gaps[feature] = before;
        }
        Ok(())
    }

    #[inline(never)]
    fn read(&mut self, leaf: usize, voter: &impl Fn(u32, f64) -> Option<Candidate>) -> Result<()> {
        let (tree, mut ranks, mut order) = (self.tree, [0.0; LEAF], [0; LEAF]);
        let (lines, rows) = (&tree.lines[leaf * tree.width..], &tree.rows[leaf * LEAF..]);
        let leaf = (lines, u32::MAX >> LEAF.saturating_sub(rows.len()));
        let count = distances(tree.is_l1, &self.point, leaf, self.limit, &mut ranks, &mut order);
        for at in order[..count].iter().map(|&at| usize::from(at)) {
            if ranks[at] > self.limit {
                break;
            }
            if let Some(new) = voter(rows[at], ranks[at]) {
                if !new.rank.is_finite() {
                    return Err(overflow());
                }
                self.list.offer(new, self.k, &mut self.limit, &mut self.pace)?;
            }
        }
        self.leaves += 1;
        self.pace.count(LEAF)
    }
}

dispatch! {
    /// Writes the distances to a leaf's rows, and the places of those within `limit`, nearest
    /// first. Gives their count. A leaf is its lines, and a bit for each place that has a row.
    fn distances<S>(
        is_l1: bool,
        point: &[f64],
        leaf: (&[[f64; LEAF]], u32),
        limit: f64,
        out: &mut [f64; LEAF],
        order: &mut [u8; LEAF],
    ) -> usize {
        let (lanes, mut beyond) = (S::F64::LANES, 0);
        let mut totals = [S::F64::zero(); LEAF / 2];
        let totals = &mut totals[..LEAF / lanes];
        for (&x, line) in point.iter().zip(leaf.0) {
            for (at, total) in totals.iter_mut().enumerate() {
                let gap = S::F64::load(&line[at * lanes..]) - S::F64::splat(x);
                *total = if is_l1 { *total + gap.abs() } else { gap.mul_add(gap, *total) };
            }
        }
        for (at, total) in totals.iter().enumerate() {
            total.store(&mut out[at * lanes..]);
            beyond |= total.greater_bits(S::F64::splat(limit)) << (at * lanes);
        }
        // Each row's place is the count of nearer ones, which takes no branch to mispredict.
        let (within, mut keys) = (leaf.1 & !beyond, [0.0; LEAF]);
        if within == 0 {
            return 0;
        }
        for at in 0..LEAF {
            // The last bits make the keys distinct, and are far below what counts as a tie.
            keys[at] = f64::from_bits(out[at].to_bits().min(f64::MAX.to_bits()) & !31 | at as u64);
        }
        let mut rest = within;
        while rest != 0 {
            let (own, mut nearer) = (rest.trailing_zeros() as usize, 0);
            rest &= rest - 1;
            for at in (0..LEAF).step_by(lanes) {
                nearer |= S::F64::splat(keys[own]).greater_bits(S::F64::load(&keys[at..])) << at;
            }
            order[(nearer & within).count_ones() as usize % LEAF] = own as u8;
        }
        within.count_ones() as usize
    }
}

/// A tree, and queries of its width.
impl Search for (&Tree, &AnyMatrix) {
    fn shape(&self) -> (usize, usize) {
        (self.0.rows.len(), self.1.len())
    }

    fn cost(&self) -> f64 {
        self.0.cost
    }

    fn batch(&self) -> (usize, usize) {
        (1, 256)
    }

    /// By their leaves, so that each finds in the cache what the one before it read.
    fn order(&self, context: Context) -> Result<Vec<u32>> {
        const TOGETHER: usize = 64;
        let (Tree { splits, width, .. }, mut keys) = (self.0, vec![0; self.1.len()]);
        let context = context.sized_for(50.0 * keys.len() as f64);
        context.for_each(keys.chunks_mut(64 * TOGETHER).enumerate(), |(part, keys), _| {
            let mut points = vec![0.0; TOGETHER * width];
            for (group, keys) in keys.chunks_mut(TOGETHER).enumerate() {
                let first = (64 * part + group) * TOGETHER;
                let rows = points.chunks_mut(*width).take(keys.len()).zip(first..);
                rows.for_each(|(point, query)| write_row(self.1, query, point));
                // Level by level, so that the queries' loads overlap.
                let mut nodes = [(0, splits.len()); TOGETHER];
                for _ in 0..splits.len().ilog2() {
                    for (node, point) in nodes[..keys.len()].iter_mut().zip(points.chunks(*width)) {
                        let middle = (node.0 + node.1) / 2;
                        let is_left = point[splits[middle].0] < splits[middle].1;
                        *node = select_unpredictable(is_left, (node.0, middle), (middle, node.1));
                    }
                }
                for ((key, node), query) in keys.iter_mut().zip(nodes).zip(first..) {
                    *key = (node.0 as u64) << 32 | query as u64;
                }
            }
            Ok(())
        })?;
        context.sort_by(&mut keys, u64::cmp)?;
        Ok(keys.into_iter().map(|key| key as u32).collect())
    }

    fn shortlists(
        &self,
        poll: Poll,
        queries: &[u32],
        k: f64,
        context: Context,
    ) -> Result<Vec<Shortlist>> {
        // Gathered first, so that their cache misses overlap.
        let (mut walk, width) = (Walk::new(self.0, k, context), self.0.width);
        let mut points = vec![0.0; queries.len() * width];
        for (&query, point) in queries.iter().zip(points.chunks_mut(width)) {
            either!(self.1, |it| it.row(query as usize).for_each(|at, x| point[at] = x));
        }
        let nearest = |(&query, point): (&u32, &[f64])| {
            walk.point.copy_from_slice(point);
            walk.nearest(&|row, rank| poll.candidate(query, row, rank))
        };
        queries.iter().zip(points.chunks(width)).map(nearest).collect()
    }
}
