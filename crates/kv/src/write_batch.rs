//! The writes of one commit, packed into one buffer so that sending, logging and applying them copies no row.
//!
//! Each write is its storage (`u64`), changed columns (`u64`), key length (`u16`, top bit set for a deletion), key and
//! row. After the writes come their offsets (`u32` each) and their count (`u32`), all little-endian.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::{Columns, Row, Span, StorageId};

const DELETION: u16 = 1 << 15;

/// Writes to distinct keys, sorted by storage and then key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WriteBatch(Bytes);

#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub storage: StorageId,
    pub key: &'a [u8],
    pub changed: Columns,
    /// The encoded row, or `None` for a deletion.
    pub row: Option<&'a [u8]>,
}

impl WriteBatch {
    #[inline]
    pub fn len(&self) -> usize {
        self.0.last_chunk().map_or(0, |count| u32::from_le_bytes(*count) as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = Write<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The row of one of this batch's writes, sharing its bytes.
    pub fn row(&self, write: &Write<'_>) -> Option<Row> {
        write.row.map(|row| Row::from_encoded(self.0.slice_ref(row)))
    }

    /// Whether a write inside `span` changes any of `columns`.
    pub fn changes(&self, storage: StorageId, span: &Span, columns: Columns) -> bool {
        self.starting_at(storage, &span.start)
            .take_while(|write| write.storage == storage && write.key < &span.end[..])
            .any(|write| write.changed.intersects(columns))
    }

    /// Whether there is a write inside `span`, even one that changes nothing.
    pub fn touches(&self, storage: StorageId, span: &Span) -> bool {
        self.position(storage, &span.start) < self.position(storage, &span.end)
    }

    pub fn find(&self, storage: StorageId, key: &[u8]) -> Option<Write<'_>> {
        self.starting_at(storage, key).next().filter(|write| write.storage == storage && write.key == key)
    }

    /// Whether both batches write some key.
    pub fn overlaps(&self, other: &WriteBatch) -> bool {
        let (few, many) = if self.len() < other.len() { (self, other) } else { (other, self) };
        let is_below = |low: &WriteBatch, high: &WriteBatch| {
            let (last, first) = (low.get(low.len() - 1), high.get(0));
            (last.storage, last.key) < (first.storage, first.key)
        };
        let is_apart = few.len() > 16 && (is_below(few, many) || is_below(many, few));
        !is_apart && few.iter().any(|write| many.find(write.storage, write.key).is_some())
    }

    /// The writes inside `span`.
    pub fn clip(&self, span: &Span) -> WriteBatch {
        let inside = || {
            self.storages().map(|(storage, _)| self.position(storage, &span.start)..self.position(storage, &span.end))
        };
        if inside().map(|writes| writes.len()).sum::<usize>() == self.len() {
            return self.clone();
        }
        inside().flatten().map(|index| self.get(index)).collect()
    }

    /// The stretch of each storage's writes.
    pub fn storages(&self) -> impl Iterator<Item = (StorageId, Range<usize>)> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let storage = (start < self.len()).then(|| self.get(start).storage)?;
            let end = self.position(StorageId(storage.0 + 1), &[]);
            Some((storage, std::mem::replace(&mut start, end)..end))
        })
    }

    /// The index of the first write that is not below the storage and key.
    pub fn position(&self, storage: StorageId, key: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = (low + high) / 2;
            let write = self.get(middle);
            if write.storage.cmp(&storage).then_with(|| crate::compare_keys(write.key, key)).is_lt() {
                low = middle + 1
            } else {
                high = middle
            }
        }
        low
    }

    fn starting_at(&self, storage: StorageId, key: &[u8]) -> impl Iterator<Item = Write<'_>> + use<'_> {
        (self.position(storage, key)..self.len()).map(|index| self.get(index))
    }

    #[inline]
    pub fn get(&self, index: usize) -> Write<'_> {
        let mut record = &self.0[self.extent(index)];
        let (storage, changed) = (StorageId(record.get_u64_le()), Columns(record.get_u64_le()));
        let header = record.get_u16_le();
        let (key, row) = record.split_at(usize::from(header & !DELETION));
        Write { storage, key, changed, row: (header & DELETION == 0).then_some(row) }
    }

    #[inline]
    fn extent(&self, index: usize) -> Range<usize> {
        let count = self.len();
        let table = self.0.len() - 4 * (count + 1);
        let offset = |index: usize| (&self.0[table + 4 * index..]).get_u32_le() as usize;
        offset(index)..if index + 1 < count { offset(index + 1) } else { table }
    }
}

impl<'a> FromIterator<Write<'a>> for WriteBatch {
    fn from_iter<I: IntoIterator<Item = Write<'a>>>(writes: I) -> WriteBatch {
        WriteBatch::with_capacity(512, writes)
    }
}

impl WriteBatch {
    /// What a write takes beyond its key and row.
    pub const WRITE_OVERHEAD_BYTES: usize = 22;

    /// Takes bytes that [`WriteBatch::as_bytes`] gave.
    pub fn from_encoded(bytes: Bytes) -> WriteBatch {
        WriteBatch(bytes)
    }

    pub fn with_capacity<'a>(bytes: usize, writes: impl IntoIterator<Item = Write<'a>>) -> WriteBatch {
        let mut builder = WriteBatchBuilder::with_capacity(bytes);
        writes.into_iter().for_each(|write| builder.push(write));
        builder.finish()
    }
}

/// Takes writes in the order of a batch.
#[derive(Default)]
pub struct WriteBatchBuilder {
    bytes: Vec<u8>,
    offsets: Vec<u32>,
}

impl WriteBatchBuilder {
    pub fn with_capacity(bytes: usize) -> WriteBatchBuilder {
        WriteBatchBuilder { bytes: Vec::with_capacity(bytes + size_of::<u32>()), offsets: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, write: Write<'_>) {
        let out = &mut self.bytes;
        self.offsets.push(out.len() as u32);
        out.put_u64_le(write.storage.0);
        out.put_u64_le(write.changed.0);
        out.put_u16_le(write.key.len() as u16 | if write.row.is_some() { 0 } else { DELETION });
        out.put_slice(write.key);
        out.put_slice(write.row.unwrap_or_default());
    }

    pub fn finish(self) -> WriteBatch {
        let WriteBatchBuilder { mut bytes, offsets } = self;
        if offsets.is_empty() {
            return WriteBatch::default();
        }
        offsets.iter().chain([&(offsets.len() as u32)]).for_each(|word| bytes.put_u32_le(*word));
        WriteBatch(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_finds_and_clips_its_writes() {
        let write = |storage, key, changed, row| Write { storage: StorageId(storage), key, changed, row };
        let batch: WriteBatch = [
            write(1, &b"b"[..], Columns(0b10), Some(&b"\x02x"[..])),
            write(1, b"d", Columns::ALL, None),
            write(2, b"a", Columns::ALL, Some(b"")),
        ]
        .into_iter()
        .collect();
        assert!(batch.changes(StorageId(1), &Span::point(b"b"), Columns::of([1])));
        assert!(!batch.changes(StorageId(1), &Span::new(b"a", b"d"), Columns::of([0])));
        assert!(!batch.changes(StorageId(2), &Span::new(b"b", b"z"), Columns::ALL));
        let clipped = batch.clip(&Span::new(b"c", b"z"));
        assert_eq!(clipped.iter().map(|write| (write.key, write.row)).collect::<Vec<_>>(), [(&b"d"[..], None)]);
        assert!(batch.clip(&Span::new(b"x", b"z")).is_empty());
    }
}
