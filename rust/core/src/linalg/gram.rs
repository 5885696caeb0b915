//! The Gram product XᵀWX.

use super::BRIEF;
use super::rows::add_multiple;
use super::symmetric::{Symmetric, row_start};
use super::tiles::{DEPTH, SIDE, Slice, add_products, pieces};
use crate::storage::{Matrix, Row};
use crate::{Buffer, Context, Result, dispatch, ensure};
use std::ops::Range;

/// Up to this size threads share out the rows, and above it the panels of the result.
const SMALL: usize = 512;
/// The most values in the partial sums of all shards.
const SHARD_VALUES: usize = 1 << 25;

/// The sum of weight · x xᵀ over the rows x. No weight is negative.
#[derive(Clone, Copy)]
pub struct Gram<'a> {
    pub rows: &'a Matrix,
    pub weights: &'a [f64],
    /// A further column, of this value in every row.
    pub bias: Option<f64>,
    /// Whether to give up at the deadline, for a caller that has an answer without the product.
    pub is_optional: bool,
}

impl<'a> Gram<'a> {
    pub fn of(rows: &'a Matrix, weights: &'a [f64]) -> Self {
        Self { rows, weights, bias: None, is_optional: false }
    }

    /// Roughly the nanoseconds for a dense row of this size.
    pub fn dense_cost(size: usize) -> f64 {
        size.next_multiple_of(SIDE) as f64 * (size as f64 / 45.0 + 1.0)
    }

    /// The same for a sparse row.
    pub fn sparse_cost(entries: f64) -> f64 {
        0.5 * entries * entries
    }

    /// None if it was given up.
    pub fn matrix(self, context: Context) -> Result<Option<Symmetric>> {
        let mut matrix = Symmetric::zeroed(self.rows.width() + usize::from(self.bias.is_some()))?;
        Ok(self.add_to(&mut matrix, 1.0, context)?.then_some(matrix))
    }

    /// Adds the product times `sign`. Returns whether all of it was added.
    pub fn add_to(self, matrix: &mut Symmetric, sign: f64, context: Context) -> Result<bool> {
        let (count, size) = (self.rows.len(), matrix.size);
        ensure!(self.weights.len() == count, "{} weights for {count} rows", self.weights.len());
        assert_eq!(size, self.rows.width() + usize::from(self.bias.is_some()));
        let tiled = count as f64 * Self::dense_cost(size);
        let scattered = match self.rows.is_sparse() {
            true => self.rows.rows().map(|row| Self::sparse_cost(row.values().len() as f64)).sum(),
            false => f64::INFINITY,
        };
        let nanoseconds = tiled.min(scattered);
        let is_late = || self.is_optional && nanoseconds > BRIEF && context.out_of_time();
        let add = |matrix: &mut Symmetric, rows: Range<usize>, context: Context| -> Result<()> {
            let batch = match scattered < tiled {
                true => (1e6 * count as f64 / (scattered + 10.0 * count as f64)) as usize + 1,
                false if size > SMALL => 6 * DEPTH,
                false => DEPTH * (SMALL / size.next_multiple_of(SIDE)).max(2),
            };
            let (mut meter, quiet) = (context.meter(), context.part(0.0));
            let packed_rows = if scattered < tiled { 0 } else { batch.min(rows.len()) };
            let mut packed = Buffer::zeroed(packed_rows * size.next_multiple_of(SIDE))?;
            for batch in pieces(rows.clone(), batch).take_while(|_| !is_late()) {
                meter.reach((batch.start - rows.start) as f64 / rows.len() as f64);
                if scattered < tiled {
                    context.check()?;
                    self.scatter(&mut matrix.values, batch, sign);
                } else {
                    self.tile(matrix, batch, sign, packed.as_chunks_mut().0, quiet)?;
                }
            }
            Ok(())
        };
        let values = matrix.values.len().max(1);
        let worth = (nanoseconds / (30.0 * values as f64).max(1e5)) as usize;
        let shards = 1 << worth.min(SHARD_VALUES / values).clamp(1, 8).ilog2();
        if size > 0 && (shards == 1 || (size > SMALL && tiled <= scattered)) {
            add(matrix, 0..count, context)?;
        } else if size > 0 {
            let parts = context.map(shards, |shard, context| {
                let mut part = Symmetric::zeroed(size)?;
                add(&mut part, shard * count / shards..(shard + 1) * count / shards, context)?;
                Ok(part)
            })?;
            parts.iter().for_each(|part| add_multiple(&mut matrix.values, 1.0, &part.values));
        }
        Ok(!is_late())
    }

    fn scatter(self, out: &mut [f64], rows: Range<usize>, sign: f64) {
        let (mut starts, width) = (Vec::new(), self.rows.width());
        let last = row_start(width);
        for index in rows {
            let Row::Sparse(columns, values) = self.rows.row(index) else { continue };
            let weight = sign * self.weights[index];
            starts.clear();
            starts.extend(columns.iter().map(|&column| row_start(column as usize)));
            for (place, (&column, &x)) in columns.iter().zip(values).enumerate() {
                let (out, factor) = (&mut out[column as usize * SIDE..], weight * x);
                for (&start, y) in starts[place..].iter().zip(&values[place..]) {
                    out[start] += factor * y;
                }
                self.bias.inspect(|bias| out[last] += factor * bias);
            }
            self.bias.inspect(|bias| out[last + width * SIDE] += weight * bias * bias);
        }
    }

    fn tile(
        self,
        matrix: &mut Symmetric,
        rows: Range<usize>,
        sign: f64,
        packed: &mut [Slice],
        context: Context,
    ) -> Result<()> {
        let (size, count) = (matrix.size, matrix.panel_count());
        // Helpers are woken twice, and what one packs another reads.
        let context = context.sized_for(rows.len() as f64 * Self::dense_cost(size) / 8.0);
        let packed = &mut packed[..rows.len() * count];
        let blocks = packed.chunks_mut(DEPTH * count).zip(pieces(rows, DEPTH));
        context.for_each(blocks, |(block, rows), _| {
            pack(self, rows, block);
            Ok(())
        })?;
        let blocks: Vec<Vec<&[Slice]>> = packed
            .chunks(DEPTH * count)
            .map(|block| block.chunks(block.len() / count).collect())
            .collect();
        let panels = matrix.panels_mut().into_iter().zip(pieces(0..size, SIDE)).enumerate();
        context.for_each(panels.rev(), |(number, (panel, rows)), _| {
            for block in &blocks {
                let part = (rows.len(), true);
                add_products(&mut panel[..rows.end], part, sign, block[number], block, 0);
            }
            Ok(())
        })
    }
}

dispatch! {
    /// Writes some rows, each times the root of its weight, as the columns of panels.
    fn pack<S>(gram: Gram, rows: Range<usize>, block: &mut [Slice]) {
        let depth = rows.len();
        let mut line = vec![[0.0; SIDE]; block.len() / depth];
        for (at, index) in rows.enumerate() {
            gram.rows.row(index).write_dense(line.as_flattened_mut());
            if let Some(bias) = gram.bias {
                line.as_flattened_mut()[gram.rows.width()] = bias;
            }
            let root = gram.weights[index].sqrt();
            for (number, slice) in line.iter().enumerate() {
                for (out, value) in block[number * depth + at].iter_mut().zip(slice) {
                    *out = root * value;
                }
            }
        }
    }
}
