//! Defines, changes and drops columns.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Column, ColumnDefault, ColumnState, Identity, Object, Table};
use weft_exec::ExpressionKind;
use weft_functions::Volatility;
use weft_parser::ast::{self, ConstrType};
use weft_parser::{NodeEnum, name_parts, string_node};
use weft_types::{NO_TYPMOD, Oid, SqlError, SqlResult, Type, Typmod, sql_error};

use crate::ddl::{Ddl, column_slot, nodes, refuse, required};
use crate::drop::Part;
use crate::storage::Fill;

const COLUMNS_MAX: usize = 1600;
const SLOTS_MAX: usize = 4096;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "cmax", "xmax", "cmin", "xmin", "ctid"];

pub(crate) fn plain_column(name: &str, ty: Type, typmod: Typmod) -> Column {
    let (not_null, not_null_name, default, identity, missing, derivation) = Default::default();
    let (name, state) = (name.into(), ColumnState::Visible);
    Column { name, number: 0, ty, typmod, not_null, not_null_name, default, identity, missing, state, derivation }
}

pub(crate) fn check_column_name(name: &str) -> SqlResult<()> {
    if SYSTEM_COLUMNS.contains(&name) {
        return Err(sql_error!(DUPLICATE_COLUMN, "column name \"{name}\" conflicts with a system column name"));
    }
    Ok(())
}

pub(crate) fn column_exists(table: &Table, name: &str) -> SqlError {
    sql_error!(DUPLICATE_COLUMN, "column \"{name}\" of relation \"{}\" already exists", table.name)
}

/// Numbers the column and gives its slot.
pub(crate) fn push_column(table: &mut Table, mut column: Column) -> SqlResult<usize> {
    let name = &column.name;
    check_column_name(name)?;
    column.number = table.columns.iter().map(|column| column.number).max().unwrap_or(0) + 1;
    if table.column(name).is_some() {
        return Err(sql_error!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once"));
    } else if column.number as usize > COLUMNS_MAX {
        return Err(sql_error!(TOO_MANY_COLUMNS, "tables can have at most {COLUMNS_MAX} columns"));
    } else if !column.ty.is_storable() {
        return Err(sql_error!(INVALID_TABLE_DEFINITION, "column \"{name}\" has pseudo-type {}", column.ty));
    }
    push_slot(table, column)
}

/// No slot is used twice, so hidden and dropped columns count too.
pub(crate) fn push_slot(table: &mut Table, column: Column) -> SqlResult<usize> {
    if table.columns.len() >= SLOTS_MAX {
        return Err(sql_error!(
            TOO_MANY_COLUMNS,
            "table \"{}\" has had too many columns and index expressions",
            table.name
        ));
    }
    table.columns.push(column);
    Ok(table.columns.len() - 1)
}

/// Text is compared by its bytes.
pub(crate) fn check_collation(collation: &[ast::Node], ty: Type) -> SqlResult<()> {
    match name_parts(collation).last() {
        None => Ok(()),
        Some(_) if ty.category() != weft_types::Category::String => {
            Err(sql_error!(DATATYPE_MISMATCH, "collations are not supported by type {ty}"))
        }
        Some(&("C" | "POSIX" | "default" | "ucs_basic")) => Ok(()),
        Some(name) => Err(SqlError::unsupported(format_args!("collation \"{name}\""))),
    }
}

/// The type, its modifier, and whether it was written as a serial.
fn column_type(definition: &ast::ColumnDef) -> SqlResult<(Type, Typmod, bool)> {
    let name = required(&definition.type_name)?;
    if name.setof {
        return Err(sql_error!(INVALID_TABLE_DEFINITION, "column \"{}\" cannot be declared SETOF", definition.colname));
    }
    let serial = match name_parts(&name.names)[..] {
        ["smallserial" | "serial2"] => Some(Type::Int2),
        ["serial" | "serial4"] => Some(Type::Int4),
        ["bigserial" | "serial8"] => Some(Type::Int8),
        _ => None,
    };
    let (ty, typmod) = match serial {
        Some(ty) if name.array_bounds.is_empty() && name.typmods.is_empty() => (ty, NO_TYPMOD),
        Some(_) => return Err(SqlError::unsupported("a serial type with a modifier or array bounds").at(name.location)),
        None => weft_exec::resolve_type(name)?,
    };
    check_collation(definition.coll_clause.as_ref().map_or(&[], |clause| &clause.collname), ty)?;
    Ok((ty, typmod, serial.is_some()))
}

impl Ddl<'_> {
    /// Adds a column to the definition. Gives its slot, and its constraints that are left to add as table constraints.
    pub async fn define_column(
        &mut self,
        table: &mut Table,
        definition: &ast::ColumnDef,
    ) -> SqlResult<(usize, Vec<ast::Constraint>)> {
        refuse([
            (!definition.compression.is_empty(), "COMPRESSION"),
            (!definition.storage_name.is_empty(), "STORAGE"),
            (!definition.fdwoptions.is_empty(), "OPTIONS on a column"),
        ])?;
        let (ty, typmod, is_serial) = column_type(definition)?;
        let slot = push_column(table, plain_column(&definition.colname, ty, typmod))?;
        let subject = format!("for column \"{}\" of table \"{}\"", definition.colname, table.name);
        let (mut is_nullable, mut constraints) = (false, Vec::new());
        if is_serial {
            self.add_column_sequence(table, slot, &[]).await?;
        }
        for constraint in nodes!(definition.constraints, Constraint) {
            let conflict = |what: &str| Err(sql_error!(SYNTAX_ERROR, "{what} {subject}").at(constraint.location));
            let column = &mut table.columns[slot];
            match constraint.contype() {
                ConstrType::ConstrNull => is_nullable = true,
                ConstrType::ConstrNotnull => {
                    column.not_null = true;
                    column.not_null_name = Some(constraint.conname.clone()).filter(|name| !name.is_empty());
                }
                ConstrType::ConstrDefault if column.identity.is_none() && column.default.is_some() => {
                    return conflict("multiple default values specified");
                }
                ConstrType::ConstrIdentity if column.identity.is_some() => {
                    return conflict("multiple identity specifications");
                }
                ConstrType::ConstrDefault | ConstrType::ConstrIdentity if column.default.is_some() => {
                    return conflict("both default and identity specified");
                }
                ConstrType::ConstrDefault => {
                    column.default = Some(self.bind_default(column, required(&constraint.raw_expr)?).await?);
                }
                ConstrType::ConstrIdentity => self.add_identity(table, slot, constraint).await?,
                ConstrType::ConstrGenerated => return Err(SqlError::unsupported("a generated column")),
                ConstrType::ConstrAttrNotDeferrable
                | ConstrType::ConstrAttrImmediate
                | ConstrType::ConstrAttrEnforced => {}
                ConstrType::ConstrAttrDeferrable | ConstrType::ConstrAttrDeferred => {
                    return Err(SqlError::unsupported("DEFERRABLE"));
                }
                ConstrType::ConstrAttrNotEnforced => return Err(SqlError::unsupported("NOT ENFORCED")),
                _ => {
                    let own = vec![string_node(&definition.colname)];
                    constraints.push(ast::Constraint { keys: own.clone(), fk_attrs: own, ..(**constraint).clone() });
                }
            }
            if is_nullable && table.columns[slot].not_null {
                return conflict("conflicting NULL/NOT NULL declarations");
            }
        }
        Ok((slot, constraints))
    }

    pub async fn add_identity(&mut self, table: &mut Table, slot: usize, identity: &ast::Constraint) -> SqlResult<()> {
        if !table.columns[slot].ty.is_integer() {
            return Err(sql_error!(
                INVALID_PARAMETER_VALUE,
                "identity column type must be smallint, integer, or bigint"
            ));
        }
        table.columns[slot].identity =
            Some(if identity.generated_when == "a" { Identity::Always } else { Identity::ByDefault });
        self.add_column_sequence(table, slot, &identity.options).await
    }

    pub async fn bind_default(&self, column: &Column, node: &ast::Node) -> SqlResult<ColumnDefault> {
        let bound =
            self.bind(node, ExpressionKind::Default, None, (column.ty, column.typmod)).map_err(|mut error| {
                // The binder does not know the column's name.
                error.message = error.message.replacen("column is of", &format!("column \"{}\" is of", column.name), 1);
                error
            })?;
        self.rely_on(bound.relations()).await?;
        Ok(match (&node.node, bound.relations()) {
            (Some(NodeEnum::FuncCall(call)), &[sequence])
                if name_parts(&call.funcname).last() == Some(&"nextval")
                    && self.catalog().sequence(sequence).is_some() =>
            {
                ColumnDefault::Sequence(sequence)
            }
            _ => {
                let target = Some((column.ty, column.typmod));
                ColumnDefault::Expression(self.stored_expression(node, ExpressionKind::Default, None, target)?)
            }
        })
    }

    pub async fn add_column(&mut self, oid: Oid, definition: &ast::ColumnDef, may_exist: bool) -> SqlResult<()> {
        let (before, mut table) = (self.catalog().clone(), self.table_copy(oid)?);
        if table.column(&definition.colname).is_some() {
            return self.skip_or_fail(may_exist, column_exists(&table, &definition.colname));
        }
        let (slot, constraints) = self.define_column(&mut table, definition).await?;
        let value = weft_exec::column_default(&Arc::new(table.clone()), slot, &self.request())?;
        let mut fills = Vec::new();
        if value.volatility() == Volatility::Volatile {
            fills.push(Fill { slot, value });
        } else {
            // The rows stay as they are, and read as if they had the value.
            let value = value.evaluate(&[], self.statement, self.functions).await?;
            table.columns[slot].missing = value.with_cell(|cell| cell.map(Vec::from));
        }
        self.redefine(table, fills).await?;
        self.keep_view_columns(&before, oid).await?;
        for constraint in &constraints {
            self.add_constraint(oid, constraint).await?;
        }
        Ok(())
    }

    pub async fn drop_column(&mut self, oid: Oid, slot: usize, cascades: bool) -> SqlResult<()> {
        self.drop_dependents(oid, Part::Column(slot), cascades).await?;
        let mut table = self.table_copy(oid)?;
        if table.index_reads(&table.primary, slot) {
            self.remove_primary_key(&mut table).await?;
        }
        table.indexes = table.indexes.iter().filter(|index| !table.index_reads(index, slot)).cloned().collect();
        table.checks.retain(|check| !check.slots.contains(&slot));
        let Column { number, ty, .. } = table.columns[slot];
        table.columns[slot] = Column { number, state: ColumnState::Dropped, ..plain_column("", ty, NO_TYPMOD) };
        let keys: Vec<_> =
            table.foreign_keys.iter().filter(|key| key.slots.contains(&slot)).map(|key| key.oid).collect();
        self.redefine(table, Vec::new()).await?;
        for key in keys {
            self.drop_foreign_key(oid, key).await?;
        }
        Ok(())
    }

    /// Changes all the types at once, so that every `USING` sees the row as it was and the table is rewritten once.
    pub async fn change_types(&mut self, oid: Oid, changes: &[(&str, &ast::ColumnDef)]) -> SqlResult<()> {
        if let Some(name) = changes.iter().map(|(name, _)| name).duplicates().next() {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot alter type of column \"{name}\" twice"));
        }
        let (old, mut table, mut fills) = (self.table(oid)?, self.table_copy(oid)?, Vec::new());
        for (name, definition) in changes {
            fills.extend(self.change_type(&old, &mut table, column_slot(&old, name)?, definition).await?);
        }
        self.redefine(table, fills).await?;
        for (name, definition) in changes {
            for constraint in Vec::from_iter(nodes!(definition.constraints, Constraint)) {
                self.add_constraint(oid, constraint).await?;
            }
            self.revalidate_foreign_keys(oid, column_slot(&old, name)?).await?;
        }
        Ok(())
    }

    /// Gives the conversion of the values, unless their cells stay as they are.
    async fn change_type(
        &mut self,
        old: &Arc<Table>,
        table: &mut Table,
        slot: usize,
        definition: &ast::ColumnDef,
    ) -> SqlResult<Option<Fill>> {
        let (ty, typmod) = weft_exec::resolve_type(required(&definition.type_name)?)?;
        check_collation(definition.coll_clause.as_ref().map_or(&[], |clause| &clause.collname), ty)?;
        self.check_type_can_change(old, slot, ty)?;
        let (before, column) = (&old.columns[slot], &mut table.columns[slot]);
        (column.ty, column.typmod) = (ty, typmod);
        let (name, target) = (&before.name, ty.format(typmod));
        if let Some(ColumnDefault::Expression(default)) = &before.default {
            self.bind_default(column, &weft_parser::parse_expression(default)?).await.map_err(|_| {
                sql_error!(
                    DATATYPE_MISMATCH,
                    "default for column \"{name}\" cannot be cast automatically to type {target}"
                )
            })?;
        }
        let own = ast::ColumnRef { fields: vec![string_node(name)], location: -1 };
        let own = ast::Node { node: Some(NodeEnum::ColumnRef(own)) };
        let using = definition.raw_default.as_deref();
        let value =
            self.bind(using.unwrap_or(&own), ExpressionKind::Using, Some(old), (ty, typmod)).map_err(|error| {
                if using.is_some() || error.state != weft_types::SqlState::DATATYPE_MISMATCH {
                    return error;
                }
                sql_error!(DATATYPE_MISMATCH, "column \"{name}\" cannot be cast automatically to type {target}").hint(
                    format!("You might need to specify \"USING {}::{target}\".", weft_types::quote_identifier(name)),
                )
            })?;
        let is_text = |ty| matches!(ty, Type::Text | Type::Varchar);
        let is_wider = typmod == NO_TYPMOD || (before.typmod != NO_TYPMOD && typmod >= before.typmod);
        let keeps_cells = using.is_none() && is_text(before.ty) && is_text(ty) && is_wider;
        let is_derived_from =
            |column: &Column| column.derivation.as_ref().is_some_and(|derived| derived.slots.contains(&slot));
        refuse([(
            !keeps_cells && old.columns.iter().any(is_derived_from),
            "changing the type of a column in an index's expression",
        )])?;
        if let (Some(_), Some(ColumnDefault::Sequence(sequence))) = (before.identity, &before.default) {
            self.change_sequence_type(*sequence, ty).await?;
        }
        Ok((!keeps_cells).then_some(Fill { slot, value }))
    }

    fn check_type_can_change(&self, table: &Table, slot: usize, ty: Type) -> SqlResult<()> {
        let (name, is_key) =
            (&table.columns[slot].name, |columns| table.primary.key[..columns].iter().any(|c| c.slot == slot));
        let is_viewed =
            |object: &Object| matches!(object, Object::View(view) if view.columns_used.contains(&(table.oid, slot)));
        let shared = |index: &weft_catalog::Index| index.placement.levels.last().map_or(0, |level| level.columns);
        let is_shared =
            table.all_indexes().any(|index| index.key[..shared(index)].iter().any(|column| column.slot == slot));
        if self.catalog().objects().any(is_viewed) {
            Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot alter type of a column used by a view or rule"))
        } else if is_shared || (!table.children.is_empty() && is_key(table.primary.key.len())) {
            Err(sql_error!(
                INVALID_TABLE_DEFINITION,
                "cannot alter type of column \"{name}\" because it is part of an interleaved key"
            ))
        } else if !ty.is_storable() {
            Err(sql_error!(INVALID_TABLE_DEFINITION, "column \"{name}\" has pseudo-type {ty}"))
        } else if table.columns[slot].identity.is_some() && !ty.is_integer() {
            Err(sql_error!(INVALID_PARAMETER_VALUE, "identity column type must be smallint, integer, or bigint"))
        } else if table.all_indexes().any(|index| index.key.iter().any(|column| column.slot == slot)) {
            crate::index::check_key_type(ty)
        } else {
            Ok(())
        }
    }
}
