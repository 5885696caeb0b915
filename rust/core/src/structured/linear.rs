//! Explicit weights. Planes stay sums of data rows, so none needs a vector of its own.

use super::{Entry, Plane, Space, padded};
use crate::simd::{Lanes, Simd, add_scaled, dot};
use crate::storage::{Matrix, Row};
use crate::{Buffer, Context, Result, dispatch, ensure};
use std::ops::Range;

/// Where the weight of each feature under each id lies, after the direct ones. A sparse row finds
/// a feature's ids side by side, and a dense row an id's features.
struct Layout {
    rows: Matrix,
    ids: usize,
    start: usize,
    feature_step: usize,
    id_step: usize,
}

/// One number for each term that some planes share, so that a row is read once for all of them.
#[derive(Default)]
struct Shared {
    numbers: Vec<f64>,
    used: Vec<(usize, Entry)>,
}

pub struct Linear {
    layout: Layout,
    weights: Buffer<f64>,
    /// Zero between calls.
    scratch: Buffer<f64>,
    shared: Shared,
    term_cost: f64,
}

impl Linear {
    /// `direct` weights, and one for each column of `rows` under each of `ids`.
    pub fn new(direct: usize, rows: Matrix, ids: usize) -> Result<Self> {
        let (width, start) = (rows.width(), padded(direct + 8));
        let (feature_step, id_step) = match rows.is_sparse() {
            true => (if ids > 4 { padded(ids) } else { ids }, 1),
            false => (1, padded(width)),
        };
        let size = start + (width * feature_step).max(ids * id_step);
        ensure!(size < u32::MAX as usize, "{size} weights are past the limit of {}", u32::MAX - 1);
        let per_row = rows.entries() as f64 / rows.len().max(1) as f64;
        Ok(Self {
            term_cost: 4.0 + per_row * if rows.is_sparse() { 0.8 } else { 0.06 },
            layout: Layout { rows, ids, start, feature_step, id_step },
            weights: Buffer::zeroed(size)?,
            scratch: Buffer::zeroed(size)?,
            shared: Shared::default(),
        })
    }

    /// The place, for direct entries, of a feature's weight under an id.
    pub fn place(&self, feature: usize, id: usize) -> usize {
        self.layout.start + feature * self.layout.feature_step + id * self.layout.id_step
    }

    /// Writes the features' weights, features by ids.
    pub fn write_feature_weights(&self, out: &mut [f64]) {
        for (feature, out) in out.chunks_mut(self.layout.ids.max(1)).enumerate() {
            for (id, out) in out.iter_mut().enumerate() {
                *out = self.weights[self.place(feature, id)];
            }
        }
    }
}

impl Space for Linear {
    fn direct(&self) -> &[f64] {
        &self.weights
    }

    fn row_scores(&self, rows: Range<usize>, out: &mut [f64]) {
        score_rows(&self.layout, &self.weights, rows, out);
    }

    fn values(&mut self, planes: &[Plane], out: &mut [f64]) -> Result<()> {
        score_planes(&self.layout, &self.weights, &mut self.shared, planes, out);
        Ok(())
    }

    fn products(&mut self, plane: &Plane, others: &[Plane], out: &mut [f64]) -> Result<()> {
        let (layout, scratch) = (&self.layout, &mut *self.scratch);
        add_planes(layout, scratch, &mut self.shared, std::slice::from_ref(plane), &[1.0]);
        score_planes(layout, scratch, &mut self.shared, others, out);
        plane.clear_direct(scratch);
        for term in plane.terms() {
            let weights = &mut scratch[layout.first(term)..];
            match layout.rows.row(term.row as usize) {
                Row::Dense(values) => weights[..values.len()].fill(0.0),
                row => row.for_each(|feature, _| weights[feature * layout.feature_step] = 0.0),
            }
        }
        Ok(())
    }

    fn add(&mut self, planes: &[Plane], steps: &[f64]) -> Result<()> {
        add_planes(&self.layout, &mut self.weights, &mut self.shared, planes, steps);
        Ok(())
    }

    fn sum(&mut self, parts: &mut dyn Iterator<Item = (&Plane, f64)>) -> Vec<Entry> {
        for (plane, factor) in parts {
            let planes = std::slice::from_ref(plane);
            add_planes(&self.layout, &mut self.scratch, &mut self.shared, planes, &[factor]);
        }
        let sums = self.scratch.iter_mut().enumerate().filter(|(_, sum)| **sum != 0.0);
        sums.map(|(place, sum)| Entry::direct(place, std::mem::take(sum))).collect()
    }

    fn term_cost(&self) -> f64 {
        self.term_cost
    }

    fn dimension(&self) -> Option<usize> {
        let Layout { rows, ids, start, .. } = &self.layout;
        Some(start + rows.width() * ids)
    }
}

impl Layout {
    #[inline(always)]
    fn first(&self, term: &Entry) -> usize {
        self.start + term.id as usize * self.id_step
    }

    #[inline(always)]
    fn score<S: Simd>(&self, weights: &[f64], term: &Entry) -> f64 {
        let weights = &weights[self.first(term)..];
        match self.rows.row(term.row as usize) {
            Row::Dense(values) => dot::<S, f64>(values, weights),
            Row::Sparse(features, values) => {
                let mut sum = 0.0;
                for (&feature, value) in features.iter().zip(values) {
                    sum += value * weights[feature as usize * self.feature_step];
                }
                sum
            }
        }
    }

    #[inline(always)]
    fn add<S: Simd>(&self, weights: &mut [f64], term: &Entry, factor: f64) {
        let weights = &mut weights[self.first(term)..];
        match self.rows.row(term.row as usize) {
            Row::Dense(values) => {
                add_scaled::<S, f64>(&mut weights[..values.len()], factor, values);
            }
            Row::Sparse(features, values) => {
                for (&feature, value) in features.iter().zip(values) {
                    weights[feature as usize * self.feature_step] += factor * value;
                }
            }
        }
    }
}

impl Shared {
    /// Makes room for the planes' terms, each NaN so far, and returns their first row.
    #[inline(always)]
    fn open(&mut self, planes: &[Plane], ids: usize) -> usize {
        let (mut first, mut end) = (usize::MAX, 0);
        for plane in planes {
            if let (Some(low), Some(high)) = (plane.terms().first(), plane.terms().last()) {
                (first, end) = (first.min(low.row as usize), end.max(high.row as usize + 1));
            }
        }
        let size = end.saturating_sub(first) * ids;
        if self.numbers.len() < size {
            self.numbers.resize(size, f64::NAN);
        }
        first
    }
}

dispatch! {
    fn score_planes<S>(
        layout: &Layout, weights: &[f64], shared: &mut Shared, planes: &[Plane], out: &mut [f64],
    ) {
        let first = shared.open(planes, layout.ids);
        for (plane, out) in planes.iter().zip(out) {
            let mut sum = plane.direct_dot(weights);
            for term in plane.terms() {
                let at = (term.row as usize - first) * layout.ids + term.id as usize;
                if shared.numbers[at].is_nan() {
                    shared.numbers[at] = layout.score::<S>(weights, term);
                    shared.used.push((at, *term));
                }
                sum += term.factor * shared.numbers[at];
            }
            *out = sum;
        }
        for (at, _) in shared.used.drain(..) {
            shared.numbers[at] = f64::NAN;
        }
    }
}

dispatch! {
    fn add_planes<S>(
        layout: &Layout, weights: &mut [f64], shared: &mut Shared, planes: &[Plane], steps: &[f64],
    ) {
        let first = shared.open(planes, layout.ids);
        for (plane, &step) in planes.iter().zip(steps) {
            if step == 0.0 {
                continue;
            }
            plane.add_direct(step, weights);
            for term in plane.terms() {
                let at = (term.row as usize - first) * layout.ids + term.id as usize;
                if shared.numbers[at].is_nan() {
                    shared.numbers[at] = 0.0;
                    shared.used.push((at, *term));
                }
                shared.numbers[at] += step * term.factor;
            }
        }
        for (at, term) in shared.used.drain(..) {
            let factor = std::mem::replace(&mut shared.numbers[at], f64::NAN);
            if factor != 0.0 {
                layout.add::<S>(weights, &term, factor);
            }
        }
    }
}

/// The inner products of a dense row with four vectors that lie `step` apart.
#[inline(always)]
fn four_dots<S: Simd>(values: &[f64], weights: &[f64], step: usize, out: &mut [f64]) {
    let (lanes, width) = (S::F64::LANES, values.len());
    let (a, b) = (&weights[..width], &weights[step..][..width]);
    let (c, d) = (&weights[2 * step..][..width], &weights[3 * step..][..width]);
    let mut sums = [S::F64::zero(); 4];
    let pairs = a.chunks_exact(lanes).zip(b.chunks_exact(lanes));
    let fours = pairs.zip(c.chunks_exact(lanes).zip(d.chunks_exact(lanes)));
    for (x, ((a, b), (c, d))) in values.chunks_exact(lanes).zip(fours) {
        let x = S::F64::load(x);
        for (sum, weights) in sums.iter_mut().zip([a, b, c, d]) {
            *sum = x.mul_add(S::F64::load(weights), *sum);
        }
    }
    for ((out, sum), weights) in out.iter_mut().zip(sums).zip([a, b, c, d]) {
        *out = sum.sum();
        for at in width - width % lanes..width {
            *out += values[at] * weights[at];
        }
    }
}

dispatch! {
    fn score_rows<S>(layout: &Layout, weights: &[f64], rows: Range<usize>, out: &mut [f64]) {
        let (ids, stride) = (layout.ids, padded(layout.ids));
        for (row, out) in rows.zip(out.chunks_exact_mut(stride)) {
            let mut done = 0;
            match layout.rows.row(row) {
                Row::Sparse(features, values) if layout.feature_step == stride => {
                    for (number, out) in out.chunks_exact_mut(S::F64::LANES).enumerate() {
                        let weights = &weights[layout.start + number * S::F64::LANES..];
                        let mut sum = S::F64::zero();
                        for (&feature, &value) in features.iter().zip(values) {
                            let part = S::F64::load(&weights[feature as usize * stride..]);
                            sum = part.mul_add(S::F64::splat(value), sum);
                        }
                        sum.store(out);
                    }
                    done = ids;
                }
                Row::Sparse(..) => {}
                Row::Dense(values) => {
                    for out in out[..ids].chunks_exact_mut(4) {
                        let weights = &weights[layout.start + done * layout.id_step..];
                        four_dots::<S>(values, weights, layout.id_step, out);
                        done += 4;
                    }
                }
            }
            for (id, out) in out[..ids].iter_mut().enumerate().skip(done) {
                *out = layout.score::<S>(weights, &Entry::term(row, id, 1.0));
            }
        }
    }
}

dispatch! {
    fn add_scores<S>(row: Row<'_>, weights: &[f64], out: &mut [f64]) {
        let ids = out.len();
        match row {
            Row::Dense(values) => {
                for (&value, weights) in values.iter().zip(weights.chunks_exact(ids)) {
                    add_scaled::<S, f64>(out, value, weights);
                }
            }
            Row::Sparse(features, values) => {
                for (&feature, &value) in features.iter().zip(values) {
                    add_scaled::<S, f64>(out, value, &weights[feature as usize * ids..]);
                }
            }
        }
    }
}

/// Adds to `out`, rows by ids, the scores under finished `weights`, features by ids.
pub fn row_scores(
    rows: &Matrix,
    weights: &[f64],
    ids: usize,
    out: &mut [f64],
    context: Context,
) -> Result<()> {
    const BATCH: usize = 256;
    let width = rows.width();
    ensure!(ids > 0 && weights.len() == width * ids, "the weights do not fit {width} features");
    let context = context.sized_for((rows.entries() * padded(ids)) as f64 / 4.0);
    context.for_each(out.chunks_mut(BATCH * ids).enumerate(), |(batch, out), context| {
        for (offset, out) in out.chunks_mut(ids).enumerate() {
            add_scores(rows.row(batch * BATCH + offset), weights, out);
        }
        context.advance(1.0);
        Ok(())
    })
}
