//! The solvers that keep a slack for each example, and the choice among all three.
//!
//! Block-coordinate Frank-Wolfe (Lacoste-Julien et al., 2013, with the pairwise steps and the cache
//! of Osokin et al., 2016) moves the weights after each answer of the oracle. The n-slack cutting
//! plane method (Tsochantaridis et al., 2005) asks about all examples, in parallel, and then solves
//! the problem over the known planes.

use super::block::{Block, Standing};
use super::training::{Stall, Training};
use super::{Form, Misses, Oracle, Plane, Space, one_slack};
use crate::{Context, Convergence, Random, Result, Stop, ensure};
use std::time::{Duration, Instant};

const MOST_PASSES: u64 = 5_000;
/// Up to this many weights, the 1-slack solver takes over from a slow Frank-Wolfe.
const FEW_WEIGHTS: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Solver {
    FrankWolfe,
    NSlack,
    OneSlack,
}

/// A plane of a block, with its multiplier as a share of the block's cost.
pub struct Weighted {
    pub block: usize,
    pub plane: Plane,
    pub share: f64,
}

pub struct Problem {
    pub form: Form,
    /// The cost of each example's slack, then of the special constraints' slacks.
    pub costs: Vec<f64>,
    pub examples: usize,
    /// The special constraints, and any planes to start from.
    pub planes: Vec<Weighted>,
    pub solver: Option<Solver>,
    /// Of the duality gap, relative to the objective.
    pub tolerance: f64,
}

pub struct Solution {
    pub convergence: Convergence,
    /// The one that finished.
    pub solver: Solver,
    pub slacks: Vec<f64>,
    /// The planes with a positive multiplier.
    pub active: Vec<Weighted>,
    pub oracle_calls: u64,
    pub misses: Misses,
}

/// Leaves the weights in `space`.
pub fn solve(
    problem: Problem,
    oracle: &dyn Oracle,
    space: &mut dyn Space,
    context: Context,
) -> Result<Solution> {
    let (started, zero) = (Instant::now(), Plane::zero());
    let Problem { form, costs, examples, planes, solver, tolerance } = problem;
    ensure!(
        examples <= costs.len() && costs.iter().all(|cost| cost.is_normal() && *cost > 0.0),
        "StructuredSVM: C times each weight or cost must be positive and finite"
    );
    let mut training = Training {
        blocks: costs.iter().map(|&cost| Block::new(cost, form.squared, zero.clone())).collect(),
        examples,
        squared: form.squared,
        tolerance,
        space,
        oracle,
        context,
        meter: context.meter(),
        slacks: vec![0.0; costs.len()],
        misses: Misses::default(),
        oracle_calls: 0,
        iterations: 0,
        violations: Vec::new(),
        steps: Vec::new(),
        work: 0.0,
        patience: 1,
    };
    let warm = start_from(&mut training, planes)?;
    let (solver, (stop, standing)) = run(&mut training, solver, warm)?;
    // A stopped fit still deserves a certificate, if a pass of the oracle is quick.
    let grace = (started.elapsed() / 10).max(Duration::from_millis(200));
    let until = Instant::now() + if stop == Stop::TimeLimit { grace } else { 1000 * grace };
    let standing = if standing.is_some() { standing } else { training.survey(Some(until))? };
    let (gap, objective) = match standing {
        Some(standing) => (standing.relative_gap(), standing.primal()),
        None => (1.0, training.measure(0, Standing::default())?.primal()),
    };
    let stop = if standing.is_some() && gap <= tolerance { Stop::Converged } else { stop };
    let mut active = Vec::new();
    for (block, Block { cost, planes, multipliers, .. }) in training.blocks.into_iter().enumerate() {
        let used = planes.into_iter().zip(multipliers).skip(1).filter(|(_, value)| *value > 0.0);
        active.extend(used.map(|(plane, value)| Weighted { block, plane, share: value / cost }));
    }
    Ok(Solution {
        convergence: Convergence { stop, gap, iterations: training.iterations, objective },
        solver,
        slacks: training.slacks,
        active,
        oracle_calls: training.oracle_calls,
        misses: training.misses,
    })
}

/// Why a solver stopped, and the exact standing if it knows it.
pub(super) type Ending = (Stop, Option<Standing>);

fn run(training: &mut Training, asked: Option<Solver>, warm: bool) -> Result<(Solver, Ending)> {
    let by_size = if training.examples < 4 { Solver::OneSlack } else { Solver::FrankWolfe };
    let solver = asked.unwrap_or(by_size);
    if solver != Solver::OneSlack {
        // Coordinate steps crawl on badly scaled features, which the 1-slack solver hardly notices.
        let few = training.space.dimension().filter(|&size| asked.is_none() && size <= FEW_WEIGHTS);
        let passes = few.map_or(MOST_PASSES, |size| 30 + size as u64 / 8);
        let ending = by_blocks(training, solver == Solver::FrankWolfe, warm, passes)?;
        if few.is_none() || matches!(ending.0, Stop::Converged | Stop::TimeLimit) {
            return Ok((solver, ending));
        }
    }
    Ok((Solver::OneSlack, one_slack::solve(training)?))
}

/// Takes up the planes, and tells whether any had a multiplier.
fn start_from(training: &mut Training, planes: Vec<Weighted>) -> Result<bool> {
    let mut linear = 0.0;
    let warm = planes.iter().any(|weighted| weighted.share > 0.0);
    for Weighted { block, plane, share } in planes {
        ensure!(block < training.blocks.len(), "there is no slack {block}");
        ensure!((0.0..f64::INFINITY).contains(&share), "a multiplier is {share}");
        let (block, offset) = (&mut training.blocks[block], plane.offset);
        let at = block.push(plane);
        block.credit(at, share * block.cost);
        linear += offset * block.multipliers[at];
    }
    if warm {
        training.add_multipliers(1.0)?;
        // Multipliers from another C or other data may be far too large. The dual is a parabola
        // along them, so its best point is known.
        let quadratic = linear - training.measure(0, Standing::default())?.dual;
        let factor = (0.5 * linear / quadratic).max(0.0);
        if factor < 0.9 {
            training.add_multipliers(factor - 1.0)?;
            training.blocks.iter_mut().for_each(|block| block.shrink(factor));
        }
    }
    Ok(warm)
}

fn by_blocks(training: &mut Training, online: bool, warm: bool, passes: u64) -> Result<Ending> {
    let mut walk = Walk::new(training.blocks.len());
    let (mut certify, mut stall) = (warm || !online, Stall::new());
    let pass_cost = training.oracle.cost() * training.examples as f64;
    let usual = (pass_cost * if online { 1.0 } else { 5.0 }).max(2e4);
    let (mut budget, mut left) = (usual, f64::INFINITY);
    while training.iterations < passes {
        let standing = if certify { training.survey(None)? } else { walk.ask(training)? };
        let Some(standing) = standing else { return Ok((Stop::TimeLimit, None)) };
        training.iterations += 1;
        let close = training.is_close(standing);
        if certify && close {
            return Ok((Stop::Converged, Some(standing)));
        }
        if stall.is_stuck(standing) {
            return Ok((Stop::Precision, None));
        }
        certify = close || !online;
        // When the oracle had little to add, the work lies among the known planes.
        let factor = if left > 0.8 * standing.gap { 1.5 } else { 0.5 };
        budget = if left.is_finite() { (budget * factor).clamp(usual, 20.0 * usual) } else { usual };
        walk.dual = standing.dual;
        left = walk.refine(training, 0.2 * standing.gap, budget)?;
    }
    Ok((Stop::IterationLimit, None))
}

/// Passes over the blocks in random order, which move the weights as they go.
struct Walk {
    order: Vec<usize>,
    random: Random,
    /// For each block, how many visits in a row found nothing to do, and passes to sit out.
    rest: Vec<(u8, u8)>,
    dual: f64,
}

impl Walk {
    fn new(blocks: usize) -> Self {
        let (order, rest) = ((0..blocks).collect(), vec![(0, 0); blocks]);
        Self { order, random: Random::new(0), rest, dual: 0.0 }
    }

    /// Steps in the block just reviewed, and returns the gap that it had.
    fn visit(&mut self, training: &mut Training, block: usize) -> Result<f64> {
        let gap = training.blocks[block].standing(&training.violations).gap;
        if gap > 0.0 {
            self.dual += training.step(block)?;
        }
        Ok(gap)
    }

    /// A pass of the oracle. Its gap is an estimate, since each block's is taken at other weights.
    fn ask(&mut self, training: &mut Training) -> Result<Option<Standing>> {
        let mut gap = 0.0;
        training.set_patience();
        self.random.shuffle(&mut self.order);
        for at in 0..self.order.len() {
            let block = self.order[at];
            if self.rest[block].1 > 0 {
                self.rest[block].1 -= 1;
                continue;
            }
            training.context.check()?;
            if training.context.out_of_time() {
                return Ok(None);
            }
            if block < training.examples {
                let answer = training.oracle.most_violated(block, training.space)?;
                training.admit(block, answer)?;
            } else {
                training.review(block)?;
            }
            let found = self.visit(training, block)?;
            let quiet = if found > 0.0 { 0 } else { (self.rest[block].0 + 1).min(5) };
            self.rest[block] = (quiet, quiet.saturating_sub(1));
            gap += found;
        }
        Ok(Some(Standing { dual: self.dual, gap }))
    }

    /// Passes over the known planes until their gap is `target` or `budget` nanoseconds of work
    /// are done. Returns the last pass's gap.
    fn refine(&mut self, training: &mut Training, target: f64, budget: f64) -> Result<f64> {
        let end = training.work + budget;
        let mut busy = self.order.clone();
        busy.retain(|&block| training.blocks[block].planes.len() > 1);
        loop {
            self.random.shuffle(&mut busy);
            let (mut gap, mut kept) = (0.0, 0);
            for at in 0..busy.len() {
                if at % 32 == 0 {
                    training.context.check()?;
                    if training.context.out_of_time() {
                        return Ok(f64::INFINITY);
                    }
                }
                let block = busy[at];
                training.review(block)?;
                let found = self.visit(training, block)?;
                if found > 0.0 {
                    (busy[kept], self.rest[block]) = (block, (0, 0));
                    (gap, kept) = (gap + found, kept + 1);
                }
            }
            busy.truncate(kept);
            if gap <= target || training.work >= end {
                return Ok(gap);
            }
        }
    }
}
