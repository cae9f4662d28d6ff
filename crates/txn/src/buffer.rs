//! A transaction's writes and row locks. Each write carries a sequence number, so that a statement sees only earlier
//! ones, and a savepoint is just a number.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use itertools::Itertools;
use weft_kv::{
    Columns, Entry, Key, Row, Span, StorageId, Timestamp, VersionMap, Write, WriteBatch, WriteBatchBuilder,
    compare_keys, key_after,
};
use weft_replica::protocol::{LockMode, Read};
use weft_replica::staged::{Shadow, ShadowRow};

use crate::key_filter::KeyFilter;
use crate::staging::Staging;
use crate::{TxnError, TxnResult};

const KEY_BYTES_MAX: usize = 8 << 10;
const ROW_BYTES_MAX: usize = 64 << 20;
/// What a transaction can hold in memory: the writes of a single batch, and the locks on rows that it has not written.
const UNSTAGED_BYTES_MAX: usize = 1 << 30;
/// What a lock takes here and at its leader, beside its row.
const LOCK_BYTES: usize = 256;

pub(crate) type Sequence = u64;

pub(crate) struct Held {
    pub mode: LockMode,
    /// The committed row, which was the latest at `at`.
    pub row: Option<Row>,
    pub at: Timestamp,
    /// The commit that wrote it is not yet known to have succeeded.
    pub is_inherited: bool,
}

impl Held {
    pub fn read(&self, storage: StorageId, key: &[u8]) -> Read {
        Read { is_inherited: self.is_inherited, ..Read::new(storage, Span::point(key), self.mode.columns(), self.at) }
    }

    pub fn is_contradicted_by(&self, later: &Held) -> bool {
        let [before, after] = [self, later].map(|held| held.row.as_ref().map(Row::as_bytes));
        Columns::changed(before, after).intersects(self.mode.columns())
    }
}

#[derive(Default)]
pub(crate) struct StorageBuffer {
    /// Made by this transaction, so that nothing of it is anywhere else.
    pub is_private: bool,
    pub locks: IndexMap<Key, Held, RandomState>,
    writes: VersionMap,
    last_write: Sequence,
    bytes: usize,
    /// Holds its earlier writes.
    pub shadow: Option<Shadow>,
    staged_keys: KeyFilter,
    /// Covers the staged keys that the filter was not told of.
    unfiltered: Option<Span>,
    /// Writes that hold no lock, with when their keys were found vacant. The next flush takes them.
    unlocked: Option<(WriteBatch, Timestamp)>,
}

#[derive(Default)]
pub(crate) struct Buffer {
    pub storages: BTreeMap<StorageId, StorageBuffer>,
    first_write: Option<Sequence>,
    /// Of the writes in memory, replaced and undone ones too.
    bytes: usize,
    pub staging: Option<Box<Staging>>,
    /// The rows that are locked and inherited. Nothing is read of their storages before they are confirmed.
    pub inherited: Vec<(StorageId, Key)>,
}

#[inline]
pub fn check_key(key: &[u8]) -> TxnResult<()> {
    check_size("key", key.len(), KEY_BYTES_MAX)
}

#[inline]
pub fn check_row(row: &[u8]) -> TxnResult<()> {
    check_size("row", row.len(), ROW_BYTES_MAX)
}

#[inline]
fn check_size(what: &str, bytes: usize, limit: usize) -> TxnResult<()> {
    if bytes > limit {
        return Err(TxnError::TooLarge(format!("{what} size {bytes} exceeds the maximum of {limit} bytes")));
    }
    Ok(())
}

impl StorageBuffer {
    /// What this transaction last wrote there before the sequence number, if anything.
    #[inline]
    pub fn written(&self, key: &[u8], before: Sequence) -> Option<Option<Row>> {
        self.writes.get(key, before - 1).map(|(_, row)| row)
    }

    #[inline]
    pub fn may_have_written(&self, key: &[u8]) -> bool {
        self.may_have_staged(key) || !self.writes.is_empty() && self.written(key, Sequence::MAX).is_some()
    }

    #[inline]
    pub fn may_have_staged(&self, key: &[u8]) -> bool {
        self.shadow.as_ref().is_some_and(|shadow| shadow.span.contains(key))
            && (self.unfiltered.as_ref().is_some_and(|span| span.contains(key)) || self.staged_keys.may_contain(key))
    }

    /// The first `limit` keys in scan order that were written before the sequence number, ascending.
    pub fn written_in(&self, span: &Span, before: Sequence, reverse: bool, limit: usize) -> WriteBatch {
        let visible = |entry| {
            let (_, row) = Entry::at(&entry, before - 1)?;
            Some(Write { storage: StorageId(0), key: entry.key, changed: Columns::ALL, row })
        };
        match reverse {
            true => self
                .writes
                .descending(span)
                .filter_map(visible)
                .take(limit)
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
                .collect(),
            false => self.writes.ascending(span).filter_map(visible).take(limit).collect(),
        }
    }

    pub fn check_lock_count(&self) -> TxnResult<()> {
        let limit = UNSTAGED_BYTES_MAX / LOCK_BYTES;
        if self.locks.len() > limit {
            return Err(TxnError::TooLarge(format!(
                "a transaction can lock at most {limit} rows of a table without writing them"
            )));
        }
        Ok(())
    }

    /// Moves the writes into `batch` as rows of the shadow, where they stand for their locks. Gives what it covers.
    fn flush_into(&mut self, of: StorageId, storage: StorageId, batch: &mut WriteBatchBuilder) -> Option<Shadow> {
        let (writes, mut encoder) = (std::mem::take(&mut self.writes), ShadowRow::default());
        let (first, last) = (writes.ascending(&Span::all()).next()?.key, writes.descending(&Span::all()).next()?.key);
        let mut part = Shadow {
            of,
            storage,
            span: Span { start: first.into(), end: key_after(last) },
            locked_since: Timestamp::MAX,
        };
        // A load in key order never asks about the keys behind it.
        let is_appended = self.shadow.as_ref().is_some_and(|shadow| shadow.span.end <= part.span.start);
        if is_appended {
            self.unfiltered = Some(self.unfiltered.as_ref().unwrap_or(&part.span).hull(&part.span));
        }
        let (unlocked, vacant_at) = self.unlocked.take().unwrap_or_default();
        let mut unlocked = unlocked.iter().peekable();
        for entry in writes.ascending(&Span::all()) {
            let locked_at = self.locks.swap_remove(entry.key).map(|held| held.at);
            let is_unlocked = unlocked.next_if(|write| compare_keys(write.key, entry.key).is_eq()).is_some();
            let locked_at = locked_at.or(is_unlocked.then_some(vacant_at));
            if !is_appended {
                self.staged_keys.insert(entry.key);
            }
            part.locked_since = part.locked_since.min(locked_at.unwrap_or(Timestamp::MAX));
            let row = Some(encoder.encode(locked_at.unwrap_or(0), &entry));
            batch.push(Write { storage, key: entry.key, changed: Columns::ALL, row });
        }
        self.shadow.get_or_insert_with(|| part.clone()).widen(&part);
        Some(part)
    }
}

impl Buffer {
    pub fn has_writes(&self) -> bool {
        self.first_write.is_some()
    }

    /// No less than the size of the commit's batch.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn write(&mut self, storage: StorageId, key: Key, row: Option<Row>, sequence: Sequence) -> TxnResult<()> {
        let row_bytes = row.as_ref().map_or(0, |row| row.as_bytes().len());
        check_key(&key)?;
        check_size("row", row_bytes, ROW_BYTES_MAX)?;
        let buffer = self.make_room(storage, key.len() + row_bytes + WriteBatch::WRITE_OVERHEAD_BYTES, sequence)?;
        buffer.writes.insert(key, sequence, row);
        buffer.writes.pack_if_appended();
        Ok(())
    }

    pub fn write_all(
        &mut self,
        storage: StorageId,
        rows: &WriteBatch,
        sequence: Sequence,
        vacant_at: Option<Timestamp>,
    ) -> TxnResult<()> {
        if rows.as_bytes().len() > ROW_BYTES_MAX {
            rows.iter().try_for_each(|write| check_row(write.row.unwrap_or_default()))?;
        }
        let buffer = self.make_room(storage, rows.as_bytes().len(), sequence)?;
        if !buffer.writes.try_insert_run(sequence, rows, 0..rows.len()) {
            rows.iter().for_each(|write| buffer.writes.insert(Key::from_slice(write.key), sequence, rows.row(&write)));
        }
        buffer.unlocked = vacant_at.map(|at| (rows.clone(), at));
        Ok(())
    }

    #[inline]
    fn make_room(&mut self, storage: StorageId, bytes: usize, sequence: Sequence) -> TxnResult<&mut StorageBuffer> {
        check_size("write batch", self.bytes + bytes, UNSTAGED_BYTES_MAX)?;
        self.first_write.get_or_insert(sequence);
        let buffer = self.storages.entry(storage).or_default();
        self.bytes += bytes;
        (buffer.bytes, buffer.last_write) = (buffer.bytes + bytes, sequence);
        Ok(buffer)
    }

    #[inline]
    pub fn inherits(&self, storage: StorageId) -> bool {
        self.inherited.iter().any(|(own, _)| *own == storage)
    }

    /// Undoes the writes from a sequence number on. Locks stay.
    pub fn undo(&mut self, from: Sequence) {
        self.first_write.take_if(|first| *first >= from);
        self.staging.iter_mut().for_each(|staging| staging.undo(from));
        for buffer in self.storages.values_mut().filter(|buffer| buffer.last_write >= from) {
            buffer.writes.truncate(from);
            buffer.last_write = from - 1;
        }
    }

    /// Takes the writes of the storages that have a shadow, and then of the largest until `kept_bytes` are left.
    pub fn take_for_flush(&mut self, kept_bytes: usize, new_id: impl Fn() -> StorageId) -> (Vec<Shadow>, WriteBatch) {
        let (mut batch, mut taken) = (WriteBatchBuilder::with_capacity(self.bytes + self.bytes / 4), Vec::new());
        // The cluster's own rows are read back without a look at any shadow.
        let candidates = self.storages.iter_mut().filter(|(storage, _)| **storage >= StorageId::FIRST_FREE);
        for (&of, buffer) in
            candidates.sorted_by_key(|(_, buffer)| (buffer.shadow.is_none(), usize::MAX - buffer.bytes))
        {
            if buffer.shadow.is_some() || buffer.unlocked.is_some() || self.bytes > kept_bytes {
                self.bytes -= std::mem::take(&mut buffer.bytes);
                taken.push((buffer.shadow.as_ref().map_or_else(&new_id, |shadow| shadow.storage), of, buffer));
            }
        }
        taken.sort_by_key(|(storage, ..)| *storage);
        let parts =
            taken.into_iter().filter_map(|(storage, of, buffer)| buffer.flush_into(of, storage, &mut batch)).collect();
        (parts, batch.finish())
    }

    /// The final writes to the storages that are `wanted`.
    pub fn batch(&self, wanted: impl Fn(StorageId) -> bool) -> WriteBatch {
        let only =
            self.storages.iter().exactly_one().ok().filter(|(storage, buffer)| buffer.is_private && wanted(**storage));
        let packed = only
            .and_then(|(storage, buffer)| buffer.writes.as_batch().filter(|batch| batch.get(0).storage == *storage));
        packed.cloned().unwrap_or_else(|| WriteBatch::with_capacity(self.bytes, self.writes(wanted)))
    }

    fn writes(&self, wanted: impl Fn(StorageId) -> bool) -> impl Iterator<Item = Write<'_>> {
        self.storages.iter().filter(move |(storage, _)| wanted(**storage)).flat_map(|(&storage, buffer)| {
            buffer.writes.ascending(&Span::all()).filter_map(move |entry| {
                let (_, row) = entry.versions().next()?;
                let changed = match buffer.locks.get(entry.key).filter(|held| held.mode != LockMode::KeyShare) {
                    Some(held) => Columns::changed(held.row.as_ref().map(Row::as_bytes), row),
                    None => Columns::ALL,
                };
                (row.is_some() || !buffer.is_private).then_some(Write { storage, key: entry.key, changed, row })
            })
        })
    }

    /// What the locks rely on, in case a failover has lost them.
    pub fn locked_reads(&self) -> impl Iterator<Item = Read> {
        self.storages
            .iter()
            .flat_map(|(&storage, buffer)| buffer.locks.iter().map(move |(key, held)| held.read(storage, key)))
    }
}
