//! Prediction from a model's prepared form. Rows pass in blocks that stay in the cache, from the
//! caller's memory to the columns of the answer.

mod decide;
mod kernel;
mod machines;
mod pairs;
mod stream;
#[cfg(test)]
mod tests;
mod weights;

pub use decide::Decision;
pub use machines::Machines;
pub use stream::{Answer, Columnwise, Pipeline};
