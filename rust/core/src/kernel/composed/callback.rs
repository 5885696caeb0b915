//! A kernel that the caller computes, a block at a time.

use crate::kernel::{Bounds, Columns, PANEL, Prepared, Profile, Source, stride};
use crate::{Context, Result, ensure};

/// From left and right row numbers to their values, row by row.
pub type BlockFunction = Box<dyn Fn(&[u32], &[u32]) -> Result<Vec<f64>> + Send + Sync>;

pub struct Callback {
    pub function: BlockFunction,
    pub shape: (usize, usize),
    pub largest: f64,
}

impl Source for Callback {
    fn profile(&self) -> Profile {
        // The cost is unknown, so it is high enough that whatever can be cached is.
        let cost = 1000.0;
        Profile { shape: self.shape, cost, memory: 0, bounds: Bounds::rounded(self.largest) }
    }

    fn exact(&self, right: &[u32], _: Context) -> Prepared<'_, f64> {
        let right = right.to_vec();
        Ok(Columns::new((128, 4 * PANEL), move |left, columns, out, context| {
            let (stride, right) = (stride(&columns), &right[columns]);
            if left.is_empty() || right.is_empty() {
                return Ok(());
            }
            context.check()?;
            let values = (self.function)(left, right)?;
            ensure!(
                values.len() == left.len() * right.len(),
                "the kernel's block has the wrong size"
            );
            for (out, values) in out.chunks_mut(stride).zip(values.chunks(right.len())) {
                out[..values.len()].copy_from_slice(values);
            }
            Ok(())
        }))
    }
}
