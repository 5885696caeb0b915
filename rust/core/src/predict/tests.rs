use super::{Answer, Columnwise, Decision, Machines, Pipeline};
use crate::Random;
use crate::job::unwatched;
use crate::kernel::{Map, Measure};
use crate::simd::at_every_level;
use crate::storage::{AnyMatrix, Matrix};
use crate::svm::votes::pairs;
use std::sync::Arc;

fn drawn(random: &mut Random) -> f64 {
    random.below(2001) as f64 / 1000.0 - 1.0
}

/// Column j is stored with a chance of about `density` / (1 + j).
fn matrix(rows: usize, width: usize, density: Option<usize>, random: &mut Random) -> Matrix {
    let Some(density) = density else {
        let values: Vec<f64> = (0..rows * width).map(|_| drawn(random)).collect();
        return Matrix::dense(rows, width, values).unwrap();
    };
    let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
    for _ in 0..rows {
        for column in 0..width {
            if random.below(column + 1) < density {
                columns.push(column as u32);
                values.push(drawn(random));
            }
        }
        starts.push(values.len());
    }
    Matrix::sparse(width, starts, columns, values).unwrap()
}

/// One against one, where the last class has no support vector.
fn paired(rows: usize, classes: usize, random: &mut Random) -> Matrix {
    let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
    for own in (0..rows).map(|row| row * 7 % (classes - 1)) {
        for (pair, (earlier, later)) in (0..).zip(pairs(classes)) {
            if (own == earlier || own == later) && random.below(4) > 0 {
                columns.push(pair);
                values.push((drawn(random).abs() + 0.01) * if own == later { 1.0 } else { -1.0 });
            }
        }
        starts.push(values.len());
    }
    Matrix::sparse(pairs(classes).count(), starts, columns, values).unwrap()
}

fn rows_of(matrix: &Matrix) -> Vec<Vec<f64>> {
    let dense = |row: crate::storage::Row| {
        let mut values = vec![0.0; matrix.width()];
        row.write_dense(&mut values);
        values
    };
    matrix.rows().map(dense).collect()
}

fn sums(inputs: &[f64], coefficients: &Matrix) -> Vec<f64> {
    let mut sums: Vec<f64> = intercepts(coefficients);
    for (input, row) in inputs.iter().zip(coefficients.rows()) {
        row.for_each(|output, weight| sums[output] += input * weight);
    }
    sums
}

fn intercepts(coefficients: &Matrix) -> Vec<f64> {
    (0..coefficients.width()).map(|output| (output as f64).sin()).collect()
}

fn machines(coefficients: &Matrix) -> Machines {
    unwatched(1, |it| Machines::new(coefficients, intercepts(coefficients), it)).unwrap().unwrap()
}

/// Each row's class and columns.
fn answers(pipeline: &Pipeline, rows: &Matrix, threads: usize) -> Option<Vec<(i64, Vec<f64>)>> {
    let (count, (scores, probabilities)) = (rows.len(), pipeline.columns());
    let (mut codes, mut values) = (vec![0; count], vec![0.0; count * (scores + probabilities)]);
    let answer = Answer { codes: &mut codes, columns: values.chunks_mut(count).collect() };
    let input = AnyMatrix::from(rows.clone());
    let is_whole = unwatched(threads, |it| pipeline.predict(&input, answer, it)).unwrap();
    let row = |at: usize| (codes[at], values[at..].iter().copied().step_by(count).collect());
    is_whole.then(|| (0..count).map(row).collect())
}

fn assert_near(found: &[f64], wanted: &[f64], tolerance: f64) {
    assert_eq!(found.len(), wanted.len());
    for (found, wanted) in found.iter().zip(wanted) {
        assert!((found - wanted).abs() <= tolerance, "{found} is not {wanted}");
    }
}

fn gaussian(support: &Matrix, coefficients: &Matrix, voters: usize, error: f64) -> Pipeline {
    let formula = (Measure::SquaredDistance, Map::Exponential { gamma: 0.1 });
    let machines =
        machines(coefficients).on_kernel(formula, (&support.clone().into(), coefficients), error);
    let decision = Decision { voters, ..Decision::default() };
    Pipeline::new(None, vec![Arc::new(machines.unwrap().unwrap())], decision).unwrap()
}

fn gaussian_sums(row: &[f64], support: &[Vec<f64>], coefficients: &Matrix) -> Vec<f64> {
    let distance =
        |other: &Vec<f64>| row.iter().zip(other).map(|(a, b)| (a - b) * (a - b)).sum::<f64>();
    sums(&support.iter().map(|it| (-0.1 * distance(it)).exp()).collect::<Vec<_>>(), coefficients)
}

#[test]
fn linear_scores_and_probabilities_match_the_definition() {
    at_every_level(|| {
        let random = &mut Random::new(0);
        for outputs in [1, 3, 9, 20, 32, 45] {
            for (width, density) in [(5, None), (300, None), (40, Some(3))] {
                let (weights, rows) =
                    (matrix(width, outputs, None, random), matrix(15, width, density, random));
                let decision = Decision { has_probabilities: true, ..Decision::default() };
                let pipeline =
                    Pipeline::new(None, vec![Arc::new(machines(&weights))], decision).unwrap();
                for (row, (code, found)) in
                    rows_of(&rows).iter().zip(answers(&pipeline, &rows, 1).unwrap())
                {
                    let scores = sums(row, &weights);
                    let all = if outputs == 1 { vec![0.0, scores[0]] } else { scores.clone() };
                    let total: f64 = all.iter().map(|score| score.exp()).sum();
                    let shares = all.iter().map(|score| score.exp() / total);
                    assert_near(
                        &found,
                        &scores.into_iter().chain(shares).collect::<Vec<_>>(),
                        1e-12,
                    );
                    assert!(all.iter().all(|&score| score <= all[code as usize]));
                }
            }
        }
    });
}

#[test]
fn kernel_sums_match_the_definition_in_every_layout() {
    at_every_level(|| {
        let random = &mut Random::new(1);
        for (width, density, outputs) in
            [(3, None, 1), (40, None, 4), (30, Some(4), 1), (400, Some(2), 2)]
        {
            let (support, coefficients) =
                (matrix(600, width, density, random), matrix(600, outputs, None, random));
            let (pipeline, known) = (gaussian(&support, &coefficients, 0, 0.0), rows_of(&support));
            for rows in [matrix(7, width, None, random), support.take(&[0, 5, 599]).unwrap()] {
                for (row, (_, found)) in
                    rows_of(&rows).iter().zip(answers(&pipeline, &rows, 1).unwrap())
                {
                    assert_near(&found, &gaussian_sums(row, &known, &coefficients), 1e-11);
                }
            }
        }
    });
}

#[test]
fn pairs_decide_and_vote_as_each_would_alone() {
    at_every_level(|| {
        let random = &mut Random::new(2);
        for classes in [3, 6, 32, 33, 75] {
            let (support, rows) = (matrix(300, 4, None, random), matrix(8, 4, None, random));
            let (coefficients, known) = (paired(300, classes, random), rows_of(&support));
            let [decided, voted] = [0, classes].map(|voters| {
                answers(&gaussian(&support, &coefficients, voters, 0.0), &rows, 1).unwrap()
            });
            for (row, (decided, voted)) in rows_of(&rows).iter().zip(decided.iter().zip(voted)) {
                let (decisions, mut tallies) =
                    (gaussian_sums(row, &known, &coefficients), vec![(0.0, 0.0); classes]);
                assert_near(&decided.1, &decisions, 1e-12);
                for ((earlier, later), decision) in pairs(classes).zip(decisions) {
                    tallies[if decision > 0.0 { later } else { earlier }].0 += 1.0;
                    tallies[later].1 += decision;
                    tallies[earlier].1 -= decision;
                }
                let score = |&(votes, sum): &(f64, f64)| votes + sum / (3.0 * (sum.abs() + 1.0));
                assert_near(&voted.1, &tallies.iter().map(score).collect::<Vec<_>>(), 1e-11);
            }
        }
    });
}

#[test]
fn f32_is_used_only_within_the_error_and_threads_change_no_bit() {
    let random = &mut Random::new(3);
    let (support, rows) = (matrix(2000, 24, None, random), matrix(800, 24, None, random));
    for (coefficients, voters) in
        [(matrix(2000, 1, None, random), 0), (paired(2000, 40, random), 40)]
    {
        let [exact, loose, strict] = [0.0, 1e-3, 1e-9].map(|error| {
            let pipeline = gaussian(&support, &coefficients, voters, error);
            let found = answers(&pipeline, &rows, 1).unwrap();
            assert!(
                [2, 5].iter().all(|&threads| answers(&pipeline, &rows, threads).unwrap() == found)
            );
            found
        });
        assert!(loose != exact && strict == exact);
        if voters == 0 {
            loose
                .iter()
                .zip(&exact)
                .for_each(|(loose, exact)| assert_near(&loose.1, &exact.1, 1e-3));
        }
    }
}

#[test]
fn stages_follow_each_other_and_a_gap_is_left_to_the_caller() {
    let random = &mut Random::new(4);
    let (first, second) = (matrix(2, 11, None, random), matrix(11, 1, None, random));
    let (shift, factors, offsets) = (vec![1.0, 2.0], vec![3.0, 4.0], vec![5.0, 6.0]);
    let map = Columnwise { width: 3, sources: Some(vec![2, 0]), shift, factors, offsets };
    let stages = vec![Arc::new(machines(&first)), Arc::new(machines(&second))];
    let pipeline = Pipeline::new(Some(map), stages, Decision::default()).unwrap();
    let answer = |row: [f64; 3]| answers(&pipeline, &Matrix::dense(1, 3, row.to_vec()).unwrap(), 1);
    let wanted = sums(&sums(&[8.0, 2.0], &first), &second);
    assert_near(&answer([1.0, f64::NAN, 2.0]).unwrap()[0].1, &wanted, 1e-12);
    assert!(answer([f64::NAN, 1.0, 2.0]).is_none() && answer([1.0, 1.0, f64::INFINITY]).is_none());
}
