//! Solves dual problems on one kernel in step, each along its path (DeCoste and Wagstaff, 2000), in
//! the precision that they need. A single fit is the case of one.

use super::certificate::{self, Claim};
use super::decomposition::Decomposition;
use super::iterate::Goal;
use super::member::{Member, shared_variables};
use super::problem::Problem;
use super::progress::Estimate;
use super::state::largest_gap;
use super::subproblem::Subproblem;
use crate::kernel::{Combination, Precision, Source};
use crate::pool::Crew;
use crate::simd::{Real, all_finite};
use crate::{Context, Convergence, Error, Result, Stop, ensure};

/// How often a failed check is answered by solving on from the corrected gradient.
const REFINEMENTS: usize = 3;
/// f32 is given up once its rounding is this many tolerances.
const HOPELESS: f64 = 8.0;
/// Blocks this small cost the same in either precision.
const ALWAYS_EXACT: usize = 128;
/// An update of the gradients takes quadratic time. If the time limit cuts one short, the
/// intercepts are estimated in this many nanoseconds.
const SAMPLE_WORK: f64 = 5e7;

/// What a solver may know and use beside its problems.
#[derive(Clone, Copy)]
pub struct Resources<'a> {
    pub source: &'a dyn Source,
    /// For each row of the source.
    pub diagonal: &'a [f64],
    pub largest_block: usize,
    /// Bytes for kernel rows.
    pub cache_memory: usize,
    pub crew: &'a Crew,
}

struct Engine<'a, T> {
    decomposition: Decomposition<'a, T>,
    top: Subproblem<'a, T>,
}

impl<'a, T: Precision> Engine<'a, T> {
    fn new(resources: Resources<'a>, len: usize) -> Result<Self> {
        let Resources { source, largest_block, cache_memory, crew, .. } = resources;
        let decomposition = Decomposition::new(source.bounds().largest, largest_block, crew);
        Ok(Self { top: Subproblem::whole_problem(source, len, cache_memory)?, decomposition })
    }
}

enum Stage<'a> {
    Fast(Engine<'a, f32>),
    Exact(Engine<'a, f64>),
}

impl<'a> Stage<'a> {
    fn new(is_fast: bool, resources: Resources<'a>, len: usize) -> Result<Self> {
        match is_fast {
            true => Engine::new(resources, len).map(Stage::Fast),
            false => Engine::new(resources, len).map(Stage::Exact),
        }
    }
}

macro_rules! with_engine {
    ($stage:expr, $engine:pat => $body:expr) => {
        match $stage {
            Stage::Fast($engine) => $body,
            Stage::Exact($engine) => $body,
        }
    };
}

/// A member during one solve.
struct Task<'m> {
    member: &'m mut Member,
    tolerance: f64,
    failures: usize,
    is_snapped: bool,
    /// D at the start, less the gain until then.
    base_objective: f64,
    stop: Option<Stop>,
}

/// It cannot go on after a solve that the time limit stopped.
pub struct Solver<'a> {
    pub members: Vec<Member>,
    machinery: Machinery<'a>,
}

struct Machinery<'a> {
    resources: Resources<'a>,
    stage: Stage<'a>,
}

impl<'a> Solver<'a> {
    /// Each problem starts from the feasible point nearest the one beside it. `tolerance` is the
    /// least that will be asked.
    pub fn new(
        resources: Resources<'a>,
        starts: Vec<(Problem, Vec<f64>)>,
        tolerance: f64,
    ) -> Result<Self> {
        let (source, diagonal) = (resources.source, resources.diagonal);
        let (problems, betas): (Vec<_>, Vec<_>) = starts.into_iter().unzip();
        let (rows, groups, own) = shared_variables(&problems, source.layout());
        ensure!(
            rows.iter().all(|&row| diagonal[row as usize].abs() < 1e307),
            "kernel overflow: a row's value with itself is past 1e307; scale the features \
             (Standardize), or lower a polynomial's degree or gamma"
        );
        let (bounds, mut targets) = (source.bounds(), problems.iter().flat_map(|it| &it.target));
        let is_fast = problems.iter().any(|problem| problem.rows.len() > ALWAYS_EXACT)
            && bounds.suits_f32()
            && targets.all(|target| target.abs() < 1e12)
            && tolerance >= 1e-6;
        let member =
            |(start, own)| Member::new(start, (&rows, groups, own), diagonal, bounds.largest);
        let members = problems.into_iter().zip(betas).zip(own).map(member).collect();
        let stage = Stage::new(is_fast, resources, rows.len())?;
        Ok(Self { members, machinery: Machinery { resources, stage } })
    }

    /// Another solver with a cache of its own, and `count` copies of the first member.
    pub fn fork<'b>(&self, count: usize, cache_memory: usize, crew: &'b Crew) -> Result<Solver<'b>>
    where
        'a: 'b,
    {
        let resources = Resources { cache_memory, crew, ..self.machinery.resources };
        let stage = Stage::new(self.machinery.is_fast(), resources, self.members[0].state().len())?;
        let members = vec![self.members[0].clone(); count];
        Ok(Solver { members, machinery: Machinery { resources, stage } })
    }

    pub fn source(&self) -> &'a dyn Source {
        self.machinery.resources.source
    }

    /// Solves each member that is given a tolerance, and sets its `convergence` and `intercepts`.
    /// Never fails for want of time: β is feasible throughout.
    pub fn solve(&mut self, tolerances: &[Option<f64>], context: Context) -> Result<()> {
        let mut tasks = Vec::new();
        for (member, tolerance) in self.members.iter_mut().zip(tolerances) {
            tasks.extend(tolerance.map(|tolerance| Task::new(member, tolerance)));
        }
        match self.machinery.converge(&mut tasks, context.until_overdue()) {
            Ok(()) | Err(Error::Timeout) => {}
            Err(error) => return Err(error),
        }
        let (source, work) = (self.machinery.resources.source, SAMPLE_WORK / tasks.len() as f64);
        for Task { member, stop, base_objective, .. } in tasks {
            let iterations = member.iterate.effort.iterations - member.first_iteration;
            let (gap, objective) = if stop.is_some() {
                let violations = member.state().violations();
                member.intercepts = member.state().intercepts(&violations);
                (largest_gap(&violations), member.state().objective(&member.problem.target))
            } else {
                // A start that had no turn is still the best that is known.
                member.take_start();
                member.estimate_intercepts(source, work, context.without_cutoff().part(0.0))?;
                (member.iterate.gap, base_objective + member.iterate.effort.gain)
            };
            let stop = stop.unwrap_or(Stop::TimeLimit);
            member.convergence = Convergence { stop, gap, iterations, objective };
            ensure!(
                all_finite(&member.state().gradient) && member.problem.sums[0].abs() < 1e307,
                "overflow: C, the weights and the kernel's values are together too large for \
                 64-bit floats; lower C, or scale the data (Standardize)"
            );
        }
        Ok(())
    }
}

impl Machinery<'_> {
    fn is_fast(&self) -> bool {
        matches!(self.stage, Stage::Fast(_))
    }

    /// Until every task has its `stop`.
    fn converge(&mut self, tasks: &mut [Task], context: Context) -> Result<()> {
        let Some(Task { member, tolerance, .. }) = tasks.first() else { return Ok(()) };
        let target = member.problem.target.clone();
        let mut progress =
            Estimate::new(&target, *tolerance, member.iterate.effort.iterations, context);
        for (number, Task { member, tolerance, .. }) in tasks.iter_mut().enumerate() {
            let patience = 20_000_000 + 10_000 * member.own.len() as u64;
            member.iterate.goal = Goal {
                gap: *tolerance,
                least_noise: 4.0 * f64::ROUNDING * member.largest_target,
                last_iteration: member.iterate.effort.iterations + patience,
                leads: number == 0,
                ..Goal::default()
            };
        }
        loop {
            let context = self.resources.crew.share(context).part(0.0);
            let mut open: Vec<_> = tasks.iter_mut().filter(|task| task.stop.is_none()).collect();
            if open.is_empty() {
                return Ok(());
            }
            self.move_to_starts(&mut open, context)?;
            let is_fast = self.is_fast();
            let mut iterates = Vec::new();
            for Task { member, tolerance, .. } in open.iter_mut().filter(|it| !it.is_certified()) {
                member.is_rounded = is_fast;
                member.iterate.goal.most_noise =
                    if is_fast { HOPELESS * *tolerance } else { f64::INFINITY };
                iterates.push(&mut member.iterate);
            }
            with_engine!(&mut self.stage, Engine { decomposition, top } => {
                decomposition.run(top, iterates, &mut progress, context)?
            });
            self.certify(&mut open, self.resources.crew.share(context))?;
            let mut needs_f64 = false;
            for task in open {
                needs_f64 |= task.review(is_fast);
            }
            if let (true, Stage::Fast(fast)) = (needs_f64, &self.stage) {
                let mut exact = Engine::new(self.resources, target.len())?;
                exact.decomposition.block_size = fast.decomposition.block_size;
                self.stage = Stage::Exact(exact);
            }
        }
    }

    /// Also computes afresh, once the stage is exact, any gradient that is from f32 values.
    fn move_to_starts(&mut self, tasks: &mut [&mut Task], context: Context) -> Result<()> {
        let (is_fast, mut moves) = (self.is_fast(), Vec::new());
        for task in tasks.iter_mut() {
            let member = &mut *task.member;
            if member.start.as_ref().is_some_and(|start| *start != member.state().beta) {
                member.certified = f64::INFINITY;
            }
            if member.is_rounded && !is_fast && member.certified > task.tolerance {
                member.restart();
                task.failures = 0;
            }
            moves.push(member.take_start());
            member.is_rounded |= is_fast;
        }
        let moves = Combination::new(moves, None, context)?;
        let iterates = tasks.iter_mut().map(|task| &mut task.member.iterate);
        with_engine!(&mut self.stage, engine => engine.top.update(iterates, moves, context))?;
        for Task { member, base_objective, .. } in tasks {
            let objective = member.state().objective(&member.problem.target);
            *base_objective = objective - member.iterate.effort.gain;
        }
        Ok(())
    }

    /// Checks those that seem to have converged.
    fn certify(&self, tasks: &mut [&mut Task], context: Context) -> Result<()> {
        let source = self.resources.source;
        let seems_done = |task: &&mut &mut Task| {
            !task.is_certified() && task.member.iterate.stop == Some(Stop::Converged)
        };
        let mut claims = Vec::new();
        for task in tasks.iter_mut().filter(seems_done) {
            let (tolerance, member) = (task.tolerance, &mut *task.member);
            let travelled = source.bounds().largest * member.iterate.total_step;
            claims.push(Claim {
                fixed: 64.0 * f64::ROUNDING * (member.largest_target + travelled),
                rounded_share: f64::from(member.is_rounded) * (1.0 + f64::from(member.is_mixed)),
                tolerance,
                state: &mut member.iterate.state,
                target: &member.problem.target,
            });
        }
        let (holds, was_corrected) = certificate::certify(source, claims, context)?;
        for (task, holds) in tasks.iter_mut().filter(seems_done).zip(holds) {
            task.member.is_mixed |= was_corrected;
            match holds {
                true if task.member.noise() > task.tolerance => task.stop = Some(Stop::Precision),
                true => task.member.certified = task.tolerance,
                false => task.failures += 1,
            }
        }
        Ok(())
    }
}

impl<'m> Task<'m> {
    fn new(member: &'m mut Member, tolerance: f64) -> Self {
        let base_objective = f64::NEG_INFINITY;
        Self { member, tolerance, failures: 0, is_snapped: false, base_objective, stop: None }
    }

    fn is_certified(&self) -> bool {
        self.member.certified <= self.tolerance
    }

    /// Sets `stop` if the last run was the end. Tells whether only f64 can help.
    fn review(&mut self, is_fast: bool) -> bool {
        if self.is_certified() {
            let goes_on = !std::mem::replace(&mut self.is_snapped, true) && self.member.snap();
            self.stop = (!goes_on).then_some(Stop::Converged);
        } else if self.stop.is_none() {
            match self.member.iterate.stop {
                Some(Stop::Converged) if self.failures <= REFINEMENTS => {}
                Some(Stop::Converged | Stop::Precision) if is_fast => return true,
                Some(Stop::Converged) => self.stop = Some(Stop::Precision),
                stop => self.stop = stop,
            }
        }
        false
    }
}
