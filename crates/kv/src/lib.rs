//! Keys, rows and pages: the vocabulary that SQL, transactions and storage share. It knows no SQL types.
//!
//! A row is addressed by a [`StorageId`] and a routing [`Key`]. Splits divide keys, whatever their storage, and a
//! node files rows by storage first. So a parent and its interleaved children share a split, yet a scan of one
//! storage never steps over the rows of another.

mod commit_time;
mod key;
mod page;
mod page_builder;
mod row;
mod run;
mod version_map;
mod write_batch;

pub use commit_time::{PENDING_COMMIT_CELL, Stamp};
pub use key::{Key, Span, StorageId, compare_keys, key_after, key_head, prefix_end};
pub use page::{Column, Page, PageSlice, Values};
pub use page_builder::{PageBuilder, compact, repack};
pub use row::{Cell, Cells, Columns, Row, RowBuilder};
pub use version_map::{Entry, VersionMap};
pub use write_batch::{Write, WriteBatch, WriteBatchBuilder};

/// Nanoseconds of cluster time since the Unix epoch.
pub type Timestamp = u64;

/// A node's number in its cluster, from 1.
pub type NodeId = u64;

/// A split's number in its cluster, from 1.
pub type SplitId = u64;
