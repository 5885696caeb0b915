//! The seam between kernels and everything that uses them.

use super::Term;
use super::mapped::decay;
use crate::simd::Real;
use crate::{Context, Result};
use std::ops::Range;

/// Tiles start at a multiple of this many columns.
pub const PANEL: usize = 64;

pub type Prepared<'a, T> = Result<Columns<'a, T>>;

/// What the users of a source plan by.
#[derive(Clone, Copy)]
pub struct Profile {
    /// How many left and right rows there are.
    pub shape: (usize, usize),
    /// Roughly the nanoseconds that one value takes. It decides what is cached and threaded.
    pub cost: f64,
    /// Roughly the bytes of its own copies of the rows, with all of them prepared once.
    pub memory: usize,
    pub bounds: Bounds,
}

/// A kernel between two sets of rows, left and right, which are one set in training.
pub trait Source: Send + Sync {
    fn profile(&self) -> Profile;

    fn shape(&self) -> (usize, usize) {
        self.profile().shape
    }

    fn cost(&self) -> f64 {
        self.profile().cost
    }

    /// [`Self::cost`] for an f64 value.
    fn exact_cost(&self) -> f64 {
        2.0 * self.cost()
    }

    fn bounds(&self) -> Bounds {
        self.profile().bounds
    }

    /// If the values are stored, each row's place there. They are quickest to read in that order.
    fn layout(&self) -> Option<&[u32]> {
        None
    }

    /// Prepares the given right rows, which may repeat, for f64 values.
    fn exact(&self, right: &[u32], context: Context) -> Prepared<'_, f64>;

    /// The same for f32 values within [`Source::bounds`]. By default the exact ones are rounded.
    fn fast(&self, right: &[u32], context: Context) -> Prepared<'_, f32> {
        Ok(self.exact(right, context)?.rounded())
    }
}

/// Right rows that are ready to be compared with any left rows. Threads fill different tiles at once.
pub struct Columns<'a, T> {
    tile_shape: (usize, usize),
    pub(super) fill: Box<Fill<'a, T>>,
    /// If given, the values are 2^(scale · what `fill` writes). A sum takes that power on its way.
    pub(super) scale: Option<f64>,
    pub(super) shortcut: Option<Shortcut<'a, T>>,
}

/// A way to weighted sums that writes no tile, and gives the same bits.
pub(super) enum Shortcut<'a, T> {
    /// Given a scale, adds the terms' rows to a stretch of sums that starts at the given column.
    Fused(Box<Fused<'a>>),
    /// A stored matrix, with each row's place in it, and the places of runs of the columns.
    InPlace { values: &'a [T], stride: usize, places: &'a [u32], runs: Vec<Run> },
}

pub(super) type Fused<'a> =
    dyn Fn(f64, &[Term], usize, &mut [f64], Context) -> Result<()> + Send + Sync + 'a;

/// Neighbouring columns, and the place of the first.
pub(super) type Run = (Range<usize>, usize);

/// The parts of `runs` within `span`.
pub(super) fn runs_in(runs: &[Run], span: Range<usize>) -> impl Iterator<Item = Run> {
    let later = runs[runs.partition_point(|run| run.0.end <= span.start)..].iter();
    later.take_while(move |run| run.0.start < span.end).map(move |(run, place)| {
        let start = run.start.max(span.start);
        (start..run.end.min(span.end), place + start - run.start)
    })
}

type Fill<'a, T> = dyn Fn(&[u32], Range<usize>, &mut [T], Context) -> Result<()> + Send + Sync + 'a;

impl<'a, T: Real> Columns<'a, T> {
    /// `fill` does the work of [`Self::fill`] on an `out` of exactly the tile's size.
    pub(super) fn new(
        tile_shape: (usize, usize),
        fill: impl Fn(&[u32], Range<usize>, &mut [T], Context) -> Result<()> + Send + Sync + 'a,
    ) -> Self {
        Self { tile_shape, fill: Box::new(fill), scale: None, shortcut: None }
    }

    /// The left rows and the columns of a tile that is quick to fill. Callers pass no more than
    /// that. The columns are a multiple of [`PANEL`].
    pub fn tile_shape(&self) -> (usize, usize) {
        self.tile_shape
    }

    /// Writes the values between `left` and the prepared rows at `span`, row by row. A row of
    /// `out` has [`stride`] places; what is written past its last column is ignored. A tile that
    /// can take more than a few milliseconds has checkpoints of its own.
    pub fn fill(
        &self,
        left: &[u32],
        span: Range<usize>,
        out: &mut [T],
        context: Context,
    ) -> Result<()> {
        let tile = &mut out[..left.len() * stride(&span)];
        (self.fill)(left, span, tile, context)?;
        self.scale.into_iter().for_each(|scale| decay(scale, tile));
        Ok(())
    }
}

impl<'a> Columns<'a, f64> {
    pub(super) fn rounded(self) -> Columns<'a, f32> {
        Columns::new(self.tile_shape, move |left, columns, out, context| {
            let mut exact = vec![0.0; out.len()];
            self.fill(left, columns, &mut exact, context)?;
            out.iter_mut().zip(exact).for_each(|(out, value)| *out = flushed(value as f32));
            Ok(())
        })
    }
}

/// The distance between the rows of a tile.
pub fn stride(columns: &Range<usize>) -> usize {
    columns.len().next_multiple_of(PANEL)
}

/// The size of a source's values, and the error of its f32 ones: at most
/// `absolute + root * sqrt(|value|) + relative * |value|`.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// No value is larger in magnitude. For a definite kernel, the largest diagonal entry will do.
    pub largest: f64,
    pub absolute: f64,
    pub root: f64,
    pub relative: f64,
}

impl Bounds {
    /// For f32 values that are the exact ones, rounded.
    pub fn rounded(largest: f64) -> Self {
        Self { largest, absolute: 0.0, root: 0.0, relative: f32::ROUNDING }
    }

    /// For f32 values whose error does not depend on their size.
    pub fn absolute(largest: f64, absolute: f64) -> Self {
        Self { largest, absolute, root: 0.0, relative: 0.0 }
    }

    /// The largest error of any f32 value; infinite if the values are out of f32's reach.
    pub fn error(&self) -> f64 {
        if !(1e-20..1e20).contains(&self.largest) {
            return f64::INFINITY;
        }
        self.absolute + self.root * self.largest.sqrt() + self.relative * self.largest
    }

    /// Whether f32 values keep enough digits to be worth a try.
    pub fn suits_f32(&self) -> bool {
        self.error() < 1e-3 * self.largest
    }
}

/// Implements [`Source::exact`] and [`Source::fast`] by the source's own method `columns`.
macro_rules! in_either_precision {
    () => {
        fn exact(&self, right: &[u32], context: Context) -> Prepared<'_, f64> {
            self.columns(right, context)
        }

        fn fast(&self, right: &[u32], context: Context) -> Prepared<'_, f32> {
            self.columns(right, context)
        }
    };
}
pub(super) use in_either_precision;

/// f32 or f64, as the way to ask a source for its fast or its exact values.
pub trait Precision: Real {
    fn columns<'a>(source: &'a dyn Source, right: &[u32], context: Context) -> Prepared<'a, Self>;
}

impl Precision for f32 {
    fn columns<'a>(source: &'a dyn Source, right: &[u32], context: Context) -> Prepared<'a, f32> {
        source.fast(right, context)
    }
}

impl Precision for f64 {
    fn columns<'a>(source: &'a dyn Source, right: &[u32], context: Context) -> Prepared<'a, f64> {
        source.exact(right, context)
    }
}

/// Denormals would slow every later product.
#[inline(always)]
pub(super) fn flushed<T: Real>(value: T) -> T {
    let tiny = T::of(if T::IS_F64 { 0.0 } else { 1e-30 });
    if value < tiny && value > -tiny { T::ZERO } else { value }
}
