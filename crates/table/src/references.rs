//! Enforces links: a written child needs its parent, and a parent key that goes takes its action on the children.
//!
//! A child's writer holds a key-share lock on the parent row, and the parent's remover an update lock. So once the
//! remover has its lock, every other child is committed, and a read of the present finds them all.

use std::sync::Arc;

use weft_catalog::{Catalog, ReferenceAction, Table, txn_error};
use weft_functions::Context;
use weft_kv::Key;
use weft_txn::{LockMode, LockWait, Statement};
use weft_types::{Oid, SqlError, SqlResult, Value};

use crate::entries::{self, Edit};
use crate::link::Link;
use crate::rules::Rules;
use crate::writer::apply_edits;
use crate::{Decoder, TableScan, violation};

/// Past so many, the parents in another table are checked before the statement ends.
const NEEDED_PARENTS_MAX: usize = 4096;
const CASCADE_BATCH_ROWS: usize = 1024;

/// A parent key that was deleted or changed.
struct Removal {
    old: Vec<Value>,
    new: Option<Vec<Value>>,
}

#[derive(Default)]
struct Pending {
    needed: Vec<(Key, Vec<Value>)>,
    /// Those whose children are to be deleted or changed.
    cascading: Vec<Removal>,
    /// Those that must have no children, each with whether its action is `RESTRICT`.
    forbidden: Vec<(Vec<Value>, bool)>,
}

/// The work that a statement's writes leave for its end.
pub(crate) struct References<'a> {
    catalog: &'a Catalog,
    rules: &'a [Rules],
    links: Vec<(&'a Link, Pending)>,
}

/// The checks of a statement with several writes, where a later one may add the parent or remove the children.
#[derive(Default)]
pub struct PostponedChecks(Vec<(Arc<Table>, Oid, Pending)>);

impl PostponedChecks {
    pub async fn run(self, statement: &Statement, catalog: &Catalog) -> SqlResult<()> {
        for (child, oid, mut pending) in self.0 {
            if let Some(link) = find_link(catalog, &child, oid) {
                pending.check(catalog, &link, statement).await?;
            }
        }
        Ok(())
    }
}

fn find_link(catalog: &Catalog, child: &Arc<Table>, oid: Oid) -> Option<Link> {
    Link::from_child(catalog, child).into_iter().find(|link| link.oid == oid)
}

fn pick(row: &[Value], slots: &[usize]) -> Vec<Value> {
    slots.iter().map(|&slot| row[slot].clone()).collect()
}

impl<'a> References<'a> {
    #[inline]
    pub fn new(catalog: &'a Catalog, rules: &'a [Rules], links: &'a [Link]) -> References<'a> {
        References { catalog, rules, links: links.iter().map(|link| (link, Pending::default())).collect() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    pub fn note(&mut self, table: &Table, edits: &[Edit]) -> SqlResult<()> {
        for (link, pending) in &mut self.links {
            if link.child.oid == table.oid {
                edits.iter().try_for_each(|edit| pending.note_child(self.catalog, link, edit))?;
            }
            if link.parent.oid == table.oid {
                edits.iter().for_each(|edit| pending.note_parent(link, edit));
            }
        }
        Ok(())
    }

    /// Keeps the memory of a long load small.
    pub async fn check_early(&mut self, statement: &Statement) -> SqlResult<()> {
        for (link, pending) in &mut self.links {
            if pending.needed.len() > NEEDED_PARENTS_MAX && link.child.oid != link.parent.oid {
                pending.check_parents(self.catalog, link, statement).await?;
            }
        }
        Ok(())
    }

    pub async fn finish(&mut self, statement: &Statement, context: &Context) -> SqlResult<()> {
        self.cascade_all(statement, context).await?;
        for (link, pending) in &mut self.links {
            pending.check(self.catalog, link, statement).await?;
        }
        Ok(())
    }

    pub async fn postpone(
        mut self,
        statement: &Statement,
        context: &Context,
        checks: &mut PostponedChecks,
    ) -> SqlResult<()> {
        self.cascade_all(statement, context).await?;
        checks.0.extend(self.links.into_iter().map(|(link, pending)| (link.child.clone(), link.oid, pending)));
        Ok(())
    }

    async fn cascade_all(&mut self, statement: &Statement, context: &Context) -> SqlResult<()> {
        while let Some((link, pending)) = self.links.iter_mut().find(|(_, pending)| !pending.cascading.is_empty()) {
            let (link, removals) = (*link, std::mem::take(&mut pending.cascading));
            self.cascade(statement, context, link, &removals).await?;
        }
        Ok(())
    }

    async fn cascade(
        &mut self,
        statement: &Statement,
        context: &Context,
        link: &Link,
        removals: &[Removal],
    ) -> SqlResult<()> {
        let present = statement.checks().await.map_err(txn_error)?;
        let wanted: Vec<_> = removals.iter().map(|removal| &removal.old[..]).collect();
        let children = link.find_children(&present, &wanted, false).await?;
        let (table, decoder) = (&*link.child, Decoder::whole(&link.child));
        let rules = self.rules.iter().find(|rules| rules.table.oid == table.oid);
        let rules = rules.ok_or_else(|| SqlError::internal("a cascade reached a table that was not planned"))?;
        for batch in children.chunks(CASCADE_BATCH_ROWS) {
            let keys: Vec<_> = batch.iter().map(|(_, key)| key.clone()).collect();
            let mut rows = Vec::with_capacity(batch.len());
            for ((position, _), row) in batch.iter().zip(entries::lock(statement, &table.primary, &keys).await?) {
                let (removal, old) = (&removals[*position], row.map(|row| decoder.values(&row)).transpose()?);
                // The row may have gone, or moved to another parent, while its lock was awaited.
                if let Some(mut old) = old.filter(|old| pick(old, &link.child_slots) == removal.old) {
                    rules.derivations.fill(&mut old, context)?;
                    let mut new = cascaded(link, removal, &old, context)?;
                    new.iter_mut().try_for_each(|new| rules.admit(self.catalog, new, context))?;
                    rows.push((new, old));
                }
            }
            let edits: Vec<_> = rows.iter().map(|(new, old)| Edit { old: Some(old), new: new.as_deref() }).collect();
            apply_edits(statement, self.catalog, table, &edits, &mut None).await?;
            self.note(table, &edits)?;
        }
        Ok(())
    }
}

/// What becomes of a child row when its parent's key goes. `None` if it is deleted.
fn cascaded(link: &Link, removal: &Removal, old: &[Value], context: &Context) -> SqlResult<Option<Vec<Value>>> {
    let (action, slots) = match &removal.new {
        None if link.on_delete == ReferenceAction::Cascade => return Ok(None),
        None => (link.on_delete, &link.set_on_delete),
        Some(_) => (link.on_update, &link.child_slots),
    };
    let mut new = old.to_vec();
    for (position, &slot) in slots.iter().enumerate() {
        let (column, default) = (&link.child.columns[slot], link.defaults.iter().find(|(own, _)| *own == slot));
        new[slot] = match (action, &removal.new, default) {
            // Linked columns differ at most in their width.
            (ReferenceAction::Cascade, Some(values), _) => match values[position].as_i64() {
                Some(integer) => Value::parse(column.ty, &integer.to_string(), &context.style)?,
                None => values[position].clone().coerce(column.ty, column.typmod, false)?,
            },
            (ReferenceAction::SetDefault, _, Some((_, default))) => default(old, context)?,
            _ => Value::Null,
        };
    }
    Ok(Some(new))
}

impl Pending {
    fn note_child(&mut self, catalog: &Catalog, link: &Link, edit: &Edit) -> SqlResult<()> {
        let (Some(new), slots) = (edit.new, &link.child_slots) else { return Ok(()) };
        let is_unchanged = edit.old.is_some_and(|old| slots.iter().all(|&slot| old[slot] == new[slot]));
        let is_repeat = self.needed.last().is_some_and(|(_, last)| slots.iter().map(|&slot| &new[slot]).eq(last));
        match slots.iter().filter(|&&slot| new[slot].is_null()).count() {
            0 if !is_unchanged && !is_repeat => {
                let values = pick(new, slots);
                self.needed.push((link.parent_key(&values), values));
            }
            nulls if link.is_full_match && (1..slots.len()).contains(&nulls) => {
                return Err(violation::partly_null(catalog, link));
            }
            _ => {}
        }
        Ok(())
    }

    fn note_parent(&mut self, link: &Link, edit: &Edit) {
        let Some(old) = edit.old.map(|row| pick(row, &link.parent_slots)) else { return };
        let new = edit.new.map(|row| pick(row, &link.parent_slots));
        if old.iter().any(Value::is_null) || new.as_ref() == Some(&old) {
            return;
        }
        match if new.is_some() { link.on_update } else { link.on_delete } {
            ReferenceAction::Cascade | ReferenceAction::SetNull => self.cascading.push(Removal { old, new }),
            ReferenceAction::SetDefault => {
                // The default may be the very key that goes.
                self.forbidden.push((old.clone(), false));
                self.cascading.push(Removal { old, new });
            }
            action => self.forbidden.push((old, action == ReferenceAction::Restrict)),
        }
    }

    async fn check(&mut self, catalog: &Catalog, link: &Link, statement: &Statement) -> SqlResult<()> {
        self.check_no_children(catalog, link, statement).await?;
        self.check_parents(catalog, link, statement).await
    }

    async fn check_parents(&mut self, catalog: &Catalog, link: &Link, statement: &Statement) -> SqlResult<()> {
        if self.needed.is_empty() {
            return Ok(());
        }
        self.needed.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.needed.dedup_by(|a, b| a.0 == b.0);
        let (keys, values): (Vec<_>, Vec<_>) = self.needed.drain(..).unzip();
        match share_parents(statement, link, &keys).await?.iter().position(|exists| !exists) {
            Some(missing) => Err(violation::missing_parent(catalog, link, &values[missing])),
            None => Ok(()),
        }
    }

    async fn check_no_children(&mut self, catalog: &Catalog, link: &Link, statement: &Statement) -> SqlResult<()> {
        if self.forbidden.is_empty() {
            return Ok(());
        }
        // Under NO ACTION it is enough that another row now has the key.
        let keys: Vec<_> = self.forbidden.iter().map(|(values, _)| link.parent_key(values)).collect();
        let replaced = share_parents(statement, link, &keys).await?;
        let gone =
            self.forbidden.drain(..).zip(replaced).filter(|((_, is_restrict), is_back)| *is_restrict || !is_back);
        let gone: Vec<_> = gone.map(|(removed, _)| removed).collect();
        if gone.is_empty() {
            return Ok(());
        }
        let present = statement.checks().await.map_err(txn_error)?;
        let wanted: Vec<_> = gone.iter().map(|(values, _)| &values[..]).collect();
        match link.find_children(&present, &wanted, true).await?.first() {
            Some(&(position, _)) => Err(violation::remaining_child(catalog, link, wanted[position], gone[position].1)),
            None => Ok(()),
        }
    }
}

/// Keeps the parent rows from going, and tells which exist.
async fn share_parents(statement: &Statement, link: &Link, keys: &[Key]) -> SqlResult<Vec<bool>> {
    let rows = statement.lock(link.parent_index().storage, keys, LockMode::KeyShare, LockWait::Block).await;
    Ok(rows.map_err(txn_error)?.iter().map(Option::is_some).collect())
}

/// Checks that all of a table's rows have their parents under one new foreign key or, given the table's own OID,
/// under its interleaving.
pub async fn check_references(statement: &Statement, catalog: &Catalog, table: &Arc<Table>, oid: Oid) -> SqlResult<()> {
    let Some(link) = find_link(catalog, table, oid) else { return Ok(()) };
    let (mut scan, mut pending) = (TableScan::whole(statement, table), Pending::default());
    while let Some(rows) = scan.next().await? {
        rows.iter().try_for_each(|row| pending.note_child(catalog, &link, &Edit { old: None, new: Some(row) }))?;
        pending.check_parents(catalog, &link, statement).await?;
    }
    Ok(())
}
