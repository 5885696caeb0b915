//! The steps of a recursive elimination that touch every feature.

use crate::linalg::{Gram, Symmetric, multiply, transposed};
use crate::memory::filled;
use crate::storage::Matrix;
use crate::{Context, Result, ensure};

/// The last bits of a score, which the order of the rows may have decided.
const NOISY_BITS: u32 = 16;
const FEATURES_PER_BATCH: usize = 256;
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
    /// A dense row for each feature.
    features: Matrix,
    remaining: Vec<u32>,
    gram: Symmetric,
    computed_diagonal: Vec<f64>,
}

impl ShrinkingGram {
    pub fn of(matrix: &Matrix, context: Context) -> Result<Self> {
        let (rows, width) = (matrix.len(), matrix.width());
        ensure!(rows > 0, "there are no rows");
        let mut features = transposed(matrix, context)?;
        if features.is_sparse() {
            let write = |feature: usize, out: &mut [f64]| features.row(feature).write_dense(out);
            features = Matrix::dense_from_rows(width, rows, context, write)?;
        }
        let (remaining, gram) = ((0..width as u32).collect(), Symmetric::default());
        let mut all = Self { features, remaining, gram, computed_diagonal: Vec::new() };
        all.compute(context)?;
        Ok(all)
    }

    pub fn remaining(&self) -> usize {
        self.remaining.len()
    }

    pub fn diagonal(&self) -> Vec<f64> {
        self.gram.diagonal()
    }

    pub fn gram(&self, context: Context) -> Result<Matrix> {
        let rows = self.gram.size();
        let context = context.sized_for((rows * rows) as f64);
        Matrix::dense_from_rows(rows, rows, context, |row, out| self.gram.write_row(row, out))
    }

    /// Each remaining feature's squared weights, summed over the columns of `coefficients`, which
    /// has a row for each of `support`.
    pub fn squared_weights(
        &self,
        support: &[u32],
        coefficients: &Matrix,
        context: Context,
    ) -> Result<Vec<f64>> {
        let (rows, count) = (self.gram.size(), coefficients.width().max(1));
        ensure!(
            support.len() == coefficients.len() && support.iter().all(|&row| (row as usize) < rows),
            "the coefficients do not match the rows"
        );
        let mut machines = filled(0.0, count * rows, format_args!("{count} machines"))?;
        for (&row, values) in support.iter().zip(coefficients.rows()) {
            values.for_each(|machine, x| machines[machine * rows + row as usize] = x);
        }
        let mut scores = vec![0.0; self.remaining.len()];
        let context = context.sized_for((scores.len() * machines.len()) as f64 / 8.0);
        let features = self.remaining.chunks(FEATURES_PER_BATCH);
        context.for_each(scores.chunks_mut(FEATURES_PER_BATCH).zip(features), |(out, at), _| {
            let (features, mut weights) = (self.features.rows_at(at), [0.0; FEATURES_PER_BATCH]);
            for machine in machines.chunks(rows) {
                multiply(&features, machine, 1, &mut weights[..at.len()]);
                out.iter_mut().zip(&weights).for_each(|(out, weight)| *out += weight * weight);
            }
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
        add_products(&self.features.take(&gone)?, -1.0, &mut self.gram, context)?;
        let mut diagonals = self.diagonal().into_iter().zip(&self.computed_diagonal);
        match diagonals.any(|(now, computed)| now * MOST_CANCELLATION < *computed) {
            true => self.compute(context),
            false => Ok(()),
        }
    }

    fn compute(&mut self, context: Context) -> Result<()> {
        self.gram = Symmetric::zeroed(self.features.width())?;
        add_products(&self.features.take(&self.remaining)?, 1.0, &mut self.gram, context)?;
        self.computed_diagonal = self.diagonal();
        ensure!(
            self.computed_diagonal.iter().all(|x| x.is_finite()),
            "RFE: kernel overflow; the features are too large for standardize=False"
        );
        Ok(())
    }
}

fn add_products(rows: &Matrix, sign: f64, gram: &mut Symmetric, context: Context) -> Result<()> {
    Gram::of(rows, &vec![1.0; rows.len()]).add_to(gram, sign, context).map(drop)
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
