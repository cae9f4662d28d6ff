//! Where replicas and leaders should be. Every decision is a pure function of the leaders' reports.

use serde::{Deserialize, Serialize};
use weft_kv::NodeId;

use crate::protocol::SplitReport;

pub const REPLICAS: usize = 3;

/// One change for a leader to make. It ignores a step that is not safe yet, such as promoting a learner that lags.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    AddLearner(NodeId),
    RemoveLearner(NodeId),
    /// Through a joint configuration. The new voters must be learners now, and the leader must stay.
    SetVoters(Vec<NodeId>),
    Transfer(NodeId),
}

/// A live node.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub id: NodeId,
    pub zone: String,
    pub replicas: usize,
}

/// Adds nodes to `chosen` until there are enough: from other zones first, then `preferred` ones, then the emptiest.
pub fn complete(mut chosen: Vec<NodeId>, preferred: &[NodeId], candidates: &mut [Candidate]) -> Vec<NodeId> {
    while chosen.len() < REPLICAS {
        let in_zone =
            |zone: &str| candidates.iter().filter(|node| node.zone == zone && chosen.contains(&node.id)).count();
        let free = candidates.iter().enumerate().filter(|(_, node)| !chosen.contains(&node.id));
        let best = free.min_by_key(|(_, node)| (in_zone(&node.zone), !preferred.contains(&node.id), node.replicas));
        let Some((index, _)) = best else { break };
        candidates[index].replicas += usize::from(!preferred.contains(&candidates[index].id));
        chosen.push(candidates[index].id);
    }
    chosen
}

/// The next step toward having exactly `members`, led by `leader`; `None` once there. Too few members stay learners,
/// since two voters are less available than one.
pub fn next_step(report: &SplitReport, members: &[NodeId], leader: NodeId) -> Option<Step> {
    let descriptor = &report.descriptor;
    if let Some(missing) = members.iter().find(|node| !descriptor.has_member(**node)) {
        return Some(Step::AddLearner(*missing));
    }
    if members.len() < REPLICAS {
        return None;
    }
    if report.leader != leader && descriptor.voters.contains(&leader) {
        return Some(Step::Transfer(leader));
    }
    let mut voters = members.to_vec();
    if !voters.contains(&report.leader) {
        voters.push(report.leader);
    }
    voters.sort_unstable();
    if voters != descriptor.voters {
        return Some(Step::SetVoters(voters));
    }
    descriptor.learners.first().map(|spare| Step::RemoveLearner(*spare))
}

/// A step for each split that has too few voters, or a replica on a node that is given up as `lost`.
pub fn repair(reports: Vec<SplitReport>, mut candidates: Vec<Candidate>, lost: &[NodeId]) -> Vec<(SplitReport, Step)> {
    let steps = reports.into_iter().filter_map(|report| {
        let descriptor = &report.descriptor;
        if descriptor.voters.len() >= REPLICAS && !descriptor.members().any(|node| lost.contains(&node)) {
            return None;
        }
        let kept = descriptor.voters.iter().copied().filter(|node| !lost.contains(node)).collect();
        let members = complete(kept, &descriptor.learners, &mut candidates);
        next_step(&report, &members, report.leader).map(|step| (report, step))
    });
    steps.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Descriptor;

    fn report(voters: &[NodeId], learners: &[NodeId]) -> SplitReport {
        let descriptor = Descriptor { voters: voters.to_vec(), learners: learners.to_vec(), ..Descriptor::first(1) };
        SplitReport { descriptor, leader: 1, storage_bytes: vec![], reads_per_second: 0.0, writes_per_second: 0.0 }
    }

    /// A letter for the zone of each node, or `-` for one that is lost.
    fn step(report: SplitReport, zones: &str) -> Option<Step> {
        let nodes = zones.chars().zip(1..).map(|(zone, id)| Candidate { id, zone: zone.into(), replicas: 0 });
        let (lost, live): (Vec<_>, _) = nodes.partition(|node| node.zone == "-");
        let lost: Vec<_> = lost.iter().map(|node| node.id).collect();
        repair(vec![report], live, &lost).pop().map(|(_, step)| step)
    }

    #[test]
    fn a_lost_replica_is_replaced_if_there_is_a_node_for_it() {
        assert_eq!(step(report(&[1, 2, 3], &[]), "a-c"), None);
        assert_eq!(step(report(&[1, 2, 3], &[]), "a-cab"), Some(Step::AddLearner(5)));
        assert_eq!(step(report(&[1, 2, 3], &[5]), "a-cab"), Some(Step::SetVoters(vec![1, 3, 5])));
    }

    #[test]
    fn a_second_node_stays_a_learner_until_there_is_a_third() {
        assert_eq!(step(report(&[1], &[]), "aa"), Some(Step::AddLearner(2)));
        assert_eq!(step(report(&[1], &[2]), "aa"), None);
        assert_eq!(step(report(&[1], &[2]), "aaa"), Some(Step::AddLearner(3)));
        assert_eq!(step(report(&[1], &[2, 3]), "aaa"), Some(Step::SetVoters(vec![1, 2, 3])));
        assert_eq!(step(report(&[1, 2, 3], &[]), "aaaa"), None);
    }

    #[test]
    fn replicas_go_to_distinct_zones() {
        assert_eq!(step(report(&[1], &[]), "aabbc"), Some(Step::AddLearner(3)));
        assert_eq!(step(report(&[1], &[3]), "aabbc"), Some(Step::AddLearner(5)));
    }

    #[test]
    fn a_leader_hands_over_before_it_leaves() {
        assert_eq!(next_step(&report(&[1, 2, 3], &[4]), &[4, 2, 3], 4), Some(Step::SetVoters(vec![1, 2, 3, 4])));
        assert_eq!(next_step(&report(&[1, 2, 3, 4], &[]), &[4, 2, 3], 4), Some(Step::Transfer(4)));
    }
}
