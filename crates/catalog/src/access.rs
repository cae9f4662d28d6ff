//! Decides what a role may do to an object.

use serde::{Deserialize, Serialize};
use weft_types::{Oid, SqlError, SqlResult, sql_error};

use crate::system::{DATABASE_OWNER, MAINTAIN, READ_ALL_DATA, READ_ALL_STATS, WRITE_ALL_DATA};
use crate::{AclKind, Catalog, Column, ColumnState, Object, Privileges, Relation, StoredSql, Table};

/// A row-level security policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub oid: Oid,
    pub name: String,
    /// `polcmd`: `r`, `a`, `w`, `d` or `*`.
    pub command: char,
    pub is_permissive: bool,
    pub roles: Vec<Oid>,
    pub using: Option<StoredSql>,
    pub check: Option<StoredSql>,
    pub comment: Option<String>,
}

impl Catalog {
    /// The privileges of `role` on an object, and those that it may grant. A built-in object is open to everyone.
    pub fn privileges(&self, role: Oid, oid: Oid) -> (Privileges, Privileges) {
        let Some((meta, kind)) = self.whole_object(oid).and_then(|object| {
            Some((object.meta(), if object.oid() == oid { object.acl_kind()? } else { AclKind::Type }))
        }) else {
            let open = Privileges::SELECT | Privileges::USAGE | Privileges::EXECUTE;
            let all = AclKind::Table.all_privileges() | open;
            return if self.is_superuser(role) { (all, all) } else { (open, Privileges::NONE) };
        };
        let all = kind.all_privileges();
        if self.is_superuser(role) {
            return (all, all);
        }
        let roles = self.roles_towards(role, oid);
        let is_row_type = kind == AclKind::Type && self.object(oid).is_none() && !self.is_composite_type(oid);
        let (mut held, grantable) = match meta.acl.as_ref().filter(|_| !is_row_type) {
            Some(acl) => acl.held_by(&roles),
            None => kind.default_acl(meta.owner).held_by(&roles),
        };
        let writes = Privileges::INSERT | Privileges::UPDATE | Privileges::DELETE;
        for (predefined, privileges) in
            [(READ_ALL_DATA, Privileges::SELECT), (WRITE_ALL_DATA, writes), (MAINTAIN, Privileges::MAINTAIN)]
        {
            if roles.contains(&predefined) {
                let opens_schemas = kind == AclKind::Schema && predefined != MAINTAIN;
                held = held | if opens_schemas { Privileges::USAGE } else { privileges & all };
            }
        }
        (held, if roles.contains(&meta.owner) { all } else { grantable })
    }

    /// The roles whose privileges `role` has on an object.
    pub fn roles_towards(&self, role: Oid, oid: Oid) -> Vec<Oid> {
        let mut roles = self.inherited_roles(role);
        let database = self.whole_object(oid).and_then(|object| self.database_by_oid(self.database_of(object)?));
        if database.is_some_and(|database| roles.contains(&database.meta.owner)) {
            roles.push(DATABASE_OWNER);
        }
        roles
    }

    /// Like [`Catalog::privileges`], for a column of the relation `oid`.
    pub fn column_privileges(&self, role: Oid, oid: Oid, column: &Column) -> (Privileges, Privileges) {
        let (whole, own) = (self.privileges(role, oid), column.acl.held_by(&self.inherited_roles(role)));
        ((whole.0 | own.0) & Privileges::OF_COLUMN, (whole.1 | own.1) & Privileges::OF_COLUMN)
    }

    /// Fails unless `role` has at least one of `wanted` on the object.
    pub fn require(&self, role: Oid, oid: Oid, wanted: Privileges) -> SqlResult<()> {
        if self.privileges(role, oid).0.intersects(wanted) { Ok(()) } else { Err(self.permission_denied(oid)) }
    }

    /// Fails unless `role` has `wanted` on the relation, or else on all of `slots`. With no slots, any column will do.
    pub fn require_on_columns(
        &self,
        role: Oid,
        relation: &Relation,
        wanted: Privileges,
        slots: &[usize],
    ) -> SqlResult<()> {
        if let Relation::System(view) = relation
            && view.is_restricted
            && !self.has_privileges_of(role, READ_ALL_STATS)
        {
            return Err(sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied for view {}", view.name));
        }
        let Err(denied) = self.require(role, relation.oid(), wanted) else { return Ok(()) };
        let (roles, columns) = (self.inherited_roles(role), relation.columns());
        let is_granted = |column: &Column| column.acl.held_by(&roles).0.contains(wanted);
        let named = slots.iter().filter_map(|&slot| columns.get(slot));
        let mut named = named.filter(|column| column.state == ColumnState::Visible).peekable();
        let is_allowed = if named.peek().is_some() { named.all(is_granted) } else { columns.iter().any(is_granted) };
        if is_allowed { Ok(()) } else { Err(denied) }
    }

    pub fn owns(&self, role: Oid, oid: Oid) -> bool {
        match self.whole_object(oid) {
            Some(object) => self.is_superuser(role) || self.roles_towards(role, oid).contains(&object.meta().owner),
            None => self.is_superuser(role),
        }
    }

    /// For a part of a relation, the relation's owner counts.
    pub fn require_owner(&self, role: Oid, oid: Oid) -> SqlResult<()> {
        if self.owns(role, oid) {
            return Ok(());
        }
        Err(sql_error!(INSUFFICIENT_PRIVILEGE, "must be owner of {}", self.kind_and_name(oid)))
    }

    pub fn permission_denied(&self, oid: Oid) -> SqlError {
        sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied for {}", self.kind_and_name(oid))
    }

    fn kind_and_name(&self, oid: Oid) -> String {
        match (self.relation(oid), self.whole_object(oid)) {
            (Some(relation), _) => format!("{} {}", relation.kind(), relation.name()),
            (_, Some(object)) if self.is_type(oid) => format!("type {}", object.name()),
            (_, Some(object)) => format!("{} {}", object.kind(), object.name()),
            _ => format!("object {oid}"),
        }
    }

    /// Whether the table's policies limit what `role` sees and writes.
    pub fn applies_policies(&self, role: Oid, table: &Table) -> bool {
        let bypasses = self.role_by_oid(role).is_some_and(|role| role.is_superuser || role.bypasses_row_security);
        table.has_row_security
            && !bypasses
            && (table.forces_row_security || !self.has_privileges_of(role, table.meta.owner))
    }

    fn is_composite_type(&self, oid: Oid) -> bool {
        self.whole_object(oid).and_then(Object::acl_kind) == Some(AclKind::Type)
    }
}
