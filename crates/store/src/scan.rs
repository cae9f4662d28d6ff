//! Range reads. A scan advances by *windows*: stretches of keys that each layer holds in one page. Where only one
//! layer has rows, they are handed out as they are stored; otherwise the layers are merged into a new page.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weft_kv::{Columns, Key, PageBuilder, PageSlice, Span, StorageId, Timestamp, key_after};

use crate::layout::Place;
use crate::merge::{merge, repack, slice};
use crate::{StoreResult, View};

/// One call returns once it has looked at about this much, so that it neither holds a thread nor fills memory.
const CHUNK_BYTES: usize = 1 << 20;
/// A window takes at most this many rows from the write buffer, whose lock it holds meanwhile.
const BUFFERED_ROWS_MAX: usize = 256;
/// Whoever asks for so many rows is passing over a table, and would push the working set out of the cache.
const BULK_ROWS_MIN: usize = 5_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanSpec {
    pub storage: StorageId,
    pub span: Span,
    pub at: Timestamp,
    pub columns: Columns,
    pub reverse: bool,
    pub max_rows: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ScanChunk {
    /// In scan order. There may be none although more rows follow.
    pub slices: Vec<PageSlice>,
    /// The part of the span that these are all the rows of.
    pub covered: Span,
    /// How many stored versions were looked at to find them.
    pub examined: usize,
}

impl ScanChunk {
    pub fn rows(&self) -> usize {
        self.slices.iter().map(|slice| slice.rows.len()).sum()
    }

    /// Drops the unwanted rows and columns that the slices share their pages with, before they cross the network.
    pub fn trim(&mut self, columns: Columns) {
        for slice in &mut self.slices {
            let is_whole = slice.rows.len() == slice.page.len();
            if !is_whole || !(0..slice.page.slots()).all(|slot| columns.contains(slot)) {
                *slice = repack(slice, columns).expect("a slice has rows").into();
            }
        }
    }
}

impl ScanSpec {
    /// Ends `window` at the `limit`th row of `rows`, in scan order, if it has that many.
    pub fn narrow(&self, window: &mut Span, rows: &PageSlice, limit: usize) {
        if rows.rows.len() < limit {
        } else if self.reverse {
            window.start = rows.page.key(rows.rows.end - limit);
        } else {
            window.end = key_after(&rows.page.key(rows.rows.start + limit - 1));
        }
    }

    /// What is left of `span` once its front, `covered`, is done.
    pub fn remainder(&self, span: &Span, covered: &Span) -> Span {
        if self.reverse { Span::new(&span.start, &covered.start) } else { Span::new(&covered.end, &span.end) }
    }
}

#[derive(Default)]
struct Work {
    rows: usize,
    bytes: usize,
}

impl View {
    pub fn scan(&self, spec: &ScanSpec) -> StoreResult<ScanChunk> {
        self.check_retained(spec.at)?;
        let (mut rest, mut slices) = (spec.span.clone(), Vec::new());
        let (mut wanted, mut work) = (spec.max_rows, Work::default());
        while !rest.is_empty() && wanted > 0 && work.bytes < CHUNK_BYTES {
            let mut window = rest.clone();
            if let Some(rows) = self.scan_window(spec, &mut window, wanted, &mut work)? {
                spec.narrow(&mut window, &rows, wanted);
                let rows = if rows.rows.len() > wanted { slice(rows.page, &window) } else { rows };
                wanted -= rows.rows.len();
                slices.push(rows);
            }
            rest = spec.remainder(&rest, &window);
        }
        let covered = match spec.reverse {
            true => Span::new(&rest.end, &spec.span.end),
            false => Span::new(&spec.span.start, &rest.start),
        };
        Ok(ScanChunk { slices, covered, examined: work.rows })
    }

    /// Narrows `window` from its far end, and gives the visible rows inside it.
    fn scan_window(
        &self,
        spec: &ScanSpec,
        window: &mut Span,
        wanted: usize,
        work: &mut Work,
    ) -> StoreResult<Option<PageSlice>> {
        // Asking for a few more than needed steps over a queue's deleted rows in fewer windows.
        let limit = wanted.saturating_add(8);
        // Each layer's page, and whether all its rows are live and visible.
        let mut layers = SmallVec::<[_; 4]>::new();
        let layout = self.settled.layouts.get(&spec.storage);
        for run in layout.into_iter().flat_map(|layout| layout.current().iter().chain(layout.history_after(spec.at))) {
            let pages = run.overlapping(window);
            let Some(stored) = (if spec.reverse { pages.last() } else { pages.first() }) else { continue };
            let (summary, reader) = (&stored.summary, &self.settled.reader);
            let is_passing = spec.max_rows >= BULK_ROWS_MIN && run.place == Place::Blocks;
            let page = if is_passing { reader.page_once(stored)? } else { reader.page(stored)? };
            if pages.len() > 1 {
                let end: Key = key_after(&summary.last);
                if spec.reverse { window.start = summary.first.clone() } else { window.end = end }
            }
            let is_history = matches!(run.place, Place::History { .. });
            let rows = slice(page, window);
            spec.narrow(window, &rows, limit);
            layers.push((rows.page, !is_history && !summary.has_deletions && summary.newest <= spec.at));
        }
        let limit = limit.min(BUFFERED_ROWS_MAX);
        for buffer in self.buffers() {
            let Some(page) = buffer.page(spec, window, limit) else { continue };
            spec.narrow(window, &page.clone().into(), limit);
            let is_clean = page.is_uniform();
            layers.push((page, is_clean));
        }
        let (mut slices, mut is_clean) = (SmallVec::<[PageSlice; 4]>::new(), true);
        for (page, layer_is_clean) in layers {
            let rows = slice(page, window);
            if !rows.rows.is_empty() {
                work.rows += rows.rows.len();
                work.bytes += rows.page.as_bytes().len() * rows.rows.len() / rows.page.len();
                is_clean &= layer_is_clean;
                slices.push(rows);
            }
        }
        if slices.len() <= 1 && is_clean {
            return Ok(slices.pop());
        }
        let mut builder = PageBuilder::new(spec.columns);
        merge(&slices, |key, versions| {
            let visible = versions.iter().find(|found| found.timestamp <= spec.at);
            visible.filter(|found| !found.is_deletion()).inspect(|found| found.copy_to(key, &mut builder));
            Ok(())
        })?;
        Ok((!builder.is_empty()).then(|| builder.finish().into()))
    }
}
