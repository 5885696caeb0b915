//! Fills a symmetric matrix with kernel values.

use super::Symmetric;
use super::cholesky::STEP;
use super::tiles::SIDE;
use crate::kernel::{Source, stride};
use crate::{Context, Result, ensure};

impl Symmetric {
    /// A kernel of rows with themselves, each row and column times its `scale`. None if the time
    /// ran out.
    pub fn of_source(source: &dyn Source, scale: &[f64], context: Context) -> Result<Option<Self>> {
        let size = scale.len();
        ensure!(source.shape() == (size, size), "the kernel is not {size} x {size}");
        let context = context.sized_for((size * size / 2) as f64 * (source.cost() + 1.0));
        let rows: Vec<u32> = (0..size as u32).collect();
        let prepared = source.exact(&rows, context.part(0.0))?;
        let (height, width) = prepared.tile_shape();
        let mut matrix = Self::zeroed(size)?;
        let mut panels = matrix.panels_mut();
        context.for_each(
            panels.chunks_mut(STEP).enumerate().rev(),
            |(step, panels), context| {
                let (top, bottom) = (step * STEP * SIDE, size.min((step + 1) * STEP * SIDE));
                let mut tile = vec![0.0; height.min(size) * width.min(stride(&(top..bottom)))];
                for own in (top..bottom).step_by(width).map(|at| at..bottom.min(at + width)) {
                    for left in rows[..bottom].chunks(height) {
                        context.check()?;
                        if size > STEP * SIDE && context.out_of_time() {
                            return Ok(());
                        }
                        let tile = &mut tile[..left.len() * stride(&own)];
                        prepared.fill(left, own.clone(), tile, context)?;
                        for (number, panel) in panels.iter_mut().enumerate() {
                            let first = top + number * SIDE;
                            let (from, to) = (own.start.max(first), own.end.min(first + SIDE));
                            let Some(scales) = scale.get(from..to) else { continue };
                            let columns = panel.iter_mut().zip(scale).skip(left[0] as usize);
                            for ((slice, factor), values) in columns.zip(tile.chunks(stride(&own)))
                            {
                                let values = values.iter().skip(from - own.start).zip(scales);
                                for (out, (value, scale)) in
                                    slice[from - first..].iter_mut().zip(values)
                                {
                                    *out = value * (scale * factor);
                                }
                            }
                        }
                    }
                }
                context.advance(1.0);
                Ok(())
            },
        )?;
        Ok((size <= STEP * SIDE || !context.out_of_time()).then_some(matrix))
    }
}
