//! Many fits at once: every fold, kernel and pair of classes, each along its path of settings.

use super::coefficients::{coefficients, support, terms_by_machine};
use super::decomposition::{block_bytes, largest_block};
use super::formulation::{Examples, Formulation, Machine, Setting};
use super::solver::{Resources, Solver};
use super::units::Units;
use super::votes::{class_scores, pairs};
use super::{leave_out, linear_route};
use crate::kernel::{Combination, Source, Term};
use crate::memory::{Growth, filled, require};
use crate::storage::Matrix;
use crate::{Context, Convergence, Error, Result, Stop};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

const MACHINES: &str = "the machines, one for each pair of classes (OneVsRest has far fewer),";

/// Fits of one kernel on one set of weighted rows.
pub struct Request {
    pub formulation: Formulation,
    pub source: Arc<dyn Source>,
    /// For each row of the source.
    pub diagonal: Vec<f64>,
    /// The source's rows, if its kernel is linear and the linear solvers are to take its place.
    pub vectors: Option<Matrix>,
    /// With classes, each target is a class's number.
    pub examples: Examples,
    /// Zero where there are none.
    pub classes: usize,
    /// Of a regression's target.
    pub spread: f64,
    /// Solved in this order, each from the one before.
    pub settings: Vec<Setting>,
    /// An earlier fit's support, in order, and its coefficients.
    pub start: Option<(Vec<u32>, Matrix)>,
    /// Rows to score.
    pub test: Vec<u32>,
    /// Whether each training row among them is scored by a fit without it.
    pub leaves_out: bool,
    /// Otherwise a fit is wanted only for its scores.
    pub keeps_machines: bool,
}

/// The result of one setting. It has a machine for each pair of classes, or else one.
pub struct Fit {
    /// Of every solve behind this fit.
    pub convergence: Convergence,
    /// The least that any machine was solved to.
    pub tolerance: f64,
    /// For each test row a score, or with many classes one for each.
    pub scores: Vec<f64>,
    pub support_count: usize,
    /// The rest is empty unless the machines are kept.
    pub support: Vec<u32>,
    /// Support rows by machines.
    pub coefficients: Matrix,
    pub intercepts: Vec<f64>,
    /// For each machine: whether it converged, and its gap, iterations and objective.
    pub statistics: Vec<[f64; 4]>,
}

/// What the machines of a request share.
struct Plan<'a> {
    request: &'a Request,
    /// Each class's positions among the examples.
    members: Vec<Vec<usize>>,
    /// For each machine, an earlier one's terms; or empty.
    start: Vec<Vec<Term>>,
    /// The rows to leave out, in order.
    left_out: Vec<u32>,
}

impl<'a> Plan<'a> {
    fn new(request: &'a Request, context: Context) -> Result<Self> {
        let mut members = vec![Vec::new(); request.classes];
        for (at, &class) in request.examples.target.iter().enumerate() {
            members.get_mut(class as usize).into_iter().for_each(|members| members.push(at));
        }
        let start = match &request.start {
            Some((support, coefficients)) => terms_by_machine(support, coefficients, context)?,
            None => Vec::new(),
        };
        let mut left_out = if request.leaves_out { request.test.clone() } else { Vec::new() };
        left_out.sort_unstable();
        Ok(Self { request, members, start, left_out })
    }

    fn machine_count(&self) -> usize {
        (self.members.len() * self.members.len().saturating_sub(1) / 2).max(1)
    }

    /// No machine has more rows.
    fn largest_machine(&self) -> usize {
        let largest = self.members.iter().map(Vec::len).max().unwrap_or(usize::MAX);
        self.request.examples.rows.len().min(largest.saturating_mul(2))
    }

    /// Nominal nanoseconds.
    fn least_work(&self) -> f64 {
        let Request { examples, classes, settings, source, .. } = self.request;
        let size = 2.0 * examples.rows.len() as f64 / (*classes).max(2) as f64;
        (self.machine_count() * settings.len()) as f64 * size * (300.0 + size * source.cost())
    }

    /// A pair's examples, and the sign that makes its machine favour the later class. The class of
    /// the first row leads whatever its name, so that renaming classes changes no bit.
    fn pair(&self, (earlier, later): (usize, usize)) -> (Examples, f64) {
        let (earlier, later) = (&self.members[earlier], &self.members[later]);
        let all = &self.request.examples;
        let first_row = |members: &[usize]| members.iter().map(|&at| all.rows[at]).min();
        let (sign, sides) = match first_row(later) < first_row(earlier) {
            true => (1.0, [later, earlier]),
            false => (-1.0, [earlier, later]),
        };
        let mut examples = Examples::default();
        for (members, target) in sides.into_iter().zip([1.0, -1.0]) {
            examples.rows.extend(members.iter().map(|&at| all.rows[at]));
            examples.weights.extend(members.iter().map(|&at| all.weights[at]));
            examples.target.resize(examples.rows.len(), target);
        }
        (examples, sign)
    }

    /// One machine under each setting, until time runs out.
    fn path(
        &self,
        (number, pair): (usize, (usize, usize)),
        (largest_block, cache_memory): (usize, usize),
        context: Context,
    ) -> Result<Vec<Machine>> {
        let Request { formulation, source, diagonal, settings, spread, .. } = self.request;
        let pair = (!self.members.is_empty()).then(|| self.pair(pair));
        let (examples, sign) =
            pair.as_ref().map_or((&self.request.examples, 1.0), |it| (&it.0, it.1));
        let units = Units::of(*formulation, &examples.weights, *spread, settings);
        let examples = &units.examples(examples);
        let settings: Vec<_> = settings.iter().map(|&it| units.setting(it)).collect();
        let problem = formulation.problem(examples, settings[0]);
        let start = self.start.get(number).map_or(&[][..], Vec::as_slice);
        let beta = formulation.start(&problem, |row| {
            let found = start.binary_search_by_key(&row, |term| term.0);
            found.map_or(0.0, |at| sign * start[at].1 / units.score)
        });
        let mut path = Vec::new();
        if let Some(rows) = &self.request.vectors {
            path = linear_route::machines(rows, *formulation, examples, &settings, beta, context)?;
        } else {
            let resources = Resources { source: &**source, diagonal, largest_block, cache_memory };
            let tolerance = settings.iter().map(|it| it.tolerance).fold(f64::INFINITY, f64::min);
            let mut solver = Solver::new(resources, problem, beta, tolerance)?;
            let step = context.part(1.0 / settings.len() as f64);
            for &setting in &settings {
                if !path.is_empty() {
                    solver.continue_with(formulation.problem(examples, setting));
                }
                let share = if self.request.leaves_out { 0.1 } else { 1.0 };
                let mut machine = formulation.solve(&mut solver, setting, step.part(share))?;
                if self.request.leaves_out {
                    let context = step.part(0.9).with_memory(cache_memory);
                    leave_out::refit(&solver, &mut machine, &self.left_out, context)?;
                }
                path.push(machine);
                if path[path.len() - 1].convergence.stop == Stop::TimeLimit {
                    break;
                }
            }
        }
        path.iter_mut().for_each(|machine| units.machine(machine, sign));
        Ok(path)
    }

    /// Test rows by settings by classes, all at once, since settings share most support vectors.
    fn scores(&self, machines: &[Machine], error: f64, context: Context) -> Result<Vec<f64>> {
        let Request { source, vectors, classes, settings, test, .. } = self.request;
        let width = if *classes > 2 { *classes } else { 1 };
        let mut scores = filled(0.0, test.len() * settings.len() * width, "the held-out scores")?;
        if scores.is_empty() {
            return Ok(scores);
        }
        let (mut terms, mut left_out) = (Vec::new(), HashMap::<u32, Vec<_>>::new());
        let mut pace = context.pace();
        for (output, machine) in machines.iter().enumerate() {
            pace.count(machine.terms.len())?;
            terms.push(machine.terms.clone());
            for refit in &machine.left_out {
                left_out.entry(refit.row).or_default().push((output, refit));
            }
        }
        let intercepts: Vec<f64> = machines.iter().map(|machine| machine.intercept).collect();
        let finish = |at: usize, decisions: &mut [f64], out: &mut [f64]| {
            decisions.iter_mut().zip(&intercepts).for_each(|(sum, intercept)| *sum += intercept);
            for &(output, it) in left_out.get(&test[at]).into_iter().flatten() {
                decisions[output] = it.value + if it.is_refitted { 0.0 } else { decisions[output] };
            }
            for (setting, out) in out.chunks_mut(width).enumerate() {
                let own = decisions[setting..].iter().copied().step_by(settings.len());
                match width {
                    1 => out[0] = decisions[setting],
                    _ => class_scores(&own.collect::<Vec<_>>(), out),
                }
            }
        };
        if let Some(rows) = vectors {
            linear_route::reduce(rows, &terms, test, &mut scores, &finish, context)?;
        } else {
            let sums = Combination::new(terms, context)?;
            sums.reduce(&**source, test, error, &mut scores, &finish, context)?;
        }
        Ok(scores)
    }

    /// From machines by settings.
    fn fits(&self, machines: &[Machine], score_error: f64, context: Context) -> Result<Vec<Fit>> {
        let Request { source, settings, test, keeps_machines, .. } = self.request;
        let tolerance = |least: f64, machine: &Machine| least.min(machine.tolerance);
        let error = score_error * machines.iter().fold(f64::INFINITY, tolerance);
        let scores = self.scores(machines, error, context)?;
        let width = (scores.len() / (test.len() * settings.len()).max(1)).max(1);
        let fit = |setting: usize| {
            let own = machines.iter().skip(setting).step_by(settings.len());
            let kept = own.clone().take(if *keeps_machines { usize::MAX } else { 0 });
            let mut used = support(own.clone().map(|it| &it.terms[..]), source.shape().0);
            let support_count = used.len();
            used.retain(|_| *keeps_machines);
            let statistics = |Convergence { stop, gap, iterations, objective }| {
                [f64::from(stop == Stop::Converged), gap, iterations as f64, objective]
            };
            let rows = scores.chunks(width).skip(setting).step_by(settings.len());
            let terms = kept.clone().map(|it| &it.terms[..]);
            Ok(Fit {
                convergence: Convergence::merged(own.clone().map(|it| it.convergence)),
                tolerance: own.fold(f64::INFINITY, tolerance),
                scores: rows.flatten().copied().collect(),
                support_count,
                coefficients: coefficients(terms, &used, context.without_cutoff())?,
                support: used.iter().map(|used| used.0).collect(),
                intercepts: kept.clone().map(|it| it.intercept).collect(),
                statistics: kept.map(|it| statistics(it.convergence)).collect(),
            })
        };
        require(size_of_val(&scores[..]), "the held-out scores")?;
        (0..settings.len()).map(fit).collect()
    }
}

/// For each request, a fit for each setting. Every class must have a row. `score_error` is the
/// share of its tolerance that f32 values may cost a score.
pub fn train(requests: &[Request], score_error: f64, context: Context) -> Result<Vec<Vec<Fit>>> {
    // Only scoring can be cut off.
    let solving = context.without_cutoff();
    let plans = requests.iter().map(|it| Plan::new(it, solving)).collect::<Result<Vec<_>>>()?;
    let count = |plan: &Plan| plan.machine_count() * plan.request.settings.len();
    require(plans.iter().map(count).sum::<usize>() * 4 * size_of::<Machine>(), MACHINES)?;
    // A pair of classes that the time limit leaves no turn has a tied vote.
    let blank = |plan: &Plan| {
        let (convergence, tolerance) = (Convergence::UNSTARTED, plan.request.settings[0].tolerance);
        let blank =
            Machine { terms: vec![], intercept: 0.0, convergence, tolerance, left_out: vec![] };
        solving.check().map(|()| vec![blank; count(plan)])
    };
    let mut machines = plans.iter().map(blank).collect::<Result<Vec<_>>>()?;

    let threads = context.sized_for(plans.iter().map(Plan::least_work).sum()).threads();
    let task_count: usize = plans.iter().map(Plan::machine_count).sum();
    let largest_block = largest_block(context.memory());
    let largest_machine = plans.iter().map(Plan::largest_machine).max().unwrap_or(0);
    let block_bytes = block_bytes(largest_block.min(2 * largest_machine));
    let workers = threads.min(task_count).min(context.memory() / 2 / block_bytes.max(1)).max(1);
    let sources = requests.iter().map(|request| request.source.profile().memory).max().unwrap_or(0);
    let left = context.memory().saturating_sub(sources).max(context.memory() / 4);
    let cache_memory = (left / workers).saturating_sub(block_bytes);

    // Requests take turns: their machines for one pair read the same part of a stored matrix.
    let mut queues = VecDeque::new();
    for (plan, machines) in plans.iter().zip(&mut machines) {
        let paths = machines.chunks_mut(plan.request.settings.len());
        queues.push_back((plan, pairs(plan.members.len().max(2)).enumerate().zip(paths)));
    }
    let tasks = (0..task_count).map(|_| {
        loop {
            let (plan, mut queue) = queues.pop_front().expect("the tasks were counted");
            if let Some(task) = queue.next() {
                queues.push_back((plan, queue));
                break (plan, task);
            }
        }
    });
    let scored = if requests.iter().all(|request| request.test.is_empty()) { 0.0 } else { 0.1 };
    let (growth, solving) = (Growth::default(), solving.with_threads(threads));
    let solve = |(plan, (which, out)): (&Plan, (_, &mut [Machine])), context: Context| {
        // Even unsolved, a start is worth more than a tie.
        let is_late =
            if plan.start.is_empty() { context.out_of_time() } else { context.is_overdue() };
        if is_late && task_count > 1 && !plan.members.is_empty() {
            return Err(Error::Timeout);
        }
        let mut path = plan.path(which, (largest_block, cache_memory), context)?;
        // The settings that the time limit left no turn share the last machine.
        if path.len() < out.len() {
            path.resize(out.len(), path[path.len() - 1].clone());
        }
        out.swap_with_slice(&mut path);
        let terms: usize = out.iter().map(|it| it.terms.capacity() + 3 * it.left_out.len()).sum();
        // A model takes one more copy of the terms, and scoring two.
        let copies = if scored > 0.0 { 2 } else { 1 };
        growth.add(terms * size_of::<Term>()).map_or(Ok(()), |all| require(copies * all, MACHINES))
    };
    match solving.part(1.0 - scored).for_each_on(workers, tasks, solve) {
        Ok(()) | Err(Error::Timeout) => {}
        Err(error) => return Err(error),
    }
    solving.part(scored).map(plans.len(), |number, part| {
        let scoring = context.with_threads(part.threads()).part(scored / plans.len() as f64);
        plans[number].fits(&machines[number], score_error, scoring)
    })
}
