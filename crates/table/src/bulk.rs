//! Adds many rows to an index at once: sorted, and packed in one batch.

use std::ops::Range;

use weft_catalog::{Index, Table, txn_error};
use weft_kv::{Columns, Key, RowBuilder, Write, WriteBatch, compare_keys};
use weft_txn::Statement;
use weft_types::{SqlResult, Value};

use crate::entries::{Edit, encode_into, holds};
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

/// For edits that only insert. Gives false, having done nothing, if a unique key may be taken.
pub(crate) async fn try_insert(
    statement: &Statement,
    table: &Table,
    index: &Index,
    edits: &[Edit<'_>],
) -> SqlResult<bool> {
    let (mut entries, mut has_unique_keys) = (Vec::<(Key, Range<u32>)>::with_capacity(edits.len()), false);
    // Encoded end to end before they are sorted, while their values are read in the order that they lie in memory.
    let mut encoded = RowBuilder::with_capacity(BULK_BYTES / 2);
    for row in edits.iter().filter_map(|edit| edit.new).filter(|row| holds(index, row)) {
        let ((key, is_unique), start) = (entry_key(index, row), encoded.as_bytes().len());
        weft_txn::check_key(&key).map_err(txn_error)?;
        has_unique_keys |= is_unique;
        encode_into(table, index, row, &mut encoded);
        let Ok(end) = u32::try_from(encoded.as_bytes().len()) else { return Ok(false) };
        entries.push((key, start as u32..end));
    }
    entries.sort_unstable_by(|left, right| compare_keys(&left.0, &right.0));
    if entries.is_empty() || entries.windows(2).any(|pair| compare_keys(&pair[0].0, &pair[1].0).is_eq()) {
        return Ok(false);
    }
    let overhead: usize = entries.iter().map(|(key, _)| key.len() + WriteBatch::WRITE_OVERHEAD_BYTES).sum();
    let writes = entries.iter().map(|(key, place)| {
        let row = Some(&encoded.as_bytes()[place.start as usize..place.end as usize]);
        Write { storage: index.storage, key, changed: Columns::ALL, row }
    });
    let rows = WriteBatch::with_capacity(encoded.as_bytes().len() + overhead, writes);
    drop((entries, encoded));
    let is_row_id = index.is_primary && !index.is_constraint();
    match has_unique_keys && !is_row_id {
        true => statement.try_insert_all(index.storage, &rows).await,
        false => statement.put_all(index.storage, &rows).await.map(|()| true),
    }
    .map_err(txn_error)
}
