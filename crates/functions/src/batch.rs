//! Runs scalar functions over Arrow arrays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, PrimitiveArray, StringArray, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};
use weft_types::arrow::{ArrayBuilder, data_type, value_at};
use weft_types::{Date, Numeric, SqlResult, Timestamp, TimestampTz, Type, Value};

use crate::declare::wrong_arguments;
use crate::{Context, Function};

pub type Kernel = fn(&[Operand], usize, &Context) -> SqlResult<ArrayRef>;

/// One argument of a function for every row of a batch.
#[derive(Clone, Debug)]
pub struct Operand {
    pub ty: Type,
    pub array: ArrayRef,
    /// The array has one element, which stands for every row.
    pub is_scalar: bool,
}

impl Function {
    /// Calls a scalar function for each of `rows` rows.
    pub fn call_batch(&self, operands: &[Operand], rows: usize, context: &Context) -> SqlResult<ArrayRef> {
        if self.is_strict && operands.iter().any(|operand| operand.array.logical_null_count() == operand.array.len()) {
            return Ok(new_null_array(&data_type(self.returns), rows));
        }
        if let Some(kernel) = self.kernel {
            return kernel(operands, rows, context);
        }
        let mut results = ArrayBuilder::new(self.returns, rows);
        for_each_row(operands, rows, |args| results.push_computed(&self.call(args, context)?))?;
        results.try_finish()
    }
}

pub(crate) fn for_each_row(
    operands: &[Operand],
    rows: usize,
    mut visit: impl FnMut(&[Value]) -> SqlResult<()>,
) -> SqlResult<()> {
    let mut args = vec![Value::Null; operands.len()];
    for row in 0..rows {
        for (arg, operand) in args.iter_mut().zip(operands).filter(|(_, operand)| row == 0 || !operand.is_scalar) {
            *arg = value_at(operand.ty, &operand.array, row)?;
        }
        visit(&args)?;
    }
    Ok(())
}

/// The rows in which any operand is NULL.
pub(crate) fn nulls(operands: &[Operand], rows: usize) -> Option<NullBuffer> {
    operands.iter().fold(None, |nulls, operand| match operand.array.logical_nulls() {
        Some(own) if operand.is_scalar => own.is_null(0).then(|| NullBuffer::new_null(rows)).or(nulls),
        own => NullBuffer::union(nulls.as_ref(), own.as_ref()),
    })
}

/// A Rust type that is read straight from an array.
pub(crate) trait Lane<'a>: Sized {
    type Source: Copy;

    fn source(array: &'a dyn Array) -> Option<Self::Source>;
    fn get(source: Self::Source, row: usize) -> SqlResult<Self>;
}

/// The values of an operand.
pub(crate) struct Lanes<'a, T: Lane<'a>> {
    source: T::Source,
    /// 0 for a scalar, else 1.
    step: usize,
}

impl<'a, T: Lane<'a>> Lanes<'a, T> {
    pub(crate) fn new(operand: Option<&'a Operand>) -> SqlResult<Self> {
        let lanes = |operand: &'a Operand| {
            Some(Lanes { source: T::source(&operand.array)?, step: (!operand.is_scalar).into() })
        };
        operand.and_then(lanes).ok_or_else(wrong_arguments)
    }

    #[inline]
    pub(crate) fn get(&self, row: usize) -> SqlResult<T> {
        T::get(self.source, row * self.step)
    }
}

/// Visits the values of an operand that are not NULL.
pub(crate) fn for_each_value<'a, T: Lane<'a>>(
    operand: &'a Operand,
    rows: usize,
    mut visit: impl FnMut(T) -> SqlResult<()>,
) -> SqlResult<()> {
    match nulls(std::slice::from_ref(operand), rows) {
        Some(nulls) if nulls.null_count() == rows => Ok(()),
        nulls => {
            let lanes = Lanes::new(Some(operand))?;
            for_each_valid(rows, nulls.as_ref(), |row| visit(lanes.get(row)?))
        }
    }
}

#[inline]
fn for_each_valid(rows: usize, nulls: Option<&NullBuffer>, visit: impl FnMut(usize) -> SqlResult<()>) -> SqlResult<()> {
    match nulls {
        Some(nulls) => nulls.valid_indices().try_for_each(visit),
        None => (0..rows).try_for_each(visit),
    }
}

/// A Rust type that is written straight to an array.
pub(crate) trait Collect: Sized {
    /// Computes only the rows that are not NULL, since the others hold arbitrary arguments.
    fn collect(
        rows: usize,
        nulls: Option<NullBuffer>,
        compute: impl FnMut(usize) -> SqlResult<Self>,
    ) -> SqlResult<ArrayRef>;
}

fn fill<T: Clone + Default>(
    rows: usize,
    nulls: Option<&NullBuffer>,
    mut compute: impl FnMut(usize) -> SqlResult<T>,
) -> SqlResult<Vec<T>> {
    let mut values = vec![T::default(); rows];
    for_each_valid(rows, nulls, |row| compute(row).map(|value| values[row] = value))?;
    Ok(values)
}

macro_rules! primitives {
    ($($rust:ty: $arrow:ty, $native:ty, $wrap:expr $(, $field:tt)?;)*) => {$(
        impl<'a> Lane<'a> for $rust {
            type Source = &'a [$native];

            fn source(array: &'a dyn Array) -> Option<Self::Source> {
                Some(array.as_primitive_opt::<$arrow>()?.values())
            }

            #[inline]
            fn get(source: Self::Source, row: usize) -> SqlResult<Self> {
                Ok($wrap(source[row]))
            }
        }

        impl Collect for $rust {
            fn collect(
                rows: usize,
                nulls: Option<NullBuffer>,
                mut compute: impl FnMut(usize) -> SqlResult<Self>,
            ) -> SqlResult<ArrayRef> {
                let values = fill(rows, nulls.as_ref(), |row| compute(row).map(|value| value $(.$field)?))?;
                Ok(Arc::new(PrimitiveArray::<$arrow>::new(values.into(), nulls)))
            }
        }
    )*};
}

primitives! {
    i16: Int16Type, i16, i16::from;
    i32: Int32Type, i32, i32::from;
    i64: Int64Type, i64, i64::from;
    f32: Float32Type, f32, f32::from;
    f64: Float64Type, f64, f64::from;
    Date: Int32Type, i32, Date, 0;
    Timestamp: Int64Type, i64, Timestamp, 0;
    TimestampTz: Int64Type, i64, TimestampTz, 0;
}

impl<'a> Lane<'a> for &'a str {
    type Source = &'a StringArray;

    fn source(array: &'a dyn Array) -> Option<Self::Source> {
        array.as_string_opt()
    }

    #[inline]
    fn get(source: Self::Source, row: usize) -> SqlResult<Self> {
        Ok(source.value(row))
    }
}

impl<'a> Lane<'a> for Numeric {
    type Source = &'a BinaryArray;

    fn source(array: &'a dyn Array) -> Option<Self::Source> {
        array.as_binary_opt()
    }

    #[inline]
    fn get(source: Self::Source, row: usize) -> SqlResult<Self> {
        Numeric::from_cell(source.value(row)).ok_or_else(wrong_arguments)
    }
}

impl Collect for bool {
    fn collect(
        rows: usize,
        nulls: Option<NullBuffer>,
        compute: impl FnMut(usize) -> SqlResult<Self>,
    ) -> SqlResult<ArrayRef> {
        let values = fill(rows, nulls.as_ref(), compute)?;
        Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(rows, |row| values[row]), nulls)))
    }
}

impl Collect for Numeric {
    fn collect(
        rows: usize,
        nulls: Option<NullBuffer>,
        mut compute: impl FnMut(usize) -> SqlResult<Self>,
    ) -> SqlResult<ArrayRef> {
        let mut results = ArrayBuilder::new(Type::Numeric, rows);
        for row in 0..rows {
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            results.push_computed(&if is_valid { compute(row)?.into() } else { Value::Null })?;
        }
        results.try_finish()
    }
}
