//! Not-null constraints. A column has at most one.

use std::sync::Arc;

use weft_catalog::{Constraint, Table};
use weft_parser::ast::{self, ConstrType};
use weft_parser::{name_parts, string_node};
use weft_types::{Oid, SqlResult, sql_error};

use super::column::{Reach, user_slot};
use super::constraint::must_reach_children;
use crate::ddl::{Ddl, column_slot, fail, required};

/// The clause that a primary key, a serial type or `SET NOT NULL` stands for.
pub(super) fn implied(column: &str) -> ast::Constraint {
    ast::Constraint {
        contype: ConstrType::ConstrNotnull.into(),
        keys: vec![string_node(column)],
        location: -1,
        ..Default::default()
    }
}

pub(super) fn check_can_drop(table: &Table, slot: usize) -> SqlResult<()> {
    let (name, has_it) = (&table.columns[slot].name, |index: &weft_catalog::Index| {
        index.declared_key().iter().any(|key| key.slot == slot)
    });
    if table.primary_key().is_some_and(has_it) {
        fail!(INVALID_TABLE_DEFINITION, "column \"{name}\" is in a primary key");
    } else if table.named_indexes().any(|index| index.is_replica_identity && has_it(index)) {
        fail!(INVALID_TABLE_DEFINITION, "column \"{name}\" is in index used as replica identity");
    } else if table.columns[slot].identity.is_some() {
        fail!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "column \"{name}\" of relation \"{}\" is an identity column",
            table.name
        );
    } else if table.indexes.iter().any(|index| index.interleaved_in.is_some() && has_it(index)) {
        fail!(INVALID_TABLE_DEFINITION, "column \"{name}\" is in an interleaved index");
    }
    Ok(())
}

impl Ddl<'_> {
    /// `known` are tables whose rows need not be checked.
    pub(super) async fn add_not_null(
        &mut self,
        oid: Oid,
        clause: &ast::Constraint,
        recurses: bool,
        known: &[Oid],
    ) -> SqlResult<()> {
        let (table, column) = (self.table(oid)?, name_parts(&clause.keys).concat());
        let (slot, is_new_table) = (user_slot(&table, &column, "alter")?, self.empty_table == Some(oid));
        if clause.is_no_inherit && table.partition_key().is_some() {
            fail!(FEATURE_NOT_SUPPORTED, "not-null constraints on partitioned tables cannot be NO INHERIT");
        }
        let Some(old) = &table.columns[slot].not_null_constraint else {
            if !recurses && !clause.is_no_inherit && table.partition_key().is_some() && !table.heirs.is_empty() {
                return Err(must_reach_children("added to"));
            }
            let name = self.constraint_name(&table, &clause.conname, &[slot], "not_null")?;
            let mut constraint = self.new_constraint(oid, name, clause).await?;
            constraint.no_inherit |= !recurses && !table.heirs.is_empty();
            let heirs = if constraint.no_inherit { &[] } else { &table.heirs[..] };
            self.put_not_null(oid, slot, constraint, known).await?;
            for &child in heirs {
                self.pass_not_null(oid, &column, child, known).await?;
            }
            return Ok(());
        };
        let (name, relation) = (&old.name, &table.name);
        let is_renamed = !clause.conname.is_empty() && clause.conname != *name && old.is_local;
        match (old.no_inherit != clause.is_no_inherit, is_new_table) {
            (true, true) => {
                fail!(SYNTAX_ERROR, "conflicting NO INHERIT declaration for not-null constraint on column \"{column}\"")
            }
            (true, false) if clause.location < 0 => {
                fail!(FEATURE_NOT_SUPPORTED, "not-null constraint \"{name}\" on relation \"{relation}\" is NO INHERIT")
            }
            (true, false) => fail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "cannot change NO INHERIT status of NOT NULL constraint \"{name}\" on relation \"{relation}\""
            ),
            (_, true) if is_renamed => {
                fail!(SYNTAX_ERROR, "conflicting not-null constraint names \"{name}\" and \"{}\"", clause.conname)
            }
            _ if is_renamed => {
                return Err(sql_error!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "cannot create not-null constraint \"{}\" on column \"{column}\" of table \"{relation}\"",
                    clause.conname
                )
                .detail(format!("A not-null constraint named \"{name}\" already exists for this column.")));
            }
            _ if !old.is_valid && !clause.skip_validation && clause.location >= 0 => {
                fail!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "incompatible NOT VALID constraint \"{name}\" on relation \"{relation}\""
                )
            }
            _ => {}
        }
        self.edit_constraint(old.oid, |own| own.is_local |= table.bound.is_none())?;
        if clause.skip_validation { Ok(()) } else { self.validate_constraint(oid, name, recurses).await }
    }

    async fn put_not_null(&mut self, oid: Oid, slot: usize, constraint: Constraint, known: &[Oid]) -> SqlResult<()> {
        let mut table = self.table_copy(oid)?;
        let column = &mut table.columns[slot];
        column.not_null = constraint.is_valid;
        column.not_null_constraint = Some(constraint);
        if known.contains(&oid) {
            self.editor.put(table);
            return Ok(());
        }
        self.redefine(table, Vec::new()).await
    }

    /// Gives a parent's constraint on a column to a child, and so on down.
    pub(super) async fn pass_not_null(
        &mut self,
        parent: Oid,
        column: &str,
        child: Oid,
        known: &[Oid],
    ) -> SqlResult<()> {
        let mut steps = vec![(parent, child)];
        while let Some((parent, child)) = steps.pop() {
            let (parent, child) = (self.table(parent)?, self.take_table(child).await?);
            let model = required(&parent.columns[column_slot(&parent, column)?].not_null_constraint)?;
            let slot = column_slot(&child, column)?;
            match &child.columns[slot].not_null_constraint {
                Some(own) if own.no_inherit && self.empty_table == Some(child.oid) => {
                    fail!(DATATYPE_MISMATCH, "cannot define not-null constraint with NO INHERIT on column \"{column}\"")
                }
                Some(own) if own.no_inherit => {
                    fail!(
                        FEATURE_NOT_SUPPORTED,
                        "cannot change NO INHERIT status of NOT NULL constraint \"{}\" on relation \"{}\"",
                        own.name,
                        child.name
                    )
                }
                Some(own) if model.is_valid => self.validate_constraint(child.oid, &own.name, true).await?,
                Some(_) => {}
                None => {
                    self.copy_not_null(model, &child, slot, false, known).await?;
                    steps.extend(child.heirs.iter().map(|&heir| (child.oid, heir)));
                }
            }
        }
        Ok(())
    }

    /// The copy has the model's name if that is free.
    pub(super) async fn copy_not_null(
        &mut self,
        model: &Constraint,
        to: &Table,
        slot: usize,
        is_local: bool,
        known: &[Oid],
    ) -> SqlResult<()> {
        let name = if to.constraint_named(&model.name).is_none() {
            model.name.clone()
        } else {
            self.choose_name(to, &[slot], "not_null")
        };
        let is_valid = model.is_valid || self.empty_table == Some(to.oid);
        let copy = Constraint {
            is_local,
            is_valid,
            no_inherit: model.no_inherit,
            ..Constraint::new(self.new_id().await?, name)
        };
        self.put_not_null(to.oid, slot, copy, known).await
    }

    pub(super) async fn drop_not_null(&mut self, table: &Table, name: &str, reach: Reach) -> SqlResult<()> {
        let column = &table.columns[user_slot(table, name, "alter")?];
        match &column.not_null_constraint {
            _ if column.identity.is_some() => {
                fail!(SYNTAX_ERROR, "column \"{name}\" of relation \"{}\" is an identity column", table.name)
            }
            Some(constraint) => self.drop_constraint(table.oid, &constraint.name, reach).await,
            None => Ok(()),
        }
    }

    pub(super) async fn set_not_null_inheritance(
        &mut self,
        table: &Arc<Table>,
        slot: usize,
        no_inherit: bool,
    ) -> SqlResult<()> {
        let column = &table.columns[slot];
        let own = required(&column.not_null_constraint)?;
        if no_inherit && table.partition_key().is_some() {
            fail!(FEATURE_NOT_SUPPORTED, "not-null constraints on partitioned tables cannot be NO INHERIT");
        } else if no_inherit && self.catalog().constraint_inheritance(table, own) > 0 {
            fail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "cannot alter inherited constraint \"{}\" on relation \"{}\"",
                own.name,
                table.name
            );
        }
        self.edit_constraint(own.oid, |own| own.no_inherit = no_inherit)?;
        for &child in &table.heirs {
            if no_inherit {
                let heir = self.take_table(child).await?;
                let own = required(&heir.columns[column_slot(&heir, &column.name)?].not_null_constraint)?;
                self.edit_constraint(own.oid, |own| own.is_local = true)
            } else {
                self.pass_not_null(table.oid, &column.name, child, &[]).await
            }?;
        }
        Ok(())
    }
}
