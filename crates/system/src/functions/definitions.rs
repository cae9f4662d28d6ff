//! The `pg_get_*def` family. Each gives NULL for an object that does not exist.

use itertools::Itertools;
use weft_catalog::Relation;
use weft_functions::declare::{Declarations, NodeTree};
use weft_functions::{Body, declare};
use weft_types::{Oid, RegKind, SqlResult, sql_error};

use crate::builtin;
use crate::lookup::Viewpoint;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["format_type"] (oid: Oid, typmod: Option<i32>) -> String, Stable cx = {
            let view = Viewpoint::of(cx)?;
            view.any_type(oid).map_or(if oid == 0 { "-" } else { "???" }.into(), |ty| view.format_type(ty, typmod))
        };
        scalar ["pg_get_expr"] (node: NodeTree<&str>, _relation: Oid) -> Option<String>, Stable cx = Viewpoint::of(cx)?.stored(&node, false);
        scalar ["pg_get_expr"] (node: NodeTree<&str>, _relation: Oid, is_pretty: bool) -> Option<String>, Stable cx =
            Viewpoint::of(cx)?.stored(&node, is_pretty);
        scalar ["pg_get_indexdef"] (oid: Oid) -> Option<String>, Stable cx = index(&Viewpoint::of(cx)?, oid, 0, false);
        scalar ["pg_get_indexdef"] (oid: Oid, column: i32, is_pretty: bool) -> Option<String>, Stable cx =
            index(&Viewpoint::of(cx)?, oid, column, is_pretty);
        scalar ["pg_get_constraintdef"] (oid: Oid) -> Option<String>, Stable cx = Viewpoint::of(cx)?.constraint_definition(oid, false);
        scalar ["pg_get_constraintdef"] (oid: Oid, is_pretty: bool) -> Option<String>, Stable cx =
            Viewpoint::of(cx)?.constraint_definition(oid, is_pretty);
        scalar ["pg_get_triggerdef"] (oid: Oid) -> Option<String>, Stable cx = Viewpoint::of(cx)?.trigger_definition(oid, false);
        scalar ["pg_get_triggerdef"] (oid: Oid, is_pretty: bool) -> Option<String>, Stable cx = Viewpoint::of(cx)?.trigger_definition(oid, is_pretty);
        scalar ["pg_get_viewdef"] (oid: Oid) -> Option<String>, Stable cx = Viewpoint::of(cx)?.view_definition(oid, false);
        scalar ["pg_get_viewdef"] (oid: Oid, is_pretty: bool) -> Option<String>, Stable cx = Viewpoint::of(cx)?.view_definition(oid, is_pretty);
        scalar ["pg_get_viewdef"] (oid: Oid, _width: i32) -> Option<String>, Stable cx = Viewpoint::of(cx)?.view_definition(oid, true);
        scalar ["pg_get_viewdef"] (name: &str) -> Option<String>, Stable cx = named_view(&Viewpoint::of(cx)?, name, false)?;
        scalar ["pg_get_viewdef"] (name: &str, is_pretty: bool) -> Option<String>, Stable cx = named_view(&Viewpoint::of(cx)?, name, is_pretty)?;
        scalar ["pg_get_ruledef"] (oid: Oid) -> Option<String>, Stable cx = Viewpoint::of(cx)?.rule_definition(oid, false);
        scalar ["pg_get_ruledef"] (oid: Oid, is_pretty: bool) -> Option<String>, Stable cx = Viewpoint::of(cx)?.rule_definition(oid, is_pretty);
        scalar ["pg_get_partkeydef"] (oid: Oid) -> Option<String>, Stable cx = {
            let view = Viewpoint::of(cx)?;
            view.table(oid).and_then(|table| view.partition_key_definition(table))
        };
        scalar ["pg_get_partition_constraintdef"] (oid: Oid) -> Option<String>, Stable cx = Viewpoint::of(cx)?.partition_constraint(oid);
        scalar ["pg_get_function_arguments"] (oid: Oid) -> Option<String>, Stable cx = arguments(&Viewpoint::of(cx)?, oid, true);
        scalar ["pg_get_function_identity_arguments"] (oid: Oid) -> Option<String>, Stable cx = arguments(&Viewpoint::of(cx)?, oid, false);
        scalar ["pg_get_function_result"] (oid: Oid) -> Option<String>, Stable cx = {
            let view = Viewpoint::of(cx)?;
            let of_builtin = |own: &weft_functions::Function| format!("{}{}", if matches!(own.body, Body::Set(_)) { "SETOF " } else { "" }, own.returns);
            view.routine(oid).and_then(|routine| view.routine_result(routine)).or(builtin::function(oid).map(of_builtin))
        };
        scalar ["pg_get_functiondef"] (oid: Oid) -> Option<String>, Stable cx = {
            let view = Viewpoint::of(cx)?;
            match view.routine(oid) {
                Some(routine) if matches!(routine.kind, weft_catalog::RoutineKind::Aggregate(_)) => {
                    return Err(sql_error!(WRONG_OBJECT_TYPE, "\"{}\" is an aggregate function", routine.name));
                }
                routine => routine.map(|routine| view.routine_definition(routine)),
            }
        };
        scalar ["pg_get_function_sqlbody"] (oid: Oid) -> Option<String>, Stable cx =
            Viewpoint::of(cx)?.routine(oid).filter(|routine| routine.has_sql_body).map(|routine| routine.body.clone());
        scalar ["pg_get_function_arg_default"] (oid: Oid, position: i32) -> Option<String>, Stable cx = {
            let view = Viewpoint::of(cx)?;
            view.routine(oid).and_then(|routine| view.parameter_default(routine.parameters.get(usize::try_from(position).ok()?.checked_sub(1)?)?))
        };
        scalar ["pg_get_statisticsobjdef"] (oid: Oid) -> Option<String>, Stable cx = Viewpoint::of(cx)?.statistics_definition(oid);
        scalar ["pg_get_statisticsobjdef_columns"] (oid: Oid) -> Option<String>, Stable cx = Viewpoint::of(cx)?.statistics_columns(oid);
    }
}

/// With a column's number, only that column.
fn index(view: &Viewpoint, oid: Oid, column: i32, is_pretty: bool) -> Option<String> {
    let Relation::Index(table, _) = view.relation(oid)? else { return None };
    let index = table.index(oid)?;
    let Some(position) = usize::try_from(column).ok()?.checked_sub(1) else {
        return Some(view.index_definition(&table, index, is_pretty));
    };
    let slot = index.declared_key().iter().map(|key| key.slot).chain(index.include.iter().copied()).nth(position);
    Some(slot.map(|slot| view.key_part(&table, slot, is_pretty)).unwrap_or_default())
}

fn named_view(view: &Viewpoint, name: &str, is_pretty: bool) -> SqlResult<Option<String>> {
    Ok(view.view_definition(view.object_oid(RegKind::Class, name)?, is_pretty))
}

fn arguments(view: &Viewpoint, oid: Oid, has_defaults: bool) -> Option<String> {
    let own = view.routine(oid).map(|routine| view.routine_arguments(routine, has_defaults));
    own.or_else(|| builtin::function(oid).map(|function| function.args.iter().join(", ")))
}
