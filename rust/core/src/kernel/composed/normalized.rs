//! Functions of a kernel value k(x, y) and of k(x, x) and k(y, y): normalisations and distance.

use super::flushed;
use crate::kernel::{Bounds, Columns, Precision, Prepared, Profile, Source, stride};
use crate::simd::Real;
use crate::{Context, Result, dispatch, ensure};
use std::ops::Range;
use std::sync::Arc;

/// The base's f32 values are used only if the normalised ones then err by less than this.
const FAST_ERROR: f64 = 1e-5;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Cosine,
    Tanimoto,
    Dice,
    SquaredDistance,
}

pub struct WithDiagonals {
    base: Arc<dyn Source>,
    form: Form,
    /// The diagonals, or for the cosine their inverse roots.
    left: Vec<f64>,
    right: Vec<f64>,
    profile: Profile,
    from_fast: bool,
}

impl WithDiagonals {
    pub fn new(
        base: Arc<dyn Source>,
        form: Form,
        mut left: Vec<f64>,
        mut right: Vec<f64>,
    ) -> Result<Self> {
        ensure!(base.shape() == (left.len(), right.len()), "the diagonals do not fit the kernel");
        let diagonals = || left.iter().chain(&right).copied();
        let most = diagonals().fold(0.0, |most, value| value.abs().max(most));
        let finite = diagonals().all(|value| (4.0 * value).is_finite());
        ensure!(finite, "kernel overflow: scale the data down");
        let least = diagonals().filter(|&value| value > 0.0).fold(most, f64::min);
        let given = base.bounds();
        // Tanimoto's slope is at most twice Dice's, which is at most 2 / least.
        let slope = if form == Form::Tanimoto { 2.0 } else { 1.0 };
        let scale = if form == Form::Cosine { 1.0 } else { 2.0 } / least;
        let fast = Bounds {
            largest: 1.0,
            absolute: slope * scale * given.absolute,
            root: slope * (slope * scale).sqrt() * given.root,
            relative: slope * (given.relative + 4.0 * f32::ROUNDING),
        };
        let from_fast = form != Form::SquaredDistance
            && least > 1e-12
            && most < 1e18
            && given.error().is_finite()
            && fast.error() < FAST_ERROR;
        let bounds = match form {
            Form::SquaredDistance => Bounds::rounded(2.0 * (most + given.largest)),
            _ if from_fast => fast,
            _ => Bounds::rounded(1.0),
        };
        if form == Form::Cosine {
            for value in left.iter_mut().chain(&mut right) {
                *value = if *value > 0.0 { value.sqrt().recip() } else { 0.0 };
            }
        }
        let cost = base.cost() * if from_fast { 1.0 } else { 2.0 } + 0.2;
        let profile = Profile { cost, bounds, ..base.profile() };
        Ok(Self { base, form, left, right, profile, from_fast })
    }

    fn over<B: Precision>(&self, right: &[u32], context: Context) -> Result<Over<'_, B>> {
        let base = B::columns(&*self.base, right, context)?;
        let right = right.iter().map(|&row| B::of(self.right[row as usize])).collect();
        Ok(Over { source: self, base, right })
    }
}

impl Source for WithDiagonals {
    fn profile(&self) -> Profile {
        self.profile
    }

    fn exact(&self, right: &[u32], context: Context) -> Prepared<'_, f64> {
        Ok(Box::new(self.over::<f64>(right, context)?))
    }

    fn fast(&self, right: &[u32], context: Context) -> Prepared<'_, f32> {
        Ok(match self.from_fast {
            true => Box::new(self.over::<f32>(right, context)?),
            false => Box::new(self.over::<f64>(right, context)?),
        })
    }
}

/// Columns that compute in `B`, over the base's values in that precision.
struct Over<'a, B> {
    source: &'a WithDiagonals,
    base: Box<dyn Columns<B> + 'a>,
    right: Vec<B>,
}

impl<B: Real, T: Real> Columns<T> for Over<'_, B> {
    fn tile_shape(&self) -> (usize, usize) {
        self.base.tile_shape()
    }

    fn fill(
        &self,
        left: &[u32],
        columns: Range<usize>,
        out: &mut [T],
        context: Context,
    ) -> Result<()> {
        let stride = stride(&columns).max(1);
        let mut values = vec![B::ZERO; left.len() * stride];
        self.base.fill(left, columns.clone(), &mut values, context)?;
        for ((&row, values), out) in
            left.iter().zip(values.chunks(stride)).zip(out.chunks_mut(stride))
        {
            let own = B::of(self.source.left[row as usize]);
            apply(self.source.form, own, &self.right[columns.clone()], values, out);
        }
        Ok(())
    }
}

#[inline(always)]
fn ratio<B: Real>(above: B, below: B) -> B {
    if below == B::ZERO { B::ZERO } else { above / below }
}

dispatch! {
    fn apply<S, B: Real, T: Real>(form: Form, left: B, right: &[B], values: &[B], out: &mut [T]) {
        let places = out.iter_mut().zip(values.iter().zip(right));
        macro_rules! each {
            (|$k:ident, $right:ident| $value:expr) => {
                for (out, (&$k, &$right)) in places {
                    *out = flushed(T::of($value.wide()));
                }
            };
        }
        match form {
            Form::Cosine => each!(|k, right| k * (left * right)),
            Form::Tanimoto => each!(|k, right| ratio(k, left + right - k)),
            Form::Dice => each!(|k, right| ratio(k + k, left + right)),
            Form::SquaredDistance => each!(|k, right| {
                let distance = left + right - (k + k);
                if distance > B::ZERO { distance } else { B::ZERO }
            }),
        }
    }
}
