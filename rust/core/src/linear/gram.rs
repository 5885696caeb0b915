//! Weighted sums of the rows' outer products, and transposes.

use super::products::add_multiple;
use crate::simd::{Lanes, Simd};
use crate::storage::{Matrix, Row};
use crate::{Buffer, Context, Result, dispatch};

/// The side of the blocks of a [`Square`]: a whole number of register tiles at every SIMD level.
pub const SIDE: usize = 24;
/// How many rows are packed together. Two panels of this depth stay in the first-level cache.
const DEPTH: usize = 80;
const PACKED_VALUES: usize = 1 << 19;

/// The upper triangle of a symmetric matrix, in rows padded to a multiple of [`SIDE`].
pub struct Square {
    pub size: usize,
    pub stride: usize,
    pub values: Buffer<f64>,
}

impl Square {
    pub fn zeroed(size: usize) -> Result<Self> {
        let stride = size.max(1).next_multiple_of(SIDE);
        Ok(Self { size, stride, values: Buffer::zeroed(stride * stride)? })
    }

    pub fn diagonal(&mut self) -> impl Iterator<Item = &mut f64> {
        self.values.iter_mut().step_by(self.stride + 1).take(self.size)
    }

    /// Adds Σ weight · x xᵀ over the rows x of `matrix`. If this square is one wider than the
    /// matrix, each x ends in `bias`.
    pub fn add_outer_products(
        &mut self,
        matrix: &Matrix,
        weights: &[f64],
        bias: f64,
        context: Context,
    ) -> Result<()> {
        let squares = matrix.rows().map(|row| (row.values().len() as f64).powi(2));
        let scattered = scattered_cost(squares.sum());
        let tiled = matrix.len() as f64 * tiled_cost(self.size);
        match matrix.is_sparse() && scattered < tiled {
            true => self.scatter(matrix, weights, bias, scattered, context),
            false => self.tile(matrix, weights, bias, context.sized_for(tiled)),
        }
    }

    fn scatter(
        &mut self,
        matrix: &Matrix,
        weights: &[f64],
        bias: f64,
        nanoseconds: f64,
        context: Context,
    ) -> Result<()> {
        let (size, stride, width) = (self.size, self.stride, matrix.width());
        let add = |out: &mut [f64], rows: std::ops::Range<usize>, context: Context| {
            for index in rows {
                if index % 256 == 255 {
                    context.check()?;
                }
                let Row::Sparse(columns, values) = matrix.row(index) else { continue };
                for (place, (&first, &x)) in columns.iter().zip(values).enumerate() {
                    let (line, factor) =
                        (&mut out[first as usize * stride..][..size], weights[index] * x);
                    for (&second, y) in columns[place..].iter().zip(&values[place..]) {
                        line[second as usize] += factor * y;
                    }
                    if size > width {
                        line[width] += factor * bias;
                    }
                }
                if size > width {
                    out[width * stride + width] += weights[index] * bias * bias;
                }
            }
            Ok(())
        };
        let worth = (nanoseconds / (10.0 * self.values.len() as f64).max(1e5)) as usize;
        let shards = 1 << worth.clamp(1, 8).ilog2();
        if shards == 1 {
            return add(&mut self.values, 0..matrix.len(), context);
        }
        let parts = context.map(shards, |shard, context| {
            let mut part = Buffer::zeroed(stride * stride)?;
            let rows = shard * matrix.len() / shards..(shard + 1) * matrix.len() / shards;
            add(&mut part, rows, context).map(|()| part)
        })?;
        parts.iter().for_each(|part| add_multiple(&mut self.values, 1.0, part));
        Ok(())
    }

    fn tile(
        &mut self,
        matrix: &Matrix,
        weights: &[f64],
        bias: f64,
        context: Context,
    ) -> Result<()> {
        let (size, stride, width) = (self.size, self.stride, matrix.width());
        let batch = (PACKED_VALUES / stride).next_multiple_of(DEPTH).max(2 * DEPTH);
        let mut packed = Buffer::zeroed(batch.min(matrix.len()) * stride)?;
        for start in (0..matrix.len()).step_by(batch) {
            let packed = &mut packed[..batch.min(matrix.len() - start) * stride];
            context.for_each(
                packed.chunks_mut(DEPTH * stride).enumerate(),
                |(number, block), _| {
                    let mut line = vec![0.0; stride];
                    for at in 0..block.len() / stride {
                        let index = start + number * DEPTH + at;
                        matrix.row(index).write_dense(&mut line);
                        line[width..size].fill(bias);
                        pack(&line, weights[index].sqrt(), at, block);
                    }
                    Ok(())
                },
            )?;
            let packed = &*packed;
            context.for_each(
                self.values.chunks_mut(SIDE * stride).enumerate(),
                |(at, strip), _| {
                    for block in packed.chunks(DEPTH * stride) {
                        update_strip(strip, at, block, size, 1.0);
                    }
                    Ok(())
                },
            )?;
        }
        Ok(())
    }
}

/// Roughly the nanoseconds for one dense row's outer product.
pub fn tiled_cost(size: usize) -> f64 {
    let stride = size.next_multiple_of(SIDE) as f64;
    stride * (size as f64 / 45.0 + 1.0)
}

/// The same for sparse rows whose squared counts of entries add up to `squares`.
pub fn scattered_cost(squares: f64) -> f64 {
    0.5 * squares
}

/// Writes `factor * line` as row `at` of a block that lies in panels of [`SIDE`] columns.
pub fn pack(line: &[f64], factor: f64, at: usize, block: &mut [f64]) {
    let depth = block.len() / line.len();
    let panels = block.as_chunks_mut::<SIDE>().0.chunks_mut(depth);
    for (panel, part) in panels.zip(line.as_chunks::<SIDE>().0) {
        panel[at] = part.map(|value| factor * value);
    }
}

dispatch! {
    /// Adds `sign` times a packed block's outer products to strip number `at` of a square.
    pub fn update_strip<S>(strip: &mut [f64], at: usize, block: &[f64], size: usize, sign: f64) {
        match S::REGISTERS {
            32 => update_strip_by::<S, 8, 3>(strip, at, block, size, sign),
            _ => update_strip_by::<S, 6, 2>(strip, at, block, size, sign),
        }
    }
}

#[inline(always)]
fn update_strip_by<S: Simd, const ROWS: usize, const VECTORS: usize>(
    strip: &mut [f64],
    at: usize,
    block: &[f64],
    size: usize,
    sign: f64,
) {
    let (stride, lanes) = (strip.len() / SIDE, S::F64::LANES);
    let (depth, lines) = (block.len() / stride, block.as_chunks::<SIDE>().0);
    let left = &lines[at * depth..][..depth];
    let tiles =
        |panel: usize, side: usize| size.saturating_sub(panel * SIDE).min(SIDE).div_ceil(side);
    for (panel, right) in lines.chunks(depth).enumerate().skip(at) {
        for top in (0..tiles(at, ROWS).min(SIDE / ROWS)).map(|tile| tile * ROWS) {
            let width = VECTORS * lanes;
            for first in (0..tiles(panel, width).min(SIDE / width)).map(|tile| tile * width) {
                if panel == at && first + width <= top {
                    continue;
                }
                let mut sums = [[S::F64::zero(); VECTORS]; ROWS];
                for (left, right) in left.iter().zip(right) {
                    let (mut loaded, right) = ([S::F64::zero(); VECTORS], &right[first..][..width]);
                    for (k, vector) in loaded.iter_mut().enumerate() {
                        *vector = S::F64::load(&right[k * lanes..]);
                    }
                    for (sums, &x) in sums.iter_mut().zip(&left[top..][..ROWS]) {
                        for (sum, y) in sums.iter_mut().zip(loaded) {
                            *sum = S::F64::splat(x).mul_add(y, *sum);
                        }
                    }
                }
                // Through a plain array, so that the sums stay in registers above.
                let mut spilled = [[0.0; SIDE]; ROWS];
                for (line, sums) in spilled.iter_mut().zip(sums) {
                    for (k, sum) in sums.into_iter().enumerate() {
                        sum.store(&mut line[k * lanes..]);
                    }
                }
                for (row, line) in spilled.iter().enumerate() {
                    let out = &mut strip[(top + row) * stride + panel * SIDE + first..][..width];
                    out.iter_mut().zip(line).for_each(|(out, sum)| *out += sign * sum);
                }
            }
        }
    }
}

/// A matrix with a row for each column of `matrix`, stored in the same form.
pub fn transposed(matrix: &Matrix, context: Context) -> Result<Matrix> {
    let (count, width) = (matrix.len(), matrix.width());
    if !matrix.is_sparse() {
        let mut values = Buffer::zeroed(count * width)?;
        let bands = values.chunks_mut(8 * count.max(1)).enumerate();
        context.sized_for((count * width) as f64).for_each(bands, |(number, band), _| {
            for (index, row) in matrix.rows().enumerate() {
                let places = band[index..].iter_mut().step_by(count);
                places.zip(&row.values()[8 * number..]).for_each(|(place, &x)| *place = x);
            }
            Ok(())
        })?;
        return Matrix::dense(width, count, values);
    }
    let mut starts = vec![0; width + 1];
    matrix.rows().for_each(|row| row.for_each(|column, _| starts[column + 1] += 1));
    (0..width).for_each(|column| starts[column + 1] += starts[column]);
    let (mut rows, mut values) = (Buffer::zeroed(starts[width])?, Buffer::zeroed(starts[width])?);
    let (mut next, row_places, value_places) = (starts.clone(), &mut *rows, &mut *values);
    for (index, row) in matrix.rows().enumerate() {
        if index % 4096 == 0 {
            context.check()?;
        }
        row.for_each(|column, x| {
            (row_places[next[column]], value_places[next[column]]) = (index as u32, x);
            next[column] += 1;
        });
    }
    Matrix::sparse(count, starts, rows, values)
}
