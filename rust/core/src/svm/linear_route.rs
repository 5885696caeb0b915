//! The linear kernel on vectors, solved and scored through its weights instead of kernel values.

use super::formulation::{Examples, Formulation, Machine, Setting};
use super::problem::Groups;
use super::tightening::for_fitted_values;
use crate::kernel::{Finish, Term};
use crate::linear::{Design, Dual, Start, solve_dual};
use crate::storage::Matrix;
use crate::{Context, Result, Stop, ensure};

/// Held-out rows are scored in batches of about this many decisions.
const DECISIONS: usize = 1 << 23;

/// Each pass over the weights would otherwise outweigh one over very wide, sparse rows.
fn without_unused_columns(rows: Matrix, context: Context) -> Result<Matrix> {
    if rows.width() <= (4 * rows.entries()).max(1 << 16) || !rows.is_sparse() {
        return Ok(rows);
    }
    let (mut starts, mut entries, mut values) = (vec![0], Vec::new(), Vec::new());
    for row in rows.rows() {
        row.for_each(|column, _| entries.push((column, entries.len())));
        values.extend(row.values());
        starts.push(entries.len());
    }
    context.sort_by(&mut entries, Ord::cmp)?;
    let (mut columns, mut width) = (vec![0; entries.len()], 0);
    for shared in entries.chunk_by(|a, b| a.0 == b.0) {
        shared.iter().for_each(|entry| columns[entry.1] = width);
        width += 1;
    }
    Matrix::sparse(width.max(1) as usize, starts, columns, values)
}

/// A machine for each setting, each solved from the one before, until time runs out. `start` has a
/// coefficient for each example.
pub fn machines(
    vectors: &Matrix,
    formulation: Formulation,
    examples: &Examples,
    settings: &[Setting],
    start: Vec<f64>,
    context: Context,
) -> Result<Vec<Machine>> {
    let has_box_only = matches!(formulation, Formulation::Classes { .. } | Formulation::Regression);
    ensure!(has_box_only, "this formulation has no linear route");
    let rows = without_unused_columns(vectors.take(&examples.rows)?, context)?;
    let step = context.part(1.0 / settings.len() as f64);
    let (mut weights, mut duals, mut last_c) = (Vec::new(), start, settings[0].c);
    let mut machines = Vec::new();
    for &setting in settings {
        let problem = formulation.problem(examples, setting);
        let mut dual = Dual {
            target: &problem.target,
            lower: &problem.lower,
            upper: &problem.upper,
            epsilon: problem.epsilon,
            balanced: problem.groups == Groups::One,
            tolerance: setting.tolerance,
        };
        duals.iter_mut().for_each(|dual| *dual *= setting.c / last_c);
        let mut solved = solve_dual(&rows, dual, Start { weights: &weights, duals: &duals }, step)?;
        while setting.follows_scores && solved.convergence.stop == Stop::Converged {
            let rest = step.part(0.0);
            let fitted = Design::stored(rows.clone()).predict(&solved.weights, 1, rest)?;
            let wanted = for_fitted_values(fitted.into_iter());
            if solved.convergence.gap <= wanted {
                break;
            }
            let start = Start { weights: &solved.weights, duals: &solved.duals };
            let tighter = Dual { tolerance: 0.8 * wanted, ..dual };
            let mut later = solve_dual(&rows, tighter, start, rest)?;
            if later.convergence.gap >= solved.convergence.gap {
                break;
            }
            later.convergence.iterations += solved.convergence.iterations;
            // The tolerance that was asked for still holds where rounding ends this.
            if later.convergence.stop == Stop::Precision {
                later.convergence.stop = Stop::Converged;
                solved = later;
                break;
            }
            (solved, dual) = (later, tighter);
        }
        (weights, duals, last_c) = (solved.weights, solved.duals, setting.c);
        let terms = examples.rows.iter().copied().zip(duals.iter().copied());
        let terms = terms.filter(|term| term.1 != 0.0).collect();
        let (intercept, tolerance) = (weights[rows.width()], dual.tolerance);
        let convergence = solved.convergence;
        machines.push(Machine { terms, intercept, convergence, tolerance, left_out: Vec::new() });
        if convergence.stop == Stop::TimeLimit {
            break;
        }
    }
    Ok(machines)
}

/// `Combination::reduce`, at a cost of support plus test rows rather than their product.
pub fn reduce(
    vectors: &Matrix,
    outputs: &[Vec<Term>],
    test: &[u32],
    out: &mut [f64],
    finish: Finish,
    context: Context,
) -> Result<()> {
    let vectors = without_unused_columns(vectors.clone(), context)?;
    let (batch, per_row) = (DECISIONS.div_ceil(outputs.len()), out.len() / test.len());
    let context = context.part(1.0 / test.len().div_ceil(batch) as f64);
    for (number, (rows, out)) in test.chunks(batch).zip(out.chunks_mut(batch * per_row)).enumerate()
    {
        let design = Design::stored(vectors.take(rows)?);
        let columns = context.map(outputs.len(), |output, context| {
            let mut weights = vec![0.0; vectors.width() + 1];
            for &(row, factor) in &outputs[output] {
                vectors.row(row as usize).for_each(|column, x| weights[column] += factor * x);
            }
            design.predict(&weights, 1, context)
        })?;
        for (at, out) in out.chunks_mut(per_row).enumerate() {
            let mut decisions: Vec<f64> = columns.iter().map(|column| column[at]).collect();
            finish(number * batch + at, &mut decisions, out);
        }
    }
    Ok(())
}
