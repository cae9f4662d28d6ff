//! Hands the segments of a scan to its threads: from the cache where it holds, and otherwise from the stored pages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{ArrayRef, NullArray};
use arrow::compute::concat;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use weft_catalog::txn_error;
use weft_kv::{Cell, Columns, PageSlice, Span, StorageId, Timestamp, key_after};
use weft_planner::Scan;
use weft_txn::Statement;
use weft_types::arrow::{ArrayBuilder, from_page};
use weft_types::{SqlResult, Type};

use super::cache::{Cache, Entry, Front};
use super::column::Column;
use crate::BATCH_ROWS;
use crate::error::from_arrow;

/// The most rows and page bytes that a segment is cut at, and that it may grow to before it is cut again.
const CUT: (usize, usize) = (7 * BATCH_ROWS, 16 << 20);
const OUTGROWN: (usize, usize) = (9 * BATCH_ROWS, 32 << 20);
/// A scan of a range leaves behind no smaller segment, since later scans would have to keep it.
const RANGE_SEGMENT_ROWS_MIN: usize = 2 * BATCH_ROWS;
/// Below so many rows a slice, copying cells is cheaper than making an array of each.
const SHARED_SLICE_ROWS_MIN: usize = 48;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Field {
    /// Stands in for the columns of a scan that only counts.
    Existence,
    Cell {
        position: usize,
        ty: Type,
        missing: Option<Vec<u8>>,
    },
}

/// What a scan reads of one index.
#[derive(Serialize, Deserialize)]
pub(crate) struct Source {
    pub storage: StorageId,
    pub span: Span,
    fields: Vec<Field>,
}

fn row_count(slices: &[PageSlice]) -> usize {
    slices.iter().map(|slice| slice.rows.len()).sum()
}

fn mask<'a>(fields: impl IntoIterator<Item = &'a Field>) -> Columns {
    Columns::of(
        fields
            .into_iter()
            .filter_map(|field| if let Field::Cell { position, .. } = field { Some(*position) } else { None }),
    )
}

impl Source {
    /// `None` if the index lacks a column.
    pub fn new(scan: &Scan) -> Option<Source> {
        let field = |&slot: &usize| {
            let column = &scan.table.columns[slot];
            Some(Field::Cell { position: scan.index().cell_of(slot)?, ty: column.ty, missing: column.missing.clone() })
        };
        let fields = if scan.slots.is_empty() {
            vec![Field::Existence]
        } else {
            scan.slots.iter().map(field).collect::<Option<_>>()?
        };
        Some(Source { storage: scan.index().storage, span: scan.index().placement.span(), fields })
    }

    pub fn width(&self) -> usize {
        self.fields.len()
    }

    pub fn columns(&self) -> Columns {
        mask(&self.fields)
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

impl Field {
    fn array(&self, slices: &[PageSlice]) -> SqlResult<(Type, ArrayRef)> {
        let rows = row_count(slices);
        let &Field::Cell { position, ty, ref missing } = self else {
            return Ok((Type::Void, Arc::new(NullArray::new(rows))));
        };
        let has_cell = |slice: &PageSlice| slice.page.is_uniform() && position < slice.page.slots();
        // A lone slice is copied too, or its array would keep the whole page alive.
        if slices.len() > 1
            && rows >= slices.len() * SHARED_SLICE_ROWS_MIN
            && (missing.is_none() || slices.iter().all(has_cell))
        {
            let parts = slices.iter().map(|slice| from_page(ty, slice, position)).collect::<SqlResult<Vec<_>>>()?;
            return Ok((ty, concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref))).map_err(from_arrow)?));
        }
        let mut builder = ArrayBuilder::new(ty, rows);
        for slice in slices {
            for row in slice.rows.clone() {
                builder.push_cell(match slice.page.cell(row, position) {
                    Cell::Value(bytes) => Some(bytes),
                    Cell::Null => None,
                    Cell::Absent => missing.as_deref(),
                })?;
            }
        }
        Ok((ty, builder.try_finish()?))
    }
}

/// A column for each of the source's fields.
pub(crate) type Segment = Vec<Arc<Column>>;

/// For EXPLAIN.
#[derive(Default)]
pub(crate) struct Counts {
    pub cached: AtomicUsize,
    pub read: AtomicUsize,
    pub skipped: AtomicUsize,
    /// Of the columns, as the cache keeps them.
    pub scanned_bytes: AtomicUsize,
    pub local_bytes: AtomicUsize,
    pub remote_bytes: AtomicUsize,
}

/// One run of a scan.
pub(crate) struct Reader {
    pub source: Arc<Source>,
    pub statement: Statement,
    pub cache: Arc<Cache>,
    pub is_whole: bool,
    /// What no thread has taken yet, ascending.
    pub spans: Mutex<VecDeque<Span>>,
    pub counts: Counts,
}

/// The rows at the front of a span.
struct Pages {
    slices: Vec<PageSlice>,
    covered: Span,
    /// Set if others may use them, as of this timestamp.
    at: Option<Timestamp>,
}

impl Reader {
    pub async fn next(&self) -> SqlResult<Option<Segment>> {
        let (Source { storage, fields, .. }, cache) = (&*self.source, &self.cache);
        loop {
            let mut spans = self.spans.lock().await;
            let Some(span) = spans.pop_front() else { return Ok(None) };
            let at = self.statement.shared_timestamp(*storage);
            let front = if at.is_some() { cache.front(*storage, &span) } else { Front::Part(span.clone()) };
            let mut leave = |covered: &Span| {
                Some(Span::new(&covered.end, &span.end))
                    .filter(|rest| !rest.is_empty())
                    .into_iter()
                    .for_each(|rest| spans.push_front(rest));
            };
            match (&front, at) {
                (Front::Segment(segment), Some(at)) => {
                    leave(segment);
                    drop(spans);
                    if let Some(columns) = self.known(segment, at).await? {
                        return Ok(Some(columns));
                    }
                    cache.remove(*storage, segment);
                    self.spans.lock().await.push_front(segment.clone());
                }
                // Where the next segment starts is known only once this one has been read.
                (Front::Segment(part) | Front::Gap(part) | Front::Part(part), _) => {
                    // A segment that lies in one split serves whichever node's stage reads that.
                    let part = self.statement.gateway().first_part(part);
                    let mut pages = self.read(&part, mask(fields), CUT).await?;
                    leave(&pages.covered);
                    drop(spans);
                    let is_worthy = self.is_whole || row_count(&pages.slices) >= RANGE_SEGMENT_ROWS_MIN;
                    pages.at.take_if(|_| !is_worthy || !matches!(front, Front::Gap(_)));
                    pages.at.inspect(|_| cache.divide(*storage, &pages.covered));
                    // Releasing the lock may have queued the next reader behind this task, on this thread.
                    tokio::task::yield_now().await;
                    return self.decode(&pages, &Vec::from_iter(fields)).map(Some);
                }
            }
        }
    }

    /// `None` if the segment has grown too large.
    async fn known(&self, span: &Span, at: Timestamp) -> SqlResult<Option<Segment>> {
        let Source { storage, fields, .. } = &*self.source;
        let mut entries = self.cache.get(*storage, span, fields);
        entries.iter_mut().for_each(|entry| drop(entry.take_if(|entry| entry.at > at)));
        let found: Vec<&Entry> = entries.iter().flatten().collect();
        if let Some(first) = found.first() {
            let reads = Vec::from_iter(found.iter().map(|entry| (mask([&entry.field]), entry.at)));
            if self.statement.confirm(*storage, span, &reads, at, first.column.rows).await.map_err(txn_error)? {
                self.cache.put(*storage, span, at, found.iter().map(|entry| (&entry.field, &entry.column)));
            } else {
                entries.fill(None);
            }
        }
        let lacking = Vec::from_iter(fields.iter().zip(&entries).filter(|pair| pair.1.is_none()).map(|pair| pair.0));
        let mut fresh = Vec::new().into_iter();
        if lacking.is_empty() {
            self.counts.cached.fetch_add(1, Relaxed);
        } else {
            let pages = self.read(span, mask(lacking.iter().copied()), OUTGROWN).await?;
            // Columns of two timestamps may differ in their rows.
            if pages.covered != *span || (pages.at != Some(at) && lacking.len() < fields.len()) {
                return Ok(None);
            }
            fresh = self.decode(&pages, &lacking)?.into_iter();
        }
        Ok(entries.into_iter().map(|entry| entry.map(|entry| entry.column).or_else(|| fresh.next())).collect())
    }

    async fn read(&self, span: &Span, columns: Columns, (rows_max, bytes_max): (usize, usize)) -> SqlResult<Pages> {
        let (statement, storage) = (&self.statement, self.source.storage);
        let (at, mut scan) =
            (statement.shared_timestamp(storage), statement.scan(storage, span.clone(), columns, false));
        let (mut slices, mut covered, mut rows, mut bytes) = (Vec::<PageSlice>::new(), span.clone(), 0, 0);
        while let Some(more) = scan.next(rows_max - rows).await.map_err(txn_error)? {
            let size: usize =
                more.iter().map(|slice| slice.page.as_bytes().len() * slice.rows.len() / slice.page.len()).sum();
            let is_local = statement.gateway().leads(&more[0].page.key(more[0].rows.start));
            if is_local { &self.counts.local_bytes } else { &self.counts.remote_bytes }.fetch_add(size, Relaxed);
            (rows, bytes) = (rows + row_count(&more), bytes + size);
            slices.extend(more);
            if let Some(last) = slices.last().filter(|_| rows >= rows_max || bytes >= bytes_max) {
                covered.end = key_after(&last.page.key(last.rows.end - 1));
                break;
            }
            tokio::task::coop::consume_budget().await;
        }
        self.counts.read.fetch_add(1, Relaxed);
        Ok(Pages { slices, covered, at: at.filter(|_| at == statement.shared_timestamp(storage)) })
    }

    fn decode(&self, pages: &Pages, fields: &[&Field]) -> SqlResult<Segment> {
        let column = |&field: &&Field| {
            let (ty, array) = field.array(&pages.slices)?;
            let (storage, bytes) = (self.source.storage, array.get_array_memory_size());
            let Some(at) = pages.at.filter(|_| self.cache.admits(storage, &pages.covered, field, bytes)) else {
                return Ok(Arc::new(Column::plain(ty, array)));
            };
            let column = Arc::new(Column::encoded(ty, array)?);
            self.cache.put(storage, &pages.covered, at, [(field, &column)].into_iter());
            Ok(column)
        };
        fields.iter().map(column).collect()
    }
}
