//! Turns accepted steps into DataFusion's operators, for one run. No optimizer sees them.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{JoinSide, JoinType, NullEquality, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use weft_binder::{AggregateCall, ColumnId, Op, Scalar, SortKey};
use weft_planner::JoinKind;
use weft_txn::Statement;
use weft_types::arrow::data_type;
use weft_types::{NO_TYPMOD, Type};

use crate::aggregate::Adapter;
use crate::compare::Form;
use crate::evaluate::Environment;
use crate::kernel::Kernel;
use crate::scan::{Partition, Source};
use crate::step::{Operation, Step};

type Plan = Arc<dyn ExecutionPlan>;
type Expression = Arc<dyn PhysicalExpr>;

/// Past so many rows, a full sort that can spill is safer than a heap.
const TOP_ROWS_MAX: usize = 100_000;

pub(crate) struct Builder<'a> {
    pub statement: &'a Statement,
    pub environment: Arc<Environment>,
    pub partitions: usize,
    /// The offset and count of the root's limit.
    pub limit: (usize, Option<usize>),
}

/// Columns are found by position. Their names only have to differ.
fn name(position: usize) -> String {
    format!("c{position}")
}

fn named(expressions: impl IntoIterator<Item = Expression>) -> Vec<(Expression, String)> {
    expressions.into_iter().zip((0..).map(name)).collect()
}

fn column(plan: &Plan, position: usize) -> Expression {
    Arc::new(Column::new(plan.schema().field(position).name(), position))
}

fn schema(columns: &[Scalar]) -> SchemaRef {
    let fields =
        columns.iter().enumerate().map(|(position, column)| Field::new(name(position), data_type(column.ty), true));
    Arc::new(Schema::new(Vec::from_iter(fields)))
}

fn project(input: Plan, expressions: impl IntoIterator<Item = Expression>) -> Result<Plan> {
    Ok(Arc::new(ProjectionExec::try_new(named(expressions), input)?))
}

impl Builder<'_> {
    /// The operator's columns are the step's outputs, named by position.
    pub fn build(&self, step: &Step) -> Result<Plan> {
        let mut plans = step.inputs.iter().map(|input| self.build(input)).collect::<Result<Vec<_>>>()?;
        match (&step.operation, &step.inputs[..]) {
            (Operation::Scan(source), _) => self.scan(source, schema(&step.outputs)),
            (Operation::Union, _) => UnionExec::try_new(plans),
            (Operation::Filter(predicate), [input]) => {
                Ok(Arc::new(FilterExec::try_new(self.value(predicate, &input.ids()), plans.remove(0))?))
            }
            (Operation::Project(values), [input]) => {
                project(plans.remove(0), values.iter().map(|value| self.value(value, &input.ids())))
            }
            (Operation::Join { kind, keys, residual }, _) => self.join(step, plans, *kind, keys, residual.as_ref()),
            (Operation::Aggregate(calls), [input]) => self.aggregate(step, calls, &input.ids(), plans.remove(0)),
            (Operation::Sort(keys), _) => self.sort(step, keys, plans.remove(0)),
            (Operation::Limit(_), _) => Ok(Arc::new(GlobalLimitExec::new(plans.remove(0), self.limit.0, self.limit.1))),
            _ => Err(internal_datafusion_err!("a step has the wrong number of inputs")),
        }
    }

    fn expression(&self, scalar: &Scalar, form: Form, inputs: &[ColumnId]) -> Expression {
        match inputs.iter().position(|&id| scalar.op == Op::Column(id)) {
            Some(position) if form == Form::Plain => Arc::new(Column::new(&name(position), position)),
            _ => Arc::new(self.kernel(scalar, form, inputs)),
        }
    }

    fn kernel(&self, scalar: &Scalar, form: Form, inputs: &[ColumnId]) -> Kernel {
        let (scalar, environment) = (scalar.clone(), self.environment.clone());
        Kernel { scalar, form, inputs: inputs.to_vec(), is_repeated: false, environment }
    }

    /// The same rows, or an error if a value is too long for a join to repeat.
    fn join_input(&self, step: &Step, plan: Plan) -> Result<Plan> {
        let ids = step.ids();
        let checked = |output| Arc::new(Kernel { is_repeated: true, ..self.kernel(output, Form::Plain, &ids) }) as _;
        project(plan, step.outputs.iter().map(checked))
    }

    fn value(&self, scalar: &Scalar, inputs: &[ColumnId]) -> Expression {
        self.expression(scalar, Form::Plain, inputs)
    }

    fn scan(&self, source: &Arc<Source>, schema: SchemaRef) -> Result<Plan> {
        let scan = Arc::new(Some(source.scan(self.statement)).into());
        let partition: Arc<dyn PartitionStream> =
            Arc::new(Partition { source: source.clone(), schema: schema.clone(), scan });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition; self.partitions], None, [], false, None)?))
    }

    /// The planner's right side is the one to hold in memory, which is DataFusion's left.
    fn join(
        &self,
        step: &Step,
        mut plans: Vec<Plan>,
        kind: JoinKind,
        keys: &[(Scalar, Scalar)],
        residual: Option<&Scalar>,
    ) -> Result<Plan> {
        let (probe, held) = (&step.inputs[0], &step.inputs[1]);
        let (probe_ids, held_ids) = (probe.ids(), held.ids());
        let on = keys.iter().map(|(left, right)| {
            let form = Form::common(left.ty, right.ty);
            (self.expression(right, form, &held_ids), self.expression(left, form, &probe_ids))
        });
        let filter = residual.map(|residual| {
            let sides = [(JoinSide::Left, held), (JoinSide::Right, probe)].into_iter();
            let all = sides.flat_map(|(side, input)| {
                (0..).zip(&input.outputs).map(move |(index, c)| (ColumnIndex { index, side }, c.clone()))
            });
            let (indices, used): (Vec<_>, Vec<_>) =
                all.filter(|(_, column)| residual.nodes().any(|node| node == column)).unzip();
            JoinFilter::new(
                self.value(residual, &Vec::from_iter(used.iter().filter_map(Scalar::as_column))),
                indices,
                schema(&used),
            )
        });
        let (join_type, joined) = match kind {
            JoinKind::Inner => (JoinType::Inner, [&held_ids[..], &probe_ids].concat()),
            JoinKind::Left => (JoinType::Right, [&held_ids[..], &probe_ids].concat()),
            JoinKind::Full => (JoinType::Full, [&held_ids[..], &probe_ids].concat()),
            JoinKind::Semi => (JoinType::RightSemi, probe_ids.clone()),
            JoinKind::Anti => (JoinType::RightAnti, probe_ids.clone()),
        };
        let kept = step.ids().iter().filter_map(|id| joined.iter().position(|column| column == id)).collect();
        let held = Arc::new(CoalescePartitionsExec::new(self.join_input(held, plans.remove(1))?));
        let probe = self.join_input(probe, plans.remove(0))?;
        let (mode, nulls) = (PartitionMode::CollectLeft, NullEquality::NullEqualsNothing);
        let join: Plan = Arc::new(HashJoinExec::try_new(
            held,
            probe,
            on.collect(),
            filter,
            &join_type,
            Some(kept),
            mode,
            nulls,
            false,
        )?);
        project(join.clone(), (0..step.outputs.len()).map(|position| column(&join, position)))
    }

    fn aggregate(&self, step: &Step, calls: &[AggregateCall], ids: &[ColumnId], input: Plan) -> Result<Plan> {
        let (groups, results) = step.outputs.split_at(step.outputs.len() - calls.len());
        // Values of char(n) are padded to one length, so equal ones have equal bytes.
        let form = |group: &Scalar| {
            if group.ty == Type::Bpchar && group.typmod != NO_TYPMOD { Form::Plain } else { Form::of(group.ty) }
        };
        let (input_schema, mut aggregates, mut filters) = (input.schema(), Vec::new(), Vec::new());
        // Adds an aggregate, and gives the position of its column.
        let mut add = |function, args: &[Scalar], filter: Option<&Scalar>, result: Type| -> Result<usize> {
            let udf = Arc::new(AggregateUDF::new_from_impl(Adapter::new(
                function,
                args.iter().map(|arg| arg.ty).collect(),
                result,
                self.environment.context.clone(),
            )));
            // DataFusion evaluates the arguments of the rows that a filter rejects too.
            let guarded = |arg: &Scalar| {
                filter.map_or(arg.clone(), |filter| Scalar::new(Op::Case, vec![filter.clone(), arg.clone()], arg.ty))
            };
            let arguments =
                args.iter().map(|arg| self.value(&guarded(arg), ids)).chain(args.is_empty().then(|| lit(true)));
            let position = groups.len() + aggregates.len();
            let builder = AggregateExprBuilder::new(udf, arguments.collect()).schema(input_schema.clone());
            aggregates.push(Arc::new(builder.alias(name(position)).build()?));
            filters.push(filter.map(|filter| self.value(filter, ids)));
            Ok(position)
        };
        let mut positions = Vec::new();
        for (position, group) in groups.iter().enumerate() {
            positions.push(if form(group) == Form::Plain {
                position
            } else {
                add(None, std::slice::from_ref(group), None, group.ty)?
            });
        }
        for (call, result) in calls.iter().zip(results) {
            positions.push(add(Some(call.function), &call.args, call.filter.as_ref(), result.ty)?);
        }

        let keys =
            PhysicalGroupBy::new_single(named(groups.iter().map(|group| self.expression(group, form(group), ids))));
        let (final_keys, no_filters) = (keys.as_final(), vec![None; filters.len()]);
        let partial = AggregateExec::try_new(
            AggregateMode::Partial,
            keys,
            aggregates.clone(),
            filters,
            input,
            input_schema.clone(),
        )?;
        let partial: Plan = Arc::new(partial);
        let (mode, exchange): (_, Plan) = if groups.is_empty() {
            (AggregateMode::Final, Arc::new(CoalescePartitionsExec::new(partial)))
        } else {
            let by_key = Partitioning::Hash(
                (0..groups.len()).map(|position| column(&partial, position)).collect(),
                self.partitions,
            );
            (AggregateMode::FinalPartitioned, Arc::new(RepartitionExec::try_new(partial, by_key)?))
        };
        let merged: Plan =
            Arc::new(AggregateExec::try_new(mode, final_keys, aggregates, no_filters, exchange, input_schema)?);
        project(merged.clone(), positions.into_iter().map(|position| column(&merged, position)))
    }

    /// A key that needs another form is computed once, as an extra column.
    fn sort(&self, step: &Step, keys: &[SortKey], input: Plan) -> Result<Plan> {
        let (ids, width) = (step.ids(), step.outputs.len());
        let (mut columns, mut ordering) =
            (Vec::from_iter((0..width).map(|position| column(&input, position))), Vec::new());
        for key in keys {
            let mut position = ids
                .iter()
                .position(|&id| id == key.column)
                .ok_or_else(|| internal_datafusion_err!("a sort lacks its key"))?;
            let (value, options) =
                (&step.outputs[position], SortOptions::new(key.order.descending, key.order.nulls_first));
            if Form::of(value.ty) != Form::Plain {
                position = columns.len();
                columns.push(self.expression(value, Form::of(value.ty), &ids));
            }
            ordering.push(PhysicalSortExpr::new(Arc::new(Column::new(&name(position), position)), options));
        }
        let ordering = LexOrdering::new(ordering).ok_or_else(|| internal_datafusion_err!("a sort has no key"))?;
        let top = self.limit.1.map(|count| count.saturating_add(self.limit.0)).filter(|&rows| rows <= TOP_ROWS_MAX);
        let sorted =
            SortExec::new(ordering.clone(), project(input, columns)?).with_preserve_partitioning(true).with_fetch(top);
        let merged: Plan = Arc::new(SortPreservingMergeExec::new(ordering, Arc::new(sorted)).with_fetch(top));
        project(merged.clone(), (0..width).map(|position| column(&merged, position)))
    }
}
