//! Each column's mean, deviation and range, at any magnitude that f64 holds, by the corrected
//! two-pass algorithm (Chan, Golub and LeVeque, 1983).

use super::tiles::pieces;
use crate::memory::require;
use crate::storage::{Matrix, Row};
use crate::{Context, Result, dispatch, ensure};
use std::ops::Range;

/// A column whose range is at most this share of its size is constant up to rounding.
const ROUNDING: f64 = 8.0 * f64::EPSILON;
const ENTRIES_PER_BLOCK: usize = 1 << 16;
const MOST_BLOCKS: usize = 64;

/// Weighted statistics of each column. Rows of weight zero take no part. The mean of a column
/// is not finite unless all its values are.
pub struct Moments {
    pub mean: Vec<f64>,
    /// Of the population; exactly zero for a column that is constant up to rounding.
    pub deviation: Vec<f64>,
    pub min: Vec<f64>,
    pub max: Vec<f64>,
}

/// A power of two that brings `size` near 1, so that multiplying by it is exact.
pub fn unit_for(size: f64) -> f64 {
    let exponent = (size.to_bits() >> 52 & 0x7ff).clamp(1, 2045);
    f64::from_bits((2046 - exponent) << 52)
}

pub fn is_constant(min: f64, max: f64) -> bool {
    max - min <= ROUNDING * min.abs().max(max.abs())
}

/// The same for values that were rounded to 32 bits. Whole numbers, halves and the like fit 32 bits
/// too, but are exact, so a range as large as theirs always counts.
fn is_constant_in_f32(min: f64, max: f64) -> bool {
    let rounding = 4.0 * f64::from(f32::EPSILON) * min.abs().max(max.abs());
    [min, max].iter().all(|&end| f64::from(end as f32) == end) && max - min <= rounding.min(0.1)
}

/// Some numbers for each column.
type Tally<const N: usize> = [Vec<f64>; N];
/// One such number's first value, and how two of them merge.
type Kind = (f64, fn(f64, f64) -> f64);

/// Runs `add` on the rows, in blocks that do not depend on the thread count, and merges the blocks'
/// tallies.
fn tally<const N: usize>(
    matrix: &Matrix,
    kinds: [Kind; N],
    context: Context,
    add: impl Fn(Range<usize>, &mut Tally<N>) + Sync,
) -> Result<Tally<N>> {
    let (rows, width, entries) = (matrix.len(), matrix.width(), matrix.entries());
    let count = (entries / ENTRIES_PER_BLOCK.max(32 * width)).clamp(1, MOST_BLOCKS);
    require(8 * (N * count + 5) * width, format_args!("the statistics of {width} columns"))?;
    let batch = (ENTRIES_PER_BLOCK * rows).div_ceil(entries.max(1));
    let mut parts = context.sized_for(entries as f64 / 2.0).map(count, |block, context| {
        let mut tally = kinds.map(|(first, _)| vec![first; width]);
        for rows in pieces(rows * block / count..rows * (block + 1) / count, batch) {
            context.check()?;
            add(rows, &mut tally);
        }
        Ok(tally)
    })?;
    let mut total = parts.remove(0);
    for part in parts {
        for ((total, part), (_, merge)) in total.iter_mut().zip(part).zip(kinds) {
            total.iter_mut().zip(part).for_each(|(total, x)| *total = merge(*total, x));
        }
    }
    Ok(total)
}

dispatch! {
    /// The minimum, the maximum, the sum of share · x and (if sparse) the number of stored values.
    fn add_values<S>(matrix: &Matrix, shares: &[f64], rows: Range<usize>, tally: &mut Tally<4>) {
        let [min, max, sum, stored] = tally;
        for (index, share) in rows.map(|row| (row, shares[row])).filter(|row| row.1 > 0.0) {
            match matrix.row(index) {
                Row::Dense(values) => {
                    let ends = min.iter_mut().zip(max.iter_mut());
                    for ((min, max), (sum, &x)) in ends.zip(sum.iter_mut().zip(values)) {
                        *min = if x < *min { x } else { *min };
                        *max = if x > *max { x } else { *max };
                        *sum += share * x;
                    }
                }
                row => row.for_each(|column, x| {
                    min[column] = min[column].min(x);
                    max[column] = max[column].max(x);
                    sum[column] += share * x;
                    stored[column] += 1.0;
                }),
            }
        }
    }
}

dispatch! {
    /// The sums of share · d, share · d² and (if sparse) share, where d = x · unit − centre.
    fn add_deviations<S>(
        matrix: &Matrix,
        shares: &[f64],
        rows: Range<usize>,
        unit: &[f64],
        centre: &[f64],
        tally: &mut Tally<3>,
    ) {
        let [first, second, stored] = tally;
        for (index, share) in rows.map(|row| (row, shares[row])).filter(|row| row.1 > 0.0) {
            match matrix.row(index) {
                Row::Dense(values) => {
                    let sums = first.iter_mut().zip(second.iter_mut());
                    let columns = values.iter().zip(unit).zip(centre);
                    for ((first, second), ((x, unit), centre)) in sums.zip(columns) {
                        let offset = x * unit - centre;
                        *first += share * offset;
                        *second += share * offset * offset;
                    }
                }
                row => row.for_each(|column, x| {
                    let offset = x * unit[column] - centre[column];
                    first[column] += share * offset;
                    second[column] += share * offset * offset;
                    stored[column] += share;
                }),
            }
        }
    }
}

impl Moments {
    pub fn of(matrix: &Matrix, weights: &[f64], context: Context) -> Result<Self> {
        const SUM: Kind = (0.0, |a, b| a + b);
        ensure!(weights.len() == matrix.len(), "{} weights, {} rows", weights.len(), matrix.len());
        let weight_unit = unit_for(weights.iter().fold(0.0, |a, &b| b.max(a)));
        let total: f64 = weights.iter().map(|weight| weight * weight_unit).sum();
        ensure!(total > 0.0, "there are no rows of positive weight");
        let shares: Vec<f64> = weights.iter().map(|weight| weight * weight_unit / total).collect();
        let count = shares.iter().filter(|&&share| share > 0.0).count() as f64;

        let kinds = [(f64::INFINITY, f64::min as _), (f64::NEG_INFINITY, f64::max as _), SUM, SUM];
        let [mut min, mut max, mut mean, stored] =
            tally(matrix, kinds, context, |rows, tally| add_values(matrix, &shares, rows, tally))?;
        let has_gaps = |column: usize| matrix.is_sparse() && stored[column] < count;
        // Unlike `clamp`, this keeps a NaN whatever the ends are.
        let within = |x: f64, min: f64, max: f64| if x.is_nan() { x } else { x.max(min).min(max) };
        let mut unit = vec![0.0; matrix.width()];
        for j in 0..matrix.width() {
            if has_gaps(j) {
                (min[j], max[j]) = (min[j].min(0.0), max[j].max(0.0));
            }
            unit[j] = unit_for(max[j].max(-min[j]));
            mean[j] = within(mean[j], min[j], max[j]) * unit[j];
        }

        let [excess, mut deviation, stored_share] =
            tally(matrix, [SUM; 3], context, |rows, sums| {
                add_deviations(matrix, &shares, rows, &unit, &mean, sums);
            })?;
        for j in 0..matrix.width() {
            let absent = if has_gaps(j) { (1.0 - stored_share[j]).max(0.0) } else { 0.0 };
            // A range that holds zero has no offset to cancel, unless the first sum underflowed.
            // Its mean is left alone, and so has the same bits in dense and sparse rows.
            let is_offset = min[j] > 0.0 || max[j] < 0.0 || unit[j] > 1e290;
            let excess = if is_offset { excess[j] - absent * mean[j] } else { 0.0 };
            let variance = deviation[j] + absent * mean[j] * mean[j] - excess * excess;
            deviation[j] = match is_constant(min[j], max[j]) || is_constant_in_f32(min[j], max[j]) {
                true => 0.0,
                false => variance.max(0.0).sqrt() / unit[j],
            };
            mean[j] = within((mean[j] + excess) / unit[j], min[j], max[j]);
        }
        Ok(Self { mean, deviation, min, max })
    }
}
