//! The eigenpairs of a symmetric tridiagonal matrix, by divide and conquer (Cuppen, 1981).
//!
//! The matrix is two halves plus a term of rank one. In the halves' eigenvectors it is D + zzᵀ,
//! whose eigenvalues are the roots of the secular function 1 + Σ zᵢ² / (dᵢ − λ).

use super::STRIP;
use crate::simd::dot;
use crate::{Buffer, Context, Result, dispatch};
use faer::linalg::matmul::matmul;
use faer::prelude::*;
use faer::{Accum, Par};
use std::ops::Range;

const MOST_ITERATIONS: usize = 200;
/// The terms that a product adds between checkpoints.
const DEPTH: usize = 1024;

struct Pair<'a> {
    value: &'a mut f64,
    vector: &'a mut [f64],
    /// Its entry of z; 0 once it is known to be a pair of the whole too.
    weight: f64,
    /// Whether the vector has entries in each half.
    reaches: [bool; 2],
}

/// An eigenvalue as a nearby dᵢ and an offset, which keeps its distances from all of D accurate.
type Root = (f64, f64);

/// `diagonal` becomes the values, and `vectors`, zero at first, their vectors.
pub fn solve(
    diagonal: &mut [f64],
    beside: &[f64],
    vectors: &mut [f64],
    context: Context,
) -> Result<()> {
    let largest = diagonal.iter().chain(beside).fold(0.0, |most, value| value.abs().max(most));
    let pair = |(vector, value)| Pair { value, vector, weight: 0.0, reaches: [false; 2] };
    let mut pairs: Vec<_> = vectors.chunks_mut(diagonal.len()).zip(diagonal).map(pair).collect();
    conquer(&mut pairs, 0, beside, 4.0 * f64::EPSILON * largest, context)
}

/// Solves the block that starts at row `first`.
fn conquer(
    pairs: &mut [Pair],
    first: usize,
    beside: &[f64],
    tolerance: f64,
    context: Context,
) -> Result<()> {
    if let [only] = pairs {
        only.vector[first] = 1.0;
        return Ok(());
    }
    let (middle, end) = (first + pairs.len() / 2, first + pairs.len());
    let (context, coupling) = (context.sized_for(pairs.len().pow(2) as f64), beside[middle - 1]);
    let (upper, lower) = pairs.split_at_mut(middle - first);
    *upper[upper.len() - 1].value -= coupling.abs();
    *lower[0].value -= coupling.abs();
    context.for_each([(upper, first), (lower, middle)].into_iter(), |(half, first), context| {
        conquer(half, first, beside, tolerance, context)
    })?;
    for (pair, at) in pairs.iter_mut().zip(first..) {
        let ends = pair.vector[middle - 1] + coupling.signum() * pair.vector[middle];
        (pair.weight, pair.reaches) = (ends * coupling.abs().sqrt(), [at < middle, at >= middle]);
    }
    let coupled = deflate(pairs, first..end, tolerance, context)?;
    merge(&mut pairs[..coupled], [first..middle, middle..end], context)
}

/// Sets aside the pairs that z hardly changes. The others, which it counts, come first and rise.
fn deflate(
    pairs: &mut [Pair],
    rows: Range<usize>,
    tolerance: f64,
    context: Context,
) -> Result<usize> {
    let length = pairs.iter().map(|pair| pair.weight.powi(2)).sum::<f64>().sqrt();
    pairs.sort_by(|a, b| a.value.total_cmp(b.value));
    let mut last: Option<&mut Pair> = None;
    for pair in pairs.iter_mut() {
        if pair.weight.abs() * length <= tolerance {
            pair.weight = 0.0;
            continue;
        }
        if let Some(last) = last {
            // Where two values nearly agree, a rotation gives all their weight to one.
            let (both, gap) = (last.weight.hypot(pair.weight), *pair.value - *last.value);
            let (cos, sin) = (pair.weight / both, last.weight / both);
            if (gap * cos * sin).abs() <= tolerance {
                context.check()?;
                for (a, b) in
                    last.vector[rows.clone()].iter_mut().zip(&mut pair.vector[rows.clone()])
                {
                    (*a, *b) = (cos * *a - sin * *b, sin * *a + cos * *b);
                }
                *last.value += gap * sin * sin;
                *pair.value -= gap * sin * sin;
                (last.weight, pair.weight) = (0.0, both);
                pair.reaches = [0, 1].map(|half| last.reaches[half] || pair.reaches[half]);
            }
        }
        last = Some(pair);
    }
    pairs.sort_by_key(|pair| pair.weight == 0.0);
    Ok(pairs.partition_point(|pair| pair.weight != 0.0))
}

fn merge(pairs: &mut [Pair], halves: [Range<usize>; 2], context: Context) -> Result<()> {
    let count = pairs.len();
    let (poles, z): (Vec<f64>, Vec<f64>) = pairs.iter().map(|it| (*it.value, it.weight)).unzip();
    let roots = context.map(count, |number, _| Ok(root(&poles, &z, number)))?;
    // The z for which those roots are exact gives orthogonal vectors (Gu and Eisenstat, 1995).
    let z = context.map(count, |at, _| {
        let gap = |other: usize| if other == at { 1.0 } else { poles[other] - poles[at] };
        let factors = roots.iter().enumerate().map(|(j, it)| (it.0 - poles[at] + it.1) / gap(j));
        Ok(factors.product::<f64>().abs().sqrt().copysign(z[at]))
    })?;
    let scales = context.map(count, |number, _| {
        Ok(secular(&poles, &z, roots[number], &mut vec![0.0; count]).1.sqrt().recip())
    })?;
    for (half, rows) in halves.into_iter().enumerate() {
        let sources: Vec<usize> = (0..count).filter(|&at| pairs[at].reaches[half]).collect();
        let mut old = Buffer::zeroed(rows.len() * sources.len())?;
        context.for_each(old.chunks_mut(rows.len()).zip(&sources), |(column, &at), _| {
            column.copy_from_slice(&pairs[at].vector[rows.clone()]);
            Ok(())
        })?;
        let old = MatRef::from_column_major_slice(&old, rows.len(), sources.len());
        context.for_each(pairs.chunks_mut(STRIP).enumerate(), |(number, strip), context| {
            let (mut new, first) = (Mat::zeros(rows.len(), strip.len()), number * STRIP);
            for (part, sources) in sources.chunks(DEPTH).enumerate() {
                context.check()?;
                let (poles, z): (Vec<_>, Vec<_>) =
                    sources.iter().map(|&at| (poles[at], z[at])).unzip();
                let mut mixing = Mat::zeros(sources.len(), strip.len());
                for at in 0..strip.len() {
                    secular(&poles, &z, roots[first + at], mixing.col_as_slice_mut(at));
                }
                let old = old.subcols(part * DEPTH, sources.len());
                matmul(&mut new, Accum::Add, old, mixing, 1.0, Par::Seq);
            }
            for (at, pair) in strip.iter_mut().enumerate() {
                let entries = pair.vector[rows.clone()].iter_mut().zip(new.col_as_slice(at));
                entries.for_each(|(entry, new)| *entry = new * scales[first + at]);
                *pair.value = roots[first + at].0 + roots[first + at].1;
            }
            Ok(())
        })?;
    }
    Ok(())
}

dispatch! {
    /// Σ zᵢ² / (dᵢ − λ) and its slope. `vector` becomes zᵢ / (dᵢ − λ), the eigenvector of a root.
    fn secular<S>(poles: &[f64], z: &[f64], at: Root, vector: &mut [f64]) -> (f64, f64) {
        for ((entry, pole), z) in vector.iter_mut().zip(poles).zip(z) {
            *entry = z / (pole - at.0 - at.1);
        }
        (dot::<S, f64>(vector, z), dot::<S, f64>(vector, vector))
    }
}

/// The root just above pole `number`. A step fits one pole on either side to the function's value
/// and slopes (Li's "middle way", 1993), or else bisects.
fn root(poles: &[f64], z: &[f64], number: usize) -> Root {
    let (mut origin, above, mut scratch) = (poles[number], poles.get(number + 1), z.to_vec());
    let beyond = || 2.0 * z.iter().map(|z| z * z).sum::<f64>();
    let gap = above.map_or_else(beyond, |next| next - origin);
    let (mut offset, mut low, mut high, mut sides) = (gap / 2.0, 0.0, gap, (0.0, gap));
    for iteration in 0..MOST_ITERATIONS {
        let [(psi, left_slope), (phi, right_slope)] =
            [0..number + 1, number + 1..z.len()].map(|side| {
                secular(
                    &poles[side.start..],
                    &z[side.start..],
                    (origin, offset),
                    &mut scratch[side],
                )
            });
        let value = 1.0 + psi + phi;
        if value.abs() <= 4.0 * f64::EPSILON * (1.0 - psi + phi) {
            break;
        }
        if let (0, true, Some(next)) = (iteration, value < 0.0, above) {
            (origin, offset, high, sides) = (*next, -offset, 0.0, (-gap, 0.0));
        }
        *if value < 0.0 { &mut low } else { &mut high } = offset;
        let (to_left, to_right) = (sides.0 - offset, sides.1 - offset);
        let (left, right) = (left_slope * to_left.powi(2), right_slope * to_right.powi(2));
        // The fit is c + left / (sides.0 − x) + right / (sides.1 − x), zero where cx² − ax + b is.
        let c = value - left_slope * to_left - right_slope * to_right;
        let (a, b) = (c * (sides.0 + sides.1) + left + right, left * sides.1 + right * sides.0);
        let radical = ((c * gap + right - left).powi(2) + 4.0 * left * right).sqrt();
        let fitted = if a > 0.0 { 2.0 * b / (a + radical) } else { (a - radical) / (2.0 * c) };
        let next = if low < fitted && fitted < high { fitted } else { (low + high) / 2.0 };
        if (fitted - offset).abs().min((next - offset).abs()) <= f64::EPSILON * offset.abs() {
            break;
        }
        offset = next;
    }
    (origin, offset)
}
