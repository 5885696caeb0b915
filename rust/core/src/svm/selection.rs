//! Which variables to work on next.

use super::state::{State, Window, gains_and_losses};
use crate::dispatch;
use crate::simd::Lanes;
use std::ops::Range;

/// The variables that could be part of a violating pair, unless there are more than `most`.
pub fn unsettled(state: &State, windows: &[Window], most: usize) -> Option<Vec<u32>> {
    let count = |(span, &window)| count_inside(state, span, window);
    let count: usize = state.spans().zip(windows).map(count).sum();
    (count <= most).then(|| {
        let mut found = Vec::with_capacity(count);
        for (span, window) in state.spans().zip(windows) {
            let is_inside = |&at: &usize| {
                state.residual[at] + state.rise[at] >= window.lowest_loss
                    || state.residual[at] + state.fall[at] <= window.highest_gain
            };
            found.extend(span.filter(is_inside).map(|at| at as u32));
        }
        found
    })
}

dispatch! {
    fn count_inside<S>(state: &State, span: Range<usize>, window: Window) -> usize {
        let (low, high) = (S::F64::splat(window.lowest_loss), S::F64::splat(window.highest_gain));
        let mut count = 0;
        for at in span.clone().step_by(S::F64::LANES) {
            let (gains, losses) = gains_and_losses::<S>(state, at, span.end);
            let outside = low.greater_bits(gains) & losses.greater_bits(high);
            count += S::F64::LANES - outside.count_ones() as usize;
        }
        count
    }
}

/// The `size` largest of the keys offered above a floor; of equal keys, the earliest.
struct Leaders {
    size: usize,
    floor: f64,
    entries: Vec<(f64, u32)>,
}

impl Leaders {
    fn new(size: usize, floor: f64) -> Self {
        Self { size, floor, entries: Vec::with_capacity(2 * size + 8) }
    }

    #[inline(always)]
    fn offer<V: Lanes<Scalar = f64>>(&mut self, keys: V, first: usize) {
        let mut above = keys.greater_bits(V::splat(self.floor));
        if above != 0 {
            let mut lanes = [0.0; 8];
            keys.store(&mut lanes);
            while above != 0 {
                let lane = above.trailing_zeros() as usize;
                self.entries.push((lanes[lane], (first + lane) as u32));
                above &= above - 1;
            }
            if self.entries.len() >= 2 * self.size {
                self.cut();
            }
        }
    }

    fn cut(&mut self) {
        if self.entries.len() > self.size {
            let order = |a: &(f64, u32), b: &(f64, u32)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
            self.floor = self.entries.select_nth_unstable_by(self.size - 1, order).1.0;
            self.entries.truncate(self.size);
        }
    }
}

dispatch! {
    fn push_violators<S>(
        state: &State,
        span: Range<usize>,
        window: Window,
        each_way: usize,
        chosen: &mut Vec<u32>,
    ) {
        let mut rising = Leaders::new(each_way, window.lowest_loss);
        let mut falling = Leaders::new(each_way, -window.highest_gain);
        for at in span.clone().step_by(S::F64::LANES) {
            let (gains, losses) = gains_and_losses::<S>(state, at, span.end);
            rising.offer(gains, at);
            falling.offer(S::F64::zero() - losses, at);
        }
        for mut leaders in [rising, falling] {
            leaders.cut();
            chosen.extend(leaders.entries.iter().map(|entry| entry.1));
        }
    }
}

/// At most `size` variables, in order: the worst violators, and up to half from the `previous`
/// working set's free ones. `previous` is kept with its newest members first.
pub fn working_set(
    state: &State,
    windows: &[Window],
    size: usize,
    previous: &mut Vec<u32>,
) -> Vec<u32> {
    previous.retain(|&at| state.is_free(at as usize));
    previous.truncate(size / 2);
    let each_way = (size - previous.len()) / (2 * windows.len());
    let mut fresh = Vec::with_capacity(size);
    for (span, &window) in state.spans().zip(windows) {
        push_violators(state, span, window, each_way, &mut fresh);
    }
    fresh.sort_unstable();
    fresh.dedup();
    previous.retain(|at| fresh.binary_search(at).is_err());
    previous.splice(0..0, fresh);
    let mut chosen = previous.clone();
    chosen.sort_unstable();
    chosen
}
