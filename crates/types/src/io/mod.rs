//! The text and binary forms that clients send and receive.

mod array;
mod binary;
mod bytes;
mod float;
mod integer;
mod members;
mod money;

use std::fmt::Arguments;
use std::io::Write;

pub use binary::with_length_prefix;
pub use bytes::{parse_hex, write_hex};
pub(crate) use integer::{parse_oid, split_radix, split_sign, write_integer};

use crate::sql_type::Form;
use crate::{
    Array, Date, Enum, Interval, NO_TYPMOD, SqlError, SqlResult, Style, Time, TimeTz, Timestamp, TimestampTz, Type,
    Typmod, Value, sql_error,
};

/// The longest identifier.
pub const NAME_BYTES_MAX: usize = 63;

impl Value {
    /// Reads the text form of `ty`. It is checked against the constraints of any domain in it.
    pub fn parse(ty: Type, text: &str, style: &Style) -> SqlResult<Value> {
        Ok(match ty {
            Type::Bool => Value::Bool(parse_bool(trim(text)).ok_or_else(|| invalid_syntax(ty, text))?),
            Type::Int2 => Value::Int2(integer::parse(ty, text)?),
            Type::Int4 => Value::Int4(integer::parse(ty, text)?),
            Type::Int8 => Value::Int8(integer::parse(ty, text)?),
            Type::Float4 => Value::Float4(float::parse(ty, text)?),
            Type::Float8 => Value::Float8(float::parse(ty, text)?),
            Type::Numeric => Value::Numeric(text.parse()?),
            Type::Text | Type::Varchar | Type::Unknown => text.into(),
            Type::Name => text[..text.floor_char_boundary(NAME_BYTES_MAX)].into(),
            Type::Bpchar => Value::Bpchar(text.into()),
            Type::Char => Value::Char(bytes::parse_char(text)),
            Type::Oid => Value::Oid(integer::parse_oid(text)?),
            Type::Money => Value::Money(money::parse(text)?),
            Type::Bytea => bytes::parse_bytea(text)?.into(),
            Type::Uuid => Value::Uuid(bytes::parse_uuid(text).ok_or_else(|| invalid_syntax(ty, text))?),
            Type::Date => Date::parse(text, style)?.into(),
            Type::Time => Time::parse(text, style)?.into(),
            Type::TimeTz => TimeTz::parse(text, style)?.into(),
            Type::Timestamp => Timestamp::parse(text, style)?.into(),
            Type::TimestampTz => TimestampTz::parse(text, style)?.into(),
            Type::Interval => Interval::parse(text, NO_TYPMOD, style)?.into(),
            Type::Json => crate::json::validate(text).map(|()| Value::Json(text.into()))?,
            Type::Jsonb => Value::Jsonb(text.parse()?),
            Type::Void => Value::Void,
            Type::Array(element) => array::parse(element.ty(), text, style)?.into(),
            _ => return Value::parse_by_form(ty, text, style),
        })
    }

    fn parse_by_form(ty: Type, text: &str, style: &Style) -> SqlResult<Value> {
        Ok(match ty.form() {
            Form::Like(_) if ty.is_domain() => {
                let value = Value::parse_as(ty.base(), ty.base_typmod(NO_TYPMOD), false, text, style)?;
                value.check_domain(ty, style).map(|()| value)?
            }
            Form::Like(other) => Value::parse(other, text, style)?,
            Form::Reg(kind) => Value::Reg(kind, kind.parse(text, style)?),
            Form::Encoded(encoding) => encoding.parse(text)?,
            Form::Enum(user) => Enum::parse(user, text)?.into(),
            Form::Record => members::parse_record(ty, text, style)?.into(),
            Form::Vector(element) => {
                let values = text.split_ascii_whitespace().map(|word| Value::parse(element, word, style));
                Array::vector(element, values.collect::<SqlResult<_>>()?).into()
            }
            Form::Range => members::parse_range(ty, text, style)?.into(),
            Form::Multirange => members::parse_multirange(ty, text, style)?.into(),
            Form::Nothing => return Err(pseudo_type(ty)),
        })
    }

    /// [`Value::parse`], then [`Value::coerce`]. An interval's modifier also says what `'1'` counts.
    pub fn parse_as(ty: Type, typmod: Typmod, explicit: bool, text: &str, style: &Style) -> SqlResult<Value> {
        let value = match ty {
            Type::Interval => Interval::parse(text, typmod, style)?.into(),
            _ => Value::parse(ty, text, style)?,
        };
        value.coerce(ty, typmod, explicit)
    }

    /// Appends the text form, which for NULL is nothing.
    pub fn write_text(&self, style: &Style, out: &mut Vec<u8>) {
        match self {
            Value::Null | Value::Void => {}
            Value::Bool(value) => out.push(if *value { b't' } else { b'f' }),
            Value::Int2(value) => write_integer(*value, out),
            Value::Int4(value) => write_integer(*value, out),
            Value::Int8(value) => write_integer(*value, out),
            Value::Oid(value) => write_integer(*value, out),
            Value::Float4(value) => float::write(*value, f32::DIGITS, style, out),
            Value::Float8(value) => float::write(*value, f64::DIGITS, style, out),
            Value::Numeric(value) => value.write_text(out),
            Value::Text(text) | Value::Bpchar(text) | Value::Json(text) => out.extend_from_slice(text.as_bytes()),
            Value::Jsonb(document) => document.root().write_text(None, out),
            Value::Char(value) => bytes::write_char(*value, out),
            Value::Bytea(value) => bytes::write_bytea(value, style.bytea_output, out),
            Value::Uuid(value) => bytes::write_uuid(value, out),
            Value::Date(value) => value.write_text(style, out),
            Value::Time(value) => value.write_text(out),
            Value::TimeTz(value) => value.write_text(out),
            Value::Timestamp(value) => value.write_text(style, out),
            Value::TimestampTz(TimestampTz::PENDING) => TimestampTz::INFINITY.write_text(style, out),
            Value::TimestampTz(value) => value.write_text(style, out),
            Value::Array(value) => array::write_text(value, style, out),
            Value::Reg(kind, oid) => out.extend(kind.print(*oid, style).bytes()),
            Value::Money(cents) => money::write_text(*cents, out),
            Value::Enum(value) => out.extend(value.label().bytes()),
            Value::Record(record) => members::write_record(record, style, out),
            Value::Ranges(ranges) => members::write_ranges(ranges, style, out),
            Value::Encoded(encoding, bytes) => encoding.write_text(bytes, style, out),
            Value::Interval(value) => value.write_text(style.interval_style, out),
        }
    }

    pub fn to_text(&self, style: &Style) -> String {
        let mut out = Vec::new();
        self.write_text(style, &mut out);
        String::from_utf8(out).expect("text forms are UTF-8")
    }
}

/// Checks that bytes from a client are text: UTF-8 with no zero byte.
#[inline]
pub fn utf8(bytes: &[u8]) -> SqlResult<&str> {
    match (str::from_utf8(bytes), memchr::memchr(0, bytes)) {
        (Ok(text), None) => Ok(text),
        (text, zero) => {
            let bad = text.map_or_else(|error| error.valid_up_to(), str::len).min(zero.unwrap_or(usize::MAX));
            Err(invalid_encoding(&bytes[bad..]))
        }
    }
}

#[cold]
fn invalid_encoding(rest: &[u8]) -> SqlError {
    let length = match rest[0].leading_ones() {
        ones @ 2..=4 => ones as usize,
        _ => 1,
    };
    let shown: Vec<_> = rest.iter().take(length).map(|byte| format!("0x{byte:02x}")).collect();
    sql_error!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": {}", shown.join(" "))
}

/// Reads `1`, `0` or an unambiguous start of `true`, `false`, `yes`, `no`, `on` or `off`.
pub fn parse_bool(text: &str) -> Option<bool> {
    let starts = |word: &&str| word.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text));
    match (["true", "yes", "on", "1"].iter().any(starts), ["false", "no", "off", "0"].iter().any(starts)) {
        (true, false) => Some(true),
        (false, true) => Some(false),
        _ => None,
    }
}

pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}

fn is_space(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\x0b'
}

#[cold]
pub(crate) fn invalid_syntax(ty: Type, text: &str) -> SqlError {
    sql_error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type {ty}: \"{text}\"")
}

fn pseudo_type(ty: Type) -> SqlError {
    sql_error!(FEATURE_NOT_SUPPORTED, "cannot accept a value of type {}", ty.name())
}

pub(crate) fn write_formatted(out: &mut impl Write, arguments: Arguments<'_>) {
    out.write_fmt(arguments).expect("writing to memory succeeds");
}
