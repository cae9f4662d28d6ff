//! What a Raft entry holds. These bytes are in the log: a change takes a new log format version.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weft_kv::{Key, Stamp, StorageId, Timestamp, WriteBatch};

use crate::protocol::{CommitId, Intent, Outcome, Reshape, Settled, TxnId};
use crate::staged::Flush;
use crate::{Descriptor, EntryKind, NodeInfo, PolicyChange};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    Commit {
        id: CommitId,
        txn: TxnId,
        timestamp: Timestamp,
        writes: WriteBatch,
        stamps: Vec<Stamp>,
        settled: Settled,
    },
    Prepare(Arc<Intent>, Settled),
    /// Aborts the commit unless the split already has a record of it.
    Refuse(CommitId),
    Decide(CommitId, Outcome),
    Stage(Flush),
    Resolve {
        id: CommitId,
        shadow: StorageId,
        end: Key,
    },
    Unstage {
        txn: TxnId,
        has_ended: bool,
    },
    Destroy(StorageId),
    /// With the leader's read mark.
    Reshape(Reshape, Timestamp),
    Cluster(ClusterChange),
}

/// A change to what the first split holds for the whole cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ClusterChange {
    /// Gives the node an id. The same token gets the same id again.
    Admit {
        token: u128,
        node: NodeInfo,
    },
    AllocateSplit,
    Publish {
        nodes: Vec<NodeInfo>,
        splits: Vec<Descriptor>,
    },
    RaiseHighWater(Timestamp),
    /// From a master that has stopped telling the time, so that its successor need not jump ahead.
    LowerHighWater(Timestamp),
    Policy(PolicyChange),
}

impl Command {
    /// Gives the postcard value with no writes, and the writes, which so stay where they lie.
    pub fn encode(mut self) -> (Bytes, Bytes) {
        let writes = self.writes().map(std::mem::take).unwrap_or_default();
        (
            postcard::to_extend(&self, Vec::with_capacity(64)).expect("a command encodes").into(),
            writes.as_bytes().clone(),
        )
    }

    pub fn decode(data: &[u8], writes: Bytes) -> postcard::Result<Command> {
        let mut command: Command = postcard::from_bytes(data)?;
        if let Some(place) = command.writes() {
            *place = WriteBatch::from_encoded(writes);
        }
        Ok(command)
    }

    fn writes(&mut self) -> Option<&mut WriteBatch> {
        match self {
            Command::Commit { writes, .. } => Some(writes),
            Command::Prepare(intent, _) => Some(&mut Arc::make_mut(intent).writes),
            Command::Stage(flush) => Some(&mut flush.writes),
            _ => None,
        }
    }

    pub fn kind(&self) -> EntryKind {
        match self {
            Command::Commit { writes, .. }
                if writes.storages().any(|(storage, _)| storage >= StorageId::FIRST_FREE) =>
            {
                EntryKind::Commit
            }
            Command::Prepare(..) => EntryKind::Prepare,
            Command::Refuse(_) | Command::Decide(..) => EntryKind::Decision,
            Command::Stage(_) | Command::Resolve { .. } | Command::Unstage { .. } => EntryKind::Staging,
            _ => EntryKind::Upkeep,
        }
    }
}
