//! The innermost loops: a block of rows times weights, and weighted sums of a block.

use crate::dispatch;
use crate::simd::{Lanes, Simd, add_scaled, dot, load_padded, prefetch};
use crate::storage::Row;

/// Dense rows are taken this many at a time, so that each weight is loaded once for all.
const TILE: usize = 4;

dispatch! {
    pub fn inner<S>(a: &[f64], b: &[f64]) -> f64 {
        dot::<S, f64>(a, b)
    }
}

dispatch! {
    /// Σ|value|.
    pub fn total_size<S>(values: &[f64]) -> f64 {
        let mut total = S::F64::zero();
        for at in (0..values.len()).step_by(S::F64::LANES) {
            total = total + load_padded::<S>(values, at, 0.0).abs();
        }
        total.sum()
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

/// Ones in the last `count` lanes and zeros before, for a register that overlaps the one before it.
#[inline(always)]
fn last_lanes<S: Simd>(count: usize) -> S::F64 {
    const STEP: [f64; 16] = [0., 0., 0., 0., 0., 0., 0., 0., 1., 1., 1., 1., 1., 1., 1., 1.];
    S::F64::load(&STEP[8 - S::F64::LANES + count..])
}

/// Starts the rows of a later tile on their way from memory.
#[inline(always)]
fn fetch_ahead(rows: &[Row], tile: usize) {
    for row in rows.iter().skip((tile + 3) * TILE).take(TILE) {
        prefetch(row.values());
    }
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
    let mut done = weights.len() / lanes * lanes;
    if 0 < done && done < weights.len() {
        let last = weights.len() - lanes;
        let weights = S::F64::load(&weights[last..]) * last_lanes::<S>(weights.len() - done);
        for (sum, x) in sums.iter_mut().zip(rows) {
            *sum = S::F64::load(&x[last..]).mul_add(weights, *sum);
        }
        done = last + lanes;
    }
    let mut dots = [sums[0].sum(), sums[1].sum(), sums[2].sum(), sums[3].sum()];
    for at in done..weights.len() {
        for (dot, row) in dots.iter_mut().zip(rows) {
            *dot += row[at] * weights[at];
        }
    }
    dots
}

/// Adds dense rows times their factors to the sums of `M` outputs from `first` on. It takes `N`
/// registers of a row at a time, of which the last ones overlap.
#[inline(always)]
fn add_dense<S: Simd, const M: usize, const N: usize>(
    out: &mut [f64],
    rows: &[Row],
    factors: &[f64],
    (first, outputs): (usize, usize),
) {
    let (lanes, width) = (S::F64::LANES, out.len() / outputs);
    for column in (0..width).step_by(N * lanes) {
        let starts: [usize; N] = std::array::from_fn(|k| (column + k * lanes).min(width - lanes));
        let mut sums = [[S::F64::zero(); N]; M];
        for (at, row) in rows.iter().enumerate() {
            if let Some(later) = rows.get(at + 3 * TILE).filter(|_| first + column == 0) {
                prefetch(later.values());
            }
            let (row, factors) = (&row.values()[..width], &factors[at * outputs + first..][..M]);
            for (k, start) in starts.into_iter().enumerate() {
                let x = S::F64::load(&row[start..]);
                for (sums, &factor) in sums.iter_mut().zip(factors) {
                    sums[k] = x.mul_add(S::F64::splat(factor), sums[k]);
                }
            }
        }
        for (sums, out) in sums.into_iter().zip(out[first * width..].chunks_mut(width)) {
            for (k, (sum, start)) in sums.into_iter().zip(starts).enumerate() {
                let fresh = last_lanes::<S>(width.saturating_sub(column + k * lanes).min(lanes));
                sum.mul_add(fresh, S::F64::load(&out[start..])).store(&mut out[start..]);
            }
        }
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
                let (all, tiles) = (rows, rows.chunks(TILE).zip(out.chunks_mut(TILE * outputs)));
                for (number, (rows, out)) in tiles.enumerate() {
                    if output == 0 {
                        fetch_ahead(all, number);
                    }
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
            let (sums, mut done) = (&mut sums[..outputs * width], 0);
            while done < outputs {
                let span = (done, outputs);
                let count = if outputs - done >= 4 && width >= S::F64::LANES { 4 } else { 1 };
                match (count, width / S::F64::LANES) {
                    (_, 0) => {
                        for (row, factors) in rows.iter().zip(factors.chunks(outputs)) {
                            add_scaled::<S, f64>(&mut sums[done * width..][..width], factors[done], row.values());
                        }
                    }
                    (4, 3..) if S::REGISTERS > 16 => add_dense::<S, 4, 4>(sums, rows, factors, span),
                    (4, _) => add_dense::<S, 4, 2>(sums, rows, factors, span),
                    (_, 1) => add_dense::<S, 1, 2>(sums, rows, factors, span),
                    (_, 2..8) => add_dense::<S, 1, 4>(sums, rows, factors, span),
                    _ => add_dense::<S, 1, 8>(sums, rows, factors, span),
                }
                done += count;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::at_every_level;

    #[test]
    fn dense_blocks_of_every_width_match_the_scalar_loops() {
        let whole =
            |count: usize| (0..count).map(|at| (at * at % 11) as f64 - 4.0).collect::<Vec<_>>();
        at_every_level(|| {
            for (width, outputs) in (1..75).flat_map(|width| [(width, 1), (width, 6)]) {
                let (values, weights, factors) =
                    (whole(17 * width), whole(outputs * width), whole(17 * outputs));
                let rows: Vec<Row> = values.chunks(width).map(Row::Dense).collect();
                let (mut scores, mut sums) = (vec![0.0; factors.len()], weights.clone());
                multiply(&rows, &weights, outputs, &mut scores);
                accumulate(&rows, &factors, outputs, 0, &mut sums);
                for (at, x) in values.iter().enumerate() {
                    for output in 0..outputs {
                        let (score, sum) =
                            (at / width * outputs + output, output * width + at % width);
                        scores[score] -= x * weights[sum];
                        sums[sum] -= x * factors[score];
                    }
                }
                assert_eq!((scores, sums), (vec![0.0; factors.len()], weights));
            }
        });
    }
}
