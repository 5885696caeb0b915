//! Gaps and categories as numbers.

use super::scale::map_stored;
use crate::linalg::{pieces, unit_for};
use crate::simd::Real;
use crate::storage::{Matrix, Row};
use crate::{Context, Result, dispatch, ensure};
use std::ops::Range;

/// The most blocks of rows that are summed apart.
const BLOCKS: usize = 32;

dispatch! {
    /// Adds weight · (x − pivot), and the weight, for each value that is not NaN.
    fn add_known<S, T: Real>(
        matrix: &Matrix<T>,
        rows: Range<usize>,
        weights: (&[f64], f64),
        pivots: &[f64],
        totals: &mut [Vec<f64>; 2],
    ) {
        let [sums, known] = totals;
        for (row, weight) in rows.map(|row| (row, weights.0[row] * weights.1)).filter(|it| it.1 > 0.0) {
            let values = matrix.row(row).values().iter().zip(pivots);
            for ((sum, known), (x, pivot)) in sums.iter_mut().zip(known.iter_mut()).zip(values) {
                let (x, is_gap) = (x.wide(), x.wide().is_nan());
                *sum += if is_gap { 0.0 } else { weight * (x - pivot) };
                *known += if is_gap { 0.0 } else { weight };
            }
        }
    }
}

/// Each dense column's weighted mean without its NaNs. It is not finite if the column has no value
/// or an infinite one, or if its sum overflows.
pub fn known_means<T: Real>(
    matrix: &Matrix<T>,
    weights: &[f64],
    context: Context,
) -> Result<Vec<f64>> {
    let (rows, width) = (matrix.len(), matrix.width());
    ensure!(weights.len() == rows && !matrix.is_sparse(), "expected dense rows and their weights");
    // Summed about a value of its own, a constant column has exactly that mean.
    let (mut pivots, mut open, mut pace) =
        (vec![f64::NAN; width], Vec::from_iter(0..width), context.pace());
    for row in (0..rows).filter(|&row| weights[row] > 0.0) {
        open.iter().for_each(|&at| pivots[at] = matrix.row(row).values()[at].wide());
        open.retain(|&at| pivots[at].is_nan());
        pace.count(open.len())?;
        if open.is_empty() {
            break;
        }
    }
    let weights = (weights, unit_for(weights.iter().copied().fold(0.0, f64::max)));
    let count = (rows / 64).min((rows * width) >> 16).clamp(1, BLOCKS);
    let blocks = context.map(count, |block, context| {
        let mut totals = [vec![0.0; width], vec![0.0; width]];
        let own = rows * block / count..rows * (block + 1) / count;
        for rows in pieces(own, (1usize << 18).div_ceil(width.max(1))) {
            context.check()?;
            add_known(matrix, rows, weights, &pivots, &mut totals);
        }
        Ok(totals)
    })?;
    let total = |part: usize, at: usize| blocks.iter().map(|it| it[part][at]).sum::<f64>();
    Ok((0..width).map(|at| pivots[at] + total(0, at) / total(1, at)).collect())
}

/// Each NaN becomes its column's fill, unless that is NaN too.
pub fn imputed<T: Real>(matrix: &Matrix<T>, fills: &[f64], context: Context) -> Result<Matrix> {
    ensure!(fills.len() == matrix.width(), "expected a fill for each column");
    let filled = |x: T, fill: f64| if x.wide().is_nan() & !fill.is_nan() { fill } else { x.wide() };
    map_stored(matrix, context, |row, out| {
        let pairs = out.iter_mut().zip(row.values());
        match row {
            Row::Dense(_) => pairs.zip(fills).for_each(|((out, &x), &it)| *out = filled(x, it)),
            Row::Sparse(columns, _) => {
                pairs
                    .zip(columns)
                    .for_each(|((out, &x), &at)| *out = filled(x, fills[at as usize]));
            }
        }
    })
}

/// Dense rows of `width` columns, with those of `rest` at `places`. `ones` has an array for each
/// column of categories: for each row, the column that is 1 if any is.
pub fn with_indicators<T: Real>(
    (rest, places): (&Matrix<T>, &[u32]),
    ones: &[&[i64]],
    width: usize,
    context: Context,
) -> Result<Matrix> {
    ensure!(
        places.len() == rest.width()
            && places.iter().all(|&place| (place as usize) < width)
            && ones.iter().all(|it| it.len() == rest.len()),
        "the categories do not match their rows"
    );
    let context = context.sized_for((rest.len() * width) as f64 / 2.0);
    Matrix::dense_from_rows(rest.len(), width, context, |row, out| {
        rest.row(row).for_each(|column, x| out[places[column] as usize] = x);
        for ones in ones {
            if let Some(out) = out.get_mut(ones[row] as usize) {
                *out = 1.0;
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::unwatched;
    use crate::simd::at_every_level;

    #[test]
    fn gaps_and_weightless_rows_take_no_part_in_a_mean() {
        let nan = f64::NAN;
        let rows = [[f64::INFINITY, 9.0, 9.0], [nan, 0.1, nan], [1.0, nan, nan], [4.0, 0.1, nan]];
        let matrix = Matrix::dense(4, 21, rows.map(|it| it.repeat(7)).concat()).unwrap();
        at_every_level(|| {
            let means = unwatched(1, |it| known_means(&matrix, &[0.0, 5.0, 2.0, 1.0], it)).unwrap();
            assert!(means.chunks(3).all(|it| it[..2] == [2.0, 0.1] && it[2].is_nan()));
            let filled = unwatched(1, |it| imputed(&matrix, &means, it)).unwrap();
            assert_eq!(filled.row(1).values()[..2], [2.0, 0.1]);
        });
    }
}
