//! The catalog as PostgreSQL's clients see it: `pg_catalog`, `information_schema`, and the functions that name,
//! describe and print its objects.
//!
//! `relations.txt` lists every relation with PostgreSQL 18's columns. Rows are computed from a [`Catalog`] snapshot when
//! a relation is first read, and shared until the catalog changes. A relation about something that Weft does not have,
//! such as publications, is empty.
//!
//! # Invariants
//! - Built-in types, catalogs and access methods have PostgreSQL's OIDs, and no built-in OID reaches 16384.
//! - What is printed of a definition parses again to the same definition, under the search path it was printed for.
//! - Hidden columns, hidden keys and storage ids never show.
//!
//! [`Catalog`]: weft_catalog::Catalog

#[macro_use]
mod table;
mod updatable;

mod backend;
mod builtin;
mod functions;
mod information;
mod lookup;
mod names;
mod pg;
mod print;
mod relations;

pub use backend::{Activity, AdvisoryKey, Backend, CursorStatus, HeldLock, PreparedStatus, SettingStatus};
pub use lookup::{Lookup, System};
pub use pg::statements::StatementStatus;
