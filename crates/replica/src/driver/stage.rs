//! Applies the entries of staged transactions.

use std::sync::Arc;

use weft_kv::{Key, Span, StorageId};
use weft_store::{Edit, StoreResult};

use super::Driver;
use crate::leader::Replica;
use crate::protocol::{Answer, CommitId, TxnId};
use crate::staged::{Flush, Shadow, Stage};
use crate::state::SplitState;

/// A shadow this small is not worth a checkpoint of its own, and is mostly dropped before it is ever saved.
const FEW_FLUSHES: u64 = 8;

impl Driver {
    pub(super) fn stage(&mut self, replica: &Replica, flush: &Flush) -> Answer {
        let mut shared = replica.shared.lock();
        let stage = shared.state.stages.entry(flush.txn).or_default();
        if stage.is_evicted {
            return Answer::Invalid;
        }
        if stage.last_flush < flush.number {
            stage.take_in(flush);
            drop(shared);
            self.host.store.apply(&flush.writes, flush.timestamp());
        }
        Answer::Done
    }

    /// The rows of a prepared commit stay, whoever asks.
    pub(super) fn unstage(&mut self, state: &mut SplitState, txn: TxnId, has_ended: bool) {
        if state.has_prepared(txn) {
            return;
        }
        let Some(stage) = state.stages.remove(&txn) else { return };
        let clear = |shadow: Shadow| Edit::Clear { storage: Some(shadow.storage), span: shadow.span };
        if stage.last_flush <= FEW_FLUSHES {
            self.saving.unhurried_edits += stage.shadows.len();
        }
        self.saving.edits.extend(stage.shadows.into_iter().map(clear));
        if !has_ended {
            state.stages.insert(txn, Stage { is_evicted: true, ..Stage::default() });
        }
    }

    /// The rows that are still to be copied can then take their place in the row file.
    fn clear_resolved(&mut self, shadow: StorageId, resolved: Span) {
        match self.saving.edits.last_mut() {
            Some(Edit::Clear { storage, span }) if *storage == Some(shadow) && span.end == resolved.start => {
                span.end = resolved.end
            }
            _ => {
                self.saving.edits.push(Edit::Clear { storage: Some(shadow), span: resolved });
                self.saving.unhurried_edits += 1;
            }
        }
    }

    /// Copies a committed transaction's staged rows below `end` to where they belong.
    pub(super) fn resolve(&mut self, replica: &Replica, id: CommitId, of: StorageId, end: &Key) -> StoreResult<Answer> {
        let (intent, mut known) = {
            let shared = &mut *replica.shared.lock();
            let known = shared.next_piece.take_if(|piece| (piece.id, piece.shadow) == (id, of));
            (shared.state.unresolved(id).and(shared.state.prepared.get(&id).cloned()), known)
        };
        let Some(mut intent) = intent else { return Ok(Answer::Done) };
        let (timestamp, stamps) = (intent.timestamp, intent.stamps.clone());
        let Some(staged) = &mut Arc::make_mut(&mut intent).staged else { return Ok(Answer::Done) };
        for shadow in staged.shadows.iter_mut().filter(|shadow| shadow.storage == of) {
            while shadow.span.start < *end.min(&shadow.span.end) {
                let piece = Shadow { span: shadow.span.intersect(&Span::new(&[], end)), ..*shadow };
                let (writes, covered) = match known.take().filter(|known| known.covered == piece.span) {
                    Some(known) => (known.writes, known.covered),
                    None => piece.scan(&self.host.store.view(), false, usize::MAX, &staged.visibility)?,
                };
                self.host.store.apply(&writes.stamped(&stamps, timestamp), timestamp);
                shadow.span.start.clone_from(&covered.end);
                self.clear_resolved(of, covered);
            }
        }
        staged.shadows.retain(|shadow| !shadow.span.is_empty());
        let mut shared = replica.shared.lock();
        shared.withdraw(id);
        if !staged.shadows.is_empty() {
            shared.state.prepared.insert(id, intent);
            return Ok(Answer::Unfinished);
        }
        shared.state.prepared.remove(&id);
        self.unstage(&mut shared.state, intent.txn, true);
        Ok(Answer::Done)
    }
}
