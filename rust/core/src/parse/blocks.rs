//! Cuts a stream into blocks of whole lines.

use super::compression::{Input, append};
use crate::Result;

pub const LONGEST_LINE: usize = 64 << 20;

pub struct Blocks<'a> {
    input: Input<'a>,
    size: usize,
    unfinished: Vec<u8>,
    pub ended: bool,
    pub bytes_read: u64,
}

impl<'a> Blocks<'a> {
    pub fn new(input: Input<'a>, size: usize) -> Self {
        Self { input, size: size.max(1), unfinished: Vec::new(), ended: false, bytes_read: 0 }
    }

    /// The next lines, the last ending in a line break; nothing once the stream has ended. A line
    /// past the limit is handed on without its end, as the last block.
    pub fn next(&mut self) -> Result<Vec<u8>> {
        let mut block = std::mem::take(&mut self.unfinished);
        while !self.ended {
            let searched = block.len().saturating_sub(1);
            let count = append(&mut self.input, self.size as u64, &mut block);
            self.ended = !matches!(count, Ok(1..));
            self.bytes_read += count? as u64;
            // A carriage return at the very end may be half of a line break.
            let certain = &block[searched..block.len() - usize::from(block.ends_with(b"\r"))];
            if self.ended {
                block.push(b'\n');
            } else if let Some(last) = memchr::memrchr2(b'\n', b'\r', certain) {
                self.unfinished = block.split_off(searched + last + 1);
                break;
            } else if block.len() > LONGEST_LINE {
                self.ended = true;
                block.push(b' ');
            }
        }
        Ok(block)
    }
}
