//! The dual problem that every formulation is a setting of:
//!
//! maximise D(β) = targetᵀβ − ½βᵀKβ − epsilon·‖β‖₁ over lower ≤ β ≤ upper, each group's sum fixed.
//!
//! In the terms of LIBSVM (Chang and Lin, 2011), β is y·α and D is −f.

use crate::linalg::total_size;
use std::ops::Range;

#[derive(Clone)]
pub struct Problem {
    /// Each variable's row of the kernel source.
    pub rows: Vec<u32>,
    pub target: Vec<f64>,
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    pub epsilon: f64,
    pub groups: Groups,
    /// Of the first and any second group.
    pub sums: [f64; 2],
    /// What the box is proportional to, so that a solution can be carried to the next C.
    pub scale: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Groups {
    /// No sum is fixed.
    None,
    One,
    /// The variables before this position, and the rest.
    Two(usize),
}

impl Groups {
    /// One span if no sum is fixed.
    pub fn spans(self, len: usize) -> impl Iterator<Item = Range<usize>> + Clone {
        match self {
            Groups::Two(split) => [0..split, split..len].into_iter().take(2),
            _ => [0..len, 0..0].into_iter().take(1),
        }
    }

    pub fn of(self, variable: usize) -> usize {
        matches!(self, Groups::Two(split) if variable >= split).into()
    }
}

impl Problem {
    /// Moves `beta` into the box and onto the sums, changing few variables.
    pub fn make_feasible(&self, beta: &mut [f64]) {
        for ((beta, &lower), &upper) in beta.iter_mut().zip(&self.lower).zip(&self.upper) {
            *beta = if *beta > upper {
                upper
            } else if *beta > lower {
                *beta
            } else {
                lower
            };
        }
        if self.groups == Groups::None {
            return;
        }
        for (span, sum) in self.groups.spans(beta.len()).zip(self.sums) {
            let size = total_size(&beta[span.clone()]) + sum.abs();
            let rounding = 4.0 * f64::EPSILON * size;
            let mut missing = sum - beta[span.clone()].iter().sum::<f64>();
            // Free variables go first: they are the likeliest to be moved by the solver anyway.
            for only_free in [true, false] {
                for at in span.clone() {
                    if missing.abs() <= rounding {
                        break;
                    }
                    let (old, lower, upper) = (beta[at], self.lower[at], self.upper[at]);
                    if !only_free || (old != 0.0 && lower < old && old < upper) {
                        let bound = if missing > 0.0 { upper } else { lower };
                        let reaches = (bound - old).abs() <= missing.abs() + rounding;
                        beta[at] = if reaches { bound } else { old + missing };
                        missing -= beta[at] - old;
                    }
                }
            }
        }
    }
}
