use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A whole transaction on one split.
    Commit,
    Prepare,
    Decision,
    /// The pieces of a transaction that is too large for memory.
    Staging,
    /// The cluster's own: time, leases, the directory, splits.
    Upkeep,
}

/// What this node has done since it started.
#[derive(Default)]
pub struct Counters {
    entries: [AtomicU64; 5],
    /// Stored row versions that reads have looked at.
    pub rows_read: AtomicU64,
    /// Reads of the past that were served without the lease.
    pub follower_reads: AtomicU64,
    pub log_syncs: AtomicU64,
    pub elections_won: AtomicU64,
    pub checkpoints: AtomicU64,
    pub snapshots_installed: AtomicU64,
    /// Of the load monitor.
    pub decisions: AtomicU64,
    /// Of the transactions that wrote through this node.
    pub commits: AtomicU64,
    pub conflicts: AtomicU64,
    pub deadlocks: AtomicU64,
}

impl Counters {
    /// The Raft entries that this node has proposed as a leader.
    pub fn entries(&self, kind: EntryKind) -> &AtomicU64 {
        &self.entries[kind as usize]
    }
}

pub fn count(counter: &AtomicU64, amount: usize) {
    counter.fetch_add(amount as u64, Ordering::Relaxed);
}
