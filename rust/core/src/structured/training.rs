//! The state that all solvers share, and the passes of the oracle that certify it.

use super::block::{Block, Objective, argmax, ensure_finite};
use super::stopping::{ScoreMass, StoppingRule, is_faint, is_flat};
use super::{Plane, Space};
use crate::job::Meter;
use crate::memory::{Growth, require};
use crate::{Context, Error, Result};
use std::time::Instant;

/// An answer may fall short of a known one by this share before it counts as a miss, which leaves
/// room for an oracle that works in f32.
const MISS: f64 = 1e-5;
pub(super) const PLANES: &str = "StructuredSVM: the constraints that the oracle has found";
const PATIENCE: u32 = 4;
/// How many planes are asked whether rounding hides their scores.
const SAMPLE: usize = 64;

pub trait Oracle: Sync {
    /// The example's most violated plane, or None for the truth.
    fn most_violated(
        &self,
        example: usize,
        space: &dyn Space,
        context: Context,
    ) -> Result<Option<Plane>>;

    /// Roughly the nanoseconds of one call, which sets how long known planes are worked on first.
    fn cost(&self) -> f64;

    /// Whether threads may call it at once.
    fn is_parallel(&self) -> bool {
        true
    }

    /// Told of each change of the weights, w += Σ step · a.
    fn moved(&self, _planes: &[Plane], _steps: &[f64]) {}
}

/// The oracle's answers that were less violated than a plane already known.
#[derive(Clone, Copy, Default)]
pub struct Misses {
    pub count: u64,
    /// The example of the worst, and by how much it fell short.
    pub example: usize,
    pub shortfall: f64,
}

pub(super) struct Training<'a> {
    /// The examples', then the special constraints'.
    pub blocks: Vec<Block>,
    pub examples: usize,
    pub squared: bool,
    pub rule: StoppingRule,
    pub space: &'a mut dyn Space,
    pub oracle: &'a dyn Oracle,
    pub context: Context<'a>,
    pub meter: Meter<'a>,
    pub slacks: Vec<f64>,
    /// Each block's, when it was last measured.
    pub masses: Vec<ScoreMass>,
    pub misses: Misses,
    pub oracle_calls: u64,
    pub iterations: u64,
    /// Of the block that was last looked at.
    pub violations: Vec<f64>,
    pub steps: Vec<f64>,
    /// Estimated nanoseconds spent on known planes. A clock would make results vary.
    pub work: f64,
    pub patience: u32,
    pub growth: Growth,
}

impl Training<'_> {
    /// A checkpoint, which also tells whether the deadline has passed.
    pub fn is_late(&self) -> Result<bool> {
        self.context.check().map(|()| self.context.out_of_time())
    }

    /// Fills `violations` for a block.
    pub fn find_violations(&mut self, block: usize) -> Result<()> {
        let planes = &self.blocks[block].planes;
        self.violations.clear();
        self.violations.resize(planes.len(), 0.0);
        self.space.values(&planes[1..], &mut self.violations[1..])?;
        let (mut terms, mut direct) = (0, 0);
        for (violation, plane) in self.violations.iter_mut().zip(planes) {
            *violation = plane.offset - *violation;
            (terms, direct) = (terms + plane.terms().len(), direct + plane.direct_count());
        }
        self.work += terms as f64 * self.space.term_cost() + (direct + 30 * planes.len()) as f64;
        ensure_finite(&self.violations)
    }

    /// `find_violations` with the oracle's answer, which joins the working set if it is the worst.
    pub fn add_constraint(&mut self, example: usize, answer: Option<Plane>) -> Result<()> {
        self.oracle_calls += 1;
        let block = &mut self.blocks[example];
        block.prune(self.patience);
        let known = block.planes.len();
        if let Some(plane) = answer {
            self.growth.add(plane.bytes()).map_or(Ok(()), |_| require(Growth::STEP, PLANES))?;
            block.push(plane);
        }
        self.find_violations(example)?;
        let block = &mut self.blocks[example];
        let best = argmax(&self.violations[..known]);
        let found = self.violations.get(known).map_or(0.0, |found| found.max(0.0));
        let shortfall = self.violations[best] - found;
        if shortfall >= 0.0 {
            block.inactive[best] = 0;
            block.truncate(known);
            self.violations.truncate(known);
        }
        let size = block.planes.iter().fold(found, |size, plane| size.max(plane.offset));
        if shortfall > MISS * size {
            self.misses.count += 1;
            if shortfall > self.misses.shortfall {
                self.misses = Misses { count: self.misses.count, example, shortfall };
            }
        }
        Ok(())
    }

    /// Takes this share of the best step for the block last looked at. Returns the dual's gain.
    pub fn step(&mut self, number: usize, share: f64) -> Result<f64> {
        let block = &mut self.blocks[number];
        if !block.extend_gram(self.space)? {
            return Ok(0.0);
        }
        self.steps.clear();
        self.steps.resize(block.planes.len(), 0.0);
        let gain = block.pairwise_steps(&mut self.violations, &mut self.steps);
        if share < 1.0 {
            for (multiplier, step) in block.multipliers.iter_mut().zip(&mut self.steps) {
                *multiplier = (*multiplier - (1.0 - share) * *step).max(0.0);
                *step *= share;
            }
        }
        if gain > 0.0 {
            self.add_steps(number)?;
        }
        Ok(share * gain)
    }

    /// w += Σ step · a over one block's planes.
    pub fn add_steps(&mut self, block: usize) -> Result<()> {
        let (planes, steps) = (&self.blocks[block].planes[1..], &self.steps[1..]);
        self.oracle.moved(planes, steps);
        self.space.add(planes, steps)
    }

    /// w += factor · Σ multiplier · a, over all blocks.
    pub fn add_multipliers(&mut self, factor: f64) -> Result<()> {
        for block in 0..self.blocks.len() {
            self.context.check()?;
            self.steps.clear();
            self.steps.extend(self.blocks[block].multipliers.iter().map(|value| factor * value));
            self.add_steps(block)?;
        }
        Ok(())
    }

    /// Notes the score mass of the block last looked at.
    pub fn note_score_mass(&mut self, block: usize) -> Result<()> {
        if self.rule.needs_scores() {
            self.masses[block] = self.blocks[block].score_mass(&self.violations, self.space)?;
        }
        Ok(())
    }

    fn note(&mut self, block: usize, total: &mut Objective) -> Result<()> {
        let objective = self.blocks[block].objective(&self.violations);
        self.slacks[block] = self.violations[argmax(&self.violations)];
        *total = Objective { dual: total.dual + objective.dual, gap: total.gap + objective.gap };
        self.note_score_mass(block)
    }

    /// The objective of the blocks from `first` on, and their slacks, by the known planes alone.
    pub fn measure(&mut self, first: usize, mut total: Objective) -> Result<Objective> {
        for block in first..self.blocks.len() {
            if block % 256 == 255 {
                self.context.check()?;
            }
            self.find_violations(block)?;
            self.note(block, &mut total)?;
        }
        ensure_finite(&[total.primal()])?;
        Ok(total)
    }

    /// The exact objective, from a pass of the oracle at fixed weights. None if time runs out,
    /// where `until` takes the place of the job's deadline.
    pub fn certify(&mut self, until: Option<Instant>) -> Result<Option<Objective>> {
        let (oracle, cost) = (self.oracle, self.oracle.cost());
        let least = (2e7 * self.context.threads() as f64 / cost).clamp(1.0, 16.0);
        let batch =
            if oracle.is_parallel() { (2e6 / cost).clamp(least, 4096.0) as usize } else { 1 };
        let context = self.context.part(0.0).sized_for(cost * batch.min(self.examples) as f64);
        let is_late =
            || until.map_or_else(|| context.out_of_time(), |until| Instant::now() >= until);
        let limited = until.map_or(context.until_overdue(), |until| context.until(until));
        let mut total = Objective::default();
        self.set_patience();
        for first in (0..self.examples).step_by(batch) {
            if is_late() {
                return Ok(None);
            }
            let mut answers = vec![None; batch.min(self.examples - first)];
            let (space, share) = (&*self.space, batch.div_ceil(16));
            context.for_each(answers.chunks_mut(share).enumerate(), |(number, answers), _| {
                for (example, answer) in (first + number * share..).zip(answers) {
                    match oracle.most_violated(example, space, limited) {
                        Err(Error::Timeout) if is_late() => break,
                        found => *answer = Some(found?),
                    }
                }
                Ok(())
            })?;
            for (example, answer) in (first..).zip(answers) {
                let Some(answer) = answer else { return Ok(None) };
                self.add_constraint(example, answer)?;
                self.note(example, &mut total)?;
            }
        }
        self.measure(self.examples, total).map(Some)
    }

    /// Unused planes are a cache, and go early when they outgrow the memory budget.
    pub fn set_patience(&mut self) {
        let planes = self.blocks.iter().flat_map(|block| &block.planes);
        let crowded = planes.map(Plane::bytes).sum::<usize>() > self.context.memory();
        self.patience = if crowded { 1 } else { PATIENCE };
    }

    /// Estimated nanoseconds spent so far.
    pub fn all_work(&self) -> f64 {
        self.work + self.oracle_calls as f64 * self.oracle.cost()
    }

    /// Brings the stopping rule up to date with the score mass.
    pub fn sum_masses(&mut self) {
        self.rule.sum_masses(&self.masses);
    }

    /// Whether the scores are asked for, and the optimum is flat or a third of them are faint.
    pub fn are_scores_lost(&mut self) -> Result<bool> {
        if !self.rule.needs_scores() {
            return Ok(false);
        }
        let used: Vec<_> = self.blocks.iter().flat_map(Block::active).collect();
        let sample = used.iter().step_by(used.len() / SAMPLE + 1);
        let (count, mut faint) = (sample.len(), 0);
        for &(plane, multiplier) in sample {
            let (alone, mut score, mut square) = (std::slice::from_ref(plane), [0.0], [0.0]);
            self.space.values(alone, &mut score)?;
            self.space.products(plane, alone, &mut square)?;
            let (score, margin) = (score[0].abs(), plane.offset.abs());
            let own_part = multiplier * square[0];
            if margin > 0.0 && is_flat(score, margin, own_part) {
                return Ok(true);
            }
            faint += usize::from(is_faint(score, margin, own_part));
        }
        Ok(3 * faint > count)
    }

    pub fn goal(&self, objective: Objective) -> f64 {
        self.rule.goal(objective, self.all_work())
    }

    /// Reports the progress, and tells whether the goal is reached.
    pub fn is_close(&mut self, objective: Objective) -> bool {
        let goal = self.goal(objective);
        let done = objective.relative_gap().ln() / (goal / objective.primal().abs()).ln();
        self.meter.reach(if done > 0.0 { done.min(0.99) } else { 0.0 });
        objective.gap <= goal
    }
}
