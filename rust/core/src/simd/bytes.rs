//! Exact products of bytes, four times as many a cycle as f32 allows (AVX-512 VNNI).

use super::{Level, level};
use std::arch::x86_64::*;

/// Proof that this processor has the instruction.
#[derive(Clone, Copy)]
pub struct ByteProducts(());

const ROWS: usize = 6;

impl ByteProducts {
    pub const ROWS: usize = ROWS;

    pub fn detect() -> Option<Self> {
        (level() == Level::Avx512 && is_x86_feature_detected!("avx512vnni")).then_some(Self(()))
    }

    /// The products of rows of unsigned bytes with 64 columns of signed ones, four to a word.
    pub fn of(self, rows: [&[u32]; ROWS], panel: &[[u32; 64]]) -> [[i32; 64]; ROWS] {
        // SAFETY: only `detect` makes `self`.
        unsafe { products(rows, panel) }
    }
}

#[target_feature(enable = "avx512f,avx512vnni")]
fn products(mut rows: [&[u32]; ROWS], panel: &[[u32; 64]]) -> [[i32; 64]; ROWS] {
    for row in &mut rows {
        *row = &row[..panel.len()];
    }
    let mut totals = [[_mm512_setzero_si512(); 4]; ROWS];
    for (at, line) in panel.iter().enumerate() {
        // SAFETY: both are 256 bytes of plain integers.
        let right = unsafe { std::mem::transmute::<[u32; 64], [__m512i; 4]>(*line) };
        for (totals, row) in totals.iter_mut().zip(&rows) {
            let left = _mm512_set1_epi32(row[at] as i32);
            for k in 0..4 {
                totals[k] = _mm512_dpbusd_epi32(totals[k], left, right[k]);
            }
        }
    }
    // SAFETY: as above.
    unsafe { std::mem::transmute::<[[__m512i; 4]; ROWS], [[i32; 64]; ROWS]>(totals) }
}
