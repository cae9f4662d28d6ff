//! Applies splits and merges. Neither moves a row: groups come and go over the same store.
//!
//! # Merging
//! 1. The right split is *frozen* for one generation of the left, which has the same replicas. It serves nothing more.
//! 2. Every replica confirms that it has saved both at those generations.
//! 3. The left *absorbs* the right if it is still at that generation, each replica from its own copy.
//!
//! A merge is called off by moving the left past that generation, and only then is the right thawed. A replica that
//! joins later has no copy of the right, so the log up to the last merge is dropped whenever the members change.

use weft_kv::{SplitId, Timestamp};
use weft_store::log::GroupLog;
use weft_store::{Edit, StoreError, StoreResult};

use super::Driver;
use super::group::Group;
use super::raft_log::from_raft_hard_state;
use crate::Host;
use crate::leader::{Replica, Shared};
use crate::protocol::{Answer, Frozen, Reshape};
use crate::state::{Position, SplitState};

/// The pause began when the entry was proposed.
fn resume(shared: &mut Shared) {
    shared.tenure.iter_mut().for_each(|tenure| tenure.is_paused = false);
}

/// Changes what the directory says of a split, other than its span.
pub(super) fn revise(host: &Host, shared: &mut Shared, change: impl FnOnce(&mut SplitState)) {
    change(&mut shared.state);
    shared.state.descriptor.generation += 1;
    host.learn(&shared.state.descriptor, shared.leader);
}

impl Driver {
    pub(super) fn reshape(
        &mut self,
        group: &mut Group,
        replica: &Replica,
        index: u64,
        change: Reshape,
        read_mark: Timestamp,
    ) -> StoreResult<Answer> {
        let host = &*self.host;
        let mut shared = replica.shared.lock();
        let own = &shared.state.descriptor;
        match change {
            Reshape::Divide { key, right, is_pinned } => {
                drop(shared);
                return Ok(self.divide(group, replica, &key, right, is_pinned));
            }
            Reshape::Absorb { generation, right } => {
                drop(shared);
                // The followers' copies of the right split would otherwise linger until the next entry.
                group.node.ping();
                return self.absorb(replica, generation, right, index);
            }
            Reshape::Freeze { generation, frozen } => {
                return Ok(self.freeze(group, &mut shared, generation, frozen, read_mark));
            }
            Reshape::Unpin(span) if own.is_pinned && span.contains(&own.span.start) => {
                revise(host, &mut shared, |state| state.descriptor.is_pinned = false);
            }
            Reshape::Release { right, .. } if shared.state.right_neighbour != Some(right) => {
                return Ok(Answer::Invalid);
            }
            Reshape::Release { generation, .. } if own.generation == generation => revise(host, &mut shared, |_| {}),
            Reshape::Thaw { generation } if own.generation == generation && shared.state.frozen.is_some() => {
                revise(host, &mut shared, |state| state.frozen = None);
            }
            Reshape::Unpin(_) | Reshape::Release { .. } | Reshape::Thaw { .. } => {}
        }
        Ok(Answer::Done)
    }

    fn divide(
        &mut self,
        group: &mut Group,
        replica: &Replica,
        key: &[u8],
        right_id: SplitId,
        is_pinned: bool,
    ) -> Answer {
        let host = self.host.clone();
        let mut shared = replica.shared.lock();
        resume(&mut shared);
        let read_mark = shared.tenure.as_mut().and_then(|tenure| tenure.final_read_mark(&host));
        let span = &shared.state.descriptor.span;
        if span.start[..] == *key && is_pinned {
            revise(&host, &mut shared, |state| state.descriptor.is_pinned = true);
            return Answer::Done;
        }
        if !span.contains(key) || span.start[..] == *key {
            return Answer::Done;
        }
        // A repeated request must not bring back the id of a split that it made, and that has been merged away since.
        if right_id <= shared.state.highest_absorbed {
            return Answer::Invalid;
        }
        let right = Replica::new(shared.state.divide(key, right_id, is_pinned));
        {
            let mut right = right.shared.lock();
            right.locks.adopt(shared.locks.held());
            right.closed = shared.inherited_closed();
            host.learn(&shared.state.descriptor, shared.leader);
            host.learn(&right.state.descriptor, shared.leader);
        }
        replica.note_new_span(&host, &mut shared);
        drop(shared);

        // A replica that was removed has dropped entries that it acknowledged, so it may come back only by a snapshot.
        if self.buried.contains(&right_id) || self.groups.get(&right_id).is_some_and(|group| group.was_removed) {
            self.saving
                .edits
                .push(Edit::Clear { storage: None, span: right.shared.lock().state.descriptor.span.clone() });
            return Answer::Done;
        }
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

    fn freeze(&self, group: &mut Group, shared: &mut Shared, own: u64, frozen: Frozen, mark: Timestamp) -> Answer {
        resume(shared);
        if shared.state.descriptor.generation != own || !shared.state.is_at_rest() {
            return Answer::Invalid;
        }
        // Whoever leads the keys next commits above all that was read here.
        revise(&self.host, shared, |state| {
            (state.frozen, state.last_commit) = (Some(frozen), mark.max(state.last_commit))
        });
        shared.wake_all();
        group.node.ping();
        Answer::Done
    }

    fn absorb(&mut self, replica: &Replica, own: u64, right_id: SplitId, index: u64) -> StoreResult<Answer> {
        let mut shared = replica.shared.lock();
        resume(&mut shared);
        let state = &shared.state;
        if (state.descriptor.generation, state.right_neighbour) != (own, Some(right_id)) || !state.is_at_rest() {
            return Ok(Answer::Invalid);
        }
        let frozen = Some(Frozen { into: replica.id, generation: own });
        let right = self.groups.get(&right_id).and_then(|group| group.replica.clone());
        let Some(right) = right.filter(|right| right.shared.lock().state.frozen == frozen) else {
            return Err(StoreError::Damaged(format!("split {right_id} is missing for its merge into {}", replica.id)));
        };
        {
            let right = right.shared.lock();
            shared.state.absorb(&right.state, index);
            if shared.tenure.is_some() {
                shared.locks.adopt(right.locks.held());
            }
        }
        shared.closed = Default::default();
        replica.note_new_span(&self.host, &mut shared);
        self.host.learn(&shared.state.descriptor, shared.leader);
        drop(shared);
        self.forget_replica(right_id);
        Ok(Answer::Done)
    }
}
