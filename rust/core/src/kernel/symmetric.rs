//! Fills a symmetric matrix with kernel values.

use super::{Source, stride};
use crate::linalg::{SIDE, Symmetric, pieces};
use crate::{Context, Result, ensure};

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
    ensure!(source.shape() == (size, size), "the kernel is not {size} x {size}");
    let context = context.sized_for((size * size / 2) as f64 * (source.cost() + 1.0));
    let rows: Vec<u32> = (0..size as u32).collect();
    let prepared = source.exact(&rows, context.part(0.0))?;
    let (height, width) = prepared.tile_shape();
    let mut matrix = Symmetric::zeroed(size)?;
    let is_late = || size > BAND && context.out_of_time();
    let mut panels = matrix.panels_mut();
    let bands = panels.chunks_mut(BAND / SIDE).zip(pieces(0..size, BAND));
    context.for_each(bands.rev(), |(panels, band), context| {
        let mut tile = vec![0.0; height.min(size) * width.min(stride(&band))];
        for own in pieces(band.clone(), width) {
            for left in pieces(0..band.end, height).take_while(|_| !is_late()) {
                context.check()?;
                let stride = stride(&own);
                let tile = &mut tile[..left.len() * stride];
                prepared.fill(&rows[left.clone()], own.clone(), tile, context)?;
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
    Ok((!is_late()).then_some(matrix))
}
