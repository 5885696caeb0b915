//! Products and sums of whole slices, for use inside `dispatch!`.

use super::{Lanes, Real, Simd};

/// The register of `values` that starts at `at`, with `padding` past their end.
#[inline(always)]
pub fn load_padded<S: Simd>(values: &[f64], at: usize, padding: f64) -> S::F64 {
    if let Some(whole) = values.get(at..at + S::F64::LANES) {
        return S::F64::load(whole);
    }
    let mut padded = [padding; 8];
    padded[..values.len() - at].copy_from_slice(&values[at..]);
    S::F64::load(&padded)
}

/// Writes as much of a register at `at` as `out` has room for.
#[inline(always)]
pub fn store_clipped<V: Lanes<Scalar = f64>>(register: V, out: &mut [f64], at: usize) {
    if let Some(whole) = out.get_mut(at..at + V::LANES) {
        return register.store(whole);
    }
    let (mut padded, rest) = ([0.0; 8], &mut out[at..]);
    register.store(&mut padded);
    rest.copy_from_slice(&padded[..rest.len()]);
}

/// Transposes the square in the first `V::LANES` registers.
#[inline(always)]
pub fn transposed<V: Lanes, const N: usize>(mut square: [V; N]) -> [V; N] {
    // Interleaving the upper half with the lower, once for each bit of a lane's number, does it.
    for _ in 0..V::LANES.ilog2() {
        let before = square;
        for at in 0..V::LANES / 2 {
            [square[2 * at], square[2 * at + 1]] =
                before[at].interleaved(before[at + V::LANES / 2]);
        }
    }
    square
}

/// Writes the `values` at `positions` to `out`, while those of `next` are fetched.
#[inline(always)]
pub fn gather<T: Copy>(values: &[T], next: &[T], positions: &[u32], out: &mut [T]) {
    let next = &next[..values.len()];
    for (out, &at) in out.iter_mut().zip(positions) {
        *out = values[at as usize];
        super::prefetch(&next[at as usize..][..1]);
    }
}

/// Eight columns of up to eight `rows`, from `first` on, each as a row. Zeros fill the gaps.
#[inline(always)]
pub fn columns_of<S: Simd, T: Real>(rows: &[impl AsRef<[T]>], first: usize) -> [[f64; 8]; 8] {
    let (lanes, mut block) = (S::F64::LANES, [[0.0; 8]; 8]);
    for part in 0..(8 / lanes).pow(2) {
        let (top, left) = (part * lanes / 8 * lanes, part * lanes % 8);
        let mut square = [S::F64::zero(); 8];
        for (at, line) in square.iter_mut().enumerate().take(lanes) {
            let values = rows.get(top + at).and_then(|row| row.as_ref().get(first + left..));
            if let Some(values @ [_, ..]) = values {
                *line = S::load_first(values);
            }
        }
        for (at, line) in transposed(square).into_iter().enumerate().take(lanes) {
            line.store(&mut block[left + at][top..]);
        }
    }
    block
}

/// The inner product of two slices of one length, summed in f64.
#[inline(always)]
pub fn dot<S: Simd, T: Real>(a: &[T], b: &[f64]) -> f64 {
    let lanes = S::F64::LANES;
    let b = &b[..a.len()];
    let mut sums = [S::F64::zero(); 4];
    let (a_blocks, b_blocks) = (a.chunks_exact(4 * lanes), b.chunks_exact(4 * lanes));
    let (a, b) = (a_blocks.remainder(), b_blocks.remainder());
    for (a, b) in a_blocks.zip(b_blocks) {
        for (k, sum) in sums.iter_mut().enumerate() {
            *sum = T::load_wide::<S>(&a[k * lanes..]).mul_add(S::F64::load(&b[k * lanes..]), *sum);
        }
    }
    let (a, b) = (a.chunks_exact(lanes), b.chunks_exact(lanes));
    let mut tail = 0.0;
    for (a, b) in a.remainder().iter().zip(b.remainder()) {
        tail += a.wide() * b;
    }
    for (a, b) in a.zip(b) {
        sums[0] = T::load_wide::<S>(a).mul_add(S::F64::load(b), sums[0]);
    }
    ((sums[0] + sums[1]) + (sums[2] + sums[3])).sum() + tail
}

/// `out += factor * values`, for slices of one length.
#[inline(always)]
pub fn add_scaled<S: Simd, T: Real>(out: &mut [f64], factor: f64, values: &[T]) {
    let mut values = values[..out.len()].chunks_exact(S::F64::LANES);
    let mut out = out.chunks_exact_mut(S::F64::LANES);
    for (out, values) in (&mut out).zip(&mut values) {
        T::load_wide::<S>(values).mul_add(S::F64::splat(factor), S::F64::load(out)).store(out);
    }
    for (out, value) in out.into_remainder().iter_mut().zip(values.remainder()) {
        *out += factor * value.wide();
    }
}

/// Writes a matrix of this shape column by column. Each side comes with the distance of its rows.
#[inline(always)]
pub fn transpose<S: Simd, T: Real>(
    (values, step): (&[f64], usize),
    (rows, width): (usize, usize),
    (out, stride): (&mut [T], usize),
) {
    let lanes = S::F64::LANES;
    let (whole_rows, whole_width) = (rows / lanes * lanes, width / lanes * lanes);
    for column in (0..whole_width).step_by(lanes) {
        for row in (0..whole_rows).step_by(lanes) {
            let mut square = [S::F64::zero(); 8];
            for (at, line) in square.iter_mut().enumerate().take(lanes) {
                *line = S::F64::load(&values[(row + at) * step + column..]);
            }
            for (at, line) in transposed(square).into_iter().enumerate().take(lanes) {
                let (mut wide, out) = ([0.0; 8], &mut out[(column + at) * stride + row..][..lanes]);
                line.store(&mut wide);
                out.iter_mut().zip(wide).for_each(|(out, x)| *out = T::of(x));
            }
        }
    }
    for row in if whole_width < width { 0..rows } else { whole_rows..rows } {
        for column in if row < whole_rows { whole_width..width } else { 0..width } {
            out[column * stride + row] = T::of(values[row * step + column]);
        }
    }
}

crate::dispatch! {
    pub fn all_finite<S, T: Real>(values: &[T]) -> bool {
        values.iter().fold(true, |finite, &value| finite & (value * T::ZERO == T::ZERO))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::at_every_level;

    crate::dispatch! {
        fn dot_then_add<S>(a: &[f32], b: &mut [f64]) -> f64 {
            let product = dot::<S, f32>(a, b);
            add_scaled::<S, f32>(b, 2.0, a);
            product
        }
    }

    crate::dispatch! {
        /// Doubles the values, and returns the greatest lane loaded and the number of lanes.
        fn double<S>(values: &mut [f64], padding: f64) -> (f64, usize) {
            let mut greatest = S::F64::zero();
            for at in (0..values.len()).step_by(S::F64::LANES) {
                let register = load_padded::<S>(values, at, padding);
                greatest = greatest.max(register);
                store_clipped(register + register, values, at);
            }
            (greatest.largest(), S::F64::LANES)
        }
    }

    crate::dispatch! {
        fn turned<S>(values: &[f64], shape: (usize, usize), out: &mut [f32]) {
            transpose::<S, f32>((values, 20), shape, (out, 21));
        }
    }

    #[test]
    fn a_transpose_of_any_shape_writes_just_its_own_places() {
        at_every_level(|| {
            let values: Vec<f64> = (1..=400).map(f64::from).collect();
            for (rows, width) in (0..19).flat_map(|rows| (0..19).map(move |width| (rows, width))) {
                let mut out = [0.0; 21 * 20];
                turned(&values, (rows, width), &mut out);
                for (at, found) in out.into_iter().enumerate() {
                    let (row, column) = (at % 21, at / 21);
                    let wanted =
                        if row < rows && column < width { 20 * row + column + 1 } else { 0 };
                    assert_eq!(found, wanted as f32);
                }
            }
        });
    }

    crate::dispatch! {
        fn flipped<S>(rows: &[Vec<f32>], first: usize) -> [[f64; 8]; 8] {
            columns_of::<S, f32>(rows, first)
        }
    }

    #[test]
    fn columns_become_rows_at_every_size() {
        at_every_level(|| {
            for (height, width) in (0..=9).flat_map(|height| (1..=11).map(move |it| (height, it))) {
                let value = |row: usize, column: usize| (1 + 20 * row + column) as f32;
                let row = |row: usize| (0..width).map(|column| value(row, column)).collect();
                let found = flipped(&(0..height).map(row).collect::<Vec<_>>(), 2);
                for (at, &x) in found.as_flattened().iter().enumerate() {
                    let (row, column) = (at % 8, 2 + at / 8);
                    let is_inside = row < height && column < width;
                    assert_eq!(x as f32, if is_inside { value(row, column) } else { 0.0 });
                }
            }
        });
    }

    #[test]
    fn only_a_last_partial_register_is_padded() {
        at_every_level(|| {
            for len in 0..=17 {
                let mut values: Vec<f64> = (1..=len).map(|i| i as f64).collect();
                let (greatest, lanes) = double(&mut values, 99.0);
                assert_eq!(lanes, 2 << crate::simd::level() as usize);
                assert_eq!(greatest, if len % lanes == 0 { len as f64 } else { 99.0 });
                assert_eq!(values, (1..=len).map(|i| 2.0 * i as f64).collect::<Vec<_>>());
            }
        });
    }

    #[test]
    fn every_length_matches_the_scalar_loop() {
        at_every_level(|| {
            for len in 0..=64 {
                let a: Vec<f32> = (0..len).map(|i| i as f32).collect();
                let mut b: Vec<f64> = (0..len).map(|i| 3.0 - i as f64).collect();
                let expected: f64 = (0..len).map(|i| (i * (3 - i)) as f64).sum();
                assert_eq!(dot_then_add(&a, &mut b), expected);
                assert_eq!(b, (0..len).map(|i| 3.0 + i as f64).collect::<Vec<_>>());
            }
        });
    }
}
