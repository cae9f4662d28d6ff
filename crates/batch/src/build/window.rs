//! Windows. Rows are divided among the threads by partition, and each thread sorts its own.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use futures::{StreamExt, TryStreamExt, stream};
use weft_binder::{SortKey, Window};

use super::{Builder, Plan, column, schema, streams};
use crate::BATCH_ROWS;
use crate::error::wrap;
use crate::step::Step;
use crate::window::Windowing;

/// Holds rows back until their partition has ended.
struct Gatherer {
    windowing: Arc<Windowing>,
    pending: Vec<RecordBatch>,
    memory: MemoryReservation,
}

impl Gatherer {
    /// The whole partitions so far. `None` stands for the end of the input.
    fn add(&mut self, batch: Option<RecordBatch>) -> Result<Option<RecordBatch>> {
        let mut rest = None;
        if let Some(batch) = batch {
            let start = self.windowing.partitions(&batch).map_err(wrap)?.last().map_or(0, |last| last.start);
            // Its first partition may go on from the batch before, so only a later one shows an end.
            if start == 0 {
                self.memory.try_grow(2 * batch.get_array_memory_size())?;
                self.pending.push(batch);
                return Ok(None);
            }
            self.pending.push(batch.slice(0, start));
            rest = Some(batch.slice(start, batch.num_rows() - start));
        }
        let whole = std::mem::replace(&mut self.pending, Vec::from_iter(rest));
        self.memory.free();
        Ok(whole.first().map(|first| concat_batches(first.schema_ref(), &whole)).transpose()?)
    }
}

impl Builder<'_> {
    pub(super) fn window(&mut self, step: &Step, window: &Window, keys: &[SortKey], input: Plan) -> Result<Plan> {
        let (input, ordering, positions) = self.with_keys(&step.inputs[0], keys, input)?;
        let position = |id| keys.iter().position(|key| key.column == id).map(|key| positions[key]);
        let order = window.order.iter().map(|key| key.column);
        let keys = Vec::from_iter(window.partition.iter().copied().chain(order).filter_map(position));
        let divided: Plan = match Vec::from_iter(keys[..window.partition.len()].iter().map(|&key| column(&input, key)))
        {
            by if by.is_empty() => Arc::new(CoalescePartitionsExec::new(input)),
            by => Arc::new(RepartitionExec::try_new(input, Partitioning::Hash(by, self.partitions))?),
        };
        let sorted: Plan = Arc::new(SortExec::new(ordering, divided).with_preserve_partitioning(true));
        self.report_spills(step, &sorted);
        let (inputs, schema) = (step.inputs[0].ids(), schema(&step.outputs));
        let results = step.outputs[inputs.len()..].iter().map(|result| result.ty).collect();
        let windowing = Arc::new(Windowing {
            window: window.clone(),
            inputs,
            keys,
            results,
            environment: self.environment.clone(),
        });
        streams(schema.clone(), sorted.output_partitioning().partition_count(), move |partition, task| {
            let (schema, memory) = (schema.clone(), MemoryConsumer::new("window").register(task.memory_pool()));
            let mut gatherer = Gatherer { windowing: windowing.clone(), pending: Vec::new(), memory };
            let batches = sorted.execute(partition, task)?.map_ok(Some).chain(stream::iter([Ok(None)]));
            let computed = batches.map(move |batch| {
                let mut parts = Vec::new();
                if let Some(whole) = gatherer.add(batch?)? {
                    let all = RecordBatch::try_new(schema.clone(), gatherer.windowing.compute(&whole).map_err(wrap)?)?;
                    let part = |start| Ok(all.slice(start, BATCH_ROWS.min(all.num_rows() - start)));
                    parts.extend((0..all.num_rows()).step_by(BATCH_ROWS).map(part));
                }
                Ok::<_, DataFusionError>(stream::iter(parts))
            });
            Ok(computed.try_flatten().boxed())
        })
    }
}
