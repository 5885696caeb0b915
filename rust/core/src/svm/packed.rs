//! A block's state as the inner solver scans it, twice for each step.

use super::problem::Groups;
use super::state::{State, Violation};
use crate::kernel::PANEL;
use crate::simd::{Lanes, Real};
use crate::{Buffer, Result};

/// The registers of a chunk, whose largest key stands for all of them in a search.
const CHUNK: usize = 4;

/// In the block's precision, padded to whole panels, with each group's centre taken off.
pub struct Packed<T> {
    pub gradient: Buffer<T>,
    /// None if it is constant.
    diagonal: Option<Buffer<T>>,
    /// For each group, with the other's variables ruled out.
    pub i_up: Vec<Buffer<T>>,
    pub i_low: Vec<Buffer<T>>,
    /// The panels in which some variable can move.
    panels: Vec<usize>,
}

/// A step, and the kernel rows of the variables that it raised and lowered.
pub type Change<'a, T> = (f64, &'a [T], &'a [T]);

impl<T: Real> Packed<T> {
    pub fn new(state: &State) -> Result<Self> {
        let len = state.len();
        let of = |values: &[f64], span: std::ops::Range<usize>, padding: f64| {
            let mut packed = Buffer::zeroed(len.next_multiple_of(PANEL))?;
            packed.fill(T::of(padding));
            packed[span.clone()]
                .iter_mut()
                .zip(&values[span])
                .for_each(|(out, &it)| *out = T::of(it));
            Ok(packed)
        };
        let mut gradient = of(&[], 0..0, 0.0)?;
        for (span, violation) in state.spans().zip(state.violations()) {
            let centre = if state.groups == Groups::None { 0.0 } else { violation.centre() };
            let values = gradient[span.clone()].iter_mut().zip(&state.gradient[span]);
            values.for_each(|(out, value)| *out = T::of(value - centre));
        }
        let varies = state.diagonal.iter().any(|&value| value != state.diagonal[0]);
        let can_move = |at: usize| state.lower[at] < state.upper[at];
        Ok(Self {
            gradient,
            diagonal: varies.then(|| of(&state.diagonal, 0..len, 0.0)).transpose()?,
            i_up: state
                .spans()
                .map(|it| of(&state.i_up, it, f64::NEG_INFINITY))
                .collect::<Result<_>>()?,
            i_low: state
                .spans()
                .map(|it| of(&state.i_low, it, f64::INFINITY))
                .collect::<Result<_>>()?,
            panels: (0..len)
                .step_by(PANEL)
                .filter(|&at| (at..len.min(at + PANEL)).any(can_move))
                .collect(),
        })
    }

    #[inline(always)]
    pub fn follow(&mut self, state: &State, at: usize) {
        self.i_up[state.groups.of(at)][at] = T::of(state.i_up[at]);
        self.i_low[state.groups.of(at)][at] = T::of(state.i_low[at]);
    }

    /// Takes `step · (raised − lowered)` off the gradient, and finds one group's i, m and M.
    #[inline(always)]
    pub fn update<V: Lanes<Scalar = T>>(
        &mut self,
        group: usize,
        change: Option<Change<T>>,
    ) -> (usize, Violation) {
        let (all, len) = (&mut self.gradient[..], CHUNK * V::LANES);
        let (i_up, i_low) = (&self.i_up[group][..all.len()], &self.i_low[group][..all.len()]);
        let (step, raised, lowered) = change.unwrap_or((0.0, i_up, i_up));
        let (step, raised, lowered) = (V::of(step), &raised[..all.len()], &lowered[..all.len()]);
        let (mut best, mut lowest) = (ArgMax::<V>::new(), V::of(f64::INFINITY));
        for &panel in &self.panels {
            for first in (0..PANEL / len).map(|part| panel + part * len) {
                let (out, i_up, i_low) =
                    (&mut all[first..][..len], &i_up[first..][..len], &i_low[first..][..len]);
                let (raised, lowered) = (&raised[first..][..len], &lowered[first..][..len]);
                let (mut up, mut low) = ([lowest; CHUNK], [lowest; CHUNK]);
                for k in 0..CHUNK {
                    let (at, mut gradient) = (k * V::LANES, V::load(&out[k * V::LANES..]));
                    if change.is_some() {
                        gradient = (V::load(&lowered[at..]) - V::load(&raised[at..]))
                            .mul_add(step, gradient);
                        gradient.store(&mut out[at..]);
                    }
                    (up[k], low[k]) =
                        (gradient + V::load(&i_up[at..]), gradient + V::load(&i_low[at..]));
                }
                best.offer(up, first);
                lowest = low[0].min(low[1]).min(low[2].min(low[3])).min(lowest);
            }
        }
        let (max_up, first) = best.winner();
        let mut keys = [lowest; CHUNK];
        for (key, at) in keys.iter_mut().zip((first..).step_by(V::LANES)) {
            *key = V::load(&all[at..]) + V::load(&i_up[at..]);
        }
        let min_low = -(V::zero() - lowest).largest().wide();
        (first + position(keys, max_up), Violation { max_up: max_up.wide(), min_low })
    }

    /// The variable of I_low whose step with i gains most, bounds aside. `own` is i's diagonal
    /// entry.
    #[inline(always)]
    pub fn select_j<V: Lanes<Scalar = T>>(
        &self,
        (group, violation): (usize, Violation),
        (row_i, own): (&[T], f64),
        flattest: f64,
    ) -> usize {
        let (len, gradient) = (CHUNK * V::LANES, &self.gradient[..]);
        // Slopes are taken relative to the steepest, so that their squares stay in range.
        let unit = 1.0 / (violation.max_up - violation.min_low);
        let gains = Gains {
            lines: [gradient, &self.i_low[group][..gradient.len()], &row_i[..gradient.len()]],
            diagonal: self.diagonal.as_deref(),
            own: V::of(if self.diagonal.is_some() { own } else { 2.0 * own }),
            slope: [V::of(-unit), V::of(unit * violation.max_up)],
            flattest: V::of(flattest),
        };
        let mut best = ArgMax::<V>::new();
        for &panel in &self.panels {
            for first in (0..PANEL / len).map(|part| panel + part * len) {
                best.offer(gains.of_chunk(first), first);
            }
        }
        let (gain, first) = best.winner();
        first + position(gains.of_chunk(first), gain)
    }
}

/// What the gains of steps with one variable are made from.
struct Gains<'a, V: Lanes> {
    /// The gradient, `i_low`, and the variable's kernel row.
    lines: [&'a [V::Scalar]; 3],
    diagonal: Option<&'a [V::Scalar]>,
    own: V,
    /// A slope is a derivative times the first, plus the second.
    slope: [V; 2],
    flattest: V,
}

impl<V: Lanes> Gains<'_, V> {
    #[inline(always)]
    fn of_chunk(&self, first: usize) -> [V; CHUNK] {
        let (len, [gradient, i_low, row]) = (CHUNK * V::LANES, self.lines);
        let (gradient, i_low, row) =
            (&gradient[first..][..len], &i_low[first..][..len], &row[first..][..len]);
        let mut gains = [self.own; CHUNK];
        if let Some(diagonal) = self.diagonal {
            let diagonal = &diagonal[first..][..len];
            for (k, both) in gains.iter_mut().enumerate() {
                *both = *both + V::load(&diagonal[k * V::LANES..]);
            }
        }
        for (k, gain) in gains.iter_mut().enumerate() {
            let at = k * V::LANES;
            let derivative = V::load(&gradient[at..]) + V::load(&i_low[at..]);
            let slope = derivative.mul_add(self.slope[0], self.slope[1]).max(V::zero());
            *gain =
                slope * slope / V::load(&row[at..]).mul_add(V::of(-2.0), *gain).max(self.flattest);
        }
        gains
    }
}

/// The largest key in each lane so far, and the start of the chunk that it came from.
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
    fn offer(&mut self, keys: [V; CHUNK], start: usize) {
        let keys = keys[0].max(keys[1]).max(keys[2].max(keys[3]));
        self.starts = keys.select_greater(self.keys, V::splat(Real::holding(start)), self.starts);
        self.keys = keys.max(self.keys);
    }

    #[inline(always)]
    fn winner(self) -> (V::Scalar, usize) {
        let (key, mut starts) = (self.keys.largest(), [V::Scalar::ZERO; 16]);
        self.starts.store(&mut starts);
        (key, starts[V::splat(key).greater_bits(self.keys).trailing_ones() as usize % 16].held())
    }
}

/// Where the `largest` of a chunk's keys is.
#[inline(always)]
fn position<V: Lanes>(keys: [V; CHUNK], largest: V::Scalar) -> usize {
    let mut below = 0;
    for (k, keys) in keys.into_iter().enumerate() {
        below |= u64::from(V::splat(largest).greater_bits(keys)) << (k * V::LANES);
    }
    below.trailing_ones() as usize % (CHUNK * V::LANES)
}
