//! Roles, and what one may do as a member of another.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_types::Oid;

use crate::{Acl, Catalog, Meta, Object};

/// The grantee that stands for every role.
pub const PUBLIC: Oid = 0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub oid: Oid,
    pub name: String,
    pub meta: Meta,
    pub is_superuser: bool,
    pub inherits: bool,
    pub can_create_roles: bool,
    pub can_create_databases: bool,
    pub can_login: bool,
    pub can_replicate: bool,
    pub bypasses_row_security: bool,
    /// -1 for no limit.
    pub connection_limit: i32,
    /// When the password expires, as a `timestamptz`.
    pub valid_until: Option<i64>,
    /// In PostgreSQL's format, `SCRAM-SHA-256$iterations:salt$stored key:server key`.
    pub scram_verifier: Option<String>,
    /// The roles that it is a member of.
    pub memberships: Vec<Membership>,
    /// The defaults of its sessions: the database or 0 for all, the setting and its value.
    pub settings: Vec<(Oid, String, String)>,
    pub default_privileges: Vec<DefaultPrivileges>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub oid: Oid,
    pub role: Oid,
    pub grantor: Oid,
    pub can_admin: bool,
    pub inherits: bool,
    pub can_set: bool,
}

/// The privileges on the objects of one kind that a role goes on to create.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DefaultPrivileges {
    pub oid: Oid,
    pub database: Oid,
    /// With 0 they replace the built-in defaults. Those of a schema are added to the others.
    pub schema: Oid,
    /// `defaclobjtype`: `r`, `S`, `f`, `T` or `n`.
    pub kind: char,
    pub acl: Acl,
}

impl Role {
    /// A role that can do nothing, not even log in.
    pub fn new(oid: Oid, name: &str) -> Role {
        Role {
            oid,
            name: name.into(),
            meta: Meta::default(),
            is_superuser: false,
            inherits: true,
            can_create_roles: false,
            can_create_databases: false,
            can_login: false,
            can_replicate: false,
            bypasses_row_security: false,
            connection_limit: -1,
            valid_until: None,
            scram_verifier: None,
            memberships: Vec::new(),
            settings: Vec::new(),
            default_privileges: Vec::new(),
        }
    }
}

impl Catalog {
    /// In no particular order.
    pub fn roles(&self) -> impl Iterator<Item = &Arc<Role>> {
        self.objects().filter_map(|object| if let Object::Role(role) = object { Some(role) } else { None })
    }

    pub fn role_name(&self, role: Oid) -> &str {
        self.role_by_oid(role).map_or("", |role| &role.name)
    }

    pub fn is_superuser(&self, role: Oid) -> bool {
        self.role_by_oid(role).is_some_and(|role| role.is_superuser)
    }

    /// `member`, and the roles that it reaches through the memberships that `follows` accepts, nearest first.
    pub fn roles_of(&self, member: Oid, follows: impl Fn(&Membership) -> bool) -> Vec<Oid> {
        let (mut roles, mut next) = (vec![member], 0);
        while let Some(&role) = roles.get(next) {
            for membership in self.role_by_oid(role).iter().flat_map(|role| &role.memberships) {
                if follows(membership) && !roles.contains(&membership.role) {
                    roles.push(membership.role);
                }
            }
            next += 1;
        }
        roles
    }

    /// The roles whose privileges `member` has, its own included.
    pub fn inherited_roles(&self, member: Oid) -> Vec<Oid> {
        self.roles_of(member, |membership| membership.inherits)
    }

    pub fn has_privileges_of(&self, member: Oid, role: Oid) -> bool {
        member == role || self.is_superuser(member) || self.inherited_roles(member).contains(&role)
    }

    pub fn is_member_of(&self, member: Oid, role: Oid) -> bool {
        self.is_superuser(member) || self.roles_of(member, |_| true).contains(&role)
    }

    pub fn can_set_role(&self, member: Oid, role: Oid) -> bool {
        self.is_superuser(member) || self.roles_of(member, |membership| membership.can_set).contains(&role)
    }

    /// Among `members`, the first that may grant `role` to others.
    pub fn admin_among(&self, members: &[Oid], role: Oid) -> Option<Oid> {
        let is_admin = |member: &Oid| {
            let mut memberships = self.role_by_oid(*member).into_iter().flat_map(|member| &member.memberships);
            memberships.any(|membership| membership.role == role && membership.can_admin)
        };
        members.iter().copied().find(is_admin)
    }

    pub fn is_admin_of(&self, member: Oid, role: Oid) -> bool {
        self.is_superuser(member) || self.admin_among(&self.roles_of(member, |_| true), role).is_some()
    }
}
