//! Floats follow IEEE 754, except that overflow, underflow and division by zero are errors.

use std::f64::consts::PI;

use weft_types::{SqlError, SqlResult, sql_error};

use super::{Kind, outer_bucket};
use crate::CastContext::{Assignment, Implicit};
use crate::registry::Declarations;

/// Refuses an infinite result of finite operands.
#[inline]
pub(crate) fn finite<T: Into<f64> + Copy>(result: T, operands: [f64; 2]) -> SqlResult<T> {
    if result.into().is_infinite() && operands.iter().all(|operand| operand.is_finite()) {
        return Err(sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow"));
    }
    Ok(result)
}

/// Also refuses a zero result of operands that are neither zero nor infinite.
#[inline]
fn in_range<T: Into<f64> + Copy>(result: T, operands: [f64; 2]) -> SqlResult<T> {
    if result.into() == 0.0 && operands.iter().all(|operand| *operand != 0.0 && operand.is_finite()) {
        return Err(sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: underflow"));
    }
    finite(result, operands)
}

#[inline]
fn quotient<T: Into<f64> + Copy>(result: T, operands @ [a, b]: [f64; 2]) -> SqlResult<T> {
    if b == 0.0 && !a.is_nan() { Err(SqlError::division_by_zero()) } else { in_range(result, operands) }
}

fn to_float4(value: f64) -> SqlResult<f32> {
    in_range(value as f32, [value; 2])
}

/// Passes on an argument that is NaN or that `is_allowed`.
fn domain(value: f64, is_allowed: bool) -> SqlResult<f64> {
    if is_allowed || value.is_nan() {
        Ok(value)
    } else {
        Err(sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "input is out of range"))
    }
}

fn angle(value: f64) -> SqlResult<f64> {
    domain(value, value.is_finite())
}

fn ratio(value: f64) -> SqlResult<f64> {
    domain(value, value.abs() <= 1.0)
}

fn logarithm_argument(value: f64) -> SqlResult<f64> {
    let problem = if value == 0.0 { "zero" } else { "a negative number" };
    if value <= 0.0 {
        Err(sql_error!(INVALID_ARGUMENT_FOR_LOGARITHM, "cannot take logarithm of {problem}"))
    } else {
        Ok(value)
    }
}

fn power(base: f64, exponent: f64) -> SqlResult<f64> {
    let problem = if base == 0.0 && exponent < 0.0 {
        "zero raised to a negative power is undefined"
    } else if base < 0.0 && exponent.floor() < exponent {
        "a negative number raised to a non-integer power yields a complex result"
    } else {
        return in_range(base.powf(exponent), [base, exponent]);
    };
    Err(sql_error!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "{problem}"))
}

fn square_root(value: f64) -> SqlResult<f64> {
    if value < 0.0 {
        return Err(sql_error!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "cannot take square root of a negative number"));
    }
    Ok(value.sqrt())
}

/// The sine and cosine of an angle in degrees, exact where they are 0, 1/2 or 1.
fn sin_cos_degrees(degrees: f64) -> SqlResult<(f64, f64)> {
    let sine_to_30 = |x: f64| x.to_radians().sin() / 30f64.to_radians().sin() / 2.0;
    let cosine_to_60 = |x: f64| 1.0 - (1.0 - x.to_radians().cos()) / (1.0 - 60f64.to_radians().cos()) / 2.0;
    let sine = |x: f64| if x <= 30.0 { sine_to_30(x) } else { cosine_to_60(90.0 - x) };
    let turn = angle(degrees)? % 360.0;
    let half = if turn.abs() > 180.0 { 360.0 - turn.abs() } else { turn.abs() };
    let quarter = if half > 90.0 { 180.0 - half } else { half };
    let sign = |is_negative: bool| if is_negative { -1.0 } else { 1.0 };
    Ok((sign((turn < 0.0) != (turn.abs() > 180.0)) * sine(quarter), sign(half > 90.0) * sine(90.0 - quarter)))
}

/// Exact at 0, 1/2 and 1.
fn asin_degrees(value: f64) -> SqlResult<f64> {
    let size = ratio(value)?.abs();
    let degrees =
        if size <= 0.5 { size.asin() / 0.5f64.asin() * 30.0 } else { 90.0 - size.acos() / 0.5f64.acos() * 60.0 };
    Ok(degrees.copysign(value))
}

fn width_bucket(operand: f64, from: f64, to: f64, count: i32) -> SqlResult<i32> {
    let kinds = [operand, from, to].map(|value| Kind::of(value.is_finite(), value.is_nan()));
    // Halving keeps the differences finite.
    let shrink = if (to - from).is_finite() { 1.0 } else { 0.5 };
    let share = (operand * shrink - from * shrink) / (to * shrink - from * shrink);
    let inner = || ((f64::from(count) * share) as i32).min(count - 1) + 1;
    Ok(outer_bucket(&operand, [&from, &to], count, kinds)?.unwrap_or_else(inner))
}

macro_rules! arithmetic {
    ($all:ident; $($kind:ident $a:ty, $b:ty => $wide:ty;)*) => {$(declare! { $all;
        $kind ["+"] (a: $a, b: $b) -> $wide = finite(<$wide>::from(a) + <$wide>::from(b), [a.into(), b.into()])?;
        $kind ["-"] (a: $a, b: $b) -> $wide = finite(<$wide>::from(a) - <$wide>::from(b), [a.into(), b.into()])?;
        $kind ["*"] (a: $a, b: $b) -> $wide = in_range(<$wide>::from(a) * <$wide>::from(b), [a.into(), b.into()])?;
        $kind ["/"] (a: $a, b: $b) -> $wide = quotient(<$wide>::from(a) / <$wide>::from(b), [a.into(), b.into()])?;
    })*};
}

pub(super) fn declare(all: &mut Declarations) {
    arithmetic! { all;
        vector f32, f32 => f32;
        scalar f32, f64 => f64;
        scalar f64, f32 => f64;
        vector f64, f64 => f64;
    }
    declare! { all;
        vector [Implicit] (x: f32) -> f64 = x.into();
        scalar [Assignment] (x: f64) -> f32 = to_float4(x)?;
        scalar ["+"] (x: f32) -> f32 = x;
        scalar ["+"] (x: f64) -> f64 = x;
        scalar ["-"] (x: f32) -> f32 = -x;
        vector ["-"] (x: f64) -> f64 = -x;
        scalar ["@", "abs"] (x: f32) -> f32 = x.abs();
        vector ["@", "abs"] (x: f64) -> f64 = x.abs();
        scalar ["sign"] (x: f64) -> f64 = (i32::from(x > 0.0) - i32::from(x < 0.0)).into();
        vector ["round"] (x: f64) -> f64 = x.round_ties_even();
        vector ["floor"] (x: f64) -> f64 = x.floor();
        scalar ["ceil", "ceiling"] (x: f64) -> f64 = x.ceil();
        scalar ["trunc"] (x: f64) -> f64 = x.trunc();
        vector ["|/", "sqrt"] (x: f64) -> f64 = square_root(x)?;
        scalar ["||/", "cbrt"] (x: f64) -> f64 = x.cbrt();
        scalar ["^", "power", "pow"] (base: f64, exponent: f64) -> f64 = power(base, exponent)?;
        scalar ["exp"] (x: f64) -> f64 = in_range(x.exp(), [x; 2])?;
        scalar ["ln"] (x: f64) -> f64 = logarithm_argument(x)?.ln();
        scalar ["log", "log10"] (x: f64) -> f64 = logarithm_argument(x)?.log10();
        scalar ["pi"] () -> f64 = PI;
        scalar ["degrees"] (x: f64) -> f64 = finite(x / (PI / 180.0), [x; 2])?;
        scalar ["radians"] (x: f64) -> f64 = in_range(x.to_radians(), [x; 2])?;
        scalar ["sin"] (x: f64) -> f64 = angle(x)?.sin();
        scalar ["cos"] (x: f64) -> f64 = angle(x)?.cos();
        scalar ["tan"] (x: f64) -> f64 = angle(x)?.tan();
        scalar ["cot"] (x: f64) -> f64 = angle(x)?.tan().recip();
        scalar ["asin"] (x: f64) -> f64 = ratio(x)?.asin();
        scalar ["acos"] (x: f64) -> f64 = ratio(x)?.acos();
        scalar ["atan"] (x: f64) -> f64 = x.atan();
        scalar ["atan2"] (y: f64, x: f64) -> f64 = y.atan2(x);
        scalar ["sind"] (x: f64) -> f64 = sin_cos_degrees(x)?.0;
        scalar ["cosd"] (x: f64) -> f64 = sin_cos_degrees(x)?.1;
        scalar ["tand"] (x: f64) -> f64 = sin_cos_degrees(x).map(|(sin, cos)| sin / cos + 0.0)?;
        scalar ["cotd"] (x: f64) -> f64 = sin_cos_degrees(x).map(|(sin, cos)| cos / sin + 0.0)?;
        scalar ["asind"] (x: f64) -> f64 = asin_degrees(x)?;
        scalar ["acosd"] (x: f64) -> f64 = 90.0 - asin_degrees(x)?;
        scalar ["atand"] (x: f64) -> f64 = x.atan() / 1f64.atan() * 45.0;
        scalar ["atan2d"] (y: f64, x: f64) -> f64 = y.atan2(x) / 1f64.atan() * 45.0;
        scalar ["sinh"] (x: f64) -> f64 = x.sinh();
        scalar ["cosh"] (x: f64) -> f64 = x.cosh();
        scalar ["tanh"] (x: f64) -> f64 = x.tanh();
        scalar ["asinh"] (x: f64) -> f64 = x.asinh();
        scalar ["acosh"] (x: f64) -> f64 = domain(x, x >= 1.0)?.acosh();
        scalar ["atanh"] (x: f64) -> f64 = ratio(x)?.atanh();
        scalar ["width_bucket"] (x: f64, from: f64, to: f64, count: i32) -> i32 = width_bucket(x, from, to, count)?;
    }
}
