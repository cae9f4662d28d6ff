//! Changes who owns objects, and clears a role's traces so that it can be dropped.

use std::sync::Arc;

use weft_catalog::{Acl, Address, FIRST_USER_OID, Object, Privileges, Relation};
use weft_parser::ast;
use weft_txn::Recall;
use weft_types::{Oid, SqlResult, SqlState, sql_error};

use super::grant::Change;
use crate::ddl::{Ddl, fail, required};
use crate::drop::cascades;

/// The users' roles that an object keeps from being dropped.
pub(crate) fn roles_named(object: &Object) -> Vec<Oid> {
    let mut acls: Vec<&Acl> =
        object.meta().acl.iter().chain(object.columns().iter().map(|column| &column.acl)).collect();
    let mut roles = vec![object.meta().owner];
    match object {
        Object::Table(table) => roles.extend(table.policies.iter().flat_map(|policy| &policy.roles)),
        Object::Role(role) => {
            roles.extend(role.memberships.iter().map(|membership| membership.grantor));
            acls.extend(role.default_privileges.iter().map(|defaults| &defaults.acl));
        }
        _ => {}
    }
    roles.extend(acls.into_iter().flat_map(|acl| &acl.0).flat_map(|grant| [grant.grantee, grant.grantor]));
    roles.retain(|&role| role >= FIRST_USER_OID);
    roles
}

fn acls_mut(object: &mut Object, mut edit: impl FnMut(&mut Acl)) {
    object.meta_mut().acl.iter_mut().for_each(&mut edit);
    object.columns_mut().iter_mut().for_each(|column| edit(&mut column.acl));
}

impl Ddl<'_> {
    pub async fn alter_owner(&mut self, alter: &ast::AlterOwnerStmt) -> SqlResult<()> {
        let oid = self.locate_whole(alter.object_type(), required(&alter.object)?)?;
        self.change_owner(oid, self.resolve_role(required(&alter.newowner)?)?).await
    }

    pub async fn change_relation_owner(&mut self, relation: &Relation, owner: &ast::RoleSpec) -> SqlResult<()> {
        let owner = self.resolve_role(owner)?;
        match relation {
            Relation::Index(..) => {
                self.warn(SqlState::WRONG_OBJECT_TYPE, format!("cannot change owner of index \"{}\"", relation.name()))
            }
            Relation::Sequence(sequence) if sequence.owned_by.is_some() && sequence.meta.owner != owner => {
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot change owner of sequence \"{}\"", sequence.name)
                    .detail("The sequence is linked to a table."));
            }
            _ => self.change_owner(relation.oid(), owner).await?,
        }
        Ok(())
    }

    /// A table takes its columns' sequences along.
    async fn change_owner(&mut self, oid: Oid, owner: Oid) -> SqlResult<()> {
        let object = self.object(oid)?;
        if object.meta().owner == owner {
            return Ok(());
        }
        self.require_owner(oid)?;
        self.check_not_built_in(&object)?;
        self.require_can_become(owner)?;
        match (&object, object.schema()) {
            (Object::EventTrigger(trigger), _) if !self.catalog().is_superuser(owner) => {
                let name = &trigger.name;
                return Err(sql_error!(
                    INSUFFICIENT_PRIVILEGE,
                    "permission denied to change owner of event trigger \"{name}\""
                )
                .hint("The owner of an event trigger must be a superuser."));
            }
            _ if self.is_superuser() => {}
            (Object::Database(_), _) => self.require_can_create_databases("change owner of")?,
            (_, Some(schema)) => self.catalog().require(owner, schema, Privileges::CREATE)?,
            (_, None) => self.require(self.scope.database, Privileges::CREATE)?,
        }
        for oid in [oid].into_iter().chain(self.owned_sequences(oid)) {
            self.lock(oid, Recall::Writers).await?;
            let mut object = self.object(oid)?;
            let old = std::mem::replace(&mut object.meta_mut().owner, owner);
            acls_mut(&mut object, |acl| acl.replace_role(old, owner));
            self.editor.put(object);
        }
        Ok(())
    }

    /// Roles whose objects the session may dispose of.
    fn disposable_roles(&self, list: &[ast::Node]) -> SqlResult<Vec<Oid>> {
        let roles = self.resolve_roles(list)?;
        if !roles.iter().all(|&role| self.catalog().has_privileges_of(self.scope.role, role)) {
            fail!(INSUFFICIENT_PRIVILEGE, "permission denied to drop or reassign objects");
        } else if roles.iter().any(|&role| role < FIRST_USER_OID) {
            fail!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop or reassign objects that are required by the database system"
            );
        }
        Ok(roles)
    }

    /// This database's objects, and the databases themselves.
    fn reachable_objects(&self) -> Vec<Object> {
        let databases = self.catalog().objects().filter(|object| matches!(object, Object::Database(_)));
        self.catalog().objects_in(self.scope.database).into_iter().chain(databases).cloned().collect()
    }

    pub async fn reassign_owned(&mut self, reassign: &ast::ReassignOwnedStmt) -> SqlResult<()> {
        let (roles, owner) =
            (self.disposable_roles(&reassign.roles)?, self.resolve_role(required(&reassign.newrole)?)?);
        if !self.catalog().has_privileges_of(self.scope.role, owner) {
            fail!(INSUFFICIENT_PRIVILEGE, "permission denied to reassign objects");
        }
        for object in self.reachable_objects().iter().filter(|object| roles.contains(&object.meta().owner)) {
            self.change_owner(object.oid(), owner).await?;
        }
        Ok(())
    }

    pub async fn drop_owned(&mut self, drop: &ast::DropOwnedStmt) -> SqlResult<()> {
        let (roles, database, mut doomed) =
            (self.disposable_roles(&drop.roles)?, self.scope.database, Vec::<Address>::new());
        let revoke = |acl: &mut Acl| {
            for grant in acl
                .clone()
                .0
                .into_iter()
                .filter(|grant| roles.contains(&grant.grantee) && grant.grantee != grant.grantor)
            {
                let change =
                    Change { is_grant: false, grantees: vec![grant.grantee], concerns_option: false, cascades: true };
                // With CASCADE it cannot fail.
                let _ = change.apply(acl, grant.grantor, grant.privileges, |_, _| Privileges::NONE);
            }
        };
        for mut object in self
            .reachable_objects()
            .into_iter()
            .filter(|object| roles_named(object).iter().any(|role| roles.contains(role)))
        {
            if roles.contains(&object.meta().owner) && !matches!(object, Object::Database(_)) {
                doomed.push(object.oid().into());
                continue;
            }
            acls_mut(&mut object, revoke);
            if let Object::Table(table) = &mut object {
                Arc::make_mut(table).policies.retain_mut(|policy| {
                    policy.roles.retain(|role| !roles.contains(role));
                    !policy.roles.is_empty()
                });
            }
            self.lock(object.oid(), Recall::Writers).await?;
            self.editor.put(object);
        }
        self.edit_roles(|role| {
            role.memberships.retain(|membership| !roles.contains(&membership.grantor));
            role.default_privileges
                .iter_mut()
                .filter(|own| own.database == database)
                .for_each(|own| revoke(&mut own.acl));
            role.default_privileges.retain(|own| {
                own.database != database || !(roles.contains(&role.oid) || (own.schema != 0 && own.acl.0.is_empty()))
            });
        })
        .await?;
        self.drop_objects(&doomed, cascades(drop.behavior())).await
    }
}
