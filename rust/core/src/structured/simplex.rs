//! An active-set method for the multipliers of one block, which must sum to its cost.
//!
//! Newton steps over the planes in use make it indifferent to how the features are scaled.

use super::block::{Block, argmax};
use crate::linalg::{Cholesky, inner};

/// The Cholesky factor of the free planes' inner products plus `lift`. Steps sum to zero, so a
/// constant does not change them, and it makes the matrix definite where the steps are unique.
#[derive(Default)]
pub(super) struct Simplex {
    free: Vec<usize>,
    /// The factor's variable for each free plane. Those of planes that left stay as gaps.
    variables: Vec<usize>,
    factor: Cholesky,
    lift: f64,
}

impl Simplex {
    /// Follows [`Block::prune`].
    pub fn renumber(&mut self, kept: &[usize]) {
        for plane in &mut self.free {
            *plane = kept.partition_point(|old| old < plane);
        }
    }

    /// Values for the free planes, laid out as the factor's variables.
    fn scattered(&self, values: impl Iterator<Item = f64>) -> Vec<f64> {
        let mut all = vec![0.0; self.factor.size()];
        self.variables.iter().zip(values).for_each(|(&at, value)| all[at] = value);
        all
    }

    fn enter(&mut self, block: &Block, plane: usize) {
        let lifted = |other: usize| block.product(plane, other) + self.lift;
        let (row, own) = (self.scattered(self.free.iter().map(|&at| lifted(at))), lifted(plane));
        self.free.push(plane);
        self.variables.push(self.factor.size());
        // A dependent plane gets a tiny pivot, so the next step is long and drives one out.
        self.factor.push(row, own, 4.0 * f64::EPSILON * own.abs().max(self.lift));
    }

    fn leave(&mut self, block: &Block, place: usize) {
        self.free.remove(place);
        self.factor.remove(self.variables.remove(place));
        if 2 * self.factor.size() > 3 * self.free.len() + 16 {
            let old = std::mem::replace(self, Self { lift: self.lift, ..Self::default() });
            old.free.into_iter().for_each(|plane| self.enter(block, plane));
        }
    }

    /// Factors afresh, with a lift of the size of the newest plane.
    pub fn reset(&mut self, block: &Block) {
        let newest = block.planes.len() - 1;
        let size = block.product(newest, newest);
        *self = Self { lift: if size > 0.0 { size } else { 1.0 }, ..Self::default() };
        for plane in (0..=newest).filter(|&plane| block.multipliers[plane] > 0.0) {
            self.enter(block, plane);
        }
    }

    /// The Newton step of the free planes, from their slopes relative to any level.
    fn direction(&self, slopes: &[f64]) -> Vec<f64> {
        let mut slopes = self.scattered(slopes.iter().copied());
        let mut ones = vec![1.0; slopes.len()];
        self.factor.forward(&mut slopes);
        self.factor.forward(&mut ones);
        let level = inner(&slopes, &ones) / inner(&ones, &ones);
        slopes.iter_mut().zip(&ones).for_each(|(slope, one)| *slope -= level * one);
        self.factor.backward(&mut slopes);
        let excess = slopes.iter().sum::<f64>() / self.free.len() as f64;
        self.variables.iter().map(|&at| slopes[at] - excess).collect()
    }

    /// Lowers the gap of a complete block to `target`, like [`Block::pairwise_steps`].
    pub fn solve(&mut self, block: &mut Block, slopes: &mut [f64], steps: &mut [f64], target: f64) {
        let mut on_face = true;
        for _ in 0..100 {
            let best = argmax(slopes);
            if on_face && block.objective(slopes).gap <= target {
                break;
            }
            if on_face && !self.free.contains(&best) {
                self.enter(block, best);
            }
            let relative: Vec<_> = self.free.iter().map(|&at| slopes[at] - slopes[best]).collect();
            let direction = self.direction(&relative);
            let moves = || self.free.iter().copied().zip(direction.iter().copied());
            let change: Vec<f64> = (0..slopes.len())
                .map(|at| moves().map(|(plane, step)| step * block.product(at, plane)).sum())
                .collect();
            let slope = inner(&direction, &relative);
            let curve: f64 = moves().map(|(plane, step)| step * change[plane]).sum();
            let (mut length, mut blocked) = (slope / curve.max(0.0), None);
            for (place, (plane, step)) in moves().enumerate().filter(|(_, (_, step))| *step < 0.0) {
                if block.multipliers[plane] / -step < length {
                    (length, blocked) = (block.multipliers[plane] / -step, Some(place));
                }
            }
            if !(slope > 0.0 && length > 0.0 && length.is_finite()) {
                if !on_face {
                    on_face = true;
                    continue;
                }
                // Rounding has spoilt the factor. Pairwise steps need none.
                block.pairwise_steps(slopes, steps);
                return self.reset(block);
            }
            for (place, (plane, step)) in moves().enumerate() {
                let held = block.multipliers[plane];
                let step = if blocked == Some(place) { -held } else { (length * step).max(-held) };
                block.multipliers[plane] += step;
                steps[plane] += step;
            }
            slopes.iter_mut().zip(change).for_each(|(slope, change)| *slope -= length * change);
            on_face = blocked.is_none();
            for place in (0..self.free.len()).rev() {
                if block.multipliers[self.free[place]] == 0.0 {
                    self.leave(block, place);
                }
            }
        }
    }
}
