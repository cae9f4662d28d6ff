//! Staging a large transaction's writes, reading them back, and waiting for the locks that they stand for.

use weft_kv::{Key, WriteBatch};

use super::locks::lock_name;
use super::{Served, Visit};
use crate::command::Command;
use crate::protocol::{Answer, CommitId, LockRequest, Outcome, StagedKeys, TxnId};
use crate::staged::{Flush, Piece, Shadow, Visibility};

/// The leader is locked for no more releases than this at a time.
const RELEASES_AT_ONCE: usize = 2_048;

impl Visit<'_> {
    pub(super) async fn stage(&self, flush: &Flush) -> Served {
        self.admit_write().await;
        let answer = self.replicate(Command::Stage(flush.clone())).await?;
        // The staged rows are the locks now.
        let writes = &flush.writes;
        for (storage, rows) in writes.storages() {
            let is_locked = |shadow: &&Shadow| shadow.storage == storage && shadow.locked_since != u64::MAX;
            let Some(shadow) = flush.shadows.iter().find(is_locked) else { continue };
            for start in rows.clone().step_by(RELEASES_AT_ONCE) {
                let locks = &mut self.replica.shared.lock().locks;
                for index in (start..rows.end).take(RELEASES_AT_ONCE) {
                    locks.weaken(lock_name(shadow.of, writes.get(index).key), flush.txn, None);
                }
            }
        }
        self.replica.shared.lock().locks.prune_claims(flush.txn);
        Ok(answer)
    }

    pub(super) fn read_staged(&self, txn: TxnId, shadow: &Shadow, keys: &StagedKeys, sees: &Visibility) -> Served {
        drop(self.enter()?);
        let view = self.host.store.view();
        let (writes, covered): (WriteBatch, _) = match keys {
            StagedKeys::These(keys) => (shadow.get(&view, keys, sees)?, shadow.span.clone()),
            StagedKeys::Front { reverse, max_rows } => shadow.scan(&view, *reverse, *max_rows, sees)?,
        };
        let is_evicted = self.enter()?.shared.state.is_evicted(txn);
        Ok(if is_evicted { Answer::Invalid } else { Answer::Staged { writes, covered } })
    }

    /// For a request that has its locks in memory: the transaction whose staged rows are in its way. It then gives
    /// those locks up, since that transaction may ask for them again.
    pub(super) fn staged_blocker(&self, request: &LockRequest, shadows: Vec<(TxnId, Shadow)>) -> Served<Option<TxnId>> {
        let view = self.host.store.view();
        for (holder, shadow) in shadows {
            let mut blocked: Vec<&Key> = Vec::new();
            for key in request.keys.iter().filter(|key| shadow.span.contains(key)) {
                blocked.extend(shadow.blocks(&view, key, request.mode)?.then_some(key));
            }
            if !blocked.is_empty() {
                let locks = &mut self.enter()?.shared.locks;
                blocked.iter().for_each(|key| locks.weaken(lock_name(request.storage, key), request.txn, None));
                locks.prune_claims(request.txn);
                return Ok(Some(holder));
            }
        }
        Ok(None)
    }

    /// Gives the outcome, or, once it has that, copies over one more piece of the staged writes.
    pub(super) async fn decide(&self, id: CommitId, outcome: Outcome) -> Served {
        let next = {
            let state = &self.enter()?.shared.state;
            let staged = state.prepared.get(&id).and_then(|intent| intent.staged.as_ref());
            state.unresolved(id).cloned().zip(staged.map(|staged| staged.visibility.clone()))
        };
        let Some((shadow, visibility)) = next else { return self.replicate(Command::Decide(id, outcome)).await };
        self.admit_write().await;
        let (writes, covered) = shadow.scan(&self.host.store.view(), false, usize::MAX, &visibility)?;
        let applied = {
            let (mut serving, end) = (self.enter()?, covered.end.clone());
            serving.shared.next_piece = Some(Box::new(Piece { id, shadow: shadow.storage, covered, writes }));
            self.propose(&mut serving, Command::Resolve { id, shadow: shadow.storage, end })
        };
        self.applied(applied).await
    }
}
