//! What the tests of all sources share, and tests of the vector code that is built on sources.

use super::composed::{Combined, Form, Operator, Precomputed, WithDiagonals};
use super::*;
use crate::job::{Limits, unwatched};
use crate::simd::{Real, at_every_level};
use crate::storage::Matrix;
use crate::{Context, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

fn numbers(count: usize) -> Vec<u32> {
    (0..count as u32).collect()
}

pub fn values<T: Precision>(source: &dyn Source, context: Context) -> Vec<f64> {
    let (left, right) = source.shape();
    let columns = T::columns(source, &numbers(right), context).unwrap();
    let mut out = vec![T::ZERO; left * right];
    let mut rows: Vec<_> = out.chunks_mut(right).collect();
    fill_rows(&columns, &numbers(left), &mut rows, context).unwrap();
    out.iter().map(|value| value.wide()).collect()
}

#[track_caller]
pub fn assert_close(got: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(got.len(), expected.len());
    for (got, want) in got.iter().zip(expected) {
        assert!((got - want).abs() <= tolerance * want.abs().max(1.0), "{got} {want}");
    }
}

/// How often `work` gives its watcher a chance to stop it.
pub fn checkpoints<T>(work: impl FnOnce(Context) -> Result<T>) -> usize {
    let count = AtomicUsize::new(0);
    let watcher = |_| {
        count.fetch_add(1, Relaxed);
        Ok(())
    };
    Limits::default().run(&watcher, work).unwrap();
    count.into_inner()
}

/// The checkpoints within the one tile of a source of a few rows.
pub fn one_tile(source: &dyn Source) -> usize {
    let (left, right) = source.shape();
    let columns = unwatched(1, |context| source.exact(&numbers(right), context)).unwrap();
    let mut out = vec![0.0; left * PANEL];
    checkpoints(|context| columns.fill(&numbers(left), 0..right, &mut out, context))
}

/// Checks a source that is built on one row of values against a function of each.
fn check_each(build: impl Fn(Arc<dyn Source>) -> Arc<dyn Source>, scalar: impl Fn(f64) -> f64) {
    // Some lie in the range of the series for tanh.
    let row: Vec<f64> = (0..75).map(|at| (at as f64 / 37.0 - 1.0).powi(3)).collect();
    let expected: Vec<f64> = row.iter().map(|&value| scalar(value)).collect();
    let matrix = Matrix::dense(1, 75, row).unwrap();
    let source = build(Arc::new(Precomputed::new(matrix, numbers(75), false, 1.0).unwrap()));
    at_every_level(|| {
        unwatched(1, |context| {
            assert_close(&values::<f64>(&*source, context), &expected, 1e-14);
            assert_close(&values::<f32>(&*source, context), &expected, 2e-6);
        });
    });
}

#[test]
fn maps_match_scalar_code() {
    let mapped = |map| move |base| Arc::new(Mapped::new(base, map)) as _;
    check_each(mapped(Map::Exponential { gamma: 3.0 }), |x| (-3.0 * x).exp());
    let rooted = mapped(Map::RootExponential { gamma: 3.0 });
    check_each(rooted, |x| (-3.0 * x.max(0.0).sqrt()).exp());
    check_each(mapped(Map::Sigmoid { gamma: 2.0, offset: 0.0 }), |x| (2.0 * x).tanh());
    let polynomial = Map::Polynomial { gamma: 0.5, offset: 1.0, degree: 5 };
    check_each(mapped(polynomial), |x| (0.5 * x + 1.0).powi(5));
}

#[test]
fn sums_products_and_normalisations_match_scalar_code() {
    let twice = |base: Arc<dyn Source>, how| {
        Arc::new(Combined::new(vec![base.clone(), base], how).unwrap())
    };
    check_each(|base| twice(base, Operator::Sum(vec![2.0, 0.5])), |x| 2.5 * x);
    check_each(|base| twice(base, Operator::Product), |x| x * x);
    let with = |form| {
        move |base| Arc::new(WithDiagonals::new(base, form, vec![1.0], vec![4.0; 75]).unwrap()) as _
    };
    check_each(with(Form::Cosine), |x| x / 2.0);
    check_each(with(Form::Tanimoto), |x| x / (5.0 - x));
    check_each(with(Form::Dice), |x| 2.0 * x / 5.0);
    check_each(with(Form::SquaredDistance), |x| 5.0 - 2.0 * x);
}

#[test]
fn weighted_rows_match_scalar_code_in_whole_and_partial_panels() {
    fn check<T: Real>() {
        let values: Vec<T> = (0..3 * 192).map(|at| T::of(at as f64)).collect();
        for len in [1, 63, 64, 65, 128, 150] {
            let mut out = vec![1.0; len];
            add_rows(&mut out, &[(2, 0.5), (0, -2.0)], &values, 192);
            let scalar = |at| 1.0 + 0.5 * (384 + at) as f64 - 2.0 * at as f64;
            assert_eq!(out, (0..len).map(scalar).collect::<Vec<_>>());
        }
    }
    at_every_level(check::<f32>);
    at_every_level(check::<f64>);
}
