//! Values as Arrow arrays. A type without a native layout is a binary array of its cells.
//!
//! Dates and times are plain integers from our epoch: Arrow's own types cannot hold their range or their infinities.

use std::borrow::Borrow;
use std::sync::Arc;

use arrow::array::NullBufferBuilder;
use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BinaryBuilder, BooleanArray, make_array, new_null_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, UInt32Type};
use weft_kv::{Key, PageSlice, Values};

use crate::cell::damaged;
use crate::{Date, KeyOrder, SqlError, SqlResult, Time, Timestamp, TimestampTz, Type, Value, sql_error};

const _: () = assert!(cfg!(target_endian = "little"), "cells serve as Arrow buffers");

pub fn data_type(ty: Type) -> DataType {
    match ty.base() {
        Type::Bool => DataType::Boolean,
        Type::Int2 => DataType::Int16,
        Type::Int4 | Type::Date => DataType::Int32,
        Type::Int8 | Type::Time | Type::Timestamp | Type::TimestampTz => DataType::Int64,
        Type::Float4 => DataType::Float32,
        Type::Float8 => DataType::Float64,
        Type::Oid => DataType::UInt32,
        Type::Text | Type::Varchar | Type::Bpchar | Type::Name | Type::Unknown => DataType::Utf8,
        Type::Money => DataType::Int64,
        _ if ty.labels().is_some() => DataType::Int64,
        _ => DataType::Binary,
    }
}

/// The length of every cell of the type, if its array has no offsets.
fn fixed_width(ty: Type) -> Option<usize> {
    if ty.base() == Type::Bool { Some(1) } else { data_type(ty).primitive_width() }
}

pub fn value_at(ty: Type, array: &dyn Array, row: usize) -> SqlResult<Value> {
    if array.is_null(row) || array.data_type().is_null() {
        return Ok(Value::Null);
    }
    let int4 = || Some(array.as_primitive_opt::<Int32Type>()?.value(row));
    let int8 = || Some(array.as_primitive_opt::<Int64Type>()?.value(row));
    let text = || Some(array.as_string_opt::<i32>()?.value(row).into());
    let value = match ty.base() {
        Type::Bool => array.as_boolean_opt().map(|array| array.value(row).into()),
        Type::Int2 => array.as_primitive_opt::<Int16Type>().map(|array| array.value(row).into()),
        Type::Int4 => int4().map(Value::Int4),
        Type::Int8 => int8().map(Value::Int8),
        Type::Date => int4().map(|days| Date(days).into()),
        Type::Time => int8().map(|micros| Time(micros).into()),
        Type::Timestamp => int8().map(|micros| Timestamp(micros).into()),
        Type::TimestampTz => int8().map(|micros| TimestampTz(micros).into()),
        Type::Float4 => array.as_primitive_opt::<Float32Type>().map(|array| array.value(row).into()),
        Type::Float8 => array.as_primitive_opt::<Float64Type>().map(|array| array.value(row).into()),
        Type::Oid => array.as_primitive_opt::<UInt32Type>().map(|array| Value::Oid(array.value(row))),
        Type::Text | Type::Varchar | Type::Name | Type::Unknown => text().map(Value::Text),
        Type::Bpchar => text().map(Value::Bpchar),
        Type::Money => int8().map(Value::Money),
        _ if ty.labels().is_some() => int8().map(|rank| Value::from_cell(ty, Some(&rank.to_le_bytes()))).transpose()?,
        _ => array.as_binary_opt::<i32>().map(|array| Value::from_cell(ty, Some(array.value(row)))).transpose()?,
    };
    value.ok_or_else(|| SqlError::internal(format!("an array of {} does not hold type {ty}", array.data_type())))
}

/// # Panics
/// If a value is not of type `ty`, or they take over 2 GiB; [`ArrayBuilder::try_finish`] reports these instead.
pub fn to_array<V: Borrow<Value>>(ty: Type, values: impl IntoIterator<Item = V>) -> ArrayRef {
    let values = values.into_iter();
    let mut builder = ArrayBuilder::new(ty, values.size_hint().0);
    values.for_each(|value| builder.push(value.borrow()));
    builder.finish()
}

/// The most that one computed array may hold. Arrays in flight are outside the memory budget, so they must be small.
const COMPUTED_BYTES_MAX: usize = 32 << 20;

/// Must be called as an array is computed. The query can then run as a row program, which holds few values at once.
#[inline]
pub fn check_computed_bytes(bytes: usize) -> SqlResult<()> {
    if bytes > COMPUTED_BYTES_MAX {
        return Err(sql_error!(OUT_OF_MEMORY, "out of memory").detail("The values are too long to compute in batches."));
    }
    Ok(())
}

/// Gathers values or cells of one type into an array.
pub struct ArrayBuilder {
    ty: Type,
    width: Option<usize>,
    data: Vec<u8>,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl ArrayBuilder {
    pub fn new(ty: Type, capacity: usize) -> ArrayBuilder {
        let width = fixed_width(ty);
        let mut offsets = Vec::with_capacity(if width.is_some() { 1 } else { capacity + 1 });
        offsets.push(0);
        let data = Vec::with_capacity(capacity * width.unwrap_or(8));
        ArrayBuilder { ty, width, data, offsets, nulls: NullBufferBuilder::new(capacity) }
    }

    #[inline]
    pub fn push(&mut self, value: &Value) {
        value.with_cell(|cell| self.append(cell));
    }

    /// Like [`ArrayBuilder::push`], for a value of any length that a query has computed.
    #[inline]
    pub fn push_computed(&mut self, value: &Value) -> SqlResult<()> {
        check_computed_bytes(self.data.len() + value.heap_bytes()).map(|()| self.push(value))
    }

    #[inline]
    pub fn push_cell(&mut self, cell: Option<&[u8]>) -> SqlResult<()> {
        if cell.zip(self.width).is_some_and(|(cell, width)| cell.len() != width) {
            return Err(damaged(self.ty));
        }
        self.append(cell);
        Ok(())
    }

    #[inline]
    fn append(&mut self, cell: Option<&[u8]>) {
        self.nulls.append(cell.is_some());
        match cell {
            Some(bytes) => self.data.extend_from_slice(bytes),
            None => self.data.resize(self.data.len() + self.width.unwrap_or(0), 0),
        }
        if self.width.is_none() {
            self.offsets.push(self.data.len() as i32);
        }
    }

    /// Like [`ArrayBuilder::try_finish`], for values known to fit.
    pub fn finish(&mut self) -> ArrayRef {
        self.try_finish().expect("the values fit an array of their type")
    }

    /// Gives the array and leaves the builder empty.
    pub fn try_finish(&mut self) -> SqlResult<ArrayRef> {
        let ArrayBuilder { ty, width, data, offsets, mut nulls } =
            std::mem::replace(self, ArrayBuilder::new(self.ty, 0));
        if i32::try_from(data.len()).is_err() {
            return Err(sql_error!(PROGRAM_LIMIT_EXCEEDED, "a batch of values exceeds 2 GiB"));
        }
        let rows = nulls.len();
        if width.is_some_and(|width| data.len() != rows * width) {
            return Err(SqlError::internal(format!("a value in a batch is not of type {ty}")));
        }
        assemble(ty, rows, nulls.finish(), width.is_none().then(|| offsets.into()), data.into())
    }
}

fn assemble(
    ty: Type,
    rows: usize,
    nulls: Option<NullBuffer>,
    offsets: Option<Buffer>,
    data: Buffer,
) -> SqlResult<ArrayRef> {
    if ty.base() == Type::Bool {
        return Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(rows, |row| data[row] != 0), nulls)));
    }
    let buffers = offsets.into_iter().chain([data]).collect();
    let array = ArrayData::builder(data_type(ty)).len(rows).nulls(nulls).buffers(buffers).align_buffers(true).build();
    array.map(make_array).map_err(|_| damaged(ty))
}

/// One slot of a slice's rows, sharing the page's bytes. An absent cell comes out as NULL.
pub fn from_page(ty: Type, slice: &PageSlice, slot: usize) -> SqlResult<ArrayRef> {
    let (first, rows) = (slice.rows.start, slice.rows.len());
    let Some(column) = slice.page.column(slot) else { return Ok(new_null_array(&data_type(ty), rows)) };
    let share = |part: &[u8]| Buffer::from(slice.page.as_bytes().slice_ref(part));
    let nulls = column.validity.map(|bits| NullBuffer::new(BooleanBuffer::new(share(bits), first, rows)));
    let (offsets, data) = match (column.values, fixed_width(ty)) {
        _ if nulls.as_ref().is_some_and(|nulls| nulls.null_count() == rows) => {
            return Ok(new_null_array(&data_type(ty), rows));
        }
        (Values::Fixed { width, data }, expected) if expected.is_none_or(|expected| expected == width) => {
            let offsets = expected.is_none().then(|| (0..=rows).map(|row| (row * width) as i32).collect());
            (offsets, share(&data[first * width..][..rows * width]))
        }
        (Values::Variable { offsets, data }, None) => {
            (Some(share(&offsets[first * 4..][..(rows + 1) * 4])), share(data))
        }
        _ => return Err(damaged(ty)),
    };
    assemble(ty, rows, nulls, offsets, data)
}

/// The ascending key of each value: bytes that Arrow compares, groups and sorts as SQL does the values.
pub fn sort_keys(ty: Type, array: &dyn Array) -> SqlResult<ArrayRef> {
    let (mut keys, mut key) = (BinaryBuilder::with_capacity(array.len(), array.len() * 12), Key::new());
    for row in 0..array.len() {
        let value = value_at(ty, array, row)?;
        key.clear();
        value.write_key(KeyOrder::ASC, &mut key);
        keys.append_option((!value.is_null()).then_some(&key));
    }
    Ok(Arc::new(keys.finish()))
}
