//! Dense rows against packed panels: a matrix product, or direct differences for few features.

use super::Measure;
use super::direct::{Direct, accumulated, check_norm, padded_norms};
use super::fused::add_decayed;
use crate::kernel::source::{Fused, Shortcut};
use crate::kernel::{
    Bounds, Columns, PANEL, Prepared, Profile, Source, in_either_precision, stride,
};
use crate::linalg::pieces;
use crate::simd::{Lanes, Real, Simd};
use crate::{Buffer, Context, Result, dispatch};
use std::ops::Range;
use std::sync::Arc;

/// Up to this width differences are about as quick as products, and they cannot cancel.
const FEW_FEATURES: usize = 16;
/// A centre whose norm is below this share of the rows' is not worth a copy of them.
const NEAR_ORIGIN: f64 = 0.2;
const TILE_ROWS: usize = 6;
/// The features that are packed or multiplied between two checkpoints.
pub const STRETCH: usize = 1024;
/// The values of left rows that stay in the first-level cache while a fused sum's panels pass.
const FUSED_VALUES: usize = 4096;

pub fn cost(measure: Measure, width: usize) -> f64 {
    let passes = if measure == Measure::L1Distance { 2.0 } else { 1.0 };
    0.04 + 0.009 * passes * width as f64
}

/// What the tiles add up: the measure itself, or products that distances are made from.
pub fn summed(measure: Measure, width: usize) -> Measure {
    match measure {
        Measure::SquaredDistance if width > FEW_FEATURES => Measure::Product,
        measure => measure,
    }
}

pub fn tile_shape<T: Real>(width: usize) -> (usize, usize) {
    match width {
        ..=FEW_FEATURES if T::IS_F64 => (12, 4 * PANEL),
        ..=FEW_FEATURES => (24, 4 * PANEL),
        _ => (48, ((1 << 19) / (PANEL * width * size_of::<T>())).clamp(1, 4) * PANEL),
    }
}

/// For centred rows whose norms are at most `norm`.
pub fn bounds(measure: Measure, width: usize, norm: f64) -> Bounds {
    let rounding = f32::ROUNDING;
    // The roundings of a long sum grow as the root of its length.
    let of_sum = rounding * (4.0 + (width as f64).sqrt());
    let exact = Bounds::rounded(measure.largest_value(norm));
    match measure {
        Measure::Product => Bounds { absolute: of_sum * norm, ..exact },
        Measure::L1Distance => {
            Bounds { absolute: 2.0 * rounding * norm, relative: of_sum, ..exact }
        }
        Measure::SquaredDistance if summed(measure, width) != measure => {
            Bounds { absolute: 2.0 * of_sum * norm, ..exact }
        }
        Measure::SquaredDistance => {
            Bounds { root: 4.0 * rounding * norm.sqrt(), relative: of_sum, ..exact }
        }
    }
}

pub struct Dense<U> {
    rows: Direct<U>,
    summed: Measure,
    /// Subtracted from every row, so that a distant origin costs distances no digits.
    pub centre: Vec<f64>,
    /// None where the rows themselves are that already.
    centred: Option<Buffer<f32>>,
    pub norms: Vec<f64>,
    largest_norm: f64,
}

/// The mean of a sample; or zeros, if distances are as precise about those.
fn centre_of<U: Real>(rows: &Direct<U>) -> Vec<f64> {
    let (mut centre, share) = (vec![0.0; rows.width()], 1.0 / rows.sample().len() as f64);
    if rows.measure != Measure::Product {
        rows.sample().for_each(|row| row.for_each(|column, x| centre[column] += share * x));
        let norms = rows.sample().map(|row| share * rows.measure.norm(row.values()));
        if rows.measure.norm(&centre) <= NEAR_ORIGIN * norms.sum::<f64>() {
            centre.fill(0.0);
        }
    }
    centre
}

impl<U: Real> Dense<U> {
    pub fn new(rows: Direct<U>, context: Context) -> Result<Self> {
        let width = rows.width();
        let summed = summed(rows.measure, width);
        let centre = centre_of(&rows);
        let is_in_place = !U::IS_F64 && rows.is_dense() && centre.iter().all(|&x| x == 0.0);
        let len = if is_in_place { 0 } else { rows.count().saturating_mul(width) };
        let (mut centred, mut norms) = (Buffer::zeroed(len)?, vec![0.0; rows.count()]);
        let (batch, mut rest) = ((1usize << 16).div_ceil(width), &mut centred[..]);
        let batches = norms.chunks_mut(batch).enumerate().map(|(number, norms)| {
            (number * batch, rest.split_off_mut(..norms.len() * width), norms)
        });
        context.for_each(batches, |(first, mut centred, norms), _| {
            let mut values = vec![0.0; width];
            for (at, norm) in norms.iter_mut().enumerate() {
                let row = rows.row(first + at);
                let Some(centred) = &mut centred else {
                    *norm = rows.measure.norm(row.values());
                    continue;
                };
                row.write_dense(&mut values);
                subtract_and_round(&mut values, &centre, &mut centred[at * width..]);
                *norm = rows.measure.norm(&values);
            }
            Ok(())
        })?;
        let centred = (!is_in_place).then_some(centred);
        let largest_norm = norms.iter().copied().fold(0.0, f64::max);
        check_norm(largest_norm)?;
        Ok(Self { rows, summed, centre, centred, norms, largest_norm })
    }

    fn needs_norms(&self) -> bool {
        self.summed != self.rows.measure
    }

    /// A centred row in f32.
    #[inline(always)]
    fn rounded(&self, number: usize) -> &[f32] {
        match &self.centred {
            Some(centred) => &centred[number * self.centre.len()..][..self.centre.len()],
            None => bytemuck::cast_slice(self.rows.row(number).values()),
        }
    }

    /// Some features of rows as tiles read them. f32 ones are kept; f64 ones go to `scratch`.
    fn encoded<'a, T: Real>(
        &'a self,
        numbers: impl ExactSizeIterator<Item = usize>,
        features: Range<usize>,
        scratch: &'a mut Vec<f64>,
    ) -> Vec<&'a [T]> {
        if !T::IS_F64 {
            let rounded = |at| bytemuck::cast_slice(&self.rounded(at)[features.clone()]);
            return numbers.map(rounded).collect();
        }
        let centre = &self.centre[features.clone()];
        scratch.resize(numbers.len() * centre.len(), 0.0);
        for (number, out) in numbers.zip(scratch.chunks_mut(centre.len())) {
            self.rows.row(number).write_from(features.start, out);
            if self.needs_norms() {
                out.iter_mut().zip(centre).for_each(|(x, centre)| *x -= centre);
            }
        }
        bytemuck::cast_slice(scratch).chunks(centre.len()).collect()
    }

    /// For each panel of `right` and each feature, the values of the panel's rows.
    pub fn panels<T: Real>(&self, right: &[usize], context: Context) -> Result<Buffer<T>> {
        let width = self.centre.len();
        let mut panels = Buffer::<T>::zeroed(right.len().next_multiple_of(PANEL) * width)?;
        let context = context.sized_for(0.5 * panels.len() as f64);
        let work = panels.chunks_mut(PANEL * width).zip(right.chunks(PANEL));
        context.for_each(work, |(panel, numbers), context| {
            let (panel, mut scratch) = (panel.as_chunks_mut::<PANEL>().0, Vec::new());
            for (features, lines) in pieces(0..width, STRETCH).zip(panel.chunks_mut(STRETCH)) {
                for (part, numbers) in numbers.chunks(16).enumerate() {
                    let rows =
                        self.encoded(numbers.iter().copied(), features.clone(), &mut scratch);
                    for (feature, line) in lines.iter_mut().enumerate() {
                        let line = line[16 * part..].iter_mut();
                        line.zip(&rows).for_each(|(out, row)| *out = row[feature]);
                    }
                }
                if features.end < width {
                    context.check()?;
                }
            }
            Ok(())
        })?;
        Ok(panels)
    }

    fn columns<T: Real>(&self, right: &[u32], context: Context) -> Prepared<'_, T> {
        let (width, right) = (self.centre.len(), self.rows.right_numbers(right));
        let panels = Arc::new(self.panels::<T>(&right, context)?);
        let is_fusible = !T::IS_F64 && self.summed != Measure::Product && width <= STRETCH;
        let shortcut = is_fusible.then(|| Shortcut::Fused(self.fused(panels.clone())));
        let norms = if self.needs_norms() { padded_norms(&self.norms, &right) } else { Vec::new() };
        // f64 rows are encoded anew for each tile, which only a wide one pays off.
        let (height, span) = tile_shape::<T>(width);
        let shape = (
            height,
            if T::IS_F64 && (256..=8 * STRETCH).contains(&width) { 4 * PANEL } else { span },
        );
        let mut columns = Columns::new(shape, move |left, columns, out, context| {
            let (stride, mut scratch, mut pace) = (stride(&columns), Vec::new(), context.pace());
            let panels = &panels[columns.start * width..][..stride * width];
            for features in pieces(0..width, STRETCH) {
                let (first, numbers) = (features.start, left.iter().map(|&row| row as usize));
                let rows = self.encoded(numbers, features, &mut scratch);
                fill_tile(self.summed, &rows, Panels { values: panels, width, first }, out);
                pace.count(left.len() * width.min(STRETCH))?;
            }
            if self.needs_norms() {
                let right = (&right[columns.clone()], &norms[columns.start..][..stride]);
                for (&row, out) in left.iter().zip(out.chunks_mut(stride)) {
                    let left = (row, self.norms[row as usize]);
                    self.rows.overlaps_to_distances(left, right, out, &mut pace)?;
                }
            }
            Ok(())
        });
        columns.shortcut = shortcut;
        Ok(columns)
    }

    fn fused<T: Real>(&self, panels: Arc<Buffer<T>>) -> Box<Fused<'_>> {
        let width = self.centre.len();
        Box::new(move |scale, terms, first, out, context| {
            let panels = bytemuck::cast_slice(&panels[first * width..]);
            let (mut rows, mut factors) = (Vec::new(), Vec::new());
            for terms in terms.chunks((FUSED_VALUES / width).next_multiple_of(4)) {
                rows.clear();
                factors.clear();
                for &(row, factor) in terms {
                    rows.extend_from_slice(self.rounded(row as usize));
                    factors.push(factor);
                }
                add_decayed(self.summed, scale, (&rows, &factors), panels, out);
                context.check()?;
            }
            Ok(())
        })
    }
}

dispatch! {
    pub fn subtract_and_round<S, T: Real>(values: &mut [f64], centre: &[f64], rounded: &mut [T]) {
        for ((value, centre), rounded) in values.iter_mut().zip(centre).zip(rounded) {
            *value -= centre;
            *rounded = T::of(*value);
        }
    }
}

impl<U: Real> Source for Dense<U> {
    fn profile(&self) -> Profile {
        let bounds = bounds(self.rows.measure, self.centre.len(), self.largest_norm);
        let cost = cost(self.rows.measure, self.centre.len());
        let copies = 1 + usize::from(self.centred.is_some());
        let memory = copies * self.norms.len() * self.centre.len() * size_of::<f32>();
        Profile { shape: self.rows.shape(), cost, memory, bounds }
    }

    in_either_precision!();
}

/// Neighbouring panels of `width` features each, to be read from the feature `first` on.
#[derive(Clone, Copy)]
pub struct Panels<'a, T> {
    pub values: &'a [T],
    pub width: usize,
    pub first: usize,
}

/// `ROWS` rows against one panel, with every running total in a register. If it `resumes`, the
/// totals of the earlier features are in `out`.
#[inline(always)]
fn fill_registers<S: Simd, T: Real, const ROWS: usize>(
    summed: Measure,
    rows: &[&[T]; ROWS],
    (panel, resumes): (&[[T; PANEL]], bool),
    out: &mut [T],
    stride: usize,
) {
    let lanes = T::Vector::<S>::LANES;
    let vectors = if S::REGISTERS >= 32 || ROWS == 1 { 4 } else { 2 };
    let mut rows = *rows;
    for row in &mut rows {
        *row = &row[..panel.len()];
    }
    for part in 0..PANEL / (vectors * lanes) {
        let first = part * vectors * lanes;
        let mut totals = [[T::Vector::<S>::zero(); 4]; ROWS];
        if resumes {
            for (row, totals) in totals.iter_mut().enumerate() {
                for (k, total) in totals.iter_mut().enumerate().take(vectors) {
                    *total = Lanes::load(&out[row * stride + first + k * lanes..]);
                }
            }
        }
        for (feature, line) in panel.iter().enumerate() {
            let mut right = [T::Vector::<S>::zero(); 4];
            for (k, right) in right.iter_mut().enumerate().take(vectors) {
                *right = Lanes::load(&line[first + k * lanes..]);
            }
            for (totals, row) in totals.iter_mut().zip(&rows) {
                let left = Lanes::splat(row[feature]);
                for k in 0..vectors {
                    totals[k] = accumulated(summed, left, right[k], totals[k]);
                }
            }
        }
        for (row, totals) in totals.iter().enumerate() {
            let out = &mut out[row * stride + first..][..vectors * lanes];
            for (k, total) in totals.iter().enumerate().take(vectors) {
                total.store(&mut out[k * lanes..]);
            }
        }
    }
}

#[inline(always)]
fn fill_panels<S: Simd, T: Real, const ROWS: usize>(
    summed: Measure,
    rows: &[&[T]],
    Panels { values, width, first }: Panels<T>,
    out: &mut [T],
) {
    let (stride, count) = (values.len() / width, rows.first().map_or(0, |row| row.len()));
    // Unless the compiler knows that there are features, it copies every total at each of them.
    if count == 0 {
        return;
    }
    let (groups, rest) = rows.as_chunks::<ROWS>();
    for (number, panel) in values.as_chunks::<PANEL>().0.chunks_exact(width).enumerate() {
        let (panel, out) = ((&panel[first..][..count], first > 0), &mut out[number * PANEL..]);
        for (at, rows) in groups.iter().enumerate() {
            let out = &mut out[at * ROWS * stride..];
            fill_registers::<S, T, ROWS>(summed, rows, panel, out, stride);
        }
        for (at, &row) in rest.iter().enumerate() {
            let out = &mut out[(groups.len() * ROWS + at) * stride..];
            fill_registers::<S, T, 1>(summed, &[row], panel, out, stride);
        }
    }
}

#[inline(always)]
fn by_measure<S: Simd, T: Real>(summed: Measure, rows: &[&[T]], panels: Panels<T>, out: &mut [T]) {
    use Measure::{L1Distance, Product, SquaredDistance};
    match summed {
        Product => fill_panels::<S, T, TILE_ROWS>(Product, rows, panels, out),
        SquaredDistance => fill_panels::<S, T, 4>(SquaredDistance, rows, panels, out),
        L1Distance => fill_panels::<S, T, 4>(L1Distance, rows, panels, out),
    }
}

dispatch! {
    pub fn fill_tile<S, T: Real>(summed: Measure, rows: &[&[T]], panels: Panels<T>, out: &mut [T]) {
        match panels.first {
            // Compiled apart, since a few features would feel the test for earlier totals.
            0 => by_measure::<S, T>(summed, rows, Panels { first: 0, ..panels }, out),
            _ => by_measure::<S, T>(summed, rows, panels, out),
        }
    }
}
