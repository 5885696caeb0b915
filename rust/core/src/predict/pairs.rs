//! One against one. A support vector serves only the pairs of its own class, so it needs one weight
//! for each class. A pair's decision is the earlier class's sum against the later, plus the later's
//! against the earlier. Those are made and counted a square of classes at a time, in the cache.

use super::weights::{STRIP, TILE_ROWS, Weights, add_to_strip};
use crate::linalg::pieces;
use crate::memory::filled;
use crate::simd::{Real, all_finite, transpose};
use crate::storage::Matrix;
use crate::svm::votes::{add_votes, pairs, tally_len, write_tally};
use crate::{Context, Result, dispatch};
use std::ops::Range;

/// Up to this many classes, a weight for each pair costs no more.
const FEW_CLASSES: usize = 5;
/// Threads share a block's squares in at most so many tallies, which are then added in order.
const TALLIES: usize = 8;

pub struct Pairs {
    /// Where each class's support vectors lie among the inputs.
    groups: Vec<Range<usize>>,
}

/// A block's kernel values, the distance between their rows, and how many rows there are.
pub type Values<'a, T> = (&'a [T], usize, usize);

impl Pairs {
    /// With the weights, and the row of the coefficients that each input is. None unless the columns
    /// can be pairs of classes, where each row has the sign of one class throughout.
    pub fn of(
        coefficients: &Matrix,
        context: Context,
    ) -> Result<Option<(Self, Weights, Vec<u32>)>> {
        let (inputs, outputs) = (coefficients.len(), coefficients.width());
        let count = (2 * outputs).isqrt() + 1;
        if !coefficients.is_sparse() || count <= FEW_CLASSES || count * (count - 1) != 2 * outputs {
            return Ok(None);
        }
        let mut paired = filled([0; 2], outputs, "the pairs of classes")?;
        paired.iter_mut().zip(pairs(count)).for_each(|(out, it)| *out = [it.0 as u32, it.1 as u32]);
        let (mut classes, mut pace) = (Vec::new(), context.pace());
        for row in coefficients.rows() {
            let (mut own, mut agree) = (None, true);
            row.for_each(|pair, value| {
                let class = paired[pair][usize::from(value > 0.0)] as usize;
                agree &= value == 0.0 || *own.get_or_insert(class) == class;
            });
            if !agree {
                return Ok(None);
            }
            classes.push(own.unwrap_or(0));
            pace.count(row.values().len())?;
        }
        let mut order: Vec<u32> = (0..inputs as u32).collect();
        order.sort_by_key(|&row| classes[row as usize]);
        let mut weights = Weights::zeros(inputs, count)?;
        for (input, row) in order.iter().map(|&row| coefficients.row(row as usize)).enumerate() {
            row.for_each(|pair, value| {
                if value != 0.0 {
                    weights.set(input, paired[pair][usize::from(value < 0.0)] as usize, value);
                }
            });
            pace.count(row.values().len())?;
        }
        let start = |class| order.partition_point(|&row| classes[row as usize] < class);
        let groups = (0..count).map(|class| start(class)..start(class + 1)).collect();
        Ok(Some((Self { groups }, weights, order)))
    }

    /// Writes each row's score for each class, or else its decision for each pair. False if a
    /// decision is not finite.
    pub fn write<T: Real>(
        &self,
        machines: (&Weights, &[f64]),
        values: Values<T>,
        are_votes: bool,
        out: &mut [f64],
        context: Context,
    ) -> Result<bool> {
        let classes = self.groups.len();
        let bands: Vec<_> = pieces(0..classes, STRIP).collect();
        let squares = (0..bands.len()).flat_map(|a| (a..bands.len()).map(move |b| (a, b)));
        let add_share = |share: usize, shares: usize, out: &mut [f64], context: Context| {
            let (mut room, mut pace) = (Vec::new(), context.pace());
            for (a, b) in squares.clone().skip(share).step_by(shares) {
                let square = [&bands[a], &bands[b]];
                if !add_square(self, machines, values, (square, are_votes), &mut room, out) {
                    return Ok(false);
                }
                pace.count(values.2 * (STRIP * STRIP + machines.0.inputs / bands.len()))?;
            }
            Ok(true)
        };
        if !are_votes {
            return add_share(0, 1, out, context);
        }
        let (shares, length) = (bands.len().min(TALLIES), tally_len(classes));
        let tallies = context.map(shares, |share, context| {
            let mut tallies = vec![0.0; values.2 * length];
            Ok(add_share(share, shares, &mut tallies, context)?.then_some(tallies))
        })?;
        let total = tallies.into_iter().reduce(|total, more| {
            let mut total = total?;
            total.iter_mut().zip(more?).for_each(|(total, more)| *total += more);
            Some(total)
        });
        let Some(Some(total)) = total else { return Ok(false) };
        total
            .chunks(length)
            .zip(out.chunks_mut(classes))
            .for_each(|(it, out)| write_tally(it, out));
        Ok(true)
    }
}

dispatch! {
    /// Adds the pairs of a class from each of two bands to each row's tally, or writes their decisions.
    fn add_square<S, T: Real>(
        pairs: &Pairs,
        machines: (&Weights, &[f64]),
        values: Values<T>,
        square: ([&Range<usize>; 2], bool),
        room: &mut Vec<f64>,
        out: &mut [f64],
    ) -> bool {
        let ((weights, intercepts), (values, step, count)) = (machines, values);
        let (([earlier, later], are_votes), classes) = (square, pairs.groups.len());
        let (length, mut finite) = (out.len() / count, true);
        // A band's sums lie row by row, then class by class, against a strip of rivals.
        let area = classes.next_multiple_of(8).min(STRIP) * STRIP;
        let size = count.min(TILE_ROWS) * area;
        room.resize(2 * size + area, 0.0);
        let (forward, rest) = room.split_at_mut(size);
        let (backward, turned) = rest.split_at_mut(size);
        for rows in pieces(0..count, TILE_ROWS) {
            let sides = [(&mut *forward, earlier, later), (&mut *backward, later, earlier)];
            for (sums, own, rivals) in sides.into_iter().take(if earlier == later { 1 } else { 2 }) {
                sums.fill(0.0);
                for (at, inputs) in pairs.groups[own.clone()].iter().enumerate() {
                    let values = (&values[rows.start * step + inputs.start..], step, rows.len());
                    let sums = (&mut sums[at * STRIP..], area);
                    add_to_strip::<S, T>(weights, inputs.clone(), rivals.start, values, sums);
                }
            }
            for (at, out) in out[rows.start * length..rows.end * length].chunks_mut(length).enumerate() {
                let backward = &(if earlier == later { &*forward } else { &*backward })[at * area..];
                let shape = (later.len().next_multiple_of(8), earlier.len().next_multiple_of(8));
                transpose::<S, f64>((backward, STRIP), shape, (turned, STRIP));
                let sums = forward[at * area..].chunks(STRIP).zip(turned.chunks_mut(STRIP));
                for (class, (forward, decisions)) in earlier.clone().zip(sums) {
                    let first = later.start.max(class + 1);
                    let own = first - later.start..later.len();
                    let place = class * (2 * classes - class - 1) / 2 + first - class - 1;
                    let (decisions, terms) = (&mut decisions[own.clone()], forward[own].iter());
                    for (decision, (sum, intercept)) in decisions.iter_mut().zip(terms.zip(&intercepts[place..])) {
                        *decision += sum + intercept;
                    }
                    match are_votes {
                        true => add_votes::<S>(out, class, first, decisions),
                        false => out[place..][..decisions.len()].copy_from_slice(decisions),
                    }
                }
                finite &= all_finite(&turned[..earlier.len() * STRIP]);
            }
        }
        finite
    }
}
