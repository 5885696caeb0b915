//! Rows in the order of a k-d tree (Friedman, Bentley and Finkel, 1977), under bounding boxes. A
//! node measures all of its 32 boxes or rows at once, and visits the nearest first. Distances are
//! summed in f64 from differences, so they need no second look.

use super::shortlist::{Candidate, Shortlist};
use super::{Poll, Search, overflow, write_row};
use crate::job::Pace;
use crate::kernel::Measure;
use crate::memory::filled;
use crate::simd::{Lanes, Simd};
use crate::storage::AnyMatrix;
use crate::{Buffer, Context, Result, dispatch, either};
use std::hint::select_unpredictable;

/// The rows of a leaf, and the children of any other node.
const FAN: usize = 32;
const PLACE: u64 = FAN as u64 - 1;
/// Enough for 2³² rows.
const MOST_LEVELS: usize = 7;
/// The rows of a node that decide which feature it splits.
const SAMPLED: usize = 16;
/// The rows whose neighbours are looked for, to learn how much of the tree a query visits.
const PROBES: usize = 16;

type Line = [f64; FAN];

/// The nodes of one height.
struct Level {
    /// For each node and feature: a leaf's values, or the children's least and then their greatest.
    lines: Buffer<Line>,
    children: usize,
}

/// How many of some leaves go to the left. A power of two keeps each node's leaves together.
fn half(leaves: usize) -> usize {
    leaves.next_power_of_two() / 2
}

pub struct Tree {
    is_l1: bool,
    width: usize,
    /// The feature and the value that part each leaf from the one before it.
    splits: Vec<(usize, f64)>,
    /// From the leaves to the root.
    levels: Vec<Level>,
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
    let middle = half(splits.len());
    let order = |a: &(f64, u32), b: &(f64, u32)| a.0.total_cmp(&b.0);
    splits[middle] = (feature, keyed.select_nth_unstable_by(middle * FAN, order).1.0);
    let context = context.sized_for(10.0 * keyed.len() as f64);
    let ((low, high), (left, right)) =
        (keyed.split_at_mut(middle * FAN), splits.split_at_mut(middle));
    context.for_each([(low, left), (high, right)].into_iter(), |(keyed, splits), context| {
        partition((values, width), keyed, splits, context)
    })
}

impl Tree {
    /// For finite rows of at least one feature. The cost is that of finding `k` rows.
    pub fn new(matrix: &AnyMatrix, measure: Measure, k: f64, context: Context) -> Result<Self> {
        let (count, width, leaves) = (matrix.len(), matrix.width(), matrix.len().div_ceil(FAN));
        let (mut values, mut pace) = (Buffer::zeroed(count.saturating_mul(width))?, context.pace());
        let mut keyed = filled((0.0, 0), count, "KNN's tree")?;
        for (row, (out, entry)) in values.chunks_mut(width).zip(&mut keyed).enumerate() {
            write_row(matrix, row, out);
            entry.1 = row as u32;
            pace.count(width)?;
        }
        let (values, mut splits) = (&values[..], vec![(0, 0.0); leaves]);
        partition((values, width), &mut keyed, &mut splits, context)?;
        let mut lines = Buffer::<Line>::zeroed(leaves * width)?;
        let parts = lines.chunks_mut(256 * width).zip(keyed.chunks(256 * FAN));
        context.for_each(parts, |(lines, keyed), _| {
            for (lines, keyed) in lines.chunks_mut(width).zip(keyed.chunks(FAN)) {
                for (at, &(_, row)) in keyed.iter().enumerate() {
                    let row = &values[row as usize * width..];
                    lines.iter_mut().zip(row).for_each(|(line, &x)| line[at] = x);
                }
            }
            Ok(())
        })?;
        let mut levels = vec![Level { lines, children: count }];
        while let Some(below) = levels.last().filter(|it| it.children > FAN) {
            levels.push(below.boxed(width, &mut pace)?);
        }
        let rows = keyed.iter().map(|entry| entry.1).collect();
        let is_l1 = measure == Measure::L1Distance;
        let mut tree = Self { is_l1, width, splits, levels, rows, cost: 0.0 };
        let (mut point, mut nodes) = (vec![0.0; width], 0);
        for probe in 0..PROBES {
            write_row(matrix, probe * count / PROBES, &mut point);
            nodes += nearest(&tree, &point, None, k + 1.0, &mut pace)?.1;
        }
        tree.cost = 400.0 + nodes as f64 / PROBES as f64 * (25.0 + 2.5 * width as f64);
        Ok(tree)
    }
}

impl Level {
    /// The level above.
    fn boxed(&self, width: usize, pace: &mut Pace) -> Result<Self> {
        let children = self.children.div_ceil(FAN);
        let mut lines = Buffer::<Line>::zeroed(children.div_ceil(FAN) * 2 * width)?;
        for (node, own) in self.lines.chunks(self.lines.len() / children).enumerate() {
            let filled = FAN.min(self.children - node * FAN);
            let out = lines[node / FAN * 2 * width..].as_chunks_mut::<2>().0;
            for (own, [least, greatest]) in own.chunks(own.len() / width).zip(out) {
                least[node % FAN] = own[0][..filled].iter().copied().fold(f64::INFINITY, f64::min);
                let ends = own[own.len() - 1][..filled].iter().copied();
                greatest[node % FAN] = ends.fold(f64::NEG_INFINITY, f64::max);
            }
            pace.count(FAN * width)?;
        }
        Ok(Self { lines, children })
    }
}

/// Minus each child's distance, with its place in the last five bits. Those are far below what
/// counts as a tie, and let one maximum find both the nearest child and its place.
#[inline(always)]
fn keys_of<S: Simd>(tree: &Tree, height: usize, node: usize, point: &[f64]) -> Line {
    let (lanes, lines) = (S::F64::LANES, &tree.levels[height].lines);
    let mut totals = [S::F64::zero(); FAN / 2];
    let totals = &mut totals[..FAN / lanes];
    if height == 0 {
        for (&x, line) in point.iter().zip(&lines[node * point.len()..]) {
            for (at, total) in totals.iter_mut().enumerate() {
                *total =
                    added(tree.is_l1, *total, S::F64::load(&line[at * lanes..]) - S::F64::splat(x));
            }
        }
    } else {
        for (&x, [least, greatest]) in
            point.iter().zip(lines[2 * node * point.len()..].as_chunks().0)
        {
            for (at, total) in totals.iter_mut().enumerate() {
                let inside = S::F64::splat(x)
                    .max(Lanes::load(&least[at * lanes..]))
                    .min(Lanes::load(&greatest[at * lanes..]));
                *total = added(tree.is_l1, *total, inside - S::F64::splat(x));
            }
        }
    }
    let mut keys = [0.0; FAN];
    for (at, total) in totals.iter().enumerate() {
        total.min(S::F64::splat(f64::MAX)).store(&mut keys[at * lanes..]);
    }
    for (at, key) in keys.iter_mut().enumerate() {
        *key = -f64::from_bits(key.to_bits() & !PLACE | at as u64);
    }
    keys
}

#[inline(always)]
fn added<V: Lanes>(is_l1: bool, total: V, gap: V) -> V {
    if is_l1 { total + gap.abs() } else { gap.mul_add(gap, total) }
}

dispatch! {
    /// A point's shortlist, and how many nodes it took. Without a poll and the query's number in
    /// it, every row weighs 1.
    fn nearest<S>(
        tree: &Tree,
        point: &[f64],
        poll: Option<(&Poll, u32)>,
        k: f64,
        pace: &mut Pace,
    ) -> Result<(Shortlist, usize)> {
        let (mut list, mut limit, mut nodes) = (Shortlist::default(), f64::INFINITY, 1);
        let mut height = tree.levels.len() - 1;
        // For each height: the node, the key of its last child to be visited, and all its keys.
        let (mut path, mut keys) = ([(0, 1.0); MOST_LEVELS], [[0.0; FAN]; MOST_LEVELS]);
        keys[height] = keys_of::<S>(tree, height, 0, point);
        while let Some(level) = tree.levels.get(height) {
            let ((node, last), none) = (path[height], S::F64::splat(f64::NEG_INFINITY));
            let mut best = none;
            for keys in keys[height].chunks_exact(S::F64::LANES) {
                best = best.max(S::F64::splat(last).select_greater(Lanes::load(keys), Lanes::load(keys), none));
            }
            let key = best.largest();
            let rank = f64::from_bits((-key).to_bits() & !PLACE);
            if rank > limit.min(f64::MAX) {
                height += 1;
                continue;
            }
            path[height].1 = key;
            let child = node * FAN + (key.to_bits() & PLACE) as usize;
            if child >= level.children {
                continue;
            }
            if height > 0 {
                (height, nodes) = (height - 1, nodes + 1);
                (path[height], keys[height]) = ((child, 1.0), keys_of::<S>(tree, height, child, point));
                pace.count(FAN)?;
                continue;
            }
            let (row, alike) = (tree.rows[child], Candidate { rank, slack: 0.0, weight: 1.0, code: 0, row: 0 });
            if let Some(new) = poll.map_or(Some(alike), |(poll, query)| poll.candidate(query, row, rank)) {
                if rank > 1e308 {
                    return Err(overflow());
                }
                list.offer(new, k, &mut limit, pace)?;
            }
        }
        list.finish(k, pace).map(|()| (list, nodes))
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
                        let middle = node.0 + half(node.1 - node.0);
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
        let (width, mut pace) = (self.0.width, context.pace());
        let mut points = vec![0.0; queries.len() * width];
        for (&query, point) in queries.iter().zip(points.chunks_mut(width)) {
            either!(self.1, |it| it.row(query as usize).for_each(|at, x| point[at] = x));
        }
        let list = |(&query, point): (&u32, &[f64])| {
            nearest(self.0, point, Some((&poll, query)), k, &mut pace).map(|found| found.0)
        };
        queries.iter().zip(points.chunks(width)).map(list).collect()
    }
}
