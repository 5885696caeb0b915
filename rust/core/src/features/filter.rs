//! How well each column, on its own, tells classes apart or follows a number.

use super::columns::{Entry, map_columns};
use crate::job::Pace;
use crate::linalg::{is_constant, unit_for};
use crate::memory::require;
use crate::storage::Matrix;
use crate::{Context, Result, ensure};

/// Added to each count of the odds, so that a feature absent from a class has a finite score.
const PSEUDO_COUNT: f64 = 0.5;
const MOST_PAIRED_CLASSES: usize = 1000;
/// With more, one column's area under the curve can take long enough to need checkpoints.
const MANY_CLASSES: usize = 16;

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
    matrix: &Matrix,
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
    // A sparse matrix is transposed whole, and a dense one 8 columns at a time by each thread.
    let at_once = if matrix.is_sparse() { usize::MAX } else { 8 * rows * context.threads() };
    require(size_of::<Entry>() * at_once.min(matrix.entries()), "Filter's copy of the columns")?;
    let (codes, count, contrast) = match targets {
        Targets::Classes { codes, count, contrast } => (codes, count, contrast),
        Targets::Numbers(values) => {
            return correlations(matrix, values, weights, score, context);
        }
    };
    ensure!(codes.iter().all(|&code| (code as usize) < count), "a class is outside 0..{count}");
    let paired = contrast == Contrast::Pairs && score != Score::F;
    ensure!(
        !paired || count <= MOST_PAIRED_CLASSES,
        "Filter: {count} classes are too many to compare in pairs (the limit is \
         {MOST_PAIRED_CLASSES}); use multiclass=\"rest\""
    );
    require(24 * depth * count, "Filter's tables of the classes")?;
    let labelings: Vec<_> =
        codes.chunks(rows).map(|codes| Labeling::new(codes, count, weights, paired)).collect();
    let steps = if paired { count * count } else { count };
    let start = || (Scratch::default(), context.pace());
    map_columns(matrix, weights, depth, context, start, |(scratch, pace), column, out, context| {
        match score {
            Score::Roc => context.sort_by(column, |a, b| a.value.total_cmp(&b.value))?,
            _ => bring_near_one(column),
        }
        for (labeling, out) in labelings.iter().zip(out) {
            pace.count(column.len() + steps)?;
            *out = match score {
                Score::Roc => labeling.best_auc(column, scratch, pace)?,
                _ if column.is_empty() => 0.0,
                _ => labeling.best_by_moments(column, score, scratch),
            };
        }
        Ok(())
    })
}

/// No score depends on a column's unit, and squares of 1e300 would overflow.
fn bring_near_one(column: &mut [Entry]) {
    let unit = unit_for(column.iter().fold(0.0, |most, entry| entry.value.abs().max(most)));
    column.iter_mut().for_each(|entry| entry.value *= unit);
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

/// What a pass over a column's entries finds for a class.
#[derive(Clone, Copy)]
struct Seen {
    rows: usize,
    min: f64,
    max: f64,
}

#[derive(Default)]
struct Scratch {
    groups: Vec<Group>,
    later: Vec<Group>,
    seen: Vec<Seen>,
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

    fn class_and_weight(&self, entry: &Entry) -> (usize, f64) {
        (self.codes[entry.row] as usize, self.weights[entry.row])
    }

    /// Leaves a group for each class that is present.
    fn summarise(&self, column: &[Entry], groups: &mut Vec<Group>, seen: &mut Vec<Seen>) {
        refill(groups, self.class_rows.len(), Group::default());
        refill(seen, groups.len(), Seen { rows: 0, min: f64::INFINITY, max: f64::NEG_INFINITY });
        for entry in column {
            let (class, weight) = self.class_and_weight(entry);
            let (group, seen) = (&mut groups[class], &mut seen[class]);
            group.non_zero += weight;
            group.mean += weight * entry.value;
            seen.rows += 1;
            seen.min = if entry.value < seen.min { entry.value } else { seen.min };
            seen.max = if entry.value > seen.max { entry.value } else { seen.max };
        }
        for &class in &self.present {
            let (group, seen) = (&mut groups[class], seen[class]);
            group.weight = self.class_weights[class];
            group.mean /= group.weight;
            if seen.rows == self.class_rows[class] {
                // A class with one value then has exactly that mean, and no deviation.
                group.mean = group.mean.max(seen.min).min(seen.max);
            } else {
                group.squares = (group.weight - group.non_zero).max(0.0) * group.mean * group.mean;
            }
        }
        for entry in column {
            let (class, weight) = self.class_and_weight(entry);
            groups[class].squares += weight * (entry.value - groups[class].mean).powi(2);
        }
        groups.retain(|group| group.weight > 0.0);
    }

    fn best_by_moments(&self, column: &[Entry], score: Score, scratch: &mut Scratch) -> f64 {
        let Scratch { groups, later, seen, .. } = scratch;
        self.summarise(column, groups, seen);
        if groups.len() < 2 {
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
    fn best_auc(&self, column: &[Entry], scratch: &mut Scratch, pace: &mut Pace) -> Result<f64> {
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
        let (negative, positive) = column.split_at(column.partition_point(|e| e.value < 0.0));
        for (side, zeros) in [(negative, &zeros[..]), (positive, &[])] {
            for tie in side.chunk_by(|a, b| a.value == b.value) {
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
fn correlations(
    matrix: &Matrix,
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
    let moments = |column: &mut [Entry], scratch: &mut Scratch| {
        bring_near_one(column);
        all.summarise(column, &mut scratch.groups, &mut scratch.seen);
        let (Seen { rows, min, max }, group) = (scratch.seen[0], scratch.groups[0]);
        let full = rows == all.class_rows[0];
        (rows > 0 && !(full && is_constant(min, max))).then_some((group, full))
    };
    // Each target as weight · deviation / its norm, which sums to zero.
    let directions: Vec<Vec<f64>> = (targets.chunks(matrix.len()))
        .map(|values| {
            let entries = values.iter().enumerate().map(|(row, &value)| Entry { value, row });
            let mut entries: Vec<_> = entries.filter(|entry| weights[entry.row] > 0.0).collect();
            let mut direction = vec![0.0; values.len()];
            if let Some((Group { mean, squares, .. }, _)) =
                moments(&mut entries, &mut Scratch::default())
            {
                for Entry { value, row } in entries {
                    direction[row] = weights[row] * (value - mean) / squares.sqrt();
                }
            }
            direction
        })
        .collect();
    let start = || (Scratch::default(), context.pace());
    let depth = directions.len();
    map_columns(matrix, weights, depth, context, start, |(scratch, pace), column, out, _| {
        let Some((group, full)) = moments(column, scratch) else { return Ok(()) };
        let pivot = if full { group.mean } else { 0.0 };
        for (direction, out) in directions.iter().zip(out) {
            pace.count(column.len())?;
            let sum: f64 = column.iter().map(|e| (e.value - pivot) * direction[e.row]).sum();
            let r = (sum.abs() / group.squares.sqrt()).min(1.0);
            *out =
                if score == Score::F { r * r / (1.0 - r * r) * (total - 2.0).max(1.0) } else { r };
        }
        Ok(())
    })
}
