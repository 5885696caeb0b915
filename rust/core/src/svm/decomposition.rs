//! The outer solver: decomposition (Osuna, Freund and Girosi, 1997; Joachims, 1999). It solves the
//! problem in a subset of the variables, by itself or by the inner solver, and then updates the
//! gradient from those that moved. The subset is the active set once that is small (shrinking), and
//! until then a working set.

use super::cache::Cache;
use super::newton;
use super::progress::Estimate;
use super::selection::{active_set, select_working_set};
use super::smo::{self, Block, Effort};
use super::state::{State, Violation, largest_gap};
use crate::kernel::{Precision, Source, Term};
use crate::{Buffer, Context, Result, Stop};

const FIRST_BLOCK: usize = 256;
const LARGEST_BLOCK: usize = 4096;
/// A problem this small is one block.
const WHOLE_BLOCK: usize = 384;
/// A large subproblem first narrows down to this share of its variables.
const WIDE_SHARE: usize = 12;
/// Nanoseconds a value above which rows are worth keeping, and computing in batches.
const COSTLY: f64 = 0.6;
/// An active set's rows are read more often, and a small one's from the processor's cache.
const COSTLY_WHEN_SHRUNK: f64 = 0.3;
const SMALL_SUBPROBLEM: usize = 1500;
/// A gap within this many roundings that stops falling for this many rounds will not fall further.
const NEAR_NOISE: f64 = 16.0;
const STALLED_ROUNDS: usize = 24;

/// The most variables in a block, for a job with this much memory.
pub fn largest_block(memory: usize) -> usize {
    (memory / 8 / block_bytes(1)).isqrt().clamp(2 * FIRST_BLOCK, LARGEST_BLOCK)
}

/// What a block of this many variables and its factorisation may take.
pub fn block_bytes(variables: usize) -> usize {
    16 * variables * variables
}

/// The kernel rows of one set of variables, and the memory left for its subsets.
pub struct Subproblem<'a, T> {
    pub cache: Cache<'a, T>,
    keeps_rows: bool,
    is_block: bool,
    memory_below: usize,
    spare: Option<Buffer<T>>,
    /// Σ|Δβ| over all moves, which bounds the gradient's rounding.
    pub total_step: f64,
    /// When it was last measured.
    pub gap: f64,
}

impl<T: Precision> Subproblem<'_, T> {
    /// Gives the variables at increasing positions new values. Returns the moves that
    /// [`Cache::add`] must then bring into the gradient.
    pub fn set(
        &mut self,
        state: &mut State,
        values: impl Iterator<Item = (u32, f64)>,
    ) -> Vec<Term> {
        let mut moves = Vec::new();
        for (at, beta) in values {
            if beta != state.beta[at as usize] {
                moves.push((at, state.beta[at as usize] - beta));
                self.total_step += (state.beta[at as usize] - beta).abs();
                state.set(at as usize, beta);
            }
        }
        moves
    }
}

#[derive(Clone, Copy)]
pub struct Goal {
    pub gap: f64,
    /// Σβ² of the variables outside the subproblem.
    pub outside: f64,
    /// The rounding of the gradient that does not depend on β.
    pub least_noise: f64,
    pub last_iteration: u64,
    /// More rounding than this ends the solve, whatever the gap.
    pub most_noise: f64,
}

/// Every choice here rests on counted, nominal work, never on a clock or on a worker's share of
/// the memory, so that the thread count changes no bit.
pub struct Decomposition<'a, T> {
    source: &'a dyn Source,
    largest: f64,
    cost: f64,
    largest_block: usize,
    pub block_size: usize,
    /// The inner solver's work when the block size was last reviewed.
    reviewed_at: f64,
    /// The work on the gradient since then.
    update_work: f64,
    block_buffer: Option<Buffer<T>>,
    pub effort: Effort,
}

impl<'a, T: Precision> Decomposition<'a, T> {
    pub fn new(source: &'a dyn Source, largest_block: usize, effort: Effort) -> Self {
        Self {
            source,
            largest: source.bounds().largest,
            cost: source.cost() * if T::IS_F64 { 2.0 } else { 1.0 },
            largest_block,
            block_size: FIRST_BLOCK,
            reviewed_at: effort.work,
            update_work: 0.0,
            block_buffer: None,
            effort,
        }
    }

    pub fn whole_problem(&self, len: usize, memory: usize) -> Result<Subproblem<'a, T>> {
        if len <= WHOLE_BLOCK {
            return Ok(Subproblem {
                is_block: true,
                ..self.subproblem(len, usize::MAX, true, None)?
            });
        }
        self.subproblem(len, memory, self.cost > COSTLY, None)
    }

    fn subproblem(
        &self,
        len: usize,
        memory: usize,
        keeps_rows: bool,
        spare: Option<Buffer<T>>,
    ) -> Result<Subproblem<'a, T>> {
        let cache =
            Cache::new(self.source, len, if keeps_rows { memory / 5 * 3 } else { 0 }, spare)?;
        let memory_below = memory.saturating_sub(cache.bytes());
        let (is_block, spare, total_step, gap) = (false, None, 0.0, f64::INFINITY);
        Ok(Subproblem { cache, keeps_rows, is_block, memory_below, spare, total_step, gap })
    }

    /// After an error `state` has the latest β, but its gradient and the cache are of no use.
    pub fn run(
        &mut self,
        subproblem: &mut Subproblem<'a, T>,
        state: &mut State,
        goal: Goal,
        progress: &mut Estimate,
        context: Context,
    ) -> Result<Stop> {
        let (mut previous, mut spent) = (Vec::new(), 0.0);
        let (mut best_gap, mut stalled) = (f64::INFINITY, 0);
        let mut squares = goal.outside + sum_of_squares(&state.beta);
        loop {
            let violations = state.violations();
            let gap = largest_gap(&violations);
            subproblem.gap = gap;
            progress.observe(state, gap, self.effort.iterations);
            context.check()?;
            let noise = goal.least_noise + T::ROUNDING * self.largest * squares.max(0.0).sqrt();
            stalled = if gap < best_gap || gap > NEAR_NOISE * noise { 0 } else { stalled + 1 };
            best_gap = best_gap.min(gap);
            let is_lost = gap <= noise || noise > goal.most_noise || stalled > STALLED_ROUNDS;
            if gap <= goal.gap {
                return Ok(Stop::Converged);
            } else if let Some(limit) = self.limit_reached(goal, context) {
                return Ok(limit);
            } else if is_lost || !gap.is_finite() {
                return Ok(Stop::Precision);
            }
            let (len, free) = (state.len(), state.free_count());
            let reads_rows = subproblem.keeps_rows
                && free * len * size_of::<T>() <= 16 * block_bytes(self.largest_block);
            // A new subproblem computes its rows afresh, which pays once this one has cost as much.
            let affordable = match reads_rows {
                true => (spent / (self.cost * free.max(self.block_size) as f64)) as usize,
                false => usize::MAX,
            };
            let (positions, is_working_set) = match subproblem.is_block {
                true => ((0..len as u32).collect(), false),
                false => self.choose(state, &violations, affordable, &mut previous),
            };
            let mut subset = state.subset(&positions);
            squares -= sum_of_squares(&subset.beta);
            let aim = |share: f64| goal.gap.max(gap * share).max(noise / 2.0);
            let (size, patience) = (subset.len(), 200 * subset.len() as u64 + 10_000);
            let solved = if subproblem.is_block {
                let limits = (aim(1e-4), patience);
                self.run_block(&mut subproblem.cache, None, &mut subset, limits, context)
            } else if size <= self.block_size {
                let (share, most) =
                    if is_working_set { (0.1, 4 * size as u64) } else { (0.02, patience) };
                // Most of these rows will be needed whole, and then the block is a mere copy.
                if self.cost > COSTLY && len <= 7 * size {
                    subproblem.cache.prefetch(&positions, &state.rows, context)?;
                }
                let mut cache =
                    Cache::new(self.source, size, usize::MAX, self.block_buffer.take())?;
                let outer = Some((&subproblem.cache, &positions[..]));
                let limits = (0.8 * aim(share), most);
                self.run_block(&mut cache, outer, &mut subset, limits, context)
                    .map(|()| self.block_buffer = Some(cache.into_buffer()))
            } else {
                let gap = if is_working_set { 0.9 * aim(0.2) } else { aim(0.01) };
                let goal = Goal { gap, outside: squares, ..goal };
                let keeps_rows = self.cost > COSTLY_WHEN_SHRUNK || size <= SMALL_SUBPROBLEM;
                let mut below = self.subproblem(
                    size,
                    subproblem.memory_below,
                    keeps_rows,
                    subproblem.spare.take(),
                )?;
                self.run(&mut below, &mut subset, goal, progress, context)
                    .map(|_| subproblem.spare = Some(below.cache.into_buffer()))
            };
            squares += sum_of_squares(&subset.beta);
            let moves = subproblem.set(state, positions.into_iter().zip(subset.beta));
            solved?;
            if moves.is_empty() {
                return Ok(self.limit_reached(goal, context).unwrap_or(Stop::Precision));
            }
            subproblem.cache.add(&moves, state, context)?;
            let per_value = if reads_rows { 0.03 * size_of::<T>() as f64 } else { self.cost };
            spent += per_value * (moves.len() * len) as f64;
            self.update_work += per_value * (moves.len() * len) as f64;
            if is_working_set {
                self.review_block_size(free);
            }
        }
    }

    fn limit_reached(&self, goal: Goal, context: Context) -> Option<Stop> {
        if context.out_of_time() {
            return Some(Stop::TimeLimit);
        }
        (self.effort.iterations >= goal.last_iteration).then_some(Stop::IterationLimit)
    }

    /// A block, or at most `affordable` variables; and whether they are a working set.
    fn choose(
        &self,
        state: &State,
        violations: &[Violation],
        affordable: usize,
        previous: &mut Vec<u32>,
    ) -> (Vec<u32>, bool) {
        if let Some(few) =
            active_set(state, violations, (state.len() / 2).min(affordable).max(self.block_size))
        {
            return (few, false);
        }
        let wide = state.len() / WIDE_SHARE;
        let size =
            if (2 * self.block_size..=affordable).contains(&wide) { wide } else { self.block_size };
        (select_working_set(state, violations, size, previous), true)
    }

    fn run_block(
        &mut self,
        cache: &mut Cache<'a, T>,
        outer: Option<(&Cache<'a, T>, &[u32])>,
        state: &mut State,
        limits: (f64, u64),
        context: Context,
    ) -> Result<()> {
        let mut block = Block { cache, outer, largest: self.largest };
        // Most rows get used, and a batch of them is quicker to compute and can be shared out.
        if self.cost > COSTLY || (context.threads() > 1 && state.len() > WHOLE_BLOCK) {
            block.compute_missing(&state.rows, context)?;
        }
        smo::optimise(state, &mut block, limits, &mut self.effort, context)
    }

    /// Small blocks crawl when many free variables are coupled: each is moved over and over. The
    /// size doubles once that has cost as much as filling, or factorising, a larger block would.
    fn review_block_size(&mut self, free: usize) {
        let larger = (2 * self.block_size).min(self.largest_block);
        let inner_work = self.effort.work - self.reviewed_at;
        if self.update_work > (1.5 * inner_work).max(4.0 * (larger * larger) as f64)
            || inner_work + self.update_work > newton::least_work(larger.min(free))
        {
            (self.reviewed_at, self.update_work) = (self.effort.work, 0.0);
            if 2 * free > self.block_size {
                self.block_size = larger;
            }
        }
    }
}

fn sum_of_squares(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum()
}
