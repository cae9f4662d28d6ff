//! The list of event triggers, and what their functions can ask about the command that fired them.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Address, Object, SchemaChange, SchemaEvent};
use weft_functions::declare::{Declarations, Texts};
use weft_functions::{Context, columns, declare};
use weft_types::{Array, Oid, SqlResult, Type, Value, sql_error};

use crate::functions::identity::Identity;
use crate::lookup::{Lookup, Viewpoint};
use crate::table::{Table, some};

columns!(Command {
    classid: Option<Oid>,
    objid: Option<Oid>,
    objsubid: Option<i32>,
    command_tag: String,
    object_type: String,
    schema_name: Option<String>,
    object_identity: Option<String>,
    in_extension: bool
});
columns!(DroppedObject {
    classid: Oid,
    objid: Oid,
    objsubid: i32,
    original: bool,
    normal: bool,
    is_temporary: bool,
    object_type: String,
    schema_name: Option<String>,
    object_name: Option<String>,
    object_identity: String,
    address_names: Texts<Value>,
    address_args: Texts<Value>
});

pub(super) fn event_triggers(view: &Viewpoint, out: &mut Table) {
    for own in view.event_triggers(view.scope.database) {
        out.push(row![
            oid: own.oid, evtname: &own.name, evtevent: own.event.name(), evtowner: own.meta.owner, evtfoid: own.function,
            evtenabled: own.enabled, evttags: some(&own.tags),
        ]);
    }
}

pub(crate) fn declare(all: &mut Declarations) {
    declare! { all;
        set ["pg_event_trigger_ddl_commands"] () -> Command, Stable cx = commands(cx)?.into_iter().map(Ok);
        set ["pg_event_trigger_dropped_objects"] () -> DroppedObject, Stable cx = dropped_objects(cx)?.into_iter().map(Ok);
    }
}

fn running_event(context: &Context) -> SqlResult<Option<(SchemaEvent, Option<Arc<SchemaChange>>)>> {
    Ok(Lookup::of(&context.style)?.event().map(|running| (running.event, running.change.clone())))
}

/// What the command made or changed, each with the tag of the command that would do only that.
fn subjects(change: &SchemaChange) -> Vec<(Oid, String)> {
    let (mut made, mut changed) = (Vec::new(), Vec::new());
    let is_new = |oid: Oid| change.before.whole_object(oid).is_none();
    let names_table = |tag: &str| ["TABLE", "TABLE AS", "INTO"].iter().any(|end| tag.ends_with(end));
    let makes_part = ["TRIGGER", "RULE", "POLICY"].iter().any(|kind| change.tag.strip_prefix("CREATE ") == Some(kind));
    for object in change.written.iter().filter_map(|&oid| change.after.object(oid)) {
        let (oid, own) = (object.oid(), change.tag.to_owned());
        match object {
            _ if makes_part => {
                made.extend(object.parts().into_iter().filter(|&part| is_new(part)).map(|part| (part, own.clone())))
            }
            _ if !is_new(oid) => changed.push((oid, own)),
            Object::Schema(schema) if schema.session.is_some() => {}
            Object::Sequence(_) if names_table(&own) => made.push((oid, "CREATE SEQUENCE".into())),
            Object::Table(table) if table.kind == weft_catalog::TableKind::Composite => {
                made.push((table.row_type.oid, own))
            }
            _ => made.push((oid, own)),
        }
        if let Object::Table(table) = object
            && change.tag.starts_with("CREATE")
        {
            made.extend(
                table.named_indexes().filter(|own| is_new(own.oid)).map(|own| (own.oid, "CREATE INDEX".into())),
            );
        }
    }
    match change.tag.split(' ').next() {
        Some("DROP") => Vec::new(),
        Some("CREATE" | "SELECT") if !made.is_empty() => made,
        _ => [made, changed].concat(),
    }
}

fn commands(context: &Context) -> SqlResult<Vec<Command>> {
    let message = "pg_event_trigger_ddl_commands() can only be called in an event trigger function";
    let running = running_event(context)?.ok_or_else(|| sql_error!(EVENT_TRIGGER_PROTOCOL_VIOLATED, "{message}"))?;
    let (Some(change), mut view) = (running.1, Viewpoint::of(context)?) else { return Ok(Vec::new()) };
    view.catalog = change.after.clone();
    let command = |(oid, command_tag): (Oid, String)| {
        let identity = Identity::of(&view, oid.into())?;
        let (schema, Identity { kind, text, .. }) = (identity.listed_schema(), identity);
        let is_grant = matches!(&*command_tag, "GRANT" | "REVOKE");
        Some(Command {
            classid: super::class_of(&view, oid).filter(|_| !is_grant),
            objid: (!is_grant).then_some(oid),
            objsubid: (!is_grant).then_some(0),
            command_tag,
            object_type: if is_grant { kind.to_ascii_uppercase() } else { kind },
            schema_name: schema.filter(|_| !is_grant),
            object_identity: (!is_grant).then_some(text),
            in_extension: false,
        })
    };
    Ok(subjects(&change).into_iter().filter_map(command).collect())
}

fn dropped_objects(context: &Context) -> SqlResult<Vec<DroppedObject>> {
    let Some((SchemaEvent::Drop, Some(change))) = running_event(context)? else {
        let message = "pg_event_trigger_dropped_objects() can only be called in a sql_drop event trigger function";
        return Err(sql_error!(EVENT_TRIGGER_PROTOCOL_VIOLATED, "{message}"));
    };
    let mut view = Viewpoint::of(context)?;
    view.catalog = change.before.clone();
    let texts =
        |all: Vec<String>| Texts(Array::new(Type::Text, all.iter().map(|own| own.as_str().into()).collect()).into());
    let with_types = change.dropped.iter().flat_map(|own| {
        let types = view.object(own.address.oid).filter(|_| own.address.slot.is_none()).and_then(Object::type_oids);
        let types = types.into_iter().flat_map(<[Oid; 2]>::from).map(|oid| (Address::from(oid), false, false));
        [(own.address, own.is_original, own.is_normal)].into_iter().chain(types)
    });
    let row = |(address, original, normal): (Address, bool, bool)| {
        let (own, whole) = (Identity::of(&view, address)?, view.whole_object(address.oid)?);
        Some(DroppedObject {
            classid: super::class_of(&view, address.oid)?,
            objid: address.oid,
            objsubid: address.slot.and_then(|slot| whole.columns().get(slot)).map_or(0, |column| column.number.into()),
            original,
            normal,
            is_temporary: own.schema.as_deref() == Some("pg_temp"),
            object_type: own.kind,
            schema_name: own.schema,
            object_name: own.name.filter(|_| address.slot.is_none()),
            object_identity: own.text,
            address_names: texts(own.names),
            address_args: texts(own.arguments),
        })
    };
    Ok(with_types.unique_by(|own| own.0).filter_map(row).collect())
}
