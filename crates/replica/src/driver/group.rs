//! One Raft group on this node, and what its roles share.

use std::collections::VecDeque;
use std::sync::Arc;

use raft::eraftpb::{Entry, Message, MessageType};
use raft::{Config, RawNode, StateRole};
use tokio::sync::oneshot;
use weft_kv::{NodeId, SplitId, Timestamp};
use weft_store::log::GroupLog;

use super::Outbox;
use super::follow::Following;
use super::lead::Leading;
use super::raft_log::Tail;
use crate::command::Command;
use crate::counters::count;
use crate::leader::Replica;
use crate::protocol::{Answer, GroupBody, GroupMessage};
use crate::timing::{LEASE, TICK};
use crate::{Descriptor, Host};

pub(super) struct Group {
    pub id: SplitId,
    pub node: RawNode<Tail>,
    /// `None` until a snapshot or a split gives the group its state. Till then it can only vote.
    pub replica: Option<Arc<Replica>>,
    /// It once had entries that it has dropped, so it must not vote as if it had never had any.
    pub was_removed: bool,
    /// A snapshot has been accepted and is not durable yet. The group does nothing meanwhile.
    pub is_installing: bool,
    /// Its state has changed since the last checkpoint began.
    pub is_unsaved: bool,
    pub following: Following,
    pub leading: Option<Leading>,
    /// A term whose leader has stopped serving, and its read mark.
    pub handover: Option<(u64, Timestamp)>,
    /// Who waits for each proposed entry, by index.
    pub replies: VecDeque<(u64, oneshot::Sender<Answer>)>,
    known_leader: NodeId,
}

impl Group {
    pub fn new(host: &Host, id: SplitId, replica: Option<Arc<Replica>>, log: GroupLog) -> Group {
        let tail = Tail::new(
            replica.as_ref().map(|replica| replica.shared.lock()).as_deref().map(|shared| &shared.state),
            log,
        );
        let election_tick = (LEASE / TICK) as usize;
        let config = Config {
            id: host.id(),
            applied: tail.applied.index,
            heartbeat_tick: 2,
            // Only a leader is ticked, for heartbeats and to check its quorum. Elections are timed by `follow`.
            election_tick,
            min_election_tick: election_tick,
            max_election_tick: election_tick + 1,
            pre_vote: true,
            check_quorum: true,
            skip_bcast_commit: true,
            max_size_per_msg: 1 << 20,
            max_inflight_msgs: 512,
            max_committed_size_per_ready: 16 << 20,
            ..Config::default()
        };
        let node = RawNode::new(&config, tail, &slog::Logger::root(slog::Discard, slog::o!()));
        Group {
            id,
            node: node.expect("the configuration is valid"),
            replica,
            was_removed: false,
            is_installing: false,
            is_unsaved: false,
            following: Following::new(host),
            leading: None,
            handover: None,
            replies: VecDeque::new(),
            known_leader: 0,
        }
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub fn descriptor(&self) -> Option<Descriptor> {
        self.replica.as_ref().map(|replica| replica.shared.lock().state.descriptor.clone())
    }

    pub fn leads_in(&self, term: u64) -> bool {
        self.node.raft.state == StateRole::Leader && self.term() == term
    }

    /// A reply that is dropped tells the request that its fate is unknown.
    pub fn propose(&mut self, host: &Host, command: Command, reply: Option<oneshot::Sender<Answer>>) {
        let kind = command.kind();
        let (data, context) = command.encode();
        // `RawNode::propose` would need its own copy of the bytes.
        let entries = vec![Entry { data, context, ..Entry::default() }].into();
        let proposal = Message { msg_type: MessageType::MsgPropose, from: host.id(), entries, ..Message::default() };
        if self.node.raft.step(proposal).is_ok() {
            count(host.counters.entries(kind), 1);
            self.replies.extend(reply.map(|reply| (self.node.raft.raft_log.last_index(), reply)));
        }
    }

    pub fn receive(&mut self, host: &Host, from: NodeId, message: GroupMessage, outbox: &mut Outbox) {
        let term = message.term;
        match message.body {
            GroupBody::Raft(message) => self.step(host, from, term, message, outbox),
            GroupBody::AskPledge => self.pledge(host, from, term, outbox),
            GroupBody::Pledge(epoch) => self.take_pledge(from, term, epoch),
            GroupBody::AskRelease if !self.leads_in(term) => outbox.push(from, self.id, term, GroupBody::Release),
            GroupBody::AskRelease | GroupBody::Closed { .. } => {}
            GroupBody::Release => self.release(host, from, term),
            GroupBody::Handover { read_mark, locks } => {
                if let Some(replica) = self.replica.as_ref().filter(|_| term == self.term()) {
                    self.handover = Some((term, read_mark));
                    replica.shared.lock().locks.adopt(locks);
                }
            }
        }
        self.note_role(host);
    }

    /// Says whether the group needs another tick without being woken.
    pub fn tick(&mut self, host: &Host, outbox: &mut Outbox) -> bool {
        let is_busy = match self.leading {
            _ if self.is_installing => true,
            Some(_) => self.tick_leader(host, outbox),
            None => self.tick_follower(host),
        };
        self.note_role(host);
        if !is_busy {
            self.node.raft.maybe_free_inflight_buffers();
            self.node.mut_store().shrink();
        }
        is_busy
    }

    /// Brings the shared state in line with Raft's. It runs before any message leaves, so that a leader has stopped
    /// serving by the time its vote for another is seen.
    pub fn note_role(&mut self, host: &Host) {
        let (leader, term) = (self.node.raft.leader_id, self.term());
        let has_stepped_down = self.leading.as_ref().is_some_and(|leading| !self.leads_in(leading.term));
        if leader == self.known_leader && !has_stepped_down {
            return;
        }
        self.known_leader = leader;
        let leader = Some(leader).filter(|leader| *leader != 0);
        if has_stepped_down {
            self.leading = None;
            self.replies.clear();
            self.following.postpone_campaign(host);
            if self.id == crate::FIRST_SPLIT {
                host.clock.lock().resign(host.env.now());
            }
        }
        if self.leading.is_none() && self.leads_in(term) {
            count(&host.counters.elections_won, 1);
            tracing::debug!(split = self.id, term, "leading");
            self.leading = Some(Leading::new(term));
        }
        let Some(replica) = &self.replica else { return };
        let mut shared = replica.shared.lock();
        shared.leader = leader;
        if has_stepped_down || leader.is_some_and(|leader| leader != host.id()) {
            shared.resign();
        }
        host.learn(&shared.state.descriptor, leader);
    }
}
