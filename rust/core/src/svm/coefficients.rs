//! Machines as one matrix: a row for each support vector and a column for each machine.

use super::Machine;
use crate::Result;
use crate::kernel::Term;
use crate::storage::Matrix;

/// The rows that any machine uses, in order.
pub fn support(machines: &[Machine]) -> Vec<u32> {
    let rows = || machines.iter().flat_map(|machine| &machine.terms).map(|term| term.0 as usize);
    let mut is_used = vec![false; rows().max().map_or(0, |last| last + 1)];
    rows().for_each(|row| is_used[row] = true);
    (0..).zip(is_used).filter_map(|(row, is_used)| is_used.then_some(row)).collect()
}

pub fn coefficients(support: &[u32], machines: &[Machine]) -> Result<Matrix> {
    let mut positions = vec![0; support.last().map_or(0, |&last| last as usize + 1)];
    support.iter().enumerate().for_each(|(position, &row)| positions[row as usize] = position);
    let mut starts = vec![0; support.len() + 1];
    for term in machines.iter().flat_map(|machine| &machine.terms) {
        starts[positions[term.0 as usize] + 1] += 1;
    }
    for position in 0..support.len() {
        starts[position + 1] += starts[position];
    }
    let (mut columns, mut values) =
        (vec![0; starts[support.len()]], vec![0.0; starts[support.len()]]);
    let mut next = starts.clone();
    for (machine, column) in machines.iter().zip(0..) {
        for &(row, value) in &machine.terms {
            let entry = &mut next[positions[row as usize]];
            (columns[*entry], values[*entry]) = (column, value);
            *entry += 1;
        }
    }
    Matrix::sparse(machines.len(), starts, columns, values)
}

/// Each column's non-zero coefficients, with the `support` rows that they belong to.
pub fn terms_by_machine(support: &[u32], coefficients: &Matrix) -> Vec<Vec<Term>> {
    let mut machines = vec![Vec::new(); coefficients.width()];
    for (values, &row) in coefficients.rows().zip(support) {
        values.for_each(|machine, value| {
            if value != 0.0 {
                machines[machine].push((row, value));
            }
        });
    }
    machines
}

/// Adds `rowsᵀ · coefficients`, features by machines, to `out`.
pub fn add_primal_weights(rows: &Matrix, coefficients: &Matrix, out: &mut [f64]) {
    let machines = coefficients.width();
    for (row, factors) in rows.rows().zip(coefficients.rows()) {
        factors.for_each(|machine, factor| {
            row.for_each(|feature, value| out[feature * machines + machine] += factor * value);
        });
    }
}
