//! Whole fits against their optimality conditions, at sizes where threads share the passes.

use super::*;
use crate::job::unwatched;
use crate::storage::Matrix;
use crate::{Random, Stop};

/// Rows with about `entries` values each, in columns of very unequal frequency, and their classes.
fn drawn(rows: usize, width: usize, entries: usize) -> (Matrix, Vec<bool>) {
    let mut random = Random::new(5);
    let slopes: Vec<f64> = (0..width).map(|_| random.unit() - 0.5).collect();
    let (mut starts, mut columns, mut values, mut classes) = (vec![0], vec![], vec![], vec![]);
    for _ in 0..rows {
        let zipf = |_| (width as f64).powf(random.unit()) as u32;
        let mut own: Vec<u32> = if entries < width {
            (0..entries).map(zipf).collect()
        } else {
            (0..).take(width).collect()
        };
        own.sort_unstable();
        own.dedup();
        let mut score = 0.2 * random.unit();
        for column in own {
            values.push(random.unit() - 0.4);
            score += slopes[column as usize] * values[values.len() - 1];
            columns.push(column);
        }
        starts.push(columns.len());
        classes.push(score > 0.1);
    }
    let matrix = match entries < width {
        true => Matrix::sparse(width, starts, columns, values),
        false => Matrix::dense(rows, width, values),
    };
    (matrix.unwrap(), classes)
}

/// The most by which a weight's gradient misses its penalty's, by plain loops.
fn violation(matrix: &Matrix, classes: &[bool], settings: Settings, weights: &[f64]) -> f64 {
    let width = matrix.width();
    let mut pulls = vec![0.0; width + 1];
    for (row, &is_positive) in matrix.rows().zip(classes) {
        let (sign, mut score) = (if is_positive { 1.0 } else { -1.0 }, weights[width]);
        row.for_each(|column, x| score += weights[column] * x);
        let dual = match settings.loss {
            Loss::Logistic => sign / (1.0 + (sign * score).exp()),
            _ => sign * 2.0 * (1.0 - sign * score).max(0.0),
        };
        row.for_each(|column, x| pulls[column] += dual * x);
        pulls[width] += dual;
    }
    let miss = |at: usize| match settings.penalty {
        _ if at == width && settings.intercept == Intercept::Free => pulls[at].abs(),
        Penalty::L1 if weights[at] == 0.0 => pulls[at].abs() - 1.0,
        Penalty::L1 => (pulls[at] - weights[at].signum()).abs(),
        _ => (pulls[at] - weights[at]).abs(),
    };
    (0..=width).map(miss).fold(0.0, f64::max)
}

fn check(rows: usize, width: usize, entries: usize) {
    let (matrix, classes) = drawn(rows, width, entries);
    let (costs, tolerance) = (vec![1.0; rows], Tolerance { objective: 1e-11, scores: 1e-4 });
    for penalty in [Penalty::L2, Penalty::L1] {
        for (loss, intercept) in
            [(Loss::Squared, Intercept::Penalized), (Loss::Logistic, Intercept::Free)]
        {
            let settings =
                Settings { loss, epsilon: 0.0, penalty, intercept, tolerance, keeps_duals: false };
            let [alone, shared] = [1, 3].map(|threads| {
                let (design, targets) =
                    (Design::stored(matrix.clone()), Targets::Positives(&classes));
                unwatched(threads, |it| {
                    fit(&design, targets, &costs, settings, Start::default(), it)
                })
                .unwrap()
            });
            assert_eq!(alone.weights, shared.weights, "{penalty:?} {loss:?}");
            assert_eq!(alone.convergence[0].stop, Stop::Converged, "{penalty:?} {loss:?}");
            let violation = violation(&matrix, &classes, settings, &alone.weights);
            assert!(violation < 2e-3, "{penalty:?} {loss:?}: {violation}");
        }
    }
}

#[test]
fn tall_dense_fits_are_optimal_and_alike_on_any_threads() {
    check(9000, 11, 11);
}

#[test]
fn wide_sparse_fits_are_optimal_and_alike_on_any_threads() {
    check(4000, 3000, 60);
}
