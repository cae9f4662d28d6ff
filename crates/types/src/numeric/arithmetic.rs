//! The four operations and rounding, with the scales that PostgreSQL gives their results.

use std::ops::Neg;
use std::sync::Arc;

use num_bigint::BigInt;
use num_integer::Integer;
use num_traits::{Signed, ToPrimitive};

use super::{Numeric, POWERS_OF_TEN, Repr, SCALE_MAX, WHOLE_DIGITS_MAX, multiply, power_of_ten, shift};
use crate::{SqlError, SqlResult, Type, sql_error};

/// An inexact result has at least this many significant digits, so it is never worse than a float's.
pub(super) const SIGNIFICANT_DIGITS: i32 = 16;
pub(super) const INEXACT_SCALE_MAX: i32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// A tie goes away from zero.
    Nearest,
    TowardZero,
    Floor,
    Ceiling,
}

impl Rounding {
    #[inline]
    pub(super) fn divide<T: Integer + Signed + Clone>(self, dividend: T, divisor: T) -> T {
        let (quotient, remainder) = dividend.div_rem(&divisor);
        let direction = remainder.signum() * divisor.signum();
        let moves_away = match self {
            Rounding::Nearest => remainder.abs() >= divisor.abs() - remainder.abs(),
            Rounding::TowardZero => false,
            Rounding::Floor => direction.is_negative(),
            Rounding::Ceiling => direction.is_positive(),
        };
        if moves_away { quotient + direction } else { quotient }
    }
}

impl Numeric {
    #[inline]
    pub fn add(&self, other: &Numeric) -> SqlResult<Numeric> {
        match self.aligned_small(other).and_then(|(a, b, scale)| Some((a.checked_add(b)?, scale))) {
            Some((sum, scale)) => Ok(Numeric::small(sum, scale)),
            None => self.add_big(other),
        }
    }

    fn add_big(&self, other: &Numeric) -> SqlResult<Numeric> {
        match (self.is_finite(), other.is_finite()) {
            (true, true) => {
                let (a, b, scale) = self.aligned(other);
                Numeric::big(a + b, scale)
            }
            (true, false) => Ok(other.clone()),
            (false, true) => Ok(self.clone()),
            (false, false) => Ok(if self == other { self.clone() } else { Numeric::NAN }),
        }
    }

    #[inline]
    pub fn sub(&self, other: &Numeric) -> SqlResult<Numeric> {
        self.add(&-other)
    }

    #[inline]
    pub fn mul(&self, other: &Numeric) -> SqlResult<Numeric> {
        let scale = self.scale() + other.scale();
        match self.as_small().zip(other.as_small()).and_then(|((a, _), (b, _))| multiply(a, b)) {
            Some(product) if scale <= SCALE_MAX => Ok(Numeric::small(product, scale)),
            _ if !self.is_finite() || !other.is_finite() => Ok(Numeric::infinity(self.signum() * other.signum())),
            _ => Numeric::rounded(&*self.coefficient() * &*other.coefficient(), scale, scale.min(SCALE_MAX)),
        }
    }

    pub fn div(&self, divisor: &Numeric) -> SqlResult<Numeric> {
        self.div_to_scale(divisor, self.quotient_scale(divisor), Rounding::Nearest)
    }

    /// PostgreSQL estimates the size of a quotient from the first base-10,000 digit of each operand.
    pub fn quotient_scale(&self, divisor: &Numeric) -> i32 {
        let ((weight, first), (divisor_weight, divisor_first)) = (self.first_group(), divisor.first_group());
        let weight = weight - divisor_weight - i32::from(first <= divisor_first);
        (SIGNIFICANT_DIGITS - 4 * weight).max(self.scale()).max(divisor.scale()).min(INEXACT_SCALE_MAX)
    }

    /// The power of 10,000 of the first base-10,000 digit, and that digit.
    pub(super) fn first_group(&self) -> (i32, u32) {
        if self.is_zero() {
            return (0, 0);
        }
        self.with_digits(|digits| {
            let exponent = digits.len() as i32 - 1 - self.scale();
            let leading = digits.bytes().chain([b'0'; 3]).take(exponent.rem_euclid(4) as usize + 1);
            (exponent.div_euclid(4), leading.fold(0, |group, digit| group * 10 + u32::from(digit - b'0')))
        })
    }

    pub fn div_to_scale(&self, divisor: &Numeric, scale: i32, rounding: Rounding) -> SqlResult<Numeric> {
        match (self.is_finite(), divisor.is_finite()) {
            _ if self.is_nan() || divisor.is_nan() => return Ok(Numeric::NAN),
            _ if divisor.is_zero() => return Err(SqlError::division_by_zero()),
            (false, false) => return Ok(Numeric::NAN),
            (false, true) => return Ok(Numeric::infinity(self.signum() * divisor.signum())),
            (true, false) => return Ok(Numeric::ZERO),
            (true, true) => {}
        }
        let excess = scale + divisor.scale() - self.scale();
        let (up, down) = (excess.max(0), (-excess).max(0));
        if let (Some((a, _)), Some((b, _))) = (self.as_small(), divisor.as_small())
            && let (Some(a), Some(b)) = (shift(a, up), shift(b, down))
            && a != i128::MIN
            && b != i128::MIN
        {
            return Ok(Numeric::small(rounding.divide(a, b), scale));
        }
        let (a, b) = (&*self.coefficient() * power_of_ten(up), &*divisor.coefficient() * power_of_ten(down));
        Numeric::big(rounding.divide(a, b), scale)
    }

    /// The remainder has the sign of the dividend.
    pub fn rem(&self, divisor: &Numeric) -> SqlResult<Numeric> {
        if let Some((a, b, scale)) = self.aligned_small(divisor)
            && let Some(remainder) = a.checked_rem(b)
        {
            return Ok(Numeric::small(remainder, scale));
        }
        match (self.is_finite(), divisor.is_finite()) {
            _ if self.is_nan() || divisor.is_nan() => Ok(Numeric::NAN),
            _ if divisor.is_zero() => Err(SqlError::division_by_zero()),
            (false, _) => Ok(Numeric::NAN),
            (true, false) => Ok(self.clone()),
            (true, true) => {
                let (a, b, scale) = self.aligned(divisor);
                Numeric::big(a % b, scale)
            }
        }
    }

    pub fn gcd(&self, other: &Numeric) -> SqlResult<Numeric> {
        let (a, b, scale) = self.aligned(other);
        if self.is_finite() && other.is_finite() { Numeric::big(gcd(&a, &b), scale) } else { Ok(Numeric::NAN) }
    }

    pub fn lcm(&self, other: &Numeric) -> SqlResult<Numeric> {
        let (a, b, scale) = self.aligned(other);
        if self.is_finite() && other.is_finite() {
            Numeric::big((&a * &b / gcd(&a, &b).max(1.into())).abs(), scale)
        } else {
            Ok(Numeric::NAN)
        }
    }

    pub fn abs(&self) -> Numeric {
        if self.signum() < 0 { -self } else { self.clone() }
    }

    /// Keeps exactly `scale` digits after the point; a negative scale clears digits before it.
    #[inline]
    pub fn round(&self, scale: i32, rounding: Rounding) -> SqlResult<Numeric> {
        if scale == self.scale() || !self.is_finite() { Ok(self.clone()) } else { self.rescale(scale, rounding) }
    }

    fn rescale(&self, scale: i32, rounding: Rounding) -> SqlResult<Numeric> {
        let scale = scale.clamp(-WHOLE_DIGITS_MAX - 1, SCALE_MAX);
        let dropped = self.scale() - scale;
        let small = self.as_small().and_then(|(coefficient, _)| match usize::try_from(dropped) {
            Ok(dropped) => shift(rounding.divide(coefficient, *POWERS_OF_TEN.get(dropped)?), (-scale).max(0)),
            Err(_) => shift(coefficient, -dropped),
        });
        match small {
            Some(coefficient) => Ok(Numeric::small(coefficient, scale.max(0))),
            None => Numeric::big(drop_digits(self.coefficient().into_owned(), dropped, rounding), scale),
        }
    }

    /// `coefficient / 10^from`, rounded to the scale `to`.
    pub(super) fn rounded(coefficient: BigInt, from: i32, to: i32) -> SqlResult<Numeric> {
        Numeric::big(drop_digits(coefficient, from - to, Rounding::Nearest), to)
    }

    /// Rounds for a column of type `numeric(precision, scale)`, and checks that the result fits it.
    pub(crate) fn fit(self, precision: i32, scale: i32) -> SqlResult<Numeric> {
        let (rounded, whole_digits) = (self.round(scale, Rounding::Nearest)?, precision - scale);
        let problem = match rounded.0 {
            Repr::Infinity | Repr::NegativeInfinity => "cannot hold an infinite value".into(),
            _ if rounded.signum() == 0 || rounded.exponent() < whole_digits => return Ok(rounded),
            _ if whole_digits == 0 => "must round to an absolute value less than 1".into(),
            _ => format!("must round to an absolute value less than 10^{whole_digits}"),
        };
        Err(sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow")
            .detail(format!("A field with precision {precision}, scale {scale} {problem}.")))
    }

    /// Rounds to the integer type `ty`, whose values are `T`.
    pub fn to_integer<T: TryFrom<i128>>(&self, ty: Type) -> SqlResult<T> {
        if !self.is_finite() {
            let name = if self.is_nan() { "NaN" } else { "infinity" };
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot convert {name} to {ty}"));
        }
        let whole = self.round(0, Rounding::Nearest)?.as_small();
        whole.and_then(|(whole, _)| T::try_from(whole).ok()).ok_or_else(|| ty.out_of_range())
    }
}

/// One division first, because the binary method is slow on numbers of very different sizes.
fn gcd(a: &BigInt, b: &BigInt) -> BigInt {
    let (small, large) = if a.bits() < b.bits() { (a, b) } else { (b, a) };
    if small.bits() == 0 { large.abs() } else { (large % small).gcd(small) }
}

/// A negative count appends zeros.
pub(super) fn drop_digits(coefficient: BigInt, count: i32, rounding: Rounding) -> BigInt {
    if count > 0 { rounding.divide(coefficient, power_of_ten(count)) } else { coefficient * power_of_ten(count) }
}

impl Neg for &Numeric {
    type Output = Numeric;

    #[inline]
    fn neg(self) -> Numeric {
        match self.as_small() {
            Some((coefficient, scale)) if coefficient != i128::MIN => Numeric::small(-coefficient, scale),
            _ if !self.is_finite() => Numeric::infinity(-self.signum()),
            _ => {
                let (negated, scale) = (-&*self.coefficient(), self.scale());
                match negated.to_i128() {
                    Some(small) => Numeric::small(small, scale),
                    None => Numeric(Repr::Big { coefficient: Arc::new(negated), scale: scale as u16 }),
                }
            }
        }
    }
}
