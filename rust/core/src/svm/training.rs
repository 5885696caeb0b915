//! Many fits at once: every fold, kernel and pair of classes, each along its path of settings.

use super::descent::{block_bytes, largest_block};
use super::formulation::{Examples, Formulation, Machine, Setting};
use super::leave_out::{self, Refit};
use super::linear_route;
use super::solver::{Resources, Solver};
use super::units::Units;
use super::votes::{class_scores, pairs};
use crate::kernel::{Combination, Source, Term};
use crate::storage::Matrix;
use crate::{Context, Convergence, Result};
use std::collections::HashMap;

/// Fits of one kernel on one set of weighted rows.
pub struct Training<'a> {
    pub formulation: Formulation,
    pub source: &'a dyn Source,
    /// For each row of the source.
    pub diagonal: &'a [f64],
    /// With classes, each target is a class's number.
    pub examples: Examples,
    /// Of a regression's target.
    pub spread: f64,
    /// Zero where there are none.
    pub classes: usize,
    /// Solved in this order, each from the one before.
    pub settings: Vec<Setting>,
    /// For each machine, an earlier one's terms by increasing row; or empty.
    pub start: Vec<Vec<Term>>,
    /// Rows to score.
    pub test: Vec<u32>,
    /// Whether each training row among them is scored by a fit without it.
    pub leaves_out: bool,
    /// The source's rows, if its kernel is linear and the linear solvers are to take its place.
    pub vectors: Option<&'a Matrix>,
}

/// The result of one setting.
pub struct Fit {
    /// One for each pair of classes, or else one.
    pub machines: Vec<Machine>,
    /// Of every solve behind this fit.
    pub convergence: Convergence,
    /// The least that any machine was solved to.
    pub tolerance: f64,
    /// For each test row a score, or with many classes one for each.
    pub scores: Vec<f64>,
}

/// One machine of a training along all its settings.
type Path = Vec<(Machine, Vec<Refit>)>;

/// The share of a score's tolerance that f32 values may use up.
const SCORE_ERROR: f64 = 0.25;

impl Training<'_> {
    fn machine_count(&self) -> usize {
        (self.classes * self.classes.saturating_sub(1) / 2).max(1)
    }

    /// A pair's examples, and the sign that makes its machine favour the later class. The class of
    /// the first row leads whatever its name, so that renaming classes changes no bit.
    fn pair(&self, earlier: &[usize], later: &[usize]) -> (Examples, f64) {
        let first_row = |members: &[usize]| members.iter().map(|&at| self.examples.rows[at]).min();
        let (sign, sides) = match first_row(later) < first_row(earlier) {
            true => (1.0, [later, earlier]),
            false => (-1.0, [earlier, later]),
        };
        let mut examples = Examples::default();
        for (members, target) in sides.into_iter().zip([1.0, -1.0]) {
            examples.rows.extend(members.iter().map(|&at| self.examples.rows[at]));
            examples.weights.extend(members.iter().map(|&at| self.examples.weights[at]));
            examples.target.resize(examples.rows.len(), target);
        }
        (examples, sign)
    }

    fn path(
        &self,
        (examples, sign): (&Examples, f64),
        start: &[Term],
        resources: Resources,
        context: Context,
    ) -> Result<Path> {
        let (formulation, step) =
            (self.formulation, context.part(1.0 / self.settings.len() as f64));
        let units = Units::of(formulation, &examples.weights, self.spread, &self.settings);
        let examples = &units.examples(examples);
        let settings: Vec<_> = self.settings.iter().map(|&it| units.setting(it)).collect();
        let problem = formulation.problem(examples, settings[0]);
        let beta = formulation.start(&problem, |row| {
            let found = start.binary_search_by_key(&row, |term| term.0);
            found.map_or(0.0, |at| sign * start[at].1 / units.score)
        });
        if let Some(vectors) = self.vectors {
            let machines =
                linear_route::machines(vectors, formulation, examples, &settings, beta, context)?;
            return Ok(machines.into_iter().map(|it| (units.machine(it, sign), vec![])).collect());
        }
        let tolerance = settings.iter().map(|it| it.tolerance).fold(f64::INFINITY, f64::min);
        let mut solver = Solver::new(resources, problem, beta, tolerance, context)?;
        let mut path = Vec::new();
        for (number, &setting) in settings.iter().enumerate() {
            if number > 0 {
                solver.continue_with(formulation.problem(examples, setting), context)?;
            }
            let share = if self.leaves_out { 0.1 } else { 1.0 };
            let machine = formulation.solve(&mut solver, setting, step.part(share))?;
            let mut refits = Vec::new();
            if self.leaves_out {
                let context = step.part(0.9).with_memory(resources.cache_memory);
                refits = leave_out::refits(&solver, &self.test, machine.tolerance, context)?;
            }
            for refit in &mut refits {
                refit.score.1 *= sign * units.score;
                refit.convergence = units.convergence(refit.convergence);
            }
            path.push((units.machine(machine, sign), refits));
        }
        Ok(path)
    }

    /// Scores the test rows under all settings at once, since they share most support vectors.
    fn fits(&self, paths: &[Path], context: Context) -> Result<Vec<Fit>> {
        let settings = 0..self.settings.len();
        let solved = |setting: usize| paths.iter().map(move |path| &path[setting]);
        let tolerance = |setting: usize| {
            solved(setting).map(|solved| solved.0.tolerance).fold(f64::INFINITY, f64::min)
        };
        let width = if self.classes > 2 { self.classes } else { 1 };
        let mut scores = vec![0.0; self.test.len() * width * settings.len()];
        if !scores.is_empty() {
            let all = || settings.clone().flat_map(solved);
            let intercepts: Vec<f64> = all().map(|solved| solved.0.intercept).collect();
            let mut refitted: HashMap<u32, Vec<(usize, f64)>> = HashMap::new();
            for (output, (_, refits)) in all().enumerate() {
                for Refit { score: (row, score), .. } in refits {
                    refitted.entry(*row).or_default().push((output, *score));
                }
            }
            let finish = |at: usize, decisions: &mut [f64], out: &mut [f64]| {
                decisions
                    .iter_mut()
                    .zip(&intercepts)
                    .for_each(|(sum, intercept)| *sum += intercept);
                for &(output, score) in refitted.get(&self.test[at]).into_iter().flatten() {
                    decisions[output] = score;
                }
                for (decisions, out) in decisions.chunks(paths.len()).zip(out.chunks_mut(width)) {
                    if width == 1 { out[0] = decisions[0] } else { class_scores(decisions, out) }
                }
            };
            let error = SCORE_ERROR * settings.clone().map(tolerance).fold(f64::INFINITY, f64::min);
            let (terms, test): (Vec<_>, _) =
                (all().map(|solved| solved.0.terms.clone()).collect(), &self.test);
            if let Some(vectors) = self.vectors {
                linear_route::reduce(vectors, &terms, test, &mut scores, &finish, context)?;
            } else {
                Combination::new(terms).reduce(
                    self.source,
                    test,
                    error,
                    &mut scores,
                    &finish,
                    context,
                )?;
            }
        }
        let fit = |setting: usize| {
            let records = solved(setting).flat_map(|(machine, refits)| {
                let refits =
                    refits.iter().map(|refit| Convergence { objective: 0.0, ..refit.convergence });
                refits.chain([machine.convergence])
            });
            let rows = scores.chunks(width * self.settings.len());
            Fit {
                machines: solved(setting).map(|solved| solved.0.clone()).collect(),
                convergence: Convergence::merged(records),
                tolerance: tolerance(setting),
                scores: rows.flat_map(|row| &row[setting * width..][..width]).copied().collect(),
            }
        };
        Ok(settings.map(fit).collect())
    }
}

/// For each training, a fit for each setting. Every class must have a row.
pub fn train(trainings: &[Training], context: Context) -> Result<Vec<Vec<Fit>>> {
    let members: Vec<Vec<Vec<usize>>> = trainings.iter().map(members_by_class).collect();
    let mut tasks = Vec::new();
    for (number, training) in trainings.iter().enumerate() {
        match training.classes {
            0 => tasks.push((number, 0, None)),
            classes => {
                tasks.extend(pairs(classes).enumerate().map(|(at, pair)| (number, at, Some(pair))))
            }
        }
    }
    let size = |&(number, _, pair): &(usize, usize, Option<(usize, usize)>)| {
        let of_pair = |(a, b): (usize, usize)| members[number][a].len() + members[number][b].len();
        pair.map_or(trainings[number].examples.rows.len(), of_pair)
    };
    let least_work = tasks.iter().map(|task| {
        let training = &trainings[task.0];
        (size(task) * training.settings.len()) as f64
            * (300.0 + size(task) as f64 * training.source.cost())
    });
    let context = context.sized_for(least_work.sum());
    let largest_block = largest_block(context.memory());
    let block_bytes = block_bytes(largest_block.min(2 * tasks.iter().map(size).max().unwrap_or(0)));
    let workers =
        context.threads().min(tasks.len()).min(context.memory() / 2 / block_bytes.max(1)).max(1);
    let sources = trainings.iter().map(|training| training.source.memory()).max().unwrap_or(0);
    let left = context.memory().saturating_sub(sources).max(context.memory() / 4);
    let cache_memory = (left / workers).saturating_sub(block_bytes);
    // Every fold and kernel of one pair of classes reads the same part of a stored matrix.
    let mut order: Vec<usize> = (0..tasks.len()).collect();
    order.sort_by_key(|&task| tasks[task].1);

    let scored = if trainings.iter().all(|training| training.test.is_empty()) { 0.0 } else { 0.1 };
    let solved = context.part(1.0 - scored).map_on(workers, tasks.len(), |turn, context| {
        let (number, machine, pair) = tasks[order[turn]];
        let training = &trainings[number];
        let Training { source, diagonal, .. } = *training;
        let resources = Resources { source, diagonal, largest_block, cache_memory };
        let start = training.start.get(machine).map_or(&[][..], Vec::as_slice);
        let Some((earlier, later)) = pair else {
            return training.path((&training.examples, 1.0), start, resources, context);
        };
        let (examples, sign) = training.pair(&members[number][earlier], &members[number][later]);
        training.path((&examples, sign), start, resources, context)
    })?;
    let mut paths = vec![Path::new(); tasks.len()];
    order.iter().zip(solved).for_each(|(&task, path)| paths[task] = path);
    context.part(scored).map(trainings.len(), |number, context| {
        let first = tasks.partition_point(|task| task.0 < number);
        trainings[number].fits(&paths[first..][..trainings[number].machine_count()], context)
    })
}

fn members_by_class(training: &Training) -> Vec<Vec<usize>> {
    let mut members = vec![Vec::new(); training.classes];
    if training.classes > 0 {
        for (at, &class) in training.examples.target.iter().enumerate() {
            members[class as usize].push(at);
        }
    }
    members
}
