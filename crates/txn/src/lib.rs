//! Transactions as a session sees them. Like the replicas below, this does no I/O of its own and knows no SQL.
//!
//! A [`Transaction`] reads a snapshot, takes row locks at the leaders, and keeps its writes until it commits. The
//! commit is one Raft entry if it touches one split, and otherwise a prepare on each, in parallel (`commit`). Writes
//! that outgrow a few megabytes wait in the splits instead (`staging`).
//!
//! # Why it is strictly serializable
//! - A snapshot is taken at `latest`, so it holds every commit that had been acknowledged.
//! - A commit's timestamp is above `latest` at the moment it was asked for, and it is acknowledged only once
//!   `earliest` has reached it. So timestamps agree with real time.
//! - Every read of a writer is validated at that timestamp, so it behaves as if it had run there all at once. A
//!   snapshot moves forward only by the same validation.
//! - Definitions are cached under leases, and a schema change first recalls them (`schema`).

mod admin;
mod advisory;
mod analysis;
mod buffer;
mod commit;
mod deadlock;
mod error;
mod filling;
mod gateway;
mod history;
mod inspect;
mod key_filter;
mod load;
mod locking;
mod monitor;
mod reshape;
mod retired;
mod router;
mod savepoint;
mod scan;
mod schema;
mod staging;
mod statement;
mod system;
mod transaction;

pub use admin::{NodeStatus, SplitStatus};
pub use advisory::AdvisoryLocks;
pub use buffer::{check_key, check_row};
pub use error::{TxnError, TxnResult};
pub use gateway::{Gateway, Messenger};
pub use locking::LockWait;
pub use monitor::DirectoryOf;
pub use savepoint::Savepoint;
pub use scan::Scan;
pub use schema::Access;
pub use statement::Statement;
pub use transaction::{Isolation, Staleness, Transaction};
pub use weft_replica::inspection::Heat;
pub use weft_replica::protocol::{Decision, LockMode, Recall, Service, Sought};
pub use weft_replica::{Balancing, Load, Policy, PolicyChange, Sample, SampleKind};
pub use weft_store::SampleSpec;
