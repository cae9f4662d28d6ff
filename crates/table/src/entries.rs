//! Keeps one index in step with changes to its table's rows. The primary index is treated like any other.

use foldhash::HashSet;
use smallvec::SmallVec;
use weft_catalog::{ColumnState, Index, IndexKind, Table, txn_error};
use weft_kv::{Key, Row, RowBuilder};
use weft_txn::{LockMode, LockWait, Statement};
use weft_types::{SqlResult, Value};

use crate::keys::entry_key;
use crate::{Decoder, bulk, inverted, key_prefix, violation};

/// A row before and after, whole and by slot. The row before is locked.
#[derive(Clone, Copy)]
pub(crate) struct Edit<'a> {
    pub old: Option<&'a [Value]>,
    pub new: Option<&'a [Value]>,
}

/// Whether the row has an entry in the index.
pub(crate) fn holds(index: &Index, row: &[Value]) -> bool {
    index.predicate.is_none_or(|slot| row[slot].as_bool() == Some(true))
}

fn encode(table: &Table, index: &Index, row: &[Value], builder: &mut RowBuilder) -> Row {
    encode_into(table, index, row, builder);
    builder.finish()
}

pub(crate) fn encode_into(table: &Table, index: &Index, row: &[Value], builder: &mut RowBuilder) {
    if index.is_primary {
        for (column, value) in table.columns.iter().zip(row) {
            if column.state == ColumnState::Derived { builder.push(None) } else { value.push_cell(builder) }
        }
    } else {
        index.stored_slots().for_each(|slot| row[slot].push_cell(builder));
    }
}

/// Applies the edits to `index`. Gives the position of an edit whose unique key is taken, if one is.
pub(crate) async fn apply(
    statement: &Statement,
    table: &Table,
    index: &Index,
    edits: &[Edit<'_>],
) -> SqlResult<Option<usize>> {
    statement.spill().await.map_err(txn_error)?;
    if !index.is_valid && index.is_unique {
        return Box::pin(apply_while_building(statement, table, index, edits)).await;
    }
    let is_bulk = edits.len() >= bulk::BULK_ROWS_MIN && edits.iter().all(|edit| edit.old.is_none());
    if is_bulk && Box::pin(bulk::try_insert(statement, table, index, edits)).await? {
        return Ok(None);
    } else if index.kind == IndexKind::Inverted {
        return inverted::apply(statement, table, index, edits).map(|()| None);
    }
    let storage = index.storage;
    let is_row_id = index.is_primary && !index.is_constraint();
    let mut builder = RowBuilder::with_capacity(128);
    let (mut released, mut claimed) = (SmallVec::<[Key; 1]>::new(), SmallVec::<[Key; 1]>::new());
    let mut claims = SmallVec::<[(usize, &[Value]); 1]>::new();
    for (position, edit) in edits.iter().enumerate() {
        let [old, new] = [edit.old, edit.new].map(|row| row.filter(|row| holds(index, row)));
        if let (Some(old), Some(new)) = (old, new)
            && !index.is_primary
            && index.stored_slots().all(|slot| old[slot].is_identical(&new[slot]))
        {
            continue;
        }
        let old = old.map(|row| entry_key(index, row));
        let new = new.map(|row| (entry_key(index, row), row));
        let keeps_key = matches!((&old, &new), (Some((old, _)), Some(((new, _), _))) if old == new);
        match old {
            Some((key, true)) if !keeps_key && !index.is_primary => released.push(key),
            Some((key, _)) if !keeps_key => statement.delete(storage, key).map_err(txn_error)?,
            _ => {}
        }
        match new {
            Some(((key, true), row)) if !keeps_key && !is_row_id => {
                claimed.push(key);
                claims.push((position, row));
            }
            Some(((key, _), row)) => {
                statement.put(storage, key, encode(table, index, row, &mut builder)).map_err(txn_error)?
            }
            None => {}
        }
    }
    if !released.is_empty() {
        // A foreign key may rely on the entry, and an insert of its value must wait to see whether it goes.
        lock(statement, index, &released).await?;
        released.into_iter().try_for_each(|key| statement.delete(storage, key)).map_err(txn_error)?;
    }
    if claimed.is_empty() {
        return Ok(None);
    }
    let holders = lock(statement, index, &claimed).await?;
    if let Some(taken) = holders.iter().position(Option::is_some).into_iter().chain(first_repeat(&claimed)).min() {
        return Ok(Some(claims[taken].0));
    }
    for (key, (_, row)) in claimed.into_iter().zip(claims) {
        statement.put(storage, key, encode(table, index, row, &mut builder)).map_err(txn_error)?;
    }
    Ok(None)
}

/// Until a unique index is whole, the entry for a row's value may be missing, or that of a duplicate.
async fn apply_while_building(
    statement: &Statement,
    table: &Table,
    index: &Index,
    edits: &[Edit<'_>],
) -> SqlResult<Option<usize>> {
    let key_slots: Vec<_> = table.primary.key.iter().map(|column| column.slot).collect();
    let (decoder, mut builder) = (Decoder::new(table, index, &key_slots), RowBuilder::with_capacity(128));
    for is_new in [false, true] {
        let rows = edits
            .iter()
            .enumerate()
            .filter_map(|(position, edit)| Some((position, if is_new { edit.new } else { edit.old }?)));
        let rows: Vec<_> = rows.filter(|(_, row)| holds(index, row)).collect();
        let keys: Vec<_> = rows.iter().map(|(_, row)| entry_key(index, row).0).collect();
        let (holders, repeat) = (lock(statement, index, &keys).await?, first_repeat(&keys));
        for (number, (((position, row), key), holder)) in rows.into_iter().zip(keys).zip(holders).enumerate() {
            let holder = holder.map(|entry| decoder.values(&entry)).transpose()?;
            let is_another =
                holder.is_some_and(|holder| key_prefix(&table.primary, &holder) != entry_key(&table.primary, row).0);
            match (is_new, is_another) {
                (true, _) if is_another || repeat == Some(number) => return Ok(Some(position)),
                (true, _) => statement.put(index.storage, key, encode(table, index, row, &mut builder)),
                (false, false) => statement.delete(index.storage, key),
                (false, true) => Ok(()),
            }
            .map_err(txn_error)?;
        }
    }
    Ok(None)
}

pub(crate) async fn lock(statement: &Statement, index: &Index, keys: &[Key]) -> SqlResult<Vec<Option<Row>>> {
    statement.lock(index.storage, keys, LockMode::Update, LockWait::Block).await.map_err(txn_error)
}

fn first_repeat(keys: &[Key]) -> Option<usize> {
    if keys.is_sorted_by(|a, b| a < b) {
        return None;
    }
    let mut seen = HashSet::with_capacity_and_hasher(keys.len(), Default::default());
    keys.iter().position(|key| !seen.insert(key))
}

/// Adds the entries of existing rows to an index that is being built, which may be the primary.
pub async fn fill_index(statement: &Statement, table: &Table, index: &Index, rows: &[Vec<Value>]) -> SqlResult<()> {
    let edits: Vec<_> = rows.iter().map(|row| Edit { old: None, new: Some(row) }).collect();
    match apply(statement, table, index, &edits).await? {
        Some(position) => Err(violation::duplicated(table, index, &rows[position])),
        None => Ok(()),
    }
}
