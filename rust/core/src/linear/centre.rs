//! Removes large offsets from columns. A free intercept absorbs them exactly, and without them
//! sums of products do not cancel.

use super::design::{Design, spread};
use crate::linalg::inner;
use crate::storage::Matrix;
use crate::{Context, Result};

/// An offset is removed if it is this many times its column's range.
const FAR: f64 = 30.0;

pub struct Centred {
    pub design: Design<'static>,
    offsets: Vec<f64>,
}

impl Centred {
    /// A shifted copy of the design, if it needs one.
    pub fn of(design: &Design, context: Context) -> Result<Option<Self>> {
        let Some(matrix) = design.matrix().filter(|matrix| !matrix.is_empty()) else {
            return Ok(None);
        };
        if far_offsets(matrix, spread(matrix.len(), 16)).is_none() {
            return Ok(None);
        }
        let Some(offsets) = far_offsets(matrix, 0..matrix.len()) else { return Ok(None) };
        let shifted = if matrix.is_sparse() {
            let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
            for row in matrix.rows() {
                row.for_each(|column, x| {
                    columns.push(column as u32);
                    values.push(x - offsets[column]);
                });
                starts.push(values.len());
            }
            Matrix::sparse(matrix.width(), starts, columns, values)?
        } else {
            Matrix::dense_from_rows(matrix.len(), matrix.width(), context.part(0.0), |row, out| {
                matrix.row(row).for_each(|column, x| out[column] = x - offsets[column]);
            })?
        };
        Ok(Some(Self { design: Design::stored(shifted), offsets }))
    }

    /// Moves the intercepts from the original columns to the shifted ones (`sign` 1) or back (-1).
    pub fn convert(&self, weights: &mut [f64], sign: f64) {
        let width = self.offsets.len();
        for weights in weights.chunks_mut(width + 1) {
            weights[width] += sign * inner(&self.offsets, weights);
        }
    }
}

/// The first row's value for each column that stays near it in all of `rows`, and 0 for others.
fn far_offsets(matrix: &Matrix, rows: impl Iterator<Item = usize>) -> Option<Vec<f64>> {
    let mut first = vec![0.0; matrix.width()];
    matrix.row(0).write_dense(&mut first);
    let (mut near, mut varies) = (vec![0; first.len()], vec![false; first.len()]);
    let mut count = 0u32;
    for row in rows {
        count += 1;
        matrix.row(row).for_each(|column, x| {
            near[column] += u32::from((x - first[column]).abs() * FAR < first[column].abs());
            varies[column] |= x != first[column];
        });
    }
    for (column, offset) in first.iter_mut().enumerate() {
        // A small constant does no harm, and is too common to copy the data for.
        if near[column] < count || !(varies[column] || offset.abs() > FAR) {
            *offset = 0.0;
        }
    }
    first.iter().any(|&offset| offset != 0.0).then_some(first)
}
