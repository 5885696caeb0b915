//! The Gram product XᵀWX.

use super::BRIEF;
use super::dense::{Centring, Dense};
use super::rows::add_multiple;
use super::symmetric::{Symmetric, row_start};
use super::tiles::{DEPTH, SIDE, Slice, add_products, pieces};
use crate::simd::{Lanes, Real};
use crate::storage::{Matrix, Row};
use crate::{Buffer, Context, Result, dispatch, ensure};
use std::ops::Range;

/// Up to this size threads share out the rows, and above it the panels of the result.
const SMALL: usize = 512;
/// The rows that are packed together, a register of columns at a time.
const GROUP: usize = 8;
/// The most values in the partial sums of all shards.
const SHARD_VALUES: usize = 1 << 25;

/// The sum of weight · x xᵀ over the rows x. No weight is negative.
#[derive(Clone, Copy)]
pub struct Gram<'a, T = f64> {
    pub rows: &'a Matrix<T>,
    pub weights: &'a [f64],
    /// A further column, of this value in every row.
    pub bias: Option<f64>,
    /// Whether to give up at the deadline, for a caller that has an answer without the product.
    pub is_optional: bool,
}

/// A Gram product of centred rows, and in the same pass their products with some targets.
#[derive(Clone, Copy)]
pub struct Regression<'a, T> {
    pub gram: Gram<'a, T>,
    /// Only for dense rows.
    pub centring: Centring<'a>,
    /// Row-major, with `outputs` values a row.
    pub targets: &'a [f64],
    pub outputs: usize,
}

impl Gram<'_> {
    /// Roughly the nanoseconds for a dense row of this size.
    pub fn dense_cost(size: usize) -> f64 {
        size.next_multiple_of(SIDE) as f64 * (size as f64 / 45.0 + 1.0)
    }

    /// The same for a sparse row.
    pub fn sparse_cost(entries: f64) -> f64 {
        0.5 * entries * entries
    }
}

impl<'a, T: Real> Gram<'a, T> {
    pub fn of(rows: &'a Matrix<T>, weights: &'a [f64]) -> Self {
        Self { rows, weights, bias: None, is_optional: false }
    }

    fn size(self) -> usize {
        self.rows.width() + usize::from(self.bias.is_some())
    }

    /// None if it was given up.
    pub fn matrix(self, context: Context) -> Result<Option<Symmetric>> {
        let mut matrix = Symmetric::zeroed(self.size())?;
        Ok(self.add_to(&mut matrix, 1.0, context)?.then_some(matrix))
    }

    /// Adds the product times `sign`. Returns whether all of it was added.
    pub fn add_to(self, matrix: &mut Symmetric, sign: f64, context: Context) -> Result<bool> {
        let plain = Regression { gram: self, centring: Centring::NONE, targets: &[], outputs: 0 };
        plain.add_to(matrix, sign, context)
    }
}

impl<T: Real> Regression<'_, T> {
    /// XᵀWX, and a row of sums over the features for any bias and for each target. None if it was
    /// given up.
    pub fn products(self, context: Context) -> Result<Option<(Symmetric, Vec<f64>)>> {
        let (rows, Centring { centre, factor }) = (self.gram.rows, self.centring);
        ensure!(self.targets.len() == rows.len() * self.outputs, "expected targets for each row");
        let is_plain = centre.is_empty() && factor == 1.0;
        let fits = !rows.is_sparse() && [0, rows.width()].contains(&centre.len());
        ensure!(is_plain || fits, "only dense rows are centred, by a value for each column");
        let mut matrix = Symmetric::zeroed(self.gram.size() + self.outputs)?;
        if !self.add_to(&mut matrix, 1.0, context)? {
            return Ok(None);
        }
        let sums = matrix.split_off(rows.width())?;
        Ok(Some((matrix, sums)))
    }

    /// The targets follow as further columns, but their products with each other are left out.
    fn add_to(self, matrix: &mut Symmetric, sign: f64, context: Context) -> Result<bool> {
        let Gram { rows, weights, is_optional, .. } = self.gram;
        let (count, size) = (rows.len(), matrix.size);
        ensure!(weights.len() == count, "{} weights for {count} rows", weights.len());
        assert_eq!(size, self.gram.size() + self.outputs);
        let tiled = count as f64 * Gram::dense_cost(size);
        let scattered = match rows.is_sparse() {
            true => rows.rows().map(|row| Gram::sparse_cost(row.values().len() as f64)).sum(),
            false => f64::INFINITY,
        };
        let nanoseconds = tiled.min(scattered);
        let is_late = || is_optional && nanoseconds > BRIEF && context.out_of_time();
        let add = |matrix: &mut Symmetric, rows: Range<usize>, context: Context| -> Result<()> {
            let batch = match scattered < tiled {
                true => (1e6 * count as f64 / (scattered + 10.0 * count as f64)) as usize + 1,
                false if size > SMALL => 6 * DEPTH,
                false if size > SMALL / 2 && context.threads() == 1 => DEPTH,
                false => 2 * DEPTH,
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
        let shards = 1
            << worth
                .min(SHARD_VALUES / values)
                .clamp(1, if size > SMALL / 4 { 8 } else { 32 })
                .ilog2();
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
        let (mut starts, width) = (Vec::new(), self.gram.rows.width());
        let later: Vec<usize> = (self.gram.size()..).take(self.outputs).map(row_start).collect();
        let (last, bias) = (row_start(width), self.gram.bias);
        for index in rows {
            let Row::Sparse(columns, values) = self.gram.rows.row(index) else { continue };
            let weight = sign * self.gram.weights[index];
            let targets = &self.targets[index * self.outputs..][..self.outputs];
            starts.clear();
            starts.extend(columns.iter().map(|&column| row_start(column as usize)));
            for (place, (&column, &x)) in columns.iter().zip(values).enumerate() {
                let (out, factor) = (&mut out[column as usize * SIDE..], weight * x.wide());
                for (&start, y) in starts[place..].iter().zip(&values[place..]) {
                    out[start] += factor * y.wide();
                }
                bias.inspect(|bias| out[last] += factor * bias);
                for (&start, target) in later.iter().zip(targets) {
                    out[start] += factor * target;
                }
            }
            bias.inspect(|bias| out[last + width * SIDE] += weight * bias * bias);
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
        let context = context.sized_for(rows.len() as f64 * Gram::dense_cost(size) / 8.0);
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
            let end = rows.end.min(self.gram.size());
            for block in &blocks {
                let part = (rows.len(), end > rows.start);
                add_products(&mut panel[..end], part, sign, block[number], block, 0);
            }
            Ok(())
        })
    }
}

dispatch! {
    /// Writes some rows, each times the root of its weight, as the columns of panels.
    fn pack<S, T: Real>(all: Regression<T>, rows: Range<usize>, block: &mut [Slice]) {
        let (depth, width, size) = (rows.len(), all.gram.rows.width(), all.gram.size());
        let (Gram { rows: matrix, weights, bias, .. }, lanes) = (all.gram, S::F64::LANES);
        if matrix.is_sparse() {
            block.fill([0.0; SIDE]);
        } else if let Some(last) = block.rchunks_mut(depth).next() {
            // The tile reads whole registers, and the rows past the matrix's size must stay zero.
            let first = (size + all.outputs - 1) % SIDE / 8 * 8;
            last.iter_mut().for_each(|slice| slice[first..][..8].fill(0.0));
        }
        let dense = Dense::of(matrix);
        for group in pieces(rows.clone(), GROUP) {
            let (block, mut roots) = (&mut block[group.start - rows.start..], [0.0; GROUP]);
            let roots = &mut roots[..group.len()];
            roots.iter_mut().zip(&weights[group.clone()]).for_each(|(root, it)| *root = it.sqrt());
            if matrix.is_sparse() {
                for (at, (row, root)) in group.clone().zip(&*roots).enumerate() {
                    matrix.row(row).for_each(|column, x| block[column / SIDE * depth + at][column % SIDE] = root * x);
                }
            } else {
                let mut lines = [(&[][..], 0.0); GROUP];
                for ((line, row), root) in lines.iter_mut().zip(group.clone()).zip(&*roots) {
                    dense.fetch_after(row, 0..width);
                    *line = (dense.line(row), root * all.centring.factor);
                }
                for first in (0..width).step_by(lanes) {
                    let centre = match all.centring.centre {
                        [] => S::F64::zero(),
                        centre => S::load_first(&centre[first..width]),
                    };
                    let slices = &mut block[first / SIDE * depth..][..group.len()];
                    for (slice, &(line, factor)) in slices.iter_mut().zip(&lines) {
                        let values = (S::load_first(&line[first..width]) - centre) * S::F64::splat(factor);
                        values.store(&mut slice[first % SIDE..]);
                    }
                }
            }
            for column in width..size + all.outputs {
                let slices = block[column / SIDE * depth..].iter_mut().zip(&*roots);
                for ((slice, root), row) in slices.zip(group.clone()) {
                    let target = || all.targets[row * all.outputs + column - size];
                    slice[column % SIDE] = root * bias.filter(|_| column == width).unwrap_or_else(target);
                }
            }
        }
    }
}
