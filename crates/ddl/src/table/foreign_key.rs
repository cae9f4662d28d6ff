//! Adds and drops foreign keys.

use itertools::Itertools;
use weft_catalog::{Constraint, ForeignKey, Index, Persistence, Privileges, ReferenceAction, Relation, Table};
use weft_functions::CastContext;
use weft_parser::{ast, name_parts};
use weft_txn::Recall;
use weft_types::{Oid, SqlResult, sql_error};

use super::copy::translate_slots;
use crate::ddl::{Ddl, fail, refuse, required, wrong_kind};
use crate::names::first_free;

fn slots(table: &Table, list: &[ast::Node]) -> SqlResult<Vec<usize>> {
    refuse([(
        name_parts(list).iter().any(|name| super::column::SYSTEM_COLUMNS.contains(name)),
        "a system column in a foreign key",
    )])?;
    let missing =
        |name| sql_error!(UNDEFINED_COLUMN, "column \"{name}\" referenced in foreign key constraint does not exist");
    name_parts(list)
        .into_iter()
        .map(|name| table.column(name).map(|(slot, _)| slot).ok_or_else(|| missing(name)))
        .collect()
}

fn action(code: &str) -> ReferenceAction {
    match code {
        "r" => ReferenceAction::Restrict,
        "c" => ReferenceAction::Cascade,
        "n" => ReferenceAction::SetNull,
        "d" => ReferenceAction::SetDefault,
        _ => ReferenceAction::NoAction,
    }
}

/// The unique index that a list of referenced columns stands for, and their slots.
fn referenced_key<'a>(parent: &'a Table, list: &[ast::Node]) -> SqlResult<(&'a Index, Vec<usize>)> {
    let (name, wanted) = (&parent.name, slots(parent, list)?);
    let key_slots = |index: &Index| index.declared_key().iter().map(|column| column.slot).collect_vec();
    if !wanted.iter().all_unique() {
        fail!(INVALID_FOREIGN_KEY, "foreign key referenced-columns list must not contain duplicates");
    }
    let matches = |index: &&Index| match wanted.is_empty() {
        true => index.is_primary_key(),
        false => {
            index.is_declared_unique()
                && index.predicate.is_none()
                && key_slots(index).iter().sorted().eq(wanted.iter().sorted())
        }
    };
    match parent
        .named_indexes()
        .filter(|index| index.is_valid)
        .filter(matches)
        .min_by_key(|index| index.deferral().is_deferrable())
    {
        Some(index) if !index.deferral().is_deferrable() => {
            Ok((index, if wanted.is_empty() { key_slots(index) } else { wanted }))
        }
        Some(_) => fail!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "cannot use a deferrable unique constraint for referenced table \"{name}\""
        ),
        None if wanted.is_empty() => fail!(UNDEFINED_OBJECT, "there is no primary key for referenced table \"{name}\""),
        None => fail!(
            INVALID_FOREIGN_KEY,
            "there is no unique constraint matching given keys for referenced table \"{name}\""
        ),
    }
}

fn check_columns(child: &Table, parent: &Table, key: &ForeignKey) -> SqlResult<()> {
    use ReferenceAction as A;
    for (&own, &referenced) in key.slots.iter().zip(&key.referenced_slots) {
        let (own, referenced) = (&child.columns[own], &parent.columns[referenced]);
        let writes = matches!(key.on_update, A::Cascade | A::SetNull | A::SetDefault)
            || matches!(key.on_delete, A::SetNull | A::SetDefault);
        if own.generated.is_some() && writes {
            fail!(SYNTAX_ERROR, "invalid action for foreign key constraint containing generated column");
        }
        refuse([(
            own.generated.as_ref().is_some_and(|own| own.is_virtual),
            "a foreign key on a virtual generated column",
        )])?;
        let (from, to) = (own.ty.base(), referenced.ty.base());
        if !weft_table::have_same_keys(from, to) && !weft_functions::can_coerce(from, to, CastContext::Implicit) {
            let error = sql_error!(
                DATATYPE_MISMATCH,
                "foreign key constraint \"{}\" cannot be implemented",
                key.constraint.name
            );
            return Err(error.detail(format!(
                "Key columns \"{}\" of the referencing table and \"{}\" of the referenced table are of incompatible types: {} and {}.",
                own.name, referenced.name, own.ty, referenced.ty
            )));
        }
    }
    Ok(())
}

pub(super) fn check_persistence(child: Persistence, parent: Persistence) -> SqlResult<()> {
    let (kind, allowed) = match (child, parent) {
        (Persistence::Permanent, Persistence::Unlogged | Persistence::Temporary(_)) => ("permanent", "permanent"),
        (Persistence::Unlogged, Persistence::Temporary(_)) => ("unlogged", "permanent or unlogged"),
        (Persistence::Temporary(_), Persistence::Permanent | Persistence::Unlogged) => ("temporary", "temporary"),
        _ => return Ok(()),
    };
    fail!(INVALID_TABLE_DEFINITION, "constraints on {kind} tables may reference only {allowed} tables")
}

impl Ddl<'_> {
    pub(super) async fn add_foreign_key(
        &mut self,
        oid: Oid,
        clause: &ast::Constraint,
        recurses: bool,
    ) -> SqlResult<()> {
        let (table, relation) = (self.table(oid)?, self.resolve(required(&clause.pktable)?)?);
        let parent = match &relation {
            Relation::Table(parent) if !parent.is_materialized() => parent,
            Relation::System(_) => return Err(wrong_kind(&relation, "table")),
            other => fail!(WRONG_OBJECT_TYPE, "referenced relation \"{}\" is not a table", other.name()),
        };
        if table.partition_key().is_some() && !recurses {
            fail!(
                WRONG_OBJECT_TYPE,
                "cannot use ONLY for foreign key on partitioned table \"{}\" referencing relation \"{}\"",
                table.name,
                parent.name
            );
        }
        check_persistence(table.persistence, parent.persistence)?;
        let (slots, set) = (slots(&table, &clause.fk_attrs)?, slots(&table, &clause.fk_del_set_cols)?);
        if let Some(&slot) = set.iter().find(|slot| !slots.contains(slot)) {
            fail!(
                INVALID_COLUMN_REFERENCE,
                "column \"{}\" referenced in ON DELETE SET action must be part of foreign key",
                table.columns[slot].name
            );
        }
        let (index, referenced_slots) = referenced_key(parent, &clause.pk_attrs)?;
        self.catalog().require_on_columns(self.scope.role, &relation, Privileges::REFERENCES, &referenced_slots)?;
        let has_period = clause.fk_with_period;
        if has_period != index.is_temporal() || (!clause.pk_attrs.is_empty() && has_period != clause.pk_with_period) {
            fail!(
                INVALID_FOREIGN_KEY,
                "a foreign key must use PERIOD on both sides if, and only if, it references a key WITHOUT OVERLAPS"
            );
        } else if has_period && referenced_slots.last() != index.declared_key().last().map(|key| &key.slot) {
            fail!(
                INVALID_FOREIGN_KEY,
                "there is no unique constraint matching given keys for referenced table \"{}\"",
                parent.name
            );
        }
        let has_action = [&clause.fk_upd_action, &clause.fk_del_action]
            .into_iter()
            .any(|code| action(code) != ReferenceAction::NoAction);
        refuse([(has_period && has_action, "an action other than NO ACTION on a foreign key with PERIOD")])?;
        if slots.len() != referenced_slots.len() {
            fail!(INVALID_FOREIGN_KEY, "number of referencing and referenced columns for foreign key disagree");
        }
        let key = ForeignKey {
            constraint: self
                .new_constraint(oid, self.constraint_name(&table, &clause.conname, &slots, "fkey")?, clause)
                .await?,
            set_on_delete: set.into_iter().unique().collect(),
            slots,
            referenced_table: parent.oid,
            referenced_index: index.oid,
            referenced_slots,
            is_full_match: clause.fk_matchtype == "f",
            has_period,
            on_update: action(&clause.fk_upd_action),
            on_delete: action(&clause.fk_del_action),
        };
        check_columns(&table, parent, &key)?;
        let key_oid = key.constraint.oid;
        self.put_foreign_key(oid, key).await?;
        for &partition in table.heirs.iter().filter(|_| table.partition_key().is_some()) {
            self.pass_foreign_key(key_oid, partition).await?;
        }
        Ok(())
    }

    async fn put_foreign_key(&mut self, child: Oid, key: ForeignKey) -> SqlResult<()> {
        let (parent, Constraint { oid, is_valid, .. }) = (key.referenced_table, key.constraint.clone());
        self.lock_referenced(parent).await?;
        self.edit_table(child, |table| table.foreign_keys.push(key))?;
        self.note_references(parent, child);
        if is_valid { self.validate_link(child, oid).await } else { Ok(()) }
    }

    async fn lock_referenced(&self, oid: Oid) -> SqlResult<()> {
        for table in self.catalog().table(oid).map(|table| self.catalog().descendants(table)).unwrap_or_default() {
            self.lock(table.oid, Recall::Writers).await?;
        }
        Ok(())
    }

    /// Gives a partitioned table's foreign key to a partition, and so on down. An equal one that is there is adopted.
    pub(super) async fn pass_foreign_key(&mut self, key: Oid, partition: Oid) -> SqlResult<()> {
        let mut steps = vec![(key, partition)];
        while let Some((key, child)) = steps.pop() {
            let (parent, child) = (self.table(key)?, self.take_table(child).await?);
            let model = *required(&parent.foreign_keys.iter().find(|own| own.constraint.oid == key))?;
            let (slots, set_on_delete) = (
                translate_slots(&parent, &model.slots, &child)?,
                translate_slots(&parent, &model.set_on_delete, &child)?,
            );
            let mut copy = ForeignKey { slots, set_on_delete, ..model.clone() };
            let is_equal = |own: &&ForeignKey| {
                own.constraint.parent.is_none()
                    && own.constraint.deferral == model.constraint.deferral
                    && ForeignKey { constraint: model.constraint.clone(), ..(*own).clone() } == copy
            };
            if let Some(ForeignKey { constraint: own, .. }) = child.foreign_keys.iter().find(is_equal) {
                if own.is_enforced != model.constraint.is_enforced {
                    fail!(
                        INVALID_OBJECT_DEFINITION,
                        "constraint \"{}\" enforceability conflicts with constraint \"{}\" on relation \"{}\"",
                        model.constraint.name,
                        own.name,
                        child.name
                    );
                }
                self.edit_constraint(own.oid, |own| (own.parent, own.is_local) = (Some(key), false))?;
                if model.constraint.is_valid && !own.is_valid {
                    self.validate_foreign_key(own.oid).await?;
                }
                continue;
            }
            let name = first_free(&format!("{}_", model.constraint.name), |name| {
                name.ends_with('_') || child.constraint_named(name).is_some()
            });
            let name = if child.constraint_named(&model.constraint.name).is_none() {
                model.constraint.name.clone()
            } else {
                name
            };
            let oid = self.new_id().await?;
            copy.constraint =
                Constraint { oid, name, parent: Some(key), is_local: false, comment: None, ..copy.constraint };
            self.put_foreign_key(child.oid, copy).await?;
            steps.extend(child.heirs.iter().map(|&heir| (oid, heir)));
        }
        Ok(())
    }

    pub async fn remove_foreign_key(&mut self, oid: Oid) -> SqlResult<()> {
        let mut table = self.table_copy(oid)?;
        let Some(key) = table.foreign_keys.extract_if(.., |key| key.constraint.oid == oid).next() else {
            return Ok(());
        };
        self.lock_referenced(key.referenced_table).await?;
        let child = table.oid;
        self.editor.put(table);
        self.note_references(key.referenced_table, child);
        Ok(())
    }

    /// Records in `parent` whether `child` still refers to it, is interleaved in it or inherits from it. Either may be gone.
    pub fn note_references(&mut self, parent: Oid, child: Oid) {
        let Some(mut table) = self.catalog().table(parent).map(|table| Table::clone(table)) else { return };
        let definition = self.catalog().table(child);
        let refers =
            definition.is_some_and(|child| child.foreign_keys.iter().any(|key| key.referenced_table == parent));
        let is_inside =
            definition.and_then(|child| child.interleave).is_some_and(|interleave| interleave.parent == parent);
        let inherits = definition.is_some_and(|child| child.inherits.contains(&parent));
        for (list, belongs) in
            [(&mut table.referenced_by, refers), (&mut table.children, is_inside), (&mut table.heirs, inherits)]
        {
            list.retain(|&oid| oid != child);
            list.extend(belongs.then_some(child));
            list.sort_unstable();
        }
        self.editor.put(table);
    }

    /// Checks the table's rows against a foreign key or, given the table's own OID, against its interleaving.
    pub async fn validate_link(&self, table: Oid, link: Oid) -> SqlResult<()> {
        if self.empty_table == Some(table) {
            return Ok(());
        }
        weft_table::check_references(
            &self.statement.step(),
            self.catalog(),
            (&self.table(table)?, link),
            &self.request(),
            self.functions,
        )
        .await
    }

    /// With its copies on partitions.
    pub(super) async fn validate_foreign_key(&mut self, key: Oid) -> SqlResult<()> {
        for oid in self.with_copies(key) {
            self.lock(oid, Recall::Writers).await?;
            self.validate_link(self.table(oid)?.oid, oid).await?;
            self.edit_constraint(oid, |own| own.is_valid = true)?;
        }
        Ok(())
    }

    /// Checks the foreign keys on both sides of a column whose type or values have changed.
    pub(super) async fn revalidate_foreign_keys(&self, oid: Oid, slot: usize) -> SqlResult<()> {
        for child in self.table(oid)?.referenced_by.iter().copied().chain([oid]).unique().collect_vec() {
            let child = self.table(child)?;
            for key in &child.foreign_keys {
                let is_referenced = key.referenced_table == oid && key.referenced_slots.contains(&slot);
                if is_referenced || (child.oid == oid && key.slots.contains(&slot)) {
                    self.lock(child.oid, Recall::Writers).await?;
                    check_columns(&child, &*self.table(key.referenced_table)?, key)?;
                    if key.constraint.is_valid {
                        self.validate_link(child.oid, key.constraint.oid).await?;
                    }
                }
            }
        }
        Ok(())
    }
}
