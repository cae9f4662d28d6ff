//! Definitions of databases, schemas, roles, tables, indexes, sequences and views.
//!
//! Definitions are rows in the key space, written by ordinary transactions, so DDL commits and rolls back with the
//! DML around it. Each node keeps them decoded in immutable [`Catalog`] snapshots, one per catalog version, and a
//! transaction lays its own uncommitted DDL over them with an [`Overlay`].
//!
//! # Invariants
//! - A column keeps its slot for the life of its table, and no slot is used twice.
//! - OIDs, storage ids and family ids come from one counter that never goes back, not even on rollback.
//! - Every name in use has a row of its own, whose lock decides between transactions that want the same name.
//! - Definitions are on disk: `docs/sql-formats.md` describes them, and an incompatible change takes a new version.

mod catalog;
mod counter;
mod editor;
mod error;
mod index;
mod object;
mod overlay;
mod rows;
mod sequences;
mod sharded_map;
mod store;
mod system;
mod table;
#[cfg(test)]
mod tests;

pub use catalog::{Catalog, Scope};
pub use editor::Editor;
pub use error::{is_restart, txn_error};
pub use index::{Index, KeyColumn, Level, Placement};
pub use object::{Database, Object, Relation, Role, Schema, Sequence, View};
pub use overlay::Overlay;
pub use store::CatalogStore;
pub use system::{SUPERUSER, SUPERUSER_OID, SystemTable, SystemView};
pub use table::{
    Check, Column, ColumnDefault, ColumnState, Derivation, ForeignKey, Identity, Interleave, OnDelete, ReferenceAction,
    Table,
};
