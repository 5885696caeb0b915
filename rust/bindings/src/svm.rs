//! `kernml._core.svm`.

use crate::convert::{
    Array1, Array2, ConvergenceFields, convergence_fields, copied, positions, to_python, zeros,
};
use crate::job::execute;
use crate::kernel::Source;
use crate::storage::Matrix;
use kernml_core::svm::{self, Examples, Fit, Formulation, Setting, Training};
use kernml_core::{Error, Result, Stop};
use numpy::prelude::*;
use numpy::{PyArray1, PyArray2};
use pyo3::prelude::*;

type Ints<'py> = Array1<'py, i64>;
type Floats<'py> = Array1<'py, f64>;
type Array<'py, T> = Bound<'py, PyArray1<T>>;

/// Python's `Job`.
#[derive(FromPyObject)]
struct Job<'py>(
    Bound<'py, Source>,
    Floats<'py>,
    (Ints<'py>, Floats<'py>, Floats<'py>, usize, f64),
    Vec<(f64, f64, f64, f64, bool)>,
    Option<Ints<'py>>,
    bool,
    Option<(Ints<'py>, Bound<'py, Matrix>)>,
    Option<Bound<'py, Matrix>>,
);

/// The support rows, their coefficients for each machine, and a row of figures for each machine.
type Machines<'py> = (Array<'py, i64>, Matrix, Bound<'py, PyArray2<f64>>);
type Solved<'py> = (ConvergenceFields, f64, usize, Array<'py, f64>, Option<Machines<'py>>);

fn formulation_named(name: &str) -> Result<Formulation> {
    Ok(match name {
        "classes" => Formulation::Classes { intercept: true },
        "classes_without_intercept" => Formulation::Classes { intercept: false },
        "nu_classes" => Formulation::NuClasses,
        "regression" => Formulation::Regression,
        "nu_regression" => Formulation::NuRegression,
        "one_class" => Formulation::OneClass,
        other => return Err(Error::Value(format!("there is no formulation {other:?}"))),
    })
}

fn training<'a>(
    formulation: Formulation,
    job: &'a Job,
    diagonal: &'a [f64],
) -> PyResult<Training<'a>> {
    let Job(
        source,
        _,
        (rows, target, weights, classes, spread),
        settings,
        test,
        leaves_out,
        start,
        vectors,
    ) = job;
    let source = &*source.get().0;
    let count = source.shape().0;
    let setting = |&(c, nu, epsilon, tolerance, follows_scores): &_| Setting {
        c,
        nu,
        epsilon,
        tolerance,
        follows_scores,
    };
    let start = match start {
        Some((support, coefficients)) => {
            svm::terms_by_machine(&positions(support, count)?, &coefficients.get().0)
        }
        None => Vec::new(),
    };
    Ok(Training {
        formulation,
        source,
        diagonal,
        examples: Examples {
            rows: positions(rows, count)?,
            target: copied(target),
            weights: copied(weights),
        },
        spread: *spread,
        classes: *classes,
        settings: settings.iter().map(setting).collect(),
        start,
        test: test.as_ref().map_or(Ok(Vec::new()), |test| positions(test, count))?,
        leaves_out: *leaves_out,
        vectors: vectors.as_ref().map(|vectors| &vectors.get().0),
    })
}

fn solved(py: Python<'_>, fit: Fit, keeps_machines: bool) -> PyResult<Solved<'_>> {
    let support = svm::support(&fit.machines);
    let mut machines = None;
    if keeps_machines {
        let coefficients = svm::coefficients(&support, &fit.machines).map_err(to_python)?;
        let figures = fit.machines.iter().flat_map(|machine| {
            let record = machine.convergence;
            let converged = f64::from(record.stop == Stop::Converged);
            [machine.intercept, converged, record.gap, record.iterations as f64, record.objective]
        });
        let figures = PyArray1::from_vec(py, figures.collect()).reshape([fit.machines.len(), 5])?;
        let support = PyArray1::from_iter(py, support.iter().map(|&row| i64::from(row)));
        machines = Some((support, Matrix(coefficients), figures));
    }
    let scores = fit.scores.into_pyarray(py);
    Ok((convergence_fields(fit.convergence), fit.tolerance, support.len(), scores, machines))
}

#[pyfunction]
fn train<'py>(
    formulation: &str,
    jobs: Vec<Job<'py>>,
    keep_machines: bool,
    run: &Bound<'py, PyAny>,
) -> PyResult<Vec<Vec<Solved<'py>>>> {
    let formulation = formulation_named(formulation).map_err(to_python)?;
    let diagonals: Vec<Vec<f64>> = jobs.iter().map(|job| copied(&job.1)).collect();
    let trainings =
        jobs.iter().zip(&diagonals).map(|(job, diagonal)| training(formulation, job, diagonal));
    let trainings = trainings.collect::<PyResult<Vec<_>>>()?;
    let fits = execute(run, |context| svm::train(&trainings, context))?;
    let of_job =
        |fits: Vec<Fit>| fits.into_iter().map(|fit| solved(run.py(), fit, keep_machines)).collect();
    fits.into_iter().map(of_job).collect()
}

#[pyfunction]
fn class_scores<'py>(
    decisions: Array2<'py, f64>,
    classes: usize,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let scores = zeros(decisions.py(), (decisions.shape()[0], classes))?;
    let (pairs, mut out) = (decisions.shape()[1].max(1), scores.readwrite());
    let rows =
        decisions.as_slice()?.chunks(pairs).zip(out.as_slice_mut()?.chunks_mut(classes.max(1)));
    rows.for_each(|(decisions, out)| svm::class_scores(decisions, out));
    Ok(scores)
}

#[pyfunction]
fn primal_weights<'py>(
    rows: &Bound<'py, Matrix>,
    coefficients: &Matrix,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (py, rows, outputs) = (rows.py(), &rows.get().0, coefficients.0.width());
    let weights = zeros(py, (rows.width(), outputs))?;
    svm::add_primal_weights(rows, &coefficients.0, weights.readwrite().as_slice_mut()?);
    Ok(weights)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(train, module)?)?;
    module.add_function(wrap_pyfunction!(class_scores, module)?)?;
    module.add_function(wrap_pyfunction!(primal_weights, module)?)
}
