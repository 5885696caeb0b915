//! Adds eight rows of values to several sums at once, with any exponential on the way. A sum takes
//! its terms in order and in f64, as in `add_rows`, so the grouping changes no bit.

use super::Term;
use crate::dispatch;
use crate::simd::{Lanes, Real, Simd, exp2_each, prefetch};

/// The rows that are read side by side.
pub const LINES: usize = 8;

/// An output, and its factor for each row of a group.
pub type Factors = (usize, [f64; LINES]);

/// For each group of [`LINES`] rows, the outputs that have a term there.
pub struct Groups {
    factors: Vec<Factors>,
    starts: Vec<usize>,
}

impl Groups {
    /// From each output's terms, in the order of their rows, which are below `count`.
    pub fn new(outputs: &[Vec<Term>], count: usize) -> Self {
        let mut rests: Vec<_> = outputs.iter().map(|terms| terms.iter().peekable()).collect();
        let (mut factors, mut starts) = (Vec::new(), vec![0]);
        for first in (0..count).step_by(LINES) {
            for (output, rest) in rests.iter_mut().enumerate() {
                let mut own = [0.0; LINES];
                while let Some(term) = rest.next_if(|term| (term.0 as usize) < first + LINES) {
                    own[term.0 as usize - first] = term.1;
                }
                factors.extend((own != [0.0; LINES]).then_some((output, own)));
            }
            starts.push(factors.len());
        }
        Self { factors, starts }
    }

    pub fn factors(&self, group: usize) -> &[Factors] {
        &self.factors[self.starts[group]..self.starts[group + 1]]
    }

    /// Adds the groups from the one numbered `first` on to `outs`, from the column `at` on. `rows`
    /// has their values, which are equally many and count as 2^(`scale` · value) if that is given.
    pub fn add<T: Real>(
        &self,
        (first, rows): (usize, &[&[T]]),
        scale: Option<f64>,
        (outs, at): (&mut [&mut [f64]], usize),
    ) {
        add_groups(self, first, rows, scale, outs, at);
    }
}

/// One register of each line, added to the outputs at `at`.
#[inline(always)]
fn add_registers<S: Simd, T: Real, const DECAYS: bool>(
    mut values: [T::Vector<S>; LINES],
    scale: T::Vector<S>,
    factors: &[Factors],
    (outs, at): (&mut [&mut [f64]], usize),
) {
    if DECAYS {
        for value in &mut values {
            *value = *value * scale;
        }
        values = exp2_each(values);
    }
    let (lanes, mut wide) = (S::F64::LANES, [[S::F64::zero(); 2]; LINES]);
    for (wide, &value) in wide.iter_mut().zip(&values) {
        *wide = T::widened::<S>(value);
    }
    for (output, own) in factors {
        let out = &mut outs[*output][at..][..T::Vector::<S>::LANES];
        for (half, out) in out.chunks_exact_mut(lanes).enumerate() {
            let mut sum = S::F64::load(out);
            for (wide, &factor) in wide.iter().zip(own) {
                sum = wide[half].mul_add(Lanes::splat(factor), sum);
            }
            sum.store(out);
        }
    }
}

#[inline(always)]
fn add_each<S: Simd, T: Real, const DECAYS: bool>(
    (groups, first): (&Groups, usize),
    rows: &[&[T]],
    scale: f64,
    (outs, start): (&mut [&mut [f64]], usize),
) {
    let (lanes, len, scale) = (T::Vector::<S>::LANES, rows[0].len(), Lanes::of(scale));
    let (whole, last) = (len / lanes * lanes, rows.len() - 1);
    for top in (0..rows.len()).step_by(LINES) {
        let factors = groups.factors(first + top / LINES);
        let (mut lines, mut coming) = ([rows[0]; LINES], [rows[0]; LINES]);
        for k in 0..LINES {
            lines[k] = &rows[last.min(top + k)][..len];
            coming[k] = &rows[last.min(top + LINES + k)][..len];
        }
        let mut values = [scale; LINES];
        for at in (0..whole).step_by(lanes) {
            for k in 0..LINES {
                values[k] = Lanes::load(&lines[k][at..]);
                prefetch(&coming[k][at..][..1]);
            }
            add_registers::<S, T, DECAYS>(values, scale, factors, (outs, start + at));
        }
        if whole < len {
            for (value, line) in values.iter_mut().zip(lines) {
                let mut padded = [T::ZERO; 16];
                padded[..len - whole].copy_from_slice(&line[whole..]);
                *value = Lanes::load(&padded);
            }
            for &(output, own) in factors {
                let (out, mut padded) = (&mut outs[output][start + whole..start + len], [0.0; 16]);
                padded[..out.len()].copy_from_slice(out);
                add_registers::<S, T, DECAYS>(values, scale, &[(0, own)], (&mut [&mut padded], 0));
                out.copy_from_slice(&padded[..out.len()]);
            }
        }
    }
}

dispatch! {
    fn add_groups<S, T: Real>(
        groups: &Groups,
        first: usize,
        rows: &[&[T]],
        scale: Option<f64>,
        outs: &mut [&mut [f64]],
        at: usize,
    ) {
        match scale {
            Some(scale) => add_each::<S, T, true>((groups, first), rows, scale, (outs, at)),
            None => add_each::<S, T, false>((groups, first), rows, 0.0, (outs, at)),
        }
    }
}
