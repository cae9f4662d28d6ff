//! A group that does not lead: its pledge, its votes, and when it stands for election.

use raft::eraftpb::MessageType;
use raft::{CAMPAIGN_TRANSFER, INVALID_ID, StateRole};
use weft_kv::NodeId;

use super::Outbox;
use super::group::Group;
use super::raft_log::to_raft_message;
use crate::protocol::{Epoch, GroupBody, RaftMessage};
use crate::timing::{LEASE, MILLISECOND, TICK, at_most};
use crate::{Host, Nanos};

/// An election gets between one and two times this long, and twice that each time it fails.
const ELECTION: Nanos = 150 * MILLISECOND;
const BACKOFFS_MAX: u32 = 3;
/// Pledges to a dead leader lapse at different moments, so the first few polls come in quick succession.
const QUICK_POLLS: u32 = 5;
/// Voters stand one after another, this far apart, so that they do not split the vote.
const TURN: Nanos = 2 * TICK;

pub(super) struct Following {
    pledge: Option<Pledge>,
    pub last_heard: Nanos,
    pub campaign_at: Nanos,
    failed_campaigns: u32,
}

#[derive(Clone, Copy)]
struct Pledge {
    leader: NodeId,
    term: u64,
    epoch: Epoch,
}

impl Following {
    pub fn new(host: &Host) -> Following {
        let mut following = Following { pledge: None, last_heard: host.env.now(), campaign_at: 0, failed_campaigns: 0 };
        following.postpone_campaign(host);
        following
    }

    pub fn is_pledged(&self) -> bool {
        self.pledge.is_some()
    }

    pub fn postpone_campaign(&mut self, host: &Host) {
        let period = ELECTION << self.failed_campaigns.saturating_sub(QUICK_POLLS).min(BACKOFFS_MAX);
        self.campaign_at = host.env.now() + period + host.env.random() % period;
    }
}

impl Group {
    pub(super) fn step(&mut self, host: &Host, from: NodeId, term: u64, message: RaftMessage, outbox: &mut Outbox) {
        let Some(mut message) = to_raft_message(from, host.id(), term, message) else { return };
        match message.msg_type {
            MessageType::MsgRequestVote | MessageType::MsgRequestPreVote => {
                // Either way, the leader that was pledged to has given up its term.
                let is_transfer = message.context == CAMPAIGN_TRANSFER;
                if self
                    .following
                    .pledge
                    .is_some_and(|pledge| pledge.term < term && (is_transfer || pledge.leader == from))
                {
                    self.end_pledge(host);
                }
                if let Some(pledge) = self.standing_pledge(host) {
                    return outbox.push(pledge.leader, self.id, pledge.term, GroupBody::AskRelease);
                }
                if !self.may_vote(host) {
                    return;
                }
                let raft = &self.node.raft;
                let gives_way = raft.state != StateRole::PreCandidate || from < host.id();
                if gives_way && raft.raft_log.is_up_to_date(message.index, message.log_term) {
                    self.following.campaign_at = self.following.campaign_at.max(host.env.now() + 2 * TURN);
                }
            }
            MessageType::MsgAppend | MessageType::MsgHeartbeat if term >= self.term() => self.hear_leader(host, term),
            MessageType::MsgTimeoutNow if !self.may_vote(host) => return,
            // A pledge that outlived the handover would keep this replica from ever standing again.
            MessageType::MsgTimeoutNow => {
                self.following.pledge.take_if(|pledge| (pledge.leader, pledge.term) == (from, term));
            }
            // Snapshots are streamed, and only a leader proposes.
            MessageType::MsgSnapshot | MessageType::MsgPropose => return,
            _ => {}
        }
        if self.replica.is_none() && message.msg_type == MessageType::MsgHeartbeat {
            message.commit = 0;
        }
        let before = (self.term(), self.node.raft.vote);
        // An error says only that the sender is not a member.
        let _ = self.node.step(message);
        if self.node.raft.leader_id == INVALID_ID && before != (self.term(), self.node.raft.vote) {
            self.following.postpone_campaign(host);
        }
    }

    pub(super) fn hear_leader(&mut self, host: &Host, term: u64) {
        let (following, now) = (&mut self.following, host.env.now());
        following.pledge.take_if(|pledge| pledge.term < term);
        (following.last_heard, following.failed_campaigns) = (now, 0);
        following.campaign_at = now + LEASE + host.env.random() % ELECTION;
    }

    pub(super) fn pledge(&mut self, host: &Host, leader: NodeId, term: u64, outbox: &mut Outbox) {
        let epoch = host.liveness.lock().given_epoch(leader, host.env.now());
        if let Some(epoch) = epoch.filter(|_| term == self.term() && self.node.raft.leader_id == leader) {
            self.following.pledge = Some(Pledge { leader, term, epoch });
            outbox.push(leader, self.id, term, GroupBody::Pledge(epoch));
        }
    }

    pub(super) fn release(&mut self, host: &Host, leader: NodeId, term: u64) {
        if self.following.pledge.is_some_and(|pledge| (pledge.leader, pledge.term) == (leader, term)) {
            self.end_pledge(host);
        }
    }

    pub(super) fn tick_follower(&mut self, host: &Host) -> bool {
        if self.standing_pledge(host).is_some() {
            return false;
        }
        if host.env.now() >= self.following.campaign_at {
            self.node.raft.leader_id = INVALID_ID;
            if !self.node.raft.promotable() {
                return false;
            }
            if self.may_vote(host) {
                self.campaign(host);
            }
        }
        true
    }

    pub(super) fn campaign(&mut self, host: &Host) {
        self.following.postpone_campaign(host);
        self.following.failed_campaigns += 1;
        if self.following.failed_campaigns < QUICK_POLLS {
            self.following.campaign_at = host.env.now() + TURN;
        }
        // raft-rs panics if the winner is no voter, or its log is not durable.
        let raft = &self.node.raft;
        if raft.promotable() && raft.raft_log.persisted == raft.raft_log.last_index() {
            let _ = self.node.campaign();
            self.note_role(host);
        }
    }

    /// A restarted node has forgotten its pledges, so it first lets them run out.
    pub(super) fn may_vote(&self, host: &Host) -> bool {
        let has_waited = host.info.boot == 1 || host.env.now() >= host.started + at_most(LEASE);
        !self.was_removed && (has_waited || self.is_only_voter())
    }

    pub(super) fn is_only_voter(&self) -> bool {
        self.node.raft.prs().conf().voters().is_singleton() && self.node.raft.promotable()
    }

    fn standing_pledge(&mut self, host: &Host) -> Option<Pledge> {
        let pledge = self.following.pledge?;
        let epoch = host.liveness.lock().given_epoch(pledge.leader, host.env.now());
        if epoch != Some(pledge.epoch) {
            self.end_pledge(host);
        }
        self.following.pledge
    }

    fn end_pledge(&mut self, host: &Host) {
        let leader = self.following.pledge.take().map(|pledge| pledge.leader);
        if leader == Some(self.node.raft.leader_id) {
            self.node.raft.leader_id = INVALID_ID;
        }
        let mut heirs = self.descriptor().map(|descriptor| descriptor.voters).unwrap_or_default();
        heirs.retain(|node| Some(*node) != leader);
        // The order differs from split to split, which spreads a dead node's leaderships.
        let turn = heirs
            .iter()
            .position(|node| *node == host.id())
            .map_or(0, |own| (own as u64 + self.id) % heirs.len() as u64);
        self.following.campaign_at = host.env.now() + turn * TURN;
    }
}
