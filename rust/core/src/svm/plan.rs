//! One request's machines: their examples, and the fits and held-out scores that they make.

use super::coefficients::{coefficients, support, terms_by_machine};
use super::formulation::{Examples, Machine};
use super::votes::class_scores;
use super::{Fit, Request, linear_route};
use crate::kernel::{Combination, Term};
use crate::memory::{filled, require};
use crate::{Context, Convergence, Result, Stop};
use std::collections::HashMap;

/// What the machines of a request share.
pub struct Plan<'a> {
    pub request: &'a Request,
    /// Each class's positions among the examples.
    pub members: Vec<Vec<usize>>,
    /// For each machine, an earlier one's terms; or empty.
    pub start: Vec<Vec<Term>>,
    /// The rows to leave out, in order.
    pub left_out: Vec<u32>,
}

impl<'a> Plan<'a> {
    pub fn new(request: &'a Request, context: Context) -> Result<Self> {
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

    pub fn machine_count(&self) -> usize {
        (self.members.len() * self.members.len().saturating_sub(1) / 2).max(1)
    }

    /// No machine has more rows.
    pub fn largest_machine(&self) -> usize {
        let largest = self.members.iter().map(Vec::len).max().unwrap_or(usize::MAX);
        self.request.examples.rows.len().min(largest.saturating_mul(2))
    }

    /// Nominal nanoseconds.
    pub fn least_work(&self) -> f64 {
        let Request { examples, classes, settings, source, .. } = self.request;
        let size = 2.0 * examples.rows.len() as f64 / (*classes).max(2) as f64;
        (self.machine_count() * settings.len()) as f64 * size * (300.0 + size * source.cost())
    }

    /// What makes a pair's machine favour the later class. The class of the first row is +1
    /// whatever its name, so that renaming classes changes no bit.
    pub fn sign(&self, (earlier, later): (usize, usize)) -> f64 {
        let rows = &self.request.examples.rows;
        let first_row = |class: usize| self.members[class].iter().map(|&at| rows[at]).min();
        if self.members.is_empty() || first_row(later) < first_row(earlier) { 1.0 } else { -1.0 }
    }

    /// A pair's, under this sign.
    pub fn examples(&self, (earlier, later): (usize, usize), sign: f64) -> Examples {
        let all = &self.request.examples;
        if self.members.is_empty() {
            return all.clone();
        }
        let sides = if sign > 0.0 { [later, earlier] } else { [earlier, later] };
        let sides = sides.map(|class| &self.members[class]);
        let mut examples = Examples::default();
        for (members, target) in sides.into_iter().zip([1.0, -1.0]) {
            examples.rows.extend(members.iter().map(|&at| all.rows[at]));
            examples.weights.extend(members.iter().map(|&at| all.weights[at]));
            examples.target.resize(examples.rows.len(), target);
        }
        examples
    }

    /// Test rows by settings by classes, all at once, since settings share most support vectors.
    fn scores(&self, machines: &[Machine], error: f64, context: Context) -> Result<Vec<f64>> {
        let Request { source, vectors, classes, settings, test, .. } = self.request;
        let width = if *classes > 2 { *classes } else { 1 };
        let mut scores = filled(0.0, test.len() * settings.len() * width, "the held-out scores")?;
        if scores.is_empty() {
            return Ok(scores);
        }
        // A stored source is read in the order of its layout.
        let mut order: Vec<usize> = (0..test.len()).collect();
        if let Some(places) = source.layout() {
            order.sort_by_key(|&at| places[test[at] as usize]);
        }
        let test = &order.iter().map(|&at| test[at]).collect::<Vec<_>>();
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
            let sums = Combination::new(terms, source.layout(), context)?;
            sums.reduce(&**source, test, error, &mut scores, &finish, context)?;
        }
        if !order.is_sorted() {
            let (laid_out, per_row) = (scores, settings.len() * width);
            scores = filled(0.0, laid_out.len(), "the held-out scores")?;
            for (at, row) in order.into_iter().zip(laid_out.chunks(per_row)) {
                scores[at * per_row..][..per_row].copy_from_slice(row);
            }
        }
        Ok(scores)
    }

    /// From machines by settings.
    pub fn fits(
        &self,
        machines: &[Machine],
        score_error: f64,
        context: Context,
    ) -> Result<Vec<Fit>> {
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
