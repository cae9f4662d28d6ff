//! `GRANT` and `REVOKE` on objects.

use itertools::Itertools;
use weft_catalog::{Acl, AclKind, Grant, Object, PUBLIC, Privileges, Relation, RoutineKind};
use weft_parser::ast::{self, GrantTargetType, ObjectType};
use weft_parser::{NodeEnum, name_parts};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, SqlState, sql_error};

use crate::ddl::{Ddl, fail, nodes, required, wrong_kind};
use crate::drop::cascades;

pub(super) fn dependent_privileges() -> SqlError {
    sql_error!(DEPENDENT_OBJECTS_STILL_EXIST, "dependent privileges exist").hint("Use CASCADE to revoke them too.")
}

pub(super) fn acl_kind(kind: ObjectType) -> SqlResult<AclKind> {
    use ObjectType as K;
    Ok(match kind {
        K::ObjectTable => AclKind::Table,
        K::ObjectSequence => AclKind::Sequence,
        K::ObjectFunction | K::ObjectProcedure | K::ObjectRoutine => AclKind::Routine,
        K::ObjectType | K::ObjectDomain => AclKind::Type,
        K::ObjectSchema => AclKind::Schema,
        K::ObjectDatabase => AclKind::Database,
        _ => return Err(SqlError::unsupported("a privilege on this kind of object")),
    })
}

/// An empty name stands for all that are `possible`.
pub(super) fn named_privilege(name: &str, possible: Privileges) -> SqlResult<Privileges> {
    match Privileges::from_name(name) {
        _ if name.is_empty() => Ok(possible),
        Some(privilege) if possible.contains(privilege) => Ok(privilege),
        None if !matches!(name, "set" | "alter system") => {
            fail!(SYNTAX_ERROR, "unrecognized privilege type \"{name}\"")
        }
        _ => fail!(INVALID_GRANT_OPERATION, "invalid privilege type {} for this object", name.to_uppercase()),
    }
}

/// What a statement does to each list that it reaches.
pub(super) struct Change {
    pub is_grant: bool,
    pub grantees: Vec<Oid>,
    pub concerns_option: bool,
    pub cascades: bool,
}

impl Change {
    /// `keeps_option` gives the grant options that a role holds apart from this list.
    pub fn apply(
        &self,
        acl: &mut Acl,
        grantor: Oid,
        privileges: Privileges,
        keeps_option: impl Fn(&Acl, Oid) -> Privileges,
    ) -> SqlResult<()> {
        let (none, grantable) = (Privileges::NONE, if self.concerns_option { privileges } else { Privileges::NONE });
        for &grantee in &self.grantees {
            if self.is_grant && self.concerns_option && grantee == PUBLIC {
                fail!(INVALID_GRANT_OPERATION, "grant options can only be granted to roles");
            } else if self.is_grant {
                acl.grant(Grant { grantee, grantor, privileges, grantable });
                continue;
            }
            let mut revoked = vec![Grant {
                grantee,
                grantor,
                privileges: if self.concerns_option { none } else { privileges },
                grantable,
            }];
            while let Some(grant) = revoked.pop() {
                let lost = acl.revoke(grant) - keeps_option(acl, grant.grantee);
                let dependents =
                    acl.0.iter().filter(|other| other.grantor == grant.grantee && other.privileges.intersects(lost));
                let dependents = dependents.map(|other| Grant::new(other.grantee, other.grantor, lost)).collect_vec();
                if !dependents.is_empty() && !self.cascades {
                    return Err(dependent_privileges());
                }
                revoked.extend(dependents);
            }
        }
        Ok(())
    }
}

impl Ddl<'_> {
    pub(super) fn acl_change(&self, grant: &ast::GrantStmt) -> SqlResult<Change> {
        if grant
            .grantor
            .as_ref()
            .map(|role| self.resolve_role(role))
            .transpose()?
            .is_some_and(|named| named != self.scope.role)
        {
            fail!(FEATURE_NOT_SUPPORTED, "grantor must be current user");
        }
        let grantees = self.resolve_grantees(&grant.grantees)?;
        Ok(Change {
            is_grant: grant.is_grant,
            grantees,
            concerns_option: grant.grant_option,
            cascades: cascades(grant.behavior()),
        })
    }

    pub async fn grant(&mut self, grant: &ast::GrantStmt) -> SqlResult<()> {
        let (kind, targets, change) = (acl_kind(grant.objtype())?, self.grant_targets(grant)?, self.acl_change(grant)?);
        let possible =
            kind.all_privileges() | if kind == AclKind::Table { Privileges::USAGE } else { Privileges::NONE };
        let (mut whole, mut columns) =
            (if grant.privileges.is_empty() { None } else { Some(Privileges::NONE) }, Vec::new());
        for named in nodes!(grant.privileges, AccessPriv) {
            if named.cols.is_empty() {
                whole = Some(whole.unwrap_or_default() | named_privilege(&named.priv_name, possible)?);
            } else if kind == AclKind::Table {
                let privilege = named_privilege(&named.priv_name, Privileges::OF_COLUMN)?;
                columns.extend(name_parts(&named.cols).into_iter().map(|column| (column, privilege)));
            } else {
                fail!(INVALID_GRANT_OPERATION, "column privileges are only valid for relations");
            }
        }
        for oid in targets {
            let mut object = self.object(oid)?;
            let own_kind = *required(&object.acl_kind())?;
            if own_kind == AclKind::Table && whole.is_some_and(|whole| whole.contains(Privileges::USAGE)) {
                fail!(INVALID_GRANT_OPERATION, "invalid privilege type USAGE for table");
            }
            self.check_not_built_in(&object)?;
            let wanted = whole.unwrap_or(possible) & own_kind.all_privileges();
            if !wanted.is_empty() {
                self.change_acl(&mut object, None, wanted, whole.is_none(), &change)?;
            }
            let granted_alone =
                object.columns().iter().positions(|column| !change.is_grant && !column.acl.0.is_empty()).collect_vec();
            for slot in granted_alone.into_iter().filter(|_| wanted.intersects(Privileges::OF_COLUMN)) {
                self.change_acl(&mut object, Some(slot), wanted & Privileges::OF_COLUMN, true, &change)?;
            }
            for (name, privileges) in &columns {
                let column =
                    self.locate_part(ObjectType::ObjectColumn, required(&self.catalog().relation(oid))?, name)?;
                self.change_acl(&mut object, column.slot, *privileges, *privileges == Privileges::OF_COLUMN, &change)?;
            }
            self.lock(oid, Recall::Writers).await?;
            self.editor.put(object);
        }
        Ok(())
    }

    /// Changes the list of an object or of one of its columns, as far as the session's role may.
    fn change_acl(
        &mut self,
        object: &mut Object,
        slot: Option<usize>,
        wanted: Privileges,
        is_all: bool,
        change: &Change,
    ) -> SqlResult<()> {
        let (catalog, oid, owner) = (self.catalog().clone(), object.oid(), object.meta().owner);
        let whole =
            object.meta().acl.clone().or(object.acl_kind().map(|kind| kind.default_acl(owner))).unwrap_or_default();
        let mut acl = slot.map_or(whole.clone(), |slot| object.columns()[slot].acl.clone());
        let options_of = |acl: &Acl, role: Oid| match role == owner {
            true => wanted,
            false => acl.held_by(&[role]).1 | if slot.is_some() { whole.held_by(&[role]).1 } else { Privileges::NONE },
        };
        // The grantor is the one of the session's roles that can grant most of what is wanted.
        let roles = if self.is_superuser() { vec![owner] } else { catalog.roles_towards(self.scope.role, oid) };
        let count = |role: &Oid| {
            Privileges::EACH.iter().filter(|each| (options_of(&acl, *role) & wanted).contains(each.0)).count()
        };
        let grantor = roles.iter().copied().rev().max_by_key(count).unwrap_or(self.scope.role);
        let allowed = options_of(&acl, grantor) & wanted;
        if allowed.is_empty()
            && catalog.privileges(self.scope.role, oid).0.is_empty()
            && acl.held_by(&roles).0.is_empty()
        {
            return Err(catalog.permission_denied(oid));
        } else if allowed.is_empty() || (allowed != wanted && !is_all) {
            let (state, verb) = if change.is_grant {
                (SqlState::PRIVILEGE_NOT_GRANTED, "were granted")
            } else {
                (SqlState::PRIVILEGE_NOT_REVOKED, "could be revoked")
            };
            self.warn(
                state,
                format!(
                    "{} privileges {verb} for \"{}\"",
                    if allowed.is_empty() { "no" } else { "not all" },
                    object.name()
                ),
            );
        }
        let keeps_option = |acl: &Acl, role: Oid| {
            catalog.inherited_roles(role).into_iter().fold(Privileges::NONE, |all, role| all | options_of(acl, role))
        };
        if change.is_grant && change.concerns_option && grantor != owner {
            let mut without = acl.clone();
            let from_everyone = acl.0.iter().filter(|grant| change.grantees.contains(&grant.grantee));
            for grant in from_everyone {
                Change { is_grant: false, grantees: vec![grant.grantee], concerns_option: true, cascades: true }
                    .apply(&mut without, grant.grantor, allowed, keeps_option)?;
            }
            if !options_of(&without, grantor).contains(allowed) {
                fail!(INVALID_GRANT_OPERATION, "grant options cannot be granted back to your own grantor");
            }
        }
        change.apply(&mut acl, grantor, allowed, keeps_option)?;
        match slot {
            Some(slot) => object.columns_mut()[slot].acl = acl,
            None => object.meta_mut().acl = Some(acl),
        }
        Ok(())
    }

    fn grant_targets(&self, grant: &ast::GrantStmt) -> SqlResult<Vec<Oid>> {
        let kind = grant.objtype();
        if grant.targtype() == GrantTargetType::AclTargetAllInSchema {
            let schemas: Vec<_> = name_parts(&grant.objects)
                .into_iter()
                .map(|name| self.catalog().find_schema(&self.scope, name))
                .try_collect()?;
            let is_wanted = |object: &&Object| match object {
                Object::Routine(routine) if kind == ObjectType::ObjectFunction => {
                    routine.kind != RoutineKind::Procedure
                }
                Object::Routine(routine) if kind == ObjectType::ObjectProcedure => {
                    routine.kind == RoutineKind::Procedure
                }
                _ => object.acl_kind() == acl_kind(kind).ok(),
            };
            let inside = self
                .catalog()
                .objects()
                .filter(|object| object.schema().is_some_and(|schema| schemas.contains(&schema)));
            return Ok(inside.filter(is_wanted).map(Object::oid).sorted().collect());
        }
        let target = |node: &ast::Node| match &node.node {
            Some(NodeEnum::RangeVar(name)) => match self.resolve(name)? {
                Relation::System(view) => {
                    Err(SqlError::unsupported(format_args!("changing the privileges of \"{}\"", view.name)))
                }
                relation @ Relation::Sequence(_) => Ok(relation.oid()),
                relation @ (Relation::Table(_) | Relation::View(_)) if kind == ObjectType::ObjectTable => {
                    Ok(relation.oid())
                }
                other => Err(wrong_kind(&other, &crate::tags::kind_name(kind))),
            },
            _ => match self.locate(kind, node)?.oid {
                oid if self.catalog().contains(oid) => Ok(oid),
                oid if self.catalog().type_by_oid(oid).is_some_and(|ty| ty.element().is_some()) => {
                    fail!(INVALID_GRANT_OPERATION, "cannot set privileges of array types")
                }
                _ => Err(SqlError::unsupported("a privilege on a table's row type")),
            },
        };
        grant.objects.iter().map(target).collect()
    }
}
