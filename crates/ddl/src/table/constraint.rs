//! What constraints of every kind share: adding, dropping, renaming, altering and validating them.

use std::sync::Arc;

use weft_catalog::{Address, Constraint, Deferral, DependencyKind, Table};
use weft_parser::ast::{self, ConstrType};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, sql_error};

use super::column::Reach;
use crate::ddl::{Ddl, fail, required};
use crate::names::check_constraint_is_new;

/// What a constraint of a table is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// With the OID of its index.
    Key(Oid),
    Check,
    ForeignKey,
    /// With its slot.
    NotNull(usize),
}

pub(super) fn find_constraint<'a>(table: &'a Table, name: &str) -> SqlResult<(&'a Constraint, Kind)> {
    let Some(constraint) = table.constraint_named(name) else {
        fail!(UNDEFINED_OBJECT, "constraint \"{name}\" of relation \"{}\" does not exist", table.name);
    };
    let is_it = |own: &Option<Constraint>| own.as_ref().is_some_and(|own| own.oid == constraint.oid);
    let kind = (table.all_indexes().find(|index| is_it(&index.constraint)).map(|index| Kind::Key(index.oid))).or(table
        .columns
        .iter()
        .position(|column| is_it(&column.not_null_constraint))
        .map(Kind::NotNull));
    let is_check = table.checks.iter().any(|check| check.constraint.oid == constraint.oid);
    Ok((constraint, kind.unwrap_or(if is_check { Kind::Check } else { Kind::ForeignKey })))
}

/// The child's constraint that a parent's check or not-null constraint is matched with.
pub(super) fn counterpart<'a>(parent: &Table, name: &str, child: &'a Table) -> Option<&'a Constraint> {
    match find_constraint(parent, name).ok().filter(|(constraint, _)| !constraint.no_inherit)? {
        (_, Kind::NotNull(slot)) => child.column(&parent.columns[slot].name)?.1.not_null_constraint.as_ref(),
        (_, Kind::Check) => child.checks.iter().map(|check| &check.constraint).find(|own| own.name == name),
        _ => None,
    }
}

pub(super) fn must_reach_children(verb: &str) -> SqlError {
    sql_error!(INVALID_TABLE_DEFINITION, "constraint must be {verb} child tables too")
}

impl Ddl<'_> {
    /// As a clause describes it. A table that is being created has no rows to break it.
    pub async fn new_constraint(&self, table: Oid, name: String, clause: &ast::Constraint) -> SqlResult<Constraint> {
        let is_enforced =
            clause.is_enforced || !matches!(clause.contype(), ConstrType::ConstrCheck | ConstrType::ConstrForeign);
        Ok(Constraint {
            is_valid: is_enforced && (!clause.skip_validation || self.empty_table == Some(table)),
            is_enforced,
            deferral: Deferral::new(clause.deferrable, clause.initdeferred),
            no_inherit: clause.is_no_inherit,
            ..Constraint::new(self.new_id().await?, name)
        })
    }

    pub async fn add_constraint(&mut self, oid: Oid, clause: &ast::Constraint, recurses: bool) -> SqlResult<()> {
        match clause.contype() {
            ConstrType::ConstrCheck => Box::pin(self.add_check(oid, clause, recurses)).await,
            ConstrType::ConstrNotnull => Box::pin(self.add_not_null(oid, clause, recurses, &[])).await,
            ConstrType::ConstrForeign => Box::pin(self.add_foreign_key(oid, clause, recurses)).await,
            _ => Box::pin(self.add_key(oid, clause, recurses)).await,
        }
    }

    pub fn edit_constraint(&mut self, oid: Oid, edit: impl FnOnce(&mut Constraint)) -> SqlResult<()> {
        let mut object = self.object(oid)?;
        object.constraints_mut().into_iter().find(|own| own.oid == oid).map(edit);
        self.editor.put(object);
        Ok(())
    }

    /// An index, constraint or trigger, and then its copies on partitions at any depth.
    pub fn with_copies(&self, oid: Oid) -> Vec<Oid> {
        let (mut all, mut next) = (vec![oid], 0);
        while let Some(&oid) = all.get(next) {
            let edges = self.catalog().dependents(oid.into()).into_iter();
            all.extend(edges.filter(|edge| edge.kind == DependencyKind::Partition).map(|edge| edge.dependent.oid));
            next += 1;
        }
        all
    }

    /// A check or not-null constraint and its counterparts in all descendants, which are locked.
    pub(super) async fn with_counterparts(&self, table: &Arc<Table>, name: &str) -> SqlResult<Vec<Constraint>> {
        let own = find_constraint(table, name)?.0;
        let family = self.lock_family(table, !own.no_inherit).await?;
        Ok([own]
            .into_iter()
            .chain(family[1..].iter().filter_map(|child| counterpart(table, name, child)))
            .cloned()
            .collect())
    }

    pub async fn drop_constraint(&mut self, oid: Oid, name: &str, reach: Reach) -> SqlResult<()> {
        let table = self.table(oid)?;
        let (constraint, kind) = find_constraint(&table, name)?;
        if self.catalog().constraint_inheritance(&table, constraint) > 0 {
            fail!(
                INVALID_TABLE_DEFINITION,
                "cannot drop inherited constraint \"{name}\" of relation \"{}\"",
                table.name
            );
        }
        let (mut losing, mut next) = (vec![(table.clone(), constraint.clone())], 0);
        while let Some((parent, constraint)) = losing.get(next).cloned() {
            if let (Kind::NotNull(_), (_, Kind::NotNull(slot))) = (kind, find_constraint(&parent, &constraint.name)?) {
                super::not_null::check_can_drop(&parent, slot)?;
            }
            for child in
                self.lock_family(&parent, true).await?.into_iter().filter(|child| parent.heirs.contains(&child.oid))
            {
                let Some(own) = counterpart(&parent, &constraint.name, &child) else { continue };
                let lost = losing.iter().filter(|(loser, _)| child.inherits.contains(&loser.oid)).count();
                let is_orphan = self.catalog().constraint_inheritance(&child, own) <= lost;
                if is_orphan && !reach.recurses {
                    self.edit_constraint(own.oid, |own| own.is_local = true)?;
                } else if is_orphan && !own.is_local && losing.iter().all(|(loser, _)| loser.oid != child.oid) {
                    losing.push((child.clone(), own.clone()));
                }
            }
            next += 1;
        }
        self.drop_objects(&Vec::from_iter(losing.iter().map(|(_, own)| Address::from(own.oid))), reach.cascades).await
    }

    pub async fn rename_constraint(&mut self, oid: Oid, new: &str, recurses: bool) -> SqlResult<()> {
        let table = self.table(oid)?;
        let old = &required(&table.constraints().find(|own| own.oid == oid))?.name;
        let renamed = match find_constraint(&table, old)? {
            (_, Kind::Key(index)) => return self.rename_index(index, new),
            (constraint, Kind::ForeignKey) => vec![constraint.clone()],
            (constraint, _) if self.catalog().constraint_inheritance(&table, constraint) > 0 => {
                fail!(INVALID_TABLE_DEFINITION, "cannot rename inherited constraint \"{old}\"")
            }
            _ => self.with_counterparts(&table, old).await?,
        };
        if renamed.len() > 1 && !recurses {
            fail!(INVALID_TABLE_DEFINITION, "inherited constraint \"{old}\" must be renamed in child tables too");
        }
        for Constraint { oid, .. } in renamed {
            check_constraint_is_new(&*self.table(oid)?, new)?;
            self.edit_constraint(oid, |own| own.name = new.into())?;
            self.edit_table(oid, |table| table.checks.sort_by(|a, b| a.constraint.name.cmp(&b.constraint.name)))?;
        }
        Ok(())
    }

    /// Checks the rows against a constraint that may have been added as `NOT VALID`.
    pub async fn validate_constraint(&mut self, oid: Oid, name: &str, recurses: bool) -> SqlResult<()> {
        let table = self.table(oid)?;
        let oids = match find_constraint(&table, name)? {
            (_, Kind::Key(_)) => {
                fail!(WRONG_OBJECT_TYPE, "cannot validate constraint \"{name}\" of relation \"{}\"", table.name)
            }
            (constraint, _) if !constraint.is_enforced => {
                fail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot validate NOT ENFORCED constraint")
            }
            (constraint, _) if constraint.is_valid => return Ok(()),
            (constraint, Kind::ForeignKey) => return self.validate_foreign_key(constraint.oid).await,
            _ => self.with_counterparts(&table, name).await?,
        };
        if oids.len() > 1 && !recurses {
            return Err(must_reach_children("validated on"));
        }
        for Constraint { oid, .. } in oids {
            let mut table = self.table_copy(oid)?;
            table.constraints_mut().filter(|own| own.oid == oid).for_each(|own| own.is_valid = true);
            self.redefine(table, Vec::new()).await?;
        }
        Ok(())
    }

    pub async fn alter_constraint(
        &mut self,
        oid: Oid,
        change: &ast::AtAlterConstraint,
        recurses: bool,
    ) -> SqlResult<()> {
        let (table, name) = (self.table(oid)?, &change.conname);
        if table.partition_key().is_some() && !recurses {
            return Err(must_reach_children("altered in"));
        }
        let (constraint, kind) = find_constraint(&table, name)?;
        let not_a = |kind| {
            sql_error!(
                WRONG_OBJECT_TYPE,
                "constraint \"{name}\" of relation \"{}\" is not a {kind} constraint",
                table.name
            )
        };
        match kind {
            _ if kind != Kind::ForeignKey && (change.alter_deferrability || change.alter_enforceability) => {
                return Err(not_a("foreign key"));
            }
            Kind::NotNull(slot) if change.alter_inheritability => {
                return self.set_not_null_inheritance(&table, slot, change.noinherit).await;
            }
            _ if change.alter_inheritability => return Err(not_a("not-null")),
            _ if constraint.parent.is_some() => fail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "cannot alter constraint \"{name}\" on relation \"{}\"",
                table.name
            ),
            _ => {}
        }
        let key = table.foreign_keys.iter().find(|key| key.constraint.oid == constraint.oid);
        for referenced in key.map(|key| key.referenced_table).into_iter() {
            self.lock_family(&self.table(referenced)?, true).await?;
        }
        for oid in self.with_copies(constraint.oid) {
            self.lock(oid, Recall::Everyone).await?;
            self.edit_constraint(oid, |own| {
                if change.alter_deferrability {
                    own.deferral = Deferral::new(change.deferrable, change.initdeferred);
                }
                if change.alter_enforceability {
                    (own.is_enforced, own.is_valid) = (change.is_enforced, own.is_valid && change.is_enforced);
                }
            })?;
        }
        if change.alter_enforceability && change.is_enforced && !constraint.is_enforced {
            self.validate_foreign_key(constraint.oid).await?;
        }
        Ok(())
    }
}
