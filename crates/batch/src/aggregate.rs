//! The one adapter through which DataFusion runs our aggregates. A partial state is one binary value.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{self, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility};
use weft_functions::{Accumulator, Body, Context, Function, Operand};
use weft_kv::{Row, RowBuilder};
use weft_types::arrow::{ArrayBuilder, data_type, value_at};
use weft_types::{SqlResult, Type, Value};

use crate::error::wrap;

/// With at least so many rows a group, it pays to hand each group its rows as one batch.
const BATCHED_ROWS_PER_GROUP: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Adapter {
    /// `None` gives any of the group's values: the one that a normalised group key stands for.
    function: Option<&'static Function>,
    /// DataFusion wants at least one argument, so there may be a column more than these.
    arguments: Vec<Type>,
    result: Type,
    signature: Signature,
    context: Unnoticed,
}

/// The statement's context, which takes no part in comparing aggregates.
#[derive(Clone)]
struct Unnoticed(Context);

impl PartialEq for Unnoticed {
    fn eq(&self, _: &Unnoticed) -> bool {
        true
    }
}

impl Eq for Unnoticed {}

impl std::hash::Hash for Unnoticed {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

impl std::fmt::Debug for Unnoticed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("context")
    }
}

impl Adapter {
    pub fn new(function: Option<&'static Function>, arguments: Vec<Type>, result: Type, context: Context) -> Adapter {
        Adapter {
            context: Unnoticed(context),
            function,
            arguments,
            result,
            signature: Signature::variadic_any(Volatility::Immutable),
        }
    }

    fn start(&self) -> Box<dyn Accumulator> {
        match self.function.map(|function| function.body) {
            Some(Body::Aggregate(start)) => start(&self.context.0),
            _ => Box::new(AnyValue { ty: self.result, value: Value::Null }),
        }
    }

    fn groups(&self) -> Groups {
        Groups { adapter: self.clone(), states: Vec::new() }
    }
}

impl AggregateUDFImpl for Adapter {
    fn name(&self) -> &str {
        self.function.map_or("any_value", |function| function.name)
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(data_type(self.result))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}_state", args.name), DataType::Binary, true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn logical_expr::Accumulator>> {
        let mut groups = self.groups();
        groups.grow(1);
        Ok(Box::new(OneGroup(groups)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.groups()))
    }
}

struct Groups {
    adapter: Adapter,
    states: Vec<Box<dyn Accumulator>>,
}

fn encode(states: &[Box<dyn Accumulator>]) -> ArrayRef {
    Arc::new(BinaryArray::from_iter_values(states.iter().map(|state| state.state())))
}

impl Groups {
    fn grow(&mut self, groups: usize) {
        self.states.resize_with(groups, || self.adapter.start());
    }

    fn operands(&self, arrays: impl IntoIterator<Item = ArrayRef>) -> Vec<Operand> {
        self.adapter.arguments.iter().zip(arrays).map(|(&ty, array)| Operand { ty, array, is_scalar: false }).collect()
    }

    fn finish(&self, states: &[Box<dyn Accumulator>]) -> SqlResult<ArrayRef> {
        let mut results = ArrayBuilder::new(self.adapter.result, states.len());
        states.iter().try_for_each(|state| state.finish().map(|value| results.push(&value)))?;
        results.try_finish()
    }

    /// `rows` are pairs of a row and its group.
    fn update_rows(&mut self, values: &[ArrayRef], rows: impl Iterator<Item = (usize, usize)>) -> SqlResult<()> {
        let mut arguments = vec![Value::Null; self.adapter.arguments.len()];
        for (row, group) in rows {
            for ((argument, &ty), array) in arguments.iter_mut().zip(&self.adapter.arguments).zip(values) {
                *argument = value_at(ty, array, row)?;
            }
            self.states[group].update(&arguments)?;
        }
        Ok(())
    }

    fn update_groups(&mut self, values: &[ArrayRef], rows: impl Iterator<Item = (usize, usize)>) -> Result<()> {
        let mut members = vec![Vec::new(); self.states.len()];
        rows.for_each(|(row, group)| members[group].push(row as u32));
        for (group, rows) in members.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            let rows = UInt32Array::from(rows);
            let arrays = values[..self.adapter.arguments.len()].iter().map(|array| take(array, &rows, None));
            let operands = self.operands(arrays.collect::<Result<Vec<_>, _>>()?);
            self.states[group].update_batch(&operands, rows.len()).map_err(wrap)?;
        }
        Ok(())
    }
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.grow(total);
        let is_kept = |row: usize| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
        let rows = groups.iter().copied().enumerate().filter(|&(row, _)| is_kept(row));
        if total * BATCHED_ROWS_PER_GROUP <= groups.len() {
            self.update_groups(values, rows)
        } else {
            self.update_rows(values, rows).map_err(wrap)
        }
    }

    fn merge_batch(&mut self, values: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.grow(total);
        let partial = values[0].as_binary::<i32>();
        groups
            .iter()
            .enumerate()
            .try_for_each(|(row, &group)| self.states[group].merge(partial.value(row)))
            .map_err(wrap)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let states = emit.take_needed(&mut self.states);
        self.finish(&states).map_err(wrap)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![encode(&emit.take_needed(&mut self.states))])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut single, rows) = (self.adapter.groups(), values[0].len());
        single.update_batch(values, &Vec::from_iter(0..rows), filter, rows)?;
        single.state(EmitTo::All)
    }

    /// Asked after every batch, so it takes the first group as typical.
    fn size(&self) -> usize {
        let boxes = self.states.capacity() * size_of::<Box<dyn Accumulator>>();
        boxes + self.states.len() * self.states.first().map_or(0, |state| state.bytes())
    }
}

/// An aggregate with no GROUP BY.
struct OneGroup(Groups);

impl fmt::Debug for OneGroup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.adapter.fmt(f)
    }
}

impl logical_expr::Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let operands = self.0.operands(values.iter().cloned());
        self.0.states[0].update_batch(&operands, values[0].len()).map_err(wrap)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.0.finish(&self.0.states).map_err(wrap)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::Binary(Some(self.0.states[0].state()))])
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}

struct AnyValue {
    ty: Type,
    value: Value,
}

impl Accumulator for AnyValue {
    fn update(&mut self, args: &[Value]) -> SqlResult<()> {
        if self.value.is_null() {
            self.value = args[0].clone();
        }
        Ok(())
    }

    fn update_batch(&mut self, args: &[Operand], _: usize) -> SqlResult<()> {
        self.update(&[value_at(self.ty, &args[0].array, 0)?])
    }

    fn state(&self) -> Vec<u8> {
        let mut row = RowBuilder::default();
        self.value.push_cell(&mut row);
        row.finish().as_bytes().to_vec()
    }

    fn merge(&mut self, state: &[u8]) -> SqlResult<()> {
        let row = Row::from_encoded(state.to_vec().into());
        self.update(&[Value::from_cell(self.ty, row.cells().next().flatten())?])
    }

    fn finish(&self) -> SqlResult<Value> {
        Ok(self.value.clone())
    }

    fn bytes(&self) -> usize {
        size_of::<AnyValue>() + self.value.heap_bytes()
    }
}
