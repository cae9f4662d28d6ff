//! Attaches and detaches partitions. Each has its own copy of its parent's indexes, foreign keys and row triggers.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Address, Index, PartitionBound, Relation, Table, Trigger};
use weft_parser::ast;
use weft_table::{PartitionConstraint, TableScan};
use weft_txn::Recall;
use weft_types::{Oid, SqlResult, SqlState, sql_error};

use super::copy::{translate_index, translate_slots, translate_sql};
use super::inherit::{check_has_all_of, check_persistence, check_transition_tables};
use crate::ddl::{Ddl, column_slot, fail, required, wrong_kind};

/// Whether `own`, an index of `child`, can stand for its parent's `model`.
fn matches(parent: &Table, model: &Index, child: &Table, own: &Index) -> bool {
    let shape = |index: &Index| {
        let keys: Vec<_> = index.declared_key().iter().map(|key| key.slot).collect();
        (
            keys,
            index.include.clone(),
            index.predicate,
            index.classes.clone(),
            index.method.clone(),
            index.is_declared_unique(),
            index.nulls_not_distinct,
        )
    };
    let has_its_constraint = !model.is_constraint()
        || (own.is_constraint()
            && own.is_unique == model.is_unique
            && (own.is_declared_unique() || own.kind == model.kind));
    has_its_constraint
        && translate_index(parent, model, &mut child.clone()).is_ok_and(|wanted| shape(&wanted) == shape(own))
}

impl Ddl<'_> {
    pub(super) async fn attach(&mut self, parent: &Arc<Table>, command: &ast::PartitionCmd) -> SqlResult<()> {
        let child = self.take_table(self.resolve_table(required(&command.name)?)?.oid).await?;
        let name = &child.name;
        if child.bound.is_some() {
            fail!(WRONG_OBJECT_TYPE, "\"{name}\" is already a partition");
        } else if child.of_type.is_some() {
            fail!(WRONG_OBJECT_TYPE, "cannot attach a typed table as partition");
        } else if !child.inherits.is_empty() || (!child.heirs.is_empty() && child.partition_key().is_none()) {
            fail!(
                WRONG_OBJECT_TYPE,
                "cannot attach inheritance {} as partition",
                if child.inherits.is_empty() { "parent" } else { "child" }
            );
        } else if self.lock_family(&child, true).await?.iter().any(|member| member.oid == parent.oid) {
            fail!(DUPLICATE_TABLE, "circular inheritance not allowed");
        }
        check_persistence(parent, &child, true)?;
        for (_, column) in child.visible_columns() {
            if column.identity.is_some() {
                fail!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "table \"{name}\" being attached contains an identity column \"{}\"",
                    column.name
                );
            } else if parent.column(&column.name).is_none() {
                fail!(
                    DATATYPE_MISMATCH,
                    "table \"{name}\" contains column \"{}\" not found in parent \"{}\"",
                    column.name,
                    parent.name
                );
            }
        }
        check_transition_tables(&child)?;
        self.partition_bound(parent, name, required(&command.bound)?).await?;
        check_has_all_of(parent, &child)?;
        if parent.foreign_keys.iter().any(|key| key.referenced_table == child.oid) {
            fail!(
                FEATURE_NOT_SUPPORTED,
                "cannot attach table \"{name}\" as a partition because it is referenced by a foreign key"
            );
        }
        self.share_identities(parent, &child, true)?;
        self.make_partition(parent.oid, child.oid, required(&command.bound)?).await
    }

    fn share_identities(&mut self, parent: &Table, child: &Arc<Table>, shares: bool) -> SqlResult<()> {
        for member in self.catalog().descendants(child) {
            for (_, model) in parent.visible_columns().filter(|(_, column)| column.identity.is_some()) {
                let (slot, shared) = (
                    column_slot(&member, &model.name)?,
                    if shares { (model.identity, model.default.clone(), 0) } else { (None, None, 0) },
                );
                self.edit_table(member.oid, |table| {
                    let column = &mut table.columns[slot];
                    (column.identity, column.default, column.default_oid) = shared;
                })?;
            }
        }
        Ok(())
    }

    /// The child has the parent's columns and constraints already.
    pub(super) async fn make_partition(
        &mut self,
        parent: Oid,
        child: Oid,
        spec: &ast::PartitionBoundSpec,
    ) -> SqlResult<()> {
        let model = self.table(parent)?;
        let bound = self.partition_bound(&model, &self.table(child)?.name, spec).await?;
        self.edit_table(child, |child| child.bound = Some(bound))?;
        self.set_parent(child, parent, true)?;
        self.settle_inheritance(child).await?;
        self.check_rows_fit(child, "partition constraint of relation").await?;
        let mut siblings = model.heirs.iter().filter_map(|&oid| self.catalog().table(oid));
        if let Some(default) = siblings.find(|sibling| sibling.bound == Some(PartitionBound::Default)) {
            self.check_rows_fit(default.oid, "updated partition constraint for default partition").await?;
        }
        for index in model.named_indexes() {
            self.pass_index(index.oid, child).await?;
        }
        for key in &model.foreign_keys {
            self.pass_foreign_key(key.constraint.oid, child).await?;
        }
        self.pass_triggers(parent).await
    }

    async fn check_rows_fit(&self, oid: Oid, subject: &str) -> SqlResult<()> {
        for table in
            self.catalog().descendants(&self.table(oid)?).iter().filter(|table| self.empty_table != Some(table.oid))
        {
            self.lock(table.oid, Recall::Writers).await?;
            let constraint = PartitionConstraint::new(self.catalog(), table, &self.request())?;
            let mut scan = TableScan::whole(&self.statement.step(), table);
            while let Some(rows) = scan.next().await? {
                for row in &rows {
                    if !constraint.admits(row, self.functions)? {
                        return Err(sql_error!(
                            CHECK_VIOLATION,
                            "{subject} \"{}\" is violated by some row",
                            table.name
                        )
                        .table(&table.name));
                    }
                }
            }
        }
        Ok(())
    }

    /// After an index was added. With `ONLY`, a partitioned table's stays invalid until each partition has one attached.
    pub(super) async fn pass_index_down(&mut self, index: Oid, recurses: bool) -> SqlResult<()> {
        let table = self.table(index)?;
        for &partition in table.heirs.iter().filter(|_| table.partition_key().is_some()) {
            if !recurses {
                return self.invalidate_index(index).await;
            }
            self.pass_index(index, partition).await?;
        }
        Ok(())
    }

    /// Gives a partitioned table's index to a partition, and so on down. An equal one that is there is attached.
    async fn pass_index(&mut self, index: Oid, partition: Oid) -> SqlResult<()> {
        let mut steps = vec![(index, partition)];
        while let Some((index, child)) = steps.pop() {
            let (parent, child) = (self.table(index)?, self.take_table(child).await?);
            let model = *required(&parent.index(index))?;
            match child.named_indexes().find(|own| own.parent.is_none() && matches(&parent, model, &child, own)) {
                Some(own) => {
                    self.set_index_parent(own.oid, Some(model))?;
                    for ancestor in self.catalog().ancestors(&parent).iter().filter(|_| !own.is_valid) {
                        let above = ancestor
                            .all_indexes()
                            .filter(|above| self.catalog().attached_index(&parent, above.oid) == Some(model));
                        for above in above.map(|above| above.oid).collect_vec() {
                            self.invalidate_index(above).await?;
                        }
                    }
                }
                None => {
                    let copy = self.copy_index(&parent, model, child.oid, true).await?;
                    steps.extend(child.heirs.iter().map(|&heir| (copy, heir)));
                }
            }
        }
        Ok(())
    }

    async fn invalidate_index(&mut self, oid: Oid) -> SqlResult<()> {
        self.lock(oid, Recall::Writers).await?;
        self.edit_table(oid, |table| table.index_mut(oid).into_iter().for_each(|own| own.is_valid = false))
    }

    fn set_index_parent(&mut self, oid: Oid, parent: Option<&Index>) -> SqlResult<()> {
        self.edit_table(oid, |table| {
            let Some(index) = table.index_mut(oid) else { return };
            index.parent = parent.map(|parent| parent.oid);
            if let Some(own) = &mut index.constraint {
                own.parent = parent.and_then(|parent| Some(parent.constraint.as_ref()?.oid));
                own.is_local = own.parent.is_none();
            }
        })
    }

    /// `ALTER INDEX ... ATTACH PARTITION`.
    pub(super) async fn attach_index(&mut self, parent: &Table, index: Oid, name: &ast::RangeVar) -> SqlResult<()> {
        let (relation, model) = (self.resolve(name)?, *required(&parent.index(index))?);
        let Relation::Index(child, oid) = &relation else {
            fail!(INVALID_OBJECT_DEFINITION, "\"{}\" is not an index", relation.name())
        };
        let own = *required(&child.index(*oid))?;
        let error = |state, reason: &str| {
            weft_types::SqlError::new(
                state,
                format!("cannot attach index \"{}\" as a partition of index \"{}\"", own.name, model.name),
            )
            .detail(reason)
        };
        if own.parent != Some(index) {
            if model.is_primary_key() && own.declared_key().iter().any(|key| !child.columns[key.slot].not_null) {
                fail!(INVALID_TABLE_DEFINITION, "invalid primary key definition");
            }
            if own.parent.is_some() || child.named_indexes().any(|other| other.parent == Some(index)) {
                return Err(error(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "An index is already attached."));
            } else if !parent.heirs.contains(&child.oid) {
                return Err(error(
                    SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "It is not an index on a partition of the table.",
                ));
            } else if !matches(parent, model, child, own) {
                return Err(error(SqlState::INVALID_OBJECT_DEFINITION, "The index definitions do not match."));
            }
            self.take_table(child.oid).await?;
            self.set_index_parent(*oid, Some(model))?;
        }
        let mut next = Some(index);
        while let Some(index) = next {
            let table = self.take_table(index).await?;
            let has_copy =
                |partition: &Arc<Table>| partition.named_indexes().any(|own| own.parent == Some(index) && own.is_valid);
            if !table.heirs.iter().filter_map(|&oid| self.catalog().table(oid)).all(has_copy) {
                break;
            }
            next = self.edit_table(index, |table| {
                table.index_mut(index).and_then(|own| {
                    own.is_valid = true;
                    own.parent
                })
            })?;
        }
        Ok(())
    }

    /// Gives each partition of the table, at any depth, the row triggers that it lacks.
    pub async fn pass_triggers(&mut self, oid: Oid) -> SqlResult<()> {
        for parent in
            self.catalog().descendants(&self.table(oid)?).into_iter().filter(|table| table.partition_key().is_some())
        {
            let parent = self.table(parent.oid)?;
            for (model, &child) in
                parent.triggers.iter().filter(|own| own.is_for_each_row).cartesian_product(&parent.heirs).collect_vec()
            {
                let child = self.table(child)?;
                let old = child.triggers.iter().find(|own| own.name == model.name);
                if old.is_some_and(|old| old.parent != Some(model.oid)) {
                    fail!(
                        DUPLICATE_OBJECT,
                        "trigger \"{}\" for relation \"{}\" already exists",
                        model.name,
                        child.name
                    );
                }
                let copy = Trigger {
                    oid: if let Some(old) = old { old.oid } else { self.new_id().await? },
                    enabled: old.map_or(model.enabled, |old| old.enabled),
                    update_of: translate_slots(&parent, &model.update_of, &child)?,
                    condition: model.condition.as_ref().map(|sql| translate_sql(&parent, sql, &child)).transpose()?,
                    parent: Some(model.oid),
                    comment: None,
                    ..model.clone()
                };
                if old != Some(&copy) {
                    self.lock(child.oid, Recall::Writers).await?;
                    self.edit_table(child.oid, |child| {
                        child.triggers.retain(|own| own.oid != copy.oid);
                        child.triggers.insert(child.triggers.partition_point(|own| own.name < copy.name), copy);
                    })?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn detach(&mut self, parent: &Arc<Table>, command: &ast::PartitionCmd) -> SqlResult<()> {
        let relation = self.resolve(required(&command.name)?)?;
        let Relation::Table(child) = &relation else { return Err(wrong_kind(&relation, "table")) };
        let mut siblings = parent.heirs.iter().filter_map(|&oid| self.catalog().table(oid));
        if command.concurrent && siblings.any(|sibling| sibling.bound == Some(PartitionBound::Default)) {
            fail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "cannot detach partitions concurrently when a default partition exists"
            );
        } else if !parent.heirs.contains(&child.oid) {
            fail!(UNDEFINED_TABLE, "relation \"{}\" is not a partition of relation \"{}\"", child.name, parent.name);
        }
        self.lock_family(&self.take_table(child.oid).await?, true).await?;
        self.share_identities(parent, child, false)?;
        self.edit_table(child.oid, |child| {
            child.bound = None;
            child.all_indexes_mut().for_each(|index| index.parent = None);
            child.constraints_mut().for_each(|constraint| constraint.parent = None);
            child.triggers.iter_mut().for_each(|trigger| trigger.parent = None);
        })?;
        self.set_parent(child.oid, parent.oid, false)?;
        self.settle_inheritance(child.oid).await?;
        let copies = child.triggers.iter().filter(|trigger| trigger.parent.is_some());
        self.drop_quietly(&Vec::from_iter(copies.map(|trigger| Address::from(trigger.oid)))).await?;
        for key in self.keys_referencing_ancestors(parent) {
            let holder = self.table(key)?;
            self.lock(holder.oid, Recall::Writers).await?;
            self.validate_link(holder.oid, key).await.map_err(|mut error| {
                if error.state == SqlState::FOREIGN_KEY_VIOLATION {
                    error.message = format!("removing partition \"{}\" violates a foreign key constraint", child.name);
                }
                error
            })?;
        }
        Ok(())
    }

    /// The foreign keys to a partitioned table, or to one that it is a partition of.
    fn keys_referencing_ancestors(&self, table: &Arc<Table>) -> Vec<Oid> {
        let mut keys = Vec::new();
        for ancestor in self.catalog().ancestors(table) {
            let all = ancestor
                .referenced_by
                .iter()
                .filter_map(|&oid| self.catalog().table(oid))
                .flat_map(|holder| &holder.foreign_keys);
            keys.extend(all.filter(|key| key.referenced_table == ancestor.oid).map(|key| key.constraint.oid));
        }
        keys
    }

    /// The foreign keys that dropping a table takes with it because it is a partition of what they refer to.
    pub fn keys_needing_partition(&self, oid: Oid) -> Vec<Oid> {
        let parent = self
            .catalog()
            .table(oid)
            .filter(|table| table.bound.is_some())
            .and_then(|table| self.catalog().table(table.inherits[0]));
        parent.map(|parent| self.keys_referencing_ancestors(parent)).unwrap_or_default()
    }
}
