//! The privileges that new objects start with.

use weft_catalog::{Acl, AclKind, DefaultPrivileges, Meta, Privileges};
use weft_parser::{OptionList, ast, name_parts};
use weft_types::{Oid, SqlResult};

use super::grant::{acl_kind, named_privilege};
use crate::ddl::{Ddl, fail, items, nodes, required};

fn letter(kind: AclKind) -> char {
    match kind {
        AclKind::Table => 'r',
        AclKind::Sequence => 'S',
        AclKind::Routine => 'f',
        AclKind::Type => 'T',
        AclKind::Schema | AclKind::Database => 'n',
    }
}

/// Whether two lists have the same grants, in any order.
fn is_same(a: &Acl, b: &Acl) -> bool {
    a.0.len() == b.0.len() && a.0.iter().all(|grant| b.0.contains(grant))
}

impl Ddl<'_> {
    /// For an object that the session's role creates in a schema, or with 0 outside any.
    pub fn new_meta(&self, kind: AclKind, schema: Oid) -> Meta {
        let owner = self.scope.role;
        let all = self.catalog().role_by_oid(owner).map_or(&[][..], |role| &role.default_privileges);
        let defaults = |schema| {
            all.iter().find(|own| (own.database, own.schema, own.kind) == (self.scope.database, schema, letter(kind)))
        };
        let mut acl = defaults(0).map_or_else(|| kind.default_acl(owner), |own| own.acl.clone());
        defaults(schema).into_iter().flat_map(|own| &own.acl.0).for_each(|&grant| acl.grant(grant));
        acl.0.sort_by_key(|grant| grant.grantee);
        Meta { acl: Some(acl).filter(|acl| !is_same(acl, &kind.default_acl(owner))), ..Meta::owned_by(owner) }
    }

    pub async fn alter_default_privileges(&mut self, alter: &ast::AlterDefaultPrivilegesStmt) -> SqlResult<()> {
        let (options, grant, database) =
            (alter.options.distinct_options()?, required(&alter.action)?, self.scope.database);
        let (kind, change) = (acl_kind(grant.objtype())?, self.acl_change(grant)?);
        let mut privileges = if grant.privileges.is_empty() { kind.all_privileges() } else { Privileges::NONE };
        for named in nodes!(grant.privileges, AccessPriv) {
            if !named.cols.is_empty() {
                fail!(INVALID_GRANT_OPERATION, "default privileges cannot be set for columns");
            }
            privileges = privileges | named_privilege(&named.priv_name, kind.all_privileges())?;
        }
        let named_schemas =
            options.iter().find(|option| option.defname == "schemas").and_then(|option| option.arg.as_deref());
        let schemas = match named_schemas {
            Some(_) if kind == AclKind::Schema => {
                fail!(INVALID_GRANT_OPERATION, "cannot use IN SCHEMA clause when using GRANT/REVOKE ON SCHEMAS")
            }
            Some(list) => {
                name_parts(items(list)).into_iter().map(|name| self.schema_named(name)).collect::<SqlResult<_>>()?
            }
            None => vec![0],
        };
        self.rely_on(&schemas).await?;
        for owner in Some(self.listed_roles(&options, "roles")?)
            .filter(|roles| !roles.is_empty())
            .unwrap_or(vec![self.scope.role])
        {
            if !self.catalog().has_privileges_of(self.scope.role, owner) {
                fail!(INSUFFICIENT_PRIVILEGE, "permission denied to change default privileges");
            }
            let mut role = self.role_copy(owner)?;
            for &schema in &schemas {
                let built_in = if schema == 0 { kind.default_acl(owner) } else { Acl::default() };
                let old = role
                    .default_privileges
                    .extract_if(.., |own| (own.database, own.schema, own.kind) == (database, schema, letter(kind)))
                    .next();
                let mut acl = old.map_or(built_in.clone(), |old| old.acl);
                change.apply(&mut acl, owner, privileges, |_, _| kind.all_privileges())?;
                if !is_same(&acl, &built_in) {
                    role.default_privileges.push(DefaultPrivileges {
                        oid: self.new_id().await?,
                        database,
                        schema,
                        kind: letter(kind),
                        acl,
                    });
                }
            }
            self.put_role(role).await?;
        }
        Ok(())
    }

    pub async fn forget_default_privileges(
        &mut self,
        is_forgotten: impl Fn(&DefaultPrivileges) -> bool,
    ) -> SqlResult<()> {
        self.edit_roles(|role| role.default_privileges.retain(|defaults| !is_forgotten(defaults))).await
    }
}
