//! A working set: the known planes that share one slack, and their multipliers, the papers' α.

use super::stopping::{CANCELLED, NEGLIGIBLE, ScoreMass};
use super::{Plane, Space};
use crate::{Result, ensure};

/// Plane 0 is ξ ≥ 0. Its multiplier is what the others leave of `cost`, and has no end when slacks
/// are squared, so that every move in either form is a transfer between two planes.
pub(super) struct Block {
    pub cost: f64,
    pub planes: Vec<Plane>,
    pub multipliers: Vec<f64>,
    /// The multipliers at the last [`Block::extrapolate`].
    earlier: Vec<f64>,
    /// For how many passes of the oracle each plane has been of no use.
    pub inactive: Vec<u32>,
    /// The lower triangle of the first planes' inner products.
    products: Vec<f64>,
    /// What a squared slack adds to the inner product of any two planes after the first.
    ridge: f64,
}

/// A block's share of the dual objective and of the duality gap.
#[derive(Clone, Copy, Default)]
pub(super) struct Objective {
    pub dual: f64,
    pub gap: f64,
}

impl Objective {
    pub fn primal(self) -> f64 {
        self.dual + self.gap
    }

    pub fn relative_gap(self) -> f64 {
        if self.gap > 0.0 { self.gap / self.primal().abs() } else { 0.0 }
    }
}

pub(super) fn triangle(row: usize) -> usize {
    row * (row + 1) / 2
}

/// The position of the first largest value.
pub(super) fn argmax(values: &[f64]) -> usize {
    (1..values.len()).fold(0, |best, at| if values[at] > values[best] { at } else { best })
}

pub(super) fn ensure_finite(values: &[f64]) -> Result<()> {
    ensure!(
        values.iter().all(|value| value.is_finite()),
        "StructuredSVM: the objective overflowed; scale the features or the loss, or lower C"
    );
    Ok(())
}

impl Block {
    pub fn new(cost: f64, squared: bool, zero: Plane) -> Self {
        let (spare, ridge) = if squared { (f64::INFINITY, 0.5 / cost) } else { (cost, 0.0) };
        let (planes, multipliers, inactive) = (vec![zero], vec![spare], vec![0]);
        Self {
            cost,
            planes,
            multipliers,
            earlier: Vec::new(),
            inactive,
            products: vec![0.0],
            ridge,
        }
    }

    pub fn push(&mut self, plane: Plane) -> usize {
        self.planes.push(plane);
        self.multipliers.push(0.0);
        self.inactive.push(0);
        self.planes.len() - 1
    }

    pub fn truncate(&mut self, planes: usize) {
        self.planes.truncate(planes);
        self.multipliers.truncate(planes);
        self.earlier.truncate(planes);
        self.inactive.truncate(planes);
    }

    /// Raises a multiplier by `amount`, or by what is left. The caller sees to the weights.
    pub fn raise(&mut self, plane: usize, amount: f64) {
        let amount = amount.min(self.multipliers[0]);
        self.multipliers[0] -= amount;
        self.multipliers[plane] += amount;
    }

    /// Multiplies the multipliers by a factor of at most 1. The caller sees to the weights.
    pub fn scale(&mut self, factor: f64) {
        self.multipliers[1..].iter_mut().for_each(|multiplier| *multiplier *= factor);
        if self.ridge == 0.0 {
            self.multipliers[0] = (self.cost - self.total()).max(0.0);
        }
    }

    fn total(&self) -> f64 {
        self.multipliers[1..].iter().sum()
    }

    /// The planes after the first that have a positive multiplier, and that multiplier.
    pub fn active(&self) -> impl Iterator<Item = (&Plane, f64)> {
        let all = self.planes.iter().zip(self.multipliers.iter().copied()).skip(1);
        all.filter(|&(_, multiplier)| multiplier > 0.0)
    }

    pub fn objective(&self, violations: &[f64]) -> Objective {
        let (slack, total) = (violations[argmax(violations)], self.total());
        let (mut dual, mut gap) = (0.0, 0.0);
        for (at, &violation) in violations.iter().enumerate().skip(1) {
            dual += 0.5 * self.multipliers[at] * (self.planes[at].offset + violation);
            gap += self.multipliers[at] * (slack - violation);
        }
        if self.ridge == 0.0 {
            return Objective { dual, gap: gap + self.multipliers[0] * slack };
        }
        let (dual, excess) = (dual - 0.5 * self.ridge * total * total, slack - self.ridge * total);
        Objective { dual, gap: gap + self.cost * excess * excess }
    }

    /// Where the planes cancel each other, so that the best score is 0, its size
    /// counts as a small share of the margin and of the plane's own part in it.
    pub fn score_mass(&self, violations: &[f64], space: &mut dyn Space) -> Result<ScoreMass> {
        let mut mass = ScoreMass::default();
        for (at, plane) in self.planes.iter().enumerate().skip(1) {
            let (multiplier, negligible) = (self.multipliers[at], NEGLIGIBLE * plane.offset.abs());
            let mut score = (plane.offset - violations[at]).abs();
            if multiplier > 0.0 && score < negligible {
                let mut square = [0.0];
                space.products(plane, std::slice::from_ref(plane), &mut square)?;
                score = score.max(negligible.min(CANCELLED * multiplier * square[0]));
            }
            mass.size += multiplier * score;
            mass.signed += multiplier * (plane.offset - violations[at]);
        }
        Ok(mass)
    }

    /// Computes the inner products that new planes lack. Tells whether there was time to.
    pub fn extend_gram(&mut self, space: &mut dyn Space) -> Result<bool> {
        let known = (2 * self.products.len()).isqrt();
        for new in known..self.planes.len() {
            self.products.resize(triangle(new + 1), 0.0);
            let products = &mut self.products[triangle(new) + 1..];
            space.products(&self.planes[new], &self.planes[1..=new], products)?;
            products.iter_mut().for_each(|product| *product += self.ridge);
            ensure_finite(products)?;
        }
        Ok(!space.is_stale())
    }

    #[inline]
    pub fn product(&self, a: usize, b: usize) -> f64 {
        self.products[triangle(a.max(b)) + a.min(b)]
    }

    /// Pairwise Frank-Wolfe steps with exact line search after `extend_gram`. It spoils
    /// `slopes`, the violations, adds the multipliers' changes to `steps`, and returns the gain.
    pub fn pairwise_steps(&mut self, slopes: &mut [f64], steps: &mut [f64]) -> f64 {
        let shift = self.ridge * self.total();
        slopes[1..].iter_mut().for_each(|slope| *slope -= shift);
        let (mut gain, count) = (0.0, slopes.len());
        for _ in 0..2 * count {
            let (up, mut best) = (argmax(slopes), (0.0, 0, 0.0));
            for down in (0..count).filter(|&down| self.multipliers[down] > 0.0) {
                let slope = slopes[up] - slopes[down];
                if slope > 0.0 {
                    let across = self.product(up, down);
                    let curve = self.product(up, up) + self.product(down, down) - 2.0 * across;
                    let step = (slope / curve.max(0.0)).min(self.multipliers[down]);
                    let rise = step * (slope - 0.5 * step * curve.max(f64::MIN_POSITIVE));
                    if rise > best.0 {
                        best = (rise, down, step);
                    }
                }
            }
            let (rise, down, step) = best;
            if rise <= 0.1 * gain {
                break;
            }
            gain += rise;
            for (plane, step) in [(up, step), (down, -step)] {
                self.multipliers[plane] += step;
                steps[plane] += step;
            }
            for (at, slope) in slopes.iter_mut().enumerate() {
                *slope -= step * (self.product(at, up) - self.product(at, down));
            }
        }
        gain
    }

    /// Moves the multipliers on by `momentum` times their move since the last call, as far as they
    /// stay feasible. Writes the changes to `steps`, and tells whether there are any.
    pub fn extrapolate(&mut self, momentum: f64, steps: &mut Vec<f64>) -> bool {
        self.earlier.resize(self.planes.len(), 0.0);
        steps.clear();
        steps.push(0.0);
        for (&now, earlier) in self.multipliers.iter().zip(&mut self.earlier).skip(1) {
            steps.push((momentum * (now - std::mem::replace(earlier, now))).max(-now));
        }
        let rise: f64 = steps.iter().map(|step| step.max(0.0)).sum();
        let fall: f64 = steps.iter().map(|step| (-step).max(0.0)).sum();
        let share = if rise > 0.0 { ((fall + self.multipliers[0]) / rise).min(1.0) } else { 0.0 };
        for (multiplier, step) in self.multipliers.iter_mut().zip(steps.iter_mut()).skip(1) {
            *step *= if *step > 0.0 { share } else { 1.0 };
            *multiplier += *step;
        }
        self.multipliers[0] = (self.multipliers[0] + fall - share * rise).max(0.0);
        rise + fall > 0.0
    }

    /// Ages the planes, and drops those that have been of no use for over `patience` passes.
    /// Returns the old positions of the rest, if any were dropped.
    pub fn prune(&mut self, patience: u32) -> Option<Vec<usize>> {
        for (inactive, &multiplier) in self.inactive.iter_mut().zip(&self.multipliers).skip(1) {
            *inactive = if multiplier > 0.0 { 0 } else { *inactive + 1 };
        }
        if self.inactive.iter().all(|&inactive| inactive <= patience) {
            return None;
        }
        let kept: Vec<_> =
            (0..self.planes.len()).filter(|&at| self.inactive[at] <= patience).collect();
        let (known, mut end) = ((2 * self.products.len()).isqrt(), 0);
        self.earlier.resize(self.planes.len(), 0.0);
        for (new, &old) in kept.iter().enumerate() {
            self.planes.swap(new, old);
            self.earlier.swap(new, old);
            (self.multipliers[new], self.inactive[new]) =
                (self.multipliers[old], self.inactive[old]);
            for &other in kept[..=new].iter().filter(|_| old < known) {
                self.products[end] = self.product(old, other);
                end += 1;
            }
        }
        self.products.truncate(end);
        self.truncate(kept.len());
        Some(kept)
    }
}
