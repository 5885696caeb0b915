//! Many weighted sums of the same kernel rows, as prediction needs: each value is computed once.

use super::sums::share_of_columns;
use super::{PANEL, Precision, Source, Term, add_rows, stride};
use crate::memory::require;
use crate::{Buffer, Context, Result};

/// Less work than this is done in f64 whatever error is allowed.
const QUICK_NANOSECONDS: f64 = 2e5;
/// A worker's sums stay below this many values, unless one panel of them is larger.
const SUMS_IN_HAND: usize = 1 << 17;

pub struct Combination {
    /// The left rows that have a coefficient.
    left: Vec<u32>,
    /// For each output, its coefficients by increasing position in `left`.
    outputs: Vec<Vec<Term>>,
}

/// The terms of one tile of left rows, and the stretch of them that each output takes.
#[derive(Default)]
struct Band {
    terms: Vec<Term>,
    ends: Vec<(usize, usize)>,
}

impl Combination {
    /// From each output's left rows and their coefficients.
    pub fn new(mut outputs: Vec<Vec<Term>>, context: Context) -> Result<Self> {
        let rows = outputs.iter().flatten().map(|term| term.0 as usize + 1).max().unwrap_or(0);
        let (mut positions, mut pace) = (vec![u32::MAX; rows], context.pace());
        for terms in &outputs {
            pace.count(terms.len())?;
            terms.iter().for_each(|term| positions[term.0 as usize] = 0);
        }
        let left: Vec<u32> = (0..rows as u32).filter(|&row| positions[row as usize] == 0).collect();
        left.iter().zip(0..).for_each(|(&row, position)| positions[row as usize] = position);
        for terms in &mut outputs {
            pace.count(8 * terms.len())?;
            terms.iter_mut().for_each(|term| term.0 = positions[term.0 as usize]);
            terms.sort_by_key(|term| term.0);
        }
        Ok(Self { left, outputs })
    }

    /// Calls `finish` with each position in `right`, that row's sums, and its equal share of `out`.
    /// Values are f32 where that keeps the sums within `error`, by bound or by a measured sample.
    pub fn reduce(
        &self,
        source: &dyn Source,
        right: &[u32],
        error: f64,
        out: &mut [f64],
        finish: Finish,
        context: Context,
    ) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        let terms: usize = self.outputs.iter().map(Vec::len).sum();
        let work =
            (source.cost() * self.left.len() as f64 + 0.05 * terms as f64) * right.len() as f64;
        let context = context.sized_for(work);
        if work > QUICK_NANOSECONDS
            && self.is_fast_enough(source, right, error, context.part(0.0))?
        {
            return self.reduce_in::<f32>(source, right, out, finish, context);
        }
        self.reduce_in::<f64>(source, right, out, finish, context)
    }

    fn is_fast_enough(
        &self,
        source: &dyn Source,
        right: &[u32],
        error: f64,
        context: Context,
    ) -> Result<bool> {
        let largest_total = |size: fn(f64) -> f64| {
            let totals = self.outputs.iter().map(|terms| terms.iter().map(|t| size(t.1)).sum());
            totals.fold(0.0, f64::max)
        };
        let of_one_value = source.bounds().error();
        if of_one_value * largest_total(f64::abs) <= error {
            return Ok(true);
        }
        let if_independent = of_one_value * largest_total(|factor| factor * factor).sqrt();
        let is_plausible = if_independent <= 100.0 * error;
        if !is_plausible || right.len() < 4 * PANEL {
            return Ok(false);
        }
        let sample: Vec<u32> = (0..PANEL).map(|at| right[at * right.len() / PANEL]).collect();
        let mut exact = Buffer::zeroed(PANEL * self.outputs.len())?;
        let mut fast = Buffer::zeroed(exact.len())?;
        self.reduce_in::<f64>(source, &sample, &mut exact, UNCHANGED, context)?;
        self.reduce_in::<f32>(source, &sample, &mut fast, UNCHANGED, context)?;
        Ok(exact.iter().zip(fast.iter()).all(|(a, b)| (a - b).abs() <= error / 4.0))
    }

    fn bands(&self, height: usize, context: Context) -> Result<Vec<Band>> {
        let terms: usize = self.outputs.iter().map(Vec::len).sum();
        require(2 * terms * size_of::<Term>(), "the coefficients of a prediction")?;
        let mut pace = context.pace();
        let mut bands: Vec<Band> = self.left.chunks(height).map(|_| Band::default()).collect();
        for (output, terms) in self.outputs.iter().enumerate() {
            for run in terms.chunk_by(|a, b| a.0 as usize / height == b.0 as usize / height) {
                let band = &mut bands[run[0].0 as usize / height];
                band.terms.extend(run.iter().map(|&(row, factor)| (row % height as u32, factor)));
                band.ends.push((output, band.terms.len()));
            }
            pace.count(terms.len())?;
        }
        Ok(bands)
    }

    fn reduce_in<T: Precision>(
        &self,
        source: &dyn Source,
        right: &[u32],
        out: &mut [f64],
        finish: Finish,
        context: Context,
    ) -> Result<()> {
        let (outputs, per_row) = (self.outputs.len(), out.len() / right.len());
        let columns = T::columns(source, right, context.part(0.0))?;
        let (height, width) = columns.tile_shape();
        let in_hand = (SUMS_IN_HAND / outputs.max(1) / PANEL).max(1) * PANEL;
        let width = share_of_columns(right.len(), width.min(in_hand), context.threads());
        let bands = self.bands(height, context)?;
        context.for_each(out.chunks_mut(width * per_row).enumerate(), |(number, out), context| {
            let count = out.len() / per_row;
            let span = number * width..number * width + count;
            let stride = stride(&span);
            let mut tile = Buffer::<T>::zeroed(height.min(self.left.len()) * stride)?;
            let mut sums = Buffer::zeroed(outputs * count)?;
            let mut pace = context.pace();
            for (left, band) in self.left.chunks(height).zip(&bands) {
                columns.fill(left, span.clone(), &mut tile, context)?;
                let mut start = 0;
                for &(output, end) in &band.ends {
                    let sums = &mut sums[output * count..][..count];
                    add_rows(sums, &band.terms[start..end], &tile, stride);
                    pace.count((end - start) * count / 16)?;
                    start = end;
                }
                pace.count(left.len() * count)?;
            }
            let (sums, mut row) = (&sums[..], vec![0.0; outputs]);
            for (at, out) in out.chunks_mut(per_row).enumerate() {
                row.iter_mut().zip(sums.chunks(count)).for_each(|(sum, sums)| *sum = sums[at]);
                finish(span.start + at, &mut row, out);
                pace.count(outputs)?;
            }
            context.advance(1.0);
            Ok(())
        })
    }
}

/// Given a row's position, its sums, and its share of the output.
pub type Finish<'a> = &'a (dyn Fn(usize, &mut [f64], &mut [f64]) + Sync);

/// Gives the sums as they are, a row of outputs for each right row.
pub const UNCHANGED: Finish = &|_, sums, out| out.copy_from_slice(sums);
