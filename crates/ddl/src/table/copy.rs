//! Copies parts of one table's definition to another that has columns of the same names: for `LIKE`, and for heirs.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{
    Address, Column, ColumnDefault, ColumnState, Constraint, Derivation, Generated, Index, IndexKind, KeyColumn,
    Placement, Privileges, Relation, StoredSql, Table,
};
use weft_parser::ast;
use weft_table::same_slot;
use weft_types::{Oid, SqlResult};

use super::index::derived_slot;
use crate::ddl::{Ddl, column_slot, fail, required};

/// The bits of a `LIKE` clause's options.
const COMMENTS: u32 = 1;
const COMPRESSION: u32 = 1 << 1;
const CONSTRAINTS: u32 = 1 << 2;
const DEFAULTS: u32 = 1 << 3;
const GENERATED: u32 = 1 << 4;
const IDENTITY: u32 = 1 << 5;
const INDEXES: u32 = 1 << 6;
const STORAGE: u32 = 1 << 8;

pub(super) fn translate_slots(from: &Table, slots: &[usize], to: &Table) -> SqlResult<Vec<usize>> {
    slots.iter().map(|&slot| same_slot(from, slot, to)).collect()
}

pub(super) fn translate_sql(from: &Table, sql: &StoredSql, to: &Table) -> SqlResult<StoredSql> {
    let translate = |&used: &Address| match used
        .slot
        .filter(|&slot| used.oid == from.oid && from.columns[slot].state == ColumnState::Visible)
    {
        Some(slot) => same_slot(from, slot, to).map(|slot| Address::column(to.oid, slot)),
        None => Ok(used),
    };
    Ok(StoredSql { text: sql.text.clone(), uses: sql.uses.iter().map(translate).try_collect()? })
}

fn translate_derivation(from: &Table, derived: &Derivation, to: &Table) -> SqlResult<Derivation> {
    Ok(Derivation {
        expression: translate_sql(from, &derived.expression, to)?,
        slots: translate_slots(from, &derived.slots, to)?,
    })
}

/// A column with the same name and type, and nothing else.
pub(super) fn bare_copy(column: &Column) -> Column {
    Column { collation: column.collation, ..Column::new(&column.name, column.ty, column.typmod) }
}

/// An index of `from` as it would be on `to`, which gains hidden columns for its expressions. It keeps its OID and name.
pub(super) fn translate_index(from: &Table, index: &Index, to: &mut Table) -> SqlResult<Index> {
    let mut translate = |slot: usize| match &from.columns[slot].derivation {
        Some(derived) => {
            let derivation = Some(translate_derivation(from, derived, to)?);
            derived_slot(to, Column { derivation, ..bare_copy(&from.columns[slot]) })
        }
        None => same_slot(from, slot, to),
    };
    Ok(Index {
        key: index
            .declared_key()
            .iter()
            .map(|key| translate(key.slot).map(|slot| KeyColumn { slot, ..*key }))
            .try_collect()?,
        include: index.include.iter().map(|&slot| translate(slot)).try_collect()?,
        predicate: index.predicate.map(translate).transpose()?,
        ..index.clone()
    })
}

impl Ddl<'_> {
    /// Builds an index like `model` on another table, and gives its OID. With `is_attached` it is a partition's.
    pub(super) async fn copy_index(
        &mut self,
        from: &Table,
        model: &Index,
        to: Oid,
        is_attached: bool,
    ) -> SqlResult<Oid> {
        let (mut table, oid) = (self.table_copy(to)?, self.new_id().await?);
        let index = translate_index(from, model, &mut table)?;
        if index.is_primary_key() && table.primary_key().is_some() {
            return Err(super::key::multiple_primary_keys(&table));
        }
        let (slots, label) = match (&index.kind, index.is_constraint()) {
            _ if index.is_primary_key() => (Vec::new(), "pkey"),
            (IndexKind::Exclusion(_), _) => (index.stored_slots().collect(), "excl"),
            (_, is_constraint) => (index.stored_slots().collect(), if is_constraint { "key" } else { "idx" }),
        };
        let (name, mut constraint) = (self.choose_name(&table, &slots, label), None);
        if let Some(model) = &model.constraint {
            let (parent, deferral) = (is_attached.then_some(model.oid), model.deferral);
            constraint = Some(Constraint {
                parent,
                deferral,
                is_local: !is_attached,
                ..Constraint::new(self.new_id().await?, name.clone())
            });
        }
        let index = Index {
            oid,
            name,
            constraint,
            placement: Placement::root(oid),
            parent: is_attached.then_some(model.oid),
            is_valid: true,
            builder: None,
            is_clustered: false,
            is_replica_identity: false,
            comment: None,
            interleaved_in: None,
            ..index
        };
        self.put_index(table, index).await.map(|()| oid)
    }

    /// Gives a column of `to` the default or the generation expression of the column of that name in `from`.
    pub(super) async fn copy_expression(&self, from: &Table, model: &Column, to: &mut Table) -> SqlResult<()> {
        let generated = model
            .generated
            .as_ref()
            .map(|own| translate_derivation(from, &own.from, to).map(|from| Generated { from, ..*own }));
        let (generated, slot) = (generated.transpose()?, column_slot(to, &model.name)?);
        let column = &mut to.columns[slot];
        (column.generated, column.default, column.default_oid) =
            (generated, model.default.clone(), self.new_id().await?);
        Ok(())
    }

    /// Gives the table to copy the rest from once the new one is in the catalog, with the clause's options.
    pub(super) async fn take_columns_like(
        &mut self,
        table: &mut Table,
        like: &ast::TableLikeClause,
    ) -> SqlResult<Option<(Arc<Table>, u32)>> {
        let (source, includes) = (self.resolve(required(&like.relation)?)?, |option| like.options & option != 0);
        let system_columns;
        let columns = match &source {
            Relation::Index(..) | Relation::Sequence(_) => {
                fail!(WRONG_OBJECT_TYPE, "relation \"{}\" is invalid in LIKE clause", source.name())
            }
            Relation::System(view) => {
                system_columns =
                    view.columns.iter().map(|&(name, ty)| Column::new(name, ty, weft_types::NO_TYPMOD)).collect_vec();
                &system_columns
            }
            _ => source.columns(),
        };
        self.require(
            source.oid(),
            if matches!(source, Relation::Composite(_)) { Privileges::USAGE } else { Privileges::SELECT },
        )?;
        self.rely_on(&[source.oid()]).await?;
        for model in columns.iter().filter(|column| column.state == ColumnState::Visible) {
            let slot = self.place_column(table, bare_copy(model))?;
            let column = &mut table.columns[slot];
            column.comment = model.comment.clone().filter(|_| includes(COMMENTS));
            let (storage, compression) = (
                model.tuning.storage.filter(|_| includes(STORAGE)),
                model.tuning.compression.filter(|_| includes(COMPRESSION)),
            );
            super::inherit::merge_tuning(
                column,
                &weft_catalog::ColumnTuning { storage, compression, ..Default::default() },
            )?;
            if let (Some(_), Some(ColumnDefault::Sequence(sequence)), true) =
                (model.identity, &model.default, includes(IDENTITY))
            {
                column.identity = model.identity;
                self.copy_column_sequence(table, slot, *sequence).await?;
            }
        }
        Ok(if let Relation::Table(source) = source { Some((source, like.options)) } else { None })
    }

    pub(super) async fn copy_expressions(&mut self, from: &Table, to: Oid, includes: u32) -> SqlResult<()> {
        let mut table = self.table_copy(to)?;
        for model in from.columns.iter().filter(|column| column.default_oid != 0) {
            if includes & if model.generated.is_some() { GENERATED } else { DEFAULTS } != 0 {
                self.copy_expression(from, model, &mut table).await?;
            }
        }
        self.editor.put(table);
        Ok(())
    }

    pub(super) async fn copy_constraints(&mut self, from: &Table, to: Oid, includes: u32) -> SqlResult<()> {
        let comment = |comment: &Option<String>| comment.clone().filter(|_| includes & COMMENTS != 0);
        for (column, model) in
            from.columns.iter().filter_map(|column| Some((column, column.not_null_constraint.as_ref()?)))
        {
            let table = self.table(to)?;
            let slot = column_slot(&table, &column.name)?;
            if table.columns[slot].not_null_constraint.is_none() {
                self.copy_not_null(model, &table, slot, true, &[]).await?;
            }
            self.edit_table(to, |table| {
                table.columns[slot]
                    .not_null_constraint
                    .as_mut()
                    .map(|own| (own.comment, own.is_local) = (comment(&model.comment), true))
            })?;
        }
        for model in from.checks.iter().filter(|_| includes & CONSTRAINTS != 0) {
            let table = self.table(to)?;
            if model.constraint.no_inherit && table.partition_key().is_some() {
                fail!(
                    INVALID_TABLE_DEFINITION,
                    "cannot add NO INHERIT constraint to partitioned table \"{}\"",
                    table.name
                );
            }
            let mut check = self.copy_check(from, model, &table).await?;
            check.constraint.comment = comment(&model.constraint.comment);
            self.put_check(to, check).await?;
        }
        for model in from.named_indexes().filter(|_| includes & INDEXES != 0) {
            let oid = self.copy_index(from, model, to, false).await?;
            self.edit_table(to, |table| table.index_mut(oid).map(|index| index.comment = comment(&model.comment)))?;
        }
        Ok(())
    }
}
