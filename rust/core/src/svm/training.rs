//! Many fits at once: every fold, kernel and pair of classes, each along its path of settings.

use super::batch::{self, VARIABLE_BYTES};
use super::decomposition::{block_bytes, largest_block};
use super::formulation::{Examples, Formulation, Machine, Setting};
use super::plan::Plan;
use super::votes::pairs;
use crate::kernel::{Source, Term};
use crate::memory::{Growth, require};
use crate::pool::Crew;
use crate::storage::Matrix;
use crate::{Context, Convergence, Error, Result};
use std::collections::VecDeque;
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

/// How many workers the memory allows, up to `most`, and the bytes for each one's kernel rows. Each
/// has so many problems `in_step`.
fn share_memory(plans: &[Plan], (in_step, most): (usize, usize), memory: usize) -> (usize, usize) {
    let largest = plans.iter().map(Plan::largest_machine).max().unwrap_or(0);
    let own = block_bytes(largest_block(memory).min(2 * largest))
        + (in_step - 1) * largest * VARIABLE_BYTES;
    let profiles = plans.iter().map(|plan| plan.request.source.profile());
    let sources = profiles.clone().map(|it| it.memory).max().unwrap_or(0);
    // A source counts its rows as prepared once, and each further worker prepares its own.
    let prepared = profiles.map(|it| it.memory / it.shape.0.max(1) * largest).max().unwrap_or(0);
    let spare = (memory / 2).saturating_sub(own).min(memory.saturating_sub(sources + own));
    let workers = (1 + spare / (own + prepared).max(1)).min(most).max(1);
    let left = memory.saturating_sub(sources + (workers - 1) * prepared).max(memory / 4);
    (workers, (left / workers).saturating_sub(own))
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
    let batches = batch::batches(requests, context.memory());
    let batches: Vec<(Vec<&Plan>, _)> =
        batches.into_iter().map(|it| (it.iter().map(|&at| &plans[at]).collect(), it)).collect();
    let task_count: usize = batches.iter().map(|batch| batch.0[0].machine_count()).sum();
    let largest_block = largest_block(context.memory());
    let in_step = batches.iter().map(|batch| batch.0.len()).max().unwrap_or(1);
    let most = threads.min(task_count);
    let (workers, cache_memory) = share_memory(&plans, (in_step, most), context.memory());
    let crew = Crew::new(threads, workers, task_count);

    // Batches take turns: their machines for one pair read the same part of a stored matrix.
    let paths =
        machines.iter_mut().zip(requests).map(|(all, it)| all.chunks_mut(it.settings.len()));
    let mut paths: Vec<_> = paths.collect();
    let mut queues: VecDeque<_> =
        batches.iter().map(|it| (it, pairs(it.0[0].members.len().max(2)).enumerate())).collect();
    let tasks = (0..task_count).map(|_| {
        loop {
            let (batch, mut queue) = queues.pop_front().expect("the tasks were counted");
            if let Some(which) = queue.next() {
                queues.push_back((batch, queue));
                let outs = batch.1.iter().filter_map(|&at| paths[at].next());
                break (&batch.0[..], which, outs.collect());
            }
        }
    });
    let scored = if requests.iter().all(|request| request.test.is_empty()) { 0.0 } else { 0.1 };
    let (growth, solving) = (Growth::default(), solving.with_threads(threads));
    let solve = |(plans, which, outs): (&[&Plan], _, Vec<&mut [Machine]>), context: Context| {
        // Even unsolved, a start is worth more than a tie.
        let has_start = plans.iter().any(|plan| !plan.start.is_empty());
        let is_late = if has_start { context.is_overdue() } else { context.out_of_time() };
        if is_late && task_count > 1 && !plans[0].members.is_empty() {
            return Err(Error::Timeout);
        }
        let found = batch::paths(plans, which, (largest_block, cache_memory, &crew), context)?;
        crew.finish_one();
        let all = found.iter().flatten();
        let terms: usize = all.map(|it| it.terms.capacity() + 3 * it.left_out.len()).sum();
        outs.into_iter().zip(found).for_each(|(out, mut path)| out.swap_with_slice(&mut path));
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
