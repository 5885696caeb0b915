//! The kernel rows of one set of variables: where they come from, and what they cost.

use super::cache::{Cache, PICKING, READING};
use super::iterate::Iterate;
use crate::kernel::{Combination, Precision, Source};
use crate::{Buffer, Context, Result};

/// A problem this small is one block.
const WHOLE_BLOCK: usize = 384;
/// Nanoseconds a value above which rows are worth keeping, and computing in batches.
const COSTLY: f64 = 0.6;
/// A subset's rows are read more often, and a small one's from the processor's cache.
const COSTLY_WHEN_SHRUNK: f64 = 0.3;
const SMALL_SUBPROBLEM: usize = 1500;

#[derive(Clone, Copy, PartialEq)]
enum Rows {
    Computed,
    /// Read from a stored source each time.
    Stored,
    /// As many as there is room for, from their first use on.
    Kept,
    /// All are kept, and the inner solver takes the whole subproblem.
    Block,
}

pub struct Subproblem<'a, T> {
    source: &'a dyn Source,
    cache: Cache<'a, T>,
    rows: Rows,
    /// What is left for its subsets, and the pages of the last.
    memory_below: usize,
    spare: Option<Buffer<T>>,
}

impl<'a, T: Precision> Subproblem<'a, T> {
    pub fn whole_problem(source: &'a dyn Source, len: usize, memory: usize) -> Result<Self> {
        let rows = match () {
            () if len <= WHOLE_BLOCK => Rows::Block,
            () if is_stored::<T>(source) => Rows::Stored,
            () if cost::<T>(source) > COSTLY => Rows::Kept,
            () => Rows::Computed,
        };
        Self::new(source, len, memory, rows, None)
    }

    fn new(
        source: &'a dyn Source,
        len: usize,
        memory: usize,
        rows: Rows,
        spare: Option<Buffer<T>>,
    ) -> Result<Self> {
        let bytes = match rows {
            Rows::Block => usize::MAX,
            Rows::Kept => memory / 5 * 3,
            Rows::Computed | Rows::Stored => 0,
        };
        let cache = Cache::new(source, len, bytes, spare)?;
        let memory_below = memory.saturating_sub(cache.bytes());
        Ok(Self { source, cache, rows, memory_below, spare: None })
    }

    pub fn is_block(&self) -> bool {
        self.rows == Rows::Block
    }

    /// Whether a value is picked out of a kept row sooner than the source gives it.
    fn passes_rows_on(&self) -> bool {
        cost::<T>(self.source) > COSTLY || is_stored::<T>(self.source)
    }

    /// Nominal nanoseconds for a value: in an update of the gradients, and for a subset, if it is
    /// read rather than computed. `fits` tells whether the free variables' rows would.
    pub fn costs(&self, fits: bool) -> (f64, Option<f64>) {
        let cost = cost::<T>(self.source);
        if self.rows == Rows::Computed || (self.rows == Rows::Kept && !fits) {
            return (cost, None);
        }
        (READING * size_of::<T>() as f64 / 4.0, Some(cost.clamp(PICKING, 1.5 * PICKING)))
    }

    /// The subproblem in the variables at `positions`. Give it back to [`Self::reclaim`].
    pub fn subset(&mut self, positions: &[u32], context: Context) -> Result<Self> {
        let keeps_rows = cost::<T>(self.source) > COSTLY_WHEN_SHRUNK
            || is_stored::<T>(self.source)
            || positions.len() <= SMALL_SUBPROBLEM;
        let rows = if keeps_rows { Rows::Kept } else { Rows::Computed };
        let mut below =
            Self::new(self.source, positions.len(), self.memory_below, rows, self.spare.take())?;
        if self.passes_rows_on() {
            below.cache.inherit(&self.cache, positions, context)?;
        }
        Ok(below)
    }

    pub fn reclaim(&mut self, subset: Self) {
        self.spare = Some(subset.cache.into_buffer());
    }

    /// The block of this whole subproblem, which [`Self::is_block`]. Its variables have these
    /// `rows`.
    pub fn as_block(&mut self, rows: &[u32], context: Context) -> Result<&Cache<'a, T>> {
        if self.cache.is_empty() {
            self.cache.complete(None, rows, context)?;
        }
        Ok(&self.cache)
    }

    /// The block of the variables at `positions`, in `spare` if that is large enough.
    pub fn block(
        &mut self,
        (rows, positions): (&[u32], &[u32]),
        spare: Option<Buffer<T>>,
        context: Context,
    ) -> Result<Cache<'a, T>> {
        // Most of these rows will be needed whole, and then the block is a mere copy.
        if cost::<T>(self.source) > COSTLY && rows.len() <= 7 * positions.len() {
            self.cache.fetch(positions, rows, context)?;
        }
        let mut block = Cache::new(self.source, positions.len(), usize::MAX, spare)?;
        let own: Vec<u32> = positions.iter().map(|&at| rows[at as usize]).collect();
        block.complete(self.passes_rows_on().then_some((&self.cache, positions)), &own, context)?;
        Ok(block)
    }

    /// Brings each iterate's output of `moves` into its gradient.
    pub fn update<'b>(
        &mut self,
        iterates: impl Iterator<Item = &'b mut Iterate>,
        moves: Combination,
        context: Context,
    ) -> Result<()> {
        if moves.left.is_empty() {
            return Ok(());
        }
        let mut states: Vec<_> = iterates.map(|it| &mut it.state).collect();
        if self.is_block() {
            self.as_block(&states[0].rows, context)?;
        }
        self.cache.add(moves, &mut states, context)
    }
}

fn cost<T: Precision>(source: &dyn Source) -> f64 {
    if T::IS_F64 { source.exact_cost() } else { source.cost() }
}

fn is_stored<T: Precision>(source: &dyn Source) -> bool {
    !T::IS_F64 && source.layout().is_some()
}
