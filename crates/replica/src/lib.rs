//! Splits as Raft groups with leased leaders: replication, the cluster clock, row locks and commit.
//!
//! Nothing here does I/O. Time, randomness, tasks and the network come from an [`Env`], and the disk from the store's
//! file traits, so the same code runs on a real node and in a seeded simulation.
//!
//! A [`Host`] is one node's share of the cluster. Requests run on their caller's task against a split's leader state
//! (`leader`). One [`Driver`] steps all of the node's Raft groups together and applies their entries (`state`).
//!
//! # Invariants
//! - Leases of one key never overlap. A lease needs pledges from a quorum, and a pledged replica votes for nobody else
//!   while its node supports the leader's (`liveness`). Transfers, splits and merges stop serving first.
//! - A leader serves only timestamps within [`timing::READ_AHEAD`] of the true time, and its successor commits above
//!   that, or above the exact mark that was handed over.
//! - A commit's timestamp is above every read served on its split, and no reply shows it before `earliest` has
//!   reached it.
//! - Locks give progress and may be lost. Validation at commit gives safety.

mod background;
mod clock;
mod command;
mod counters;
mod directory;
mod driver;
mod env;
mod health;
mod host;
pub mod inspection;
mod intent;
mod leader;
mod liveness;
mod load;
mod policy;
pub mod protocol;
mod report;
mod retention;
mod salvage;
mod snapshot;
pub mod staged;
mod state;
pub mod timing;

pub use clock::Interval;
pub use command::ClusterChange;
pub use counters::{Counters, EntryKind, count};
pub use directory::{Descriptor, Directory, FIRST_SPLIT, NodeInfo, Route};
pub use driver::Driver;
pub use env::{CallError, Env, Nanos, within};
pub use health::Health;
pub use host::{Host, HostOptions};
pub use load::{Load, Sample, SampleKind};
pub use policy::{Balancing, Policy, PolicyChange};
pub use report::{Reports, SplitReport};
pub use retention::Pin;
pub use salvage::salvage;
