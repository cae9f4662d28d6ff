//! Turns accepted steps into DataFusion's operators, for one run. No optimizer sees them.

mod divide;
mod group;
mod join;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use weft_binder::{ColumnId, Op, Scalar, SortKey};
use weft_exec::{Actual, Supply};
use weft_txn::Statement;
use weft_types::arrow::data_type;

use crate::compare::Form;
use crate::engine::{DataFusionEngine, to_batches};
use crate::error::wrap;
use crate::evaluate::Environment;
use crate::kernel::Kernel;
use crate::scan::{JoinFilter, Reader, Scan, Selector};
use crate::stage::Broadcast;
use crate::step::{self, Operation, Step};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
type Expression = Arc<dyn PhysicalExpr>;
/// Columns of a step, each with a filter that its rows may be spared by.
type Filters = Vec<(ColumnId, JoinFilter)>;
/// Tells, after the run, what became of a step.
pub(crate) type Report = Box<dyn Fn() -> (usize, Actual) + Send + Sync>;

/// Past so many rows, a full sort that can spill is safer than a heap.
const TOP_ROWS_MAX: usize = 100_000;

pub(crate) struct Builder<'a> {
    pub statement: &'a Statement,
    pub environment: Arc<Environment>,
    pub supplies: &'a [Supply],
    pub broadcasts: &'a [Broadcast],
    pub engine: &'a DataFusionEngine,
    pub partitions: usize,
    /// The offset and count of the root's limit.
    pub limit: (usize, Option<usize>),
    /// Batches are small, and joins sort and merge, which can spill, where otherwise they would hash.
    pub is_frugal: bool,
    pub may_divide: bool,
    /// Set once a stage has been given to other nodes.
    pub is_divided: bool,
    pub reports: Vec<Report>,
    pub scans: Vec<Arc<Scan>>,
}

pub(crate) fn batch_rows(is_frugal: bool) -> usize {
    crate::BATCH_ROWS / if is_frugal { 16 } else { 1 }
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

pub(crate) fn schema(columns: &[Scalar]) -> SchemaRef {
    let fields =
        columns.iter().enumerate().map(|(position, column)| Field::new(name(position), data_type(column.ty), true));
    Arc::new(Schema::new(Vec::from_iter(fields)))
}

fn project(input: Plan, expressions: impl IntoIterator<Item = Expression>) -> Result<Plan> {
    Ok(Arc::new(ProjectionExec::try_new(named(expressions), input)?))
}

fn pick(input: Plan, positions: impl IntoIterator<Item = usize>) -> Result<Plan> {
    project(input.clone(), positions.into_iter().map(|position| column(&input, position)))
}

type Batches = BoxStream<'static, Result<RecordBatch>>;
type Open = dyn Fn(usize, Arc<TaskContext>) -> Result<Batches> + Send + Sync;

struct Partition(usize, SchemaRef, Arc<Open>);

impl std::fmt::Debug for Partition {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.1
    }

    fn execute(&self, task: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (number, open) = (self.0, self.2.clone());
        Box::pin(RecordBatchStreamAdapter::new(
            self.1.clone(),
            stream::once(async move { open(number, task) }).try_flatten(),
        ))
    }
}

/// An operator whose partitions are opened only when their first batch is wanted.
fn streams(
    schema: SchemaRef,
    partitions: usize,
    open: impl Fn(usize, Arc<TaskContext>) -> Result<Batches> + Send + Sync + 'static,
) -> Result<Plan> {
    let open: Arc<Open> = Arc::new(open);
    let partitions =
        (0..partitions).map(|number| Arc::new(Partition(number, schema.clone(), open.clone())) as _).collect();
    Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, None)?))
}

/// The filters on the outputs that are plain copies, for the columns that they copy.
fn through(filters: &Filters, outputs: &[Scalar], values: &[Scalar]) -> Filters {
    let original = |id| outputs.iter().zip(values).find(|pair| pair.0.as_column() == Some(id))?.1.as_column();
    filters.iter().filter_map(|(id, filter)| Some((original(*id)?, filter.clone()))).collect()
}

impl<'a> Builder<'a> {
    /// For one node, with all its threads and no limit.
    pub fn new(
        engine: &'a DataFusionEngine,
        statement: &'a Statement,
        environment: Arc<Environment>,
        supplies: &'a [Supply],
    ) -> Self {
        Builder {
            statement,
            environment,
            supplies,
            broadcasts: &[],
            engine,
            partitions: crate::engine::threads().map_or(1, |threads| threads.metrics().num_workers()),
            limit: (0, None),
            is_frugal: false,
            may_divide: false,
            is_divided: false,
            reports: Vec::new(),
            scans: Vec::new(),
        }
    }

    /// The operator's columns are the step's outputs, named by position.
    pub fn build(&mut self, step: &Step, filters: Filters) -> Result<Plan> {
        let plan = match (&step.operation, &step.inputs[..]) {
            (Operation::Scan(scan), _) => self.scan(step, scan, through(&filters, &step.outputs, &scan.values))?,
            (&Operation::Fed(need), _) if let Supply::Rows(rows) = &self.supplies[need] => {
                let batches = to_batches(&step.outputs, rows).map_err(wrap)?;
                return streams(schema(&step.outputs), 1, move |_, _| {
                    Ok(stream::iter(batches.clone()).map(Ok).boxed())
                });
            }
            (&Operation::Broadcast(number), _) => {
                let broadcast = self.broadcasts[number].clone();
                return streams(schema(&step.outputs), 1, move |_, _| {
                    let batches = broadcast
                        .clone()
                        .map(|batches| batches.map(|batches| stream::iter(batches).map(Ok)).map_err(wrap));
                    Ok(stream::once(batches).try_flatten().boxed())
                });
            }
            (Operation::Union, inputs) => {
                let plans =
                    inputs.iter().map(|input| self.build(input, through(&filters, &step.outputs, &input.outputs)));
                UnionExec::try_new(plans.collect::<Result<_>>()?)?
            }
            (Operation::Filter(predicate), [input]) => {
                Arc::new(FilterExec::try_new(self.value(predicate, &input.ids()), self.build(input, filters)?)?)
            }
            (Operation::Project(values), [input]) => {
                let plan = self.build(input, through(&filters, &step.outputs, values))?;
                project(plan, values.iter().map(|value| self.value(value, &input.ids())))?
            }
            (Operation::Join(join), _) => self.join(step, join, filters)?,
            (Operation::Aggregate(calls), [_]) => {
                let groups = &step.outputs[..step.outputs.len() - calls.len()];
                let (plan, others) = self.divided_input(step, through(&filters, groups, groups))?;
                let grouping = self.group_partly(step, calls, plan)?;
                self.merge_groups(step, grouping, others)?
            }
            (Operation::Sort(keys), [_]) => {
                let (plan, others) = self.divided_input(step, filters)?;
                self.sort(step, keys, divide::gather(plan, others)?)?
            }
            (Operation::Window(window, keys), [input]) => {
                self.build(input, Filters::new()).and_then(|plan| self.window(step, window, keys, plan))?
            }
            (Operation::Limit(_), [input]) => {
                Arc::new(GlobalLimitExec::new(self.build(input, filters)?, self.limit.0, self.limit.1))
            }
            _ => return Err(internal_datafusion_err!("a step lacks an input")),
        };
        step.number.map_or(Ok(plan.clone()), |number| self.counted(number, plan))
    }

    /// Counts the rows, and the time until the last of them.
    fn counted(&mut self, number: usize, plan: Plan) -> Result<Plan> {
        let (counts, started) = (Arc::new([0, 0].map(AtomicU64::new)), Arc::new(std::sync::OnceLock::new()));
        let read = counts.clone();
        self.reports.push(Box::new(move || {
            let [rows, nanos] = read.each_ref().map(|count| count.load(Relaxed));
            (number, Actual { rows, runs: 1, time: std::time::Duration::from_nanos(nanos), notes: Vec::new() })
        }));
        streams(plan.schema(), plan.output_partitioning().partition_count(), move |partition, task| {
            let (counts, started) = (counts.clone(), *started.get_or_init(Instant::now));
            let mut batches = plan.execute(partition, task)?;
            let next = move |waker: &mut std::task::Context<'_>| {
                let next = std::task::ready!(batches.poll_next_unpin(waker));
                counts[0].fetch_add(next.iter().flatten().map(|batch| batch.num_rows() as u64).sum(), Relaxed);
                counts[1].fetch_max(started.elapsed().as_nanos() as u64, Relaxed);
                std::task::Poll::Ready(next)
            };
            Ok(stream::poll_fn(next).boxed())
        })
    }

    fn expression(&self, scalar: &Scalar, form: Form, inputs: &[ColumnId]) -> Expression {
        match inputs.iter().position(|&id| scalar.op == Op::Column(id)) {
            Some(position) if form == Form::Plain => Arc::new(Column::new(&name(position), position)),
            _ => Arc::new(self.kernel(scalar, form, inputs)),
        }
    }

    fn kernel(&self, scalar: &Scalar, form: Form, inputs: &[ColumnId]) -> Kernel {
        let (scalar, environment) = (self.environment.fold(scalar), self.environment.clone());
        Kernel { scalar, form, inputs: inputs.to_vec(), is_repeated: false, environment }
    }

    fn value(&self, scalar: &Scalar, inputs: &[ColumnId]) -> Expression {
        self.expression(scalar, Form::Plain, inputs)
    }

    fn scan(&mut self, step: &Step, scan: &step::Scan, filters: Filters) -> Result<Plan> {
        let spans = scan.spans(self.supplies);
        let reader = Reader {
            source: scan.source.clone(),
            statement: self.statement.clone(),
            cache: self.engine.cache.clone(),
            is_whole: scan.is_whole,
            spans: tokio::sync::Mutex::new(spans.clone().into()),
            counts: Default::default(),
        };
        let columns = Vec::from_iter(scan.columns.iter().filter_map(|column| Some((column.as_column()?, column.ty))));
        let filters = filters
            .into_iter()
            .filter_map(|(id, filter)| Some((columns.iter().position(|own| own.0 == id)?, filter)))
            .collect();
        let [terms, outputs]: [Vec<Scalar>; 2] =
            [&scan.terms, &scan.values].map(|all| all.iter().map(|own| self.environment.fold(own)).collect());
        let implied = itertools::iproduct!(&terms, &columns).filter_map(|(term, &(id, _)): (&Scalar, _)| {
            let is_own = |part: &Scalar| part.columns().all(|own| own == id);
            weft_planner::implied_term(term, is_own).filter(|_| !is_own(term))
        });
        let selector =
            Selector { implied: implied.collect(), columns, terms, filters, environment: self.environment.clone() };
        let scan = Arc::new(Scan {
            reader,
            selector,
            outputs,
            schema: schema(&step.outputs),
            spans,
            batch_rows: batch_rows(self.is_frugal),
        });
        self.scans.push(scan.clone());
        if let Some(number) = step.number {
            let scan = scan.clone();
            self.reports.push(Box::new(move || (number, Actual { notes: scan.notes(), ..Actual::default() })));
        }
        streams(scan.schema.clone(), self.partitions, move |_, _| Ok(scan.clone().share().map_err(wrap).boxed()))
    }

    /// A key that needs another form is computed once, as an extra column. Also gives the position of each key.
    fn with_keys(&self, step: &Step, keys: &[SortKey], input: Plan) -> Result<(Plan, LexOrdering, Vec<usize>)> {
        let (ids, width, mut positions) = (step.ids(), step.outputs.len(), Vec::new());
        let (mut columns, mut ordering) =
            (Vec::from_iter((0..width).map(|position| column(&input, position))), Vec::new());
        for key in keys {
            let mut position = ids
                .iter()
                .position(|&id| id == key.column)
                .ok_or_else(|| internal_datafusion_err!("a sort lacks its key"))?;
            let (value, options) =
                (&step.outputs[position], SortOptions::new(key.order.descending, key.order.nulls_first));
            if Form::of(value) != Form::Plain {
                position = columns.len();
                columns.push(self.expression(value, Form::of(value), &ids));
            }
            positions.push(position);
            ordering.push(PhysicalSortExpr::new(Arc::new(Column::new(&name(position), position)), options));
        }
        let ordering = LexOrdering::new(ordering).ok_or_else(|| internal_datafusion_err!("a sort has no key"))?;
        Ok((project(input, columns)?, ordering, positions))
    }

    /// How many rows the sort has to give, if those are few.
    fn top(&self) -> Option<usize> {
        self.limit.1.map(|count| count.saturating_add(self.limit.0)).filter(|&rows| rows <= TOP_ROWS_MAX)
    }

    fn sort(&mut self, step: &Step, keys: &[SortKey], input: Plan) -> Result<Plan> {
        let ((input, ordering, _), width) = (self.with_keys(step, keys, input)?, step.outputs.len());
        let top = self.top();
        let sorted: Plan =
            Arc::new(SortExec::new(ordering.clone(), input).with_preserve_partitioning(true).with_fetch(top));
        self.report_spills(step, &sorted);
        pick(Arc::new(SortPreservingMergeExec::new(ordering, sorted).with_fetch(top)), 0..width)
    }

    fn report_spills(&mut self, step: &Step, plan: &Plan) {
        let Some((number, plan)) = step.number.zip(Some(plan.clone())) else { return };
        self.reports.push(Box::new(move || {
            let bytes = plan.metrics().and_then(|metrics| metrics.spilled_bytes()).filter(|&bytes| bytes > 0);
            (
                number,
                Actual {
                    notes: Vec::from_iter(bytes.map(|bytes| ("Spilled", format!("{} kB", bytes / 1000)))),
                    ..Actual::default()
                },
            )
        }));
    }
}
