//! Weighted sums of a Gaussian or Laplacian kernel on few features: distance, exponential and sum
//! without leaving the registers. The bits are those of tiles, a map and `add_rows`.

use super::Measure;
use super::direct::accumulated;
use crate::dispatch;
use crate::kernel::PANEL;
use crate::simd::{Lanes, Simd, exp2_each};

/// Some left rows, one after another, and their factors.
pub type Left<'a> = (&'a [f32], &'a [f64]);

/// `ROWS` rows against `VECTORS` registers of a panel's columns, from `first` on: `COUNT` in all.
#[inline(always)]
fn add_group<S: Simd, const ROWS: usize, const VECTORS: usize, const COUNT: usize>(
    (measure, scale): (Measure, S::F32),
    (rows, factors): Left,
    (panel, first): (&[[f32; PANEL]], usize),
    sums: &mut [[S::F64; 2]; VECTORS],
) {
    let (lanes, mut totals) = (S::F32::LANES, [[S::F32::zero(); VECTORS]; ROWS]);
    let mut own = [rows; ROWS];
    for (at, row) in own.iter_mut().enumerate() {
        *row = &rows[at * panel.len()..][..panel.len()];
    }
    for (feature, line) in panel.iter().enumerate() {
        for k in 0..VECTORS {
            let right = S::F32::load(&line[first + k * lanes..]);
            for (totals, row) in totals.iter_mut().zip(own) {
                totals[k] = accumulated(measure, Lanes::splat(row[feature]), right, totals[k]);
            }
        }
    }
    let mut powers = [scale; COUNT];
    for (power, &total) in powers.iter_mut().zip(totals.as_flattened()) {
        *power = total * scale;
    }
    for (values, &factor) in exp2_each(powers).chunks(VECTORS).zip(&factors[..ROWS]) {
        for (sums, &values) in sums.iter_mut().zip(values) {
            for (sum, half) in sums.iter_mut().zip(S::halves(values)) {
                *sum = half.mul_add(Lanes::splat(factor), *sum);
            }
        }
    }
}

#[inline(always)]
fn add_panel<S: Simd, const ROWS: usize, const VECTORS: usize, const COUNT: usize>(
    how: (Measure, S::F32),
    (rows, factors): Left,
    panel: &[[f32; PANEL]],
    out: &mut [f64; PANEL],
) {
    let (lanes, width) = (S::F64::LANES, panel.len());
    for (part, out) in out.chunks_exact_mut(2 * lanes * VECTORS).enumerate() {
        let (panel, mut sums) = ((panel, part * out.len()), [[S::F64::zero(); 2]; VECTORS]);
        for (k, sum) in sums.as_flattened_mut().iter_mut().enumerate() {
            *sum = Lanes::load(&out[k * lanes..]);
        }
        let whole = factors.len() / ROWS * ROWS;
        for at in (0..whole).step_by(ROWS) {
            let left = (&rows[at * width..], &factors[at..]);
            add_group::<S, ROWS, VECTORS, COUNT>(how, left, panel, &mut sums);
        }
        for at in whole..factors.len() {
            add_group::<S, 1, VECTORS, VECTORS>(
                how,
                (&rows[at * width..], &factors[at..]),
                panel,
                &mut sums,
            );
        }
        for (k, sum) in sums.as_flattened().iter().enumerate() {
            sum.store(&mut out[k * lanes..]);
        }
    }
}

#[inline(always)]
fn add_panels<S: Simd>(how: (Measure, S::F32), left: Left, panels: &[f32], out: &mut [f64]) {
    let panels = panels.as_chunks().0.chunks(left.0.len() / left.1.len());
    for (panel, out) in panels.zip(out.chunks_mut(PANEL)) {
        // Unless the compiler knows that there are features, it copies every total at each of them.
        assert!(!panel.is_empty());
        let mut padded = [0.0; PANEL];
        padded[..out.len()].copy_from_slice(out);
        match S::REGISTERS >= 32 {
            true => add_panel::<S, 4, 4, 16>(how, left, panel, &mut padded),
            false => add_panel::<S, 4, 2, 8>(how, left, panel, &mut padded),
        }
        out.copy_from_slice(&padded[..out.len()]);
    }
}

dispatch! {
    /// Adds Σ factor · 2^(`scale` · distance) to `out`, for each column of `panels`.
    pub fn add_decayed<S>(
        measure: Measure,
        scale: f64,
        left: Left,
        panels: &[f32],
        out: &mut [f64],
    ) {
        let scale = S::F32::of(scale);
        match measure {
            Measure::L1Distance => add_panels::<S>((Measure::L1Distance, scale), left, panels, out),
            _ => add_panels::<S>((Measure::SquaredDistance, scale), left, panels, out),
        }
    }
}
