//! `weft.nodes` and `weft.health`, and which nodes may leave.

use std::collections::BTreeSet;

use weft_kv::NodeId;
use weft_txn::{Gateway, NodeStatus, SplitStatus};
use weft_types::{SqlResult, Value, sql_error};

use super::bigint;

pub(super) fn rows(gateway: &Gateway, splits: &[SplitStatus]) -> Vec<Vec<Value>> {
    let row = |node: NodeStatus| {
        let held = splits.iter().filter(|split| split.voters.contains(&node.id) || split.learners.contains(&node.id));
        let led = splits.iter().filter(|split| split.leader == Some(node.id));
        vec![
            bigint(node.id),
            node.zone.into(),
            node.sql_address.into(),
            node.peer_address.into(),
            node.is_live.into(),
            bigint(held.clone().count() as u64),
            bigint(led.clone().count() as u64),
            node.is_leaving.into(),
            bigint(held.flat_map(|split| &split.storage_bytes).map(|(_, bytes)| bytes).sum()),
            led.clone().fold(0.0, |sum, split| sum + split.load.reads).into(),
            led.fold(0.0, |sum, split| sum + split.load.writes).into(),
        ]
    };
    gateway.nodes().into_iter().map(row).collect()
}

pub(super) fn health(gateway: &Gateway, splits: &[SplitStatus]) -> Vec<Value> {
    let nodes = gateway.nodes();
    let is_live = |id: &&NodeId| nodes.iter().any(|node| node.id == **id && node.is_live);
    let wanted = if nodes.len() < 3 { 1 } else { gateway.policy().replicas };
    let counts = [
        nodes.len(),
        nodes.iter().filter(|node| !node.is_live).count(),
        splits.len(),
        splits.iter().filter(|split| split.leader.is_none()).count(),
        splits.iter().filter(|split| split.voters.iter().filter(is_live).count() < wanted).count(),
    ];
    counts.map(|count| bigint(count as u64)).into()
}

pub(super) async fn check_leaving(gateway: &Gateway, leaving: &BTreeSet<NodeId>) -> SqlResult<()> {
    let (nodes, splits, policy) = (gateway.nodes(), gateway.splits_as_saved().await, gateway.policy());
    let staying = nodes.iter().filter(|node| node.is_live && !leaving.contains(&node.id)).count();
    for id in leaving.iter().filter(|id| !policy.leaving.contains(id) && !policy.retired.contains(id)) {
        if !nodes.iter().any(|node| node.id == *id) {
            return Err(sql_error!(UNDEFINED_OBJECT, "node {id} does not exist"));
        }
        let voters = splits.iter().filter(|split| split.voters.contains(id)).map(|split| split.voters.len()).max();
        let needed = voters.map_or(0, |voters| voters.clamp(3, policy.replicas));
        if staying < needed {
            let message = format!(
                "node {id} cannot leave: its splits need {needed} other nodes, and {staying} are up and staying"
            );
            return Err(sql_error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{message}").hint("Add a node first."));
        }
    }
    Ok(())
}
