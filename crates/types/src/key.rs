//! Encodes values so that their bytes sort as they do.
//!
//! | Value | Bytes |
//! |---|---|
//! | NULL | `01` if nulls come first, else `fe` |
//! | Integer, boolean, OID, date, time | `80 + n` or, if negative, `7f - n`; then the `n` low bytes that matter |
//! | Float, UUID, interval, timetz | `80`, then a fixed number of bytes |
//! | String | `80`, the bytes with `00` as `01 01` and `01` as `01 02`, then `00` |
//! | Numeric | a byte for its class; if finite and not zero, an exponent and pairs of digits, then `00` |
//! | `jsonb` | as a string, whose bytes list its nodes in the order in which they compare |
//! | Record, range | as a string, whose bytes are the keys of its fields or bounds |
//! | Enum, `money` | as an integer: its rank, its cents |
//! | Network, bits and the like | as a string of its cell |
//! | Array | `80`, the keys of its elements, `00`, then its dimensions as integers |
//!
//! A descending column inverts every byte of a value that is not NULL.

use std::cmp::Ordering;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weft_kv::Key;

use crate::cell::damaged;
use crate::sql_type::Form;
use crate::value::{float_from_rank, float_rank};
use crate::{
    Array, Date, Enum, Interval, Jsonb, Numeric, Ranges, Record, SqlResult, Time, TimeTz, Timestamp, TimestampTz, Type,
    Value,
};

const NULL_FIRST: u8 = 0x01;
const NULL_LAST: u8 = 0xfe;
const PRESENT: u8 = 0x80;
const ESCAPE: u8 = 0x01;

/// The first bytes of the keys of all values but NULL.
pub const NON_NULL_KEYS: Range<u8> = NULL_FIRST + 1..NULL_LAST;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyOrder {
    pub descending: bool,
    pub nulls_first: bool,
}

impl KeyOrder {
    pub const ASC: KeyOrder = KeyOrder { descending: false, nulls_first: false };
    pub const DESC: KeyOrder = KeyOrder { descending: true, nulls_first: true };

    #[inline]
    pub fn compare(self, a: &Value, b: &Value) -> Ordering {
        let is_reversed = if a.is_null() || b.is_null() { self.nulls_first } else { self.descending };
        if is_reversed { b.cmp(a) } else { a.cmp(b) }
    }
}

impl Value {
    /// Appends the value's key. Equal values have the same key, whatever their width, scale or padding.
    #[inline]
    pub fn write_key(&self, order: KeyOrder, key: &mut Key) {
        let start = key.len();
        match self {
            Value::Null => return key.push(if order.nulls_first { NULL_FIRST } else { NULL_LAST }),
            Value::Bool(value) => write_integer((*value).into(), key),
            Value::Char(value) => write_integer((*value).into(), key),
            Value::Int2(value) => write_integer((*value).into(), key),
            Value::Int4(value) | Value::Date(Date(value)) => write_integer((*value).into(), key),
            Value::Int8(value)
            | Value::Money(value)
            | Value::Enum(Enum { rank: value, .. })
            | Value::Time(Time(value))
            | Value::Timestamp(Timestamp(value))
            | Value::TimestampTz(TimestampTz(value)) => write_integer(*value, key),
            Value::Oid(value) | Value::Reg(_, value) => write_integer((*value).into(), key),
            Value::Float4(value) => write_fixed(&float_rank((*value).into()).to_be_bytes(), key),
            Value::Float8(value) => write_fixed(&float_rank(*value).to_be_bytes(), key),
            Value::Numeric(value) => value.write_key(key),
            Value::Text(text) | Value::Json(text) => write_string(text.as_bytes(), key),
            Value::Jsonb(document) => write_string(&document.root().to_sortable(), key),
            Value::Bpchar(text) => write_string(text.unpadded().as_bytes(), key),
            Value::Bytea(bytes) => write_string(bytes, key),
            Value::Uuid(bytes) => write_fixed(bytes, key),
            Value::TimeTz(value) => write_fixed(&value.to_sortable_bytes(), key),
            Value::Interval(value) => write_fixed(&(value.span() ^ i128::MIN).to_be_bytes(), key),
            Value::Array(array) => {
                key.push(PRESENT);
                array.write_key(key);
            }
            Value::Record(record) => write_string(&record.to_sortable(), key),
            Value::Ranges(ranges) => write_string(&ranges.to_sortable(), key),
            Value::Encoded(encoding, bytes) => write_string(&encoding.sortable(bytes), key),
            Value::Void => write_fixed(&[], key),
        }
        if order.descending {
            invert(&mut key[start..]);
        }
    }

    /// Takes one value off the front of `key`. See [`Type::has_exact_key`].
    #[inline]
    pub fn read_key(ty: Type, order: KeyOrder, key: &mut &[u8]) -> SqlResult<Value> {
        let bytes = take(ty, order, key)?;
        let value = match bytes {
            [NULL_FIRST | NULL_LAST] => Some(Value::Null),
            _ if order.descending => decode(ty, &bytes.iter().map(|byte| !byte).collect::<Key>()),
            _ => decode(ty, bytes),
        };
        value.ok_or_else(|| damaged(ty))
    }
}

/// Drops one value from the front of `key`.
#[inline]
pub fn skip_key(ty: Type, order: KeyOrder, key: &mut &[u8]) -> SqlResult<()> {
    take(ty, order, key).map(drop)
}

pub(crate) fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

#[inline]
fn write_integer(value: i64, key: &mut Key) {
    let length = 8 - (value ^ value >> 63).leading_zeros() as u8 / 8;
    key.push(if value < 0 { PRESENT - 1 - length } else { PRESENT + length });
    key.extend_from_slice(&value.to_be_bytes()[usize::from(8 - length)..]);
}

fn write_fixed(bytes: &[u8], key: &mut Key) {
    key.push(PRESENT);
    key.extend_from_slice(bytes);
}

fn write_string(mut bytes: &[u8], key: &mut Key) {
    key.reserve(bytes.len() + 2);
    key.push(PRESENT);
    while let Some(special) = memchr::memchr2(0, ESCAPE, bytes) {
        key.extend_from_slice(&bytes[..special]);
        key.extend_from_slice(&[ESCAPE, bytes[special] + 1]);
        bytes = &bytes[special + 1..];
    }
    key.extend_from_slice(bytes);
    key.push(0);
}

#[inline]
fn take<'a>(ty: Type, order: KeyOrder, key: &mut &'a [u8]) -> SqlResult<&'a [u8]> {
    let mask = if order.descending { 0xff } else { 0 };
    encoded_length(ty, mask, key).and_then(|length| key.split_off(..length)).ok_or_else(|| damaged(ty))
}

#[inline]
pub(crate) fn encoded_length(ty: Type, mask: u8, key: &[u8]) -> Option<usize> {
    let first = key.first()? ^ mask;
    Some(match ty {
        _ if matches!(first, NULL_FIRST | NULL_LAST) => 1,
        Type::Array(element) => Array::key_length(element.ty(), mask, key)?,
        Type::Float4 | Type::Float8 => 9,
        Type::TimeTz => 13,
        Type::Uuid | Type::Interval => 17,
        Type::Numeric => Numeric::key_length(key, mask)?,
        Type::Text
        | Type::Varchar
        | Type::Name
        | Type::Unknown
        | Type::Bpchar
        | Type::Bytea
        | Type::Json
        | Type::Jsonb => memchr::memchr(mask, key)? + 1,
        Type::Bool | Type::Char | Type::Int2 | Type::Int4 | Type::Int8 | Type::Oid | Type::Money => {
            integer_length(first)
        }
        Type::Date | Type::Time | Type::Timestamp | Type::TimestampTz => integer_length(first),
        _ => return length_by_form(ty, mask, key),
    })
}

fn length_by_form(ty: Type, mask: u8, key: &[u8]) -> Option<usize> {
    Some(match ty.form() {
        Form::Like(other) => encoded_length(other, mask, key)?,
        Form::Reg(_) | Form::Enum(_) => integer_length(key.first()? ^ mask),
        Form::Vector(element) => Array::key_length(element, mask, key)?,
        Form::Encoded(_) | Form::Record | Form::Range | Form::Multirange => memchr::memchr(mask, key)? + 1,
        Form::Nothing => 1,
    })
}

#[inline]
fn integer_length(first: u8) -> usize {
    1 + usize::from(if first < PRESENT { PRESENT - 1 - first } else { first - PRESENT })
}

#[inline]
fn decode(ty: Type, bytes: &[u8]) -> Option<Value> {
    let (&first, body) = bytes.split_first()?;
    let integer = || body.iter().fold(-i64::from(first < PRESENT), |value, &byte| value << 8 | i64::from(byte));
    let float = || body.try_into().ok().map(u64::from_be_bytes).map(float_from_rank);
    Some(match ty {
        Type::Bool => Value::Bool(integer() != 0),
        Type::Char => Value::Char(integer().try_into().ok()?),
        Type::Int2 => Value::Int2(integer().try_into().ok()?),
        Type::Int4 => Value::Int4(integer().try_into().ok()?),
        Type::Int8 => Value::Int8(integer()),
        Type::Oid => Value::Oid(integer().try_into().ok()?),
        Type::Money => Value::Money(integer()),
        Type::Date => Value::Date(Date(integer().try_into().ok()?)),
        Type::Time => Value::Time(Time(integer())),
        Type::Timestamp => Value::Timestamp(Timestamp(integer())),
        Type::TimestampTz => Value::TimestampTz(TimestampTz(integer())),
        Type::Float4 => Value::Float4(float()? as f32),
        Type::Float8 => Value::Float8(float()?),
        Type::Numeric => Value::Numeric(Numeric::from_key(bytes)?),
        Type::Interval => Value::Interval(Interval::from_span(i128::from_be_bytes(body.try_into().ok()?) ^ i128::MIN)?),
        Type::TimeTz => Value::TimeTz(TimeTz::from_sortable_bytes(body.try_into().ok()?)),
        Type::Uuid => Value::Uuid(body.try_into().ok()?),
        Type::Array(element) => Array::from_key(element.ty(), body)?.into(),
        Type::Text
        | Type::Varchar
        | Type::Name
        | Type::Unknown
        | Type::Bpchar
        | Type::Bytea
        | Type::Json
        | Type::Jsonb => {
            return decode_string(ty, body.split_last()?.1);
        }
        _ => return decode_by_form(ty, bytes),
    })
}

fn decode_by_form(ty: Type, bytes: &[u8]) -> Option<Value> {
    Some(match ty.form() {
        Form::Like(other) => decode(other, bytes)?,
        Form::Reg(kind) => Value::Reg(kind, decode(Type::Oid, bytes)?.as_oid()?),
        Form::Enum(user) => Enum::from_rank(user, decode(Type::Int8, bytes)?.as_i64()?)?.into(),
        Form::Vector(element) => Array::from_key(element, bytes.get(1..)?)?.into_vector().into(),
        Form::Nothing => Value::Void,
        _ => decode_string(ty, bytes.get(1..bytes.len() - 1)?)?,
    })
}

fn decode_string(ty: Type, escaped: &[u8]) -> Option<Value> {
    let value = |plain: &[u8]| match ty {
        Type::Jsonb => Jsonb::from_sortable(plain).map(Value::Jsonb).ok(),
        Type::TsVector => crate::search::TsVector::from_sortable(plain),
        Type::TsQuery => crate::search::Query::from_sortable(plain),
        _ if ty.is_record() => Record::from_sortable(ty, plain).map(Value::from),
        _ if ty.category() == crate::Category::Range => Ranges::from_sortable(ty, plain).map(Value::from),
        _ => Value::from_cell(ty, Some(plain)).ok(),
    };
    if !escaped.contains(&ESCAPE) {
        return value(escaped);
    }
    let (mut plain, mut bytes) = (SmallVec::<[u8; 64]>::new(), escaped.iter());
    while let Some(&byte) = bytes.next() {
        plain.push(if byte == ESCAPE { bytes.next()?.checked_sub(1)? } else { byte });
    }
    value(&plain)
}
