//! Divides the input of an aggregate or a sort among the nodes that lead its splits, where that saves sending rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::union::UnionExec;
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use weft_binder::Scalar;
use weft_exec::{Actual, Supply};
use weft_kv::Timestamp;
use weft_types::Category;

use super::{Builder, Filters, Plan, schema, streams};
use crate::error::{unwrap, wrap};
use crate::stage::{Account, BROADCAST_BYTES_MAX, Broadcast, Share, Stage, Task, with_schema};
use crate::step::{Operation, Step};

/// Fewer rows are scanned before a message has come back.
const SCANNED_ROWS_MIN: f64 = 100_000.0;
/// Sending a value costs about as much as scanning this many, and one of no fixed size several times that.
const SCANNED_PER_SENT: f64 = 16.0;
const LONG_VALUE: f64 = 6.0;

/// What sending so many of the step's rows costs, in values scanned.
fn sending(step: &Step, rows: f64) -> f64 {
    let weight = |output: &Scalar| {
        if output.ty.category() == Category::String || output.ty.category() == Category::User {
            LONG_VALUE
        } else {
            1.0
        }
    };
    rows * SCANNED_PER_SENT * step.outputs.iter().map(weight).sum::<f64>()
}

/// The rows of this node, and those of the others.
pub(super) fn gather(own: Plan, others: Vec<Share>) -> Result<Plan> {
    if others.is_empty() {
        return Ok(own);
    }
    let schema = own.schema();
    let theirs = streams(own.schema(), others.len(), move |number, _| {
        Ok(others[number].clone().rows(schema.clone()).map_err(wrap).boxed())
    })?;
    UnionExec::try_new(vec![own, theirs])
}

impl Builder<'_> {
    /// This node's part of the step's input, and the shares of the other nodes. Each of those does the step's first stage too.
    pub(super) fn divided_input(&mut self, step: &Step, filters: Filters) -> Result<(Plan, Vec<Share>)> {
        // The filters of joins above would not reach the other nodes.
        match (self.may_divide && filters.is_empty()).then(|| self.stage(step)).flatten() {
            Some((stage, at)) if let Some(divided) = self.divide(step, &stage, at)? => Ok(divided),
            _ => Ok((self.build(&step.inputs[0], filters)?, Vec::new())),
        }
    }

    /// What a node gives for its share of a stage.
    pub fn share(&mut self, root: &Step) -> Result<Plan> {
        let input = self.build(&root.inputs[0], Filters::new())?;
        match &root.operation {
            Operation::Aggregate(calls) => Ok(self.group_partly(root, calls, input)?.partial),
            Operation::Sort(keys) if self.top().is_some() => self.sort(root, keys, input),
            _ => Ok(input),
        }
    }

    /// With the timestamp that all its scans read at. The transaction's own writes are on this node alone.
    fn stage(&self, step: &Step) -> Option<(Stage, Timestamp)> {
        let stage = Stage::new(step, self.supplies, &self.environment)?;
        let times = stage.reads.iter().map(|read| self.statement.shared_timestamp(read.source.storage));
        let at = { times }.all_equal_value().ok()??;
        Some((stage, at))
    }

    fn is_worth_dividing(&self, step: &Step, stage: &Stage, nodes: f64) -> bool {
        let each = match step.operation {
            Operation::Sort(_) => self.top().map_or(f64::MAX, |rows| rows as f64),
            _ => step.rows,
        };
        let broadcast: f64 = stage.broadcasts.iter().map(|input| sending(input, input.rows)).sum();
        let sent = (sending(step, each.min(step.inputs[0].rows / nodes)) + broadcast) * (nodes - 1.0);
        let rows: f64 = stage.reads.iter().map(|read| read.rows).sum();
        let values: f64 = stage.reads.iter().map(|read| read.rows * read.source.width() as f64).sum();
        let pays = rows >= SCANNED_ROWS_MIN.max(stage.unfiltered_rows * SCANNED_PER_SENT) && values >= sent;
        pays || self.environment.context.session.insists_on_batches() == Some(true)
    }

    fn divide(&mut self, step: &Step, stage: &Stage, at: Timestamp) -> Result<Option<(Plan, Vec<Share>)>> {
        let gateway = self.statement.gateway();
        let mut shares = gateway.shares(&stage.span());
        let own = shares.remove(&gateway.node_id()).unwrap_or_default();
        if shares.is_empty() || !self.is_worth_dividing(step, stage, shares.len() as f64 + 1.0) {
            return Ok(None);
        }
        let tasks = shares.iter().map(|(node, share)| {
            let (arguments, style) = (self.environment.arguments.clone(), self.environment.context.style.clone());
            let task =
                Task { root: stage.root.clone(), spans: stage.spans(share), at, arguments, style, limit: self.limit };
            Some((*node, postcard::to_stdvec(&task).ok()?.into()))
        });
        let Some(tasks) = tasks.collect::<Option<Vec<_>>>() else { return Ok(None) };
        for read in &stage.reads {
            read.spans.iter().for_each(|span| {
                self.statement.note_read(read.source.storage, span.clone(), read.source.columns(), at)
            });
        }
        let broadcasts = stage.broadcasts.iter().map(|input| self.broadcast(input)).collect::<Result<Vec<_>>>()?;
        let others = Vec::from_iter(tasks.into_iter().map(|(node, task)| Share::new(gateway, node, task, &broadcasts)));
        let supplies = Vec::from_iter(stage.spans(&own).into_iter().map(Supply::Spans));
        let mut local = Builder {
            broadcasts: &broadcasts,
            ..Builder::new(self.engine, self.statement, self.environment.clone(), &supplies)
        };
        let plan = local.build(&stage.root.inputs[0], Filters::new())?;
        self.reports.append(&mut local.reports);
        self.report_shares(step, local.scans, &others);
        self.is_divided = true;
        Ok(Some((plan, others)))
    }

    /// It runs when it is first wanted, here or for another node.
    fn broadcast(&mut self, input: &Step) -> Result<Broadcast> {
        let (plan, task, schema) =
            (self.build(input, Filters::new())?, self.engine.task(false), schema(&input.outputs));
        let collect = async move {
            let (mut batches, mut all, mut bytes) = (execute_stream(plan, task)?, Vec::<RecordBatch>::new(), 0);
            while let Some(batch) = batches.try_next().await? {
                bytes += batch
                    .columns()
                    .iter()
                    .map(|array| array.to_data().get_slice_memory_size().unwrap_or(0))
                    .sum::<usize>();
                if bytes > BROADCAST_BYTES_MAX {
                    return Err(internal_datafusion_err!("an input is too large to send to every node"));
                }
                all.push(with_schema(&schema, &batch).map_err(wrap)?);
            }
            Ok(all)
        };
        Ok(collect.map(|all| all.map_err(unwrap)).boxed().shared())
    }

    fn report_shares(&mut self, step: &Step, scans: Vec<Arc<crate::scan::Scan>>, others: &[Share]) {
        let (number, node, shares) = (step.number, self.statement.gateway().node_id(), others.to_vec());
        self.reports.extend(number.map(|number| -> super::Report {
            Box::new(move || {
                let accounts = shares.iter().map(|share| (share.node, share.account()));
                let lines = accounts.chain([(node, Account::of(&scans, &[]))]).sorted_by_key(|own| own.0).map(
                    |(node, account)| {
                        format!(
                            "{node} (scanned={} kB sent={} kB)",
                            account.scanned_bytes / 1000,
                            account.sent_bytes.div_ceil(1000)
                        )
                    },
                );
                (number, Actual { notes: vec![("Nodes", { lines }.join(", "))], ..Actual::default() })
            })
        }));
        let mut steps = Vec::from_iter(&step.inputs);
        while let Some(Step { number, inputs, .. }) = steps.pop() {
            steps.extend(inputs);
            self.reports.extend(number.map(|number| -> super::Report {
                let shares = others.to_vec();
                let rows = move || {
                    shares
                        .iter()
                        .flat_map(|share| share.account().rows)
                        .filter(|own| own.0 == number)
                        .map(|own| own.1)
                        .sum()
                };
                Box::new(move || (number, Actual { rows: rows(), runs: 1, ..Actual::default() }))
            }));
        }
    }
}
