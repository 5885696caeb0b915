//! The caller's arrays and columns, read where they lie and in their own types.

use crate::convert::Strided;
use kernml_core::dispatch;
use kernml_core::linalg::pieces;
use kernml_core::simd::Real;
use numpy::ndarray::{ArrayView2, Axis};
use numpy::prelude::*;
use numpy::{PyUntypedArray, dtype};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use std::ops::Range;

/// Columns are copied this many rows at a time, so that the rows being written stay in the cache.
const STRETCH: usize = 64;

trait Number: Copy + Sync {
    fn wide(self) -> f64;
}

dispatch! {
    fn convert<S, A: Number, T: Real>(values: &[A], out: &mut [T]) {
        out.iter_mut().zip(values).for_each(|(out, &x)| *out = T::of(x.wide()));
    }
}

/// Writes some rows of `part` to the start of the rows of `out`, which are `width` apart.
fn write_part<A: Number, T: Real>(
    part: &ArrayView2<A>,
    rows: Range<usize>,
    out: &mut [T],
    width: usize,
) {
    let part = part.slice_axis(Axis(0), rows.into());
    if let (Some(values), true) = (part.as_slice(), part.ncols() == width) {
        return convert(values, out);
    }
    if part.ncols() > 1 && part.strides()[1] == 1 {
        for (row, out) in part.rows().into_iter().zip(out.chunks_mut(width)) {
            convert(row.as_slice().unwrap_or_default(), out);
        }
        return;
    }
    for (at, column) in part.columns().into_iter().enumerate() {
        let places = out[at..].chunks_mut(width);
        match column.as_slice() {
            Some(values) => places.zip(values).for_each(|(out, x)| out[0] = T::of(x.wide())),
            None => places.zip(column).for_each(|(out, x)| out[0] = T::of(x.wide())),
        }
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

            fn write<T: Real>(&self, rows: Range<usize>, out: &mut [T], width: usize) {
                match self { $(Self::$name(part) => write_part(part, rows, out, width)),* }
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
        Ok(Self { shape: (rows, views.iter().map(|view| view.shape().1).sum()), views })
    }

    /// Writes whole rows, one after another.
    pub fn write<T: Real>(&self, rows: Range<usize>, out: &mut [T]) {
        let width = self.shape.1;
        for (rows, out) in pieces(rows, STRETCH).zip(out.chunks_mut(STRETCH * width.max(1))) {
            let mut first = 0;
            for view in &self.views {
                view.write(rows.clone(), &mut out[first..], width);
                first += view.shape().1;
            }
        }
    }
}
