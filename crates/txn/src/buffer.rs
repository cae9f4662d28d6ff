//! A transaction's writes and row locks. Each write carries a sequence number, so that a statement sees only earlier
//! ones, and a savepoint is just a number.

use std::collections::BTreeMap;

use smallvec::SmallVec;
use weft_kv::{Columns, Entry, Key, Row, Span, StorageId, Timestamp, VersionMap, Write, WriteBatch};
use weft_replica::protocol::{LockMode, Read};

use crate::{TxnError, TxnResult};

const KEY_BYTES_MAX: usize = 8 << 10;
const ROW_BYTES_MAX: usize = 64 << 20;
const TRANSACTION_BYTES_MAX: usize = 1 << 30;

pub(crate) type Sequence = u64;

pub(crate) struct Held {
    pub mode: LockMode,
    /// The committed row, which was the latest at `at`.
    pub row: Option<Row>,
    pub at: Timestamp,
}

#[derive(Default)]
pub(crate) struct StorageBuffer {
    /// Made by this transaction, so that nothing of it is anywhere else.
    pub is_private: bool,
    pub locks: BTreeMap<Key, Held>,
    writes: VersionMap,
    last_write: Sequence,
}

#[derive(Default)]
pub(crate) struct Buffer {
    pub storages: BTreeMap<StorageId, StorageBuffer>,
    /// The size of all the writes so far, replaced ones too, after each sequence number that has any.
    sizes: SmallVec<[(Sequence, usize); 4]>,
}

pub(crate) fn check_key(key: &[u8]) -> TxnResult<()> {
    check_size("key", key.len(), KEY_BYTES_MAX)
}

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

    /// The first `limit` keys in scan order that were written before the sequence number, ascending.
    pub fn written_in(&self, span: &Span, before: Sequence, reverse: bool, limit: usize) -> WriteBatch {
        let visible = |entry| {
            let (_, row) = Entry::at(entry, before - 1)?;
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
}

impl Buffer {
    pub fn has_writes(&self) -> bool {
        !self.sizes.is_empty()
    }

    /// No less than the size of the commit's batch.
    pub fn bytes(&self) -> usize {
        self.sizes.last().map_or(0, |(_, bytes)| *bytes)
    }

    pub fn write(&mut self, storage: StorageId, key: Key, row: Option<Row>, sequence: Sequence) -> TxnResult<()> {
        let row_bytes = row.as_ref().map_or(0, |row| row.as_bytes().len());
        let total = self.bytes() + key.len() + row_bytes + WriteBatch::WRITE_OVERHEAD_BYTES;
        check_key(&key)?;
        check_size("row", row_bytes, ROW_BYTES_MAX)?;
        check_size("transaction", total, TRANSACTION_BYTES_MAX)?;
        match self.sizes.last_mut() {
            Some((last, bytes)) if *last == sequence => *bytes = total,
            _ => self.sizes.push((sequence, total)),
        }
        let buffer = self.storages.entry(storage).or_default();
        buffer.writes.insert(key, sequence, row);
        buffer.writes.pack_if_appended();
        buffer.last_write = sequence;
        Ok(())
    }

    /// Undoes the writes from a sequence number on. Locks stay.
    pub fn undo(&mut self, from: Sequence) {
        self.sizes.truncate(self.sizes.partition_point(|(sequence, _)| *sequence < from));
        for buffer in self.storages.values_mut().filter(|buffer| buffer.last_write >= from) {
            buffer.writes.truncate(from);
            buffer.last_write = from - 1;
        }
    }

    /// The final writes to the storages that are `wanted`, in the order of a batch.
    pub fn writes(&self, wanted: impl Fn(StorageId) -> bool) -> impl Iterator<Item = Write<'_>> {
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
        self.storages.iter().flat_map(|(&storage, buffer)| {
            let read = move |(key, held): (&Key, &Held)| Read {
                storage,
                span: Span::point(key),
                columns: held.mode.columns(),
                at: held.at,
                sought: None,
            };
            buffer.locks.iter().map(read)
        })
    }
}
