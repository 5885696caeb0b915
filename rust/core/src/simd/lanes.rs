//! The traits that vector code is written against.

use std::ops::{Add, AddAssign, Div, Mul, Neg, Sub};

/// An instruction set.
pub trait Simd: Copy + 'static {
    type F32: Lanes<Scalar = f32>;
    type F64: Lanes<Scalar = f64>;
    /// How many vector registers a tile can count on.
    const REGISTERS: usize;

    /// Loads the first `F64::LANES` values.
    fn widen(values: &[f32]) -> Self::F64;
}

/// One register of floats.
pub trait Lanes:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    type Scalar: Real;
    const LANES: usize;

    fn splat(value: Self::Scalar) -> Self;
    /// Reads the first `LANES` values.
    fn load(values: &[Self::Scalar]) -> Self;
    /// Writes the first `LANES` values.
    fn store(self, out: &mut [Self::Scalar]);
    /// `self * factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `other` where either is NaN.
    fn min(self, other: Self) -> Self;
    /// `other` where either is NaN.
    fn max(self, other: Self) -> Self;
    /// `then` where `self > other`, else `otherwise`.
    fn select_greater(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// Bit `i` tells whether lane `i` of `self` is the greater.
    fn greater_bits(self, other: Self) -> u32;
    /// To the nearest integer, for magnitudes below 2²².
    fn round(self) -> Self;
    /// `self * 2^exponent`, for whole exponents in the normal range.
    fn scale(self, exponent: Self) -> Self;
    fn sum(self) -> Self::Scalar;
    fn largest(self) -> Self::Scalar;

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(Self::Scalar::ZERO)
    }

    #[inline(always)]
    fn of(value: f64) -> Self {
        Self::splat(Self::Scalar::of(value))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.max(Self::zero() - self)
    }
}

/// f32 or f64.
pub trait Real:
    bytemuck::Pod
    + Send
    + Sync
    + PartialOrd
    + std::fmt::Debug
    + From<u8>
    + AddAssign
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    type Vector<S: Simd>: Lanes<Scalar = Self>;
    const ZERO: Self;
    /// The largest relative error of one rounding.
    const ROUNDING: f64;
    const IS_F64: bool;

    fn of(value: f64) -> Self;
    fn of_integer(value: i32) -> Self;
    fn wide(self) -> f64;
    /// Loads the first `S::F64::LANES` values as f64.
    fn load_wide<S: Simd>(values: &[Self]) -> S::F64;
}

impl Real for f32 {
    type Vector<S: Simd> = S::F32;
    const ZERO: Self = 0.0;
    const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;
    const IS_F64: bool = false;

    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn of_integer(value: i32) -> Self {
        value as f32
    }

    #[inline(always)]
    fn wide(self) -> f64 {
        self as f64
    }

    #[inline(always)]
    fn load_wide<S: Simd>(values: &[Self]) -> S::F64 {
        S::widen(values)
    }
}

impl Real for f64 {
    type Vector<S: Simd> = S::F64;
    const ZERO: Self = 0.0;
    const ROUNDING: f64 = f64::EPSILON / 2.0;
    const IS_F64: bool = true;

    #[inline(always)]
    fn of(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn of_integer(value: i32) -> Self {
        value.into()
    }

    #[inline(always)]
    fn wide(self) -> f64 {
        self
    }

    #[inline(always)]
    fn load_wide<S: Simd>(values: &[Self]) -> S::F64 {
        S::F64::load(values)
    }
}
