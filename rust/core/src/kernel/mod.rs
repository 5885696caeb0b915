//! Sources of kernel values, and the blocks and weighted sums made from them.

mod source;

pub use source::{Bounds, Columns, PANEL, Precision, Source, stride};
