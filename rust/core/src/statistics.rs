//! Passes over one value for each row, which numpy would need many passes or a sort for.

use crate::linalg::unit_for;
use crate::storage::Dictionary;
use crate::{Context, Result, ensure};

/// So many running totals hide the latency of an addition, in an order that no processor changes.
const LANES: usize = 4;

/// Numbers keys of `width` bytes in the order that they first come. Writes each key's number to
/// `codes`, and gives the place of each number's first key.
pub fn first_appearances(
    keys: &[u8],
    width: usize,
    codes: &mut [i64],
    context: Context,
) -> Result<Vec<i64>> {
    #[inline(always)]
    fn number(keys: &[u8], width: usize, codes: &mut [i64], context: Context) -> Result<Vec<i64>> {
        let (mut seen, mut firsts, mut pace) = (Dictionary::default(), Vec::new(), context.pace());
        // A hash table's probes are mispredicted, which is slow where keys are few and shuffled.
        let mut recent = [(u64::MAX, -1); 1 << 10];
        for ((key, code), place) in keys.chunks_exact(width).zip(codes).zip(0..) {
            let word = key.try_into().ok().map(u64::from_ne_bytes);
            let mixed = word.map_or(0, |it| (it ^ it >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15));
            let slot = &mut recent[(mixed >> 54) as usize];
            if word != Some(slot.0) || slot.1 < 0 {
                *slot = (word.unwrap_or(0), seen.insert(key, &mut pace)?.into());
                firsts.extend((seen.len() > firsts.len()).then_some(place));
            }
            *code = slot.1;
        }
        Ok(firsts)
    }
    ensure!(width > 0 && keys.len() == width * codes.len(), "expected keys of {width} bytes");
    if width == 8 { number(keys, 8, codes, context) } else { number(keys, width, codes, context) }
}

/// Merges the `N` terms that each row has, from its target, prediction and weight.
#[inline(always)]
fn reduced<const N: usize>(
    (targets, predictions, weights): (&[f64], &[f64], Option<&[f64]>),
    terms: impl Fn(f64, f64, f64) -> [f64; N],
    merge: impl Fn(f64, f64) -> f64,
) -> [f64; N] {
    let mut totals = [[0.0; LANES]; N];
    let mut add = |lane: usize, terms: [f64; N]| {
        for (totals, term) in totals.iter_mut().zip(terms) {
            totals[lane] = merge(totals[lane], term);
        }
    };
    let blocks = targets.as_chunks::<LANES>().0.iter().zip(predictions.as_chunks::<LANES>().0);
    for (block, (targets, predictions)) in blocks.enumerate() {
        let weights = weights.map_or([1.0; LANES], |all| all.as_chunks().0[block]);
        (0..LANES).for_each(|at| add(at, terms(targets[at], predictions[at], weights[at])));
    }
    for row in targets.len() / LANES * LANES..targets.len() {
        add(
            row % LANES,
            terms(targets[row], predictions[row], weights.map_or(1.0, |all| all[row])),
        );
    }
    totals.map(|lanes| lanes.into_iter().fold(0.0, &merge))
}

/// The root mean square error, the mean absolute error and the targets' deviation, at any
/// magnitude. The slices have one length; without rows, each is NaN.
pub fn errors(targets: &[f64], predictions: &[f64], weights: Option<&[f64]>) -> [f64; 3] {
    // Leave-one-out has a fold for each row.
    if let ([target], [prediction], None) = (targets, predictions, weights)
        && (target - prediction).is_finite()
    {
        return [(target - prediction).abs(), (target - prediction).abs(), 0.0];
    }
    let (rows, sum) = ((targets, predictions, weights), |a, b| a + b);
    let larger = |a: f64, b: f64| if b > a { b } else { a };
    let [unit, target_unit] =
        reduced(rows, |y, p, _| [(y - p).abs(), y.abs()], larger).map(unit_for);
    // Measured from its first value, a constant target has a deviation of exactly 0.
    let first = targets.first().map_or(0.0, |y| y * target_unit);
    let terms = |y: f64, prediction: f64, weight: f64| {
        let error = (y - prediction) * unit;
        [weight, weight * error * error, weight * error.abs(), weight * (y * target_unit - first)]
    };
    let [total, squares, sizes, shifts] = reduced(rows, terms, sum);
    let mean = shifts / total;
    let [spread] = reduced(rows, |y, _, it| [it * (y * target_unit - first - mean).powi(2)], sum);
    [(squares / total).sqrt() / unit, sizes / total / unit, (spread / total).sqrt() / target_unit]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::unwatched;
    use crate::kernel::tests::assert_close;

    #[test]
    fn keys_of_any_width_are_numbered_as_they_come() {
        let values: Vec<u64> = (0..9000).map(|at| u64::MAX - at * 7 % 3000).collect();
        for width in [2, 8] {
            let keys: Vec<u8> =
                values.iter().flat_map(|it| it.to_le_bytes()[..width].to_vec()).collect();
            let mut codes = vec![0; values.len()];
            let firsts = unwatched(1, |it| first_appearances(&keys, width, &mut codes, it));
            assert!(firsts.unwrap().into_iter().eq(0..3000));
            assert!(codes.into_iter().eq((0..9000).map(|at| at % 3000)));
        }
    }

    #[test]
    fn a_weight_is_that_many_rows_at_any_magnitude() {
        for scale in [1e-300, 1.0, 1e300] {
            let scaled = |values: &[f64]| Vec::from_iter(values.iter().map(|x| x * scale));
            let (targets, zeros) = (scaled(&[1.0, 1.0, -3.0, -3.0, 1.0, -3.0]), [0.0; 6]);
            let weighted = errors(&targets[1..], &zeros[1..], Some(&[2.0, 1.0, 1.0, 1.0, 1.0]));
            for found in [errors(&targets, &zeros, None), weighted] {
                assert_close(&found.map(|x| x / scale), &[5f64.sqrt(), 2.0, 2.0], 1e-15);
            }
        }
        assert_eq!(errors(&[0.1; 7], &[0.1; 7], None), [0.0; 3]);
        assert_eq!(errors(&[1.0], &[4.0], None), errors(&[1.0], &[4.0], Some(&[1.0])));
        assert!(errors(&[], &[], None).iter().all(|x| x.is_nan()));
    }
}
