//! The steps of a recursive elimination that touch every feature.

use crate::simd::{Lanes, Simd, dot};
use crate::storage::Matrix;
use crate::{Buffer, Context, Result, dispatch, ensure};

/// The last bits of a score, which the order of the rows may have decided.
const NOISY_BITS: u32 = 16;
/// A tile of the Gram matrix is this many rows by one or two vectors.
const TILE_ROWS: usize = 4;
const WIDEST_VECTOR: usize = 8;
const FEATURES_PER_PASS: usize = 128;
const FEATURES_PER_BATCH: usize = 1024;
/// The products are computed anew once a row's own has shrunk by this factor.
const MOST_CANCELLATION: f64 = 256.0;

/// The positions of the `count` lowest scores, best first, and the others in order. Of scores
/// that differ only by rounding, the earlier is the better.
pub fn split_worst(scores: &[f64], count: usize) -> Result<(Vec<u32>, Vec<u32>)> {
    ensure!((1..=scores.len()).contains(&count), "cannot drop {count} of {}", scores.len());
    let key = |score: &f64| {
        let size = ((score.abs().to_bits() + (1 << (NOISY_BITS - 1))) >> NOISY_BITS) as i64;
        if *score < 0.0 { -size } else { size }
    };
    let mut keys: Vec<i64> = scores.iter().map(key).collect();
    let (below, &mut bound, _) = keys.select_nth_unstable(count - 1);
    let mut ties = count - below.iter().filter(|&&key| key < bound).count();
    let (mut worst, mut kept) = (Vec::with_capacity(count), Vec::with_capacity(keys.len() - count));
    for (position, key) in scores.iter().map(key).enumerate().rev() {
        if key < bound || (key == bound && ties > 0) {
            ties -= usize::from(key == bound);
            worst.push((-key, position as u32));
        } else {
            kept.push(position as u32);
        }
    }
    worst.sort_unstable();
    kept.reverse();
    Ok((worst.into_iter().map(|(_, position)| position).collect(), kept))
}

/// Few rows of many features, held feature by feature, with the rows' products over the features
/// that remain. Dropping features subtracts their products, so each is used about twice in all.
pub struct ShrinkingGram {
    rows: usize,
    /// `rows`, padded with zeros to whole vectors.
    stride: usize,
    values: Buffer<f64>,
    remaining: Vec<u32>,
    /// Only the lower triangle is kept up to date.
    gram: Buffer<f64>,
    computed_diagonal: Vec<f64>,
}

impl ShrinkingGram {
    pub fn of(matrix: &Matrix, context: Context) -> Result<Self> {
        let (rows, width) = (matrix.len(), matrix.width());
        ensure!(rows > 0, "there are no rows");
        let stride = rows.next_multiple_of(WIDEST_VECTOR);
        let mut values = Buffer::zeroed(width.saturating_mul(stride))?;
        let places = &mut values[..];
        for (index, row) in matrix.rows().enumerate() {
            context.check()?;
            row.for_each(|column, value| places[column * stride + index] = value);
        }
        let (remaining, gram) = ((0..width as u32).collect(), Buffer::zeroed(stride * stride)?);
        let mut all = Self { rows, stride, values, remaining, gram, computed_diagonal: Vec::new() };
        all.compute(context)?;
        Ok(all)
    }

    pub fn remaining(&self) -> usize {
        self.remaining.len()
    }

    pub fn diagonal(&self) -> Vec<f64> {
        (0..self.rows).map(|row| self.gram[row * self.stride + row]).collect()
    }

    pub fn gram(&self, context: Context) -> Result<Matrix> {
        let (gram, context) = (&self.gram[..], context.sized_for(self.gram.len() as f64));
        Matrix::dense_from_rows(self.rows, self.rows, context, |row, out| {
            for (other, out) in out.iter_mut().enumerate() {
                *out = gram[row.max(other) * self.stride + row.min(other)];
            }
        })
    }

    /// Each remaining feature's squared weights, summed over the columns of `coefficients`, which
    /// has a row for each of `support`.
    pub fn squared_weights(
        &self,
        support: &[u32],
        coefficients: &Matrix,
        context: Context,
    ) -> Result<Vec<f64>> {
        ensure!(
            support.len() == coefficients.len()
                && support.iter().all(|&row| (row as usize) < self.rows),
            "the coefficients do not match the rows"
        );
        let mut machines = vec![0.0; coefficients.width() * self.stride];
        for (&row, values) in support.iter().zip(coefficients.rows()) {
            values.for_each(|machine, x| machines[machine * self.stride + row as usize] = x);
        }
        let mut scores = vec![0.0; self.remaining.len()];
        let context = context.sized_for((scores.len() * machines.len()) as f64 / 8.0);
        let features = self.remaining.chunks(FEATURES_PER_BATCH);
        context.for_each(scores.chunks_mut(FEATURES_PER_BATCH).zip(features), |(out, at), _| {
            square_weights(&self.values, at, &machines, self.stride, out);
            Ok(())
        })?;
        Ok(scores)
    }

    /// Keeps the features at these increasing positions among the remaining ones.
    pub fn keep(&mut self, kept: &[u32], context: Context) -> Result<()> {
        let (mut kept, mut gone, mut position) = (kept.iter().peekable(), Vec::new(), 0);
        self.remaining.retain(|&feature| {
            let stays = kept.next_if_eq(&&position).is_some();
            position += 1;
            if !stays {
                gone.push(feature);
            }
            stays
        });
        add_products(&self.values, &gone, -1.0, self.stride, &mut self.gram, context)?;
        let mut diagonals = self.diagonal().into_iter().zip(&self.computed_diagonal);
        match diagonals.any(|(now, computed)| now * MOST_CANCELLATION < *computed) {
            true => self.compute(context),
            false => Ok(()),
        }
    }

    fn compute(&mut self, context: Context) -> Result<()> {
        self.gram.fill(0.0);
        add_products(&self.values, &self.remaining, 1.0, self.stride, &mut self.gram, context)?;
        self.computed_diagonal = self.diagonal();
        ensure!(
            self.computed_diagonal.iter().all(|x| x.is_finite()),
            "RFE: kernel overflow; the features are too large for standardize=False"
        );
        Ok(())
    }
}

fn add_products(
    values: &[f64],
    features: &[u32],
    sign: f64,
    stride: usize,
    gram: &mut [f64],
    context: Context,
) -> Result<()> {
    for features in features.chunks(FEATURES_PER_PASS) {
        let context = context.sized_for((features.len() * gram.len()) as f64 / 50.0);
        let columns: Vec<&[f64]> =
            features.iter().map(|&at| &values[at as usize * stride..][..stride]).collect();
        context.for_each(
            gram.chunks_mut(TILE_ROWS * stride).enumerate().rev(),
            |(band, out), _| {
                add_band(&columns, band * TILE_ROWS, sign, out);
                Ok(())
            },
        )?;
    }
    Ok(())
}

#[inline(always)]
fn add_tile<S: Simd, const VECTORS: usize>(
    columns: &[&[f64]],
    (top, left): (usize, usize),
    sign: f64,
    band: &mut [f64],
) {
    let (lanes, stride) = (S::F64::LANES, band.len() / TILE_ROWS);
    let mut sums = [[S::F64::zero(); VECTORS]; TILE_ROWS];
    for column in columns {
        let (down, across) = (&column[top..top + TILE_ROWS], &column[left..left + VECTORS * lanes]);
        for (sums, &x) in sums.iter_mut().zip(down) {
            for (k, sum) in sums.iter_mut().enumerate() {
                *sum = S::F64::load(&across[k * lanes..]).mul_add(S::F64::splat(x), *sum);
            }
        }
    }
    for (row, sums) in sums.iter().enumerate() {
        for (k, sum) in sums.iter().enumerate() {
            let out = &mut band[row * stride + left + k * lanes..];
            sum.mul_add(S::F64::splat(sign), S::F64::load(out)).store(out);
        }
    }
}

dispatch! {
    /// Adds to the rows from `top` on, as far as the diagonal.
    fn add_band<S>(columns: &[&[f64]], top: usize, sign: f64, band: &mut [f64]) {
        let lanes = S::F64::LANES;
        let vectors = (top + TILE_ROWS).div_ceil(lanes);
        for pair in 0..vectors / 2 {
            add_tile::<S, 2>(columns, (top, 2 * pair * lanes), sign, band);
        }
        if vectors % 2 == 1 {
            add_tile::<S, 1>(columns, (top, (vectors - 1) * lanes), sign, band);
        }
    }
}

dispatch! {
    fn square_weights<S>(
        values: &[f64],
        features: &[u32],
        machines: &[f64],
        stride: usize,
        out: &mut [f64],
    ) {
        for machine in machines.chunks_exact(stride) {
            for (&at, out) in features.iter().zip(out.iter_mut()) {
                *out += dot::<S, f64>(&values[at as usize * stride..][..stride], machine).powi(2);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Random;
    use crate::job::unwatched;
    use crate::simd::at_every_level;

    #[test]
    fn the_later_of_tied_scores_go_first() {
        let scores = [1.0, f64::INFINITY, 1.0 + 1e-15, -2.0, 0.0, 1.0];
        assert_eq!(split_worst(&scores, 4).unwrap(), (vec![2, 5, 4, 3], vec![0, 1]));
    }

    #[test]
    fn the_gram_matrix_follows_the_kept_features() {
        at_every_level(|| {
            for rows in 1..20 {
                let mut random = Random::new(rows as u64);
                let size = |at: usize| if at % 300 == 1 { 1e9 } else { 1.0 };
                let values: Vec<f64> = (0..rows * 300).map(|at| random.unit() * size(at)).collect();
                let matrix = Matrix::dense(rows, 300, values.clone()).unwrap();
                let gram = unwatched(1, |context| {
                    let mut gram = ShrinkingGram::of(&matrix, context)?;
                    gram.keep(&(0..150).map(|at| 2 * at).collect::<Vec<_>>(), context)?;
                    gram.keep(&(0..100).collect::<Vec<_>>(), context)?;
                    gram.gram(context)
                });
                for (i, row) in gram.unwrap().rows().enumerate() {
                    row.for_each(|j, got| {
                        let term = |f: usize| values[i * 300 + f] * values[j * 300 + f];
                        assert!((got - (0..200).step_by(2).map(term).sum::<f64>()).abs() < 1e-12);
                    });
                }
            }
        });
    }
}
