//! Parses one block of lines: `[head] [qid:n] feature:value ... [# comment]`.

use super::blocks::LONGEST_LINE;
use std::collections::HashMap;

pub const LARGEST_FEATURE: u64 = (1 << 32) - 4;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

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
            self.query()?;
            self.features()?;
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
            let token = self.token();
            // An id may hold a colon, but a label cannot.
            let label = token.rsplit(|&byte| byte == b',').next().unwrap_or_default();
            if token.is_empty() || token[0] == b'#' || label.contains(&b':') {
                break;
            }
            let word = self.word(token, "a label")?;
            self.rows.heads.push_str(word);
            self.at += token.len();
            if self.skip_spaces() != b',' && !token.ends_with(b",") {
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

    fn query(&mut self) -> Parsed<()> {
        let mut query = None;
        if self.text[self.at..].get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"qid:")) {
            let token = self.token();
            query = str::from_utf8(&token[4..]).ok().and_then(|digits| digits.parse().ok());
            if query.is_none() {
                return Err(self.expected("qid: and a whole number below 2^63", token));
            }
            self.at += token.len();
        }
        self.rows.queries.push(query);
        Ok(())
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
                None => self.any_feature()?,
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

    fn any_feature(&mut self) -> Parsed<(u32, f64)> {
        let mut token = self.token();
        // A comment may follow a value at once, though a word may hold the sign too.
        if let Some(colon) = memchr::memchr(b':', token)
            && let Some(hash) = memchr::memchr(b'#', &token[colon..])
        {
            token = &token[..colon + hash];
        }
        let (name, value) = match memchr::memrchr(b':', token) {
            Some(colon) if colon > 0 => (&token[..colon], &token[colon + 1..]),
            _ => return Err(self.expected("feature:value", token)),
        };
        let value = match fast_float2::parse::<f64, _>(value) {
            Ok(value) if value.is_finite() => value,
            _ if value.contains(&b',') => {
                return Err(self.expected("a number with a decimal point and no comma", token));
            }
            _ => return Err(self.expected("a finite number after the colon", token)),
        };
        if name.eq_ignore_ascii_case(b"qid") {
            return Err(self.expected("qid only once, straight after the label", token));
        }
        let column = self.column(name)?;
        self.at += token.len();
        Ok((column, value))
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
