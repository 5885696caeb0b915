//! The loop over blocks of rows.

use super::decide::{Decision, softmax, write_codes};
use super::machines::{Growing, Machines, Plan, Room};
use super::weights::TILE_ROWS;
use crate::linalg::pieces;
use crate::simd::transpose;
use crate::storage::{Block, Input, Scratch};
use crate::{Context, Result, dispatch, ensure};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A column is read in runs this long, which the processor fetches ahead.
const COLUMN_ROWS: usize = 2048;

/// Column j becomes `(x[sources[j]] − shift[j]) · factors[j] + offsets[j]`.
pub struct Columnwise {
    pub width: usize,
    /// None for all columns in order.
    pub sources: Option<Vec<u32>>,
    pub shift: Vec<f64>,
    pub factors: Vec<f64>,
    pub offsets: Vec<f64>,
}

dispatch! {
    fn map_columns<S>(map: &Columnwise, values: &[f64], out: &mut [f64]) {
        for (values, out) in values.chunks(map.width).zip(out.chunks_mut(map.shift.len())) {
            match &map.sources {
                Some(sources) => out.iter_mut().zip(sources).for_each(|(out, &at)| *out = values[at as usize]),
                None => out.copy_from_slice(values),
            }
            for (((x, shift), factor), offset) in out.iter_mut().zip(&map.shift).zip(&map.factors).zip(&map.offsets) {
                *x = (*x - shift) * factor + offset;
            }
        }
    }
}

/// Each stage takes what the one before gives.
pub struct Pipeline {
    columnwise: Option<Columnwise>,
    stages: Vec<Arc<Machines>>,
    decision: Decision,
}

/// Where a prediction is written. Whatever is empty is not computed.
#[derive(Default)]
pub struct Answer<'a> {
    pub codes: &'a mut [i64],
    /// The scores, and then the probabilities.
    pub columns: Vec<&'a mut [f64]>,
}

impl<'a> Answer<'a> {
    fn split_off(&mut self, count: usize) -> Self {
        let front = |column: &mut &'a mut [f64]| column.split_off_mut(..count).unwrap_or_default();
        let codes = self.codes.split_off_mut(..count).unwrap_or_default();
        Self { codes, columns: self.columns.iter_mut().map(front).collect() }
    }
}

#[derive(Default)]
struct Worker {
    scratch: Scratch,
    room: Room,
    /// What a stage takes and what it gives, row by row.
    values: [Growing; 2],
    /// The scores, class by class.
    scores: Growing,
}

dispatch! {
    fn by_class<S>(scores: &[f64], classes: usize, out: &mut [f64], height: usize) {
        match classes {
            1 => out[..scores.len()].copy_from_slice(scores),
            _ => transpose::<S, f64>((scores, classes), (scores.len() / classes, classes), (out, height)),
        }
    }
}

impl Pipeline {
    pub fn new(
        columnwise: Option<Columnwise>,
        stages: Vec<Arc<Machines>>,
        decision: Decision,
    ) -> Result<Self> {
        let Some(last) = stages.last() else {
            return Err(crate::Error::Value("there is no stage".into()));
        };
        let mut fits = stages.windows(2).all(|pair| pair[0].outputs() == pair[1].width());
        if let Some(map) = &columnwise {
            let sources = map.sources.as_deref();
            let lengths = [
                map.shift.len(),
                map.factors.len(),
                map.offsets.len(),
                sources.map_or(map.width, <[u32]>::len),
            ];
            fits &= lengths == [stages[0].width(); 4] && stages[0].width() > 0;
            fits &= sources.unwrap_or_default().iter().all(|&at| (at as usize) < map.width);
        }
        let voters = decision.voters;
        fits &= voters == 0 || voters * (voters - 1) == 2 * last.outputs();
        ensure!(fits, "the stages of a prediction do not fit together");
        Ok(Self { columnwise, stages, decision })
    }

    fn last(&self) -> &Machines {
        &self.stages[self.stages.len() - 1]
    }

    fn reads_columns(&self, input: &dyn Input) -> bool {
        let is_one_sum =
            matches!(&self.stages[..], [only] if only.is_linear() && only.outputs() == 1);
        is_one_sum
            && self.columnwise.is_none()
            && self.decision.voters == 0
            && input.lies_in_columns()
    }

    /// How many scores and probabilities a row has.
    pub fn columns(&self) -> (usize, usize) {
        self.decision.columns(self.last().outputs())
    }

    /// Writes the answer for every row. False, with the answer unfinished, if some row's features or
    /// scores are not finite, or if sparse rows would have to be shifted.
    pub fn predict(&self, input: &dyn Input, mut answer: Answer, context: Context) -> Result<bool> {
        let ((count, width), (scores, probabilities)) = (input.shape(), self.columns());
        let wanted = self.columnwise.as_ref().map_or(self.stages[0].width(), |map| map.width);
        ensure!(width == wanted && width > 0, "expected {wanted} features, got {width}");
        ensure!(
            [0, count].contains(&answer.codes.len())
                && [0, scores, scores + probabilities].contains(&answer.columns.len())
                && answer.columns.iter().all(|column| column.len() == count),
            "the answer does not fit the rows"
        );
        if count == 0 {
            return Ok(true);
        }
        let entries = input.entries() / count + 1;
        let plans = self.stages.iter().enumerate().map(|(number, stage)| {
            let is_last = number + 1 == self.stages.len();
            stage.plan(count, if is_last { self.decision.voters } else { 0 }, context)
        });
        let plans = plans.collect::<Result<Vec<Plan>>>()?;
        let most =
            self.stages.iter().zip(&plans).map(|(stage, &plan)| stage.block_rows(plan, entries));
        let most = match self.reads_columns(input) {
            true => COLUMN_ROWS.min((1 << 24) / entries).max(TILE_ROWS),
            false => most.min().unwrap_or(TILE_ROWS),
        };
        let block = count.div_ceil(count.div_ceil(most)).next_multiple_of(TILE_ROWS);
        let work: f64 = self.stages.iter().map(|stage| stage.work(count, entries)).sum();
        let context = context.sized_for((work + (count * (scores + probabilities)) as f64) / 4.0);
        let (blocks, threads) = (count.div_ceil(block), context.threads());
        // With few blocks, the threads share each one's stripes.
        let is_striped = blocks < 4 * threads && self.last().stripes() >= threads.min(blocks + 1);
        let (workers, shares) =
            if is_striped || threads == 1 { (1, 1) } else { (threads, 8 * threads) };
        let shares = pieces(0..count, blocks.div_ceil(shares) * block);
        let shares = shares.map(|rows| (answer.split_off(rows.len()), rows));
        let is_whole = AtomicBool::new(true);
        context.for_each_on(workers, shares, |(mut answer, share), context| {
            let (mut worker, mut pace) = (Worker::default(), context.pace());
            for rows in pieces(share.clone(), block).take_while(|_| is_whole.load(Relaxed)) {
                let (first, len) = (rows.start - share.start, rows.len());
                match self.score(input, rows, &plans, &mut worker, context.part(0.0))? {
                    Some(scores) => self.write(scores, first..first + len, &mut answer),
                    None => is_whole.store(false, Relaxed),
                }
                context.advance(len as f64 / share.len() as f64);
                pace.count((work * len as f64 / count as f64) as usize / 16)?;
            }
            Ok(())
        })?;
        Ok(is_whole.into_inner())
    }

    /// A block's scores class by class, with room for its probabilities.
    fn score<'a>(
        &self,
        input: &dyn Input,
        rows: Range<usize>,
        plans: &[Plan],
        Worker { scratch, room, values, scores }: &'a mut Worker,
        context: Context,
    ) -> Result<Option<&'a mut [f64]>> {
        let (count, (classes, probabilities)) = (rows.len(), self.columns());
        let ([given, made], mut width) = (values, 0);
        for (number, (stage, &plan)) in self.stages.iter().zip(plans).enumerate() {
            let (is_last, taken) = (number + 1 == self.stages.len(), width);
            width = if is_last { classes } else { stage.outputs() };
            let out = made.take(count * width)?;
            let is_finite = if number > 0 {
                stage.write(
                    &Block::Dense(given.take(count * taken)?, taken),
                    plan,
                    room,
                    out,
                    context,
                )?
            } else if self.reads_columns(input) {
                stage.of_columns(input, rows.clone(), room, out)?
            } else if let (None, true, Some(values)) =
                (&self.columnwise, stage.is_linear(), input.in_f32(rows.clone()))
            {
                stage.of_dense(values, plan.voters, room, out, context)?
            } else {
                let block = input.read(rows.clone(), scratch);
                let Some(block) = self.mapped(block, given)? else { return Ok(None) };
                stage.write(&block, plan, room, out, context)?
            };
            if !is_finite {
                return Ok(None);
            }
            std::mem::swap(given, made);
        }
        let height = count.next_multiple_of(8);
        let scores = scores.take(classes.max(probabilities) * height)?;
        by_class(given.take(count * classes)?, classes, scores, height);
        Ok(Some(scores))
    }

    /// The block after the columnwise step, which sparse rows cannot take.
    fn mapped<'a>(
        &self,
        block: Option<Block<'a>>,
        room: &'a mut Growing,
    ) -> Result<Option<Block<'a>>> {
        let Some(map) = &self.columnwise else { return Ok(block) };
        let Some(Block::Dense(values, width)) = block else { return Ok(None) };
        let out = room.take(values.len() / width * map.shift.len())?;
        map_columns(map, values, out);
        Ok(Some(Block::Dense(out, map.shift.len())))
    }

    fn write(&self, scores: &mut [f64], rows: Range<usize>, answer: &mut Answer) {
        let ((classes, probabilities), height) = (self.columns(), rows.len().next_multiple_of(8));
        if let Some(codes) = answer.codes.get_mut(rows.clone()) {
            write_codes(self.decision, &scores[..classes * height], height, codes);
        }
        let copy = |columns: &mut [&mut [f64]], values: &[f64]| {
            for (column, values) in columns.iter_mut().zip(values.chunks(height)) {
                column[rows.clone()].copy_from_slice(&values[..rows.len()]);
            }
        };
        let Some((for_scores, for_probabilities)) = answer.columns.split_at_mut_checked(classes)
        else {
            return;
        };
        copy(for_scores, scores);
        if for_probabilities.is_empty() {
            return;
        }
        let scores = &mut scores[..probabilities * height];
        if classes == 1 {
            let (first, second) = scores.split_at_mut(height);
            second.fill(0.0);
            if !self.decision.first_is_positive {
                first.swap_with_slice(second);
            }
        }
        softmax(scores, height);
        copy(for_probabilities, scores);
    }
}
