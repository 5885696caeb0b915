//! gzip, bzip2, xz and zstd, told apart by their first bytes.

use crate::memory::require;
use crate::{Context, Error, Result};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::Path;

const ALWAYS_ALLOWED: u64 = 128 << 20;
const MOST_EXPANSION: u64 = 250;
const XZ_MEMORY: u64 = 256 << 20;
const STEP: u64 = 1 << 20;

pub type Input<'a> = Box<dyn Read + Send + 'a>;

pub fn open(path: &Path) -> Result<Input<'static>> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    decompressed(BufReader::with_capacity(1 << 16, file), size)
}

/// The content of `size` bytes that may be compressed, in any number of streams.
pub fn decompressed<'a>(mut raw: impl BufRead + Send + 'a, size: u64) -> Result<Input<'a>> {
    let (format, decoder): (_, Input) = match raw.fill_buf()? {
        [0x1f, 0x8b, ..] => ("gzip", Box::new(flate2::bufread::MultiGzDecoder::new(raw))),
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, ..] => {
            ("bzip2", Box::new(bzip2::bufread::MultiBzDecoder::new(raw)))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            use liblzma::stream::{CONCATENATED, Stream};
            let stream = Stream::new_stream_decoder(XZ_MEMORY, CONCATENATED);
            let stream = stream.map_err(io::Error::from)?;
            ("xz", Box::new(liblzma::bufread::XzDecoder::new_stream(raw, stream)))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            ("zstd", Box::new(zstd::Decoder::with_buffer(raw)?))
        }
        _ => return Ok(Box::new(raw)),
    };
    let left = size.saturating_mul(MOST_EXPANSION).max(ALWAYS_ALLOWED);
    Ok(Box::new(Expanding { format, decoder, left }))
}

struct Expanding<'a> {
    format: &'static str,
    decoder: Input<'a>,
    left: u64,
}

impl Read for Expanding<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let format = self.format;
        let bad = |text: String| io::Error::new(ErrorKind::InvalidData, text);
        let count = self.decoder.read(out).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => bad(format!("the {format} data is truncated or damaged ({error})")),
        })?;
        self.left = self.left.checked_sub(count as u64).ok_or_else(|| {
            bad(format!(
                "the {format} data expands past the limit of {MOST_EXPANSION} times its size and \
                 {} MB; if that is meant, decompress it first",
                ALWAYS_ALLOWED >> 20
            ))
        })?;
        Ok(count)
    }
}

/// Appends up to `most` bytes and says how many. Bad data is a bad value, not a system's fault.
pub(super) fn append(input: &mut Input, most: u64, out: &mut Vec<u8>) -> Result<usize> {
    out.try_reserve(most as usize).map_err(|_| Error::Memory("the file is too large".into()))?;
    input.take(most).read_to_end(out).map_err(|error| match error.kind() {
        ErrorKind::InvalidData => Error::Value(error.to_string()),
        _ => Error::Io(error),
    })
}

/// The input after its first `count` bytes.
pub fn skipping(mut input: Input, count: u64) -> Result<Input> {
    append(&mut input, count, &mut Vec::new())?;
    Ok(input)
}

pub fn read_up_to(mut input: Input, most: u64, context: Context) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    while append(&mut input, STEP.min(most - content.len() as u64), &mut content)? > 0 {
        context.check()?;
    }
    // The caller copies it.
    require(content.len(), "the file's content").map(|()| content)
}

/// Whole streams of `format` ("gz", "bz2", "xz" or "zst"), which may follow others in a file.
pub fn compress(content: &[u8], format: &str, context: Context) -> Result<Vec<u8>> {
    let pieces: Vec<_> = content.chunks(STEP as usize).collect();
    let streams = context.map(pieces.len().max(1), |index, _| {
        let (piece, mut out) = (pieces.get(index).copied().unwrap_or_default(), Vec::new());
        let mut encoder: Box<dyn Write> = match format {
            "gz" => Box::new(flate2::write::GzEncoder::new(&mut out, Default::default())),
            "bz2" => Box::new(bzip2::write::BzEncoder::new(&mut out, Default::default())),
            "xz" => Box::new(liblzma::write::XzEncoder::new(&mut out, 2)),
            "zst" => {
                // The other three always carry a checksum.
                let mut encoder = zstd::Encoder::new(&mut out, 0)?;
                encoder.include_checksum(true)?;
                Box::new(encoder.auto_finish())
            }
            _ => return Err(Error::Value(format!("there is no compression {format:?}"))),
        };
        encoder.write_all(piece)?;
        drop(encoder);
        Ok(out)
    })?;
    Ok(streams.concat())
}
