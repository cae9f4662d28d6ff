//! Reads a table as Arrow batches, with its filter and its projection. Each thread takes whole segments.

mod cache;
mod column;
mod packed;
mod select;
mod source;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
pub(crate) use cache::Cache;
#[cfg(test)]
pub(crate) use column::{Column, Rows};
use futures::{Stream, TryStreamExt, stream};
use itertools::Itertools;
pub(crate) use select::{JoinFilter, Selector};
pub(crate) use source::{Reader, Source};
use weft_binder::Scalar;
use weft_kv::Span;
use weft_types::SqlResult;

use self::select::Selection;
use self::source::Segment;
use crate::error::from_arrow;

pub(crate) struct Scan {
    pub reader: Reader,
    pub selector: Selector,
    pub outputs: Vec<Scalar>,
    pub schema: SchemaRef,
    pub batch_rows: usize,
    /// All that the reader began with.
    pub spans: Vec<Span>,
}

impl Scan {
    async fn next_segment(&self) -> SqlResult<Option<(Segment, Selection)>> {
        while !self.selector.filters.iter().any(|(_, filter)| filter.get().is_some_and(|members| members.is_empty)) {
            // A cached segment needs no wait, and a task that never waits cannot be cancelled.
            tokio::task::yield_now().await;
            let Some(segment) = self.reader.next().await? else { break };
            self.reader.counts.scanned_bytes.fetch_add(segment.iter().map(|column| column.bytes()).sum(), Relaxed);
            match self.selector.select(&segment)? {
                Some(selection) => return Ok(Some((segment, selection))),
                None => self.reader.counts.skipped.fetch_add(1, Relaxed),
            };
        }
        Ok(None)
    }

    fn batches(
        self: Arc<Self>,
        segment: Segment,
        selection: Selection,
    ) -> impl Iterator<Item = SqlResult<RecordBatch>> {
        let total = selection.rows().len();
        let by_dictionary = |output: &Scalar| {
            output.as_column().is_none().then(|| self.selector.evaluate_dictionary(output, &segment, total))?
        };
        let computed: Vec<Option<(usize, ArrayRef)>> = self.outputs.iter().map(by_dictionary).collect();
        (0..total).step_by(self.batch_rows).map(move |start| {
            let rows = selection.rows().part(start..total.min(start + self.batch_rows));
            let array = |(output, computed): (&Scalar, &Option<(usize, ArrayRef)>)| match (
                self.selector.columns.iter().position(|column| output.as_column() == Some(column.0)),
                computed.as_ref().and_then(|(position, entries)| segment[*position].codes().zip(Some(entries))),
            ) {
                (Some(position), _) => segment[position].gather(rows),
                (_, Some((codes, entries))) => codes.look_up(entries, rows),
                _ => self.selector.evaluate(output, &segment, rows),
            };
            let arrays = self.outputs.iter().zip(&computed).map(array).collect::<SqlResult<_>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options).map_err(from_arrow)
        })
    }

    /// One thread's share.
    pub fn share(self: Arc<Self>) -> impl Stream<Item = SqlResult<RecordBatch>> + Send {
        let segments = stream::try_unfold(self, |scan| async move {
            let next = scan.next_segment().await?;
            SqlResult::Ok(
                next.map(|(segment, selection)| (stream::iter(scan.clone().batches(segment, selection)), scan)),
            )
        });
        segments.try_flatten()
    }

    /// For EXPLAIN ANALYZE.
    pub fn notes(&self) -> Vec<(&'static str, String)> {
        let (counts, gateway) = (&self.reader.counts, self.reader.statement.gateway());
        let [cached, read, skipped, local, remote] =
            [&counts.cached, &counts.read, &counts.skipped, &counts.local_bytes, &counts.remote_bytes]
                .map(|count| count.load(Relaxed));
        let splits = self.spans.iter().flat_map(|span| gateway.leaders(span)).unique().collect_vec();
        let nodes = splits.iter().filter_map(|split| split.1).sorted().dedup().join(", ");
        let mut notes = vec![
            ("Splits", format!("{} on nodes {{{nodes}}}", splits.len())),
            ("Segments", format!("cached={cached} read={read} skipped={skipped}")),
        ];
        notes.extend((read > 0).then(|| ("Pages", format!("local={} kB sent={} kB", local / 1000, remote / 1000))));
        notes
    }
}
