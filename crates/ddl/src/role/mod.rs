//! Roles, and what they own and may do.

mod defaults;
mod grant;
mod membership;
mod owner;
mod policy;

use itertools::Itertools;
use weft_catalog::{Object, PUBLIC, Role, SUPERUSER_OID};
use weft_parser::ast::{self, RoleSpecType, RoleStmtType, VariableSetKind, a_const::Val};
use weft_parser::{NodeEnum, OptionList, OptionValue};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, Type, Value, quote_identifier, sql_error};

use self::membership::Options;
pub(crate) use self::owner::roles_named;
use crate::ddl::{Ddl, fail, items, nodes, refuse, required};

pub(crate) fn check_not_reserved(name: &str) -> SqlResult<()> {
    if name.starts_with("pg_") {
        return Err(sql_error!(RESERVED_NAME, "role name \"{name}\" is reserved")
            .detail("Role names starting with \"pg_\" are reserved."));
    }
    Ok(())
}

pub(crate) fn connection_limit(option: &ast::DefElem) -> SqlResult<i32> {
    let text = option.text()?;
    text.parse()
        .ok()
        .filter(|&limit| limit >= -1)
        .ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "invalid connection limit: {text}"))
}

fn denied(action: &str, detail: &str) -> SqlError {
    sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied to {action} role").detail(detail)
}

/// What a `SET` or `RESET` does to a list of defaults.
pub(crate) struct SettingChange {
    /// `None` for all.
    pub name: Option<String>,
    pub value: Option<String>,
}

impl SettingChange {
    pub fn replaces(&self, name: &str) -> bool {
        self.name.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(name))
    }
}

impl Ddl<'_> {
    pub fn role_named(&self, name: &str) -> SqlResult<Oid> {
        self.catalog()
            .role(name)
            .map(|role| role.oid)
            .ok_or_else(|| sql_error!(UNDEFINED_OBJECT, "role \"{name}\" does not exist"))
    }

    pub fn resolve_role(&self, role: &ast::RoleSpec) -> SqlResult<Oid> {
        match role.roletype() {
            RoleSpecType::RolespecCurrentRole | RoleSpecType::RolespecCurrentUser => Ok(self.scope.role),
            RoleSpecType::RolespecSessionUser => {
                self.role_named(&self.functions.session.setting("session_authorization")?)
            }
            RoleSpecType::RolespecPublic => self.role_named("public"),
            _ => self.role_named(&role.rolename),
        }
    }

    fn resolve_roles(&self, list: &[ast::Node]) -> SqlResult<Vec<Oid>> {
        nodes!(list, RoleSpec).map(|role| self.resolve_role(role)).collect()
    }

    /// Roles, or `PUBLIC`.
    fn resolve_grantees(&self, list: &[ast::Node]) -> SqlResult<Vec<Oid>> {
        let is_public = |role: &ast::RoleSpec| role.roletype() == RoleSpecType::RolespecPublic;
        nodes!(list, RoleSpec).map(|role| if is_public(role) { Ok(PUBLIC) } else { self.resolve_role(role) }).collect()
    }

    pub fn role_copy(&self, oid: Oid) -> SqlResult<Role> {
        let role = self.catalog().role_by_oid(oid).map(|role| Role::clone(role));
        role.ok_or_else(|| sql_error!(UNDEFINED_OBJECT, "role with OID {oid} does not exist"))
    }

    async fn put_role(&mut self, role: Role) -> SqlResult<()> {
        let role = Object::from(role);
        self.check_not_built_in(&role)?;
        self.lock(role.oid(), Recall::Writers).await?;
        self.editor.put(role);
        Ok(())
    }

    /// Applies an edit to every role, and keeps those that it changes.
    pub async fn edit_roles(&mut self, edit: impl Fn(&mut Role)) -> SqlResult<()> {
        for old in Vec::from_iter(self.catalog().roles().cloned()) {
            let mut role = Role::clone(&old);
            edit(&mut role);
            if role != *old {
                self.put_role(role).await?;
            }
        }
        Ok(())
    }

    pub fn check_role_name(&self, name: &str) -> SqlResult<()> {
        check_not_reserved(name)?;
        self.role_named(name).map_or(Ok(()), |_| fail!(DUPLICATE_OBJECT, "role \"{name}\" already exists"))
    }

    pub fn require_can_become(&self, role: Oid) -> SqlResult<()> {
        if !self.catalog().can_set_role(self.scope.role, role) {
            fail!(INSUFFICIENT_PRIVILEGE, "must be able to SET ROLE \"{}\"", self.catalog().role_name(role));
        }
        Ok(())
    }

    pub fn require_can_manage(&self, role: &Role, action: &str) -> SqlResult<()> {
        let own = self.role_copy(self.scope.role)?;
        if role.is_superuser && !own.is_superuser {
            return Err(denied(
                action,
                "Only roles with the SUPERUSER attribute may do this to roles with the SUPERUSER attribute.",
            ));
        } else if !(own.is_superuser || (own.can_create_roles && self.catalog().is_admin_of(own.oid, role.oid))) {
            return Err(denied(
                action,
                &format!(
                    "Only roles with the CREATEROLE attribute and the ADMIN option on role \"{}\" may do this.",
                    role.name
                ),
            ));
        }
        Ok(())
    }

    /// A role can give or take only the attributes that it has itself.
    fn set_attributes(&mut self, role: &mut Role, options: &[&ast::DefElem], action: &str) -> SqlResult<()> {
        let own = self.role_copy(self.scope.role)?;
        for option in options {
            let (attribute, is_allowed) = match option.defname.as_str() {
                "superuser" => (&mut role.is_superuser, false),
                "createdb" => (&mut role.can_create_databases, own.can_create_databases),
                "isreplication" => (&mut role.can_replicate, own.can_replicate),
                "bypassrls" => (&mut role.bypasses_row_security, own.bypasses_row_security),
                "createrole" => (&mut role.can_create_roles, true),
                "inherit" => (&mut role.inherits, true),
                "canlogin" => (&mut role.can_login, true),
                _ => {
                    self.set_credential(role, option)?;
                    continue;
                }
            };
            *attribute = option.boolean()?;
            if !is_allowed && !own.is_superuser && (*attribute || action == "alter") {
                return Err(denied(action, "Only roles that have an attribute may give it to others or take it away."));
            }
        }
        if role.oid == SUPERUSER_OID && !role.is_superuser {
            fail!(FEATURE_NOT_SUPPORTED, "the bootstrap superuser must have the SUPERUSER attribute");
        }
        Ok(())
    }

    fn set_credential(&mut self, role: &mut Role, option: &ast::DefElem) -> SqlResult<()> {
        match option.defname.as_str() {
            "connectionlimit" => role.connection_limit = connection_limit(option)?,
            "validUntil" => {
                let Value::TimestampTz(limit) =
                    Value::parse(Type::TimestampTz, &option.text()?, &self.functions.style)?
                else {
                    return Ok(());
                };
                role.valid_until = Some(limit.0);
            }
            "password" => {
                let password = option.value().map(|_| option.text()).transpose()?;
                if password.as_deref() == Some("") {
                    self.notice("empty string is not a valid password, clearing password".into());
                }
                let is_md5 = |text: &str| {
                    text.len() == 35
                        && text.starts_with("md5")
                        && text[3..].bytes().all(|digit| digit.is_ascii_hexdigit())
                };
                refuse([(password.as_deref().is_some_and(is_md5), "an MD5 password")])?;
                role.scram_verifier =
                    password.filter(|text| !text.is_empty()).map(|text| (self.hash_password)(&text)).transpose()?;
            }
            "sysid" => self.notice("SYSID can no longer be specified".into()),
            _ => {}
        }
        Ok(())
    }

    fn listed_roles(&self, options: &[&ast::DefElem], name: &str) -> SqlResult<Vec<Oid>> {
        let list = options.iter().find(|option| option.defname == name).and_then(|option| option.arg.as_deref());
        self.resolve_roles(list.map_or(&[], items))
    }

    pub async fn create_role(&mut self, create: &ast::CreateRoleStmt) -> SqlResult<()> {
        let (options, creator) = (create.options.distinct_options()?, self.role_copy(self.scope.role)?);
        if !creator.is_superuser && !creator.can_create_roles {
            return Err(denied("create", "Only roles with the CREATEROLE attribute may create roles."));
        }
        let mut role = Role {
            can_login: create.stmt_type() == RoleStmtType::RolestmtUser,
            ..Role::new(self.new_id().await?, &create.role)
        };
        self.set_attributes(&mut role, &options, "create")?;
        self.check_role_name(&role.name)?;
        let oid = role.oid;
        self.editor.put(role);
        if !creator.is_superuser {
            let as_admin = Options { admin: Some(true), inherit: Some(false), set: Some(false) };
            self.add_member(oid, creator.oid, SUPERUSER_OID, as_admin).await?;
        }
        for group in self.listed_roles(&options, "addroleto")? {
            self.add_member(group, oid, self.membership_grantor(group, None)?, Options::default()).await?;
        }
        for (list, admin) in [("rolemembers", None), ("adminmembers", Some(true))] {
            for member in self.listed_roles(&options, list)? {
                self.add_member(
                    oid,
                    member,
                    self.membership_grantor(oid, None)?,
                    Options { admin, ..Options::default() },
                )
                .await?;
            }
        }
        Ok(())
    }

    pub async fn alter_role(&mut self, alter: &ast::AlterRoleStmt) -> SqlResult<()> {
        let (options, mut role) =
            (alter.options.distinct_options()?, self.role_copy(self.resolve_role(required(&alter.role)?)?)?);
        if options.iter().any(|option| option.defname == "rolemembers") {
            let grantor = self.membership_grantor(role.oid, None)?;
            for member in self.listed_roles(&options, "rolemembers")? {
                match alter.action {
                    1 => self.add_member(role.oid, member, grantor, Options::default()).await?,
                    _ => self.remove_member(role.oid, member, grantor, Options::default(), false).await?,
                }
            }
            return Ok(());
        }
        check_not_reserved(&role.name)?;
        if role.oid != self.scope.role || options.iter().any(|option| option.defname != "password") {
            self.require_can_manage(&role, "alter")?;
        }
        self.set_attributes(&mut role, &options, "alter")?;
        self.put_role(role).await
    }

    /// The value is tried on this session, so that a bad one is refused now and not at each login.
    pub fn setting_change(&self, set: &ast::VariableSetStmt) -> SqlResult<SettingChange> {
        let (session, name) = (&self.functions.session, &set.name);
        let constant = |node: &ast::Node| match &node.node {
            Some(NodeEnum::AConst(ast::AConst { val: Some(Val::Sval(text)), .. })) if name == "search_path" => {
                Ok(quote_identifier(&text.sval).into())
            }
            Some(NodeEnum::AConst(ast::AConst { val: Some(Val::Sval(text)), .. })) => Ok(text.sval.clone()),
            Some(NodeEnum::AConst(ast::AConst { val: Some(Val::Ival(integer)), .. })) => Ok(integer.ival.to_string()),
            Some(NodeEnum::AConst(ast::AConst { val: Some(Val::Fval(float)), .. })) => Ok(float.fval.clone()),
            _ => Err(SqlError::unsupported("this value as a default")),
        };
        let value = match set.kind() {
            VariableSetKind::VarResetAll => return Ok(SettingChange { name: None, value: None }),
            VariableSetKind::VarSetCurrent => Some(session.setting(name)?),
            VariableSetKind::VarSetValue => {
                Some(set.args.iter().map(constant).collect::<SqlResult<Vec<String>>>()?.join(", "))
            }
            VariableSetKind::VarSetMulti => return Err(SqlError::unsupported("this setting as a default")),
            _ => None,
        };
        if !name.contains('.') || name.starts_with("weft.") {
            let current = session.setting(name)?;
            session.set_setting(name, value.as_deref(), true)?;
            session.set_setting(name, Some(&current), true)?;
        }
        Ok(SettingChange { name: Some(name.clone()), value })
    }

    pub async fn alter_role_setting(&mut self, alter: &ast::AlterRoleSetStmt) -> SqlResult<()> {
        let Some(named) = &alter.role else { return Err(SqlError::unsupported("ALTER ROLE ALL")) };
        let mut role = self.role_copy(self.resolve_role(named)?)?;
        check_not_reserved(&role.name)?;
        if role.oid != self.scope.role {
            self.require_can_manage(&role, "alter")?;
        }
        let database = if alter.database.is_empty() { 0 } else { self.database_named(&alter.database)? };
        let change = self.setting_change(required(&alter.setstmt)?)?;
        role.settings.retain(|(own, name, _)| *own != database || !change.replaces(name));
        role.settings.extend(change.name.zip(change.value).map(|(name, value)| (database, name, value)));
        self.put_role(role).await
    }

    pub async fn drop_roles(&mut self, drop: &ast::DropRoleStmt) -> SqlResult<()> {
        let mut dropped = Vec::new();
        for named in nodes!(drop.roles, RoleSpec) {
            if named.roletype() != RoleSpecType::RolespecCstring {
                fail!(INVALID_PARAMETER_VALUE, "cannot use special role specifier in DROP ROLE");
            }
            let Some(oid) = self.if_exists(self.role_named(&named.rolename), drop.missing_ok)? else { continue };
            let role = self.role_copy(oid)?;
            if oid == self.scope.role || role.name == self.functions.session.setting("session_authorization")? {
                fail!(OBJECT_IN_USE, "current user cannot be dropped");
            }
            self.require_can_manage(&role, "drop")?;
            if oid < weft_catalog::FIRST_USER_OID {
                fail!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop role {} because it is required by the database system",
                    role.name
                );
            }
            self.lock(oid, Recall::Everyone).await?;
            dropped.push(role);
        }
        let is_dropped = |oid: Oid| dropped.iter().any(|role| role.oid == oid);
        self.edit_roles(|role| role.memberships.retain(|membership| !is_dropped(membership.role))).await?;
        for role in &dropped {
            let is_user = |object: &&Object| !is_dropped(object.oid()) && roles_named(object).contains(&role.oid);
            let describe = |object: &Object| {
                let how = if object.meta().owner == role.oid { "owner of" } else { "privileges for" };
                format!("{how} {}", self.describe(object.oid()))
            };
            let mut users = self
                .catalog()
                .objects()
                .filter(is_user)
                .sorted_by_key(|object| object.oid())
                .map(describe)
                .collect_vec();
            users.extend(
                role.default_privileges
                    .first()
                    .map(|_| format!("owner of default privileges belonging to role {}", role.name)),
            );
            if !users.is_empty() {
                return Err(sql_error!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "role \"{}\" cannot be dropped because some objects depend on it",
                    role.name
                )
                .detail(users.join("\n")));
            }
            self.editor.remove(role.oid);
        }
        Ok(())
    }
}
