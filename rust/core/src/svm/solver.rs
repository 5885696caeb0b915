//! Solves the dual problem, or a path of them on the same rows (DeCoste and Wagstaff, 2000), in
//! the precision that they need.

use super::certificate::{self, ErrorBound};
use super::decomposition::{Decomposition, Goal, Subproblem};
use super::problem::{Groups, Problem};
use super::progress::Estimate;
use super::smo::Effort;
use super::state::{State, largest_gap};
use crate::kernel::{Precision, Source};
use crate::linear::{TIE, nearby_corner};
use crate::simd::Real;
use crate::{Context, Convergence, Error, Result, Stop, ensure};

/// How often a failed check is answered by solving on from the corrected gradient.
const REFINEMENTS: usize = 3;
/// f32 is given up once its rounding is this many tolerances.
const HOPELESS: f64 = 8.0;
/// Blocks this small cost the same in either precision.
const ALWAYS_EXACT: usize = 128;
/// An update of the gradient takes quadratic time. If the time limit cuts one short, the intercept
/// comes from this many variables, or as many as take these nanoseconds.
const SAMPLE: usize = 64;
const SAMPLE_WORK: f64 = 5e7;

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
    decomposition: Decomposition<'a, T>,
    top: Subproblem<'a, T>,
}

impl<'a, T: Precision> Engine<'a, T> {
    fn new(resources: Resources<'a>, len: usize, effort: Effort) -> Result<Self> {
        let decomposition = Decomposition::new(resources.source, resources.largest_block, effort);
        Ok(Self { top: decomposition.whole_problem(len, resources.cache_memory)?, decomposition })
    }
}

enum Stage<'a> {
    Fast(Engine<'a, f32>),
    Exact(Engine<'a, f64>),
}

impl<'a> Stage<'a> {
    fn new(is_fast: bool, resources: Resources<'a>, len: usize) -> Result<Self> {
        match is_fast {
            true => Engine::new(resources, len, Effort::default()).map(Stage::Fast),
            false => Engine::new(resources, len, Effort::default()).map(Stage::Exact),
        }
    }
}

macro_rules! with_engine {
    ($stage:expr, $engine:ident => $body:expr) => {
        match $stage {
            Stage::Fast($engine) => $body,
            Stage::Exact($engine) => $body,
        }
    };
}

/// It cannot go on after a solve that the time limit stopped.
pub struct Solver<'a> {
    resources: Resources<'a>,
    pub problem: Problem,
    pub state: State,
    /// Each group's, after a solve.
    pub intercepts: [f64; 2],
    stage: Stage<'a>,
    /// Where the next solve begins, if not at `state`.
    start: Option<Vec<f64>>,
    /// On this problem.
    iterations: u64,
    /// Whether some of the gradient was corrected, so that it carries the errors of two βs.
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
    ) -> Result<Self> {
        let (bounds, len) = (resources.source.bounds(), problem.rows.len());
        let state = State::at_zero(&problem, resources.diagonal);
        ensure!(
            state.diagonal.iter().all(|value| value.abs() < 1e307),
            "kernel overflow: a row's value with itself is past 1e307; scale the features \
             (Standardize), or lower a polynomial's degree or gamma"
        );
        let targets_fit = problem.target.iter().all(|target| target.abs() < 1e12);
        let is_fast = len > ALWAYS_EXACT && bounds.suits_f32() && targets_fit && tolerance >= 1e-6;
        problem.make_feasible(&mut start);
        Ok(Self {
            resources,
            problem,
            state,
            intercepts: [0.0; 2],
            stage: Stage::new(is_fast, resources, len)?,
            start: Some(start),
            iterations: 0,
            is_mixed: false,
            certified: f64::INFINITY,
        })
    }

    /// Another solver at the same solution, with caches of its own.
    pub fn fork(&self, cache_memory: usize) -> Result<Self> {
        let resources = Resources { cache_memory, ..self.resources };
        let mut stage = Stage::new(self.is_fast(), resources, self.state.len())?;
        let total_step = with_engine!(&self.stage, engine => engine.top.total_step);
        with_engine!(&mut stage, engine => engine.top.total_step = total_step);
        let (problem, state) = (self.problem.clone(), self.state.clone());
        Ok(Self { resources, problem, state, stage, start: None, ..*self })
    }

    fn move_to(&mut self, beta: Vec<f64>, context: Context) -> Result<()> {
        with_engine!(&mut self.stage, engine => {
            let moves = engine.top.set(&mut self.state, (0..).zip(beta));
            if !moves.is_empty() {
                self.certified = f64::INFINITY;
                engine.top.cache.add(&moves, &mut self.state, context.part(0.0))?;
            }
        });
        Ok(())
    }

    /// Carries the solution over to a problem with the same rows and target.
    pub fn continue_with(&mut self, next: Problem) {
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
                state.gradient[at] =
                    next.target[at] - ratio * (next.target[at] - state.gradient[at]);
            }
            with_engine!(&mut self.stage, engine => engine.top.total_step *= ratio);
            self.certified = f64::INFINITY;
        }
        state.lower.copy_from_slice(&next.lower);
        state.upper.copy_from_slice(&next.upper);
        state.epsilon = next.epsilon;
        for at in 0..state.len() {
            let before = (state.i_up[at], state.i_low[at]);
            state.set(at, state.beta[at]);
            if before != (state.i_up[at], state.i_low[at]) {
                self.certified = f64::INFINITY;
            }
        }
        let mut beta = state.beta.clone();
        next.make_feasible(&mut beta);
        with_engine!(&mut self.stage, engine => engine.top.gap = f64::INFINITY);
        (self.problem, self.start, self.iterations) = (next, Some(beta), 0);
    }

    /// Never fails for want of time: β is feasible throughout.
    pub fn solve(&mut self, tolerance: f64, context: Context) -> Result<Convergence> {
        let (before, timed) = (self.effort().clone(), context.until_overdue());
        let mut first_objective = f64::NEG_INFINITY;
        let mut converge = || {
            self.start.take().map_or(Ok(()), |beta| self.move_to(beta, timed))?;
            first_objective = self.state.objective(&self.problem.target);
            let stop = self.solve_and_certify(tolerance, timed)?;
            match stop == Stop::Converged && self.snap(timed)? {
                true => self.solve_and_certify(tolerance, timed.part(0.0)),
                false => Ok(stop),
            }
        };
        let (stop, gap, objective) = match converge() {
            Err(Error::Timeout) => {
                self.estimate_intercepts(context.without_cutoff().part(0.0))?;
                let gap = with_engine!(&self.stage, engine => engine.top.gap);
                (Stop::TimeLimit, gap, first_objective + self.effort().gain - before.gain)
            }
            stop => {
                self.intercepts = self.state.intercepts();
                let gap = largest_gap(&self.state.violations());
                (stop?, gap, self.state.objective(&self.problem.target))
            }
        };
        ensure!(
            self.state.gradient.iter().all(|gradient| gradient.is_finite())
                && self.problem.sums[0].abs() < 1e307,
            "overflow: C, the weights and the kernel's values are together too large for 64-bit \
             floats; lower C, or scale the data (Standardize)"
        );
        self.iterations += self.effort().iterations - before.iterations;
        Ok(Convergence { stop, gap, iterations: self.iterations, objective })
    }

    /// Without the whole gradient. Given the weights, the primal's best intercept is the quantile
    /// of the gradient that leaves above it as much of the boxes as β fills.
    fn estimate_intercepts(&mut self, context: Context) -> Result<()> {
        let (source, state) = (self.resources.source, &mut self.state);
        let support = state.beta.iter().filter(|beta| **beta != 0.0).count();
        let size = ((SAMPLE_WORK / (source.cost() * support as f64)) as usize).clamp(4, SAMPLE);
        for (group, span) in state.spans().enumerate().filter(|(_, span)| !span.is_empty()) {
            // Near the optimum the free variables all tell the same, so they are the better sample.
            let free: Vec<usize> = span.clone().filter(|&at| state.is_free(at)).collect();
            let pool = if free.len() >= 8 { free } else { span.collect() };
            let total = |of: &[f64]| pool.iter().map(|&at| of[at] - state.lower[at]).sum::<f64>();
            let filled = total(&state.beta) / total(&state.upper);
            let sample: Vec<_> = pool.iter().copied().step_by(pool.len().div_ceil(size)).collect();
            certificate::recompute(source, (state, &self.problem.target), &sample, context)?;
            let kink = |at: usize| if state.is_free(at) { state.i_up[at] } else { 0.0 };
            let mut found: Vec<_> =
                sample.iter().map(|&at| state.gradient[at] + kink(at)).collect();
            found.sort_by(|a, b| b.total_cmp(a));
            let quantile = found[((filled * found.len() as f64) as usize).min(found.len() - 1)];
            self.intercepts[group] = if state.groups == Groups::None { 0.0 } else { quantile };
        }
        Ok(())
    }

    /// The machine's: with two groups, it lies midway between theirs.
    pub fn intercept(&self) -> f64 {
        let [first, second] = self.intercepts;
        if matches!(self.state.groups, Groups::Two(_)) { (first + second) / 2.0 } else { first }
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

    /// The rounding of a gradient that is computed afresh, below which no check can see.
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

    fn is_fast(&self) -> bool {
        matches!(self.stage, Stage::Fast(_))
    }

    fn effort(&self) -> &Effort {
        with_engine!(&self.stage, engine => &engine.decomposition.effort)
    }

    fn solve_and_certify(&mut self, tolerance: f64, context: Context) -> Result<Stop> {
        if self.certified <= tolerance {
            return Ok(Stop::Converged);
        }
        let (source, first, len) = (self.source(), self.effort().iterations, self.state.len());
        let (target, largest_target) = (self.problem.target.clone(), self.largest_target());
        let mut progress = Estimate::new(&target, tolerance, first, context);
        let (mut failures, context) = (0, context.part(0.0));
        loop {
            let goal = Goal {
                gap: tolerance,
                outside: 0.0,
                least_noise: 4.0 * f64::ROUNDING * largest_target,
                last_iteration: first + 20_000_000 + 10_000 * len as u64,
                most_noise: if self.is_fast() { HOPELESS * tolerance } else { f64::INFINITY },
            };
            let (stop, total_step) = with_engine!(&mut self.stage, engine => {
                let Engine { decomposition, top } = engine;
                let stop = decomposition.run(top, &mut self.state, goal, &mut progress, context)?;
                (stop, top.total_step)
            });
            if stop == Stop::Converged {
                let largest = source.bounds().largest;
                let bound = ErrorBound {
                    fixed: 64.0 * f64::ROUNDING * (largest_target + largest * total_step),
                    rounded_share: f64::from(self.is_fast()) * (1.0 + f64::from(self.is_mixed)),
                };
                let before = self.state.gradient.clone();
                let solved = (&mut self.state, &target[..]);
                let holds = certificate::certify(source, solved, bound, tolerance, context)?;
                self.is_mixed |= before != self.state.gradient;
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
            let Stage::Fast(fast) = &self.stage else { return Ok(Stop::Precision) };
            let mut exact = Engine::new(self.resources, len, self.effort().clone())?;
            exact.decomposition.block_size = fast.decomposition.block_size;
            exact.top.gap = fast.top.gap;
            (self.stage, self.is_mixed, failures) = (Stage::Exact(exact), false, 0);
            let beta = std::mem::replace(&mut self.state.beta, vec![0.0; len]);
            self.state.gradient.copy_from_slice(&target);
            self.move_to(beta, context)?;
        }
    }
}
