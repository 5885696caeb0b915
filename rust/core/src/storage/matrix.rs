//! An immutable matrix of rows, shared between its index views.

use crate::linalg::pieces;
use crate::simd::{Real, all_finite};
use crate::{Buffer, Context, Error, Result, ensure};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// The values that are written and then checked while they are in the cache.
const BATCH: usize = 1 << 14;

enum Values<T> {
    Dense(Buffer<T>),
    Sparse { starts: Vec<usize>, columns: Buffer<u32>, values: Buffer<T> },
}

struct Storage<T> {
    values: Values<T>,
    rows: usize,
    all_finite: OnceLock<bool>,
}

#[derive(Clone)]
pub struct Matrix<T = f64> {
    storage: Arc<Storage<T>>,
    view: Option<Arc<[u32]>>,
    width: usize,
}

#[derive(Clone, Copy)]
pub enum Row<'a, T = f64> {
    Dense(&'a [T]),
    /// Strictly increasing columns, and their values.
    Sparse(&'a [u32], &'a [T]),
}

impl<'a, T: Real> Row<'a, T> {
    pub fn values(self) -> &'a [T] {
        match self {
            Row::Dense(values) | Row::Sparse(_, values) => values,
        }
    }

    /// Visits the stored entries, which may include zeros, in column order.
    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(usize, f64)) {
        match self {
            Row::Dense(values) => values.iter().enumerate().for_each(|(at, x)| visit(at, x.wide())),
            Row::Sparse(columns, values) => {
                columns.iter().zip(values).for_each(|(&at, x)| visit(at as usize, x.wide()));
            }
        }
    }

    fn non_zeros(self) -> impl Iterator<Item = (usize, f64)> {
        let column = move |at: usize| match self {
            Row::Dense(_) => at,
            Row::Sparse(columns, _) => columns[at] as usize,
        };
        let entries = self.values().iter().enumerate();
        entries.filter(|(_, x)| **x != T::ZERO).map(move |(at, x)| (column(at), x.wide()))
    }

    /// Overwrites `out`, which is at least as wide as the matrix.
    pub fn write_dense(self, out: &mut [f64]) {
        self.write_from(0, out);
    }

    /// Overwrites `out` with the columns from `first` on.
    pub fn write_from(self, first: usize, out: &mut [f64]) {
        let Row::Sparse(columns, values) = self else {
            let values = self.values().get(first..).unwrap_or_default();
            let (known, rest) = out.split_at_mut(values.len().min(out.len()));
            known.iter_mut().zip(values).for_each(|(out, x)| *out = x.wide());
            return rest.fill(0.0);
        };
        out.fill(0.0);
        let start = columns.partition_point(|&column| (column as usize) < first);
        for (&column, &value) in columns[start..].iter().zip(&values[start..]) {
            let Some(out) = out.get_mut(column as usize - first) else { break };
            *out = value.wide();
        }
    }
}

/// A dense matrix that is being written, a block of rows after another.
pub struct Filling<T> {
    values: Buffer<T>,
    shape: (usize, usize),
    written: usize,
    finite: AtomicBool,
}

impl<T: Real> Filling<T> {
    pub fn new(rows: usize, width: usize) -> Result<Self> {
        let values = Buffer::zeroed(rows.saturating_mul(width))?;
        Ok(Self { values, shape: (rows, width), written: 0, finite: AtomicBool::new(true) })
    }

    /// Adds `count` rows in parallel. `write` is given a stretch of those, and its zeros.
    pub fn push(
        &mut self,
        count: usize,
        context: Context,
        write: impl Fn(Range<usize>, &mut [T]) + Sync,
    ) -> Result<()> {
        let ((rows, width), first) = (self.shape, self.written);
        ensure!(count <= rows - first, "the blocks have more than {rows} rows");
        self.written += count;
        // Enough rows that a frame's columns are read in long runs.
        let batch = (BATCH / width.max(1)).max((8 * BATCH / width.max(1)).min(128)).max(1);
        // A worker takes whole huge pages where it can, since two would wait for each other's.
        let share = batch * (count / batch / (8 * context.threads())).clamp(4, 64);
        let values = self.values[first * width..][..count * width].chunks_mut(share * width.max(1));
        context.for_each(values.zip(pieces(0..count, share)), |(values, rows), context| {
            let mut pace = context.pace();
            for (values, rows) in values.chunks_mut(batch * width).zip(pieces(rows, batch)) {
                write(rows, values);
                if !all_finite(values) {
                    self.finite.store(false, Relaxed);
                }
                pace.count(values.len() / 4)?;
            }
            Ok(())
        })
    }

    pub fn finished(self) -> Result<Matrix<T>> {
        let ((rows, width), written) = (self.shape, self.written);
        ensure!(written == rows, "the blocks have {written} rows, not {rows}");
        let matrix = Matrix::new(rows, width, Values::Dense(self.values))?;
        matrix.storage.all_finite.get_or_init(|| self.finite.into_inner());
        Ok(matrix)
    }
}

impl Matrix {
    /// From row-major values.
    pub fn dense(rows: usize, width: usize, values: impl Into<Buffer<f64>>) -> Result<Self> {
        let values = values.into();
        let count = values.len();
        ensure!(rows.checked_mul(width) == Some(count), "{count} values are not {rows} x {width}");
        Self::new(rows, width, Values::Dense(values))
    }

    /// For values that were checked as they were written.
    pub(crate) fn known_finite(self, is_finite: bool) -> Self {
        self.storage.all_finite.get_or_init(|| is_finite);
        self
    }

    /// From compressed rows: row `i` holds the entries `starts[i]..starts[i + 1]`.
    pub fn sparse(
        width: usize,
        starts: Vec<usize>,
        columns: impl Into<Buffer<u32>>,
        values: impl Into<Buffer<f64>>,
    ) -> Result<Self> {
        let (columns, values) = (columns.into(), values.into());
        let spans_all = starts.first() == Some(&0) && starts.last() == Some(&values.len());
        ensure!(
            spans_all && starts.is_sorted() && columns.len() == values.len(),
            "the row starts of a sparse matrix do not match its entries"
        );
        for (row, span) in starts.windows(2).enumerate() {
            let columns = &columns[span[0]..span[1]];
            ensure!(
                columns.is_sorted_by(|a, b| a < b)
                    && columns.last().is_none_or(|&last| (last as usize) < width),
                "row {row} of a sparse matrix needs increasing columns below {width}"
            );
        }
        Self::new(starts.len() - 1, width, Values::Sparse { starts, columns, values })
    }
}

impl<T: Real> Matrix<T> {
    fn new(rows: usize, width: usize, values: Values<T>) -> Result<Self> {
        let limit = u32::MAX as usize;
        ensure!(rows.max(width) < limit, "{rows} x {width} is past the limit of {limit} a side");
        let storage = Storage { values, rows, all_finite: OnceLock::new() };
        Ok(Self { storage: Arc::new(storage), view: None, width })
    }

    /// A dense matrix whose rows, zero at first, `write` fills in parallel.
    pub fn dense_from_rows(
        rows: usize,
        width: usize,
        context: Context,
        write: impl Fn(usize, &mut [T]) + Sync,
    ) -> Result<Self> {
        let mut filling = Filling::new(rows, width)?;
        filling.push(rows, context, |rows, values| {
            rows.zip(values.chunks_mut(width)).for_each(|(row, out)| write(row, out));
        })?;
        filling.finished()
    }

    pub fn len(&self) -> usize {
        self.view.as_ref().map_or(self.storage.rows, |view| view.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn is_sparse(&self) -> bool {
        matches!(self.storage.values, Values::Sparse { .. })
    }

    #[inline]
    pub fn row(&self, index: usize) -> Row<'_, T> {
        let index = self.view.as_ref().map_or(index, |view| view[index] as usize);
        match &self.storage.values {
            Values::Dense(values) => Row::Dense(&values[index * self.width()..][..self.width()]),
            Values::Sparse { starts, columns, values } => {
                let span = starts[index]..starts[index + 1];
                Row::Sparse(&columns[span.clone()], &values[span])
            }
        }
    }

    /// A dense matrix's storage, and which of its rows these are unless all.
    pub(crate) fn dense_parts(&self) -> (&[T], Option<&[u32]>) {
        let (Values::Dense(values) | Values::Sparse { values, .. }) = &self.storage.values;
        (values, self.view.as_deref())
    }

    /// [`Self::row`] for many rows, which looks at the storage's form just once.
    pub fn rows_at(&self, indices: &[u32]) -> Vec<Row<'_, T>> {
        let (view, width) = (self.view.as_deref(), self.width());
        let stored = indices.iter().map(|&at| view.map_or(at, |view| view[at as usize]) as usize);
        match &self.storage.values {
            Values::Dense(values) => {
                let values = &values[..];
                stored.map(|at| Row::Dense(&values[at * width..][..width])).collect()
            }
            Values::Sparse { starts, columns, values } => {
                let (columns, values) = (&columns[..], &values[..]);
                let spans = stored.map(|at| starts[at]..starts[at + 1]);
                spans.map(|span| Row::Sparse(&columns[span.clone()], &values[span])).collect()
            }
        }
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_, T>> {
        (0..self.len()).map(|index| self.row(index))
    }

    /// How many values the rows store, explicit zeros included.
    pub fn entries(&self) -> usize {
        match self.is_sparse() {
            true => self.rows().map(|row| row.values().len()).sum(),
            false => self.len() * self.width(),
        }
    }

    /// A view of the given rows, sharing this matrix's storage.
    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        if let Some(row) = rows.iter().find(|&&row| row as usize >= self.len()) {
            return Err(Error::Value(format!("there is no row {row} in {} rows", self.len())));
        }
        let view = match &self.view {
            Some(view) => rows.iter().map(|&row| view[row as usize]).collect(),
            None => rows.into(),
        };
        Ok(Self { storage: self.storage.clone(), view: Some(view), width: self.width })
    }

    /// A view of a sparse matrix with empty columns added on the right.
    pub fn widened(&self, width: usize) -> Result<Self> {
        ensure!(
            self.is_sparse() && (self.width..u32::MAX as usize).contains(&width),
            "cannot widen this matrix of {} columns to {width}",
            self.width
        );
        Ok(Self { width, ..self.clone() })
    }

    /// All values of a dense matrix, row after row, unless it is a view.
    pub fn contiguous(&self) -> Option<&[T]> {
        match (&self.storage.values, &self.view) {
            (Values::Dense(values), None) => Some(values),
            _ => None,
        }
    }

    /// Whether these are some rows of another matrix, whose storage they keep alive.
    pub fn is_view(&self) -> bool {
        self.view.is_some()
    }

    /// The row, column and value of the first NaN or infinity.
    pub fn first_non_finite(&self) -> Option<(usize, usize, f64)> {
        let (Values::Dense(values) | Values::Sparse { values, .. }) = &self.storage.values;
        if *self.storage.all_finite.get_or_init(|| all_finite(values)) {
            return None;
        }
        let row = self.rows().position(|row| !all_finite(row.values()))?;
        let (column, value) = self.row(row).non_zeros().find(|entry| !entry.1.is_finite())?;
        Some((row, column, value))
    }

    /// Equal shape and values in any storage form, with NaN equal to itself.
    pub fn has_values_of<U: Real>(&self, other: &Matrix<U>) -> bool {
        let same = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan());
        let same_rows = |(a, b): (Row<T>, Row<U>)| {
            let mut theirs = b.non_zeros();
            a.non_zeros().all(|(at, x)| theirs.next().is_some_and(|(bt, y)| at == bt && same(x, y)))
                && theirs.next().is_none()
        };
        (self.len(), self.width()) == (other.len(), other.width())
            && self.rows().zip(other.rows()).all(same_rows)
    }
}

impl PartialEq for Matrix {
    fn eq(&self, other: &Self) -> bool {
        self.has_values_of(other)
    }
}
