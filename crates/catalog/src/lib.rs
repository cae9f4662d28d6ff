//! Definitions of databases, roles, schemas and all that they hold, with their privileges and dependencies.
//!
//! Definitions are rows in the key space, written by ordinary transactions, so DDL commits and rolls back with the
//! DML around it. Each node keeps them decoded in immutable [`Catalog`] snapshots, one per catalog version, and a
//! transaction lays its own uncommitted DDL over them with an [`Overlay`].
//!
//! # Invariants
//! - A column keeps its slot for the life of its table, and no slot is used twice.
//! - OIDs, storage ids and family ids come from one counter that never goes back, not even on rollback.
//! - Dependencies and inheritance counts are not stored: they follow from the definitions.
//! - Every name in use has a row of its own, whose lock decides between transactions that want the same name.
//! - Definitions are on disk: `docs/sql-formats.md` describes them, and an incompatible change takes a new version.

mod access;
mod acl;
mod catalog;
mod constraint;
mod counter;
mod dependency;
mod describe;
mod editor;
mod error;
mod event_trigger;
mod index;
mod inheritance;
mod name;
mod object;
mod overlay;
mod partition;

mod relation;
mod relocate;
mod role;
mod routine;
mod rows;
mod rule;
mod scope;
mod sequences;
mod sharded_map;
mod statistics_object;
mod store;
mod system;
mod table;
#[cfg(test)]
mod tests;
mod user_type;

pub use access::Policy;
pub use acl::{Acl, AclKind, Grant, Privileges};
pub use catalog::Catalog;
pub use constraint::{Check, Constraint, Deferral, ForeignKey, ReferenceAction};
pub use dependency::{Address, Dependency, DependencyKind};
pub use editor::Editor;
pub use error::{is_restart, is_transient, txn_error};
pub use event_trigger::{Dropped, EventTrigger, SchemaChange, SchemaEvent};
pub use index::{Index, IndexKind, KeyClass, KeyColumn, Level, Placement, Shards};
pub use name::split_name;
pub use object::{Database, Extension, Meta, Object, Schema, Sequence, SessionId, View};
pub use overlay::Overlay;
pub use partition::{Bound, PartitionBound, PartitionKey, PartitionStrategy, Partitions, RangeLimit};
pub use relation::Relation;
pub use relocate::{Definitions, renumber};
pub use role::{DefaultPrivileges, Membership, PUBLIC, Role};
pub use routine::*;
pub use rule::{Rule, RuleEvent};
pub use scope::Scope;
pub use statistics_object::StatisticsObject;
pub use store::{CatalogStore, FIRST_USER_OID};
pub use system::{
    DATABASE_OWNER, INFORMATION_SCHEMA, PG_CATALOG, Pending, READ_ALL_STATS, SIGNAL_BACKEND, SUPERUSER, SUPERUSER_OID,
    SystemRows, SystemTable, SystemView, WEFT,
};
pub use table::{
    Column, ColumnDefault, ColumnState, ColumnTuning, Derivation, Generated, Identity, Interleave, OnCommit, OnDelete,
    Persistence, RowType, StoredSql, Table, TableKind,
};
pub use user_type::{DefinedCollation, DefinedType, DefinedTypeKind, Domain, RangeType};
