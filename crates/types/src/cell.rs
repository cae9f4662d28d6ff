//! The stored form of a value. Numbers and times are little-endian and strings are their bytes, so a column of cells
//! is already an Arrow buffer.

use weft_kv::RowBuilder;

use crate::sql_type::Form;
use crate::{
    Array, Date, Enum, Interval, Jsonb, Numeric, Ranges, Record, SqlError, SqlResult, Time, TimeTz, Timestamp,
    TimestampTz, Type, Value,
};

impl Value {
    /// Lends the value's cell, or `None` for NULL, to `consume`.
    #[inline]
    pub fn with_cell<R>(&self, consume: impl FnOnce(Option<&[u8]>) -> R) -> R {
        let mut buffer = [0; 16];
        let mut fixed = |bytes: &[u8]| {
            buffer[..bytes.len()].copy_from_slice(bytes);
            bytes.len()
        };
        let length = match self {
            Value::Null => return consume(None),
            Value::Text(text) | Value::Bpchar(text) | Value::Json(text) => return consume(Some(text.as_bytes())),
            Value::Bytea(bytes) | Value::Jsonb(Jsonb(bytes)) | Value::Encoded(_, bytes) => return consume(Some(bytes)),
            Value::Record(record) => return consume(Some(record.to_cell().as_bytes())),
            Value::Ranges(ranges) => return consume(Some(ranges.to_cell().as_bytes())),
            Value::Array(array) => return consume(Some(array.to_cell().as_bytes())),
            Value::Numeric(number) => match number.short_cell() {
                Some(cell) => fixed(&cell),
                None => return consume(Some(&number.long_cell())),
            },
            Value::Bool(value) => fixed(&[u8::from(*value)]),
            Value::Char(value) => fixed(&[*value]),
            Value::Int2(value) => fixed(&value.to_le_bytes()),
            Value::Int4(value) | Value::Date(Date(value)) => fixed(&value.to_le_bytes()),
            Value::Int8(value)
            | Value::Money(value)
            | Value::Enum(Enum { rank: value, .. })
            | Value::Time(Time(value))
            | Value::Timestamp(Timestamp(value))
            | Value::TimestampTz(TimestampTz(value)) => fixed(&value.to_le_bytes()),
            Value::Float4(value) => fixed(&value.to_le_bytes()),
            Value::Float8(value) => fixed(&value.to_le_bytes()),
            Value::Oid(value) | Value::Reg(_, value) => fixed(&value.to_le_bytes()),
            Value::Uuid(value) => fixed(value),
            Value::TimeTz(value) => fixed(&value.to_sortable_bytes()),
            Value::Interval(value) => fixed(&value.to_bits().to_le_bytes()),
            Value::Void => 0,
        };
        consume(Some(&buffer[..length]))
    }

    #[inline]
    pub fn push_cell(&self, row: &mut RowBuilder) {
        self.with_cell(|cell| row.push(cell));
    }

    #[inline]
    pub fn from_cell(ty: Type, cell: Option<&[u8]>) -> SqlResult<Value> {
        cell.map_or(Some(Value::Null), |bytes| decode(ty, bytes)).ok_or_else(|| damaged(ty))
    }
}

#[cold]
pub(crate) fn damaged(ty: Type) -> SqlError {
    SqlError::corrupt(format!("a stored value of type {ty} is damaged"))
}

#[inline]
fn decode(ty: Type, bytes: &[u8]) -> Option<Value> {
    let int4 = || bytes.try_into().ok().map(i32::from_le_bytes);
    let int8 = || bytes.try_into().ok().map(i64::from_le_bytes);
    Some(match ty {
        Type::Bool => Value::Bool(u8::from_le_bytes(bytes.try_into().ok()?) != 0),
        Type::Char => Value::Char(u8::from_le_bytes(bytes.try_into().ok()?)),
        Type::Int2 => Value::Int2(i16::from_le_bytes(bytes.try_into().ok()?)),
        Type::Int4 => Value::Int4(int4()?),
        Type::Int8 => Value::Int8(int8()?),
        Type::Float4 => Value::Float4(f32::from_le_bytes(bytes.try_into().ok()?)),
        Type::Float8 => Value::Float8(f64::from_le_bytes(bytes.try_into().ok()?)),
        Type::Numeric => Value::Numeric(Numeric::from_cell(bytes)?),
        Type::Text | Type::Varchar | Type::Name | Type::Unknown => Value::Text(str::from_utf8(bytes).ok()?.into()),
        Type::Bpchar => Value::Bpchar(str::from_utf8(bytes).ok()?.into()),
        Type::Oid => Value::Oid(int4()?.cast_unsigned()),
        Type::Money => Value::Money(int8()?),
        Type::Bytea => Value::Bytea(bytes.into()),
        Type::Json => Value::Json(str::from_utf8(bytes).ok()?.into()),
        Type::Jsonb => Value::Jsonb(Jsonb(bytes.into())),
        Type::Uuid => Value::Uuid(bytes.try_into().ok()?),
        Type::Date => Value::Date(Date(int4()?)),
        Type::Time => Value::Time(Time(int8()?)),
        Type::TimeTz => Value::TimeTz(TimeTz::from_sortable_bytes(bytes.try_into().ok()?)),
        Type::Timestamp => Value::Timestamp(Timestamp(int8()?)),
        Type::TimestampTz => Value::TimestampTz(TimestampTz(int8()?)),
        Type::Interval => Value::Interval(Interval::from_bits(u128::from_le_bytes(bytes.try_into().ok()?))),
        Type::Array(element) => Array::from_cell(element.ty(), bytes)?.into(),
        _ => return decode_by_form(ty, bytes),
    })
}

fn decode_by_form(ty: Type, bytes: &[u8]) -> Option<Value> {
    Some(match ty.form() {
        Form::Like(other) => decode(other, bytes)?,
        Form::Reg(kind) => Value::Reg(kind, u32::from_le_bytes(bytes.try_into().ok()?)),
        Form::Encoded(encoding) => encoding.value(bytes),
        Form::Enum(user) => Enum::from_rank(user, i64::from_le_bytes(bytes.try_into().ok()?))?.into(),
        Form::Record => Record::from_cell(ty, bytes)?.into(),
        Form::Vector(element) => Array::from_cell(element, bytes)?.into_vector().into(),
        Form::Range | Form::Multirange => Ranges::from_cell(ty, bytes)?.into(),
        Form::Nothing => Value::Void,
    })
}
