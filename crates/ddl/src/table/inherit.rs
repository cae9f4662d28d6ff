//! Inheritance: a table that has another's columns and constraints, and follows changes to them.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Column, ColumnDefault, ColumnTuning, Object, Relation, Table};
use weft_parser::ast;
use weft_txn::Recall;
use weft_types::{Oid, SqlResult, sql_error};

use super::check::check_can_merge;
use super::column::{Reach, push_column};
use super::constraint::counterpart;
use super::copy::bare_copy;
use crate::ddl::{Ddl, column_slot, fail, nodes, wrong_kind};

/// Fails unless two columns that are to be one have the same type and collation.
fn check_same_type(ours: &Column, theirs: &Column, subject: &str) -> SqlResult<()> {
    if (ours.ty, ours.typmod) != (theirs.ty, theirs.typmod) {
        return Err(sql_error!(DATATYPE_MISMATCH, "{subject} \"{}\" has a type conflict", ours.name).detail(format!(
            "{} versus {}",
            theirs.ty.format(theirs.typmod),
            ours.ty.format(ours.typmod)
        )));
    } else if ours.collation != theirs.collation {
        fail!(COLLATION_MISMATCH, "{subject} \"{}\" has a collation conflict", ours.name);
    }
    Ok(())
}

/// For columns of a new table that are merged.
pub(super) fn merge_tuning(column: &mut Column, other: &ColumnTuning) -> SqlResult<()> {
    for (ours, theirs) in
        [(&mut column.tuning.storage, other.storage), (&mut column.tuning.compression, other.compression)]
    {
        if ours.zip(theirs).is_some_and(|(ours, theirs)| ours != theirs) {
            fail!(DATATYPE_MISMATCH, "column \"{}\" has a storage parameter conflict", column.name);
        }
        *ours = ours.or(theirs);
    }
    Ok(())
}

fn generation_kind(column: &Column) -> Option<bool> {
    column.generated.as_ref().map(|generated| generated.is_virtual)
}

fn expression_text(column: &Column) -> Option<String> {
    match (&column.generated, &column.default) {
        _ if column.identity.is_some() => None,
        (Some(generated), _) => Some(generated.from.expression.text.clone()),
        (_, Some(ColumnDefault::Expression(sql))) => Some(sql.text.clone()),
        (_, Some(ColumnDefault::Sequence(oid))) => Some(format!("nextval({oid})")),
        (None, None) => None,
    }
}

/// Fails unless the child already has all that the parent would give it.
pub(super) fn check_has_all_of(parent: &Table, child: &Table) -> SqlResult<()> {
    for (_, theirs) in parent.visible_columns() {
        let name = &theirs.name;
        let Some((_, ours)) = child.column(name) else {
            fail!(DATATYPE_MISMATCH, "child table is missing column \"{name}\"")
        };
        check_same_type(ours, theirs, "the child table's column")?;
        if generation_kind(ours) != generation_kind(theirs) {
            fail!(DATATYPE_MISMATCH, "column \"{name}\" in child table must be generated as it is in the parent");
        } else if ours.not_null_constraint.is_none()
            && theirs.not_null_constraint.as_ref().is_some_and(|theirs| !theirs.no_inherit)
        {
            fail!(DATATYPE_MISMATCH, "column \"{name}\" in child table \"{}\" must be marked NOT NULL", child.name);
        }
    }
    for theirs in parent.checks.iter().filter(|check| !check.constraint.no_inherit) {
        let name = &theirs.constraint.name;
        match child.checks.iter().find(|ours| ours.constraint.name == *name) {
            None => fail!(DATATYPE_MISMATCH, "child table is missing constraint \"{name}\""),
            Some(ours) if ours.expression.text != theirs.expression.text => {
                fail!(
                    DATATYPE_MISMATCH,
                    "child table \"{}\" has different definition for check constraint \"{name}\"",
                    child.name
                )
            }
            Some(_) => {}
        }
    }
    let mut pairs = parent.constraints().filter_map(|theirs| Some((theirs, counterpart(parent, &theirs.name, child)?)));
    pairs.try_for_each(|(theirs, ours)| check_can_merge(theirs, ours, child))
}

impl Ddl<'_> {
    /// Locks a table that a change is passed down to.
    pub(super) async fn take_table(&self, oid: Oid) -> SqlResult<Arc<Table>> {
        self.take(oid, Recall::Everyone).await?;
        self.table(oid)
    }

    /// The table, which is locked already, and if the change `recurses` its descendants.
    pub(super) async fn lock_family(&self, table: &Arc<Table>, recurses: bool) -> SqlResult<Vec<Arc<Table>>> {
        let family = if recurses { self.catalog().descendants(table) } else { vec![table.clone()] };
        for member in &family[1..] {
            self.lock(member.oid, Recall::Everyone).await?;
        }
        Ok(family)
    }

    /// The tables that take their columns directly from this table or composite type, locked.
    pub(super) async fn followers(&self, table: &Table, reach: Reach) -> SqlResult<Vec<Oid>> {
        let is_typed = |user: &&Object| matches!(user, Object::Table(user) if user.of_type == Some(table.oid));
        let typed = self.catalog().users_of(table.oid).filter(is_typed).map(Object::oid).collect_vec();
        if !typed.is_empty() && !reach.cascades {
            return Err(sql_error!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot alter type \"{}\" because it is the type of a typed table",
                table.name
            )
            .hint("Use ALTER ... CASCADE to alter the typed tables too."));
        }
        let followers = [typed, table.heirs.clone()].concat();
        for &follower in &followers {
            self.take_table(follower).await?;
        }
        Ok(followers)
    }

    /// All the tables in which a column must change together. None may have it from elsewhere too.
    pub(super) async fn family_for_column(
        &self,
        table: &Table,
        name: &str,
        reach: Reach,
        verb: &str,
    ) -> SqlResult<Vec<Oid>> {
        let (mut family, mut next) = (indexmap::IndexSet::from([table.oid]), 0);
        while let Some(&oid) = family.get_index(next) {
            family.extend(self.followers(&*self.table(oid)?, reach).await?);
            next += 1;
        }
        for member in family.iter().filter_map(|&oid| self.catalog().table(oid)) {
            let mut outside = member
                .inherits
                .iter()
                .filter(|oid| !family.contains(*oid))
                .filter_map(|&oid| self.catalog().table(oid));
            if outside.any(|parent| parent.column(name).is_some()) {
                fail!(INVALID_TABLE_DEFINITION, "cannot {verb} inherited column \"{name}\"");
            }
        }
        Ok(Vec::from_iter(family))
    }

    /// Adds a column that the statement defines, or merges it with the inherited one of its name.
    pub(super) fn place_column(&mut self, table: &mut Table, column: Column) -> SqlResult<usize> {
        let Some((slot, inherited)) = table.column(&column.name).filter(|(_, old)| !old.is_local) else {
            return push_column(table, column);
        };
        check_same_type(&column, inherited, "column")?;
        self.notice(format!("merging column \"{}\" with inherited definition", column.name));
        table.columns[slot].is_local = true;
        Ok(slot)
    }

    /// Gives a parent's new column to a child. Says whether the child lacked it.
    pub(super) async fn pass_column(&mut self, parent: &Table, name: &str, child: Oid) -> SqlResult<bool> {
        let (model, mut table) = (&parent.columns[column_slot(parent, name)?], self.table_copy(child)?);
        if let Some((_, own)) = table.column(name) {
            check_same_type(own, model, "the child table's column")?;
            self.notice(format!("merging definition of column \"{name}\" for child \"{}\"", table.name));
            return Ok(false);
        }
        let column = self.inherited_column(parent, model, table.of_type.is_some());
        push_column(&mut table, column)?;
        if model.default_oid != 0 {
            self.copy_expression(parent, model, &mut table).await?;
        }
        self.editor.put(table);
        Ok(true)
    }

    fn inherited_column(&self, parent: &Table, model: &Column, is_local: bool) -> Column {
        let mut column = Column { is_local, ..bare_copy(model) };
        (column.tuning.storage, column.tuning.compression) = (model.tuning.storage, model.tuning.compression);
        if parent.partition_key().is_some() && model.identity.is_some() {
            (column.identity, column.default) = (model.identity, model.default.clone());
        }
        column
    }

    /// The table that `child` is to inherit from or, with `is_partition`, to be a partition of. It is locked.
    async fn parent_named(&self, name: &ast::RangeVar, child: &Table, is_partition: bool) -> SqlResult<Arc<Table>> {
        let parent = match self.resolve(name)? {
            Relation::Table(parent) if !parent.is_materialized() => parent,
            other => return Err(wrong_kind(&other, "table")),
        };
        match (is_partition, parent.partition_key().is_some()) {
            (true, false) => fail!(INVALID_OBJECT_DEFINITION, "\"{}\" is not partitioned", parent.name),
            (false, true) => fail!(WRONG_OBJECT_TYPE, "cannot inherit from partitioned table \"{}\"", parent.name),
            (false, _) if parent.bound.is_some() => {
                fail!(WRONG_OBJECT_TYPE, "cannot inherit from partition \"{}\"", parent.name)
            }
            _ => check_persistence(&parent, child, is_partition)?,
        }
        self.take_table(parent.oid).await
    }

    /// Starts a new table with the columns of those that it inherits from, and gives them.
    pub(super) async fn take_parents_columns(
        &mut self,
        table: &mut Table,
        create: &ast::CreateStmt,
    ) -> SqlResult<Vec<Arc<Table>>> {
        let mut parents: Vec<Arc<Table>> = Vec::new();
        if create.partspec.is_some() && create.partbound.is_none() && !create.inh_relations.is_empty() {
            fail!(INVALID_OBJECT_DEFINITION, "cannot create partitioned table as inheritance child");
        } else if let Some(name) =
            nodes!(create.table_elts, ColumnDef).map(|column| &column.colname).duplicates().next()
        {
            fail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
        }
        for name in nodes!(create.inh_relations, RangeVar) {
            let parent = self.parent_named(name, table, create.partbound.is_some()).await?;
            if parents.iter().any(|earlier| earlier.oid == parent.oid) {
                fail!(DUPLICATE_TABLE, "relation \"{}\" would be inherited from more than once", parent.name);
            }
            for (_, model) in parent.visible_columns() {
                match table.column(&model.name) {
                    Some((slot, earlier)) => {
                        check_same_type(model, earlier, "inherited column")?;
                        merge_tuning(&mut table.columns[slot], &model.tuning)?;
                        self.notice(format!("merging multiple inherited definitions of column \"{}\"", model.name));
                    }
                    None => drop(push_column(table, self.inherited_column(&parent, model, false))?),
                }
            }
            parents.push(parent);
        }
        Ok(parents)
    }

    /// Gives the columns of a new table their parents' defaults and generation expressions, unless they have their own.
    pub(super) async fn inherit_expressions(&mut self, oid: Oid, parents: &[Arc<Table>]) -> SqlResult<()> {
        if parents.is_empty() {
            return Ok(());
        }
        let (own, mut table) = (self.table(oid)?, self.table_copy(oid)?);
        for (_, column @ Column { name, .. }) in own.visible_columns() {
            let models = parents.iter().filter_map(|parent| Some((parent, parent.column(name)?.1))).collect_vec();
            let Ok(kind) = models.iter().map(|(_, model)| generation_kind(model)).all_equal_value() else {
                if models.is_empty() {
                    continue;
                }
                fail!(DATATYPE_MISMATCH, "inherited column \"{name}\" has a generation conflict");
            };
            let has_own = column.default.is_some() || column.generated.is_some();
            if has_own && kind != generation_kind(column) {
                fail!(
                    INVALID_COLUMN_DEFINITION,
                    "column \"{name}\" must be generated as the column that it inherits from is"
                );
            } else if !has_own && !models.iter().filter_map(|(_, model)| expression_text(model)).all_equal() {
                return Err(sql_error!(
                    INVALID_COLUMN_DEFINITION,
                    "column \"{name}\" inherits conflicting default values"
                )
                .hint("To resolve the conflict, specify a default explicitly."));
            } else if let Some((parent, model)) = models.iter().find(|(_, model)| !has_own && model.default_oid != 0) {
                self.copy_expression(parent, model, &mut table).await?;
            }
        }
        self.editor.put(table);
        Ok(())
    }

    /// Makes a new table an heir or, given its bound, a partition.
    pub(super) async fn adopt(
        &mut self,
        parent: Oid,
        child: Oid,
        bound: Option<&ast::PartitionBoundSpec>,
    ) -> SqlResult<()> {
        let model = self.table(parent)?;
        for (_, column) in model.visible_columns() {
            if column.not_null_constraint.as_ref().is_some_and(|constraint| !constraint.no_inherit) {
                self.pass_not_null(parent, &column.name, child, &[]).await?;
            }
        }
        for check in model.checks.iter().filter(|check| !check.constraint.no_inherit) {
            self.pass_check(parent, &check.constraint.name, child).await?;
        }
        match bound {
            Some(bound) => Box::pin(self.make_partition(parent, child, bound)).await,
            None => self.set_parent(child, parent, true),
        }
    }

    pub(super) fn set_parent(&mut self, child: Oid, parent: Oid, inherits: bool) -> SqlResult<()> {
        self.edit_table(child, |child| {
            if inherits { child.inherits.push(parent) } else { child.inherits.retain(|&oid| oid != parent) }
        })?;
        self.note_references(parent, child);
        Ok(())
    }

    /// `INHERIT` or `NO INHERIT`.
    pub(super) async fn change_parent(
        &mut self,
        child: &Arc<Table>,
        name: &ast::RangeVar,
        inherits: bool,
    ) -> SqlResult<()> {
        let kinds = [
            (child.of_type.is_some(), "typed table"),
            (child.bound.is_some(), "a partition"),
            (child.partition_key().is_some(), "partitioned table"),
        ];
        if let Some((_, kind)) = kinds.into_iter().find(|kind| kind.0) {
            fail!(WRONG_OBJECT_TYPE, "cannot change inheritance of {kind}");
        }
        let parent = self.parent_named(name, child, false).await?;
        match (inherits, child.inherits.contains(&parent.oid)) {
            (true, _) if self.catalog().descendants(child).iter().any(|heir| heir.oid == parent.oid) => {
                fail!(DUPLICATE_TABLE, "circular inheritance not allowed")
            }
            (true, true) => {
                fail!(DUPLICATE_TABLE, "relation \"{}\" would be inherited from more than once", parent.name)
            }
            (true, false) => check_has_all_of(&parent, child).and_then(|()| check_transition_tables(child))?,
            (false, false) => {
                fail!(UNDEFINED_TABLE, "relation \"{}\" is not a parent of relation \"{}\"", parent.name, child.name)
            }
            (false, true) => {}
        }
        self.set_parent(child.oid, parent.oid, inherits)?;
        self.settle_inheritance(child.oid).await
    }

    /// Makes the table's own whatever it no longer inherits. A partition has nothing of its own that it also inherits.
    pub(super) async fn settle_inheritance(&mut self, oid: Oid) -> SqlResult<()> {
        let (old, catalog) = (self.take_table(oid).await?, self.catalog().clone());
        let is_local = |was_local: bool, parents: usize| parents == 0 || (was_local && old.bound.is_none());
        // Of all that a new partition declares, only its not-null constraints stay its own.
        let not_null = old.columns.iter().filter_map(|column| Some(column.not_null_constraint.as_ref()?.oid));
        let kept = Vec::from_iter(not_null.filter(|_| self.empty_table == Some(oid)));
        self.edit_table(oid, |table| {
            table
                .columns
                .iter_mut()
                .for_each(|own| own.is_local = is_local(own.is_local, catalog.column_inheritance(&old, &own.name)));
            table
                .constraints_mut()
                .filter(|own| !kept.contains(&own.oid))
                .for_each(|own| own.is_local = is_local(own.is_local, catalog.constraint_inheritance(&old, own)));
        })
    }
}

pub(super) fn check_persistence(parent: &Table, child: &Table, is_partition: bool) -> SqlResult<()> {
    match (parent.persistence.is_temporary(), child.persistence.is_temporary()) {
        (true, false) => fail!(WRONG_OBJECT_TYPE, "cannot inherit from temporary relation \"{}\"", parent.name),
        (false, true) if is_partition => fail!(
            WRONG_OBJECT_TYPE,
            "cannot create a temporary relation as partition of permanent relation \"{}\"",
            parent.name
        ),
        _ => Ok(()),
    }
}

pub(super) fn check_transition_tables(child: &Table) -> SqlResult<()> {
    match child.triggers.iter().find(|own| own.is_for_each_row && (own.old_table.is_some() || own.new_table.is_some()))
    {
        Some(trigger) => fail!(
            FEATURE_NOT_SUPPORTED,
            "trigger \"{}\" prevents table \"{}\" from becoming a child of another",
            trigger.name,
            child.name
        ),
        None => Ok(()),
    }
}
