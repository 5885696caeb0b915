//! Scaling, scoring and selecting features.

mod columns;
mod elimination;
mod fill;
mod filter;
mod influence;
mod interpolate;
mod relevance;
mod scale;
mod shapley;

pub use columns::ensure_room_for_columns;
pub use elimination::{ShrinkingGram, split_worst};
pub use fill::{imputed, known_means, with_indicators};
pub use filter::{Contrast, Score, Targets, filter_scores};
pub use influence::{Additive, influence};
pub use interpolate::Curves;
pub use relevance::{Evidence, Slopes};
pub use scale::{Norm, Scaling, normalized};
pub use shapley::Game;
