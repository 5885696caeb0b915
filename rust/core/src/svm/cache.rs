//! Kernel rows against one set of variables, recomputed or kept. Either way gives the same bits.

use super::state::State;
use crate::kernel::{
    Columns, Combination, LINES, PANEL, Precision, Source, add_in_place, fill_rows, mirror,
};
use crate::linalg::pieces;
use crate::simd::gather;
use crate::{Buffer, Context, Result};

const ABSENT: u32 = u32::MAX;
/// Slots through which rows pass when no lasting one is free.
const PASSING: usize = 96;
/// Nominal nanoseconds to read a kept value in its turn, and to pick one out.
pub const READING: f64 = 0.12;
pub const PICKING: f64 = 0.6;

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
            None => Buffer::scratch(slots * stride)?,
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

    /// A variable's row, padded with zeros to whole panels, if it is kept.
    #[inline(always)]
    pub fn row(&self, at: usize) -> Option<&[T]> {
        let slot = *self.slots.get(at).filter(|&&slot| slot != ABSENT)?;
        Some(&self.values[slot as usize * self.stride..][..self.stride])
    }

    fn has_room_for_all(&self) -> bool {
        self.capacity > 0 && self.capacity == self.slots.len()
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

    /// Takes over the rows that a larger set's cache has, in which these variables are at
    /// `positions`. This cache must be empty, and stays so unless it has room for all.
    pub fn inherit(&mut self, outer: &Self, positions: &[u32], context: Context) -> Result<()> {
        if !self.has_room_for_all() {
            return Ok(());
        }
        let mut known = Vec::new();
        for (at, &position) in positions.iter().enumerate() {
            if let Some(row) = outer.row(position as usize) {
                self.claim(at);
                known.push(row);
            }
        }
        let context = context.sized_for(PICKING * (known.len() * positions.len()) as f64);
        let (stride, values) = (self.stride, &mut self.values[..known.len() * self.stride]);
        context.for_each(values.chunks_mut(16 * stride).zip(known.chunks(16)), |(out, rows), _| {
            for (number, out) in out.chunks_mut(stride).enumerate() {
                gather(rows[number], rows.get(number + 1).unwrap_or(&rows[0]), positions, out);
                out[positions.len()..].fill(T::ZERO);
            }
            Ok(())
        })
    }

    /// Fills an empty cache that has room for all, with one triangle and its mirror image. `outer`
    /// is as for [`Self::inherit`].
    pub fn complete(
        &mut self,
        outer: Option<(&Self, &[u32])>,
        rows: &[u32],
        context: Context,
    ) -> Result<()> {
        let (len, stride) = (rows.len(), self.stride);
        let known =
            |at: usize| outer.and_then(|(outer, positions)| outer.row(positions[at] as usize));
        let context = context.sized_for(self.source.cost().max(PICKING) * (len * len / 2) as f64);
        if (0..len).any(|at| known(at).is_none()) {
            self.prepare(rows, context)?;
        }
        (0..len).for_each(|at| _ = self.claim(at));
        let (values, columns) = (&mut self.values[..len * stride], self.columns.as_ref());
        let bands = pieces(0..len, PANEL).zip(values.chunks_mut(PANEL * stride)).rev();
        context.for_each(bands, |(band, values), context| {
            let (mut left, mut outs) = (Vec::new(), Vec::new());
            for (at, out) in band.clone().zip(values.chunks_mut(stride)) {
                out[len..].fill(T::ZERO);
                if let (Some(row), Some((_, positions))) = (known(at), outer) {
                    gather(row, known((at + 1) % len).unwrap_or(row), &positions[..band.end], out);
                } else {
                    left.push(rows[at]);
                    outs.push(&mut out[..band.end]);
                }
            }
            columns
                .filter(|_| !left.is_empty())
                .map_or(Ok(()), |it| fill_rows(it, &left, &mut outs, context))
        })?;
        mirror(values.chunks_mut(stride), PANEL, context)
    }

    pub fn is_empty(&self) -> bool {
        self.owners.is_empty()
    }

    /// Keeps the rows at `positions`, if there is room for every variable's.
    pub fn fetch(&mut self, positions: &[u32], rows: &[u32], context: Context) -> Result<()> {
        if !self.has_room_for_all() {
            return Ok(());
        }
        let mut placed = Vec::new();
        for at in positions.iter().map(|&at| at as usize) {
            if self.slots[at] == ABSENT {
                placed.push((self.claim(at), rows[at]));
            }
        }
        self.compute(&mut placed, rows, context)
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

    /// Takes a slot from a variable that sits at a bound everywhere and has not `moved`.
    fn evict(&mut self, states: &[&mut State], moved: &[u32]) -> Option<usize> {
        (0..8).find_map(|_| {
            self.next_victim = (self.next_victim + 1) % self.capacity;
            let owner = self.owners[self.next_victim];
            let is_needed = states.iter().any(|state| state.is_free(owner as usize))
                || moved.binary_search(&owner).is_ok();
            (!is_needed).then(|| {
                self.slots[owner as usize] = ABSENT;
                self.next_victim
            })
        })
    }

    /// Adds to each state's gradient its output of `moves`, whose left rows are variables.
    pub fn add(
        &mut self,
        moves: Combination,
        states: &mut [&mut State],
        context: Context,
    ) -> Result<()> {
        let len = states[0].len() as f64;
        if self.capacity == 0 {
            let context = context.sized_for(moves.work(self.source.cost()) * len);
            self.prepare(&states[0].rows, context)?;
            let columns = self.columns.as_ref().expect("just prepared");
            return moves.among(&states[0].rows).add_to(columns, gradients(states), context);
        }
        let (groups, mut first) = (moves.groups(), 0);
        let (mut slots, mut missing, mut passing) = (Vec::new(), Vec::new(), 0);
        for (number, moved) in moves.left.chunks(LINES).enumerate() {
            for &at in moved {
                let mut slot = self.slots[at as usize] as usize;
                if slot == ABSENT as usize {
                    slot = self.slot_for(at, states, &moves.left).unwrap_or_else(|| {
                        passing += 1;
                        self.capacity + passing - 1
                    });
                    missing.push((slot, states[0].rows[at as usize]));
                }
                slots.push(slot);
            }
            if passing + LINES > PASSING || (number + 1) * LINES >= moves.left.len() {
                self.compute(&mut missing, &states[0].rows, context)?;
                let rows: Vec<_> =
                    slots.drain(..).map(|it| &self.values[it * self.stride..]).collect();
                let share = rows.len() as f64 / moves.left.len() as f64;
                let context = context.sized_for(share * moves.work(READING) * len);
                let all = [(0..states[0].len(), 0)];
                add_in_place(&groups, (first, &rows), (&all, None), gradients(states), context)?;
                missing.clear();
                (passing, first) = (0, number + 1);
            }
        }
        Ok(())
    }

    /// A lasting slot, if one can be had.
    fn slot_for(&mut self, at: u32, states: &[&mut State], moved: &[u32]) -> Option<usize> {
        if self.owners.len() < self.capacity {
            return Some(self.claim(at as usize));
        }
        let freed = self.evict(states, moved)?;
        (self.slots[at as usize], self.owners[freed]) = (freed as u32, at);
        Some(freed)
    }
}

fn gradients<'a>(states: &'a mut [&mut State]) -> Vec<&'a mut [f64]> {
    states.iter_mut().map(|state| &mut state.gradient[..]).collect()
}
