//! Inserts, updates and deletes rows with their index entries, and enforces the table's constraints.

use std::sync::Arc;

use smallvec::SmallVec;
use weft_catalog::{Catalog, ColumnState, Index, ReferenceAction, Table, txn_error};
use weft_functions::Context;
use weft_kv::{Key, Row, RowBuilder};
use weft_txn::{Access, LockMode, Statement};
use weft_types::{SqlResult, Value};

use crate::entries::{self, Edit};
use crate::keys::entry_key;
use crate::link::Link;
use crate::references::{PostponedChecks, References};
use crate::rules::Rules;
use crate::{Compile, Decoder, key_prefix, violation};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteKind {
    Insert,
    /// With the slots that are assigned.
    Update(Vec<usize>),
    Delete,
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
    links: Vec<Link>,
    /// For the table, and then for each that a cascade writes to.
    rules: Vec<Rules>,
    objects: Vec<(u32, Access)>,
    lock_mode: LockMode,
}

impl Writer {
    pub fn new(
        catalog: &Arc<Catalog>,
        table: &Arc<Table>,
        kind: WriteKind,
        compiler: &dyn Compile,
    ) -> SqlResult<Writer> {
        let (mut links, mut objects) = (Vec::new(), Vec::new());
        gather_links(catalog, table, &kind, &mut links, &mut objects);
        links.iter_mut().try_for_each(|link| link.compile_defaults(compiler))?;
        let written = objects.iter().filter(|(oid, access)| *oid != table.oid && matches!(access, Access::Write));
        let written = [table].into_iter().chain(written.filter_map(|&(oid, _)| catalog.table(oid)));
        let rules = written.map(|table| Rules::new(table, compiler)).collect::<SqlResult<_>>()?;
        let is_update = matches!(kind, WriteKind::Update(_));
        let assigned = if let WriteKind::Update(slots) = kind { slots } else { Vec::new() };
        let is_assigned = |slot| assigned.contains(&slot);
        let mut unique_keys = table.all_indexes().filter(|index| index.is_unique).flat_map(Index::declared_key);
        let keeps_keys = is_update && !unique_keys.any(|column| is_assigned(column.slot));
        let is_in_place = keeps_keys
            && links.is_empty()
            && table.checks.iter().all(|check| !check.slots.iter().copied().any(is_assigned))
            && !table.indexes.iter().any(|index| assigned.iter().any(|&slot| table.index_reads(index, slot)));
        let sources = (0..table.columns.len()).map(|slot| assigned.iter().position(|&target| target == slot));
        Ok(Writer {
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
        let references = References::new(&self.catalog, &self.rules, &self.links);
        Write { writer: self, statement, context, references, failed_row: None }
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
        self.rules[0].admit(&self.catalog, &mut new, context).map(|()| (old, new))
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

/// Adds the links that a write to `table` concerns and the tables that it uses, following cascades.
fn gather_links(
    catalog: &Catalog,
    table: &Arc<Table>,
    kind: &WriteKind,
    links: &mut Vec<Link>,
    objects: &mut Vec<(u32, Access)>,
) {
    let (mut writes, mut followed) = (vec![(table.clone(), kind.clone())], Vec::new());
    while let Some((table, kind)) = writes.pop() {
        use_table(objects, table.oid, Access::Write);
        let (is_insert, is_delete) = (kind == WriteKind::Insert, kind == WriteKind::Delete);
        let assigned = if let WriteKind::Update(slots) = &kind { &slots[..] } else { &[] };
        let is_assigned = |slots: &[usize]| assigned.iter().any(|slot| slots.contains(slot));
        let mut concerned = Link::from_child(catalog, &table);
        concerned.retain(|link| is_insert || is_assigned(&link.child_slots));
        for link in Link::to_parent(catalog, &table) {
            if !is_delete && !is_assigned(&link.parent_slots) {
                continue;
            }
            let action = if is_delete { link.on_delete } else { link.on_update };
            let is_cascading = !matches!(action, ReferenceAction::NoAction | ReferenceAction::Restrict);
            if is_cascading && !followed.contains(&(link.oid, is_delete)) {
                followed.push((link.oid, is_delete));
                let deletes_children = is_delete && action == ReferenceAction::Cascade;
                let kind =
                    if deletes_children { WriteKind::Delete } else { WriteKind::Update(link.child_slots.clone()) };
                writes.push((link.child.clone(), kind));
            }
            concerned.push(link);
        }
        for link in concerned {
            if links.iter().all(|known| known.oid != link.oid) {
                use_table(objects, link.parent.oid, Access::Read);
                use_table(objects, link.child.oid, Access::Read);
                links.push(link);
            }
        }
    }
}

fn use_table(objects: &mut Vec<(u32, Access)>, oid: u32, access: Access) {
    match (objects.iter_mut().find(|(used, _)| *used == oid), access) {
        (Some(used), Access::Write) => used.1 = access,
        (Some(_), Access::Read) => {}
        (None, _) => objects.push((oid, access)),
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
            self.writer.rules[0]
                .admit(&self.writer.catalog, row, self.context)
                .inspect_err(|_| self.failed_row = Some(position))?;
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

    /// Checks parents, and cascades to children.
    #[inline]
    pub async fn finish(mut self) -> SqlResult<()> {
        if self.references.is_empty() {
            Ok(())
        } else {
            Box::pin(self.references.finish(self.statement, self.context)).await
        }
    }

    /// Like [`Write::finish`], but leaves the checks to the caller if it has a place for them.
    #[inline]
    pub async fn finish_into(self, checks: Option<&mut PostponedChecks>) -> SqlResult<()> {
        match checks {
            Some(checks) => Box::pin(self.references.postpone(self.statement, self.context, checks)).await,
            None => self.finish().await,
        }
    }

    /// After an error, which row of the last batch caused it, if that is known.
    pub fn failed_row(&self) -> Option<usize> {
        self.failed_row
    }

    /// Locks the value that `row` has in a unique index, and gives the primary key of the row that holds it.
    pub async fn conflict(&mut self, index: &Index, row: &[Value]) -> SqlResult<Option<Key>> {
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
        self.writer.rules[0].admit(&self.writer.catalog, row, self.context)
    }

    async fn apply(&mut self, edits: &[Edit<'_>]) -> SqlResult<()> {
        let Writer { catalog, table, .. } = self.writer;
        apply_edits(self.statement, catalog, table, edits, &mut self.failed_row).await?;
        if !self.references.is_empty() {
            self.references.note(table, edits)?;
            Box::pin(self.references.check_early(self.statement)).await?;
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
    for index in table.all_indexes() {
        *failed_row = entries::apply(statement, table, index, edits).await?;
        if let Some(row) = failed_row.and_then(|position| edits[position].new) {
            return Err(violation::duplicate(catalog, table, index, row));
        }
    }
    Ok(())
}
