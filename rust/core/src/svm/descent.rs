//! The outer solver. It hands a subset of the variables to itself (shrinking) or to the inner
//! solver (a working set), then updates its residual from the variables that moved.

use super::cache::Cache;
use super::selection::{unsettled, working_set};
use super::smo::{self, Block, Effort};
use super::state::{State, largest_gap};
use crate::kernel::{Precision, Source, Term};
use crate::{Buffer, Context, Result, Stop, tune};

const LARGEST_BLOCK: usize = 4096;

/// The most variables in a block, for a job with this much memory.
pub fn largest_block(memory: usize) -> usize {
    (memory / 8 / 16).isqrt().clamp(256, LARGEST_BLOCK)
}

/// What a block of this many variables and its factorisation may take.
pub fn block_bytes(variables: usize) -> usize {
    16 * variables * variables
}

/// The kernel rows of one set of variables, and the memory left for its subsets.
pub struct Level<'a, T> {
    cache: Cache<'a, T>,
    is_block: bool,
    /// Nominal: it ignores evictions, so that the memory budget changes no result.
    nanoseconds_a_value: f64,
    memory_below: usize,
    spare: Option<Buffer<T>>,
    /// Σ|Δβ| over all moves, which bounds the residual's rounding.
    pub travel: f64,
}

impl<T: Precision> Level<'_, T> {
    /// Gives the variables at increasing `positions` new values.
    pub fn set(
        &mut self,
        state: &mut State,
        values: impl Iterator<Item = (u32, f64)>,
        context: Context,
    ) -> Result<usize> {
        let mut moves: Vec<Term> = Vec::new();
        for (at, beta) in values {
            if beta != state.beta[at as usize] {
                moves.push((at, state.beta[at as usize] - beta));
                self.travel += (state.beta[at as usize] - beta).abs();
                state.set(at as usize, beta);
            }
        }
        if !moves.is_empty() {
            self.cache.add(&moves, state, context)?;
        }
        Ok(moves.len())
    }
}

/// Told the variables and their gap each round, and whether they are all of the problem's.
pub type Observer<'o> = &'o mut dyn FnMut(&State, f64, bool);

#[derive(Clone, Copy)]
pub struct Goal {
    pub gap: f64,
    /// Σβ² of the variables outside the level.
    pub outside: f64,
    /// The rounding of the residual that does not depend on β.
    pub least_noise: f64,
    pub last_iteration: u64,
    pub is_top: bool,
}

pub struct Descent<'a, T> {
    source: &'a dyn Source,
    largest: f64,
    cost: f64,
    largest_block: usize,
    block_size: usize,
    /// The inner solver's work when the block size was last reviewed.
    reviewed_at: f64,
    /// The nominal nanoseconds spent on residuals since then.
    update_work: f64,
    block_buffer: Option<Buffer<T>>,
    pub effort: Effort,
}

impl<'a, T: Precision> Descent<'a, T> {
    pub fn new(source: &'a dyn Source, largest_block: usize, effort: Effort) -> Self {
        Self {
            source,
            largest: source.bounds().largest,
            cost: source.cost() * if T::IS_F64 { 2.0 } else { 1.0 },
            largest_block,
            block_size: tune!("Q", 256.0) as usize,
            reviewed_at: effort.work,
            update_work: 0.0,
            block_buffer: None,
            effort,
        }
    }

    pub fn top_level(&self, len: usize, memory: usize) -> Result<Level<'a, T>> {
        let is_block = len <= tune!("WHOLE", 384.0) as usize;
        let keeps_rows = self.cost > tune!("TOPCACHE", 0.6);
        let mut level = self.level(len, if is_block { usize::MAX } else { memory }, keeps_rows || is_block, None)?;
        level.is_block = is_block;
        Ok(level)
    }

    fn level(&self, len: usize, memory: usize, keeps_rows: bool, spare: Option<Buffer<T>>) -> Result<Level<'a, T>> {
        let cache = Cache::new(self.source, len, if keeps_rows { memory / 5 * 3 } else { 0 }, spare)?;
        let memory_below = memory.saturating_sub(cache.bytes());
        let nanoseconds_a_value = if keeps_rows { 0.03 * size_of::<T>() as f64 } else { self.cost };
        Ok(Level { cache, nanoseconds_a_value, is_block: false, memory_below, spare: None, travel: 0.0 })
    }

    pub fn run(
        &mut self,
        level: &mut Level<'a, T>,
        state: &mut State,
        goal: Goal,
        observer: Observer,
        context: Context,
    ) -> Result<Stop> {
        let mut previous = Vec::new();
        let mut squares = goal.outside + sum_of_squares(&state.beta);
        loop {
            let windows = state.windows();
            let gap = largest_gap(&windows);
            observer(state, gap, goal.is_top);
            context.check()?;
            let noise = goal.least_noise + T::ROUNDING * self.largest * squares.max(0.0).sqrt();
            if gap <= goal.gap {
                return Ok(Stop::Converged);
            } else if context.out_of_time() {
                return Ok(Stop::TimeLimit);
            } else if self.effort.iterations >= goal.last_iteration {
                return Ok(Stop::IterationLimit);
            } else if gap <= noise * tune!("NOISE", 1.0) || !gap.is_finite() {
                return Ok(Stop::Precision);
            }
            let aim = |share: f64| goal.gap.max(gap * share).max(noise / 2.0);
            let len = state.len();
            let most = (len as f64 * tune!("SHRINK", 0.5)) as usize;
            let unsettled = match level.is_block {
                true => Some((0..len as u32).collect()),
                false => unsettled(state, &windows, most.max(self.block_size)),
            };
            let is_working_set = unsettled.is_none();
            let mut wide = (len as f64 / tune!("WIDE", 12.0)) as usize;
            if wide < 2 * self.block_size { wide = self.block_size; }
            let positions = unsettled.unwrap_or_else(|| working_set(state, &windows, wide, &mut previous));
            let mut subset = state.subset(&positions);
            squares -= sum_of_squares(&subset.beta);
            let (size, patience) = (subset.len() as u64, 200 * subset.len() as u64 + 10_000);
            if level.is_block {
                self.run_block(&mut level.cache, None, &mut subset, (aim(1e-4), patience), context)?;
            } else if subset.len() <= self.block_size {
                let limits = match is_working_set {
                    true => (aim(tune!("INNER", 0.1)) * tune!("UNDER", 0.8), (tune!("STEPS", 4.0) * size as f64) as u64),
                    false => (aim(tune!("DEEPBLOCK", 0.02)) * tune!("UNDER", 0.8), patience),
                };
                let mut cache = Cache::new(self.source, subset.len(), usize::MAX, self.block_buffer.take())?;
                self.run_block(&mut cache, Some((&level.cache, &positions)), &mut subset, limits, context)?;
                self.block_buffer = Some(cache.into_buffer());
            } else {
                let goal = Goal { gap: if is_working_set { aim(tune!("WIDEAIM", 0.1)) * 0.9 } else { aim(tune!("DEEP", 0.05)) }, outside: squares, is_top: false, ..goal };
                let keeps_rows = self.cost > tune!("SUBCACHE", 0.3) || subset.len() <= tune!("SMALLCACHE", 1500.0) as usize;
                let mut below = self.level(subset.len(), level.memory_below, keeps_rows, level.spare.take())?;
                self.run(&mut below, &mut subset, goal, observer, context)?;
                level.spare = Some(below.cache.into_buffer());
            }
            squares += sum_of_squares(&subset.beta);
            let moved = level.set(state, positions.into_iter().zip(subset.beta), context)?;
            if tune!("TRACE", 0.0) > 0.0 {
                eprintln!("len {len} gap {gap:.4} subset {size} ws {is_working_set} moved {moved} iterations {} q {}", self.effort.iterations, self.block_size);
            }
            self.update_work += level.nanoseconds_a_value * (moved * len) as f64;
            if moved == 0 && !context.out_of_time() && self.effort.iterations < goal.last_iteration {
                return Ok(Stop::Precision);
            }
            if is_working_set {
                self.review_block_size(state);
            }
        }
    }

    fn run_block(
        &mut self,
        cache: &mut Cache<'a, T>,
        outer: Option<(&Cache<'a, T>, &[u32])>,
        state: &mut State,
        limits: (f64, u64),
        context: Context,
    ) -> Result<()> {
        // A costly source is several times quicker on many rows at once than on one.
        if self.cost > tune!("EAGER", 0.6) {
            let is_known = |at: usize| {
                cache.row(at).or_else(|| outer.and_then(|(outer, positions)| outer.row(positions[at] as usize))).is_some()
            };
            let wanted: Vec<usize> = (0..state.len()).filter(|&at| !is_known(at)).collect();
            cache.compute_all(&wanted, &state.rows, context)?;
        }
        let mut block = Block { cache, outer, largest: self.largest };
        smo::optimise(state, &mut block, limits, &mut self.effort, context)
    }

    /// Small blocks crawl when many free variables are coupled: each is moved over and over. The
    /// size doubles once that has cost as much as filling a larger block a few times would.
    fn review_block_size(&mut self, state: &State) {
        let larger = (2 * self.block_size).min(self.largest_block);
        let inner_work = self.effort.work - self.reviewed_at;
        let is_spent_outside = self.update_work > tune!("BALANCE", 1.5) * inner_work
            && self.update_work > tune!("FILLS", 4.0) * (larger * larger) as f64;
        if is_spent_outside || inner_work + self.update_work > tune!("GROW", 2.0) * super::newton::least_work(larger) {
            (self.reviewed_at, self.update_work) = (self.effort.work, 0.0);
            if 2 * (0..state.len()).filter(|&at| state.is_free(at)).count() > self.block_size {
                self.block_size = larger.max(self.block_size);
            }
        }
    }
}

fn sum_of_squares(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum()
}
