//! A scan of rows that are rounded to 16-bit integers, which multiply twice as fast as f32. Their
//! products bound each squared distance on both sides, and f64 ranks the few rows that remain.
//!
//! Rounding moves a row by at most r, so the rounded rows' distance D is within r + r′ of the true
//! d. For any δ > 0 it follows that D² − E ≤ (1 + δ) d² and d² ≤ (1 + δ) (D² + E), where
//! E = 2 (1 + 1/δ) (r² + r′²) has one term for each row.

use super::shortlist::Shortlist;
use super::{Poll, Search, longest_list, overflow, write_row};
use crate::job::Pace;
use crate::kernel::{Measure, PANEL, between_dense};
use crate::linalg::{Moments, unit_for};
use crate::memory::filled;
use crate::simd::{Lanes, Pair, Real, dot, pair_cost, pair_products};
use crate::storage::{AnyMatrix, Matrix};
use crate::{Buffer, Context, Result, dispatch};

const DELTA: f64 = 1.0 / 256.0;
/// A rounded row's length, at which no value leaves 16 bits and no product 32.
const LENGTH: f64 = 32_000.0;
/// The squared lengths that f32 can work with. A shorter row counts as zeros, and a longer one as
/// near to all others.
const REACH: std::ops::Range<f64> = 1e-30..1e30;
/// The queries whose products with one panel are held at once.
const GROUP: usize = 24;

/// Roughly the nanoseconds for one query and one training row.
pub fn cost(width: usize) -> f64 {
    0.04 + pair_cost() * width.div_ceil(2) as f64
}

/// What a rounded row is multiplied by, its squared length, and its part of E.
struct Rounded {
    step: f32,
    square: f64,
    error: f64,
}

/// Rows are moved to `centre` and multiplied by `unit`, which brings them within f32's reach.
struct Grid {
    centre: Vec<f64>,
    unit: f64,
}

dispatch! {
    /// `values` has an even length, and is overwritten.
    fn round<S>(grid: &Grid, values: &mut [f64], out: &mut [Pair]) -> Rounded {
        // Adding this leaves the nearest integer in the low bits.
        const SHIFT: f64 = 1.5 / f64::EPSILON;
        values.iter_mut().zip(&grid.centre).for_each(|(x, centre)| *x = (*x - centre) * grid.unit);
        let square = dot::<S, f64>(values, values);
        if !REACH.contains(&square) {
            out.fill([0; 2]);
            let error = if square < REACH.start { 1e4 * REACH.start } else { f64::INFINITY };
            return Rounded { step: 0.0, square: 0.0, error };
        }
        let inverse = LENGTH / square.sqrt();
        for (x, out) in values.iter_mut().zip(out.as_flattened_mut()) {
            let shifted = *x * inverse + SHIFT;
            (*x, *out) = (shifted - SHIFT, shifted.to_bits() as i16);
        }
        let step = 1.0 / inverse;
        let moved = values.len() as f64 * step * step / 4.0;
        // The last term covers the roundings of the f32 arithmetic.
        let error = 2.0 * (1.0 + 1.0 / DELTA) * moved + 32.0 * f32::ROUNDING * square;
        Rounded { step: step as f32, square: dot::<S, f64>(values, values) * step * step, error }
    }
}

/// What a panel keeps of its rows besides their integers.
#[derive(Clone, Copy)]
struct Terms {
    steps: [f32; PANEL],
    /// The squared length less the error.
    offsets: [f32; PANEL],
    errors: [f32; PANEL],
}

pub struct Quantised {
    matrix: AnyMatrix,
    grid: Grid,
    /// For each panel and each pair of features, the values of the panel's rows.
    lines: Buffer<Pair>,
    terms: Vec<Terms>,
}

impl Quantised {
    /// `sample` has some of the rows.
    pub fn new(matrix: &AnyMatrix, sample: &Matrix, context: Context) -> Result<Self> {
        let Moments { mean, deviation, .. } =
            Moments::of(sample, &vec![1.0; sample.len()], context)?;
        let spread = deviation.into_iter().fold(0.0, f64::max);
        let grid =
            Grid { centre: mean, unit: if spread > 1e-150 { unit_for(spread) } else { 1.0 } };
        let (pairs, panels) = (matrix.width().div_ceil(2), matrix.len().div_ceil(PANEL));
        let mut lines = Buffer::zeroed((panels * PANEL).saturating_mul(pairs))?;
        let empty = Terms { steps: [0.0; PANEL], offsets: [0.0; PANEL], errors: [0.0; PANEL] };
        let mut terms = filled(empty, panels, "KNN's rounded rows")?;
        let context = context.sized_for(lines.len() as f64);
        let work = lines.chunks_mut(PANEL * pairs).zip(&mut terms).enumerate();
        context.for_each(work, |(number, (lines, terms)), context| {
            let (mut values, mut own) = (vec![0.0; 2 * pairs], vec![[0; 2]; pairs]);
            let (lines, mut pace) = (lines.as_chunks_mut::<PANEL>().0, context.pace());
            for (at, row) in (number * PANEL..matrix.len()).take(PANEL).enumerate() {
                write_row(matrix, row, &mut values);
                let Rounded { step, square, error } = round(&grid, &mut values, &mut own);
                lines.iter_mut().zip(&own).for_each(|(line, &pair)| line[at] = pair);
                (terms.steps[at], terms.errors[at]) = (step, error as f32);
                terms.offsets[at] = (square - error) as f32;
                pace.count(pairs)?;
            }
            Ok(())
        })?;
        Ok(Self { matrix: matrix.clone(), grid, lines, terms })
    }
}

dispatch! {
    /// For each query, its step and bar: replaces its products by the bits of the rows' parts of
    /// D² − E, and sets a bit for each that is not above the bar. Tells whether it set any.
    fn screen<S>(
        products: &mut [[i32; PANEL]],
        terms: &Terms,
        queries: &[(f32, f32)],
        within: &mut [u64],
    ) -> bool {
        let (lanes, mut any) = (S::F32::LANES, 0);
        for ((products, &(step, bar)), within) in products.iter_mut().zip(queries).zip(within) {
            let (mut parts, mut above) = ([0.0; PANEL], 0);
            for at in 0..PANEL {
                parts[at] = products[at] as f32;
            }
            for at in (0..PANEL).step_by(lanes) {
                let scaled = S::F32::load(&parts[at..]) * S::F32::load(&terms.steps[at..]);
                let part = scaled.mul_add(S::F32::splat(-2.0 * step), S::F32::load(&terms.offsets[at..]));
                part.store(bytemuck::cast_slice_mut(&mut products[at..]));
                above |= u64::from(part.greater_bits(S::F32::splat(bar))) << at;
            }
            *within = !above;
            any |= *within;
        }
        any != 0
    }
}

/// One query's search. Bounds and `limit` are in the grid's units.
struct Query {
    number: u32,
    rounded: Rounded,
    /// The rows with the lowest upper bounds.
    bounds: Shortlist,
    limit: f64,
    /// Rows that await their exact distance, each with its part of D² − E.
    pending: Vec<(f32, u32)>,
    exact: Shortlist,
    exact_limit: f64,
}

impl Query {
    /// What a row's part of D² − E must not pass.
    fn bar(&self) -> f32 {
        ((1.0 + DELTA) * self.limit - self.rounded.square + self.rounded.error) as f32
    }
}

impl Quantised {
    /// Ranks the pending rows that may still count.
    fn rank(
        &self,
        query: &mut Query,
        points: &AnyMatrix,
        poll: Poll,
        k: f64,
        pace: &mut Pace,
    ) -> Result<()> {
        let (width, bar) = (self.matrix.width(), query.bar());
        let mut both = vec![0.0; 2 * width];
        let (point, values) = both.split_at_mut(width);
        write_row(points, query.number as usize, point);
        for (_, row) in query.pending.drain(..).filter(|entry| entry.0 <= bar) {
            write_row(&self.matrix, row as usize, values);
            let rank = between_dense(Measure::SquaredDistance, values, point);
            if rank <= query.exact_limit
                && let Some(new) = poll.candidate(query.number, row, rank)
            {
                if !rank.is_finite() {
                    return Err(overflow());
                }
                query.exact.offer(new, k, &mut query.exact_limit, pace)?;
            }
            pace.count(width)?;
        }
        query.limit = query.limit.min(query.exact_limit * self.grid.unit * self.grid.unit);
        Ok(())
    }
}

/// Rounded rows, and queries of their width.
impl Search for (&Quantised, &AnyMatrix) {
    fn shape(&self) -> (usize, usize) {
        (self.0.matrix.len(), self.1.len())
    }

    fn cost(&self) -> f64 {
        1000.0 + self.0.matrix.len() as f64 * cost(self.1.width())
    }

    fn batch(&self) -> (usize, usize) {
        (6, 6 * ((1 << 16) / self.1.width().max(1)).clamp(1, 32))
    }

    fn shortlists(
        &self,
        poll: Poll,
        numbers: &[u32],
        k: f64,
        context: Context,
    ) -> Result<Vec<Shortlist>> {
        let (&(own, points), mut pace) = (self, context.pace());
        let (pairs, longest) = (points.width().div_ceil(2), 2 * longest_list(k).min(1 << 16));
        let mut integers = filled([0; 2], numbers.len() * pairs, "KNN's rounded rows")?;
        let (mut values, mut queries) = (vec![0.0; 2 * pairs], Vec::new());
        for (&number, out) in numbers.iter().zip(integers.chunks_mut(pairs)) {
            write_row(points, number as usize, &mut values);
            let (rounded, pending) = (round(&own.grid, &mut values, out), Vec::with_capacity(64));
            let ((bounds, exact), limit) = (<_>::default(), f64::INFINITY);
            queries.push(Query {
                number,
                rounded,
                bounds,
                limit,
                pending,
                exact,
                exact_limit: limit,
            });
        }
        let mut bars: Vec<_> = queries.iter().map(|it| (it.rounded.step, it.bar())).collect();
        let (mut products, mut within) = (Buffer::<i32>::zeroed(GROUP * PANEL)?, [0; GROUP]);
        let products = products.as_chunks_mut::<PANEL>().0;
        let panels = own.lines.as_chunks::<PANEL>().0.chunks(pairs).zip(&own.terms);
        for (first, (panel, terms)) in (0..).step_by(PANEL).zip(panels) {
            let real = u64::MAX >> PANEL.saturating_sub(own.matrix.len() - first);
            let groups = queries.chunks_mut(GROUP).zip(bars.chunks_mut(GROUP));
            for ((queries, bars), integers) in groups.zip(integers.chunks(GROUP * pairs)) {
                let products = &mut products[..queries.len()];
                pair_products(integers, panel, products);
                pace.count(integers.len())?;
                if !screen(products, terms, bars, &mut within) {
                    continue;
                }
                for (((query, (_, bar)), parts), within) in
                    queries.iter_mut().zip(bars).zip(&*products).zip(within)
                {
                    let mut within = within & real;
                    while within != 0 {
                        let at = within.trailing_zeros() as usize;
                        within &= within - 1;
                        let (part, row) = (f32::from_bits(parts[at] as u32), (first + at) as u32);
                        if part > *bar {
                            continue;
                        }
                        query.pending.push((part, row));
                        let Rounded { square, error, .. } = query.rounded;
                        let most = part.wide() + 2.0 * terms.errors[at].wide() + square + error;
                        if (1.0 + DELTA) * most < query.limit
                            && let Some(new) =
                                poll.candidate(query.number, row, (1.0 + DELTA) * most)
                        {
                            query.bounds.offer(new, k, &mut query.limit, &mut pace)?;
                        }
                        if query.pending.len() > longest {
                            own.rank(query, points, poll, k, &mut pace)?;
                        }
                        *bar = query.bar();
                    }
                }
            }
        }
        let finished = |mut query: Query| {
            own.rank(&mut query, points, poll, k, &mut pace)?;
            query.exact.finish(k, &mut pace).map(|()| query.exact)
        };
        queries.into_iter().map(finished).collect()
    }
}
