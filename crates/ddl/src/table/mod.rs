//! Tables, with their columns, constraints, indexes and partitions.
//!
//! A change to a table that has heirs is made to it first, and then passed down one level at a time. Columns and
//! constraints of related tables are matched by name.

mod alter;
mod alter_column;
mod attach;
mod bound;
mod check;
mod column;
mod concurrent;
mod constraint;
mod copy;
mod create;
mod declare;
mod foreign_key;
mod index;
mod inherit;
mod interleave;
mod key;
mod not_null;
mod retype;
mod storage;
mod typed;

pub(crate) use column::{check_not_own_type, check_storable, push_column};
pub(crate) use concurrent::create_index_concurrently;
pub(crate) use create::{check_storage_clauses, into_clause, with_on_commit};
pub(crate) use index::check_key_type;
