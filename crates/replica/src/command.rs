//! What a Raft entry holds. These bytes are in the log: a change takes a new log format version.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weft_kv::{Key, SplitId, StorageId, Timestamp, WriteBatch};

use crate::protocol::{CommitId, Intent, Outcome, Settled, TxnId};
use crate::{Descriptor, EntryKind, NodeInfo};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    Commit {
        id: CommitId,
        txn: TxnId,
        timestamp: Timestamp,
        writes: WriteBatch,
        settled: Settled,
    },
    Prepare(Arc<Intent>, Settled),
    /// Aborts the commit unless the split already has a record of it.
    Refuse(CommitId),
    Decide(CommitId, Outcome),
    Destroy(StorageId),
    Divide {
        key: Key,
        right: SplitId,
    },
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
            _ => EntryKind::Upkeep,
        }
    }
}
