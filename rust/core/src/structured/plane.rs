//! Constraints, and the forms that make them from a loss and a difference of joint features.

use std::any::Any;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Form {
    pub slack_rescaling: bool,
    pub squared: bool,
}

impl Form {
    /// Whether a violation is loss plus score, so that it splits over an output's parts.
    pub fn is_additive(self) -> bool {
        !self.slack_rescaling && !self.squared
    }

    /// The factor of the feature difference, and the margin that is asked for.
    fn factor_and_offset(self, loss: f64) -> (f64, f64) {
        let offset = if self.squared { loss.sqrt() } else { loss };
        (if self.slack_rescaling { offset } else { 1.0 }, offset)
    }

    /// The slack that an output needs if the truth's score leads its own by `lead`.
    pub fn violation(self, loss: f64, lead: f64) -> f64 {
        let (factor, offset) = self.factor_and_offset(loss);
        offset - factor * lead
    }
}

/// `factor` times a row of the data placed under `id`, or times a single weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub row: u32,
    pub id: u32,
    pub factor: f64,
}

impl Entry {
    const DIRECT: u32 = u32::MAX;

    pub fn term(row: usize, id: usize, factor: f64) -> Self {
        Self { row: row as u32, id: id as u32, factor }
    }

    pub fn direct(weight: usize, factor: f64) -> Self {
        Self { row: Self::DIRECT, id: weight as u32, factor }
    }

    pub fn is_direct(&self) -> bool {
        self.row == Self::DIRECT
    }

    pub fn times(self, factor: f64) -> Self {
        Self { factor: self.factor * factor, ..self }
    }

    pub fn place(&self) -> u64 {
        u64::from(self.row) << 32 | u64::from(self.id)
    }
}

/// The entries in order, those of one place summed and zeros left out.
pub fn merged(mut entries: Vec<Entry>) -> Vec<Entry> {
    if !entries.is_sorted_by(|a, b| a.place() < b.place()) {
        entries.sort_by_key(Entry::place);
        entries.dedup_by(|later, kept| {
            let same = later.place() == kept.place();
            kept.factor += if same { later.factor } else { 0.0 };
            same
        });
    }
    entries.retain(|entry| entry.factor != 0.0);
    entries
}

/// The constraint w·a ≥ `offset` − ξ. Clones share their storage.
#[derive(Clone)]
pub struct Plane {
    entries: Arc<[Entry]>,
    term_count: usize,
    pub offset: f64,
    origin: Arc<dyn Any + Send + Sync>,
}

impl Plane {
    /// `origin` is whatever its maker will want to know the plane by.
    pub fn new(entries: Vec<Entry>, offset: f64, origin: impl Any + Send + Sync) -> Self {
        let entries = merged(entries);
        let term_count = entries.partition_point(|entry| !entry.is_direct());
        Self { entries: entries.into(), term_count, offset, origin: Arc::new(origin) }
    }

    /// For an output with this loss, whose joint features are the truth's minus `difference`.
    pub fn of_output(
        form: Form,
        loss: f64,
        mut difference: Vec<Entry>,
        origin: impl Any + Send + Sync,
    ) -> Self {
        let (factor, offset) = form.factor_and_offset(loss);
        if factor != 1.0 {
            difference.iter_mut().for_each(|entry| entry.factor *= factor);
        }
        Self::new(difference, offset, origin)
    }

    /// ξ ≥ 0.
    pub(super) fn zero() -> Self {
        Self::new(Vec::new(), 0.0, ())
    }

    /// Terms by row and id, then direct entries by weight.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    #[inline(always)]
    pub fn terms(&self) -> &[Entry] {
        &self.entries[..self.term_count]
    }

    #[inline(always)]
    pub fn direct(&self) -> &[Entry] {
        &self.entries[self.term_count..]
    }

    pub fn origin<T: Any>(&self) -> Option<&T> {
        self.origin.downcast_ref()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.origin, &other.origin)
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.entries) + 4 * size_of::<Self>()
    }

    #[inline(always)]
    pub(super) fn direct_dot(&self, weights: &[f64]) -> f64 {
        let (fours, rest) = self.direct().as_chunks::<4>();
        let mut sums = [0.0; 4];
        for four in fours {
            for (sum, entry) in sums.iter_mut().zip(four) {
                *sum += entry.factor * weights[entry.id as usize];
            }
        }
        for entry in rest {
            sums[0] += entry.factor * weights[entry.id as usize];
        }
        (sums[0] + sums[1]) + (sums[2] + sums[3])
    }

    #[inline(always)]
    pub(super) fn add_direct(&self, step: f64, weights: &mut [f64]) {
        for entry in self.direct() {
            weights[entry.id as usize] += step * entry.factor;
        }
    }

    pub(super) fn clear_direct(&self, weights: &mut [f64]) {
        for entry in self.direct() {
            weights[entry.id as usize] = 0.0;
        }
    }
}
