//! A group's log as raft-rs sees it: the tail that is still in memory. A replica that needs more gets a snapshot.

use std::collections::VecDeque;

use protobuf::ProtobufEnum;
use raft::eraftpb::{ConfState, Entry, EntryType, HardState as RaftHardState, Message, MessageType, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};
use weft_kv::NodeId;
use weft_store::log::{GroupLog, HardState, LogEntry};

use crate::Descriptor;
use crate::protocol::RaftMessage;
use crate::state::{Position, SplitState};

/// What an entry costs beyond its data.
const ENTRY_OVERHEAD_BYTES: usize = 100;

pub(super) struct Tail {
    /// The entry before the first.
    base: Position,
    entries: VecDeque<LogEntry>,
    bytes: usize,
    pub applied: Position,
    initial: RaftState,
}

impl Tail {
    /// Fits what the log recovered to the state, which may come from a later snapshot. With no state it is empty.
    pub fn new(state: Option<&SplitState>, log: GroupLog) -> Tail {
        let applied = state.map_or(Position::default(), |state| state.applied);
        let GroupLog { hard_state, mut entries } = log;
        let first = entries.front().map_or(0, |first| first.index);
        let joins = match applied.index.checked_sub(first) {
            Some(offset) => entries.get(offset as usize).is_some_and(|entry| entry.term == applied.term),
            None => first == applied.index + 1,
        };
        if !joins || state.is_none() {
            entries.clear();
        }
        let oldest = entries.pop_front_if(|first| first.index <= applied.index);
        let base = oldest.map_or(applied, |entry| Position { index: entry.index, term: entry.term });
        let mut initial = RaftState::default();
        initial.hard_state.term = hard_state.term.max(applied.term);
        initial.hard_state.vote = if hard_state.term >= applied.term { hard_state.vote } else { 0 };
        initial.hard_state.commit = hard_state.commit.clamp(applied.index, base.index + entries.len() as u64);
        initial.conf_state = state.map(|state| conf_state(&state.descriptor)).unwrap_or_default();
        let mut tail = Tail { base, bytes: entries.iter().map(size).sum(), entries, applied, initial };
        // See `reshape`: the members may have changed since.
        tail.trim(state.map_or(0, |state| state.merged_at), 0);
        tail
    }

    pub fn append(&mut self, entry: LogEntry) {
        while let Some(replaced) = self.entries.pop_back_if(|last| last.index >= entry.index) {
            self.bytes -= size(&replaced);
        }
        self.bytes += size(&entry);
        self.entries.push_back(entry);
    }

    /// Drops entries up to `index`, oldest first, until at most `bytes` are left.
    pub fn trim(&mut self, index: u64, bytes: usize) {
        let index = index.min(self.applied.index);
        while let Some(entry) = self.entries.pop_front_if(|first| self.bytes > bytes && first.index <= index) {
            self.bytes -= size(&entry);
            self.base = Position { index: entry.index, term: entry.term };
        }
    }

    pub fn shrink(&mut self) {
        if self.entries.is_empty() {
            self.entries = VecDeque::new();
        }
    }

    pub fn restart_at(&mut self, position: Position) {
        self.entries.clear();
        (self.base, self.applied, self.bytes) = (position, position, 0);
    }

    fn offset(&self, index: u64) -> raft::Result<usize> {
        Ok(index.checked_sub(self.base.index + 1).ok_or(StorageError::Compacted)? as usize)
    }
}

impl Storage for Tail {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let (max, mut bytes) = (max.into().unwrap_or(u64::MAX), 0);
        let fitting = self.entries.range(self.offset(low)?..self.offset(high)?).take_while(|entry| {
            bytes += size(entry) as u64;
            entry.index == low || bytes <= max
        });
        Ok(fitting.cloned().map(to_raft_entry).collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.base.index {
            return Ok(self.base.term);
        }
        Ok(self.entries.get(self.offset(index)?).ok_or(StorageError::Unavailable)?.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.base.index + self.entries.len() as u64)
    }

    /// Only a signal: the driver streams the real snapshot in place of the message that would carry this.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        Ok(snapshot(self.applied, ConfState::default()))
    }
}

fn size(entry: &LogEntry) -> usize {
    entry.data.len() + entry.writes.len() + ENTRY_OVERHEAD_BYTES
}

pub(super) fn snapshot(position: Position, members: ConfState) -> Snapshot {
    let mut snapshot = Snapshot::default();
    let metadata = snapshot.mut_metadata();
    (metadata.index, metadata.term) = (position.index, position.term);
    metadata.set_conf_state(members);
    snapshot
}

pub(super) fn conf_state(descriptor: &Descriptor) -> ConfState {
    let Descriptor { voters, outgoing, learners, .. } = descriptor.clone();
    ConfState { voters, voters_outgoing: outgoing, learners, ..ConfState::default() }
}

pub(super) fn from_raft_hard_state(state: &RaftHardState) -> HardState {
    HardState { term: state.term, vote: state.vote, commit: state.commit }
}

pub(super) fn from_raft_entry(entry: Entry) -> LogEntry {
    let is_membership_change = entry.entry_type == EntryType::EntryConfChangeV2;
    LogEntry { index: entry.index, term: entry.term, is_membership_change, data: entry.data, writes: entry.context }
}

fn to_raft_entry(entry: LogEntry) -> Entry {
    let entry_type = if entry.is_membership_change { EntryType::EntryConfChangeV2 } else { EntryType::EntryNormal };
    Entry {
        entry_type,
        term: entry.term,
        index: entry.index,
        data: entry.data,
        context: entry.writes,
        ..Entry::default()
    }
}

pub(super) fn from_raft_message(message: Message) -> RaftMessage {
    let Message { msg_type, log_term, index, entries, commit, commit_term, reject, reject_hint, context, .. } = message;
    let entries = entries.into_iter().map(from_raft_entry).collect();
    RaftMessage { kind: msg_type.value(), log_term, index, entries, commit, commit_term, reject, reject_hint, context }
}

pub(super) fn to_raft_message(from: NodeId, to: NodeId, term: u64, message: RaftMessage) -> Option<Message> {
    let RaftMessage { kind, log_term, index, entries, commit, commit_term, reject, reject_hint, context } = message;
    let (msg_type, entries) = (MessageType::from_i32(kind)?, entries.into_iter().map(to_raft_entry).collect());
    let header = Message { msg_type, from, to, term, ..Message::default() };
    Some(Message { log_term, index, entries, commit, commit_term, reject, reject_hint, context, ..header })
}
