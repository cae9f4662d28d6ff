//! Any declared aggregate, with an accumulator for each group. A partial state is one binary value.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, UInt32Array};
use arrow::compute::take;
use datafusion::logical_expr::EmitTo;
use weft_functions::{Accumulator, Context, Operand};
use weft_types::arrow::{ArrayBuilder, value_at};
use weft_types::{SqlResult, Value};

use super::{Adapter, Assignment, States};
use crate::error::from_arrow;

/// With at least so many rows a group, it pays to hand each group its rows as one batch.
const BATCHED_ROWS_PER_GROUP: usize = 32;

type Start = &'static (dyn Fn(&Context) -> Box<dyn Accumulator> + Sync);

pub(super) struct Declared {
    start: Start,
    adapter: Adapter,
    states: Vec<Box<dyn Accumulator>>,
}

impl Declared {
    pub fn new(start: Start, adapter: Adapter) -> Declared {
        Declared { start, adapter, states: Vec::new() }
    }

    fn update_rows(&mut self, values: &[ArrayRef], assignment: Assignment) -> SqlResult<()> {
        let mut arguments = vec![Value::Null; self.adapter.arguments.len()];
        for (row, group) in assignment.rows() {
            for ((argument, &ty), array) in arguments.iter_mut().zip(&self.adapter.arguments).zip(values) {
                *argument = value_at(ty, array, row)?;
            }
            self.states[group].update(&arguments)?;
        }
        Ok(())
    }

    fn update_groups(&mut self, values: &[ArrayRef], assignment: Assignment) -> SqlResult<()> {
        let mut members = vec![Vec::new(); self.states.len()];
        assignment.rows().for_each(|(row, group)| members[group].push(row as u32));
        for (group, rows) in members.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            let rows = UInt32Array::from(rows);
            let operand = |(&ty, array): (_, &ArrayRef)| {
                Ok(Operand { ty, array: take(array, &rows, None).map_err(from_arrow)?, is_scalar: false })
            };
            let operands = self.adapter.arguments.iter().zip(values).map(operand).collect::<SqlResult<Vec<_>>>()?;
            self.states[group].update_batch(&operands, rows.len())?;
        }
        Ok(())
    }
}

impl States for Declared {
    fn grow(&mut self, groups: usize) {
        self.states.resize_with(groups, || (self.start)(&self.adapter.context));
    }

    fn update(&mut self, values: &[ArrayRef], assignment: Assignment) -> SqlResult<()> {
        if self.states.len() * BATCHED_ROWS_PER_GROUP <= assignment.groups.len() {
            self.update_groups(values, assignment)
        } else {
            self.update_rows(values, assignment)
        }
    }

    fn merge(&mut self, partial: &[ArrayRef], assignment: Assignment) -> SqlResult<()> {
        assignment
            .rows()
            .try_for_each(|(row, group)| self.states[group].merge(partial[0].as_binary::<i32>().value(row)))
    }

    fn partial(&mut self, emit: EmitTo) -> SqlResult<Vec<ArrayRef>> {
        let states = emit.take_needed(&mut self.states);
        Ok(vec![Arc::new(BinaryArray::from_iter_values(states.iter().map(|state| state.state())))])
    }

    fn finish(&mut self, emit: EmitTo) -> SqlResult<ArrayRef> {
        let states = emit.take_needed(&mut self.states);
        let mut results = ArrayBuilder::new(self.adapter.result, states.len());
        states.iter().try_for_each(|state| state.finish().map(|value| results.push(&value)))?;
        results.try_finish()
    }

    /// Asked after every batch, so it takes the first group as typical.
    fn bytes(&self) -> usize {
        let boxes = self.states.capacity() * size_of::<Box<dyn Accumulator>>();
        boxes + self.states.len() * self.states.first().map_or(0, |state| state.bytes())
    }
}
