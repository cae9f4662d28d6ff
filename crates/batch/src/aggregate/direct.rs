//! The first stage of a grouping by one or two integers. A key's group is found by position in a table that has no
//! chains: a key that finds its place taken starts another group, which the second stage merges with its twin.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use crate::BATCH_ROWS;
use crate::members::integers;

type Expression = Arc<dyn PhysicalExpr>;

const PLACE_BITS: u32 = 19;
/// With so many groups it passes them on and starts afresh.
pub(crate) const GROUPS_MAX: usize = 1 << (PLACE_BITS - 1);

pub(crate) struct Call {
    pub aggregate: Arc<AggregateFunctionExpr>,
    pub filter: Option<Expression>,
}

pub(crate) struct Direct<const KEYS: usize> {
    keys: [Expression; KEYS],
    calls: Arc<[Call]>,
    states: Vec<Box<dyn GroupsAccumulator>>,
    schema: SchemaRef,
    /// The last group whose key had each place.
    places: Vec<u32>,
    /// Each group's key, with 0 for NULL, and a bit for each part that is NULL.
    values: Vec<[i64; KEYS]>,
    nulls: Vec<u8>,
    has_nulls: bool,
}

/// Neighbouring keys have neighbouring places, so that a narrow range has no collisions and takes little cache.
#[inline]
fn place<const KEYS: usize>(key: [i64; KEYS], nulls: u8) -> usize {
    let mixed =
        key.into_iter().fold(u64::from(nulls), |mixed, part| mixed.wrapping_mul(0x9e37_79b9).wrapping_add(part as u64));
    let high = (mixed >> PLACE_BITS).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - PLACE_BITS);
    (mixed.wrapping_add(high) % (1 << PLACE_BITS)) as usize
}

impl<const KEYS: usize> Direct<KEYS> {
    /// `schema` has the keys, then the states of the calls.
    pub fn new(keys: [Expression; KEYS], calls: Arc<[Call]>, schema: SchemaRef) -> Result<Self> {
        let states = calls.iter().map(|call| call.aggregate.create_groups_accumulator()).collect::<Result<_>>()?;
        let (values, nulls) = Default::default();
        Ok(Direct { keys, calls, states, schema, places: vec![0; 1 << PLACE_BITS], values, nulls, has_nulls: false })
    }

    pub fn groups(&self) -> usize {
        self.values.len()
    }

    pub fn bytes(&self) -> usize {
        let keys = self.places.len() * size_of::<u32>() + self.values.capacity() * (size_of::<[i64; KEYS]>() + 1);
        keys + self.states.iter().map(|state| state.size()).sum::<usize>()
    }

    fn assign(&mut self, keys: &[ArrayRef]) -> Vec<usize> {
        let columns: [_; KEYS] = std::array::from_fn(|part| integers(&keys[part]).unwrap_or_default());
        self.has_nulls |= keys.iter().any(|key| key.null_count() > 0);
        let group = |row: usize| {
            let (mut key, mut nulls) = (columns.each_ref().map(|column| column[row]), 0);
            for part in (0..KEYS).filter(|&part| self.has_nulls && keys[part].is_null(row)) {
                (key[part], nulls) = (0, nulls | 1 << part);
            }
            let found = &mut self.places[place(key, nulls)];
            if self.values.get(*found as usize) != Some(&key)
                || (self.has_nulls && self.nulls[*found as usize] != nulls)
            {
                *found = self.values.len() as u32;
                self.values.push(key);
                self.nulls.push(nulls);
            }
            *found as usize
        };
        (0..keys[0].len()).map(group).collect()
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let evaluate = |expression: &Expression| expression.evaluate(batch)?.into_array(batch.num_rows());
        let keys = self.keys.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
        let groups = self.assign(&keys);
        for (call, state) in self.calls.iter().zip(&mut self.states) {
            let values = call.aggregate.expressions().iter().map(evaluate).collect::<Result<Vec<_>>>()?;
            let filter = call.filter.as_ref().map(evaluate).transpose()?;
            state.update_batch(
                &values,
                &groups,
                filter.as_ref().map(arrow::array::AsArray::as_boolean),
                self.values.len(),
            )?;
        }
        Ok(())
    }

    /// Gives all the groups, and forgets them.
    pub fn take(&mut self) -> Result<Vec<RecordBatch>> {
        let (values, nulls, mut columns) =
            (std::mem::take(&mut self.values), std::mem::take(&mut self.nulls), Vec::new());
        for part in 0..KEYS {
            let validity = self.has_nulls.then(|| nulls.iter().map(|nulls| nulls >> part & 1 == 0).collect());
            let keys = Int64Array::new(values.iter().map(|key| key[part]).collect(), validity);
            columns.push(cast(&keys, self.schema.field(part).data_type())?);
        }
        for state in &mut self.states {
            columns.extend(state.state(EmitTo::All)?);
        }
        let all = RecordBatch::try_new(self.schema.clone(), columns)?;
        Ok((0..values.len())
            .step_by(BATCH_ROWS)
            .map(|start| all.slice(start, BATCH_ROWS.min(values.len() - start)))
            .collect())
    }
}
