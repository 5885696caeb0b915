//! Many weighted sums of the same kernel rows: each value is computed, or read, once for all.

use super::lines::{Groups, LINES};
use super::source::{Run, Shortcut, runs_in};
use super::{Columns, PANEL, Term, stride};
use crate::simd::Real;
use crate::{Buffer, Context, Result};
use std::ops::Range;

/// The columns that a worker takes at a time, where no tile is in between.
const UNTILED_WIDTH: usize = 16 * PANEL;
/// The rows that are read in place between two checkpoints.
const ROWS_AT_A_TIME: usize = 128 * LINES;

pub struct Combination {
    /// The left rows that have a coefficient.
    pub left: Vec<u32>,
    /// For each output, its coefficients by increasing position in `left`.
    pub(super) outputs: Vec<Vec<Term>>,
}

impl Combination {
    /// From each output's left rows and their coefficients. The rows are summed in the order of
    /// their places in `layout`, or else of their numbers.
    pub fn new(
        mut outputs: Vec<Vec<Term>>,
        layout: Option<&[u32]>,
        context: Context,
    ) -> Result<Self> {
        if let ([terms], None) = (&mut outputs[..], layout)
            && terms.is_sorted_by(|a, b| a.0 < b.0)
        {
            let left =
                terms.iter_mut().zip(0..).map(|(term, at)| std::mem::replace(&mut term.0, at));
            return Ok(Self { left: left.collect(), outputs });
        }
        let rows = outputs.iter().flatten().map(|term| term.0 as usize + 1).max().unwrap_or(0);
        let (mut positions, mut left, mut pace) = (vec![0; rows], Vec::new(), context.pace());
        for terms in &outputs {
            pace.count(terms.len())?;
            for &(row, _) in terms {
                if std::mem::replace(&mut positions[row as usize], 1) == 0 {
                    left.push(row);
                }
            }
        }
        left.sort_by_key(|&row| layout.map_or(row, |places| places[row as usize]));
        left.iter().zip(0..).for_each(|(&row, position)| positions[row as usize] = position);
        for terms in &mut outputs {
            pace.count(8 * terms.len())?;
            terms.iter_mut().for_each(|term| term.0 = positions[term.0 as usize]);
            terms.sort_by_key(|term| term.0);
        }
        Ok(Self { left, outputs })
    }

    /// Takes the left rows as positions among `rows`, and puts those in their place.
    pub fn among(mut self, rows: &[u32]) -> Self {
        self.left.iter_mut().for_each(|at| *at = rows[*at as usize]);
        self
    }

    pub(super) fn term_count(&self) -> usize {
        self.outputs.iter().map(Vec::len).sum()
    }

    /// Nominal nanoseconds for each column, where a value takes `cost`.
    pub fn work(&self, cost: f64) -> f64 {
        cost * self.left.len() as f64 + 0.02 * self.term_count() as f64
    }

    /// Adds each output's sums, one for each of the columns, to its place in `outs`.
    pub fn add_to<T: Real>(
        &self,
        columns: &Columns<T>,
        outs: Vec<&mut [f64]>,
        context: Context,
    ) -> Result<()> {
        match (&columns.shortcut, columns.scale, &self.outputs[..]) {
            (Some(Shortcut::Fused(add)), Some(scale), [terms]) => {
                let rows = terms.iter().map(|&(at, factor)| (self.left[at as usize], factor));
                let terms: Vec<Term> = rows.collect();
                in_stripes(outs, UNTILED_WIDTH, context, |span, outs, context| {
                    add(scale, &terms, span.start, outs[0], context)
                })
            }
            (Some(Shortcut::InPlace { values, stride, places, runs }), scale, _) => {
                let row = |&at: &u32| &values[places[at as usize] as usize * stride..];
                let rows: Vec<_> = self.left.iter().map(row).collect();
                add_in_place(&self.groups(), (0, &rows), (runs, scale), outs, context)
            }
            _ => self.add_tiles(columns, outs, context),
        }
    }

    pub fn groups(&self) -> Groups {
        Groups::new(&self.outputs, self.left.len())
    }

    fn add_tiles<T: Real>(
        &self,
        columns: &Columns<T>,
        outs: Vec<&mut [f64]>,
        context: Context,
    ) -> Result<()> {
        let ((height, width), groups) = (columns.tile_shape(), self.groups());
        let band = height.next_multiple_of(LINES);
        in_stripes(outs, width, context, |span, outs, context| {
            let (stride, mut pace) = (stride(&span), context.pace());
            let mut tile = Buffer::<T>::zeroed(band.min(self.left.len()) * stride)?;
            for (number, left) in self.left.chunks(band).enumerate() {
                for (left, out) in left.chunks(height).zip(tile.chunks_mut(height * stride)) {
                    (columns.fill)(left, span.clone(), &mut out[..left.len() * stride], context)?;
                }
                let rows = tile.chunks(stride).take(left.len()).map(|row| &row[..span.len()]);
                let first = number * band / LINES;
                groups.add((first, &rows.collect::<Vec<_>>()), columns.scale, (outs, 0));
                pace.count(left.len() * span.len())?;
            }
            Ok(())
        })
    }
}

/// Adds `rows`, which are those of the groups from `first` on, to `outs`. The columns lie in them
/// as `runs` tells.
pub fn add_in_place<T: Real>(
    groups: &Groups,
    (first, rows): (usize, &[&[T]]),
    (runs, scale): (&[Run], Option<f64>),
    outs: Vec<&mut [f64]>,
    context: Context,
) -> Result<()> {
    in_stripes(outs, UNTILED_WIDTH, context, |span, outs, context| {
        for (run, place) in runs_in(runs, span.clone()) {
            for (rows, first) in
                rows.chunks(ROWS_AT_A_TIME).zip((first..).step_by(ROWS_AT_A_TIME / LINES))
            {
                let rows: Vec<_> = rows.iter().map(|row| &row[place..][..run.len()]).collect();
                groups.add((first, &rows), scale, (outs, run.start - span.start));
                context.check()?;
            }
        }
        Ok(())
    })
}

/// The columns that a worker takes at a time: at most `width`, and few enough to share out evenly.
pub(super) fn share_of_columns(count: usize, width: usize, threads: usize) -> usize {
    let pieces = if threads == 1 { 1 } else { 2 * threads };
    count.div_ceil(pieces).max(1).next_multiple_of(PANEL).min(width)
}

/// Shares out the columns of `outs`, which are equally long, in stripes of at most `width`.
fn in_stripes(
    outs: Vec<&mut [f64]>,
    width: usize,
    context: Context,
    work: impl Fn(Range<usize>, &mut [&mut [f64]], Context) -> Result<()> + Sync,
) -> Result<()> {
    let count = outs.first().map_or(0, |out| out.len());
    let (mut spans, mut start) = (Vec::new(), 0);
    while start < count {
        // They narrow towards the end, so that the workers finish together.
        let end = count.min(start + share_of_columns(count - start, width, context.threads()));
        spans.push(std::mem::replace(&mut start, end)..end);
    }
    let mut rest = outs;
    let stripes = spans.into_iter().map(|span| {
        let outs: Vec<_> =
            rest.iter_mut().filter_map(|it| it.split_off_mut(..span.len())).collect();
        (span, outs)
    });
    context.for_each(stripes, |(span, mut outs), context| work(span, &mut outs, context))
}
