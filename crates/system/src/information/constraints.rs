use std::sync::Arc;

use weft_catalog::{Constraint, Deferral, IndexKind, Object, Relation};
use weft_types::Oid;

use crate::lookup::Viewpoint;
use crate::print::{Stored, action_name};
use crate::table::{Row, Table};

fn tables(view: &Viewpoint) -> impl Iterator<Item = Arc<weft_catalog::Table>> {
    view.seen_relations("rp")
        .filter_map(|relation| if let Relation::Table(table) = relation { Some(table) } else { None })
}

fn named(view: &Viewpoint, schema: Oid, constraint: &Constraint) -> Row {
    row![
        constraint_catalog: view.database_name(), constraint_schema: view.schema_name(schema), constraint_name: &constraint.name,
        is_deferrable: constraint.deferral.is_deferrable(), initially_deferred: constraint.deferral == Deferral::InitiallyDeferred,
        enforced: constraint.is_enforced,
    ]
}

/// The primary key and the unique constraints, each with its index.
fn keys(table: &weft_catalog::Table) -> impl Iterator<Item = (&weft_catalog::Index, &Constraint)> {
    let indexes = table.named_indexes().filter(|index| !matches!(index.kind, IndexKind::Exclusion(_)));
    indexes.filter_map(|index| Some((index, index.constraint.as_ref()?)))
}

pub(super) fn of_tables(view: &Viewpoint, out: &mut Table) {
    for table in tables(view) {
        let mut push = |constraint, kind: &str, nulls_distinct: Option<bool>| {
            out.push(
                named(view, table.schema, constraint)
                    + view.table_columns(table.schema, &table.name)
                    + row![constraint_type: kind, nulls_distinct: nulls_distinct],
            );
        };
        let not_null = table.visible_columns().filter_map(|(_, column)| column.not_null_constraint.as_ref());
        not_null
            .chain(table.checks.iter().map(|check| &check.constraint))
            .for_each(|constraint| push(constraint, "CHECK", None));
        for (index, constraint) in keys(&table) {
            if index.is_primary_key() {
                push(constraint, "PRIMARY KEY", None)
            } else {
                push(constraint, "UNIQUE", Some(!index.nulls_not_distinct))
            }
        }
        table.foreign_keys.iter().for_each(|key| push(&key.constraint, "FOREIGN KEY", None));
    }
}

pub(super) fn key_columns(view: &Viewpoint, out: &mut Table) {
    for table in tables(view) {
        let mut push = |constraint, position: usize, slot: usize, in_unique: Option<usize>| {
            out.push_known(named(view, table.schema, constraint) + view.table_columns(table.schema, &table.name) + row![
                column_name: &table.columns[slot].name, ordinal_position: position + 1, position_in_unique_constraint: in_unique.map(|at| at + 1),
            ]);
        };
        for (index, constraint) in keys(&table) {
            index
                .declared_key()
                .iter()
                .enumerate()
                .for_each(|(position, key)| push(constraint, position, key.slot, None));
        }
        for key in &table.foreign_keys {
            let index = view.table(key.referenced_table).and_then(|referenced| referenced.index(key.referenced_index));
            for (position, (&slot, &referenced)) in key.slots.iter().zip(&key.referenced_slots).enumerate() {
                push(
                    &key.constraint,
                    position,
                    slot,
                    index.and_then(|index| index.key.iter().position(|own| own.slot == referenced)),
                );
            }
        }
    }
}

/// For a foreign key, these are the columns that it refers to.
pub(super) fn used_columns(view: &Viewpoint, out: &mut Table) {
    let is_by_column = out.has("column_name");
    for table in view.tables() {
        let mut push = |constraint, used: &weft_catalog::Table, slots: &[usize]| {
            for &slot in slots
                .iter()
                .take(if is_by_column { usize::MAX } else { 1 })
                .filter(|_| view.owns(view.scope.role, used.oid))
            {
                out.push_known(
                    named(view, table.schema, constraint)
                        + view.table_columns(used.schema, &used.name)
                        + row![column_name: &used.columns[slot].name],
                );
            }
        };
        if is_by_column {
            table.checks.iter().for_each(|check| push(&check.constraint, table, &check.slots));
            for (slot, column) in table.visible_columns() {
                column.not_null_constraint.iter().for_each(|constraint| push(constraint, table, &[slot]));
            }
        }
        keys(table).for_each(|(index, constraint)| {
            push(constraint, table, &Vec::from_iter(index.declared_key().iter().map(|key| key.slot)))
        });
        for key in &table.foreign_keys {
            view.table(key.referenced_table)
                .into_iter()
                .for_each(|referenced| push(&key.constraint, referenced, &key.referenced_slots));
        }
    }
}

pub(super) fn references(view: &Viewpoint, out: &mut Table) {
    for table in tables(view) {
        for key in &table.foreign_keys {
            let referenced = view.table(key.referenced_table);
            let unique = referenced
                .and_then(|table| Some((table.schema, table.index(key.referenced_index)?.constraint.as_ref()?)));
            out.push_known(named(view, table.schema, &key.constraint) + row![
                unique_constraint_catalog: unique.map(|_| view.database_name()), unique_constraint_schema: unique.map(|own| view.schema_name(own.0)),
                unique_constraint_name: unique.map(|own| &own.1.name), match_option: if key.is_full_match { "FULL" } else { "NONE" },
                update_rule: action_name(key.on_update), delete_rule: action_name(key.on_delete),
            ]);
        }
    }
}

pub(super) fn checks(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects().into_iter().filter(|object| view.owns(view.scope.role, object.oid())) {
        for constraint in object.constraints() {
            let column = object
                .columns()
                .iter()
                .find(|column| column.not_null_constraint.as_ref() == Some(constraint))
                .map(|column| &*column.name);
            let not_null = column.or(view
                .domain(object.oid())
                .filter(|domain| domain.not_null.as_ref() == Some(constraint))
                .map(|_| "VALUE"));
            let clause = not_null
                .map(|name| format!("{name} IS NOT NULL"))
                .or_else(|| view.stored(&Stored::Check.node(constraint.oid, 0), false));
            if clause.is_some() {
                out.push_known(
                    named(view, object.schema().unwrap_or_default(), constraint) + row![check_clause: clause],
                );
            }
        }
    }
}

pub(super) fn of_domains(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects() {
        let Object::DefinedType(ty) = object else { continue };
        for constraint in object.constraints() {
            out.push_known(named(view, ty.schema, constraint) + row![domain_catalog: view.database_name(), domain_schema: view.schema_name(ty.schema), domain_name: &ty.name]);
        }
    }
}
