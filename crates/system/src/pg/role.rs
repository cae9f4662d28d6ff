use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Object, Role};
use weft_types::{Oid, TimestampTz};

use crate::lookup::Viewpoint;
use crate::table::{Table, options, some};

fn all_roles(view: &Viewpoint) -> impl Iterator<Item = &Arc<Role>> {
    view.roles().sorted_by_key(|role| role.oid)
}

fn settings_in(role: &Role, database: Oid) -> Option<Vec<String>> {
    some(role.settings.iter().filter(|setting| setting.0 == database).map(|(_, name, value)| format!("{name}={value}")))
}

/// The relations of roles, and those of users, which are the roles that can log in.
pub(super) fn roles(view: &Viewpoint, out: &mut Table, shows_passwords: bool) {
    let is_of_users = out.has("usename");
    for role in all_roles(view).filter(|role| role.can_login || !is_of_users) {
        let password = if shows_passwords { role.scram_verifier.as_deref() } else { Some("********") };
        let (until, settings) = (role.valid_until.map(TimestampTz), settings_in(role, 0));
        out.push_known(row![
            oid: role.oid, rolname: &role.name, rolsuper: role.is_superuser, rolinherit: role.inherits, rolcreaterole: role.can_create_roles,
            rolcreatedb: role.can_create_databases, rolcanlogin: role.can_login, rolreplication: role.can_replicate,
            rolbypassrls: role.bypasses_row_security, rolconnlimit: role.connection_limit, rolpassword: password, rolvaliduntil: until,
            rolconfig: settings.clone(), usename: &role.name, usesysid: role.oid, usecreatedb: role.can_create_databases,
            usesuper: role.is_superuser, userepl: role.can_replicate, usebypassrls: role.bypasses_row_security, passwd: password,
            valuntil: until, useconfig: settings,
        ]);
    }
}

pub(super) fn groups(view: &Viewpoint, out: &mut Table) {
    for group in all_roles(view).filter(|role| !role.can_login) {
        let members =
            all_roles(view).filter(|role| role.memberships.iter().any(|membership| membership.role == group.oid));
        out.push(
            row![groname: &group.name, grosysid: group.oid, grolist: Vec::from_iter(members.map(|role| role.oid))],
        );
    }
}

pub(super) fn members(view: &Viewpoint, out: &mut Table) {
    for role in all_roles(view) {
        for own in &role.memberships {
            out.push(row![
                oid: own.oid, roleid: own.role, member: role.oid, grantor: own.grantor, admin_option: own.can_admin,
                inherit_option: own.inherits, set_option: own.can_set,
            ]);
        }
    }
}

pub(super) fn settings(view: &Viewpoint, out: &mut Table) {
    for object in view.objects() {
        match object {
            Object::Database(own) if !own.settings.is_empty() => {
                out.push(row![setdatabase: own.oid, setconfig: options(&own.settings)])
            }
            Object::Role(role) => {
                for database in role.settings.iter().map(|setting| setting.0).unique() {
                    out.push(row![setdatabase: database, setrole: role.oid, setconfig: settings_in(role, database)]);
                }
            }
            _ => {}
        }
    }
}

pub(super) fn default_privileges(view: &Viewpoint, out: &mut Table) {
    for role in all_roles(view) {
        for own in role.default_privileges.iter().filter(|own| own.database == view.scope.database) {
            out.push(row![oid: own.oid, defaclrole: role.oid, defaclnamespace: own.schema, defaclobjtype: own.kind, defaclacl: view.acl_items(&own.acl)]);
        }
    }
}
