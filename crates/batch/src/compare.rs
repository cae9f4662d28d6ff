//! Puts values in a form that Arrow compares, hashes and sorts as SQL does.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use weft_types::{SqlResult, Type};

use crate::error::from_arrow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// The array as it is.
    Plain,
    /// Integers of different widths.
    Integer,
    /// With one zero and one NaN.
    Float,
    /// The bytes that an index would hold.
    Key,
}

impl Form {
    /// The form in which values of one type meet those of another.
    pub fn common(left: Type, right: Type) -> Form {
        match left {
            Type::Int2 | Type::Int4 | Type::Int8 if left != right => Form::Integer,
            Type::Float4 | Type::Float8 => Form::Float,
            Type::Bool | Type::Int2 | Type::Int4 | Type::Int8 | Type::Text | Type::Varchar | Type::Name => Form::Plain,
            Type::Date | Type::Time | Type::Timestamp | Type::TimestampTz | Type::Bytea | Type::Uuid => Form::Plain,
            _ => Form::Key,
        }
    }

    pub fn of(ty: Type) -> Form {
        Form::common(ty, ty)
    }

    pub fn data_type(self, ty: Type) -> DataType {
        match self {
            Form::Plain => weft_types::arrow::data_type(ty),
            Form::Integer => DataType::Int64,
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
            Form::Key => weft_types::arrow::sort_keys(ty, array),
        }
    }
}
