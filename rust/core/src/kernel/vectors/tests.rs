use super::*;
use crate::Random;
use crate::job::unwatched;
use crate::kernel::{Map, Mapped, Precision, Stored, fill_rows};
use crate::simd::at_every_level;

const MEASURES: [Measure; 3] = [Measure::Product, Measure::SquaredDistance, Measure::L1Distance];

type Draw = fn(&mut Random) -> f64;

/// A width and a kind of value for each form.
const FORMS: [(usize, Draw); 8] = [
    (3, |random| random.unit() + 1.7e9),
    (40, |random| random.unit() - 0.3),
    (20, |random| random.unit() + 1e6),
    (90, |random| f64::from(random.unit() < 0.1)),
    (99, |random| random.below(256) as f64 / 255.0),
    (70, |random| random.below(9) as f64 - 4.0),
    (120, |random| if random.unit() < 0.1 { random.unit() - 0.5 } else { 0.0 }),
    (1100, |random| if random.unit() < 0.005 { random.unit() - 0.5 } else { 0.0 }),
];

fn drawn(rows: usize, (width, draw): (usize, Draw), random: &mut Random) -> Matrix {
    Matrix::dense(rows, width, (0..rows * width).map(|_| draw(random)).collect::<Vec<_>>()).unwrap()
}

fn values<T: Precision>(source: &dyn Source, context: Context) -> Vec<f64> {
    let (left, right) = source.shape();
    let numbers = |count: usize| (0..count as u32).collect::<Vec<_>>();
    let columns = T::columns(source, &numbers(right), context).unwrap();
    let mut out = vec![T::ZERO; left * right];
    let mut rows: Vec<_> = out.chunks_mut(right).collect();
    fill_rows(&*columns, &numbers(left), &mut rows, context).unwrap();
    out.iter().map(|value| value.wide()).collect()
}

fn assert_within_bounds(source: &dyn Source, context: Context) {
    let bounds = source.bounds();
    if bounds.error().is_finite() {
        for (exact, fast) in
            values::<f64>(source, context).iter().zip(values::<f32>(source, context))
        {
            let size = exact.abs();
            let allowed = bounds.absolute + bounds.root * size.sqrt() + bounds.relative * size;
            assert!((exact - fast).abs() <= allowed + 1e-20, "{exact} {fast} {bounds:?}");
            assert!(size <= bounds.largest * (1.0 + 1e-12));
        }
    }
}

#[test]
fn every_form_matches_the_definition_and_keeps_its_bounds() {
    let mut random = Random::new(1);
    at_every_level(|| {
        for (form, measure) in FORMS.into_iter().flat_map(|form| MEASURES.map(|m| (form, m))) {
            let left = drawn(7, form, &mut random);
            let right = drawn(270, form, &mut random).to_sparse().unwrap();
            for right in [None, Some(&right)] {
                unwatched(1, |context| {
                    let source = between_vectors(measure, &left, right, context).unwrap();
                    let plain = Plain::new(measure, left.clone(), right.cloned());
                    let expected = values::<f64>(&plain, context);
                    for (got, want) in values::<f64>(&*source, context).iter().zip(expected) {
                        assert!((got - want).abs() <= 1e-12 * want.abs() + 1e-14, "{got} {want}");
                    }
                    assert_within_bounds(&*source, context);
                    let gamma = 1.0 / source.bounds().largest;
                    let maps = match measure {
                        Measure::Product => [
                            Map::Polynomial { gamma, offset: 1.0, degree: 5 },
                            Map::Sigmoid { gamma, offset: -0.5 },
                        ],
                        _ => [gamma, 50.0 * gamma].map(|gamma| Map::Exponential { gamma }),
                    };
                    for map in maps {
                        assert_within_bounds(&Mapped::new(source.clone(), map), context);
                    }
                });
            }
        }
    });
}

#[test]
fn a_stored_source_has_its_origins_values_in_any_layout() {
    let mut random = Random::new(2);
    let rows = drawn(450, FORMS[1], &mut random);
    let mut order: Vec<u32> = (100..450).chain(0..100).collect();
    unwatched(2, |context| {
        let origin = between_vectors(Measure::SquaredDistance, &rows, None, context).unwrap();
        for _ in 0..2 {
            let stored = Stored::new(origin.clone(), &order, context).unwrap();
            let rounded =
                values::<f64>(&*origin, context).into_iter().map(|value| f64::from(value as f32));
            assert!(rounded.eq(values::<f32>(&stored, context)));
            random.shuffle(&mut order);
        }
    });
}
