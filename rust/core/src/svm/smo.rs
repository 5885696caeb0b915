//! The inner solver: sequential minimal optimisation on a block that fits in the processor's
//! caches, with second-order selection (Fan, Chen and Lin, 2005).

use super::cache::Cache;
use super::newton;
use super::problem::Groups;
use super::state::State;
use crate::kernel::{PANEL, Precision};
use crate::simd::{Lanes, Real, Simd};
use crate::{Context, Result, dispatch};

/// The square block of kernel values between a few variables, each row fetched when first used.
pub struct Block<'a, 'b, T> {
    pub cache: &'b mut Cache<'a, T>,
    /// A larger set's cache, and where these variables are in that set.
    pub outer: Option<(&'b Cache<'a, T>, &'b [u32])>,
    /// No kernel value is larger.
    pub largest: f64,
}

impl<T: Precision> Block<'_, '_, T> {
    /// Computes, in one batch, the rows that the outer cache cannot give.
    pub fn compute_missing(&mut self, rows: &[u32], context: Context) -> Result<()> {
        let in_outer =
            |at: usize| self.outer.and_then(|(outer, positions)| outer.row(positions[at] as usize));
        let is_missing = |&at: &usize| self.cache.row(at).or_else(|| in_outer(at)).is_none();
        let missing: Vec<usize> = (0..rows.len()).filter(is_missing).collect();
        self.cache.compute_all(&missing, rows, context)
    }

    #[inline(never)]
    fn fetch(&mut self, at: usize, rows: &[u32], context: Context) -> Result<()> {
        if let Some((outer, positions)) = self.outer
            && let Some(row) = outer.row(positions[at] as usize)
        {
            self.cache.insert(at, |out| {
                out.iter_mut().zip(positions).for_each(|(out, &at)| *out = row[at as usize]);
            });
            return Ok(());
        }
        self.cache.compute_one(at, rows, context)
    }

    #[inline(always)]
    fn ensure(&mut self, at: usize, rows: &[u32], context: Context) -> Result<()> {
        if self.cache.row(at).is_some() { Ok(()) } else { self.fetch(at, rows, context) }
    }

    #[inline(always)]
    pub fn row(&self, at: usize) -> &[T] {
        self.cache.row(at).expect("ensured before use")
    }
}

/// What the inner solver has done over a whole fit.
#[derive(Clone, Default)]
pub struct Effort {
    pub iterations: u64,
    /// Nominal nanoseconds. Counted, never measured, so that results repeat.
    pub work: f64,
    /// The work of pair steps that no Newton step has yet been matched against.
    credit: f64,
}

/// The state in the block's precision, padded to whole panels, each group's centre taken off.
struct Lines<T> {
    residual: Vec<T>,
    diagonal: Vec<T>,
    /// For each group, with the other's variables ruled out.
    rise: Vec<Vec<T>>,
    fall: Vec<Vec<T>>,
}

impl<T: Real> Lines<T> {
    fn new(state: &State) -> Self {
        let filled = |value: f64| vec![T::of(value); state.len().next_multiple_of(PANEL)];
        let (mut residual, mut diagonal) = (filled(0.0), filled(0.0));
        diagonal.iter_mut().zip(&state.diagonal).for_each(|(out, &value)| *out = T::of(value));
        for (span, window) in state.spans().zip(state.windows()) {
            let centre = if state.groups == Groups::None { 0.0 } else { window.centre() };
            span.for_each(|at| residual[at] = T::of(state.residual[at] - centre));
        }
        let rise = state.spans().map(|_| filled(f64::NEG_INFINITY)).collect();
        let fall = state.spans().map(|_| filled(f64::INFINITY)).collect();
        let mut lines = Self { residual, diagonal, rise, fall };
        (0..state.len()).for_each(|at| lines.follow(state, at));
        lines
    }

    #[inline(always)]
    fn follow(&mut self, state: &State, at: usize) {
        self.rise[state.groups.of(at)][at] = T::of(state.rise[at]);
        self.fall[state.groups.of(at)][at] = T::of(state.fall[at]);
    }
}

/// The largest key in each lane so far, and the start of the vector that it came from.
#[derive(Clone, Copy)]
struct Best<V> {
    keys: V,
    starts: V,
}

impl<V: Lanes> Best<V> {
    #[inline(always)]
    fn new() -> Self {
        Self { keys: V::of(f64::NEG_INFINITY), starts: V::zero() }
    }

    #[inline(always)]
    fn offer(&mut self, keys: V, start: V) {
        self.starts = keys.select_greater(self.keys, start, self.starts);
        self.keys = keys.max(self.keys);
    }

    #[inline(always)]
    fn winner(self) -> (f64, usize) {
        let key = self.keys.largest();
        let lane = V::splat(key).greater_bits(self.keys).trailing_ones() as usize;
        let mut starts = [V::Scalar::ZERO; 16];
        self.starts.store(&mut starts);
        (key.wide(), starts[lane % 16].wide() as i32 as usize + lane)
    }
}

#[derive(Clone, Copy)]
struct Extremes {
    highest_gain: f64,
    riser: usize,
    lowest_loss: f64,
}

/// A step, and the kernel rows of the variables that it raised and lowered.
type Change<'a, T> = (f64, &'a [T], &'a [T]);

/// Takes `step · (raised − lowered)` off the residual, and finds one group's extremes.
#[inline(always)]
fn update<V: Lanes>(
    lines: &mut Lines<V::Scalar>,
    group: usize,
    change: Option<Change<V::Scalar>>,
) -> Extremes {
    let len = lines.residual.len();
    let (rise, fall) = (&lines.rise[group][..len], &lines.fall[group][..len]);
    let (step, raised, lowered) = change.unwrap_or((0.0, rise, rise));
    let (mut best, mut lowest, mut start) = (Best::<V>::new(), V::of(f64::INFINITY), V::zero());
    let offsets = rise.chunks_exact(V::LANES).zip(fall.chunks_exact(V::LANES));
    let rows = raised[..len].chunks_exact(V::LANES).zip(lowered[..len].chunks_exact(V::LANES));
    for ((out, (rise, fall)), (raised, lowered)) in
        lines.residual.chunks_exact_mut(V::LANES).zip(offsets).zip(rows)
    {
        let mut residual = V::load(out);
        if change.is_some() {
            residual = (V::load(lowered) - V::load(raised)).mul_add(V::of(step), residual);
            residual.store(out);
        }
        best.offer(residual + V::load(rise), start);
        lowest = (residual + V::load(fall)).min(lowest);
        start = start + V::of(V::LANES as f64);
    }
    let (highest_gain, riser) = best.winner();
    Extremes { highest_gain, riser, lowest_loss: -(V::zero() - lowest).largest().wide() }
}

/// The variable to lower that, paired with the riser, gains most.
#[inline(always)]
fn partner<V: Lanes>(
    lines: &Lines<V::Scalar>,
    group: usize,
    extremes: Extremes,
    riser_row: &[V::Scalar],
    flattest: f64,
) -> usize {
    let (gain, own) = (V::of(extremes.highest_gain), V::splat(lines.diagonal[extremes.riser]));
    // Slopes are taken relative to the steepest, so that their squares stay in range.
    let unit = V::of(1.0 / (extremes.highest_gain - extremes.lowest_loss));
    let (mut best, mut start) = (Best::<V>::new(), V::zero());
    let losses =
        lines.residual.chunks_exact(V::LANES).zip(lines.fall[group].chunks_exact(V::LANES));
    let curves = lines.diagonal.chunks_exact(V::LANES).zip(riser_row.chunks_exact(V::LANES));
    for ((residual, fall), (diagonal, shared)) in losses.zip(curves) {
        let slope = ((gain - (V::load(residual) + V::load(fall))) * unit).max(V::zero());
        let curvature = V::load(shared).mul_add(V::of(-2.0), V::load(diagonal) + own);
        best.offer(slope * slope / curvature.max(V::of(flattest)), start);
        start = start + V::of(V::LANES as f64);
    }
    best.winner().1
}

/// How far to go down a slope: to the bottom, or as far as there is room.
#[inline(always)]
fn step_length(slope: f64, curvature: f64, room: f64) -> f64 {
    if slope < curvature * room { slope / curvature } else { room }
}

/// Up to `most` steps on pairs. Tells whether the gap is within `tolerance`.
#[inline(always)]
fn pair_steps<S: Simd, T: Precision>(
    (state, lines, block): (&mut State, &mut Lines<T>, &mut Block<T>),
    tolerance: f64,
    most: u64,
    context: Context,
) -> Result<(u64, bool)> {
    let flattest = (block.largest * T::ROUNDING).max(1e-300);
    let mut change: Option<(f64, usize, usize)> = None;
    for done in 0..=most {
        let rows = change.map(|(step, i, j)| (step, block.row(i), block.row(j)));
        let (mut group, mut extremes) = match rows {
            Some(rows) => (0, update::<T::Vector<S>>(lines, 0, Some(rows))),
            None => (0, update::<T::Vector<S>>(lines, 0, None)),
        };
        let gap = |extremes: Extremes| extremes.highest_gain - extremes.lowest_loss;
        if lines.rise.len() == 2 {
            let second = update::<T::Vector<S>>(lines, 1, None);
            if gap(second) > gap(extremes) {
                (group, extremes) = (1, second);
            }
        }
        let violated = gap(extremes) > tolerance;
        if !violated || done == most {
            return Ok((done, !violated));
        }
        let i = extremes.riser;
        block.ensure(i, &state.rows, context)?;
        let j = partner::<T::Vector<S>>(lines, group, extremes, block.row(i), flattest);
        let slope = extremes.highest_gain - (lines.residual[j] + lines.fall[group][j]).wide();
        let descends = slope > 0.0;
        if !descends {
            return Ok((done, true));
        }
        block.ensure(j, &state.rows, context)?;
        let shared = block.row(i)[j].wide();
        let curvature = (block.row(i)[i].wide() - shared) + (block.row(j)[j].wide() - shared);
        let room = (state.next_stop(i, true) - state.beta[i])
            .min(state.beta[j] - state.next_stop(j, false));
        let step = step_length(slope, curvature, room);
        state.advance(i, step);
        state.advance(j, -step);
        lines.follow(state, i);
        lines.follow(state, j);
        change = Some((step, i, j));
    }
    Ok((most, false))
}

/// The same without a fixed sum, where the worst violator moves alone.
#[inline(always)]
fn single_steps<S: Simd, T: Precision>(
    (state, lines, block): (&mut State, &mut Lines<T>, &mut Block<T>),
    tolerance: f64,
    most: u64,
    context: Context,
) -> Result<(u64, bool)> {
    let zeros = vec![T::ZERO; lines.residual.len()];
    let mut extremes = update::<T::Vector<S>>(lines, 0, None);
    for done in 0..most {
        let (gain, saving) = (extremes.highest_gain.max(0.0), (-extremes.lowest_loss).max(0.0));
        if gain + saving <= tolerance {
            return Ok((done, true));
        }
        let upwards = gain >= saving;
        let mut losses =
            lines.residual.iter().zip(&lines.fall[0]).map(|(&r, &fall)| (r + fall).wide());
        let at = match upwards {
            true => extremes.riser,
            false => losses.position(|loss| loss == extremes.lowest_loss).unwrap_or(0),
        };
        block.ensure(at, &state.rows, context)?;
        let room = (state.next_stop(at, upwards) - state.beta[at]).abs();
        let length = step_length(gain.max(saving), block.row(at)[at].wide(), room);
        let step = if upwards { length } else { -length };
        state.advance(at, step);
        lines.follow(state, at);
        extremes = update::<T::Vector<S>>(lines, 0, Some((step, block.row(at), &zeros)));
    }
    Ok((most, false))
}

dispatch! {
    fn steps<S, T: Precision>(
        work: (&mut State, &mut Lines<T>, &mut Block<T>),
        tolerance: f64,
        most: u64,
        context: Context,
    ) -> Result<(u64, bool)> {
        match work.0.groups {
            Groups::None => single_steps::<S, T>(work, tolerance, most, context),
            _ => pair_steps::<S, T>(work, tolerance, most, context),
        }
    }
}

/// Improves `state.beta` until the block's gap is within `tolerance`, or for about `most` steps.
/// The residual is left as it was. Where pair steps zigzag, Newton steps get a like share of time.
pub fn optimise<T: Precision>(
    state: &mut State,
    block: &mut Block<T>,
    (tolerance, most): (f64, u64),
    effort: &mut Effort,
    context: Context,
) -> Result<()> {
    let mut lines = Lines::<T>::new(state);
    let step_work = 30.0 + 0.04 * (size_of::<T>() * state.len()) as f64;
    let (first, stretch) = (effort.iterations, (state.len() as u64 / 2).max(32));
    effort.credit = effort.credit.min(0.0);
    loop {
        let (done, finished) = steps((state, &mut lines, block), tolerance, stretch, context)?;
        effort.iterations += done;
        effort.work += done as f64 * step_work;
        effort.credit += 2.0 * done as f64 * step_work;
        if finished || effort.iterations - first >= most || context.out_of_time() {
            return Ok(());
        }
        context.check()?;
        let free: Vec<usize> = (0..state.len()).filter(|&at| state.is_free(at)).collect();
        if free.len() >= 2 && effort.credit >= newton::least_work(free.len()) {
            free.iter().try_for_each(|&at| block.ensure(at, &state.rows, context))?;
            let before = state.beta.clone();
            let work = newton::step(state, &free, &lines.residual, block, context)?;
            effort.credit -= work;
            effort.work += work;
            let mut residual: Vec<f64> = lines.residual.iter().map(|value| value.wide()).collect();
            for &at in &free {
                let moved = [(0, before[at] - state.beta[at])];
                crate::kernel::add_rows(&mut residual, &moved, block.row(at), 0);
                lines.follow(state, at);
            }
            lines.residual = residual.into_iter().map(T::of).collect();
        }
    }
}
