//! Explicit weights. Planes stay sums of data rows, so none needs a vector of its own.

use super::plane::sum;
use super::{Entry, Plane, Space, padded};
use crate::linalg::four_dots;
use crate::simd::{Lanes, Simd, add_scaled, dot};
use crate::storage::{Matrix, Row};
use crate::{Buffer, Result, dispatch, ensure};
use std::ops::Range;

/// Where the weight of each feature under each id lies, after the direct ones. A sparse row finds
/// a feature's ids side by side, and a dense row an id's features.
struct Layout {
    rows: Matrix,
    ids: usize,
    start: usize,
    feature_step: usize,
    id_step: usize,
    ones: Option<Ones>,
}

/// Rows of zeros and ones, as the places of their ones' weights. They are a fraction of the size.
struct Ones {
    starts: Vec<usize>,
    places: Vec<u32>,
}

impl Ones {
    fn suit(rows: &Matrix) -> bool {
        let mut count = 0;
        let binary = rows.rows().all(|row| {
            let ones = row.values().iter().filter(|&&value| value == 1.0).count();
            count += ones;
            ones + row.values().iter().filter(|&&value| value == 0.0).count() == row.values().len()
        });
        binary && (rows.is_sparse() || 3 * count < rows.len() * rows.width())
    }

    fn new(rows: &Matrix, feature_step: usize) -> Self {
        let (mut starts, mut places, mut kept) = (vec![0], Vec::new(), Vec::new());
        for row in rows.rows() {
            let mut count = 0;
            kept.resize(row.values().len(), 0);
            row.for_each(|feature, value| {
                kept[count] = (feature * feature_step) as u32;
                count += usize::from(value != 0.0);
            });
            places.extend(&kept[..count]);
            starts.push(places.len());
        }
        Self { starts, places }
    }

    #[inline(always)]
    fn of(&self, row: usize) -> &[u32] {
        &self.places[self.starts[row]..self.starts[row + 1]]
    }
}

/// One number for each term that some planes share, so that a row is read once for all of them.
#[derive(Default)]
struct Shared {
    /// Rows from `first` by ids. Zero between calls, as `seen` is false.
    numbers: Vec<f64>,
    seen: Vec<bool>,
    first: usize,
    /// The distinct rows and ids lead this.
    used: Vec<(u32, u32)>,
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
        let binary = Ones::suit(&rows);
        let (feature_step, id_step) = match binary || rows.is_sparse() {
            true => (if ids > 4 { padded(ids) } else { ids }, 1),
            false => (1, padded(width)),
        };
        let size = start + (width * feature_step).max(ids * id_step);
        ensure!(size < u32::MAX as usize, "{size} weights are past the limit of {}", u32::MAX - 1);
        let ones = binary.then(|| Ones::new(&rows, feature_step));
        let cost = match &ones {
            Some(ones) => 0.5 * ones.places.len() as f64,
            None => rows.entries() as f64 * if rows.is_sparse() { 0.8 } else { 0.1 },
        };
        Ok(Self {
            term_cost: 4.0 + cost / rows.len().max(1) as f64,
            layout: Layout { rows, ids, start, feature_step, id_step, ones },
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
        plane.terms().iter().for_each(|term| layout.clear(scratch, (term.row, term.id)));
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
    fn score<S: Simd>(&self, weights: &[f64], (row, id): (u32, u32)) -> f64 {
        let weights = &weights[self.start + id as usize * self.id_step..];
        if let Some(ones) = &self.ones {
            return sum(ones.of(row as usize), |&place| weights[place as usize]);
        }
        match self.rows.row(row as usize) {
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
    fn add<S: Simd>(&self, weights: &mut [f64], (row, id): (u32, u32), factor: f64) {
        let weights = &mut weights[self.start + id as usize * self.id_step..];
        if let Some(ones) = &self.ones {
            return ones.of(row as usize).iter().for_each(|&at| weights[at as usize] += factor);
        }
        match self.rows.row(row as usize) {
            Row::Dense(values) => {
                add_scaled::<S, f64>(&mut weights[..values.len()], factor, values);
            }
            row => row.for_each(|at, value| weights[at * self.feature_step] += factor * value),
        }
    }

    fn clear(&self, weights: &mut [f64], (row, id): (u32, u32)) {
        let weights = &mut weights[self.start + id as usize * self.id_step..];
        if let Some(ones) = &self.ones {
            return ones.of(row as usize).iter().for_each(|&at| weights[at as usize] = 0.0);
        }
        match self.rows.row(row as usize) {
            Row::Dense(values) => weights[..values.len()].fill(0.0),
            row => row.for_each(|feature, _| weights[feature * self.feature_step] = 0.0),
        }
    }
}

impl Shared {
    /// Lists the distinct terms of the planes, and returns how many they are.
    #[inline(always)]
    fn open(&mut self, planes: &[Plane], ids: usize) -> usize {
        let (mut first, mut end, mut total) = (usize::MAX, 0, 0);
        for plane in planes {
            if let (Some(low), Some(high)) = (plane.terms().first(), plane.terms().last()) {
                (first, end) = (first.min(low.row as usize), end.max(high.row as usize + 1));
                total += plane.terms().len();
            }
        }
        let size = (end.saturating_sub(first) * ids).max(self.numbers.len());
        self.numbers.resize(size, 0.0);
        self.seen.resize(size, false);
        self.used.resize(total.max(self.used.len()), (0, 0));
        self.first = first;
        let mut count = 0;
        for plane in planes {
            for term in plane.terms() {
                let at = self.at((term.row, term.id), ids);
                self.used[count] = (term.row, term.id);
                count += usize::from(!std::mem::replace(&mut self.seen[at], true));
            }
        }
        count
    }

    #[inline(always)]
    fn at(&self, (row, id): (u32, u32), ids: usize) -> usize {
        (row as usize - self.first) * ids + id as usize
    }

    /// Takes the number of one of the distinct terms.
    #[inline(always)]
    fn close(&mut self, term: usize, ids: usize) -> f64 {
        let at = self.at(self.used[term], ids);
        self.seen[at] = false;
        std::mem::take(&mut self.numbers[at])
    }
}

dispatch! {
    fn score_planes<S>(
        layout: &Layout, weights: &[f64], shared: &mut Shared, planes: &[Plane], out: &mut [f64],
    ) {
        let (count, ids) = (shared.open(planes, layout.ids), layout.ids);
        for &term in &shared.used[..count] {
            let at = shared.at(term, ids);
            shared.numbers[at] = layout.score::<S>(weights, term);
        }
        for (plane, out) in planes.iter().zip(out) {
            let mut sum = plane.direct_dot(weights);
            for term in plane.terms() {
                sum += term.factor * shared.numbers[shared.at((term.row, term.id), ids)];
            }
            *out = sum;
        }
        for term in 0..count {
            shared.close(term, ids);
        }
    }
}

dispatch! {
    fn add_planes<S>(
        layout: &Layout, weights: &mut [f64], shared: &mut Shared, planes: &[Plane], steps: &[f64],
    ) {
        let (count, ids) = (shared.open(planes, layout.ids), layout.ids);
        for (plane, &step) in planes.iter().zip(steps).filter(|(_, step)| **step != 0.0) {
            plane.add_direct(step, weights);
            for term in plane.terms() {
                let at = shared.at((term.row, term.id), ids);
                shared.numbers[at] += step * term.factor;
            }
        }
        for term in 0..count {
            let factor = shared.close(term, ids);
            if factor != 0.0 {
                layout.add::<S>(weights, shared.used[term], factor);
            }
        }
    }
}

/// Writes the sums of 8 weights from each place.
#[inline(always)]
fn add_eights<S: Simd>(
    weights: &[f64],
    entries: impl Iterator<Item = (usize, f64)>,
    out: &mut [f64; 8],
) {
    let mut sums = [S::F64::zero(); 8];
    let (lanes, sums) = (S::F64::LANES, &mut sums[..8 / S::F64::LANES]);
    for (place, value) in entries {
        let eight = &weights[place..place + 8];
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum = S::F64::load(&eight[at * lanes..]).mul_add(S::F64::splat(value), *sum);
        }
    }
    for (at, sum) in sums.iter().enumerate() {
        sum.store(&mut out[at * lanes..]);
    }
}

dispatch! {
    fn score_rows<S>(layout: &Layout, weights: &[f64], rows: Range<usize>, out: &mut [f64]) {
        let (ids, stride) = (layout.ids, padded(layout.ids));
        for (row, out) in rows.zip(out.chunks_mut(stride)) {
            let mut done = 0;
            while done < ids {
                let weights_from = &weights[layout.start + done * layout.id_step..];
                let eight = out[done..].first_chunk_mut().filter(|_| layout.feature_step == stride);
                done += match (&layout.ones, layout.rows.row(row), eight) {
                    (Some(ones), _, Some(eight)) => {
                        let entries = ones.of(row).iter().map(|&place| (place as usize, 1.0));
                        add_eights::<S>(weights_from, entries, eight);
                        8
                    }
                    (None, Row::Sparse(features, values), Some(eight)) => {
                        let entries = features.iter().zip(values);
                        let entries = entries.map(|(&at, &value)| (at as usize * stride, value));
                        add_eights::<S>(weights_from, entries, eight);
                        8
                    }
                    (None, Row::Dense(values), _) if done + 4 <= ids => {
                        let of_id = |id| &weights_from[id * layout.id_step..][..values.len()];
                        let dots = four_dots::<S>([of_id(0), of_id(1), of_id(2), of_id(3)], values);
                        out[done..done + 4].copy_from_slice(&dots);
                        4
                    }
                    _ => {
                        out[done] = layout.score::<S>(weights, (row as u32, done as u32));
                        1
                    }
                };
            }
        }
    }
}
