//! The inner solver: sequential minimal optimisation (Platt, 1998) of the problem in a block of
//! variables that fits in the processor's caches, with the second-order working set selection of
//! Fan, Chen and Lin (2005).

use super::cache::Cache;
use super::newton;
use super::packed::Packed;
use super::problem::Groups;
use super::state::State;
use crate::kernel::{PANEL, Precision};
use crate::simd::Simd;
use crate::{Context, Result, dispatch};

/// Steps go this far past the top of their line, which saves a tenth of them.
const RELAXATION: f64 = 1.2;
/// A larger block does not stay in the processor's own cache.
const NEAR_BYTES: usize = 1 << 20;

/// The square block of kernel values between a few variables.
pub struct Block<'a, 'b, T> {
    /// It has every row.
    pub cache: &'b Cache<'a, T>,
    /// No kernel value is larger.
    pub largest: f64,
}

impl<T: Precision> Block<'_, '_, T> {
    #[inline(always)]
    pub fn row(&self, at: usize) -> &[T] {
        self.cache.row(at).expect("a block is whole")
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

/// How far to go up a slope: to the top, or as far as there is room.
#[inline(always)]
fn step_length(slope: f64, curvature: f64, room: f64) -> f64 {
    if slope < curvature * room { slope / curvature } else { room }
}

/// Up to `most` steps on pairs. Tells whether the gap is within `tolerance`.
#[inline(always)]
fn pair_steps<S: Simd, T: Precision>(
    (state, packed, block): (&mut State, &mut Packed<T>, &Block<T>),
    tolerance: f64,
    most: u64,
) -> (u64, bool) {
    let flattest = (block.largest * T::ROUNDING).max(1e-300);
    // A few variables are solved sooner by exact steps, and often exactly.
    let relaxation = if state.len() > PANEL { RELAXATION } else { 1.0 };
    let mut change: Option<(f64, usize, usize)> = None;
    for done in 0..=most {
        let rows = change.map(|(step, i, j)| (step, block.row(i), block.row(j)));
        let (mut group, (mut i, mut violation)) = match rows {
            Some(rows) => (0, packed.update::<T::Vector<S>>(0, Some(rows))),
            None => (0, packed.update::<T::Vector<S>>(0, None)),
        };
        if packed.i_up.len() == 2 {
            let second = packed.update::<T::Vector<S>>(1, None);
            if second.1.gap() > violation.gap() {
                (group, (i, violation)) = (1, second);
            }
        }
        let violated = violation.gap() > tolerance;
        if !violated || done == most {
            return (done, !violated);
        }
        let j = packed.select_j::<T::Vector<S>>(
            (group, violation),
            (block.row(i), state.diagonal[i]),
            flattest,
        );
        let slope = violation.max_up - (packed.gradient[j] + packed.i_low[group][j]).wide();
        let ascends = slope > 0.0;
        if !ascends {
            return (done, true);
        }
        let shared = block.row(i)[j].wide();
        let curvature = (block.row(i)[i].wide() - shared) + (block.row(j)[j].wide() - shared);
        let room = (state.next_stop(i, true) - state.beta[i])
            .min(state.beta[j] - state.next_stop(j, false));
        let step = step_length(relaxation * slope, curvature, room);
        state.advance(i, step);
        state.advance(j, -step);
        packed.follow(state, i);
        packed.follow(state, j);
        change = Some((step, i, j));
    }
    (most, false)
}

/// The same without a fixed sum, where the worst violator moves alone.
#[inline(always)]
fn single_steps<S: Simd, T: Precision>(
    (state, packed, block): (&mut State, &mut Packed<T>, &Block<T>),
    tolerance: f64,
    most: u64,
) -> (u64, bool) {
    let zeros = vec![T::ZERO; packed.gradient.len()];
    let (mut i, mut violation) = packed.update::<T::Vector<S>>(0, None);
    for done in 0..most {
        let (gain, saving) = (violation.max_up.max(0.0), (-violation.min_low).max(0.0));
        if gain + saving <= tolerance {
            return (done, true);
        }
        let upwards = gain >= saving;
        let mut low =
            packed.gradient.iter().zip(&packed.i_low[0][..]).map(|(&r, &i_low)| (r + i_low).wide());
        let at = match upwards {
            true => i,
            false => low.position(|loss| loss == violation.min_low).unwrap_or(0),
        };
        let room = (state.next_stop(at, upwards) - state.beta[at]).abs();
        let length = step_length(gain.max(saving), block.row(at)[at].wide(), room);
        let step = if upwards { length } else { -length };
        state.advance(at, step);
        packed.follow(state, at);
        (i, violation) = packed.update::<T::Vector<S>>(0, Some((step, block.row(at), &zeros)));
    }
    (most, false)
}

dispatch! {
    fn steps<S, T: Precision>(
        work: (&mut State, &mut Packed<T>, &Block<T>),
        tolerance: f64,
        most: u64,
    ) -> (u64, bool) {
        match work.0.groups {
            Groups::None => single_steps::<S, T>(work, tolerance, most),
            _ => pair_steps::<S, T>(work, tolerance, most),
        }
    }
}

/// Improves `state.beta` until the block's gap is within `tolerance`, or for about `most` steps.
/// The gradient is left as it was. Where pair steps zigzag, Newton steps get a like share of time.
pub fn optimise<T: Precision>(
    state: &mut State,
    block: &Block<T>,
    (tolerance, most): (f64, u64),
    effort: &mut Effort,
    context: Context,
) -> Result<()> {
    let mut packed = Packed::<T>::new(state)?;
    let (first_beta, first_gradient) = (state.beta.clone(), packed.gradient.to_vec());
    let row_bytes = size_of::<T>() * state.len();
    let step_work =
        100.0 + if row_bytes * state.len() <= NEAR_BYTES { 0.04 } else { 0.07 } * row_bytes as f64;
    let (first, stretch) = (effort.iterations, (state.len() as u64 / 2).max(32));
    effort.credit = effort.credit.min(0.0);
    loop {
        let (done, finished) = steps((state, &mut packed, block), tolerance, stretch);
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
            packed.gradient.iter_mut().zip(gradient).for_each(|(out, value)| *out = T::of(value));
        }
    }
}
