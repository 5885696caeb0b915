//! Solves (XᵀWX + αI) w = XᵀWy for centred sparse rows, without the matrix, by conjugate gradients
//! (Hestenes and Stiefel, 1952). Dividing by the diagonal evens out common and rare features.

use super::rows::{accumulate, add_multiple, inner, multiply};
use super::tiles::pieces;
use crate::memory::{filled, require};
use crate::storage::{Matrix, Row};
use crate::{Context, Error, Result, ensure};

/// The rows that stay in the cache between their scores and their sum.
const BATCH: usize = 128;
/// ‖residual‖ / α bounds the error of the weights, and is brought to this share of them. The
/// relative residual alone says nothing of directions in which the rows do not vary.
const WEIGHT_ERROR: f64 = 1e-6;

/// Vectors over the features lie output by output.
pub struct SparseRidge<'a> {
    rows: Vec<Row<'a>>,
    weights: &'a [f64],
    outputs: usize,
    entries: usize,
    pub means: Vec<f64>,
    /// The diagonal of XᵀWX before centring.
    pub squares: Vec<f64>,
    pub right: Vec<f64>,
}

pub struct Iterated {
    pub solution: Vec<f64>,
    /// As a share of the right-hand side, each over the diagonal.
    pub residual: f64,
    pub steps: usize,
    pub converged: bool,
}

impl<'a> SparseRidge<'a> {
    /// `targets` are row-major, and of weighted mean zero.
    pub fn new(
        matrix: &'a Matrix,
        weights: &'a [f64],
        (targets, outputs): (&[f64], usize),
        context: Context,
    ) -> Result<Self> {
        let (count, width) = (matrix.len(), matrix.width());
        let fits = weights.len() == count && targets.len() == count * outputs && outputs > 0;
        ensure!(matrix.is_sparse() && fits && width > 0, "expected sparse rows, each with targets");
        require(8 * width * (8 * outputs + 3) + 32 * count, "the vectors of an iteration")?;
        let (rows, entries) = (matrix.rows().collect::<Vec<_>>(), matrix.entries());
        let (mut means, mut squares) = (vec![0.0; width], vec![0.0; width]);
        let (total, mut pace) = (weights.iter().sum::<f64>(), context.pace());
        for (row, weight) in rows.iter().zip(weights) {
            row.for_each(|column, x| {
                means[column] += weight * x;
                squares[column] += weight * x * x;
            });
            pace.count(row.values().len())?;
        }
        means.iter_mut().for_each(|mean| *mean /= total);
        let mut ridge = Self { rows, weights, outputs, entries, means, squares, right: Vec::new() };
        ridge.right = ridge.weighted_sum(context, |first, _, values| {
            values.copy_from_slice(&targets[first * outputs..][..values.len()]);
        })?;
        Ok(ridge)
    }

    /// XᵀW times the values that `write` gives each batch of rows, which starts at some row.
    fn weighted_sum(
        &self,
        context: Context,
        write: impl Fn(usize, &[Row], &mut [f64]) + Sync,
    ) -> Result<Vec<f64>> {
        let (count, width, outputs) = (self.rows.len(), self.means.len(), self.outputs);
        let shards = 1 << (self.entries / (4 * width).max(1 << 14)).clamp(1, 16).ilog2();
        let context = context.part(0.0).sized_for((self.entries * outputs) as f64);
        let mut parts = context.map(shards, |shard, context| {
            let mut sums = filled(0.0, width * outputs, "the sums of an iteration")?;
            let (mut values, mut pace) = (vec![0.0; BATCH * outputs], context.pace());
            for batch in pieces(shard * count / shards..(shard + 1) * count / shards, BATCH) {
                let (rows, values) =
                    (&self.rows[batch.clone()], &mut values[..batch.len() * outputs]);
                write(batch.start, rows, values);
                for (values, weight) in values.chunks_mut(outputs).zip(&self.weights[batch]) {
                    values.iter_mut().for_each(|value| *value *= weight);
                }
                accumulate(rows, values, outputs, 0, &mut sums);
                pace.count(BATCH * outputs * self.entries / count)?;
            }
            Ok(sums)
        })?;
        let mut sums = parts.swap_remove(0);
        parts.iter().for_each(|part| add_multiple(&mut sums, 1.0, part));
        Ok(if outputs == 1 { sums } else { flipped(&sums, outputs) })
    }

    /// The centred XᵀWX times each of `vectors`.
    fn times(&self, vectors: &[f64], context: Context) -> Result<Vec<f64>> {
        let (width, outputs) = (self.means.len(), self.outputs);
        let offsets: Vec<f64> = vectors.chunks(width).map(|own| inner(own, &self.means)).collect();
        let by_feature = (outputs > 1).then(|| flipped(vectors, width));
        self.weighted_sum(context, |_, rows, values| {
            multiply(rows, by_feature.as_deref().unwrap_or(vectors), outputs, values);
            values.iter_mut().zip(offsets.iter().cycle()).for_each(|(x, offset)| *x -= offset);
        })
    }

    /// Stops after `limit` steps, or at the deadline.
    pub fn solve(
        &self,
        alpha: f64,
        tolerance: f64,
        limit: usize,
        context: Context,
    ) -> Result<Iterated> {
        let (width, total) = (self.means.len(), self.weights.iter().sum::<f64>());
        let centred =
            self.squares.iter().zip(&self.means).map(|(square, mean)| square - total * mean * mean);
        let scales: Vec<f64> = centred.map(|square| (square.max(0.0) + alpha).recip()).collect();
        let (mut residual, mut scaled) = (self.right.clone(), vec![0.0; width]);
        let (mut solution, mut direction) = (vec![0.0; residual.len()], vec![0.0; residual.len()]);
        let (mut sizes, mut first) = (vec![f64::INFINITY; self.outputs], Vec::new());
        // Rounding hides a residual below this, times the weights.
        let floor = f64::EPSILON * self.squares.iter().fold(0.0, |most, &square| square.max(most));
        let limit = if 10.0 * floor < WEIGHT_ERROR * alpha { limit } else { 0 };
        let (mut meter, mut steps) = (context.meter(), 0);
        loop {
            for ((residual, direction), size) in
                residual.chunks(width).zip(direction.chunks_mut(width)).zip(&mut sizes)
            {
                scaled.iter_mut().zip(residual).zip(&scales).for_each(|((z, r), by)| *z = r * by);
                let before = std::mem::replace(size, inner(residual, &scaled));
                let kept = if before > 0.0 { *size / before } else { 0.0 };
                direction.iter_mut().zip(&scaled).for_each(|(p, z)| *p = kept * *p + z);
            }
            if steps == 0 {
                first.clone_from(&sizes);
            }
            let shares = sizes.iter().zip(&first).map(|(size, first)| (size / first).sqrt());
            let (left, length) = (shares.fold(0.0, f64::max), |x: &[f64]| inner(x, x).sqrt());
            let mut pairs = residual.chunks(width).zip(solution.chunks(width));
            let converged = left <= tolerance
                && limit > 0
                && pairs.all(|(r, w)| length(r) <= WEIGHT_ERROR * alpha * length(w));
            meter.reach(left.ln() / tolerance.ln());
            let images = match converged || steps == limit || context.out_of_time() {
                true => Err(Error::Timeout),
                false => self.times(&direction, context),
            };
            if let Err(Error::Timeout) = images {
                return Ok(Iterated { solution, residual: left, steps, converged });
            }
            for (output, image) in images?.chunks_mut(width).enumerate() {
                let own = output * width..(output + 1) * width;
                add_multiple(image, alpha, &direction[own.clone()]);
                let curvature = inner(image, &direction[own.clone()]);
                let step = if curvature > 0.0 { sizes[output] / curvature } else { 0.0 };
                add_multiple(&mut solution[own.clone()], step, &direction[own.clone()]);
                add_multiple(&mut residual[own], -step, image);
            }
            steps += 1;
        }
    }
}

/// The transpose of row-major values.
fn flipped(values: &[f64], width: usize) -> Vec<f64> {
    let (height, mut out) = (values.len() / width, vec![0.0; values.len()]);
    for (row, values) in values.chunks(width).enumerate() {
        out[row..].iter_mut().step_by(height).zip(values).for_each(|(out, &x)| *out = x);
    }
    out
}
