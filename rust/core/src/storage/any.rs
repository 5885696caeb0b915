//! A matrix in the precision that its values came in.

use super::Matrix;
use crate::{Context, Result};

/// Widening is exact, so whatever is computed from an f32 matrix is as from its f64 copy.
#[derive(Clone)]
pub enum AnyMatrix {
    F64(Matrix),
    /// Always dense.
    F32(Matrix<f32>),
}

/// Evaluates generic code on an [`AnyMatrix`]'s own values: `either!(&any, |matrix| matrix.len())`.
#[macro_export]
macro_rules! either {
    ($any:expr, |$matrix:ident| $body:expr) => {
        match $any {
            $crate::storage::AnyMatrix::F64($matrix) => $body,
            $crate::storage::AnyMatrix::F32($matrix) => $body,
        }
    };
}

impl From<Matrix> for AnyMatrix {
    fn from(matrix: Matrix) -> Self {
        Self::F64(matrix)
    }
}

impl From<Matrix<f32>> for AnyMatrix {
    fn from(matrix: Matrix<f32>) -> Self {
        Self::F32(matrix)
    }
}

impl AnyMatrix {
    pub fn len(&self) -> usize {
        either!(self, |matrix| matrix.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn width(&self) -> usize {
        either!(self, |matrix| matrix.width())
    }

    pub fn is_sparse(&self) -> bool {
        either!(self, |matrix| matrix.is_sparse())
    }

    pub fn entries(&self) -> usize {
        either!(self, |matrix| matrix.entries())
    }

    /// The rows in f64, which is a copy of f32 ones.
    pub fn wide(&self, context: Context) -> Result<Matrix> {
        match self {
            Self::F64(matrix) => Ok(matrix.clone()),
            Self::F32(matrix) => {
                let context = context.part(0.0).sized_for(matrix.entries() as f64 / 2.0);
                Matrix::dense_from_rows(matrix.len(), matrix.width(), context, |row, out| {
                    matrix.row(row).write_dense(out);
                })
            }
        }
    }
}

impl PartialEq for AnyMatrix {
    fn eq(&self, other: &Self) -> bool {
        either!(self, |ours| either!(other, |theirs| ours.has_values_of(theirs)))
    }
}
