//! Range reads. A scan advances by *windows*: stretches of keys that each layer holds in one page. The rows that
//! are visible there are handed out as slices of those pages, so nothing that is stored is copied.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weft_kv::{Columns, Key, PageSlice, Span, StorageId, Timestamp, compact, key_after};

use crate::layout::Place;
use crate::merge::{Found, merge, slice};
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
    pub fn trim(&mut self, spec: &ScanSpec) {
        let mut slices = std::mem::take(&mut self.slices);
        spec.turn(&mut slices);
        self.slices = compact(&slices, spec.columns).map(PageSlice::from).collect();
        spec.turn(&mut self.slices);
    }
}

impl ScanSpec {
    /// From key order to scan order, or back.
    pub fn turn(&self, slices: &mut [PageSlice]) {
        if self.reverse {
            slices.reverse();
        }
    }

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
            let mut visible = self.scan_window(spec, &mut window, wanted, &mut work)?;
            spec.turn(&mut visible);
            for mut slice in visible {
                spec.narrow(&mut window, &slice, wanted);
                let (count, rows) = (wanted.min(slice.rows.len()), &mut slice.rows);
                *rows = if spec.reverse { rows.end - count..rows.end } else { rows.start..rows.start + count };
                wanted -= count;
                slices.push(slice);
                if wanted == 0 {
                    break;
                }
            }
            rest = spec.remainder(&rest, &window);
        }
        let covered = match spec.reverse {
            true => Span::new(&rest.end, &spec.span.end),
            false => Span::new(&spec.span.start, &rest.start),
        };
        Ok(ScanChunk { slices, covered, examined: work.rows })
    }

    /// Narrows `window` from its far end, and gives the visible rows inside it, in key order.
    fn scan_window(
        &self,
        spec: &ScanSpec,
        window: &mut Span,
        wanted: usize,
        work: &mut Work,
    ) -> StoreResult<SmallVec<[PageSlice; 4]>> {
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
            return Ok(slices);
        }
        let (mut visible, mut last_page) = (SmallVec::<[PageSlice; 4]>::new(), std::ptr::null());
        merge(&slices, |_, versions| {
            let newest = versions.iter().find(|found| found.timestamp <= spec.at);
            if let Some(&Found { page, row, .. }) = newest.filter(|found| !found.is_deletion()) {
                match visible.last_mut().filter(|last| std::ptr::eq(last_page, page) && last.rows.end == row) {
                    Some(last) => last.rows.end += 1,
                    None => visible.push(PageSlice { page: page.clone(), rows: row..row + 1 }),
                }
                last_page = page;
            }
            Ok(())
        })?;
        Ok(visible)
    }
}
