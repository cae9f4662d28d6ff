//! Where a split should be, and the Raft steps that take it there.

use itertools::Itertools;
use weft_kv::NodeId;
use weft_replica::protocol::Step;
use weft_replica::{FIRST_SPLIT, SplitReport};

use crate::Node;

/// Two voters are less available than one, so a second replica stays a learner until there is a third.
pub(crate) const VOTERS_MIN: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Goal {
    pub members: Vec<NodeId>,
    pub leader: NodeId,
}

impl Goal {
    /// `None` once the split is there.
    pub fn next_step(&self, report: &SplitReport) -> Option<Step> {
        let descriptor = &report.descriptor;
        if let Some(spare) = descriptor.learners.iter().find(|node| !self.members.contains(node)) {
            return Some(Step::RemoveLearner(*spare));
        }
        if let Some(missing) = self.members.iter().find(|node| !descriptor.has_member(**node)) {
            return Some(Step::AddLearner(*missing));
        }
        if self.members.len() < VOTERS_MIN {
            return None;
        }
        if report.leader != self.leader && descriptor.voters.contains(&self.leader) {
            return Some(Step::Transfer(self.leader));
        }
        let voters: Vec<_> = self.members.iter().copied().chain([report.leader]).sorted().dedup().collect();
        (voters != descriptor.voters || !descriptor.outgoing.is_empty()).then_some(Step::SetVoters(voters))
    }
}

/// Deals the splits out to the nodes in turn, from the one that leads the first. The cluster's first split stays where
/// it is, since moving the time master stops the cluster for a moment.
pub fn scatter<'a>(splits: &'a [SplitReport], nodes: &[Node], replicas: usize) -> Vec<(&'a SplitReport, Goal)> {
    if nodes.len() < VOTERS_MIN {
        return Vec::new();
    }
    let first = splits.first().and_then(|split| nodes.iter().position(|node| node.id == split.leader));
    let (mut dealt, replicas) = (vec![0; nodes.len()], crate::repair::replicas_among(nodes.len(), replicas));
    let turns = (first.unwrap_or(0)..).zip(splits).filter(|(_, split)| split.descriptor.id != FIRST_SPLIT);
    turns.clone().for_each(|(turn, _)| dealt[turn % nodes.len()] += 1);
    let staying = splits.first().map(|split| &split.descriptor).filter(|descriptor| descriptor.id == FIRST_SPLIT);
    for (node, count) in nodes.iter().zip(&mut dealt) {
        *count += usize::from(staying.is_some_and(|descriptor| descriptor.has_member(node.id)));
    }
    let goals = turns.map(|(turn, split)| {
        let mut chosen = vec![turn % nodes.len()];
        while chosen.len() < replicas {
            let in_zone = |node: usize| chosen.iter().filter(|other| nodes[**other].zone == nodes[node].zone).count();
            let rank = |node: &usize| (in_zone(*node), dealt[*node], !split.descriptor.has_member(nodes[*node].id));
            chosen.extend((0..nodes.len()).filter(|node| !chosen.contains(node)).min_by_key(rank));
        }
        chosen[1..].iter().for_each(|node| dealt[*node] += 1);
        (split, Goal { leader: nodes[chosen[0]].id, members: chosen.into_iter().map(|node| nodes[node].id).collect() })
    });
    goals.collect()
}
