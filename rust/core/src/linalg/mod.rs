//! Large symmetric matrices in f64, and their threaded Cholesky factors.
//!
//! Only the lower triangle is kept, in panels of `SIDE` rows. A panel holds its columns one after
//! another, which is the order that the product tile reads, so nothing is packed twice.

pub mod eigen;
mod factor;
mod gather;
mod tiles;

pub use factor::Factor;

use crate::{Buffer, Context, Result, ensure};

const SIDE: usize = 24;
/// The panels that one step of a blocked loop covers.
const STEP: usize = 8;

/// A panel's values in one column.
type Slice = [f64; SIDE];

pub struct Symmetric {
    size: usize,
    values: Buffer<f64>,
}

fn panel_start(panel: usize) -> usize {
    panel.saturating_mul(panel + 1) / 2 * SIDE
}

/// `values` in whole panels, with zeros after the last.
fn padded(values: &[f64]) -> Vec<Slice> {
    let mut slices = vec![[0.0; SIDE]; values.len().div_ceil(SIDE)];
    slices.as_flattened_mut()[..values.len()].copy_from_slice(values);
    slices
}

impl Symmetric {
    fn zeroed(size: usize) -> Result<Self> {
        let values = Buffer::zeroed(panel_start(size.div_ceil(SIDE)).saturating_mul(SIDE))?;
        Ok(Self { size, values })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    fn panel_count(&self) -> usize {
        self.size.div_ceil(SIDE)
    }

    fn panel(&self, panel: usize) -> &[Slice] {
        &self.values.as_chunks().0[panel_start(panel)..panel_start(panel + 1)]
    }

    fn panels_mut(&mut self) -> Vec<&mut [Slice]> {
        let count = self.panel_count();
        let mut rest = self.values.as_chunks_mut().0;
        (1..=count).filter_map(|number| rest.split_off_mut(..number * SIDE)).collect()
    }

    /// Runs `work` on every panel, with its number.
    fn rewrite(
        &mut self,
        context: Context,
        work: impl Fn(usize, &mut [Slice]) + Sync,
    ) -> Result<()> {
        let context = context.sized_for(self.values.len() as f64 / 4.0);
        context.for_each(self.panels_mut().into_iter().enumerate(), |(number, panel), _| {
            work(number, panel);
            Ok(())
        })
    }

    fn padded_vector(&self, values: &[f64]) -> Result<Vec<Slice>> {
        ensure!(values.len() == self.size, "expected {} values, got {}", self.size, values.len());
        Ok(padded(values))
    }

    pub fn get(&self, row: usize, column: usize) -> f64 {
        let (row, column) = (row.max(column), row.min(column));
        self.panel(row / SIDE)[column][row % SIDE]
    }

    /// Moves the values out, and leaves a matrix of no rows.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { size: 0, values: Vec::new().into() })
    }

    pub fn copy(&self, context: Context) -> Result<Self> {
        let mut copy = Self::zeroed(self.size)?;
        copy.rewrite(context, |number, panel| panel.copy_from_slice(self.panel(number)))?;
        Ok(copy)
    }

    /// The product with a vector.
    pub fn times(&self, vector: &[f64], context: Context) -> Result<Vec<f64>> {
        let vector = self.padded_vector(vector)?;
        let mut product = vec![[0.0; SIDE]; vector.len()];
        for number in 0..vector.len() {
            context.check()?;
            let (earlier, own) = product.split_at_mut(number);
            let (panel, earlier) = (self.panel(number), earlier.as_flattened_mut());
            tiles::both_ways(panel, vector.as_flattened(), &vector[number], earlier, &mut own[0]);
        }
        Ok(product.as_flattened()[..self.size].to_vec())
    }

    /// Subtracts `a bᵀ + b aᵀ`.
    pub fn subtract_outer(&mut self, a: &[f64], b: &[f64], context: Context) -> Result<()> {
        let (a, b) = (self.padded_vector(a)?, self.padded_vector(b)?);
        self.rewrite(context, |number, panel| {
            let (a_rows, b_rows) = (a[number], b[number]);
            for ((slice, a), b) in panel.iter_mut().zip(a.as_flattened()).zip(b.as_flattened()) {
                for row in 0..SIDE {
                    slice[row] -= a_rows[row] * b + b_rows[row] * a;
                }
            }
        })
    }
}
