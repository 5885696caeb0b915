//! LIBSVM's five problems (Chang and Lin, 2011) as settings of the one that the solver knows.

use super::problem::{Groups, Problem};
use super::solver::Solver;
use crate::kernel::Term;
use crate::{Context, Convergence, Result, Stop, ensure};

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
}

/// A margin below this share of the kernel's scale is none.
const LEAST_MARGIN: f64 = 1e-11;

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
        if self == Self::NuClasses {
            let ratio = 2.0 * problem.sums[0] / beta.iter().map(|beta| beta.abs()).sum::<f64>();
            if ratio.is_finite() {
                beta.iter_mut().for_each(|beta| *beta *= ratio);
            }
        }
        beta
    }

    /// Solves the solver's problem, which this formulation set.
    pub fn solve(self, solver: &mut Solver, setting: Setting, context: Context) -> Result<Machine> {
        let mut convergence = solver.solve(setting.tolerance, context)?;
        let mut margin = 1.0;
        if self == Self::NuClasses {
            (convergence, margin) =
                tighten_to_margin(solver, setting, convergence, context.part(0.0))?;
        }
        let (state, [first, second]) = (&solver.state, solver.state.intercepts());
        let intercept =
            if matches!(state.groups, Groups::Two(_)) { (first + second) / 2.0 } else { first };
        let mut beta = state.beta.clone();
        if self == Self::NuRegression {
            let below = beta.split_off(state.len() / 2);
            beta.iter_mut().zip(below).for_each(|(above, below)| *above += below);
        }
        let terms = state.rows.iter().zip(beta).filter(|term| term.1 != 0.0);
        let terms = terms.map(|(&row, beta)| (row, beta / margin)).collect();
        Ok(Machine { terms, intercept: intercept / margin, convergence })
    }
}

/// A ν-classifier's scores are divided by its margin, and its violation with them.
fn tighten_to_margin(
    solver: &mut Solver,
    setting: Setting,
    mut convergence: Convergence,
    context: Context,
) -> Result<(Convergence, f64)> {
    let typical = solver.state.diagonal.iter().map(|value| value.abs()).sum::<f64>()
        / solver.state.len() as f64;
    let largest_beta = solver.state.beta.iter().fold(0.0, |most: f64, beta| most.max(beta.abs()));
    let least = (LEAST_MARGIN * typical * largest_beta).max(f64::MIN_POSITIVE);
    let (mut tolerance, mut was_eased) = (setting.tolerance, false);
    loop {
        let [first, second] = solver.state.intercepts();
        let margin = (second - first) / 2.0;
        let is_tight = tolerance <= setting.tolerance * margin;
        // Large features make a wide margin, which needs less than the tolerance that failed.
        if convergence.stop == Stop::Precision
            && !std::mem::replace(&mut was_eased, true)
            && tolerance < 0.4 * setting.tolerance * margin
        {
            tolerance = 0.8 * setting.tolerance * margin;
            convergence = solve_on(solver, tolerance, convergence, context)?;
            continue;
        }
        let is_decided =
            is_tight || convergence.stop != Stop::Converged || margin.max(0.0) + tolerance < least;
        if is_decided {
            let was_cut = matches!(convergence.stop, Stop::TimeLimit | Stop::IterationLimit);
            ensure!(
                margin > least || was_cut,
                "NuSVM: nu={} is too small for classes that overlap this much, so the best margin \
                 is zero; raise nu, or choose a more flexible kernel",
                setting.nu
            );
            let margin = if margin > least { margin } else { 1.0 };
            if !is_tight && convergence.stop == Stop::Converged {
                convergence.stop = Stop::Precision;
            }
            return Ok((Convergence { gap: convergence.gap / margin, ..convergence }, margin));
        }
        tolerance = (0.8 * setting.tolerance * margin).max(tolerance / 1000.0);
        convergence = solve_on(solver, tolerance, convergence, context)?;
    }
}

fn solve_on(
    solver: &mut Solver,
    tolerance: f64,
    earlier: Convergence,
    context: Context,
) -> Result<Convergence> {
    let later = solver.solve(tolerance, context)?;
    Ok(Convergence { iterations: earlier.iterations + later.iterations, ..later })
}
