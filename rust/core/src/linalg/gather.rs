//! Fills symmetric matrices with kernel values, or with products of columns.

use super::{SIDE, STEP, Slice, Symmetric, tiles};
use crate::kernel::{Source, stride};
use crate::storage::{Matrix, Row};
use crate::{Context, Result, ensure};

/// The rows whose products are added in one pass over the matrix.
const BATCH: usize = 640;
/// A sparse product costs about this many dense ones.
const SPARSE_COST: f64 = 40.0;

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

    /// `XᵀWX`, for rows X and their weights W. None if the time ran out.
    pub fn of_columns(rows: &Matrix, weights: &[f64], context: Context) -> Result<Option<Self>> {
        ensure!(weights.len() == rows.len(), "{} weights for {} rows", weights.len(), rows.len());
        let density = rows.entries() as f64 / (rows.len() * rows.width()).max(1) as f64;
        let mut matrix = Self::zeroed(rows.width())?;
        let work = (BATCH.min(rows.len()) * matrix.values.len()) as f64 / 40.0;
        let context = context.sized_for(work);
        let (mut meter, quiet) = (context.meter(), context.part(0.0));
        let mut packed = Vec::new();
        for (number, weights) in weights.chunks(BATCH).enumerate() {
            context.check()?;
            if number > 0 && context.out_of_time() {
                return Ok(None);
            }
            let batch: Vec<Row> =
                (0..weights.len()).map(|at| rows.row(number * BATCH + at)).collect();
            if density * density * SPARSE_COST < 1.0 {
                matrix.add_sparse(&batch, weights);
            } else {
                matrix.add_dense(&batch, weights, &mut packed, quiet)?;
            }
            meter.reach(((number + 1) * BATCH) as f64 / rows.len() as f64);
        }
        Ok(Some(matrix))
    }

    fn add_sparse(&mut self, rows: &[Row], weights: &[f64]) {
        let mut panels = self.panels_mut();
        for (row, weight) in rows.iter().zip(weights) {
            let Row::Sparse(columns, values) = row else { continue };
            for (&own, value) in columns.iter().zip(*values) {
                let (panel, lane) = (&mut panels[own as usize / SIDE], own as usize % SIDE);
                for (&column, other) in columns.iter().zip(*values) {
                    let Some(slice) = panel.get_mut(column as usize) else { break };
                    slice[lane] += weight * (value * other);
                }
            }
        }
    }

    fn add_dense(
        &mut self,
        rows: &[Row],
        weights: &[f64],
        packed: &mut Vec<Slice>,
        context: Context,
    ) -> Result<()> {
        let (depth, count) = (rows.len(), self.panel_count());
        packed.resize(2 * count * depth, [0.0; SIDE]);
        let (plain, weighted) = packed.split_at_mut(count * depth);
        let mut dense = vec![[0.0; SIDE]; count];
        for (at, (row, weight)) in rows.iter().zip(weights).enumerate() {
            row.write_dense(dense.as_flattened_mut());
            for (number, slice) in dense.iter().enumerate() {
                plain[number * depth + at] = *slice;
                // Negated, since the product tile subtracts.
                weighted[number * depth + at] = slice.map(|value| -weight * value);
            }
        }
        let others: Vec<&[Slice]> = plain.chunks(depth).collect();
        let own: Vec<&[Slice]> = weighted.chunks(depth).collect();
        let mut panels = self.panels_mut();
        context.for_each(panels.chunks_mut(2).zip(own.chunks(2)).rev(), |(panels, own), _| {
            tiles::subtract_products(panels, own, &others, 0..depth);
            Ok(())
        })
    }
}
