//! Exact decimal numbers: an integer coefficient and a count of digits after the point.
//!
//! The scale is also how many digits print, so `1.0` and `1.00` are equal but not identical. A coefficient that fits
//! an `i128` is always held as one, and arithmetic on such numbers allocates only if it overflows.

mod arithmetic;
mod encoding;
mod math;
mod text;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::f64::consts::LOG2_10;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use arithmetic::Rounding;
use num_bigint::{BigInt, Sign};
use num_traits::ToPrimitive;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{SqlResult, Type};

const SCALE_MAX: i32 = 16_383;
const WHOLE_DIGITS_MAX: i32 = 131_072;

/// An `i128` with the alignment of a pointer, which keeps a value at 32 bytes.
#[derive(Clone, Copy)]
#[repr(C, packed(8))]
struct Packed(i128);

#[derive(Clone)]
enum Repr {
    Small { coefficient: Packed, scale: u16 },
    Big { coefficient: Arc<BigInt>, scale: u16 },
    Infinity,
    NegativeInfinity,
    NaN,
}

#[derive(Clone)]
pub struct Numeric(Repr);

const POWERS_OF_TEN: [i128; 39] = {
    let (mut powers, mut exponent) = ([1; 39], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

#[inline]
fn multiply(a: i128, b: i128) -> Option<i128> {
    // A checked 128-bit product is slow, and one of two 64-bit factors cannot overflow.
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        _ => a.checked_mul(b),
    }
}

#[inline]
fn shift(coefficient: i128, digits: i32) -> Option<i128> {
    if digits == 0 { Some(coefficient) } else { multiply(coefficient, *POWERS_OF_TEN.get(digits as usize)?) }
}

fn power_of_ten(exponent: i32) -> BigInt {
    BigInt::from(10).pow(exponent.unsigned_abs())
}

impl Numeric {
    pub const ZERO: Numeric = Numeric::new(0, 0);
    pub const ONE: Numeric = Numeric::new(1, 0);
    pub const NAN: Numeric = Numeric(Repr::NaN);
    pub const INFINITY: Numeric = Numeric(Repr::Infinity);
    pub const NEG_INFINITY: Numeric = Numeric(Repr::NegativeInfinity);

    /// `coefficient / 10^scale`.
    #[inline]
    pub const fn new(coefficient: i128, scale: u8) -> Numeric {
        Numeric::small(coefficient, scale as i32)
    }

    #[inline]
    const fn small(coefficient: i128, scale: i32) -> Numeric {
        Numeric(Repr::Small { coefficient: Packed(coefficient), scale: scale as u16 })
    }

    /// `coefficient / 10^scale`, which must be within the limits of the type. A negative scale is multiplied out.
    fn big(coefficient: BigInt, scale: i32) -> SqlResult<Numeric> {
        if scale < 0 {
            return Numeric::big(coefficient * power_of_ten(scale), 0);
        }
        let number = match coefficient.to_i128() {
            _ if scale > SCALE_MAX => return Err(Type::Numeric.out_of_range()),
            Some(small) => return Ok(Numeric::small(small, scale)),
            None => Numeric(Repr::Big { coefficient: Arc::new(coefficient), scale: scale as u16 }),
        };
        // Counting digits is slow, and no number with fewer bits than this has too many.
        let may_overflow = number.coefficient().bits() >= (f64::from(WHOLE_DIGITS_MAX) * LOG2_10) as u64;
        if may_overflow && number.exponent() >= WHOLE_DIGITS_MAX {
            return Err(Type::Numeric.out_of_range());
        }
        Ok(number)
    }

    fn infinity(sign: i32) -> Numeric {
        match sign {
            0 => Numeric::NAN,
            1.. => Numeric::INFINITY,
            _ => Numeric::NEG_INFINITY,
        }
    }

    #[inline]
    fn as_small(&self) -> Option<(i128, i32)> {
        match self.0 {
            Repr::Small { coefficient, scale } => Some((coefficient.0, scale.into())),
            _ => None,
        }
    }

    /// Both coefficients at the larger scale, and that scale, if they fit.
    #[inline]
    fn aligned_small(&self, other: &Numeric) -> Option<(i128, i128, i32)> {
        let ((a, a_scale), (b, b_scale)) = (self.as_small()?, other.as_small()?);
        let scale = a_scale.max(b_scale);
        Some((shift(a, scale - a_scale)?, shift(b, scale - b_scale)?, scale))
    }

    fn aligned(&self, other: &Numeric) -> (BigInt, BigInt, i32) {
        let scale = self.scale().max(other.scale());
        let align = |number: &Numeric| &*number.coefficient() * power_of_ten(scale - number.scale());
        (align(self), align(other), scale)
    }

    /// Zero if the number is not finite.
    fn coefficient(&self) -> Cow<'_, BigInt> {
        match &self.0 {
            Repr::Big { coefficient, .. } => Cow::Borrowed(coefficient),
            _ => Cow::Owned(self.as_small().map_or(0, |(coefficient, _)| coefficient).into()),
        }
    }

    /// Lends the decimal digits of the coefficient, without a sign, to `consume`.
    fn with_digits<R>(&self, consume: impl FnOnce(&str) -> R) -> R {
        match self.as_small() {
            Some((coefficient, _)) => consume(itoa::Buffer::new().format(coefficient.unsigned_abs())),
            None => consume(&self.coefficient().magnitude().to_string()),
        }
    }

    /// The power of ten of the first digit.
    fn exponent(&self) -> i32 {
        self.with_digits(str::len) as i32 - 1 - self.scale()
    }

    /// The number of digits after the point.
    #[inline]
    pub fn scale(&self) -> i32 {
        match self.0 {
            Repr::Small { scale, .. } | Repr::Big { scale, .. } => scale.into(),
            _ => 0,
        }
    }

    /// The least scale that loses no digit but zeros.
    pub fn min_scale(&self) -> i32 {
        let zeros = self.with_digits(|digits| digits.len() - digits.trim_end_matches('0').len());
        if self.is_zero() { 0 } else { (self.scale() - zeros as i32).max(0) }
    }

    #[inline]
    pub fn is_finite(&self) -> bool {
        matches!(self.0, Repr::Small { .. } | Repr::Big { .. })
    }

    pub fn is_nan(&self) -> bool {
        matches!(self.0, Repr::NaN)
    }

    pub fn is_zero(&self) -> bool {
        matches!(self.as_small(), Some((0, _)))
    }

    /// -1, 0 or 1; 0 for NaN.
    pub fn signum(&self) -> i32 {
        match &self.0 {
            Repr::Small { coefficient, .. } => { coefficient.0 }.signum() as i32,
            Repr::Big { coefficient, .. } if coefficient.sign() == Sign::Minus => -1,
            Repr::Big { .. } | Repr::Infinity => 1,
            Repr::NegativeInfinity => -1,
            Repr::NaN => 0,
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        if let Repr::Big { coefficient, .. } = &self.0 { 48 + coefficient.bits() as usize / 8 } else { 0 }
    }

    fn rank(&self) -> i32 {
        match self.0 {
            Repr::NegativeInfinity => -2,
            Repr::Infinity => 2,
            Repr::NaN => 3,
            _ => self.signum(),
        }
    }
}

impl Default for Numeric {
    fn default() -> Numeric {
        Numeric::ZERO
    }
}

macro_rules! from_integers {
    ($($integer:ty)*) => {$(
        impl From<$integer> for Numeric {
            #[inline]
            fn from(value: $integer) -> Numeric {
                Numeric::new(value.into(), 0)
            }
        }
    )*};
}

from_integers!(i16 i32 i64 i128);

impl Ord for Numeric {
    #[inline]
    fn cmp(&self, other: &Numeric) -> Ordering {
        match self.aligned_small(other) {
            Some((a, b, _)) => a.cmp(&b),
            None => self.rank().cmp(&other.rank()).then_with(|| {
                let (a, b, _) = self.aligned(other);
                a.cmp(&b)
            }),
        }
    }
}

impl PartialOrd for Numeric {
    #[inline]
    fn partial_cmp(&self, other: &Numeric) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Numeric {
    #[inline]
    fn eq(&self, other: &Numeric) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Numeric {}

impl Hash for Numeric {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let mut key = weft_kv::Key::new();
        self.write_key(&mut key);
        state.write(&key);
    }
}

impl Serialize for Numeric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.long_cell().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Numeric {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Numeric, D::Error> {
        let cell = Vec::<u8>::deserialize(deserializer)?;
        Numeric::from_cell(&cell).ok_or_else(|| serde::de::Error::custom("damaged numeric"))
    }
}
