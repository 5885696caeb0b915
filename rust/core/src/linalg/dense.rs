//! Borrowed dense matrices, which are widened and centred a block at a time as they are packed.

use super::tiles::{DEPTH, Slice, pieces, side};
use crate::dispatch;
use crate::simd::{Lanes, Real, Simd, columns_of, prefetch};
use crate::storage::Matrix;
use bytemuck::cast_slice_mut;
use std::ops::Range;

/// A row x stands for (x − `centre`) · `factor`. An empty `centre` is zero.
#[derive(Clone, Copy)]
pub struct Centring<'a> {
    pub centre: &'a [f64],
    pub factor: f64,
}

impl Centring<'_> {
    pub const NONE: Self = Self { centre: &[], factor: 1.0 };

    /// Writes what `values`, the columns from `first` on, stand for. The last register that it
    /// writes to `out` is padded with zeros.
    #[inline(always)]
    fn write<S: Simd, T: Real, U: Real>(self, values: &[T], first: usize, out: &mut [U]) {
        let (lanes, factor) = (S::F64::LANES, S::F64::splat(self.factor));
        let (whole, out) =
            (values.len() / lanes * lanes, &mut out[..values.len().next_multiple_of(lanes)]);
        let (out, last) = out.split_at_mut(whole);
        let pairs = out.chunks_exact_mut(lanes).zip(values.chunks_exact(lanes));
        let mut rest = S::F64::zero();
        if let Some(centre) = self.centre.get(first..first + values.len()) {
            for ((out, values), centre) in pairs.zip(centre.chunks_exact(lanes)) {
                store::<S, U>((T::load_wide::<S>(values) - S::F64::load(centre)) * factor, out);
            }
            if !last.is_empty() {
                rest = S::load_first(&centre[whole..]);
            }
        } else {
            for (out, values) in pairs {
                store::<S, U>(T::load_wide::<S>(values) * factor, out);
            }
        }
        if !last.is_empty() {
            store::<S, U>((S::load_first(&values[whole..]) - rest) * factor, last);
        }
    }
}

#[inline(always)]
fn store<S: Simd, U: Real>(register: S::F64, out: &mut [U]) {
    let mut wide = [0.0; 8];
    register.store(&mut wide);
    for (out, value) in out[..S::F64::LANES].iter_mut().zip(wide) {
        *out = U::of(value);
    }
}

#[derive(Clone, Copy)]
pub struct Dense<'a, T = f64> {
    values: &'a [T],
    /// Which of the lines in `values` these are, unless all.
    view: Option<&'a [u32]>,
    count: usize,
    length: usize,
    /// Of each line.
    centring: Centring<'a>,
    /// Whether the lines are its columns, not its rows.
    pub(super) is_transposed: bool,
}

impl<'a, T: Real> Dense<'a, T> {
    /// From row-major values.
    pub fn new(values: &'a [T], count: usize, length: usize) -> Self {
        Self { values, view: None, count, length, centring: Centring::NONE, is_transposed: false }
    }

    pub fn of(matrix: &'a Matrix<T>) -> Self {
        let (values, view) = matrix.dense_parts();
        Self { view, ..Self::new(values, matrix.len(), matrix.width()) }
    }

    pub fn centred(self, centring: Centring<'a>) -> Self {
        Self { centring, ..self }
    }

    pub fn transposed_if(self, condition: bool) -> Self {
        Self { is_transposed: self.is_transposed != condition, ..self }
    }

    pub fn shape(&self) -> (usize, usize) {
        if self.is_transposed { (self.length, self.count) } else { (self.count, self.length) }
    }

    /// Starts `columns` of a later line on their way from memory, since packing is too uneven for
    /// the processor to foresee.
    #[inline(always)]
    pub(super) fn fetch_after(&self, index: usize, columns: Range<usize>) {
        let later = index + if columns.len() > 64 { 8 } else { 32 };
        if later < self.count && columns.len() <= 512 {
            self.line(later)[columns].chunks(128).for_each(prefetch);
        }
    }

    pub(super) fn is_centred(&self) -> bool {
        !self.centring.centre.is_empty() || self.centring.factor != 1.0
    }

    #[inline(always)]
    pub(super) fn line(&self, index: usize) -> &'a [T] {
        let index = self.view.map_or(index, |view| view[index] as usize);
        &self.values[index * self.length..][..self.length]
    }
}

dispatch! {
    /// Copies part of a matrix into panels of [`DEPTH`] slices of `U`.
    pub(super) fn pack_panels<S, T: Real, U: Real>(
        matrix: &Dense<T>,
        rows: Range<usize>,
        columns: Range<usize>,
        panels: &mut [Slice],
    ) {
        let side = side::<U>();
        if matrix.is_transposed {
            for (at, line) in columns.enumerate() {
                matrix.fetch_after(line, rows.clone());
                for (number, values) in matrix.line(line)[rows.clone()].chunks(side).enumerate() {
                    let out = cast_slice_mut(&mut panels[number * DEPTH + at]);
                    matrix.centring.write::<S, T, U>(values, rows.start + number * side, out);
                }
            }
        } else {
            let mut lines = [[0.0; DEPTH]; 8];
            for (number, group) in pieces(rows, 8).enumerate() {
                for (row, line) in group.zip(&mut lines) {
                    matrix.fetch_after(row, columns.clone());
                    matrix.centring.write::<S, T, f64>(&matrix.line(row)[columns.clone()], columns.start, line);
                }
                let panel = &mut panels[8 * number / side * DEPTH..][..columns.len().next_multiple_of(8)];
                for (at, slices) in panel.chunks_exact_mut(8).enumerate() {
                    for (slice, values) in slices.iter_mut().zip(columns_of::<S, f64>(&lines, 8 * at)) {
                        let out = &mut cast_slice_mut::<f64, U>(slice)[8 * number % side..][..8];
                        out.iter_mut().zip(values).for_each(|(out, x)| *out = U::of(x));
                    }
                }
            }
        }
    }
}

dispatch! {
    /// The same into rows, for a matrix that is not transposed.
    pub(super) fn pack_rows<S, T: Real, U: Real>(
        matrix: &Dense<T>,
        rows: Range<usize>,
        columns: Range<usize>,
        packed: &mut [[U; DEPTH]],
    ) {
        for (row, out) in rows.zip(packed) {
            matrix.fetch_after(row, columns.clone());
            matrix.centring.write::<S, T, U>(&matrix.line(row)[columns.clone()], columns.start, out);
        }
    }
}
