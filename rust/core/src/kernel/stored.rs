//! A symmetric source whose f32 values are all kept, for many fits to share.

use super::{Bounds, Columns, PANEL, Prepared, Profile, Source, stride};
use crate::linalg::pieces;
use crate::{Buffer, Context, Result, ensure};
use std::sync::Arc;

/// Rows that are computed, and mirrored, at a time.
const BAND: usize = 3 * PANEL;
/// Shorter runs of neighbouring columns are quicker to pick one by one.
const WORTHWHILE_RUN: usize = 12;

pub struct Stored {
    origin: Arc<dyn Source>,
    /// Where each row lies in the matrix.
    places: Vec<u32>,
    values: Buffer<f32>,
}

impl Stored {
    /// Lays the rows out in `order`. Rows that are used together are best neighbours there.
    pub fn new(origin: Arc<dyn Source>, order: &[u32], context: Context) -> Result<Self> {
        let count = order.len();
        let mut places = vec![u32::MAX; count];
        ensure!(origin.shape() == (count, count), "only a square source can be stored");
        order.iter().zip(0..).for_each(|(&row, place)| places[row as usize] = place);
        ensure!(!places.contains(&u32::MAX), "the order of a stored source must hold every row");
        let mut values = Buffer::zeroed(count.saturating_mul(count))?;
        if count > 0 {
            let context = context.sized_for(origin.cost() * values.len() as f64);
            // Rounded f64 values spare every fit most of its precision check.
            let columns = origin.exact(order, context.part(0.0))?.rounded();
            fill_lower_triangle(&columns, order, &mut values, context)?;
            mirror(&mut values, count, context)?;
        }
        Ok(Self { origin, places, values })
    }

    fn row(&self, row: u32) -> &[f32] {
        let count = self.places.len();
        &self.values[self.places[row as usize] as usize * count..][..count]
    }
}

/// Fills each band of rows as far as the end of its diagonal block.
fn fill_lower_triangle(
    columns: &Columns<f32>,
    order: &[u32],
    values: &mut [f32],
    context: Context,
) -> Result<()> {
    let count = order.len();
    let bands = order.chunks(BAND).zip(values.chunks_mut(BAND * count)).enumerate().rev();
    context.for_each(bands, |(number, (left, values)), context| {
        let end = number * BAND + left.len();
        let mut rows: Vec<_> = values.chunks_mut(count).map(|row| &mut row[..end]).collect();
        super::fill_rows(columns, left, &mut rows, context.part(2.0 * end as f64 / count as f64))
    })
}

fn mirror(values: &mut [f32], count: usize, context: Context) -> Result<()> {
    let (mut lower, mut upper) = (Vec::new(), Vec::new());
    for (number, row) in values.chunks_mut(count).enumerate() {
        let (known, rest) = row.split_at_mut(count.min((number / BAND + 1) * BAND));
        lower.push(&*known);
        upper.push(rest);
    }
    context.for_each(upper.chunks_mut(BAND).enumerate(), |(number, rows), _| {
        let below = &lower[count.min((number + 1) * BAND)..];
        for (span, below) in pieces(0..below.len(), 16).zip(below.chunks(16)) {
            let mut block = [[0.0; BAND]; 16];
            for (block, row) in block.iter_mut().zip(below) {
                block.copy_from_slice(&row[number * BAND..][..BAND]);
            }
            for (at, row) in rows.iter_mut().enumerate().take(BAND) {
                row[span.clone()].iter_mut().zip(&block).for_each(|(out, block)| *out = block[at]);
            }
        }
        Ok(())
    })
}

impl Source for Stored {
    fn profile(&self) -> Profile {
        // The matrix itself was taken off the memory budget by whoever chose to store it.
        let origin = self.origin.profile();
        Profile { cost: 0.25, bounds: Bounds::rounded(origin.bounds.largest), ..origin }
    }

    fn exact(&self, right: &[u32], context: Context) -> Prepared<'_, f64> {
        self.origin.exact(right, context)
    }

    fn fast(&self, right: &[u32], _: Context) -> Prepared<'_, f32> {
        let places: Vec<u32> = right.iter().map(|&row| self.places[row as usize]).collect();
        let mut run_ends = Vec::new();
        for run in places.chunk_by(|a, b| a + 1 == *b) {
            run_ends.push(run_ends.last().unwrap_or(&0) + run.len());
        }
        let run_ends = (run_ends.len() * WORTHWHILE_RUN <= places.len()).then_some(run_ends);
        Ok(Columns::new((4, 32 * PANEL), move |left, columns, out, _| {
            for (&row, out) in left.iter().zip(out.chunks_mut(stride(&columns))) {
                let row = self.row(row);
                let Some(run_ends) = &run_ends else {
                    let places = &places[columns.clone()];
                    out.iter_mut().zip(places).for_each(|(out, &place)| *out = row[place as usize]);
                    continue;
                };
                let mut at = columns.start;
                for &end in &run_ends[run_ends.partition_point(|&end| end <= at)..] {
                    let len = end.min(columns.end) - at;
                    let values = &row[places[at] as usize..][..len];
                    out[at - columns.start..][..len].copy_from_slice(values);
                    at += len;
                    if at == columns.end {
                        break;
                    }
                }
            }
            Ok(())
        }))
    }
}
