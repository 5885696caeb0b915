//! A blocked Cholesky factorisation, for Newton's equations.

use super::gram::{SIDE, Square, pack, update_strip};
use crate::simd::{add_scaled, dot};
use crate::{Context, Result, dispatch};

/// A pivot that is this small a share of its diagonal entry is mostly rounding.
const DOUBTFUL: f64 = 1e-10;

/// The upper triangular U with UᵀU equal to a given matrix.
pub struct Cholesky {
    upper: Square,
    /// No pivot lost most of its digits, so a solution needs no refining.
    pub is_accurate: bool,
}

impl Cholesky {
    pub fn cost(size: usize) -> f64 {
        let size = size as f64;
        size * size * (size / 140.0 + 2.0)
    }

    /// Factors `square` with its diagonal raised by the share `damping`, which keeps the factor of
    /// a singular matrix usable as a preconditioner.
    pub fn of(mut square: Square, damping: f64, context: Context) -> Result<Self> {
        square.diagonal().for_each(|entry| *entry *= 1.0 + damping);
        let original: Vec<f64> = square.diagonal().map(|entry| *entry).collect();
        let (size, stride) = (square.size, square.stride);
        let (mut block, mut is_accurate) = (vec![0.0; SIDE * stride], true);
        for (at, original) in original.chunks(SIDE).enumerate() {
            let (strip, below) = square.values[at * SIDE * stride..].split_at_mut(SIDE * stride);
            is_accurate &= factor_strip(strip, at * SIDE, original, damping);
            if below.is_empty() {
                break;
            }
            for (row, line) in strip.chunks(stride).enumerate() {
                pack(line, 1.0, row, &mut block);
            }
            let left = (below.len() / stride) as f64;
            let strips = below.chunks_mut(SIDE * stride).enumerate();
            context.sized_for(left * left * 0.3).for_each(strips, |(later, strip), _| {
                update_strip(strip, at + 1 + later, &block, size, -1.0);
                Ok(())
            })?;
        }
        Ok(Self { upper: square, is_accurate })
    }

    pub fn size(&self) -> usize {
        self.upper.size
    }

    /// Replaces `vector` with the solution of UᵀU x = `vector`.
    pub fn solve(&self, vector: &mut [f64]) {
        substitute(&self.upper.values, self.upper.stride, vector);
    }
}

dispatch! {
    fn factor_strip<S>(strip: &mut [f64], first: usize, original: &[f64], damping: f64) -> bool {
        let stride = strip.len() / SIDE;
        let mut is_accurate = true;
        for (row, &original) in original.iter().enumerate() {
            let (above, line) = strip.split_at_mut(row * stride);
            let line = &mut line[first..stride];
            for earlier in above.chunks(stride) {
                add_scaled::<S, f64>(line, -earlier[first + row], &earlier[first..]);
            }
            is_accurate &= line[row] > (DOUBTFUL + 10.0 * damping) * original;
            if line[row] > 0.25 * damping * original {
                let inverse = line[row].sqrt().recip();
                line.iter_mut().for_each(|value| *value *= inverse);
            } else {
                // Nothing but rounding is left of this row, and dividing by it would spread that.
                line.fill(0.0);
                line[row] = if original > 0.0 { (DOUBTFUL * original).sqrt() } else { 1.0 };
            }
        }
        is_accurate
    }
}

dispatch! {
    fn substitute<S>(upper: &[f64], stride: usize, vector: &mut [f64]) {
        let size = vector.len();
        for row in 0..size {
            let line = &upper[row * stride..][row..size];
            vector[row] /= line[0];
            let solved = vector[row];
            add_scaled::<S, f64>(&mut vector[row + 1..], -solved, &line[1..]);
        }
        for row in (0..size).rev() {
            let line = &upper[row * stride..][row..size];
            vector[row] = (vector[row] - dot::<S, f64>(&line[1..], &vector[row + 1..])) / line[0];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Random;
    use crate::job::unwatched;
    use crate::linear::products::{add_multiple, inner};
    use crate::simd::at_every_level;
    use crate::storage::Matrix;

    #[test]
    fn normal_equations_are_solved_at_every_size() {
        at_every_level(|| {
            for width in [0, 1, 7, 23, 24, 25, 60] {
                let mut random = Random::new(1);
                let mut draw = |count| (0..count).map(|_| random.unit()).collect::<Vec<_>>();
                let matrix = Matrix::dense(170, width, draw(170 * width)).unwrap();
                let (weights, expected) = (draw(170), draw(width + 1));
                let mut vector = vec![0.0; width + 1];
                for (row, weight) in matrix.rows().zip(&weights) {
                    let row = [row.values(), &[1.0]].concat();
                    add_multiple(&mut vector, weight * inner(&row, &expected), &row);
                }
                let factor = unwatched(1, |context| {
                    let mut square = Square::zeroed(width + 1)?;
                    square.add_outer_products(&matrix, &weights, 1.0, context)?;
                    Cholesky::of(square, 0.0, context)
                });
                factor.unwrap().solve(&mut vector);
                assert!(vector.iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-9), "{width}");
            }
        });
    }
}
