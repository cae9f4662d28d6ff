//! One node's Raft log and multi-version row store. It knows nothing of SQL, locks or consensus.
//!
//! Durability is the [`log`]'s. Applied writes go to a write buffer in memory. A [`Checkpoint`] packs the buffer into
//! a *delta run* in redb, together with the state of each split; a merge later folds the runs into *blocks*.
//! Superseded versions move to *history runs*, which only a read in the past looks at.
//!
//! # Invariants
//! - The versions of a key are applied in timestamp order, so a newer layer holds the newer versions.
//! - A version that left the delta runs and blocks is in a history run whose `until` is not below the timestamp that
//!   replaced it, and `until` never falls from one run to the next. So a read at `t` needs just the runs with
//!   `until > t`, and collection drops whole runs.
//! - A checkpoint is atomic: after a crash, the rows and the split states are those of the same checkpoint.
//!
//! `model_test` compares all of this with a map of versions. `docs/formats.md` describes the bytes.

mod buffer;
mod cache;
mod checkpoint;
mod error;
mod file;
mod layout;
pub mod log;
mod merge;
#[cfg(test)]
mod model_test;
mod sample;
mod scan;
mod size;
mod store;
mod transfer;
mod verify;
mod versions;
mod view;

pub use checkpoint::{Checkpoint, Edit};
pub use error::{StoreError, StoreResult};
pub use redb::backends::FileBackend;
pub use redb::{BackendError, StorageBackend};
pub use sample::{RowSample, SampleSpec};
pub use scan::{ScanChunk, ScanSpec};
pub use size::Size;
pub use store::{Store, StoreOptions};
pub use transfer::{Export, ExportedPage, Staged};
pub use verify::{Verified, catch_damage, check_structure, on_fatal_damage};
pub use versions::VersionSpec;
pub use view::{Version, View};
