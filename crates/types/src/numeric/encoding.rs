//! A number's cell, key and binary form.
//!
//! Most cells are eight bytes, so that their column has a fixed width: a little-endian `i64` whose low byte is the
//! scale and whose other bytes are the coefficient. A longer cell is a `u16` scale and a two's-complement coefficient
//! of at least seven bytes. A one-byte cell is the class of a number that is not finite.

use std::iter::repeat_n;

use num_bigint::BigInt;
use weft_kv::Key;

use super::{Numeric, Repr, Rounding, SCALE_MAX};
use crate::key::invert;
use crate::{SqlResult, sql_error};

const NEGATIVE_INFINITY: u8 = 0x7e;
const NEGATIVE: u8 = 0x7f;
const ZERO: u8 = 0x80;
const POSITIVE: u8 = 0x81;
const INFINITY: u8 = 0x82;
const NAN: u8 = 0x83;

/// In a key, an exponent is three bytes, offset to be positive.
const EXPONENT_BIAS: i32 = 1 << 23;
const KEY_HEADER_BYTES: usize = 4;

const BINARY_NEGATIVE: u16 = 0x4000;
const BINARY_NAN: u16 = 0xc000;
const BINARY_INFINITY: u16 = 0xd000;
const BINARY_NEGATIVE_INFINITY: u16 = 0xf000;

impl Numeric {
    fn class(&self) -> u8 {
        ZERO.wrapping_add_signed(self.rank() as i8)
    }

    fn from_class(class: u8) -> Option<Numeric> {
        match class {
            NEGATIVE_INFINITY => Some(Numeric::NEG_INFINITY),
            ZERO => Some(Numeric::ZERO),
            INFINITY => Some(Numeric::INFINITY),
            NAN => Some(Numeric::NAN),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn short_cell(&self) -> Option<[u8; 8]> {
        let (coefficient, scale) = self.as_small()?;
        let shifted = i64::try_from(coefficient).ok()?.checked_mul(256)?;
        Some((shifted | i64::from(u8::try_from(scale).ok()?)).to_le_bytes())
    }

    pub(crate) fn long_cell(&self) -> Vec<u8> {
        if !self.is_finite() {
            return vec![self.class()];
        }
        let mut cell = (self.scale() as u16).to_le_bytes().to_vec();
        cell.extend(self.coefficient().to_signed_bytes_le());
        cell.resize(cell.len().max(9), if self.signum() < 0 { 0xff } else { 0 });
        cell
    }

    /// `None` if the cell is damaged.
    #[inline]
    pub fn from_cell(cell: &[u8]) -> Option<Numeric> {
        match cell.try_into().map(i64::from_le_bytes) {
            Ok(short) => Some(Numeric::new((short >> 8).into(), short as u8)),
            Err(_) => Numeric::from_long_cell(cell),
        }
    }

    fn from_long_cell(cell: &[u8]) -> Option<Numeric> {
        match cell.split_first_chunk() {
            Some((scale, coefficient)) => {
                Numeric::big(BigInt::from_signed_bytes_le(coefficient), u16::from_le_bytes(*scale).into()).ok()
            }
            None => Numeric::from_class(*cell.first()?),
        }
    }

    pub(crate) fn write_key(&self, key: &mut Key) {
        let class = self.class();
        key.push(class);
        if !matches!(class, NEGATIVE | POSITIVE) {
            return;
        }
        let start = key.len();
        self.with_digits(|digits| {
            key.extend_from_slice(&(digits.len() as i32 - self.scale() + EXPONENT_BIAS).to_be_bytes()[1..]);
            let pairs = digits.trim_end_matches('0').as_bytes().chunks(2);
            key.extend(pairs.map(|pair| 1 + (pair[0] - b'0') * 10 + pair.get(1).map_or(0, |digit| digit - b'0')));
        });
        key.push(0);
        if class == NEGATIVE {
            invert(&mut key[start..]);
        }
    }

    /// The length of the number at the start of `key`, whose bytes are XORed with `mask`.
    pub(crate) fn key_length(key: &[u8], mask: u8) -> Option<usize> {
        let end = match key.first()? ^ mask {
            POSITIVE => mask,
            NEGATIVE => !mask,
            _ => return Some(1),
        };
        Some(KEY_HEADER_BYTES + memchr::memchr(end, key.get(KEY_HEADER_BYTES..)?)? + 1)
    }

    pub(crate) fn from_key(key: &[u8]) -> Option<Numeric> {
        let &[class, a, b, c, ref pairs @ .., _] = key else { return Numeric::from_class(*key.first()?) };
        let mask = if class == NEGATIVE { 0xff } else { 0 };
        let whole_digits = i32::from_be_bytes([0, a ^ mask, b ^ mask, c ^ mask]) - EXPONENT_BIAS;
        let pairs = pairs.iter().map(|pair| (pair ^ mask).wrapping_sub(1));
        let mut digits: Vec<u8> = pairs.flat_map(|pair| [b'0' + pair / 10 % 10, b'0' + pair % 10]).collect();
        digits.pop_if(|digit| *digit == b'0');
        let magnitude = Numeric::from_digits(digits.iter().copied(), digits.len() as i32 - whole_digits).ok()?;
        Some(if class == NEGATIVE { -&magnitude } else { magnitude })
    }

    /// Four words (the count of base-10,000 digits, the weight of the first, the sign and the scale), then the digits.
    pub(crate) fn write_binary(&self, out: &mut Vec<u8>) {
        let sign = match self.0 {
            Repr::NaN => BINARY_NAN,
            Repr::Infinity => BINARY_INFINITY,
            Repr::NegativeInfinity => BINARY_NEGATIVE_INFINITY,
            _ if self.signum() < 0 => BINARY_NEGATIVE,
            _ => 0,
        };
        self.with_digits(|digits| {
            let significant = digits.trim_end_matches('0');
            let exponent = if significant.is_empty() { 3 } else { digits.len() as i32 - 1 - self.scale() };
            let leading_zeros = 3 - exponent.rem_euclid(4) as usize;
            let groups = (leading_zeros + significant.len()).div_ceil(4);
            let header = [groups as u16, exponent.div_euclid(4) as u16, sign, self.scale() as u16];
            out.extend(header.into_iter().flat_map(u16::to_be_bytes));
            let mut padded = repeat_n(b'0', leading_zeros).chain(significant.bytes()).chain([b'0'; 3]);
            for _ in 0..groups {
                let group = padded.by_ref().take(4).fold(0, |group, digit| group * 10 + u16::from(digit - b'0'));
                out.extend(group.to_be_bytes());
            }
        });
    }

    pub(crate) fn read_binary(mut word: impl FnMut() -> SqlResult<u16>) -> SqlResult<Numeric> {
        let invalid = |part| sql_error!(INVALID_BINARY_REPRESENTATION, "invalid {part} in external \"numeric\" value");
        let (groups, weight, sign, scale) = (word()?, word()?.cast_signed(), word()?, i32::from(word()?));
        let mut digits = Vec::new();
        for _ in 0..groups {
            let group = Some(word()?).filter(|&group| group < 10_000).ok_or_else(|| invalid("digit"))?;
            digits.extend([1000, 100, 10, 1].map(|unit| b'0' + (group / unit % 10) as u8));
        }
        match sign {
            BINARY_NAN => return Ok(Numeric::NAN),
            BINARY_INFINITY => return Ok(Numeric::INFINITY),
            BINARY_NEGATIVE_INFINITY => return Ok(Numeric::NEG_INFINITY),
            0 | BINARY_NEGATIVE if scale <= SCALE_MAX => {}
            0 | BINARY_NEGATIVE => return Err(invalid("scale")),
            _ => return Err(invalid("sign")),
        }
        let sent_scale = 4 * (i32::from(groups) - 1 - i32::from(weight));
        digits.truncate(digits.len().saturating_sub((sent_scale - scale).max(0) as usize));
        let magnitude = Numeric::from_digits(digits.into_iter(), sent_scale.min(scale))?;
        let magnitude = magnitude.round(scale, Rounding::TowardZero)?;
        Ok(if sign == BINARY_NEGATIVE { -&magnitude } else { magnitude })
    }
}
