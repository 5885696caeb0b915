//! Kernel rows against one set of variables, recomputed or kept. Either way gives the same bits.

use super::state::State;
use crate::kernel::{Columns, PANEL, Precision, Source, Term, add_rows, add_weighted, fill_rows};
use crate::{Buffer, Context, Result};

const ABSENT: u32 = u32::MAX;
/// Slots through which rows pass when no lasting one is free.
const PASSING: usize = 96;
/// Rows that are read from memory side by side.
const STREAMS: usize = 8;

pub struct Cache<'a, T> {
    source: &'a dyn Source,
    /// Prepared when first needed.
    columns: Option<Columns<'a, T>>,
    values: Buffer<T>,
    stride: usize,
    /// How many rows can stay.
    capacity: usize,
    /// For each variable.
    slots: Vec<u32>,
    /// For each slot in use.
    owners: Vec<u32>,
    next_victim: usize,
}

impl<'a, T: Precision> Cache<'a, T> {
    /// Keeps what fits in `bytes`, in `spare` if that is large enough.
    pub fn new(
        source: &'a dyn Source,
        len: usize,
        bytes: usize,
        spare: Option<Buffer<T>>,
    ) -> Result<Self> {
        let stride = len.next_multiple_of(PANEL).max(PANEL);
        let (capacity, slots) = match bytes / (stride * size_of::<T>()) {
            fitting if fitting >= len => (len, len),
            fitting if fitting >= 2 * PASSING => (fitting - PASSING, fitting),
            _ => (0, 0),
        };
        let values = match spare.filter(|spare| spare.len() >= slots * stride) {
            Some(spare) => spare,
            None => Buffer::zeroed(slots * stride)?,
        };
        let slots = vec![ABSENT; if capacity > 0 { len } else { 0 }];
        let owners = Vec::new();
        Ok(Self { source, columns: None, values, stride, capacity, slots, owners, next_victim: 0 })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.values[..])
    }

    pub fn into_buffer(self) -> Buffer<T> {
        self.values
    }

    /// A variable's row, padded with finite values to whole panels, if it is kept.
    #[inline(always)]
    pub fn row(&self, at: usize) -> Option<&[T]> {
        let slot = *self.slots.get(at).filter(|&&slot| slot != ABSENT)?;
        Some(&self.values[slot as usize * self.stride..][..self.stride])
    }

    fn prepare(&mut self, rows: &[u32], context: Context) -> Result<()> {
        if self.columns.is_none() {
            self.columns = Some(T::columns(self.source, rows, context)?);
        }
        Ok(())
    }

    fn claim(&mut self, at: usize) -> usize {
        self.slots[at] = self.owners.len() as u32;
        self.owners.push(at as u32);
        self.owners.len() - 1
    }

    /// Keeps the row that `write` gives. The cache must have room for all its variables.
    pub fn insert(&mut self, at: usize, write: impl FnOnce(&mut [T])) {
        let slot = self.claim(at);
        let (row, padding) =
            self.values[slot * self.stride..][..self.stride].split_at_mut(self.slots.len());
        write(row);
        padding.fill(T::ZERO);
    }

    /// Computes and keeps one row. The cache must have room for all its variables.
    pub fn compute_one(&mut self, at: usize, rows: &[u32], context: Context) -> Result<()> {
        self.prepare(rows, context)?;
        let slot = self.claim(at);
        let columns = self.columns.as_ref().expect("just prepared");
        let (out, width) =
            (&mut self.values[slot * self.stride..][..self.stride], columns.tile_shape().1);
        for (number, out) in out.chunks_mut(width).enumerate() {
            columns.fill(
                &rows[at..=at],
                number * width..rows.len().min((number + 1) * width),
                out,
                context,
            )?;
        }
        out[rows.len()..].fill(T::ZERO);
        Ok(())
    }

    /// The same for several rows.
    pub fn compute_all(&mut self, wanted: &[usize], rows: &[u32], context: Context) -> Result<()> {
        let mut placed: Vec<_> = wanted.iter().map(|&at| (self.claim(at), rows[at])).collect();
        self.compute(&mut placed, rows, context)
    }

    /// Keeps the rows at `positions`, if there is room for every variable's.
    pub fn prefetch(&mut self, positions: &[u32], rows: &[u32], context: Context) -> Result<()> {
        if self.capacity < rows.len() {
            return Ok(());
        }
        let wanted = positions.iter().map(|&at| at as usize);
        let missing: Vec<usize> = wanted.filter(|&at| self.row(at).is_none()).collect();
        self.compute_all(&missing, rows, context)
    }

    /// Fills slots with the rows of the source that they are paired with.
    fn compute(
        &mut self,
        placed: &mut [(usize, u32)],
        rows: &[u32],
        context: Context,
    ) -> Result<()> {
        if placed.is_empty() {
            return Ok(());
        }
        let context = context.sized_for(self.source.cost() * (placed.len() * rows.len()) as f64);
        self.prepare(rows, context)?;
        placed.sort_unstable();
        let (mut slots, mut next) = (self.values.chunks_mut(self.stride), 0);
        let mut out = Vec::with_capacity(placed.len());
        for &(slot, _) in placed.iter() {
            let (row, padding) = slots.nth(slot - next).expect("in range").split_at_mut(rows.len());
            padding.fill(T::ZERO);
            out.push(row);
            next = slot + 1;
        }
        let left: Vec<u32> = placed.iter().map(|placed| placed.1).collect();
        fill_rows(self.columns.as_ref().expect("just prepared"), &left, &mut out, context)
    }

    /// Takes a slot from a variable that sits at a bound and has no part in the current `moves`.
    fn evict(&mut self, state: &State, moves: &[Term]) -> Option<usize> {
        (0..8).find_map(|_| {
            self.next_victim = (self.next_victim + 1) % self.capacity;
            let owner = self.owners[self.next_victim];
            let is_needed = state.is_free(owner as usize)
                || moves.binary_search_by_key(&owner, |term| term.0).is_ok();
            (!is_needed).then(|| {
                self.slots[owner as usize] = ABSENT;
                self.next_victim
            })
        })
    }

    /// Adds the rows of `moves`, which are variables in increasing order, to the gradient.
    pub fn add(&mut self, moves: &[Term], state: &mut State, context: Context) -> Result<()> {
        if self.capacity == 0 {
            let context =
                context.sized_for(self.source.cost() * (moves.len() * state.len()) as f64);
            self.prepare(&state.rows, context)?;
            let (left, factors): (Vec<u32>, Vec<f64>) =
                moves.iter().map(|&(at, factor)| (state.rows[at as usize], factor)).unzip();
            let columns = self.columns.as_ref().expect("just prepared");
            return add_weighted(columns, &left, &factors, &mut state.gradient, context);
        }
        let (mut terms, mut missing, mut passing) = (Vec::new(), Vec::new(), 0);
        for (number, &(at, factor)) in moves.iter().enumerate() {
            let mut slot = self.slots[at as usize] as usize;
            if slot == ABSENT as usize {
                if self.owners.len() < self.capacity {
                    slot = self.claim(at as usize);
                } else if let Some(freed) = self.evict(state, moves) {
                    (self.slots[at as usize], self.owners[freed], slot) = (freed as u32, at, freed);
                } else {
                    (slot, passing) = (self.capacity + passing, passing + 1);
                }
                missing.push((slot, state.rows[at as usize]));
            }
            terms.push((slot as u32, factor));
            if passing == PASSING || number + 1 == moves.len() {
                self.compute(&mut missing, &state.rows, context)?;
                self.add_kept(&terms, &mut state.gradient, context)?;
                terms.clear();
                missing.clear();
                passing = 0;
            }
        }
        Ok(())
    }

    fn add_kept(&self, terms: &[Term], out: &mut [f64], context: Context) -> Result<()> {
        let context = context.sized_for(0.1 * (terms.len() * out.len()) as f64);
        let width = out.len().div_ceil(context.threads()).next_multiple_of(PANEL).min(64 * PANEL);
        let (values, stride) = (&self.values[..], self.stride);
        context.for_each(out.chunks_mut(width).enumerate(), |(number, out), _| {
            for terms in terms.chunks(STREAMS) {
                add_rows(out, terms, &values[number * width..], stride);
            }
            Ok(())
        })
    }
}
