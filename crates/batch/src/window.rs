//! Window functions over a batch of whole partitions, which is sorted by partition and then by order.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{interleave, partition, take};
use datafusion::logical_expr::EmitTo;
use weft_binder::{ColumnId, Window, WindowCall, WindowFunction};
use weft_types::{SqlError, SqlResult, Type};

use crate::aggregate::{Adapter, Assignment};
use crate::error::from_arrow;
use crate::evaluate::{Environment, Frame};
use crate::members::integers;

pub(crate) struct Windowing {
    pub window: Window,
    /// What the first columns of a batch are.
    pub inputs: Vec<ColumnId>,
    /// The positions of the sort's keys, in the form that it compares. Those of the partition come first.
    pub keys: Vec<usize>,
    pub results: Vec<Type>,
    pub environment: Arc<Environment>,
}

/// The stretches of rows that agree in the keys.
fn stretches(batch: &RecordBatch, keys: &[usize]) -> SqlResult<Vec<Range<usize>>> {
    match Vec::from_iter(keys.iter().map(|&key| batch.column(key).clone())) {
        keys if keys.is_empty() => Ok(std::iter::once(0..batch.num_rows()).collect()),
        keys => Ok(partition(&keys).map_err(from_arrow)?.ranges()),
    }
}

impl Windowing {
    pub fn partitions(&self, batch: &RecordBatch) -> SqlResult<Vec<Range<usize>>> {
        stretches(batch, &self.keys[..self.window.partition.len()])
    }

    /// The input's columns, then one for each call.
    pub fn compute(&self, batch: &RecordBatch) -> SqlResult<Vec<ArrayRef>> {
        let (partitions, mut columns) = (self.partitions(batch)?, batch.columns()[..self.inputs.len()].to_vec());
        let named = self.inputs.iter().copied().zip(columns.iter().cloned()).collect();
        let frame = Frame { columns: named, rows: batch.num_rows(), environment: &self.environment };
        for (call, &result) in self.window.calls.iter().zip(&self.results) {
            let args = call.args.iter().map(|arg| frame.evaluate(arg)).collect::<SqlResult<Vec<_>>>()?;
            columns.push(match call.function {
                WindowFunction::RowNumber => {
                    Arc::new(Int64Array::from(Vec::from_iter(partitions.iter().flat_map(|rows| 1..=rows.len() as i64))))
                }
                WindowFunction::Rank | WindowFunction::DenseRank => {
                    ranks(call, &partitions, &stretches(batch, &self.keys)?)
                }
                WindowFunction::Lag | WindowFunction::Lead => shifted(call, &partitions, &args)?,
                _ => self.aggregate(call, result, &partitions, args)?,
            });
        }
        Ok(columns)
    }

    /// Its frame is the whole partition.
    fn aggregate(
        &self,
        call: &WindowCall,
        result: Type,
        partitions: &[Range<usize>],
        mut args: Vec<ArrayRef>,
    ) -> SqlResult<ArrayRef> {
        let WindowFunction::Aggregate(function) = call.function else {
            return Err(SqlError::internal("a window function has no kernel"));
        };
        let types = call.args.iter().map(|arg| arg.ty).collect();
        let mut states = Adapter::new(Some(function), types, result, self.environment.context.clone()).states();
        let groups =
            Vec::from_iter(partitions.iter().enumerate().flat_map(|(group, rows)| rows.clone().map(move |_| group)));
        let positions = UInt32Array::from_iter_values(groups.iter().map(|&group| group as u32));
        args.resize(args.len().max(1), Arc::new(positions.clone()));
        states.grow(partitions.len());
        states.update(&args, Assignment { groups: &groups, kept: None })?;
        take(&states.finish(EmitTo::All)?, &positions, None).map_err(from_arrow)
    }
}

fn ranks(call: &WindowCall, partitions: &[Range<usize>], peers: &[Range<usize>]) -> ArrayRef {
    let (mut ranks, mut peers) = (Vec::new(), peers.iter().peekable());
    for rows in partitions {
        for (own, dense) in std::iter::from_fn(|| peers.next_if(|own| own.end <= rows.end)).zip(1..) {
            ranks.resize(
                own.end,
                if call.function == WindowFunction::Rank { (own.start - rows.start + 1) as i64 } else { dense },
            );
        }
    }
    Arc::new(Int64Array::from(ranks))
}

/// The arguments are the values, the distances and the defaults.
fn shifted(call: &WindowCall, partitions: &[Range<usize>], args: &[ArrayRef]) -> SqlResult<ArrayRef> {
    let distances = integers(&args[1]).ok_or_else(|| SqlError::internal("a distance is no integer"))?;
    let sign = if call.function == WindowFunction::Lag { -1 } else { 1 };
    let source = |rows: &Range<usize>, row: usize| match row.checked_add_signed(sign * distances[row] as isize) {
        _ if args[1].is_null(row) => (2, 0),
        Some(other) if rows.contains(&other) => (0, other),
        _ => (1, row),
    };
    let sources = Vec::from_iter(partitions.iter().flat_map(|rows| rows.clone().map(move |row| source(rows, row))));
    interleave(&[&args[0], &args[2], &arrow::array::new_null_array(args[0].data_type(), 1)], &sources)
        .map_err(from_arrow)
}
