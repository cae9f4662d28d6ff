//! What an operator has asked of the whole cluster.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use weft_kv::NodeId;

use crate::Nanos;
use crate::timing::SECOND;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// Of two copies, the higher is newer.
    pub version: u64,
    pub replicas: usize,
    pub leader_zone: Option<String>,
    /// How long superseded versions are kept.
    pub retention: Nanos,
    /// How long a node may be down before its replicas are rebuilt elsewhere.
    pub replace_after: Nanos,
    pub balancing: Balancing,
    /// The nodes that are giving up their replicas.
    pub leaving: BTreeSet<NodeId>,
    /// The nodes that have left, and may not come back.
    pub retired: BTreeSet<NodeId>,
}

/// How readily splits are cut, merged and moved for load and size. Lost replicas are rebuilt in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Balancing {
    Off,
    On,
    /// At the slightest cause, to test moves.
    Eager,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PolicyChange {
    Replicas(usize),
    LeaderZone(Option<String>),
    Retention(Nanos),
    ReplaceAfter(Nanos),
    Balancing(Balancing),
    Leaving(BTreeSet<NodeId>),
    Retire(NodeId),
}

impl Default for Policy {
    fn default() -> Policy {
        Policy {
            version: 0,
            replicas: 3,
            leader_zone: None,
            retention: 3_600 * SECOND,
            replace_after: 300 * SECOND,
            balancing: Balancing::On,
            leaving: BTreeSet::new(),
            retired: BTreeSet::new(),
        }
    }
}

impl Policy {
    pub(crate) fn changed(&self, change: PolicyChange) -> Policy {
        let mut policy = Policy { version: self.version + 1, ..self.clone() };
        match change {
            PolicyChange::Replicas(count) => policy.replicas = count,
            PolicyChange::LeaderZone(zone) => policy.leader_zone = zone,
            PolicyChange::Retention(duration) => policy.retention = duration,
            PolicyChange::ReplaceAfter(duration) => policy.replace_after = duration,
            PolicyChange::Balancing(balancing) => policy.balancing = balancing,
            PolicyChange::Leaving(nodes) => policy.leaving = nodes,
            PolicyChange::Retire(node) => drop(policy.retired.insert(node)),
        }
        policy.leaving.retain(|node| !policy.retired.contains(node));
        policy
    }
}
