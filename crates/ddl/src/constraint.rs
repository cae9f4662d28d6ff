//! Adds and drops constraints.

use itertools::Itertools;
use weft_catalog::{Check, Column, ColumnState, Index, KeyColumn, Table};
use weft_exec::ExpressionKind;
use weft_parser::ast::{self, ConstrType};
use weft_parser::name_parts;
use weft_types::{NO_TYPMOD, Oid, SqlError, SqlResult, Type, sql_error};

use crate::column::{plain_column, push_slot};
use crate::ddl::{Ddl, column_slot, refuse, required};
use crate::index::{check_tablespace, elements, key_column};
use crate::names::{check_constraint_is_new, join_name};
use crate::options::Parameters;

/// What a constraint's name stands for.
#[derive(Clone, Copy)]
pub(crate) enum Constraint {
    Key(Oid),
    /// Positions in the table's lists.
    Check(usize),
    ForeignKey(usize),
    NotNull(usize),
}

pub(crate) fn find_constraint(table: &Table, name: &str) -> SqlResult<Constraint> {
    let is_named_not_null = |column: &Column| {
        column.not_null_name.clone().unwrap_or_else(|| join_name(&table.name, &[&column.name], "not_null")) == name
    };
    let key = table.all_indexes().find(|index| index.is_constraint && index.name == name);
    key.map(|index| Constraint::Key(index.oid))
        .or_else(|| table.checks.iter().position(|check| check.name == name).map(Constraint::Check))
        .or_else(|| table.foreign_keys.iter().position(|key| key.name == name).map(Constraint::ForeignKey))
        .or_else(|| {
            let found = table.visible_columns().find(|(_, column)| column.not_null && is_named_not_null(column));
            found.map(|(slot, _)| Constraint::NotNull(slot))
        })
        .ok_or_else(|| {
            sql_error!(UNDEFINED_OBJECT, "constraint \"{name}\" of relation \"{}\" does not exist", table.name)
        })
}

pub(crate) fn multiple_primary_keys(table: &Table) -> SqlError {
    sql_error!(INVALID_TABLE_DEFINITION, "multiple primary keys for table \"{}\" are not allowed", table.name)
}

impl Ddl<'_> {
    pub async fn add_constraint(&mut self, oid: Oid, constraint: &ast::Constraint) -> SqlResult<()> {
        refuse([(constraint.deferrable, "DEFERRABLE")])?;
        let mut table = self.table_copy(oid)?;
        match constraint.contype() {
            ConstrType::ConstrCheck | ConstrType::ConstrForeign if !constraint.is_enforced => {
                return Err(SqlError::unsupported("NOT ENFORCED"));
            }
            ConstrType::ConstrCheck => return self.add_check(table, constraint).await,
            ConstrType::ConstrForeign => return self.add_foreign_key(table, constraint).await,
            ConstrType::ConstrPrimary if table.has_primary_key() => {
                return Err(multiple_primary_keys(&table).at(constraint.location));
            }
            ConstrType::ConstrPrimary => {
                let row_id = table.primary.key[0].slot;
                table.columns[row_id] =
                    Column { state: ColumnState::Dropped, ..plain_column("", Type::Uuid, NO_TYPMOD) };
                table.primary = self.primary_key(&mut table, constraint).await?;
            }
            ConstrType::ConstrUnique => {
                let index = self.key_index(&table, constraint).await?;
                table.indexes.push(index);
            }
            ConstrType::ConstrNotnull => {
                refuse([(constraint.skip_validation, "NOT VALID on a not-null constraint")])?;
                let slot = column_slot(&table, &name_parts(&constraint.keys).concat())?;
                if !constraint.conname.is_empty() {
                    check_constraint_is_new(&table, &constraint.conname)?;
                    table.columns[slot].not_null_name = Some(constraint.conname.clone());
                }
                table.columns[slot].not_null = true;
            }
            _ => return Err(SqlError::unsupported("an exclusion constraint").at(constraint.location)),
        }
        self.redefine(table, Vec::new()).await
    }

    /// The index of a `PRIMARY KEY` or `UNIQUE` constraint.
    async fn key_index(&self, table: &Table, constraint: &ast::Constraint) -> SqlResult<Index> {
        let parameters = Parameters::new(&constraint.options, false)?;
        refuse([
            (constraint.deferrable, "DEFERRABLE"),
            (constraint.without_overlaps, "WITHOUT OVERLAPS"),
            (!constraint.indexname.is_empty(), "USING INDEX"),
            (parameters.names_parent(), "interleaving the index of a constraint"),
        ])?;
        check_tablespace(&constraint.indexspace)?;
        let column = |element: &ast::IndexElem| {
            let missing = || sql_error!(UNDEFINED_COLUMN, "column \"{}\" named in key does not exist", element.name);
            key_column(table, table.column(&element.name).ok_or_else(|| missing().at(constraint.location))?.0, element)
        };
        let columns = |list| elements(list).iter().map(column).collect::<SqlResult<Vec<_>>>();
        let (key, include) = (columns(&constraint.keys)?, columns(&constraint.including)?);
        let is_primary = constraint.contype() == ConstrType::ConstrPrimary;
        if let Some(slot) = key.iter().map(|column| column.slot).duplicates().next() {
            let (name, kind) = (&table.columns[slot].name, if is_primary { "primary key" } else { "unique" });
            return Err(sql_error!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in {kind} constraint")
                .at(constraint.location));
        }
        let index = self.new_index(key, include.iter().map(|column| column.slot).collect()).await?;
        let (slots, label) = if is_primary { (Vec::new(), "pkey") } else { (index.stored_slots().collect(), "key") };
        self.check_name_is_free(table.schema, &constraint.conname)?;
        if constraint.conname == table.name {
            return Err(sql_error!(DUPLICATE_TABLE, "relation \"{}\" already exists", table.name));
        }
        Ok(Index {
            name: self.constraint_name(table, &constraint.conname, &slots, label)?,
            is_unique: true,
            nulls_not_distinct: constraint.nulls_not_distinct,
            is_primary,
            is_constraint: true,
            options: parameters.tuning,
            ..index
        })
    }

    /// The primary index for a constraint, whose columns become NOT NULL.
    pub async fn primary_key(&self, table: &mut Table, constraint: &ast::Constraint) -> SqlResult<Index> {
        let index = self.key_index(table, constraint).await?;
        index.key.iter().for_each(|column| table.columns[column.slot].not_null = true);
        Ok(index)
    }

    /// The primary index on a hidden column, which is added to the table.
    pub async fn hidden_key(&self, table: &mut Table) -> SqlResult<Index> {
        let column = Column { not_null: true, state: ColumnState::RowId, ..plain_column("", Type::Uuid, NO_TYPMOD) };
        let key = KeyColumn { slot: push_slot(table, column)?, ty: Type::Uuid, descending: false, nulls_first: false };
        Ok(Index { is_unique: true, is_primary: true, ..self.new_index(vec![key], Vec::new()).await? })
    }

    pub async fn remove_primary_key(&self, table: &mut Table) -> SqlResult<()> {
        if table.interleave.is_some() || !table.children.is_empty() {
            let name = &table.name;
            return Err(sql_error!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop the primary key of table \"{name}\" because interleaving depends on it"
            )
            .hint("Use ALTER TABLE ... DROP INTERLEAVE on the child table first."));
        }
        table.primary = self.hidden_key(table).await?;
        Ok(())
    }

    async fn add_check(&mut self, mut table: Table, constraint: &ast::Constraint) -> SqlResult<()> {
        let condition = required(&constraint.raw_expr)?;
        let bound =
            self.bind(condition, ExpressionKind::Check, Some(&self.table(table.oid)?), (Type::Bool, NO_TYPMOD))?;
        let slots: Vec<_> = bound.columns().iter().copied().unique().collect();
        let check = Check {
            oid: self.store.new_id().await?,
            name: self.constraint_name(
                &table,
                &constraint.conname,
                if slots.len() == 1 { &slots } else { &[] },
                "check",
            )?,
            expression: self.stored_expression(
                condition,
                ExpressionKind::Check,
                Some(&self.table(table.oid)?),
                None,
            )?,
            slots,
        };
        table.checks.insert(table.checks.partition_point(|other| other.name < check.name), check);
        if constraint.skip_validation {
            self.editor.put(table);
            return Ok(());
        }
        self.redefine(table, Vec::new()).await
    }

    pub async fn drop_constraint(&mut self, oid: Oid, constraint: Constraint, cascades: bool) -> SqlResult<()> {
        let mut table = self.table_copy(oid)?;
        match constraint {
            Constraint::Key(index) => return self.drop_index(oid, index, cascades).await,
            Constraint::ForeignKey(position) => {
                return self.drop_foreign_key(oid, table.foreign_keys[position].oid).await;
            }
            Constraint::Check(position) => drop(table.checks.remove(position)),
            Constraint::NotNull(slot) => drop_not_null(&mut table, slot)?,
        }
        self.editor.put(table);
        Ok(())
    }

    /// Checks the rows against a constraint that may have been added as `NOT VALID`.
    pub async fn validate_constraint(&self, oid: Oid, name: &str) -> SqlResult<()> {
        let table = self.table(oid)?;
        match find_constraint(&table, name)? {
            Constraint::Check(position) => self.validate_check(&table, &table.checks[position]).await,
            Constraint::ForeignKey(position) => self.validate_link(oid, table.foreign_keys[position].oid).await,
            Constraint::NotNull(_) => Ok(()),
            Constraint::Key(_) => Err(sql_error!(
                WRONG_OBJECT_TYPE,
                "cannot validate constraint \"{name}\" of relation \"{}\"",
                table.name
            )),
        }
    }
}

pub(crate) fn drop_not_null(table: &mut Table, slot: usize) -> SqlResult<()> {
    let (column, relation) = (&mut table.columns[slot], &table.name);
    let name = &column.name;
    if column.identity.is_some() {
        return Err(sql_error!(SYNTAX_ERROR, "column \"{name}\" of relation \"{relation}\" is an identity column"));
    } else if table.primary.key.iter().any(|key| key.slot == slot) {
        return Err(sql_error!(INVALID_TABLE_DEFINITION, "column \"{name}\" is in a primary key"));
    }
    (column.not_null, column.not_null_name) = (false, None);
    Ok(())
}
