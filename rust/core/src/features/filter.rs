//! How well each column, on its own, tells classes apart or follows a number.

use super::columns::{Entry, map_columns};
use crate::job::Pace;
use crate::linalg::{is_constant, unit_for};
use crate::memory::require;
use crate::storage::AnyMatrix;
use crate::{Context, Result, dispatch, ensure};
use std::array::from_fn;

/// Added to each count of the odds, so that a feature absent from a class has a finite score.
const PSEUDO_COUNT: f64 = 0.5;
const MOST_PAIRED_CLASSES: usize = 1000;
/// With more, one column's area under the curve can take long enough to need checkpoints.
const MANY_CLASSES: usize = 16;
/// Dense columns are summed this many at a time, each in the order that a sparse one is.
const STRIP: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Score {
    Golub,
    Roc,
    F,
    Correlation,
    LogOdds,
    Predictivity,
}

/// With many classes, a score is the largest over these two-class problems.
#[derive(Clone, Copy, PartialEq)]
pub enum Contrast {
    Pairs,
    Rest,
}

/// One or more targets for the same rows, laid one after another.
#[derive(Clone, Copy)]
pub enum Targets<'a> {
    Classes { codes: &'a [u32], count: usize, contrast: Contrast },
    Numbers(&'a [f64]),
}

/// Columns by targets, row-major. Weight 2 is the row twice.
pub fn filter_scores(
    matrix: &AnyMatrix,
    targets: Targets,
    weights: &[f64],
    score: Score,
    context: Context,
) -> Result<Vec<f64>> {
    match matrix.is_sparse() || score == Score::Roc {
        true => in_strips::<1>(matrix, targets, weights, score, context),
        false => in_strips::<STRIP>(matrix, targets, weights, score, context),
    }
}

fn in_strips<const N: usize>(
    matrix: &AnyMatrix,
    targets: Targets,
    weights: &[f64],
    score: Score,
    context: Context,
) -> Result<Vec<f64>> {
    let rows = matrix.len();
    let length = match targets {
        Targets::Classes { codes, .. } => codes.len(),
        Targets::Numbers(values) => values.len(),
    };
    ensure!(
        rows > 0 && weights.len() == rows && length > 0 && length % rows == 0,
        "{rows} rows do not match {} weights and {length} targets",
        weights.len()
    );
    let depth = length / rows;
    let context =
        context.sized_for(4.0 * (matrix.entries() + matrix.width()) as f64 * depth as f64);
    // A sparse matrix is transposed whole, and a dense one a few columns at a time by each thread.
    let at_once = if matrix.is_sparse() { usize::MAX } else { 9 * rows * context.threads() };
    require(size_of::<Entry>() * at_once.min(matrix.entries()), "Filter's copy of the columns")?;
    let (codes, count, contrast) = match targets {
        Targets::Classes { codes, count, contrast } => (codes, count, contrast),
        Targets::Numbers(values) => {
            return correlations::<N>(matrix, values, weights, score, context);
        }
    };
    ensure!(codes.iter().all(|&code| (code as usize) < count), "a class is outside 0..{count}");
    let paired = contrast == Contrast::Pairs && score != Score::F;
    ensure!(
        !paired || count <= MOST_PAIRED_CLASSES,
        "Filter: {count} classes are too many to compare in pairs (the limit is \
         {MOST_PAIRED_CLASSES}); use multiclass=\"rest\""
    );
    require(
        (24 * depth + size_of::<Sums<N>>() * context.threads()) * count,
        "Filter's tables of the classes",
    )?;
    let labelings: Vec<_> =
        codes.chunks(rows).map(|codes| Labeling::new(codes, count, weights, paired)).collect();
    let steps = if paired { count * count } else { count };
    let start = || (Scratch::default(), Vec::new(), context.pace());
    map_columns(
        matrix,
        weights,
        depth,
        context,
        start,
        |own, strip: &mut [Entry<N>], out, context| {
            let (scratch, sums, pace) = own;
            if score == Score::Roc {
                context.sort_by(strip, |a, b| a.values[0].total_cmp(&b.values[0]))?;
            }
            let units = units_of(strip);
            for (target, labeling) in labelings.iter().enumerate() {
                pace.count(strip.len() + N * steps)?;
                if score == Score::Roc {
                    out[target] = labeling.best_auc(strip, scratch, pace)?;
                } else if !strip.is_empty() {
                    labeling.summarise(strip, units, sums);
                    for (lane, out) in out.chunks_mut(depth).enumerate() {
                        scratch.groups.clear();
                        scratch.groups.extend(
                            labeling.present.iter().map(|&it| labeling.group(sums, it, lane)),
                        );
                        out[target] = labeling.best_by_moments(score, scratch);
                    }
                }
            }
            Ok(())
        },
    )
}

dispatch! {
    /// Runs a closure that is always inlined, in the widest registers.
    fn vectorised<S, F: FnOnce()>(work: F) {
        work();
    }
}

/// What brings each column near 1. No score depends on it, and squares of 1e300 would overflow.
fn units_of<const N: usize>(strip: &[Entry<N>]) -> [f64; N] {
    let larger =
        |most: [f64; N], entry: &Entry<N>| from_fn(|at| greater(entry.values[at].abs(), most[at]));
    strip.iter().fold([0.0; N], larger).map(unit_for)
}

/// Unlike `f64::max`, this is one vector instruction.
#[inline(always)]
fn greater(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// A column's values in some rows.
#[derive(Clone, Copy, Default)]
struct Group {
    weight: f64,
    non_zero: f64,
    mean: f64,
    /// Of the deviations from the mean.
    squares: f64,
}

impl Group {
    fn joined(self, other: Self) -> Self {
        if self.weight == 0.0 {
            return other;
        }
        let (weight, gap) = (self.weight + other.weight, other.mean - self.mean);
        let share = other.weight / weight;
        Self {
            weight,
            non_zero: self.non_zero + other.non_zero,
            mean: self.mean + gap * share,
            squares: self.squares + other.squares + gap * gap * self.weight * share,
        }
    }

    fn against(self, other: Self, score: Score) -> f64 {
        let log_odds = |group: Self| {
            let zero = (group.weight - group.non_zero).max(0.0);
            (group.non_zero / PSEUDO_COUNT).ln_1p() - (zero / PSEUDO_COUNT).ln_1p()
        };
        let gap = (self.mean - other.mean).abs();
        match score {
            Score::LogOdds => (log_odds(self) - log_odds(other)).abs(),
            Score::Predictivity => {
                (self.non_zero / self.weight - other.non_zero / other.weight).abs()
            }
            _ if is_constant(self.mean.min(other.mean), self.mean.max(other.mean)) => 0.0,
            Score::Golub => {
                gap / (self.squares / self.weight + other.squares / other.weight).sqrt()
            }
            _ => {
                let both = self.joined(other);
                let between = gap * gap * self.weight * (other.weight / both.weight);
                (between / both.squares).sqrt().min(1.0)
            }
        }
    }
}

/// What two passes over some columns find for a class. `rows` are those that are not zero.
#[derive(Clone, Copy)]
struct Sums<const N: usize> {
    rows: [f64; N],
    non_zero: [f64; N],
    min: [f64; N],
    max: [f64; N],
    mean: [f64; N],
    squares: [f64; N],
}

#[derive(Default)]
struct Scratch {
    groups: Vec<Group>,
    later: Vec<Group>,
    zeros: Vec<f64>,
    below: Vec<f64>,
    tied: Vec<f64>,
    touched: Vec<usize>,
    wins: Vec<f64>,
}

fn refill<T: Clone>(values: &mut Vec<T>, count: usize, value: T) {
    values.clear();
    values.resize(count, value);
}

struct Labeling<'a> {
    codes: &'a [u32],
    weights: &'a [f64],
    paired: bool,
    class_weights: Vec<f64>,
    class_rows: Vec<usize>,
    /// The classes that have weight.
    present: Vec<usize>,
}

impl<'a> Labeling<'a> {
    fn new(codes: &'a [u32], count: usize, weights: &'a [f64], paired: bool) -> Self {
        let (mut class_weights, mut class_rows) = (vec![0.0; count], vec![0; count]);
        for (&code, &weight) in codes.iter().zip(weights).filter(|(_, weight)| **weight > 0.0) {
            class_weights[code as usize] += weight;
            class_rows[code as usize] += 1;
        }
        let present = (0..count).filter(|&class| class_rows[class] > 0).collect();
        Self { codes, weights, paired, class_weights, class_rows, present }
    }

    fn class_and_weight<const N: usize>(&self, entry: &Entry<N>) -> (usize, f64) {
        (self.codes[entry.row] as usize, self.weights[entry.row])
    }

    /// Leaves the sums of each class, in the columns' `units`.
    fn summarise<const N: usize>(
        &self,
        strip: &[Entry<N>],
        units: [f64; N],
        sums: &mut Vec<Sums<N>>,
    ) {
        vectorised(
            #[inline(always)]
            || self.add_up(strip, units, sums),
        );
    }

    #[inline(always)]
    fn add_up<const N: usize>(&self, strip: &[Entry<N>], units: [f64; N], sums: &mut Vec<Sums<N>>) {
        let (zeros, min, max) = ([0.0; N], [f64::INFINITY; N], [f64::NEG_INFINITY; N]);
        let empty = Sums { rows: zeros, non_zero: zeros, min, max, mean: zeros, squares: zeros };
        refill(sums, self.class_rows.len(), empty);
        for entry in strip {
            let (class, weight) = self.class_and_weight(entry);
            let (own, values) = (&mut sums[class], entry.values);
            for at in 0..N {
                let (x, counts) =
                    (values[at] * units[at], if values[at] != 0.0 { 1.0 } else { 0.0 });
                own.rows[at] += counts;
                own.non_zero[at] += counts * weight;
                own.mean[at] += weight * x;
                // These are read only where no row is zero.
                own.min[at] = if x < own.min[at] { x } else { own.min[at] };
                own.max[at] = greater(x, own.max[at]);
            }
        }
        for &class in &self.present {
            let (own, weight) = (&mut sums[class], self.class_weights[class]);
            for at in 0..N {
                own.mean[at] /= weight;
                if own.rows[at] == self.class_rows[class] as f64 {
                    // A class with one value then has exactly that mean, and no deviation.
                    own.mean[at] = own.mean[at].max(own.min[at]).min(own.max[at]);
                } else {
                    own.squares[at] =
                        (weight - own.non_zero[at]).max(0.0) * own.mean[at] * own.mean[at];
                }
            }
        }
        for entry in strip {
            let (class, weight) = self.class_and_weight(entry);
            let (own, values) = (&mut sums[class], entry.values);
            for at in 0..N {
                let square = (values[at] * units[at] - own.mean[at]).powi(2);
                own.squares[at] += if values[at] != 0.0 { weight * square } else { 0.0 };
            }
        }
    }

    fn group<const N: usize>(&self, sums: &[Sums<N>], class: usize, lane: usize) -> Group {
        let (Sums { non_zero, mean, squares, .. }, weight) =
            (&sums[class], self.class_weights[class]);
        Group { weight, non_zero: non_zero[lane], mean: mean[lane], squares: squares[lane] }
    }

    /// From the scratch space's group for each class that is present.
    fn best_by_moments(&self, score: Score, scratch: &mut Scratch) -> f64 {
        let Scratch { groups, later, .. } = scratch;
        if groups.len() < 2 || groups.iter().all(|group| group.non_zero == 0.0) {
            return 0.0;
        }
        if score == Score::F {
            return variance_ratio(groups);
        }
        let mut best = 0.0;
        if self.paired {
            for (first, group) in groups.iter().enumerate() {
                let scores = groups[..first].iter().map(|&other| group.against(other, score));
                best = scores.fold(best, f64::max);
            }
            return best;
        }
        refill(later, groups.len() + 1, Group::default());
        for class in (0..groups.len()).rev() {
            later[class] = later[class + 1].joined(groups[class]);
        }
        let mut earlier = Group::default();
        for (&group, &later) in groups.iter().zip(&later[1..]) {
            best = group.against(earlier.joined(later), score).max(best);
            earlier = earlier.joined(group);
        }
        best
    }

    /// The largest max(AUC, 1 − AUC) of a sorted column. Ties earn half.
    fn best_auc<const N: usize>(
        &self,
        column: &[Entry<N>],
        scratch: &mut Scratch,
        pace: &mut Pace,
    ) -> Result<f64> {
        let count = self.class_weights.len();
        // Each class meets every class, or else all classes as one.
        let rivals = if self.paired { count } else { 1 };
        let total: f64 = self.class_weights.iter().sum();
        let Scratch { zeros, below, tied, touched, wins, .. } = scratch;
        zeros.clone_from(&self.class_weights);
        for entry in column {
            let (class, weight) = self.class_and_weight(entry);
            zeros[class] -= weight;
        }
        refill(below, rivals, 0.0);
        refill(tied, count, 0.0);
        refill(wins, count * rivals, 0.0);
        let unit = unit_for(total);
        let mut settle = |members: &mut dyn Iterator<Item = (usize, f64)>| {
            for (class, weight) in members.filter(|&(_, weight)| weight > 0.0) {
                if tied[class] == 0.0 {
                    touched.push(class);
                }
                tied[class] += weight * unit;
            }
            let rival = |class: usize| class.min(rivals - 1);
            touched.iter().for_each(|&class| below[rival(class)] += tied[class] / 2.0);
            for &class in touched.iter() {
                let wins = wins[class * rivals..].iter_mut().zip(below.iter());
                wins.for_each(|(wins, below)| *wins += tied[class] * below);
            }
            for class in touched.drain(..) {
                below[rival(class)] += std::mem::take(&mut tied[class]) / 2.0;
            }
        };
        let (negative, positive) = column.split_at(column.partition_point(|e| e.values[0] < 0.0));
        for (side, zeros) in [(negative, &zeros[..]), (positive, &[])] {
            for tie in side.chunk_by(|a, b| a.values == b.values) {
                settle(&mut tie.iter().map(|entry| self.class_and_weight(entry)));
                if rivals > MANY_CLASSES {
                    pace.count(rivals)?;
                }
            }
            settle(&mut zeros.iter().copied().enumerate());
        }

        let mut best = 0.5;
        let mut consider = |wins: f64, contests: f64| {
            if contests > 0.0 {
                best = (wins.max(contests - wins) / contests).min(1.0).max(best);
            }
        };
        for (place, &class) in self.present.iter().enumerate() {
            let weight = self.class_weights[class] * unit;
            if self.paired {
                for &other in &self.present[..place] {
                    let contests = weight * (self.class_weights[other] * unit);
                    consider(wins[class * count + other], contests);
                }
            } else {
                consider(wins[class] - weight * weight / 2.0, weight * (total * unit - weight));
            }
        }
        Ok(best)
    }
}

/// The F statistic of a one-way analysis of variance.
fn variance_ratio(groups: &[Group]) -> f64 {
    let means = || groups.iter().map(|group| group.mean);
    if is_constant(means().fold(f64::INFINITY, f64::min), means().fold(f64::NEG_INFINITY, f64::max))
    {
        return 0.0;
    }
    let all = groups.iter().fold(Group::default(), |all, &group| all.joined(group));
    let between: f64 = groups.iter().map(|g| g.weight * (g.mean - all.mean).powi(2)).sum();
    let within: f64 = groups.iter().map(|group| group.squares).sum();
    let classes = groups.len() as f64;
    between / within * (all.weight - classes).max(1.0) / (classes - 1.0)
}

/// |r|, or its F statistic.
fn correlations<const N: usize>(
    matrix: &AnyMatrix,
    targets: &[f64],
    weights: &[f64],
    score: Score,
    context: Context,
) -> Result<Vec<f64>> {
    ensure!(matches!(score, Score::F | Score::Correlation), "this score needs classes");
    let one_class = vec![0; matrix.len()];
    let all = Labeling::new(&one_class, 1, weights, false);
    let total = all.class_weights[0];
    ensure!(total > 0.0, "there are no rows of positive weight");
    let count = all.class_rows[0] as f64;
    let varies =
        |rows: f64, min: f64, max: f64| rows > 0.0 && !(rows == count && is_constant(min, max));
    // Each target as weight · deviation / its norm, which sums to zero.
    let directions: Vec<Vec<f64>> = (targets.chunks(matrix.len()))
        .map(|values| {
            let entries = values.iter().enumerate().map(|(row, &it)| Entry { values: [it], row });
            let entries: Vec<_> = entries.filter(|entry| weights[entry.row] > 0.0).collect();
            let (mut direction, mut sums, [unit]) =
                (vec![0.0; values.len()], Vec::new(), units_of(&entries));
            all.summarise(&entries, [unit], &mut sums);
            let Sums {
                rows: [rows], min: [min], max: [max], mean: [mean], squares: [squares], ..
            } = sums[0];
            for Entry { values: [value], row } in
                entries.into_iter().filter(|_| varies(rows, min, max))
            {
                direction[row] = weights[row] * (value * unit - mean) / squares.sqrt();
            }
            direction
        })
        .collect();
    let (start, depth) = (|| (Vec::new(), context.pace()), directions.len());
    map_columns(
        matrix,
        weights,
        depth,
        context,
        start,
        |(sums, pace), strip: &mut [Entry<N>], out, _| {
            let units = units_of(strip);
            all.summarise(strip, units, sums);
            let Sums { rows, min, max, mean, squares, .. } = sums[0];
            let pivots: [f64; N] = from_fn(|at| if rows[at] == count { mean[at] } else { 0.0 });
            for (target, direction) in directions.iter().enumerate() {
                pace.count(strip.len())?;
                let add = |sums: [f64; N], Entry { values, row }: &Entry<N>| {
                    from_fn(|at| sums[at] + (values[at] * units[at] - pivots[at]) * direction[*row])
                };
                let products = strip.iter().fold([0.0; N], add);
                for (at, out) in out.chunks_mut(depth).enumerate() {
                    let r = (products[at].abs() / squares[at].sqrt()).min(1.0);
                    out[target] = match score {
                        _ if !varies(rows[at], min[at], max[at]) => 0.0,
                        Score::F => r * r / (1.0 - r * r) * (total - 2.0).max(1.0),
                        _ => r,
                    };
                }
            }
            Ok(())
        },
    )
}
