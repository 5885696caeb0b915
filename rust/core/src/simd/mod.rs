//! Vector arithmetic, compiled for each instruction set and chosen at run time.
//!
//! Write a loop once against [`Simd`] and [`Lanes`] inside [`dispatch!`](crate::dispatch). Its
//! helpers must be `#[inline(always)]` functions, not closures, or they lose the instruction set.
//! All `unsafe` code of the project lives in this module.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod bytes;
mod exp;
mod lanes;
mod portable;
mod slices;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(target_arch = "x86_64")]
pub use bytes::{ByteProducts, Entry};
pub use exp::{exp, exp2, exp2_each, power};
pub use lanes::{Lanes, Real, Simd};
pub use portable::Portable;
pub use slices::{add_scaled, dot};
#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
pub use x86::{Avx2, Avx512};

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// What every processor of the architecture has: NEON on Arm, SSE2 on x86-64.
    Portable,
    Avx2,
    Avx512,
}

impl Level {
    fn supported() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            let avx512 = is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl");
            return if avx512 { Level::Avx512 } else { Level::Avx2 };
        }
        Level::Portable
    }

    pub fn name(self) -> &'static str {
        match self {
            Level::Portable if cfg!(target_arch = "aarch64") => "neon",
            Level::Portable => "portable",
            Level::Avx2 => "avx2",
            Level::Avx512 => "avx512",
        }
    }
}

/// The best level of this processor, or the lower one that `KERNML_SIMD` names.
#[inline]
pub fn level() -> Level {
    static LEVEL: LazyLock<Level> = LazyLock::new(|| {
        let forced = match std::env::var("KERNML_SIMD").as_deref() {
            Ok("portable" | "neon") => Level::Portable,
            Ok("avx2") => Level::Avx2,
            _ => Level::Avx512,
        };
        Level::supported().min(forced)
    });
    #[cfg(test)]
    if let Some(level) = TESTED.get() {
        return level;
    }
    *LEVEL
}

#[cfg(test)]
thread_local! {
    static TESTED: std::cell::Cell<Option<Level>> = const { std::cell::Cell::new(None) };
}

/// Runs a single-threaded test once for each level that this processor has.
#[cfg(test)]
pub fn at_every_level(mut test: impl FnMut()) {
    for level in [Level::Portable, Level::Avx2, Level::Avx512] {
        if level <= Level::supported() {
            TESTED.set(Some(level));
            test();
        }
    }
    TESTED.set(None);
}

/// Defines a function whose body is compiled once per instruction set. The first generic
/// parameter, which callers do not see, is the [`Simd`] in force:
///
/// `dispatch! { pub fn total<S, T: Real>(values: &[T]) -> T { ... } }`
#[macro_export]
macro_rules! dispatch {
    (
        $(#[$meta:meta])*
        $vis:vis fn $name:ident<$simd:ident $(, $generic:ident: $bound:path)*>(
            $($argument:ident: $kind:ty),* $(,)?
        ) $(-> $result:ty)? $body:block
    ) => {
        $(#[$meta])*
        #[allow(unsafe_code)]
        $vis fn $name<$($generic: $bound),*>($($argument: $kind),*) $(-> $result)? {
            #[inline(always)]
            #[allow(clippy::extra_unused_type_parameters)]
            fn body<$simd: $crate::simd::Simd $(, $generic: $bound)*>($($argument: $kind),*)
                $(-> $result)? $body

            #[cfg(target_arch = "x86_64")]
            {
                #[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")]
                fn avx512<$($generic: $bound),*>($($argument: $kind),*) $(-> $result)? {
                    body::<$crate::simd::Avx512 $(, $generic)*>($($argument),*)
                }
                #[target_feature(enable = "avx2,fma")]
                fn avx2<$($generic: $bound),*>($($argument: $kind),*) $(-> $result)? {
                    body::<$crate::simd::Avx2 $(, $generic)*>($($argument),*)
                }
                // SAFETY: `level` returns only levels whose features it has detected.
                match $crate::simd::level() {
                    $crate::simd::Level::Avx512 => {
                        return unsafe { avx512::<$($generic),*>($($argument),*) };
                    }
                    $crate::simd::Level::Avx2 => {
                        return unsafe { avx2::<$($generic),*>($($argument),*) };
                    }
                    $crate::simd::Level::Portable => {}
                }
            }
            body::<$crate::simd::Portable $(, $generic)*>($($argument),*)
        }
    };
}
