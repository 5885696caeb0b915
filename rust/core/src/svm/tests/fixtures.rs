//! The problems that the solver's tests share, and their checks.

use super::*;

pub const CLASSES: Formulation = Formulation::Classes { intercept: true };
pub const FORMULATIONS: [Formulation; 6] = [
    CLASSES,
    Formulation::Classes { intercept: false },
    Formulation::NuClasses,
    Formulation::Regression,
    Formulation::NuRegression,
    Formulation::OneClass,
];
pub const SETTING: Setting =
    Setting { c: 2.0, nu: 0.4, epsilon: 0.1, tolerance: 1e-4, follows_scores: false };

/// Points in a plane under a Gaussian kernel. The first half lie further right, and are class +1.
pub struct Data {
    pub points: Vec<[f64; 2]>,
    pub source: Arc<dyn Source>,
    pub diagonal: Vec<f64>,
    pub examples: Examples,
    pub crew: Crew,
}

impl Data {
    pub fn new(len: usize) -> Self {
        let mut random = Random::new(len as u64);
        let target: Vec<f64> = (0..len).map(|at| if at < len / 2 { 1.0 } else { -1.0 }).collect();
        let mut point = |side: &f64| [0.6 * side + 3.0 * random.unit(), 3.0 * random.unit()];
        let points: Vec<_> = target.iter().map(&mut point).collect();
        let rows = Matrix::dense(len, 2, points.concat()).unwrap();
        let distances =
            unwatched(1, |it| between_vectors(Measure::SquaredDistance, &rows, None, it));
        let source = Arc::new(Mapped::new(distances.unwrap(), Map::Exponential { gamma: 1.0 }));
        let weights = (0..len).map(|_| 0.5 + random.unit()).collect();
        let examples = Examples { rows: (0..len as u32).collect(), target, weights };
        Self { points, source, diagonal: vec![1.0; len], examples, crew: Crew::new(1, 1, 1) }
    }

    pub fn kernel(&self, a: u32, b: u32) -> f64 {
        let (a, b) = (self.points[a as usize], self.points[b as usize]);
        (-(a[0] - b[0]).powi(2) - (a[1] - b[1]).powi(2)).exp()
    }

    pub fn sum(&self, terms: impl Iterator<Item = (u32, f64)>, row: u32) -> f64 {
        terms.filter(|term| term.1 != 0.0).map(|(other, beta)| beta * self.kernel(other, row)).sum()
    }

    pub fn score(&self, machine: &Machine, row: u32) -> f64 {
        self.sum(machine.terms.iter().copied(), row) + machine.intercept
    }

    /// With the gradient from its definition.
    pub fn state(&self, problem: &Problem, beta: &[f64]) -> State {
        let mut state = State::at_zero(problem, &self.diagonal);
        for (at, &row) in problem.rows.iter().enumerate() {
            state.set(at, beta[at]);
            state.gradient[at] -= self.sum(problem.rows.iter().copied().zip(beta.to_vec()), row);
        }
        state
    }

    pub fn solver(&self, problems: &[Problem], tolerance: f64) -> Solver<'_> {
        let (source, diagonal, crew) = (&*self.source, &self.diagonal[..], &self.crew);
        let resources =
            Resources { source, diagonal, largest_block: 512, cache_memory: 1 << 24, crew };
        let starts = problems.iter().map(|it| (it.clone(), vec![0.0; it.rows.len()]));
        Solver::new(resources, starts.collect(), tolerance).unwrap()
    }

    /// Without every `folds`th row from `fold` on.
    pub fn without(&self, fold: usize, folds: usize) -> Examples {
        let kept = (0..self.points.len()).filter(|at| at % folds != fold);
        let of = |values: &[f64]| kept.clone().map(|at| values[at]).collect();
        let Examples { target, weights, .. } = &self.examples;
        Examples {
            rows: kept.clone().map(|at| at as u32).collect(),
            target: of(target),
            weights: of(weights),
        }
    }

    /// A C-SVM's problem, and a point near its optimum.
    pub fn near_optimum(&self, tolerance: f64) -> (Problem, State) {
        let problem = CLASSES.problem(&self.examples, SETTING);
        let mut solver = self.solver(std::slice::from_ref(&problem), tolerance);
        solve(&mut solver, tolerance);
        let state = self.state(&problem, &beta(&solver.members[0]));
        (problem, state)
    }

    pub fn request(&self, formulation: Formulation, classes: usize) -> Request {
        let mut examples = self.examples.clone();
        if classes > 0 {
            examples.target =
                self.points.iter().map(|it| (it[1] / 3.0 * classes as f64).floor()).collect();
        }
        Request {
            formulation,
            source: self.source.clone(),
            diagonal: self.diagonal.clone(),
            vectors: None,
            test: examples.rows.clone(),
            examples,
            classes,
            spread: 1.0,
            settings: vec![SETTING],
            start: None,
            leaves_out: false,
            keeps_machines: true,
        }
    }
}

pub fn solve(solver: &mut Solver, tolerance: f64) {
    let tolerances = vec![Some(tolerance); solver.members.len()];
    unwatched(1, |context| solver.solve(&tolerances, context)).unwrap();
}

/// In the order of its problem as that was given.
pub fn beta(member: &Member) -> Vec<f64> {
    member.own_values(&member.state().beta).collect()
}

pub fn fit(request: Request) -> Fit {
    unwatched(2, |context| train(&[request], 0.25, context)).unwrap().remove(0).remove(0)
}

/// LIBSVM's m − M from its definition, after checking that β is feasible.
pub fn violation(problem: &Problem, state: &State) -> f64 {
    let of_group = |(span, sum): (std::ops::Range<usize>, f64)| {
        let is_summed = problem.groups != Groups::None;
        assert!(!is_summed || (state.beta[span.clone()].iter().sum::<f64>() - sum).abs() < 1e-9);
        let (mut most, mut least) = if is_summed { (f64::MIN, f64::MAX) } else { (0.0, 0.0) };
        for at in span {
            let (beta, gradient, epsilon) = (state.beta[at], state.gradient[at], problem.epsilon);
            assert!((problem.lower[at]..=problem.upper[at]).contains(&beta));
            if beta < problem.upper[at] {
                most = most.max(gradient + if beta < 0.0 { epsilon } else { -epsilon });
            }
            if beta > problem.lower[at] {
                least = least.min(gradient + if beta > 0.0 { -epsilon } else { epsilon });
            }
        }
        most - least
    };
    problem.groups.spans(state.len()).zip(problem.sums).map(of_group).fold(0.0, f64::max)
}

pub fn assert_close(found: f64, wanted: f64, error: f64) {
    assert!((found - wanted).abs() <= error, "{found} is not {wanted}");
}

pub fn past_deadline<T>(work: impl FnOnce(Context) -> T) -> T {
    let limits = Limits { memory: 1 << 30, time: Some(Duration::ZERO), ..Limits::default() };
    limits.run(&|_| Ok(()), |context| {
        while !context.is_overdue() {
            std::thread::sleep(Duration::from_millis(10));
        }
        work(context)
    })
}
