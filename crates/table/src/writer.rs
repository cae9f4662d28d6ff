//! Inserts, updates and deletes rows with their index entries, and enforces the table's constraints.

use std::sync::Arc;

use smallvec::SmallVec;
use weft_catalog::{Catalog, ColumnState, Index, Privileges, Table, txn_error};
use weft_functions::Context;
use weft_kv::{Key, Row, RowBuilder};
use weft_txn::{Access, LockMode, Statement};
use weft_types::{SqlError, SqlResult, Value};

use crate::entries::{self, Edit};
use crate::exclusion::{Exclusion, written_key};
use crate::keys::entry_key;
use crate::link::Link;
use crate::reach::Reach;
use crate::references::{PostponedChecks, References};
use crate::rules::Rules;
use crate::{Decoder, Writing, key_prefix, violation};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteKind {
    Insert,
    /// With the slots that are assigned.
    Update(Vec<usize>),
    Delete,
}

impl WriteKind {
    pub(crate) fn with_generated(self, table: &Table) -> WriteKind {
        let WriteKind::Update(mut slots) = self else { return self };
        for (slot, column) in table.visible_columns() {
            let reads_assigned =
                column.generated.as_ref().is_some_and(|own| own.from.slots.iter().any(|read| slots.contains(read)));
            slots.extend((reads_assigned && !slots.contains(&slot)).then_some(slot));
        }
        WriteKind::Update(slots)
    }
}

/// A locked row and its new values, in the order of the assigned slots.
pub struct Change {
    pub key: Key,
    pub old: Row,
    pub values: Vec<Value>,
}

/// What can be worked out once for a kind of write to a table.
pub struct Writer {
    catalog: Arc<Catalog>,
    table: Arc<Table>,
    decoder: Decoder,
    assigned: Vec<usize>,
    /// For an update that concerns no key, index or constraint but NOT NULL: by slot, which new value it takes.
    in_place: Option<Vec<Option<usize>>>,
    /// All that the write can come to enforce, through cascades too.
    links: Vec<Arc<Link>>,
    /// For the table, and then for each that a cascade writes to.
    rules: Vec<Rules>,
    objects: Vec<(u32, Access)>,
    lock_mode: LockMode,
    /// Whether an error must not show the values of rows, because the role may not read them all.
    hides_values: bool,
}

impl Writer {
    pub fn new(
        catalog: &Arc<Catalog>,
        table: &Arc<Table>,
        kind: WriteKind,
        compiler: &dyn Writing,
    ) -> SqlResult<Writer> {
        let kind = kind.with_generated(table);
        let Reach { links, objects, rules } = Reach::new(catalog, table, &kind, compiler)?;
        let is_update = matches!(kind, WriteKind::Update(_));
        let assigned = if let WriteKind::Update(slots) = kind { slots } else { Vec::new() };
        let is_assigned = |slot| assigned.contains(&slot);
        let mut unique_keys = table.all_indexes().filter(|index| index.is_unique).flat_map(Index::declared_key);
        let keeps_keys = is_update && !unique_keys.any(|column| is_assigned(column.slot));
        let is_in_place = keeps_keys
            && links.is_empty()
            && table.bound.is_none()
            && assigned.iter().all(|&slot| table.columns[slot].generated.is_none())
            && table
                .checks
                .iter()
                .all(|check| check.constraint.is_valid && !check.slots.iter().copied().any(is_assigned))
            && table.columns.iter().all(|column| column.not_null == column.refuses_null())
            && !table.indexes.iter().any(|index| assigned.iter().any(|&slot| table.index_reads(index, slot)));
        let sources = (0..table.columns.len()).map(|slot| assigned.iter().position(|&target| target == slot));
        let role = compiler.role();
        let may_read = |table: &Arc<Table>| {
            let mut holders = catalog.ancestors(table).into_iter();
            !holders.clone().any(|holder| catalog.applies_policies(role, &holder))
                && holders.any(|holder| catalog.require(role, holder.oid, Privileges::SELECT).is_ok())
        };
        Ok(Writer {
            hides_values: !rules.iter().all(|rules| may_read(&rules.table)),
            rules,
            catalog: catalog.clone(),
            table: table.clone(),
            decoder: Decoder::whole(table),
            in_place: is_in_place.then(|| sources.collect()),
            assigned,
            links,
            objects,
            lock_mode: if keeps_keys { LockMode::NoKeyUpdate } else { LockMode::Update },
        })
    }

    /// The slots that an update was made for, then the generated ones that change with them.
    pub fn assigned(&self) -> &[usize] {
        &self.assigned
    }

    /// Completes an update's values with those of the generated slots in [`Writer::assigned`].
    #[inline]
    pub fn generate(&self, old: &Row, values: &mut Vec<Value>, context: &Context) -> SqlResult<()> {
        if self.in_place.is_some() || self.assigned.iter().all(|&slot| self.table.columns[slot].generated.is_none()) {
            return Ok(());
        }
        let mut row = self.decoder.values(old)?;
        self.assigned.iter().zip(values.drain(..)).for_each(|(&slot, value)| row[slot] = value);
        self.complete(&mut row, context)?;
        values.extend(self.assigned.iter().map(|&slot| row[slot].clone()));
        Ok(())
    }

    /// Computes the generated columns of a whole row.
    pub fn complete(&self, row: &mut [Value], context: &Context) -> SqlResult<()> {
        self.rules[0].generate(row, context)
    }

    /// Whether a whole row is within the table's partition bound.
    pub fn fits(&self, row: &mut [Value], context: &Context) -> SqlResult<bool> {
        self.rules[0].fits(row, context)
    }

    /// Whether it is an update that concerns nothing but its own row.
    pub fn is_in_place(&self) -> bool {
        self.in_place.is_some()
    }

    /// The tables that the write may touch, for [`Statement::use_objects`].
    pub fn objects(&self) -> &[(u32, Access)] {
        &self.objects
    }

    /// The mode that rows must be locked in before they are updated or deleted.
    #[inline]
    pub fn lock_mode(&self) -> LockMode {
        self.lock_mode
    }

    #[inline]
    pub fn begin<'a>(&'a self, statement: &'a Statement, context: &'a Context) -> Write<'a> {
        let references = References::new(&self.catalog, &self.rules, &self.links, context);
        Write { writer: self, statement, context, references, failed_row: None }
    }

    #[cold]
    fn censor(&self, mut error: SqlError) -> SqlError {
        if self.hides_values && error.table.is_some() {
            error.detail = None;
        }
        error
    }

    fn admit(&self, row: &mut [Value], context: &Context) -> SqlResult<()> {
        self.rules[0].admit(&self.catalog, row, context).map_err(|error| self.censor(error))
    }

    fn whole_row(&self, row: &Row, context: &Context) -> SqlResult<Vec<Value>> {
        let mut values = self.decoder.values(row)?;
        self.rules[0].derivations.fill(&mut values, context).map(|()| values)
    }

    /// The row before and after the change, which is checked.
    fn updated(&self, change: &Change, context: &Context) -> SqlResult<(Vec<Value>, Vec<Value>)> {
        let old = self.whole_row(&change.old, context)?;
        let mut new = old.clone();
        self.assigned.iter().zip(&change.values).for_each(|(&slot, value)| new[slot] = value.clone());
        self.admit(&mut new, context).map(|()| (old, new))
    }

    /// Copies the cells that stay, without decoding them.
    fn update_in_place(
        &self,
        statement: &Statement,
        context: &Context,
        sources: &[Option<usize>],
        changes: &[Change],
    ) -> SqlResult<()> {
        let mut builder = RowBuilder::with_capacity(changes.first().map_or(0, |first| first.old.as_bytes().len() + 32));
        for change in changes {
            let mut cells = change.old.cells();
            for (column, source) in self.table.columns.iter().zip(sources) {
                let cell = cells.next().unwrap_or(column.missing.as_deref());
                match source.map(|source| &change.values[source]) {
                    Some(Value::Null) if column.not_null => {
                        // The whole row's check words the error.
                        return self.updated(change, context).map(drop);
                    }
                    Some(value) => value.push_cell(&mut builder),
                    None => builder.push(cell.filter(|_| column.state != ColumnState::Dropped)),
                }
            }
            statement.put(self.table.primary.storage, change.key.clone(), builder.finish()).map_err(txn_error)?;
        }
        Ok(())
    }
}

/// One statement's write. It takes any number of batches, and is not complete before [`Write::finish`].
pub struct Write<'a> {
    writer: &'a Writer,
    statement: &'a Statement,
    context: &'a Context,
    references: References<'a>,
    failed_row: Option<usize>,
}

impl Write<'_> {
    /// Each row has a value of its column's type in every slot. That of a hidden key is filled in here.
    pub async fn insert(&mut self, rows: &mut [Vec<Value>]) -> SqlResult<()> {
        if let Some(slot) = self.writer.table.row_id_slot() {
            let first = self.statement.gateway().row_ids(rows.len() as u64);
            rows.iter_mut().zip(first..).for_each(|(row, id)| row[slot] = Value::Uuid(id.to_be_bytes()));
        }
        for (position, row) in rows.iter_mut().enumerate() {
            self.writer.admit(row, self.context).inspect_err(|_| self.failed_row = Some(position))?;
        }
        let edits: SmallVec<[_; 1]> = rows.iter().map(|row| Edit { old: None, new: Some(row) }).collect();

        self.apply(&edits).await
    }

    /// Each row was locked in [`Writer::lock_mode`], and comes once in the statement.
    pub async fn update(&mut self, changes: &[Change]) -> SqlResult<()> {
        if let Some(sources) = &self.writer.in_place {
            return self.writer.update_in_place(self.statement, self.context, sources, changes);
        }
        let rows =
            changes.iter().map(|change| self.writer.updated(change, self.context)).collect::<SqlResult<Vec<_>>>()?;
        let edits: Vec<_> = rows.iter().map(|(old, new)| Edit { old: Some(old), new: Some(new) }).collect();

        Box::pin(self.apply(&edits)).await
    }

    /// Each row was locked in [`Writer::lock_mode`], and comes once in the statement.
    pub async fn delete(&mut self, rows: &[(Key, Row)]) -> SqlResult<()> {
        let table = &self.writer.table;
        if table.indexes.is_empty() && self.references.is_empty() {
            let delete = |(key, _): &(Key, Row)| self.statement.delete(table.primary.storage, key.clone());
            return rows.iter().try_for_each(delete).map_err(txn_error);
        }
        let rows =
            rows.iter().map(|(_, row)| self.writer.whole_row(row, self.context)).collect::<SqlResult<Vec<_>>>()?;
        let edits: Vec<_> = rows.iter().map(|old| Edit { old: Some(old), new: None }).collect();
        Box::pin(self.apply(&edits)).await
    }

    /// Removes a row that an update takes to another partition. The rows that refer to it see the update.
    pub async fn move_away(&mut self, change: &Change) -> SqlResult<()> {
        let Writer { catalog, table, assigned, .. } = self.writer;
        let old = self.writer.whole_row(&change.old, self.context)?;
        let mut new = old.clone();
        assigned.iter().zip(&change.values).for_each(|(&slot, value)| new[slot] = value.clone());
        entries::lock(self.statement, &table.primary, std::slice::from_ref(&change.key)).await?;
        apply_edits(self.statement, catalog, table, &[Edit { old: Some(&old), new: None }], &mut None).await?;
        self.references.note_move(table, &old, &new, self.context)
    }

    /// Checks parents, and cascades to children.
    #[inline]
    pub async fn finish(self) -> SqlResult<()> {
        if self.references.is_empty() {
            Ok(())
        } else {
            Box::pin(self.references.finish(self.statement, self.context))
                .await
                .map_err(|error| self.writer.censor(error))
        }
    }

    /// Like [`Write::finish`], but leaves the checks to the caller if it has a place for them.
    #[inline]
    pub async fn finish_into(self, checks: Option<&mut PostponedChecks>) -> SqlResult<()> {
        match checks {
            Some(checks) => Box::pin(self.references.postpone(self.statement, self.context, checks))
                .await
                .map_err(|error| self.writer.censor(error)),
            None => self.finish().await,
        }
    }

    /// After an error, which row of the last batch caused it, if that is known.
    pub fn failed_row(&self) -> Option<usize> {
        self.failed_row
    }

    /// Locks the value that `row` has in a unique index, and gives the primary key of the row that holds it.
    pub async fn conflict(&mut self, index: &Index, row: &[Value]) -> SqlResult<Option<Key>> {
        if index.needs_conflict_check() {
            let Some(key) = written_key(index, &Edit { old: None, new: Some(row) }) else { return Ok(None) };
            return Box::pin(Exclusion::new(&self.writer.table, index)?.holder(self.statement, &key, self.context))
                .await;
        }
        let ((key, true), true) = (entry_key(index, row), entries::holds(index, row)) else { return Ok(None) };
        let Some(holder) = entries::lock(self.statement, index, &[key]).await?.remove(0) else { return Ok(None) };
        let table = &self.writer.table;
        let key_slots: Vec<_> = table.primary.key.iter().map(|column| column.slot).collect();
        Ok(Some(key_prefix(&table.primary, &Decoder::new(table, index, &key_slots).values(&holder)?)))
    }

    /// Enforces NOT NULL and CHECK on a row that ON CONFLICT may keep from being inserted.
    pub fn validate(&mut self, row: &mut [Value]) -> SqlResult<()> {
        if let Some(slot) = self.writer.table.row_id_slot() {
            row[slot] = Value::Uuid([0; 16]);
        }
        self.writer.admit(row, self.context)
    }

    async fn apply(&mut self, edits: &[Edit<'_>]) -> SqlResult<()> {
        let Writer { catalog, table, .. } = self.writer;
        apply_edits(self.statement, catalog, table, edits, &mut self.failed_row)
            .await
            .map_err(|error| self.writer.censor(error))?;
        if !self.references.is_empty() {
            self.references.note(table, edits, self.context)?;
            Box::pin(self.references.check_early(self.statement, self.context)).await?;
        }
        Ok(())
    }
}

pub(crate) async fn apply_edits(
    statement: &Statement,
    catalog: &Catalog,
    table: &Table,
    edits: &[Edit<'_>],
    failed_row: &mut Option<usize>,
) -> SqlResult<()> {
    for index in table.all_indexes().filter(|index| index.is_maintained()) {
        *failed_row = entries::apply(statement, table, index, edits).await?;
        if let Some(row) = failed_row.and_then(|position| edits[position].new) {
            return Err(violation::duplicate(catalog, table, index, row));
        }
    }
    Ok(())
}
