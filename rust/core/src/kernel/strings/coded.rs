//! Kernels that compare letters directly: one sequence against a panel of others, a lane each.

use crate::kernel::{Bounds, Columns, PANEL, Source, stride};
use crate::simd::Real;
use crate::{Buffer, Context, Result, dispatch, ensure};
use std::collections::HashMap;
use std::ops::Range;

/// Letters below this are their own codes. The others are numbered from here as they come.
const FIRST_NUMBERED: u32 = 0x800;
/// No sequence holds this code.
pub(super) const UNMATCHED: u16 = u16::MAX - 2;
/// A letter outside the alphabet.
pub(super) const UNKNOWN: u16 = u16::MAX - 1;
/// Past the end of a sequence.
pub(super) const END: u16 = u16::MAX;
/// How many sequences a panel holds. With more, AVX2 runs out of registers.
const LANES: usize = 32;
/// Tiles stay this short so that Ctrl-C is seen.
const TILE_NANOSECONDS: f64 = 2e6;

/// Sequences with a 16-bit code for each letter.
pub struct Coded {
    letters: Vec<u16>,
    starts: Vec<usize>,
}

impl Coded {
    /// `alphabet` is sorted. Without one, every letter is known.
    pub fn new(sequences: &[&str], alphabet: Option<&[char]>) -> Result<Self> {
        let mut letters = Vec::with_capacity(sequences.iter().map(|text| text.len()).sum());
        let (mut starts, mut numbered) = (vec![0], HashMap::new());
        for sequence in sequences {
            letters.extend(sequence.chars().map(|letter| {
                if alphabet.is_some_and(|known| known.binary_search(&letter).is_err()) {
                    UNKNOWN
                } else if (letter as u32) < FIRST_NUMBERED {
                    letter as u16
                } else {
                    let next = FIRST_NUMBERED as usize + numbered.len();
                    *numbered.entry(letter).or_insert(next as u16)
                }
            }));
            starts.push(letters.len());
        }
        let most = UNMATCHED as usize - FIRST_NUMBERED as usize;
        ensure!(numbered.len() <= most, "sequences may use at most {most} different letters");
        Ok(Self { letters, starts })
    }

    pub(super) fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn get(&self, row: usize) -> &[u16] {
        &self.letters[self.starts[row]..self.starts[row + 1]]
    }

    pub fn longest(&self) -> usize {
        self.starts.windows(2).map(|span| span[1] - span[0]).max().unwrap_or(0)
    }

    fn mean_length(&self) -> f64 {
        self.letters.len() as f64 / self.len().max(1) as f64
    }
}

/// A kernel that reads letters position by position.
pub trait Comparison: Send + Sync {
    /// The values between the sequence `row` and the `others`, whose letters `panel` holds by
    /// position. It is compiled for each instruction set, so it must be `#[inline(always)]`.
    fn values<const N: usize>(
        &self,
        coded: &Coded,
        row: usize,
        others: &[u32],
        panel: &[[u16; N]],
    ) -> [f64; N];

    /// Roughly the nanoseconds for one value between sequences of this length.
    fn cost(&self, length: f64) -> f64;

    /// How much of the right sequences a left one of this length can meet.
    fn reach(&self, _length: usize) -> usize {
        usize::MAX
    }
}

/// Each sequence's value with itself.
pub fn diagonal(how: &impl Comparison, coded: &Coded, context: Context) -> Result<Vec<f64>> {
    let cost = 16.0 * how.cost(coded.mean_length()) + 20.0;
    let batch = (TILE_NANOSECONDS / cost).clamp(1.0, 1024.0) as usize;
    let mut values = vec![0.0; coded.len()];
    let context = context.sized_for(cost * coded.len() as f64);
    context.for_each(values.chunks_mut(batch).enumerate(), |(number, values), _| {
        for (row, value) in (number * batch..).zip(values) {
            [*value] = how.values(coded, row, &[row as u32], coded.get(row).as_chunks().0);
        }
        Ok(())
    })?;
    Ok(values)
}

pub struct Compared<C> {
    how: C,
    coded: Coded,
    left: usize,
    /// Which sequences are the right rows.
    right: Range<usize>,
    reach: usize,
    largest: f64,
}

impl<C: Comparison> Compared<C> {
    /// The first `split` sequences against the rest, or else all against all. No value may be
    /// larger than `largest`.
    pub fn new(how: C, coded: Coded, split: Option<usize>, largest: f64) -> Result<Self> {
        let (left, right) = (split.unwrap_or(coded.len()), split.unwrap_or(0)..coded.len());
        ensure!(left <= coded.len(), "there are only {} sequences", coded.len());
        let reach = how.reach((0..left).map(|row| coded.get(row).len()).max().unwrap_or(0));
        Ok(Self { how, coded, left, right, reach, largest })
    }

    fn prepared<'a, T: Real>(&'a self, right: &[u32]) -> Result<Box<dyn Columns<T> + 'a>> {
        let rows: Vec<u32> = right.iter().map(|row| row + self.right.start as u32).collect();
        let mut starts = vec![0];
        for rows in rows.chunks(LANES) {
            let lengths = rows.iter().map(|&row| self.coded.get(row as usize).len());
            starts.push(starts[starts.len() - 1] + lengths.max().unwrap_or(0).min(self.reach));
        }
        let mut letters = Buffer::zeroed(starts[starts.len() - 1] * LANES)?;
        for (rows, span) in rows.chunks(LANES).zip(starts.windows(2)) {
            let panel = &mut letters.as_chunks_mut().0[span[0]..span[1]];
            panel.fill([END; LANES]);
            for (lane, &row) in rows.iter().enumerate() {
                for (position, &letter) in panel.iter_mut().zip(self.coded.get(row as usize)) {
                    position[lane] = letter;
                }
            }
        }
        Ok(Box::new(Panels { source: self, rows, starts, letters }))
    }
}

impl<C: Comparison> Source for Compared<C> {
    fn shape(&self) -> (usize, usize) {
        (self.left, self.right.len())
    }

    fn cost(&self) -> f64 {
        self.how.cost(self.coded.mean_length()) + 0.2
    }

    fn bounds(&self) -> Bounds {
        Bounds::rounded(self.largest)
    }

    fn exact<'a>(&'a self, right: &[u32], _: Context) -> Result<Box<dyn Columns<f64> + 'a>> {
        self.prepared(right)
    }

    fn fast<'a>(&'a self, right: &[u32], _: Context) -> Result<Box<dyn Columns<f32> + 'a>> {
        self.prepared(right)
    }
}

struct Panels<'a, C> {
    source: &'a Compared<C>,
    rows: Vec<u32>,
    starts: Vec<usize>,
    letters: Buffer<u16>,
}

impl<C: Comparison, T: Real> Columns<T> for Panels<'_, C> {
    fn tile_shape(&self) -> (usize, usize) {
        let panel_rows = (TILE_NANOSECONDS / (self.source.cost() * PANEL as f64)) as usize;
        (panel_rows.clamp(1, 48), (panel_rows / 48).clamp(1, 4) * PANEL)
    }

    fn fill(&self, left: &[u32], columns: Range<usize>, out: &mut [T]) -> Result<()> {
        fill(self, left, columns, out);
        Ok(())
    }
}

dispatch! {
    fn fill<S, C: Comparison, T: Real>(
        panels: &Panels<C>,
        left: &[u32],
        columns: Range<usize>,
        out: &mut [T],
    ) {
        let (Panels { source, rows, starts, letters }, stride) = (panels, stride(&columns));
        for start in columns.clone().step_by(LANES) {
            let panel = &letters.as_chunks::<LANES>().0[starts[start / LANES]..starts[start / LANES + 1]];
            let others = &rows[start..columns.end.min(start + LANES)];
            for (&row, out) in left.iter().zip(out.chunks_mut(stride)) {
                let values = source.how.values(&source.coded, row as usize, others, panel);
                let out = &mut out[start - columns.start..][..LANES];
                for lane in 0..LANES {
                    out[lane] = T::of(values[lane]);
                }
            }
        }
    }
}
