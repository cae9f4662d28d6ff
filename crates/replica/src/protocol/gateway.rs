//! What the transaction layers of two nodes say to each other.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weft_kv::{NodeId, Span, SplitId, Timestamp};

use super::{Recall, TxnId};
use crate::inspection::{Findings, Inspection};
use crate::{Directory, NodeInfo};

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
    Message(Service, Bytes),
    Decisions,
    Inspect(Inspection),
}

/// Who a message is for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Service {
    Sessions,
    /// The parts of large queries.
    Stages,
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
