//! Compressed files, and the sparse text format of SVMlight, LIBSVM and PyML.

mod blocks;
mod compression;
mod lines;
mod sparse;
#[cfg(test)]
mod tests;
mod writer;

pub use compression::{compress, decompressed, open, read_up_to, skipping};
pub use lines::Extras;
pub use sparse::{Heads, Names, SparseFile, SparseReader};
pub use writer::SparseWriter;
