//! The loop over blocks of rows.

use super::decide::{Decision, softmax, write_codes};
use super::machines::{Machines, Room};
use super::weights::TILE_ROWS;
use crate::linalg::pieces;
use crate::memory::filled;
use crate::storage::{Block, Input, Scratch, all_finite};
use crate::svm::class_scores;
use crate::{Context, Result, dispatch, ensure};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A block's features stay below this many, unless one tile of rows has more.
const BLOCK_ENTRIES: usize = 1 << 17;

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
    /// What the last stage gave, row by row.
    values: Vec<f64>,
    /// The scores, class by class.
    scores: Vec<f64>,
}

fn fit(values: &mut Vec<f64>, len: usize) -> Result<&mut [f64]> {
    if values.len() < len {
        *values = filled(0.0, len, "the scores of a prediction")?;
    }
    Ok(&mut values[..len])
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
        let fast = self.stages.iter().map(|stage| stage.prepare(count, context));
        let fast = fast.collect::<Result<Vec<bool>>>()?;
        let most = self.stages.iter().map(|stage| stage.block_rows());
        let most = most.fold((BLOCK_ENTRIES / entries).max(TILE_ROWS), usize::min);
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
                if self.score(input, rows, &fast, &mut worker, context.part(0.0))? {
                    self.write(&mut worker.scores, first..first + len, &mut answer);
                } else {
                    is_whole.store(false, Relaxed);
                }
                context.advance(len as f64 / share.len() as f64);
                pace.count((work * len as f64 / count as f64) as usize / 16)?;
            }
            Ok(())
        })?;
        Ok(is_whole.into_inner())
    }

    /// Leaves a block's scores in `worker`.
    fn score(
        &self,
        input: &dyn Input,
        rows: Range<usize>,
        fast: &[bool],
        Worker { scratch, room, values, scores }: &mut Worker,
        context: Context,
    ) -> Result<bool> {
        let count = rows.len();
        let Some(mut block) = input.read(rows, scratch) else { return Ok(false) };
        if let Some(map) = &self.columnwise {
            let Block::Dense(given, _) = block else { return Ok(false) };
            if map.sources.is_some() && !all_finite(given) {
                return Ok(false);
            }
            map_columns(map, given, fit(values, count * map.shift.len())?);
            block = Block::Dense(&values[..count * map.shift.len()], map.shift.len());
        }
        for (number, (stage, &is_fast)) in self.stages.iter().zip(fast).enumerate() {
            if !stage.sum(&block, is_fast, room, context)? {
                return Ok(false);
            }
            if number + 1 == self.stages.len() {
                break;
            }
            let outs = fit(values, count * stage.outputs())?.chunks_mut(stage.outputs());
            outs.enumerate().for_each(|(row, out)| stage.write_row(room, count, row, out));
            block = Block::Dense(&values[..count * stage.outputs()], stage.outputs());
        }
        let (last, (classes, probabilities)) = (self.last(), self.columns());
        let height = count.next_multiple_of(8);
        let scores = fit(scores, classes.max(probabilities) * height)?;
        if last.outputs() == 1 && classes == 1 {
            last.write_column(room, &mut scores[..count]);
            return Ok(all_finite(&scores[..count]));
        }
        let (outputs, votes) = fit(values, last.outputs() + classes)?.split_at_mut(last.outputs());
        for row in 0..count {
            last.write_row(room, count, row, outputs);
            if !all_finite(outputs) {
                return Ok(false);
            }
            let mut own = &*outputs;
            if self.decision.voters > 0 {
                class_scores(outputs, votes);
                own = votes;
            }
            scores[row..].chunks_mut(height).zip(own).for_each(|(out, &score)| out[0] = score);
        }
        Ok(true)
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
