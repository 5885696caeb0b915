//! Each column's mean, deviation and range, at any magnitude that f64 holds, by the corrected
//! two-pass algorithm (Chan, Golub and LeVeque, 1983). For many dense rows, a sample stands in for the
//! first pass.

use super::dense::Dense;
use super::tiles::pieces;
use crate::memory::{filled, require};
use crate::simd::{Lanes, Real};
use crate::storage::Matrix;
use crate::{Context, Result, dispatch, ensure};
use std::ops::Range;

/// A column whose range is at most this share of its size is constant up to rounding.
const ROUNDING: f64 = 8.0 * f64::EPSILON;
const ENTRIES_PER_BLOCK: usize = 1 << 16;
const MOST_BLOCKS: usize = 64;
const SAMPLE: usize = 64;
/// The dense rows that are summed in registers, a few columns at a time.
const GROUP: usize = 16;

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
fn tally<T: Real, const N: usize>(
    matrix: &Matrix<T>,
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

/// A row's share of the total weight.
#[derive(Clone, Copy)]
struct Shares<'a> {
    weights: &'a [f64],
    unit: f64,
    total: f64,
}

impl Shares<'_> {
    #[inline(always)]
    fn of(self, row: usize) -> f64 {
        self.weights[row] * self.unit / self.total
    }
}

dispatch! {
    fn shares_of<S>(weights: &[f64]) -> Shares<'_> {
        let (mut largest, mut total) = (S::F64::zero(), S::F64::zero());
        for weights in weights.chunks(S::F64::LANES) {
            largest = S::load_first(weights).max(largest);
        }
        let unit = unit_for(largest.largest());
        for weights in weights.chunks(S::F64::LANES) {
            total = total + S::load_first(weights) * S::F64::splat(unit);
        }
        Shares { weights, unit, total: total.sum() }
    }
}

/// A column's value x is summed as d = x · unit − centre, which neither overflows nor cancels.
struct Reference {
    unit: Vec<f64>,
    centre: Vec<f64>,
}

impl Reference {
    fn about(mean: &[f64], min: &[f64], max: &[f64]) -> Self {
        let size = |j: usize| max[j].max(-min[j]);
        let unit: Vec<f64> =
            (0..mean.len()).map(|j| if size(j) == 0.0 { 1.0 } else { unit_for(size(j)) }).collect();
        let centre = (0..mean.len()).map(|j| within(mean[j], min[j], max[j]) * unit[j]).collect();
        Self { unit, centre }
    }

    /// Whether sums about this reference have kept their digits.
    fn served(&self, [min, max, _, first, second]: &Tally<5>) -> bool {
        !(0..min.len()).any(|j| {
            let size = max[j].max(-min[j]);
            let is_out_of_range = size > 0.0 && !(1e-50..1e50).contains(&(size * self.unit[j]));
            is_out_of_range || first[j] * first[j] > 0.75 * second[j]
        })
    }
}

/// Unlike `clamp`, this keeps a NaN whatever the ends are.
fn within(x: f64, min: f64, max: f64) -> f64 {
    if x.is_nan() { x } else { x.max(min).min(max) }
}

const SUM: Kind = (0.0, |a, b| a + b);
const MIN: Kind = (f64::INFINITY, f64::min);
const MAX: Kind = (f64::NEG_INFINITY, f64::max);

dispatch! {
    /// The minimum, the maximum, and the sums of share · x, share · d and share · d².
    fn add_dense<S, T: Real>(
        matrix: &Matrix<T>,
        shares: Shares,
        rows: Range<usize>,
        reference: &Reference,
        tally: &mut Tally<5>,
    ) {
        let dense = Dense::of(matrix);
        for rows in pieces(rows, GROUP) {
            let (mut group, mut count) = ([(&[][..], 0.0); GROUP], 0);
            for row in rows {
                dense.fetch_after(row, 0..matrix.width());
                group[count] = (dense.line(row), shares.of(row));
                count += usize::from(group[count].1 > 0.0);
            }
            for columns in pieces(0..matrix.width(), S::F64::LANES) {
                let mut own = [S::F64::zero(); 5];
                for (own, all) in own.iter_mut().zip(&*tally) {
                    *own = S::load_first(&all[columns.clone()]);
                }
                let unit = S::load_first(&reference.unit[columns.clone()]);
                let centre = S::load_first(&reference.centre[columns.clone()]);
                for &(values, share) in &group[..count] {
                    let (x, share) = (S::load_first(&values[columns.clone()]), S::F64::splat(share));
                    let ([min, max, sum, first, second], offset) = (own, x * unit - centre);
                    let part = share * offset;
                    own = [x.min(min), x.max(max), sum + share * x, first + part, second + part * offset];
                }
                for (own, all) in own.into_iter().zip(&mut *tally) {
                    S::store_first(own, &mut all[columns.clone()]);
                }
            }
        }
    }
}

fn of_dense<T: Real>(
    matrix: &Matrix<T>,
    shares: Shares,
    context: Context,
) -> Result<(Reference, Tally<5>)> {
    let pass = |reference: Reference| {
        let add = |rows, sums: &mut _| add_dense(matrix, shares, rows, &reference, sums);
        tally(matrix, [MIN, MAX, SUM, SUM, SUM], context, add).map(|sums| (reference, sums))
    };
    let rows = (0..SAMPLE).map(|at| at * matrix.len() / SAMPLE);
    let sample: Vec<u32> = rows.filter(|&row| shares.of(row) > 0.0).map(|row| row as u32).collect();
    if matrix.len() > 8 * SAMPLE && !sample.is_empty() {
        let ones = vec![1.0; sample.len()];
        let guess = Moments::of(&matrix.take(&sample)?, &ones, context.part(0.0))?;
        let (reference, sums) = pass(Reference::about(&guess.mean, &guess.min, &guess.max))?;
        return match reference.served(&sums) {
            true => Ok((reference, sums)),
            false => pass(Reference::about(&sums[2], &sums[0], &sums[1])),
        };
    }
    let zeros = filled(0.0, matrix.width(), "the statistics of the columns")?;
    let [min, max, mean, ..] = pass(Reference::about(&zeros, &zeros, &zeros))?.1;
    pass(Reference::about(&mean, &min, &max))
}

/// The same, from passes over the stored values alone.
fn of_sparse<T: Real>(
    matrix: &Matrix<T>,
    shares: Shares,
    context: Context,
) -> Result<(Reference, Tally<5>)> {
    let counted =
        |rows: Range<usize>| rows.map(|row| (row, shares.of(row))).filter(|it| it.1 > 0.0);
    let [mut min, mut max, mean, stored] =
        tally(matrix, [MIN, MAX, SUM, SUM], context, |rows, [min, max, sum, stored]| {
            for (row, share) in counted(rows) {
                matrix.row(row).for_each(|column, x| {
                    min[column] = min[column].min(x);
                    max[column] = max[column].max(x);
                    sum[column] += share * x;
                    stored[column] += 1.0;
                });
            }
        })?;
    let count = counted(0..matrix.len()).count() as f64;
    let with_gaps = || (0..matrix.width()).filter(|&column| stored[column] < count);
    with_gaps().for_each(|j| (min[j], max[j]) = (min[j].min(0.0), max[j].max(0.0)));
    let Reference { unit, centre } = Reference::about(&mean, &min, &max);
    let [mut first, mut second, stored_share] =
        tally(matrix, [SUM; 3], context, |rows, [first, second, stored]| {
            for (row, share) in counted(rows) {
                matrix.row(row).for_each(|column, x| {
                    let offset = x * unit[column] - centre[column];
                    first[column] += share * offset;
                    second[column] += share * offset * offset;
                    stored[column] += share;
                });
            }
        })?;
    for j in with_gaps() {
        let absent = (1.0 - stored_share[j]).max(0.0);
        first[j] -= absent * centre[j];
        second[j] += absent * centre[j] * centre[j];
    }
    Ok((Reference { unit, centre }, [min, max, mean, first, second]))
}

impl Moments {
    pub fn of<T: Real>(matrix: &Matrix<T>, weights: &[f64], context: Context) -> Result<Self> {
        ensure!(weights.len() == matrix.len(), "{} weights, {} rows", weights.len(), matrix.len());
        let shares = shares_of(weights);
        ensure!(shares.total > 0.0, "there are no rows of positive weight");
        let sums = if matrix.is_sparse() { of_sparse } else { of_dense }(matrix, shares, context);
        let (Reference { unit, centre }, [min, max, mut mean, excess, mut deviation]) = sums?;
        for j in 0..matrix.width() {
            let variance = deviation[j] - excess[j] * excess[j];
            deviation[j] = match is_constant(min[j], max[j]) || is_constant_in_f32(min[j], max[j]) {
                true => 0.0,
                false => variance.max(0.0).sqrt() / unit[j],
            };
            // A range that holds zero has no offset to cancel, unless the first sum underflowed.
            // Its mean is left alone, and so has the same bits in dense and sparse rows.
            if min[j] > 0.0 || max[j] < 0.0 || max[j].max(-min[j]) < 1e-290 {
                mean[j] = (centre[j] + excess[j]) / unit[j];
            }
            mean[j] = within(mean[j], min[j], max[j]);
        }
        Ok(Self { mean, deviation, min, max })
    }
}
