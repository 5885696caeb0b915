//! Scaling, scoring and selecting features.

mod scale;
mod spread;

pub use scale::{Norm, Scaling, normalized};
pub use spread::Spread;
