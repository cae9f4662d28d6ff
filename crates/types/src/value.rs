use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Array, Blob, Date, Encoding, Enum, Interval, Jsonb, Numeric, Oid, Ranges, Record, RegKind, Style, Text, Time,
    TimeTz, Timestamp, TimestampTz, Type,
};

/// A SQL value.
///
/// `Eq`, `Ord` and `Hash` are those of sorting and grouping: NULL equals itself and comes last, NaN equals itself and
/// comes after every number, `1.0` equals `1.00`, and integers or floats of different widths compare by value.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int2(i16),
    Int4(i32),
    Int8(i64),
    Float4(f32),
    Float8(f64),
    Numeric(Numeric),
    /// `text`, `varchar`, `name` or `unknown`.
    Text(Text),
    Bpchar(Text),
    Char(u8),
    Oid(Oid),
    /// An OID that prints as its object's name.
    Reg(RegKind, Oid),
    /// Cents.
    Money(i64),
    Bytea(Blob),
    Uuid([u8; 16]),
    Date(Date),
    Time(Time),
    TimeTz(TimeTz),
    Timestamp(Timestamp),
    TimestampTz(TimestampTz),
    Interval(Interval),
    Json(Text),
    Jsonb(Jsonb),
    Array(Arc<Array>),
    Enum(Enum),
    Record(Arc<Record>),
    /// A range or a multirange.
    Ranges(Arc<Ranges>),
    Encoded(Encoding, Blob),
    Void,
}

const _: () = assert!(size_of::<Value>() == 32 && size_of::<crate::SqlResult<Value>>() == 32);

impl Value {
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    #[inline]
    pub fn as_bool(&self) -> Option<bool> {
        if let Value::Bool(value) = *self { Some(value) } else { None }
    }

    /// An integer of any width.
    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Value::Int2(value) => Some(value.into()),
            Value::Int4(value) => Some(value.into()),
            Value::Int8(value) => Some(value),
            _ => None,
        }
    }

    /// A float of either width.
    #[inline]
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Value::Float4(value) => Some(value.into()),
            Value::Float8(value) => Some(value),
            _ => None,
        }
    }

    /// A string of any type, with its padding.
    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Value::Text(text) | Value::Bpchar(text) => Some(text),
            _ => None,
        }
    }

    /// An `oid`, or a value of a `reg` type.
    #[inline]
    pub fn as_oid(&self) -> Option<Oid> {
        if let Value::Oid(oid) | Value::Reg(_, oid) = *self { Some(oid) } else { None }
    }

    /// The plainest type that has this value: `unknown` for NULL, and `text` for a `varchar` or `name`.
    pub fn natural_type(&self) -> Type {
        match self {
            Value::Null => Type::Unknown,
            Value::Bool(_) => Type::Bool,
            Value::Int2(_) => Type::Int2,
            Value::Int4(_) => Type::Int4,
            Value::Int8(_) => Type::Int8,
            Value::Float4(_) => Type::Float4,
            Value::Float8(_) => Type::Float8,
            Value::Numeric(_) => Type::Numeric,
            Value::Text(_) => Type::Text,
            Value::Bpchar(_) => Type::Bpchar,
            Value::Char(_) => Type::Char,
            Value::Oid(_) => Type::Oid,
            Value::Reg(kind, _) => kind.ty(),
            Value::Money(_) => Type::Money,
            Value::Enum(value) => value.ty(),
            Value::Record(record) => record.ty(),
            Value::Ranges(ranges) => ranges.ty(),
            Value::Encoded(encoding, _) => encoding.ty(),
            Value::Bytea(_) => Type::Bytea,
            Value::Uuid(_) => Type::Uuid,
            Value::Date(_) => Type::Date,
            Value::Time(_) => Type::Time,
            Value::TimeTz(_) => Type::TimeTz,
            Value::Timestamp(_) => Type::Timestamp,
            Value::TimestampTz(_) => Type::TimestampTz,
            Value::Interval(_) => Type::Interval,
            Value::Json(_) => Type::Json,
            Value::Jsonb(_) => Type::Jsonb,
            Value::Array(array) => array.ty(),
            Value::Void => Type::Void,
        }
    }

    /// Whether nothing can tell the two apart, as printing tells `1.0` from `1.00`.
    pub fn is_identical(&self, other: &Value) -> bool {
        self.natural_type() == other.natural_type() && self.with_cell(|a| other.with_cell(|b| a == b))
    }

    pub fn heap_bytes(&self) -> usize {
        let boxed = |value: &Value| size_of::<Value>() + value.heap_bytes();
        match self {
            Value::Text(text) | Value::Bpchar(text) | Value::Json(text) => text.heap_bytes(),
            Value::Bytea(bytes) | Value::Jsonb(Jsonb(bytes)) | Value::Encoded(_, bytes) => bytes.heap_bytes(),
            Value::Numeric(number) => number.heap_bytes(),
            Value::Array(array) => array.values().iter().map(boxed).sum(),
            Value::Record(record) => record.values().iter().map(boxed).sum(),
            Value::Ranges(ranges) => ranges.edges().filter_map(crate::Edge::bound).map(boxed).sum(),
            _ => 0,
        }
    }

    fn compare_mixed(&self, other: &Value) -> Ordering {
        if let (Some(a), Some(b)) = (self.as_i64(), other.as_i64()) {
            return a.cmp(&b);
        }
        if let (Some(a), Some(b)) = (self.as_f64(), other.as_f64()) {
            return float_rank(a).cmp(&float_rank(b));
        }
        // Apart from NULL, no well-typed plan compares two kinds; any fixed order will do.
        (self.is_null(), self.natural_type().oid()).cmp(&(other.is_null(), other.natural_type().oid()))
    }
}

/// An integer that sorts as the float does, with one zero and one NaN, which comes last.
#[inline]
pub(crate) fn float_rank(value: f64) -> u64 {
    let bits = if value.is_nan() { f64::NAN.abs() } else { value + 0.0 }.to_bits();
    if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }
}

pub(crate) fn float_from_rank(rank: u64) -> f64 {
    f64::from_bits(if rank >> 63 == 1 { rank ^ 1 << 63 } else { !rank })
}

impl Ord for Value {
    #[inline]
    fn cmp(&self, other: &Value) -> Ordering {
        match (self, other) {
            (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
            (Value::Int4(a), Value::Int4(b)) => a.cmp(b),
            (Value::Int8(a), Value::Int8(b)) => a.cmp(b),
            (Value::Numeric(a), Value::Numeric(b)) => a.cmp(b),
            (Value::Text(a), Value::Text(b)) | (Value::Json(a), Value::Json(b)) => a.cmp(b),
            (Value::Bpchar(a), Value::Bpchar(b)) => a.unpadded().cmp(b.unpadded()),
            (Value::Char(a), Value::Char(b)) => a.cmp(b),
            (Value::Oid(a) | Value::Reg(_, a), Value::Oid(b) | Value::Reg(_, b)) => a.cmp(b),
            (Value::Bytea(a), Value::Bytea(b)) => a.cmp(b),
            (Value::Uuid(a), Value::Uuid(b)) => a.cmp(b),
            (Value::Date(a), Value::Date(b)) => a.cmp(b),
            (Value::Time(a), Value::Time(b)) => a.cmp(b),
            (Value::TimeTz(a), Value::TimeTz(b)) => a.cmp(b),
            (Value::Timestamp(a), Value::Timestamp(b)) => a.cmp(b),
            (Value::TimestampTz(a), Value::TimestampTz(b)) => a.cmp(b),
            (Value::Interval(a), Value::Interval(b)) => a.cmp(b),
            (Value::Jsonb(a), Value::Jsonb(b)) => a.root().to_sortable().cmp(&b.root().to_sortable()),
            (Value::Array(a), Value::Array(b)) => a.cmp(b),
            (Value::Money(a), Value::Money(b)) => a.cmp(b),
            (Value::Enum(a), Value::Enum(b)) => a.rank.cmp(&b.rank),
            (Value::Record(a), Value::Record(b)) => a.values().cmp(b.values()),
            (Value::Ranges(a), Value::Ranges(b)) => a.compare(b),
            (Value::Encoded(a_form, a), Value::Encoded(b_form, b)) => a_form.sortable(a).cmp(&b_form.sortable(b)),
            _ => self.compare_mixed(other),
        }
    }
}

impl PartialOrd for Value {
    #[inline]
    fn partial_cmp(&self, other: &Value) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    #[inline]
    fn eq(&self, other: &Value) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Value::Null | Value::Void => state.write_u8(0),
            Value::Bool(value) => value.hash(state),
            Value::Int2(_) | Value::Int4(_) | Value::Int8(_) => self.as_i64().unwrap_or_default().hash(state),
            Value::Float4(value) => float_rank(f64::from(*value)).hash(state),
            Value::Float8(value) => float_rank(*value).hash(state),
            Value::Numeric(value) => value.hash(state),
            Value::Text(value) | Value::Json(value) => value.hash(state),
            Value::Jsonb(value) => value.root().to_sortable().hash(state),
            Value::Bpchar(value) => value.unpadded().hash(state),
            Value::Char(value) => value.hash(state),
            Value::Oid(value) | Value::Reg(_, value) => value.hash(state),
            Value::Money(value) => value.hash(state),
            Value::Enum(value) => value.rank.hash(state),
            Value::Record(value) => value.values().hash(state),
            Value::Ranges(value) => value.spans().hash(state),
            Value::Encoded(encoding, bytes) => encoding.sortable(bytes).hash(state),
            Value::Bytea(value) => value.hash(state),
            Value::Uuid(value) => value.hash(state),
            Value::Date(value) => value.hash(state),
            Value::Time(value) => value.hash(state),
            Value::TimeTz(value) => value.hash(state),
            Value::Timestamp(value) => value.hash(state),
            Value::TimestampTz(value) => value.hash(state),
            Value::Interval(value) => value.hash(state),
            Value::Array(value) => value.values().hash(state),
        }
    }
}

/// The text form under default settings, as error details show it.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_null() { f.write_str("null") } else { f.write_str(&self.to_text(&Style::default())) }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.with_cell(|cell| (self.natural_type(), cell).serialize(serializer))
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
        let (ty, cell) = <(Type, Option<Vec<u8>>)>::deserialize(deserializer)?;
        Value::from_cell(ty, cell.as_deref()).map_err(serde::de::Error::custom)
    }
}

macro_rules! conversions {
    ($($source:ty => $variant:ident,)*) => {$(
        impl From<$source> for Value {
            #[inline]
            fn from(value: $source) -> Value {
                Value::$variant(value.into())
            }
        }
    )*};
}

conversions! {
    bool => Bool,
    i16 => Int2,
    i32 => Int4,
    i64 => Int8,
    f32 => Float4,
    f64 => Float8,
    Numeric => Numeric,
    &str => Text,
    String => Text,
    Text => Text,
    &[u8] => Bytea,
    Vec<u8> => Bytea,
    Blob => Bytea,
    Date => Date,
    Time => Time,
    TimeTz => TimeTz,
    Timestamp => Timestamp,
    TimestampTz => TimestampTz,
    Interval => Interval,
    Array => Array,
    Enum => Enum,
    Record => Record,
    Ranges => Ranges,
}

impl<T: Into<Value>> From<Option<T>> for Value {
    #[inline]
    fn from(value: Option<T>) -> Value {
        value.map_or(Value::Null, Into::into)
    }
}
