//! What a Cholesky factor solves.

use super::BRIEF;
use super::cholesky::{Cholesky, GROUP, STEP, eliminate, substitute};
use super::symmetric::padded;
use super::tiles::{SIDE, Slice, pieces, subtract_times, subtract_transposed_times};
use crate::storage::Matrix;
use crate::{Context, Result, ensure};
use std::ops::Range;

/// The right-hand sides that one pass over the factor serves.
const SIDES: usize = 16;

impl Cholesky {
    /// Multiplies `vector` by A⁻¹.
    pub fn solve(&self, vector: &mut [f64]) {
        self.forward(vector);
        self.backward(vector);
    }

    /// Multiplies `vector` by L⁻¹.
    pub fn forward(&self, vector: &mut [f64]) {
        let mut slices = padded(vector);
        self.forward_within(0..self.lower.panel_count(), &mut slices, 1);
        vector.copy_from_slice(&slices.as_flattened()[..self.size()]);
    }

    /// Multiplies `vector` by L⁻ᵀ.
    pub fn backward(&self, vector: &mut [f64]) {
        let mut slices = padded(vector);
        self.backward_within(0..self.lower.panel_count(), &mut slices, 1);
        vector.copy_from_slice(&slices.as_flattened()[..self.size()]);
    }

    /// Solves with the triangle of some panels, for `count` interleaved vectors that start there.
    fn forward_within(&self, panels: Range<usize>, vectors: &mut [Slice], count: usize) {
        for (done, number) in panels.clone().enumerate() {
            let (before, triangle) = self.lower.panel(number).split_at(number * SIDE);
            let (solved, own) = vectors[..(done + 1) * count].split_at_mut(done * count);
            subtract_times(own, &before[panels.start * SIDE..], solved);
            let height = SIDE.min(self.size() - number * SIDE);
            for own in own {
                for column in 0..height {
                    let value = own[column] * self.reciprocals[number][column];
                    own[column] = value;
                    (column + 1..height).for_each(|row| own[row] -= value * triangle[column][row]);
                }
            }
        }
    }

    /// The same with the triangle's transpose.
    fn backward_within(&self, panels: Range<usize>, vectors: &mut [Slice], count: usize) {
        for (left, number) in panels.clone().enumerate().rev() {
            let (before, triangle) = self.lower.panel(number).split_at(number * SIDE);
            let (earlier, own) = vectors[..(left + 1) * count].split_at_mut(left * count);
            for own in &mut *own {
                for row in (0..SIDE.min(self.size() - number * SIDE)).rev() {
                    let value = own[row] * self.reciprocals[number][row];
                    own[row] = value;
                    own[..row].iter_mut().zip(triangle).for_each(|(x, by)| *x -= value * by[row]);
                }
            }
            subtract_transposed_times(earlier, &[before], panels.start * SIDE, own);
        }
    }

    /// Multiplies the `width` columns of the row-major `values` by A⁻¹, on threads.
    pub fn solve_columns(&self, values: &mut [f64], width: usize, context: Context) -> Result<()> {
        let (size, panel_count) = (self.size(), self.lower.panel_count());
        ensure!(values.len() == size * width, "expected {size} rows of right-hand sides");
        let context = context.part(0.0).sized_for((size * STEP * SIDE) as f64 / 4.0);
        for columns in pieces(0..width, SIDES) {
            let count = columns.len();
            let mut vectors = vec![[0.0; SIDE]; panel_count * count];
            let mut exchange = |vectors: &mut [Slice]| {
                for (row, values) in values.chunks_mut(width).enumerate() {
                    let places = vectors[row / SIDE * count..].iter_mut();
                    for (slice, value) in places.zip(&mut values[columns.clone()]) {
                        std::mem::swap(&mut slice[row % SIDE], value);
                    }
                }
            };
            exchange(&mut vectors);
            for step in pieces(0..panel_count, STEP) {
                let (solved, own) = vectors.split_at_mut(step.start * count);
                context.for_each(step.clone().zip(own.chunks_mut(count)), |(number, own), _| {
                    subtract_times(own, self.lower.panel(number), solved);
                    Ok(())
                })?;
                self.forward_within(step, own, count);
            }
            for step in pieces(0..panel_count, STEP).rev() {
                let (earlier, own) = vectors[..step.end * count].split_at_mut(step.start * count);
                self.backward_within(step.clone(), own, count);
                let blocks = step.start.div_ceil(2 * context.threads()).max(1);
                let panels = self.panels(step);
                context.for_each(
                    earlier.chunks_mut(blocks * count).enumerate(),
                    |(at, out), _| {
                        subtract_transposed_times(out, &panels, at * blocks * SIDE, own);
                        Ok(())
                    },
                )?;
            }
            exchange(&mut vectors);
        }
        Ok(())
    }

    fn panels(&self, numbers: Range<usize>) -> Vec<&[Slice]> {
        numbers.map(|number| self.lower.panel(number)).collect()
    }

    /// The diagonal of A⁻¹. None if the time ran out.
    pub fn inverse_diagonal(&self, context: Context) -> Result<Option<Vec<f64>>> {
        self.quadratic_forms(self.size(), |row| row, context, |row, out| out[row] = 1.0)
    }

    /// (x − centre)ᵀ A⁻¹ (x − centre) for each row x. None if the time ran out.
    pub fn leverages(
        &self,
        rows: &Matrix,
        centre: &[f64],
        context: Context,
    ) -> Result<Option<Vec<f64>>> {
        let size = self.size();
        ensure!(rows.width() == size && centre.len() == size, "expected {size} columns");
        let write = |row: usize, out: &mut [f64]| {
            rows.row(row).write_dense(out);
            out.iter_mut().zip(centre).for_each(|(value, centre)| *value -= centre);
        };
        self.quadratic_forms(rows.len(), |_| 0, context, write)
    }

    /// ‖L⁻¹b‖² for `count` vectors b, which `write` puts into zeros. No vector from `index` on
    /// has an entry before `first_entry(index)`.
    fn quadratic_forms(
        &self,
        count: usize,
        first_entry: fn(usize) -> usize,
        context: Context,
        write: impl Fn(usize, &mut [f64]) + Sync,
    ) -> Result<Option<Vec<f64>>> {
        let (panel_count, nanoseconds) =
            (self.lower.panel_count(), count as f64 * self.lower.values.len() as f64 / 20.0);
        let mut forms = vec![0.0; count];
        let is_late = || nanoseconds > BRIEF && context.out_of_time();
        let groups = forms.chunks_mut(GROUP * SIDE).zip((0..count).step_by(GROUP * SIDE));
        context.sized_for(nanoseconds).for_each(groups, |(forms, index), context| {
            if is_late() {
                return Ok(());
            }
            let mut vector = vec![0.0; panel_count * SIDE];
            let mut packed = vec![vec![[0.0; SIDE]; vector.len()]; forms.len().div_ceil(SIDE)];
            for at in 0..forms.len() {
                write(index + at, &mut vector);
                for (slice, value) in packed[at / SIDE].iter_mut().zip(&mut vector) {
                    slice[at % SIDE] = std::mem::take(value);
                }
            }
            let mut panels: Vec<&mut [Slice]> = packed.iter_mut().map(Vec::as_mut_slice).collect();
            let start = first_entry(index) / SIDE;
            for step in pieces(start..panel_count, STEP).take_while(|_| !is_late()) {
                let (factored, first) = (self.panels(step.clone()), step.start * SIDE);
                let columns = start * SIDE..first;
                eliminate(&mut panels, Some(&factored), columns, step.len(), context.part(0.0))?;
                for panel in &mut panels {
                    substitute(panel, SIDE, &factored, &self.reciprocals[step.clone()], first);
                }
            }
            for (forms, panel) in forms.chunks_mut(SIDE).zip(&packed) {
                for slice in panel {
                    forms.iter_mut().zip(slice).for_each(|(form, value)| *form += value * value);
                }
            }
            context.advance(1.0);
            Ok(())
        })?;
        Ok((!is_late()).then_some(forms))
    }
}
