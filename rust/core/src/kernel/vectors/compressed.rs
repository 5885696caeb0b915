//! The non-zero entries of both sides, over only the features that occur.

use super::direct::{Direct, check_norm};
use crate::kernel::PANEL;
use crate::linalg::pieces;
use crate::memory::require;
use crate::simd::Lanes;
use crate::storage::Row;
use crate::{Buffer, Context, Result, dispatch};

const BATCH: usize = 512;
const BYTES_PER_ENTRY: f64 = (size_of::<u32>() + size_of::<f64>()) as f64;

pub struct Compressed {
    pub rows: Direct,
    pub norms: Vec<f64>,
    pub largest_norm: f64,
    /// The most entries of any row.
    pub longest: usize,
    pub entries_per_row: f64,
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
    all_ones: bool,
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
    /// Returns the values that it kept.
    fn push(&mut self, row: Row) -> &[f64] {
        let start = self.features.len();
        push_nonzeros(row.values(), self);
        if let Row::Sparse(columns, _) = row {
            self.features[start..].iter_mut().for_each(|at| *at = columns[*at as usize]);
        }
        self.starts.push(self.values.len());
        &self.values[start..]
    }
}

impl Compressed {
    /// For rows of about `expected` non-zeros.
    pub fn new(rows: Direct, expected: f64, context: Context) -> Result<Self> {
        let count = rows.count();
        let entries = (expected * count as f64).min(rows.stored_entries() as f64);
        require((BYTES_PER_ENTRY * entries) as usize, "a kernel's copy of the sparse rows")?;
        let mut batches: Vec<Batch> = pieces(0..count, BATCH).map(|_| Batch::default()).collect();
        let mut norms = vec![0.0; count];
        let work = batches.iter_mut().zip(norms.chunks_mut(BATCH)).enumerate();
        context.for_each(work, |(number, (batch, norms)), context| {
            let mut pace = context.pace();
            batch.starts.push(0);
            for (row, norm) in (number * BATCH..).zip(norms) {
                *norm = rows.measure.norm(batch.push(rows.row(row)));
                pace.count(rows.row(row).values().len())?;
            }
            batch.features.shrink_to_fit();
            batch.values.shrink_to_fit();
            batch.all_ones = batch.values.iter().all(|&value| value == 1.0);
            Ok(())
        })?;
        let largest_norm = norms.iter().copied().fold(0.0, f64::max);
        check_norm(largest_norm)?;
        let all_ones = batches.iter().all(|batch| batch.all_ones);
        let lengths = batches.iter().flat_map(|batch| batch.starts.windows(2));
        let longest = lengths.map(|ends| ends[1] - ends[0]).max().unwrap_or(0);
        let entries: usize = batches.iter().map(|batch| batch.values.len()).sum();
        let entries_per_row = entries as f64 / count as f64;
        let width = match rows.width() {
            width @ ..=1024 => width,
            width => renumber(&mut batches, width, entries, context)?,
        };
        Ok(Self { rows, norms, largest_norm, longest, entries_per_row, all_ones, width, batches })
    }

    #[inline(always)]
    pub fn row(&self, number: usize) -> (&[u32], &[f64]) {
        let batch = &self.batches[number / BATCH];
        let span = batch.starts[number % BATCH]..batch.starts[number % BATCH + 1];
        (&batch.features[span.clone()], &batch.values[span])
    }

    pub fn memory(&self) -> usize {
        (BYTES_PER_ENTRY * self.entries_per_row * self.norms.len() as f64) as usize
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
        let context = context.sized_for(15.0 * right.len() as f64 * self.entries_per_row);
        let work = panels.chunks_mut(size).zip(right.chunks(PANEL));
        context.for_each(work, |(panel, right), context| {
            let mut pace = context.pace();
            for (at, &number) in right.iter().enumerate() {
                let (features, values) = self.row(number);
                for (&feature, &value) in features.iter().zip(values) {
                    panel[feature as usize * PANEL + at] = encode(value);
                }
                pace.count(values.len())?;
            }
            Ok(())
        })?;
        Ok(panels)
    }
}

/// Closes the gaps between the features that occur, keeping their order, and counts them.
fn renumber(
    batches: &mut [Batch],
    width: usize,
    entries: usize,
    context: Context,
) -> Result<usize> {
    if width > 64 * entries {
        let mut used: Vec<u32> = batches.iter().flat_map(|it| &it.features).copied().collect();
        context.sort_by(&mut used, u32::cmp)?;
        used.dedup();
        each_feature(batches, context, |it| *it = used.partition_point(|used| used < it) as u32)?;
        return Ok(used.len());
    }
    // For every 32 features, a bit for each that occurs, and how many occur before them.
    let (mut words, mut count) = (Buffer::<[u32; 2]>::zeroed(width.div_ceil(32))?, 0);
    let words = &mut words[..];
    each_feature(batches, context, |it| words[*it as usize / 32][0] |= 1 << (*it % 32))?;
    for [bits, before] in words.iter_mut() {
        (*before, count) = (count, count + bits.count_ones());
    }
    each_feature(batches, context, |feature| {
        let [bits, before] = words[*feature as usize / 32];
        *feature = before + (bits & ((1 << (*feature % 32)) - 1)).count_ones();
    })?;
    Ok(count as usize)
}

fn each_feature(
    batches: &mut [Batch],
    context: Context,
    mut visit: impl FnMut(&mut u32),
) -> Result<()> {
    let mut stretches = batches.iter_mut().flat_map(|batch| batch.features.chunks_mut(1 << 16));
    stretches.try_for_each(|it| context.check().map(|()| it.iter_mut().for_each(&mut visit)))
}
