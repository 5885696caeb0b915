//! Block-coordinate Frank-Wolfe (Lacoste-Julien et al., 2013, with the pairwise steps and the cache
//! of Osokin et al., 2016). It maximises the dual, Σ multiplier · b − ½‖w‖², over one block's
//! simplex at a time, in random order.

use super::block::Objective;
use super::training::Training;
use crate::{Error, Random, Result};

const MOMENTUM: f64 = 0.75;

pub(super) struct FrankWolfe {
    order: Vec<usize>,
    random: Random,
    /// For each block, how many visits in a row found nothing to do, and passes to sit out.
    rest: Vec<(u8, u8)>,
    /// An estimate from the steps' gains, which leaves out those of momentum.
    pub dual: f64,
    /// Passes since the momentum last overshot, and the least gap in that time.
    streak: (f64, f64),
}

impl FrankWolfe {
    pub fn new(blocks: usize) -> Self {
        let (order, rest) = ((0..blocks).collect(), vec![(0, 0); blocks]);
        Self { order, random: Random::new(0), rest, dual: 0.0, streak: (0.0, 0.0) }
    }

    /// Steps in the block last looked at, and returns the gap that it had.
    fn block_step(&mut self, training: &mut Training, block: usize, share: f64) -> Result<f64> {
        let gap = training.blocks[block].objective(&training.violations).gap;
        if gap > 0.0 {
            self.dual += training.step(block, share)?;
        }
        Ok(gap)
    }

    /// A pass of the oracle. Its gap is an estimate, since each block's is taken at other weights.
    pub fn oracle_pass(&mut self, training: &mut Training) -> Result<Option<Objective>> {
        let mut gap = 0.0;
        training.set_patience();
        self.random.shuffle(&mut self.order);
        for at in 0..self.order.len() {
            let block = self.order[at];
            if self.rest[block].1 > 0 {
                self.rest[block].1 -= 1;
                continue;
            }
            if training.is_late()? {
                return Ok(None);
            }
            if block < training.examples {
                let context = training.context.until_overdue();
                let answer = match training.oracle.most_violated(block, training.space, context) {
                    Err(Error::Timeout) if context.out_of_time() => return Ok(None),
                    answer => answer?,
                };
                training.add_constraint(block, answer)?;
            } else {
                training.find_violations(block)?;
            }
            training.note_score_mass(block)?;
            let found = self.block_step(training, block, 1.0)?;
            let quiet = if found > 0.0 { 0 } else { (self.rest[block].0 + 1).min(5) };
            self.rest[block] = (quiet, quiet.saturating_sub(1));
            gap += found;
        }
        Ok(Some(Objective { dual: self.dual, gap }))
    }

    fn active(&self, training: &Training) -> Vec<usize> {
        let has_planes = |block: &usize| training.blocks[*block].planes.len() > 1;
        (0..self.order.len()).filter(has_planes).collect()
    }

    /// A pass over the known planes of the `active` blocks, which keeps those that had a gap and
    /// returns its sum. With `fading`, the steps shrink from whole to nothing.
    fn pass(
        &mut self,
        training: &mut Training,
        active: &mut Vec<usize>,
        fading: bool,
    ) -> Result<f64> {
        self.random.shuffle(active);
        let (mut gap, mut kept) = (0.0, 0);
        for at in 0..active.len() {
            if at % 32 == 0 && training.is_late()? {
                break;
            }
            let block = active[at];
            training.find_violations(block)?;
            let share = if fading { 1.0 - at as f64 / active.len() as f64 } else { 1.0 };
            let found = self.block_step(training, block, share)?;
            if found > 0.0 {
                (active[kept], self.rest[block]) = (block, (0, 0));
                (gap, kept) = (gap + found, kept + 1);
            }
        }
        active.truncate(kept);
        Ok(gap)
    }

    /// Nesterov's extrapolation of all blocks at once, which starts again when it overshoots.
    fn accelerate(&mut self, training: &mut Training, gap: f64) -> Result<()> {
        let (passes, least) = self.streak;
        self.streak = if gap > 2.0 * least { (0.0, gap) } else { (passes + 1.0, least.min(gap)) };
        let momentum = (self.streak.0 / (self.streak.0 + 6.0)).min(MOMENTUM);
        for block in 0..self.order.len() {
            if block % 32 == 0 && training.is_late()? {
                break;
            }
            if training.blocks[block].extrapolate(momentum, &mut training.steps) {
                training.add_steps(block)?;
            }
        }
        Ok(())
    }

    /// Passes over the known planes until their gap is `target` or `budget` nanoseconds of work
    /// are done. Returns the last pass's gap.
    pub fn cache_passes(
        &mut self,
        training: &mut Training,
        target: f64,
        budget: f64,
    ) -> Result<f64> {
        let (end, mut active) = (training.work + budget, self.active(training));
        loop {
            let gap = self.pass(training, &mut active, false)?;
            if gap <= target {
                return Ok(gap);
            }
            self.accelerate(training, gap)?;
            if training.work >= end {
                return Ok(gap);
            }
        }
    }

    /// Damps the weights' jitter, and returns their objective by the known planes. A pass with
    /// fading steps ends where the average over a plain one would lie.
    pub fn average(&mut self, training: &mut Training) -> Result<Objective> {
        self.pass(training, &mut self.active(training), true)?;
        let objective = training.measure(0, Objective::default())?;
        self.dual = objective.dual;
        Ok(objective)
    }
}
