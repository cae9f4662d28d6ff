//! Adds many rows to an index at once: sorted, and packed in one batch.

use weft_catalog::{Index, Table, txn_error};
use weft_kv::{Columns, Key, RowBuilder, Write, WriteBatchBuilder, compare_keys};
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
    let (mut entries, mut has_unique_keys) = (Vec::<(Key, &[Value])>::with_capacity(edits.len()), false);
    for row in edits.iter().filter_map(|edit| edit.new).filter(|row| holds(index, row)) {
        let (key, is_unique) = entry_key(index, row);
        has_unique_keys |= is_unique;
        entries.push((key, row));
    }
    entries.sort_unstable_by(|left, right| compare_keys(&left.0, &right.0));
    if entries.is_empty() || entries.windows(2).any(|pair| compare_keys(&pair[0].0, &pair[1].0).is_eq()) {
        return Ok(false);
    }
    let (mut batch, mut builder) = (WriteBatchBuilder::with_capacity(BULK_BYTES), RowBuilder::default());
    for (key, row) in &entries {
        weft_txn::check_key(key).map_err(txn_error)?;
        builder.clear();
        encode_into(table, index, row, &mut builder);
        batch.push(Write { storage: index.storage, key, changed: Columns::ALL, row: Some(builder.as_bytes()) });
    }
    drop(entries);
    let (rows, is_row_id) = (batch.finish(), index.is_primary && !index.is_constraint());
    match has_unique_keys && !is_row_id {
        true => statement.try_insert_all(index.storage, &rows).await,
        false => statement.put_all(index.storage, &rows).await.map(|()| true),
    }
    .map_err(txn_error)
}
