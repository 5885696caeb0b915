//! L1 distances of rows with a few full columns and many rare ones, as a table with categories has.
//! The dense form would visit every zero, and an inverted index every pair of a full column.

use super::direct::Direct;
use super::{Measure, between_vectors, dense, sparse};
use crate::kernel::Source;
use crate::kernel::composed::{Combined, Operator};
use crate::storage::Matrix;
use crate::{Context, Result};
use std::sync::Arc;

/// A column is full if more than this share of its values are not zero.
const FULL: f64 = 0.12;
const WIDTHS: std::ops::Range<usize> = 64..1 << 16;
/// Fewer rows on a side do not repay the copies.
const LEAST_ROWS: usize = 64;

/// The sum of a source for each kind of column, if that is much the quicker.
pub fn by_kinds(
    rows: &Direct,
    (left, right): (&Matrix, Option<&Matrix>),
    context: Context,
) -> Result<Option<Arc<dyn Source>>> {
    let (measure, width) = (rows.measure, rows.width());
    let fits = |side: &Matrix| side.width() == width && side.len() >= LEAST_ROWS;
    let suits = measure == Measure::L1Distance && WIDTHS.contains(&width);
    if !(suits && fits(left) && right.is_none_or(fits)) {
        return Ok(None);
    }
    let (mut shares, each) = (vec![0.0; width], 1.0 / rows.sample().len() as f64);
    for row in rows.sample() {
        row.for_each(|column, x| shares[column] += if x == 0.0 { 0.0 } else { each });
    }
    let (full, rare): (Vec<i64>, Vec<i64>) =
        (0..width as i64).partition(|&column| shares[column as usize] > FULL);
    let entries = rare.iter().map(|&column| shares[column as usize]).sum();
    let parted = dense::cost(measure, full.len()) + sparse::index_cost(entries, rare.len().max(1));
    let meetings: f64 = shares.iter().map(|share| share * share).sum();
    if full.is_empty() || 1.5 * (parted + 0.2) > dense::cost(measure, width).min(0.2 + meetings) {
        return Ok(None);
    }
    let part = |columns: &[i64]| {
        let right = right.map(|it| it.columns(columns, context)).transpose()?;
        between_vectors(measure, &left.columns(columns, context)?, right.as_ref(), context)
    };
    let sum = Combined::new(vec![part(&full)?, part(&rare)?], Operator::Sum(vec![1.0; 2]))?;
    Ok(Some(Arc::new(sum)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::unwatched;
    use crate::kernel::tests::{assert_close, values};
    use crate::random::Random;

    #[test]
    fn full_and_rare_columns_add_up_to_the_distance() {
        let mut random = Random::new(0);
        let mut drawn = |count: usize| {
            let cell =
                |at| if at % 400 < 9 || random.below(150) == 0 { random.unit() } else { 0.0 };
            Matrix::dense(count, 400, (0..count * 400).map(cell).collect::<Vec<_>>()).unwrap()
        };
        let (left, right) = (drawn(70), drawn(90));
        unwatched(1, |context| {
            let rows = Direct::new(Measure::L1Distance, left.clone(), Some(right.clone()));
            let source = by_kinds(&rows, (&left, Some(&right)), context).unwrap().unwrap();
            let expected = values::<f64>(&rows, context);
            assert_close(&values::<f64>(&*source, context), &expected, 1e-12);
        });
    }
}
