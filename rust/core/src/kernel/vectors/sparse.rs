//! Sparse left rows: against dense panels while those stay small, else through an inverted index.

use super::Measure;
use super::compressed::Compressed;
use super::direct::padded_norms;
use crate::kernel::{
    Bounds, Columns, PANEL, Prepared, Profile, Source, in_either_precision, stride,
};
use crate::memory::filled;
use crate::simd::{Lanes, Real};
use crate::{Buffer, Context, Result, dispatch};

/// Past this many features for each entry of a row, the panels would dwarf the data.
const MOST_WIDTH_PER_ENTRY: f64 = 40.0;
const INDEX: &str = "a kernel's inverted index";

pub fn uses_panels(measure: Measure, entries: f64, width: usize) -> bool {
    measure != Measure::L1Distance && width as f64 <= MOST_WIDTH_PER_ENTRY * entries
}

/// For rows of about `entries` non-zeros.
pub fn cost(measure: Measure, entries: f64, width: usize) -> f64 {
    if uses_panels(measure, entries, width) {
        return 0.06 + 0.018 * entries;
    }
    index_cost(entries, width)
}

pub fn index_cost(entries: f64, width: usize) -> f64 {
    // Features of real data are far from equally common, so rows overlap more than by chance.
    0.2 + entries * (entries / width as f64).max(0.02)
}

pub struct Sparse(pub Compressed);

impl Sparse {
    fn columns<T: Real>(&self, right: &[u32], context: Context) -> Prepared<'_, T> {
        let rows = &self.0;
        let right = rows.rows.right_numbers(right);
        let layout = match uses_panels(rows.rows.measure, rows.entries_per_row, rows.width) {
            true => Layout::Panels(rows.panels(&right, T::of, context)?),
            false => Layout::Index(Index::new(
                rows.width,
                right.iter().map(|&it| rows.row(it)),
                context,
            )?),
        };
        let shape = match layout {
            // Very long rows come a few at a time, which keeps a tile short.
            Layout::Panels(_) => (((1 << 20) / rows.longest.max(1)).clamp(1, 48), 2 * PANEL),
            Layout::Index(_) => (4, 128 * PANEL),
        };
        let norms = padded_norms(&rows.norms, &right);
        Ok(Columns::new(shape, move |left, columns, out, context| {
            let (stride, mut pace) = (stride(&columns), context.pace());
            if let Layout::Panels(panels) = &layout {
                let width = rows.width.max(1);
                multiply(
                    rows,
                    left,
                    &panels[columns.start * width..][..stride * width],
                    stride,
                    out,
                );
            }
            let right = (&right[columns.clone()], &norms[columns.start..][..stride]);
            for (&number, out) in left.iter().zip(out.chunks_mut(stride)) {
                if let Layout::Index(index) = &layout {
                    let row = rows.row(number as usize);
                    out.fill(T::ZERO);
                    index.add_overlaps(rows.rows.measure, row, columns.start, out);
                    pace.count(row.0.len() * columns.len() / PANEL)?;
                }
                if rows.rows.measure != Measure::Product {
                    let left = (number, rows.norms[number as usize]);
                    rows.rows.overlaps_to_distances(left, right, out, &mut pace)?;
                }
            }
            Ok(())
        }))
    }
}

impl Source for Sparse {
    fn profile(&self) -> Profile {
        let (direct, norm) = (&self.0.rows, self.0.largest_norm);
        let of_sum = f32::ROUNDING * (4.0 + (self.0.longest as f64).sqrt());
        let sums = if direct.measure == Measure::Product { 1.0 } else { 2.0 };
        let rounded = Bounds::rounded(direct.measure.largest_value(norm));
        let bounds = Bounds { absolute: sums * of_sum * norm, ..rounded };
        let cost = cost(direct.measure, self.0.entries_per_row, self.0.width.max(1));
        Profile { shape: direct.shape(), cost, memory: 3 * self.0.memory(), bounds }
    }

    in_either_precision!();
}

/// For each feature, the columns that have it, in order, and their values.
pub struct Index<T> {
    starts: Vec<usize>,
    entries: Vec<(u32, T)>,
}

impl<T: Real> Index<T> {
    pub fn new<'a>(
        width: usize,
        rows: impl Iterator<Item = (&'a [u32], &'a [f64])> + Clone,
        context: Context,
    ) -> Result<Self> {
        let (mut starts, mut pace) = (filled(0, width + 2, INDEX)?, context.pace());
        for (features, _) in rows.clone() {
            features.iter().for_each(|&feature| starts[feature as usize + 2] += 1);
            pace.count(features.len())?;
        }
        for feature in 2..starts.len() {
            starts[feature] += starts[feature - 1];
        }
        let mut entries = filled((0, T::ZERO), starts[width + 1], INDEX)?;
        for ((features, values), column) in rows.zip(0..) {
            for (&feature, &value) in features.iter().zip(values) {
                let next = &mut starts[feature as usize + 1];
                entries[*next] = (column, T::of(value));
                *next += 1;
            }
            pace.count(features.len())?;
        }
        Ok(Self { starts, entries })
    }

    /// The columns that have the feature, and their values.
    pub fn entries(&self, feature: usize) -> &[(u32, T)] {
        &self.entries[self.starts[feature]..self.starts[feature + 1]]
    }

    /// Adds the overlap of each feature that the row shares with a column from `first` on.
    pub fn add_overlaps(
        &self,
        measure: Measure,
        row: (&[u32], &[f64]),
        first: usize,
        out: &mut [T],
    ) {
        match measure {
            Measure::L1Distance => self.add(row, first, out, l1_overlap),
            _ => self.add(row, first, out, |a, b| a * b),
        }
    }

    #[inline(always)]
    fn add(&self, row: (&[u32], &[f64]), first: usize, out: &mut [T], overlap: impl Fn(T, T) -> T) {
        for (&feature, &value) in row.0.iter().zip(row.1) {
            let mut entries = self.entries(feature as usize);
            if first > 0 {
                entries = &entries[entries.partition_point(|entry| (entry.0 as usize) < first)..];
            }
            for &(column, other) in entries {
                let Some(out) = out.get_mut(column as usize - first) else { break };
                *out += overlap(T::of(value), other);
            }
        }
    }
}

enum Layout<T> {
    Panels(Buffer<T>),
    Index(Index<T>),
}

/// Half of what sharing a feature takes off an L1 distance.
fn l1_overlap<T: Real>(a: T, b: T) -> T {
    let (a, b) = (a.wide(), b.wide());
    T::of(if (a < 0.0) == (b < 0.0) { a.abs().min(b.abs()) } else { 0.0 })
}

dispatch! {
    fn multiply<S, T: Real>(
        rows: &Compressed,
        left: &[u32],
        panels: &[T],
        stride: usize,
        out: &mut [T],
    ) {
        let lanes = T::Vector::<S>::LANES;
        let vectors = (PANEL / lanes).min(8);
        for (number, panel) in panels.as_chunks::<PANEL>().0.chunks(rows.width.max(1)).enumerate() {
            for (&row, out) in left.iter().zip(out.chunks_mut(stride)) {
                let (features, values) = rows.row(row as usize);
                let parts = out[number * PANEL..][..PANEL].chunks_exact_mut(vectors * lanes);
                for (part, out) in parts.enumerate() {
                    let mut totals = [T::Vector::<S>::zero(); 8];
                    for (&feature, &value) in features.iter().zip(values) {
                        let line = &panel[feature as usize][part * vectors * lanes..];
                        for (k, total) in totals.iter_mut().enumerate().take(vectors) {
                            let right = T::Vector::<S>::load(&line[k * lanes..]);
                            *total = right.mul_add(Lanes::of(value), *total);
                        }
                    }
                    for (k, total) in totals.iter().enumerate().take(vectors) {
                        total.store(&mut out[k * lanes..]);
                    }
                }
            }
        }
    }
}
