//! A dense matrix of weights, packed once for products with any number of rows.

use crate::linalg::{pieces, row_dot};
use crate::simd::{Lanes, Real, Simd, load_padded, prefetch, store_clipped, transposed};
use crate::storage::{Input, Row};
use crate::{Buffer, Result, dispatch};
use std::ops::Range;

/// The outputs lie in strips of this many, and the last is padded to whole lines.
pub const STRIP: usize = 32;
const LINE: usize = 8;
pub const TILE_ROWS: usize = 6;

pub struct Weights {
    values: Buffer<f64>,
    pub inputs: usize,
    /// The distance between two rows of sums.
    pub stride: usize,
}

impl Weights {
    pub fn zeros(inputs: usize, outputs: usize) -> Result<Self> {
        let stride = if outputs == 1 { 1 } else { outputs.next_multiple_of(LINE) };
        Ok(Self { values: Buffer::zeroed(inputs.saturating_mul(stride))?, inputs, stride })
    }

    pub fn set(&mut self, input: usize, output: usize, weight: f64) {
        let first = output / STRIP * STRIP;
        let width = (self.stride - first).min(STRIP);
        self.values[first * self.inputs + input * width + output - first] = weight;
    }

    #[inline(always)]
    fn strip(&self, outputs: &Range<usize>) -> &[f64] {
        &self.values[outputs.start * self.inputs..outputs.end * self.inputs]
    }
}

/// Adds the products of `ROWS` rows with `VECTORS` registers of weights to `sums`. A term is some
/// weights, and each row's factor for them.
#[inline(always)]
fn add_registers<'a, S: Simd, const ROWS: usize, const VECTORS: usize>(
    terms: impl Iterator<Item = (&'a [f64], [f64; ROWS])>,
    first: usize,
    sums: &mut [f64],
    stride: usize,
) {
    let lanes = S::F64::LANES;
    let mut totals = [[S::F64::zero(); VECTORS]; ROWS];
    for (weights, factors) in terms {
        let (weights, mut line) = (&weights[first..][..VECTORS * lanes], [S::F64::zero(); VECTORS]);
        for (k, line) in line.iter_mut().enumerate() {
            *line = S::F64::load(&weights[k * lanes..]);
        }
        for (totals, factor) in totals.iter_mut().zip(factors) {
            for (total, line) in totals.iter_mut().zip(line) {
                *total = line.mul_add(S::F64::splat(factor), *total);
            }
        }
    }
    for (row, totals) in totals.into_iter().enumerate() {
        let sums = &mut sums[row * stride + first..][..VECTORS * lanes];
        for (k, total) in totals.into_iter().enumerate() {
            (S::F64::load(&sums[k * lanes..]) + total).store(&mut sums[k * lanes..]);
        }
    }
}

#[inline(always)]
fn add_strip<'a, S: Simd, const ROWS: usize>(
    terms: impl Iterator<Item = (&'a [f64], [f64; ROWS])> + Clone,
    width: usize,
    sums: &mut [f64],
    stride: usize,
) {
    match (S::F64::LANES == LINE).then_some(width / LINE) {
        Some(1) => add_registers::<S, ROWS, 1>(terms, 0, sums, stride),
        Some(2) => add_registers::<S, ROWS, 2>(terms, 0, sums, stride),
        Some(3) => add_registers::<S, ROWS, 3>(terms, 0, sums, stride),
        Some(_) => add_registers::<S, ROWS, 4>(terms, 0, sums, stride),
        None => {
            for first in (0..width).step_by(2 * S::F64::LANES) {
                add_registers::<S, ROWS, 2>(terms.clone(), first, sums, stride);
            }
        }
    }
}

#[inline(always)]
fn add_rows<S: Simd, T: Real, const ROWS: usize>(
    (strip, width): (&[f64], usize),
    (values, step): (&[T], usize),
    sums: &mut [f64],
    stride: usize,
) {
    let count = strip.len() / width;
    let rows: [&[T]; ROWS] = std::array::from_fn(|row| &values[row * step..][..count]);
    let terms = (0..count).zip(strip.chunks_exact(width)).map(
        #[inline(always)]
        |(at, weights)| {
            let mut factors = [0.0; ROWS];
            factors.iter_mut().zip(rows).for_each(|(factor, row)| *factor = row[at].wide());
            (weights, factors)
        },
    );
    add_strip::<S, ROWS>(terms, width, sums, stride);
}

/// For one output. Each lane sums its own inputs, and then the lanes are added in order, which
/// [`add_columns`] can do to the same bits.
#[inline(always)]
fn add_dots<S: Simd, T: Real>(weights: &[f64], (values, step): (&[T], usize), sums: &mut [f64]) {
    let lanes = S::F64::LANES;
    let whole = weights.len() / lanes * lanes;
    for first in (0..sums.len()).step_by(lanes) {
        let (mut totals, mut rows) = ([S::F64::zero(); 8], [&values[..0]; 8]);
        for (at, row) in rows.iter_mut().enumerate().take(lanes) {
            *row = &values[(first + at).min(sums.len() - 1) * step..];
        }
        for at in (0..whole).step_by(lanes) {
            // The processor does not foresee several short rows at once.
            let ahead = (first + lanes) * step + at * lanes;
            if let Some(later) = values.get(ahead..ahead + lanes * lanes) {
                prefetch(later);
            }
            let factors = S::F64::load(&weights[at..]);
            for (total, row) in totals.iter_mut().zip(rows).take(lanes) {
                *total = T::load_wide::<S>(&row[at..]).mul_add(factors, *total);
            }
        }
        if whole < weights.len() {
            let factors = load_padded::<S>(weights, whole, 0.0);
            for (total, row) in totals.iter_mut().zip(rows).take(lanes) {
                // What follows a row has no weight, and is cheaper to read than to leave out.
                let mut padded = [T::ZERO; 8];
                let rest = row.get(whole..whole + lanes).unwrap_or_else(|| {
                    padded[..row.len() - whole].copy_from_slice(&row[whole..]);
                    &padded
                });
                *total = T::load_wide::<S>(rest).mul_add(factors, *total);
            }
        }
        let mut total = load_padded::<S>(sums, first, 0.0);
        for lane in transposed(totals).into_iter().take(lanes) {
            total = total + lane;
        }
        store_clipped(total, sums, first);
    }
}

dispatch! {
    /// [`add_dense`] for one output, from some rows of an input that lies in columns.
    pub fn add_columns<S>(
        weights: &Weights,
        input: &dyn Input,
        rows: Range<usize>,
        sums: &mut [f64],
    ) {
        let (lanes, mut scratch) = (S::F64::LANES, Vec::new());
        let mut totals = vec![0.0; sums.len().next_multiple_of(lanes)];
        for lane in 0..lanes {
            for (at, &weight) in weights.values.iter().enumerate().skip(lane).step_by(lanes) {
                let (values, factor) =
                    (input.column(at, rows.clone(), &mut scratch), S::F64::splat(weight));
                for (number, total) in totals.chunks_exact_mut(lanes).enumerate() {
                    load_padded::<S>(values, number * lanes, 0.0)
                        .mul_add(factor, S::F64::load(total))
                        .store(total);
                }
            }
            sums.iter_mut().zip(&mut totals).for_each(|(sum, total)| *sum += std::mem::take(total));
        }
    }
}

/// Adds the products for the strip of outputs from `first` on. The values come with the distance of
/// their rows and their count, and the sums with the distance of theirs.
#[inline(always)]
pub fn add_to_strip<S: Simd, T: Real>(
    weights: &Weights,
    inputs: Range<usize>,
    first: usize,
    (values, step, count): (&[T], usize, usize),
    (sums, stride): (&mut [f64], usize),
) {
    let width = (weights.stride - first).min(STRIP);
    let strip = &weights.strip(&(first..first + width))[inputs.start * width..inputs.end * width];
    let mut row = 0;
    while row < count {
        let (values, sums) = ((&values[row * step..], step), &mut sums[row * stride..]);
        if first == 0 && step == weights.inputs && step == inputs.len() {
            values.0.chunks(step).skip(TILE_ROWS).take(TILE_ROWS).for_each(prefetch);
        }
        if count - row >= TILE_ROWS {
            add_rows::<S, T, TILE_ROWS>((strip, width), values, sums, stride);
            row += TILE_ROWS;
        } else {
            add_rows::<S, T, 1>((strip, width), values, sums, stride);
            row += 1;
        }
    }
}

dispatch! {
    /// Adds to each row of `sums` its row of `values` times the weights of `inputs`. The rows of
    /// `values` are `step` apart. No sum's bits depend on the other rows.
    pub fn add_dense<S, T: Real>(
        weights: &Weights,
        inputs: Range<usize>,
        values: &[T],
        step: usize,
        sums: &mut [f64],
    ) {
        let stride = weights.stride;
        if stride == 1 {
            return add_dots::<S, T>(&weights.values[inputs], (values, step), sums);
        }
        let values = (values, step, sums.len() / stride);
        for first in (0..stride).step_by(STRIP) {
            add_to_strip::<S, T>(
                weights,
                inputs.clone(),
                first,
                values,
                (&mut sums[first..], stride),
            );
        }
    }
}

dispatch! {
    /// [`add_dense`] for whole sparse rows.
    pub fn add_sparse<S>(weights: &Weights, rows: &[Row], sums: &mut [f64]) {
        let stride = weights.stride;
        if stride == 1 {
            let weights = &weights.values[..];
            for (sum, &row) in sums.iter_mut().zip(rows) {
                *sum += row_dot::<S>(row, weights);
            }
            return;
        }
        for outputs in pieces(0..stride, STRIP) {
            let (strip, width) = (weights.strip(&outputs), outputs.len());
            for (sums, row) in sums.chunks_mut(stride).zip(rows) {
                let Row::Sparse(columns, values) = row else { continue };
                let terms = columns
                    .iter()
                    .zip(*values)
                    .map(|(&at, &x)| (&strip[at as usize * width..], [x]));
                add_strip::<S, 1>(terms, width, &mut sums[outputs.start..], stride);
            }
        }
    }
}
