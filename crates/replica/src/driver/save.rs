//! Checkpoints, and the two things that wait for one: installing a snapshot and removing a replica.

use raft::eraftpb::{Message, MessageType};
use tokio::sync::oneshot;
use weft_kv::{NodeId, Span, SplitId};
use weft_store::log::GroupLog;
use weft_store::{Checkpoint, Edit, Staged, StoreResult, catch_damage};

use super::group::Group;
use super::raft_log::{conf_state, snapshot};
use super::{Driver, Event};
use crate::Nanos;
use crate::counters::count;
use crate::leader::Replica;
use crate::state::SplitState;
use crate::timing::SECOND;

/// A quiet node still checkpoints this often, which shortens its next start and lets old versions go.
const CHECKPOINT_INTERVAL: Nanos = 30 * SECOND;
/// A replica that the directory no longer lists goes once no leader has spoken to it for this long.
const REMOVAL_SILENCE: Nanos = 5 * SECOND;

/// A snapshot whose pages are all staged.
pub(crate) struct Arrival {
    pub from: NodeId,
    pub term: u64,
    pub state: SplitState,
    pub staged: Staged,
    /// Dropped if the snapshot is refused.
    pub reply: oneshot::Sender<()>,
}

struct Install {
    state: SplitState,
    /// Whether the running checkpoint is the one that holds it.
    is_being_saved: bool,
    reply: oneshot::Sender<()>,
}

#[derive(Default)]
pub(super) struct Saving {
    /// For the next checkpoint.
    pub edits: Vec<Edit>,
    /// How many of them are no reason to start one.
    pub unhurried_edits: usize,
    removed: Vec<SplitId>,
    installs: Vec<Install>,
    /// Who waits for the next checkpoint, and who for the running one.
    waiting: Vec<oneshot::Sender<()>>,
    served: Vec<oneshot::Sender<()>>,
    /// The index up to which the running checkpoint covers each group's log.
    covered: Vec<(SplitId, u64)>,
    /// A checkpoint, or the merge after it, is under way.
    pub is_running: bool,
    pub last_started: Nanos,
}

impl Driver {
    pub(super) fn checkpoint_if_due(&mut self) {
        let (host, saving) = (self.host.clone(), &self.saving);
        let is_due = saving.edits.len() > saving.unhurried_edits
            || !saving.waiting.is_empty()
            || host.store.buffered_bytes() >= host.options.buffer_bytes
            || host.env.now() >= saving.last_started + CHECKPOINT_INTERVAL
            || self.log.needed_bytes() >= 2 * host.options.buffer_bytes as u64
                && host.env.now() >= saving.last_started + SECOND;
        if saving.is_running || !is_due {
            return;
        }
        let checkpoint = self.begin_checkpoint();
        self.host.env.spawn_blocking(Box::new(move || {
            let merged = catch_damage(|| host.store.checkpoint(checkpoint)).and_then(|()| {
                host.notify(Event::Checkpointed);
                // The rows that are not damaged can still be served without merges.
                catch_damage(|| host.store.merge()).or_else(|error| match error.is_damage() {
                    true => {
                        host.health.note_damage(&error.to_string());
                        Ok(())
                    }
                    false => Err(error),
                })
            });
            host.notify(merged.map_or_else(Event::Failed, |()| Event::Merged));
        }));
    }

    fn begin_checkpoint(&mut self) -> Checkpoint {
        let saving = &mut self.saving;
        (saving.is_running, saving.last_started) = (true, self.host.env.now());
        let mut splits: Vec<_> = saving.removed.drain(..).map(|split| (split, SplitState::encode(None))).collect();
        saving.covered = splits.iter().map(|(split, _)| (*split, u64::MAX)).collect();
        for group in self.groups.values_mut().filter(|group| group.is_unsaved) {
            let Some(replica) = &group.replica else { continue };
            let state = &replica.shared.lock().state;
            splits.push((group.id, SplitState::encode(Some(state))));
            saving.covered.push((group.id, state.applied.index));
            group.is_unsaved = false;
        }
        for install in &mut saving.installs {
            splits.push((install.state.descriptor.id, SplitState::encode(Some(&install.state))));
            install.is_being_saved = true;
        }
        saving.unhurried_edits = 0;
        saving.served = std::mem::take(&mut saving.waiting);
        self.host.store.freeze();
        Checkpoint { edits: std::mem::take(&mut saving.edits), splits, horizon: self.host.horizon() }
    }

    pub(super) fn end_checkpoint(&mut self) -> StoreResult<()> {
        count(&self.host.counters.checkpoints, 1);
        for (split, index) in self.saving.covered.drain(..) {
            self.log.release(split, index);
            self.host.replica(split).inspect(|replica| replica.shared.lock().is_size_stale = true);
        }
        self.saving.served.drain(..).for_each(|waiter| _ = waiter.send(()));
        let installed: Vec<_> = self.saving.installs.extract_if(.., |install| install.is_being_saved).collect();
        installed.into_iter().for_each(|install| self.finish_install(install));
        self.log.remove_surplus()
    }

    pub(super) fn confirm(&mut self, splits: [(SplitId, u64); 2], reply: oneshot::Sender<()>) {
        let is_here = |(split, generation): &(SplitId, u64)| {
            let group = self.groups.get(split).filter(|group| !group.is_installing);
            group.and_then(|group| group.descriptor()).is_some_and(|own| own.generation == *generation)
        };
        self.saving.waiting.extend(splits.iter().all(is_here).then_some(reply));
    }

    pub(super) fn accept_snapshot(&mut self, arrival: Arrival) {
        let Arrival { from, term, state, staged, reply } = arrival;
        let (host, split, span) = (self.host.clone(), state.descriptor.id, state.descriptor.span.clone());
        let installing =
            |install: &Install| install.state.descriptor.id != split && install.state.descriptor.span.overlaps(&span);
        let absorbed = host.absorbed_by(&state.descriptor).filter(|absorbed| {
            !self.saving.installs.iter().any(installing)
                && absorbed.iter().all(|other| !self.groups[other].is_installing)
        });
        let is_free = absorbed.is_some();
        let group = self.group(split);
        if !is_free || group.is_installing || term < group.term() || group.node.snap().is_some() {
            return self.saving.edits.push(Edit::Discard(staged));
        }
        let mut message =
            Message { msg_type: MessageType::MsgSnapshot, from, to: host.id(), term, ..Message::default() };
        message.set_snapshot(snapshot(state.applied, conf_state(&state.descriptor)));
        group.hear_leader(&host, term);
        let _ = group.node.step(message);
        group.note_role(&host);
        group.is_installing = group.node.snap().is_some();
        if group.is_installing {
            let before = group.descriptor().map(|descriptor| descriptor.span);
            group.replica.iter().for_each(|replica| replica.shared.lock().closed = Default::default());
            let gone: Vec<_> = absorbed.into_iter().flatten().filter_map(|other| self.forget_replica(other)).collect();
            let cleared = before.into_iter().chain(gone).chain([span]).map(|span| Edit::Clear { storage: None, span });
            self.saving.edits.extend(cleared.chain([Edit::Attach(staged)]));
            self.saving.installs.push(Install { state, is_being_saved: false, reply });
        } else {
            // The log had caught up meanwhile.
            self.saving.edits.push(Edit::Discard(staged));
            let _ = reply.send(());
        }
        self.wake(split);
    }

    /// Raft has been waiting with the snapshot, and now goes on to acknowledge it.
    fn finish_install(&mut self, Install { state, reply, .. }: Install) {
        let (host, split, applied) = (self.host.clone(), state.descriptor.id, state.applied);
        count(&host.counters.snapshots_installed, 1);
        tracing::info!(split, index = applied.index, "installed a snapshot");
        self.log.reset(split);
        self.log.release(split, u64::MAX);
        host.learn(&state.descriptor, None);
        if let Some(cluster) = &state.cluster {
            host.update_directory(|directory| directory.merge(&cluster.directory));
        }
        let (replica, group) = (Replica::new(state), self.group(split));
        replica.shared.lock().leader = Some(group.node.raft.leader_id).filter(|leader| *leader != 0);
        host.replicas.write().insert(split, replica.clone());
        group.node.mut_store().restart_at(applied);
        (group.replica, group.is_installing, group.was_removed) = (Some(replica), false, false);
        group.hear_leader(&host, group.term());
        self.wake(split);
        let _ = reply.send(());
    }

    /// `generation` is that of a descriptor that does not list this node, or that has taken over the split's keys.
    pub(super) fn remove(&mut self, split: SplitId, generation: u64, is_merged: bool) {
        let Some(group) = self.groups.get(&split).filter(|group| !group.is_installing) else { return };
        let Some(replica) = &group.replica else { return };
        let (own, frozen) = {
            let state = &replica.shared.lock().state;
            (state.descriptor.generation, state.frozen)
        };
        let is_awaited = frozen.is_some_and(|frozen| {
            let left = self.groups.get(&frozen.into).and_then(|left| left.descriptor());
            left.is_some_and(|left| left.generation <= frozen.generation)
        });
        let is_silent = self.host.env.now() >= group.following.last_heard + REMOVAL_SILENCE;
        let is_unused = is_silent && group.leading.is_none() && !group.node.has_ready();
        if own <= generation && if is_merged { !is_awaited } else { is_unused } {
            tracing::debug!(split, "removing a replica that has moved or been merged away");
            let cleared = self.forget_replica(split).map(|span| Edit::Clear { storage: None, span });
            self.saving.edits.extend(cleared);
        }
    }

    pub(super) fn bury_removed(&mut self) {
        let (now, stirred) = (self.host.env.now(), &self.stirred);
        let unused = self.groups.extract_if(.., |split, group| {
            let is_quiet = !group.following.is_pledged() && now >= group.following.last_heard + REMOVAL_SILENCE;
            group.was_removed && is_quiet && !group.is_installing && !stirred.contains(split) && !group.node.has_ready()
        });
        self.buried.extend(unused.map(|(split, _)| split));
    }

    /// Leaves its rows, and gives their span.
    pub(super) fn forget_replica(&mut self, split: SplitId) -> Option<Span> {
        let replica = self.host.replicas.write().remove(&split)?;
        let log = GroupLog { hard_state: self.log.hard_state(split), ..GroupLog::default() };
        let mut empty = Group::new(&self.host, split, None, log);
        empty.was_removed = true;
        self.groups.insert(split, Box::new(empty));
        self.saving.removed.push(split);
        let mut shared = replica.shared.lock();
        shared.resign();
        shared.closed = Default::default();
        Some(shared.state.descriptor.span.clone())
    }
}
