//! The non-zero entries of both sides, over only the features that occur.

use super::plain::{Plain, check_norm};
use crate::kernel::PANEL;
use crate::simd::Lanes;
use crate::storage::Row;
use crate::{Buffer, Context, Result, dispatch};

const BATCH: usize = 512;

pub struct Compressed {
    pub rows: Plain,
    pub norms: Vec<f64>,
    pub largest_norm: f64,
    /// The most entries of any row.
    pub longest: usize,
    pub all_ones: bool,
    /// The features are numbered below this.
    pub width: usize,
    batches: Vec<Batch>,
}

#[derive(Default)]
struct Batch {
    starts: Vec<usize>,
    features: Vec<u32>,
    values: Vec<f64>,
}

dispatch! {
    fn push_nonzeros<S>(values: &[f64], batch: &mut Batch) {
        let lanes = S::F64::LANES;
        for (number, values) in values.chunks(PANEL).enumerate() {
            let (mut nonzero, vectors) = (0u64, values.chunks_exact(lanes));
            for (at, &value) in values.iter().enumerate().skip(vectors.len() * lanes) {
                nonzero |= u64::from(value != 0.0) << at;
            }
            for (k, values) in vectors.enumerate() {
                let bits = S::F64::load(values).abs().greater_bits(Lanes::zero());
                nonzero |= u64::from(bits) << (k * lanes);
            }
            while nonzero != 0 {
                let at = nonzero.trailing_zeros() as usize;
                batch.features.push((number * PANEL + at) as u32);
                batch.values.push(values[at]);
                nonzero &= nonzero - 1;
            }
        }
    }
}

impl Batch {
    fn push(&mut self, row: Row) {
        let start = self.features.len();
        push_nonzeros(row.values(), self);
        if let Row::Sparse(columns, _) = row {
            self.features[start..].iter_mut().for_each(|at| *at = columns[*at as usize]);
        }
        self.starts.push(self.values.len());
    }
}

impl Compressed {
    pub fn new(rows: Plain, context: Context) -> Result<Self> {
        let count = rows.count();
        let batches = context.map(count.div_ceil(BATCH), |number, _| {
            let mut batch = Batch { starts: vec![0], ..Batch::default() };
            for row in number * BATCH..count.min((number + 1) * BATCH) {
                batch.push(rows.row(row));
            }
            batch.features.shrink_to_fit();
            batch.values.shrink_to_fit();
            let row_values = batch.starts.windows(2).map(|ends| &batch.values[ends[0]..ends[1]]);
            let norms: Vec<f64> = row_values.map(|values| rows.norm(values)).collect();
            let all_ones = batch.values.iter().all(|&value| value == 1.0);
            Ok((batch, norms, all_ones))
        })?;
        let norms: Vec<f64> = batches.iter().flat_map(|batch| &batch.1).copied().collect();
        let largest_norm = norms.iter().copied().fold(0.0, f64::max);
        check_norm(largest_norm)?;
        let all_ones = batches.iter().all(|batch| batch.2);
        let mut batches: Vec<Batch> = batches.into_iter().map(|batch| batch.0).collect();
        let lengths = batches.iter().flat_map(|batch| batch.starts.windows(2));
        let longest = lengths.map(|ends| ends[1] - ends[0]).max().unwrap_or(0);
        let width = if rows.width() > 1024 { renumber(&mut batches) } else { rows.width() };
        Ok(Self { rows, norms, largest_norm, longest, all_ones, width, batches })
    }

    #[inline(always)]
    pub fn row(&self, number: usize) -> (&[u32], &[f64]) {
        let batch = &self.batches[number / BATCH];
        let span = batch.starts[number % BATCH]..batch.starts[number % BATCH + 1];
        (&batch.features[span.clone()], &batch.values[span])
    }

    pub fn memory(&self) -> usize {
        let entries: usize = self.batches.iter().map(|batch| batch.values.len()).sum();
        entries * (size_of::<u32>() + size_of::<f64>())
    }

    pub fn entries_per_row(&self) -> f64 {
        let entries: usize = self.batches.iter().map(|batch| batch.values.len()).sum();
        entries as f64 / self.norms.len() as f64
    }

    /// For each panel of `right` and each feature, the panel's values as `encode` gives them.
    pub fn panels<T: bytemuck::Pod + Send>(
        &self,
        right: &[usize],
        encode: impl Fn(f64) -> T + Sync,
        context: Context,
    ) -> Result<Buffer<T>> {
        let size = PANEL * self.width.max(1);
        let mut panels = Buffer::zeroed(right.len().div_ceil(PANEL) * size)?;
        let context = context.sized_for(15.0 * right.len() as f64 * self.entries_per_row());
        let work = panels.chunks_mut(size).zip(right.chunks(PANEL));
        context.for_each(work, |(panel, right), _| {
            for (at, &number) in right.iter().enumerate() {
                let (features, values) = self.row(number);
                for (&feature, &value) in features.iter().zip(values) {
                    panel[feature as usize * PANEL + at] = encode(value);
                }
            }
            Ok(())
        })?;
        Ok(panels)
    }
}

/// Closes the gaps between the features that occur, keeping their order, and counts them.
fn renumber(batches: &mut [Batch]) -> usize {
    let features = || batches.iter().flat_map(|batch| batch.features.iter().copied());
    let (entries, span) =
        (features().count(), features().max().map_or(0, |last| last as usize + 1));
    if span > 8 * entries {
        let mut used: Vec<u32> = features().collect();
        used.sort_unstable();
        used.dedup();
        for feature in batches.iter_mut().flat_map(|batch| &mut batch.features) {
            *feature = used.partition_point(|used| used < feature) as u32;
        }
        return used.len();
    }
    let (mut numbers, mut count) = (vec![0u32; span], 0);
    features().for_each(|feature| numbers[feature as usize] = 1);
    for number in &mut numbers {
        (*number, count) = (count, count + *number);
    }
    for feature in batches.iter_mut().flat_map(|batch| &mut batch.features) {
        *feature = numbers[*feature as usize];
    }
    count as usize
}
