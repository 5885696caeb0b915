//! Whole rows of kernel values, put together from tiles.

use super::{Columns, PANEL, Source, stride};
use crate::linalg::pieces;
use crate::simd::{Lanes, Real, prefetch, transposed};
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
    let mut lower: Vec<_> = (out.chunks_mut(size).enumerate())
        .map(|(row, values)| &mut values[..(row + 1).next_multiple_of(band).min(size)])
        .collect();
    let bands = rows.chunks(band).zip(lower.chunks_mut(band));
    context
        .for_each(bands.rev(), |(left, out), context| fill_rows(&columns, left, out, context))?;
    mirror(out.chunks_mut(size), band, context)
}

/// Completes a symmetric matrix, whose `rows` are known as far as the end of their band's diagonal
/// block. A `band` is whole panels. What the rows have past the matrix is left as it is.
pub fn mirror<'a, T: Real>(
    rows: impl Iterator<Item = &'a mut [T]>,
    band: usize,
    context: Context,
) -> Result<()> {
    let (lower, mut upper): (Vec<&[T]>, Vec<_>) = (rows.enumerate())
        .map(|(row, values)| {
            values.split_at_mut((row + 1).next_multiple_of(band).min(values.len()))
        })
        .map(|(known, rest)| (&*known, rest))
        .unzip();
    let context = context.sized_for(0.05 * lower.len().pow(2) as f64);
    context.for_each(upper.chunks_mut(band).enumerate(), |(number, rows), _| {
        mirror_band(lower.get((number + 1) * band..).unwrap_or_default(), number * band, rows);
        Ok(())
    })
}

dispatch! {
    /// Writes the columns of `later` from `first` on to the rows of `upper`.
    fn mirror_band<S, T: Real>(later: &[&[T]], first: usize, upper: &mut [&mut [T]]) {
        let lanes = T::Vector::<S>::LANES;
        let whole = later.len() / lanes * lanes;
        for (number, group) in later[..whole].chunks(PANEL).enumerate() {
            for (part, upper) in upper.chunks_exact_mut(lanes).enumerate() {
                let coming = later.iter().skip((number + 1) * PANEL).take(PANEL);
                coming.for_each(|row| prefetch(&row[first + part * lanes..][..1]));
                for (lines, at) in group.chunks_exact(lanes).zip((number * PANEL..).step_by(lanes))
                {
                    let mut square = [T::Vector::<S>::zero(); 16];
                    for (k, line) in square.iter_mut().enumerate().take(lanes) {
                        *line = Lanes::load(&lines[k][first + part * lanes..]);
                    }
                    for (k, line) in transposed(square).into_iter().enumerate().take(lanes) {
                        line.store(&mut upper[k][at..]);
                    }
                }
            }
        }
        for (column, out) in (first..).zip(upper) {
            out[whole..].iter_mut().zip(&later[whole..]).for_each(|(out, row)| *out = row[column]);
        }
    }
}
