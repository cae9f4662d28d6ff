//! Puts values in a form that Arrow compares, hashes and sorts as SQL does.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use weft_binder::Scalar;
use weft_types::{SqlResult, Type};

use crate::decimal::{self, Short};
use crate::error::from_arrow;

/// Every number of so many digits has a short cell.
const SHORT_DIGITS_MAX: i32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// The array as it is.
    Plain,
    /// Integers of different widths.
    Integer,
    /// With one zero and one NaN.
    Float,
    /// Without the padding of char(n).
    Trimmed,
    /// The coefficients of numbers that have one scale, and above them NaN.
    Coefficient,
    /// The bytes that an index would hold.
    Key,
}

impl Form {
    /// The form in which values of one type meet those of another.
    pub fn common(left: Type, right: Type) -> Form {
        match left.base() {
            Type::Int2 | Type::Int4 | Type::Int8 if left.base() != right.base() => Form::Integer,
            Type::Float4 | Type::Float8 => Form::Float,
            Type::Bpchar => Form::Trimmed,
            Type::Bool | Type::Int2 | Type::Int4 | Type::Int8 | Type::Text | Type::Varchar | Type::Name => Form::Plain,
            Type::Date | Type::Time | Type::Timestamp | Type::TimestampTz | Type::Bytea | Type::Uuid => Form::Plain,
            _ => Form::Key,
        }
    }

    /// The form in which the values of one expression meet each other.
    pub fn of(value: &Scalar) -> Form {
        // A modifier has the precision above a signed scale, whose sign is its eleventh bit.
        let packed = value.typmod - 4;
        let is_short = packed >= 0 && packed >> 16 <= SHORT_DIGITS_MAX && packed & 0x7ff <= u8::MAX.into();
        if value.ty == Type::Numeric && is_short { Form::Coefficient } else { Form::common(value.ty, value.ty) }
    }

    /// Whether it costs next to nothing to put a column in this form.
    pub fn is_bytewise(self) -> bool {
        matches!(self, Form::Plain | Form::Integer)
    }

    pub fn data_type(self, ty: Type) -> DataType {
        match self {
            Form::Plain | Form::Trimmed => weft_types::arrow::data_type(ty),
            Form::Integer | Form::Coefficient => DataType::Int64,
            Form::Float => DataType::Float64,
            Form::Key => DataType::Binary,
        }
    }

    pub fn apply(self, ty: Type, array: &ArrayRef) -> SqlResult<ArrayRef> {
        let widened = || cast(array, &self.data_type(ty)).map_err(from_arrow);
        match self {
            Form::Plain => Ok(array.clone()),
            Form::Integer => widened(),
            Form::Float => {
                let normal = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
                Ok(Arc::new(widened()?.as_primitive::<Float64Type>().unary::<_, Float64Type>(normal)))
            }
            Form::Trimmed => {
                let texts = array.as_string::<i32>();
                let mut trimmed = StringBuilder::with_capacity(texts.len(), texts.len() * 8);
                let length = |text: &str| text.bytes().rposition(|byte| byte != b' ').map_or(0, |last| last + 1);
                texts.iter().for_each(|text| trimmed.append_option(text.map(|text| &text[..length(text)])));
                Ok(Arc::new(trimmed.finish()))
            }
            Form::Coefficient => {
                let coefficient = |cell: Option<&[u8]>| {
                    cell.and_then(|cell| cell.try_into().ok()).map_or(i64::MAX, |cell| Short::of(cell).coefficient)
                };
                let values: Vec<i64> = match decimal::cells(array) {
                    Some(cells) => cells.iter().map(|&cell| Short::of(cell).coefficient).collect(),
                    None => array.as_binary::<i32>().iter().map(coefficient).collect(),
                };
                Ok(Arc::new(Int64Array::new(values.into(), array.nulls().cloned())))
            }
            Form::Key => weft_types::arrow::sort_keys(ty, array),
        }
    }
}
