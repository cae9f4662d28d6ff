//! Routines, their parameters, and triggers.

use weft_catalog::{Object, ParameterMode, Routine, RoutineKind, Trigger};
use weft_types::{Collation, NO_TYPMOD, Type};

use crate::lookup::Viewpoint;
use crate::print::{Stored, timing_name};
use crate::table::{Row, Table};

fn seen(view: &Viewpoint) -> impl Iterator<Item = &Routine> {
    view.own_objects().into_iter().filter_map(|object| match object {
        Object::Routine(routine) if view.can_see(routine.oid) => Some(&**routine),
        _ => None,
    })
}

pub(super) fn named(view: &Viewpoint, routine: &Routine) -> Row {
    let (database, schema) = (view.database_name(), view.schema_name(routine.schema));
    row![
        specific_catalog: database, specific_schema: schema, specific_name: format!("{}_{}", routine.name, routine.oid),
        routine_catalog: database, routine_schema: schema, routine_name: &routine.name,
    ]
}

/// A signature has no lengths or precisions.
fn type_names(view: &Viewpoint, ty: Type) -> Row {
    let mut row = view.data_type(ty, NO_TYPMOD, Collation::DEFAULT);
    row.0.retain(|(name, _)| *name == "data_type" || name.starts_with("udt_"));
    row
}

pub(super) fn routines(view: &Viewpoint, out: &mut Table) {
    for routine in seen(view) {
        let kind = match routine.kind {
            RoutineKind::Function => Some("FUNCTION"),
            RoutineKind::Procedure => Some("PROCEDURE"),
            RoutineKind::Aggregate(_) => None,
        };
        let result = (routine.kind != RoutineKind::Procedure).then(|| type_names(view, routine.result) + row![
            udt_catalog: None::<&str>, udt_schema: None::<&str>, udt_name: None::<&str>, type_udt_catalog: view.database_name(),
            type_udt_schema: view.schema_name(view.type_schema(routine.result)), type_udt_name: routine.result.name(), is_null_call: routine.is_strict,
        ]);
        out.push(named(view, routine) + result.unwrap_or_default() + row![
            routine_type: kind, routine_body: if routine.language == "sql" { "SQL" } else { "EXTERNAL" },
            routine_definition: view.owns(view.scope.role, routine.oid).then_some(&routine.body),
            external_language: routine.language.to_ascii_uppercase(), parameter_style: "GENERAL", is_deterministic: routine.volatility == 'i',
            sql_data_access: "MODIFIES", schema_level_routine: true, max_dynamic_result_sets: 0,
            security_type: if routine.is_security_definer { "DEFINER" } else { "INVOKER" },
        ]);
    }
}

pub(super) fn parameters(view: &Viewpoint, out: &mut Table) {
    for routine in seen(view) {
        for (parameter, position) in routine.parameters.iter().zip(1..) {
            let mode = match parameter.mode {
                ParameterMode::In | ParameterMode::Variadic => "IN",
                ParameterMode::InOut => "INOUT",
                ParameterMode::Out | ParameterMode::Table => "OUT",
            };
            out.push_known(named(view, routine) + type_names(view, parameter.ty) + row![
                ordinal_position: position, parameter_mode: mode, is_result: false, as_locator: false, dtd_identifier: position,
                parameter_name: Some(&parameter.name).filter(|name| !name.is_empty()), parameter_default: view.parameter_default(parameter),
            ]);
        }
    }
}

pub(super) fn triggers(view: &Viewpoint, out: &mut Table) {
    type FiresOn = fn(&Trigger) -> bool;
    let events: [(&str, FiresOn); 3] =
        [("INSERT", |own| own.on_insert), ("DELETE", |own| own.on_delete), ("UPDATE", |own| own.on_update)];
    for object in
        view.own_objects().into_iter().filter(|object| !object.triggers().is_empty() && view.can_see(object.oid()))
    {
        let (database, schema) = (view.database_name(), view.schema_name(object.schema().unwrap_or_default()));
        for (event, fires) in events {
            for (position, own) in object.triggers().iter().enumerate().filter(|(_, own)| fires(own)) {
                let is_alike = |other: &&Trigger| {
                    fires(other) && (other.timing, other.is_for_each_row) == (own.timing, own.is_for_each_row)
                };
                out.push(row![
                    trigger_catalog: database, trigger_schema: schema, trigger_name: &own.name, event_manipulation: event,
                    event_object_catalog: database, event_object_schema: schema, event_object_table: object.name(),
                    action_order: object.triggers()[..=position].iter().filter(is_alike).count(),
                    action_condition: view.stored(&Stored::TriggerCondition.node(own.oid, 0), false), action_statement: view.trigger_action(own),
                    action_orientation: if own.is_for_each_row { "ROW" } else { "STATEMENT" }, action_timing: timing_name(own.timing),
                    action_reference_old_table: own.old_table.as_ref(), action_reference_new_table: own.new_table.as_ref(),
                ]);
            }
        }
    }
}

pub(super) fn trigger_columns(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects().into_iter().filter(|object| view.can_see(object.oid())) {
        let (database, schema) = (view.database_name(), view.schema_name(object.schema().unwrap_or_default()));
        for (own, &slot) in object.triggers().iter().flat_map(|own| own.update_of.iter().map(move |slot| (own, slot))) {
            out.push(row![
                trigger_catalog: database, trigger_schema: schema, trigger_name: &own.name, event_object_catalog: database,
                event_object_schema: schema, event_object_table: object.name(), event_object_column: &object.columns()[slot].name,
            ]);
        }
    }
}
