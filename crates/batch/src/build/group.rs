//! Aggregates, in two stages: each thread groups its own rows, and the partial groups are divided by key and merged.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use futures::{StreamExt, TryStreamExt, stream};
use weft_binder::Scalar;
use weft_types::{NO_TYPMOD, Type};

use super::divide::gather;
use super::{Builder, Expression, Plan, column, name, named, pick, streams};
use crate::aggregate::Adapter;
use crate::aggregate::direct::{self, Direct};
use crate::compare::Form;
use crate::stage::Share;
use crate::step::{Call, Step, guarded};

/// Values of char(n) have one length and those of numeric(p, s) one scale, so equal ones have equal bytes.
fn form(group: &Scalar) -> Form {
    let is_fixed = matches!(group.ty, Type::Bpchar | Type::Numeric) && group.typmod != NO_TYPMOD;
    if is_fixed { Form::Plain } else { Form::of(group) }
}

/// The first stage for keys that are integers. It passes its groups on early if it is refused memory.
fn directly<const KEYS: usize>(
    keys: [Expression; KEYS],
    calls: Arc<[direct::Call]>,
    schema: SchemaRef,
    input: Plan,
) -> Result<Plan> {
    streams(schema.clone(), input.output_partitioning().partition_count(), move |partition, task| {
        let memory = MemoryConsumer::new("grouping").with_can_spill(true).register(task.memory_pool());
        let state =
            (input.execute(partition, task)?.fuse(), Direct::new(keys.clone(), calls.clone(), schema.clone())?, memory);
        let rounds = stream::try_unfold(state, |(mut batches, mut direct, memory)| async move {
            while let Some(batch) = batches.try_next().await? {
                direct.add(&batch)?;
                if direct.groups() >= direct::GROUPS_MAX
                    || (memory.try_resize(direct.bytes()).is_err() && direct.groups() > 0)
                {
                    break;
                }
            }
            let taken = (direct.groups() > 0).then(|| direct.take()).transpose()?;
            Ok::<_, DataFusionError>(
                taken.map(|taken| (stream::iter(taken).map(Ok::<_, DataFusionError>), (batches, direct, memory))),
            )
        });
        Ok(rounds.try_flatten().boxed())
    })
}

/// The first stage, and what the second has to know of it.
pub(super) struct Grouping {
    pub partial: Plan,
    keys: PhysicalGroupBy,
    aggregates: Vec<Arc<AggregateFunctionExpr>>,
    input_schema: SchemaRef,
    /// Of the step's outputs, among the keys and the aggregates.
    positions: Vec<usize>,
}

impl Builder<'_> {
    pub(super) fn group_partly(&mut self, step: &Step, calls: &[Call], input: Plan) -> Result<Grouping> {
        let ids = &step.inputs[0].ids();
        let (groups, results) = step.outputs.split_at(step.outputs.len() - calls.len());
        let (input_schema, mut aggregates, mut filters) = (input.schema(), Vec::new(), Vec::new());
        // Adds an aggregate, and gives the position of its column.
        let mut add = |Call { function, args, filter }: &Call, result: Type| -> Result<usize> {
            let types = args.iter().map(|arg| arg.ty).collect();
            let udf =
                AggregateUDF::new_from_impl(Adapter::new(*function, types, result, self.environment.context.clone()));
            // DataFusion evaluates the arguments of the rows that a filter rejects too.
            let value = |arg: &Scalar| self.value(&guarded(arg, filter.as_ref().filter(|_| !arg.args.is_empty())), ids);
            let arguments = args.iter().map(value).chain(args.is_empty().then(|| lit(true)));
            let position = groups.len() + aggregates.len();
            let builder = AggregateExprBuilder::new(Arc::new(udf), arguments.collect()).schema(input_schema.clone());
            aggregates.push(Arc::new(builder.alias(name(position)).build()?));
            filters.push(filter.as_ref().map(|filter| self.value(filter, ids)));
            Ok(position)
        };
        let mut positions = Vec::new();
        for (position, group) in groups.iter().enumerate() {
            let any_value = Call { function: None, args: vec![group.clone()], filter: None };
            positions.push(if form(group) == Form::Plain { position } else { add(&any_value, group.ty)? });
        }
        for (call, result) in calls.iter().zip(results) {
            positions.push(add(call, result.ty)?);
        }

        let keys =
            PhysicalGroupBy::new_single(named(groups.iter().map(|group| self.expression(group, form(group), ids))));
        let key_expressions = keys.input_exprs();
        let calls = aggregates
            .iter()
            .zip(&filters)
            .map(|(own, filter)| direct::Call { aggregate: own.clone(), filter: filter.clone() });
        let calls: Arc<[direct::Call]> = calls.collect();
        let final_keys = keys.as_final();
        let partial = AggregateExec::try_new(
            AggregateMode::Partial,
            keys,
            aggregates.clone(),
            filters,
            input.clone(),
            input_schema.clone(),
        )?;
        let (schema, mut partial): (_, Plan) = (partial.schema(), Arc::new(partial));
        if !self.is_frugal && schema.fields()[..groups.len()].iter().all(|key| key.data_type().is_signed_integer()) {
            partial = match &key_expressions[..] {
                [only] => directly([only.clone()], calls, schema, input)?,
                [first, second] => directly([first.clone(), second.clone()], calls, schema, input)?,
                _ => partial,
            };
        }
        Ok(Grouping { partial, keys: final_keys, aggregates, input_schema, positions })
    }

    /// `others` give the partial groups of other nodes.
    pub(super) fn merge_groups(&mut self, step: &Step, grouping: Grouping, others: Vec<Share>) -> Result<Plan> {
        let Grouping { partial, keys: final_keys, aggregates, input_schema, positions } = grouping;
        let (partial, groups, no_filters) =
            (gather(partial, others)?, final_keys.expr().len(), vec![None; aggregates.len()]);
        let (mode, exchange): (_, Plan) = if groups == 0 {
            (AggregateMode::Final, Arc::new(CoalescePartitionsExec::new(partial)))
        } else {
            let keys = (0..groups).map(|position| column(&partial, position)).collect();
            let divided = RepartitionExec::try_new(partial, Partitioning::Hash(keys, self.partitions))?;
            (AggregateMode::FinalPartitioned, Arc::new(divided))
        };
        let merged: Plan =
            Arc::new(AggregateExec::try_new(mode, final_keys, aggregates, no_filters, exchange, input_schema)?);
        self.report_spills(step, &merged);
        pick(merged, positions)
    }
}
