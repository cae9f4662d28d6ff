use weft_catalog::{Acl, ColumnState, Object, PUBLIC, Privileges, TableKind};

use crate::lookup::Viewpoint;
use crate::table::{Row, Table};

/// A row for each privilege of `among` that the viewer has granted or been granted.
fn grants(view: &Viewpoint, object: &Object, acl: &Acl, among: Privileges) -> Vec<Row> {
    let mut rows = Vec::new();
    let is_own = |role| view.has_privileges_of(view.scope.role, role);
    for grant in acl.0.iter().filter(|grant| grant.grantee == PUBLIC || is_own(grant.grantee) || is_own(grant.grantor))
    {
        for &(privilege, name, _) in Privileges::EACH.iter().filter(|each| (grant.privileges & among).contains(each.0))
        {
            rows.push(row![
                grantor: view.role_name(grant.grantor), grantee: if grant.grantee == PUBLIC { "PUBLIC" } else { view.role_name(grant.grantee) },
                privilege_type: name, is_grantable: grant.grantable.contains(privilege) || grant.grantee == object.meta().owner,
                with_hierarchy: privilege == Privileges::SELECT,
            ]);
        }
    }
    rows
}

fn effective_acl(object: &Object) -> Acl {
    let default = || object.acl_kind().map(|kind| kind.default_acl(object.meta().owner));
    object.meta().acl.clone().or_else(default).unwrap_or_default()
}

fn relations(view: &Viewpoint) -> impl Iterator<Item = (&Object, Row)> {
    let is_listed = |object: &&Object| match object {
        Object::Table(table) => matches!(table.kind, TableKind::Plain | TableKind::Partitioned(_)),
        other => matches!(other, Object::View(_)),
    };
    view.own_objects()
        .into_iter()
        .filter(is_listed)
        .map(|object| (object, view.table_columns(object.schema().unwrap_or_default(), object.name())))
}

pub(super) fn on_tables(view: &Viewpoint, out: &mut Table) {
    let standard = weft_catalog::AclKind::Table.all_privileges() - Privileges::MAINTAIN;
    for (object, name) in relations(view) {
        grants(view, object, &effective_acl(object), standard)
            .into_iter()
            .for_each(|grant| out.push(name.clone() + grant));
    }
}

pub(super) fn on_columns(view: &Viewpoint, out: &mut Table) {
    for (object, name) in relations(view) {
        for column in object.columns().iter().filter(|column| column.state == ColumnState::Visible) {
            let mut acl = effective_acl(object);
            column.acl.0.iter().for_each(|&grant| acl.grant(grant));
            for grant in grants(view, object, &acl, Privileges::OF_COLUMN) {
                out.push_known(name.clone() + grant + row![column_name: &column.name]);
            }
        }
    }
}

pub(super) fn on_routines(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects() {
        let Object::Routine(routine) = object else { continue };
        for grant in grants(view, object, &effective_acl(object), Privileges::EXECUTE) {
            out.push_known(super::routines::named(view, routine) + grant);
        }
    }
}

/// On composite types, or else on domains and sequences.
pub(super) fn of_usage(view: &Viewpoint, out: &mut Table, is_on_types: bool) {
    for object in view.own_objects() {
        let (database, schema, name) =
            (view.database_name(), view.schema_name(object.schema().unwrap_or_default()), object.name());
        let named =
            |kind: &str| row![object_catalog: database, object_schema: schema, object_name: name, object_type: kind];
        let own = match object {
            Object::Table(table) if is_on_types && table.kind == TableKind::Composite => {
                row![udt_catalog: database, udt_schema: schema, udt_name: name, privilege_type: "TYPE USAGE"]
            }
            Object::Sequence(own) if !is_on_types && own.meta.acl.is_some() => named("SEQUENCE"),
            _ if !is_on_types && view.domain(object.oid()).is_some() => named("DOMAIN"),
            _ => continue,
        };
        for grant in grants(view, object, &effective_acl(object), Privileges::USAGE) {
            out.push_known(grant + own.clone());
        }
    }
}

pub(super) fn enabled_roles(view: &Viewpoint, out: &mut Table) {
    view.roles()
        .filter(|role| view.has_privileges_of(view.scope.role, role.oid))
        .for_each(|role| out.push(row![role_name: &role.name]));
}

pub(super) fn applicable_roles(view: &Viewpoint, out: &mut Table, needs_admin: bool) {
    for role in view.roles().filter(|role| view.has_privileges_of(view.scope.role, role.oid)) {
        for membership in role.memberships.iter().filter(|membership| membership.can_admin || !needs_admin) {
            out.push(row![grantee: &role.name, role_name: view.role_name(membership.role), is_grantable: membership.can_admin]);
        }
    }
}
