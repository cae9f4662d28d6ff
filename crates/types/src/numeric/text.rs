use std::fmt;
use std::iter::repeat_n;
use std::str::FromStr;

use num_bigint::BigInt;

use super::{Numeric, Repr, SCALE_MAX, WHOLE_DIGITS_MAX, shift};
use crate::io::{invalid_syntax, split_radix, split_sign, trim};
use crate::{SqlError, SqlResult, Type};

/// Whether `text` is digits, with single underscores between them.
fn is_digits(text: &str, radix: u32) -> bool {
    text.split('_').all(|group| !group.is_empty() && group.chars().all(|digit| digit.is_digit(radix)))
}

fn digits_of(text: &str) -> impl Iterator<Item = u8> + Clone {
    text.bytes().filter(|&byte| byte != b'_')
}

impl FromStr for Numeric {
    type Err = SqlError;

    fn from_str(text: &str) -> SqlResult<Numeric> {
        let (is_negative, unsigned) = split_sign(trim(text));
        let magnitude = match split_radix(unsigned) {
            _ if trim(text).eq_ignore_ascii_case("nan") => Some(Ok(Numeric::NAN)),
            _ if ["inf", "infinity"].iter().any(|name| name.eq_ignore_ascii_case(unsigned)) => {
                Some(Ok(Numeric::INFINITY))
            }
            (10, decimal) => parse_decimal(decimal),
            (radix, digits) => is_digits(digits, radix).then(|| parse_whole(digits, radix)),
        };
        let magnitude = magnitude.ok_or_else(|| invalid_syntax(Type::Numeric, text))??;
        Ok(if is_negative { -&magnitude } else { magnitude })
    }
}

fn parse_whole(digits: &str, radix: u32) -> SqlResult<Numeric> {
    let whole = BigInt::parse_bytes(&digits_of(digits).collect::<Vec<_>>(), radix).unwrap_or_default();
    if whole.bits() > 4 * WHOLE_DIGITS_MAX as u64 { Err(Type::Numeric.out_of_range()) } else { Numeric::big(whole, 0) }
}

/// `None` if the syntax is wrong.
fn parse_decimal(text: &str) -> Option<SqlResult<Numeric>> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (is_negative_exponent, exponent) = split_sign(exponent);
    let is_valid = [whole, fraction].iter().all(|part| part.is_empty() || is_digits(part, 10))
        && whole.len() + fraction.len() > 0
        && is_digits(exponent, 10);
    is_valid.then(|| {
        let exponent = digits_of(exponent).fold(0i64, |sum, digit| (sum * 10 + i64::from(digit - b'0')).min(1 << 40));
        let scale = digits_of(fraction).count() as i64 + if is_negative_exponent { exponent } else { -exponent };
        let scale = i32::try_from(scale).ok().filter(|scale| scale.unsigned_abs() < 1 << 30);
        let digits = digits_of(whole).chain(digits_of(fraction));
        Numeric::from_digits(digits, scale.ok_or_else(|| Type::Numeric.out_of_range())?)
    })
}

impl Numeric {
    /// The number whose coefficient has these ASCII digits.
    pub(super) fn from_digits(digits: impl Iterator<Item = u8> + Clone, scale: i32) -> SqlResult<Numeric> {
        let digits = digits.skip_while(|&digit| digit == b'0');
        let count = digits.clone().count() as i64;
        if scale > SCALE_MAX || count > 0 && count - i64::from(scale) > WHOLE_DIGITS_MAX.into() {
            return Err(Type::Numeric.out_of_range());
        }
        if count <= 38 {
            let coefficient = digits.clone().fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
            if let Some(coefficient) = shift(coefficient, if count == 0 { 0 } else { (-scale).max(0) }) {
                return Ok(Numeric::small(coefficient, scale.max(0)));
            }
        }
        Numeric::big(BigInt::parse_bytes(&digits.collect::<Vec<_>>(), 10).unwrap_or_default(), scale)
    }

    pub(crate) fn write_text(&self, out: &mut Vec<u8>) {
        if self.signum() < 0 {
            out.push(b'-');
        }
        match self.0 {
            Repr::NaN => out.extend_from_slice(b"NaN"),
            Repr::Infinity | Repr::NegativeInfinity => out.extend_from_slice(b"Infinity"),
            _ => self.with_digits(|digits| {
                let scale = self.scale() as usize;
                let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
                out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
                if scale > 0 {
                    out.push(b'.');
                    out.extend(repeat_n(b'0', scale - fraction.len()));
                    out.extend_from_slice(fraction);
                }
            }),
        }
    }

    /// The nearest float, which may be zero or infinite.
    pub fn to_f64(&self) -> f64 {
        match self.as_small() {
            // Both operands are exact, so the quotient is rounded only once.
            Some((coefficient, scale @ ..=22)) if coefficient.unsigned_abs() <= 1 << 53 => {
                coefficient as f64 / super::POWERS_OF_TEN[scale as usize] as f64
            }
            _ => self.to_string().parse().expect("every number prints as a float"),
        }
    }

    /// The float rounded to `digits` significant digits, without trailing zeros.
    pub fn from_float(value: f64, digits: u32) -> SqlResult<Numeric> {
        let number: Numeric = format!("{value:.*e}", digits as usize - 1).parse()?;
        number.round(number.min_scale(), super::Rounding::TowardZero)
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write_text(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

impl fmt::Debug for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
