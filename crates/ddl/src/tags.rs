//! Which statements are this crate's, and what they are called.

use weft_parser::ast::{DiscardMode, ObjectType};
use weft_parser::{NodeEnum, OptionList, Parsed};

use crate::ddl::{inner, nodes};

macro_rules! kinds {
    ($($kind:ident $word:literal)*) => {
        /// The tags of `ALTER` and `DROP` for a kind of object.
        fn tags(kind: ObjectType) -> Option<[&'static str; 2]> {
            match kind {
                $(ObjectType::$kind => Some([concat!("ALTER ", $word), concat!("DROP ", $word)]),)*
                _ => None,
            }
        }
    };
}

kinds! {
    ObjectTable "TABLE" ObjectTabconstraint "TABLE" ObjectIndex "INDEX" ObjectSequence "SEQUENCE" ObjectView "VIEW"
    ObjectMatview "MATERIALIZED VIEW" ObjectSchema "SCHEMA" ObjectDatabase "DATABASE" ObjectRole "ROLE"
    ObjectType "TYPE" ObjectAttribute "TYPE" ObjectDomain "DOMAIN" ObjectDomconstraint "DOMAIN"
    ObjectCollation "COLLATION" ObjectExtension "EXTENSION" ObjectFunction "FUNCTION" ObjectProcedure "PROCEDURE"
    ObjectRoutine "ROUTINE" ObjectAggregate "AGGREGATE" ObjectOperator "OPERATOR" ObjectCast "CAST"
    ObjectTrigger "TRIGGER" ObjectPolicy "POLICY"
    ObjectRule "RULE" ObjectStatisticExt "STATISTICS" ObjectEventTrigger "EVENT TRIGGER"
}

/// What messages call a kind of object.
pub(crate) fn kind_name(kind: ObjectType) -> String {
    tags(kind).map_or("object".into(), |[_, drop]| drop["DROP ".len()..].to_lowercase())
}

/// The statement's command tag, if it is one that [`crate::execute`] runs.
pub fn command_tag(parsed: &Parsed) -> Option<&'static str> {
    use NodeEnum as N;
    let alter = |kind| Some(tags(kind)?[0]);
    Some(match parsed.node.node.as_ref()? {
        N::CreateStmt(_) => "CREATE TABLE",
        N::CreateTableAsStmt(create) if create.objtype() == ObjectType::ObjectTable => "CREATE TABLE AS",
        N::CreateTableAsStmt(_) => "CREATE MATERIALIZED VIEW",
        N::RefreshMatViewStmt(_) => "REFRESH MATERIALIZED VIEW",
        N::SelectStmt(select) if crate::table::into_clause(select).is_some() => "SELECT INTO",
        N::IndexStmt(_) => "CREATE INDEX",
        N::CreateSeqStmt(_) => "CREATE SEQUENCE",
        N::AlterSeqStmt(_) => "ALTER SEQUENCE",
        N::ViewStmt(_) => "CREATE VIEW",
        N::RuleStmt(_) => "CREATE RULE",
        N::CreateStatsStmt(_) => "CREATE STATISTICS",
        N::AlterStatsStmt(_) => "ALTER STATISTICS",
        N::CreateSchemaStmt(_) => "CREATE SCHEMA",
        N::CreatedbStmt(_) => "CREATE DATABASE",
        N::AlterDatabaseStmt(_) | N::AlterDatabaseSetStmt(_) => "ALTER DATABASE",
        N::DropdbStmt(_) => "DROP DATABASE",
        N::CreateEnumStmt(_) | N::CreateRangeStmt(_) | N::CompositeTypeStmt(_) => "CREATE TYPE",
        N::AlterEnumStmt(_) => "ALTER TYPE",
        N::CreateDomainStmt(_) => "CREATE DOMAIN",
        N::AlterDomainStmt(_) => "ALTER DOMAIN",
        N::CreateExtensionStmt(_) => "CREATE EXTENSION",
        N::AlterExtensionStmt(_) => "ALTER EXTENSION",
        N::DefineStmt(define) => match define.kind() {
            ObjectType::ObjectCollation => "CREATE COLLATION",
            ObjectType::ObjectAggregate => "CREATE AGGREGATE",
            ObjectType::ObjectOperator => "CREATE OPERATOR",
            _ => return None,
        },
        N::CreateFunctionStmt(create) if create.is_procedure => "CREATE PROCEDURE",
        N::CreateFunctionStmt(_) => "CREATE FUNCTION",
        N::AlterFunctionStmt(statement) => alter(statement.objtype())?,
        N::AlterOperatorStmt(_) => "ALTER OPERATOR",
        N::CreateTrigStmt(_) => "CREATE TRIGGER",
        N::CreateEventTrigStmt(_) => "CREATE EVENT TRIGGER",
        N::AlterEventTrigStmt(_) => "ALTER EVENT TRIGGER",
        N::CreateCastStmt(_) => "CREATE CAST",
        N::CreateRoleStmt(_) => "CREATE ROLE",
        N::AlterRoleStmt(_) | N::AlterRoleSetStmt(_) => "ALTER ROLE",
        N::DropRoleStmt(_) => "DROP ROLE",
        N::GrantRoleStmt(grant) if grant.is_grant => "GRANT ROLE",
        N::GrantRoleStmt(_) => "REVOKE ROLE",
        N::GrantStmt(grant) if grant.is_grant => "GRANT",
        N::GrantStmt(_) => "REVOKE",
        N::AlterDefaultPrivilegesStmt(_) => "ALTER DEFAULT PRIVILEGES",
        N::ReassignOwnedStmt(_) => "REASSIGN OWNED",
        N::DropOwnedStmt(_) => "DROP OWNED",
        N::CreatePolicyStmt(_) => "CREATE POLICY",
        N::AlterPolicyStmt(_) => "ALTER POLICY",
        N::AlterTableStmt(statement) => alter(statement.objtype())?,
        N::AlterObjectSchemaStmt(statement) => alter(statement.object_type())?,
        N::AlterOwnerStmt(statement) => alter(statement.object_type())?,
        N::RenameStmt(rename) if rename.rename_type() == ObjectType::ObjectColumn => alter(rename.relation_type())?,
        N::RenameStmt(rename) => alter(rename.rename_type())?,
        N::DropStmt(drop) => tags(drop.remove_type())?[1],
        N::SecLabelStmt(_) => "SECURITY LABEL",
        N::CommentStmt(_) => "COMMENT",
        N::TruncateStmt(_) => "TRUNCATE TABLE",
        N::VacuumStmt(vacuum) if vacuum.is_vacuumcmd => "VACUUM",
        N::VacuumStmt(_) => "ANALYZE",
        N::ReindexStmt(_) => "REINDEX",
        N::ClusterStmt(_) => "CLUSTER",
        N::LockStmt(_) => "LOCK TABLE",
        N::ConstraintsSetStmt(_) => "SET CONSTRAINTS",
        N::DiscardStmt(discard) if discard.target() == DiscardMode::DiscardTemp => "DISCARD TEMP",
        _ => return None,
    })
}

/// Whether PostgreSQL refuses the statement inside a transaction block.
pub fn needs_own_transaction(parsed: &Parsed) -> bool {
    match &parsed.node.node {
        Some(NodeEnum::CreatedbStmt(_) | NodeEnum::DropdbStmt(_)) => true,
        Some(NodeEnum::VacuumStmt(vacuum)) => vacuum.is_vacuumcmd,
        Some(NodeEnum::IndexStmt(index)) => index.concurrent,
        Some(NodeEnum::DropStmt(drop)) => drop.concurrent,
        Some(NodeEnum::ReindexStmt(reindex)) => {
            reindex.relation.is_none() || reindex.params.options().any(|option| option.defname == "concurrently")
        }
        Some(NodeEnum::AlterTableStmt(alter)) => nodes!(alter.cmds, AlterTableCmd).any(
            |command| matches!(inner(&command.def), Some(NodeEnum::PartitionCmd(partition)) if partition.concurrent),
        ),
        Some(NodeEnum::ClusterStmt(cluster)) => cluster.relation.is_none(),
        _ => false,
    }
}
