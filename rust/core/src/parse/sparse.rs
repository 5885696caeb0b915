//! Reads a whole sparse file: blocks are read in turn, parsed in parallel and joined in order.

use super::blocks::Blocks;
use super::compression::Input;
use super::lines::{self, Extras, Fault, Rows, is_keyword, sort_row};
use crate::job::Pace;
use crate::linalg::pieces;
use crate::memory::{extend, require, reserve};
use crate::storage::{Dictionary, Matrix};
use crate::{Buffer, Context, Error, Result, ensure};
use bytemuck::Pod;
use std::sync::Mutex;

/// Joining is serial, so more threads would only hold more blocks.
const MOST_THREADS: usize = 16;
const BLOCKS_PER_THREAD: usize = 8;
/// The most memory that parsing takes for each byte of a long line.
const EXPANSION: usize = 6;
const WHAT: &str = "the file's rows";

pub enum Names {
    /// Column 0 is the feature of this number, 0 or 1.
    From(u32),
    /// In order of first appearance.
    Words(Dictionary),
}

/// What stands before each row's features.
pub enum Heads {
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    /// Each head and a line feed, and the line that each is on.
    Text(String, Vec<u64>),
}

pub struct SparseFile {
    pub matrix: Matrix,
    pub names: Names,
    pub heads: Heads,
    pub queries: Option<Vec<i64>>,
    pub extras: Extras,
}

pub struct SparseReader<'a> {
    /// Called a second time if the features turn out to be words.
    pub open: &'a (dyn Fn() -> Result<Input<'a>> + Sync),
    pub block_size: usize,
    /// The content's length, or a guess at it, for the progress and the first allocation.
    pub length: u64,
    pub first_line: u64,
    /// Give the heads as text even if they are numbers.
    pub text_heads: bool,
}

type Block = Result<std::result::Result<Rows, Box<Fault>>>;

impl SparseReader<'_> {
    pub fn read(&self, context: Context) -> Result<SparseFile> {
        let mut numbered = self.pass(false, context)?;
        let not_a_number = numbered.not_a_number.take();
        if not_a_number.is_none() && !numbered.has_only_keywords() {
            return numbered.finish(self.text_heads, context);
        }
        drop(numbered);
        match (self.pass(true, context)?, not_a_number) {
            (joined, Some(error)) if joined.is_meant_as_numbered() => Err(error),
            (joined, _) => joined.finish(self.text_heads, context),
        }
    }

    fn pass(&self, as_words: bool, context: Context) -> Result<Joined> {
        let context = context.with_threads(context.threads().min(MOST_THREADS));
        let mut blocks = Blocks::new((self.open)()?, self.block_size);
        let mut joined = Joined { line: self.first_line, starts: vec![0], ..Joined::default() };
        let mut meter = context.meter();
        let parse = |text: Result<Vec<u8>>, slot: &mut Option<Block>| {
            let spare = slot.take().and_then(|block| block.ok()?.ok()).unwrap_or_default();
            *slot = Some(text.and_then(|text| {
                require(EXPANSION * text.len(), "a long line")?;
                Ok(lines::parse(&text, as_words, spare))
            }));
        };
        // A small file never wakes a thread.
        let (mut parsed, mut fresh) = (vec![None, None], Vec::new());
        for slot in &mut parsed {
            context.check()?;
            parse(blocks.next(), slot);
        }
        if !blocks.ended {
            joined.reserve(&parsed, 1.25 * self.length as f64 / blocks.bytes_read as f64)?;
        }
        while !blocks.ended && joined.not_a_number.is_none() {
            // One task joins the last round's blocks while the others parse this round's.
            fresh.resize_with(context.threads() * BLOCKS_PER_THREAD, || None);
            let joining = Mutex::new((&mut joined, &mut parsed));
            let (count, mut slots) = (fresh.len() + 1, fresh.iter_mut());
            let tasks = (0..count).map(|task| match task {
                0 => None,
                _ => slots.next().map(|slot| (slot, blocks.next())),
            });
            context.part(0.0).for_each(tasks, |task, _| {
                if let Some((slot, text)) = task {
                    parse(text, slot);
                } else if let Ok((joined, parsed)) = joining.lock().as_deref_mut() {
                    joined.append(parsed, context)?;
                }
                Ok(())
            })?;
            std::mem::swap(&mut parsed, &mut fresh);
            meter.reach(0.99 * (blocks.bytes_read as f64 / self.length as f64).min(1.0));
        }
        joined.append(&mut parsed, context)?;
        Ok(joined)
    }
}

/// Whether a word is more likely a slip among numbered features: "-1", "2.5", or "1:0.52" from a
/// lost space.
fn is_bad_number(word: &[u8]) -> bool {
    !matches!(word, [b'e' | b'E', ..]) && word.iter().all(|it| b"0123456789+-.,;:eE".contains(it))
}

#[derive(Default)]
struct Joined {
    line: u64,
    /// All but the entries.
    rows: Rows,
    columns: Growing<u32>,
    values: Growing<f64>,
    starts: Vec<usize>,
    queries: Vec<i64>,
    words: Dictionary,
    /// The fault that ended the pass, in a line that is fine if features are words.
    not_a_number: Option<Error>,
}

/// A vector on huge pages, which are far quicker to fill than small ones.
struct Growing<T> {
    buffer: Buffer<T>,
    len: usize,
}

impl<T> Default for Growing<T> {
    fn default() -> Self {
        Self { buffer: Vec::new().into(), len: 0 }
    }
}

impl<T: Pod> Growing<T> {
    fn extend(&mut self, more: &[T], pace: &mut Pace) -> Result<()> {
        let end = self.len + more.len();
        if end > self.buffer.len() {
            let mut larger = Buffer::zeroed(end.max(2 * self.len))?;
            for span in pieces(0..self.len, 1 << 16) {
                pace.count(span.len())?;
                larger[span.clone()].copy_from_slice(&self.buffer[span]);
            }
            self.buffer = larger;
        }
        self.buffer[self.len..end].copy_from_slice(more);
        self.len = end;
        Ok(())
    }

    fn finish(mut self) -> Buffer<T> {
        self.buffer.truncate(self.len);
        self.buffer
    }
}

impl Joined {
    /// Whether `cost:` or `sid:` occurs and no numbered feature does, so that they are words.
    fn has_only_keywords(&self) -> bool {
        let Rows { extras, largest_feature, has_feature_zero, .. } = &self.rows;
        let has_keywords = !(extras.costs.is_empty() && extras.slack_ids.is_empty());
        has_keywords && *largest_feature == 0 && !has_feature_zero
    }

    fn is_meant_as_numbered(&self) -> bool {
        let mut features = self.words.keys().filter(|word| !is_keyword(word)).peekable();
        features.peek().is_some() && features.all(is_bad_number)
    }

    /// Makes room for `factor` times the entries of the first blocks.
    fn reserve(&mut self, blocks: &[Option<Block>], factor: f64) -> Result<()> {
        let sound = blocks.iter().flatten().flatten().flatten();
        let entries = sound.map(|rows| rows.values.len()).sum::<usize>() as f64 * factor;
        self.columns.buffer = Buffer::zeroed(entries as usize)?;
        self.values.buffer = Buffer::zeroed(entries as usize)?;
        Ok(())
    }

    fn append(&mut self, blocks: &mut [Option<Block>], context: Context) -> Result<()> {
        for slot in blocks {
            match slot.take().filter(|_| self.not_a_number.is_none()).transpose()? {
                None => {}
                Some(Ok(mut rows)) => {
                    self.append_rows(&mut rows, &mut context.pace())?;
                    *slot = Some(Ok(Ok(rows)));
                }
                Some(Err(fault)) => {
                    let text = format!("line {}: {}", self.line + fault.line, fault.text);
                    ensure!(fault.needs_words, "{text}");
                    self.not_a_number = Some(Error::Value(text));
                }
            }
        }
        Ok(())
    }

    fn append_rows(&mut self, rows: &mut Rows, pace: &mut Pace) -> Result<()> {
        let all = &mut self.rows;
        all.extras.append(&mut rows.extras, all.lines.len());
        reserve(&mut all.lines, rows.lines.len(), WHAT)?;
        for (&query, line) in rows.queries.iter().zip(&rows.lines) {
            ensure!(
                all.lines.is_empty() || query.is_some() != self.queries.is_empty(),
                "line {}: expected a qid on every line or on none",
                self.line + line
            );
            extend(&mut self.queries, query, WHAT)?;
            all.lines.push(self.line + line);
        }
        if !rows.words.is_empty() {
            let places = rows.words.iter().map(|word| self.words.insert(word.as_bytes(), pace));
            let places = places.collect::<Result<Vec<_>>>()?;
            rows.columns.iter_mut().for_each(|column| *column = places[*column as usize]);
        }
        self.line += rows.line_count;
        extend(&mut self.starts, rows.ends.iter().map(|end| self.values.len + end), WHAT)?;
        all.heads.push_str(&rows.heads);
        all.has_fractions |= rows.has_fractions;
        all.has_feature_zero |= rows.has_feature_zero;
        all.largest_feature = all.largest_feature.max(rows.largest_feature);
        extend(&mut all.numbers, rows.numbers.iter().copied(), WHAT)?;
        self.columns.extend(&rows.columns, pace)?;
        self.values.extend(&rows.values, pace)
    }

    fn finish(self, text_heads: bool, context: Context) -> Result<SparseFile> {
        let Self { rows, columns, values, starts, queries, words, .. } = self;
        let (mut columns, mut values, numbers) = (columns.finish(), values.finish(), rows.numbers);
        let heads = match (text_heads || numbers.len() < rows.lines.len(), rows.has_fractions) {
            (true, _) => Heads::Text(rows.heads, rows.lines),
            (_, true) => Heads::Floats(numbers),
            (_, false) => Heads::Integers(numbers.into_iter().map(|x| x as i64).collect()),
        };
        let (width, names) = if words.len() == 0 {
            let first = u32::from(!rows.has_feature_zero);
            columns.iter_mut().for_each(|column| *column -= first);
            ((rows.largest_feature + 1 - first) as usize, Names::From(first))
        } else {
            let (mut scratch, mut pace) = (Vec::new(), context.pace());
            for span in starts.windows(2).map(|ends| ends[0]..ends[1]) {
                pace.count(span.len())?;
                sort_row(&mut columns[span.clone()], &mut values[span], &mut scratch);
            }
            (words.len(), Names::Words(words))
        };
        let matrix = Matrix::sparse(width, starts, columns, values)?;
        let queries = (!queries.is_empty()).then_some(queries);
        Ok(SparseFile { matrix, names, heads, queries, extras: rows.extras })
    }
}
