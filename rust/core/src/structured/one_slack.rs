//! The 1-slack cutting plane method with a cache (Joachims, Finley and Yu, 2009).
//!
//! It minimises ½‖w‖² + ξ, where ξ is above every cut. A cut is a tangent of the whole penalty: a
//! sum of one plane from each block. With squared slacks that makes it the bundle method of Teo et
//! al. (2010).

use super::block::{Block, Objective, argmax};
use super::simplex::Simplex;
use super::solver::Ending;
use super::stopping::Stall;
use super::training::{PLANES, Training};
use super::{Entry, Plane};
use crate::memory::require;
use crate::{Result, Stop};

const MOST_CUTS: u64 = 50_000;
const PATIENCE: u32 = 20;

/// What a cut is the sum of: blocks, their planes and the factors.
type Parts = Vec<(u32, Plane, f64)>;

struct Cuts {
    block: Block,
    simplex: Simplex,
}

fn parts_of(cut: &Plane) -> &[(u32, Plane, f64)] {
    cut.origin::<Parts>().map_or(&[], |parts| parts)
}

/// The cut that gives each block's planes these multipliers.
fn cut(training: &mut Training, parts: Parts) -> Result<Plane> {
    // A cut has an entry for each weight that it touches, in up to three copies at first.
    let terms: usize = parts.iter().map(|part| part.1.terms().len() + part.1.direct_count()).sum();
    let touched = 10.0 * terms as f64 * training.space.term_cost();
    let entries = training.space.dimension().map_or(terms, |all| all.min(touched as usize));
    require(3 * entries * size_of::<Entry>(), PLANES)?;
    let entries = training.space.sum(&mut parts.iter().map(|(_, plane, factor)| (plane, *factor)));
    let mut offset: f64 = parts.iter().map(|(_, plane, factor)| factor * plane.offset).sum();
    for parts in parts.chunk_by(|a, b| a.0 == b.0).filter(|_| training.squared) {
        let total: f64 = parts.iter().map(|part| part.2).sum();
        offset -= total * total / (4.0 * training.blocks[parts[0].0 as usize].cost);
    }
    Ok(Plane::new(entries, offset, parts))
}

impl Cuts {
    /// Takes over the blocks' multipliers as a single cut.
    fn gather(training: &mut Training) -> Result<Self> {
        let mut parts = Parts::new();
        for (number, block) in training.blocks.iter_mut().enumerate() {
            parts.extend(block.active().map(|(plane, it)| (number as u32, plane.clone(), it)));
            block.scale(0.0);
        }
        let mut block = Block::new(1.0, false, Plane::zero());
        if !parts.is_empty() {
            let at = block.push(cut(training, parts)?);
            block.raise(at, 1.0);
        }
        let mut simplex = Simplex::default();
        if block.extend_gram(training.space)? {
            simplex.reset(&block);
        }
        Ok(Self { block, simplex })
    }

    /// Hands the multipliers back to the blocks.
    fn scatter(&self, training: &mut Training) {
        for (cut, share) in self.block.active() {
            for (block, plane, factor) in parts_of(cut) {
                let block = &mut training.blocks[*block as usize];
                let known = block.planes.iter().position(|known| known.is(plane));
                let at = known.unwrap_or_else(|| block.push(plane.clone()));
                block.raise(at, share * factor);
            }
        }
    }

    fn bytes(&self) -> usize {
        self.block.planes.iter().map(|cut| cut.bytes() + size_of_val(parts_of(cut))).sum()
    }

    /// Adds the tangent that the known planes give. Returns all cuts' violations.
    fn add_tangent(&mut self, training: &mut Training) -> Result<Vec<f64>> {
        let mut parts = Parts::new();
        for number in 0..training.blocks.len() {
            if number % 256 == 0 {
                training.context.check()?;
            }
            training.find_violations(number)?;
            let (block, best) = (&mut training.blocks[number], argmax(&training.violations));
            if best > 0 {
                let slope = if training.squared { 2.0 * training.violations[best] } else { 1.0 };
                parts.push((number as u32, block.planes[best].clone(), slope * block.cost));
                block.inactive[best] = 0;
            }
        }
        self.block.push(cut(training, parts)?);
        let mut violations = vec![0.0; self.block.planes.len()];
        training.space.values(&self.block.planes, &mut violations)?;
        for (violation, cut) in violations.iter_mut().zip(&self.block.planes) {
            *violation = cut.offset - *violation;
        }
        Ok(violations)
    }

    fn step(&mut self, training: &mut Training, mut violations: Vec<f64>, gap: f64) -> Result<()> {
        if !self.block.extend_gram(training.space)? {
            return Ok(());
        }
        if training.iterations % 32 == 1 {
            self.simplex.reset(&self.block);
        }
        let entries = self.block.planes.iter().map(|cut| cut.terms().len() + cut.direct_count());
        training.work += (3 * entries.sum::<usize>() + 10 * violations.len().pow(2)) as f64;
        let mut steps = vec![0.0; violations.len()];
        self.simplex.solve(&mut self.block, &mut violations, &mut steps, 0.01 * gap);
        training.space.add(&self.block.planes, &steps)?;
        training.oracle.moved(&self.block.planes, &steps);
        if let Some(kept) = self.block.prune(PATIENCE) {
            self.simplex.renumber(&kept);
        }
        Ok(())
    }
}

/// With `turn`, it gives up when that much work has not halved the gap, or its cuts do not fit.
pub(super) fn solve(training: &mut Training, turn: Option<f64>) -> Result<Ending> {
    let (mut cuts, mut stall) = (Cuts::gather(training)?, Stall::new());
    let (mut certified_gap, mut due) = (f64::INFINITY, true);
    training.rule.set_passes(None);
    let last = training.iterations + MOST_CUTS;
    let (mut halved_gap, mut halved_at) = (f64::INFINITY, 0.0);
    let stop = loop {
        training.iterations += 1;
        if training.context.out_of_time() || (due && training.certify(None)?.is_none()) {
            break Stop::TimeLimit;
        }
        let violations = cuts.add_tangent(training)?;
        let objective = cuts.block.objective(&violations);
        if due
            && (training.is_close(objective) || objective.relative_gap() <= training.rule.loosest())
        {
            cuts.scatter(training);
            // The gap is now that of the examples' own multipliers, which is no larger.
            let own = training.measure(0, Objective::default())?;
            training.sum_masses();
            if training.is_close(own) || training.is_close(objective) {
                return Ok((Stop::Converged, Some(own)));
            }
            training.blocks.iter_mut().for_each(|block| block.scale(0.0));
        }
        if stall.is_stuck(objective) {
            break Stop::Precision;
        }
        if objective.gap < 0.5 * halved_gap {
            (halved_gap, halved_at) = (objective.gap, training.all_work());
        }
        let is_over = |turn| {
            training.all_work() > halved_at + turn || cuts.bytes() > training.context.memory()
        };
        if training.iterations >= last || turn.is_some_and(is_over) {
            break Stop::IterationLimit;
        }
        certified_gap = if due { objective.gap } else { certified_gap };
        // The cache serves until it has little left to say.
        let is_close = objective.gap <= training.goal(objective);
        due = objective.gap < 0.3 * certified_gap || is_close;
        if is_close {
            // The oracle may confirm these very weights, and will find the tangent again if not.
            cuts.block.inactive[violations.len() - 1] = PATIENCE;
            continue;
        }
        cuts.step(training, violations, objective.gap)?;
        if cuts.block.planes.len() > 50 && cuts.bytes() > training.context.memory() {
            cuts.scatter(training);
            cuts = Cuts::gather(training)?;
        }
    };
    cuts.scatter(training);
    Ok((stop, None))
}
