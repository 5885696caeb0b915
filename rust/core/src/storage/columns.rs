//! New matrices from the columns of others.

use super::{Matrix, Row};
use crate::memory::reserve;
use crate::{Buffer, Context, Result, ensure};

impl Matrix {
    /// A copy whose column `j` is column `sources[j]`, or zeros where that is negative.
    pub fn columns(&self, sources: &[i64], context: Context) -> Result<Self> {
        let width = self.width();
        ensure!(sources.iter().all(|&source| source < width as i64), "only {width} columns exist");
        if self.is_sparse() {
            return self.sparse_columns(sources, context);
        }
        Self::dense_from_rows(self.len(), sources.len(), context, |row, out| {
            let values = self.row(row).values();
            for (out, &source) in out.iter_mut().zip(sources) {
                *out = values.get(source as usize).copied().unwrap_or(0.0);
            }
        })
    }

    fn sparse_columns(&self, sources: &[i64], context: Context) -> Result<Self> {
        // Counted from 1, so that the untouched pages of a very wide matrix mean "dropped".
        let mut places = Buffer::<u32>::zeroed(self.width())?;
        for (place, &source) in sources.iter().enumerate().filter(|(_, source)| **source >= 0) {
            ensure!(places[source as usize] == 0, "column {source} is chosen twice");
            places[source as usize] = place as u32 + 1;
        }
        let (places, mut chosen) = (&places[..], Vec::new());
        Self::sparse_from_rows(&[self], sources.len(), context, |row, columns, values| {
            self.row(row).for_each(|column, value| {
                chosen.extend(places[column].checked_sub(1).map(|place| (place, value)));
            });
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
    fn sparse_from_rows(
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
