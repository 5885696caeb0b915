//! The innermost loops: a block of rows times weights, and weighted sums of a block.

use crate::dispatch;
use crate::simd::{Lanes, Simd, add_scaled, dot};
use crate::storage::Row;

/// Dense rows are taken this many at a time, so that each weight is loaded once for all.
const TILE: usize = 4;

dispatch! {
    pub fn inner<S>(a: &[f64], b: &[f64]) -> f64 {
        dot::<S, f64>(a, b)
    }
}

dispatch! {
    /// `out += factor * values`.
    pub fn add_multiple<S>(out: &mut [f64], factor: f64, values: &[f64]) {
        add_scaled::<S, f64>(out, factor, values);
    }
}

#[inline(always)]
pub fn row_dot<S: Simd>(row: Row, weights: &[f64]) -> f64 {
    match row {
        Row::Dense(values) => dot::<S, f64>(values, weights),
        Row::Sparse(columns, values) => {
            let ((columns, last), (values, last_value)) =
                (columns.as_chunks::<2>(), values.as_chunks::<2>());
            let (mut even, mut odd) = (0.0, 0.0);
            for (at, x) in columns.iter().zip(values) {
                even += x[0] * weights[at[0] as usize];
                odd += x[1] * weights[at[1] as usize];
            }
            if let ([at], [x]) = (last, last_value) {
                even += x * weights[*at as usize];
            }
            even + odd
        }
    }
}

#[inline(always)]
pub fn add_row<S: Simd>(out: &mut [f64], factor: f64, row: Row) {
    match row {
        Row::Dense(values) => add_scaled::<S, f64>(&mut out[..values.len()], factor, values),
        Row::Sparse(columns, values) => {
            for (&at, x) in columns.iter().zip(values) {
                out[at as usize] += factor * x;
            }
        }
    }
}

/// The values of up to [`TILE`] dense rows, the last repeated to fill the tile.
#[inline(always)]
fn tile<'a>(rows: &[Row<'a>], width: usize) -> [&'a [f64]; TILE] {
    let row = |at: usize| &rows[at.min(rows.len() - 1)].values()[..width];
    [row(0), row(1), row(2), row(3)]
}

#[inline(always)]
pub fn four_dots<S: Simd>(rows: [&[f64]; TILE], weights: &[f64]) -> [f64; TILE] {
    let lanes = S::F64::LANES;
    let mut sums = [S::F64::zero(); TILE];
    let [a, b, c, d] = rows;
    let pairs = a.chunks_exact(lanes).zip(b.chunks_exact(lanes));
    let quads = pairs.zip(c.chunks_exact(lanes).zip(d.chunks_exact(lanes)));
    for (((a, b), (c, d)), weights) in quads.zip(weights.chunks_exact(lanes)) {
        let weights = S::F64::load(weights);
        for (sum, x) in sums.iter_mut().zip([a, b, c, d]) {
            *sum = S::F64::load(x).mul_add(weights, *sum);
        }
    }
    let mut dots = [sums[0].sum(), sums[1].sum(), sums[2].sum(), sums[3].sum()];
    for at in weights.len() / lanes * lanes..weights.len() {
        for (dot, row) in dots.iter_mut().zip(rows) {
            *dot += row[at] * weights[at];
        }
    }
    dots
}

#[inline(always)]
fn add_tile<S: Simd>(out: &mut [f64], factors: [f64; TILE], rows: [&[f64]; TILE]) {
    let lanes = S::F64::LANES;
    let [a, b, c, d] = rows;
    let pairs = a.chunks_exact(lanes).zip(b.chunks_exact(lanes));
    let quads = pairs.zip(c.chunks_exact(lanes).zip(d.chunks_exact(lanes)));
    for (((a, b), (c, d)), out) in quads.zip(out.chunks_exact_mut(lanes)) {
        let mut sum = S::F64::load(out);
        for (factor, x) in factors.into_iter().zip([a, b, c, d]) {
            sum = S::F64::load(x).mul_add(S::F64::splat(factor), sum);
        }
        sum.store(out);
    }
    for at in out.len() / lanes * lanes..out.len() {
        out[at] +=
            (factors[0] * a[at] + factors[1] * b[at]) + (factors[2] * c[at] + factors[3] * d[at]);
    }
}

/// Writes a sparse row's sum of the rows of `weights`, which are `stride` apart, in `N` registers.
#[inline(always)]
fn sum_entries<S: Simd, const N: usize>(
    columns: &[u32],
    values: &[f64],
    weights: &[f64],
    stride: usize,
    out: &mut [f64],
) {
    let (lanes, mut sums) = (S::F64::LANES, [S::F64::zero(); N]);
    for (&at, &x) in columns.iter().zip(values) {
        let weights = &weights[at as usize * stride..][..out.len()];
        for (k, sum) in sums.iter_mut().enumerate() {
            *sum = S::load_first(&weights[k * lanes..]).mul_add(S::F64::splat(x), *sum);
        }
    }
    for (sum, out) in sums.into_iter().zip(out.chunks_mut(lanes)) {
        S::store_first(sum, out);
    }
}

dispatch! {
    /// Writes each row's product with each output's weights. The weights lie output by output for
    /// dense rows, and feature by feature for sparse ones.
    pub fn multiply<S>(rows: &[Row], weights: &[f64], outputs: usize, out: &mut [f64]) {
        if let Some(Row::Dense(first)) = rows.first() {
            let width = first.len();
            for output in 0..outputs {
                let weights = &weights[output * width..][..width];
                for (rows, out) in rows.chunks(TILE).zip(out.chunks_mut(TILE * outputs)) {
                    let dots = four_dots::<S>(tile(rows, width), weights);
                    for (at, dot) in dots.into_iter().enumerate().take(rows.len()) {
                        out[at * outputs + output] = dot;
                    }
                }
            }
        } else if outputs == 1 {
            for (&row, out) in rows.iter().zip(out) {
                *out = row_dot::<S>(row, weights);
            }
        } else {
            for (&row, out) in rows.iter().zip(out.chunks_mut(outputs)) {
                let Row::Sparse(columns, values) = row else { continue };
                for (number, out) in out.chunks_mut(4 * S::F64::LANES).enumerate() {
                    let weights = &weights[(4 * number * S::F64::LANES).min(weights.len())..];
                    match out.len().div_ceil(S::F64::LANES) {
                        1 => sum_entries::<S, 1>(columns, values, weights, outputs, out),
                        2 => sum_entries::<S, 2>(columns, values, weights, outputs, out),
                        3 => sum_entries::<S, 3>(columns, values, weights, outputs, out),
                        _ => sum_entries::<S, 4>(columns, values, weights, outputs, out),
                    }
                }
            }
        }
    }
}

dispatch! {
    /// Adds each row, times its factor for each output, to sums laid out as in [`multiply`]. Those
    /// for sparse rows begin at the column `start`.
    pub fn accumulate<S>(
        rows: &[Row], factors: &[f64], outputs: usize, start: usize, sums: &mut [f64],
    ) {
        if let Some(Row::Dense(first)) = rows.first() {
            let width = first.len();
            for output in 0..outputs {
                let sums = &mut sums[output * width..][..width];
                for (rows, factors) in rows.chunks(TILE).zip(factors.chunks(TILE * outputs)) {
                    let factor = |at: usize| factors.get(at * outputs + output).map_or(0.0, |&x| x);
                    add_tile::<S>(sums, [factor(0), factor(1), factor(2), factor(3)], tile(rows, width));
                }
            }
        } else if outputs == 1 {
            for (&row, &factor) in rows.iter().zip(factors) {
                row.for_each(|at, x| sums[at - start] += factor * x);
            }
        } else {
            for (&row, factors) in rows.iter().zip(factors.chunks(outputs)) {
                let Row::Sparse(columns, values) = row else { continue };
                for (&at, &x) in columns.iter().zip(values) {
                    let sums = &mut sums[(at as usize - start) * outputs..][..outputs];
                    add_scaled::<S, f64>(sums, x, factors);
                }
            }
        }
    }
}
