//! The solvers that keep a slack for each example, and the choice among all three.
//!
//! Frank-Wolfe moves the weights after each answer of the oracle. The n-slack cutting plane method
//! (Tsochantaridis et al., 2005) asks about all examples, in parallel, and then solves the problem
//! over the working sets.

use super::block::{Block, Objective};
use super::frank_wolfe::FrankWolfe;
use super::stopping::{ScoreMass, Stall, StoppingRule};
use super::training::{PLANES, Training};
use super::{Form, Misses, Oracle, Plane, Space, one_slack};
use crate::memory::require;
use crate::{Context, Convergence, Result, Stop, ensure};
use std::time::{Duration, Instant};

const MOST_PASSES: u64 = 5_000;
/// Up to this many weights, the 1-slack solver takes over for good from a slow Frank-Wolfe.
const FEW_WEIGHTS: usize = 1_000;
/// Frank-Wolfe is slow if at its present pace it needs more passes than this.
const SLOW: f64 = 300.0;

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
    /// Of the duality gap, relative to the objective. None asks for accurate scores.
    pub tolerance: Option<f64>,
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
    let mut pace = context.pace();
    let block = |&cost: &f64| pace.count(16).map(|()| Block::new(cost, form.squared, zero.clone()));
    let mut training = Training {
        blocks: costs.iter().map(block).collect::<Result<_>>()?,
        examples,
        squared: form.squared,
        rule: StoppingRule::new(tolerance),
        space,
        oracle,
        context,
        meter: context.meter(),
        slacks: vec![0.0; costs.len()],
        masses: vec![ScoreMass::default(); costs.len()],
        misses: Misses::default(),
        oracle_calls: 0,
        iterations: 0,
        violations: Vec::new(),
        steps: Vec::new(),
        work: 0.0,
        patience: 1,
        growth: Default::default(),
    };
    let warm = start_from(&mut training, planes)?;
    training.context = context.without_cutoff();
    let (solver, (stop, objective)) = run(&mut training, solver, warm)?;
    // A stopped fit still deserves a certificate, if a pass of the oracle is quick.
    let grace = (started.elapsed() / 10).max(Duration::from_millis(200));
    let until = Instant::now() + if stop == Stop::TimeLimit { grace } else { 1000 * grace };
    let objective = match objective {
        _ if training.space.is_stale() => None,
        None => training.certify(Some(until))?,
        known => known,
    };
    let (gap, primal) = match objective {
        Some(objective) => (objective.relative_gap(), objective.primal()),
        None => (1.0, training.measure(0, Objective::default())?.primal()),
    };
    training.sum_masses();
    let is_met = objective.is_some_and(|objective| training.rule.is_met(objective));
    let stop = match stop {
        _ if is_met && training.are_scores_lost()? => Stop::Precision,
        _ if is_met => Stop::Converged,
        Stop::Converged => Stop::Precision,
        stop => stop,
    };
    let mut active = Vec::new();
    for (block, set) in training.blocks.into_iter().enumerate() {
        for (plane, multiplier) in set.planes.into_iter().zip(set.multipliers).skip(1) {
            if multiplier > 0.0 {
                active.push(Weighted { block, plane, share: multiplier / set.cost });
            }
        }
    }
    // The caller copies their terms and outputs into a model.
    require(2 * active.iter().map(|active| active.plane.bytes()).sum::<usize>(), PLANES)?;
    Ok(Solution {
        convergence: Convergence { stop, gap, iterations: training.iterations, objective: primal },
        solver,
        slacks: training.slacks,
        active,
        oracle_calls: training.oracle_calls,
        misses: training.misses,
    })
}

/// Why a solver stopped, and the exact objective if it knows it.
pub(super) type Ending = (Stop, Option<Objective>);

fn run(training: &mut Training, asked: Option<Solver>, warm: bool) -> Result<(Solver, Ending)> {
    match asked.or((training.examples < 4).then_some(Solver::OneSlack)) {
        Some(Solver::OneSlack) => Ok((Solver::OneSlack, one_slack::solve(training, None)?)),
        Some(solver) => {
            let online = solver == Solver::FrankWolfe;
            Ok((solver, by_blocks(training, online, warm, MOST_PASSES, u64::MAX)?))
        }
        None => by_turns(training, warm),
    }
}

/// Coordinate steps crawl on badly scaled features, which the 1-slack solver hardly notices; it
/// crawls where many weights matter. So it gets a turn whenever Frank-Wolfe is slow.
fn by_turns(training: &mut Training, mut warm: bool) -> Result<(Solver, Ending)> {
    let few = training.space.dimension().filter(|&size| size <= FEW_WEIGHTS);
    let passes = few.map_or(MOST_PASSES, |size| 30 + size as u64 / 8);
    let mut patience = 16;
    loop {
        let ending = by_blocks(training, true, warm, passes, patience)?;
        if matches!(ending.0, Stop::Converged | Stop::TimeLimit) {
            return Ok((Solver::FrankWolfe, ending));
        }
        let turn = few.is_none().then(|| (0.5 * training.all_work()).max(1e8));
        let ending = one_slack::solve(training, turn)?;
        if ending.0 != Stop::IterationLimit || few.is_some() || patience > passes {
            return Ok((Solver::OneSlack, ending));
        }
        (warm, patience) = (true, 8 * patience);
    }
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
        block.raise(at, share * block.cost);
        linear += offset * block.multipliers[at];
    }
    if warm {
        training.add_multipliers(1.0)?;
        // Multipliers from another C or other data may be far too large. The dual is a parabola
        // along them, so its best point is known.
        let quadratic = linear - training.measure(0, Objective::default())?.dual;
        let factor = (0.5 * linear / quadratic).max(0.0);
        if factor < 0.9 {
            training.add_multipliers(factor - 1.0)?;
            training.blocks.iter_mut().for_each(|block| block.scale(factor));
        }
    }
    Ok(warm)
}

/// Gives up after `passes`, or after `patience` passes times a power of two if it is slow.
fn by_blocks(
    training: &mut Training,
    online: bool,
    warm: bool,
    passes: u64,
    patience: u64,
) -> Result<Ending> {
    let mut frank_wolfe = FrankWolfe::new(training.blocks.len());
    let (mut is_exact, mut stall) = (warm || !online, Stall::new());
    let pass_cost = training.oracle.cost() * training.examples as f64;
    let usual = (pass_cost * if online { 1.0 } else { 5.0 }).max(2e4);
    let most = usual * 20.0;
    let (mut budget, mut left) = (usual, 0.0);
    let mut earlier_gap = f64::INFINITY;
    for pass in 1..=passes {
        let objective =
            if is_exact { training.certify(None)? } else { frank_wolfe.oracle_pass(training)? };
        let Some(objective) = objective else { return Ok((Stop::TimeLimit, None)) };
        training.iterations += 1;
        training.rule.set_passes(Some(training.iterations));
        training.sum_masses();
        if training.is_close(objective) && is_exact {
            return Ok((Stop::Converged, Some(objective)));
        }
        if stall.is_stuck(objective) {
            return Ok((Stop::Precision, None));
        }
        let goal = training.goal(objective);
        if pass.is_power_of_two() {
            let gap = stall.best_gap;
            let pace = (earlier_gap / gap).ln() / (pass as f64 / 2.0);
            if pass >= patience && (gap / goal).ln() > pace * SLOW.max(2.0 * pass as f64) {
                break;
            }
            earlier_gap = gap;
        }
        // When the oracle had little to add, the work lies among the known planes.
        let factor = if left > 0.8 * objective.gap { 1.5 } else { 0.5 };
        budget = (budget * factor).clamp(usual, most);
        frank_wolfe.dual = objective.dual;
        let news = (objective.gap - left).max(0.0);
        left = frank_wolfe.cache_passes(training, (0.2 * objective.gap).max(0.5 * goal), budget)?;
        // A gap that is summed while the weights move is about twice what it settles to.
        is_exact = !online;
        if left + news < 2.5 * goal && !training.context.out_of_time() {
            let averaged = frank_wolfe.average(training)?;
            training.sum_masses();
            is_exact |= averaged.gap <= 0.9 * training.goal(averaged);
        }
    }
    Ok((Stop::IterationLimit, None))
}
