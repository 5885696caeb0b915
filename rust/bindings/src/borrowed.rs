//! The caller's arrays and columns, read where they lie and in their own types.

use crate::convert::Strided;
use kernml_core::dispatch;
use kernml_core::linalg::pieces;
use kernml_core::simd::{Real, transpose};
use kernml_core::storage::{Block, Input, Row, Scratch};
use numpy::ndarray::{ArrayView1, ArrayView2, Axis};
use numpy::prelude::*;
use numpy::{PyUntypedArray, dtype};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use std::ops::Range;

/// Columns are read this many rows at a time, and turned into rows a cache line of them at a time.
const STRETCH: usize = 512;
const LINE: usize = 8;

trait Number: Copy + Sync {
    fn wide(self) -> f64;
}

dispatch! {
    fn convert<S, A: Number, T: Real>(values: &[A], out: &mut [T]) {
        out.iter_mut().zip(values).for_each(|(out, &x)| *out = T::of(x.wide()));
    }
}

dispatch! {
    fn turn<S, T: Real>(columns: &[f64], length: usize, out: &mut [T], width: usize) {
        transpose::<S, T>((columns, length), (columns.len() / length, length), (out, width));
    }
}

/// Writes some rows of `part` to the start of the rows of `out`, which are `width` apart.
fn write_rows<A: Number, T: Real>(
    part: &ArrayView2<A>,
    rows: Range<usize>,
    out: &mut [T],
    width: usize,
) {
    let part = part.slice_axis(Axis(0), rows.into());
    if let (Some(values), true) = (part.as_slice(), part.ncols() == width) {
        return convert(values, out);
    }
    part.rows().into_iter().zip(out.chunks_mut(width)).for_each(|(row, out)| write_line(row, out));
}

fn write_line<A: Number, T: Real>(line: ArrayView1<A>, out: &mut [T]) {
    match line.as_slice() {
        Some(values) => convert(values, out),
        None => out.iter_mut().zip(line).for_each(|(out, x)| *out = T::of(x.wide())),
    }
}

macro_rules! parts {
    ($($name:ident($kind:ty)),*) => {
        /// Rows by some of the columns.
        pub enum Part<'py> { $($name(Strided<'py, $kind>)),* }

        enum View<'a> { $($name(ArrayView2<'a, $kind>)),* }

        $(impl Number for $kind {
            #[inline(always)]
            fn wide(self) -> f64 {
                self as f64
            }
        })*

        impl<'py> FromPyObject<'_, 'py> for Part<'py> {
            type Error = PyErr;

            fn extract(given: pyo3::Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
                let kind = given.cast::<PyUntypedArray>()?.dtype();
                $(if kind.kind() == dtype::<$kind>(given.py()).kind()
                    && kind.itemsize() == size_of::<$kind>()
                {
                    return given.extract().map(Self::$name);
                })*
                Err(PyTypeError::new_err(format!("expected an array of numbers, got {kind}")))
            }
        }

        impl Part<'_> {
            fn view(&self) -> View<'_> {
                match self { $(Self::$name(part) => View::$name(part.as_array())),* }
            }
        }

        impl View<'_> {
            fn shape(&self) -> (usize, usize) {
                match self { $(Self::$name(part) => part.dim()),* }
            }

            /// Whether a row's values are nearer to each other than a column's.
            fn lies_in_rows(&self) -> bool {
                match self {
                    $(Self::$name(part) => {
                        part.ncols() > 1 && part.strides()[1].abs() <= part.strides()[0].abs()
                    })*
                }
            }

            fn write_rows<T: Real>(&self, rows: Range<usize>, out: &mut [T], width: usize) {
                match self { $(Self::$name(part) => write_rows(part, rows, out, width)),* }
            }

            fn write_column(&self, column: usize, rows: Range<usize>, out: &mut [f64]) {
                match self {
                    $(Self::$name(part) => {
                        write_line(part.column(column).slice_axis_move(Axis(0), rows.into()), out)
                    })*
                }
            }
        }
    };
}

parts!(
    F64(f64),
    F32(f32),
    I64(i64),
    U8(u8),
    I32(i32),
    U32(u32),
    I16(i16),
    I8(i8),
    U16(u16),
    U64(u64)
);

/// Parts side by side.
pub struct Borrowed<'a> {
    views: Vec<View<'a>>,
    /// Where each view's columns end.
    ends: Vec<usize>,
    lies_in_columns: bool,
    pub shape: (usize, usize),
}

impl<'a> Borrowed<'a> {
    pub fn of(parts: &'a [Part]) -> PyResult<Self> {
        let mut views: Vec<View> = parts.iter().map(Part::view).collect();
        let rows = views.first().map_or(0, |view| view.shape().0);
        if views.iter().any(|view| view.shape().0 != rows) {
            return Err(PyValueError::new_err("the columns differ in length"));
        }
        views.retain(|view| view.shape().1 > 0);
        let mut width = 0;
        let ends = views
            .iter()
            .map(|view| view.shape().1)
            .map(|more| {
                width += more;
                width
            })
            .collect();
        let lies_in_columns = !views.iter().any(View::lies_in_rows);
        Ok(Self { shape: (rows, width), views, ends, lies_in_columns })
    }

    /// Writes whole rows, one after another.
    pub fn write<T: Real>(&self, rows: Range<usize>, out: &mut [T]) {
        let width = self.shape.1;
        if let [whole] = &self.views[..]
            && (width == 1 || whole.lies_in_rows())
        {
            return whole.write_rows(rows, out, width);
        }
        let mut columns = vec![0.0; LINE * rows.len().min(STRETCH)];
        for (rows, out) in pieces(rows, STRETCH).zip(out.chunks_mut(STRETCH * width.max(1))) {
            let (length, mut first, mut held) = (rows.len(), 0, 0);
            for view in &self.views {
                if view.lies_in_rows() {
                    turn(&columns[..held * length], length, &mut out[first..], width);
                    view.write_rows(rows.clone(), &mut out[first + held..], width);
                    (first, held) = (first + held + view.shape().1, 0);
                    continue;
                }
                for column in 0..view.shape().1 {
                    view.write_column(
                        column,
                        rows.clone(),
                        &mut columns[held * length..][..length],
                    );
                    held += 1;
                    if held == LINE {
                        turn(&columns[..held * length], length, &mut out[first..], width);
                        (first, held) = (first + held, 0);
                    }
                }
            }
            turn(&columns[..held * length], length, &mut out[first..], width);
        }
    }
}

impl Input for Borrowed<'_> {
    fn shape(&self) -> (usize, usize) {
        self.shape
    }

    fn lies_in_columns(&self) -> bool {
        self.lies_in_columns
    }

    fn column<'a>(&'a self, at: usize, rows: Range<usize>, scratch: &'a mut Vec<f64>) -> &'a [f64] {
        let number = self.ends.partition_point(|&end| end <= at);
        let view = &self.views[number];
        let column = at + view.shape().1 - self.ends[number];
        if let View::F64(part) = view
            && let Some(values) = part.column(column).to_slice()
        {
            return &values[rows];
        }
        scratch.resize(rows.len(), 0.0);
        view.write_column(column, rows, scratch);
        scratch
    }

    fn in_f32(&self, rows: Range<usize>) -> Option<&[f32]> {
        let [View::F32(whole)] = &self.views[..] else { return None };
        Some(&whole.as_slice()?[rows.start * self.shape.1..rows.end * self.shape.1])
    }

    fn read<'a>(&'a self, rows: Range<usize>, scratch: &'a mut Scratch) -> Option<Block<'a>> {
        let width = self.shape.1;
        if let [View::F64(whole)] = &self.views[..]
            && let Some(values) = whole.as_slice()
        {
            return Some(Block::Dense(&values[rows.start * width..rows.end * width], width));
        }
        scratch.values.resize(rows.len() * width, 0.0);
        self.write(rows, &mut scratch.values);
        Some(Block::Dense(&scratch.values, width))
    }
}

/// The caller's compressed rows, of which nothing has been checked.
pub struct BorrowedSparse<'a> {
    pub width: usize,
    pub starts: &'a [i32],
    pub columns: &'a [i32],
    /// One column.
    pub values: Borrowed<'a>,
}

dispatch! {
    /// Whether the columns increase and are below `width`.
    fn are_in_order<S>(columns: &[u32], width: usize) -> bool {
        let later = columns.get(1..).unwrap_or_default();
        columns.iter().zip(later).fold(true, |all, (a, b)| all & (a < b))
            && columns.last().is_none_or(|&last| (last as usize) < width.min(1 << 31))
    }
}

impl Input for BorrowedSparse<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.starts.len().saturating_sub(1), self.width)
    }

    fn entries(&self) -> usize {
        self.columns.len()
    }

    fn read<'a>(&'a self, rows: Range<usize>, scratch: &'a mut Scratch) -> Option<Block<'a>> {
        let starts = &self.starts[rows.start..=rows.end];
        let span = starts[0] as usize..starts[rows.len()] as usize;
        let columns: &[u32] = bytemuck::cast_slice(self.columns.get(span.clone())?);
        if self.values.shape != (self.columns.len(), 1) {
            return None;
        }
        let Block::Dense(values, _) = self.values.read(span.clone(), scratch)? else { return None };
        let row = |ends: &[i32]| {
            let [start, end] = [ends[0], ends[1]].map(|at| (at as usize).wrapping_sub(span.start));
            let columns = columns.get(start..end).filter(|it| are_in_order(it, self.width))?;
            Some(Row::Sparse(columns, &values[start..end]))
        };
        starts.windows(2).map(row).collect::<Option<_>>().map(Block::Sparse)
    }
}
