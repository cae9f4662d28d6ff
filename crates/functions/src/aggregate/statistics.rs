//! Variance, covariance and regression.

use serde::{Deserialize, Serialize};
use weft_types::{Numeric, SqlResult, Type, Value};

use super::State;
use super::sum::Total;
use crate::math::finite;
use crate::registry::Declarations;

/// What is taken off the count: nothing for a population, one for a sample.
const POPULATION: i64 = 0;
const SAMPLE: i64 = 1;

pub(super) fn declare(all: &mut Declarations) {
    use Type::{Float4, Float8, Int2, Int4, Int8};
    for exact in [Int2, Int4, Int8, Type::Numeric] {
        aggregates! { all;
            ["var_pop"] (exact) -> Type::Numeric, Squares = |sums| sums.spread(POPULATION, false);
            ["var_samp", "variance"] (exact) -> Type::Numeric, Squares = |sums| sums.spread(SAMPLE, false);
            ["stddev_pop"] (exact) -> Type::Numeric, Squares = |sums| sums.spread(POPULATION, true);
            ["stddev_samp", "stddev"] (exact) -> Type::Numeric, Squares = |sums| sums.spread(SAMPLE, true);
        }
    }
    for float in [Float4, Float8] {
        aggregates! { all;
            ["var_pop"] (float) -> Float8, Moments = |m| Ok(m.mean(m.xx, POPULATION).into());
            ["var_samp", "variance"] (float) -> Float8, Moments = |m| Ok(m.mean(m.xx, SAMPLE).into());
            ["stddev_pop"] (float) -> Float8, Moments = |m| Ok(m.mean(m.xx, POPULATION).map(f64::sqrt).into());
            ["stddev_samp", "stddev"] (float) -> Float8, Moments = |m| Ok(m.mean(m.xx, SAMPLE).map(f64::sqrt).into());
        }
    }
    aggregates! { all;
        ["covar_pop"] (Float8, Float8) -> Float8, Moments = |m| Ok(m.mean(m.xy, POPULATION).into());
        ["covar_samp"] (Float8, Float8) -> Float8, Moments = |m| Ok(m.mean(m.xy, SAMPLE).into());
        ["corr"] (Float8, Float8) -> Float8, Moments =
            |m| Ok((m.xx != 0.0 && m.yy != 0.0).then(|| m.xy / (m.xx * m.yy).sqrt()).into());
        ["regr_count"] (Float8, Float8) -> Int8, Moments = |m| Ok(m.count.into());
        ["regr_avgx"] (Float8, Float8) -> Float8, Moments = |m| Ok(m.mean(m.x, POPULATION).into());
        ["regr_avgy"] (Float8, Float8) -> Float8, Moments = |m| Ok(m.mean(m.y, POPULATION).into());
        ["regr_sxx"] (Float8, Float8) -> Float8, Moments = |m| Ok((m.count > 0).then_some(m.xx).into());
        ["regr_syy"] (Float8, Float8) -> Float8, Moments = |m| Ok((m.count > 0).then_some(m.yy).into());
        ["regr_sxy"] (Float8, Float8) -> Float8, Moments = |m| Ok((m.count > 0).then_some(m.xy).into());
        ["regr_slope"] (Float8, Float8) -> Float8, Moments = |m| m.fitted(m.xy / m.xx);
        ["regr_intercept"] (Float8, Float8) -> Float8, Moments =
            |m| m.fitted((m.y - m.x * m.xy / m.xx) / m.count as f64);
        ["regr_r2"] (Float8, Float8) -> Float8, Moments =
            |m| m.fitted(if m.yy == 0.0 { 1.0 } else { m.xy * m.xy / (m.xx * m.yy) });
    }
}

/// Exact sums of values and of their squares.
#[derive(Default, Serialize, Deserialize)]
struct Squares {
    count: i64,
    sum: Numeric,
    squares: Numeric,
}

impl Squares {
    fn spread(&self, correction: i64, takes_root: bool) -> SqlResult<Value> {
        if self.count <= correction {
            return Ok(Value::Null);
        }
        let count = Numeric::from(self.count);
        let numerator = count.mul(&self.squares)?.sub(&self.sum.mul(&self.sum)?)?;
        if numerator.is_zero() {
            return Ok(Numeric::ZERO.into());
        }
        let variance = numerator.div(&count.mul(&(self.count - correction).into())?)?;
        Ok(if takes_root { variance.sqrt_to_scale(variance.scale())? } else { variance }.into())
    }
}

impl State for Squares {
    fn add(&mut self, args: &[Value]) -> SqlResult<()> {
        let Some(value) = args.first().and_then(Numeric::of) else { return Ok(()) };
        let squares = value.mul(&value)?;
        if squares.scale() < 2 * value.scale() {
            return Err(weft_types::SqlError::unsupported(
                "the variance of numbers whose squares have too many digits",
            ));
        }
        self.merge(Squares { count: 1, squares, sum: value })
    }

    fn merge(&mut self, later: Squares) -> SqlResult<()> {
        let (sum, squares) = (self.sum.add(&later.sum)?, self.squares.add(&later.squares)?);
        *self = Squares { count: self.count + later.count, sum, squares };
        Ok(())
    }
}

/// Sums of pairs of floats, and sums of products of their distances from the means, which unlike raw squares do not
/// cancel (the method of Youngs and Cramer). With one argument, both of a pair are that argument.
#[derive(Default, Serialize, Deserialize)]
struct Moments {
    count: i64,
    x: f64,
    y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

impl Moments {
    fn mean(&self, sum: f64, correction: i64) -> Option<f64> {
        (self.count > correction).then(|| sum / (self.count - correction) as f64)
    }

    /// No line fits points that all have one x.
    fn fitted(&self, result: f64) -> SqlResult<Value> {
        Ok((self.xx != 0.0).then_some(result).into())
    }
}

impl State for Moments {
    fn add(&mut self, args: &[Value]) -> SqlResult<()> {
        let (Some(y), Some(x)) = (args.first().and_then(Value::as_f64), args.last().and_then(Value::as_f64)) else {
            return Ok(());
        };
        let (before, count) = (self.count as f64, self.count as f64 + 1.0);
        (self.count, self.x, self.y) = (self.count + 1, self.x.plus(&x)?, self.y.plus(&y)?);
        let (dx, dy) = (x * count - self.x, y * count - self.y);
        // PostgreSQL rounds these two ways, and the last digit shows it.
        let scale = |product: f64| match args.len() {
            _ if before == 0.0 => product * 0.0,
            1 => product / (count * before),
            _ => product * (1.0 / (count * before)),
        };
        for (sum, product) in [(&mut self.xx, dx * dx), (&mut self.yy, dy * dy), (&mut self.xy, dx * dy)] {
            *sum = finite(*sum + scale(product), [self.x, self.y])?;
        }
        Ok(())
    }

    fn merge(&mut self, later: Moments) -> SqlResult<()> {
        let (a, b) = (self.count as f64, later.count as f64);
        let (dx, dy) = (self.x / a - later.x / b, self.y / a - later.y / b);
        let between = |product: f64| if a * b > 0.0 { a * b * product / (a + b) } else { 0.0 };
        *self = Moments {
            count: self.count + later.count,
            x: self.x.plus(&later.x)?,
            y: self.y.plus(&later.y)?,
            xx: (self.xx + later.xx).plus(&between(dx * dx))?,
            yy: (self.yy + later.yy).plus(&between(dy * dy))?,
            xy: (self.xy + later.xy).plus(&between(dx * dy))?,
        };
        Ok(())
    }
}
