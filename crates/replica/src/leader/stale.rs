//! Reads of the past on any replica. Leaders *close* timestamps: they promise to commit nothing more at or below one,
//! and say how much of the log a replica needs to have all that they did commit.

use weft_kv::Timestamp;
use weft_store::{StoreResult, View};

use super::read::{read_chunk, read_rows};
use super::{Served, Shared, Visit};
use crate::protocol::{Answer, Intent, Operation, Rejection};
use crate::{Host, Interval, Nanos};

#[derive(Clone, Copy, Default)]
pub(crate) struct Closed {
    pub timestamp: Timestamp,
    /// A later one, and the index from which it holds.
    next: Option<(Timestamp, u64)>,
}

impl Shared {
    /// On the driver's thread only, so that no entry is half applied. `None` without the lease.
    pub fn close(&mut self, host: &Host, now: Nanos, time: Interval) -> Option<Timestamp> {
        let mark = self.leased(host, now)?.read_mark(time);
        *mark = time.earliest.max(*mark);
        self.closed.timestamp = self.proposed.iter().map(|intent| intent.timestamp - 1).fold(time.earliest, u64::min);
        Some(self.closed.timestamp)
    }

    pub fn hear_closed(&mut self, timestamp: Timestamp, index: u64) {
        // From before a merge, it says nothing of the keys that came with that.
        if index >= self.state.merged_at {
            self.closed.next = Some((timestamp, index));
            self.advance_closed();
        }
    }

    pub fn advance_closed(&mut self) {
        if let Some((timestamp, _)) = self.closed.next.take_if(|(_, index)| *index <= self.state.applied.index) {
            self.closed.timestamp = timestamp.max(self.closed.timestamp);
        }
    }

    /// For the right half of a split, whose log is another.
    pub fn inherited_closed(&self) -> Closed {
        Closed { timestamp: self.closed.timestamp, next: None }
    }
}

impl Visit<'_> {
    /// For an operation that this replica could not serve as a leader.
    pub fn serve_closed(&self, operation: &Operation) -> Served {
        match operation {
            Operation::Get { storage, keys, at, columns } => self.read_closed(
                *at,
                |intent| intent.changes_any(*storage, keys, *columns),
                |view| read_rows(self.host, view, *storage, keys, *at, *columns),
            ),
            Operation::Scan(spec) => self.read_closed(
                spec.at,
                |intent| intent.changes(spec.storage, &spec.span, spec.columns),
                |view| read_chunk(self.host, view, spec).map(Answer::Chunk),
            ),
            _ => Err(Rejection::Redirect(Vec::new())),
        }
    }

    fn read_closed(
        &self,
        at: Timestamp,
        is_affected: impl Fn(&Intent) -> bool,
        read: impl FnOnce(&View) -> StoreResult<Answer>,
    ) -> Served {
        let is_closed = || {
            let shared = self.replica.shared.lock();
            at <= shared.closed.timestamp
                && shared.state.descriptor.span.covers(self.span)
                && !shared.state.prepared.values().any(|intent| intent.timestamp <= at && is_affected(intent))
        };
        // The second look is for a replica that was removed meanwhile, whose rows may be gone from the view.
        let view = is_closed().then(|| self.host.store.view()).filter(|_| is_closed());
        let answer = read(&*view.ok_or(Rejection::Redirect(Vec::new()))?)?;
        crate::counters::count(&self.host.counters.follower_reads, 1);
        Ok(answer)
    }
}
