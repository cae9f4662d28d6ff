//! Steps all of a node's Raft groups together, so that one log sync and one packet per peer serve them all.

mod apply;
mod describe;
mod follow;
mod group;
mod lead;
mod raft_log;
mod reshape;
mod save;
mod stage;
mod time_master;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use raft::SnapshotStatus;
use raft::eraftpb::{Message, MessageType};
use tokio::sync::oneshot;
use weft_kv::{NodeId, SplitId, Timestamp};
use weft_store::log::{GroupLog, Log};
use weft_store::{Edit, Export, Staged, Store, StoreError, StoreResult};

use crate::command::Command;
use crate::counters::count;
use crate::leader::Replica;
use crate::liveness::Epochs;
use crate::protocol::{Answer, GroupBody, GroupMessage, Step};
use crate::state::SplitState;
use crate::timing::{CLOSE_INTERVAL, TICK};
use crate::{Directory, Env, FIRST_SPLIT, Host, HostOptions, Nanos, NodeInfo};
use group::Group;
use raft_log::{from_raft_entry, from_raft_hard_state, from_raft_message};
pub(crate) use save::Arrival;
use save::Saving;

pub(crate) enum Event {
    Messages(NodeId, Vec<GroupMessage>),
    Propose {
        split: SplitId,
        term: u64,
        command: Command,
        reply: oneshot::Sender<Answer>,
    },
    Place(SplitId, Step),
    HandOver {
        split: SplitId,
        heir: NodeId,
    },
    /// Asks a leader for its term, state and rows, to send as a snapshot if one is still needed.
    Export {
        split: SplitId,
        to: NodeId,
        reply: oneshot::Sender<(u64, Bytes, Export)>,
    },
    SnapshotSent {
        split: SplitId,
        to: NodeId,
        outcome: Sent,
    },
    SnapshotArrived(Box<Arrival>),
    Discard(Staged),
    Remove {
        split: SplitId,
        generation: u64,
        is_merged: bool,
    },
    /// The reply is dropped unless both splits are here at these generations, and sent once that is saved.
    Confirm {
        splits: [(SplitId, u64); 2],
        reply: oneshot::Sender<()>,
    },
    Checkpointed,
    Merged,
    Failed(StoreError),
}

pub(crate) enum Sent {
    Installed,
    /// The replica has applied the log up to here.
    Needless(u64),
    Failed,
}

#[derive(Default)]
struct Outbox(BTreeMap<NodeId, Vec<GroupMessage>>);

impl Outbox {
    fn push(&mut self, to: NodeId, split: SplitId, term: u64, body: GroupBody) {
        self.0.entry(to).or_default().push(GroupMessage { split, term, body });
    }
}

/// What a group may do once the log is synced.
struct Unsynced {
    split: SplitId,
    ready: u64,
    messages: Vec<Message>,
}

pub struct Driver {
    host: Arc<Host>,
    log: Log,
    groups: BTreeMap<SplitId, Box<Group>>,
    /// Removed replicas that have no group at present. An id is all that has to be remembered of them.
    buried: BTreeSet<SplitId>,
    /// Groups that may have something to write, send or apply.
    stirred: BTreeSet<SplitId>,
    /// Groups that need ticks. The others cost nothing until a message, a request or a change of support wakes them.
    awake: BTreeSet<SplitId>,
    outbox: Outbox,
    must_sync: bool,
    saving: Saving,
    next_tick: Nanos,
    next_closing: Nanos,
    epochs: Epochs,
    /// With the term that proposed it.
    proposed_high_water: Option<(u64, Timestamp)>,
    /// During start-up, the logs of splits that replaying their parent will create.
    recovered: BTreeMap<SplitId, GroupLog>,
    events: Vec<Event>,
}

impl Driver {
    /// Recovers a node from its store and log. Node 1 founds the cluster if it has no state yet.
    pub fn open(
        env: Arc<dyn Env>,
        info: NodeInfo,
        known: Directory,
        options: HostOptions,
        (store, states): (Store, BTreeMap<SplitId, Bytes>),
        (log, recovered): (Log, BTreeMap<SplitId, GroupLog>),
    ) -> StoreResult<Driver> {
        let host = Arc::new(Host::new(env, info, options, store, known));
        host.update_directory(|directory| directory.learn_node(&host.info));
        let mut driver = Driver {
            next_tick: host.env.now(),
            next_closing: 0,
            host,
            log,
            recovered,
            groups: BTreeMap::new(),
            buried: BTreeSet::new(),
            stirred: BTreeSet::new(),
            awake: BTreeSet::new(),
            outbox: Outbox::default(),
            must_sync: false,
            saving: Saving::default(),
            epochs: Epochs::default(),
            proposed_high_water: None,
            events: Vec::new(),
        };
        driver.saving.last_started = driver.host.env.now();
        if states.is_empty() && driver.host.id() == 1 {
            driver.restore(FIRST_SPLIT, Some(SplitState::founding(&driver.host.info)));
        }
        for (split, state) in states {
            let state = SplitState::decode(&state)?;
            let first = driver.recovered.get(&split).and_then(|log| log.entries.front());
            if state.as_ref().zip(first).is_some_and(|(state, first)| first.index > state.applied.index + 1) {
                return Err(StoreError::Damaged(format!("the row file is older than the log of split {split}")));
            }
            driver.restore(split, state);
        }
        // All that is known to be committed is applied before any message, so that every split's group exists.
        while !driver.stirred.is_empty() {
            driver.advance()?;
        }
        std::mem::take(&mut driver.recovered).into_keys().for_each(|split| driver.log.release(split, u64::MAX));
        let host = driver.host.clone();
        for group in driver.groups.values_mut().filter(|group| group.is_only_voter()) {
            group.campaign(&host);
            driver.stirred.insert(group.id);
        }
        Ok(driver)
    }

    pub fn host(&self) -> &Arc<Host> {
        &self.host
    }

    /// Does one batch of work, and gives the time by which to call again. After an error the node must stop.
    pub fn step(&mut self) -> StoreResult<Nanos> {
        let mut events = std::mem::take(&mut self.events);
        std::mem::swap(&mut events, &mut self.host.inbox.lock());
        events.drain(..).try_for_each(|event| self.handle(event))?;
        self.events = events;
        if self.host.env.now() >= self.next_tick {
            self.tick();
        }
        self.advance()?;
        if self.host.try_time().is_none() {
            self.keep_time();
        }
        self.checkpoint_if_due();
        Ok(if self.stirred.is_empty() { self.next_tick } else { 0 })
    }

    fn restore(&mut self, split: SplitId, state: Option<SplitState>) {
        let replica = state.map(Replica::new);
        if let Some(replica) = &replica {
            let state = &replica.shared.lock().state;
            self.host.learn(&state.descriptor, None);
            state
                .cluster
                .iter()
                .for_each(|cluster| self.host.update_directory(|known| known.merge(&cluster.directory)));
            self.host.replicas.write().insert(split, replica.clone());
        }
        let mut group = Group::new(&self.host, split, replica, self.recovered.remove(&split).unwrap_or_default());
        group.was_removed = group.replica.is_none();
        self.log.release(split, if group.was_removed { u64::MAX } else { group.node.store().applied.index });
        self.groups.insert(split, Box::new(group));
        self.wake(split);
    }

    /// Makes an empty group for a split that this node has not heard of.
    fn group(&mut self, split: SplitId) -> &mut Group {
        self.groups.entry(split).or_insert_with(|| {
            let log = GroupLog { hard_state: self.log.hard_state(split), ..GroupLog::default() };
            let mut group = Box::new(Group::new(&self.host, split, None, log));
            group.was_removed = self.buried.remove(&split);
            group
        })
    }

    fn wake(&mut self, split: SplitId) {
        self.stirred.insert(split);
        self.awake.insert(split);
    }

    fn handle(&mut self, event: Event) -> StoreResult<()> {
        match event {
            Event::Messages(from, messages) => {
                for message in messages {
                    let split = message.split;
                    if let GroupBody::Closed { timestamp, index } = message.body {
                        let group = self.groups.get(&split).filter(|group| !group.is_installing);
                        let replica = group.and_then(|group| group.replica.as_ref());
                        replica.inspect(|replica| replica.shared.lock().hear_closed(timestamp, index));
                        continue;
                    }
                    self.group(split);
                    if let Some(group) = self.groups.get_mut(&split).filter(|group| !group.is_installing) {
                        group.receive(&self.host, from, message, &mut self.outbox);
                    }
                    self.wake(split);
                }
            }
            Event::Propose { split, term, command, reply } => {
                if let Some(group) = self.groups.get_mut(&split).filter(|group| group.leads_in(term)) {
                    group.propose(&self.host, command, Some(reply));
                    self.wake(split);
                }
            }
            Event::Place(split, step) => {
                if let Some(group) = self.groups.get_mut(&split) {
                    group.place(&self.host, step);
                    self.wake(split);
                }
            }
            Event::HandOver { split, heir } => {
                if let Some(group) = self.groups.get_mut(&split) {
                    group.hand_over(&self.host, heir, &mut self.outbox);
                    self.wake(split);
                }
            }
            Event::Export { split, to, reply } => {
                let leader = self.groups.get(&split).filter(|group| group.owes_snapshot(to));
                if let Some((term, replica)) = leader.and_then(|group| Some((group.term(), group.replica.as_ref()?))) {
                    let state = replica.shared.lock().state.clone();
                    let export = self.host.store.export(&state.descriptor.span, |storage| state.is_kept(storage));
                    let _ = reply.send((term, SplitState::encode(Some(&state)), export));
                }
            }
            Event::SnapshotSent { split, to, outcome } => {
                let status =
                    if let Sent::Installed = outcome { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
                let group = self.group(split);
                group.node.report_snapshot(to, status);
                if let Sent::Needless(index) = outcome {
                    group.note_applied(to, index);
                }
                self.wake(split);
            }
            Event::SnapshotArrived(arrival) => self.accept_snapshot(*arrival),
            Event::Discard(staged) => self.saving.edits.push(Edit::Discard(staged)),
            Event::Remove { split, generation, is_merged } => self.remove(split, generation, is_merged),
            Event::Confirm { splits, reply } => self.confirm(splits, reply),
            Event::Checkpointed => self.end_checkpoint()?,
            Event::Merged => self.saving.is_running = false,
            Event::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn tick(&mut self) {
        let host = self.host.clone();
        let now = host.env.now();
        self.next_tick = now + TICK;
        host.last_tick.store(now, Ordering::Relaxed);
        let epochs = host.liveness.lock().epochs(host.env.now());
        if epochs != self.epochs {
            self.epochs = epochs;
            self.awake.extend(self.groups.keys());
        }
        let share = host.options.buffer_bytes / self.groups.len().max(1);
        self.stirred.extend(&self.awake);
        self.awake.retain(|split| {
            self.groups.get_mut(split).is_some_and(|group| {
                group.trim_tail(&host, share);
                group.tick(&host, &mut self.outbox)
            })
        });
        self.keep_time();
        if now >= self.next_closing {
            self.next_closing = now + CLOSE_INTERVAL;
            self.close_timestamps();
            self.bury_removed();
        }
    }

    /// It wakes no group, so idle ones stay almost free.
    fn close_timestamps(&mut self) {
        let (host, mut least) = (&*self.host, Timestamp::MAX);
        let time = host.try_time();
        for replica in self.groups.values().filter_map(|group| group.replica.as_ref()) {
            let mut shared = replica.shared.lock();
            let Some(timestamp) = time.and_then(|time| shared.close(host, host.env.now(), time)) else {
                least = least.min(shared.closed.timestamp);
                continue;
            };
            for node in shared.state.descriptor.members().filter(|node| *node != host.id()) {
                self.outbox.push(
                    node,
                    replica.id,
                    0,
                    GroupBody::Closed { timestamp, index: shared.state.applied.index },
                );
            }
        }
        host.closed.store(least, Ordering::Relaxed);
    }

    /// Takes what each stirred group has ready: sends, applies and logs it, syncs once, and sends what had to wait.
    fn advance(&mut self) -> StoreResult<()> {
        let mut unsynced = Vec::new();
        let mut committed = Vec::new();
        for split in std::mem::take(&mut self.stirred) {
            let Some(group) = self.groups.get_mut(&split).filter(|group| !group.is_installing) else { continue };
            group.note_role(&self.host);
            if !group.node.has_ready() {
                continue;
            }
            let mut ready = group.node.ready();
            self.must_sync |= ready.must_sync();
            for entry in ready.take_entries().into_iter().map(from_raft_entry) {
                group.node.mut_store().append(entry.clone());
                self.log.append(split, entry);
            }
            if let Some(hard_state) = ready.hs() {
                self.log.set_hard_state(split, from_raft_hard_state(hard_state));
            }
            let (messages, entries) = (ready.take_messages(), ready.take_committed_entries());
            unsynced.push(Unsynced { split, ready: ready.number(), messages: ready.take_persisted_messages() });
            group.node.advance_append_async(ready);
            committed.extend((!entries.is_empty()).then_some((split, entries)));
            self.queue(split, messages);
        }
        self.send();
        for (split, entries) in committed {
            let mut group = self.groups.remove(&split).expect("a group with entries to apply");
            self.apply(&mut group, entries)?;
            self.groups.insert(split, group);
        }
        if std::mem::take(&mut self.must_sync) {
            self.log.sync()?;
            count(&self.host.counters.log_syncs, 1);
        }
        for Unsynced { split, ready, messages } in unsynced {
            let node = &mut self.group(split).node;
            node.on_persist_ready(ready);
            node.advance_apply();
            if node.has_ready() {
                self.stirred.insert(split);
            }
            self.queue(split, messages);
        }
        self.send();
        Ok(())
    }

    fn queue(&mut self, split: SplitId, messages: Vec<Message>) {
        for message in messages {
            if message.msg_type == MessageType::MsgSnapshot {
                let base = self.group(split).node.raft.raft_log.first_index() - 1;
                self.host.env.spawn(Box::pin(self.host.clone().send_snapshot(split, message.to, base)));
            } else {
                self.outbox.push(message.to, split, message.term, GroupBody::Raft(from_raft_message(message)));
            }
        }
    }

    fn send(&mut self) {
        while let Some((to, messages)) = self.outbox.0.pop_first() {
            if let Some(node) = self.host.directory().nodes.get(&to) {
                self.host.env.send(node, messages);
            }
        }
    }
}
