//! Whole rows of kernel values, put together from tiles.

use super::{Columns, PANEL, Source, stride};
use crate::linalg::pieces;
use crate::simd::Real;
use crate::{Buffer, Context, Result};

/// Fills each of `out`, which are equally long, with the leading values of one of `left`.
pub fn fill_rows<T: Real>(
    columns: &Columns<T>,
    left: &[u32],
    out: &mut [&mut [T]],
    context: Context,
) -> Result<()> {
    let count = out.first().map_or(0, |row| row.len());
    let (height, width) = columns.tile_shape();
    // A band of several tiles reads each panel from memory once.
    let band = height * (left.len() / (4 * height * context.threads())).clamp(1, 4);
    context.for_each(left.chunks(band).zip(out.chunks_mut(band)), |(left, out), context| {
        let widest = width.min(count.next_multiple_of(PANEL));
        let mut tile = Buffer::zeroed(height.min(left.len()) * widest)?;
        for span in pieces(0..count, width) {
            for (left, out) in left.chunks(height).zip(out.chunks_mut(height)) {
                columns.fill(left, span.clone(), &mut tile, context)?;
                for (out, values) in out.iter_mut().zip(tile.chunks(stride(&span))) {
                    out[span.clone()].copy_from_slice(&values[..span.len()]);
                }
            }
            context.check()?;
        }
        context.advance(1.0);
        Ok(())
    })
}

/// Writes the f64 values between the given rows, row by row.
pub fn write_matrix(
    source: &dyn Source,
    left: &[u32],
    right: &[u32],
    out: &mut [f64],
    context: Context,
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let context = context.sized_for(2.0 * source.cost() * out.len() as f64);
    let columns = source.exact(right, context.part(0.0))?;
    fill_rows(&columns, left, &mut out.chunks_mut(right.len()).collect::<Vec<_>>(), context)
}
