//! What the leader of a split is asked, and what it answers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weft_kv::{Columns, Key, NodeId, Row, Span, SplitId, StorageId, Timestamp, WriteBatch};
use weft_store::{ScanChunk, ScanSpec, StoreError, VersionSpec};

use super::{CommitId, Intent, LockMode, Read, Settled, TxnId};
use crate::staged::{Flush, Shadow, Visibility};
use crate::{ClusterChange, Descriptor, Nanos};

pub type Keys = SmallVec<[Key; 1]>;
pub type Rows = SmallVec<[Option<Row>; 1]>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockRequest {
    pub txn: TxnId,
    pub storage: StorageId,
    pub keys: Keys,
    pub mode: LockMode,
    pub purpose: LockPurpose,
    pub snapshot: Timestamp,
    /// How long to queue. With 0, it also gives up a place that it had.
    pub patience: Nanos,
    /// Transactions found to have ended without releasing their locks.
    pub evict: Vec<TxnId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockPurpose {
    /// The rows must be committed.
    Read,
    /// Of one row, of which only these columns will be shown before it is known to be committed.
    Overwrite { shown: Columns },
    /// Takes no lock, and only asks whether the keys are vacant.
    Probe,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StagedKeys {
    /// In order.
    These(Vec<Key>),
    Front {
        reverse: bool,
        max_rows: usize,
    },
}

/// One change of placement for a leader to make. It ignores one that is not safe yet, such as promoting a learner that lags.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    AddLearner(NodeId),
    RemoveLearner(NodeId),
    /// Through a joint configuration. The new voters must be learners now, and the leader must stay.
    SetVoters(Vec<NodeId>),
    Transfer(NodeId),
}

/// A split has stopped serving, to be merged into its left neighbour while that is at this generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frozen {
    pub into: SplitId,
    pub generation: u64,
}

/// A change to a split's bounds. Each `generation` is the one that the split must still have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reshape {
    /// A boundary that is pinned is never merged away. It is `Invalid` if it needs a newer id.
    Divide {
        key: Key,
        right: SplitId,
        is_pinned: bool,
    },
    /// Frees the split's start, if that is inside the span.
    Unpin(Span),
    Freeze {
        generation: u64,
        frozen: Frozen,
    },
    Absorb {
        generation: u64,
        right: SplitId,
    },
    /// Makes sure that `Absorb` can no longer succeed. It is `Invalid` if it has, or this is not the neighbour.
    Release {
        generation: u64,
        right: SplitId,
    },
    Thaw {
        generation: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Committed(Timestamp),
    Aborted,
}

/// What a split durably knows of a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Prepared(Timestamp),
    Decided(Outcome),
}

/// A request to the leader of a split.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operation {
    Get {
        storage: StorageId,
        keys: Keys,
        at: Timestamp,
        columns: Columns,
    },
    Scan(ScanSpec),
    Versions(VersionSpec),
    /// The rows at `at` of the keys that were written after `since`.
    Changes {
        storage: StorageId,
        span: Span,
        since: Timestamp,
        at: Timestamp,
    },
    /// Whether the reads would give the same at `to`.
    Refresh {
        reads: Arc<[Read]>,
        to: Timestamp,
    },
    /// A `Refresh` that takes the place of a scan of so many rows, and counts as load.
    Confirm {
        reads: Arc<[Read]>,
        to: Timestamp,
        rows: usize,
    },
    Sample(weft_store::SampleSpec),
    Lock(LockRequest),
    Unlock(TxnId),
    /// Keeps each lock in no more than the given mode, and stops waiting for it.
    Weaken {
        txn: TxnId,
        locks: Vec<(StorageId, Key, Option<LockMode>)>,
    },
    /// Validates and commits, or prepares, at a timestamp below `deadline`.
    Commit {
        intent: Intent,
        deadline: Timestamp,
        settled: Settled,
    },
    /// Gives the commit's standing. A split with no record refuses it for good.
    Inquire(CommitId),
    /// Has to be repeated for as long as it is `Unfinished`.
    Decide(CommitId, Outcome),
    Stage(Flush),
    ReadStaged {
        txn: TxnId,
        shadow: Shadow,
        keys: StagedKeys,
        visibility: Visibility,
    },
    /// Drops a transaction's staged writes. Unless it is known to have ended, it is also kept from committing.
    Unstage {
        txn: TxnId,
        has_ended: bool,
    },
    Destroy(StorageId),
    Reshape(Reshape),
    Place(Step),
    /// Only for the first split.
    Cluster(ClusterChange),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Rows(Rows),
    Chunk(ScanChunk),
    Sample(weft_store::RowSample),
    Changes(Vec<(Key, Option<Row>)>),
    /// The rows as of `at`, which are the latest, and whether any is newer than the snapshot.
    Locked {
        rows: Rows,
        at: Timestamp,
        is_newer: bool,
        /// The commit at `at` that wrote the row may yet fail.
        is_inherited: bool,
    },
    /// The keys have no lock, and as of this timestamp no row.
    Vacant(Timestamp),
    /// Still waiting, for these transactions. Asking again keeps the place in the queue.
    Blocked(Vec<TxnId>),
    Standing(Standing),
    /// All the staged writes inside `covered` that were asked for.
    Staged {
        writes: WriteBatch,
        covered: Span,
    },
    Unfinished,
    /// What the request relied on no longer holds.
    Invalid,
    /// No timestamp below the deadline is left.
    Late,
    /// The id of a new node or split, or the version of a new policy.
    Allocated(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Rejection {
    /// This node does not lead that span now. It did nothing, and tells what it knows of the splits there.
    Redirect(Vec<(Descriptor, Option<NodeId>)>),
    /// The request was proposed, and its fate is not known.
    Uncertain,
    /// A commit has stayed prepared for too long. The caller is to settle it and ask again.
    Stalled {
        id: CommitId,
        participants: Arc<[Span]>,
    },
    TooOld,
    Storage(String),
    DiskFull(NodeId),
}

impl From<StoreError> for Rejection {
    fn from(error: StoreError) -> Rejection {
        match error {
            StoreError::TooOld => Rejection::TooOld,
            other => Rejection::Storage(other.to_string()),
        }
    }
}
