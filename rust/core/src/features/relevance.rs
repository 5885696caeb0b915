//! How much a kernel ridge fit leans on each feature, and how much a fit of noise would.
//!
//! With A = K + noise and c = A⁻¹y, the log marginal likelihood's slope along a parameter θ is
//! (cᵀ(∂A/∂θ)c − tr(A⁻¹ ∂A/∂θ)) / 2 (Rasmussen and Williams, 2006, equation 5.9). K is
//! exp(−‖scales ∘ (x − x′)‖), and the parameters are the logarithms of the scales and the noise.

use crate::kernel::{Map, Measure, PANEL, between_vectors, write_symmetric};
use crate::linalg::{Cholesky, Dense, Moments, Regularisation, Symmetric, dense_product, inner};
use crate::simd::Lanes;
use crate::storage::{AnyMatrix, Matrix};
use crate::{Context, Error, Result, dispatch, either, ensure};

/// Rows that are nearer than this are one point, where the kernel has no slope.
const SAME_POINT: f64 = 1e-7;

pub struct Evidence<'a> {
    pub matrix: &'a AnyMatrix,
    pub scales: &'a [f64],
    /// Rows by outputs.
    pub targets: &'a [f64],
    /// Each row's variance, beside the kernel's of 1.
    pub noise: &'a [f64],
}

/// The two terms of the slope, for each feature and then for the noise.
pub struct Slopes {
    pub used: Vec<f64>,
    pub expected: Vec<f64>,
    /// yᵀA⁻¹y.
    pub squares: f64,
}

impl Evidence<'_> {
    /// The sum over `blocks` of rows, each of which is fitted alone.
    pub fn slopes(&self, blocks: &[Vec<u32>], context: Context) -> Result<Slopes> {
        let (count, width) = (self.matrix.len(), self.matrix.width());
        ensure!(
            self.scales.len() == width
                && self.noise.len() == count
                && count > 0
                && self.targets.len().is_multiple_of(count),
            "expected a scale for each feature, and targets and noise for each row"
        );
        let work = blocks.iter().map(|rows| 3.0 * Cholesky::cost(rows.len()));
        let parts = context.sized_for(work.sum()).map(blocks.len(), |at, context| {
            let block = either!(self.matrix, |it| it.take(&blocks[at]).map(AnyMatrix::from))?;
            let (points, columns) = scaled_points(&block.wide(context)?, self.scales, context)?;
            Ok((self.of_block(&blocks[at], &points, context.part(0.0))?, columns))
        })?;
        let zeros = vec![0.0; width + 1];
        let mut total = Slopes { used: zeros.clone(), expected: zeros, squares: 0.0 };
        for (part, columns) in parts {
            for (at, column) in columns.into_iter().chain([width]).enumerate() {
                total.used[column] += part.used[at];
                total.expected[column] += part.expected[at];
            }
            total.squares += part.squares;
        }
        Ok(total)
    }

    fn of_block(&self, rows: &[u32], points: &Matrix, context: Context) -> Result<Slopes> {
        let (size, outputs) = (rows.len(), self.targets.len() / self.noise.len());
        let noise: Vec<f64> = rows.iter().map(|&row| self.noise[row as usize]).collect();
        let of_row = |&row: &u32| &self.targets[row as usize * outputs..][..outputs];
        let targets: Vec<f64> = rows.iter().flat_map(of_row).copied().collect();

        let mut decays = vec![0.0; (size * size).next_multiple_of(PANEL)];
        let distances = between_vectors(Measure::SquaredDistance, points, None, context)?;
        write_symmetric(&*distances, &mut decays[..size * size], context)?;
        let mut kernel = decays.clone();
        Map::RootExponential { gamma: 1.0 }.apply(&mut kernel);
        over_distances(&kernel, &mut decays);

        let inverse = inverse(&kernel, &noise, context)?;
        let mut coefficients = vec![0.0; targets.len()];
        let (left, right) = (Dense::new(&inverse, size, size), Dense::new(&targets, size, outputs));
        dense_product(left, right, &mut coefficients, context)?;
        let (columns, mut outer) = (Dense::new(&coefficients, size, outputs), kernel);
        outer.truncate(size * size);
        dense_product(columns, columns.transposed_if(true), &mut outer, context)?;
        Ok(Slopes {
            used: traces(outer, (&decays, &noise), points, context)?,
            expected: traces(inverse, (&decays, &noise), points, context)?,
            squares: inner(&coefficients, &targets),
        })
    }
}

/// Dense rows of the columns that vary, scaled and measured from their least values; and which
/// columns those are.
fn scaled_points(block: &Matrix, scales: &[f64], context: Context) -> Result<(Matrix, Vec<usize>)> {
    let moments = Moments::of(block, &vec![1.0; block.len()], context.part(0.0))?;
    let varies = |&column: &usize| moments.min[column] < moments.max[column];
    let columns: Vec<usize> = (0..block.width()).filter(varies).collect();
    let kept = block.columns(&Vec::from_iter(columns.iter().map(|&it| it as i64)), context)?;
    let points = Matrix::dense_from_rows(kept.len(), columns.len(), context, |row, out| {
        kept.row(row).write_dense(out);
        for (x, &column) in out.iter_mut().zip(&columns) {
            *x = (*x - moments.min[column]) * scales[column];
        }
    })?;
    Ok((points, columns))
}

dispatch! {
    /// Replaces each squared distance by the kernel's value over the distance.
    fn over_distances<S>(kernel: &[f64], squares: &mut [f64]) {
        let (lanes, least) = (S::F64::LANES, S::F64::of(SAME_POINT));
        for (squares, values) in squares.chunks_exact_mut(lanes).zip(kernel.chunks_exact(lanes)) {
            let distances = S::F64::load(squares).sqrt();
            let decays = S::F64::load(values) / distances;
            distances.select_greater(least, decays, Lanes::zero()).store(squares);
        }
    }
}

fn inverse(kernel: &[f64], noise: &[f64], context: Context) -> Result<Vec<f64>> {
    let size = noise.len();
    let matrix = Symmetric::from_rows(size, |row, out| {
        out.copy_from_slice(&kernel[row * size..][row..size]);
        out[0] += noise[row];
    })?;
    let factor = Cholesky::of(matrix, Regularisation::Damping(1e-12), context)?;
    let (inverse, mut rows) =
        (factor.ok_or(Error::Timeout)?.inverse(context)?, vec![0.0; size * size]);
    rows.chunks_mut(size).enumerate().for_each(|(row, out)| inverse.write_row(row, out));
    Ok(rows)
}

/// tr(M ∂A/∂θ) for each parameter, of a symmetric M. A feature's ∂A/∂θ is −decay · (x − x′)².
fn traces(
    mut matrix: Vec<f64>,
    (decays, noise): (&[f64], &[f64]),
    points: &Matrix,
    context: Context,
) -> Result<Vec<f64>> {
    let (size, width) = (points.len(), points.width());
    let of_noise = matrix.iter().step_by(size + 1).zip(noise).map(|(entry, it)| entry * it).sum();
    // Less its row sums on the diagonal, the matrix gives those sums of squares as xᵀMx.
    for (at, (row, decays)) in matrix.chunks_mut(size).zip(decays.chunks(size)).enumerate() {
        let total = inner(row, decays);
        row.iter_mut().zip(decays).for_each(|(entry, decay)| *entry *= decay);
        row[at] = -total;
    }
    let (mut pulled, mut traces) = (vec![0.0; size * width], vec![0.0; width]);
    if width > 0 {
        dense_product(Dense::new(&matrix, size, size), Dense::of(points), &mut pulled, context)?;
        for (row, pulled) in points.rows().zip(pulled.chunks(width)) {
            let terms = row.values().iter().zip(pulled);
            traces.iter_mut().zip(terms).for_each(|(trace, (x, pull))| *trace += 2.0 * x * pull);
        }
    }
    traces.push(of_noise);
    Ok(traces)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::unwatched;
    use crate::random::Random;
    use crate::simd::at_every_level;

    #[test]
    fn the_used_term_is_the_slope_of_the_squares() {
        let mut random = Random::new(0);
        let values: Vec<f64> = (0..70 * 4).map(|_| random.unit()).collect();
        let targets: Vec<f64> = (0..70 * 2).map(|_| random.unit() - 0.5).collect();
        let matrix = AnyMatrix::from(Matrix::dense(70, 4, values).unwrap());
        let blocks = [Vec::from_iter(0..45), Vec::from_iter(45..70)];
        let at = |parameters: [f64; 5]| {
            let (scales, noise) = (&parameters[..4], &vec![parameters[4]; 70]);
            let evidence = Evidence { matrix: &matrix, scales, targets: &targets, noise };
            unwatched(1, |context| evidence.slopes(&blocks, context)).unwrap()
        };
        at_every_level(|| {
            let start = [0.5, 1.0, 2.0, 0.1, 0.3];
            let slopes = at(start);
            for parameter in 0..5 {
                let mut moved = start;
                moved[parameter] *= 1e-6f64.exp();
                let fall = (slopes.squares - at(moved).squares) / 1e-6;
                assert!((fall / slopes.used[parameter] - 1.0).abs() < 1e-3, "{parameter}: {fall}");
            }
        });
    }

    #[test]
    fn the_expected_term_is_the_used_one_of_targets_that_vary_as_the_kernel_says() {
        // The rows of L have the products A.
        let (decay, noise) = ((-2.0f64).exp(), 0.5);
        let first = (1.0f64 + noise).sqrt();
        let lower = [first, 0.0, decay / first, (1.0 + noise - (decay / first).powi(2)).sqrt()];
        let matrix = AnyMatrix::from(Matrix::dense(2, 1, vec![3.0, 4.0]).unwrap());
        let evidence =
            Evidence { matrix: &matrix, scales: &[2.0], targets: &lower, noise: &[noise; 2] };
        let slopes = unwatched(1, |context| evidence.slopes(&[vec![0, 1]], context)).unwrap();
        for (used, expected) in slopes.used.iter().zip(slopes.expected) {
            assert!(expected > 0.0 && (used - expected).abs() < 1e-9);
        }
    }
}
