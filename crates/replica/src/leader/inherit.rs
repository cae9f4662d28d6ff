//! Passing a row's lock on before its commit is durable, so that a hot row is not updated only once per log sync.
//!
//! A commit of one split is *logged* once it has its place among the leader's proposals. Whatever the same leader
//! proposes later can commit only if it does. An heir takes the row from the logged commit, and validates that a
//! version of exactly that timestamp is logged or stored. No other commit can have it: a successor commits above all
//! that this leader served.

use weft_kv::{Columns, Timestamp};

use super::{Served, Shared, Visit};
use crate::protocol::{Answer, Intent, LockRequest, TxnId};
use crate::timing::READ_AHEAD;

impl Shared {
    /// The intent has just been proposed.
    pub(super) fn note_logged(&mut self, intent: &Intent) {
        if !intent.is_prepare() && intent.stamps.is_empty() && !self.refusing.contains(&intent.id) {
            self.logged.push((intent.timestamp, intent.txn));
            self.locks.release_if_awaited(intent.txn);
        }
    }

    pub(super) fn is_logged(&self, intent: &Intent) -> bool {
        self.logged.contains(&(intent.timestamp, intent.txn))
    }
}

pub(super) fn has_logged(logged: &[(Timestamp, TxnId)], txn: TxnId) -> bool {
    logged.iter().any(|(_, own)| *own == txn)
}

impl Visit<'_> {
    /// For a request that holds the lock on its one key. `None` unless all the commits of that key that are in flight
    /// are logged, and leave the columns that it will show as they are.
    pub(super) fn inherit(&self, request: &LockRequest, shown: Columns) -> Served<Option<Answer>> {
        let (serving, time) = self.enter_timed()?;
        let (shared, mut newest) = (&*serving.shared, None);
        let (storage, snapshot, key) = (request.storage, request.snapshot, &request.keys[0]);
        for intent in shared.intents() {
            match intent.writes.find(storage, key) {
                None if intent.staged.is_none() => {}
                Some(write) if shared.is_logged(intent) && !write.changed.intersects(shown) && write.row.is_some() => {
                    newest = Some((intent, write));
                }
                _ => return Ok(None),
            }
        }
        let newest = newest.filter(|(intent, _)| intent.timestamp <= time.earliest + READ_AHEAD);
        Ok(newest.map(|(intent, write)| Answer::Locked {
            rows: [intent.writes.row(&write)].into(),
            at: intent.timestamp,
            is_newer: intent.timestamp > snapshot,
            is_inherited: true,
        }))
    }
}
