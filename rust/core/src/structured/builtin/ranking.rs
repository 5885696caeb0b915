//! The order of a query's rows, with the number of swapped pairs as loss (Joachims, 2002 and 2006).
//!
//! A truth is each row's relevance and weight. An output is each row's score, and stands for
//! swapping every pair that those scores do not separate by a margin of 1. Pairs are counted in
//! n log n time, never listed.

use super::{Structure, ensure_runs};
use crate::structured::{Entry, Form, padded};
use crate::{Context, Result, ensure};

pub struct Ranking;

/// Sums of weights below a rank (Fenwick, 1994).
struct Sums(Vec<f64>);

impl Sums {
    fn add(&mut self, rank: usize, weight: f64) {
        let mut at = rank + 1;
        while at <= self.0.len() {
            self.0[at - 1] += weight;
            at += at & at.wrapping_neg();
        }
    }

    fn below(&self, mut rank: usize) -> f64 {
        let mut sum = 0.0;
        while rank > 0 {
            sum += self.0[rank - 1];
            rank &= rank - 1;
        }
        sum
    }
}

fn rising(values: &[f64], step: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..values.len() / step).collect();
    order.sort_by(|&a, &b| values[a * step].total_cmp(&values[b * step]));
    order
}

/// Replaces relevances by their ranks, from 0 and without gaps.
fn rank(truth: &mut [f64]) {
    let (mut rank, mut last) = (-1.0, f64::NAN);
    for row in rising(truth, 2) {
        rank += f64::from(truth[2 * row] != last);
        last = std::mem::replace(&mut truth[2 * row], rank);
    }
}

/// Visits each row with the weight of its pairs with less relevant rows that it leads by less than
/// `margin`. `order` is by falling score. With `sign` −1 and `order` reversed, it is the pairs with
/// more relevant rows that lead it by less.
fn close_pairs(
    truth: &[f64],
    scores: &[f64],
    order: &[usize],
    (sign, margin): (f64, f64),
    mut visit: impl FnMut(usize, f64),
) {
    let highest = truth.iter().step_by(2).fold(0.0, |highest: f64, &rank| highest.max(rank));
    let rank = |row: usize| if sign > 0.0 { truth[2 * row] } else { highest - truth[2 * row] };
    let (mut sums, mut others) = (Sums(vec![0.0; highest as usize]), order.iter().peekable());
    for &row in order {
        let is_close = |other: &&usize| sign * (scores[row] - scores[**other]) < margin;
        while let Some(&other) = others.next_if(is_close) {
            sums.add(rank(other) as usize, truth[2 * other + 1]);
        }
        visit(row, truth[2 * row + 1] * sums.below(rank(row) as usize));
    }
}

/// For each query, the weight of the pairs that `scores` put in the wrong order. A tie counts half.
pub fn swapped_pairs(mut truths: Vec<f64>, scores: &[f64], starts: &[usize]) -> Result<Vec<f64>> {
    ensure_runs(starts, scores.len())?;
    ensure!(truths.len() == 2 * scores.len(), "each score needs a relevance and a weight");
    let count = |run: &[usize]| {
        let (truth, scores) = (&mut truths[2 * run[0]..2 * run[1]], &scores[run[0]..run[1]]);
        rank(truth);
        let (mut order, mut total) = (rising(scores, 1), 0.0);
        order.reverse();
        for margin in [0.0, f64::from_bits(1)] {
            close_pairs(truth, scores, &order, (1.0, margin), |_, weight| total += 0.5 * weight);
        }
        total
    };
    Ok(starts.windows(2).map(count).collect())
}

impl Structure for Ranking {
    fn ids(&self) -> usize {
        1
    }

    fn widths(&self) -> (usize, usize) {
        (2, 1)
    }

    fn prepare(&self, truth: &mut [f64], form: Form) -> Result<()> {
        ensure!(form.is_additive(), "Ranking takes only margin rescaling with l1 slacks");
        rank(truth);
        Ok(())
    }

    fn accepts(&self, truth: &[f64], output: &[f64]) -> bool {
        truth.len() == 2 * output.len() && output.iter().all(|score| score.is_finite())
    }

    fn row_cost(&self) -> f64 {
        60.0
    }

    fn most_violated(
        &self,
        scores: &mut [f64],
        _: &[f64],
        _: &[f64],
        _: Form,
        _: Context,
    ) -> Result<Vec<f64>> {
        Ok(scores.iter().step_by(padded(1)).copied().collect())
    }

    fn difference(&self, first: usize, truth: &[f64], scores: &[f64], out: &mut Vec<Entry>) -> f64 {
        let (mut order, mut loss) = (rising(scores, 1), 0.0);
        out.extend((first..first + scores.len()).map(|row| Entry::term(row, 0, 0.0)));
        close_pairs(truth, scores, &order, (-1.0, 1.0), |row, weight| out[row].factor -= weight);
        order.reverse();
        close_pairs(truth, scores, &order, (1.0, 1.0), |row, weight| {
            out[row].factor += weight;
            loss += weight;
        });
        loss
    }

    fn predict(&self, scores: &mut [f64], _: &[f64], out: &mut [f64], _: Context) -> Result<()> {
        out.iter_mut().zip(scores.iter().step_by(padded(1))).for_each(|(out, &score)| *out = score);
        Ok(())
    }
}
