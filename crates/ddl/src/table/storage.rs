//! Replaces a table's definition, and brings its storage in line with the new one in at most one scan.

use std::sync::Arc;

use weft_catalog::{Check, Column, ColumnState, Index, IndexKind, Shards, Table, txn_error};
use weft_exec::{Expression, Request};
use weft_kv::StorageId;
use weft_table::{Compile, Derivations, IndexBuild, TableScan, check_new_entries, fill_index};
use weft_types::{NO_TYPMOD, Oid, SqlError, SqlResult, Type, Value, sql_error};

use super::index::check_key_type;
use crate::ddl::{Ddl, fail, refuse};
use crate::maintainer::as_owner;
use crate::options::shard_count;

/// A slot that gets a new value in every row, computed from the old row.
pub(crate) struct Fill {
    pub slot: usize,
    pub value: Expression,
}

/// Whether the rows of `old` are also right for `new`.
fn has_same_rows(old: &Index, new: &Index) -> bool {
    (&old.placement, &old.key, &old.include, old.is_unique, old.is_primary)
        == (&new.placement, &new.key, &new.include, new.is_unique, new.is_primary)
        && (old.is_valid || !new.is_valid)
}

/// Works out what follows from the rest of a definition: the whole keys of its indexes, and their shards.
pub(super) fn lay_out(table: &mut Table) -> SqlResult<()> {
    let partition_slots = table.partition_key().map(|key| key.slots.clone()).unwrap_or_default();
    let Table { primary, indexes, columns, options, .. } = table;
    for (slot, column) in columns.iter_mut().enumerate() {
        let is_used =
            || partition_slots.contains(&slot) || indexes.iter().flat_map(Index::own_slots).any(|used| used == slot);
        if column.derivation.is_some() && !is_used() {
            *column = Column { state: ColumnState::Dropped, ..Column::new("", Type::Bool, NO_TYPMOD) };
        }
        column.not_null |= column.not_null_constraint.as_ref().is_some_and(|constraint| constraint.is_valid);
    }
    for index in indexes.iter_mut() {
        index.key.truncate(index.declared);
        let rest = primary.key.iter().filter(|column| index.key.iter().all(|own| own.slot != column.slot));
        index.key.extend(Vec::from_iter(rest));
    }
    for index in std::iter::once(primary).chain(indexes) {
        index.key.iter_mut().for_each(|column| column.ty = columns[column.slot].ty);
        index.declared_key().iter().try_for_each(|column| check_key_type(column.ty, &index.method))?;
        let count = shard_count(&index.options).or(shard_count(options).filter(|_| index.is_primary));
        if count.is_some() && !index.placement.levels.is_empty() {
            fail!(
                INVALID_TABLE_DEFINITION,
                "what is interleaved has the shards of its parent, and cannot have its own"
            );
        }
        refuse([(
            count.is_some()
                && matches!(index.kind, IndexKind::Inverted | IndexKind::Exclusion(_) | IndexKind::Temporal { .. }),
            "parameter \"shards\" on this kind of index",
        )])?;
        if index.placement.levels.is_empty() {
            index.placement.shards = count.map(|count| Shards { count, columns: index.declared });
        }
    }
    Ok(())
}

impl Ddl<'_> {
    pub async fn new_storage(&self) -> SqlResult<StorageId> {
        let storage = StorageId(self.new_id().await?.into());
        self.statement.create_storage(storage);
        Ok(storage)
    }

    pub fn retire(&self, index: &Index) -> SqlResult<()> {
        self.statement.retire_storage(index.storage, index.placement.span()).map_err(txn_error)
    }

    /// Also frees the splits that were cut for it, unless they are a parent's.
    pub fn retire_for_good(&self, index: &Index) -> SqlResult<()> {
        if index.placement.levels.is_empty() {
            self.statement.retire_boundaries(index.placement.span()).map_err(txn_error)?;
        }
        self.retire(index)
    }

    /// Makes `new` the definition of its table, which is locked. Builds the indexes that are new or laid out anew,
    /// retires those that are gone, and checks the rows against new NOT NULL and check constraints.
    pub async fn redefine(&mut self, mut new: Table, fills: Vec<Fill>) -> SqlResult<()> {
        let (oid, old) = (new.oid, self.table(new.oid)?);
        lay_out(&mut new)?;
        let is_empty = self.empty_table == Some(oid);
        let is_stale = |index: &Index| {
            let is_filled = fills.iter().any(|fill| index.covers(fill.slot) || new.index_reads(index, fill.slot));
            is_filled || old.index(index.oid).is_none_or(|old| !has_same_rows(old, index) && !is_empty)
        };
        // An inverted index's entries end in the row's key.
        let is_rekeyed = is_stale(&new.primary);
        let rebuilt =
            new.all_indexes().filter(|index| is_stale(index) || (is_rekeyed && index.kind == IndexKind::Inverted));
        let rebuilt: Vec<Oid> = rebuilt.map(|index| index.oid).collect();
        for index in new.all_indexes_mut().filter(|index| rebuilt.contains(&index.oid)) {
            index.storage = if is_empty && index.is_primary { old.primary.storage } else { self.new_storage().await? };
        }
        if is_rekeyed {
            new.columns.iter_mut().for_each(|column| column.missing = None);
        }
        for index in old.all_indexes().filter(|old| new.all_indexes().all(|kept| kept.storage != old.storage)) {
            let is_family_kept = new.all_indexes().any(|kept| kept.placement.family == index.placement.family);
            if is_family_kept { self.retire(index) } else { self.retire_for_good(index) }?;
        }
        self.editor.put(new);

        let new = self.table(oid)?;
        let is_filled = |slot: usize| fills.iter().any(|fill| fill.slot == slot);
        let is_known_not_null =
            |slot: usize| old.columns.get(slot).is_none_or(|column| column.not_null && !is_filled(slot));
        let is_known_to_hold = |check: &Check| {
            let was_valid =
                old.checks.iter().any(|old| old.constraint.oid == check.constraint.oid && old.constraint.is_valid);
            was_valid && !check.slots.iter().copied().any(is_filled)
        };
        let is_left_to_job =
            |index: &Index| !index.is_valid && (index.builder.is_none() || old.index(index.oid).is_none());
        let work = RowWork {
            not_null: (0..new.columns.len())
                .filter(|&slot| new.columns[slot].not_null && !is_known_not_null(slot))
                .collect(),
            checks: new.checks.iter().filter(|check| check.constraint.is_valid && !is_known_to_hold(check)).collect(),
            indexes: rebuilt.iter().filter_map(|&oid| new.index(oid)).filter(|index| !is_left_to_job(index)).collect(),
            fills,
        };
        Box::pin(self.scan(&old, &new, work)).await
    }

    async fn scan(&self, old: &Table, new: &Arc<Table>, work: RowWork<'_>) -> SqlResult<()> {
        let mut checks = Vec::new();
        for check in &work.checks {
            checks.push((
                &check.constraint.name,
                self.request().compile(new, &check.expression.text, (Type::Bool, NO_TYPMOD))?,
            ));
        }
        if self.empty_table == Some(new.oid)
            || (work.not_null.is_empty() && checks.is_empty() && work.indexes.is_empty())
        {
            return Ok(());
        }
        let (name, statement) = (&new.name, self.statement.step());
        let owner = self.owner_standing(new, true);
        let derivations = Derivations::new(new, &Request::new(self.catalog(), &owner.scope, self.engine))?;
        let computes = !work.fills.is_empty() || new.columns.iter().any(|column| column.derivation.is_some());
        let is_read = |slot| {
            work.not_null.contains(&slot)
                || work.indexes.iter().any(|index| index.covers(slot) || new.index_reads(index, slot))
        };
        let (mut scan, mut spent) =
            (TableScan::sparse(&statement, old, |slot| computes || !checks.is_empty() || is_read(slot)), Vec::new());
        // Those that are checked as they grow, or that others already write to, go row by row.
        let (sorted, others): (Vec<&Index>, Vec<_>) =
            work.indexes.iter().partition(|index| index.is_valid && !index.needs_conflict_check());
        let mut builds = Vec::from_iter(sorted.into_iter().map(|index| IndexBuild::new(&statement, new, index)));
        let in_schema = |error: SqlError| error.schema(self.catalog().schema_name(new.schema));
        while let Some(mut rows) = scan.next_in(spent).await? {
            self.reshape(old, new, &work.fills, &mut rows).await?;
            let fill = async { rows.iter_mut().try_for_each(|row| derivations.fill(row, self.functions)) };
            as_owner(&owner, fill).await?;
            for row in &rows {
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
            for build in &mut builds {
                build.add(&rows).await.map_err(in_schema)?;
            }
            for index in &others {
                fill_index(&statement, new, index, &rows).await.map_err(in_schema)?;
                check_new_entries(&statement, new, index, &rows, self.functions).await?;
            }
            spent = rows;
        }
        for build in builds {
            build.finish().await.map_err(in_schema)?;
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
struct RowWork<'a> {
    fills: Vec<Fill>,
    not_null: Vec<usize>,
    checks: Vec<&'a Check>,
    indexes: Vec<&'a Index>,
}
