//! A commit on its way: what it writes and relies on, and so whom it is in the way of.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_kv::{Columns, Key, Span, Stamp, StorageId, Timestamp, WriteBatch};

use crate::protocol::{CommitId, Read, TxnId};
use crate::staged::{Shadow, StagedWrites};

/// A transaction's reads and writes on one split.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    pub id: CommitId,
    pub txn: TxnId,
    /// In a request, the least acceptable timestamp; afterwards, the one given.
    pub timestamp: Timestamp,
    pub writes: WriteBatch,
    pub stamps: Vec<Stamp>,
    /// With these it always prepares.
    pub staged: Option<Box<StagedWrites>>,
    pub reads: Arc<[Read]>,
    /// All the spans that must prepare. Empty when this split commits alone.
    pub participants: Arc<[Span]>,
}

impl Intent {
    pub fn clip(&self, span: &Span) -> Intent {
        let staged = self.staged.as_ref().map(|staged| {
            Box::new(StagedWrites {
                shadows: Shadow::clip_all(&staged.shadows, span),
                visibility: staged.visibility.clone(),
            })
        });
        Intent { writes: self.writes.clip(span), reads: Read::clip_all(&self.reads, span), staged, ..self.clone() }
    }

    pub(crate) fn is_prepare(&self) -> bool {
        !self.participants.is_empty()
    }

    #[inline]
    pub(crate) fn shadows(&self) -> &[Shadow] {
        self.staged.as_ref().map_or(&[], |staged| &staged.shadows)
    }

    /// Staged writes count as changing their whole span.
    pub(crate) fn changes(&self, storage: StorageId, span: &Span, columns: Columns) -> bool {
        self.writes.changes(storage, span, columns)
            || self.shadows().iter().any(|shadow| shadow.of == storage && shadow.span.overlaps(span))
    }

    pub(crate) fn changes_any(&self, storage: StorageId, keys: &[Key], columns: Columns) -> bool {
        keys.iter().any(|key| {
            self.writes.find(storage, key).is_some_and(|write| write.changed.intersects(columns))
                || self.shadows().iter().any(|shadow| shadow.of == storage && shadow.span.contains(key))
        })
    }

    pub(crate) fn changes_reads(&self, reads: &[Read]) -> bool {
        (!self.writes.is_empty() || self.staged.is_some())
            && reads.iter().any(|read| self.changes(read.storage, &read.span, read.columns))
    }

    /// A one-split commit needs no guard on its reads: its timestamp is final, and later ones are above it.
    pub(crate) fn must_wait_for(&self, earlier: &Intent) -> bool {
        self.id == earlier.id
            || self.writes.overlaps(&earlier.writes)
            || self.writes_among_staged(earlier)
            || earlier.writes_among_staged(self)
            || earlier.changes_reads(&self.reads)
            || earlier.is_prepare() && self.changes_reads(&earlier.reads)
    }

    /// The log keeps the order of their writes, and a read that is not older has taken the earlier one into account.
    pub(crate) fn must_wait_for_logged(&self, earlier: &Intent) -> bool {
        let misses =
            |read: &Read| read.at < earlier.timestamp && earlier.changes(read.storage, &read.span, read.columns);
        self.id == earlier.id || earlier.writes_among_staged(self) || self.reads.iter().any(misses)
    }

    fn writes_among_staged(&self, other: &Intent) -> bool {
        let is_met = |shadow: &Shadow| {
            self.writes.touches(shadow.of, &shadow.span) || self.changes(shadow.of, &shadow.span, Columns::ALL)
        };
        other.shadows().iter().any(is_met)
    }
}
