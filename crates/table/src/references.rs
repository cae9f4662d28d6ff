//! Enforces links: a written child needs its parent, and a parent key that goes takes its action on the children.
//!
//! A child's writer holds a key-share lock on the parent row, and the parent's remover an update lock. So once the
//! remover has its lock, every other child is committed, and a read of the present finds them all.

use std::sync::Arc;

use weft_catalog::{Catalog, Deferral, ReferenceAction, Table, txn_error};
use weft_functions::Context;
use weft_txn::Statement;
use weft_types::{Oid, SqlResult, Value};

use crate::cascade::{Removal, Watches};
use crate::deferred::{Deferred, Written};
use crate::entries::Edit;
use crate::exclusion::{Exclusion, written_key};
use crate::link::Link;
use crate::rules::Rules;
use crate::{Compile, TableScan, violation};

/// Past so many, the parents in another table are checked before the statement ends.
const NEEDED_PARENTS_MAX: usize = 4096;

#[derive(Default)]
pub(crate) struct Pending {
    needed: Vec<Vec<Value>>,
    /// Those whose children are to be deleted or changed.
    cascading: Vec<Removal>,
    /// Those that must have no children, unless another row now has the key.
    vacated: Vec<Vec<Value>>,
    /// Those that must have no children in any case.
    restricted: Vec<Vec<Value>>,
}

/// The keys that were written to an index that can hold conflicts.
type Claims = (Arc<Table>, Oid, Vec<Vec<Value>>);

/// The work that a statement's writes leave for its end.
pub(crate) struct References<'a> {
    pub catalog: &'a Catalog,
    pub rules: &'a [Rules],
    pub watches: Watches,
    links: Vec<(&'a Arc<Link>, Pending)>,
    claims: Vec<Claims>,
}

/// The checks of a statement with several writes, where a later one may add the parent or remove the children.
#[derive(Default)]
pub struct PostponedChecks {
    links: Vec<(Arc<Link>, Pending)>,
    watches: Watches,
    claims: Vec<Claims>,
}

impl PostponedChecks {
    pub async fn run(self, statement: &Statement, catalog: &Catalog, context: &Context) -> SqlResult<()> {
        for (table, index, mut keys) in self.claims {
            let Some((index, Some(constraint))) = table.index(index).map(|index| (index, &index.constraint)) else {
                continue;
            };
            Deferred::put_off(context, (constraint.oid, constraint.deferral), table.oid, Written::Row, &mut keys);
            Exclusion::new(&table, index)?.check(statement, catalog, keys, context).await?;
        }
        for (link, mut pending) in self.links {
            pending.check(&link, statement, catalog, context).await?;
        }
        for (_, watch) in self.watches {
            watch.finish(statement, context).await?;
        }
        Ok(())
    }
}

fn pick(row: &[Value], slots: &[usize]) -> Vec<Value> {
    slots.iter().map(|&slot| row[slot].clone()).collect()
}

impl<'a> References<'a> {
    #[inline]
    pub fn new(catalog: &'a Catalog, rules: &'a [Rules], links: &'a [Arc<Link>], context: &Context) -> References<'a> {
        // As in PostgreSQL, a session that replays another server's changes does not enforce foreign keys.
        let is_replica = !links.is_empty()
            && context.session.setting("session_replication_role").is_ok_and(|role| role == "replica");
        let links = links
            .iter()
            .filter(|link| !is_replica || link.constraint.is_none())
            .map(|link| (link, Pending::default()))
            .collect();
        References { catalog, rules, links, claims: Vec::new(), watches: Vec::new() }
    }

    /// Whether the write can leave anything to do.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.links.is_empty() && !self.rules[0].has_conflict_checks
    }

    pub fn note(&mut self, table: &Arc<Table>, edits: &[Edit], context: &Context) -> SqlResult<()> {
        for (link, pending) in &mut self.links {
            if link.child.oid == table.oid && link.is_enforced_on(table) {
                edits.iter().try_for_each(|edit| pending.note_child(self.catalog, link, edit, context))?;
            }
        }
        self.note_parents(table, edits);
        for index in table.indexes.iter().filter(|index| index.needs_conflict_check()) {
            let keys: Vec<_> = edits.iter().filter_map(|edit| written_key(index, edit)).collect();
            self.claims.extend((!keys.is_empty()).then(|| (table.clone(), index.oid, keys)));
        }
        Ok(())
    }

    /// For a row that leaves its partition. A link that does not reach the row's new place sees it deleted.
    pub fn note_move(&mut self, table: &Table, old: &[Value], new: &[Value], context: &Context) -> SqlResult<()> {
        for (link, pending) in &mut self.links {
            if let Some(slots) = link.parent_slots_in(table.oid).filter(|_| link.is_enforced_on(table)) {
                let is_reached = link.parent.oid != table.oid && link.holder_of(&pick(new, slots), context)?.is_some();
                pending.note_parent(link, slots, &Edit { old: Some(old), new: is_reached.then_some(new) });
            }
        }
        Ok(())
    }

    fn note_parents(&mut self, table: &Table, edits: &[Edit]) {
        for (link, pending) in &mut self.links {
            if let Some(slots) = link.parent_slots_in(table.oid).filter(|_| link.is_enforced_on(table)) {
                edits.iter().for_each(|edit| pending.note_parent(link, slots, edit));
            }
        }
    }

    /// Keeps the memory of a long load small.
    pub async fn check_early(&mut self, statement: &Statement, context: &Context) -> SqlResult<()> {
        for (link, pending) in &mut self.links {
            if pending.needed.len() > NEEDED_PARENTS_MAX && link.parent_slots_in(link.child.oid).is_none() {
                pending.check_parents(link, statement, self.catalog, context).await?;
            }
        }
        Ok(())
    }

    /// Runs the cascades, and leaves the checks.
    pub async fn postpone(
        mut self,
        statement: &Statement,
        context: &Context,
        checks: &mut PostponedChecks,
    ) -> SqlResult<()> {
        while let Some((link, pending)) = self.links.iter_mut().find(|(_, pending)| !pending.cascading.is_empty()) {
            let (link, removals) = (*link, std::mem::take(&mut pending.cascading));
            self.cascade(statement, context, link, &removals).await?;
        }
        checks.links.extend(self.links.into_iter().map(|(link, pending)| (link.clone(), pending)));
        checks.claims.append(&mut self.claims);
        checks.watches.append(&mut self.watches);
        Ok(())
    }

    pub async fn finish(self, statement: &Statement, context: &Context) -> SqlResult<()> {
        let (catalog, mut checks) = (self.catalog, PostponedChecks::default());
        self.postpone(statement, context, &mut checks).await?;
        checks.run(statement, catalog, context).await
    }
}

impl Pending {
    fn note_child(&mut self, catalog: &Catalog, link: &Link, edit: &Edit, context: &Context) -> SqlResult<()> {
        let (Some(new), slots) = (edit.new, &link.child_slots) else { return Ok(()) };
        let values = || slots.iter().map(|&slot| &new[slot]);
        let is_unchanged = edit.old.is_some_and(|old| slots.iter().all(|&slot| old[slot] == new[slot]));
        let is_repeat = self.needed.last().is_some_and(|last| values().eq(last));
        match values().filter(|value| value.is_null()).count() {
            0 if !is_unchanged && !is_repeat => self.needed.push(link.to_parent_types(values(), context)?),
            nulls if link.is_full_match && (1..slots.len()).contains(&nulls) => {
                return Err(violation::partly_null(catalog, link));
            }
            _ => {}
        }
        Ok(())
    }

    fn note_parent(&mut self, link: &Link, slots: &[usize], edit: &Edit) {
        let Some(old) = edit.old.map(|row| pick(row, slots)) else { return };
        let new = edit.new.map(|row| pick(row, slots));
        let is_kept = new.as_ref().is_some_and(|new| new.iter().zip(&old).all(|(new, old)| new.is_identical(old)));
        if is_kept || old.iter().any(Value::is_null) {
            return;
        }
        match if new.is_some() { link.on_update } else { link.on_delete } {
            ReferenceAction::Cascade | ReferenceAction::SetNull => self.cascading.push(Removal { old, new }),
            ReferenceAction::SetDefault => {
                // The default may be the very key that goes.
                self.vacated.push(old.clone());
                self.cascading.push(Removal { old, new });
            }
            ReferenceAction::NoAction => self.vacated.push(old),
            ReferenceAction::Restrict => self.restricted.push(old),
        }
    }

    async fn check(
        &mut self,
        link: &Link,
        statement: &Statement,
        catalog: &Catalog,
        context: &Context,
    ) -> SqlResult<()> {
        if let Some(values) = first_with_child(link, &self.restricted, statement, context).await? {
            return Err(violation::remaining_child(catalog, link, values, true));
        }
        Deferred::put_off(context, (link.oid, link.deferral), link.parent.oid, Written::ParentKey, &mut self.vacated);
        if !self.vacated.is_empty() {
            Pending::check_deferred(
                link,
                Written::ParentKey,
                std::mem::take(&mut self.vacated),
                statement,
                catalog,
                context,
            )
            .await?;
        }
        self.check_parents(link, statement, catalog, context).await
    }

    async fn check_parents(
        &mut self,
        link: &Link,
        statement: &Statement,
        catalog: &Catalog,
        context: &Context,
    ) -> SqlResult<()> {
        Deferred::put_off(context, (link.oid, link.deferral), link.child.oid, Written::Row, &mut self.needed);
        let needed = std::mem::take(&mut self.needed);
        match link.share_parents(statement, &needed, context).await?.iter().position(|exists| !exists) {
            Some(missing) => Err(violation::missing_parent(catalog, link, &needed[missing])),
            None => Ok(()),
        }
    }

    /// Fails if one of the keys has a child and no parent.
    pub async fn check_deferred(
        link: &Link,
        written: Written,
        mut keys: Vec<Vec<Value>>,
        statement: &Statement,
        catalog: &Catalog,
        context: &Context,
    ) -> SqlResult<()> {
        if link.has_period && written == Written::ParentKey {
            // This locks the parent's keys before their children are read.
            link.share_parents(statement, &keys, context).await?;
            let present = statement.checks().await.map_err(txn_error)?;
            for parent in &keys {
                let children = link.overlapping_children(&present, parent, context).await?;
                if link.share_parents(statement, &children, context).await?.contains(&false) {
                    return Err(violation::remaining_child(catalog, link, parent, false));
                }
            }
            return Ok(());
        }
        let mut exists = link.share_parents(statement, &keys, context).await?.into_iter();
        keys.retain(|_| exists.next() == Some(false));
        match (first_with_child(link, &keys, statement, context).await?, written) {
            (Some(values), Written::Row) => Err(violation::missing_parent(catalog, link, values)),
            (Some(values), Written::ParentKey) => Err(violation::remaining_child(catalog, link, values, false)),
            (None, _) => Ok(()),
        }
    }
}

async fn first_with_child<'k>(
    link: &Link,
    keys: &'k [Vec<Value>],
    statement: &Statement,
    context: &Context,
) -> SqlResult<Option<&'k [Value]>> {
    if keys.is_empty() {
        return Ok(None);
    }
    let (present, wanted) =
        (statement.checks().await.map_err(txn_error)?, Vec::from_iter(keys.iter().map(Vec::as_slice)));
    Ok(link.find_children(&present, &wanted, true, context).await?.first().map(|&(position, _)| wanted[position]))
}

/// Checks that all of a table's rows have their parents under one foreign key or, given the table's own OID, under its
/// interleaving.
pub async fn check_references(
    statement: &Statement,
    catalog: &Catalog,
    (table, oid): (&Arc<Table>, Oid),
    compiler: &(dyn Compile + Sync),
    context: &Context,
) -> SqlResult<()> {
    let Some(mut link) = Link::find(catalog, table, oid, compiler)? else { return Ok(()) };
    link.deferral = Deferral::NotDeferrable;
    let (mut scan, mut pending) = (TableScan::whole(statement, table), Pending::default());
    while let Some(rows) = scan.next().await? {
        rows.iter()
            .try_for_each(|row| pending.note_child(catalog, &link, &Edit { old: None, new: Some(row) }, context))?;
        pending.check_parents(&link, statement, catalog, context).await?;
    }
    Ok(())
}
