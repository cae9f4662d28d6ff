//! PostgreSQL's binary forms: big-endian, and checked on the way in as strictly as text is.

use crate::sql_type::Form;
use crate::{
    Array, Date, Dimension, Edge, Enum, Interval, NAME_BYTES_MAX, NO_TYPMOD, Numeric, Ranges, Record, Side, Span,
    SqlResult, Style, Time, TimeTz, Timestamp, TimestampTz, Type, Value, sql_error, utf8,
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
            | Value::Money(value)
            | Value::Time(Time(value))
            | Value::Timestamp(Timestamp(value))
            | Value::TimestampTz(TimestampTz(value)) => out.extend(value.to_be_bytes()),
            Value::Oid(value) | Value::Reg(_, value) => out.extend(value.to_be_bytes()),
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
            Value::Enum(value) => out.extend(value.label().bytes()),
            Value::Record(record) => write_record(record, out),
            Value::Ranges(ranges) => write_ranges(ranges, out),
            Value::Encoded(encoding, bytes) => encoding.write_binary(bytes, out),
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
        Type::Money => Value::Money(int8(bytes)?),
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
        _ => match ty.form() {
            Form::Like(other) => read(other, bytes)?.coerce(ty.base(), ty.base_typmod(NO_TYPMOD), false)?,
            Form::Reg(kind) => Value::Reg(kind, u32::from_be_bytes(take(bytes)?)),
            Form::Encoded(encoding) => encoding.read_binary(std::mem::take(bytes))?,
            Form::Enum(user) => Enum::parse(user, utf8(std::mem::take(bytes))?)?.into(),
            Form::Record => read_record(ty, bytes)?.into(),
            Form::Vector(element) => Array::vector(element, read_array(element, bytes)?.values().to_vec()).into(),
            Form::Range => read_range(ty, bytes)?.into(),
            Form::Multirange => read_multirange(ty, bytes)?.into(),
            Form::Nothing => return Err(super::pseudo_type(ty)),
        },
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
    array.values().iter().for_each(|value| write_framed(value, out));
}

fn read_array(element: Type, bytes: &mut &[u8]) -> SqlResult<Array> {
    let int4 = |bytes: &mut &[u8]| take(bytes).map(i32::from_be_bytes);
    let (rank, _has_null, oid) = (int4(bytes)?, int4(bytes)?, int4(bytes)?.cast_unsigned());
    if oid != element.oid() && element.definition().is_none() {
        let expected = element.oid();
        let message = format!("binary data has array element type {oid} instead of expected {expected} ({element})");
        return Err(sql_error!(DATATYPE_MISMATCH, "{message}"));
    }
    let invalid = || sql_error!(INVALID_BINARY_REPRESENTATION, "invalid number of dimensions: {rank}");
    let dimension = |_| Ok(Dimension { length: int4(bytes)?, lower: int4(bytes)? });
    let dimensions = (0..u32::try_from(rank).map_err(|_| invalid())?).map(dimension).collect::<SqlResult<Vec<_>>>()?;
    let value = |_| read_framed(element, bytes);
    let values = (0..Array::capacity(&dimensions)?).map(value).collect::<SqlResult<_>>()?;
    Array::with_dimensions(element, dimensions, values)
}

/// Reads what [`with_length_prefix`] writes.
fn read_framed(ty: Type, bytes: &mut &[u8]) -> SqlResult<Value> {
    let length = match i32::from_be_bytes(take(bytes)?) {
        -1 => return Ok(Value::Null),
        length => length.cast_unsigned() as usize,
    };
    let missing = || sql_error!(INVALID_BINARY_REPRESENTATION, "insufficient data left in message");
    Value::from_binary(ty, bytes.split_off(..length).ok_or_else(missing)?)
}

fn write_framed(value: &Value, out: &mut Vec<u8>) {
    with_length_prefix(value, out, |out| value.write_binary(out));
}

fn write_record(record: &Record, out: &mut Vec<u8>) {
    out.extend((record.values().len() as i32).to_be_bytes());
    for (field, value) in record.fields().iter().zip(record.values()) {
        out.extend(field.ty.oid().to_be_bytes());
        write_framed(value, out);
    }
}

fn read_record(ty: Type, bytes: &mut &[u8]) -> SqlResult<Record> {
    let fields = ty.fields().ok_or_else(|| super::pseudo_type(ty))?;
    let count = u32::from_be_bytes(take(bytes)?) as usize;
    if count != fields.len() {
        return Err(sql_error!(DATATYPE_MISMATCH, "wrong number of columns: {count}, expected {}", fields.len()));
    }
    let value = |field: &crate::Field| match (u32::from_be_bytes(take(bytes)?), field.ty.oid()) {
        // The OIDs of users' types differ from one database to another, so only built-in ones are held to.
        (oid, expected) if oid != expected && Type::from_oid(oid).and(Type::from_oid(expected)).is_some() => {
            Err(sql_error!(DATATYPE_MISMATCH, "binary data has type {oid} instead of expected {expected}"))
        }
        _ => read_framed(field.ty, bytes)?.coerce(field.ty, field.typmod, false),
    };
    Ok(Record::new(ty, fields.iter().map(value).collect::<SqlResult<_>>()?))
}

/// The flags before a range's bounds.
const EMPTY: u8 = 1;
const INCLUSIVE: [u8; 2] = [2, 4];
const UNBOUNDED: [u8; 2] = [8, 16];

fn write_ranges(ranges: &Ranges, out: &mut Vec<u8>) {
    if let Some(range) = ranges.ty().range() {
        out.extend((ranges.spans().len() as i32).to_be_bytes());
        return ranges.spans().iter().for_each(|span| write_framed(&Ranges::new(range, [span.clone()]).into(), out));
    }
    let [Span { start, end }] = ranges.spans() else { return out.push(EMPTY) };
    let flag = |edge: &Edge, end: usize, inclusive: Side| match edge.side() {
        None => UNBOUNDED[end],
        Some(side) => INCLUSIVE[end] * u8::from(side == inclusive),
    };
    out.push(flag(start, 0, Side::Before) | flag(end, 1, Side::After));
    ranges.edges().filter_map(Edge::bound).for_each(|bound| write_framed(bound, out));
}

fn read_range(ty: Type, bytes: &mut &[u8]) -> SqlResult<Ranges> {
    let ([flags], subtype) = (take(bytes)?, ty.subtype().unwrap_or(Type::Text));
    if flags & EMPTY != 0 {
        return Ok(Ranges::new(ty, []));
    }
    let mut bound =
        |end: usize| if flags & UNBOUNDED[end] == 0 { read_framed(subtype, bytes) } else { Ok(Value::Null) };
    let (start, end) =
        (Edge::lower(bound(0)?, flags & INCLUSIVE[0] != 0), Edge::upper(bound(1)?, flags & INCLUSIVE[1] != 0));
    Ranges::between(ty, start, end)
}

fn read_multirange(ty: Type, bytes: &mut &[u8]) -> SqlResult<Ranges> {
    let mut spans = Vec::new();
    for _ in 0..u32::from_be_bytes(take(bytes)?) {
        if let Value::Ranges(range) = read_framed(ty.range().unwrap_or(ty), bytes)? {
            spans.extend_from_slice(range.spans());
        }
    }
    Ok(Ranges::new(ty, spans))
}
