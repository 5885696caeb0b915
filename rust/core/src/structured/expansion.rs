//! Weights as a kernel expansion: a coefficient and a score for each row under each id.

use super::{Entry, Plane, Space, merged, padded};
use crate::kernel::{Columns, Source, stride};
use crate::linalg::{add_multiple, inner};
use crate::memory::require;
use crate::{Buffer, Context, Random, Result, ensure};
use std::ops::Range;
use std::sync::{Arc, RwLock};

/// A kernel over a table of rows, which may grow as an oracle meets new ones.
pub trait KernelRows: Sync {
    /// One row's values with every row that the table has now.
    fn row(&self, row: usize) -> Result<Vec<f64>>;
}

pub struct SourceRows<'a> {
    columns: Columns<'a, f64>,
    len: usize,
    context: Context<'a>,
}

impl<'a> SourceRows<'a> {
    pub fn new(source: &'a dyn Source, context: Context<'a>) -> Result<Self> {
        let len = source.shape().1;
        let columns = source.exact(&(0..len as u32).collect::<Vec<_>>(), context)?;
        Ok(Self { columns, len, context })
    }
}

impl KernelRows for SourceRows<'_> {
    fn row(&self, row: usize) -> Result<Vec<f64>> {
        let (mut values, tile) = (vec![0.0; stride(&(0..self.len))], self.columns.tile_shape().1);
        for (number, out) in values.chunks_mut(tile).enumerate() {
            let columns = number * tile..self.len.min((number + 1) * tile);
            self.columns.fill(&[row as u32], columns, out, self.context.without_cutoff())?;
        }
        values.truncate(self.len);
        Ok(values)
    }
}

/// Ids by rows. An oracle may share them, to score its candidates.
#[derive(Default)]
pub struct Tables {
    pub coefficients: Vec<Vec<f64>>,
    pub scores: Vec<Vec<f64>>,
}

struct Cache<'a> {
    kernel: &'a dyn KernelRows,
    /// Empty where the row is not held.
    rows: Vec<Vec<f64>>,
    held: Vec<usize>,
    random: Random,
    context: Context<'a>,
}

impl Cache<'_> {
    fn row(&mut self, row: usize) -> Result<&[f64]> {
        let len = self.rows.len();
        if len > 1000 || self.rows[row].is_empty() {
            self.context.check()?;
        }
        if self.rows[row].is_empty() {
            // Passes go round all rows, which would defeat dropping the least recently used.
            while self.held.len() > self.context.memory() / (len * size_of::<f64>()) {
                let dropped = self.held.swap_remove(self.random.below(self.held.len()));
                self.rows[dropped] = Vec::new();
            }
            let values = self.kernel.row(row)?;
            ensure!(values.len() >= len, "a kernel row has {} of {len} values", values.len());
            ensure!(
                values.iter().all(|value| value.is_finite()),
                "kernel overflow: a value is not finite; scale the features or change the kernel"
            );
            self.rows[row] = values;
            self.held.push(row);
        }
        Ok(&self.rows[row][..len])
    }
}

pub struct Expansion<'a> {
    cache: Cache<'a>,
    tables: Arc<RwLock<Tables>>,
    direct: Buffer<f64>,
    direct_scratch: Buffer<f64>,
    score_scratch: Vec<Vec<f64>>,
    is_stale: bool,
}

const UNPOISONED: &str = "nothing panics while it holds the tables";

fn terms_dot(plane: &Plane, scores: &[Vec<f64>]) -> f64 {
    let score = |term: &Entry| scores[term.id as usize].get(term.row as usize).unwrap_or(&0.0);
    plane.terms().iter().map(|term| term.factor * score(term)).sum()
}

impl<'a> Expansion<'a> {
    /// Starts with `rows` rows and `ids` ids in the empty `tables`. Planes may bring more of both.
    pub fn new(
        direct: usize,
        kernel: &'a dyn KernelRows,
        (rows, ids): (usize, usize),
        tables: Arc<RwLock<Tables>>,
        context: Context<'a>,
    ) -> Result<Self> {
        let (held, random, context) = (Vec::new(), Random::new(0), context.without_cutoff());
        let mut expansion = Self {
            cache: Cache { kernel, rows: vec![Vec::new(); rows], held, random, context },
            tables,
            direct: Buffer::zeroed(direct + 8)?,
            direct_scratch: Buffer::zeroed(direct + 8)?,
            score_scratch: Vec::new(),
            is_stale: false,
        };
        expansion.grow_ids(ids).map(|()| expansion)
    }

    fn grow_ids(&mut self, ids: usize) -> Result<()> {
        let (tables, rows) = (&mut *self.tables.write().expect(UNPOISONED), self.cache.rows.len());
        let what = format_args!("the scores of {rows} rows under {ids} classes or kernel ids");
        require(3 * ids * rows * size_of::<f64>(), what)?;
        tables.coefficients.resize_with(ids, || vec![0.0; rows]);
        tables.scores.resize_with(ids, || vec![0.0; rows]);
        self.score_scratch.resize(ids, Vec::new());
        Ok(())
    }

    /// Each term of a plane costs a kernel row, so a long one is given up past the deadline.
    fn gives_up(&mut self, terms_done: usize) -> bool {
        self.is_stale |= terms_done % 64 == 63 && self.cache.context.is_overdue();
        self.is_stale
    }

    fn grow_row(&mut self) -> Result<()> {
        let new = self.cache.rows.len();
        self.cache.rows.push(Vec::new());
        let values = self.cache.row(new)?.to_vec();
        for &row in &self.cache.held {
            if self.cache.rows[row].len() == new {
                self.cache.rows[row].push(values[row]);
            }
        }
        let tables = &mut *self.tables.write().expect(UNPOISONED);
        for (coefficients, scores) in tables.coefficients.iter_mut().zip(&mut tables.scores) {
            scores.push(inner(coefficients, &values));
            coefficients.push(0.0);
        }
        Ok(())
    }

    fn make_room(&mut self, planes: &[Plane]) -> Result<()> {
        for term in planes.iter().flat_map(Plane::terms) {
            if term.id as usize >= self.score_scratch.len() {
                self.grow_ids(term.id as usize + 1)?;
            }
            while term.row as usize >= self.cache.rows.len() {
                self.grow_row()?;
            }
        }
        Ok(())
    }
}

impl Space for Expansion<'_> {
    fn direct(&self) -> &[f64] {
        &self.direct
    }

    fn row_scores(&self, rows: Range<usize>, out: &mut [f64]) {
        let scores = &self.tables.read().expect(UNPOISONED).scores;
        for (row, out) in rows.zip(out.chunks_exact_mut(padded(scores.len()))) {
            out.iter_mut().zip(scores).for_each(|(out, scores)| *out = scores[row]);
        }
    }

    fn values(&mut self, planes: &[Plane], out: &mut [f64]) -> Result<()> {
        self.make_room(planes)?;
        let scores = &self.tables.read().expect(UNPOISONED).scores;
        for (plane, out) in planes.iter().zip(out) {
            *out = plane.direct_dot(&self.direct) + terms_dot(plane, scores);
        }
        Ok(())
    }

    fn products(&mut self, plane: &Plane, others: &[Plane], out: &mut [f64]) -> Result<()> {
        self.make_room(std::slice::from_ref(plane))?;
        self.make_room(others)?;
        // Only the span of rows that the others use is needed: one example's, as a rule.
        let rows = || others.iter().flat_map(Plane::terms).map(|term| term.row as usize);
        let span = rows().min().unwrap_or(0)..rows().max().map_or(0, |last| last + 1);
        for (done, term) in plane.terms().iter().enumerate() {
            if self.gives_up(done) {
                return Ok(());
            }
            let scores = &mut self.score_scratch[term.id as usize];
            scores.resize(self.cache.rows.len(), 0.0);
            let values = &self.cache.row(term.row as usize)?[span.clone()];
            add_multiple(&mut scores[span.clone()], term.factor, values);
        }
        plane.add_direct(1.0, &mut self.direct_scratch);
        for (other, out) in others.iter().zip(out) {
            *out = other.direct_dot(&self.direct_scratch) + terms_dot(other, &self.score_scratch);
        }
        plane.clear_direct(&mut self.direct_scratch);
        for term in plane.terms() {
            self.score_scratch[term.id as usize][span.clone()].fill(0.0);
        }
        Ok(())
    }

    fn add(&mut self, planes: &[Plane], steps: &[f64]) -> Result<()> {
        self.make_room(planes)?;
        let mut moved = planes.iter().zip(steps.iter().copied()).filter(|&(_, step)| step != 0.0);
        for (done, entry) in self.sum(&mut moved).into_iter().enumerate() {
            let (row, id) = (entry.row as usize, entry.id as usize);
            if entry.is_direct() {
                self.direct[id] += entry.factor;
            } else if !self.gives_up(done) {
                let values = self.cache.row(row)?;
                let tables = &mut *self.tables.write().expect(UNPOISONED);
                tables.coefficients[id][row] += entry.factor;
                add_multiple(&mut tables.scores[id], entry.factor, values);
            }
        }
        Ok(())
    }

    fn sum(&mut self, parts: &mut dyn Iterator<Item = (&Plane, f64)>) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (plane, factor) in parts {
            entries.extend(plane.entries().map(|entry| entry.times(factor)));
        }
        merged(entries)
    }

    fn term_cost(&self) -> f64 {
        3.0
    }

    fn is_stale(&self) -> bool {
        self.is_stale
    }

    fn dimension(&self) -> Option<usize> {
        None
    }
}
