//! Where each column lies and how far it spreads, at any magnitude that f64 holds.

use crate::storage::{Matrix, Row};
use crate::{Context, Error, Result, dispatch, ensure};
use std::ops::Range;

/// A column whose range is at most this share of its size is constant up to rounding.
const ROUNDING: f64 = 8.0 * f64::EPSILON;
const ENTRIES_PER_BLOCK: usize = 1 << 16;
const MOST_BLOCKS: usize = 64;
const BYTES_PER_COLUMN: usize = 128;
const ALWAYS_AFFORDABLE: usize = 1 << 28;

/// Weighted statistics of each column. Rows of weight zero take no part.
pub struct Spread {
    pub mean: Vec<f64>,
    /// Of the population; exactly zero for a column that is constant up to rounding.
    pub deviation: Vec<f64>,
    pub min: Vec<f64>,
    pub max: Vec<f64>,
}

/// Refuses a matrix so wide, and so empty, that a few numbers for each column would not fit.
pub fn ensure_room_for_columns(matrix: &Matrix, context: Context) -> Result<()> {
    let (width, bytes) = (matrix.width(), matrix.width().saturating_mul(BYTES_PER_COLUMN));
    if bytes <= context.memory().max(ALWAYS_AFFORDABLE) || width <= matrix.entries() {
        return Ok(());
    }
    Err(Error::Memory(format!(
        "statistics of {width} columns take {} MB, which is more than memory_mb; \
         drop the unused columns or raise memory_mb",
        bytes >> 20
    )))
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

/// Rows with their shares of the weight, in blocks that do not depend on the thread count.
struct Blocks<'a> {
    matrix: &'a Matrix,
    shares: Vec<f64>,
    count: usize,
    context: Context<'a>,
}

/// Three numbers for each column.
type Tally = [Vec<f64>; 3];

impl Blocks<'_> {
    fn tallies(
        &self,
        start: [f64; 3],
        add: impl Fn(Rows, &mut Tally) + Sync,
    ) -> Result<Vec<Tally>> {
        let (rows, width) = (self.matrix.len(), self.matrix.width());
        self.context.map(self.count, |block, _| {
            let mut tally = start.map(|value| vec![value; width]);
            let span = rows * block / self.count..rows * (block + 1) / self.count;
            add(Rows { matrix: self.matrix, shares: &self.shares, span }, &mut tally);
            Ok(tally)
        })
    }

    /// The sums of share · d, share · d² and (if sparse) share, where d = x · unit − pivot.
    fn sums(&self, unit: &[f64], pivot: &[f64]) -> Result<Tally> {
        let parts = self.tallies([0.0; 3], |rows, tally| add_powers(rows, unit, pivot, tally))?;
        Ok(merged(parts, [|a, b| a + b; 3]))
    }
}

fn merged(mut parts: Vec<Tally>, merge: [fn(f64, f64) -> f64; 3]) -> Tally {
    let mut total = parts.remove(0);
    for part in parts {
        for ((total, part), merge) in total.iter_mut().zip(part).zip(merge) {
            total.iter_mut().zip(part).for_each(|(total, x)| *total = merge(*total, x));
        }
    }
    total
}

struct Rows<'a> {
    matrix: &'a Matrix,
    shares: &'a [f64],
    span: Range<usize>,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    fn weighted(self) -> impl Iterator<Item = (Row<'a>, f64)> {
        let rows = self.span.filter(|&index| self.shares[index] > 0.0);
        rows.map(|index| (self.matrix.row(index), self.shares[index]))
    }
}

dispatch! {
    /// The minimum, the maximum and (if sparse) the number of stored values.
    fn add_extremes<S>(rows: Rows, tally: &mut Tally) {
        let [min, max, stored] = tally;
        for (row, _) in rows.weighted() {
            match row {
                Row::Dense(values) => {
                    for ((min, max), &x) in min.iter_mut().zip(max.iter_mut()).zip(values) {
                        *min = if x < *min { x } else { *min };
                        *max = if x > *max { x } else { *max };
                    }
                }
                Row::Sparse(..) => row.for_each(|column, x| {
                    min[column] = min[column].min(x);
                    max[column] = max[column].max(x);
                    stored[column] += 1.0;
                }),
            }
        }
    }
}

dispatch! {
    fn add_powers<S>(rows: Rows, unit: &[f64], pivot: &[f64], tally: &mut Tally) {
        let [first, second, stored] = tally;
        for (row, share) in rows.weighted() {
            match row {
                Row::Dense(values) => {
                    let sums = first.iter_mut().zip(second.iter_mut());
                    let columns = values.iter().zip(unit).zip(pivot);
                    for ((first, second), ((x, unit), pivot)) in sums.zip(columns) {
                        let offset = x * unit - pivot;
                        *first += share * offset;
                        *second += share * offset * offset;
                    }
                }
                Row::Sparse(..) => row.for_each(|column, x| {
                    let offset = x * unit[column] - pivot[column];
                    first[column] += share * offset;
                    second[column] += share * offset * offset;
                    stored[column] += share;
                }),
            }
        }
    }
}

impl Spread {
    pub fn of(matrix: &Matrix, weights: &[f64], context: Context) -> Result<Self> {
        ensure!(weights.len() == matrix.len(), "{} weights, {} rows", weights.len(), matrix.len());
        ensure_room_for_columns(matrix, context)?;
        let weight_unit = unit_for(weights.iter().fold(0.0, |a, &b| b.max(a)));
        let total: f64 = weights.iter().map(|weight| weight * weight_unit).sum();
        ensure!(total > 0.0, "there are no rows of positive weight");
        let (width, entries) = (matrix.width(), matrix.entries());
        let blocks = Blocks {
            matrix,
            shares: weights.iter().map(|weight| weight * weight_unit / total).collect(),
            count: (entries / ENTRIES_PER_BLOCK.max(32 * width)).clamp(1, MOST_BLOCKS),
            context: context.sized_for(entries as f64 / 2.0),
        };

        let extremes = blocks.tallies([f64::INFINITY, f64::NEG_INFINITY, 0.0], add_extremes)?;
        let [mut min, mut max, stored] = merged(extremes, [f64::min, f64::max, |a, b| a + b]);
        let rows = blocks.shares.iter().filter(|&&share| share > 0.0).count() as f64;
        let has_gaps = |column: usize| matrix.is_sparse() && stored[column] < rows;
        for column in (0..width).filter(|&column| has_gaps(column)) {
            (min[column], max[column]) = (min[column].min(0.0), max[column].max(0.0));
        }

        let unit: Vec<f64> = min.iter().zip(&max).map(|(a, b)| unit_for(b.max(-a))).collect();
        // The value nearest zero: absent entries then add nothing, and a large offset cancels.
        let mut mean: Vec<f64> =
            (0..width).map(|j| min[j].max(0.0).min(max[j]) * unit[j]).collect();
        let [offsets, ..] = blocks.sums(&unit, &mean)?;
        mean.iter_mut().zip(offsets).for_each(|(mean, offset)| *mean += offset);
        let [_, mut deviation, stored_share] = blocks.sums(&unit, &mean)?;
        for j in 0..width {
            let absent = if has_gaps(j) { (1.0 - stored_share[j]).max(0.0) } else { 0.0 };
            deviation[j] = match is_constant(min[j], max[j]) || is_constant_in_f32(min[j], max[j]) {
                true => 0.0,
                false => (deviation[j] + absent * mean[j] * mean[j]).sqrt() / unit[j],
            };
            mean[j] = (mean[j] / unit[j]).max(min[j]).min(max[j]);
        }
        Ok(Self { mean, deviation, min, max })
    }
}
