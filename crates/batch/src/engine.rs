//! Decides at run time whether a plan is worth batches, and runs it on the engine's own threads.

use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use datafusion::execution::TaskContext;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::{self, Runtime};
use weft_binder::{Columns, Scalar};
use weft_exec::{BatchEngine, BatchPlan, Rows};
use weft_functions::Context;
use weft_planner::Physical;
use weft_txn::Statement;
use weft_types::arrow::value_at;
use weft_types::{SqlError, SqlResult, SqlState, Type, Value};

use crate::build::Builder;
use crate::error::unwrap;
use crate::evaluate::{Environment, Frame};
use crate::scan::BATCH_ROWS;
use crate::step::{Operation, Step};

/// Below this, the row program is done before the operators are built and their threads woken.
const LARGE_TABLE_ROWS: usize = 8192;

/// Started by the first large query, so an idle node has none of its threads.
static THREADS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    runtime::Builder::new_multi_thread().thread_name("weft-batch").thread_stack_size(16 << 20).enable_all().build()
});

pub struct DataFusionEngine {
    task: Arc<TaskContext>,
}

impl DataFusionEngine {
    /// All plans share `memory_bytes`. Past it, sorts and aggregates spill to temporary files.
    pub fn new(memory_bytes: usize) -> SqlResult<DataFusionEngine> {
        let resources = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory_bytes)));
        let config = SessionConfig::new().with_batch_size(BATCH_ROWS).with_sort_spill_reservation_bytes(1 << 20);
        let task =
            TaskContext::default().with_session_config(config).with_runtime(resources.build_arc().map_err(unwrap)?);
        Ok(DataFusionEngine { task: Arc::new(task) })
    }
}

impl BatchEngine for DataFusionEngine {
    fn accept(&self, plan: &Physical, columns: &Columns) -> Option<Arc<dyn BatchPlan>> {
        Some(Arc::new(Accepted { root: Step::accept(plan, columns)?, task: self.task.clone() }))
    }
}

struct Accepted {
    root: Step,
    task: Arc<TaskContext>,
}

type RowStream = BoxStream<'static, SqlResult<Rows>>;

impl BatchPlan for Accepted {
    fn open<'a>(
        &'a self,
        statement: &'a Statement,
        arguments: &'a [Value],
        context: &'a Context,
    ) -> BoxFuture<'a, SqlResult<Option<RowStream>>> {
        Box::pin(async move {
            let mode = context.session.setting("weft.engine").unwrap_or_default();
            if mode == "row" || (mode != "batch" && !self.is_large(statement).await?) {
                return Ok(None);
            }
            let environment = Environment { arguments: arguments.to_vec(), context: context.clone() };
            let Some(limit) = self.limit(&environment)? else { return Ok(None) };
            let mut rows = self.start(statement, environment, limit)?;
            match rows.next().await {
                // The row program may need less: it merges interleaved tables, and holds few long values at once.
                Some(Err(error)) if error.state == SqlState::OUT_OF_MEMORY => Ok(None),
                Some(first) => Ok(Some(futures::stream::iter([Ok(first?)]).chain(rows).boxed())),
                None => Ok(Some(futures::stream::empty().boxed())),
            }
        })
    }
}

impl Accepted {
    async fn is_large(&self, statement: &Statement) -> SqlResult<bool> {
        for source in self.root.sources() {
            if source.reaches(statement, LARGE_TABLE_ROWS).await? {
                return Ok(true);
            }
        }
        Ok(false)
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

    /// Dropping the stream stops the work.
    fn start(
        &self,
        statement: &Statement,
        environment: Environment,
        limit: (usize, Option<usize>),
    ) -> SqlResult<RowStream> {
        let threads =
            THREADS.as_ref().map_err(|error| SqlError::internal(format!("could not start threads: {error}")))?;
        let partitions = threads.metrics().num_workers();
        let plan = Builder { statement, environment: Arc::new(environment), partitions, limit }
            .build(&self.root)
            .map_err(unwrap)?;
        let mut channel = RecordBatchReceiverStream::builder(plan.schema(), 2);
        let (sender, task) = (channel.tx(), self.task.clone());
        let run = async move {
            let mut batches = execute_stream(plan, task)?;
            while let Some(batch) = batches.try_next().await? {
                if batch.num_rows() > 0 && sender.send(Ok(batch)).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        channel.spawn_on(run, threads.handle());
        let types: Vec<_> = self.root.outputs.iter().map(|output| output.ty).collect();
        Ok(channel.build().map(move |batch| to_rows(&types, &batch.map_err(unwrap)?)).boxed())
    }
}

fn to_rows(types: &[Type], batch: &RecordBatch) -> SqlResult<Rows> {
    let (mut rows, mut values) = (Rows::new(types.len()), Vec::with_capacity(types.len()));
    for row in 0..batch.num_rows() {
        for (&ty, array) in types.iter().zip(batch.columns()) {
            values.push(value_at(ty, array, row)?);
        }
        rows.push(values.drain(..));
    }
    Ok(rows)
}
