//! The rows of `information_schema`. A role sees only the objects that it owns or has some privilege on.

mod columns;
mod constraints;
mod privileges;
mod routines;
mod usage;

use weft_catalog::{Object, PG_CATALOG, Persistence, Relation};
use weft_types::{Collation, Oid};

use crate::lookup::Viewpoint;
use crate::pg::kind_letter;
use crate::relations::Fill;
use crate::table::Table;

pub(crate) fn filler(name: &str) -> Option<Fill> {
    Some(match name {
        "administrable_role_authorizations" => |view, out| privileges::applicable_roles(view, out, true),
        "applicable_roles" => |view, out| privileges::applicable_roles(view, out, false),
        "character_sets" => |view, out| {
            out.push(row![
            character_set_name: "UTF8", character_repertoire: "UCS", form_of_use: "UTF8", default_collate_catalog: view.database_name(),
        ])
        },
        "check_constraint_routine_usage" => usage::by_checks,
        "check_constraints" => constraints::checks,
        "collations" | "collation_character_set_applicability" => collations,
        "column_column_usage" => usage::by_generated_columns,
        "column_domain_usage" => usage::of_domains,
        "column_privileges" | "role_column_grants" => privileges::on_columns,
        "columns" | "column_udt_usage" => |view, out| columns::columns(view, out, "rpv"),
        "attributes" => |view, out| columns::columns(view, out, "c"),
        "constraint_column_usage" | "constraint_table_usage" => constraints::used_columns,
        "domain_constraints" => constraints::of_domains,
        "domains" | "domain_udt_usage" => columns::domains,
        "element_types" => columns::element_types,
        "enabled_roles" => privileges::enabled_roles,
        "information_schema_catalog_name" => |view, out| out.push(row![catalog_name: view.database_name()]),
        "key_column_usage" => constraints::key_columns,
        "parameters" => routines::parameters,
        "referential_constraints" => constraints::references,
        "routine_column_usage" | "routine_routine_usage" | "routine_sequence_usage" | "routine_table_usage" => {
            usage::by_routines
        }
        "routine_privileges" | "role_routine_grants" => privileges::on_routines,
        "routines" => routines::routines,
        "schemata" => schemata,
        "sequences" => columns::sequences,
        "table_constraints" => constraints::of_tables,
        "table_privileges" | "role_table_grants" => privileges::on_tables,
        "tables" => tables,
        "triggers" => routines::triggers,
        "triggered_update_columns" => routines::trigger_columns,
        "udt_privileges" | "role_udt_grants" => |view, out| privileges::of_usage(view, out, true),
        "usage_privileges" | "role_usage_grants" => |view, out| privileges::of_usage(view, out, false),
        "user_defined_types" => user_defined_types,
        "view_column_usage" | "view_routine_usage" | "view_table_usage" => usage::by_views,
        "views" => views,
        _ => return None,
    })
}

impl Viewpoint {
    fn can_see(&self, oid: Oid) -> bool {
        let role = self.scope.role;
        let has_column = |object: &Object| {
            object.columns().iter().any(|column| !self.column_privileges(role, oid, column).0.is_empty())
        };
        self.owns(role, oid) || !self.privileges(role, oid).0.is_empty() || self.object(oid).is_some_and(has_column)
    }

    /// Those whose `relkind` is among `kinds`, but for other sessions' temporary ones.
    fn seen_relations(&self, kinds: &'static str) -> impl Iterator<Item = Relation> {
        let is_foreign = |schema| {
            matches!(self.object(schema), Some(Object::Schema(own)) if own.session.is_some())
                && !self.search_schemas(&self.scope).contains(&schema)
        };
        self.all_relations()
            .filter(move |own| kinds.contains(kind_letter(own)) && !is_foreign(own.schema()) && self.can_see(own.oid()))
    }

    fn table_columns(&self, schema: Oid, name: &str) -> crate::table::Row {
        row![table_catalog: self.database_name(), table_schema: self.schema_name(schema), table_name: name]
    }
}

fn schemata(view: &Viewpoint, out: &mut Table) {
    for schema in view.schemas().filter(|schema| view.can_see(schema.oid())) {
        out.push(row![catalog_name: view.database_name(), schema_name: schema.name(), schema_owner: view.role_name(schema.meta().owner)]);
    }
}

fn tables(view: &Viewpoint, out: &mut Table) {
    for relation in view.seen_relations("rpv") {
        let (kind, of_type) = match &relation {
            Relation::Table(table) => (
                if matches!(table.persistence, Persistence::Temporary(_)) { "LOCAL TEMPORARY" } else { "BASE TABLE" },
                table.of_type,
            ),
            _ => (if kind_letter(&relation) == 'v' { "VIEW" } else { "BASE TABLE" }, None),
        };
        let of_type = of_type.and_then(|oid| view.table(oid));
        out.push(view.table_columns(relation.schema(), relation.name()) + row![
            table_type: kind, is_insertable_into: kind != "VIEW" || view.writes(relation.oid(), None, false).inserts(), is_typed: of_type.is_some(),
            user_defined_type_catalog: of_type.map(|_| view.database_name()), user_defined_type_schema: of_type.map(|ty| view.schema_name(ty.schema)),
            user_defined_type_name: of_type.map(|ty| &ty.name),
        ]);
    }
}

fn views(view: &Viewpoint, out: &mut Table) {
    for relation in view.seen_relations("v") {
        let (oid, own) = (relation.oid(), if let Relation::View(own) = &relation { Some(own) } else { None });
        let has_trigger = |event: fn(&weft_catalog::Trigger) -> bool| {
            own.is_some_and(|own| {
                own.triggers
                    .iter()
                    .any(|trigger| trigger.timing == weft_catalog::TriggerTiming::InsteadOf && event(trigger))
            })
        };
        out.push(view.table_columns(relation.schema(), relation.name()) + row![
            view_definition: view.view_definition(oid, false).filter(|_| view.owns(view.scope.role, oid)),
            check_option: own.and_then(|own| own.option("check_option")).unwrap_or("none").to_ascii_uppercase(),
            is_updatable: view.writes(oid, None, false).updates(), is_insertable_into: view.writes(oid, None, false).inserts(),
            is_trigger_updatable: has_trigger(|trigger| trigger.on_update), is_trigger_deletable: has_trigger(|trigger| trigger.on_delete),
            is_trigger_insertable_into: has_trigger(|trigger| trigger.on_insert),
        ]);
    }
}

fn collations(view: &Viewpoint, out: &mut Table) {
    let defined = view.own_objects().into_iter().filter(|object| matches!(object, Object::DefinedCollation(_)));
    let defined = defined.map(|own| (own.schema().unwrap_or_default(), own.name().to_owned()));
    for (schema, name) in Collation::builtins().map(|own| (PG_CATALOG, own.1.to_string())).chain(defined) {
        out.push_known(row![
            collation_catalog: view.database_name(), collation_schema: view.schema_name(schema), collation_name: name,
            pad_attribute: "NO PAD", character_set_name: "UTF8",
        ]);
    }
}

fn user_defined_types(view: &Viewpoint, out: &mut Table) {
    for ty in view.seen_relations("c") {
        out.push(row![
            user_defined_type_catalog: view.database_name(), user_defined_type_schema: view.schema_name(ty.schema()),
            user_defined_type_name: ty.name(), user_defined_type_category: "STRUCTURED", is_instantiable: true,
        ]);
    }
}
