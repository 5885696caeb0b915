//! Sparse 0/1 rows: overlaps are counted exactly, 64 at a time, by adding bytes.

use super::Measure;
use super::compressed::Compressed;
use super::direct::{Direct, padded_norms};
use crate::kernel::{
    Bounds, Columns, PANEL, Prepared, Profile, Source, in_either_precision, stride,
};
use crate::simd::Real;
use crate::{Context, dispatch};

/// Past this many features for each entry of a row, the panels would dwarf the data.
const MOST_WIDTH_PER_ENTRY: f64 = 200.0;

pub fn seems_to_suit<U: Real>(rows: &Direct<U>) -> bool {
    rows.sample().flat_map(|row| row.values()).all(|value| [0.0, 1.0].contains(&value.wide()))
}

/// A guess at [`suits`], from a sample.
pub fn may_suit<U: Real>(rows: &Direct<U>) -> bool {
    rows.width() as f64 <= MOST_WIDTH_PER_ENTRY * rows.nonzeros_per_row() && seems_to_suit(rows)
}

pub fn suits(rows: &Compressed) -> bool {
    rows.all_ones
        && rows.longest <= u8::MAX as usize
        && rows.width as f64 <= MOST_WIDTH_PER_ENTRY * rows.entries_per_row
}

pub struct Binary(pub Compressed);

impl Binary {
    fn columns<T: Real>(&self, right: &[u32], context: Context) -> Prepared<'_, T> {
        let right = self.0.rows.right_numbers(right);
        let panels = self.0.panels(&right, |_| 1, context)?;
        let norms = padded_norms(&self.0.norms, &right);
        let shape = (if T::IS_F64 { 8 } else { 16 }, 4 * PANEL);
        Ok(Columns::new(shape, move |left, columns, out, _| {
            let (width, stride) = (self.0.width.max(1), stride(&columns));
            let panels = &panels[columns.start * width..][..stride * width];
            fill_tile(&self.0, left, panels, &norms[columns.start..][..stride], out);
            Ok(())
        }))
    }
}

impl Source for Binary {
    fn profile(&self) -> Profile {
        let rows = &self.0;
        let (cost, memory) = (0.04 + 0.003 * rows.entries_per_row, rows.width * rows.norms.len());
        let bounds = Bounds::absolute(rows.rows.measure.largest_value(rows.largest_norm), 0.0);
        Profile { shape: rows.rows.shape(), cost, memory: rows.memory() + memory, bounds }
    }

    in_either_precision!();
}

/// One left row against `COUNT` neighbouring panels.
#[inline(always)]
fn fill_panels<T: Real, const COUNT: usize>(
    (features, is_distance): (&[u32], bool),
    lines: &[[u8; PANEL]],
    norms: &[[T; PANEL]],
    out: &mut [[T; PANEL]],
) {
    let width = lines.len() / COUNT;
    let panels: [&[[u8; PANEL]]; COUNT] = std::array::from_fn(|k| &lines[k * width..][..width]);
    let mut counts = [[0u8; PANEL]; COUNT];
    for &feature in features {
        for (counts, panel) in counts.iter_mut().zip(&panels) {
            let line = panel[feature as usize];
            for at in 0..PANEL {
                counts[at] = counts[at].wrapping_add(line[at]);
            }
        }
    }
    let left_norm = T::of(features.len() as f64);
    for ((out, counts), norms) in out.iter_mut().zip(&counts).zip(norms) {
        for at in 0..PANEL {
            let overlap = T::from(counts[at]);
            out[at] = match is_distance {
                true => (left_norm + norms[at]) - (overlap + overlap),
                false => overlap,
            };
        }
    }
}

dispatch! {
    fn fill_tile<S, T: Real>(
        rows: &Compressed,
        left: &[u32],
        panels: &[u8],
        norms: &[T],
        out: &mut [T],
    ) {
        let (lines, norms) = (panels.as_chunks::<PANEL>().0, norms.as_chunks::<PANEL>().0);
        let (width, is_distance) = (lines.len() / norms.len(), rows.rows.measure != Measure::Product);
        for (&row, out) in left.iter().zip(out.as_chunks_mut::<PANEL>().0.chunks_mut(norms.len())) {
            let row = (rows.row(row as usize).0, is_distance);
            if norms.len() == 4 {
                fill_panels::<T, 4>(row, lines, norms, out);
                continue;
            }
            for (at, lines) in lines.chunks(width).enumerate() {
                fill_panels::<T, 1>(row, lines, &norms[at..], &mut out[at..]);
            }
        }
    }
}
