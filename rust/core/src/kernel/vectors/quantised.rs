//! Quantised rows, whose values are all `origin + step · byte`, as pixels are: exact products of
//! integers, which skip the left row's zeros.

use super::Measure;
use super::direct::{Direct, check_norm};
use crate::kernel::{
    Bounds, Columns, PANEL, Prepared, Profile, Source, in_either_precision, stride,
};
use crate::simd::{ByteProducts, Entry, Real};
use crate::storage::Row;
use crate::{Buffer, Context, Result, dispatch};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// More features could overflow a 32-bit sum.
const MOST_FEATURES: usize = 32_000;
/// How far from a whole number, in steps, rounding to f64 can leave a value.
const TOLERANCE: f64 = 1e-13;
/// The lines of a panel that stay in the first-level cache while a tile's rows pass.
const STRETCH: usize = 80;
const BATCH: usize = 64;

/// For rows of about `entries` non-zeros.
pub fn cost(entries: f64) -> f64 {
    0.2 + 0.005 * entries
}

pub struct Quantised {
    rows: Direct,
    products: ByteProducts,
    step: f64,
    /// The words that cover all features.
    lines: usize,
    batches: Vec<Batch>,
    profile: Profile,
}

#[derive(Default)]
struct Batch {
    /// The words that are not zero.
    entries: Vec<Entry>,
    /// Where each stretch of each row starts.
    starts: Vec<u32>,
    /// Each row's Σk and Σk².
    totals: Vec<(i32, i32)>,
}

impl Batch {
    /// `words` is as long as a row may be.
    fn push(&mut self, words: impl Iterator<Item = u32>, spare: &mut [Entry]) {
        let mut count = 0;
        for (line, word) in words.enumerate() {
            if line % STRETCH == 0 {
                self.starts.push((self.entries.len() + count) as u32);
            }
            spare[count] = (line as u32, word);
            count += usize::from(word != 0);
        }
        self.entries.extend_from_slice(&spare[..count]);
    }
}

/// The origin and step that a sample of the rows suggests.
pub fn guess<U: Real>(rows: &Direct<U>) -> Option<(f64, f64)> {
    let mut levels: Vec<f64> = Vec::new();
    for row in rows.sample().step_by(4) {
        let absent = (row.values().len() < rows.width()).then_some(0.0);
        for value in row.values().iter().map(|x| x.wide()).chain(absent) {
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
    /// Writes each value's byte, and returns their totals if all are whole steps.
    fn encode<S>(values: &[f64], origin: f64, step: f64, bytes: &mut [u8]) -> Option<(i32, i32)> {
        const TO_INTEGER: f64 = (1u64 << 52) as f64;
        let (per_step, mut fits) = (1.0 / step, true);
        for (byte, value) in bytes.iter_mut().zip(values) {
            let steps = (value - origin) * per_step;
            let shifted = steps + TO_INTEGER;
            let whole = shifted.to_bits().wrapping_sub(TO_INTEGER.to_bits());
            fits &= (whole < 256) & ((steps - (shifted - TO_INTEGER)).abs() <= TOLERANCE);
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

impl Quantised {
    /// None if the processor or the data does not allow it.
    pub fn new(rows: &Direct, context: Context) -> Result<Option<Self>> {
        let (width, measure) = (rows.width(), rows.measure);
        let suits = measure != Measure::L1Distance && width <= MOST_FEATURES;
        let Some(products) = ByteProducts::detect().filter(|_| suits) else { return Ok(None) };
        let Some((origin, step)) = guess(rows) else { return Ok(None) };
        if measure == Measure::Product && origin != 0.0 {
            return Ok(None);
        }
        let per_word = products.features_per_word();
        let (lines, count, fits) = (width.div_ceil(per_word), rows.count(), AtomicBool::new(true));
        let batches = context.map(count.div_ceil(BATCH), |number, _| {
            let (mut batch, mut scratch) = (Batch::default(), vec![0.0; width]);
            let (mut bytes, mut spare) = (vec![0; lines * per_word], vec![(0, 0); lines]);
            for row in (number * BATCH..count).take(BATCH).take_while(|_| fits.load(Relaxed)) {
                let values = match rows.row(row) {
                    Row::Dense(values) if values.len() == width => values,
                    row => {
                        row.write_dense(&mut scratch);
                        &scratch
                    }
                };
                match encode(values, origin, step, &mut bytes) {
                    Some(totals) => batch.totals.push(totals),
                    None => fits.store(false, Relaxed),
                }
                if per_word == 4 {
                    let word = |&four| u32::from_le_bytes(four);
                    batch.push(bytes.as_chunks().0.iter().map(word), &mut spare);
                } else {
                    let word = |&[low, high]: &[u8; 2]| u32::from_le_bytes([low, 0, high, 0]);
                    batch.push(bytes.as_chunks().0.iter().map(word), &mut spare);
                }
            }
            batch.starts.push(batch.entries.len() as u32);
            batch.entries.shrink_to_fit();
            Ok(batch)
        })?;
        if !fits.into_inner() {
            return Ok(None);
        }
        let squares = batches.iter().flat_map(|batch| &batch.totals).map(|totals| totals.1);
        let largest_norm = step * step * f64::from(squares.max().unwrap_or(0));
        check_norm(largest_norm)?;
        let words: usize = batches.iter().map(|batch| batch.entries.len()).sum();
        let cost = cost(2.0 * words as f64 / count as f64);
        let memory = size_of::<Entry>() * words + size_of::<u32>() * lines * count;
        let rounded = Bounds::rounded(rows.measure.largest_value(largest_norm));
        let bounds = Bounds { relative: 3.0 * f32::ROUNDING, ..rounded };
        let profile = Profile { shape: rows.shape(), cost, memory, bounds };
        Ok(Some(Self { rows: rows.clone(), products, step, lines, batches, profile }))
    }

    fn stretches(&self) -> usize {
        self.lines.div_ceil(STRETCH)
    }

    #[inline(always)]
    fn entries(&self, number: usize, stretches: Range<usize>) -> &[Entry] {
        let batch = &self.batches[number / BATCH];
        let starts = &batch.starts[number % BATCH * self.stretches()..];
        &batch.entries[starts[stretches.start] as usize..starts[stretches.end] as usize]
    }

    #[inline(always)]
    fn totals(&self, number: usize) -> (i32, i32) {
        self.batches[number / BATCH].totals[number % BATCH]
    }

    fn columns<T: Real>(&self, right: &[u32], context: Context) -> Prepared<'_, T> {
        let right = self.rows.right_numbers(right);
        let padded = right.len().next_multiple_of(PANEL);
        let mut panels = Buffer::<u32>::zeroed(padded * self.lines)?;
        let context = context.sized_for(0.5 * panels.len() as f64);
        let zero = u32::from_le_bytes([self.products.panel_offset(); 4]);
        let work = panels.chunks_mut(PANEL * self.lines).zip(right.chunks(PANEL));
        context.for_each(work, |(panel, numbers), _| {
            panel.fill(zero);
            let panel = panel.as_chunks_mut::<PANEL>().0;
            for (at, &number) in numbers.iter().enumerate().take(PANEL) {
                for &(line, word) in self.entries(number, 0..self.stretches()) {
                    panel[line as usize][at] = word ^ zero;
                }
            }
            Ok(())
        })?;
        let mut squares: Vec<i32> = right.iter().map(|&number| self.totals(number).1).collect();
        squares.resize(padded, 0);
        Ok(Columns::new((48, 8 * PANEL), move |left, columns, out, _| {
            let lines = panels.as_chunks::<PANEL>().0;
            let mut products = Buffer::zeroed(left.len() * PANEL)?;
            let products = products.as_chunks_mut::<PANEL>().0;
            // In the order of their use, the entries stream past each panel without a stall.
            let whole = |&row: &u32| self.entries(row as usize, 0..self.stretches()).len();
            let (mut entries, mut ends) =
                (Vec::with_capacity(left.iter().map(whole).sum()), vec![0]);
            for stretch in 0..self.stretches() {
                for &row in left {
                    entries.extend_from_slice(self.entries(row as usize, stretch..stretch + 1));
                    ends.push(entries.len());
                }
            }
            for first in columns.clone().step_by(PANEL) {
                let panel = &lines[first / PANEL * self.lines..][..self.lines];
                products.fill([0; PANEL]);
                for (ends, row) in ends.windows(2).zip((0..left.len()).cycle()) {
                    self.products.add(&entries[ends[0]..ends[1]], panel, &mut products[row]);
                }
                let out = &mut out[first - columns.start..];
                decode(self, left, products, &squares[first..], out, stride(&columns));
            }
            Ok(())
        }))
    }
}

impl Source for Quantised {
    fn profile(&self) -> Profile {
        self.profile
    }

    in_either_precision!();
}

dispatch! {
    fn decode<S, T: Real>(
        source: &Quantised,
        left: &[u32],
        products: &[[i32; PANEL]],
        right_squares: &[i32],
        out: &mut [T],
        stride: usize,
    ) {
        let (unit, right_squares) = (T::of(source.step * source.step), &right_squares[..PANEL]);
        let is_product = source.rows.measure == Measure::Product;
        let offset = i32::from(source.products.panel_offset());
        for (row, (&left, products)) in left.iter().zip(products).enumerate() {
            let (sum, squares) = source.totals(left as usize);
            let out = &mut out[row * stride..][..PANEL];
            for at in 0..PANEL {
                let product = products[at].wrapping_add(offset * sum);
                let distance =
                    squares.wrapping_add(right_squares[at]).wrapping_sub(product.wrapping_mul(2));
                out[at] = T::of(f64::from(if is_product { product } else { distance })) * unit;
            }
        }
    }
}
