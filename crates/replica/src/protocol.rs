//! What nodes say to each other. The encoding has no field tags, so any change here takes a new [`VERSION`]; the
//! types that commands and split states also hold are part of the stored formats too.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weft_kv::{Columns, Key, NodeId, Row, Span, SplitId, StorageId, Timestamp, WriteBatch};
use weft_store::log::LogEntry;
use weft_store::{ExportedPage, ScanChunk, ScanSpec, StoreError, VersionSpec};

use crate::inspection::{Findings, Inspection};
pub use crate::intent::Intent;
pub use crate::liveness::Epoch;
use crate::staged::{Flush, Shadow, Visibility};
use crate::{ClusterChange, Descriptor, Directory, Nanos, NodeInfo, Reports};

pub const VERSION: u32 = 1;

/// One run of a node's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Incarnation {
    pub node: NodeId,
    pub boot: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TxnId {
    pub number: u64,
    pub gateway: Incarnation,
}

/// One attempt to commit. Asking again under the same id applies nothing twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CommitId {
    pub gateway: Incarnation,
    pub number: u64,
}

/// The commits of a gateway that every participant knows the outcome of, so that splits can forget them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settled {
    pub below: u64,
    pub except: Vec<u64>,
}

impl Settled {
    pub fn covers(&self, number: u64) -> bool {
        number < self.below && !self.except.contains(&number)
    }
}

/// PostgreSQL's row lock modes, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LockMode {
    KeyShare,
    Share,
    NoKeyUpdate,
    Update,
}

impl LockMode {
    pub fn conflicts_with(self, other: LockMode) -> bool {
        matches!(
            (self.max(other), self.min(other)),
            (LockMode::Update, _) | (LockMode::NoKeyUpdate, LockMode::NoKeyUpdate | LockMode::Share)
        )
    }

    /// What the holder relies on staying as it is.
    pub fn columns(self) -> Columns {
        if self == LockMode::KeyShare { Columns::EXISTENCE } else { Columns::ALL }
    }
}

/// Which users of a table a schema change has to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Recall {
    Writers,
    Everyone,
}

/// Something that a transaction read, and when it is known to have held.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read {
    pub storage: StorageId,
    pub span: Span,
    pub columns: Columns,
    pub at: Timestamp,
    /// With this, all that has to hold is that no other such row appears.
    pub sought: Option<Arc<Sought>>,
    /// It is of one row, as a commit at `at` wrote it that was not durable yet.
    pub is_inherited: bool,
}

/// The rows that have one of the cells in a slot.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sought {
    pub slot: usize,
    pub cells: BTreeSet<Vec<u8>>,
}

impl Sought {
    pub fn matches(&self, row: Option<&Row>) -> bool {
        row.and_then(|row| row.cells().nth(self.slot)?).is_some_and(|cell| self.cells.contains(cell))
    }
}

impl Read {
    #[inline]
    pub fn new(storage: StorageId, span: Span, columns: Columns, at: Timestamp) -> Read {
        Read { storage, span, columns, at, sought: None, is_inherited: false }
    }

    pub fn clip_all(reads: &[Read], span: &Span) -> Arc<[Read]> {
        let inside = reads.iter().filter(|read| read.span.overlaps(span));
        inside.map(|read| Read { span: read.span.intersect(span), sought: read.sought.clone(), ..*read }).collect()
    }
}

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

/// A request to the node that runs a transaction, or that caches definitions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GatewayRequest {
    Probe(TxnId),
    /// Keeps new users off a table for the schema change `txn`, and waits for the present ones.
    Recall {
        txn: TxnId,
        object: u32,
        recall: Recall,
    },
    /// `txn`, which has recalled `objects`, is about to commit a new catalog version below `deadline`.
    Announce {
        txn: TxnId,
        objects: Vec<(u32, Recall)>,
        deadline: Timestamp,
    },
    Finished(TxnId),
    /// A node that has an id asks to be replaced, since its files are damaged.
    Join {
        token: u128,
        node: NodeInfo,
    },
    /// Keeps the load monitor off the span for a moment, while its splits are being placed by hand.
    Hold(Span),
    /// For the layers above, which give the bytes their meaning.
    Message(Bytes),
    Decisions,
    Inspect(Inspection),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GatewayResponse {
    /// The transaction runs, and waits for these.
    WaitsFor(Vec<TxnId>),
    Ended,
    /// The new version must commit above this timestamp.
    Announced(Timestamp),
    Joined(NodeId, Directory),
    Message(Bytes),
    Decisions(Vec<Decision>),
    Inspected(Findings),
    Refused,
}

/// Something that the load monitor has set going, in words.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub time: Timestamp,
    pub split: SplitId,
    pub action: String,
    pub reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SnapshotPart {
    /// The log that the leader has starts after `base`.
    Offer {
        descriptor: Descriptor,
        base: u64,
    },
    Pages {
        horizon: Timestamp,
        pages: Vec<ExportedPage>,
    },
    Finish {
        term: u64,
        state: Bytes,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// `span` is what the caller takes the split to be.
    Split {
        split: SplitId,
        span: Span,
        operation: Operation,
    },
    /// For one incarnation of the node only.
    Gateway(Option<u32>, GatewayRequest),
    Heartbeat {
        node: NodeInfo,
        oldest_snapshot: Timestamp,
    },
    Time,
    Directory,
    Report {
        is_exact: bool,
    },
    /// Accepted once the node has saved its replicas of the splits at these generations.
    Confirm([(SplitId, u64); 2]),
    Snapshot {
        split: SplitId,
        transfer: u64,
        part: SnapshotPart,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Split(Result<Answer, Rejection>),
    Gateway(GatewayResponse),
    Support(Epoch),
    Time {
        term: u64,
        time: Timestamp,
        directory_version: u64,
    },
    NotMaster(Option<NodeId>),
    Directory(Directory),
    Report(Reports),
    /// The replica needs no snapshot: it has applied the log up to here.
    Applied(u64),
    /// The caller has been decommissioned.
    Retired,
    Accepted,
    Refused,
}

/// Requests of different lanes travel on different connections, so that none waits behind another's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Lane {
    Urgent,
    Raft,
    Requests,
    Bulk,
}

impl Request {
    pub fn lane(&self) -> Lane {
        match self {
            Request::Heartbeat { .. } | Request::Time => Lane::Urgent,
            Request::Snapshot { .. }
            | Request::Split { operation: Operation::Stage(_) | Operation::Versions(_), .. } => Lane::Bulk,
            Request::Split { operation: Operation::Commit { intent, .. }, .. }
                if intent.writes.as_bytes().len() > 1 << 20 =>
            {
                Lane::Bulk
            }
            _ => Lane::Requests,
        }
    }
}

/// From one replica of a split to another.
#[derive(Debug, Serialize, Deserialize)]
pub struct GroupMessage {
    pub split: SplitId,
    pub term: u64,
    pub body: GroupBody,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GroupBody {
    Raft(RaftMessage),
    AskPledge,
    /// The sender votes for nobody else while it supports the leader's node under this epoch.
    Pledge(Epoch),
    /// A pledge made the sender refuse a vote: is it still needed?
    AskRelease,
    /// The sender no longer leads in this term.
    Release,
    /// Every commit at or below the timestamp is in the log up to the index, or prepared there.
    Closed {
        timestamp: Timestamp,
        index: u64,
    },
    /// The leader has stopped serving for good, and leaves its read mark and locks to its successor.
    Handover {
        read_mark: Timestamp,
        locks: Vec<(u64, TxnId, LockMode)>,
    },
}

/// The fields of raft-rs's message that Weft uses.
#[derive(Debug, Serialize, Deserialize)]
pub struct RaftMessage {
    pub kind: i32,
    pub log_term: u64,
    pub index: u64,
    pub entries: Vec<LogEntry>,
    pub commit: u64,
    pub commit_term: u64,
    pub reject: bool,
    pub reject_hint: u64,
    pub context: Bytes,
}
