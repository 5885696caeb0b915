//! Exact products of 16-bit integers, two to a word, against a panel of 64 columns.

use super::{Level, level};

/// Two features of one row.
pub type Pair = [i16; 2];

#[cfg(target_arch = "x86_64")]
fn has_vnni() -> bool {
    level() == Level::Avx512 && is_x86_feature_detected!("avx512vnni")
}

/// Roughly the nanoseconds that [`pair_products`] takes for one pair of one row and column.
pub fn pair_cost() -> f64 {
    match level() {
        Level::Portable => 0.2,
        #[cfg(target_arch = "x86_64")]
        _ if has_vnni() => 0.009,
        _ => 0.022,
    }
}

/// Writes each row's products with the panel's columns, modulo 2³². `rows` has one row after
/// another, each with as many pairs as the panel has lines.
pub fn pair_products(rows: &[Pair], panel: &[[Pair; 64]], out: &mut [[i32; 64]]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: each is called only where its instructions were detected.
    if has_vnni() {
        return unsafe { x86::vnni(rows, panel, out) };
    } else if level() >= Level::Avx2 {
        return unsafe { x86::avx2(rows, panel, out) };
    }
    for (row, out) in rows.chunks(panel.len().max(1)).zip(out) {
        *out = [0; 64];
        for (left, line) in row.iter().zip(panel) {
            for (total, right) in out.iter_mut().zip(line) {
                let product = |at: usize| i32::from(left[at]) * i32::from(right[at]);
                *total = total.wrapping_add(product(0)).wrapping_add(product(1));
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::Pair;
    use std::arch::x86_64::*;

    /// Tiles of `$rows` rows by `$vectors` registers of `$lanes` sums.
    macro_rules! tiles {
        (
            $name:ident, $features:literal, $rows:literal x $vectors:literal x $lanes:literal,
            $register:ty, $splat:ident, |$sum:ident, $left:ident, $right:ident| $add:expr
        ) => {
            #[target_feature(enable = $features)]
            pub fn $name(rows: &[Pair], panel: &[[Pair; 64]], out: &mut [[i32; 64]]) {
                #[target_feature(enable = $features)]
                #[inline]
                fn tile<const ROWS: usize>(
                    rows: &[Pair],
                    panel: &[[Pair; 64]],
                    out: &mut [[i32; 64]; ROWS],
                ) {
                    let mut own = [rows; ROWS];
                    for (at, row) in own.iter_mut().enumerate() {
                        *row = &rows[at * panel.len()..][..panel.len()];
                    }
                    for part in 0..64 / ($vectors * $lanes) {
                        let mut sums = [[$splat(0); $vectors]; ROWS];
                        for (at, line) in panel.iter().enumerate() {
                            let line = line.as_chunks::<{ $vectors * $lanes }>().0[part];
                            // SAFETY, for both transmutes: plain integers of one size.
                            let line: [$register; $vectors] = unsafe { std::mem::transmute(line) };
                            for (sums, row) in sums.iter_mut().zip(own) {
                                let $left = $splat(bytemuck::cast(row[at]));
                                for (total, $right) in sums.iter_mut().zip(line) {
                                    let $sum = *total;
                                    *total = $add;
                                }
                            }
                        }
                        for (out, sums) in out.iter_mut().zip(sums) {
                            let sums: [i32; $vectors * $lanes] =
                                unsafe { std::mem::transmute(sums) };
                            out.as_chunks_mut().0[part] = sums;
                        }
                    }
                }
                let (groups, rest) = out.as_chunks_mut::<$rows>();
                for (at, out) in groups.iter_mut().enumerate() {
                    tile(&rows[at * $rows * panel.len()..], panel, out);
                }
                for (at, out) in (groups.len() * $rows..).zip(rest) {
                    tile(&rows[at * panel.len()..], panel, std::array::from_mut(out));
                }
            }
        };
    }

    tiles!(vnni, "avx512f,avx512vnni", 6 x 4 x 16, __m512i, _mm512_set1_epi32,
        |sum, left, right| _mm512_dpwssd_epi32(sum, left, right));
    tiles!(avx2, "avx2", 6 x 2 x 8, __m256i, _mm256_set1_epi32,
        |sum, left, right| _mm256_add_epi32(sum, _mm256_madd_epi16(left, right)));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;
    use crate::simd::at_every_level;

    #[test]
    fn every_count_of_rows_matches_wide_integers() {
        let mut random = Random::new(0);
        let mut pair = || [random.bits() as i16, random.bits() as i16];
        for (count, lines) in (1..15).zip([1, 2, 7].into_iter().cycle()) {
            let rows: Vec<Pair> = (0..count * lines).map(|_| pair()).collect();
            let panel: Vec<[Pair; 64]> = (0..lines).map(|_| [(); 64].map(|()| pair())).collect();
            let expected = |row: usize, column: usize| {
                let own = rows[row * lines..][..lines].as_flattened().iter();
                let other = panel.iter().flat_map(|line| line[column]);
                own.zip(other).map(|(&a, b)| i64::from(a) * i64::from(b)).sum::<i64>() as i32
            };
            at_every_level(|| {
                let mut out = vec![[1; 64]; count];
                pair_products(&rows, &panel, &mut out);
                let mut found = out.as_flattened().iter().enumerate();
                assert!(found.all(|(at, &sum)| sum == expected(at / 64, at % 64)));
            });
        }
    }
}
