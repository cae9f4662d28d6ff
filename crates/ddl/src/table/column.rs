//! Declares, adds, renames and drops columns.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Address, Column, ColumnState, Identity, Relation, RowType, Table, TableKind};
use weft_functions::Volatility;
use weft_parser::ast::{self, ConstrType, ObjectType};
use weft_parser::{name_parts, string_node};
use weft_txn::Recall;
use weft_types::{NO_TYPMOD, Oid, SqlError, SqlResult, Type, Typmod, sql_error};

use super::alter_column::{compression, storage};
use super::create::turn;
use super::storage::Fill;
use crate::ddl::{Ddl, column_slot, fail, nodes, refuse, required};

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

/// Folds `DEFERRABLE` and the like into the constraints that they follow.
fn with_attributes(list: &[ast::Node]) -> SqlResult<Vec<ast::Constraint>> {
    use ConstrType as C;
    let (mut constraints, mut seen) = (Vec::<ast::Constraint>::new(), Vec::new());
    for node in nodes!(list, Constraint) {
        let (clause, group) = match node.contype() {
            C::ConstrAttrDeferrable => ("DEFERRABLE", "DEFERRABLE/NOT DEFERRABLE"),
            C::ConstrAttrNotDeferrable => ("NOT DEFERRABLE", "DEFERRABLE/NOT DEFERRABLE"),
            C::ConstrAttrDeferred => ("INITIALLY DEFERRED", "INITIALLY IMMEDIATE/DEFERRED"),
            C::ConstrAttrImmediate => ("INITIALLY IMMEDIATE", "INITIALLY IMMEDIATE/DEFERRED"),
            C::ConstrAttrEnforced => ("ENFORCED", "ENFORCED/NOT ENFORCED"),
            C::ConstrAttrNotEnforced => ("NOT ENFORCED", "ENFORCED/NOT ENFORCED"),
            _ => {
                constraints.push((**node).clone());
                seen.clear();
                continue;
            }
        };
        let takes_it = |last: &&mut ast::Constraint| match last.contype() {
            C::ConstrForeign => true,
            C::ConstrCheck => clause.ends_with("ENFORCED"),
            C::ConstrPrimary | C::ConstrUnique | C::ConstrExclusion => !clause.ends_with("ENFORCED"),
            _ => false,
        };
        let Some(last) = constraints.last_mut().filter(takes_it) else {
            fail!(SYNTAX_ERROR, "misplaced {clause} clause")
        };
        if seen.contains(&group) {
            fail!(SYNTAX_ERROR, "multiple {group} clauses not allowed");
        }
        match node.contype() {
            C::ConstrAttrDeferrable | C::ConstrAttrNotDeferrable => last.deferrable = clause == "DEFERRABLE",
            C::ConstrAttrDeferred => {
                (last.initdeferred, last.deferrable) =
                    (true, last.deferrable || seen.iter().all(|seen| !seen.starts_with("DEF")))
            }
            C::ConstrAttrNotEnforced => (last.is_enforced, last.skip_validation) = (false, true),
            _ => {}
        }
        seen.push(group);
        if last.initdeferred && !last.deferrable {
            fail!(SYNTAX_ERROR, "constraint declared INITIALLY DEFERRED must be DEFERRABLE");
        }
    }
    Ok(constraints)
}

/// Fails for clauses of one column that contradict each other.
fn check_clauses(constraints: &[ast::Constraint], is_serial: bool, subject: &str) -> SqlResult<()> {
    use ConstrType as C;
    let count = |kind| constraints.iter().filter(|constraint| constraint.contype() == kind).count();
    let [defaults, identities, generations] =
        [count(C::ConstrDefault) + usize::from(is_serial), count(C::ConstrIdentity), count(C::ConstrGenerated)];
    let not_nulls = constraints.iter().filter(|constraint| constraint.contype() == C::ConstrNotnull);
    let is_implied = is_serial || identities + count(C::ConstrPrimary) > 0;
    let conflicts = [
        (defaults > 1, "multiple default values specified"),
        (identities > 1, "multiple identity specifications"),
        (generations > 1, "multiple generation clauses specified"),
        (defaults * identities > 0, "both default and identity specified"),
        (defaults * generations > 0, "both default and generation expression specified"),
        (identities * generations > 0, "both identity and generation expression specified"),
        (
            count(C::ConstrNull) > 0 && (is_implied || count(C::ConstrNotnull) > 0),
            "conflicting NULL/NOT NULL declarations",
        ),
        (
            !not_nulls.map(|own| own.is_no_inherit).chain(is_implied.then_some(false)).all_equal(),
            "conflicting NO INHERIT declarations",
        ),
    ];
    conflicts.iter().find(|conflict| conflict.0).map_or(Ok(()), |(_, what)| fail!(SYNTAX_ERROR, "{what} {subject}"))
}

impl Ddl<'_> {
    /// The type, its modifier, and whether it was written as a serial.
    fn column_type(&self, column: &str, name: &ast::TypeName) -> SqlResult<(Type, Typmod, bool)> {
        if name.setof {
            fail!(INVALID_TABLE_DEFINITION, "column \"{column}\" cannot be declared SETOF");
        }
        let serial = match name_parts(&name.names)[..] {
            ["smallserial" | "serial2"] => Type::Int2,
            ["serial" | "serial4"] => Type::Int4,
            ["bigserial" | "serial8"] => Type::Int8,
            _ => return self.resolve_type(name).map(|(ty, typmod)| (ty, typmod, false)),
        };
        refuse([(
            !name.array_bounds.is_empty() || !name.typmods.is_empty(),
            "a serial type with a modifier or array bounds",
        )])?;
        Ok((serial, NO_TYPMOD, true))
    }

    /// The column that a definition with a type describes, and whether it is a serial.
    pub fn typed_column(&self, definition: &ast::ColumnDef) -> SqlResult<(Column, bool)> {
        let (ty, typmod, is_serial) = self.column_type(&definition.colname, required(&definition.type_name)?)?;
        self.require_type(ty)?;
        let mut column = Column::new(&definition.colname, ty, typmod);
        let named =
            self.resolve_collation(definition.coll_clause.as_ref().map_or(&[], |clause| &clause.collname), ty)?;
        column.collation = named.or(self.catalog().domain(ty.oid()).map(|domain| domain.collation)).unwrap_or_default();
        Ok((column, is_serial))
    }

    /// Adds a column to the definition, or merges it with an inherited one. Gives its slot, and its clauses that are
    /// left to add once the table is in the catalog, as table constraints.
    pub async fn declare_column(
        &mut self,
        table: &mut Table,
        definition: &ast::ColumnDef,
    ) -> SqlResult<(usize, Vec<ast::Constraint>)> {
        refuse([(!definition.fdwoptions.is_empty(), "OPTIONS on a column")])?;
        let (name, mut constraints) = (&definition.colname, with_attributes(&definition.constraints)?);
        let (slot, is_serial) = match (&definition.type_name, table.column(name)) {
            (None, None) => fail!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"),
            (None, _) if constraints.iter().any(|own| own.contype() == ConstrType::ConstrIdentity) => {
                fail!(FEATURE_NOT_SUPPORTED, "identity columns are not supported on partitions or typed tables")
            }
            (None, Some((slot, _))) => (slot, false),
            (Some(_), _) => {
                let (column, is_serial) = self.typed_column(definition)?;
                (self.place_column(table, column)?, is_serial)
            }
        };
        check_clauses(&constraints, is_serial, &format!("for column \"{name}\" of table \"{}\"", table.name))?;
        let column = &mut table.columns[slot];
        if !definition.storage_name.is_empty() {
            column.tuning.storage = storage(column.ty, &definition.storage_name)?;
        }
        if !definition.compression.is_empty() {
            column.tuning.compression = compression(column.ty, &definition.compression)?;
        }
        let identity = constraints.iter().find(|own| own.contype() == ConstrType::ConstrIdentity);
        match identity {
            Some(identity) => self.add_identity(table, slot, identity).await?,
            None if is_serial => self.add_column_sequence(table, slot, &[]).await?,
            None => {}
        }
        if is_serial || identity.is_some() {
            constraints.push(super::not_null::implied(name));
        }
        constraints.retain(|own| !matches!(own.contype(), ConstrType::ConstrNull | ConstrType::ConstrIdentity));
        for constraint in &mut constraints {
            (constraint.keys, constraint.fk_attrs) = (vec![string_node(name)], vec![string_node(name)]);
        }
        constraints.sort_by_key(turn);
        Ok((slot, constraints))
    }

    pub async fn add_identity(&mut self, table: &mut Table, slot: usize, identity: &ast::Constraint) -> SqlResult<()> {
        if !table.columns[slot].ty.is_integer() {
            fail!(INVALID_PARAMETER_VALUE, "identity column type must be smallint, integer, or bigint");
        }
        table.columns[slot].identity =
            Some(if identity.generated_when == "a" { Identity::Always } else { Identity::ByDefault });
        self.add_column_sequence(table, slot, &identity.options).await
    }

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
