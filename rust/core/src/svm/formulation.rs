//! LIBSVM's five problems (Chang and Lin, 2011) as settings of the one that the solver knows.

use super::leave_out::LeftOut;
use super::member::Member;
use super::problem::{Groups, Problem};
use super::solver::Solver;
use super::tightening::Tightening;
use crate::kernel::Term;
use crate::{Context, Convergence, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Formulation {
    Classes { intercept: bool },
    NuClasses,
    Regression,
    NuRegression,
    OneClass,
}

/// A formulation reads only the values that it has.
#[derive(Clone, Copy, PartialEq)]
pub struct Setting {
    pub c: f64,
    pub nu: f64,
    pub epsilon: f64,
    pub tolerance: f64,
    /// Whether a regression's tolerance tightens where its fitted values vary little.
    pub follows_scores: bool,
}

/// The rows of one machine. Two classes have targets +1, for the rows that come first, and −1.
#[derive(Clone, Default)]
pub struct Examples {
    pub rows: Vec<u32>,
    pub target: Vec<f64>,
    pub weights: Vec<f64>,
}

/// One decision function: Σ coefficient · K(row, x) + intercept.
#[derive(Clone)]
pub struct Machine {
    pub terms: Vec<Term>,
    pub intercept: f64,
    pub convergence: Convergence,
    /// The one that it was solved to, in the units of its scores.
    pub tolerance: f64,
    pub left_out: Vec<LeftOut>,
}

impl Formulation {
    pub fn problem(self, examples: &Examples, setting: Setting) -> Problem {
        let Examples { rows, target, weights } = examples;
        let (len, total) = (rows.len(), weights.iter().sum::<f64>());
        let scale = if matches!(self, Self::NuClasses | Self::OneClass) { 1.0 } else { setting.c };
        let bounds = |sign: f64, applies: fn(f64) -> bool| -> Vec<f64> {
            let bound = |(&z, weight)| if applies(z) { sign * scale * weight } else { 0.0 };
            target.iter().zip(weights).map(bound).collect()
        };
        let problem = |target: Vec<f64>, lower, upper| {
            let (rows, groups) = (rows.clone(), Groups::One);
            Problem { rows, target, lower, upper, epsilon: 0.0, groups, sums: [0.0; 2], scale }
        };
        let half = scale * setting.nu * total / 2.0;
        let signed = |target| problem(target, bounds(-1.0, |z| z < 0.0), bounds(1.0, |z| z > 0.0));
        let (below, above) = (|| bounds(-1.0, |_| true), || bounds(1.0, |_| true));
        match self {
            Self::Classes { intercept: true } => signed(target.clone()),
            Self::Classes { .. } => Problem { groups: Groups::None, ..signed(target.clone()) },
            Self::NuClasses => Problem {
                groups: Groups::Two(target.partition_point(|&z| z > 0.0)),
                sums: [half, -half],
                ..signed(vec![0.0; len])
            },
            Self::Regression => {
                Problem { epsilon: setting.epsilon, ..problem(target.clone(), below(), above()) }
            }
            // Each row has a variable for either side of the tube.
            Self::NuRegression => Problem {
                rows: rows.repeat(2),
                groups: Groups::Two(len),
                sums: [half, -half],
                ..problem(
                    target.repeat(2),
                    [vec![0.0; len], below()].concat(),
                    [above(), vec![0.0; len]].concat(),
                )
            },
            Self::OneClass => Problem {
                sums: [2.0 * half, 0.0],
                ..problem(vec![0.0; len], vec![0.0; len], above())
            },
        }
    }

    /// The problem's variables from an earlier machine's coefficient for each of its rows.
    pub fn start(self, problem: &Problem, coefficient: impl Fn(u32) -> f64) -> Vec<f64> {
        let mut beta: Vec<f64> = problem.rows.iter().map(|&row| coefficient(row)).collect();
        if matches!(self, Self::NuClasses | Self::OneClass) {
            let total = problem.sums[0] - problem.sums[1];
            let ratio = total / beta.iter().map(|beta| beta.abs()).sum::<f64>();
            if ratio.is_finite() {
                beta.iter_mut().for_each(|beta| *beta *= ratio);
            }
        }
        beta
    }

    /// Solves the solver's problems, which this formulation set, each under its setting.
    pub fn solve(
        self,
        solver: &mut Solver,
        settings: &[Setting],
        mut context: Context,
    ) -> Result<Vec<Machine>> {
        let mut tightenings: Vec<_> = settings.iter().copied().map(Tightening::new).collect();
        let mut tolerances: Vec<_> = settings.iter().map(|it| Some(it.tolerance)).collect();
        while tolerances.iter().any(Option::is_some) {
            solver.solve(&tolerances, context)?;
            context = context.part(0.0);
            let each = tolerances.iter_mut().zip(&mut tightenings).zip(&mut solver.members);
            for ((tolerance, tightening), member) in each.filter(|it| it.0.0.is_some()) {
                *tolerance = tightening.next(self, member)?;
            }
        }
        Ok(solver.members.iter().zip(&tightenings).map(|it| self.machine(it.0, it.1)).collect())
    }

    fn machine(self, member: &Member, tightening: &Tightening) -> Machine {
        let (state, margin) = (member.state(), tightening.margin);
        let mut beta: Vec<f64> = member.own_values(&state.beta).collect();
        if self == Self::NuRegression {
            let below = beta.split_off(beta.len() / 2);
            beta.iter_mut().zip(below).for_each(|(above, below)| *above += below);
        }
        let terms = member.own.iter().zip(beta).filter(|term| term.1 != 0.0);
        Machine {
            terms: terms.map(|(&at, beta)| (state.rows[at as usize], beta / margin)).collect(),
            intercept: member.intercept() / margin,
            convergence: member.convergence,
            tolerance: tightening.met(self),
            left_out: Vec::new(),
        }
    }
}
