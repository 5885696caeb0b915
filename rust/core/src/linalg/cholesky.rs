//! The Cholesky factorisation A = LLᵀ, blocked and left-looking, and its updates when a variable
//! is added or removed (Gill, Golub, Murray and Saunders, 1974).

use super::rows::inner;
use super::symmetric::{Symmetric, panel_start, row_start};
use super::tiles::{DEPTH, SIDE, Slice, add_products, pieces};
use crate::simd::{Simd, add_scaled};
use crate::{Context, Result, dispatch};
use std::fs::File;
use std::ops::Range;
use std::sync::Mutex;

/// The panels that one step of a blocked loop covers.
pub(super) const STEP: usize = 8;
/// The panels that one thread takes at a time.
pub(super) const GROUP: usize = 4;
/// A pivot that is this small a share of its diagonal entry has lost most of its digits.
const DOUBTFUL: f64 = 1e-10;

#[derive(Clone, Copy)]
pub enum Regularisation {
    /// Adds `shift` to the diagonal. There is no factor unless every pivot keeps more than the
    /// share `least_pivot` of its diagonal entry.
    Shift { shift: f64, least_pivot: f64 },
    /// Raises the diagonal by this share, and replaces pivots that are only rounding. The factor
    /// of a singular matrix then still serves as a preconditioner.
    Damping(f64),
}

#[derive(Default)]
pub struct Cholesky {
    pub(super) lower: Symmetric,
    /// Of L's diagonal, in whole slices. A zero takes its variable out of every solve.
    pub(super) reciprocals: Vec<Slice>,
    /// No pivot lost most of its digits, so a solution needs no refining.
    pub is_accurate: bool,
    /// Holds the values of `lower` in its place; see [`Self::spilled`].
    pub(super) file: Option<Mutex<File>>,
}

impl Cholesky {
    /// Roughly the nanoseconds that a factorisation takes.
    pub fn cost(size: usize) -> f64 {
        let size = size as f64;
        size * size * (size / 140.0 + 2.0)
    }

    /// None if the matrix is not definite, or if the time ran out; small ones are always finished.
    pub fn of(
        mut matrix: Symmetric,
        regularisation: Regularisation,
        context: Context,
    ) -> Result<Option<Self>> {
        let (size, count) = (matrix.size, matrix.panel_count());
        let context = context.sized_for((size as f64).powi(3) / 2000.0);
        let mut reciprocals = vec![[0.0; SIDE]; count];
        let diagonal = regularise(&mut matrix.panels_mut(), 0..size, regularisation);
        if !factor_band(
            &mut matrix.panels_mut(),
            &diagonal,
            &mut reciprocals,
            regularisation,
            context,
        )? {
            return Ok(None);
        }
        let damping = if let Regularisation::Damping(share) = regularisation { share } else { 0.0 };
        let mut is_accurate = true;
        for (row, reciprocal) in reciprocals.as_flattened_mut()[..size].iter_mut().enumerate() {
            let root = *matrix.diagonal_entry(row);
            is_accurate &=
                *reciprocal != 0.0 && root * root > (DOUBTFUL + 10.0 * damping) * diagonal[row];
            *reciprocal = root.recip();
        }
        Ok(Some(Self { lower: matrix, reciprocals, is_accurate, file: None }))
    }

    /// Removed variables count too.
    pub fn size(&self) -> usize {
        self.lower.size
    }

    /// Adds a last variable, from its entries in the earlier columns and on the diagonal. Its
    /// pivot is raised to `floor`.
    pub fn push(&mut self, mut entries: Vec<f64>, diagonal: f64, floor: f64) {
        let row = self.size();
        self.forward(&mut entries);
        entries.push((diagonal - inner(&entries, &entries)).max(floor).sqrt());
        if row.is_multiple_of(SIDE) {
            let mut values = self.lower.values.to_vec();
            values.resize(panel_start(row / SIDE + 1) * SIDE, 0.0);
            self.lower.values = values.into();
            self.reciprocals.push([0.0; SIDE]);
        }
        let places = self.lower.values[row_start(row)..].iter_mut().step_by(SIDE);
        places.zip(&entries).for_each(|(place, &entry)| *place = entry);
        self.reciprocals.as_flattened_mut()[row] = entries[row].recip();
        self.lower.size += 1;
    }

    /// Holds a variable at zero in every later solve. The others keep their places.
    pub fn remove(&mut self, variable: usize) {
        let reciprocals = &mut self.reciprocals.as_flattened_mut()[..self.lower.size];
        if std::mem::take(&mut reciprocals[variable]) != 0.0 {
            rotate_out(&mut self.lower.panels_mut(), reciprocals, variable);
        }
    }
}

/// Raises the diagonal in the panels of some rows, and returns it.
pub(super) fn regularise(
    panels: &mut [&mut [Slice]],
    rows: Range<usize>,
    regularisation: Regularisation,
) -> Vec<f64> {
    let (shift, damping) = match regularisation {
        Regularisation::Shift { shift, .. } => (shift, 0.0),
        Regularisation::Damping(share) => (0.0, share),
    };
    let raised = |(at, row): (usize, usize)| {
        let entry = &mut panels[at / SIDE][row][at % SIDE];
        *entry = *entry * (1.0 + damping) + shift;
        *entry
    };
    rows.enumerate().map(raised).collect()
}

/// Factors consecutive panels, which hold L already in the columns before their own rows.
/// Returns false if the matrix is not definite, or if the time ran out.
pub(super) fn factor_band(
    panels: &mut [&mut [Slice]],
    diagonal: &[f64],
    reciprocals: &mut [Slice],
    regularisation: Regularisation,
    context: Context,
) -> Result<bool> {
    let (count, mut meter, quiet) = (panels.len(), context.meter(), context.part(0.0));
    for step in pieces(0..count, STEP) {
        let first = panels[step.start].len() - SIDE;
        if first > 0 {
            if context.out_of_time() {
                return Ok(false);
            }
            eliminate(&mut panels[step.start..], None, 0..first, step.len(), quiet)?;
        }
        let (own, below) = panels[step.start..].split_at_mut(step.len());
        let (mut factored, reciprocals) = (Vec::new(), &mut reciprocals[step.clone()]);
        for (panel, diagonal) in own.iter_mut().zip(diagonal[step.start * SIDE..].chunks(SIDE)) {
            substitute(panel, diagonal.len(), &factored, reciprocals, first);
            let (solved, block) = panel[first..].split_at_mut(factored.len() * SIDE);
            let block = &mut block[..diagonal.len()];
            add_products(block, (diagonal.len(), true), -1.0, solved, &[solved], 0);
            let Some(found) = factor_block(block, diagonal, regularisation) else {
                return Ok(false);
            };
            reciprocals[factored.len()] = found;
            factored.push(&**panel);
        }
        quiet.for_each(below.iter_mut(), |panel, _| {
            substitute(panel, SIDE, &factored, reciprocals, first);
            Ok(())
        })?;
        let done = step.end as f64 / count as f64;
        meter.reach(done * done * (3.0 - 2.0 * done));
    }
    Ok(true)
}

/// Subtracts what `columns` contribute from the `count` blocks after them, in each of `panels`.
/// `factored` are L's panels for those blocks, by default the first of `panels`.
pub(super) fn eliminate(
    panels: &mut [&mut [Slice]],
    factored: Option<&[&[Slice]]>,
    columns: Range<usize>,
    count: usize,
    context: Context,
) -> Result<()> {
    let (earlier, mut blocks): (Vec<&[Slice]>, Vec<&mut [Slice]>) = panels
        .iter_mut()
        .map(|panel| panel.split_at_mut(columns.end))
        .map(|(earlier, blocks)| (&*earlier, blocks))
        .unzip();
    let others = factored.unwrap_or_else(|| &earlier[..count]);
    context.for_each(blocks.chunks_mut(GROUP).zip(earlier.chunks(GROUP)), |(blocks, own), _| {
        for span in pieces(columns.clone(), DEPTH) {
            for (blocks, own) in blocks.iter_mut().zip(own) {
                add_products(blocks, (SIDE, false), -1.0, &own[span.clone()], others, span.start);
            }
        }
        Ok(())
    })
}

dispatch! {
    /// Multiplies `height` rows of a panel, from the column `first` on, by L⁻ᵀ. The triangle L lies
    /// in `factored` from that same column on.
    pub(super) fn substitute<S>(
        panel: &mut [Slice],
        height: usize,
        factored: &[&[Slice]],
        reciprocals: &[Slice],
        first: usize,
    ) {
        for (number, (other, reciprocals)) in factored.iter().zip(reciprocals).enumerate() {
            let (solved, block) = panel[first..][..(number + 1) * SIDE].split_at_mut(number * SIDE);
            if number > 0 {
                add_products(block, (height, false), -1.0, solved, &[other], first);
            }
            for (column, factors) in other[first + solved.len()..][..SIDE].iter().enumerate() {
                eliminate_column::<S>(block, column, reciprocals[column], Some(factors));
            }
        }
    }
}

/// Scales a block's column, and subtracts it from the later ones, times `factors` or itself.
#[inline(always)]
fn eliminate_column<S: Simd>(
    block: &mut [Slice],
    column: usize,
    scale: f64,
    factors: Option<&Slice>,
) {
    let mut slice = block[column];
    for value in &mut slice {
        *value *= scale;
    }
    block[column] = slice;
    for (later, factor) in block.iter_mut().zip(factors.unwrap_or(&slice)).skip(column + 1) {
        add_scaled::<S, f64>(later, -factor, &slice);
    }
}

dispatch! {
    /// Factors a block on the diagonal, whose entries there were at first `diagonal`. Returns what
    /// each of its columns is scaled by.
    fn factor_block<S>(
        block: &mut [Slice],
        diagonal: &[f64],
        regularisation: Regularisation,
    ) -> Option<Slice> {
        let mut scales = [0.0; SIDE];
        for (column, &entry) in diagonal.iter().enumerate() {
            let pivot = block[column][column];
            let floor = match regularisation {
                Regularisation::Shift { least_pivot, .. } => least_pivot * entry.abs(),
                Regularisation::Damping(share) => 0.25 * share * entry.abs(),
            };
            if pivot > floor && pivot.is_finite() {
                scales[column] = pivot.sqrt().recip();
                eliminate_column::<S>(block, column, scales[column], None);
            } else if let Regularisation::Damping(_) = regularisation {
                // Nothing but rounding is left of this column, and dividing by it would spread that.
                block[column] = [0.0; SIDE];
                block[column][column] = if entry > 0.0 { (DOUBTFUL * entry).sqrt() } else { 1.0 };
            } else {
                return None;
            }
        }
        Some(scales)
    }
}

dispatch! {
    /// Folds the column of a removed variable into the later ones, by Givens rotations.
    fn rotate_out<S>(panels: &mut [&mut [Slice]], reciprocals: &mut [f64], removed: usize) {
        let mut rotations = Vec::with_capacity(reciprocals.len() - removed);
        for panel in &mut panels[removed / SIDE..] {
            let mut spare = panel[removed];
            for (slice, &rotation) in panel[removed + 1..].iter_mut().zip(&rotations) {
                spare = rotated(slice, spare, rotation);
            }
            for column in removed + 1 + rotations.len()..panel.len().min(reciprocals.len()) {
                let (pivot, excess) = (panel[column][column % SIDE], { spare }[column % SIDE]);
                let mut rotation = (1.0, 0.0);
                if reciprocals[column] != 0.0 {
                    reciprocals[column] = (pivot * pivot + excess * excess).sqrt().recip();
                    rotation = (pivot * reciprocals[column], excess * reciprocals[column]);
                }
                spare = rotated(&mut panel[column], spare, rotation);
                rotations.push(rotation);
            }
        }
    }
}

/// Rotates two columns. Returns the second.
#[inline(always)]
fn rotated(slice: &mut Slice, mut spare: Slice, (cosine, sine): (f64, f64)) -> Slice {
    for (a, b) in slice.iter_mut().zip(&mut spare) {
        (*a, *b) = (cosine * *a + sine * *b, cosine * *b - sine * *a);
    }
    spare
}
