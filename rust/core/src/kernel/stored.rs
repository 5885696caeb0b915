//! A symmetric source whose f32 values are all kept. Half of them are computed.

use super::source::{Run, Shortcut, runs_in};
use super::{Bounds, Columns, PANEL, Prepared, Profile, Source, fill_rows, mirror, stride};
use crate::linalg::pieces;
use crate::simd::{gather, prefetch};
use crate::{Buffer, Context, Result, ensure};
use std::sync::Arc;

/// The rows that one thread computes, or mirrors, at a time.
const BAND: usize = 3 * PANEL;
/// The columns that are prepared at a time, which keeps that copy of the rows small.
const PREPARED: usize = 11 * BAND;
/// Shorter runs of neighbouring columns are quicker to pick one by one.
const WORTHWHILE_RUN: usize = 48;
/// Runs this long are summed where they lie.
const LONG_RUN: usize = 128;

pub struct Stored {
    origin: Arc<dyn Source>,
    bounds: Bounds,
    /// Where each row lies in the matrix.
    places: Vec<u32>,
    values: Buffer<f32>,
    stride: usize,
}

impl Stored {
    /// Lays the rows out in `order`. Rows that are used together are best neighbours there. Exact
    /// values are rounded from f64, which takes twice as long and spares later checks.
    pub fn new(
        origin: Arc<dyn Source>,
        order: &[u32],
        is_exact: bool,
        context: Context,
    ) -> Result<Self> {
        let count = order.len();
        let mut places = vec![u32::MAX; count];
        ensure!(origin.shape() == (count, count), "only a square source can be stored");
        order.iter().zip(0..).for_each(|(&row, place)| places[row as usize] = place);
        ensure!(!places.contains(&u32::MAX), "the order of a stored source must hold every row");
        // An odd count of cache lines spreads a column over the cache's sets.
        let stride = 16 * (count.div_ceil(16) | 1);
        let mut values = Buffer::scratch(count.saturating_mul(stride))?;
        let context = context.sized_for(origin.cost() * values.len() as f64);
        for span in pieces(0..count, PREPARED) {
            let columns = match is_exact {
                true => origin.exact(&order[span.clone()], context.part(0.0))?.rounded(),
                false => origin.fast(&order[span.clone()], context.part(0.0))?,
            };
            let below = values[span.start * stride..].chunks_mut(BAND * stride);
            let share = (span.len() * (2 * count - span.start - span.end)) as f64;
            let bands = pieces(span.start..count, BAND).zip(below).rev();
            context.part(share / (count * count) as f64).for_each(
                bands,
                |(band, rows), context| {
                    let own = span.start..span.end.min(band.end);
                    let mut rows: Vec<_> =
                        rows.chunks_mut(stride).map(|it| &mut it[own.clone()]).collect();
                    fill_rows(&columns, &order[band], &mut rows, context)
                },
            )?;
        }
        mirror(values.chunks_mut(stride), BAND, context.part(0.0))?;
        let given = origin.bounds();
        let bounds = if is_exact { Bounds::rounded(given.largest) } else { given };
        Ok(Self { origin, bounds, places, values, stride })
    }

    #[inline(always)]
    fn row(&self, row: u32) -> &[f32] {
        &self.values[self.places[row as usize] as usize * self.stride..][..self.stride]
    }
}

impl Source for Stored {
    fn profile(&self) -> Profile {
        // The matrix itself was taken off the memory budget by whoever chose to store it.
        Profile { cost: 0.15, bounds: self.bounds, ..self.origin.profile() }
    }

    fn exact_cost(&self) -> f64 {
        self.origin.exact_cost()
    }

    fn layout(&self) -> Option<&[u32]> {
        Some(&self.places)
    }

    fn exact(&self, right: &[u32], context: Context) -> Prepared<'_, f64> {
        self.origin.exact(right, context)
    }

    fn fast(&self, right: &[u32], _: Context) -> Prepared<'_, f32> {
        let places: Vec<u32> = right.iter().map(|&row| self.places[row as usize]).collect();
        let mut runs: Vec<Run> = Vec::new();
        for run in places.chunk_by(|a, b| a + 1 == *b) {
            let start = runs.last().map_or(0, |last| last.0.end);
            runs.push((start..start + run.len(), run[0] as usize));
        }
        let shortcut = (runs.len() * LONG_RUN <= places.len()).then(|| Shortcut::InPlace {
            values: &self.values,
            stride: self.stride,
            places: &self.places,
            runs: runs.clone(),
        });
        let has_runs = runs.len() * WORTHWHILE_RUN <= places.len();
        let mut columns = Columns::new((16, 32 * PANEL), move |left, columns, out, _| {
            for (number, out) in out.chunks_mut(stride(&columns)).enumerate() {
                let (row, next) =
                    (self.row(left[number]), self.row(left[(number + 1).min(left.len() - 1)]));
                if !has_runs {
                    gather(row, next, &places[columns.clone()], out);
                    continue;
                }
                for (run, place) in runs_in(&runs, columns.clone()) {
                    let (own, out) =
                        (place..place + run.len(), &mut out[run.start - columns.start..]);
                    next[own.clone()].chunks(4 * PANEL).for_each(prefetch);
                    out[..run.len()].copy_from_slice(&row[own]);
                }
            }
            Ok(())
        });
        columns.shortcut = shortcut;
        Ok(columns)
    }
}
