//! Decides at run time whether a plan is worth batches, and runs it on the engine's own threads.

use std::sync::{Arc, LazyLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::execution::config::SessionConfig;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::{self, Runtime};
use weft_binder::{Op, Scalar};
use weft_exec::{Actual, BatchEngine, BatchPlan, BatchRun, Budget, Need, Offer, Rows, Supply};
use weft_functions::Context;
use weft_txn::Statement;
use weft_types::arrow::{ArrayBuilder, value_at};
use weft_types::{SqlError, SqlResult, SqlState, Type, Value};

use crate::BATCH_ROWS;
use crate::build::{Builder, Plan, Report, batch_rows, schema};
use crate::compare::Form;
use crate::error::{from_arrow, unwrap};
use crate::evaluate::{Environment, Frame};
use crate::members::Members;
use crate::pool::Pool;
use crate::scan::Cache;
use crate::stage::Worker;
use crate::step::{Acceptor, Operation, Step};

/// Below this, the row program is done before the operators are built and their threads woken.
const LARGE_TABLE_ROWS: usize = 8192;
/// A join whose keys are integers within so narrow a range finds them by position.
const DIRECT_KEY_RANGE: usize = 1 << 18;

const NICENESS: i32 = 8;

/// Started by the first large query, so an idle node has none of its threads.
static THREADS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let mut threads = runtime::Builder::new_multi_thread();
    threads.thread_name("weft-batch").thread_stack_size(16 << 20).on_thread_start(give_way).enable_all().build()
});

/// Lets transactions and Raft have the cores first. Only Linux gives each thread a priority of its own.
fn give_way() {
    if cfg!(target_os = "linux") {
        _ = rustix::process::nice(NICENESS);
    }
}

pub(crate) fn threads() -> SqlResult<&'static Runtime> {
    THREADS.as_ref().map_err(|error| SqlError::internal(format!("could not start threads: {error}")))
}

#[derive(Clone)]
pub struct DataFusionEngine {
    /// The usual one, and the one for a frugal run.
    tasks: [Arc<TaskContext>; 2],
    pub(crate) cache: Arc<Cache>,
    pub(crate) worker: Arc<Worker>,
}

impl DataFusionEngine {
    /// Past the budget, sorts, aggregates and joins spill to temporary files.
    pub fn new(budget: Arc<Budget>) -> SqlResult<DataFusionEngine> {
        let resources = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(Pool::new(budget.clone())));
        let mut config = SessionConfig::new().with_sort_spill_reservation_bytes(1 << 20);
        config.options_mut().execution.perfect_hash_join_small_build_threshold = DIRECT_KEY_RANGE;
        let resources = resources.build_arc().map_err(unwrap)?;
        let task = |is_frugal| {
            let config = config.clone().with_batch_size(batch_rows(is_frugal));
            Arc::new(TaskContext::default().with_session_config(config).with_runtime(resources.clone()))
        };
        Ok(DataFusionEngine { tasks: [false, true].map(task), cache: Cache::new(budget), worker: Arc::default() })
    }

    pub(crate) fn task(&self, is_frugal: bool) -> Arc<TaskContext> {
        self.tasks[usize::from(is_frugal)].clone()
    }

    /// Runs the plan on the engine's threads. Dropping the batches stops the work.
    pub(crate) fn spawn(&self, plan: Plan, is_frugal: bool) -> SqlResult<SendableRecordBatchStream> {
        let mut channel = RecordBatchReceiverStream::builder(plan.schema(), 2);
        let (sender, task) = (channel.tx(), self.task(is_frugal));
        let run = async move {
            let mut batches = execute_stream(plan, task)?;
            while let Some(batch) = batches.try_next().await? {
                if batch.num_rows() > 0 && sender.send(Ok(batch)).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        channel.spawn_on(run, threads()?.handle());
        Ok(channel.build())
    }
}

impl BatchEngine for DataFusionEngine {
    fn accept<'a>(&self, offer: &Offer<'a, '_>) -> Option<(Arc<dyn BatchPlan>, Vec<Need<'a>>)> {
        let mut acceptor = Acceptor::new(offer);
        let root = acceptor.root(offer.plan)?;
        let listed = |need: usize| match acceptor.needs[need] {
            Need::Rows(plan) => plan.outputs.first().map(|&id| Scalar::column(id, &offer.planned.definitions.columns)),
            _ => None,
        };
        let subqueries = acceptor.subqueries.iter().map(|(node, need)| (node.clone(), *need, listed(*need))).collect();
        Some((
            Arc::new(Accepted { root, subqueries, is_bulk: offer.planned.is_bulk, engine: self.clone() }),
            acceptor.needs,
        ))
    }
}

struct Accepted {
    root: Step,
    /// Each with its need, and with its column if it is a list.
    subqueries: Vec<(Scalar, usize, Option<Scalar>)>,
    is_bulk: bool,
    engine: DataFusionEngine,
}

impl BatchPlan for Accepted {
    fn open<'a>(
        &'a self,
        statement: &'a Statement,
        arguments: &'a [Value],
        context: &'a Context,
        supplies: &'a [Supply],
    ) -> BoxFuture<'a, SqlResult<Option<BatchRun>>> {
        Box::pin(async move {
            if !self.is_bulk && !self.is_large(statement, context).await? {
                return Ok(None);
            }
            let environment = Arc::new(self.environment(arguments, context, supplies)?);
            let Some(limit) = self.limit(&environment)? else { return Ok(None) };
            let (mut may_divide, mut is_frugal) = (self.is_bulk, false);
            loop {
                let (mut run, is_divided) = {
                    let builder = Builder::new(&self.engine, statement, environment.clone(), supplies);
                    self.start(Builder { limit, may_divide, is_frugal, ..builder })?
                };
                match run.rows.next().await.transpose() {
                    Err(_) if is_divided => may_divide = false,
                    // The row program may need less: it merges interleaved tables, and holds few long values at once.
                    Err(error) if error.state == SqlState::OUT_OF_MEMORY && is_frugal => return Ok(None),
                    Err(error) if error.state == SqlState::OUT_OF_MEMORY => (may_divide, is_frugal) = (false, true),
                    first => {
                        return Ok(Some(BatchRun {
                            rows: futures::stream::iter(first?.map(Ok)).chain(run.rows).boxed(),
                            ..run
                        }));
                    }
                }
            }
        })
    }
}

impl Accepted {
    async fn is_large(&self, statement: &Statement, context: &Context) -> SqlResult<bool> {
        let insists = context.session.insists_on_batches();
        for scan in self.root.scans().into_iter().filter(|_| insists != Some(false)) {
            if insists == Some(true) || scan.source.reaches(statement, LARGE_TABLE_ROWS).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn environment(&self, arguments: &[Value], context: &Context, supplies: &[Supply]) -> SqlResult<Environment> {
        let mut environment = Environment::new(arguments.to_vec(), context.clone());
        for (node, need, listed) in &self.subqueries {
            match (&node.op, &supplies[*need], listed) {
                (Op::Subquery(own), Supply::Value(value), _) => {
                    drop(environment.values.insert(own.subplan, value.clone()))
                }
                (Op::Subquery(own), Supply::Rows(rows), Some(column)) => {
                    let (form, batches) =
                        (Form::common(node.args[0].ty, column.ty), to_batches(std::slice::from_ref(column), rows)?);
                    let keys = batches
                        .iter()
                        .map(|batch| form.apply(column.ty, batch.column(0)))
                        .collect::<SqlResult<Vec<_>>>()?;
                    environment.lists.get_mut().insert(own.subplan, Arc::new(Members::new(form, &keys)?));
                }
                _ => return Err(SqlError::internal("a subquery was not supplied")),
            }
        }
        Ok(environment)
    }

    /// The offset and count, or `None` if they are the row program's to refuse or to answer at once.
    fn limit(&self, environment: &Environment) -> SqlResult<Option<(usize, Option<usize>)>> {
        let Operation::Limit(limit) = &self.root.operation else { return Ok(Some((0, None))) };
        let number = |scalar: &Option<Scalar>| -> SqlResult<Option<i64>> {
            let Some(scalar) = scalar else { return Ok(None) };
            let array = Frame { columns: Vec::new(), rows: 1, environment }.evaluate(scalar)?;
            Ok(value_at(scalar.ty, &array, 0)?.as_i64())
        };
        let (offset, count) = (number(&limit.offset)?.unwrap_or(0), number(&limit.count)?);
        Ok((offset >= 0 && count.is_none_or(|count| count > 0))
            .then(|| (offset as usize, count.map(|count| count as usize))))
    }

    /// Also tells whether other nodes take part.
    fn start(&self, mut builder: Builder) -> SqlResult<(BatchRun, bool)> {
        if self.root.is_pipeline() {
            builder.partitions = 1;
        }
        let plan = builder.build(&self.root, Vec::new()).map_err(unwrap)?;
        let (types, reports) = (Vec::from_iter(self.root.outputs.iter().map(|output| output.ty)), builder.reports);
        let rows = self
            .engine
            .spawn(plan, builder.is_frugal)?
            .map(move |batch| to_rows(&types, &batch.map_err(unwrap)?))
            .boxed();
        Ok((BatchRun { rows, report: Box::new(move || combined(&reports)) }, builder.is_divided))
    }
}

/// A step that ran on several nodes has the rows of all.
fn combined(reports: &[Report]) -> Vec<(usize, Actual)> {
    let mut all: Vec<(usize, Actual)> = Vec::new();
    for (number, actual) in reports.iter().map(|report| report()) {
        match all.iter_mut().find(|(own, earlier)| *own == number && earlier.runs > 0 && actual.runs > 0) {
            Some((_, earlier)) => earlier.rows += actual.rows,
            None => all.push((number, actual)),
        }
    }
    all
}

fn to_rows(types: &[Type], batch: &RecordBatch) -> SqlResult<Rows> {
    let mut values = Vec::with_capacity(types.len() * batch.num_rows());
    for row in 0..batch.num_rows() {
        for (&ty, array) in types.iter().zip(batch.columns()) {
            values.push(value_at(ty, array, row)?);
        }
    }
    Ok(Rows::from_values(types.len(), batch.num_rows(), values))
}

pub(crate) fn to_batches(columns: &[Scalar], rows: &Rows) -> SqlResult<Vec<RecordBatch>> {
    let batch = |start: usize| {
        let part = start..rows.len().min(start + BATCH_ROWS);
        let array = |(position, column): (usize, &Scalar)| {
            let mut builder = ArrayBuilder::new(column.ty, part.len());
            part.clone().for_each(|row| builder.push(&rows.row(row)[position]));
            builder.try_finish()
        };
        let arrays = columns.iter().enumerate().map(array).collect::<SqlResult<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(part.len()));
        RecordBatch::try_new_with_options(schema(columns), arrays, &options).map_err(from_arrow)
    };
    (0..rows.len()).step_by(BATCH_ROWS).map(batch).collect()
}
