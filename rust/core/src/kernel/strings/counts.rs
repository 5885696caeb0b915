//! Sparse matrices of k-mer counts. Batches of sequences are counted at once, each with a small
//! dictionary of its own, and then renumbered.

use super::dictionary::Dictionary;
use super::kmers::{Kmers, Walker};
use crate::storage::Matrix;
use crate::{Context, Error, Result};

const BATCH_BYTES: usize = 8192;
const BATCHES_PER_THREAD: usize = 12;
const NANOSECONDS_PER_LETTER: f64 = 30.0;
const ABSENT: u32 = u32::MAX;

/// Compressed rows, whose columns are numbers in `names` and are in no order.
struct Batch {
    names: Dictionary,
    starts: Vec<usize>,
    columns: Vec<u32>,
    values: Vec<f64>,
}

impl Batch {
    fn of(kmers: &Kmers, sequences: &[&str], context: Context) -> Result<Self> {
        let mut names = Dictionary::with_capacity(BATCH_BYTES);
        let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
        let mut counts = Vec::<f64>::new();
        let mut walker = Walker::new(kmers);
        for sequence in sequences {
            for &(length, value) in &kmers.lengths {
                walker.walk(sequence, length, context, |name| {
                    let number = names.insert(name);
                    if number as usize == counts.len() {
                        counts.push(0.0);
                    }
                    if counts[number as usize] == 0.0 {
                        columns.push(number);
                    }
                    counts[number as usize] += 1.0;
                })?;
                let first = values.len();
                let seen = columns[first..].iter();
                values.extend(seen.map(|&number| std::mem::take(&mut counts[number as usize])));
                let norm = if kmers.unit_norm { squared(&values[first..]).sqrt() } else { 1.0 };
                values[first..].iter_mut().for_each(|count| *count *= value / norm);
            }
            starts.push(values.len());
        }
        Ok(Self { names, starts, columns, values })
    }

    /// Gives each name the column `numbers` says, drops the absent ones, and sorts each row.
    fn renumber(&mut self, numbers: &[u32]) {
        let (mut start, mut kept) = (0, 0);
        let (mut order, mut values) = (Vec::new(), Vec::new());
        for end in &mut self.starts[1..] {
            let columns = self.columns[start..*end].iter().map(|&name| numbers[name as usize]);
            let present = columns.zip(0..).filter(|(column, _)| *column != ABSENT);
            order.clear();
            order.extend(present.map(|(column, place): (u32, u64)| (column as u64) << 32 | place));
            order.sort_unstable();
            self.values[start..*end].clone_into(&mut values);
            for &entry in &order {
                self.columns[kept] = (entry >> 32) as u32;
                self.values[kept] = values[entry as u32 as usize];
                kept += 1;
            }
            (start, *end) = (*end, kept);
        }
        self.columns.truncate(kept);
        self.values.truncate(kept);
    }
}

fn squared(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum()
}

/// Counts a few batches at a time, so that their dictionaries never pile up, and hands them to
/// `keep` in order.
fn in_batches(
    kmers: &Kmers,
    sequences: &[&str],
    context: Context,
    mut keep: impl FnMut(Vec<Batch>, Context) -> Result<()>,
) -> Result<()> {
    let mut bytes = 0;
    let full = |sequence: &&str| {
        bytes = if bytes >= BATCH_BYTES { 0 } else { bytes } + sequence.len() + 1;
        bytes >= BATCH_BYTES
    };
    let batches: Vec<&[&str]> = sequences.split_inclusive(full).collect();
    let context = context.sized_for((batches.len() * BATCH_BYTES) as f64 * NANOSECONDS_PER_LETTER);
    for round in batches.chunks(BATCHES_PER_THREAD * context.threads()) {
        let context = context.part(round.len() as f64 / batches.len() as f64);
        let count = |batch: usize, context: Context| Batch::of(kmers, round[batch], context);
        keep(context.map(round.len(), count)?, context)?;
        context.advance(1.0);
    }
    Ok(())
}

/// Each sequence's inner product with itself.
pub fn squared_norms(kmers: &Kmers, sequences: &[&str], context: Context) -> Result<Vec<f64>> {
    let mut norms = Vec::with_capacity(sequences.len());
    in_batches(kmers, sequences, context, |batches, _| {
        for Batch { starts, values, .. } in batches {
            norms.extend(starts.windows(2).map(|span| squared(&values[span[0]..span[1]])));
        }
        Ok(())
    })?;
    Ok(norms)
}

/// The names of the features that occur, sorted.
pub fn vocabulary(kmers: &Kmers, sequences: &[&str], context: Context) -> Result<Vec<String>> {
    let mut all = Dictionary::with_capacity(0);
    in_batches(kmers, sequences, context, |batches, _| {
        batches.iter().flat_map(|batch| batch.names.keys()).for_each(|name| _ = all.insert(name));
        Ok(())
    })?;
    let mut names: Vec<&[u8]> = all.keys().collect();
    names.sort_unstable();
    Ok(names.into_iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect())
}

/// A row for each sequence, and a column for each of `names` or else for each feature that occurs.
pub fn features(
    kmers: &Kmers,
    sequences: &[&str],
    names: Option<&[&str]>,
    context: Context,
) -> Result<Matrix> {
    let mut all = Dictionary::with_capacity(names.map_or(0, <[_]>::len));
    names.unwrap_or_default().iter().for_each(|name| _ = all.insert(name.as_bytes()));
    let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
    in_batches(kmers, sequences, context, |mut batches, context| {
        // Threads can look names up at once, but new names must be numbered in order.
        let mut numbers = vec![Vec::new(); batches.len()];
        for (batch, numbers) in batches.iter().zip(&mut numbers).filter(|_| names.is_none()) {
            context.check()?;
            numbers.extend(batch.names.keys().map(|name| all.insert(name)));
        }
        context.for_each(batches.iter_mut().zip(numbers), |(batch, mut numbers), _| {
            if names.is_some() {
                numbers.extend(batch.names.keys().map(|name| all.find(name).unwrap_or(ABSENT)));
            }
            batch.renumber(&numbers);
            Ok(())
        })?;
        for batch in batches {
            starts.extend(batch.starts[1..].iter().map(|end| values.len() + end));
            append(&mut columns, &batch.columns)?;
            append(&mut values, &batch.values)?;
        }
        Ok(())
    })?;
    Matrix::sparse(all.len(), starts, columns, values)
}

fn append<T: Copy>(all: &mut Vec<T>, more: &[T]) -> Result<()> {
    all.try_reserve(more.len())
        .map_err(|_| Error::Memory(format!("cannot hold more than {} k-mer counts", all.len())))?;
    all.extend_from_slice(more);
    Ok(())
}
