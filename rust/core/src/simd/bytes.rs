//! Exact products of bytes: with VNNI four, and with AVX2 two, for each one in f32.

use super::{Level, level};
use std::arch::x86_64::*;

/// A line of a panel, and a row's word for the features of that line.
pub type Entry = (u32, u32);

/// Proof that this processor has the instructions. A word holds a row's values for a few features.
#[derive(Clone, Copy)]
pub struct ByteProducts {
    has_vnni: bool,
}

impl ByteProducts {
    pub fn detect() -> Option<Self> {
        let has_vnni = level() == Level::Avx512 && is_x86_feature_detected!("avx512vnni");
        (level() >= Level::Avx2).then_some(Self { has_vnni })
    }

    /// Four as bytes, or two as 16-bit integers.
    pub fn features_per_word(self) -> usize {
        if self.has_vnni { 4 } else { 2 }
    }

    /// How much lower a panel's values are than the true ones: VNNI takes one side signed.
    pub fn panel_offset(self) -> u8 {
        if self.has_vnni { 128 } else { 0 }
    }

    /// Adds the products of a row's entries with 64 columns to `totals`.
    pub fn add(self, entries: &[Entry], panel: &[[u32; 64]], totals: &mut [i32; 64]) {
        // SAFETY: only `detect` makes `self`.
        unsafe {
            if self.has_vnni {
                add_vnni(entries, panel, totals)
            } else {
                add_avx2(entries, panel, totals)
            }
        }
    }
}

#[target_feature(enable = "avx2")]
fn add_avx2(entries: &[Entry], panel: &[[u32; 64]], totals: &mut [i32; 64]) {
    let mut sums: [__m256i; 8] = bytemuck::cast(*totals);
    for &(line, word) in entries {
        let right: [__m256i; 8] = bytemuck::cast(panel[line as usize]);
        let left = _mm256_set1_epi32(word as i32);
        for k in 0..8 {
            sums[k] = _mm256_add_epi32(sums[k], _mm256_madd_epi16(left, right[k]));
        }
    }
    *totals = bytemuck::cast(sums);
}

#[target_feature(enable = "avx512f,avx512vnni")]
fn add_vnni(entries: &[Entry], panel: &[[u32; 64]], totals: &mut [i32; 64]) {
    // SAFETY, for each transmute: both types are 256 bytes of plain integers.
    let vectors = |line: [u32; 64]| unsafe { std::mem::transmute::<[u32; 64], [__m512i; 4]>(line) };
    // Two sets of sums hide the instruction's latency.
    let mut sums = [vectors(bytemuck::cast(*totals)), [_mm512_setzero_si512(); 4]];
    let (pairs, last) = entries.as_chunks::<2>();
    let last = last.first().map(|&entry| [entry, (entry.0, 0)]);
    for pair in pairs.iter().chain(&last) {
        for (sums, &(line, word)) in sums.iter_mut().zip(pair) {
            let (left, right) = (_mm512_set1_epi32(word as i32), vectors(panel[line as usize]));
            for k in 0..4 {
                sums[k] = _mm512_dpbusd_epi32(sums[k], left, right[k]);
            }
        }
    }
    let [mut sums, others] = sums;
    for k in 0..4 {
        sums[k] = _mm512_add_epi32(sums[k], others[k]);
    }
    *totals = unsafe { std::mem::transmute::<[__m512i; 4], [i32; 64]>(sums) };
}
