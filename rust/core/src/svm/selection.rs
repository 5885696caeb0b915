//! Which variables to work on next: the active set that shrinking leaves, a working set of the
//! worst violators (both Joachims, 1999), or a sample of all violators.

use super::state::{State, Violation, derivatives, largest_gap};
use crate::simd::Lanes;
use crate::{Random, dispatch};
use std::ops::Range;

/// One of the problems that will share the subset, with its groups' violations.
pub type Candidate<'a> = (&'a State, &'a [Violation]);

/// A set of variables.
struct Bits(Vec<u64>);

impl Bits {
    fn new(len: usize) -> Self {
        Self(vec![0; len / 64 + 2])
    }

    /// Tells whether it is new.
    fn insert(&mut self, at: u32) -> bool {
        let (word, bit) = (&mut self.0[at as usize / 64], 1 << (at % 64));
        std::mem::replace(word, *word | bit) & bit == 0
    }

    fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    fn positions(&self) -> Vec<u32> {
        let mut positions = Vec::with_capacity(self.count());
        for (mut word, first) in self.0.iter().copied().zip((0..).step_by(64)) {
            while word != 0 {
                positions.push(first + word.trailing_zeros());
                word &= word - 1;
            }
        }
        positions
    }
}

/// The variables that could be part of a violating pair of any problem, unless there are more than
/// `most`.
pub fn active_set(problems: &[Candidate], most: usize) -> Option<Vec<u32>> {
    let mut active = Bits::new(problems[0].0.len());
    for (state, violations) in problems {
        for (span, &violation) in state.spans().zip(*violations) {
            mark_active(state, span, violation, &mut active);
        }
        if active.count() > most {
            return None;
        }
    }
    Some(active.positions())
}

dispatch! {
    fn mark_active<S>(state: &State, span: Range<usize>, violation: Violation, active: &mut Bits) {
        let (least, most) = (S::F64::splat(violation.min_low), S::F64::splat(violation.max_up));
        for first in span.clone().step_by(64) {
            let (len, mut outside) = ((span.end - first).min(64), 0);
            for at in (0..len).step_by(S::F64::LANES) {
                let (up, low) = derivatives::<S>(state, first + at, span.end);
                outside |= u64::from(least.greater_bits(up) & low.greater_bits(most)) << at;
            }
            let inside = u128::from(!outside & u64::MAX >> (64 - len)) << (first % 64);
            active.0[first / 64] |= inside as u64;
            active.0[first / 64 + 1] |= (inside >> 64) as u64;
        }
    }
}

/// The `size` largest of the positive keys offered; of keys that are equal in f32, the earliest.
struct Largest {
    size: usize,
    floor: f64,
    /// Each key's inverted bits, above its variable: the order of these integers is the one wanted.
    entries: Vec<u64>,
}

impl Largest {
    fn new(size: usize) -> Self {
        Self { size, floor: 0.0, entries: Vec::with_capacity(2 * size + 8) }
    }

    #[inline(always)]
    fn offer<V: Lanes<Scalar = f64>>(&mut self, keys: V, first: usize) {
        let mut above = keys.greater_bits(V::splat(self.floor));
        if above != 0 {
            let mut lanes = [0.0; 8];
            keys.store(&mut lanes);
            while above != 0 {
                let lane = above.trailing_zeros() as usize;
                let rank = !(lanes[lane] as f32).to_bits();
                self.entries.push(u64::from(rank) << 32 | (first + lane) as u64);
                above &= above - 1;
            }
            if self.entries.len() >= 2 * self.size {
                self.cut();
            }
        }
    }

    fn cut(&mut self) {
        if self.entries.len() > self.size {
            let last = *self.entries.select_nth_unstable(self.size - 1).1;
            self.floor = f32::from_bits(!(last >> 32) as u32).into();
            self.entries.truncate(self.size);
        }
    }
}

dispatch! {
    /// Adds a group's worst violators from I_up and from I_low. Each problem's violations count as
    /// shares of its gap.
    fn push_violators<S>(
        problems: &[Candidate],
        group: usize,
        each_way: usize,
        chosen: &mut Vec<u32>,
    ) {
        let (mut from_up, mut from_low) = (Largest::new(each_way), Largest::new(each_way));
        let scale =
            |all: &[Violation]| [all[group].min_low, all[group].max_up, largest_gap(all).recip()];
        let scales: Vec<_> = problems.iter().map(|it| scale(it.1)).collect();
        let span = problems[0].0.spans().nth(group).unwrap_or_default();
        for at in span.clone().step_by(S::F64::LANES) {
            let (mut above, mut below) = (S::F64::zero(), S::F64::zero());
            for ((state, _), &[min_low, max_up, unit]) in problems.iter().zip(&scales) {
                let ((up, low), unit) =
                    (derivatives::<S>(state, at, span.end), S::F64::splat(unit));
                above = ((up - Lanes::splat(min_low)) * unit).max(above);
                below = ((S::F64::splat(max_up) - low) * unit).max(below);
            }
            from_up.offer(above, at);
            from_low.offer(below, at);
        }
        for mut largest in [from_up, from_low] {
            largest.cut();
            chosen.extend(largest.entries.iter().map(|&entry| entry as u32));
        }
    }
}

dispatch! {
    fn push_worst_pair<S>(problem: Candidate, chosen: &mut Vec<u32>) {
        let (state, violations) = problem;
        let groups = state.spans().zip(violations);
        let Some((span, worst)) = groups.max_by(|a, b| a.1.gap().total_cmp(&b.1.gap())) else {
            return;
        };
        let (most, least) = (S::F64::splat(worst.max_up), S::F64::splat(worst.min_low));
        let mut wanted = [(1u32 << S::F64::LANES) - 1; 2];
        for at in span.clone().step_by(S::F64::LANES) {
            let (up, low) = derivatives::<S>(state, at, span.end);
            for (wanted, others) in
                wanted.iter_mut().zip([most.greater_bits(up), low.greater_bits(least)])
            {
                if *wanted & !others != 0 {
                    chosen.push(at as u32 + (!others).trailing_zeros());
                    *wanted = 0;
                }
            }
            if wanted == [0; 2] {
                break;
            }
        }
    }
}

/// At most `size` variables, in order: the worst violators, and up to half from the `previous`
/// working set's free ones. `previous` is kept with its newest members first.
pub fn select_working_set(
    problems: &[Candidate],
    size: usize,
    previous: &mut Vec<u32>,
) -> Vec<u32> {
    previous.retain(|&at| problems.iter().any(|(state, _)| state.is_free(at as usize)));
    previous.truncate(size / 2);
    let (groups, mut fresh) = (problems[0].1.len(), Vec::with_capacity(size));
    // Among ties, the worst of all need not hold a pair for each.
    let pairs = if problems.len() > 1 { problems } else { &[] };
    pairs.iter().for_each(|&problem| push_worst_pair(problem, &mut fresh));
    let each_way = (size - previous.len() - fresh.len()) / (2 * groups);
    (0..groups).for_each(|group| push_violators(problems, group, each_way, &mut fresh));
    let mut chosen = Bits::new(problems[0].0.len());
    fresh.into_iter().for_each(|at| _ = chosen.insert(at));
    let fresh = chosen.positions();
    previous.retain(|&at| chosen.insert(at));
    previous.splice(0..0, fresh);
    chosen.positions()
}

/// The free variables and a random sample of about `size` violators, if there are many more of
/// those. Early on the worst violators are outliers, which pull the solution far off and most of
/// whose moves are taken back; a sample pulls it as all would.
pub fn sample_violators(problems: &[Candidate], size: usize) -> Option<Vec<u32>> {
    let len = problems[0].0.len();
    let (mut violators, mut chosen) = (Bits::new(len), Bits::new(len));
    for (state, violations) in problems {
        for (span, intercept) in state.spans().zip(state.intercepts(violations)) {
            let optimal = Violation { max_up: intercept, min_low: intercept };
            mark_active(state, span, optimal, &mut violators);
        }
    }
    let count = violators.count();
    if 2 * count < 3 * size {
        return None;
    }
    let mut random = Random::new(count as u64);
    for at in violators.positions() {
        let is_free = problems.iter().any(|(state, _)| state.is_free(at as usize));
        if is_free || random.unit() * (count as f64) < size as f64 {
            chosen.insert(at);
        }
    }
    let mut pairs = Vec::new();
    problems.iter().for_each(|&problem| push_worst_pair(problem, &mut pairs));
    pairs.into_iter().for_each(|at| _ = chosen.insert(at));
    (chosen.count() <= 2 * size).then(|| chosen.positions())
}
