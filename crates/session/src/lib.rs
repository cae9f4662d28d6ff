//! One client's statements, transactions and settings. It knows no sockets: results go to a [`Client`].
//!
//! A statement outside a transaction block runs in an implicit transaction, which ends with its query string or at the
//! next Sync. Queries go to the planner through a node-wide cache, and schema changes to `weft-ddl`.
//!
//! # Invariants
//! - A statement is cancelled by dropping its future. A commit never is, so the client always hears its outcome.
//! - A statement runs again only while the client has seen nothing of it.
//! - A plan is used only with the catalog and the search path that it was made with.
//! - After any error the caller calls [`Session::fail`], which is the one place that aborts a transaction.
//! - An error leaves this crate with its position in characters, not bytes.

mod advisory;
mod backend;
mod backup;
mod client;
mod cluster;
mod control;
mod copy;
mod cursor;
mod engine;
mod event_trigger;
mod extended;
mod interrupt;
mod login;
mod notify;
mod partitioned;
mod password;
mod plan_cache;
mod prepared;
mod presence;
mod query;
mod results;
mod routine;
mod schema;
mod session;
mod settings;
mod shared;
mod simple;
mod staleness;
mod statistics;
mod transaction;
mod utility;

pub use client::{Client, Format, Tag};
pub use engine::{CancelKey, Engine, EngineConfig};
pub use extended::Bind;
pub use interrupt::Shutdown;
pub use prepared::Columns;
pub use presence::{Notification, Origin};
pub use session::Session;
pub use statistics::{BUCKET_MICROS, Statistics, Totals};
pub use transaction::Block;
pub use weft_copy::Direction;
pub use weft_exec::ResultColumn;
