//! Who may start a session, and with what settings.

use weft_catalog::{Catalog, Database, Privileges, Role};
use weft_system::Activity;
use weft_types::{SqlResult, sql_error};

/// Whether anything limits how many sessions there may be.
pub(crate) fn is_limited(role: &Role, database: &Database) -> bool {
    !role.is_superuser && (role.connection_limit >= 0 || database.connection_limit >= 0)
}

/// `others` are the sessions of the cluster. They are needed only if [`is_limited`].
pub(crate) fn admit(catalog: &Catalog, role: &Role, database: &Database, others: &[Activity]) -> SqlResult<()> {
    let (user, name) = (&role.name, &database.name);
    let is_full = |limit: i32, test: &dyn Fn(&&Activity) -> bool| {
        !role.is_superuser && usize::try_from(limit).is_ok_and(|limit| others.iter().filter(test).count() >= limit)
    };
    Err(if !role.can_login {
        sql_error!(INVALID_AUTHORIZATION_SPECIFICATION, "role \"{user}\" is not permitted to log in")
    } else if is_full(role.connection_limit, &|other| other.role == role.oid) {
        sql_error!(TOO_MANY_CONNECTIONS, "too many connections for role \"{user}\"")
    } else if !database.allows_connections {
        sql_error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "database \"{name}\" is not currently accepting connections")
    } else if !catalog.privileges(role.oid, database.oid).0.contains(Privileges::CONNECT) {
        sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied for database \"{name}\"")
            .detail("User does not have CONNECT privilege.")
    } else if is_full(database.connection_limit, &|other| other.database == database.oid) {
        sql_error!(TOO_MANY_CONNECTIONS, "too many connections for database \"{name}\"")
    } else {
        return Ok(());
    })
}

/// The defaults that `ALTER DATABASE` and `ALTER ROLE` have set, weakest first.
pub(crate) fn defaults(role: &Role, database: &Database) -> Vec<(String, String)> {
    let of_role = |place| {
        role.settings
            .iter()
            .filter(move |setting| setting.0 == place)
            .map(|(_, name, value)| (name.clone(), value.clone()))
    };
    database.settings.iter().cloned().chain(of_role(0)).chain(of_role(database.oid)).collect()
}
