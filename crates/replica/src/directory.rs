//! The node list, the policy and the split directory. The first split holds the durable copy and every node caches it. Entries
//! carry versions, so copies merge in any order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use weft_kv::{NodeId, Span, SplitId};

use crate::Policy;

/// It starts at the least key. Its leader is the time master and runs placement.
pub const FIRST_SPLIT: SplitId = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeInfo {
    pub id: NodeId,
    /// How many times the node has started.
    pub boot: u32,
    pub zone: String,
    pub sql_address: String,
    pub peer_address: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Descriptor {
    pub id: SplitId,
    pub span: Span,
    /// Rises with every change, and passes to both halves of a split. Of two that overlap, the higher is newer.
    pub generation: u64,
    pub voters: Vec<NodeId>,
    /// The former voters during a joint change; otherwise empty.
    pub outgoing: Vec<NodeId>,
    pub learners: Vec<NodeId>,
    /// A user has asked for a boundary at its start.
    pub is_pinned: bool,
}

impl Descriptor {
    /// The only split of a new cluster.
    pub fn first(founder: NodeId) -> Descriptor {
        let (voters, outgoing, learners) = (vec![founder], vec![], vec![]);
        Descriptor { id: FIRST_SPLIT, span: Span::all(), generation: 1, voters, outgoing, learners, is_pinned: false }
    }

    pub fn members(&self) -> impl Iterator<Item = NodeId> {
        let leaving = self.outgoing.iter().filter(|node| !self.voters.contains(node));
        self.voters.iter().chain(leaving).chain(&self.learners).copied()
    }

    pub fn has_member(&self, node: NodeId) -> bool {
        self.members().any(|member| member == node)
    }
}

/// Where to send requests for a span.
#[derive(Debug, Serialize, Deserialize)]
pub struct Route {
    pub descriptor: Descriptor,
    #[serde(skip)]
    leader: AtomicU64,
}

impl Route {
    #[inline]
    pub fn span(&self) -> &Span {
        &self.descriptor.span
    }

    /// Who was last known to lead.
    #[inline]
    pub fn leader(&self) -> Option<NodeId> {
        Some(self.leader.load(Ordering::Relaxed)).filter(|&node| node != 0)
    }

    pub fn set_leader(&self, leader: Option<NodeId>) {
        self.leader.store(leader.unwrap_or(0), Ordering::Relaxed);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Directory {
    pub nodes: BTreeMap<NodeId, NodeInfo>,
    pub policy: Policy,
    /// In key order, with no gaps. What is left of an outdated entry stays until its successor is known.
    routes: Vec<Arc<Route>>,
}

impl Directory {
    /// What a node knows that has heard of no split: every cluster starts as one, on node 1.
    pub fn new(nodes: impl IntoIterator<Item = NodeInfo>) -> Directory {
        let first = Route { descriptor: Descriptor::first(1), leader: AtomicU64::new(0) };
        let nodes = nodes.into_iter().map(|node| (node.id, node)).collect();
        Directory { nodes, policy: Policy::default(), routes: vec![Arc::new(first)] }
    }

    #[inline]
    pub fn route(&self, key: &[u8]) -> &Arc<Route> {
        &self.routes[self.routes.partition_point(|route| &route.span().start[..] <= key) - 1]
    }

    pub fn overlapping(&self, span: &Span) -> &[Arc<Route>] {
        let from = &self.routes[self.routes.partition_point(|route| route.span().end <= span.start)..];
        &from[..from.partition_point(|route| route.span().start < span.end)]
    }

    pub fn is_news(&self, descriptor: &Descriptor) -> bool {
        self.overlapping(&descriptor.span).iter().all(|route| route.descriptor.generation < descriptor.generation)
    }

    pub fn is_new_node(&self, node: &NodeInfo) -> bool {
        self.nodes.get(&node.id).is_none_or(|known| known.boot < node.boot) && !self.policy.retired.contains(&node.id)
    }

    pub fn learn_policy(&mut self, policy: &Policy) {
        if policy.version > self.policy.version {
            self.policy = policy.clone();
            self.nodes.retain(|node, _| !policy.retired.contains(node));
        }
    }

    pub fn learn_node(&mut self, node: &NodeInfo) {
        if self.is_new_node(node) {
            self.nodes.insert(node.id, node.clone());
        }
    }

    pub fn learn(&mut self, descriptor: &Descriptor) {
        if !self.is_news(descriptor) {
            return;
        }
        let (span, old) = (&descriptor.span, self.overlapping(&descriptor.span));
        let (first, last) = (&old[0], &old[old.len() - 1]);
        let pieces = [
            (first, Descriptor { span: Span::new(&first.span().start, &span.start), ..first.descriptor.clone() }),
            (first, descriptor.clone()),
            (last, Descriptor { span: Span::new(&span.end, &last.span().end), ..last.descriptor.clone() }),
        ];
        let new: Vec<_> = (pieces.into_iter().filter(|(_, piece)| !piece.span.is_empty()))
            .map(|(from, descriptor)| Arc::new(Route { descriptor, leader: from.leader().unwrap_or(0).into() }))
            .collect();
        let start = self.routes.partition_point(|route| route.span().end <= span.start);
        self.routes.splice(start..start + old.len(), new);
    }

    pub fn merge(&mut self, other: &Directory) {
        self.learn_policy(&other.policy);
        other.nodes.values().for_each(|node| self.learn_node(node));
        other.routes.iter().for_each(|route| self.learn(&route.descriptor));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descriptors_merge_in_any_order() {
        let split = |id, start: &[u8], end: &[u8], generation| Descriptor {
            id,
            span: Span::new(start, end),
            generation,
            ..Descriptor::first(1)
        };
        let history =
            [split(1, b"", b"m", 2), split(2, b"m", b"\xff", 2), split(2, b"m", b"t", 3), split(3, b"t", b"\xff", 3)];
        for order in [[0, 1, 2, 3], [3, 2, 1, 0], [2, 1, 0, 3], [3, 1, 2, 0]] {
            let mut directory = Directory::new([]);
            order.iter().for_each(|&index| directory.learn(&history[index]));
            let known: Vec<_> = directory.overlapping(&Span::all()).iter().map(|route| &route.descriptor).collect();
            assert_eq!(known, [&history[0], &history[2], &history[3]]);
            assert_eq!(directory.route(b"m").descriptor.id, 2);
        }
    }
}
