//! A transaction's writes and row locks. Each write carries a sequence number, so that a statement sees only earlier
//! ones, and a savepoint is just a number.

use std::collections::BTreeMap;
use std::ops::Bound;

use smallvec::SmallVec;
use weft_kv::{Columns, Key, Row, Span, StorageId, Timestamp, Write};
use weft_replica::protocol::{LockMode, Read};

use crate::{TxnError, TxnResult};

const KEY_BYTES_MAX: usize = 8 << 10;
const ROW_BYTES_MAX: usize = 64 << 20;
const TRANSACTION_BYTES_MAX: usize = 1 << 30;
/// What a write takes in a commit beyond its key and row.
const WRITE_OVERHEAD_BYTES: usize = 24;

pub(crate) type Sequence = u64;

/// Oldest first; `None` is a deletion.
type Versions = SmallVec<[(Sequence, Option<Row>); 1]>;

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
    writes: BTreeMap<Key, Versions>,
    last_write: Sequence,
}

#[derive(Default)]
pub(crate) struct Buffer {
    pub storages: BTreeMap<StorageId, StorageBuffer>,
    bytes: usize,
}

fn size(key: &[u8], row: Option<&Row>) -> usize {
    key.len() + row.map_or(0, |row| row.as_bytes().len()) + WRITE_OVERHEAD_BYTES
}

/// Gives the size of what it dropped.
fn drop_from(versions: &mut Versions, from: Sequence, key_bytes: usize) -> usize {
    let dropped = versions.drain(versions.partition_point(|(sequence, _)| *sequence < from)..);
    dropped.map(|(_, row)| key_bytes + row.map_or(0, |row| row.as_bytes().len())).sum()
}

fn visible(versions: &Versions, before: Sequence) -> Option<&Option<Row>> {
    versions.iter().rfind(|(sequence, _)| *sequence < before).map(|(_, row)| row)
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
    pub fn written(&self, key: &[u8], before: Sequence) -> Option<&Option<Row>> {
        visible(self.writes.get(key)?, before)
    }

    pub fn written_in(
        &self,
        span: &Span,
        before: Sequence,
    ) -> impl DoubleEndedIterator<Item = (&Key, &Option<Row>)> + use<'_> {
        let bounds = (Bound::Included(&span.start[..]), Bound::Excluded(&span.end[..]));
        self.writes.range::<[u8], _>(bounds).filter_map(move |(key, versions)| Some((key, visible(versions, before)?)))
    }
}

impl Buffer {
    pub fn has_writes(&self) -> bool {
        self.bytes > 0
    }

    pub fn write(&mut self, storage: StorageId, key: Key, row: Option<Row>, sequence: Sequence) -> TxnResult<()> {
        let bytes = size(&key, row.as_ref());
        check_key(&key)?;
        check_size("row", row.as_ref().map_or(0, |row| row.as_bytes().len()), ROW_BYTES_MAX)?;
        check_size("transaction", self.bytes + bytes, TRANSACTION_BYTES_MAX)?;
        let buffer = self.storages.entry(storage).or_default();
        let key_bytes = size(&key, None);
        let versions = buffer.writes.entry(key).or_default();
        self.bytes -= drop_from(versions, sequence, key_bytes);
        versions.push((sequence, row));
        buffer.last_write = sequence;
        self.bytes += bytes;
        Ok(())
    }

    /// Undoes the writes from a sequence number on. Locks stay.
    pub fn undo(&mut self, from: Sequence) {
        for buffer in self.storages.values_mut().filter(|buffer| buffer.last_write >= from) {
            buffer.writes.retain(|key, versions| {
                self.bytes -= drop_from(versions, from, size(key, None));
                !versions.is_empty()
            });
            buffer.last_write = from.saturating_sub(1);
        }
    }

    /// The final writes, in the order of a batch.
    pub fn writes(&self) -> impl Iterator<Item = Write<'_>> {
        self.storages.iter().flat_map(|(&storage, buffer)| {
            buffer.writes.iter().filter_map(move |(key, versions)| {
                let row = versions.last()?.1.as_ref();
                let changed = match buffer.locks.get(key).filter(|held| held.mode != LockMode::KeyShare) {
                    Some(held) => Columns::changed(held.row.as_ref(), row),
                    None => Columns::ALL,
                };
                let write = Write { storage, key, changed, row: row.map(Row::as_bytes) };
                (row.is_some() || !buffer.is_private).then_some(write)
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
            };
            buffer.locks.iter().map(read)
        })
    }
}
