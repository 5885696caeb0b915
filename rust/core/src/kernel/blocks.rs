//! Whole rows of kernel values, put together from tiles.

use super::{Columns, PANEL, Source, stride};
use crate::linalg::pieces;
use crate::simd::{Lanes, Real, columns_of, prefetch};
use crate::{Buffer, Context, Result, dispatch};

/// A kernel of a lower cost computes a value sooner than it is copied across the diagonal.
const MIRROR_COST: f64 = 0.5;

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

/// [`write_matrix`] for all the rows of a symmetric kernel, of which it computes half.
pub fn write_symmetric(source: &dyn Source, out: &mut [f64], context: Context) -> Result<()> {
    let rows: Vec<u32> = (0..source.shape().0 as u32).collect();
    let size = rows.len();
    if source.cost() < MIRROR_COST || size <= 2 * PANEL {
        return write_matrix(source, &rows, &rows, out, context);
    }
    let context = context.sized_for(source.cost() * out.len() as f64);
    let columns = source.exact(&rows, context.part(0.0))?;
    let band = PANEL * (size / (16 * PANEL)).clamp(1, 3);
    let (mut lower, mut upper): (Vec<_>, Vec<_>) = (out.chunks_mut(size).enumerate())
        .map(|(row, values)| values.split_at_mut((row + 1).next_multiple_of(band).min(size)))
        .unzip();
    let bands = rows.chunks(band).zip(lower.chunks_mut(band));
    context
        .for_each(bands.rev(), |(left, out), context| fill_rows(&columns, left, out, context))?;
    context.for_each(upper.chunks_mut(band).enumerate(), |(number, upper), _| {
        mirror(lower.get((number + 1) * band..).unwrap_or_default(), number * band, upper);
        Ok(())
    })
}

dispatch! {
    /// Writes the columns of `later` from `first` on to the rows of `upper`.
    fn mirror<S>(later: &[&mut [f64]], first: usize, upper: &mut [&mut [f64]]) {
        for (at, group) in later.chunks(8).enumerate() {
            for next in later.iter().skip(8 * at + 8).take(8) {
                next[first..][..upper.len()].chunks(PANEL).for_each(prefetch);
            }
            for (upper, first) in upper.chunks_mut(8).zip((first..).step_by(8)) {
                for (out, values) in upper.iter_mut().zip(columns_of::<S, f64>(group, first)) {
                    for (out, values) in out[8 * at..].chunks_mut(S::F64::LANES).zip(values.chunks(S::F64::LANES)) {
                        S::store_first(S::F64::load(values), out);
                    }
                }
            }
        }
    }
}
