//! Adds many rows to an index at once: sorted, and packed in one batch.

use std::cmp::Ordering;

use weft_catalog::{Index, IndexKind, Table, txn_error};
use weft_kv::{Columns, Row, RowBuilder, StorageId, Write, WriteBatch, compare_keys, key_head};
use weft_txn::Statement;
use weft_types::{SqlResult, Value};

use crate::entries::{Edit, encode_into, holds};
use crate::inverted;
use crate::keys::entry_key;

/// Fewer rows do not repay being staged.
pub(crate) const BULK_ROWS_MIN: usize = 4_096;
const BULK_BYTES: usize = 8 << 20;

/// Measures a batch of rows to insert, which is cheaper the larger it is.
#[derive(Default)]
pub struct BatchSize(usize);

impl BatchSize {
    #[inline]
    pub fn add(&mut self, row: &[Value]) {
        self.0 += size_of::<Vec<Value>>() + size_of_val(row) + row.iter().map(Value::heap_bytes).sum::<usize>();
    }

    /// Once it is full, it starts again from nothing.
    #[inline]
    pub fn take_if_full(&mut self) -> bool {
        let is_full = self.0 >= BULK_BYTES;
        self.0 *= usize::from(!is_full);
        is_full
    }
}

/// The entries of one index, encoded end to end while their values are read in the order that they lie in memory.
#[derive(Default)]
pub(crate) struct Entries {
    bytes: Vec<u8>,
    places: Vec<Place>,
    cells: RowBuilder,
    pub has_unique_keys: bool,
}

/// Where a key lies, with its row after it.
struct Place {
    /// Of what follows the family. It decides most comparisons.
    head: u128,
    start: usize,
    key_bytes: u32,
    row_bytes: u32,
}

impl Place {
    fn key<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start..][..self.key_bytes as usize]
    }

    fn row<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start + self.key_bytes as usize..][..self.row_bytes as usize]
    }

    #[inline]
    fn compare(&self, other: &Place, bytes: &[u8]) -> Ordering {
        self.head.cmp(&other.head).then_with(|| compare_keys(self.key(bytes), other.key(bytes)))
    }
}

impl Entries {
    pub fn add(&mut self, table: &Table, index: &Index, row: &[Value]) -> SqlResult<()> {
        self.cells.clear();
        if index.kind == IndexKind::Inverted {
            return inverted::entry_keys(table, index, Some(row)).iter().try_for_each(|key| self.push(key));
        } else if !holds(index, row) {
            return Ok(());
        }
        let (key, is_unique) = entry_key(index, row);
        self.has_unique_keys |= is_unique && (index.is_constraint() || !index.is_primary);
        encode_into(table, index, row, &mut self.cells);
        self.push(&key)
    }

    #[inline]
    fn push(&mut self, key: &[u8]) -> SqlResult<()> {
        let (start, row) = (self.bytes.len(), self.cells.as_bytes());
        weft_txn::check_key(key).and(weft_txn::check_row(row)).map_err(txn_error)?;
        let head = key_head(&key[size_of::<u32>()..]);
        self.places.push(Place { head, start, key_bytes: key.len() as u32, row_bytes: row.len() as u32 });
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(row);
        Ok(())
    }

    /// Of memory.
    pub fn bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.places[..])
    }

    /// Gives them in order, in batches of about this size. If two have one key, it gives the row of one instead.
    pub fn sort(self, storage: StorageId, batch_bytes: usize) -> Result<Vec<WriteBatch>, Row> {
        let Entries { bytes, mut places, .. } = self;
        places.sort_unstable_by(|left, right| left.compare(right, &bytes));
        if let Some(pair) = places.windows(2).find(|pair| pair[0].compare(&pair[1], &bytes).is_eq()) {
            return Err(Row::from_encoded(pair[0].row(&bytes).to_vec().into()));
        }
        let total = bytes.len() + places.len() * WriteBatch::WRITE_OVERHEAD_BYTES;
        let count = total.div_ceil(batch_bytes).max(1);
        let write = |place: &Place| Write {
            storage,
            key: place.key(&bytes),
            changed: Columns::ALL,
            row: Some(place.row(&bytes)),
        };
        let batch = |part: &[Place]| {
            let own: usize = part.iter().map(|place| (place.key_bytes + place.row_bytes) as usize).sum();
            WriteBatch::with_capacity(own + part.len() * WriteBatch::WRITE_OVERHEAD_BYTES, part.iter().map(write))
        };
        Ok(places.chunks(places.len().div_ceil(count).max(1)).map(batch).collect())
    }
}

/// For edits that only insert. Gives false, having done nothing, if a unique key may be taken.
pub(crate) async fn try_insert(
    statement: &Statement,
    table: &Table,
    index: &Index,
    edits: &[Edit<'_>],
) -> SqlResult<bool> {
    let mut entries = Entries::default();
    edits.iter().filter_map(|edit| edit.new).try_for_each(|row| entries.add(table, index, row))?;
    let has_unique_keys = entries.has_unique_keys;
    let Ok(Some(rows)) = entries.sort(index.storage, usize::MAX).map(|mut only| only.pop()) else { return Ok(false) };
    match has_unique_keys {
        true => statement.try_insert_all(index.storage, &rows).await,
        false => statement.put_all(index.storage, &rows).await.map(|()| true),
    }
    .map_err(txn_error)
}
