//! Functions that find objects and tell about them.

use weft_catalog::{Address, ColumnDefault, Object, Relation};
use weft_functions::declare::{Declarations, Name, RegClass, RegType, Texts, Vector};
use weft_functions::{Context, Function, Volatility, columns, declare};
use weft_types::{Array, Oid, RegKind, SqlResult, SqlState, Type, Value, sql_error};

use crate::lookup::Viewpoint;
use crate::{builtin, pg};

columns!(OptionRow { option_name: String, option_value: Option<String> });
columns!(Keyword { word: String, catcode: u8, barelabel: bool, catdesc: String, baredesc: String });
columns!(Available { name: Name<String>, default_version: String, comment: String });
columns!(TreeRow { relid: RegClass<Value>, parentrelid: RegClass<Value>, isleaf: bool, level: i32 });

pub(super) fn declare(all: &mut Declarations) {
    for kind in RegKind::ALL.into_iter().filter(|&kind| !kind.is_of_search()) {
        let find = move |args: &[Value], context: &Context| match args.first().and_then(Value::as_str) {
            Some(name) => Ok(absent_as_null(Value::parse(kind.ty(), name, &context.style))?.into()),
            None => Ok(Value::Null),
        };
        all.add(
            &[(&*format!("to_{}", kind.ty().name()).leak()).into()],
            Function::computed(&[Type::Text], kind.ty(), Volatility::Stable, find),
        );
    }
    declare! { all;
        scalar ["to_regtypemod"] (name: &str) -> Option<i32>, Stable cx = absent_as_null(Viewpoint::of(cx)?.type_named(name))?.map(|ty| ty.1);
        scalar ["pg_basetype"] (oid: RegType<Oid>) -> RegType<Value>, Stable cx =
            RegType(Viewpoint::of(cx)?.any_type(oid.0).map(|ty| Value::Reg(RegKind::Type, ty.base().oid())).into());
        scalar ["pg_get_userbyid"] (oid: Oid) -> Name<String>, Stable cx =
            Name(Viewpoint::of(cx)?.role_by_oid(oid).map_or(format!("unknown (OID={oid})"), |role| role.name.clone()));
        scalar ["obj_description"] (oid: Oid) -> Option<String>, Stable cx = description(oid, None, cx)?;
        scalar ["obj_description", "shobj_description"] (oid: Oid, catalog: Name<&str>) -> Option<String>, Stable cx = description(oid, Some(&catalog), cx)?;
        scalar ["col_description"] (oid: Oid, number: i32) -> Option<String>, Stable cx = Viewpoint::of(cx)?.object(oid)
            .and_then(|object| object.columns().iter().find(|column| number > 0 && i32::from(column.number) == number)?.comment.clone());
        scalar ["pg_describe_object"] (_class: Oid, oid: Oid, number: i32) -> Option<String>, Stable cx = {
            let view = Viewpoint::of(cx)?;
            let slot = view.object(oid).and_then(|object| object.columns().iter().position(|column| number > 0 && i32::from(column.number) == number));
            pg::class_of(&view, oid).map(|_| view.describe(&view.scope, Address { oid, slot }))
        };
        scalar ["pg_table_is_visible"] (oid: Oid) -> Option<bool>, Stable cx = {
            let view = Viewpoint::of(cx)?;
            view.relation(oid).map(|own| view.find_relation(&view.scope, None, own.name()).is_some_and(|found| found.oid() == oid))
        };
        scalar ["pg_type_is_visible"] (oid: Oid) -> Option<bool>, Stable cx = {
            let view = Viewpoint::of(cx)?;
            view.any_type(oid).map(|ty| view.is_type_visible(ty))
        };
        scalar ["pg_function_is_visible"] (oid: Oid) -> Option<bool>, Stable cx = {
            let view = Viewpoint::of(cx)?;
            view.routine(oid).map(|routine| view.is_routine_visible(routine)).or(builtin::function(oid).map(|_| true))
        };
        scalar ["pg_operator_is_visible", "pg_collation_is_visible", "pg_opclass_is_visible", "pg_opfamily_is_visible",
            "pg_ts_config_is_visible", "pg_ts_dict_is_visible", "pg_ts_parser_is_visible", "pg_ts_template_is_visible",
            "pg_conversion_is_visible", "pg_statistics_obj_is_visible"] (oid: Oid) -> Option<bool>, Stable cx = {
            let view = Viewpoint::of(cx)?;
            let schema = view.object(oid).and_then(Object::schema);
            schema.map(|schema| view.search_schemas(&view.scope).contains(&schema)).or((1..weft_catalog::FIRST_USER_OID).contains(&oid).then_some(true))
        };
        scalar ["pg_my_temp_schema"] () -> Oid, Stable cx = temp_schema(&Viewpoint::of(cx)?).unwrap_or(0);
        scalar ["pg_trigger_depth"] () -> i32, Stable _ = weft_exec::trigger_depth();
        scalar ["pg_is_other_temp_schema"] (oid: Oid) -> bool, Stable cx = {
            let view = Viewpoint::of(cx)?;
            matches!(view.object(oid), Some(Object::Schema(schema)) if schema.session.is_some()) && temp_schema(&view) != Some(oid)
        };
        scalar ["pg_get_serial_sequence"] (table: &str, column: &str) -> Option<String>, Stable cx = serial_sequence(&Viewpoint::of(cx)?, table, column)?;
        scalar ["pg_relation_is_publishable"] (oid: RegClass<Oid>) -> Option<bool>, Stable cx =
            Viewpoint::of(cx)?.relation(oid.0).map(|own| matches!(own, Relation::Table(table) if !table.is_materialized() && !table.persistence.is_temporary()));
        scalar ["pg_relation_is_updatable"] (oid: RegClass<Oid>, with_triggers: bool) -> i32, Stable cx = Viewpoint::of(cx)?.writes(oid.0, None, with_triggers).0;
        scalar ["pg_column_is_updatable"] (oid: RegClass<Oid>, number: i16, with_triggers: bool) -> bool, Stable cx =
            number > 0 && Viewpoint::of(cx)?.writes(oid.0, Some(number as usize - 1), with_triggers).updates();
        scalar ["pg_relation_filenode"] (oid: RegClass<Oid>) -> Option<Oid>, Stable cx =
            Viewpoint::of(cx)?.table(oid.0).filter(|table| table.partition_key().is_none()).map(|table| table.primary.storage.0 as Oid);
        scalar ["pg_tablespace_location"] (_oid: Oid) -> &str, Stable _ = "";
        set ["pg_partition_ancestors"] (oid: RegClass<Oid>) -> RegClass<Value>, Stable cx =
            ancestors(&Viewpoint::of(cx)?, oid.0).into_iter().map(|oid| Ok(class(Some(oid))));
        scalar ["pg_partition_root"] (oid: RegClass<Oid>) -> RegClass<Value>, Stable cx = class(ancestors(&Viewpoint::of(cx)?, oid.0).pop());
        set ["pg_partition_tree"] (oid: RegClass<Oid>) -> TreeRow, Stable cx = partition_tree(&Viewpoint::of(cx)?, oid.0).into_iter().map(Ok);
        scalar ["oidvectortypes"] (oids: Vector<&Array>) -> String, Stable cx = {
            let view = Viewpoint::of(cx)?;
            let name = |oid: &Value| view.object_name(RegKind::Type, oid.as_oid()?);
            itertools::join(oids.values().iter().filter_map(name), ", ")
        };
        set ["pg_options_to_table"] (options: Texts<&Array>) -> OptionRow = {
            let row = |option: &str| OptionRow {
                option_name: option.split('=').next().unwrap_or_default().into(),
                option_value: option.split_once('=').map(|(_, value)| value.into()),
            };
            Vec::from_iter(options.values().iter().filter_map(Value::as_str).map(row)).into_iter().map(Ok)
        };
        set ["pg_available_extensions"] () -> Available = weft_functions::AVAILABLE_EXTENSIONS.iter()
            .map(|own| Ok(Available { name: Name(own.name.into()), default_version: own.version.into(), comment: own.comment.into() }));
        set ["pg_get_keywords"] () -> Keyword = weft_types::keywords().map(|word| {
            Ok(Keyword { word: word.into(), catcode: b'R', barelabel: false, catdesc: "reserved".into(), baredesc: "requires AS".into() })
        });

    }
    all.overloads("pg_partition_ancestors").for_each(|function| function.result_name = Some("relid"));
}

fn class(oid: Option<Oid>) -> RegClass<Value> {
    RegClass(oid.map(|oid| Value::Reg(RegKind::Class, oid)).into())
}

/// A name that is well formed but names nothing is no error.
fn absent_as_null<T>(found: SqlResult<T>) -> SqlResult<Option<T>> {
    match found {
        Err(error)
            if ![SqlState::SYNTAX_ERROR, SqlState::INSUFFICIENT_PRIVILEGE, SqlState::FEATURE_NOT_SUPPORTED]
                .contains(&error.state) =>
        {
            Ok(None)
        }
        found => found.map(Some),
    }
}

fn description(oid: Oid, catalog: Option<&str>, context: &Context) -> SqlResult<Option<String>> {
    let view = Viewpoint::of(context)?;
    let is_in = |class: Oid| catalog.is_none_or(|name| view.relation(class).is_some_and(|own| own.name() == name));
    Ok(pg::comment(&view, oid).filter(|&(class, _)| is_in(class)).map(|(_, comment)| comment.into()))
}

fn temp_schema(view: &Viewpoint) -> Option<Oid> {
    view.schema_in(&view.scope, "pg_temp").map(|schema| schema.oid)
}

fn serial_sequence(view: &Viewpoint, table: &str, column: &str) -> SqlResult<Option<String>> {
    let relation = view.resolve_text(&view.scope, table)?;
    let missing =
        || sql_error!(UNDEFINED_COLUMN, "column \"{column}\" of relation \"{}\" does not exist", relation.name());
    let slot = relation.columns().iter().position(|own| own.number > 0 && own.name == column).ok_or_else(missing)?;
    let default =
        if let Some(ColumnDefault::Sequence(oid)) = relation.columns()[slot].default { view.object(oid) } else { None };
    let is_owned =
        |object: &&Object| matches!(object, Object::Sequence(own) if own.owned_by == Some((relation.oid(), slot)));
    let sequence = default.into_iter().chain(view.users_of(relation.oid())).find(is_owned);
    Ok(sequence.map(|own| view.qualified_name(own.schema().unwrap_or_default(), own.name())))
}

/// The relation and the partitioned ones above it. Empty unless it is partitioned or a partition.
fn ancestors(view: &Viewpoint, oid: Oid) -> Vec<Oid> {
    let parent = |&oid: &Oid| match view.relation(oid)? {
        Relation::Table(table) => table.bound.as_ref().and(table.inherits.first().copied()),
        Relation::Index(table, _) => table.index(oid)?.parent,
        _ => None,
    };
    let is_member =
        parent(&oid).is_some() || view.relation(oid).is_some_and(|own| "pI".contains(pg::kind_letter(&own)));
    std::iter::successors(is_member.then_some(oid), parent).collect()
}

fn partition_tree(view: &Viewpoint, root: Oid) -> Vec<TreeRow> {
    let row = |relation: Relation| {
        let line = ancestors(view, relation.oid());
        let level = line.iter().position(|&oid| oid == root)? as i32;
        Some(TreeRow {
            relid: class(Some(relation.oid())),
            parentrelid: class(line.get(1).copied()),
            isleaf: !"pI".contains(pg::kind_letter(&relation)),
            level,
        })
    };
    let mut rows: Vec<_> = view.all_relations().filter_map(row).collect();
    rows.sort_by_key(|row| row.level);
    rows
}
