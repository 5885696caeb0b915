//! Rows that are read a block at a time, wherever they lie and whatever their type.

use super::{AnyMatrix, Row};
use crate::either;
use std::ops::Range;

pub trait Input: Sync {
    fn shape(&self) -> (usize, usize);

    /// How many values the rows store.
    fn entries(&self) -> usize {
        self.shape().0 * self.shape().1
    }

    /// Some rows, at least one; None if they are malformed.
    fn read<'a>(&'a self, rows: Range<usize>, scratch: &'a mut Scratch) -> Option<Block<'a>>;

    /// Some dense rows, if they lie one after another in f32.
    fn in_f32(&self, _rows: Range<usize>) -> Option<&[f32]> {
        None
    }

    /// Whether columns are quicker to read than rows.
    fn lies_in_columns(&self) -> bool {
        false
    }

    /// Some rows of one column, for an input that lies in columns.
    fn column<'a>(
        &'a self,
        _at: usize,
        _rows: Range<usize>,
        _scratch: &'a mut Vec<f64>,
    ) -> &'a [f64] {
        unreachable!("the input lies in rows")
    }
}

/// Room for rows that cannot be read where they lie.
#[derive(Default)]
pub struct Scratch {
    pub values: Vec<f64>,
}

pub enum Block<'a> {
    /// Row-major values, and their width, which is not zero.
    Dense(&'a [f64], usize),
    Sparse(Vec<Row<'a>>),
}

impl<'a> Block<'a> {
    pub fn count(&self) -> usize {
        match self {
            Self::Dense(values, width) => values.len() / width,
            Self::Sparse(rows) => rows.len(),
        }
    }

    pub fn row(&self, number: usize) -> Row<'a> {
        match self {
            Self::Dense(values, width) => Row::Dense(&values[number * width..][..*width]),
            Self::Sparse(rows) => rows[number],
        }
    }
}

impl Input for AnyMatrix {
    fn shape(&self) -> (usize, usize) {
        (self.len(), self.width())
    }

    fn entries(&self) -> usize {
        self.entries()
    }

    fn in_f32(&self, rows: Range<usize>) -> Option<&[f32]> {
        let Self::F32(matrix) = self else { return None };
        Some(&matrix.contiguous()?[rows.start * self.width()..rows.end * self.width()])
    }

    fn read<'a>(&'a self, rows: Range<usize>, scratch: &'a mut Scratch) -> Option<Block<'a>> {
        let width = self.width();
        if let Self::F64(matrix) = self {
            if matrix.is_sparse() {
                return Some(Block::Sparse(rows.map(|row| matrix.row(row)).collect()));
            }
            if let Some(values) = matrix.contiguous() {
                return Some(Block::Dense(&values[rows.start * width..rows.end * width], width));
            }
        }
        scratch.values.resize(rows.len() * width, 0.0);
        for (row, out) in rows.zip(scratch.values.chunks_mut(width)) {
            either!(self, |matrix| matrix.row(row).write_dense(out));
        }
        Some(Block::Dense(&scratch.values, width))
    }
}
