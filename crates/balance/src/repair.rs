//! Keeps every split at its number of replicas, in distinct zones, on nodes that are staying, led from the right zone.

use crate::goal::VOTERS_MIN;
use crate::round::{Members, Round};

/// A round gives up after this many splits for which no node has room at present.
const POSTPONED_MAX: usize = 1_000;

/// An even number of voters survives no more failures than one fewer does.
pub(crate) fn replicas_among(nodes: usize, wanted: usize) -> usize {
    let replicas = nodes.min(wanted);
    replicas - usize::from(replicas > VOTERS_MIN && replicas.is_multiple_of(2))
}

impl Round<'_> {
    pub(crate) fn repair(&mut self) {
        let open: Vec<_> = (0..self.nodes.len()).filter(|node| self.nodes[*node].takes_replicas()).collect();
        let staying = self.nodes.iter().filter(|node| !node.is_going).count();
        let replicas = replicas_among(staying, self.survey.policy.replicas);
        let (zones, mut postponed) = (self.zones(open.iter().copied()).min(replicas), 0);
        for split in 0..self.splits.len() {
            if postponed == POSTPONED_MAX {
                return;
            }
            let Some(reason) = self.defect(split, replicas, zones).filter(|_| !self.splits[split].is_busy) else {
                continue;
            };
            match self.choose_members(split, replicas, &open) {
                Some(members) => {
                    let leader = self.choose_leader(split, &members);
                    self.send(split, members, leader, reason);
                }
                None => postponed += 1,
            }
        }
    }

    fn defect(&self, split: usize, replicas: usize, zones: usize) -> Option<String> {
        let split = &self.splits[split];
        let descriptor = &split.report.descriptor;
        if let Some(node) = split.members.iter().map(|member| &self.nodes[*member]).find(|node| node.is_going) {
            let state =
                if self.survey.policy.leaving.contains(&node.id) { "is being decommissioned" } else { "is lost" };
            Some(format!("node {} {state}", node.id))
        } else if descriptor.voters.len() != replicas || !descriptor.learners.is_empty() {
            Some(format!("it has {} of {} voters", descriptor.voters.len(), self.survey.policy.replicas))
        } else if self.zones(split.members.clone()) < zones {
            Some("its replicas share a zone".into())
        } else {
            (!self.nodes[split.leader].may_lead()).then(|| "its leader is outside the leader zone".into())
        }
    }

    /// One at a time: from the zone that has fewest so far, a voter before a learner before a new replica, and then the
    /// emptiest. `None` if the split would lose voters for want of nodes, or the right nodes are too busy for now.
    fn choose_members(&self, split: usize, replicas: usize, open: &[usize]) -> Option<Members> {
        let split = &self.splits[split];
        let descriptor = &split.report.descriptor;
        let mut chosen = Members::new();
        while chosen.len() < replicas {
            let lacks_leader = !chosen.iter().any(|node| self.nodes[*node].may_lead());
            let rank = |position: &usize| {
                let node = &self.nodes[*position];
                let in_zone = chosen.iter().filter(|other| self.nodes[**other].zone == node.zone).count();
                let novelty = (!descriptor.voters.contains(&node.id), !descriptor.has_member(node.id));
                let keeps_leader = *position == split.leader;
                let is_barred = novelty.1 && !node.has_room();
                (
                    lacks_leader && !node.may_lead(),
                    in_zone,
                    novelty,
                    !node.is_live,
                    !keeps_leader,
                    is_barred,
                    node.bytes as u64,
                )
            };
            let kept = split.members.iter().filter(|member| !self.nodes[**member].is_going);
            let Some(best) = kept.chain(open).copied().filter(|node| !chosen.contains(node)).min_by_key(rank) else {
                break;
            };
            chosen.push(best);
        }
        let is_ready = |node: &usize| self.nodes[*node].has_room() || descriptor.has_member(self.nodes[*node].id);
        let is_enough = match descriptor.voters.len() {
            1 => chosen.len() >= VOTERS_MIN || chosen.contains(&split.leader),
            voters => chosen.len() >= voters.min(replicas).max(VOTERS_MIN),
        };
        (is_enough && chosen.iter().all(is_ready)).then_some(chosen)
    }

    fn choose_leader(&self, split: usize, members: &[usize]) -> usize {
        let leader = self.splits[split].leader;
        let rank = |node: &usize| {
            let tally = &self.nodes[*node];
            (!tally.is_live, !tally.may_lead(), *node != leader, tally.load as u64)
        };
        members.iter().copied().min_by_key(rank).filter(|_| members.len() >= VOTERS_MIN).unwrap_or(leader)
    }
}
