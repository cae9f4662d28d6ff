//! What one node may ask another about itself. None of it changes anything.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weft_kv::{Key, NodeId, Span, SplitId, StorageId, Timestamp};

use crate::protocol::TxnId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Inspection {
    Digests { split: SplitId, span: Span, at: Timestamp },
    Heat,
    Transactions,
    Troubles,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Findings {
    Digests(Option<BTreeMap<StorageId, u32>>),
    Heat(Vec<Heat>),
    Transactions(Vec<RunningTransaction>),
    Troubles(Vec<(NodeId, String)>),
}

/// The load on the splits that one node led at one time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heat {
    pub at: Timestamp,
    /// Keys that were used, each with the requests a second that it stands for.
    pub samples: Vec<(StorageId, Key, f32)>,
}

/// A transaction that holds or waits for a lock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunningTransaction {
    pub id: TxnId,
    pub session: i32,
    pub waits_for: Vec<TxnId>,
}
