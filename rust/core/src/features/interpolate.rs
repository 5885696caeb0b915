//! Each column through a piecewise linear function.

use crate::simd::Real;
use crate::storage::Matrix;
use crate::{Context, Result, ensure};

/// Column `j` has the rising `knots` from `starts[j]` to `starts[j + 1]`, and a value at each.
/// Past its ends a function is flat.
pub struct Curves<'a> {
    pub starts: &'a [u32],
    pub knots: &'a [f64],
    pub values: &'a [f64],
}

impl Curves<'_> {
    pub fn apply<T: Real>(&self, matrix: &Matrix<T>, context: Context) -> Result<Matrix> {
        ensure!(
            self.starts.len() == matrix.width() + 1
                && self.starts.is_sorted_by(|a, b| a < b)
                && self.starts[matrix.width()] as usize == self.knots.len()
                && self.knots.len() == self.values.len(),
            "expected knots and their values for each column"
        );
        let context = context.sized_for(15.0 * (matrix.len() * matrix.width()) as f64);
        Matrix::dense_from_rows(matrix.len(), matrix.width(), context, |row, out| {
            matrix.row(row).write_dense(out);
            for (x, span) in out.iter_mut().zip(self.starts.windows(2)) {
                let span = span[0] as usize..span[1] as usize;
                *x = interpolated(*x, &self.knots[span.clone()], &self.values[span]);
            }
        })
    }
}

#[inline]
fn interpolated(x: f64, knots: &[f64], values: &[f64]) -> f64 {
    let above = knots.partition_point(|&knot| knot <= x);
    if above == 0 || above == knots.len() {
        return values[above.saturating_sub(1)];
    }
    let (low, high) = (knots[above - 1], knots[above]);
    let unit = if (high - low).is_finite() { 1.0 } else { 0.5 };
    let share = (x * unit - low * unit) / (high * unit - low * unit);
    values[above - 1] + share * (values[above] - values[above - 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_linear_between_knots_and_flat_past_them() {
        let (knots, values) = ([-1.5e308, 1.5e308, 1.7e308], [0.0, 2.0, 3.0]);
        let found = [-1.7e308, 0.0, 1.5e308, 1.75e308].map(|x| interpolated(x, &knots, &values));
        assert_eq!(found, [0.0, 1.0, 2.0, 3.0]);
        assert_eq!(interpolated(5.0, &[1.0], &[7.0]), 7.0);
    }
}
