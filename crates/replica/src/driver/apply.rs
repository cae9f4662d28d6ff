//! Applies committed entries to the store and the split's state.

use protobuf::Message as _;
use raft::INVALID_ID;
use raft::eraftpb::{ConfChangeV2, Entry, EntryType, Message, MessageType};
use weft_kv::{SplitId, Timestamp, WriteBatch};
use weft_store::log::GroupLog;
use weft_store::{Edit, StoreError, StoreResult};

use super::Driver;
use super::group::Group;
use super::raft_log::from_raft_hard_state;
use crate::command::Command;
use crate::leader::Replica;
use crate::protocol::{Answer, CommitId, Outcome, Standing, TxnId};
use crate::state::Position;
use crate::{ClusterChange, Host};

impl Driver {
    /// `group` is out of the driver's map meanwhile.
    pub(super) fn apply(&mut self, group: &mut Group, entries: Vec<Entry>) -> StoreResult<()> {
        let (Some(replica), Some(last)) = (group.replica.clone(), entries.last()) else { return Ok(()) };
        let applied = Position { index: last.index, term: last.term };
        for entry in entries {
            let answer = if entry.entry_type == EntryType::EntryConfChangeV2 {
                self.change_members(group, &replica, &entry)?
            } else if entry.data.is_empty() {
                if group.leads_in(entry.term) && replica.shared.lock().tenure.is_none() {
                    group.begin_tenure(&self.host, &mut self.outbox);
                }
                Answer::Done
            } else {
                self.execute(group, &replica, Command::decode(&entry.data, entry.context)?)
            };
            if let Some((_, reply)) = group.replies.pop_front_if(|(index, _)| *index == entry.index) {
                let _ = reply.send(answer);
            }
        }
        replica.shared.lock().state.applied = applied;
        group.node.mut_store().applied = applied;
        group.is_unsaved = true;
        Ok(())
    }

    fn execute(&mut self, group: &mut Group, replica: &Replica, command: Command) -> Answer {
        let host = &*self.host;
        match command {
            Command::Commit { id, txn, timestamp, writes, settled } => {
                let mut shared = replica.shared.lock();
                shared.state.forget(id.gateway, settled);
                if let Some(standing) = shared.state.standing(id) {
                    shared.withdraw(id);
                    return Answer::Standing(standing);
                }
                drop(shared);
                commit(host, replica, id, txn, timestamp, &writes)
            }
            Command::Prepare(intent, settled) => {
                let mut shared = replica.shared.lock();
                shared.state.forget(intent.id.gateway, settled);
                shared.withdraw(intent.id);
                Answer::Standing(shared.state.standing(intent.id).unwrap_or_else(|| {
                    shared.state.prepared.insert(intent.id, intent.clone());
                    Standing::Prepared(intent.timestamp)
                }))
            }
            Command::Refuse(id) => {
                let state = &mut replica.shared.lock().state;
                Answer::Standing(state.standing(id).unwrap_or_else(|| {
                    state.record(id, Outcome::Aborted);
                    Standing::Decided(Outcome::Aborted)
                }))
            }
            Command::Decide(id, outcome) => {
                let mut shared = replica.shared.lock();
                match (shared.state.prepared.get(&id).cloned(), outcome) {
                    (Some(intent), Outcome::Committed(timestamp)) => {
                        drop(shared);
                        commit(host, replica, id, intent.txn, timestamp, &intent.writes);
                    }
                    // The locks stay, for the transaction's next attempt.
                    (Some(_), Outcome::Aborted) => {
                        shared.state.record(id, outcome);
                        shared.withdraw(id);
                    }
                    (None, _) => {}
                }
                Answer::Done
            }
            Command::Destroy(storage) => {
                let span = replica.shared.lock().state.descriptor.span.clone();
                self.saving.edits.push(Edit::Clear { storage: Some(storage), span });
                Answer::Done
            }
            Command::Divide { key, right } => self.divide(group, replica, &key, right),
            Command::Cluster(change) => {
                let mut shared = replica.shared.lock();
                let Some(cluster) = &mut shared.state.cluster else { return Answer::Done };
                let is_listed = matches!(change, ClusterChange::Admit { .. } | ClusterChange::Publish { .. });
                let answer = cluster.apply(change);
                if is_listed {
                    host.update_directory(|directory| directory.merge(&cluster.directory));
                }
                answer
            }
        }
    }

    fn change_members(&mut self, group: &mut Group, replica: &Replica, entry: &Entry) -> StoreResult<Answer> {
        let damaged =
            |error: &dyn std::error::Error| StoreError::Damaged(format!("a membership change fails: {error}"));
        let change = ConfChangeV2::parse_from_bytes(&entry.data).map_err(|error| damaged(&error))?;
        let members = group.node.apply_conf_change(&change).map_err(|error| damaged(&error))?;
        let shared = &mut *replica.shared.lock();
        let descriptor = &mut shared.state.descriptor;
        descriptor.generation += 1;
        [descriptor.voters, descriptor.outgoing, descriptor.learners] =
            [members.voters, members.voters_outgoing, members.learners].map(|mut nodes| {
                nodes.sort_unstable();
                nodes
            });
        if let Some(tenure) = &mut shared.tenure {
            tenure.lease_end = 0;
        }
        self.host.learn(descriptor, shared.leader);
        Ok(Answer::Done)
    }

    /// No row moves: the right half is a new group over the same store.
    fn divide(&mut self, group: &mut Group, replica: &Replica, key: &[u8], right_id: SplitId) -> Answer {
        let host = self.host.clone();
        let mut shared = replica.shared.lock();
        let read_mark = shared.tenure.as_mut().and_then(|tenure| {
            tenure.is_paused = false;
            tenure.final_read_mark(&host)
        });
        let span = &shared.state.descriptor.span;
        if !span.contains(key) || span.start[..] == *key {
            return Answer::Done;
        }
        let right = Replica::new(shared.state.divide(key, right_id));
        right.shared.lock().locks.adopt(shared.locks.held());
        shared.wake_all();
        host.learn(&shared.state.descriptor, shared.leader);
        host.learn(&right.shared.lock().state.descriptor, shared.leader);
        drop(shared);

        // The group may already have voted here, or, before a restart, have had entries.
        let mut log = self
            .recovered
            .remove(&right_id)
            .unwrap_or_else(|| GroupLog { hard_state: self.log.hard_state(right_id), ..GroupLog::default() });
        let mut voter = self.groups.remove(&right_id);
        if let Some(voter) = &voter {
            log.hard_state = from_raft_hard_state(&voter.node.raft.hard_state());
            self.log.set_hard_state(right_id, log.hard_state);
            self.must_sync = true;
        }
        let mut new = Box::new(Group::new(&host, right_id, Some(right.clone()), log));
        new.is_unsaved = true;
        if let Some(voter) = &mut voter {
            std::mem::swap(&mut new.following, &mut voter.following);
            new.node.raft.msgs.append(&mut voter.node.raft.msgs);
            // A leader that found this replica empty would otherwise send a snapshot of rows that are already here.
            let (to, term, index) = (voter.node.raft.leader_id, voter.term(), Position::ORIGIN.index);
            let arrived = Message { msg_type: MessageType::MsgAppendResponse, to, term, index, ..Message::default() };
            new.node.raft.msgs.extend((to != INVALID_ID).then_some(arrived));
        }
        if group.leading.is_some() {
            // The followers learn of the split from this heartbeat, before the new group asks for their votes.
            group.node.ping();
            new.handover = read_mark.map(|mark| (Position::ORIGIN.term, mark));
            if new.term() == Position::ORIGIN.term {
                new.campaign(&host);
            }
        }
        host.replicas.write().insert(right_id, right);
        self.groups.insert(right_id, new);
        self.wake(right_id);
        Answer::Done
    }
}

/// The rows go in while the commit still holds readers back, so they appear all at once.
fn commit(
    host: &Host,
    replica: &Replica,
    id: CommitId,
    txn: TxnId,
    timestamp: Timestamp,
    writes: &WriteBatch,
) -> Answer {
    host.store.apply(writes, timestamp);
    let mut shared = replica.shared.lock();
    shared.state.record(id, Outcome::Committed(timestamp));
    shared.withdraw(id);
    shared.locks.release(txn);
    Answer::Standing(Standing::Decided(Outcome::Committed(timestamp)))
}
