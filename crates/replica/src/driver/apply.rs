//! Applies committed entries to the store and the split's state.

use std::sync::Arc;

use protobuf::Message as _;
use raft::eraftpb::{ConfChangeV2, Entry, EntryType};
use weft_kv::{Timestamp, WriteBatch};
use weft_store::{Edit, StoreError, StoreResult};

use super::Driver;
use super::group::Group;
use super::reshape::revise;
use crate::command::Command;
use crate::leader::Replica;
use crate::protocol::{Answer, CommitId, Intent, Outcome, Standing, TxnId};
use crate::state::Position;
use crate::{ClusterChange, Host};

impl Driver {
    /// `group` is out of the driver's map meanwhile.
    pub(super) fn apply(&mut self, group: &mut Group, entries: Vec<Entry>) -> StoreResult<()> {
        let (Some(replica), Some(last)) = (group.replica.clone(), entries.last()) else { return Ok(()) };
        let applied = Position { index: last.index, term: last.term };
        let mut has_new_members = false;
        for entry in entries {
            let answer = if entry.entry_type == EntryType::EntryConfChangeV2 {
                has_new_members = true;
                self.change_members(group, &replica, &entry)?
            } else if entry.data.is_empty() {
                if group.leads_in(entry.term) && replica.shared.lock().tenure.is_none() {
                    group.begin_tenure(&self.host, &mut self.outbox);
                }
                Answer::Done
            } else {
                self.execute(group, &replica, entry.index, Command::decode(&entry.data, entry.context)?)?
            };
            if let Some((_, reply)) = group.replies.pop_front_if(|(index, _)| *index == entry.index) {
                let _ = reply.send(answer);
            }
        }
        let (mut shared, tail) = (replica.shared.lock(), group.node.mut_store());
        (shared.state.applied, tail.applied) = (applied, applied);
        shared.advance_closed();
        if has_new_members {
            tail.trim(shared.state.merged_at, 0);
        }
        drop(shared);
        // A voter on its way out can be elected during the joint change, and raft-rs would have it lead on, and panic.
        if group.leads_in(group.term()) && !group.node.raft.promotable() {
            group.step_down(&self.host, &mut self.outbox);
            group.note_role(&self.host);
        }
        group.is_unsaved = true;
        Ok(())
    }

    fn execute(&mut self, group: &mut Group, replica: &Replica, index: u64, command: Command) -> StoreResult<Answer> {
        let host = &*self.host;
        Ok(match command {
            Command::Commit { id, txn, timestamp, writes, stamps, settled } => {
                let mut shared = replica.shared.lock();
                shared.state.forget(id.gateway, settled);
                if let Some(standing) = shared.state.standing(id) {
                    shared.withdraw(id);
                    return Ok(Answer::Standing(standing));
                }
                drop(shared);
                commit(host, replica, (id, txn), timestamp, &writes.stamped(&stamps, timestamp), None);
                Answer::Standing(Standing::Decided(Outcome::Committed(timestamp)))
            }
            Command::Prepare(intent, settled) => {
                let mut shared = replica.shared.lock();
                shared.withdraw(intent.id);
                let state = &mut shared.state;
                state.forget(intent.id.gateway, settled);
                if state.standing(intent.id).is_none() && state.is_evicted(intent.txn) {
                    state.record(intent.id, Outcome::Aborted);
                }
                Answer::Standing(state.standing(intent.id).unwrap_or_else(|| {
                    state.prepared.insert(intent.id, intent.clone());
                    Standing::Prepared(intent.timestamp)
                }))
            }
            Command::Refuse(id) => {
                let mut shared = replica.shared.lock();
                shared.refusing.retain(|refused| *refused != id);
                let state = &mut shared.state;
                Answer::Standing(state.standing(id).unwrap_or_else(|| {
                    state.record(id, Outcome::Aborted);
                    Standing::Decided(Outcome::Aborted)
                }))
            }
            Command::Decide(id, outcome) => decide(host, replica, id, outcome),
            Command::Stage(flush) => self.stage(replica, &flush),
            Command::Resolve { id, shadow, end } => self.resolve(replica, id, shadow, &end)?,
            Command::Unstage { txn, has_ended } => {
                self.unstage(&mut replica.shared.lock().state, txn, has_ended);
                Answer::Done
            }
            Command::Destroy(storage) => {
                let span = replica.shared.lock().state.descriptor.span.clone();
                self.saving.edits.push(Edit::Clear { storage: Some(storage), span });
                Answer::Done
            }
            Command::Reshape(change, read_mark) => self.reshape(group, replica, index, change, read_mark)?,
            Command::Cluster(change) => {
                let mut shared = replica.shared.lock();
                let Some(cluster) = &mut shared.state.cluster else { return Ok(Answer::Done) };
                let is_listed = matches!(
                    change,
                    ClusterChange::Admit { .. } | ClusterChange::Publish { .. } | ClusterChange::Policy(_)
                );
                let answer = cluster.apply(change);
                if is_listed {
                    host.update_directory(|directory| directory.merge(&cluster.directory));
                }
                answer
            }
        })
    }

    fn change_members(&mut self, group: &mut Group, replica: &Replica, entry: &Entry) -> StoreResult<Answer> {
        let damaged =
            |error: &dyn std::error::Error| StoreError::Damaged(format!("a membership change fails: {error}"));
        let change = ConfChangeV2::parse_from_bytes(&entry.data).map_err(|error| damaged(&error))?;
        let members = group.node.apply_conf_change(&change).map_err(|error| damaged(&error))?;
        let shared = &mut *replica.shared.lock();
        revise(&self.host, shared, |state| {
            let descriptor = &mut state.descriptor;
            [descriptor.voters, descriptor.outgoing, descriptor.learners] =
                [members.voters, members.voters_outgoing, members.learners].map(|mut nodes| {
                    nodes.sort_unstable();
                    nodes
                });
        });
        if let Some(tenure) = &mut shared.tenure {
            tenure.lease_end = 0;
        }
        Ok(Answer::Done)
    }
}

fn decide(host: &Host, replica: &Replica, id: CommitId, outcome: Outcome) -> Answer {
    let mut shared = replica.shared.lock();
    if shared.state.unresolved(id).is_some() {
        return Answer::Unfinished;
    }
    match (shared.state.prepared.get(&id).cloned(), outcome) {
        (Some(intent), Outcome::Committed(timestamp)) => {
            drop(shared);
            let rest = (!intent.shadows().is_empty()).then(|| Intent {
                timestamp,
                writes: WriteBatch::default(),
                reads: [].into(),
                ..Intent::clone(&intent)
            });
            let answer = if rest.is_some() { Answer::Unfinished } else { Answer::Done };
            commit(host, replica, (id, intent.txn), timestamp, &intent.writes.stamped(&intent.stamps, timestamp), rest);
            return answer;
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

/// The rows go in while the commit still holds readers back, so they appear all at once. `rest` goes on holding them
/// back from the staged writes.
fn commit(
    host: &Host,
    replica: &Replica,
    (id, txn): (CommitId, TxnId),
    timestamp: Timestamp,
    writes: &WriteBatch,
    rest: Option<Intent>,
) {
    host.store.apply(writes, timestamp);
    let mut shared = replica.shared.lock();
    shared.state.record(id, Outcome::Committed(timestamp));
    shared.state.prepared.extend(rest.map(|rest| (id, Arc::new(rest))));
    shared.withdraw(id);
    shared.locks.release(txn);
}
