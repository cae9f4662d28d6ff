//! Grants and revokes membership in roles.

use weft_catalog::{DATABASE_OWNER, Membership, SUPERUSER_OID};
use weft_parser::{OptionList, OptionValue, ast};
use weft_txn::Recall;
use weft_types::{Oid, SqlResult, SqlState, sql_error};

use crate::ddl::{Ddl, fail, nodes};
use crate::drop::cascades;

/// The options that a statement names.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Options {
    pub admin: Option<bool>,
    pub inherit: Option<bool>,
    pub set: Option<bool>,
}

impl Options {
    fn apply(self, old: Membership) -> Membership {
        let (can_admin, inherits) = (self.admin.unwrap_or(old.can_admin), self.inherit.unwrap_or(old.inherits));
        Membership { can_admin, inherits, can_set: self.set.unwrap_or(old.can_set), ..old }
    }
}

impl Ddl<'_> {
    pub async fn grant_roles(&mut self, grant: &ast::GrantRoleStmt) -> SqlResult<()> {
        let mut options = Options::default();
        for option in grant.opt.options() {
            *match option.defname.as_str() {
                "admin" => &mut options.admin,
                "inherit" => &mut options.inherit,
                "set" => &mut options.set,
                other => fail!(SYNTAX_ERROR, "unrecognized role option \"{other}\""),
            } = Some(option.boolean()?);
        }
        let (members, named_grantor) = (
            self.resolve_roles(&grant.grantee_roles)?,
            grant.grantor.as_ref().map(|role| self.resolve_role(role)).transpose()?,
        );
        for granted in nodes!(grant.granted_roles, AccessPriv) {
            if granted.priv_name.is_empty() || !granted.cols.is_empty() {
                fail!(INVALID_GRANT_OPERATION, "column names cannot be included in GRANT/REVOKE ROLE");
            }
            let role = self.role_named(&granted.priv_name)?;
            let grantor = self.membership_grantor(role, named_grantor)?;
            for &member in &members {
                match grant.is_grant {
                    true => self.add_member(role, member, grantor, options).await?,
                    false => self.remove_member(role, member, grantor, options, cascades(grant.behavior())).await?,
                }
            }
        }
        Ok(())
    }

    /// The role in whose name the session grants or revokes `role`. Fails if it may not.
    pub(super) fn membership_grantor(&self, role: Oid, named: Option<Oid>) -> SqlResult<Oid> {
        let (catalog, own) = (self.catalog(), self.scope.role);
        let denied = || {
            sql_error!(
                INSUFFICIENT_PRIVILEGE,
                "permission denied to grant or revoke role \"{}\"",
                catalog.role_name(role)
            )
        };
        if role == DATABASE_OWNER {
            fail!(FEATURE_NOT_SUPPORTED, "role \"{}\" cannot have explicit members", catalog.role_name(role));
        } else if catalog.is_superuser(role) && !self.is_superuser() {
            return Err(denied());
        }
        match named {
            None if self.is_superuser() => Some(SUPERUSER_OID),
            None => catalog.admin_among(&catalog.inherited_roles(own), role),
            Some(named) if !catalog.has_privileges_of(own, named) => None,
            Some(named) => catalog.admin_among(&[named], role).or(Some(named).filter(|&named| named == SUPERUSER_OID)),
        }
        .ok_or_else(denied)
    }

    pub(super) async fn add_member(&mut self, role: Oid, member: Oid, grantor: Oid, options: Options) -> SqlResult<()> {
        // Two grants that would close a circle between them must not both commit.
        self.lock(role, Recall::Everyone).await?;
        let (mut definition, name) = (self.role_copy(member)?, self.catalog().role_name(role).to_owned());
        if self.catalog().roles_of(role, |_| true).contains(&member) {
            fail!(INVALID_GRANT_OPERATION, "role \"{name}\" is a member of role \"{}\"", definition.name);
        } else if options.admin == Some(true) && self.grantors_above(role, grantor).contains(&member) {
            fail!(INVALID_GRANT_OPERATION, "ADMIN option cannot be granted back to your own grantor");
        }
        match definition.memberships.iter_mut().find(|old| (old.role, old.grantor) == (role, grantor)) {
            Some(old) if options.apply(*old) == *old => {
                self.notice(format!(
                    "role \"{}\" has already been granted membership in role \"{name}\"",
                    definition.name
                ));
                return Ok(());
            }
            Some(old) => *old = options.apply(*old),
            None => {
                let new = Membership {
                    oid: self.new_id().await?,
                    role,
                    grantor,
                    can_admin: false,
                    inherits: definition.inherits,
                    can_set: true,
                };
                definition.memberships.push(options.apply(new));
            }
        }
        self.put_role(definition).await
    }

    /// `grantor`, and those through whom alone it has the admin option on `role`.
    fn grantors_above(&self, role: Oid, grantor: Oid) -> Vec<Oid> {
        let sole_grantor = |&member: &Oid| {
            let grants =
                self.catalog().role_by_oid(member)?.memberships.iter().filter(|own| own.role == role && own.can_admin);
            itertools::Itertools::exactly_one(grants)
                .ok()
                .map(|own| own.grantor)
                .filter(|&above| above != SUPERUSER_OID)
        };
        std::iter::successors(Some(grantor).filter(|&own| own != SUPERUSER_OID), sole_grantor)
            .take(self.catalog().roles().count())
            .collect()
    }

    /// With options, only those are taken away.
    pub(super) async fn remove_member(
        &mut self,
        role: Oid,
        member: Oid,
        grantor: Oid,
        options: Options,
        cascades: bool,
    ) -> SqlResult<()> {
        let mut revoked = vec![(member, grantor, options)];
        while let Some((member, grantor, options)) = revoked.pop() {
            let mut definition = self.role_copy(member)?;
            let Some(position) =
                definition.memberships.iter().position(|own| (own.role, own.grantor) == (role, grantor))
            else {
                let message = format!(
                    "role \"{}\" has not been granted membership in role \"{}\"",
                    definition.name,
                    self.catalog().role_name(role)
                );
                self.warn(SqlState::WARNING, message);
                continue;
            };
            let old = definition.memberships.remove(position);
            definition.memberships.extend((options != Options::default()).then(|| options.apply(old)));
            self.put_role(definition).await?;
            if self.catalog().admin_among(&[member], role).is_none() && member != SUPERUSER_OID {
                let grantees = self
                    .catalog()
                    .roles()
                    .filter(|other| other.memberships.iter().any(|own| (own.role, own.grantor) == (role, member)));
                let dependents: Vec<_> = grantees.map(|other| (other.oid, member, Options::default())).collect();
                if !dependents.is_empty() && !cascades {
                    return Err(super::grant::dependent_privileges());
                }
                revoked.extend(dependents);
            }
        }
        Ok(())
    }
}
