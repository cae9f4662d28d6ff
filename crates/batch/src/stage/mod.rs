//! Runs a part of a query on each node that leads some of its rows.
//!
//! A *stage* is an aggregate or a sort, with the filters, projections and joins below it. One scan *drives* it: each node
//! reads the splits of that scan which it leads, and sends back partial groups, or its first rows. The other side of a
//! join is read in the same directories if the tables are interleaved, and is otherwise *broadcast*.
//!
//! Placement is only a hint, since a scan follows its splits wherever they go. If anything goes wrong on another node
//! before the query has given a row, the query runs again on its own node, and meets any true error there.

mod plan;
mod share;
mod worker;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use futures::future::{BoxFuture, Shared};
pub(crate) use plan::Stage;
use serde::{Deserialize, Serialize};
pub(crate) use share::Share;
use weft_kv::{Span, Timestamp};
use weft_types::{SqlResult, Style, Value};
pub(crate) use worker::Worker;

use crate::build::Report;
use crate::error::from_arrow;
use crate::scan::Scan;
use crate::step::Step;

pub(crate) const BROADCAST_BYTES_MAX: usize = 32 << 20;
/// Functions are known by their numbers, so a node takes tasks only from its own release.
const RELEASE: &str = env!("CARGO_PKG_VERSION");

pub(crate) type Broadcast = Shared<BoxFuture<'static, SqlResult<Vec<RecordBatch>>>>;

/// One node's share of a stage.
#[derive(Serialize, Deserialize)]
pub(crate) struct Task {
    pub root: Step,
    /// For each scan.
    pub spans: Vec<Vec<Span>>,
    pub at: Timestamp,
    pub arguments: Vec<Value>,
    pub style: Style,
    pub limit: (usize, Option<usize>),
}

/// The answer is a [`Reply`], or nothing if the task has failed or is not known.
#[derive(Serialize, Deserialize)]
enum Request {
    Start { id: u64, release: String, task: Bytes, broadcasts: Vec<Bytes> },
    More(u64),
    Stop(u64),
}

#[derive(Serialize, Deserialize)]
struct Reply {
    batches: Bytes,
    /// Set in the last.
    account: Option<Account>,
}

/// For EXPLAIN ANALYZE.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Account {
    pub scanned_bytes: usize,
    /// To the node and from it.
    pub sent_bytes: usize,
    /// By the numbers of the steps.
    pub rows: Vec<(usize, u64)>,
}

impl Account {
    pub fn of(scans: &[std::sync::Arc<Scan>], reports: &[Report]) -> Account {
        let total = |count: fn(&Scan) -> &std::sync::atomic::AtomicUsize| {
            scans.iter().map(|scan| count(scan).load(std::sync::atomic::Ordering::Relaxed)).sum()
        };
        Account {
            scanned_bytes: total(|scan| &scan.reader.counts.scanned_bytes),
            sent_bytes: total(|scan| &scan.reader.counts.remote_bytes),
            rows: reports.iter().map(|report| report()).map(|(number, actual)| (number, actual.rows)).collect(),
        }
    }
}

/// As an Arrow stream, or nothing if there are none.
fn encode(batches: &[RecordBatch]) -> SqlResult<Bytes> {
    let Some(first) = batches.first() else { return Ok(Bytes::new()) };
    let mut writer = StreamWriter::try_new(Vec::new(), &first.schema()).map_err(from_arrow)?;
    batches.iter().try_for_each(|batch| writer.write(batch)).map_err(from_arrow)?;
    writer.into_inner().map(Bytes::from).map_err(from_arrow)
}

fn decode(bytes: &[u8]) -> SqlResult<Vec<RecordBatch>> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    StreamReader::try_new(bytes, None).and_then(Iterator::collect).map_err(from_arrow)
}

pub(crate) fn with_schema(schema: &SchemaRef, batch: &RecordBatch) -> SqlResult<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options).map_err(from_arrow)
}
