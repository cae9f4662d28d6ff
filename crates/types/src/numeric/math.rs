//! Roots, logarithms and powers. Each picks its result's scale as PostgreSQL does, then works in fixed point (an
//! integer that counts units of `10^-digits`) with enough spare digits to round rightly.

use std::f64::consts::{LN_2, LN_10, LOG10_E};

use num_bigint::BigInt;
use num_integer::Integer;
use num_traits::{Signed, ToPrimitive, Zero};

use super::arithmetic::{INEXACT_SCALE_MAX, SIGNIFICANT_DIGITS, drop_digits};
use super::{Numeric, Rounding, WHOLE_DIGITS_MAX, power_of_ten};
use crate::{SqlResult, Type, sql_error};

const SPARE_DIGITS: i32 = 24;
/// The largest argument of `exp`.
const EXP_MAX: f64 = 6000.0;

/// The scale of an inexact result whose first digit is near `10^exponent`.
fn result_scale(exponent: i32, operands: &[&Numeric]) -> i32 {
    operands.iter().map(|operand| operand.scale()).fold(SIGNIFICANT_DIGITS - exponent, i32::max).min(INEXACT_SCALE_MAX)
}

/// `2 atanh(z)`, which is `ln((1 + z) / (1 - z))`, for a small `z`.
fn log_series(z: BigInt, one: &BigInt) -> BigInt {
    let square = &z * &z / one;
    let (mut sum, mut power, mut divisor) = (BigInt::zero(), z, 1u32);
    while !power.is_zero() {
        sum += &power / divisor;
        power = power * &square / one;
        divisor += 2;
    }
    sum * 2
}

/// `e^x`, with `x` and the result in fixed point. The error grows with the result.
fn exp_fixed(x: BigInt, digits: i32) -> BigInt {
    let one = power_of_ten(digits);
    let halvings = (x.bits() + 10).saturating_sub(one.bits());
    let reduced = x >> halvings;
    let (mut sum, mut term, mut index) = (BigInt::zero(), one.clone(), 1u32);
    while !term.is_zero() {
        sum += &term;
        term = term * &reduced / &one / index;
        index += 1;
    }
    (0..halvings).fold(sum, |root, _| &root * &root / &one)
}

impl Numeric {
    fn to_fixed(&self, digits: i32) -> BigInt {
        drop_digits(self.coefficient().into_owned(), self.scale() - digits, Rounding::Nearest)
    }

    /// `ln |self|` in fixed point, from `|self| = fraction * 2^exponent`.
    fn ln_fixed(&self, digits: i32) -> BigInt {
        let (coefficient, unit, one) = (self.coefficient().abs(), power_of_ten(self.scale()), power_of_ten(digits));
        let exponent = coefficient.bits() as i64 - unit.bits() as i64;
        let (above, below) = (coefficient << (-exponent).max(0), unit << exponent.max(0));
        log_series((&above - &below) * &one / (above + below), &one) + log_series(&one / 3, &one) * exponent
    }

    /// `ln |self|`, roughly, for a number that may be beyond the range of a float.
    fn ln_estimate(&self) -> f64 {
        let coefficient = self.coefficient().abs();
        let dropped = coefficient.bits().saturating_sub(64);
        (coefficient >> dropped).to_f64().unwrap_or(1.0).ln() + dropped as f64 * LN_2 - f64::from(self.scale()) * LN_10
    }

    /// About the power of ten of the first digit of `ln |self|`.
    fn ln_exponent(&self) -> SqlResult<i32> {
        let distance = self.abs().sub(&Numeric::ONE)?.abs();
        Ok(match distance {
            _ if distance.is_zero() => 0,
            _ if distance <= Numeric::new(1, 1) => distance.exponent(),
            _ => self.ln_estimate().abs().log10() as i32,
        })
    }

    fn check_log_argument(&self) -> SqlResult<()> {
        let problem = match self.signum() {
            -1 => "a negative number",
            0 if self.is_zero() => "zero",
            _ => return Ok(()),
        };
        Err(sql_error!(INVALID_ARGUMENT_FOR_LOGARITHM, "cannot take logarithm of {problem}"))
    }

    pub fn sqrt(&self) -> SqlResult<Numeric> {
        self.sqrt_to_scale(result_scale(2 * self.first_group().0 + 1, &[self]))
    }

    pub fn sqrt_to_scale(&self, scale: i32) -> SqlResult<Numeric> {
        if self.signum() < 0 {
            return Err(sql_error!(
                INVALID_ARGUMENT_FOR_POWER_FUNCTION,
                "cannot take square root of a negative number"
            ));
        }
        if !self.is_finite() {
            return Ok(self.clone());
        }
        let digits = (scale + 1).max(self.scale() / 2 + 1);
        Numeric::rounded(self.to_fixed(2 * digits).sqrt(), digits, scale)
    }

    pub fn exp(&self) -> SqlResult<Numeric> {
        if !self.is_finite() {
            return Ok(if self.signum() < 0 { Numeric::ZERO } else { self.clone() });
        }
        let estimate = self.to_f64();
        let exponent = (estimate.clamp(-EXP_MAX, EXP_MAX) * LOG10_E) as i32;
        let scale = result_scale(exponent, &[self]);
        if estimate.abs() >= EXP_MAX {
            return if estimate < 0.0 { Ok(Numeric::small(0, scale)) } else { Err(Type::Numeric.out_of_range()) };
        }
        let digits = scale + exponent.max(0) + SPARE_DIGITS;
        Numeric::rounded(exp_fixed(self.to_fixed(digits), digits), digits, scale)
    }

    pub fn ln(&self) -> SqlResult<Numeric> {
        self.check_log_argument()?;
        if !self.is_finite() {
            return Ok(self.clone());
        }
        let scale = result_scale(self.ln_exponent()?, &[self]);
        Numeric::rounded(self.ln_fixed(scale + SPARE_DIGITS), scale + SPARE_DIGITS, scale)
    }

    pub fn log(&self, base: &Numeric) -> SqlResult<Numeric> {
        if self.is_nan() || base.is_nan() {
            return Ok(Numeric::NAN);
        }
        base.check_log_argument().and(self.check_log_argument())?;
        match (self.is_finite(), base.is_finite()) {
            (false, false) => return Ok(Numeric::NAN),
            (false, true) => return Ok(Numeric::INFINITY),
            (true, false) => return Ok(Numeric::ZERO),
            (true, true) if *base == Numeric::ONE => return Err(crate::SqlError::division_by_zero()),
            (true, true) => {}
        }
        let base_exponent = base.ln_exponent()?;
        let scale = result_scale(self.ln_exponent()? - base_exponent, &[self, base]);
        let digits = scale + SPARE_DIGITS + 2 * (-base_exponent).max(0);
        let quotient = Rounding::Nearest.divide(self.ln_fixed(digits) * power_of_ten(scale), base.ln_fixed(digits));
        Numeric::big(quotient, scale)
    }

    pub fn pow(&self, exponent: &Numeric) -> SqlResult<Numeric> {
        if self.is_nan() || exponent.is_nan() {
            return Ok(if exponent.is_zero() || *self == Numeric::ONE { Numeric::ONE } else { Numeric::NAN });
        }
        let is_whole = exponent.min_scale() == 0;
        if self.is_zero() && exponent.signum() < 0 {
            return Err(sql_error!(
                INVALID_ARGUMENT_FOR_POWER_FUNCTION,
                "zero raised to a negative power is undefined"
            ));
        }
        if self.signum() < 0 && !is_whole {
            let message = "a negative number raised to a non-integer power yields a complex result";
            return Err(sql_error!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "{message}"));
        }
        let magnitude = match exponent.to_fixed(0).to_i32() {
            _ if !self.is_finite() || !exponent.is_finite() => self.abs().pow_infinite(exponent),
            Some(whole) if is_whole => self.pow_whole(whole, exponent)?,
            _ if self.is_zero() => Numeric::small(0, SIGNIFICANT_DIGITS),
            _ => self.pow_by_logarithm(exponent)?,
        };
        Ok(if self.signum() < 0 && exponent.to_fixed(0).is_odd() { -&magnitude } else { magnitude })
    }

    fn pow_infinite(&self, exponent: &Numeric) -> Numeric {
        match self.cmp(&Numeric::ONE) as i32 * exponent.signum() {
            0 => Numeric::ONE,
            1 => Numeric::INFINITY,
            _ => Numeric::ZERO,
        }
    }

    /// `|self| ^ whole`, by squaring numbers that are cut to the digits that matter.
    fn pow_whole(&self, whole: i32, exponent: &Numeric) -> SqlResult<Numeric> {
        let log10 = self.with_digits(|digits| {
            let leading = &digits[..digits.len().min(16)];
            let shift = (digits.len() - leading.len()) as i32 - self.scale();
            if self.is_zero() { 0.0 } else { leading.parse().map_or(0.0, f64::log10) + f64::from(shift) }
        });
        let size = f64::from(whole) * log10;
        if size > WHOLE_DIGITS_MAX.into() {
            return Err(Type::Numeric.out_of_range());
        }
        if size + 1.0 < (-INEXACT_SCALE_MAX).into() {
            return Ok(Numeric::small(0, INEXACT_SCALE_MAX));
        }
        let scale = result_scale(size as i32, &[self, exponent]);
        let kept_bits = 4 * (scale + (size as i32).max(0) + SPARE_DIGITS) as u64;
        let multiply = |(a, a_scale): &(BigInt, i32), (b, b_scale): &(BigInt, i32)| {
            let product = a * b;
            let dropped = (product.bits().saturating_sub(kept_bits) * 3 / 10) as i32;
            (drop_digits(product, dropped, Rounding::Nearest), a_scale + b_scale - dropped)
        };
        let base = (self.coefficient().abs(), if self.is_zero() { 0 } else { self.scale() });
        let (mut power, count) = ((BigInt::from(1), 0), whole.unsigned_abs());
        for bit in (0..u32::BITS - count.leading_zeros()).rev() {
            power = multiply(&power, &power);
            if count >> bit & 1 == 1 {
                power = multiply(&power, &base);
            }
        }
        let (power, power_scale) = power;
        if whole >= 0 {
            return Numeric::rounded(power, power_scale, scale);
        }
        let shift = scale + power_scale;
        Numeric::big(Rounding::Nearest.divide(power_of_ten(shift.max(0)), power * power_of_ten(shift.min(0))), scale)
    }

    /// `|self| ^ exponent`, as `exp(exponent * ln |self|)`.
    fn pow_by_logarithm(&self, exponent: &Numeric) -> SqlResult<Numeric> {
        let logarithm = |digits: i32| {
            let precise = digits + exponent.exponent().max(0) + SPARE_DIGITS;
            let product = self.ln_fixed(precise) * &*exponent.coefficient();
            drop_digits(product, precise + exponent.scale() - digits, Rounding::Nearest)
        };
        // Any number but 1 is at least 10^-scale away from it, which so large an exponent magnifies past every limit.
        let estimate = match self.abs().cmp(&Numeric::ONE) as i32 * exponent.signum() {
            0 => 0.0,
            sign if exponent.exponent() > self.scale() + 6 => f64::from(sign) * f64::INFINITY,
            _ => logarithm(9).to_f64().unwrap_or_default() / 1e9,
        };
        if estimate.abs() >= EXP_MAX {
            let underflow = Numeric::small(0, INEXACT_SCALE_MAX);
            return if estimate < 0.0 { Ok(underflow) } else { Err(Type::Numeric.out_of_range()) };
        }
        let size = (estimate * LOG10_E) as i32;
        let scale = result_scale(size, &[self, exponent]);
        let digits = scale + size.max(0) + SPARE_DIGITS;
        Numeric::rounded(exp_fixed(logarithm(digits), digits), digits, scale)
    }
}
