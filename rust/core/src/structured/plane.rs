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

    #[inline]
    pub fn term(row: usize, id: usize, factor: f64) -> Self {
        Self { row: row as u32, id: id as u32, factor }
    }

    #[inline]
    pub fn direct(weight: usize, factor: f64) -> Self {
        Self { row: Self::DIRECT, id: weight as u32, factor }
    }

    #[inline]
    pub fn is_direct(&self) -> bool {
        self.row == Self::DIRECT
    }

    #[inline]
    pub fn times(self, factor: f64) -> Self {
        Self { factor: self.factor * factor, ..self }
    }

    #[inline]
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
    /// In place of `entries`, at half the size, if they are many, direct and exact in f32.
    narrow: Option<Arc<[(u32, f32)]>>,
    pub offset: f64,
    origin: Arc<dyn Any + Send + Sync>,
}

impl Plane {
    /// `origin` is whatever its maker will want to know the plane by.
    pub fn new(entries: Vec<Entry>, offset: f64, origin: impl Any + Send + Sync) -> Self {
        let (mut entries, origin) = (merged(entries), Arc::new(origin));
        let term_count = entries.partition_point(|entry| !entry.is_direct());
        let exact = |entry: &Entry| f64::from(entry.factor as f32) == entry.factor;
        let narrow = (term_count == 0 && entries.len() > 16 && entries.iter().all(exact))
            .then(|| entries.drain(..).map(|entry| (entry.id, entry.factor as f32)).collect());
        Self { entries: entries.into(), term_count, narrow, offset, origin }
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
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let narrow = self.narrow().iter().map(|&(at, it)| Entry::direct(at as usize, it.into()));
        self.entries.iter().copied().chain(narrow)
    }

    #[inline(always)]
    pub fn terms(&self) -> &[Entry] {
        &self.entries[..self.term_count]
    }

    #[inline(always)]
    fn wide(&self) -> &[Entry] {
        &self.entries[self.term_count..]
    }

    #[inline(always)]
    fn narrow(&self) -> &[(u32, f32)] {
        self.narrow.as_deref().unwrap_or(&[])
    }

    #[inline(always)]
    pub fn direct_count(&self) -> usize {
        self.wide().len() + self.narrow().len()
    }

    pub fn origin<T: Any>(&self) -> Option<&T> {
        self.origin.downcast_ref()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.origin, &other.origin)
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.entries) + size_of_val(self.narrow()) + 4 * size_of::<Self>()
    }

    #[inline(always)]
    pub(super) fn direct_dot(&self, weights: &[f64]) -> f64 {
        match &self.narrow {
            Some(narrow) => sum(narrow, |&(at, factor)| f64::from(factor) * weights[at as usize]),
            None => sum(self.wide(), |entry| entry.factor * weights[entry.id as usize]),
        }
    }

    #[inline(always)]
    pub(super) fn add_direct(&self, step: f64, weights: &mut [f64]) {
        for entry in self.wide() {
            weights[entry.id as usize] += step * entry.factor;
        }
        for &(at, factor) in self.narrow() {
            weights[at as usize] += step * f64::from(factor);
        }
    }

    pub(super) fn clear_direct(&self, weights: &mut [f64]) {
        self.wide().iter().for_each(|entry| weights[entry.id as usize] = 0.0);
        self.narrow().iter().for_each(|&(at, _)| weights[at as usize] = 0.0);
    }
}

#[inline(always)]
pub(super) fn sum<T>(items: &[T], value: impl Fn(&T) -> f64) -> f64 {
    let (twos, odd) = items.as_chunks::<2>();
    let mut sums = [odd.first().map_or(0.0, &value), 0.0];
    for [a, b] in twos {
        sums = [sums[0] + value(a), sums[1] + value(b)];
    }
    sums[0] + sums[1]
}
