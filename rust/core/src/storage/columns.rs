//! New matrices from the rows and columns of others.

use super::{AnyMatrix, Matrix, Row};
use crate::memory::reserve;
use crate::simd::Real;
use crate::{Buffer, Context, Result, ensure};

impl<T: Real> Matrix<T> {
    fn dense_columns(&self, sources: &[i64], context: Context) -> Result<Self> {
        Self::dense_from_rows(self.len(), sources.len(), context, |row, out| {
            let values = self.row(row).values();
            for (out, &source) in out.iter_mut().zip(sources) {
                *out = values.get(source as usize).copied().unwrap_or(T::ZERO);
            }
        })
    }

    fn dense_copy(&self, context: Context) -> Result<Self> {
        Self::dense_from_rows(self.len(), self.width(), context, |row, out| {
            out.copy_from_slice(self.row(row).values());
        })
    }
}

impl AnyMatrix {
    /// A copy whose column `j` is column `sources[j]`, or zeros where that is negative.
    pub fn columns(&self, sources: &[i64], context: Context) -> Result<Self> {
        let width = self.width();
        ensure!(sources.iter().all(|&source| source < width as i64), "only {width} columns exist");
        match self {
            Self::F64(matrix) => matrix.columns(sources, context).map(Self::F64),
            Self::F32(matrix) => matrix.dense_columns(sources, context).map(Self::F32),
        }
    }

    /// The same rows in storage of their own, so that the rest can be freed.
    pub fn detached(&self, context: Context) -> Result<Self> {
        match self {
            Self::F64(matrix) => matrix.detached(context).map(Self::F64),
            Self::F32(matrix) if matrix.is_view() => matrix.dense_copy(context).map(Self::F32),
            Self::F32(_) => Ok(self.clone()),
        }
    }
}

impl Matrix {
    /// [`AnyMatrix::columns`], for sources that exist.
    pub fn columns(&self, sources: &[i64], context: Context) -> Result<Self> {
        match self.is_sparse() {
            true => self.sparse_columns(sources, context),
            false => self.dense_columns(sources, context),
        }
    }

    /// [`AnyMatrix::detached`].
    pub fn detached(&self, context: Context) -> Result<Self> {
        match (self.is_view(), self.is_sparse()) {
            (false, _) => Ok(self.clone()),
            (_, true) => Self::side_by_side(&[self], context),
            (_, false) => self.dense_copy(context),
        }
    }

    fn sparse_columns(&self, sources: &[i64], context: Context) -> Result<Self> {
        let kept = sources.iter().zip(0u32..).filter(|(source, _)| **source >= 0);
        let mut kept: Vec<_> = kept.map(|(&source, place)| (source as u32, place)).collect();
        context.sort_by(&mut kept, Ord::cmp)?;
        let twice = kept.windows(2).find(|pair| pair[0].0 == pair[1].0);
        ensure!(twice.is_none(), "column {} is chosen twice", twice.map_or(0, |pair| pair[0].0));
        // A table is quicker than a search, but of a vast width it would dwarf the data.
        let tabled = if self.width() / 64 <= self.entries() { self.width() } else { 0 };
        let mut table = Buffer::<u32>::zeroed(tabled)?;
        for &(source, place) in kept.iter().take_while(|_| tabled > 0) {
            // Counted from 1, so that untouched pages mean "dropped".
            table[source as usize] = place + 1;
        }
        let (table, mut chosen) = (&table[..], Vec::new());
        let place_of = |column: usize| match table.get(column) {
            Some(place) => place.checked_sub(1),
            None => {
                kept.binary_search_by_key(&column, |it| it.0 as usize).ok().map(|at| kept[at].1)
            }
        };
        Self::sparse_from_rows(&[self], sources.len(), context, |row, columns, values| {
            let row = self.row(row);
            row.for_each(|column, value| chosen.extend(place_of(column).map(|it| (it, value))));
            chosen.sort_unstable_by_key(|entry| entry.0);
            columns.extend(chosen.iter().map(|entry| entry.0));
            values.extend(chosen.drain(..).map(|entry| entry.1));
        })
    }

    /// These columns, then those of `right`. The result is sparse if either is.
    pub fn beside(&self, right: &Self, context: Context) -> Result<Self> {
        let (rows, split) = (self.len(), self.width());
        ensure!(rows == right.len(), "cannot put {} rows beside {rows}", right.len());
        if !self.is_sparse() && !right.is_sparse() {
            return Self::dense_from_rows(rows, split + right.width(), context, |row, out| {
                out[..split].copy_from_slice(self.row(row).values());
                out[split..].copy_from_slice(right.row(row).values());
            });
        }
        Self::side_by_side(&[self, right], context)
    }

    /// A sparse copy of matrices of equal length, without explicit zeros.
    pub(super) fn side_by_side(parts: &[&Self], context: Context) -> Result<Self> {
        let width = parts.iter().map(|part| part.width()).sum();
        Self::sparse_from_rows(parts, width, context, |row, columns, values| {
            let mut offset = 0;
            for part in parts {
                if let Row::Sparse(own_columns, own_values) = part.row(row)
                    && own_values.iter().fold(true, |all, &value| all & (value != 0.0))
                {
                    columns.extend(
                        own_columns.iter().map(|&column| (offset + column as usize) as u32),
                    );
                    values.extend_from_slice(own_values);
                } else {
                    part.row(row).for_each(|column, value| {
                        if value != 0.0 {
                            columns.push((offset + column) as u32);
                            values.push(value);
                        }
                    });
                }
                offset += part.width();
            }
        })
    }

    /// `write` appends each row's columns and values, from that row of `parts`.
    pub(crate) fn sparse_from_rows(
        parts: &[&Self],
        width: usize,
        context: Context,
        mut write: impl FnMut(usize, &mut Vec<u32>, &mut Vec<f64>),
    ) -> Result<Self> {
        let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
        let mut pace = context.pace();
        for row in 0..parts[0].len() {
            let most = parts.iter().map(|part| part.row(row).values().len()).sum();
            reserve(&mut columns, most, "a sparse matrix")?;
            reserve(&mut values, most, "a sparse matrix")?;
            write(row, &mut columns, &mut values);
            starts.push(values.len());
            pace.count(most)?;
        }
        Self::sparse(width, starts, columns, values)
    }
}
