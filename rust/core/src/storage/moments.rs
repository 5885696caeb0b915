//! Weighted statistics of each column.

use super::{Matrix, Row};
use crate::{Context, Result, ensure};

/// Rows of weight zero take no part. A constant column has a variance of exactly zero.
pub struct Moments {
    pub mean: Vec<f64>,
    /// Of the population.
    pub variance: Vec<f64>,
    pub min: Vec<f64>,
    pub max: Vec<f64>,
}

impl Moments {
    pub fn of(matrix: &Matrix, weights: &[f64], context: Context) -> Result<Self> {
        ensure!(weights.len() == matrix.len(), "{} weights, {} rows", weights.len(), matrix.len());
        let total: f64 = weights.iter().sum();
        ensure!(total > 0.0, "there are no rows of positive weight");
        let width = matrix.width();
        let rows = || {
            let weighted = matrix.rows().zip(weights).filter(|(_, weight)| **weight > 0.0);
            weighted.map(|(row, weight)| (row, weight / total))
        };
        let mut mean = vec![0.0; width];
        let (mut min, mut max) = (vec![f64::INFINITY; width], vec![f64::NEG_INFINITY; width]);
        let (mut stored_rows, mut stored_share) = (vec![0; width], vec![0.0; width]);
        for (row, share) in rows() {
            context.check()?;
            match row {
                Row::Dense(values) => {
                    let columns = mean.iter_mut().zip(&mut min).zip(&mut max).zip(values);
                    for (((mean, min), max), &x) in columns {
                        *mean += share * x;
                        *min = if x < *min { x } else { *min };
                        *max = if x > *max { x } else { *max };
                    }
                }
                Row::Sparse(..) => row.for_each(|column, x| {
                    mean[column] += share * x;
                    min[column] = min[column].min(x);
                    max[column] = max[column].max(x);
                    stored_rows[column] += 1;
                    stored_share[column] += share;
                }),
            }
        }
        let mut variance = vec![0.0; width];
        let count = rows().count();
        for column in 0..width {
            let has_absent_zeros = matrix.is_sparse() && stored_rows[column] < count;
            if has_absent_zeros {
                (min[column], max[column]) = (min[column].min(0.0), max[column].max(0.0));
                variance[column] = (1.0 - stored_share[column]).max(0.0) * mean[column].powi(2);
            }
            if min[column] == max[column] {
                mean[column] = min[column];
            }
        }
        for (row, share) in rows() {
            context.check()?;
            match row {
                Row::Dense(values) => {
                    for ((variance, mean), x) in variance.iter_mut().zip(&mean).zip(values) {
                        *variance += share * (x - mean) * (x - mean);
                    }
                }
                Row::Sparse(..) => row.for_each(|column, x| {
                    variance[column] += share * (x - mean[column]).powi(2);
                }),
            }
        }
        Ok(Self { mean, variance, min, max })
    }
}
