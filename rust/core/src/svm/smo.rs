//! The inner solver: sequential minimal optimisation (Platt, 1998) of the problem in a block of
//! variables that fits in the processor's caches, with the second-order working set selection of
//! Fan, Chen and Lin (2005).

use super::cache::Cache;
use super::newton;
use super::problem::Groups;
use super::state::{State, Violation};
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
    /// How far D has risen.
    pub gain: f64,
    /// The work of pair steps that no Newton step has yet been matched against.
    credit: f64,
}

/// The state in the block's precision, padded to whole panels, each group's centre taken off.
struct Packed<T> {
    gradient: Vec<T>,
    diagonal: Vec<T>,
    /// For each group, with the other's variables ruled out.
    i_up: Vec<Vec<T>>,
    i_low: Vec<Vec<T>>,
}

impl<T: Real> Packed<T> {
    fn new(state: &State) -> Self {
        let filled = |value: f64| vec![T::of(value); state.len().next_multiple_of(PANEL)];
        let (mut gradient, mut diagonal) = (filled(0.0), filled(0.0));
        diagonal.iter_mut().zip(&state.diagonal).for_each(|(out, &value)| *out = T::of(value));
        for (span, violation) in state.spans().zip(state.violations()) {
            let centre = if state.groups == Groups::None { 0.0 } else { violation.centre() };
            span.for_each(|at| gradient[at] = T::of(state.gradient[at] - centre));
        }
        let i_up = state.spans().map(|_| filled(f64::NEG_INFINITY)).collect();
        let i_low = state.spans().map(|_| filled(f64::INFINITY)).collect();
        let mut packed = Self { gradient, diagonal, i_up, i_low };
        (0..state.len()).for_each(|at| packed.follow(state, at));
        packed
    }

    #[inline(always)]
    fn follow(&mut self, state: &State, at: usize) {
        self.i_up[state.groups.of(at)][at] = T::of(state.i_up[at]);
        self.i_low[state.groups.of(at)][at] = T::of(state.i_low[at]);
    }
}

/// The largest key in each lane so far, and the start of the vector that it came from.
#[derive(Clone, Copy)]
struct ArgMax<V> {
    keys: V,
    starts: V,
}

impl<V: Lanes> ArgMax<V> {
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

/// A step, and the kernel rows of the variables that it raised and lowered.
type Change<'a, T> = (f64, &'a [T], &'a [T]);

/// Takes `step · (raised − lowered)` off the gradient, and finds one group's i, m and M.
#[inline(always)]
fn update<V: Lanes>(
    packed: &mut Packed<V::Scalar>,
    group: usize,
    change: Option<Change<V::Scalar>>,
) -> (usize, Violation) {
    let len = packed.gradient.len();
    let (i_up, i_low) = (&packed.i_up[group][..len], &packed.i_low[group][..len]);
    let (step, raised, lowered) = change.unwrap_or((0.0, i_up, i_up));
    let (mut best, mut lowest, mut start) = (ArgMax::<V>::new(), V::of(f64::INFINITY), V::zero());
    let offsets = i_up.chunks_exact(V::LANES).zip(i_low.chunks_exact(V::LANES));
    let rows = raised[..len].chunks_exact(V::LANES).zip(lowered[..len].chunks_exact(V::LANES));
    for ((out, (i_up, i_low)), (raised, lowered)) in
        packed.gradient.chunks_exact_mut(V::LANES).zip(offsets).zip(rows)
    {
        let mut gradient = V::load(out);
        if change.is_some() {
            gradient = (V::load(lowered) - V::load(raised)).mul_add(V::of(step), gradient);
            gradient.store(out);
        }
        best.offer(gradient + V::load(i_up), start);
        lowest = (gradient + V::load(i_low)).min(lowest);
        start = start + V::of(V::LANES as f64);
    }
    let (max_up, i) = best.winner();
    (i, Violation { max_up, min_low: -(V::zero() - lowest).largest().wide() })
}

/// The variable of I_low whose step with i gains most, bounds aside.
#[inline(always)]
fn select_j<V: Lanes>(
    packed: &Packed<V::Scalar>,
    group: usize,
    (i, violation): (usize, Violation),
    row_i: &[V::Scalar],
    flattest: f64,
) -> usize {
    let (gain, own) = (V::of(violation.max_up), V::splat(packed.diagonal[i]));
    // Slopes are taken relative to the steepest, so that their squares stay in range.
    let unit = V::of(1.0 / (violation.max_up - violation.min_low));
    let (mut best, mut start) = (ArgMax::<V>::new(), V::zero());
    let low =
        packed.gradient.chunks_exact(V::LANES).zip(packed.i_low[group].chunks_exact(V::LANES));
    let curves = packed.diagonal.chunks_exact(V::LANES).zip(row_i.chunks_exact(V::LANES));
    for ((gradient, i_low), (diagonal, shared)) in low.zip(curves) {
        let slope = ((gain - (V::load(gradient) + V::load(i_low))) * unit).max(V::zero());
        let curvature = V::load(shared).mul_add(V::of(-2.0), V::load(diagonal) + own);
        best.offer(slope * slope / curvature.max(V::of(flattest)), start);
        start = start + V::of(V::LANES as f64);
    }
    best.winner().1
}

/// How far to go up a slope: to the top, or as far as there is room.
#[inline(always)]
fn step_length(slope: f64, curvature: f64, room: f64) -> f64 {
    if slope < curvature * room { slope / curvature } else { room }
}

/// Up to `most` steps on pairs. Tells whether the gap is within `tolerance`.
#[inline(always)]
fn pair_steps<S: Simd, T: Precision>(
    (state, packed, block): (&mut State, &mut Packed<T>, &mut Block<T>),
    tolerance: f64,
    most: u64,
    context: Context,
) -> Result<(u64, bool)> {
    let flattest = (block.largest * T::ROUNDING).max(1e-300);
    let mut change: Option<(f64, usize, usize)> = None;
    for done in 0..=most {
        let rows = change.map(|(step, i, j)| (step, block.row(i), block.row(j)));
        let (mut group, (mut i, mut violation)) = match rows {
            Some(rows) => (0, update::<T::Vector<S>>(packed, 0, Some(rows))),
            None => (0, update::<T::Vector<S>>(packed, 0, None)),
        };
        if packed.i_up.len() == 2 {
            let second = update::<T::Vector<S>>(packed, 1, None);
            if second.1.gap() > violation.gap() {
                (group, (i, violation)) = (1, second);
            }
        }
        let violated = violation.gap() > tolerance;
        if !violated || done == most {
            return Ok((done, !violated));
        }
        block.ensure(i, &state.rows, context)?;
        let j = select_j::<T::Vector<S>>(packed, group, (i, violation), block.row(i), flattest);
        let slope = violation.max_up - (packed.gradient[j] + packed.i_low[group][j]).wide();
        let ascends = slope > 0.0;
        if !ascends {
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
        packed.follow(state, i);
        packed.follow(state, j);
        change = Some((step, i, j));
    }
    Ok((most, false))
}

/// The same without a fixed sum, where the worst violator moves alone.
#[inline(always)]
fn single_steps<S: Simd, T: Precision>(
    (state, packed, block): (&mut State, &mut Packed<T>, &mut Block<T>),
    tolerance: f64,
    most: u64,
    context: Context,
) -> Result<(u64, bool)> {
    let zeros = vec![T::ZERO; packed.gradient.len()];
    let (mut i, mut violation) = update::<T::Vector<S>>(packed, 0, None);
    for done in 0..most {
        let (gain, saving) = (violation.max_up.max(0.0), (-violation.min_low).max(0.0));
        if gain + saving <= tolerance {
            return Ok((done, true));
        }
        let upwards = gain >= saving;
        let mut low =
            packed.gradient.iter().zip(&packed.i_low[0]).map(|(&r, &i_low)| (r + i_low).wide());
        let at = match upwards {
            true => i,
            false => low.position(|loss| loss == violation.min_low).unwrap_or(0),
        };
        block.ensure(at, &state.rows, context)?;
        let room = (state.next_stop(at, upwards) - state.beta[at]).abs();
        let length = step_length(gain.max(saving), block.row(at)[at].wide(), room);
        let step = if upwards { length } else { -length };
        state.advance(at, step);
        packed.follow(state, at);
        (i, violation) = update::<T::Vector<S>>(packed, 0, Some((step, block.row(at), &zeros)));
    }
    Ok((most, false))
}

dispatch! {
    fn steps<S, T: Precision>(
        work: (&mut State, &mut Packed<T>, &mut Block<T>),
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
/// The gradient is left as it was. Where pair steps zigzag, Newton steps get a like share of time.
pub fn optimise<T: Precision>(
    state: &mut State,
    block: &mut Block<T>,
    (tolerance, most): (f64, u64),
    effort: &mut Effort,
    context: Context,
) -> Result<()> {
    let mut packed = Packed::<T>::new(state);
    let (first_beta, first_gradient) = (state.beta.clone(), packed.gradient.clone());
    let step_work = 30.0 + 0.04 * (size_of::<T>() * state.len()) as f64;
    let (first, stretch) = (effort.iterations, (state.len() as u64 / 2).max(32));
    effort.credit = effort.credit.min(0.0);
    loop {
        let (done, finished) = steps((state, &mut packed, block), tolerance, stretch, context)?;
        effort.iterations += done;
        effort.work += done as f64 * step_work;
        effort.credit += 2.0 * done as f64 * step_work;
        if finished || effort.iterations - first >= most || context.out_of_time() {
            for (at, (new, old)) in state.beta.iter().zip(first_beta).enumerate() {
                let slope = (first_gradient[at].wide() + packed.gradient[at].wide()) / 2.0;
                effort.gain += (new - old) * slope - state.epsilon * (new.abs() - old.abs());
            }
            return Ok(());
        }
        context.check()?;
        let free: Vec<usize> = (0..state.len()).filter(|&at| state.is_free(at)).collect();
        if free.len() >= 2 && effort.credit >= newton::least_work(free.len()) {
            free.iter().try_for_each(|&at| block.ensure(at, &state.rows, context))?;
            let before = state.beta.clone();
            let work = newton::step(state, &free, &packed.gradient, block, context)?;
            effort.credit -= work;
            effort.work += work;
            let mut gradient: Vec<f64> = packed.gradient.iter().map(|value| value.wide()).collect();
            for &at in &free {
                let moved = [(0, before[at] - state.beta[at])];
                crate::kernel::add_rows(&mut gradient, &moved, block.row(at), 0);
                packed.follow(state, at);
            }
            packed.gradient = gradient.into_iter().map(T::of).collect();
        }
    }
}
