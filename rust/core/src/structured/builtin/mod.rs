//! Structures whose examples are runs of a matrix's rows, each row scored under several ids.

mod multiclass;
mod multilabel;
mod ranking;
mod tagging;

pub use multiclass::Multiclass;
pub use multilabel::MultiLabel;
pub use ranking::{Ranking, swapped_pairs};
pub use tagging::Tagging;

use super::{Entry, Form, Oracle, Plane, Space, padded};
use crate::memory::{filled, require};
use crate::{Context, Result, ensure};
use std::cell::Cell;
use std::ops::Range;

/// Outputs and truths are runs of numbers. `scores` has [`padded`] places for each of the example's
/// rows, and `direct` starts with the structure's own weights and is at least 8 longer.
pub trait Structure: Send + Sync {
    fn ids(&self) -> usize;

    /// How many weights it has that belong to no feature.
    fn direct_count(&self) -> usize {
        0
    }

    /// How many numbers of the truth, and of a prediction, each row has.
    fn widths(&self) -> (usize, usize) {
        (1, 1)
    }

    /// Checks a truth, and may rewrite it for the other methods.
    fn prepare(&self, truth: &mut [f64], _form: Form) -> Result<()> {
        ensure!(self.accepts(truth, truth), "a label is outside 0..{}", self.ids());
        Ok(())
    }

    /// Whether `output` is one that this example could have.
    fn accepts(&self, truth: &[f64], output: &[f64]) -> bool {
        output.len() == truth.len() && are_labels(output, self.ids())
    }

    /// Roughly the nanoseconds of `most_violated` for each row.
    fn row_cost(&self) -> f64;

    fn most_violated(
        &self,
        scores: &mut [f64],
        direct: &[f64],
        truth: &[f64],
        form: Form,
        context: Context,
    ) -> Result<Vec<f64>>;

    /// Writes Ψ(truth) − Ψ(output) to the empty `out`, with rows counted from `first`, and returns
    /// the loss.
    fn difference(&self, first: usize, truth: &[f64], output: &[f64], out: &mut Vec<Entry>) -> f64;

    fn predict(
        &self,
        scores: &mut [f64],
        direct: &[f64],
        out: &mut [f64],
        context: Context,
    ) -> Result<()>;
}

fn are_labels(values: &[f64], count: usize) -> bool {
    values.iter().all(|&value| value == value as usize as f64 && (value as usize) < count)
}

fn ensure_runs(starts: &[usize], rows: usize) -> Result<()> {
    let covers = starts.first() == Some(&0) && starts.last() == Some(&rows);
    ensure!(covers && starts.is_sorted(), "the examples do not cover the {rows} rows");
    Ok(())
}

/// An output that a plane came from.
pub struct Output {
    pub numbers: Vec<f64>,
    pub loss: f64,
}

/// A structure's training set.
pub struct Examples<'a> {
    structure: &'a dyn Structure,
    form: Form,
    starts: Vec<usize>,
    truths: Vec<f64>,
    /// Whether each id has a weight of its own, after the structure's, that is added to its scores.
    intercept: bool,
    cost: f64,
}

impl<'a> Examples<'a> {
    /// Example i is the rows `starts[i]..starts[i + 1]`.
    pub fn new(
        structure: &'a dyn Structure,
        form: Form,
        starts: Vec<usize>,
        mut truths: Vec<f64>,
        intercept: bool,
    ) -> Result<Self> {
        let width = structure.widths().0;
        ensure_runs(&starts, truths.len() / width)?;
        let longest = starts.windows(2).map(|run| run[1] - run[0]).max().unwrap_or(0);
        let what = format_args!("the scores of an example of {longest} rows");
        require(longest * padded(structure.ids()) * size_of::<f64>(), what)?;
        for run in starts.windows(2) {
            structure.prepare(&mut truths[run[0] * width..run[1] * width], form)?;
        }
        Ok(Self { structure, form, starts, truths, intercept, cost: 0.0 })
    }

    /// Estimates the oracle's cost when it scores rows in `space`.
    pub fn scored_in(self, space: &dyn Space) -> Self {
        let examples = self.starts.len() - 1;
        let rows = self.starts[examples] as f64 / examples.max(1) as f64;
        let scoring = space.term_cost() * (1.0 + self.structure.ids() as f64 / 4.0);
        Self { cost: 200.0 + rows * (scoring + self.structure.row_cost()), ..self }
    }

    pub fn direct_count(&self) -> usize {
        self.structure.direct_count() + usize::from(self.intercept) * self.structure.ids()
    }

    fn rows(&self, example: usize) -> Range<usize> {
        self.starts[example]..self.starts[example + 1]
    }

    fn truth(&self, example: usize) -> &[f64] {
        let (rows, width) = (self.rows(example), self.structure.widths().0);
        &self.truths[rows.start * width..rows.end * width]
    }

    /// The plane of an output from elsewhere, if there is such an example and the output fits it.
    pub fn recalled(&self, example: usize, output: &[f64]) -> Option<Plane> {
        let fits =
            example + 1 < self.starts.len() && self.structure.accepts(self.truth(example), output);
        fits.then(|| self.plane(example, output.to_vec()))?
    }

    fn plane(&self, example: usize, numbers: Vec<f64>) -> Option<Plane> {
        let (mut entries, first) = (Vec::new(), self.starts[example]);
        let loss = self.structure.difference(first, self.truth(example), &numbers, &mut entries);
        for at in (0..entries.len()).filter(|_| self.intercept) {
            let (entry, start) = (entries[at], self.structure.direct_count());
            if !entry.is_direct() {
                entries.push(Entry::direct(start + entry.id as usize, entry.factor));
            }
        }
        (!entries.is_empty() || loss > 0.0)
            .then(|| Plane::of_output(self.form, loss, entries, Output { numbers, loss }))
    }
}

thread_local! {
    static SCORES: Cell<Vec<f64>> = const { Cell::new(Vec::new()) };
}

impl Oracle for Examples<'_> {
    fn most_violated(
        &self,
        example: usize,
        space: &dyn Space,
        context: Context,
    ) -> Result<Option<Plane>> {
        let (rows, ids, direct) = (self.rows(example), self.structure.ids(), space.direct());
        // Taken, not borrowed: a checkpoint may run the caller's code.
        let mut scores = SCORES.take();
        scores.clear();
        scores.resize(rows.len() * padded(ids), 0.0);
        space.row_scores(rows, &mut scores);
        for scores in scores.chunks_mut(padded(ids)).filter(|_| self.intercept) {
            let intercepts = &direct[self.structure.direct_count()..][..ids];
            scores.iter_mut().zip(intercepts).for_each(|(score, add)| *score += add);
        }
        let truth = self.truth(example);
        let output =
            self.structure.most_violated(&mut scores, direct, truth, self.form, context)?;
        SCORES.set(scores);
        Ok(self.plane(example, output))
    }

    fn cost(&self) -> f64 {
        self.cost
    }
}

/// The predictions of examples whose `scores` are rows by ids.
pub fn predict(
    structure: &dyn Structure,
    scores: &[f64],
    starts: &[usize],
    direct: &[f64],
    context: Context,
) -> Result<Vec<f64>> {
    let (ids, width) = (structure.ids(), structure.widths().1);
    let rows = scores.len() / ids;
    ensure_runs(starts, rows)?;
    ensure!(direct.len() == structure.direct_count(), "the weights do not fit the structure");
    ensure!(
        scores.iter().all(|score| score.is_finite()),
        "StructuredSVM: a score overflowed; scale the features"
    );
    let direct = [direct, &[0.0; 8]].concat();
    let (mut predictions, mut batches) =
        (filled(0.0, rows * width, "the predictions")?, Vec::new());
    let (mut rest, count) = (&mut predictions[..], starts.len() - 1);
    for first in (0..count).step_by(16) {
        let starts = &starts[first..=count.min(first + 16)];
        let out;
        (out, rest) = rest.split_at_mut((starts[starts.len() - 1] - starts[0]) * width);
        batches.push((starts, out));
    }
    let context = context.sized_for(rows as f64 * structure.row_cost());
    context.for_each(batches.into_iter(), |(starts, out), context| {
        let (mut spaced, mut pace) = (Vec::new(), context.pace());
        for run in starts.windows(2) {
            spaced.clear();
            for row in scores[run[0] * ids..run[1] * ids].chunks(ids) {
                spaced.extend(row);
                spaced.resize(padded(spaced.len()), 0.0);
            }
            let out = &mut out[(run[0] - starts[0]) * width..(run[1] - starts[0]) * width];
            structure.predict(&mut spaced, &direct, out, context)?;
            pace.count(((run[1] - run[0]) as f64 * structure.row_cost()) as usize)?;
        }
        context.advance(1.0);
        Ok(())
    })?;
    Ok(predictions)
}
