//! How much of βᵀKβ each feature accounts for (Guyon, Weston, Barnhill and Vapnik, 2002).

use super::columns::ensure_room_for_columns;
use crate::simd::{Lanes, Simd, exp, power};
use crate::storage::{Matrix, Row};
use crate::{Context, Result, dispatch, ensure};

const MOST_BLOCKS: usize = 32;
const TALLY_NUMBERS: usize = 1 << 22;
const WIDEST_VECTOR: usize = 8;

/// A kernel that is a function of a sum with one term for each feature.
#[derive(Clone, Copy)]
pub enum Additive {
    Gaussian { gamma: f64 },
    Laplacian { gamma: f64 },
    Polynomial { gamma: f64, offset: f64, degree: u32 },
    Sigmoid { gamma: f64, offset: f64 },
}

/// For each feature, βᵀKβ minus the same with that feature left out of K.
pub fn influence(
    support: &Matrix,
    coefficients: &[f64],
    kernel: Additive,
    context: Context,
) -> Result<Vec<f64>> {
    let (rows, width) = (support.len(), support.width());
    ensure!(coefficients.len() == rows, "{} coefficients, {rows} rows", coefficients.len());
    ensure_room_for_columns(support, context)?;
    let blocks = (TALLY_NUMBERS / width.max(1)).min(rows / 8).clamp(1, MOST_BLOCKS);
    let context = context.sized_for((rows * support.entries()) as f64);
    let tallies = context.map(blocks, |block, context| {
        let (mut tally, mut pair) = (vec![0.0; width], Pair::default());
        for first in (block..rows).step_by(blocks) {
            context.check()?;
            add_pairs(support, coefficients, first, kernel, &mut pair, &mut tally);
        }
        Ok(tally)
    })?;
    let total: Vec<f64> = (0..width).map(|j| tallies.iter().map(|tally| tally[j]).sum()).collect();
    ensure!(total.iter().all(|x| x.is_finite()), "kernel overflow while ranking features");
    Ok(total)
}

/// Two rows' terms, and for sparse rows the columns that they belong to.
#[derive(Default)]
struct Pair {
    terms: Vec<f64>,
    columns: Vec<u32>,
}

impl Pair {
    #[inline(always)]
    fn fill(&mut self, a: Row, b: Row, term: impl Fn(f64, f64) -> f64) {
        self.terms.clear();
        self.columns.clear();
        let (Row::Sparse(at, a), Row::Sparse(bt, b)) = (a, b) else {
            self.terms.resize(a.values().len(), 0.0);
            for (out, (&a, &b)) in self.terms.iter_mut().zip(a.values().iter().zip(b.values())) {
                *out = term(a, b);
            }
            return;
        };
        let (mut i, mut j) = (0, 0);
        while i < at.len() || j < bt.len() {
            let (left, right) = (*at.get(i).unwrap_or(&u32::MAX), *bt.get(j).unwrap_or(&u32::MAX));
            let x = if left <= right { a[i] } else { 0.0 };
            let y = if right <= left { b[j] } else { 0.0 };
            self.terms.push(term(x, y));
            self.columns.push(left.min(right));
            (i, j) = (i + usize::from(left <= right), j + usize::from(right <= left));
        }
    }
}

/// Replaces each term by the kernel's value without it. The slice holds whole vectors.
#[inline(always)]
fn leave_each_out<S: Simd>(kernel: Additive, terms: &mut [f64]) {
    let lanes = S::F64::LANES;
    let mut sums = S::F64::zero();
    for terms in terms.chunks_exact(lanes) {
        sums = sums + S::F64::load(terms);
    }
    let sum = S::F64::splat(sums.sum());
    for terms in terms.chunks_exact_mut(lanes) {
        let rest = sum - S::F64::load(terms);
        match kernel {
            Additive::Gaussian { gamma } | Additive::Laplacian { gamma } => {
                exp(rest * S::F64::of(-gamma)).store(terms);
            }
            Additive::Polynomial { gamma, offset, degree } => {
                let base = rest.mul_add(S::F64::of(gamma), S::F64::of(offset));
                power(base, degree).store(terms);
            }
            Additive::Sigmoid { gamma, offset } => {
                rest.store(terms);
                terms.iter_mut().for_each(|x| *x = (gamma * *x + offset).tanh());
            }
        }
    }
}

dispatch! {
    /// Adds what row `first` contributes with itself and with each earlier row.
    fn add_pairs<S>(
        support: &Matrix,
        coefficients: &[f64],
        first: usize,
        kernel: Additive,
        pair: &mut Pair,
        tally: &mut [f64],
    ) {
        for second in 0..=first {
            let (a, b) = (support.row(first), support.row(second));
            match kernel {
                Additive::Gaussian { .. } => pair.fill(a, b, |a, b| (a - b) * (a - b)),
                Additive::Laplacian { .. } => pair.fill(a, b, |a, b| (a - b).abs()),
                _ => pair.fill(a, b, |a, b| a * b),
            }
            // Leaving out a term of zero gives the whole kernel's value.
            let count = pair.terms.len();
            pair.terms.resize((count + 1).next_multiple_of(WIDEST_VECTOR), 0.0);
            leave_each_out::<S>(kernel, &mut pair.terms);
            let whole = pair.terms[count];
            let both_ways = if first == second { 1.0 } else { 2.0 };
            let factor = both_ways * coefficients[first] * coefficients[second];
            if support.is_sparse() {
                for (&column, without) in pair.columns.iter().zip(&pair.terms) {
                    tally[column as usize] += factor * (whole - without);
                }
            } else {
                for (tally, without) in tally.iter_mut().zip(&pair.terms) {
                    *tally += factor * (whole - without);
                }
            }
        }
    }
}
