//! Values that are all `origin + step · byte`, such as pixels: exact products of integers.

use super::Measure;
use super::plain::{Plain, check_norm};
use crate::kernel::{Bounds, Columns, PANEL, Source, stride};
use crate::simd::{ByteProducts, Real};
use crate::storage::Row;
use crate::{Buffer, Context, Result, dispatch};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// More features could overflow a 32-bit sum.
const MOST_FEATURES: usize = 32_000;
/// How far from the lattice, in steps, rounding to f64 can leave a value.
const OFF_LATTICE: f64 = 1e-13;

pub fn cost(width: usize) -> f64 {
    0.2 + 0.0022 * width as f64
}

pub struct Lattice {
    rows: Plain,
    products: ByteProducts,
    step: f64,
    /// Four features to a word.
    words: Buffer<u32>,
    words_per_row: usize,
    /// Each row's Σk and Σk².
    totals: Vec<(i32, i32)>,
    largest_norm: f64,
}

/// The origin and step that a sample of the rows suggests.
fn guess(rows: &Plain) -> Option<(f64, f64)> {
    let mut levels: Vec<f64> = Vec::new();
    for row in rows.sample().step_by(4) {
        let absent = (row.values().len() < rows.width()).then_some(&0.0);
        for &value in row.values().iter().chain(absent) {
            let at = levels.partition_point(|&level| level < value);
            if levels.get(at) != Some(&value) {
                levels.insert(at, value);
            }
            if levels.len() > 256 {
                return None;
            }
        }
    }
    let gap = levels.windows(2).map(|pair| pair[1] - pair[0]).reduce(f64::min)?;
    let range = levels[levels.len() - 1] - levels[0];
    Some((levels[0], range / (range / gap).round()))
}

dispatch! {
    /// Writes each value's byte, and returns their totals if all are on the lattice.
    fn encode<S>(values: &[f64], origin: f64, step: f64, bytes: &mut [u8]) -> Option<(i32, i32)> {
        const TO_INTEGER: f64 = (1u64 << 52) as f64;
        let (per_step, mut fits) = (1.0 / step, true);
        for (byte, value) in bytes.iter_mut().zip(values) {
            let steps = (value - origin) * per_step;
            let shifted = steps + TO_INTEGER;
            let whole = shifted.to_bits().wrapping_sub(TO_INTEGER.to_bits());
            fits &= (whole < 256) & ((steps - (shifted - TO_INTEGER)).abs() <= OFF_LATTICE);
            *byte = whole as u8;
        }
        let (mut sum, mut squares) = (0, 0);
        for &byte in bytes.iter() {
            sum += i32::from(byte);
            squares += i32::from(byte) * i32::from(byte);
        }
        fits.then_some((sum, squares))
    }
}

impl Lattice {
    /// None if the processor or the data does not allow it.
    pub fn new(rows: &Plain, context: Context) -> Result<Option<Self>> {
        let (width, measure) = (rows.width(), rows.measure);
        let suits = measure != Measure::L1Distance && width <= MOST_FEATURES;
        let Some(products) = ByteProducts::detect().filter(|_| suits) else { return Ok(None) };
        let Some((origin, step)) = guess(rows) else { return Ok(None) };
        if measure == Measure::Product && origin != 0.0 {
            return Ok(None);
        }
        let words_per_row = width.div_ceil(4);
        let mut words = Buffer::<u32>::zeroed(rows.count() * words_per_row)?;
        let mut totals = vec![(0, 0); rows.count()];
        let (fits, batch) = (AtomicBool::new(true), (1usize << 16).div_ceil(width));
        let batches = words.chunks_mut(batch * words_per_row).zip(totals.chunks_mut(batch));
        context.for_each(batches.enumerate(), |(number, (words, totals)), _| {
            let mut scratch = vec![0.0; width];
            for (at, (words, totals)) in words.chunks_mut(words_per_row).zip(totals).enumerate() {
                if !fits.load(Relaxed) {
                    break;
                }
                let values = match rows.row(number * batch + at) {
                    Row::Dense(values) if values.len() == width => values,
                    row => {
                        row.write_dense(&mut scratch);
                        &scratch
                    }
                };
                match encode(values, origin, step, bytemuck::cast_slice_mut(words)) {
                    Some(found) => *totals = found,
                    None => fits.store(false, Relaxed),
                }
            }
            Ok(())
        })?;
        if !fits.into_inner() {
            return Ok(None);
        }
        let largest_norm = step * step * f64::from(totals.iter().map(|t| t.1).max().unwrap_or(0));
        check_norm(largest_norm)?;
        let rows = rows.clone();
        Ok(Some(Self { rows, products, step, words, words_per_row, totals, largest_norm }))
    }

    fn row(&self, number: usize) -> &[u32] {
        &self.words[number * self.words_per_row..][..self.words_per_row]
    }

    fn columns(&self, right: &[u32], context: Context) -> Result<LatticeColumns<'_>> {
        let right = self.rows.right_numbers(right);
        let padded = right.len().next_multiple_of(PANEL);
        let mut panels = Buffer::<u32>::zeroed(padded * self.words_per_row)?;
        let context = context.sized_for(0.5 * panels.len() as f64);
        let work = panels.chunks_mut(PANEL * self.words_per_row).zip(right.chunks(PANEL));
        context.for_each(work, |(panel, numbers), _| {
            let panel = panel.as_chunks_mut::<PANEL>().0;
            for (at, &number) in numbers.iter().enumerate().take(PANEL) {
                // The instruction takes one side signed, so this side is 128 lower.
                let words = panel.iter_mut().zip(self.row(number));
                words.for_each(|(line, word)| line[at] = word ^ 0x8080_8080);
            }
            Ok(())
        })?;
        let mut squares: Vec<i32> = right.iter().map(|&number| self.totals[number].1).collect();
        squares.resize(padded, 0);
        Ok(LatticeColumns { source: self, panels, squares })
    }
}

impl Source for Lattice {
    fn shape(&self) -> (usize, usize) {
        self.rows.shape()
    }

    fn cost(&self) -> f64 {
        cost(self.rows.width())
    }

    fn bounds(&self) -> Bounds {
        let rounded = Bounds::rounded(self.rows.largest_value(self.largest_norm));
        Bounds { relative: 3.0 * f32::ROUNDING, ..rounded }
    }

    fn exact<'a>(&'a self, right: &[u32], context: Context) -> Result<Box<dyn Columns<f64> + 'a>> {
        Ok(Box::new(self.columns(right, context)?))
    }

    fn fast<'a>(&'a self, right: &[u32], context: Context) -> Result<Box<dyn Columns<f32> + 'a>> {
        Ok(Box::new(self.columns(right, context)?))
    }
}

struct LatticeColumns<'a> {
    source: &'a Lattice,
    panels: Buffer<u32>,
    squares: Vec<i32>,
}

dispatch! {
    fn decode<S, T: Real>(
        source: &Lattice,
        left: &[u32],
        products: &[[i32; PANEL]],
        right_squares: &[i32],
        out: &mut [T],
        stride: usize,
    ) {
        let (unit, right_squares) = (T::of(source.step * source.step), &right_squares[..PANEL]);
        let is_product = source.rows.measure == Measure::Product;
        for (row, (&left, products)) in left.iter().zip(products).enumerate() {
            let (sum, squares) = source.totals[left as usize];
            let out = &mut out[row * stride..][..PANEL];
            for at in 0..PANEL {
                let product = products[at].wrapping_add(128 * sum);
                let distance =
                    squares.wrapping_add(right_squares[at]).wrapping_sub(product.wrapping_mul(2));
                out[at] = T::of_integer(if is_product { product } else { distance }) * unit;
            }
        }
    }
}

impl<T: Real> Columns<T> for LatticeColumns<'_> {
    fn fill(&self, left: &[u32], columns: Range<usize>, out: &mut [T]) -> Result<()> {
        const ROWS: usize = ByteProducts::ROWS;
        let (source, stride) = (self.source, stride(&columns));
        let lines = self.panels.as_chunks::<PANEL>().0;
        for first in columns.clone().step_by(PANEL) {
            let panel = &lines[first / PANEL * source.words_per_row..][..source.words_per_row];
            for (group, left) in left.chunks(ROWS).enumerate() {
                let row = |at: usize| source.row(left[at.min(left.len() - 1)] as usize);
                let products = source.products.of(std::array::from_fn(row), panel);
                let out = &mut out[group * ROWS * stride + first - columns.start..];
                decode(source, left, &products, &self.squares[first..], out, stride);
            }
        }
        Ok(())
    }
}
