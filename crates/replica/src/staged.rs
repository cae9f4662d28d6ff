//! The writes of a transaction that is too large for memory.
//!
//! They are kept in a *shadow* of each storage: another storage under the same keys, so that they follow their split
//! like any rows. Only their transaction reads a shadow, but others find a lock there. Once the transaction has
//! committed, its intent keeps everybody off the keys while every replica copies the rows over, a piece at a time.
//!
//! Each flush adds one version of a shadow's row. That is one cell, which in turn holds these: when the real row was
//! locked, and then the sequence number and row of each write, newest first.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_kv::{
    Cell, Cells, Columns, Entry, Key, Row, RowBuilder, Span, StorageId, Timestamp, Write, WriteBatch, WriteBatchBuilder,
};
use weft_store::{ScanSpec, StoreResult, View};

use crate::protocol::{CommitId, LockMode, TxnId};

/// Far above any real time, so that no version of a shadow is ever collected.
const FIRST_FLUSH: Timestamp = 1 << 63;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shadow {
    pub of: StorageId,
    pub storage: StorageId,
    /// Covers all its keys.
    pub span: Span,
    /// When the first of its rows was locked.
    pub locked_since: Timestamp,
}

/// Some more of a transaction's writes. Its flushes are numbered from 1, and one ends before the next begins.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flush {
    pub txn: TxnId,
    pub number: u64,
    pub shadows: Vec<Shadow>,
    pub writes: WriteBatch,
}

/// Which of a transaction's writes count, by their sequence numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Visibility {
    pub before: u64,
    /// In order, and apart.
    pub undone: Arc<[Range<u64>]>,
}

/// What a commit has to copy over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedWrites {
    pub shadows: Vec<Shadow>,
    pub visibility: Visibility,
}

/// Some staged writes that a leader has read to choose how far to copy, and that it so need not read again.
pub(crate) struct Piece {
    pub id: CommitId,
    pub shadow: StorageId,
    pub covered: Span,
    pub writes: WriteBatch,
}

/// What a split knows of a transaction that has staged writes in it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Stage {
    pub last_flush: u64,
    pub shadows: Vec<Shadow>,
    /// Its rows were dropped while its gateway could not be reached. The record stays, so that it can never commit.
    pub is_evicted: bool,
}

impl Flush {
    pub fn clip(&self, span: &Span) -> Flush {
        Flush { shadows: Shadow::clip_all(&self.shadows, span), writes: self.writes.clip(span), ..*self }
    }

    pub(crate) fn timestamp(&self) -> Timestamp {
        FIRST_FLUSH + self.number
    }
}

impl Visibility {
    fn admits(&self, sequence: u64) -> bool {
        let next = self.undone.get(self.undone.partition_point(|range| range.end <= sequence));
        sequence < self.before && next.is_none_or(|range| sequence < range.start)
    }
}

impl Stage {
    pub fn take_in(&mut self, flush: &Flush) {
        self.last_flush = flush.number;
        for shadow in &flush.shadows {
            match self.shadows.iter_mut().find(|known| known.storage == shadow.storage) {
                Some(known) => known.widen(shadow),
                None => self.shadows.push(shadow.clone()),
            }
        }
    }
}

/// Encodes the rows of shadows.
#[derive(Default)]
pub struct ShadowRow {
    inner: RowBuilder,
    outer: RowBuilder,
}

impl ShadowRow {
    /// `locked_at` is 0 for a row that was not locked for these writes.
    pub fn encode(&mut self, locked_at: Timestamp, writes: &Entry<'_>) -> &[u8] {
        self.inner.clear();
        push_number(&mut self.inner, locked_at);
        for (sequence, row) in writes.versions() {
            push_number(&mut self.inner, sequence);
            self.inner.push(row);
        }
        self.outer.clear();
        self.outer.push(Some(self.inner.as_bytes()));
        self.outer.as_bytes()
    }
}

fn push_number(row: &mut RowBuilder, number: u64) {
    row.push(Some(&number.to_be_bytes()[number.leading_zeros() as usize / 8..]));
}

fn number(cell: Option<&[u8]>) -> u64 {
    cell.unwrap_or_default().iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// The newest write in the cell that counts. `Some(None)` is a deletion.
fn visible_in<'a>(cell: &'a [u8], visibility: &Visibility) -> Option<Option<&'a [u8]>> {
    let mut cells = Cells::of(cell).skip(1);
    std::iter::from_fn(|| Some((number(cells.next()?), cells.next()?)))
        .find_map(|(sequence, row)| visibility.admits(sequence).then_some(row))
}

/// Whether the newest write in a shadow's row is a deletion.
pub(crate) fn only_deletes(row: &[u8]) -> bool {
    Cells::of(row).next().flatten().is_some_and(|cell| Cells::of(cell).nth(2) == Some(None))
}

fn only_cell(row: &Row) -> &[u8] {
    row.cells().next().flatten().unwrap_or_default()
}

impl Shadow {
    pub fn id_from(random: u64) -> StorageId {
        StorageId(StorageId::FIRST_SHADOW.0 + random % StorageId::FIRST_SHADOW.0)
    }

    pub fn widen(&mut self, more: &Shadow) {
        (self.span, self.locked_since) = (self.span.hull(&more.span), self.locked_since.min(more.locked_since));
    }

    pub fn clip_all(shadows: &[Shadow], span: &Span) -> Vec<Shadow> {
        let inside = shadows.iter().filter(|shadow| shadow.span.overlaps(span));
        inside.map(|shadow| Shadow { span: shadow.span.intersect(span), ..*shadow }).collect()
    }

    /// The first thing that `find` gives for the key's cells, from the newest not above `at`.
    fn search<T>(
        &self,
        view: &View,
        key: &[u8],
        mut at: Timestamp,
        mut find: impl FnMut(&[u8]) -> Option<T>,
    ) -> StoreResult<Option<T>> {
        while let Some(version) = view.get(self.storage, key, at, Columns::ALL)? {
            if let Some(found) = version.row.as_ref().and_then(|row| find(only_cell(row))) {
                return Ok(Some(found));
            }
            at = version.timestamp - 1;
        }
        Ok(None)
    }

    fn push_visible(
        &self,
        view: &View,
        key: &[u8],
        at: Timestamp,
        visibility: &Visibility,
        found: &mut WriteBatchBuilder,
    ) -> StoreResult<()> {
        let push = |cell: &[u8]| visible_in(cell, visibility).map(|row| found.push(self.write(key, row)));
        self.search(view, key, at, push).map(drop)
    }

    fn write<'a>(&self, key: &'a [u8], row: Option<&'a [u8]>) -> Write<'a> {
        Write { storage: self.of, key, changed: Columns::ALL, row }
    }

    /// The writes to some keys, which ascend.
    pub(crate) fn get(&self, view: &View, keys: &[Key], visibility: &Visibility) -> StoreResult<WriteBatch> {
        let mut found = WriteBatchBuilder::default();
        keys.iter().try_for_each(|key| self.push_visible(view, key, Timestamp::MAX, visibility, &mut found))?;
        Ok(found.finish())
    }

    pub(crate) fn scan_spec(&self, reverse: bool, max_rows: usize) -> ScanSpec {
        let (storage, span) = (self.storage, self.span.clone());
        ScanSpec { storage, span, at: Timestamp::MAX, columns: Columns::ALL, reverse, max_rows }
    }

    /// The writes at the front of the span, and the part of it that they are all the writes of.
    pub(crate) fn scan(
        &self,
        view: &View,
        reverse: bool,
        max_rows: usize,
        visibility: &Visibility,
    ) -> StoreResult<(WriteBatch, Span)> {
        let mut chunk = view.scan(&self.scan_spec(reverse, max_rows))?;
        if reverse {
            chunk.slices.reverse();
        }
        let (mut found, mut key) = (WriteBatchBuilder::default(), Key::new());
        for (page, row) in chunk.slices.iter().flat_map(|slice| slice.rows.clone().map(|row| (&slice.page, row))) {
            page.read_key(row, &mut key);
            let Cell::Value(cell) = page.cell(row, 0) else { continue };
            match visible_in(cell, visibility) {
                Some(row) => found.push(self.write(&key, row)),
                None => self.push_visible(view, &key, page.timestamp(row) - 1, visibility, &mut found)?,
            }
        }
        Ok((found.finish(), chunk.covered))
    }

    /// Writes that were undone keep their locks. Only a deletion is in the way of a lock on the key alone.
    pub(crate) fn blocks(&self, view: &View, key: &[u8], mode: LockMode) -> StoreResult<bool> {
        let is_deletion = |cell: &[u8]| Some(Cells::of(cell).nth(2)?.is_none());
        let found = self.search(view, key, Timestamp::MAX, is_deletion)?;
        Ok(found.is_some_and(|is_deletion| is_deletion || mode != LockMode::KeyShare))
    }

    /// Whether no row was written by another transaction since it was locked, as can happen when locks are lost.
    pub(crate) fn locks_held(&self, view: &View) -> StoreResult<bool> {
        if self.locked_since == Timestamp::MAX {
            return Ok(true);
        }
        for key in view.keys_changed_after(self.of, &self.span, self.locked_since)? {
            let mut locked = Vec::new();
            self.search(view, &key, Timestamp::MAX, |cell| {
                locked.push(number(Cells::of(cell).next().flatten()));
                None::<()>
            })?;
            for at in locked.into_iter().filter(|at| *at != 0) {
                if view.differs(self.of, &Span::point(&key), Columns::ALL, at, FIRST_FLUSH)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
