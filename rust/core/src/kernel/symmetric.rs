//! Fills a symmetric matrix with kernel values.

use super::{Columns, Source, stride};
use crate::linalg::{Cholesky, Regularisation, SIDE, Slice, Symmetric, pieces};
use crate::{Context, Result, ensure};
use std::fs::File;
use std::ops::Range;

/// The rows that one thread takes at a time.
const BAND: usize = 8 * SIDE;

/// A kernel of rows with themselves, each row and column times its `scale`. None if the time ran
/// out.
pub fn symmetric(
    source: &dyn Source,
    scale: &[f64],
    context: Context,
) -> Result<Option<Symmetric>> {
    let size = scale.len();
    let context = context.sized_for((size * size / 2) as f64 * (source.cost() + 1.0));
    let (prepared, mut matrix) = (prepared(source, size, context)?, Symmetric::zeroed(size)?);
    let is_whole = fill(&prepared, scale, &mut matrix.panels_mut(), 0..size, context)?;
    Ok(is_whole.then_some(matrix))
}

/// The factor of that matrix less abᵀ + baᵀ, in `file`; see [`Cholesky::spilled`].
pub fn spilled_factor(
    source: &dyn Source,
    [scale, a, b]: [&[f64]; 3],
    file: File,
    regularisation: Regularisation,
    context: Context,
) -> Result<Option<Cholesky>> {
    let size = scale.len();
    ensure!(a.len() == size && b.len() == size, "expected vectors of {size} values");
    let prepared = prepared(source, size, context)?;
    Cholesky::spilled(size, file, regularisation, context, |panels, rows, context| {
        fill(&prepared, scale, panels, rows.clone(), context)?;
        context.for_each(panels.iter_mut().zip(pieces(rows, SIDE)), |(panel, rows), _| {
            for (slice, (c, d)) in panel.iter_mut().zip(a.iter().zip(b)) {
                let entries = slice.iter_mut().zip(a[rows.clone()].iter().zip(&b[rows.clone()]));
                entries.for_each(|(entry, (a, b))| *entry -= a * d + b * c);
            }
            Ok(())
        })
    })
}

fn prepared<'a>(source: &'a dyn Source, size: usize, context: Context) -> Result<Columns<'a, f64>> {
    ensure!(source.shape() == (size, size), "the kernel is not {size} x {size}");
    source.exact(&(0..size as u32).collect::<Vec<_>>(), context.part(0.0))
}

/// Writes the panels of `rows`, which start at a multiple of [`BAND`]. Returns whether there was
/// time for all.
fn fill(
    prepared: &Columns<f64>,
    scale: &[f64],
    panels: &mut [&mut [Slice]],
    rows: Range<usize>,
    context: Context,
) -> Result<bool> {
    let (size, (height, width)) = (scale.len(), prepared.tile_shape());
    let numbers: Vec<u32> = (0..size as u32).collect();
    let is_late = || size > BAND && context.out_of_time();
    let bands = panels.chunks_mut(BAND / SIDE).zip(pieces(rows, BAND));
    context.for_each(bands.rev(), |(panels, band), context| {
        let mut tile = vec![0.0; height.min(size) * width.min(stride(&band))];
        for own in pieces(band.clone(), width) {
            for left in pieces(0..band.end, height).take_while(|_| !is_late()) {
                context.check()?;
                let stride = stride(&own);
                let tile = &mut tile[..left.len() * stride];
                prepared.fill(&numbers[left.clone()], own.clone(), tile, context)?;
                for (panel, first) in panels.iter_mut().zip(band.clone().step_by(SIDE)) {
                    let (from, to) = (own.start.max(first), own.end.min(first + SIDE));
                    let Some(scales) = scale.get(from..to) else { continue };
                    for (at, column) in (left.start..left.end.min(panel.len())).enumerate() {
                        let factor = scale[column];
                        let values = tile[at * stride + from - own.start..].iter().zip(scales);
                        let places = panel[column][from - first..].iter_mut().zip(values);
                        places.for_each(|(out, (value, by))| *out = value * (by * factor));
                    }
                }
            }
        }
        context.advance(1.0);
        Ok(())
    })?;
    Ok(!is_late())
}
