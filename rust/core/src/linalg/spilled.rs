//! A Cholesky factor that is too large for the memory budget, and lies in a file. It is made a band
//! of rows at a time, and each band reads the earlier ones once.

use super::cholesky::{Cholesky, GROUP, Regularisation, STEP, factor_band, regularise};
use super::symmetric::{Symmetric, panel_start, split_into_panels};
use super::tiles::{SIDE, Slice, pieces};
use crate::memory::reserve;
use crate::{Buffer, Context, Result};
use bytemuck::{cast_slice, cast_slice_mut};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

/// The slices that are read or written between two checkpoints.
const TRANSFER: usize = 1 << 15;

impl Cholesky {
    /// The factor of a matrix whose panels `fill` writes for some rows, which start at a multiple
    /// of 192. It takes over the empty `file`, and serves only the methods that take a context.
    pub fn spilled(
        size: usize,
        file: File,
        regularisation: Regularisation,
        context: Context,
        fill: impl Fn(&mut [&mut [Slice]], Range<usize>, Context) -> Result<()>,
    ) -> Result<Option<Self>> {
        let (count, lower) = (size.div_ceil(SIDE), Symmetric { size, ..Symmetric::default() });
        let (reciprocals, file) = (vec![[0.0; SIDE]; count], Some(Mutex::new(file)));
        let mut factor = Self { lower, reciprocals, is_accurate: false, file };
        let room = (factor.panels_in_memory(context) * count * SIDE).min(panel_start(count));
        let (mut values, mut read) = (Buffer::<f64>::zeroed(room * SIDE)?, Vec::new());
        let (mut meter, quiet, mut band) = (context.meter(), context.part(0.0), 0..0);
        while band.end < count {
            let ends = pieces(band.end..count, STEP).map(|step| step.end);
            let fitting = ends.take_while(|&end| panel_start(end) - panel_start(band.end) <= room);
            band = band.end..fitting.last().unwrap_or(count);
            let slices =
                &mut values.as_chunks_mut().0[..panel_start(band.end) - panel_start(band.start)];
            if band.start > 0 {
                slices
                    .chunks_mut(TRANSFER)
                    .try_for_each(|it| quiet.check().map(|()| it.fill([0.0; SIDE])))?;
            }
            let rows = band.start * SIDE..size.min(band.end * SIDE);
            let mut panels = split_into_panels(slices, band.clone());
            fill(&mut panels, rows.clone(), quiet)?;
            let diagonal = regularise(&mut panels, rows, regularisation);
            for step in pieces(0..band.start, STEP).take_while(|_| !context.out_of_time()) {
                let factored = factor.panels(step.clone(), &mut read, quiet)?;
                quiet.for_each(panels.chunks_mut(GROUP), |panels, context| {
                    factor.forward_step(panels, 0, step.clone(), &factored, context)
                })?;
            }
            let reciprocals = &mut factor.reciprocals[band.clone()];
            if context.out_of_time()
                || !factor_band(&mut panels, &diagonal, reciprocals, regularisation, quiet)?
            {
                return Ok(None);
            }
            factor.transfer(band.start, slices, quiet, |file, part| {
                file.write_all(cast_slice(part))
            })?;
            meter.reach((band.end as f64 / count as f64).powi(3));
        }
        Ok(Some(factor))
    }

    /// How many panels of full width fit in the budget beside one step's that were read.
    pub(super) fn panels_in_memory(&self, context: Context) -> usize {
        let bytes = self.lower.panel_count().max(1) * SIDE * size_of::<Slice>();
        (context.memory() / bytes).saturating_sub(STEP).max(STEP)
    }

    /// Some panels, which are put into `read` if they lie in the file.
    pub(super) fn panels<'a>(
        &'a self,
        numbers: Range<usize>,
        read: &'a mut Vec<Slice>,
        context: Context,
    ) -> Result<Vec<&'a [Slice]>> {
        if self.file.is_none() {
            return Ok(numbers.map(|number| self.lower.panel(number)).collect());
        }
        let length = STEP * self.lower.panel_count() * SIDE;
        reserve(read, length - read.len(), "a part of a factor")?;
        read.resize(length, [0.0; SIDE]);
        let slices = &mut read[..panel_start(numbers.end) - panel_start(numbers.start)];
        self.transfer(numbers.start, slices, context, |file, it| {
            file.read_exact(cast_slice_mut(it))
        })?;
        Ok(split_into_panels(slices, numbers).into_iter().map(|panel| &*panel).collect())
    }

    /// Reads or writes the slices from some panel on.
    fn transfer(
        &self,
        panel: usize,
        slices: &mut [Slice],
        context: Context,
        how: impl Fn(&mut File, &mut [f64]) -> std::io::Result<()>,
    ) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start((panel_start(panel) * size_of::<Slice>()) as u64))?;
        for part in slices.chunks_mut(TRANSFER) {
            context.check()?;
            how(&mut file, part.as_flattened_mut())?;
        }
        Ok(())
    }
}
