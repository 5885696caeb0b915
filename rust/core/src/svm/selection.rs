//! Which variables to work on next: the active set that shrinking leaves, or a working set of the
//! worst violators (both Joachims, 1999).

use super::state::{State, Violation, derivatives};
use crate::dispatch;
use crate::simd::Lanes;
use std::ops::Range;

/// The variables that could be part of a violating pair, unless there are more than `most`.
pub fn active_set(state: &State, violations: &[Violation], most: usize) -> Option<Vec<u32>> {
    let count = |(span, &violation)| count_active(state, span, violation);
    let count: usize = state.spans().zip(violations).map(count).sum();
    (count <= most).then(|| {
        let mut found = Vec::with_capacity(count);
        for (span, violation) in state.spans().zip(violations) {
            let is_active = |&at: &usize| {
                state.gradient[at] + state.i_up[at] >= violation.min_low
                    || state.gradient[at] + state.i_low[at] <= violation.max_up
            };
            found.extend(span.filter(is_active).map(|at| at as u32));
        }
        found
    })
}

dispatch! {
    fn count_active<S>(state: &State, span: Range<usize>, violation: Violation) -> usize {
        let (least, most) = (S::F64::splat(violation.min_low), S::F64::splat(violation.max_up));
        let mut count = 0;
        for at in span.clone().step_by(S::F64::LANES) {
            let (up, low) = derivatives::<S>(state, at, span.end);
            let outside = least.greater_bits(up) & low.greater_bits(most);
            count += S::F64::LANES - outside.count_ones() as usize;
        }
        count
    }
}

/// The `size` largest of the keys offered above a floor; of equal keys, the earliest.
struct Largest {
    size: usize,
    floor: f64,
    entries: Vec<(f64, u32)>,
}

impl Largest {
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
        violation: Violation,
        each_way: usize,
        chosen: &mut Vec<u32>,
    ) {
        let mut from_up = Largest::new(each_way, violation.min_low);
        let mut from_low = Largest::new(each_way, -violation.max_up);
        for at in span.clone().step_by(S::F64::LANES) {
            let (up, low) = derivatives::<S>(state, at, span.end);
            from_up.offer(up, at);
            from_low.offer(S::F64::zero() - low, at);
        }
        for mut largest in [from_up, from_low] {
            largest.cut();
            chosen.extend(largest.entries.iter().map(|entry| entry.1));
        }
    }
}

/// At most `size` variables, in order: the worst violators, and up to half from the `previous`
/// working set's free ones. `previous` is kept with its newest members first.
pub fn select_working_set(
    state: &State,
    violations: &[Violation],
    size: usize,
    previous: &mut Vec<u32>,
) -> Vec<u32> {
    previous.retain(|&at| state.is_free(at as usize));
    previous.truncate(size / 2);
    let each_way = (size - previous.len()) / (2 * violations.len());
    let mut fresh = Vec::with_capacity(size);
    for (span, &violation) in state.spans().zip(violations) {
        push_violators(state, span, violation, each_way, &mut fresh);
    }
    fresh.sort_unstable();
    fresh.dedup();
    previous.retain(|at| fresh.binary_search(at).is_err());
    previous.splice(0..0, fresh);
    let mut chosen = previous.clone();
    chosen.sort_unstable();
    chosen
}
