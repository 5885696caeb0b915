//! Parses one block of lines: `[head] [qid:n] [sid:n] [cost:x] feature:value ... [# comment]`.

use super::blocks::LONGEST_LINE;
use std::collections::HashMap;

pub const LARGEST_FEATURE: u64 = (1 << 32) - 4;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// Starts a comment that holds what the rest of a row's line cannot.
const NOTE: &[u8] = b"#kernml ";

/// What only some files have, each with the number of its row.
#[derive(Default, PartialEq)]
pub struct Extras {
    pub costs: Vec<(usize, f64)>,
    pub slack_ids: Vec<(usize, i64)>,
    pub notes: Vec<(usize, String)>,
}

impl Extras {
    /// Adds those of rows that are numbered from `first_row` on.
    pub fn append(&mut self, later: &mut Self, first_row: usize) {
        self.costs.extend(later.costs.drain(..).map(|(row, it)| (first_row + row, it)));
        self.slack_ids.extend(later.slack_ids.drain(..).map(|(row, it)| (first_row + row, it)));
        self.notes.extend(later.notes.drain(..).map(|(row, it)| (first_row + row, it)));
    }
}

pub struct Fault {
    /// Counted from 0 within the block.
    pub line: u64,
    pub text: String,
    /// The line is fine if features are words.
    pub needs_words: bool,
}

#[derive(Default)]
pub struct Rows {
    pub line_count: u64,
    pub lines: Vec<u64>,
    /// Each row's head (its id and labels) and a line feed.
    pub heads: String,
    /// The heads, as long as all are numbers that an f64 holds exactly.
    pub numbers: Vec<f64>,
    pub has_fractions: bool,
    pub queries: Vec<Option<i64>>,
    pub extras: Extras,
    pub ends: Vec<usize>,
    /// Features' numbers, or their places in `words`.
    pub columns: Vec<u32>,
    pub values: Vec<f64>,
    pub words: Vec<String>,
    /// Over all features that were written, zeros too.
    pub has_feature_zero: bool,
    pub largest_feature: u32,
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    rows: Rows,
    words: Option<HashMap<&'a [u8], u32>>,
    scratch: Vec<(u32, f64)>,
}

type Parsed<T> = Result<T, Box<Fault>>;

/// `text` is empty or ends in a line break, unless its line is too long.
/// The result reuses the memory of `spare`, since fresh pages cost as much as parsing into them.
pub fn parse(text: &[u8], as_words: bool, spare: Rows) -> Parsed<Rows> {
    let mut rows = Rows { columns: spare.columns, values: spare.values, ..Rows::default() };
    rows.columns.clear();
    rows.values.clear();
    let words = as_words.then(HashMap::new);
    let mut parser = Parser { text, at: 0, rows, words, scratch: Vec::new() };
    if text.last().is_some_and(|&last| !ends_line(last)) {
        let limit = LONGEST_LINE >> 20;
        return Err(parser.fault(format!("the line is longer than the limit of {limit} MB")));
    }
    parser.rows.columns.reserve(text.len() / 4);
    parser.rows.values.reserve(text.len() / 4);
    while parser.at < text.len() {
        parser.line()?;
    }
    Ok(parser.rows)
}

fn ends_line(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn ends_token(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

/// How many digits the bytes start with, and their value, without a branch on the count.
#[inline(always)]
fn leading_digits(bytes: [u8; 8]) -> Option<(usize, u32)> {
    const EACH: u64 = u64::MAX / 0xff;
    let digits = u64::from_le_bytes(bytes) ^ (EACH * 0x30);
    let above_nine = (digits.wrapping_add(EACH * 0x76) | digits) & (EACH * 0x80);
    let count = above_nine.trailing_zeros() / 8;
    let digits = digits.checked_shl(64 - 8 * count)?;
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((count as usize, (fours as u32) * 10_000 + (fours >> 32) as u32))
}

fn shown(token: &[u8]) -> String {
    let cut = if token.len() > 60 { "..." } else { "" };
    format!("'{}{cut}'", String::from_utf8_lossy(&token[..token.len().min(60)]).escape_debug())
}

/// Whether a word is SVMlight's keyword when the features are numbers.
pub fn is_keyword(word: &[u8]) -> bool {
    word.eq_ignore_ascii_case(b"cost") || word.eq_ignore_ascii_case(b"sid")
}

fn is_number(text: &[u8]) -> bool {
    fast_float2::parse::<f64, _>(text).is_ok_and(f64::is_finite)
}

fn whole_number(text: &[u8]) -> Option<i64> {
    str::from_utf8(text).ok()?.parse().ok()
}

fn after_last<'a>(token: &'a [u8], marks: &[u8]) -> &'a [u8] {
    token.rsplit(|byte| marks.contains(byte)).next().unwrap_or_default()
}

/// A head's token without a comment that follows a number at once. The sign may be in a word, as
/// in `C#`, or in an id, as in `12#3,-1`.
fn without_comment(token: &[u8]) -> &[u8] {
    let Some(hash) = token.iter().position(|&byte| byte == b'#') else { return token };
    let (before, rest) = token.split_at(hash);
    let next = after_last(rest, b",");
    let is_id = !before.contains(&b',') && is_number(after_last(next, b":")) && next != rest;
    if is_number(after_last(before, b",:")) && !is_id { before } else { token }
}

/// Sorts a row's entries by column, and gives a column that occurs twice.
pub fn sort_row(
    columns: &mut [u32],
    values: &mut [f64],
    scratch: &mut Vec<(u32, f64)>,
) -> Option<u32> {
    scratch.clear();
    scratch.extend(columns.iter().copied().zip(values.iter().copied()));
    scratch.sort_unstable_by_key(|entry| entry.0);
    for (at, &(column, value)) in scratch.iter().enumerate() {
        (columns[at], values[at]) = (column, value);
    }
    columns.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
}

impl<'a> Parser<'a> {
    fn fault(&self, text: String) -> Box<Fault> {
        Box::new(Fault { line: self.rows.line_count, text, needs_words: false })
    }

    fn expected(&self, what: &str, token: &[u8]) -> Box<Fault> {
        let hint = if token.contains(&0) || str::from_utf8(token).is_err() {
            "; the file is not UTF-8 text (UTF-16, another encoding or binary): give encoding="
        } else {
            ""
        };
        self.fault(format!("expected {what}, got {}{hint}", shown(token)))
    }

    fn skip_spaces(&mut self) -> u8 {
        while matches!(self.text[self.at], b' ' | b'\t') {
            self.at += 1;
        }
        self.text[self.at]
    }

    fn token(&self) -> &'a [u8] {
        let rest = &self.text[self.at..];
        &rest[..rest.iter().position(|&byte| ends_token(byte)).unwrap_or(rest.len())]
    }

    fn word(&self, token: &'a [u8], what: &str) -> Parsed<&'a str> {
        let odd = |c: char| c.is_control() || c.is_whitespace();
        let word = str::from_utf8(token).ok().filter(|word| !word.contains(odd));
        word.ok_or_else(|| self.expected(what, token))
    }

    fn line(&mut self) -> Parsed<()> {
        // Files that were joined have a mark at the start of each.
        if self.text[self.at..].starts_with(BYTE_ORDER_MARK) {
            self.at += BYTE_ORDER_MARK.len();
        }
        if !matches!(self.skip_spaces(), b'#' | b'%' | b'\n' | b'\r' | 0x1a) {
            self.head()?;
            self.rows.queries.push(None);
            self.features()?;
            if self.text[self.at] == b'#' {
                self.note();
            }
            self.rows.lines.push(self.rows.line_count);
            self.rows.ends.push(self.rows.values.len());
        }
        let rest = &self.text[self.at..];
        let end = if rest[0] == b'\n' { Some(0) } else { memchr::memchr2(b'\n', b'\r', rest) };
        let end = end.unwrap_or(rest.len());
        self.at += end + if rest[end..].starts_with(b"\r\n") { 2 } else { 1 };
        self.rows.line_count += 1;
        Ok(())
    }

    fn head(&mut self) -> Parsed<()> {
        let start = self.rows.heads.len();
        loop {
            let (mut token, mut has_feature) = (self.token(), false);
            if token.iter().any(|byte| matches!(byte, b',' | b':' | b'#')) {
                (token, has_feature) = self.part_in_head(token)?;
            }
            if token.is_empty() {
                break;
            }
            let word = self.word(token, "a label")?;
            self.rows.heads.push_str(word);
            self.at += token.len();
            if has_feature || (self.skip_spaces() != b',' && !token.ends_with(b",")) {
                break;
            }
        }
        let head = &self.rows.heads[start..];
        if self.rows.numbers.len() == self.rows.ends.len() {
            if let Ok(whole) = head.parse::<i32>() {
                self.rows.numbers.push(whole.into());
            } else if let Ok(number) = fast_float2::parse::<f64, _>(head)
                && head.contains(['.', 'e', 'E'])
                && number.is_finite()
            {
                self.rows.numbers.push(number);
                self.rows.has_fractions = true;
            }
        }
        self.rows.heads.push('\n');
        Ok(())
    }

    /// The token up to a comment or a feature, and whether a feature follows, as in `p1,1:5`.
    #[inline(never)]
    fn part_in_head(&self, whole: &'a [u8]) -> Parsed<(&'a [u8], bool)> {
        let mut token = if whole.starts_with(b"#") { &[] } else { without_comment(whole) };
        // An id may hold a colon, but a label cannot.
        let last = after_last(token, b",");
        let has_feature = last.contains(&b':');
        if has_feature {
            token = &token[..token.len() - last.len()];
        }
        let is_entry =
            |part: &[u8]| part.contains(&b':') && part.split(|&byte| byte == b':').all(is_number);
        let mut parts = token.split(|&byte| byte == b',');
        if parts.next().is_some_and(|id| has_feature && is_entry(id)) || parts.any(is_entry) {
            let what = "features with spaces between them, and a decimal point";
            return Err(self.expected(what, whole));
        }
        Ok((token, has_feature))
    }

    fn query(&mut self, value: &[u8], token: &[u8]) -> Parsed<()> {
        let Some(query) = whole_number(value) else {
            return Err(self.expected("qid: and a whole number below 2^63", token));
        };
        match self.rows.queries.last_mut().and_then(|slot| slot.replace(query)) {
            Some(_) => Err(self.expected("qid only once in a line", token)),
            None => Ok(()),
        }
    }

    /// `cost:` or `sid:`, which among words is a feature like any other.
    fn keyword(&mut self, name: &[u8], value: &[u8], token: &[u8]) -> Parsed<()> {
        fn add<T>(all: &mut Vec<(usize, T)>, row: usize, value: Option<T>) -> bool {
            let is_first = all.last().is_none_or(|last| last.0 != row);
            is_first && value.map(|value| all.push((row, value))).is_some()
        }
        let (row, extras) = (self.rows.ends.len(), &mut self.rows.extras);
        let (added, what) = if name.eq_ignore_ascii_case(b"cost") {
            let cost =
                fast_float2::parse(value).ok().filter(|it| (0.0..f64::INFINITY).contains(it));
            (add(&mut extras.costs, row, cost), "one cost: that is finite and not negative")
        } else {
            (add(&mut extras.slack_ids, row, whole_number(value)), "one sid: and a whole number")
        };
        match added {
            true => Ok(()),
            false => Err(Box::new(Fault { needs_words: true, ..*self.expected(what, token) })),
        }
    }

    fn note(&mut self) {
        if let Some(rest) = self.text[self.at..].strip_prefix(NOTE) {
            let note = &rest[..memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())];
            let row = self.rows.ends.len();
            self.rows.extras.notes.push((row, String::from_utf8_lossy(note).into()));
        }
    }

    fn features(&mut self) -> Parsed<()> {
        let start = self.rows.values.len();
        let (mut previous, mut in_order, mut has_zeros) = (-1, true, false);
        loop {
            let first = self.skip_spaces();
            if ends_line(first) || first == b'#' {
                break;
            }
            let (column, value) = match self.plain_feature() {
                Some(entry) => entry,
                None => match self.any_feature()? {
                    Some(entry) => entry,
                    None => continue,
                },
            };
            in_order &= i64::from(column) > previous;
            has_zeros |= value.to_bits() == 0;
            previous = column.into();
            self.rows.columns.push(column);
            self.rows.values.push(value);
        }
        let Rows { columns, values, words, has_feature_zero, largest_feature, .. } = &mut self.rows;
        if !in_order
            && let Some(twice) =
                sort_row(&mut columns[start..], &mut values[start..], &mut self.scratch)
        {
            let name = words.get(twice as usize).cloned().unwrap_or_else(|| twice.to_string());
            return Err(self.fault(format!("feature {} occurs twice", shown(name.as_bytes()))));
        }
        if let [lowest, ..] = columns[start..] {
            *has_feature_zero |= lowest == 0;
            *largest_feature = columns[columns.len() - 1].max(*largest_feature);
        }
        if has_zeros {
            let mut kept = start;
            for at in start..values.len() {
                (columns[kept], values[kept]) = (columns[at], values[at]);
                kept += usize::from(values[at].to_bits() != 0);
            }
            columns.truncate(kept);
            values.truncate(kept);
        }
        Ok(())
    }

    /// The usual entry: up to eight digits, a colon and a finite number.
    #[inline(always)]
    fn plain_feature(&mut self) -> Option<(u32, f64)> {
        if self.words.is_some() {
            return None;
        }
        let text = self.text;
        let (digits, column) = leading_digits(*text[self.at..].first_chunk()?)?;
        let at = self.at + digits;
        if text[at] != b':' {
            return None;
        }
        let rest = &text[at + 1..];
        let (value, length) = match rest {
            [digit @ b'0'..=b'9', b' ' | b'\n', ..] => (f64::from(digit - b'0'), 1),
            _ => fast_float2::parse_partial::<f64, _>(rest).ok()?,
        };
        (ends_token(rest[length]) && value.is_finite()).then(|| {
            self.at = at + 1 + length;
            (column, value)
        })
    }

    /// Nothing for a keyword.
    #[inline(never)]
    fn any_feature(&mut self) -> Parsed<Option<(u32, f64)>> {
        let start = self.at;
        let mut token = self.token();
        // A comment may follow a value at once, though a word may hold the sign too.
        if let Some(colon) = memchr::memchr(b':', token)
            && let Some(hash) = memchr::memchr(b'#', &token[colon..])
        {
            token = &token[..colon + hash];
        }
        let (name, mut value) = match memchr::memrchr(b':', token) {
            Some(colon) if colon > 0 => (&token[..colon], &token[colon + 1..]),
            _ => return Err(self.expected("feature:value", token)),
        };
        self.at += token.len();
        if value.is_empty() && !ends_line(self.skip_spaces()) {
            value = self.token().split(|&byte| byte == b'#').next().unwrap_or_default();
            self.at += value.len();
            token = &self.text[start..self.at];
        }
        if name.eq_ignore_ascii_case(b"qid") {
            return self.query(value, token).map(|()| None);
        }
        if self.words.is_none() && is_keyword(name) {
            return self.keyword(name, value, token).map(|()| None);
        }
        let value = match fast_float2::parse::<f64, _>(value) {
            Ok(value) if value.is_finite() => value,
            _ if value.contains(&b',') => {
                return Err(self.expected("a number with a decimal point and no comma", token));
            }
            _ => return Err(self.expected("a finite number after the colon", token)),
        };
        Ok(Some((self.column(name)?, value)))
    }

    fn column(&mut self, name: &'a [u8]) -> Parsed<u32> {
        if let Some(&column) = self.words.as_ref().and_then(|words| words.get(name)) {
            return Ok(column);
        }
        let word = self.word(name, "a feature")?;
        if let Some(words) = &mut self.words {
            let column = words.len() as u32;
            words.insert(name, column);
            self.rows.words.push(word.into());
            return Ok(column);
        }
        let number = word.parse::<u64>().ok().filter(|&number| number <= LARGEST_FEATURE);
        number.map(|number| number as u32).ok_or_else(|| {
            let what = format!("a feature number from 0 to the limit of {LARGEST_FEATURE}");
            Box::new(Fault { needs_words: true, ..*self.expected(&what, name) })
        })
    }
}
