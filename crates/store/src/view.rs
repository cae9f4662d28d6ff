//! Point reads, and finding what changed after a timestamp.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use weft_kv::{Columns, Key, Page, Row, Span, StorageId, Timestamp, key_after};

use crate::buffer::Buffer;
use crate::file::FileReader;
use crate::layout::{Layouts, Run};
use crate::merge::slice;
use crate::{StoreError, StoreResult};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub timestamp: Timestamp,
    /// `None` for a deletion.
    pub row: Option<Row>,
}

/// What redb held at one commit.
pub(crate) struct Settled {
    pub layouts: Layouts,
    /// Versions replaced before this may be gone.
    pub horizon: Timestamp,
    pub reader: FileReader,
}

/// All the layers of a store, for one operation. Holding it keeps redb from reusing space.
#[derive(Clone)]
pub struct View {
    pub(crate) active: Arc<Buffer>,
    /// The buffer that a checkpoint is writing.
    pub(crate) frozen: Option<Arc<Buffer>>,
    pub(crate) settled: Arc<Settled>,
}

impl View {
    /// The newest version not above `at`. For a row that was deleted and merged away, there may be none.
    pub fn get(&self, storage: StorageId, key: &[u8], at: Timestamp, columns: Columns) -> StoreResult<Option<Version>> {
        self.check_retained(at)?;
        if let Some(version) = self.buffers().find_map(|buffer| buffer.get(storage, key, at)) {
            return Ok(Some(version));
        }
        let Some(layout) = self.settled.layouts.get(&storage) else { return Ok(None) };
        let version =
            |(page, row): (Page, usize)| Version { timestamp: page.timestamp(row), row: page.row(row, columns) };
        let (mut best, mut is_replaced) = (None, false);
        for run in layout.current().iter().rev() {
            match self.find(run, key)? {
                Some((page, row)) if page.timestamp(row) > at => is_replaced = true,
                Some(found) if !is_replaced => return Ok(Some(version(found))),
                Some(found) => {
                    best = Some(found);
                    break;
                }
                None => {}
            }
        }
        for run in layout.history_after(at) {
            let Some((page, first)) = self.find(run, key)? else { continue };
            let visible = (first..page.lower_bound(&key_after(key))).find(|&row| page.timestamp(row) <= at);
            let candidates = best.into_iter().chain(visible.map(|row| (page, row)));
            best = candidates.max_by_key(|(page, row)| page.timestamp(*row));
        }
        Ok(best.map(version))
    }

    pub fn row(&self, storage: StorageId, key: &[u8], at: Timestamp, columns: Columns) -> StoreResult<Option<Row>> {
        Ok(self.get(storage, key, at, columns)?.and_then(|version| version.row))
    }

    /// The keys in `span` that have a version after `since`, ascending.
    pub fn keys_changed_after(&self, storage: StorageId, span: &Span, since: Timestamp) -> StoreResult<Vec<Key>> {
        self.check_retained(since)?;
        let mut keys = Vec::new();
        self.buffers()
            .filter(|buffer| buffer.may_be_newer(storage, since))
            .for_each(|buffer| buffer.keys_changed_after(storage, span, since, &mut keys));
        if let Some(layout) = self.settled.layouts.get(&storage).filter(|layout| layout.newest > since) {
            let runs = layout.current().iter().chain(layout.history_after(since));
            for stored in runs.flat_map(|run| run.overlapping(span)).filter(|page| page.summary.newest > since) {
                let slice = slice(self.settled.reader.page(stored)?, span);
                keys.extend(slice.rows.filter(|&row| slice.page.timestamp(row) > since).map(|row| slice.page.key(row)));
            }
        }
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }

    /// Whether a read of `columns` over `span` gives other values at `until` than at `since`. Comparing values is
    /// enough for validation: a read that would give the same answer again still holds, whatever came between.
    pub fn differs(
        &self,
        storage: StorageId,
        span: &Span,
        columns: Columns,
        since: Timestamp,
        until: Timestamp,
    ) -> StoreResult<bool> {
        self.differs_where(storage, span, columns, since..until, |_| true)
    }

    /// Only the rows for whose later state `counts` is true count.
    pub fn differs_where(
        &self,
        storage: StorageId,
        span: &Span,
        columns: Columns,
        Range { start: since, end: until }: Range<Timestamp>,
        counts: impl Fn(Option<&Row>) -> bool,
    ) -> StoreResult<bool> {
        for key in self.keys_changed_after(storage, span, since)? {
            let (before, after) = (self.row(storage, &key, since, columns)?, self.row(storage, &key, until, columns)?);
            if Columns::changed(before.as_ref().map(Row::as_bytes), after.as_ref().map(Row::as_bytes))
                .intersects(columns)
                && counts(after.as_ref())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn storages(&self) -> BTreeSet<StorageId> {
        self.buffers().flat_map(Buffer::storages).chain(self.settled.layouts.keys().copied()).collect()
    }

    /// Newest first.
    pub(crate) fn buffers(&self) -> impl DoubleEndedIterator<Item = &Buffer> {
        std::iter::once(&*self.active).chain(self.frozen.as_deref())
    }

    pub(crate) fn check_retained(&self, at: Timestamp) -> StoreResult<()> {
        if at < self.settled.horizon { Err(StoreError::TooOld) } else { Ok(()) }
    }

    /// The newest version of `key` in a run.
    #[inline]
    fn find(&self, run: &Run, key: &[u8]) -> StoreResult<Option<(Page, usize)>> {
        let Some(stored) = run.page_for(key) else { return Ok(None) };
        let page = self.settled.reader.page(stored)?;
        let row = page.lower_bound(key);
        Ok(page.has_key(row, key).then_some((page, row)))
    }
}
