//! Any bytes must parse or fail alike however they are cut into blocks, and what parses must
//! read back the same once written.

#![no_main]

use kernml_core::Result;
use kernml_core::job::unwatched;
use kernml_core::parse::{Names, SparseFile, SparseReader, SparseWriter, decompressed};

fn read(text: &[u8], block_size: usize) -> Result<SparseFile> {
    let open = || decompressed(text, text.len() as u64);
    let reader =
        SparseReader { open: &open, block_size, length: 1, first_line: 1, text_heads: false };
    unwatched(1, |context| reader.read(context))
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let (whole, cut) = (read(text, 1 << 12), read(text, 1 + text.len() % 61));
    assert_eq!(whole.is_ok(), cut.is_ok());
    let (Ok(whole), Ok(cut)) = (whole, cut) else { return };
    assert!(whole.matrix == cut.matrix && whole.queries == cut.queries);
    assert!(whole.extras == cut.extras);
    assert!(whole.matrix.first_non_finite().is_none());
    let (Names::From(first), Some(last)) = (whole.names, whole.matrix.width().checked_sub(1))
    else {
        return;
    };
    let writer = SparseWriter {
        matrix: &whole.matrix,
        heads: &vec!["1".into(); whole.matrix.len()],
        tails: &[],
        in_every_row: false,
        names: &|column, out| out.push_str(&(column + first as usize).to_string()),
        announced: &[0, last as u32][usize::from(last == 0)..],
    };
    let written = unwatched(1, |context| writer.write(context)).unwrap();
    assert!(read(written.as_bytes(), 1 << 12).unwrap().matrix == whole.matrix);
});
