//! The columns of a working set, and threaded passes over them.

use crate::linalg::{add_multiple, add_row, row_dot};
use crate::memory::{require, reserve};
use crate::storage::Row;
use crate::{Context, Result, dispatch};
use std::ops::Range;

/// The fewest stored values that are worth a thread, and the most that go between checkpoints.
const SHARD_ENTRIES: (usize, usize) = (40_000, 1 << 24);

/// A feature's values in every row, for one of the outputs.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub values: Row<'a>,
    pub output: usize,
}

pub struct Columns<'a> {
    pub all: Vec<Column<'a>>,
    pub rows: usize,
    pub outputs: usize,
    /// The stored values, and some more for each column's overhead.
    pub entries: usize,
    /// Runs of columns with about as many entries each. They depend on the data alone.
    shards: Vec<Range<usize>>,
}

/// Room for one shard's columns, which is kept from step to step.
#[derive(Default)]
pub struct Packed {
    rows: Vec<u32>,
    values: Vec<f64>,
    ends: Vec<usize>,
}

dispatch! {
    /// The product with `values`, which lie row by row.
    pub fn column_dot<S>(column: Column, outputs: usize, values: &[f64]) -> f64 {
        if outputs == 1 {
            return row_dot::<S>(column.values, values);
        }
        let mut sum = 0.0;
        column.values.for_each(|row, x| sum += x * values[row * outputs + column.output]);
        sum
    }
}

dispatch! {
    pub fn add_column<S>(out: &mut [f64], factor: f64, column: Column, outputs: usize) {
        match outputs {
            1 => add_row::<S>(out, factor, column.values),
            _ => column.values.for_each(|row, x| out[row * outputs + column.output] += factor * x),
        }
    }
}

impl<'a> Columns<'a> {
    pub fn new(all: Vec<Column<'a>>, rows: usize, outputs: usize) -> Self {
        let sizes = all.iter().map(|column| column.values.values().len() + 20);
        let entries: usize = sizes.clone().sum();
        // Each shard sums scores of its own.
        let least = SHARD_ENTRIES.0.max(8 * rows * outputs);
        let count = 1 << (entries / least).clamp(1, 16).ilog2();
        let share = entries.div_ceil(count).min(SHARD_ENTRIES.1.max(least));
        let (mut shards, mut first, mut filled) = (Vec::new(), 0, 0);
        for (at, size) in sizes.enumerate() {
            filled += size;
            if filled >= share * (shards.len() + 1) || at + 1 == all.len() {
                shards.push(first..at + 1);
                first = at + 1;
            }
        }
        Self { all, rows, outputs, entries, shards }
    }

    /// A number for each column.
    pub fn each(&self, context: Context, of: impl Fn(Column) -> f64 + Sync) -> Result<Vec<f64>> {
        let parts = context.map(self.shards.len(), |shard, _| {
            Ok(self.all[self.shards[shard].clone()].iter().copied().map(&of).collect::<Vec<_>>())
        })?;
        Ok(parts.concat())
    }

    /// The sum of the columns, each times its factor.
    pub fn scores(&self, factors: &[f64], context: Context) -> Result<Vec<f64>> {
        let size = self.rows * self.outputs;
        require(8 * self.shards.len() * size, "the scores of each thread")?;
        let parts = context.map(self.shards.len(), |shard, _| {
            let mut scores = vec![0.0; size];
            for at in self.shards[shard].clone().filter(|&at| factors[at] != 0.0) {
                add_column(&mut scores, factors[at], self.all[at], self.outputs);
            }
            Ok(scores)
        })?;
        let sum = parts.into_iter().reduce(|mut sum, part| {
            add_multiple(&mut sum, 1.0, &part);
            sum
        });
        Ok(sum.unwrap_or_else(|| vec![0.0; size]))
    }

    /// The same columns in the `kept` rows alone, which are numbered anew.
    pub fn in_rows<'b>(
        &self,
        kept: &[u32],
        room: &'b mut Vec<Packed>,
        context: Context,
    ) -> Result<Columns<'b>> {
        let mut places = vec![u32::MAX; self.rows];
        kept.iter().zip(0..).for_each(|(&row, place)| places[row as usize] = place);
        room.resize_with(self.shards.len().max(room.len()), Packed::default);
        context.for_each(room.iter_mut().zip(&self.shards), |(packed, shard), _| {
            packed.ends.clear();
            let mut end = 0;
            for column in &self.all[shard.clone()] {
                let more = (end + column.values.values().len()).saturating_sub(packed.rows.len());
                reserve(&mut packed.rows, more, "the working set")?;
                reserve(&mut packed.values, more, "the working set")?;
                packed.rows.resize(packed.rows.len() + more, 0);
                packed.values.resize(packed.rows.len(), 0.0);
                let (rows, values) = (&mut packed.rows[..], &mut packed.values[..]);
                column.values.for_each(|row, x| {
                    (rows[end], values[end]) = (places[row], x);
                    end += usize::from(places[row] != u32::MAX);
                });
                packed.ends.push(end);
            }
            Ok(())
        })?;
        let mut all = Vec::with_capacity(self.all.len());
        for Packed { rows, values, ends } in &room[..self.shards.len()] {
            for (&start, &end) in [0].iter().chain(ends).zip(ends) {
                let values = Row::Sparse(&rows[start..end], &values[start..end]);
                all.push(Column { values, output: self.all[all.len()].output });
            }
        }
        Ok(Columns::new(all, kept.len(), self.outputs))
    }
}
