//! A set of labels for each row, under the Hamming loss. A truth or a prediction is a 0 or 1 for
//! each label; an output lists the labels that it has, in order.

use super::{Structure, are_labels};
use crate::structured::block::{argmax, triangle};
use crate::structured::{Entry, Form};
use crate::{Context, Result, ensure};

const MOST_PAIRED_LABELS: usize = 20;

pub struct MultiLabel {
    labels: usize,
    /// Whether each pair of labels has a weight for occurring together.
    pairs: bool,
}

/// The place of the pair of `later` with label 0. The labels up to it follow.
fn first_pair(later: usize) -> usize {
    triangle(later) - later
}

impl MultiLabel {
    pub fn new(labels: usize, pairs: bool) -> Result<Self> {
        ensure!(
            !pairs || labels <= MOST_PAIRED_LABELS,
            "MultiLabel: pairs=True tries every set of labels, so it takes at most \
             {MOST_PAIRED_LABELS}, got {labels}"
        );
        Ok(Self { labels, pairs })
    }

    /// The score of every set of labels, by its bits.
    fn all_scores(&self, scores: &[f64], direct: &[f64]) -> Vec<f64> {
        let mut totals = vec![0.0; 1 << self.labels];
        for (label, &score) in scores[..self.labels].iter().enumerate() {
            let (without, with) = totals[..2 << label].split_at_mut(1 << label);
            with[0] = score;
            for (other, pair) in direct[first_pair(label)..][..label].iter().enumerate() {
                let (low, high) = with.split_at_mut(1 << other);
                high.iter_mut().zip(low).for_each(|(high, low)| *high = *low + pair);
            }
            with.iter_mut().zip(without).for_each(|(with, without)| *with += *without);
        }
        totals
    }

    /// The labels to flip, by trying every set.
    fn paired_flips(&self, scores: &[f64], direct: &[f64], truth: &[f64], form: Form) -> Vec<bool> {
        let own = truth.iter().rev().fold(0, |bits, &has| bits << 1 | has as usize);
        let totals = self.all_scores(scores, direct);
        let mut best = vec![(f64::NEG_INFINITY, own); self.labels + 1];
        for (set, &total) in totals.iter().enumerate() {
            let best = &mut best[(set ^ own).count_ones() as usize];
            if total > best.0 {
                *best = (total, set);
            }
        }
        let violation = |loss: usize| form.violation(loss as f64, totals[own] - best[loss].0);
        let flips = own ^ best[argmax(&(0..=self.labels).map(violation).collect::<Vec<_>>())].1;
        (0..self.labels).map(|label| flips >> label & 1 == 1).collect()
    }

    /// The labels to flip. For any loss, the best are those that the truth leads by least.
    fn separate_flips(&self, scores: &[f64], truth: &[f64], form: Form) -> Vec<bool> {
        let lead = |label: usize| (2.0 * truth[label] - 1.0) * scores[label];
        if form.is_additive() {
            return (0..self.labels).map(|label| lead(label) < 1.0).collect();
        }
        let mut order: Vec<usize> = (0..self.labels).collect();
        order.sort_by(|&a, &b| lead(a).total_cmp(&lead(b)));
        let (mut violations, mut total) = (vec![0.0], 0.0);
        for &label in &order {
            total += lead(label);
            violations.push(form.violation(violations.len() as f64, total));
        }
        let mut flips = vec![false; self.labels];
        order[..argmax(&violations)].iter().for_each(|&label| flips[label] = true);
        flips
    }
}

impl Structure for MultiLabel {
    fn ids(&self) -> usize {
        self.labels
    }

    fn direct_count(&self) -> usize {
        if self.pairs { first_pair(self.labels) } else { 0 }
    }

    fn widths(&self) -> (usize, usize) {
        (self.labels, self.labels)
    }

    fn prepare(&self, truth: &mut [f64], _: Form) -> Result<()> {
        ensure!(truth.len() == self.labels && are_labels(truth, 2), "expected a 0 or 1 a label");
        Ok(())
    }

    fn accepts(&self, _: &[f64], output: &[f64]) -> bool {
        are_labels(output, self.labels)
    }

    fn row_cost(&self) -> f64 {
        (if self.pairs { 2 << self.labels } else { 5 * self.labels }) as f64
    }

    fn most_violated(
        &self,
        scores: &mut [f64],
        direct: &[f64],
        truth: &[f64],
        form: Form,
        _: Context,
    ) -> Result<Vec<f64>> {
        let flips = match self.pairs {
            true => self.paired_flips(scores, direct, truth, form),
            false => self.separate_flips(scores, truth, form),
        };
        let kept = (0..self.labels).filter(|&label| flips[label] != (truth[label] == 1.0));
        Ok(kept.map(|label| label as f64).collect())
    }

    fn difference(&self, row: usize, truth: &[f64], output: &[f64], out: &mut Vec<Entry>) -> f64 {
        let mut guess = vec![0.0; self.labels];
        output.iter().for_each(|&label| guess[label as usize] = 1.0);
        let wrong = (0..self.labels).filter(|&label| truth[label] != guess[label]);
        out.extend(wrong.map(|label| Entry::term(row, label, truth[label] - guess[label])));
        let loss = out.len() as f64;
        for label in (0..self.labels).filter(|_| self.pairs && loss > 0.0) {
            out.extend((0..label).map(|other| {
                let change = truth[label] * truth[other] - guess[label] * guess[other];
                Entry::direct(first_pair(label) + other, change)
            }));
        }
        loss
    }

    fn predict(
        &self,
        scores: &mut [f64],
        direct: &[f64],
        out: &mut [f64],
        _: Context,
    ) -> Result<()> {
        let set = (self.pairs && !out.is_empty()).then(|| argmax(&self.all_scores(scores, direct)));
        for (label, (out, &score)) in out.iter_mut().zip(&*scores).enumerate() {
            *out = f64::from(set.map_or(score > 0.0, |set| set >> label & 1 == 1));
        }
        Ok(())
    }
}
