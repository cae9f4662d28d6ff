//! What the replicas of a split say to each other. None of it gets a reply.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weft_kv::{SplitId, Timestamp};
use weft_store::log::LogEntry;

use super::{Epoch, LockMode, TxnId};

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
