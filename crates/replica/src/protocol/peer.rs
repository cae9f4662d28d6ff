//! Every request that one node makes of another.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weft_kv::{NodeId, Span, SplitId, Timestamp};
use weft_store::ExportedPage;

use super::{Answer, Epoch, GatewayRequest, GatewayResponse, Operation, Rejection};
use crate::{Descriptor, Directory, NodeInfo, Reports};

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
            | Request::Gateway(_, GatewayRequest::Message(super::Service::Stages, _))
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
