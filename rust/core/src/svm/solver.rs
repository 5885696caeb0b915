//! Solves one problem, or a path of problems on the same rows, in the precision that they need.

use super::certificate::{self, Doubt};
use super::descent::{Descent, Goal, Level, Observer};
use super::problem::{Groups, Problem};
use super::progress::Estimate;
use super::smo::Effort;
use super::state::{State, largest_gap};
use crate::kernel::{Precision, Source};
use crate::linear::{TIE, nearby_corner};
use crate::simd::Real;
use crate::{Context, Convergence, Result, Stop, ensure};

/// How often a failed check is answered by solving on from the corrected residual.
const REFINEMENTS: usize = 3;
/// f32 is given up once its rounding is this many tolerances.
const HOPELESS: f64 = 8.0;
/// Blocks this small cost the same in either precision.
const ALWAYS_EXACT: usize = 128;

/// What a solver may know and use beside its problem.
#[derive(Clone, Copy)]
pub struct Resources<'a> {
    pub source: &'a dyn Source,
    /// For each row of the source.
    pub diagonal: &'a [f64],
    pub largest_block: usize,
    /// Bytes for kernel rows.
    pub cache_memory: usize,
}

struct Engine<'a, T> {
    descent: Descent<'a, T>,
    top: Level<'a, T>,
}

impl<'a, T: Precision> Engine<'a, T> {
    fn new(resources: Resources<'a>, len: usize, effort: Effort) -> Result<Self> {
        let descent = Descent::new(resources.source, resources.largest_block, effort);
        Ok(Self { top: descent.top_level(len, resources.cache_memory)?, descent })
    }
}

enum Stage<'a> {
    Fast(Engine<'a, f32>),
    Exact(Engine<'a, f64>),
}

macro_rules! with_engine {
    ($stage:expr, $engine:ident => $body:expr) => {
        match $stage {
            Stage::Fast($engine) => $body,
            Stage::Exact($engine) => $body,
        }
    };
}

pub struct Solver<'a> {
    resources: Resources<'a>,
    pub problem: Problem,
    pub state: State,
    stage: Stage<'a>,
    /// Whether some residuals were corrected, so that they carry the errors of two βs.
    is_mixed: bool,
    /// The tolerance that the state is known to meet.
    certified: f64,
}

impl<'a> Solver<'a> {
    /// Starts from the feasible point nearest `start`. `tolerance` is the least that will be asked.
    pub fn new(
        resources: Resources<'a>,
        problem: Problem,
        mut start: Vec<f64>,
        tolerance: f64,
        context: Context,
    ) -> Result<Self> {
        let (bounds, len) = (resources.source.bounds(), problem.rows.len());
        let state = State::at_zero(&problem, resources.diagonal);
        ensure!(
            state.diagonal.iter().all(|value| value.abs() < 1e307),
            "kernel overflow: a row's value with itself is past 1e307; scale the features \
             (Standardize), or lower a polynomial's degree or gamma"
        );
        let targets_fit = problem.target.iter().all(|target| target.abs() < 1e12);
        let stage =
            match len > ALWAYS_EXACT && bounds.suits_f32() && targets_fit && tolerance >= 1e-6 {
                true => Stage::Fast(Engine::new(resources, len, Effort::default())?),
                false => Stage::Exact(Engine::new(resources, len, Effort::default())?),
            };
        let mut solver =
            Self { resources, problem, state, stage, is_mixed: false, certified: f64::INFINITY };
        solver.problem.make_feasible(&mut start);
        solver.move_to(start, context)?;
        Ok(solver)
    }

    /// Another solver at the same point, with caches of its own.
    pub fn fork(&self, cache_memory: usize) -> Result<Self> {
        let (resources, len) = (Resources { cache_memory, ..self.resources }, self.state.len());
        let mut stage = match self.stage {
            Stage::Fast(_) => Stage::Fast(Engine::new(resources, len, Effort::default())?),
            Stage::Exact(_) => Stage::Exact(Engine::new(resources, len, Effort::default())?),
        };
        let travel = with_engine!(&self.stage, engine => engine.top.travel);
        with_engine!(&mut stage, engine => engine.top.travel = travel);
        Ok(Self {
            resources,
            problem: self.problem.clone(),
            state: self.state.clone(),
            stage,
            ..*self
        })
    }

    fn move_to(&mut self, beta: Vec<f64>, context: Context) -> Result<()> {
        let (values, context) = ((0..).zip(beta), context.part(0.0));
        if with_engine!(&mut self.stage, engine => engine.top.set(&mut self.state, values, context))?
            > 0
        {
            self.certified = f64::INFINITY;
        }
        Ok(())
    }

    /// Carries the solution over to a problem with the same rows and target.
    pub fn continue_with(&mut self, next: Problem, context: Context) -> Result<()> {
        let state = &mut self.state;
        let free = state.free_count();
        let bounded = state.beta.iter().filter(|beta| **beta != 0.0).count().saturating_sub(free);
        // Variables at the bound mostly stay there, and scaling takes them along for nothing.
        let ratio = next.scale / self.problem.scale;
        if ratio != 1.0 && ratio.is_normal() && (bounded > free || next.sums[0] != 0.0) {
            for at in 0..state.len() {
                state.beta[at] = match state.beta[at] {
                    beta if beta == state.upper[at] => next.upper[at],
                    beta if beta == state.lower[at] => next.lower[at],
                    beta => beta * ratio,
                };
                state.residual[at] =
                    next.target[at] - ratio * (next.target[at] - state.residual[at]);
            }
            with_engine!(&mut self.stage, engine => engine.top.travel *= ratio);
            self.certified = f64::INFINITY;
        }
        state.lower.copy_from_slice(&next.lower);
        state.upper.copy_from_slice(&next.upper);
        state.epsilon = next.epsilon;
        for at in 0..state.len() {
            let before = (state.rise[at], state.fall[at]);
            state.set(at, state.beta[at]);
            if before != (state.rise[at], state.fall[at]) {
                self.certified = f64::INFINITY;
            }
        }
        let mut beta = state.beta.clone();
        next.make_feasible(&mut beta);
        self.problem = next;
        self.move_to(beta, context)
    }

    pub fn solve(&mut self, tolerance: f64, context: Context) -> Result<Convergence> {
        let first = self.iterations();
        let mut stop = match self.certified <= tolerance {
            true => Stop::Converged,
            false => self.solve_and_certify(tolerance, context)?,
        };
        if stop == Stop::Converged && self.snap(context)? {
            stop = self.solve_and_certify(tolerance, context.part(0.0))?;
        }
        let objective = self.state.objective(&self.problem.target);
        ensure!(
            self.state.residual.iter().all(|residual| residual.is_finite())
                && self.problem.sums[0].abs() < 1e307,
            "overflow: C, the weights and the kernel's values are together too large for 64-bit \
             floats; lower C, or scale the data (Standardize)"
        );
        let gap = largest_gap(&self.state.windows());
        Ok(Convergence { stop, gap, iterations: self.iterations() - first, objective })
    }

    /// Puts a group's variables on their bounds if only the rounding of its sum holds any off.
    /// Such a one would count as free, and pin the intercept to one end of its interval.
    fn snap(&mut self, context: Context) -> Result<bool> {
        let (state, mut snapped) = (&self.state, None);
        for span in state.spans().filter(|_| state.groups != Groups::None) {
            let [beta, lower, upper] =
                [&state.beta, &state.lower, &state.upper].map(|values| &values[span.clone()]);
            if let Some(corner) = nearby_corner(beta, lower, upper, TIE) {
                snapped.get_or_insert_with(|| state.beta.clone())[span].copy_from_slice(&corner);
            }
        }
        snapped.map_or(Ok(false), |beta| self.move_to(beta, context).map(|()| true))
    }

    /// The rounding of a residual that is computed afresh, below which no check can see.
    pub fn noise(&self) -> f64 {
        let size = self.state.beta.iter().fold(0.0, |size: f64, beta| size.hypot(*beta));
        f64::ROUNDING * (4.0 * self.largest_target() + self.source().bounds().largest * size)
    }

    fn largest_target(&self) -> f64 {
        self.problem.target.iter().fold(0.0, |most, z| most.max(z.abs()))
    }

    pub fn source(&self) -> &'a dyn Source {
        self.resources.source
    }

    fn iterations(&self) -> u64 {
        with_engine!(&self.stage, engine => engine.descent.effort.iterations)
    }

    fn solve_and_certify(&mut self, tolerance: f64, context: Context) -> Result<Stop> {
        let (source, len) = (self.resources.source, self.state.len());
        let largest_target = self.largest_target();
        let goal = Goal {
            gap: tolerance,
            outside: 0.0,
            least_noise: 4.0 * f64::ROUNDING * largest_target,
            last_iteration: self.iterations() + 20_000_000 + 10_000 * len as u64,
            most_noise: f64::INFINITY,
        };
        let target = self.problem.target.clone();
        let mut progress = Estimate::new(&target, tolerance, self.iterations(), context);
        let (mut failures, context) = (0, context.part(0.0));
        loop {
            let observer: Observer = &mut |state, gap, done| progress.observe(state, gap, done);
            let is_fast = matches!(self.stage, Stage::Fast(_));
            let goal =
                if is_fast { Goal { most_noise: HOPELESS * tolerance, ..goal } } else { goal };
            let (stop, travel) = with_engine!(&mut self.stage, engine => {
                let stop = engine.descent.run(&mut engine.top, &mut self.state, goal, observer, context)?;
                (stop, engine.top.travel)
            });
            if stop == Stop::Converged {
                let largest = source.bounds().largest;
                let doubt = Doubt {
                    fixed: 64.0 * f64::ROUNDING * (largest_target + largest * travel),
                    rounded_share: f64::from(is_fast) * (1.0 + f64::from(self.is_mixed)),
                };
                let before = self.state.residual.clone();
                let solved = (&mut self.state, &self.problem.target[..]);
                let holds = certificate::certify(source, solved, doubt, tolerance, context)?;
                self.is_mixed |= before != self.state.residual;
                if holds {
                    if self.noise() > tolerance {
                        return Ok(Stop::Precision);
                    }
                    self.certified = tolerance;
                    return Ok(stop);
                }
                failures += 1;
                if failures <= REFINEMENTS {
                    continue;
                }
            } else if stop != Stop::Precision {
                return Ok(stop);
            }
            if !is_fast {
                return Ok(Stop::Precision);
            }
            self.go_exact(context)?;
            failures = 0;
        }
    }

    fn go_exact(&mut self, context: Context) -> Result<()> {
        let (effort, block_size) = with_engine!(&self.stage, engine => (engine.descent.effort.clone(), engine.descent.block_size));
        let mut engine = Engine::new(self.resources, self.state.len(), effort)?;
        engine.descent.block_size = block_size;
        self.stage = Stage::Exact(engine);
        let beta = self.state.beta.clone();
        self.state.beta.fill(0.0);
        self.state.residual.copy_from_slice(&self.problem.target);
        self.is_mixed = false;
        self.move_to(beta, context)
    }
}
