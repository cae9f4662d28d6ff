//! Replaces a table's definition, and brings its storage in line with the new one in at most one scan.

use std::sync::Arc;

use weft_catalog::{Check, ColumnState, Index, Table, txn_error};
use weft_exec::Expression;
use weft_kv::StorageId;
use weft_table::{Compile, Derivations, TableScan, fill_index};
use weft_types::{NO_TYPMOD, SqlResult, Type, Value, sql_error};

use crate::ddl::Ddl;

/// A slot that gets a new value in every row, computed from the old row.
pub(crate) struct Fill {
    pub slot: usize,
    pub value: Expression,
}

/// Whether the rows of `old` are also right for `new`.
fn has_same_rows(old: &Index, new: &Index) -> bool {
    (old.oid, &old.placement, &old.key, &old.include) == (new.oid, &new.placement, &new.key, &new.include)
}

impl Ddl<'_> {
    pub async fn new_storage(&self) -> SqlResult<StorageId> {
        let storage = StorageId(self.store.new_id().await?.into());
        self.statement.create_storage(storage);
        Ok(storage)
    }

    pub fn retire(&self, index: &Index) -> SqlResult<()> {
        self.statement.retire_storage(index.storage, index.placement.span()).map_err(txn_error)
    }

    /// Makes `new` the definition of its table, which is locked. Builds the indexes that are new or laid out anew,
    /// retires those that are gone, and checks the rows against new NOT NULL and check constraints.
    pub async fn redefine(&mut self, mut new: Table, fills: Vec<Fill>) -> SqlResult<()> {
        let (oid, old) = (new.oid, self.table(new.oid)?);
        let Table { primary, indexes, columns, .. } = &mut new;
        for (slot, column) in columns.iter_mut().enumerate().filter(|(_, column)| column.derivation.is_some()) {
            if !indexes.iter().flat_map(Index::own_slots).any(|used| used == slot) {
                (column.state, column.derivation) = (ColumnState::Dropped, None);
            }
        }
        let primary_key = primary.key.clone();
        for index in indexes.iter_mut() {
            index.key.truncate(index.declared);
            let rest = primary_key.iter().filter(|column| index.key.iter().all(|own| own.slot != column.slot));
            index.key.extend(Vec::from_iter(rest));
        }
        let mut rebuilt = Vec::new();
        for index in std::iter::once(primary).chain(indexes) {
            index.key.iter_mut().for_each(|column| column.ty = columns[column.slot].ty);
            let kept = old.index(index.oid).filter(|old| has_same_rows(old, index) || self.empty_table == Some(oid));
            if kept.is_none() || fills.iter().any(|fill| index.covers(fill.slot)) {
                index.storage = self.new_storage().await?;
                rebuilt.push(index.oid);
            }
        }
        if rebuilt.contains(&new.primary.oid) {
            new.columns.iter_mut().for_each(|column| column.missing = None);
        }
        let is_retired = |old: &&Index| new.all_indexes().all(|kept| kept.storage != old.storage);
        old.all_indexes().filter(is_retired).try_for_each(|index| self.retire(index))?;
        self.editor.put(new);

        let new = self.table(oid)?;
        let is_filled = |slot: usize| fills.iter().any(|fill| fill.slot == slot);
        let is_known_not_null = |slot: usize| match old.columns.get(slot) {
            Some(column) => column.not_null && !is_filled(slot),
            None => new.columns[slot].missing.is_some(),
        };
        let is_known_to_hold = |check: &Check| {
            old.checks.iter().any(|old| old.oid == check.oid) && !check.slots.iter().copied().any(is_filled)
        };
        let work = RowWork {
            not_null: (0..new.columns.len())
                .filter(|&slot| new.columns[slot].not_null && !is_known_not_null(slot))
                .collect(),
            checks: new.checks.iter().filter(|check| !is_known_to_hold(check)).collect(),
            indexes: rebuilt.iter().filter_map(|&oid| new.index(oid)).collect(),
            fills,
        };
        self.scan(&old, &new, work).await
    }

    /// Checks all rows against one check constraint that the table has.
    pub async fn validate_check(&self, table: &Arc<Table>, check: &Check) -> SqlResult<()> {
        self.scan(table, table, RowWork { checks: vec![check], ..RowWork::default() }).await
    }

    async fn scan(&self, old: &Table, new: &Arc<Table>, work: RowWork<'_>) -> SqlResult<()> {
        let mut checks = Vec::new();
        for check in &work.checks {
            checks.push((&check.name, self.request().compile(new, &check.expression, (Type::Bool, NO_TYPMOD))?));
        }
        if self.empty_table == Some(new.oid)
            || (work.not_null.is_empty() && checks.is_empty() && work.indexes.is_empty())
        {
            return Ok(());
        }
        let (name, statement) = (&new.name, self.statement.step());
        let derivations = Derivations::new(new, &self.request())?;
        let mut scan = TableScan::whole(&statement, old);
        while let Some(mut rows) = scan.next().await? {
            self.reshape(old, new, &work.fills, &mut rows).await?;
            for row in &mut rows {
                derivations.fill(row, self.functions)?;
                if let Some(&slot) = work.not_null.iter().find(|&&slot| row[slot].is_null()) {
                    let column = &new.columns[slot].name;
                    let error = sql_error!(
                        NOT_NULL_VIOLATION,
                        "column \"{column}\" of relation \"{name}\" contains null values"
                    );
                    return Err(error.table(name).column(column));
                }
                for (check, condition) in &checks {
                    if condition(row, self.functions)?.as_bool() == Some(false) {
                        let message =
                            format!("check constraint \"{check}\" of relation \"{name}\" is violated by some row");
                        return Err(sql_error!(CHECK_VIOLATION, "{message}").table(name).constraint(*check));
                    }
                }
            }
            for index in &work.indexes {
                let filled = fill_index(&statement, new, index, &rows).await;
                filled.map_err(|error| error.schema(self.catalog().schema_name(new.schema)))?;
            }
        }
        Ok(())
    }

    /// Turns rows of `old` into rows of `new`.
    async fn reshape(&self, old: &Table, new: &Table, fills: &[Fill], rows: &mut [Vec<Value>]) -> SqlResult<()> {
        let dropped: Vec<_> =
            (0..old.columns.len()).filter(|&slot| new.columns[slot].state == ColumnState::Dropped).collect();
        let row_id = new.row_id_slot().filter(|&slot| slot >= old.columns.len());
        let first_id = row_id.map_or(0, |_| self.statement.gateway().row_ids(rows.len() as u64));
        for (row, id) in rows.iter_mut().zip(first_id..) {
            row.resize(new.columns.len(), Value::Null);
            let mut values = Vec::new();
            for fill in fills {
                values.push(fill.value.evaluate(row, self.statement, self.functions).await?);
            }
            fills.iter().zip(values).for_each(|(fill, value)| row[fill.slot] = value);
            dropped.iter().for_each(|&slot| row[slot] = Value::Null);
            row_id.into_iter().for_each(|slot| row[slot] = Value::Uuid(id.to_be_bytes()));
        }
        Ok(())
    }
}

/// What each existing row needs.
#[derive(Default)]
struct RowWork<'a> {
    fills: Vec<Fill>,
    not_null: Vec<usize>,
    checks: Vec<&'a Check>,
    indexes: Vec<&'a Index>,
}
