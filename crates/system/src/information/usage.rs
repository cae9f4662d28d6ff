//! The views that say what a definition uses. A role sees only the uses of objects that it owns.

use itertools::Itertools;
use weft_catalog::{Address, ColumnState, Object};

use super::routines::named;
use crate::lookup::Viewpoint;
use crate::table::{Row, Table};

/// The routine's name as its user's rows give it.
fn specific(view: &Viewpoint, object: &Object) -> Row {
    let schema = view.schema_name(object.schema().unwrap_or_default());
    row![specific_catalog: view.database_name(), specific_schema: schema, specific_name: format!("{}_{}", object.name(), object.oid())]
}

/// A row for each of `uses` that is of the kind that `out` lists.
fn push_uses(view: &Viewpoint, out: &mut Table, user: Row, uses: &[Address]) {
    let (is_by_column, database) = (out.has("column_name"), view.database_name());
    let lists_tables = out.has("table_name") && (out.has("view_name") || out.has("routine_name"));
    let uses =
        uses.iter().filter(|used| (used.slot.is_some() || !is_by_column) && view.owns(view.scope.role, used.oid));
    for used in uses.unique_by(|used| (used.oid, used.slot.filter(|_| is_by_column))) {
        let schema = view.object(used.oid).and_then(Object::schema).map(|schema| view.schema_name(schema));
        let row = match (view.object(used.oid), view.relation(used.oid)) {
            (Some(Object::Sequence(own)), _) if out.has("sequence_name") => {
                row![sequence_catalog: database, sequence_schema: schema, sequence_name: &own.name]
            }
            (Some(Object::Sequence(_)), _) => continue,
            (_, Some(table)) if lists_tables => {
                let column = used.slot.and_then(|slot| table.columns().get(slot));
                view.table_columns(table.schema(), table.name()) + row![column_name: column.map(|column| &column.name)]
            }
            (Some(routine @ Object::Routine(_)), _) if !lists_tables && !out.has("sequence_name") => {
                match out.has("routine_name") {
                    true => row![routine_schema: schema, routine_name: format!("{}_{}", routine.name(), used.oid)],
                    false => specific(view, routine),
                }
            }
            _ => continue,
        };
        out.push_known(user.clone() + row);
    }
}

pub(super) fn by_views(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects() {
        let Object::View(own) = object else { continue };
        let user = view.table_columns(own.schema, &own.name)
            + row![view_catalog: view.database_name(), view_schema: view.schema_name(own.schema), view_name: &own.name];
        push_uses(view, out, user, &own.query.uses);
    }
}

pub(super) fn by_routines(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects() {
        let Object::Routine(own) = object else { continue };
        push_uses(view, out, named(view, own), &own.uses);
    }
}

pub(super) fn by_checks(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects() {
        let checks =
            view.table(object.oid()).map(|table| &table.checks).or(view.domain(object.oid()).map(|own| &own.checks));
        for check in checks.into_iter().flatten() {
            let schema = view.schema_name(object.schema().unwrap_or_default());
            let user = row![constraint_catalog: view.database_name(), constraint_schema: schema, constraint_name: &check.constraint.name];
            push_uses(view, out, user, &check.expression.uses);
        }
    }
}

pub(super) fn by_generated_columns(view: &Viewpoint, out: &mut Table) {
    for table in view.seen_relations("rp").filter(|table| view.owns(view.scope.role, table.oid())) {
        for column in table.columns().iter().filter(|column| column.state == ColumnState::Visible) {
            for &slot in column.generated.iter().flat_map(|generated| &generated.from.slots).unique() {
                out.push(
                    view.table_columns(table.schema(), table.name())
                        + row![column_name: &table.columns()[slot].name, dependent_column: &column.name],
                );
            }
        }
    }
}

pub(super) fn of_domains(view: &Viewpoint, out: &mut Table) {
    for table in view.seen_relations("rpv") {
        let visible = table.columns().iter().filter(|column| column.state == ColumnState::Visible);
        for column in visible.filter(|column| column.ty.is_domain() && view.owns(view.scope.role, column.ty.oid())) {
            let ty = view.data_type(column.ty, column.typmod, column.collation);
            out.push_known(view.table_columns(table.schema(), table.name()) + ty + row![column_name: &column.name]);
        }
    }
}
