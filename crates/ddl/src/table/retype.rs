//! `ALTER COLUMN ... TYPE`.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Address, Column, ColumnDefault, Index, Object, Table, TableKind};
use weft_exec::ExpressionKind;
use weft_parser::{NodeEnum, ast, parse_expression, string_node};
use weft_types::{NO_TYPMOD, Oid, SqlResult, SqlState, Type, quote_identifier, sql_error};

use super::column::{Reach, check_not_own_type, check_storable, user_slot};
use super::storage::Fill;
use crate::ddl::{Ddl, column_slot, fail, required};

/// Whether every cell of the old type is also the cell of that value in the new.
fn keeps_cells(old: &Column, new: &Column) -> bool {
    let is_text = |ty| matches!(ty, Type::Text | Type::Varchar);
    let is_wider = new.typmod == NO_TYPMOD || (old.typmod != NO_TYPMOD && new.typmod >= old.typmod);
    (is_text(old.ty.base()) && is_text(new.ty) && is_wider)
        || (old.ty == new.ty && [old.typmod, NO_TYPMOD].contains(&new.typmod) && new.ty != Type::Bpchar)
}

impl Ddl<'_> {
    /// Changes all the types at once, so that every `USING` sees the row as it was and each table is rewritten once.
    pub async fn change_types(&mut self, oid: Oid, changes: &[(&str, &ast::ColumnDef)], reach: Reach) -> SqlResult<()> {
        let (root, mut family) = (self.table(oid)?, Vec::new());
        if let Some(name) = changes.iter().map(|(name, _)| name).duplicates().next() {
            fail!(FEATURE_NOT_SUPPORTED, "cannot alter type of column \"{name}\" twice");
        } else if root.of_type.is_some() {
            fail!(WRONG_OBJECT_TYPE, "cannot alter column type of typed table");
        }
        for (name, _) in changes {
            user_slot(&root, name, "alter")?;
            family = self.family_for_column(&root, name, reach, "alter").await?;
            if !reach.recurses && !root.heirs.is_empty() {
                fail!(
                    INVALID_TABLE_DEFINITION,
                    "type of inherited column \"{name}\" must be changed in child tables too"
                );
            }
        }
        for &member in &family {
            let (old, mut table, mut fills) = (self.table(member)?, self.table_copy(member)?, Vec::new());
            for (name, definition) in changes {
                fills.extend(self.change_type(&old, &mut table, column_slot(&old, name)?, definition).await?);
            }
            self.check_row_type_is_not_stored(&old)?;
            self.retype_derived(&mut table)?;
            self.redefine(table, fills).await?;
        }
        for (member, (name, _)) in family.into_iter().cartesian_product(changes) {
            self.revalidate_foreign_keys(member, column_slot(&*self.table(member)?, name)?).await?;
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
        let (before, using) = (&old.columns[slot], definition.raw_default.as_deref());
        let (ty, typmod) = self.resolve_type(required(&definition.type_name)?)?;
        let Column { collation, .. } = self.typed_column(definition)?.0;
        let (name, target) = (&before.name, ty.format(typmod));
        table.columns[slot] = Column { ty, typmod, collation, ..before.clone() };
        if before.generated.is_some() && using.is_some() {
            fail!(INVALID_COLUMN_DEFINITION, "cannot specify USING when altering type of generated column");
        }
        self.check_type_can_change(old, slot, &table.columns[slot])?;
        if old.kind == TableKind::Composite {
            return Ok(None);
        }
        let cannot_cast = |what: &str| {
            sql_error!(DATATYPE_MISMATCH, "{what} \"{name}\" cannot be cast automatically to type {target}")
        };
        let own = ast::ColumnRef { fields: vec![string_node(name)], location: -1 };
        let own = ast::Node { node: Some(NodeEnum::ColumnRef(own)) };
        let mut value =
            self.bind(using.unwrap_or(&own), ExpressionKind::Using, Some(old), (ty, typmod)).map_err(|error| {
                match using {
                    _ if error.state != SqlState::DATATYPE_MISMATCH => error,
                    Some(_) => {
                        cannot_cast("result of USING clause for column").hint("You might need to add an explicit cast.")
                    }
                    None => cannot_cast("column")
                        .hint(format!("You might need to specify \"USING {}::{target}\".", quote_identifier(name))),
                }
            })?;
        if let Some(generated) = &before.generated {
            value = self.bind(
                &parse_expression(&generated.from.expression.text)?,
                ExpressionKind::Using,
                Some(old),
                (ty, typmod),
            )?;
        }
        match &before.default {
            Some(ColumnDefault::Sequence(sequence)) if before.identity.is_some() => {
                self.change_sequence_type(*sequence, ty).await?
            }
            Some(ColumnDefault::Expression(default)) => {
                let node = parse_expression(&default.text)?;
                // A bare literal has had the column's type since it was stored.
                let is_literal = matches!(
                    &node.node,
                    Some(NodeEnum::AConst(ast::AConst { val: Some(ast::a_const::Val::Sval(_)), .. }))
                );
                let is_castable =
                    !is_literal || weft_functions::can_coerce(before.ty, ty, weft_functions::CastContext::Assignment);
                self.set_default(&mut table.columns[slot], Some(&node))
                    .await
                    .ok()
                    .filter(|()| is_castable)
                    .ok_or_else(|| cannot_cast("default for column"))?;
            }
            _ => {}
        }
        Ok((using.is_some() || !keeps_cells(before, &table.columns[slot])).then_some(Fill { slot, value }))
    }

    /// An index's expression has whatever type it now yields.
    fn retype_derived(&self, table: &mut Table) -> SqlResult<()> {
        let retyped = Arc::new(table.clone());
        for column in &mut table.columns {
            if let Some(derived) = &column.derivation {
                let node = parse_expression(&derived.expression.text)?;
                column.ty =
                    weft_exec::expression(&node, ExpressionKind::Index, Some(&retyped), None, &self.request())?.ty();
            }
        }
        Ok(())
    }

    fn check_type_can_change(&self, table: &Table, slot: usize, new: &Column) -> SqlResult<()> {
        let name = &new.name;
        let leads = |index: &Index, columns: usize| index.key[..columns].iter().any(|column| column.slot == slot);
        let is_shared = table
            .all_indexes()
            .any(|index| leads(index, index.placement.levels.last().map_or(0, |level| level.columns)));
        if table.partition_key_reads(slot) {
            fail!(
                INVALID_TABLE_DEFINITION,
                "cannot alter column \"{name}\" because it is part of the partition key of relation \"{}\"",
                table.name
            );
        } else if is_shared || (!table.children.is_empty() && leads(&table.primary, table.primary.key.len())) {
            fail!(
                INVALID_TABLE_DEFINITION,
                "cannot alter type of column \"{name}\" because it is part of an interleaved key"
            );
        } else if new.identity.is_some() && !new.ty.is_integer() {
            fail!(INVALID_PARAMETER_VALUE, "identity column type must be smallint, integer, or bigint");
        }
        check_storable(new)?;
        check_not_own_type(&table.name, &table.row_type, new.ty)?;
        for Address { oid, slot: column } in
            self.catalog().dependents(Address::column(table.oid, slot)).into_iter().map(|edge| edge.dependent)
        {
            let user = match self.catalog().whole_object(oid) {
                _ if column.is_some() => "by a generated column",
                Some(object) if object.triggers().iter().any(|trigger| trigger.oid == oid) => "in a trigger definition",
                Some(Object::Table(holder)) if holder.policies.iter().any(|policy| policy.oid == oid) => {
                    "in a policy definition"
                }
                Some(Object::Routine(_)) => "by a function or procedure",
                Some(Object::View(_)) => "by a view or rule",
                Some(Object::Table(holder)) if holder.oid == oid && holder.is_materialized() => "by a view or rule",
                _ => continue,
            };
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot alter type of a column used {user}")
                .detail(format!("{} depends on column \"{name}\"", self.describe(Address { oid, slot: column }))));
        }
        Ok(())
    }

    /// Values of a row type that other tables hold are not rewritten with the table.
    pub fn check_row_type_is_not_stored(&self, table: &Table) -> SqlResult<()> {
        match self.columns_holding(table.row_type.oid).first() {
            Some((user, slot)) => {
                let (kind, column) =
                    (if table.kind == TableKind::Composite { "type" } else { "table" }, &user.columns[*slot].name);
                fail!(
                    FEATURE_NOT_SUPPORTED,
                    "cannot alter {kind} \"{}\" because column \"{}.{column}\" uses its row type",
                    table.name,
                    user.name
                )
            }
            None => Ok(()),
        }
    }
}
