//! Works out all that a write can come to enforce and to change, through cascades too.

use std::sync::Arc;

use weft_catalog::{Catalog, Object, ReferenceAction, Table};
use weft_txn::Access;
use weft_types::{Oid, SqlResult};

use crate::link::Link;
use crate::rules::Rules;
use crate::{Router, WriteKind, Writing};

#[derive(Default)]
pub(crate) struct Reach {
    pub links: Vec<Arc<Link>>,
    pub objects: Vec<(Oid, Access)>,
    /// For the table, and then for each that a cascade writes to.
    pub rules: Vec<Rules>,
}

impl Reach {
    pub fn new(catalog: &Catalog, table: &Arc<Table>, kind: &WriteKind, compiler: &dyn Writing) -> SqlResult<Reach> {
        let (mut reach, mut writes, mut followed) =
            (Reach::default(), vec![(table.clone(), kind.clone(), None)], Vec::new());
        while let Some((table, kind, root)) = writes.pop() {
            reach.write_to(catalog, &table, root, compiler)?;
            let (is_insert, is_delete) = (kind == WriteKind::Insert, kind == WriteKind::Delete);
            let assigned = if let WriteKind::Update(slots) = &kind { &slots[..] } else { &[] };
            let is_assigned = |slots: &[usize]| assigned.iter().any(|slot| slots.contains(slot));
            let mut concerned = if is_delete { Vec::new() } else { Link::from_child(catalog, &table, compiler)? };
            concerned.retain(|link| is_insert || is_assigned(&link.child_slots));
            for link in if is_insert { Vec::new() } else { Link::to_parent(catalog, &table, compiler)? } {
                if !is_delete && !link.parent_slots_in(table.oid).is_some_and(is_assigned) {
                    continue;
                }
                let action = if is_delete { link.on_delete } else { link.on_update };
                let is_cascading = !matches!(action, ReferenceAction::NoAction | ReferenceAction::Restrict);
                if is_cascading && !followed.contains(&(link.oid, is_delete)) {
                    followed.push((link.oid, is_delete));
                    if is_delete && action == ReferenceAction::Cascade {
                        writes.push((link.child.clone(), WriteKind::Delete, None));
                    } else {
                        let root = declaring_ancestor(catalog, link.oid);
                        let leaves = root.iter().flat_map(|root| catalog.descendants(root));
                        writes.extend(leaves.map(|leaf| (leaf, WriteKind::Insert, None)));
                        writes.push((
                            link.child.clone(),
                            WriteKind::Update(link.child_slots.clone()).with_generated(&link.child),
                            root,
                        ));
                    }
                }
                concerned.push(link);
            }
            for link in concerned {
                if reach.links.iter().all(|known| known.oid != link.oid) {
                    link.tables().for_each(|oid| reach.use_table(oid, Access::Read));
                    reach.links.push(Arc::new(link));
                }
            }
        }
        Ok(reach)
    }

    fn write_to(
        &mut self,
        catalog: &Catalog,
        table: &Arc<Table>,
        root: Option<Arc<Table>>,
        compiler: &dyn Writing,
    ) -> SqlResult<()> {
        self.use_table(table.oid, Access::Write);
        if table.bound.is_some() {
            // A new sibling narrows a default partition.
            catalog.ancestors(table).iter().for_each(|ancestor| self.use_table(ancestor.oid, Access::Read));
        }
        let is_cascade = !self.rules.is_empty();
        let position = match self.rules.iter().position(|rules| rules.table.oid == table.oid) {
            Some(position) => position,
            None => {
                self.rules.push(Rules::new(catalog, table, compiler)?);
                self.rules.len() - 1
            }
        };
        if is_cascade && !table.triggers.is_empty() && self.rules[position].triggers.is_none() {
            self.rules[position].triggers = Some(compiler.table_triggers(table)?);
        }
        if let Some(root) = root {
            self.rules[position].root = Some((root.clone(), Router::new(catalog, &root, compiler)?));
        }
        Ok(())
    }

    fn use_table(&mut self, oid: Oid, access: Access) {
        match (self.objects.iter_mut().find(|(used, _)| *used == oid), access) {
            (Some(used), Access::Write) => used.1 = access,
            (Some(_), Access::Read) => {}
            (None, _) => self.objects.push((oid, access)),
        }
    }
}

/// The partitioned table that a foreign key was declared on, if it is a copy.
pub(crate) fn declaring_ancestor(catalog: &Catalog, key: Oid) -> Option<Arc<Table>> {
    let original = |&oid: &Oid| catalog.whole_object(oid)?.constraints().into_iter().find(|own| own.oid == oid)?.parent;
    match catalog.whole_object(std::iter::successors(original(&key), original).last()?)? {
        Object::Table(table) => Some(table.clone()),
        _ => None,
    }
}
