//! The outer solver: decomposition (Osuna, Freund and Girosi, 1997; Joachims, 1999), of one or more
//! problems on the same variables and kernel, in step. It solves them all in one subset of the
//! variables, by itself or by the inner solver, and then updates their gradients in one pass over
//! the rows that moved. The subset is the active set once that is small (shrinking), and until then
//! a working set.

use super::cache::Cache;
use super::iterate::{Iterate, Running};
use super::newton;
use super::progress::Estimate;
use super::selection::{Candidate, active_set, sample_violators, select_working_set};
use super::smo::{self, Block};
use super::subproblem::Subproblem;
use crate::kernel::{Combination, PANEL, Precision, Term};
use crate::pool::Crew;
use crate::{Buffer, Context, Result, Stop};

const FIRST_BLOCK: usize = 256;
const LARGEST_BLOCK: usize = 4096;
/// A large subproblem first narrows down to this share of its variables.
const WIDE_SHARE: usize = 12;

/// The most variables in a block, for a job with this much memory.
pub fn largest_block(memory: usize) -> usize {
    (memory / 8 / block_bytes(1)).isqrt().clamp(2 * FIRST_BLOCK, LARGEST_BLOCK)
}

/// What a block of this many variables and two factorisations of it may take.
pub fn block_bytes(variables: usize) -> usize {
    16 * variables * variables
}

/// What a round works on.
#[derive(Clone, Copy, PartialEq)]
enum Subset {
    Whole,
    ActiveSet,
    WorkingSet,
}

/// What a run remembers from round to round.
#[derive(Default)]
struct History {
    /// The last working set.
    previous: Vec<u32>,
    /// The nominal work on the gradients.
    spent: f64,
    /// Whether a wide working set has had few moves, as a sample of violators then would.
    is_sparse: bool,
}

/// Every choice here rests on counted, nominal work, never on a clock or on a worker's share of
/// the memory, so that the thread count changes no bit.
pub struct Decomposition<'a, T> {
    crew: &'a Crew,
    /// No kernel value is larger.
    largest: f64,
    largest_block: usize,
    pub block_size: usize,
    /// The work on blocks and on the gradients, since the block size was last reviewed.
    inner_work: f64,
    update_work: f64,
    block_buffer: Option<Buffer<T>>,
}

impl<'a, T: Precision> Decomposition<'a, T> {
    pub fn new(largest: f64, largest_block: usize, crew: &'a Crew) -> Self {
        let (block_size, inner_work, update_work) = (FIRST_BLOCK, 0.0, 0.0);
        Self {
            crew,
            largest,
            largest_block,
            block_size,
            inner_work,
            update_work,
            block_buffer: None,
        }
    }

    /// Until each iterate has its `stop`. After an error they have their latest β, but the cache
    /// and the gradients of those without a `stop` are of no use.
    pub fn run(
        &mut self,
        subproblem: &mut Subproblem<T>,
        iterates: Vec<&mut Iterate>,
        progress: &mut Estimate,
        context: Context,
    ) -> Result<()> {
        let len = iterates.first().map_or(0, |it| it.state.len());
        let mut live: Vec<_> = iterates.into_iter().map(Running::new).collect();
        let (mut history, rounding) = (History::default(), T::ROUNDING * self.largest);
        loop {
            let context = self.crew.share(context);
            context.sized_for(0.3 * (live.len() * len) as f64).for_each(
                live.iter_mut(),
                |it, _| {
                    it.measure(rounding, context);
                    Ok(())
                },
            )?;
            if let Some(Running { iterate, .. }) = live.iter().find(|it| it.iterate.goal.leads) {
                progress.observe(&iterate.state, iterate.gap, iterate.effort.iterations);
            }
            live.retain(|it| it.iterate.stop.is_none());
            let Some(free) = live.iter().map(|it| it.free).max() else { return Ok(()) };
            let fits = free * len * size_of::<T>() <= 16 * block_bytes(self.largest_block);
            let (per_value, picking) = subproblem.costs(fits);
            // A subset must first get its rows, which pays once this one has cost as much.
            let per_variable = |picking: f64| picking * free.max(self.block_size) as f64;
            // A large one would take more memory than it saves time.
            let affordable = picking.map_or(usize::MAX, |it| {
                ((history.spent / per_variable(it)) as usize).min(2 * self.largest_block)
            });
            let (positions, subset) = match subproblem.is_block() {
                true => ((0..len as u32).collect(), Subset::Whole),
                false => self.choose(&live, free, affordable, &mut history),
            };
            let moves =
                self.solve(subproblem, &mut live, (&positions, subset), progress, context)?;
            for (it, _) in live.iter_mut().zip(&moves).filter(|(_, moves)| moves.is_empty()) {
                it.iterate.stop = it.iterate.limit_reached(context).or(Some(Stop::Precision));
            }
            let moves = Combination::new(moves, None, context)?;
            let (size, moved) = (positions.len(), moves.left.len());
            let work = moves.work(per_value) * len as f64;
            subproblem.update(live.iter_mut().map(|it| &mut *it.iterate), moves, context)?;
            history.spent += work;
            history.is_sparse |= size > self.block_size && 5 * moved <= size;
            if subset == Subset::WorkingSet && size <= self.block_size {
                self.update_work += work;
                self.inner_work += picking.unwrap_or(per_value) * (size * size / 2) as f64;
                // A block that is mostly idle is large enough.
                if 3 * moved > size {
                    self.review_block_size(free, live.len());
                }
            }
            live.retain(|it| it.iterate.stop.is_none());
        }
    }

    /// A block, or about `affordable` variables at most. No problem has more than `free` free ones.
    fn choose(
        &self,
        live: &[Running],
        free: usize,
        affordable: usize,
        history: &mut History,
    ) -> (Vec<u32>, Subset) {
        let problems: Vec<Candidate> =
            live.iter().map(|it| (&it.iterate.state, &it.violations[..])).collect();
        let len = problems[0].0.len();
        let (most, wide) = ((len / 2).min(affordable).max(self.block_size), len / WIDE_SHARE);
        // Every free variable is active.
        if free <= most
            && let Some(few) = active_set(&problems, most)
        {
            return (few, Subset::ActiveSet);
        }
        let is_wide = (2 * self.block_size..=affordable).contains(&wide);
        let is_early = is_wide && 2 * free <= wide && !history.is_sparse;
        let sample = is_early.then(|| sample_violators(&problems, wide)).flatten();
        let size = if is_wide { wide } else { self.block_size };
        let worst = || select_working_set(&problems, size, &mut history.previous);
        (sample.unwrap_or_else(worst), Subset::WorkingSet)
    }

    /// Solves each problem in the variables at `positions`, and returns its moves.
    fn solve(
        &mut self,
        outer: &mut Subproblem<T>,
        live: &mut [Running],
        (positions, subset): (&[u32], Subset),
        progress: &mut Estimate,
        context: Context,
    ) -> Result<Vec<Vec<Term>>> {
        let (size, is_block) = (positions.len() as u64, positions.len() <= self.block_size);
        // The share of the gap that is to be left, and how far below that a subproblem is solved.
        let (share, margin) = match (subset, is_block) {
            (Subset::Whole, _) => (1e-4, 1.0),
            (Subset::ActiveSet, true) => (0.02, 0.8),
            (Subset::ActiveSet, false) => (0.01, 1.0),
            (Subset::WorkingSet, true) => (0.1, 0.8),
            (Subset::WorkingSet, false) => (0.2, 0.9),
        };
        let steps = if subset == Subset::WorkingSet { 4 * size } else { 200 * size + 10_000 };
        let mut parts: Vec<Iterate> =
            live.iter_mut().map(|it| it.subset(positions, margin * it.aim(share))).collect();
        let rows = &live[0].iterate.state.rows;
        let solved = if subset == Subset::Whole {
            let block = outer.as_block(rows, context);
            block.and_then(|block| self.run_block(block, &mut parts, steps, context))
        } else if is_block {
            outer.block((rows, positions), self.block_buffer.take(), context).and_then(|block| {
                self.run_block(&block, &mut parts, steps, context)
                    .map(|()| self.block_buffer = Some(block.into_buffer()))
            })
        } else {
            outer.subset(positions, context).and_then(|mut below| {
                self.run(&mut below, parts.iter_mut().collect(), progress, context)
                    .map(|()| outer.reclaim(below))
            })
        };
        let moves =
            live.iter_mut().zip(parts).map(|(it, part)| it.adopt(positions, part)).collect();
        solved.map(|()| moves)
    }

    /// The inner solver for each problem, for about so many `steps`.
    fn run_block(
        &mut self,
        cache: &Cache<T>,
        parts: &mut [Iterate],
        steps: u64,
        context: Context,
    ) -> Result<()> {
        let (block, size) = (Block { cache, largest: self.largest }, parts[0].state.len());
        let work = |parts: &[Iterate]| parts.iter().map(|it| it.effort.work).sum::<f64>();
        // Each may factorise, within the memory of the largest block.
        let workers = (parts.len() * size / 100).min((self.largest_block / size).pow(2).max(2));
        let before = work(parts);
        context.for_each_on(
            workers,
            parts.iter_mut(),
            |Iterate { state, effort, goal, .. }, context| {
                smo::optimise(state, &block, (goal.gap, steps), effort, context)
            },
        )?;
        self.inner_work += work(parts) - before;
        Ok(())
    }

    /// Small blocks crawl when many free variables are coupled: each is moved over and over. The
    /// size grows once that has cost as much as filling, or factorising, a larger block would.
    fn review_block_size(&mut self, free: usize, problems: usize) {
        let larger = (self.block_size * 3 / 2).next_multiple_of(PANEL).min(self.largest_block);
        let factorising = problems as f64 * newton::least_work(larger.min(free));
        if self.update_work > (2.5 * self.inner_work).max(4.0 * (larger * larger) as f64)
            || self.inner_work + self.update_work > factorising
        {
            (self.inner_work, self.update_work) = (0.0, 0.0);
            if 2 * free > self.block_size {
                self.block_size = larger;
            }
        }
    }
}
