//! The left-looking blocked Cholesky factorisation `A = LLᵀ`, and what it solves.

use super::tiles::{self, STRIP, Strip};
use super::{SIDE, STEP, Slice, Symmetric};
use crate::storage::Matrix;
use crate::{Context, Result, ensure};
use std::ops::Range;

/// The panels that one thread takes at a time.
const GROUP: usize = 4;
/// A pivot that has shrunk to this share of its diagonal entry is mostly rounding error.
const LEAST_PIVOT: f64 = 64.0 * f64::EPSILON;

pub struct Factor(Symmetric);

fn steps(panels: Range<usize>) -> impl DoubleEndedIterator<Item = Range<usize>> {
    panels.clone().step_by(STEP).map(move |first| first..panels.end.min(first + STEP))
}

/// Subtracts from the columns of a step, in each of `panels`, what their columns `from` onwards
/// contribute. `factored` are the step's own panels, by default the first of `panels`.
fn update(
    panels: &mut [&mut [Slice]],
    factored: Option<&[&[Slice]]>,
    from: usize,
    step: &Range<usize>,
    context: Context,
) -> Result<()> {
    let (earlier, mut blocks): (Vec<&[Slice]>, Vec<&mut [Slice]>) = panels
        .iter_mut()
        .map(|panel| panel.split_at_mut(step.start * SIDE))
        .map(|(earlier, blocks)| (&*earlier, blocks))
        .unzip();
    let others = factored.unwrap_or_else(|| &earlier[..step.len()]);
    context.for_each(blocks.chunks_mut(GROUP).zip(earlier.chunks(GROUP)), |(blocks, own), _| {
        tiles::subtract_products(blocks, own, others, from..step.start * SIDE);
        Ok(())
    })
}

/// Factors one square block in place, unless a pivot is not above its `floors`.
fn factor_block(block: &mut [Slice], floors: &Slice) -> bool {
    for column in 0..SIDE {
        let pivot = block[column][column];
        if !(pivot > floors[column] && pivot.is_finite()) {
            return false;
        }
        let slice = block[column].map(|value| value / pivot.sqrt());
        block[column] = slice;
        for later in column + 1..SIDE {
            for (out, value) in block[later].iter_mut().zip(slice) {
                *out -= value * slice[later];
            }
        }
    }
    true
}

impl Factor {
    /// The factor of `matrix + shift·I`. None if that is not positive definite in f64, or if the
    /// time ran out.
    pub fn new(mut matrix: Symmetric, shift: f64, context: Context) -> Result<Option<Self>> {
        let (size, count) = (matrix.size, matrix.panel_count());
        let context = context.sized_for((size as f64).powi(3) / 2000.0);
        let (mut meter, quiet) = (context.meter(), context.part(0.0));
        let mut panels = matrix.panels_mut();
        let mut floors = vec![[0.0; SIDE]; count];
        for (row, floor) in floors.as_flattened_mut().iter_mut().enumerate() {
            let entry = &mut panels[row / SIDE][row][row % SIDE];
            *entry = if row < size { *entry + shift } else { 1.0 };
            *floor = LEAST_PIVOT * entry.abs();
        }
        for step in steps(0..count) {
            if step.start > 0 && context.out_of_time() {
                return Ok(None);
            }
            let first = step.start * SIDE;
            update(&mut panels[step.start..], None, 0, &step, quiet)?;
            let (own, below) = panels[step.start..].split_at_mut(step.len());
            let mut factored: Vec<&[Slice]> = Vec::new();
            for (panel, floors) in own.iter_mut().zip(&floors[step.start..]) {
                tiles::substitute(&mut panel[first..], &factored, first);
                let (solved, block) = panel[first..].split_at_mut(factored.len() * SIDE);
                tiles::subtract_products(&mut [block], &[solved], &[solved], 0..solved.len());
                if !factor_block(block, floors) {
                    return Ok(None);
                }
                factored.push(panel);
            }
            quiet.for_each(below.iter_mut(), |panel, _| {
                tiles::substitute(&mut panel[first..], &factored, first);
                Ok(())
            })?;
            let done = step.end as f64 / count as f64;
            meter.reach(done * done * (3.0 - 2.0 * done));
        }
        Ok(Some(Self(matrix)))
    }

    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Replaces the row-major right-hand sides `values` by the solutions.
    pub fn solve(&self, values: &mut [f64], width: usize, context: Context) -> Result<()> {
        let (size, count) = (self.size(), self.0.panel_count());
        ensure!(values.len() == size * width, "expected {size} rows of right-hand sides");
        let context = context.part(0.0).sized_for((size * STEP * SIDE) as f64 / 4.0);
        let mut strip = vec![[0.0; STRIP]; count * SIDE];
        for first in (0..width).step_by(STRIP) {
            let used = STRIP.min(width - first);
            for (places, row) in strip.iter_mut().zip(values.chunks(width)) {
                *places = [0.0; STRIP];
                places[..used].copy_from_slice(&row[first..first + used]);
            }
            for step in steps(0..count) {
                self.forward(&mut strip, used, step, context)?;
            }
            for step in steps(0..count).rev() {
                self.backward(&mut strip, used, step, context)?;
            }
            for (places, row) in strip.iter().zip(values.chunks_mut(width)) {
                row[first..first + used].copy_from_slice(&places[..used]);
            }
        }
        Ok(())
    }

    fn forward(
        &self,
        strip: &mut [Strip],
        used: usize,
        step: Range<usize>,
        context: Context,
    ) -> Result<()> {
        let first = step.start * SIDE;
        let (solved, rest) = strip.split_at_mut(first);
        context.for_each(step.clone().zip(rest.chunks_mut(SIDE)), |(number, own), _| {
            tiles::subtract_forward(own, &self.0.panel(number)[..first], solved, used);
            Ok(())
        })?;
        for number in step {
            let (before, triangle) = self.0.panel(number).split_at(number * SIDE);
            let (solved, own) = strip.split_at_mut(number * SIDE);
            tiles::subtract_forward(own, &before[first..], &solved[first..], used);
            tiles::solve_triangle(own, triangle, false, used);
        }
        Ok(())
    }

    fn backward(
        &self,
        strip: &mut [Strip],
        used: usize,
        step: Range<usize>,
        context: Context,
    ) -> Result<()> {
        let first = step.start * SIDE;
        for number in step.clone().rev() {
            let (before, triangle) = self.0.panel(number).split_at(number * SIDE);
            let (earlier, own) = strip.split_at_mut(number * SIDE);
            tiles::solve_triangle(own, triangle, true, used);
            tiles::subtract_backward(&mut earlier[first..], &before[first..], own, used);
        }
        let (earlier, solved) = strip.split_at_mut(first);
        let span = first.div_ceil(2 * context.threads()).max(SIDE);
        context.for_each(earlier.chunks_mut(span).enumerate(), |(part, earlier), _| {
            for number in step.clone() {
                let panel = &self.0.panel(number)[part * span..];
                tiles::subtract_backward(earlier, panel, &solved[number * SIDE - first..], used);
            }
            Ok(())
        })
    }

    /// The diagonal of the inverse.
    pub fn inverse_diagonal(&self, context: Context) -> Result<Vec<f64>> {
        self.forms(self.size(), |row| row, context, |row, out| out[row] = 1.0)
    }

    /// `(x - centre)ᵀ A⁻¹ (x - centre)` for each row x.
    pub fn leverages(&self, rows: &Matrix, centre: &[f64], context: Context) -> Result<Vec<f64>> {
        let size = self.size();
        ensure!(rows.width() == size && centre.len() == size, "expected {size} columns");
        self.forms(
            rows.len(),
            |_| 0,
            context,
            |row, out| {
                rows.row(row).write_dense(out);
                out.iter_mut().zip(centre).for_each(|(value, centre)| *value -= centre);
            },
        )
    }

    /// `‖L⁻¹b‖²` for `count` vectors b, which `write` puts into zeros. No vector from `index` on
    /// has an entry before `first_entry(index)`.
    fn forms(
        &self,
        count: usize,
        first_entry: fn(usize) -> usize,
        context: Context,
        write: impl Fn(usize, &mut [f64]) + Sync,
    ) -> Result<Vec<f64>> {
        let (panel_count, height) = (self.0.panel_count(), self.0.panel_count() * SIDE);
        let mut forms = vec![0.0; count];
        let context = context.sized_for(count as f64 * self.0.values.len() as f64 / 20.0);
        context.for_each(
            forms.chunks_mut(GROUP * SIDE).enumerate(),
            |(group, forms), context| {
                let mut packed = vec![vec![[0.0; SIDE]; height]; forms.len().div_ceil(SIDE)];
                let mut vector = vec![0.0; height];
                for at in 0..forms.len() {
                    write(group * GROUP * SIDE + at, &mut vector);
                    for (slice, value) in packed[at / SIDE].iter_mut().zip(&mut vector) {
                        slice[at % SIDE] = std::mem::take(value);
                    }
                }
                let mut panels: Vec<&mut [Slice]> =
                    packed.iter_mut().map(Vec::as_mut_slice).collect();
                let start = first_entry(group * GROUP * SIDE) / SIDE;
                for step in steps(start..panel_count) {
                    let factored: Vec<&[Slice]> = step.clone().map(|at| self.0.panel(at)).collect();
                    update(&mut panels, Some(&factored), start * SIDE, &step, context.part(0.0))?;
                    for panel in &mut panels {
                        tiles::substitute(
                            &mut panel[step.start * SIDE..],
                            &factored,
                            step.start * SIDE,
                        );
                    }
                }
                for (forms, panel) in forms.chunks_mut(SIDE).zip(&packed) {
                    for slice in panel {
                        forms
                            .iter_mut()
                            .zip(slice)
                            .for_each(|(form, value)| *form += value * value);
                    }
                }
                context.advance(1.0);
                Ok(())
            },
        )?;
        Ok(forms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::unwatched;
    use crate::simd::at_every_level;

    #[test]
    fn solves_and_inverts_at_every_size_and_level() {
        at_every_level(|| {
            for size in [1, 23, 24, 25, 200] {
                let values: Vec<f64> = (0..30 * size).map(|at| ((at * at) as f64).sin()).collect();
                let rows = Matrix::dense(30, size, values).unwrap();
                unwatched(1, |context| -> Result<()> {
                    let matrix = Symmetric::of_columns(&rows, &[2.0; 30], context)?.unwrap();
                    let (first, last) = (|row| rows.row(row).values()[0], size - 1);
                    let corner: f64 = (0..30).map(|r| first(r) * rows.row(r).values()[last]).sum();
                    assert!((matrix.get(0, last) - 2.0 * corner).abs() < 1e-10);

                    let factor = Factor::new(matrix.copy(context)?, 0.5, context)?.unwrap();
                    let mut solution = vec![0.0; size];
                    solution[last / 2] = 1.0;
                    factor.solve(&mut solution, 1, context)?;
                    for (row, value) in matrix.times(&solution, context)?.into_iter().enumerate() {
                        let expected = f64::from(row == last / 2);
                        assert!((value + 0.5 * solution[row] - expected).abs() < 1e-10);
                    }
                    let diagonal = factor.inverse_diagonal(context)?;
                    assert!((diagonal[last / 2] - solution[last / 2]).abs() < 1e-10);
                    assert!(Factor::new(matrix, -1e6, context)?.is_none());
                    Ok(())
                })
                .unwrap();
            }
        });
    }
}
