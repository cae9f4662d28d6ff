//! Support between pairs of nodes, which keeps every lease between them alive with one heartbeat.
//!
//! A heartbeat asks for support for one more [`LEASE`], and the answer names an epoch. Once support lapses its epoch
//! never returns, so the pledges made under it are void.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weft_kv::NodeId;

use crate::timing::{LEASE, at_least};
use crate::{Descriptor, Nanos};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch {
    boot: u32,
    number: u64,
}

/// The epoch under which each replica has pledged itself to a leader.
pub(crate) type Pledges = BTreeMap<NodeId, Epoch>;

#[derive(Clone, Copy)]
struct Support {
    epoch: Epoch,
    until: Nanos,
}

pub(crate) struct Liveness {
    last_epoch: Epoch,
    /// With the boot of the node that asked.
    given: BTreeMap<NodeId, (u32, Support)>,
    received: BTreeMap<NodeId, Support>,
}

/// The support in force at one moment.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Epochs {
    pub given: BTreeMap<NodeId, Epoch>,
    pub received: BTreeMap<NodeId, Epoch>,
}

impl Liveness {
    pub fn new(boot: u32) -> Liveness {
        Liveness { last_epoch: Epoch { boot, number: 0 }, given: BTreeMap::new(), received: BTreeMap::new() }
    }

    /// `None` for a heartbeat from before the node's last restart.
    pub fn give(&mut self, node: NodeId, boot: u32, now: Nanos) -> Option<Epoch> {
        let epoch = match self.given.get(&node) {
            Some((known, _)) if *known > boot => return None,
            Some((known, support)) if *known == boot && now < support.until => support.epoch,
            _ => {
                self.last_epoch.number += 1;
                self.last_epoch
            }
        };
        self.given.insert(node, (boot, Support { epoch, until: now + LEASE }));
        Some(epoch)
    }

    /// Takes in the answer to a heartbeat that left at `sent`.
    pub fn receive(&mut self, node: NodeId, epoch: Epoch, sent: Nanos) {
        let support = Support { epoch, until: sent + at_least(LEASE) };
        if self.received.get(&node).is_none_or(|known| (known.epoch, known.until) < (epoch, support.until)) {
            self.received.insert(node, support);
        }
    }

    pub fn given_epoch(&self, node: NodeId, now: Nanos) -> Option<Epoch> {
        self.given.get(&node).filter(|(_, support)| now < support.until).map(|(_, support)| support.epoch)
    }

    pub fn received_epoch(&self, node: NodeId, now: Nanos) -> Option<Epoch> {
        self.received.get(&node).filter(|support| now < support.until).map(|support| support.epoch)
    }

    pub fn epochs(&self, now: Nanos) -> Epochs {
        Epochs {
            given: self.given.keys().filter_map(|&node| Some((node, self.given_epoch(node, now)?))).collect(),
            received: self.received.keys().filter_map(|&node| Some((node, self.received_epoch(node, now)?))).collect(),
        }
    }

    /// Until when a quorum, or both quorums of a joint configuration, will elect nobody but `leader`.
    pub fn lease_end(&self, leader: NodeId, descriptor: &Descriptor, pledges: &Pledges) -> Nanos {
        let pledged_until = |node: &NodeId| match self.received.get(node) {
            _ if *node == leader => Nanos::MAX,
            Some(support) if pledges.get(node) == Some(&support.epoch) => support.until,
            _ => 0,
        };
        let quorum_until = |voters: &[NodeId]| {
            let mut ends: SmallVec<[Nanos; 5]> = voters.iter().map(pledged_until).collect();
            ends.sort_unstable();
            ends.get(voters.len().saturating_sub(1) / 2).copied().unwrap_or(Nanos::MAX)
        };
        quorum_until(&descriptor.voters).min(quorum_until(&descriptor.outgoing))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lapsed_support_returns_under_a_new_epoch() {
        let mut liveness = Liveness::new(1);
        let first = liveness.give(2, 1, 0);
        assert_eq!(liveness.give(2, 1, LEASE - 1), first);
        assert_eq!(liveness.given_epoch(2, 2 * LEASE), None);
        let second = liveness.give(2, 1, 2 * LEASE);
        assert!(second > first);
        assert!(liveness.give(2, 2, 2 * LEASE) > second, "a restart ends the epoch");
        assert_eq!(liveness.give(2, 1, 2 * LEASE), None);
    }

    #[test]
    fn a_lease_needs_current_pledges_from_both_quorums() {
        let (mut liveness, epoch) = (Liveness::new(1), |number| Epoch { boot: 1, number });
        let mut descriptor = Descriptor { voters: vec![1, 2, 3], ..Descriptor::first(1) };
        liveness.receive(2, epoch(1), 100);
        liveness.receive(3, epoch(2), 200);
        assert_eq!(liveness.lease_end(1, &descriptor, &Pledges::new()), 0);
        let pledges = Pledges::from([(2, epoch(1)), (3, epoch(1))]);
        assert_eq!(liveness.lease_end(1, &descriptor, &pledges), 100 + at_least(LEASE));
        descriptor.outgoing = vec![1, 3, 4];
        assert_eq!(liveness.lease_end(1, &descriptor, &pledges), 0);
        assert_eq!(liveness.lease_end(1, &Descriptor::first(1), &Pledges::new()), Nanos::MAX);
    }
}
