//! A group that leads: gathering pledges for its lease, changing its members, and handing over.

use std::sync::Arc;

use raft::eraftpb::{ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2, Message, MessageType};
use raft::{INVALID_ID, ProgressState};
use weft_kv::NodeId;

use super::group::Group;
use super::{Event, Outbox};
use crate::command::Command;
use crate::leader::{Replica, Tenure};
use crate::liveness::Pledges;
use crate::load::Meter;
use crate::protocol::{Epoch, GroupBody, Step};
use crate::timing::{LEASE, SAMPLE_LIFETIME, TICK, at_most};
use crate::{ClusterChange, FIRST_SPLIT, Host, Nanos};

/// A replica this close to the commit index counts as caught up.
const CAUGHT_UP_ENTRIES: u64 = 1_000;

pub(super) struct Leading {
    pub term: u64,
    pledges: Pledges,
    last_asked: Option<Nanos>,
    /// When to give up a transfer. The lease is never used again, since the heir may still act on it.
    transfer_deadline: Option<Nanos>,
}

impl Leading {
    pub fn new(term: u64) -> Leading {
        Leading { term, pledges: Pledges::new(), last_asked: None, transfer_deadline: None }
    }
}

impl Group {
    /// The first entry of this leader's term has been applied, and so all earlier ones.
    pub(super) fn begin_tenure(&mut self, host: &Host, outbox: &mut Outbox) {
        let (Some(leading), Some(replica)) = (&self.leading, &self.replica) else { return };
        let read_mark = self.handover.take().filter(|(term, _)| term + 1 == leading.term).map(|(_, mark)| mark);
        let (term, pledges, since) = (leading.term, leading.pledges.clone(), host.env.now());
        let mut tenure = Tenure { term, since, pledges, lease_end: 0, read_mark, is_paused: false };
        // The sooner the mark is fixed, the less the first commit waits.
        if let Some(time) = host.try_time() {
            tenure.read_mark(time);
        }
        replica.shared.lock().tenure = Some(tenure);
        *replica.meter.lock() = Meter::new(since);
        self.ask_pledges(host, outbox);
    }

    /// What a replica has applied is committed, and so matches this log.
    pub(super) fn note_applied(&mut self, from: NodeId, index: u64) {
        if self.leading.is_some() && index <= self.node.raft.raft_log.committed {
            let (msg_type, term) = (MessageType::MsgAppendResponse, self.term());
            let _ = self.node.step(Message { msg_type, from, term, index, ..Message::default() });
        }
    }

    pub(super) fn take_pledge(&mut self, from: NodeId, term: u64, epoch: Epoch) {
        let Some(leading) = self.leading.as_mut().filter(|leading| leading.term == term) else { return };
        let known = leading.pledges.entry(from).or_insert(epoch);
        *known = epoch.max(*known);
        if let Some(tenure) = self
            .replica
            .as_ref()
            .map(|replica| replica.shared.lock())
            .as_mut()
            .and_then(|shared| shared.tenure.as_mut())
        {
            tenure.pledges.clone_from(&leading.pledges);
        }
    }

    pub(super) fn tick_leader(&mut self, host: &Host, outbox: &mut Outbox) -> bool {
        let now = host.env.now();
        let transfer_deadline = self.leading.as_ref().and_then(|leading| leading.transfer_deadline);
        if transfer_deadline.is_some_and(|deadline| now >= deadline) {
            self.step_down(host, outbox);
            return true;
        }
        let is_unpledged = self.ask_pledges(host, outbox);
        let raft = &mut self.node.raft;
        if !raft.has_pending_conf() && !raft.prs().conf().to_conf_state().voters_outgoing.is_empty() {
            let _ = self.node.propose_conf_change(Vec::new(), ConfChangeV2::default());
        }
        let raft = &mut self.node.raft;
        let (last, committed, mut is_lagging) = (raft.raft_log.last_index(), raft.raft_log.committed, false);
        for (node, progress) in raft.mut_prs().iter_mut().filter(|(node, _)| **node != host.id()) {
            // A busy follower is slow to answer Raft, but its node's heartbeats show that it is there.
            if host.is_live(*node) {
                progress.recent_active = true;
                is_lagging |= progress.matched < last || progress.committed_index < committed;
            }
        }
        let has_lease = self.replica.as_ref().is_some_and(|replica| replica.shared.lock().leased(host, now).is_some());
        let is_busy = is_unpledged || is_lagging || committed < last || !has_lease;
        if is_busy {
            self.node.tick();
        }
        is_busy
    }

    pub(super) fn step_down(&mut self, host: &Host, outbox: &mut Outbox) {
        let term = self.term();
        self.node.raft.become_follower(term, INVALID_ID);
        let others = self.node.raft.prs().iter().map(|(node, _)| *node).filter(|node| *node != host.id());
        others.for_each(|node| outbox.push(node, self.id, term, GroupBody::Release));
    }

    /// Says whether any live replica has yet to pledge itself.
    fn ask_pledges(&mut self, host: &Host, outbox: &mut Outbox) -> bool {
        let Some(leading) = &mut self.leading else { return false };
        let (liveness, now) = (host.liveness.lock(), host.env.now());
        let members = self.node.raft.prs().iter().map(|(node, _)| *node);
        let is_unpledged = |node: &NodeId| {
            liveness.received_epoch(*node, now).is_some_and(|epoch| leading.pledges.get(node) != Some(&epoch))
        };
        let unpledged: Vec<_> = members.filter(is_unpledged).collect();
        if !unpledged.is_empty() && leading.last_asked.is_none_or(|asked| now >= asked + TICK) {
            leading.last_asked = Some(now);
            unpledged.iter().for_each(|node| outbox.push(*node, self.id, leading.term, GroupBody::AskPledge));
        }
        !unpledged.is_empty()
    }

    pub(super) fn place(&mut self, host: &Host, step: Step) {
        let Some(descriptor) = self.descriptor().filter(|descriptor| descriptor.outgoing.is_empty()) else { return };
        let is_serving = |replica: &Arc<Replica>| replica.shared.lock().leased(host, host.env.now()).is_some();
        if !self.replica.as_ref().is_some_and(is_serving) || self.node.raft.has_pending_conf() {
            return;
        }
        let change = |change_type, node_id| ConfChangeSingle { change_type, node_id, ..ConfChangeSingle::default() };
        let mut proposal = ConfChangeV2::default();
        match step {
            Step::AddLearner(node) if !descriptor.has_member(node) => {
                proposal.changes.push(change(ConfChangeType::AddLearnerNode, node));
            }
            Step::RemoveLearner(node) if descriptor.learners.contains(&node) => {
                proposal.changes.push(change(ConfChangeType::RemoveNode, node));
            }
            Step::SetVoters(voters) if voters.contains(&host.id()) && voters != descriptor.voters => {
                let joining = voters.iter().filter(|node| !descriptor.voters.contains(node));
                let leaving = descriptor.voters.iter().filter(|node| !voters.contains(node));
                let ready = voters.iter().filter(|node| self.is_caught_up(host, **node)).count();
                if ready <= voters.len() / 2 || !joining.clone().all(|node| self.is_caught_up(host, *node)) {
                    return;
                }
                let joining = joining.map(|node| change(ConfChangeType::AddNode, *node));
                proposal.changes =
                    joining.chain(leaving.map(|node| change(ConfChangeType::RemoveNode, *node))).collect();
                proposal.transition = ConfChangeTransition::Explicit;
            }
            Step::Transfer(heir)
                if heir != host.id() && descriptor.voters.contains(&heir) && self.is_caught_up(host, heir) =>
            {
                return self.pause_for(host, heir);
            }
            _ => return,
        }
        let _ = self.node.propose_conf_change(Vec::new(), proposal);
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.leading.as_ref().is_some_and(|leading| leading.transfer_deadline.is_some())
    }

    pub(super) fn owes_snapshot(&self, node: NodeId) -> bool {
        let (raft, first) = (&self.node.raft, self.node.raft.raft_log.first_index());
        self.leading.is_some() && raft.prs().get(node).is_some_and(|progress| progress.matched + 1 < first)
    }

    fn is_caught_up(&self, host: &Host, node: NodeId) -> bool {
        let committed = self.node.raft.raft_log.committed;
        let is_close = self.node.raft.prs().get(node).is_some_and(|progress| {
            // After a snapshot, raft-rs goes on probing a replica until the next entry, which an idle group never has.
            let allowance = if progress.state == ProgressState::Replicate { CAUGHT_UP_ENTRIES } else { 0 };
            progress.matched + allowance >= committed
        });
        is_close && host.is_live(node)
    }

    /// Raft drops what is proposed during a transfer, and a commit in the inbox may have passed its locks on already.
    /// So the transfer itself takes its turn behind them.
    fn pause_for(&mut self, host: &Host, heir: NodeId) {
        let (Some(leading), Some(replica)) = (&mut self.leading, &self.replica) else { return };
        let mut shared = replica.shared.lock();
        let Some(tenure) = shared.tenure.as_mut().filter(|tenure| !tenure.is_paused) else { return };
        tenure.is_paused = true;
        leading.transfer_deadline = Some(host.env.now() + LEASE / 2);
        host.notify(Event::HandOver { split: self.id, heir });
    }

    pub(super) fn hand_over(&mut self, host: &Host, heir: NodeId, outbox: &mut Outbox) {
        let Some(replica) = self.replica.as_ref().filter(|_| self.is_handing_over()) else { return };
        let mut shared = replica.shared.lock();
        if let Some(read_mark) = shared.tenure.as_mut().and_then(|tenure| tenure.final_read_mark(host)) {
            // If the heir is slow, another may be elected.
            let locks = shared.locks.held();
            for &voter in shared.state.descriptor.voters.iter().filter(|voter| **voter != host.id()) {
                outbox.push(voter, self.id, self.term(), GroupBody::Handover { read_mark, locks: locks.clone() });
            }
        }
        drop(shared);
        // Once a transfer has begun, the pledges no longer keep another time master out.
        let last_told = (self.id == FIRST_SPLIT).then(|| host.clock.lock().resign(host.env.now())).flatten();
        if let Some(time) = last_told {
            let mark = ClusterChange::LowerHighWater(time + at_most(at_most(SAMPLE_LIFETIME)));
            self.propose(host, Command::Cluster(mark), None);
        }
        self.node.transfer_leader(heir);
    }

    /// Lets go of the entries in memory that no live replica needs, or that exceed this group's `share`.
    pub(super) fn trim_tail(&mut self, host: &Host, share: usize) {
        const NEEDED_BYTES_MAX: usize = 512 << 20;
        let members = || self.node.raft.prs().iter().filter(|(node, _)| **node != host.id());
        let matched = |only_live: bool| {
            let counted = members().filter(|(node, _)| !only_live || host.is_live(**node));
            counted.map(|(_, progress)| progress.matched).min().unwrap_or(u64::MAX)
        };
        let (by_all, by_live) = if self.leading.is_some() { (matched(false), matched(true)) } else { (0, u64::MAX) };
        let tail = self.node.mut_store();
        tail.trim(by_all, 0);
        tail.trim(by_live, share);
        tail.trim(u64::MAX, NEEDED_BYTES_MAX);
    }
}
