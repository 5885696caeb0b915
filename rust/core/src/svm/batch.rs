//! Which requests are solved in step, and the paths of their machines.

use super::formulation::{Examples, Machine, Setting};
use super::plan::Plan;
use super::problem::Problem;
use super::solver::{Resources, Solver};
use super::units::Units;
use super::{Request, leave_out, linear_route};
use crate::pool::Crew;
use crate::{Context, Result, Stop};
use std::collections::HashMap;
use std::sync::Arc;

const MOST_IN_STEP: usize = 16;
/// Each request of a batch has at least this share of the batch's rows, and pays for the others.
const LEAST_SHARE: f64 = 0.6;
/// What a problem holds for each variable, in all its subproblems.
pub const VARIABLE_BYTES: usize = 200;
/// The problems of a batch may take this share of the memory.
const MEMORY_SHARE: usize = 8;

/// Requests whose machines for each pair of classes are solved together.
struct Batch {
    /// Positions among the requests.
    members: Vec<usize>,
    /// For each row of the source, whether any of them has it.
    rows: Vec<bool>,
    row_count: usize,
    fewest_rows: usize,
}

impl Batch {
    /// For two requests on one source.
    fn is_alike(a: &Request, b: &Request) -> bool {
        [a, b].iter().all(|it| it.vectors.is_none() && !it.leaves_out)
            && (a.formulation, a.classes, a.settings.len())
                == (b.formulation, b.classes, b.settings.len())
    }

    /// Adds the request of this number, if it suits the others.
    fn admits(&mut self, requests: &[Request], number: usize, memory: usize) -> bool {
        let (request, own) = (&requests[number], &requests[number].examples.rows);
        if self.members.first().is_some_and(|&first| !Self::is_alike(&requests[first], request)) {
            return false;
        }
        self.rows.resize(request.source.shape().0, false);
        let row_count =
            self.row_count + own.iter().filter(|&&row| !self.rows[row as usize]).count();
        let fewest_rows = self.fewest_rows.min(own.len());
        let suits = fewest_rows as f64 >= LEAST_SHARE * row_count as f64
            && (self.members.len() + 1) * row_count * VARIABLE_BYTES <= memory / MEMORY_SHARE;
        if suits || self.members.is_empty() {
            own.iter().for_each(|&row| self.rows[row as usize] = true);
            (self.row_count, self.fewest_rows) = (row_count, fewest_rows);
            self.members.push(number);
            return true;
        }
        false
    }
}

/// The positions of the requests in each batch. They do not depend on the count of threads.
pub fn batches(requests: &[Request], memory: usize) -> Vec<Vec<usize>> {
    if requests.len() == 1 {
        return vec![vec![0]];
    }
    // Each source has one batch that is still open.
    let (mut open, mut closed) = (HashMap::<_, Batch>::new(), Vec::new());
    for (number, request) in requests.iter().enumerate() {
        let empty =
            || Batch { members: vec![], rows: vec![], row_count: 0, fewest_rows: usize::MAX };
        let batch = open.entry(Arc::as_ptr(&request.source).cast::<()>()).or_insert_with(empty);
        if batch.members.len() == MOST_IN_STEP || !batch.admits(requests, number, memory) {
            closed.push(std::mem::replace(batch, empty()).members);
            batch.admits(requests, number, memory);
        }
    }
    closed.extend(open.into_values().map(|batch| batch.members));
    closed.sort_unstable();
    closed
}

/// One machine of a request, in the solver's units.
struct Path {
    examples: Examples,
    settings: Vec<Setting>,
    units: Units,
    sign: f64,
}

impl Path {
    /// With its first problem, and where that starts.
    fn new(
        plan: &Plan,
        number: usize,
        pair: (usize, usize),
        sign: f64,
    ) -> (Self, (Problem, Vec<f64>)) {
        let Request { formulation, settings, spread, .. } = plan.request;
        let examples = plan.examples(pair, sign);
        let units = Units::of(*formulation, &examples.weights, *spread, settings);
        let examples = units.examples(examples);
        let settings: Vec<_> = settings.iter().map(|&it| units.setting(it)).collect();
        let problem = formulation.problem(&examples, settings[0]);
        let start = plan.start.get(number).map_or(&[][..], Vec::as_slice);
        let beta = formulation.start(&problem, |row| {
            let found = start.binary_search_by_key(&row, |term| term.0);
            found.map_or(0.0, |at| sign * start[at].1 / units.score)
        });
        (Self { examples, settings, units, sign }, (problem, beta))
    }
}

/// For each plan of a batch, its machine of this number under each setting, until time runs out.
pub fn paths(
    plans: &[&Plan],
    (number, pair): (usize, (usize, usize)),
    (largest_block, cache_memory, crew): (usize, usize, &Crew),
    context: Context,
) -> Result<Vec<Vec<Machine>>> {
    let Request { formulation, source, diagonal, vectors, leaves_out, .. } = plans[0].request;
    // Under one sign, the problems have their violators on the same sides.
    let sign = plans[0].sign(pair);
    let (paths, mut starts): (Vec<_>, Vec<_>) =
        plans.iter().map(|plan| Path::new(plan, number, pair, sign)).unzip();
    let (mut machines, length) = (vec![Vec::new(); plans.len()], paths[0].settings.len());
    if let Some(rows) = vectors {
        let (Path { examples, settings, .. }, start) = (&paths[0], starts.remove(0).1);
        machines[0] =
            linear_route::machines(rows, *formulation, examples, settings, start, context)?;
    } else {
        let resources =
            Resources { source: &**source, diagonal, largest_block, cache_memory, crew };
        let tolerances = paths.iter().flat_map(|path| &path.settings).map(|it| it.tolerance);
        let mut solver = Solver::new(resources, starts, tolerances.fold(f64::INFINITY, f64::min))?;
        let step = context.part(1.0 / length as f64);
        for at in 0..length {
            let settings: Vec<_> = paths.iter().map(|path| path.settings[at]).collect();
            for (member, path) in solver.members.iter_mut().zip(&paths).filter(|_| at > 0) {
                member.continue_with(formulation.problem(&path.examples, path.settings[at]));
            }
            let share = if *leaves_out { 0.1 } else { 1.0 };
            let mut found = formulation.solve(&mut solver, &settings, step.part(share))?;
            if *leaves_out {
                let context = crew.share(step).part(0.9).with_memory(cache_memory);
                leave_out::refit(&solver, &mut found[0], &plans[0].left_out, context)?;
            }
            let is_late = found.iter().any(|it| it.convergence.stop == Stop::TimeLimit);
            machines.iter_mut().zip(found).for_each(|(machines, found)| machines.push(found));
            if is_late {
                break;
            }
        }
    }
    for (machines, path) in machines.iter_mut().zip(&paths) {
        machines.iter_mut().for_each(|machine| path.units.machine(machine, path.sign));
        // The settings that the time limit left no turn share the last machine.
        if machines.len() < length {
            let mut last = machines[machines.len() - 1].clone();
            last.convergence.stop = Stop::TimeLimit;
            machines.resize(length, last);
        }
    }
    Ok(machines)
}
