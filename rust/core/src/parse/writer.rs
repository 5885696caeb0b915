//! Writes rows in the sparse text format, with the fewest digits that read back to the same bits.

use crate::storage::Matrix;
use crate::{Context, Result, ensure};
use std::fmt::Write;

const ENTRIES_PER_TASK: usize = 1 << 15;

pub struct SparseWriter<'a> {
    pub matrix: &'a Matrix,
    /// What each row's line starts with.
    pub heads: &'a [String],
    /// What each row's line ends with, or nothing.
    pub tails: &'a [String],
    pub names: &'a (dyn Fn(usize, &mut String) + Sync),
    /// Increasing columns that the first row spells out even where they are zero, so that a reader
    /// learns of them.
    pub announced: &'a [u32],
    /// Whether the other rows spell them out too.
    pub in_every_row: bool,
}

impl SparseWriter<'_> {
    pub fn write(&self, context: Context) -> Result<String> {
        let rows = self.matrix.len();
        ensure!(self.heads.len() == rows, "{} heads for {rows} rows", self.heads.len());
        let step = (ENTRIES_PER_TASK * rows).div_ceil(self.matrix.entries().max(1)).max(1);
        let pieces = context.map(rows.div_ceil(step), |task, _| {
            let mut out = String::new();
            (task * step..rows.min((task + 1) * step)).for_each(|row| self.line(row, &mut out));
            Ok(out)
        })?;
        Ok(pieces.concat())
    }

    fn line(&self, row: usize, out: &mut String) {
        let start = out.len();
        out.push_str(&self.heads[row]);
        let mut announced = if row == 0 || self.in_every_row { self.announced } else { &[] };
        self.matrix.row(row).for_each(|column, value| {
            if value.to_bits() == 0 {
                return;
            }
            while let [next, rest @ ..] = announced
                && *next as usize <= column
            {
                if (*next as usize) < column {
                    self.entry(*next as usize, 0.0, out);
                }
                announced = rest;
            }
            self.entry(column, value, out);
        });
        announced.iter().for_each(|&column| self.entry(column as usize, 0.0, out));
        // A blank line would be no row at all.
        if out.len() == start && self.matrix.width() > 0 {
            self.entry(0, 0.0, out);
        }
        out.push_str(self.tails.get(row).map_or("", String::as_str));
        out.push('\n');
    }

    fn entry(&self, column: usize, value: f64, out: &mut String) {
        out.push(' ');
        (self.names)(column, out);
        let whole = value as i32;
        let _infallible = match f64::from(whole).to_bits() == value.to_bits() {
            true => write!(out, ":{whole}"),
            // LIBSVM refuses a subnormal number that C's strtod has to round.
            false if value.is_subnormal() => write!(out, ":{value:.766e}"),
            false => write!(out, ":{value:?}"),
        };
    }
}
