//! Passes over the blocks in random order, which move the weights as they go.

use super::block::Standing;
use super::training::Training;
use crate::{Random, Result};

const MOMENTUM: f64 = 0.75;

pub(super) struct Walk {
    order: Vec<usize>,
    random: Random,
    /// For each block, how many visits in a row found nothing to do, and passes to sit out.
    rest: Vec<(u8, u8)>,
    /// An estimate from the steps' gains, which leaves out those of momentum.
    pub dual: f64,
    /// Passes since the momentum last overshot, and the least gap in that time.
    streak: (f64, f64),
}

impl Walk {
    pub fn new(blocks: usize) -> Self {
        let (order, rest) = ((0..blocks).collect(), vec![(0, 0); blocks]);
        Self { order, random: Random::new(0), rest, dual: 0.0, streak: (0.0, 0.0) }
    }

    /// Steps in the block just reviewed, and returns the gap that it had.
    fn visit(&mut self, training: &mut Training, block: usize, share: f64) -> Result<f64> {
        let gap = training.blocks[block].standing(&training.violations).gap;
        if gap > 0.0 {
            self.dual += training.step(block, share)?;
        }
        Ok(gap)
    }

    /// A pass of the oracle. Its gap is an estimate, since each block's is taken at other weights.
    pub fn ask(&mut self, training: &mut Training) -> Result<Option<Standing>> {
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
                let answer = training.oracle.most_violated(block, training.space)?;
                training.admit(block, answer)?;
            } else {
                training.review(block)?;
            }
            training.note_stake(block)?;
            let found = self.visit(training, block, 1.0)?;
            let quiet = if found > 0.0 { 0 } else { (self.rest[block].0 + 1).min(5) };
            self.rest[block] = (quiet, quiet.saturating_sub(1));
            gap += found;
        }
        Ok(Some(Standing { dual: self.dual, gap }))
    }

    fn busy(&self, training: &Training) -> Vec<usize> {
        let has_planes = |block: &usize| training.blocks[*block].planes.len() > 1;
        (0..self.order.len()).filter(has_planes).collect()
    }

    /// A pass over the known planes of the `busy` blocks, which keeps those that had a gap and
    /// returns its sum. With `fading`, the steps shrink from whole to nothing.
    fn pass(
        &mut self,
        training: &mut Training,
        busy: &mut Vec<usize>,
        fading: bool,
    ) -> Result<f64> {
        self.random.shuffle(busy);
        let (mut gap, mut kept) = (0.0, 0);
        for at in 0..busy.len() {
            if at % 32 == 0 && training.is_late()? {
                break;
            }
            let block = busy[at];
            training.review(block)?;
            let share = if fading { 1.0 - at as f64 / busy.len() as f64 } else { 1.0 };
            let found = self.visit(training, block, share)?;
            if found > 0.0 {
                (busy[kept], self.rest[block]) = (block, (0, 0));
                (gap, kept) = (gap + found, kept + 1);
            }
        }
        busy.truncate(kept);
        Ok(gap)
    }

    /// Nesterov's extrapolation of all blocks at once, which starts again when it overshoots.
    fn leap(&mut self, training: &mut Training, gap: f64) -> Result<()> {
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
    pub fn refine(&mut self, training: &mut Training, target: f64, budget: f64) -> Result<f64> {
        let (end, mut busy) = (training.work + budget, self.busy(training));
        loop {
            let gap = self.pass(training, &mut busy, false)?;
            if gap <= target {
                return Ok(gap);
            }
            self.leap(training, gap)?;
            if training.work >= end {
                return Ok(gap);
            }
        }
    }

    /// Damps the weights' jitter, and returns their standing by the known planes. A pass with
    /// fading steps ends where the average over a plain one would lie.
    pub fn settle(&mut self, training: &mut Training) -> Result<Standing> {
        self.pass(training, &mut self.busy(training), true)?;
        let standing = training.measure(0, Standing::default())?;
        self.dual = standing.dual;
        Ok(standing)
    }
}
