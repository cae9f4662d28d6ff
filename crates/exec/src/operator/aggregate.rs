//! Hash aggregation. Groups come out in the order in which they were first met.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use indexmap::IndexSet;
use weft_binder::{AggregateCall, ColumnId};

use weft_kv::Key;
use weft_planner::Physical;
use weft_types::{KeyOrder, SqlResult, Value};

use super::{BATCH_ROWS, Operator, Program, Stream, entry_bytes, pick};
use crate::Rows;
use crate::accumulate::{Aggregator, Running};
use crate::compiler::Compiler;
use crate::engine::Reservation;
use crate::env::Env;
use crate::expr::{Expr, Input, evaluate_all, passes};
use crate::scalar::{Layout, positions};

struct Call {
    aggregator: Aggregator,
    args: Vec<Expr>,
    filter: Option<Expr>,
    order: Vec<(Expr, KeyOrder)>,
    is_distinct: bool,
}

struct Aggregate {
    input: Arc<dyn Program>,
    groups: Vec<usize>,
    calls: Vec<Call>,
}

impl Compiler<'_> {
    pub(crate) fn aggregate(
        &mut self,
        input: &Physical,
        groups: &[ColumnId],
        calls: &[AggregateCall],
    ) -> SqlResult<Arc<dyn Program>> {
        let layout = Layout::row(&input.outputs);
        let calls = calls.iter().map(|call| {
            let order = call.order.iter().map(|(value, order)| Ok((self.per_row(value, layout)?, *order)));
            Ok(Call {
                order: order.collect::<SqlResult<_>>()?,
                aggregator: self.aggregator(call.function)?,
                args: self.per_row_all(&call.args, layout)?,
                filter: self.condition(&call.filter, layout)?,
                is_distinct: call.is_distinct,
            })
        });
        let calls = calls.collect::<SqlResult<_>>()?;
        Ok(Arc::new(Aggregate { groups: positions(&input.outputs, groups)?, input: self.program(input)?, calls }))
    }
}

/// One call within one group.
struct State {
    accumulator: Running,
    /// With DISTINCT or ORDER BY, the arguments wait here to be fed in order.
    waiting: BTreeMap<Key, Box<[Value]>>,
}

impl Program for Aggregate {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        let (groups, reservation) = Default::default();
        Box::new(AggregateOperator { program: self, groups, states: Vec::new(), given: None, reservation })
    }
}

struct AggregateOperator {
    program: Arc<Aggregate>,
    groups: IndexSet<Box<[Value]>, foldhash::fast::RandomState>,
    /// For each group, one for each call.
    states: Vec<State>,
    /// How many groups have been given. `None` until the input is read.
    given: Option<usize>,
    reservation: Reservation,
}

impl AggregateOperator {
    fn group(&mut self, key: &[Value], env: &Env) -> SqlResult<usize> {
        if let Some(group) = self.groups.get_index_of(key) {
            return Ok(group);
        }
        let calls = &self.program.calls;
        env.reserve(&mut self.reservation, entry_bytes(key) + calls.len() * 2 * size_of::<State>())?;
        self.states.extend(
            calls.iter().map(|call| State { accumulator: call.aggregator.start(env), waiting: BTreeMap::new() }),
        );
        Ok(self.groups.insert_full(key.into()).0)
    }

    async fn consume(&mut self, env: &mut Env<'_>) -> SqlResult<()> {
        let program = self.program.clone();
        let (mut input, mut values) = (Stream::open(&program.input), Vec::new());
        let only_group = program.groups.is_empty().then(|| self.group(&[], env)).transpose()?;
        while let Some(rows) = input.next(env, BATCH_ROWS).await? {
            for row in rows.iter() {
                pick(row, &program.groups, &mut values);
                let first = only_group.map_or_else(|| self.group(&values, env), Ok)? * program.calls.len();
                for (call, state) in program.calls.iter().zip(&mut self.states[first..]) {
                    if !passes(&call.filter, Input::row(row), env).await? {
                        continue;
                    }
                    values.clear();
                    evaluate_all(&call.args, Input::row(row), env, &mut values).await?;
                    let grown = if call.is_distinct || !call.order.is_empty() {
                        state.hold(call, &values, row, env).await?
                    } else {
                        let before = state.accumulator.bytes();
                        state.accumulator.update(&values, env).await?;
                        state.accumulator.bytes().saturating_sub(before)
                    };
                    env.reserve(&mut self.reservation, grown)?;
                }
            }
        }
        Ok(())
    }
}

impl State {
    /// Gives the bytes that it took.
    async fn hold(&mut self, call: &Call, args: &[Value], row: &[Value], env: &mut Env<'_>) -> SqlResult<usize> {
        let mut key = Key::new();
        for (expr, order) in &call.order {
            expr.evaluate(Input::row(row), env).await?.write_key(*order, &mut key);
        }
        if call.is_distinct {
            args.iter().for_each(|arg| arg.write_key(KeyOrder::ASC, &mut key));
        } else {
            key.extend_from_slice(&self.waiting.len().to_be_bytes());
        }
        let (mut bytes, key_bytes) = (0, key.len());
        self.waiting.entry(key).or_insert_with(|| {
            bytes = entry_bytes(args) + key_bytes;
            args.into()
        });
        Ok(bytes)
    }

    async fn finish(&mut self, env: &mut Env<'_>) -> SqlResult<Value> {
        for (count, args) in (1..).zip(std::mem::take(&mut self.waiting).into_values()) {
            self.accumulator.update(&args, env).await?;
            if count % BATCH_ROWS == 0 {
                env.pause(BATCH_ROWS).await?;
            }
        }
        self.accumulator.finish(env).await
    }
}

#[async_trait]
impl Operator for AggregateOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        if self.given.is_none() {
            self.consume(env).await?;
        }
        let (start, calls) = (self.given.unwrap_or(0), self.program.calls.len());
        let end = self.groups.len().min(start + want);
        self.given = Some(end);
        let mut rows = Rows::with_capacity(self.program.groups.len() + calls, end - start);
        for group in start..end {
            let values = rows.grow();
            values.extend_from_slice(&self.groups[group]);
            for state in &mut self.states[group * calls..][..calls] {
                values.push(state.finish(env).await?);
            }
        }
        Ok((start < end).then_some(rows))
    }
}
