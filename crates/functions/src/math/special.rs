//! Special functions, and random numbers that follow the session's seed.

use std::f64::consts::TAU;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use weft_types::{Numeric, Rounding, SqlResult, Type, sql_error};

use crate::Context;
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        vector ["erf"] (x: f64) -> f64 = libm::erf(x);
        vector ["erfc"] (x: f64) -> f64 = libm::erfc(x);
        vector ["gamma"] (x: f64) -> f64 = match libm::tgamma(x) {
            0.0 => return Err(sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: underflow")),
            result => checked(result, x.is_nan() || x == f64::INFINITY)?,
        };
        vector ["lgamma"] (x: f64) -> f64 = checked(libm::lgamma(x), !x.is_finite())?;
        scalar ["setseed"] (seed: f64) -> (), Volatile cx = match seed {
            -1.0..=1.0 => cx.session.set_seed(seed.to_bits()),
            _ => return Err(sql_error!(INVALID_PARAMETER_VALUE, "setseed parameter {seed} is out of allowed range [-1,1]")),
        };
        scalar ["random"] () -> f64, Volatile cx = generator(cx).random();
        scalar ["random"] (low: i32, high: i32) -> i32, Volatile cx = generator(cx).random_range(ordered(low, high)?);
        scalar ["random"] (low: i64, high: i64) -> i64, Volatile cx = generator(cx).random_range(ordered(low, high)?);
        scalar ["random"] (low: Numeric, high: Numeric) -> Numeric, Volatile cx = between(low, high, &mut generator(cx))?;
        scalar ["random_normal"] (mean: f64, deviation: f64) -> f64, Volatile cx = {
            let [radius, angle] = generator(cx).random::<[f64; 2]>();
            mean + deviation * (-2.0 * (1.0 - radius).ln()).sqrt() * (TAU * angle).sin()
        };
    }
}

fn checked(result: f64, may_be_infinite: bool) -> SqlResult<f64> {
    if result.is_finite() || may_be_infinite {
        Ok(result)
    } else {
        Err(sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow"))
    }
}

pub(crate) fn generator(context: &Context) -> SmallRng {
    SmallRng::seed_from_u64(context.session.next_seed().unwrap_or_else(rand::random))
}

fn ordered<T: Ord>(low: T, high: T) -> SqlResult<std::ops::RangeInclusive<T>> {
    if low > high {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "lower bound must be less than or equal to upper bound"));
    }
    Ok(low..=high)
}

/// At the larger of the bounds' scales.
fn between(low: Numeric, high: Numeric, generator: &mut SmallRng) -> SqlResult<Numeric> {
    if !low.is_finite() || !high.is_finite() {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "bounds of {} random numbers must be finite", Type::Numeric));
    }
    let (scale, (low, high)) = (low.scale().max(high.scale()), ordered(low, high)?.into_inner());
    let width = high.sub(&low)?.add(&format!("1e-{scale}").parse()?)?;
    // With twenty digits to spare, the remainder is as good as uniform.
    let digits: String = (0..width.to_string().len() + 20).map(|_| generator.random_range('0'..='9')).collect();
    low.add(&format!("{digits}e-{scale}").parse::<Numeric>()?.rem(&width)?)?.round(scale, Rounding::Nearest)
}
