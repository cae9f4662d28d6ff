use weft_types::Rounding::{Ceiling, Floor, Nearest, TowardZero};
use weft_types::{Numeric, SqlResult, Style, Type, Value, sql_error};

use super::{Kind, outer_bucket, series};
use crate::CastContext::{Assignment, Implicit};
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        vector [Implicit] (x: Numeric) -> f64 = match x.to_f64() {
            float if float.is_normal() => float,
            _ => to_float(&x, Type::Float8)?,
        };
        scalar [Implicit] (x: Numeric) -> f32 = to_float(&x, Type::Float4)? as f32;
        scalar [Assignment] (x: f64) -> Numeric = Numeric::from_float(x, f64::DIGITS)?;
        scalar [Assignment] (x: f32) -> Numeric = Numeric::from_float(x.into(), f32::DIGITS)?;
        vector ["+"] (a: Numeric, b: Numeric) -> Numeric = a.add(&b)?;
        vector ["-"] (a: Numeric, b: Numeric) -> Numeric = a.sub(&b)?;
        vector ["*"] (a: Numeric, b: Numeric) -> Numeric = a.mul(&b)?;
        vector ["/"] (a: Numeric, b: Numeric) -> Numeric = a.div(&b)?;
        scalar ["%", "mod"] (a: Numeric, b: Numeric) -> Numeric = a.rem(&b)?;
        scalar ["div"] (a: Numeric, b: Numeric) -> Numeric = a.div_to_scale(&b, 0, TowardZero)?;
        scalar ["gcd"] (a: Numeric, b: Numeric) -> Numeric = a.gcd(&b)?;
        scalar ["lcm"] (a: Numeric, b: Numeric) -> Numeric = a.lcm(&b)?;
        scalar ["+"] (x: Numeric) -> Numeric = x;
        scalar ["-"] (x: Numeric) -> Numeric = -&x;
        scalar ["@", "abs"] (x: Numeric) -> Numeric = x.abs();
        scalar ["sign"] (x: Numeric) -> Numeric = if x.is_nan() { x } else { x.signum().into() };
        scalar ["round"] (x: Numeric) -> Numeric = x.round(0, Nearest)?;
        scalar ["round"] (x: Numeric, scale: i32) -> Numeric = x.round(scale, Nearest)?;
        scalar ["trunc"] (x: Numeric) -> Numeric = x.round(0, TowardZero)?;
        scalar ["trunc"] (x: Numeric, scale: i32) -> Numeric = x.round(scale, TowardZero)?;
        scalar ["floor"] (x: Numeric) -> Numeric = x.round(0, Floor)?;
        scalar ["ceil", "ceiling"] (x: Numeric) -> Numeric = x.round(0, Ceiling)?;
        scalar ["scale"] (x: Numeric) -> Option<i32> = x.is_finite().then(|| x.scale());
        scalar ["min_scale"] (x: Numeric) -> Option<i32> = x.is_finite().then(|| x.min_scale());
        scalar ["trim_scale"] (x: Numeric) -> Numeric = x.round(x.min_scale(), TowardZero)?;
        scalar ["sqrt"] (x: Numeric) -> Numeric = x.sqrt()?;
        scalar ["exp"] (x: Numeric) -> Numeric = x.exp()?;
        scalar ["ln"] (x: Numeric) -> Numeric = x.ln()?;
        scalar ["log", "log10"] (x: Numeric) -> Numeric = x.log(&10.into())?;
        scalar ["log"] (base: Numeric, x: Numeric) -> Numeric = x.log(&base)?;
        scalar ["^", "power", "pow"] (base: Numeric, exponent: Numeric) -> Numeric = base.pow(&exponent)?;
        scalar ["factorial"] (n: i64) -> Numeric = factorial(n)?;
        scalar ["width_bucket"] (x: Numeric, from: Numeric, to: Numeric, count: i32) -> i32 =
            width_bucket(&x, &from, &to, count)?;
        set ["generate_series"] (start: Numeric, stop: Numeric) -> Numeric =
            generate_series(start, stop, Numeric::ONE)?;
        set ["generate_series"] (start: Numeric, stop: Numeric, step: Numeric) -> Numeric =
            generate_series(start, stop, step)?;
    }
}

/// Goes through text, which rounds only once and refuses a number outside the float's range.
pub(crate) fn to_float(number: &Numeric, ty: Type) -> SqlResult<f64> {
    Ok(Value::parse(ty, &number.to_string(), &Style::default())?.as_f64().unwrap_or_default())
}

fn factorial(n: i64) -> SqlResult<Numeric> {
    match n {
        ..0 => Err(sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "factorial of a negative number is undefined")),
        0..=32_177 => (2..=n).try_fold(Numeric::ONE, |product, factor| product.mul(&factor.into())),
        _ => Err(Type::Numeric.out_of_range()),
    }
}

fn width_bucket(operand: &Numeric, from: &Numeric, to: &Numeric, count: i32) -> SqlResult<i32> {
    let kinds = [operand, from, to].map(|value| Kind::of(value.is_finite(), value.is_nan()));
    if let Some(bucket) = outer_bucket(operand, [from, to], count, kinds)? {
        return Ok(bucket);
    }
    let before = operand.sub(from)?.mul(&count.into())?.div_to_scale(&to.sub(from)?, 0, TowardZero)?;
    Ok(before.to_integer::<i32>(Type::Int4)? + 1)
}

fn generate_series(
    start: Numeric,
    stop: Numeric,
    step: Numeric,
) -> SqlResult<impl Iterator<Item = SqlResult<Numeric>>> {
    for (value, name) in [(&start, "start value"), (&stop, "stop value"), (&step, "step size")] {
        if !value.is_finite() {
            let kind = if value.is_nan() { "NaN" } else { "infinity" };
            return Err(sql_error!(INVALID_PARAMETER_VALUE, "{name} cannot be {kind}"));
        }
    }
    series(start, stop, step.signum(), move |last| last.add(&step).map(Some))
}
