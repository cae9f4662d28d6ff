//! Tables and indexes as rows in the key space: their keys, their cells, and writes that keep them consistent.
//!
//! # Invariants
//! - A key is the routing key: the family, a shard byte if it is sharded, the root's key, then a tag and the rest of the key for each interleaved
//!   level. So a child's key starts with its parent's whole key (`a_child_follows_its_parent`).
//! - Keys sort as their SQL values do, and a span holds exactly the rows it was asked for (`spans_match_sql`).
//! - Nothing reads values back from keys, except to print a split's bounds. Every column is also a cell.
//! - A unique value is locked before it is written, and a referenced row is key-share locked while it is relied on.
//!
//! This crate compiles no expressions: defaults and casts are the caller's, who also lends its compiler for the rest.

mod build;
mod bulk;
mod cascade;
mod cluster;
mod decoder;
mod deferred;
mod entries;
mod exclusion;
mod inverted;
mod keys;
mod link;
mod period;
mod reach;
mod references;
mod routing;
mod rules;
mod scan;
mod shards;
mod system;
mod violation;
mod writer;

pub use build::IndexBuild;
pub use bulk::BatchSize;
pub use cascade::{TableTriggers, Watch};
pub use cluster::{change_cluster_setting, cluster_rows, describe_directories, directory_columns, whole_directories};
pub use decoder::Decoder;
pub use deferred::{Deferred, DeferredMark};
pub use entries::fill_index;
pub use exclusion::{check_new_entries, exclusion_operator};
pub use inverted::InvertedSearch;
pub use keys::{key_prefix, key_span, split_keys};
pub use link::have_same_keys;
pub use references::{PostponedChecks, check_references};
pub use routing::{Leaf, PartitionConstraint, Router, same_slot};
pub use rules::{Compile, Derivations, RowExpression, Writing};
pub use scan::TableScan;
pub use shards::{IndexScan, point_key};
pub use system::system_rows;
pub use writer::{Change, Write, WriteKind, Writer};
