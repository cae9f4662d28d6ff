//! Adds, renames and drops columns.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Address, Column, ColumnState, Relation, RowType, Table, TableKind};
use weft_functions::Volatility;
use weft_parser::ast::{self, ConstrType, ObjectType};
use weft_txn::Recall;
use weft_types::{NO_TYPMOD, Oid, SqlError, SqlResult, Type, sql_error};

use super::create::turn;
use super::storage::Fill;
use crate::ddl::{Ddl, column_slot, fail, required};

const COLUMNS_MAX: usize = 1600;
const SLOTS_MAX: usize = 4096;
pub(super) const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "cmax", "xmax", "cmin", "xmin", "ctid"];

fn check_column_name(name: &str) -> SqlResult<()> {
    if SYSTEM_COLUMNS.contains(&name) {
        fail!(DUPLICATE_COLUMN, "column name \"{name}\" conflicts with a system column name");
    }
    Ok(())
}

/// The slot of a column that a statement is to `verb`.
pub(super) fn user_slot(table: &Table, name: &str, verb: &str) -> SqlResult<usize> {
    match column_slot(table, name) {
        Err(_) if SYSTEM_COLUMNS.contains(&name) => {
            fail!(FEATURE_NOT_SUPPORTED, "cannot {verb} system column \"{name}\"")
        }
        found => found,
    }
}

fn column_exists(relation: &str, name: &str) -> SqlError {
    sql_error!(DUPLICATE_COLUMN, "column \"{name}\" of relation \"{relation}\" already exists")
}

pub(crate) fn check_storable(column: &Column) -> SqlResult<()> {
    if !column.ty.is_storable() {
        fail!(INVALID_TABLE_DEFINITION, "column \"{}\" has pseudo-type {}", column.name, column.ty);
    }
    Ok(())
}

pub(crate) fn check_not_own_type(relation: &str, row_type: &RowType, ty: Type) -> SqlResult<()> {
    if ty.mentions(row_type.oid) {
        fail!(INVALID_TABLE_DEFINITION, "composite type {relation} cannot be made a member of itself");
    }
    Ok(())
}

/// Numbers the column and gives its slot.
pub(crate) fn push_column(table: &mut Table, mut column: Column) -> SqlResult<usize> {
    if table.kind != TableKind::Composite {
        check_column_name(&column.name)?;
    }
    column.number = table.columns.iter().map(|column| column.number).max().unwrap_or(0) + 1;
    if table.column(&column.name).is_some() {
        fail!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", column.name);
    } else if column.number as usize > COLUMNS_MAX {
        fail!(TOO_MANY_COLUMNS, "tables can have at most {COLUMNS_MAX} columns");
    }
    check_storable(&column)?;
    check_not_own_type(&table.name, &table.row_type, column.ty)?;
    push_slot(table, column)
}

/// No slot is used twice, so hidden and dropped columns count too.
pub(super) fn push_slot(table: &mut Table, column: Column) -> SqlResult<usize> {
    if table.columns.len() >= SLOTS_MAX {
        fail!(TOO_MANY_COLUMNS, "table \"{}\" has had too many columns and index expressions", table.name);
    }
    table.columns.push(column);
    Ok(table.columns.len() - 1)
}

impl Ddl<'_> {
    pub async fn add_column(
        &mut self,
        oid: Oid,
        definition: &ast::ColumnDef,
        may_exist: bool,
        reach: Reach,
    ) -> SqlResult<()> {
        let (mut table, name) = (self.table_copy(oid)?, &definition.colname);
        if table.of_type.is_some() || table.bound.is_some() {
            fail!(
                WRONG_OBJECT_TYPE,
                "cannot add column to {}",
                if table.bound.is_some() { "a partition" } else { "typed table" }
            );
        } else if table.column(name).is_some() {
            return self.skip_or_fail(may_exist, column_exists(&table.name, name));
        } else if !reach.recurses && !table.heirs.is_empty() {
            fail!(INVALID_TABLE_DEFINITION, "column must be added to child tables too");
        }
        let (slot, constraints) = self.declare_column(&mut table, definition).await?;
        if table.columns[slot].identity.is_some() && !table.heirs.is_empty() && table.partition_key().is_none() {
            fail!(INVALID_TABLE_DEFINITION, "cannot recursively add identity column to table that has child tables");
        }
        self.editor.put(table);
        let (expressions, constraints) =
            constraints.split_at(constraints.partition_point(|constraint| turn(constraint) == 0));
        self.add_expressions(oid, expressions).await?;
        let (mut given, mut filled_with_value) = (vec![oid], Vec::new());
        while let Some(parent) = given.pop() {
            let parent = self.table(parent)?;
            let is_filled = self.fill_new_column(&parent, column_slot(&parent, name)?).await?;
            filled_with_value.extend(is_filled.then_some(parent.oid));
            for child in self.followers(&parent, reach).await? {
                given.extend(self.pass_column(&parent, name, child).await?.then_some(child));
            }
        }
        for constraint in constraints {
            match constraint.contype() {
                ConstrType::ConstrNotnull => self.add_not_null(oid, constraint, true, &filled_with_value).await?,
                _ => self.add_constraint(oid, constraint, true).await?,
            }
        }
        Ok(())
    }

    /// Gives the rows a value in a column that was just added. Says whether that is known not to be NULL.
    async fn fill_new_column(&mut self, table: &Arc<Table>, slot: usize) -> SqlResult<bool> {
        if table.kind == TableKind::Composite {
            return Ok(false);
        }
        let (column, mut new) = (&table.columns[slot], Table::clone(table));
        if column.default.is_some() || column.generated.is_some() {
            self.check_row_type_is_not_stored(table)?;
        }
        let value = match &column.generated {
            Some(generated) => self.bind_stored(&generated.from.expression, table, slot)?,
            None => weft_exec::column_default(table, slot, &self.request())?,
        };
        let mut fills = Vec::new();
        if value.volatility() == Volatility::Volatile || column.generated.is_some() || self.is_constrained(column.ty) {
            fills.push(Fill { slot, value });
        } else {
            // The rows stay as they are, and read as if they had the value.
            let value = value.evaluate(&[], self.statement, self.functions).await?;
            new.columns[slot].missing = value.with_cell(|cell| cell.map(Vec::from));
        }
        let is_filled = new.columns[slot].missing.is_some();
        self.redefine(new, fills).await?;
        self.follow_new_column(table.oid, &column.name).await?;
        self.check_queries_hold(table.oid).map(|()| is_filled)
    }

    pub async fn drop_column(&mut self, oid: Oid, slot: usize, reach: Reach) -> SqlResult<()> {
        let table = self.table(oid)?;
        let name = &table.columns[slot].name;
        if table.of_type.is_some() {
            fail!(WRONG_OBJECT_TYPE, "cannot drop column from typed table");
        } else if self.catalog().column_inheritance(&table, name) > 0 {
            fail!(INVALID_TABLE_DEFINITION, "cannot drop inherited column \"{name}\"");
        } else if !reach.recurses && table.partition_key().is_some() && !table.heirs.is_empty() {
            fail!(INVALID_TABLE_DEFINITION, "cannot drop column from only the partitioned table when partitions exist");
        }
        let (mut losing, mut next) = (vec![oid], 0);
        while let Some(&parent) = losing.get(next) {
            let parent = self.table(parent)?;
            if parent.partition_key_reads(column_slot(&parent, name)?) {
                fail!(
                    INVALID_TABLE_DEFINITION,
                    "cannot drop column \"{name}\" because it is part of the partition key of relation \"{}\"",
                    parent.name
                );
            }
            for child in self.followers(&parent, reach).await? {
                let child = self.table(child)?;
                let own = column_slot(&child, name)?;
                let is_given = |other: &Oid| {
                    !losing.contains(other)
                        && self.catalog().table(*other).is_some_and(|other| other.column(name).is_some())
                };
                if !reach.recurses {
                    self.edit_table(child.oid, |child| child.columns[own].is_local = true)?;
                } else if child.of_type.is_some()
                    || !(child.columns[own].is_local
                        || child.inherits.iter().any(is_given)
                        || losing.contains(&child.oid))
                {
                    losing.push(child.oid);
                }
            }
            next += 1;
        }
        let column = |&oid: &Oid| SqlResult::Ok(Address::column(oid, column_slot(&*self.table(oid)?, name)?));
        let columns: Vec<_> = losing.iter().map(column).try_collect()?;
        self.drop_objects(&columns, reach.cascades).await
    }

    /// What read the column is gone already.
    pub async fn remove_column(&mut self, oid: Oid, slot: usize) -> SqlResult<()> {
        self.follow_column_drop(oid, slot).await?;
        let mut table = self.table_copy(oid)?;
        let number = table.columns[slot].number;
        table.columns[slot] = Column { number, state: ColumnState::Dropped, ..Column::new("", Type::Bool, NO_TYPMOD) };
        self.redefine(table, Vec::new()).await
    }

    pub async fn rename_column(
        &mut self,
        relation: &Relation,
        old: &str,
        new: &str,
        recurses: bool,
        cascades: bool,
    ) -> SqlResult<()> {
        let mut holders = vec![relation.oid()];
        if let Relation::Table(table) | Relation::Composite(table) = relation {
            user_slot(table, old, "rename")?;
            if table.of_type.is_some() {
                fail!(WRONG_OBJECT_TYPE, "cannot rename column of typed table");
            } else if !recurses && !table.heirs.is_empty() {
                fail!(INVALID_TABLE_DEFINITION, "inherited column \"{old}\" must be renamed in child tables too");
            }
            holders = self.family_for_column(table, old, Reach { recurses, cascades }, "rename").await?;
        }
        if !matches!(relation, Relation::Composite(_)) {
            check_column_name(new)?;
        }
        for &oid in &holders {
            let relation = required(&self.catalog().relation(oid))?.clone();
            let column = self.locate_part(ObjectType::ObjectColumn, &relation, old)?;
            if self.locate_part(ObjectType::ObjectColumn, &relation, new).is_ok() {
                return Err(column_exists(relation.name(), new));
            }
            self.lock(oid, Recall::Everyone).await?;
            self.follow_column_rename(column, old, new).await?;
            let mut object = self.object(oid)?;
            object.columns_mut()[*required(&column.slot)?].name = new.into();
            self.editor.put(object);
        }
        self.spread_types().await?;
        holders.into_iter().try_for_each(|oid| self.check_queries_hold(oid))
    }
}

/// How far a change to a table goes.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    /// False with `ONLY`.
    pub recurses: bool,
    pub cascades: bool,
}
