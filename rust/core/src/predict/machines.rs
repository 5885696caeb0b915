//! Weighted sums of a row's features, or of its kernel values with support vectors.

use super::rounding::{Rounding, trusted_share};
use super::weights::{TILE_ROWS, Weights, add_dense, add_sparse};
use crate::kernel::{Bounds, Columns, Map, Measure, PANEL, Packed, Support, stride};
use crate::linalg::pieces;
use crate::memory::filled;
use crate::simd::Real;
use crate::storage::{AnyMatrix, Block, Input, Matrix, Scratch};
use crate::svm::pairs;
use crate::{Buffer, Context, Result, either, ensure};
use std::ops::Range;
use std::sync::OnceLock;

/// The inputs lie in at most this many stripes, whose sums are taken apart and then added in
/// order. So threads can share even one row, and change no bit.
const STRIPES: usize = 16;
/// The inputs whose weights stay in the cache while rows pass.
const SPAN: usize = 4 * PANEL;
const BLOCK_ROWS: usize = 16 * TILE_ROWS;
const BLOCK_VALUES: usize = 1 << 19;
/// Less work than this is done in f64 whatever error is allowed.
const QUICK_NANOSECONDS: f64 = 2e5;
/// Fewer rows than this take as long, since the support vectors must still be read.
const MEMORY_BOUND_ROWS: usize = 12;
/// Coefficients are made dense unless that leaves them this much emptier.
const MOST_PER_ENTRY: usize = 32;

pub struct Machines {
    weights: Weights,
    intercepts: Vec<f64>,
    /// The row of the coefficients that each input is.
    pub order: Vec<u32>,
    /// One against one, the inputs are grouped by class, and each has a weight against every class.
    /// Otherwise there is one group.
    groups: Vec<Range<usize>>,
    /// Each group's inputs within each stripe, which have sums of their own.
    slots: Vec<Range<usize>>,
    /// The slots of each stripe.
    stripes: Vec<Range<usize>>,
    kernel: Option<Kernel>,
}

struct Kernel {
    support: Support,
    /// What a sum may be off by.
    error: f64,
    rounding: Rounding,
    exact: OnceLock<Packed<f64>>,
    /// With the factor for its estimates; None if f32 will not do for this model.
    fast: OnceLock<Option<(Packed<f32>, f64)>>,
}

/// A worker's room, which serves block after block.
#[derive(Default)]
pub struct Room {
    /// Slots by rows by weights.
    partial: Vec<f64>,
    /// Stripes by rows.
    squares: Vec<f64>,
    across: Vec<f64>,
}

/// No lock is held meanwhile, so a stopped or forked call blocks nobody. A race does the work twice.
fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

/// Each row's class, if the columns can be the machines of pairs of classes: a row then serves only
/// its own class's pairs, with the sign of that class.
fn classes_of(
    coefficients: &Matrix,
    pairs: &[(u32, u32)],
    context: Context,
) -> Result<Option<Vec<u32>>> {
    let (mut classes, mut pace) = (Vec::new(), context.pace());
    for row in coefficients.rows() {
        let (mut own, mut agree) = (None, true);
        row.for_each(|pair, value| {
            let class = if value > 0.0 { pairs[pair].1 } else { pairs[pair].0 };
            agree &= value == 0.0 || *own.get_or_insert(class) == class;
        });
        if !agree {
            return Ok(None);
        }
        classes.push(own.unwrap_or(0));
        pace.count(row.values().len())?;
    }
    Ok(Some(classes))
}

impl Machines {
    /// From inputs by outputs. None if those are too sparse to be held dense.
    pub fn new(
        coefficients: &Matrix,
        intercepts: Vec<f64>,
        context: Context,
    ) -> Result<Option<Self>> {
        let (inputs, outputs) = (coefficients.len(), coefficients.width());
        ensure!(outputs > 0 && outputs == intercepts.len(), "each output needs one intercept");
        let count = (2 * outputs).isqrt() + 1;
        let (mut paired, mut classes) = (Vec::new(), None);
        if coefficients.is_sparse() && count > 2 && count * (count - 1) == 2 * outputs {
            paired = filled((0, 0), outputs, "the pairs of classes")?;
            paired
                .iter_mut()
                .zip(pairs(count))
                .for_each(|(out, it)| *out = (it.0 as u32, it.1 as u32));
            classes = classes_of(coefficients, &paired, context)?;
        }
        let (mut order, mut groups) = (Vec::new(), vec![0..inputs; 1]);
        if let Some(classes) = &classes {
            order = (0..inputs as u32).collect();
            order.sort_by_key(|&row| classes[row as usize]);
            let start =
                |class| order.partition_point(|&row| (classes[row as usize] as usize) < class);
            groups = (0..count).map(|class| start(class)..start(class + 1)).collect();
        } else if inputs * outputs > MOST_PER_ENTRY * coefficients.entries() + (1 << 20) {
            return Ok(None);
        }
        let mut weights = Weights::zeros(inputs, if classes.is_some() { count } else { outputs })?;
        let mut pace = context.pace();
        for input in 0..inputs {
            let row = coefficients.row(order.get(input).map_or(input, |&row| row as usize));
            row.for_each(|output, value| match classes {
                _ if value == 0.0 => {}
                Some(_) if value > 0.0 => weights.set(input, paired[output].0 as usize, value),
                Some(_) => weights.set(input, paired[output].1 as usize, value),
                None => weights.set(input, output, value),
            });
            pace.count(row.values().len())?;
        }
        let mut machines = Self {
            weights,
            intercepts,
            order,
            groups,
            slots: vec![],
            stripes: vec![],
            kernel: None,
        };
        machines.cut_stripes(inputs + 1);
        Ok(Some(machines))
    }

    /// These machines over the kernel values with `rows`, one for each of `coefficients`. None if
    /// the rows have no prepared form.
    pub fn on_kernel(
        mut self,
        (measure, map): (Measure, Map),
        (rows, coefficients): (&AnyMatrix, &Matrix),
        error: f64,
    ) -> Result<Option<Self>> {
        ensure!(rows.len() == self.weights.inputs, "each support vector needs its coefficients");
        let (mut rows, mut coefficients) = (rows.clone(), coefficients.clone());
        if !self.order.is_empty() {
            rows = either!(&rows, |rows| rows.take(&self.order)?.into());
            coefficients = coefficients.take(&self.order)?;
        }
        let Some(support) = Support::new(measure, map, rows) else { return Ok(None) };
        let largest = |values: &[f64]| values.iter().fold(0.0, |most: f64, x| most.max(x.abs()));
        let largest: Vec<f64> = coefficients.rows().map(|row| largest(row.values())).collect();
        let (rounding, exact, fast) = (Rounding::new(&largest), OnceLock::new(), OnceLock::new());
        self.kernel = Some(Kernel { support, error, rounding, exact, fast });
        self.cut_stripes(SPAN);
        Ok(Some(self))
    }

    fn cut_stripes(&mut self, least: usize) {
        let length = self.weights.inputs.div_ceil(STRIPES).max(1).next_multiple_of(least);
        (self.slots, self.stripes) = (Vec::new(), Vec::new());
        for group in &self.groups {
            for stripe in
                group.start / length..=group.end.saturating_sub(1).max(group.start) / length
            {
                let slot = group.start.max(stripe * length)..group.end.min((stripe + 1) * length);
                self.stripes.resize(stripe + 1, self.slots.len()..self.slots.len());
                self.stripes[stripe].end += 1;
                self.slots.push(slot);
            }
        }
    }

    /// The features that a row must have.
    pub fn width(&self) -> usize {
        self.kernel.as_ref().map_or(self.weights.inputs, |kernel| kernel.support.rows().width())
    }

    pub fn outputs(&self) -> usize {
        self.intercepts.len()
    }

    pub fn stripes(&self) -> usize {
        self.stripes.len()
    }

    /// From so many rows on, a kernel's source is quicker.
    pub fn most_rows(&self) -> usize {
        self.kernel.as_ref().map_or(usize::MAX, |kernel| kernel.support.most_rows)
    }

    /// The most rows that go through at once.
    pub fn block_rows(&self) -> usize {
        let per_row = (self.slots.len() * self.weights.stride).max(self.outputs());
        (BLOCK_VALUES / per_row / TILE_ROWS * TILE_ROWS).clamp(TILE_ROWS, BLOCK_ROWS)
    }

    /// Roughly the nanoseconds that so many rows take, of so many entries each.
    pub fn work(&self, rows: usize, entries: usize) -> f64 {
        let per_input = 0.05 + 0.025 * self.weights.stride as f64;
        let per_row = match &self.kernel {
            Some(kernel) => self.weights.inputs as f64 * (kernel.support.cost + per_input),
            None => entries as f64 * (0.1 + per_input),
        };
        rows.max(MEMORY_BOUND_ROWS) as f64 * per_row
    }

    /// Makes whatever is not yet made for a call with so many rows, and tells whether that is f32.
    pub fn prepare(&self, rows: usize, context: Context) -> Result<bool> {
        let Some(kernel) = &self.kernel else { return Ok(false) };
        let support = &kernel.support;
        let work = support.cost * (self.weights.inputs * rows.max(MEMORY_BOUND_ROWS)) as f64;
        let is_fast = kernel.error > 0.0
            && support.has_f32()
            && work > QUICK_NANOSECONDS
            && once(&kernel.fast, || self.calibrated(kernel, context))?.is_some();
        if !is_fast {
            once(&kernel.exact, || support.packed(context))?;
        }
        Ok(is_fast)
    }

    fn calibrated(&self, kernel: &Kernel, context: Context) -> Result<Option<(Packed<f32>, f64)>> {
        let (support, all) = (&kernel.support, self.weights.inputs);
        let count = all.min(self.block_rows()).min(8 * TILE_ROWS);
        let numbers: Vec<u32> = (0..count).map(|at| (at * all / count) as u32).collect();
        let sample: AnyMatrix = either!(support.rows(), |rows| rows.take(&numbers)?.into());
        let (mut scratch, mut room) = (Scratch::default(), Room::default());
        let Some(block) = sample.read(0..count, &mut scratch) else { return Ok(None) };
        let context = context.part(0.0).sized_for(self.work(count, 0));
        let (exact, fast) = (support.packed::<f64>(context)?, support.packed::<f32>(context)?);
        let is_done = self.kernel_sums(kernel, &exact, &block, &mut room, context)?.is_some();
        let exact_sums = room.partial.clone();
        let estimates = self.kernel_sums(kernel, &fast, &block, &mut room, context)?;
        let (true, Some(estimates)) = (is_done, estimates) else { return Ok(None) };
        let (mut rounded, mut right) = (vec![0.0; self.outputs()], vec![0.0; self.outputs()]);
        let mut other = Room { partial: exact_sums, ..Room::default() };
        let share = trusted_share(estimates.iter().enumerate().map(|(row, &estimate)| {
            self.write_row(&mut room, count, row, &mut rounded);
            self.write_row(&mut other, count, row, &mut right);
            let errors = rounded.iter().zip(&right).map(|(a, b)| (a - b).abs());
            (errors.fold(0.0, f64::max), estimate)
        }));
        if estimates.iter().all(|estimate| share * estimate <= kernel.error) {
            return Ok(Some((fast, share)));
        }
        kernel.exact.get_or_init(|| exact);
        Ok(None)
    }

    /// Leaves the block's sums in `room`, for [`Self::write_row`]. False if a row is not finite.
    pub fn sum(
        &self,
        block: &Block,
        is_fast: bool,
        room: &mut Room,
        context: Context,
    ) -> Result<bool> {
        let Some(kernel) = &self.kernel else {
            return self.linear_sums(block, room, context).map(|()| true);
        };
        if let (true, Some(Some((packed, share)))) = (is_fast, kernel.fast.get())
            && let Some(estimates) = self.kernel_sums(kernel, packed, block, room, context)?
            && estimates.iter().all(|estimate| share * estimate <= kernel.error)
        {
            return Ok(true);
        }
        let packed = once(&kernel.exact, || kernel.support.packed(context))?;
        Ok(self.kernel_sums(kernel, packed, block, room, context)?.is_some())
    }

    /// Calls `add` with each stripe's slots, their zeroed sums, and a zero for each row.
    fn by_stripe(
        &self,
        count: usize,
        room: &mut Room,
        context: Context,
        add: impl Fn(&[Range<usize>], &mut [f64], &mut [f64], Context) -> Result<()> + Sync,
    ) -> Result<()> {
        let size = count * self.weights.stride;
        if room.partial.len() < self.slots.len() * size {
            room.partial = filled(0.0, self.slots.len() * size, "the sums of a prediction")?;
        }
        room.squares.clear();
        room.squares.resize(self.stripes.len() * count, 0.0);
        let mut rest = &mut room.partial[..];
        let stripes =
            self.stripes.iter().zip(room.squares.chunks_mut(count)).map(|(slots, squares)| {
                let sums =
                    rest.split_off_mut(..slots.len() * size).expect("there is room for all slots");
                (&self.slots[slots.clone()], sums, squares)
            });
        let work = |(slots, sums, squares): (_, &mut [f64], _), context: Context| {
            sums.fill(0.0);
            add(slots, sums, squares, context)
        };
        match context.threads() {
            1 => stripes.into_iter().try_for_each(|stripe| work(stripe, context)),
            _ => context.for_each(stripes, work),
        }
    }

    fn linear_sums(&self, block: &Block, room: &mut Room, context: Context) -> Result<()> {
        let (weights, size) = (&self.weights, block.count() * self.weights.stride);
        let Block::Dense(values, width) = *block else {
            ensure!(self.groups.len() == 1, "kernel values must be dense");
            self.by_stripe(block.count(), room, context.with_threads(1), |_, _, _, _| Ok(()))?;
            if let Block::Sparse(rows) = block {
                add_sparse(weights, rows, &mut room.partial[..size]);
            }
            return Ok(());
        };
        let span = if weights.stride == 1 { width } else { SPAN };
        self.by_stripe(block.count(), room, context, |slots, sums, _, context| {
            let mut pace = context.pace();
            for (slot, sums) in slots.iter().zip(sums.chunks_mut(size)) {
                for inputs in pieces(slot.clone(), span) {
                    pace.count(inputs.len() * size / 64)?;
                    add_dense(weights, inputs.clone(), &values[inputs.start..], width, sums);
                }
            }
            Ok(())
        })
    }

    /// In f32, gives each row's estimate of its error. None if a row is out of the precision's reach.
    fn kernel_sums<T: Real>(
        &self,
        kernel: &Kernel,
        packed: &Packed<T>,
        block: &Block,
        room: &mut Room,
        context: Context,
    ) -> Result<Option<Vec<f64>>> {
        let Some((columns, bounds)) = kernel.support.against(packed, block) else {
            return Ok(None);
        };
        if !T::IS_F64 && !bounds.suits_f32() {
            return Ok(None);
        }
        let count = block.count();
        self.by_stripe(count, room, context, |slots, sums, squares, context| {
            self.add_stripe((kernel, &columns, bounds), slots, sums, squares, context)
        })?;
        let total = |row: usize| room.squares[row..].iter().step_by(count).sum();
        Ok(Some((0..count).map(|row| kernel.rounding.estimate(bounds, total(row))).collect()))
    }

    fn add_stripe<T: Real>(
        &self,
        (kernel, columns, bounds): (&Kernel, &Columns<T>, Bounds),
        slots: &[Range<usize>],
        sums: &mut [f64],
        squares: &mut [f64],
        context: Context,
    ) -> Result<()> {
        let (count, outputs) = (squares.len(), self.weights.stride);
        let (inputs, (height, width)) =
            (slots[0].start..slots[slots.len() - 1].end, columns.tile_shape());
        let mut tile = Buffer::<T>::zeroed(height.min(count) * width.min(stride(&inputs)))?;
        let (numbers, mut pace): (Vec<u32>, _) = ((0..count as u32).collect(), context.pace());
        for span in pieces(inputs, width) {
            let (step, first) =
                (stride(&span), slots.partition_point(|slot| slot.end <= span.start));
            for rows in pieces(0..count, height) {
                let tile = &mut tile[..rows.len() * step];
                columns.fill(&numbers[rows.clone()], span.clone(), tile, context)?;
                let slots = slots.iter().zip(sums.chunks_mut(count * outputs)).skip(first);
                for (slot, sums) in slots.take_while(|(slot, _)| slot.start < span.end) {
                    let inputs = slot.start.max(span.start)..slot.end.min(span.end);
                    let (values, sums) = (
                        &tile[inputs.start - span.start..],
                        &mut sums[rows.start * outputs..rows.end * outputs],
                    );
                    add_dense(&self.weights, inputs, values, step, sums);
                }
                if !T::IS_F64 {
                    let tile = bytemuck::cast_slice(tile);
                    kernel.rounding.add(bounds, tile, span.start, &mut squares[rows]);
                }
            }
            pace.count(
                count * span.len() * (1 + (kernel.support.cost as usize + outputs / 32)) / 16,
            )?;
        }
        Ok(())
    }

    /// Writes every output of a block of `count` rows, if there is just one output.
    pub fn write_column(&self, room: &Room, out: &mut [f64]) {
        let count = out.len();
        out.copy_from_slice(&room.partial[..count]);
        for sums in room.partial[..self.slots.len() * count].chunks(count).skip(1) {
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
        }
        out.iter_mut().for_each(|out| *out += self.intercepts[0]);
    }

    /// Writes the outputs of one of a block's `count` rows. It uses that row's sums up.
    pub fn write_row(&self, room: &mut Room, count: usize, row: usize, out: &mut [f64]) {
        let (stride, classes) = (self.weights.stride, self.groups.len());
        let place = |slot: usize| (slot * count + row) * stride;
        // Each group's slots are added up in its first.
        let (mut firsts, mut slot) = (Vec::new(), 0);
        for group in &self.groups {
            let first = slot;
            slot += 1;
            while self.slots[slot - 1].end < group.end {
                let (earlier, own) = room.partial.split_at_mut(place(slot));
                earlier[place(first)..][..stride]
                    .iter_mut()
                    .zip(own)
                    .for_each(|(sum, x)| *sum += *x);
                slot += 1;
            }
            if classes > 1 {
                firsts.push(place(first));
            }
        }
        if classes == 1 {
            let sums = room.partial[place(0)..].iter().zip(&self.intercepts);
            return out
                .iter_mut()
                .zip(sums)
                .for_each(|(out, (sum, intercept))| *out = sum + intercept);
        }
        // A pair's decision is its earlier class's sum against the later, and the later's against
        // the earlier. The second kind are gathered a cache line at a time.
        room.across.resize(16 * classes, 0.0);
        let mut pair = 0;
        for band in pieces(0..classes, 16) {
            for later in band.start + 1..classes {
                let sums = &room.partial[firsts[later]..][band.clone()];
                room.across[later..]
                    .chunks_mut(classes)
                    .zip(sums)
                    .for_each(|(out, &sum)| out[0] = sum);
            }
            for (earlier, across) in band.zip(room.across.chunks(classes)) {
                let (later, length) = (earlier + 1..classes, classes - earlier - 1);
                let sums =
                    room.partial[firsts[earlier]..][later.clone()].iter().zip(&across[later]);
                let outs = out[pair..][..length].iter_mut().zip(&self.intercepts[pair..]);
                outs.zip(sums).for_each(|((out, intercept), (a, b))| *out = a + b + intercept);
                pair += length;
            }
        }
    }
}
