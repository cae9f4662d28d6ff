//! Reads a table as Arrow batches. All threads draw from one scan, and each converts the pages it drew.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::concat;
use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::TryStreamExt;
use tokio::sync::Mutex;
use weft_catalog::{Index, Table, txn_error};
use weft_kv::{Cell, Columns, PageSlice, Span, StorageId};
use weft_txn::{Scan, Statement};
use weft_types::arrow::{ArrayBuilder, from_page};
use weft_types::{SqlResult, Type};

use crate::error::{from_arrow, wrap};

pub(crate) const BATCH_ROWS: usize = 8192;
/// Below so many rows a slice, copying cells is cheaper than making an array of each.
const SHARED_SLICE_ROWS_MIN: usize = 48;

/// All rows of one index.
pub(crate) struct Source {
    storage: StorageId,
    span: Span,
    fields: Vec<SourceField>,
}

struct SourceField {
    cell: usize,
    ty: Type,
    missing: Option<Vec<u8>>,
}

impl Source {
    /// `None` if the index does not cover the slots.
    pub fn new(table: &Table, index: &Index, slots: &[usize]) -> Option<Source> {
        let field = |&slot: &usize| {
            let column = &table.columns[slot];
            Some(SourceField { cell: index.cell_of(slot)?, ty: column.ty, missing: column.missing.clone() })
        };
        let fields = slots.iter().map(field).collect::<Option<_>>()?;
        Some(Source { storage: index.storage, span: index.placement.span(), fields })
    }

    pub fn scan(&self, statement: &Statement) -> Scan {
        statement.scan(self.storage, self.span.clone(), Columns::of(self.fields.iter().map(|field| field.cell)), false)
    }

    /// Whether it has at least so many rows.
    pub async fn reaches(&self, statement: &Statement, mut rows: usize) -> SqlResult<bool> {
        let mut scan = statement.scan(self.storage, self.span.clone(), Columns::EXISTENCE, false);
        while rows > 0 {
            let Some(slices) = scan.next(rows).await.map_err(txn_error)? else { return Ok(false) };
            rows = rows.saturating_sub(row_count(&slices));
        }
        Ok(true)
    }
}

fn row_count(slices: &[PageSlice]) -> usize {
    slices.iter().map(|slice| slice.rows.len()).sum()
}

impl SourceField {
    fn array(&self, slices: &[PageSlice], rows: usize) -> SqlResult<ArrayRef> {
        let has_cell = |slice: &PageSlice| slice.page.is_uniform() && self.cell < slice.page.slots();
        if rows >= slices.len() * SHARED_SLICE_ROWS_MIN && (self.missing.is_none() || slices.iter().all(has_cell)) {
            let parts =
                slices.iter().map(|slice| from_page(self.ty, slice, self.cell)).collect::<SqlResult<Vec<_>>>()?;
            return concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref))).map_err(from_arrow);
        }
        let mut builder = ArrayBuilder::new(self.ty, rows);
        for slice in slices {
            for row in slice.rows.clone() {
                builder.push_cell(match slice.page.cell(row, self.cell) {
                    Cell::Value(bytes) => Some(bytes),
                    Cell::Null => None,
                    Cell::Absent => self.missing.as_deref(),
                })?;
            }
        }
        builder.try_finish()
    }
}

/// One thread's share of a scan.
#[derive(Clone)]
pub(crate) struct Partition {
    pub source: Arc<Source>,
    pub schema: SchemaRef,
    /// `None` once it has ended.
    pub scan: Arc<Mutex<Option<Scan>>>,
}

impl Partition {
    async fn next_batch(&self) -> SqlResult<Option<RecordBatch>> {
        let slices = {
            let mut shared = self.scan.lock().await;
            let Some(scan) = &mut *shared else { return Ok(None) };
            let Some(slices) = scan.next(BATCH_ROWS).await.map_err(txn_error)? else {
                *shared = None;
                return Ok(None);
            };
            slices
        };
        // Releasing the lock may have queued the next reader behind this task, on this thread.
        tokio::task::yield_now().await;
        let rows = row_count(&slices);
        let arrays = self.source.fields.iter().map(|field| field.array(&slices, rows)).collect::<SqlResult<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options).map(Some).map_err(from_arrow)
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.source.storage.fmt(f)
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = futures::stream::try_unfold(self.clone(), |partition| async move {
            Ok(partition.next_batch().await?.map(|batch| (batch, partition)))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(wrap)))
    }
}
