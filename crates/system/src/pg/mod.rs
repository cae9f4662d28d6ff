//! The rows of `pg_catalog`.

mod attribute;
mod class;
mod constraint;
mod dependency;
pub(crate) mod event_trigger;
mod role;
mod routine;
mod rule;
mod state;
pub(crate) mod statements;
mod statistics_object;
mod types;
mod various;

use std::sync::Arc;

pub(crate) use attribute::collation_of;
pub(crate) use class::{kind_letter, owner};
pub(crate) use dependency::{class_of, comment};
pub(crate) use state::fill_with_state;
use weft_catalog::{Acl, Grant, Object, PUBLIC, Privileges, Relation, SystemView, Table};

use crate::lookup::Viewpoint;
use crate::relations::Fill;

/// What fills a relation whose rows follow from the catalog alone.
pub(crate) fn filler(name: &str) -> Option<Fill> {
    Some(match name {
        "pg_aggregate" => routine::aggregates,
        "pg_am" => various::access_methods,
        "pg_attrdef" => attribute::defaults,
        "pg_attribute" => attribute::attributes,
        "pg_auth_members" => role::members,
        "pg_authid" | "pg_shadow" => |view, out| role::roles(view, out, true),
        "pg_available_extensions" | "pg_available_extension_versions" => various::available_extensions,
        "pg_cast" => routine::casts,
        "pg_class" => class::classes,
        "pg_collation" => types::collations,
        "pg_constraint" => constraint::constraints,
        "pg_database" | "pg_stat_database" => various::databases,
        "pg_db_role_setting" => role::settings,
        "pg_default_acl" => role::default_privileges,
        "pg_depend" => dependency::dependencies,
        "pg_description" => dependency::descriptions,
        "pg_enum" => types::labels,
        "pg_extension" => various::extensions,
        "pg_group" => role::groups,
        "pg_index" => constraint::indexes,
        "pg_indexes"
        | "pg_stat_all_indexes"
        | "pg_stat_user_indexes"
        | "pg_statio_all_indexes"
        | "pg_statio_user_indexes" => class::index_summaries,
        "pg_inherits" => class::inheritance,
        "pg_init_privs" => various::initial_privileges,
        "pg_language" => various::languages,
        "pg_matviews" => class::materialized_views,
        "pg_namespace" => various::namespaces,
        "pg_opclass" | "pg_opfamily" => various::operator_classes,
        "pg_operator" => routine::operators,
        "pg_partitioned_table" => class::partition_keys,
        "pg_policies" | "pg_policy" => constraint::policies,
        "pg_proc" => routine::procedures,
        "pg_range" => types::ranges,
        "pg_rewrite" | "pg_rules" => rule::rules,
        "pg_event_trigger" => event_trigger::event_triggers,
        "pg_statistic_ext" => statistics_object::statistics_objects,
        "pg_roles" | "pg_user" => |view, out| role::roles(view, out, false),
        "pg_seclabel" | "pg_seclabels" => class::labels,
        "pg_sequence" => class::sequences,
        "pg_shdescription" => dependency::shared_descriptions,
        "pg_tables"
        | "pg_stat_all_tables"
        | "pg_stat_user_tables"
        | "pg_statio_all_tables"
        | "pg_statio_user_tables" => class::table_summaries,
        "pg_tablespace" => various::tablespaces,
        "pg_trigger" => routine::triggers,
        "pg_ts_config" => various::search_configurations,
        "pg_ts_dict" => various::search_dictionaries,
        "pg_type" => types::types,
        "pg_views" => class::views,
        _ => return None,
    })
}

impl Viewpoint {
    /// The system's relations, then this database's.
    pub fn all_relations(&self) -> impl Iterator<Item = Relation> {
        SystemView::all().iter().map(Relation::System).chain(self.relations(self.scope.database).into_iter().flat_map(
            |relation| {
                let indexes = match &relation {
                    Relation::Table(table) => {
                        table.named_indexes().map(|index| Relation::Index(table.clone(), index.oid)).collect()
                    }
                    _ => Vec::new(),
                };
                [relation].into_iter().chain(indexes)
            },
        ))
    }

    /// With materialized views and composite types.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.own_objects()
            .into_iter()
            .filter_map(|object| if let Object::Table(table) = object { Some(table) } else { None })
    }

    pub fn acl_items(&self, acl: &Acl) -> Vec<String> {
        let name = |role| match self.role_name(role) {
            _ if role == PUBLIC => String::new(),
            name if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') => name.into(),
            name => format!("\"{}\"", name.replace('"', "\"\"")),
        };
        let item = |grant: &Grant| {
            let held = Privileges::EACH.iter().filter(|each| grant.privileges.contains(each.0));
            let letters: String = held
                .map(|each| format!("{}{}", each.2, if grant.grantable.contains(each.0) { "*" } else { "" }))
                .collect();
            format!("{}={letters}/{}", name(grant.grantee), name(grant.grantor))
        };
        acl.0.iter().map(item).collect()
    }

    /// NULL until something is granted or revoked.
    pub fn acl(&self, object: &Object) -> Option<Vec<String>> {
        object.meta().acl.as_ref().map(|acl| self.acl_items(acl))
    }
}

/// The `attnum` of each slot, which is 0 for an expression.
pub(crate) fn numbers(table: &Table, slots: impl IntoIterator<Item = usize>) -> Vec<i16> {
    slots.into_iter().map(|slot| table.columns[slot].number).collect()
}
