//! Machines as one matrix: a row for each support vector and a column for each machine.

use crate::kernel::Term;
use crate::memory::{filled, require};
use crate::storage::Matrix;
use crate::{Context, Result};

const WHAT: &str = "the coefficients of all machines";

/// Machines' terms as the rows that any of them uses, in order, and how many use each.
pub fn support<'a>(machines: impl Iterator<Item = &'a [Term]>, rows: usize) -> Vec<(u32, usize)> {
    let mut counts = vec![0; rows];
    machines.flatten().for_each(|term| counts[term.0 as usize] += 1);
    (0..).zip(counts).filter(|&(_, count)| count > 0).collect()
}

pub fn coefficients<'a>(
    machines: impl ExactSizeIterator<Item = &'a [Term]>,
    support: &[(u32, usize)],
    context: Context,
) -> Result<Matrix> {
    let mut next = vec![0; support.last().map_or(0, |last| last.0 as usize + 1)];
    let (mut starts, mut end, width) = (vec![0], 0, machines.len());
    for &(row, count) in support {
        (next[row as usize], end) = (end, end + count);
        starts.push(end);
    }
    let (mut columns, mut values) = (filled(0, end, WHAT)?, filled(0.0, end, WHAT)?);
    let mut pace = context.pace();
    for (terms, column) in machines.zip(0..) {
        pace.count(terms.len())?;
        for &(row, value) in terms {
            let entry = &mut next[row as usize];
            (columns[*entry], values[*entry]) = (column, value);
            *entry += 1;
        }
    }
    Matrix::sparse(width, starts, columns, values)
}

/// Each column's non-zero coefficients, with the `support` rows that they belong to.
pub fn terms_by_machine(
    support: &[u32],
    coefficients: &Matrix,
    context: Context,
) -> Result<Vec<Vec<Term>>> {
    // A vector grows to twice its terms, or to four, and whoever sums them makes a copy.
    require((3 * coefficients.entries() + 6 * coefficients.width()) * size_of::<Term>(), WHAT)?;
    let (mut machines, mut pace) = (vec![Vec::new(); coefficients.width()], context.pace());
    for (values, &row) in coefficients.rows().zip(support) {
        pace.count(values.values().len())?;
        values.for_each(|machine, value| {
            if value != 0.0 {
                machines[machine].push((row, value));
            }
        });
    }
    Ok(machines)
}

/// Adds `rowsᵀ · coefficients`, features by machines, to `out`.
pub fn add_primal_weights(
    rows: &Matrix,
    coefficients: &Matrix,
    out: &mut [f64],
    context: Context,
) -> Result<()> {
    let (machines, mut pace) = (coefficients.width(), context.pace());
    for (row, factors) in rows.rows().zip(coefficients.rows()) {
        pace.count(row.values().len() * factors.values().len())?;
        factors.for_each(|machine, factor| {
            row.for_each(|feature, value| out[feature * machines + machine] += factor * value);
        });
    }
    Ok(())
}
