//! What a Cholesky factor solves.

use super::BRIEF;
use super::cholesky::{Cholesky, GROUP, STEP, eliminate, substitute};
use super::symmetric::{Symmetric, padded, panel_start};
use super::tiles::{SIDE, Slice, add_products, pieces, subtract_times, subtract_transposed_times};
use crate::simd::Real;
use crate::storage::Matrix;
use crate::{Buffer, Context, Result, ensure};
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
        let all = 0..self.lower.panel_count();
        self.forward_within(all, |number| self.lower.panel(number), &mut slices, 1);
        vector.copy_from_slice(&slices.as_flattened()[..self.size()]);
    }

    /// Multiplies `vector` by L⁻ᵀ.
    pub fn backward(&self, vector: &mut [f64]) {
        let mut slices = padded(vector);
        let all = 0..self.lower.panel_count();
        self.backward_within(all, |number| self.lower.panel(number), &mut slices, 1);
        vector.copy_from_slice(&slices.as_flattened()[..self.size()]);
    }

    /// Solves with the triangle of some panels, for `count` interleaved vectors that start there.
    fn forward_within<'a>(
        &self,
        panels: Range<usize>,
        panel: impl Fn(usize) -> &'a [Slice],
        vectors: &mut [Slice],
        count: usize,
    ) {
        for (done, number) in panels.clone().enumerate() {
            let (before, triangle) = panel(number).split_at(number * SIDE);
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
    fn backward_within<'a>(
        &self,
        panels: Range<usize>,
        panel: impl Fn(usize) -> &'a [Slice],
        vectors: &mut [Slice],
        count: usize,
    ) {
        for (left, number) in panels.clone().enumerate().rev() {
            let (before, triangle) = panel(number).split_at(number * SIDE);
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
        let mut read = Vec::new();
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
                let panels = self.panels(step.clone(), &mut read, context)?;
                context.for_each(panels.iter().zip(own.chunks_mut(count)), |(panel, own), _| {
                    subtract_times(own, panel, solved);
                    Ok(())
                })?;
                self.forward_within(step.clone(), |number| panels[number - step.start], own, count);
            }
            for step in pieces(0..panel_count, STEP).rev() {
                let (earlier, own) = vectors[..step.end * count].split_at_mut(step.start * count);
                let panels = self.panels(step.clone(), &mut read, context)?;
                self.backward_within(
                    step.clone(),
                    |number| panels[number - step.start],
                    own,
                    count,
                );
                let blocks = step.start.div_ceil(2 * context.threads()).max(1);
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

    /// One step of multiplying the rows of `panels` by L⁻ᵀ. They are zero before the panel `start`,
    /// and `factored` are L's panels for `step`.
    pub(super) fn forward_step(
        &self,
        panels: &mut [&mut [Slice]],
        start: usize,
        step: Range<usize>,
        factored: &[&[Slice]],
        context: Context,
    ) -> Result<()> {
        let skipped = start.saturating_sub(step.start);
        let Some(factored) = factored.get(skipped..).filter(|it| !it.is_empty()) else {
            return Ok(());
        };
        let (step, first) = (step.start + skipped..step.end, (step.start + skipped) * SIDE);
        eliminate(panels, Some(factored), start * SIDE..first, step.len(), context.part(0.0))?;
        for panel in panels {
            substitute(panel, SIDE, factored, &self.reciprocals[step.clone()], first);
        }
        Ok(())
    }

    /// All of A⁻¹, for a factor that is small enough to need no threads or checkpoints.
    pub fn inverse(&self, context: Context) -> Result<Symmetric> {
        let (size, count) = (self.size(), self.lower.panel_count());
        let mut packed = vec![[0.0; SIDE]; count * count * SIDE];
        let mut panels: Vec<&mut [Slice]> = packed.chunks_mut((count * SIDE).max(1)).collect();
        (0..size).for_each(|row| panels[row / SIDE][row][row % SIDE] = 1.0);
        let factored: Vec<_> = (0..count).map(|number| self.lower.panel(number)).collect();
        for (start, panel) in panels.chunks_mut(1).enumerate() {
            self.forward_step(panel, start, 0..count, &factored, context)?;
        }
        // The rows are now those of L⁻ᵀ, whose products are the inverse.
        let rows: Vec<&[Slice]> = panels.iter().map(|panel| &panel[..size]).collect();
        let mut inverse = Symmetric::zeroed(size)?;
        for (number, blocks) in inverse.panels_mut().into_iter().enumerate() {
            let (first, others) = (number * SIDE, &rows[..=number]);
            add_products(blocks, (SIDE, false), 1.0, &rows[number][first..], others, first);
        }
        Ok(inverse)
    }

    /// The diagonal of A⁻¹. None if the time ran out.
    pub fn inverse_diagonal(&self, context: Context) -> Result<Option<Vec<f64>>> {
        self.quadratic_forms(self.size(), |row| row, context, |row, out| out[row] = 1.0)
    }

    /// (x − centre)ᵀ A⁻¹ (x − centre) for each row x, where the centre is a far origin and an
    /// offset from that. None if the time ran out.
    pub fn leverages<T: Real>(
        &self,
        rows: &Matrix<T>,
        centre: [&[f64]; 2],
        context: Context,
    ) -> Result<Option<Vec<f64>>> {
        let size = self.size();
        ensure!(
            rows.width() == size && centre.map(<[f64]>::len) == [size; 2],
            "expected {size} columns"
        );
        let write = |row: usize, out: &mut [f64]| {
            rows.row(row).write_dense(out);
            for part in centre {
                out.iter_mut().zip(part).for_each(|(value, part)| *value -= part);
            }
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
        let panel_count = self.lower.panel_count();
        let nanoseconds = count as f64 * (panel_start(panel_count) * SIDE) as f64 / 20.0;
        let mut forms = vec![0.0; count];
        let is_late = || nanoseconds > BRIEF && context.out_of_time();
        // A factor in a file is read once for as many vectors as fit, which the threads share.
        let (workers, batch) = match self.file {
            Some(_) => (1, self.panels_in_memory(context) * SIDE),
            None => (context.threads(), GROUP * SIDE),
        };
        let batches = forms.chunks_mut(batch).zip((0..count).step_by(batch));
        context.sized_for(nanoseconds).for_each_on(
            workers,
            batches,
            |(forms, index), context| {
                if is_late() {
                    return Ok(());
                }
                let mut vector = vec![0.0; panel_count * SIDE];
                let mut packed = Buffer::zeroed(vector.len() * forms.len().next_multiple_of(SIDE))?;
                let mut panels: Vec<&mut [Slice]> =
                    packed.as_chunks_mut().0.chunks_mut(vector.len().max(1)).collect();
                let mut pace = context.pace();
                for at in 0..forms.len().min(panels.len() * SIDE) {
                    write(index + at, &mut vector);
                    // Writing only what is not zero leaves most pages of the identity untouched.
                    for (slice, value) in
                        panels[at / SIDE].iter_mut().zip(&mut vector).filter(|it| *it.1 != 0.0)
                    {
                        slice[at % SIDE] = std::mem::take(value);
                    }
                    pace.count(vector.len())?;
                }
                let (start, mut read) =
                    (|at: usize| first_entry(index + at * SIDE) / SIDE, Vec::new());
                for step in pieces(start(0)..panel_count, STEP).take_while(|_| !is_late()) {
                    let factored = self.panels(step.clone(), &mut read, context)?;
                    context.for_each(
                        panels.chunks_mut(GROUP).enumerate(),
                        |(number, panels), context| {
                            self.forward_step(
                                panels,
                                start(number * GROUP),
                                step.clone(),
                                &factored,
                                context,
                            )
                        },
                    )?;
                }
                for (at, (forms, panel)) in forms.chunks_mut(SIDE).zip(&panels).enumerate() {
                    for slice in &panel[start(at) * SIDE..] {
                        forms
                            .iter_mut()
                            .zip(slice)
                            .for_each(|(form, value)| *form += value * value);
                    }
                    pace.count(panel.len())?;
                }
                context.advance(1.0);
                Ok(())
            },
        )?;
        Ok((!is_late()).then_some(forms))
    }
}
