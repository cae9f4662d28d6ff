use super::{invalid_syntax, trim};
use crate::{Oid, SqlError, SqlResult, Type, sql_error};

/// Whether `text` starts with a minus, and what follows its sign.
pub(crate) fn split_sign(text: &str) -> (bool, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// The base that a prefix such as `0x` names, and the digits after it.
pub(crate) fn split_radix(text: &str) -> (u32, &str) {
    let radix = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => 16,
        [b'0', b'o' | b'O', ..] => 8,
        [b'0', b'b' | b'B', ..] => 2,
        _ => return (10, text),
    };
    (radix, text[2..].strip_prefix('_').unwrap_or(&text[2..]))
}

pub(super) fn parse<T: TryFrom<i128>>(ty: Type, text: &str) -> SqlResult<T> {
    let value = match text.parse::<i64>() {
        Ok(plain) => plain.into(),
        Err(_) => parse_any_spelling(text).ok_or_else(|| invalid_syntax(ty, text))?,
    };
    T::try_from(value).map_err(|_| out_of_range(ty, text))
}

/// A number too large for the result saturates.
fn parse_any_spelling(text: &str) -> Option<i128> {
    let (is_negative, unsigned) = split_sign(trim(text));
    let (radix, digits) = split_radix(unsigned);
    let mut value = 0i128;
    for group in digits.split('_') {
        if group.is_empty() {
            return None;
        }
        for digit in group.chars() {
            value = value.saturating_mul(radix.into()).saturating_add(digit.to_digit(radix)?.into());
        }
    }
    Some(if is_negative { -value } else { value })
}

/// A negative number stands for the OID with the same bits.
pub(crate) fn parse_oid(text: &str) -> SqlResult<Oid> {
    let value: i64 = parse(Type::Oid, text)?;
    let oid = Oid::try_from(value).or_else(|_| i32::try_from(value).map(i32::cast_unsigned));
    oid.map_err(|_| out_of_range(Type::Oid, text))
}

#[cold]
fn out_of_range(ty: Type, text: &str) -> SqlError {
    sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range for type {ty}")
}

#[inline]
pub(crate) fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}
