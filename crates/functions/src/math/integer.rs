use num_integer::Integer;
use weft_types::{Numeric, SqlError, SqlResult};

use super::series;
use crate::CastContext::{Assignment, Explicit, Implicit};
use crate::declare::Typed;
use crate::registry::Declarations;

/// The result of a checked operation, or its type's error.
#[inline]
fn fits<T: Typed>(result: Option<T>) -> SqlResult<T> {
    result.ok_or_else(|| T::ty().out_of_range())
}

#[inline]
fn narrow<T: Typed + TryFrom<i128>>(wide: impl Into<i128>) -> SqlResult<T> {
    fits(T::try_from(wide.into()).ok())
}

#[inline]
fn round<T: Typed + TryFrom<i128>>(float: f64) -> SqlResult<T> {
    narrow(if float.is_nan() { i128::MAX } else { float.round_ties_even() as i128 })
}

#[inline]
fn divisor<T: Integer>(value: T) -> SqlResult<T> {
    if value.is_zero() { Err(SqlError::division_by_zero()) } else { Ok(value) }
}

macro_rules! arithmetic {
    ($all:ident; $($kind:ident $a:ty, $b:ty => $wide:ty;)*) => {$(declare! { $all;
        $kind ["+"] (a: $a, b: $b) -> $wide = fits(<$wide>::checked_add(a.into(), b.into()))?;
        $kind ["-"] (a: $a, b: $b) -> $wide = fits(<$wide>::checked_sub(a.into(), b.into()))?;
        $kind ["*"] (a: $a, b: $b) -> $wide = fits(<$wide>::checked_mul(a.into(), b.into()))?;
        $kind ["/"] (a: $a, b: $b) -> $wide = fits(<$wide>::checked_div(a.into(), divisor(b)?.into()))?;
    })*};
}

macro_rules! every_width {
    ($all:ident; $($int:ty)*) => {$(declare! { $all;
        vector ["%", "mod"] (a: $int, b: $int) -> $int = a.wrapping_rem(divisor(b)?);
        vector ["-"] (a: $int) -> $int = fits(a.checked_neg())?;
        scalar ["+"] (a: $int) -> $int = a;
        scalar ["@", "abs"] (a: $int) -> $int = fits(a.checked_abs())?;
        scalar ["&"] (a: $int, b: $int) -> $int = a & b;
        scalar ["|"] (a: $int, b: $int) -> $int = a | b;
        scalar ["#"] (a: $int, b: $int) -> $int = a ^ b;
        scalar ["~"] (a: $int) -> $int = !a;
        vector [Implicit] (a: $int) -> Numeric = a.into();
        vector [Implicit] (a: $int) -> f64 = a as f64;
        scalar [Implicit] (a: $int) -> f32 = a as f32;
        scalar [Assignment] (a: f32) -> $int = round(a.into())?;
        vector [Assignment] (a: f64) -> $int = round(a)?;
        scalar [Explicit] (a: $int) -> Vec<u8> = a.to_be_bytes().into();
        scalar [Explicit] (bytes: &[u8]) -> $int = {
            let value = bytes.iter().fold(0, |high, &byte| high << 8 | <$int>::from(byte));
            fits((bytes.len() <= size_of::<$int>()).then_some(value))?
        };
        scalar [Assignment] (a: Numeric) -> $int = a.to_integer(<$int>::ty())?;
    })*};
}

macro_rules! wide_only {
    ($all:ident; $($int:ty)*) => {$(declare! { $all;
        scalar ["<<"] (a: $int, bits: i32) -> $int = a.wrapping_shl(bits as u32);
        scalar [">>"] (a: $int, bits: i32) -> $int = a.wrapping_shr(bits as u32);
        scalar ["gcd"] (a: $int, b: $int) -> $int = narrow(i128::from(a).gcd(&b.into()))?;
        scalar ["lcm"] (a: $int, b: $int) -> $int = narrow(i128::from(a).lcm(&b.into()))?;
        scalar ["to_hex"] (a: $int) -> String = format!("{a:x}");
        scalar ["to_oct"] (a: $int) -> String = format!("{a:o}");
        scalar ["to_bin"] (a: $int) -> String = format!("{a:b}");
        set ["generate_series"] (start: $int, stop: $int) -> $int = (start..=stop).map(Ok);
        set ["generate_series"] (start: $int, stop: $int, step: $int) -> $int =
            series(start, stop, step.cmp(&0) as i32, move |last| Ok(last.checked_add(step)))?;
    })*};
}

pub(super) fn declare(all: &mut Declarations) {
    arithmetic! { all;
        scalar i16, i16 => i16;
        scalar i16, i32 => i32;
        scalar i16, i64 => i64;
        scalar i32, i16 => i32;
        vector i32, i32 => i32;
        vector i32, i64 => i64;
        scalar i64, i16 => i64;
        vector i64, i32 => i64;
        vector i64, i64 => i64;
    }
    every_width!(all; i16 i32 i64);
    wide_only!(all; i32 i64);
    declare! { all;
        scalar ["<<"] (a: i16, bits: i32) -> i16 = i32::from(a).wrapping_shl(bits as u32) as i16;
        scalar [">>"] (a: i16, bits: i32) -> i16 = i32::from(a).wrapping_shr(bits as u32) as i16;
        vector [Implicit] (a: i16) -> i32 = a.into();
        vector [Implicit] (a: i16) -> i64 = a.into();
        vector [Implicit] (a: i32) -> i64 = a.into();
        scalar [Assignment] (a: i32) -> i16 = narrow(a)?;
        scalar [Assignment] (a: i64) -> i16 = narrow(a)?;
        vector [Assignment] (a: i64) -> i32 = narrow(a)?;
    }
}
