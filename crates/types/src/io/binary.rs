//! PostgreSQL's binary forms: big-endian, and checked on the way in as strictly as text is.

use crate::{
    Array, Date, Dimension, Interval, NAME_BYTES_MAX, Numeric, SqlResult, Style, Time, TimeTz, Timestamp, TimestampTz,
    Type, Value, sql_error, utf8,
};

/// The byte before the text of a `jsonb`.
const JSONB_VERSION: u8 = 1;

impl Value {
    pub fn from_binary(ty: Type, mut bytes: &[u8]) -> SqlResult<Value> {
        let value = read(ty, &mut bytes)?;
        if !bytes.is_empty() {
            return Err(sql_error!(INVALID_BINARY_REPRESENTATION, "incorrect binary data format"));
        }
        Ok(value)
    }

    /// Appends the binary form, which for NULL is nothing.
    pub fn write_binary(&self, out: &mut Vec<u8>) {
        match self {
            Value::Null | Value::Void => {}
            Value::Bool(value) => out.push((*value).into()),
            Value::Char(value) => out.push(*value),
            Value::Int2(value) => out.extend(value.to_be_bytes()),
            Value::Int4(value) | Value::Date(Date(value)) => out.extend(value.to_be_bytes()),
            Value::Int8(value)
            | Value::Time(Time(value))
            | Value::Timestamp(Timestamp(value))
            | Value::TimestampTz(TimestampTz(value)) => out.extend(value.to_be_bytes()),
            Value::Oid(value) | Value::Reg(value, _) => out.extend(value.to_be_bytes()),
            Value::Float4(value) => out.extend(value.to_be_bytes()),
            Value::Float8(value) => out.extend(value.to_be_bytes()),
            Value::Numeric(value) => value.write_binary(out),
            Value::Text(text) | Value::Bpchar(text) | Value::Json(text) => out.extend_from_slice(text.as_bytes()),
            Value::Jsonb(document) => {
                out.push(JSONB_VERSION);
                document.root().write_text(None, out);
            }
            Value::Bytea(bytes) => out.extend_from_slice(bytes),
            Value::Uuid(bytes) => out.extend_from_slice(bytes),
            Value::TimeTz(value) => {
                out.extend(value.time.0.to_be_bytes());
                out.extend((-value.offset_seconds).to_be_bytes());
            }
            Value::Array(array) => write_array(array, out),
            Value::Interval(value) => out.extend(value.to_bits().to_be_bytes()),
        }
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> SqlResult<[u8; N]> {
    let taken = bytes.split_off(..N).and_then(|taken| taken.try_into().ok());
    taken.ok_or_else(|| sql_error!(PROTOCOL_VIOLATION, "insufficient data left in message"))
}

fn read(ty: Type, bytes: &mut &[u8]) -> SqlResult<Value> {
    let int8 = |bytes: &mut &[u8]| take(bytes).map(i64::from_be_bytes);
    Ok(match ty {
        Type::Bool => Value::Bool(take(bytes)? != [0]),
        Type::Char => Value::Char(u8::from_be_bytes(take(bytes)?)),
        Type::Int2 => i16::from_be_bytes(take(bytes)?).into(),
        Type::Int4 => i32::from_be_bytes(take(bytes)?).into(),
        Type::Int8 => int8(bytes)?.into(),
        Type::Oid => Value::Oid(u32::from_be_bytes(take(bytes)?)),
        Type::RegClass => take(bytes).map(u32::from_be_bytes).map(|oid| Value::Reg(oid, oid.to_string().into()))?,
        Type::Float4 => f32::from_be_bytes(take(bytes)?).into(),
        Type::Float8 => f64::from_be_bytes(take(bytes)?).into(),
        Type::Numeric => Numeric::read_binary(|| take(bytes).map(u16::from_be_bytes))?.into(),
        Type::Name if bytes.len() > NAME_BYTES_MAX => return Err(sql_error!(NAME_TOO_LONG, "identifier too long")),
        Type::Text | Type::Varchar | Type::Name | Type::Unknown => utf8(std::mem::take(bytes))?.into(),
        Type::Bpchar => Value::Bpchar(utf8(std::mem::take(bytes))?.into()),
        Type::Bytea => std::mem::take(bytes).into(),
        Type::Jsonb if take(bytes)? != [JSONB_VERSION] => {
            return Err(sql_error!(INVALID_BINARY_REPRESENTATION, "unsupported jsonb version number"));
        }
        Type::Json | Type::Jsonb => Value::parse(ty, utf8(std::mem::take(bytes))?, &Style::default())?,
        Type::Uuid => Value::Uuid(take(bytes)?),
        Type::Date => match Date(i32::from_be_bytes(take(bytes)?)) {
            date if date.is_finite() => Date::new(date.0.into())?.into(),
            infinite => infinite.into(),
        },
        Type::Time => Time::new(int8(bytes)?)?.into(),
        Type::TimeTz => {
            let time = Time::new(int8(bytes)?)?;
            TimeTz::new(time, i32::from_be_bytes(take(bytes)?).saturating_neg())?.into()
        }
        Type::Timestamp => timestamp(int8(bytes)?)?.into(),
        Type::TimestampTz => TimestampTz(timestamp(int8(bytes)?)?.0).into(),
        Type::Interval => Interval::from_bits(u128::from_be_bytes(take(bytes)?)).into(),
        Type::Void => Value::Void,
        Type::Array(element) => read_array(element.ty(), bytes)?.into(),
        Type::Any | Type::AnyArray | Type::AnyElement => return Err(super::pseudo_type(ty)),
    })
}

fn timestamp(micros: i64) -> SqlResult<Timestamp> {
    if Timestamp(micros).is_finite() { Timestamp::new(micros.into()) } else { Ok(Timestamp(micros)) }
}

/// Appends a value as the protocol frames it: its length, which is -1 for NULL, then what `write` appends.
#[inline]
pub fn with_length_prefix(value: &Value, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend((-1i32).to_be_bytes());
    if !value.is_null() {
        write(out);
        let length = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }
}

fn write_array(array: &Array, out: &mut Vec<u8>) {
    let has_null = array.values().iter().any(Value::is_null);
    let header = [array.dimensions().len() as i32, has_null.into(), array.element().oid().cast_signed()];
    let dimensions = array.dimensions().iter().flat_map(|dimension| [dimension.length, dimension.lower]);
    out.extend(header.into_iter().chain(dimensions).flat_map(i32::to_be_bytes));
    for value in array.values() {
        with_length_prefix(value, out, |out| value.write_binary(out));
    }
}

fn read_array(element: Type, bytes: &mut &[u8]) -> SqlResult<Array> {
    let int4 = |bytes: &mut &[u8]| take(bytes).map(i32::from_be_bytes);
    let (rank, _has_null, oid) = (int4(bytes)?, int4(bytes)?, int4(bytes)?.cast_unsigned());
    if oid != element.oid() {
        let expected = element.oid();
        let message = format!("binary data has array element type {oid} instead of expected {expected} ({element})");
        return Err(sql_error!(DATATYPE_MISMATCH, "{message}"));
    }
    let invalid = || sql_error!(INVALID_BINARY_REPRESENTATION, "invalid number of dimensions: {rank}");
    let dimension = |_| Ok(Dimension { length: int4(bytes)?, lower: int4(bytes)? });
    let dimensions = (0..u32::try_from(rank).map_err(|_| invalid())?).map(dimension).collect::<SqlResult<Vec<_>>>()?;
    let value = |_| {
        let length = match int4(bytes)? {
            -1 => return Ok(Value::Null),
            length => length.cast_unsigned() as usize,
        };
        let missing = || sql_error!(INVALID_BINARY_REPRESENTATION, "insufficient data left in message");
        Value::from_binary(element, bytes.split_off(..length).ok_or_else(missing)?)
    };
    let values = (0..Array::capacity(&dimensions)?).map(value).collect::<SqlResult<_>>()?;
    Array::with_dimensions(element, dimensions, values)
}
