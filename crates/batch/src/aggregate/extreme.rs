//! The least or the greatest value of each group, or any. A partial state is that value.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::compute::cast;
use datafusion::logical_expr::EmitTo;
use weft_types::arrow::{ArrayBuilder, data_type, value_at};
use weft_types::{SqlError, SqlResult, Type, Value};

use super::{Assignment, States};
use crate::error::from_arrow;
use crate::members::integers;

pub(super) struct Extremes {
    ty: Type,
    /// How a value must compare with the one that is kept to replace it.
    wanted: Option<Ordering>,
    values: Vec<Value>,
    /// Of all the values that were ever kept first.
    heap_bytes: usize,
}

impl Extremes {
    pub fn new(ty: Type, wanted: Option<Ordering>) -> Extremes {
        Extremes { ty, wanted, values: Vec::new(), heap_bytes: 0 }
    }
}

impl States for Extremes {
    fn grow(&mut self, groups: usize) {
        self.values.resize(groups, Value::Null);
    }

    fn update(&mut self, values: &[ArrayRef], assignment: Assignment) -> SqlResult<()> {
        for (row, group) in assignment.rows().filter(|&(row, _)| values[0].is_valid(row)) {
            let kept = &mut self.values[group];
            if kept.is_null() {
                *kept = value_at(self.ty, &values[0], row)?;
                self.heap_bytes += kept.heap_bytes();
            } else if let Some(wanted) = self.wanted {
                let value = value_at(self.ty, &values[0], row)?;
                if value.cmp(kept) == wanted {
                    *kept = value;
                }
            }
        }
        Ok(())
    }

    fn finish(&mut self, emit: EmitTo) -> SqlResult<ArrayRef> {
        let values = emit.take_needed(&mut self.values);
        self.heap_bytes = if self.values.is_empty() {
            0
        } else {
            self.heap_bytes.saturating_sub(values.iter().map(Value::heap_bytes).sum())
        };
        let mut results = ArrayBuilder::new(self.ty, values.len());
        values.iter().for_each(|value| results.push(value));
        results.try_finish()
    }

    fn bytes(&self) -> usize {
        self.values.capacity() * size_of::<Value>() + self.heap_bytes
    }
}

/// For the types whose arrays are integers.
pub(super) struct IntegerExtremes {
    ty: Type,
    wanted: Ordering,
    values: Vec<Option<i64>>,
}

impl IntegerExtremes {
    pub fn new(ty: Type, wanted: Ordering) -> IntegerExtremes {
        IntegerExtremes { ty, wanted, values: Vec::new() }
    }
}

impl States for IntegerExtremes {
    fn grow(&mut self, groups: usize) {
        self.values.resize(groups, None);
    }

    fn update(&mut self, values: &[ArrayRef], assignment: Assignment) -> SqlResult<()> {
        let numbers = integers(&values[0]).ok_or_else(|| SqlError::internal("an aggregate is given no integers"))?;
        assignment.each(&values[0], &numbers, |value, group| {
            if self.values[group].is_none_or(|kept| value.cmp(&kept) == self.wanted) {
                self.values[group] = Some(value);
            }
        });
        Ok(())
    }

    fn finish(&mut self, emit: EmitTo) -> SqlResult<ArrayRef> {
        cast(&Int64Array::from(emit.take_needed(&mut self.values)), &data_type(self.ty)).map_err(from_arrow)
    }

    fn bytes(&self) -> usize {
        self.values.capacity() * size_of::<Option<i64>>()
    }
}
