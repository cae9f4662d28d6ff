//! Row locks, as a statement takes them.

use std::time::Duration;

use smallvec::SmallVec;
use weft_kv::{Key, Row, StorageId, Timestamp};
use weft_replica::Nanos;
use weft_replica::protocol::{Answer, LockMode, LockRequest, Operation};
use weft_replica::timing::POLL;

use crate::buffer::{Held, Sequence, check_key};
use crate::deadlock::Wait;
use crate::router::{Trail, unexpected};
use crate::statement::KEYS_PER_REQUEST;
use crate::{Gateway, Statement, TxnError, TxnResult};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockWait {
    Block,
    NoWait,
}

/// Times one wait against the transaction's lock timeout, from its first use.
pub(crate) struct LockTimer {
    deadline: Option<Nanos>,
}

impl LockTimer {
    pub const UNSTARTED: LockTimer = LockTimer { deadline: None };

    /// How long to wait before looking for a deadlock again. It is 0 once the time is up.
    #[inline]
    pub fn patience(&mut self, gateway: &Gateway, limit: Option<Duration>) -> Nanos {
        let Some(limit) = limit else { return POLL };
        let now = gateway.host().env.now();
        self.deadline.get_or_insert(now + limit.as_nanos() as Nanos).saturating_sub(now).min(POLL)
    }
}

type Wanted<'a> = SmallVec<[&'a Key; 1]>;
type Acquired = SmallVec<[Held; 1]>;

impl Statement {
    /// Locks the keys, present or not, and gives their current rows, this statement's own writes included. Under
    /// `KeyShare` only their existence is given.
    ///
    /// If a row is newer than the snapshot, the snapshot moves forward, which may end in `Restart` or `Conflict`. The
    /// locks are kept even then, so a statement that locks all its rows in one call restarts at most once for them.
    pub async fn lock(
        &self,
        storage: StorageId,
        keys: &[Key],
        mode: LockMode,
        wait: LockWait,
    ) -> TxnResult<Vec<Option<Row>>> {
        let wanted = self.unheld(storage, keys, mode)?;
        if !wanted.is_empty() {
            let (acquired, newer_at) = self.acquire(storage, &wanted, mode, wait).await?;
            let moved = match newer_at {
                Some(at) => Box::pin(self.transaction().move_snapshot(at)).await,
                None => Ok(()),
            };
            // Locked rows are read from here on, so they must not be newer than the snapshot.
            if matches!(moved, Ok(()) | Err(TxnError::Restart)) {
                let mut state = self.transaction().state();
                let locks = &mut state.buffer.storages.entry(storage).or_default().locks;
                for (key, held) in wanted.into_iter().zip(acquired) {
                    locks.insert(key.clone(), held);
                }
            }
            moved?;
        }
        let state = self.transaction().state();
        let Some(buffer) = state.buffer.storages.get(&storage) else { return Ok(vec![None; keys.len()]) };
        let current =
            |key: &Key| buffer.written(key, Sequence::MAX).or_else(|| Some(buffer.locks.get(key)?.row.clone()))?;
        Ok(keys.iter().map(current).collect())
    }

    /// Sorted, so that statements on the same rows cannot deadlock.
    fn unheld<'a>(&self, storage: StorageId, keys: &'a [Key], mode: LockMode) -> TxnResult<Wanted<'a>> {
        keys.iter().try_for_each(|key| check_key(key))?;
        let mut state = self.transaction().state();
        let mut wanted: Wanted<'a> = match state.buffer.storages.get(&storage) {
            Some(buffer) if buffer.is_private => Wanted::new(),
            Some(buffer) => {
                keys.iter().filter(|key| buffer.locks.get(*key).is_none_or(|held| held.mode < mode)).collect()
            }
            None => keys.iter().collect(),
        };
        wanted.sort_unstable();
        wanted.dedup();
        state.note_claims(storage, &wanted);
        Ok(wanted)
    }

    /// Also gives the timestamp that the snapshot has to move to, if any.
    pub(crate) async fn acquire(
        &self,
        storage: StorageId,
        mut keys: &[&Key],
        mode: LockMode,
        wait: LockWait,
    ) -> TxnResult<(Acquired, Option<Timestamp>)> {
        let gateway = self.gateway();
        let (mut acquired, mut newer_at, mut trail) = (Acquired::with_capacity(keys.len()), None, Trail::default());
        let (mut waiting, mut evict, mut timer) = (None, Vec::new(), LockTimer::UNSTARTED);
        while let Some(first) = keys.first() {
            let route = gateway.route(first);
            let count = keys.partition_point(|key| route.span().contains(key)).min(KEYS_PER_REQUEST);
            let (txn, snapshot, limit) = {
                let mut state = self.transaction().state();
                if !state.footprint.locked.contains(route.span()) {
                    state.footprint.locked.push(route.span().clone());
                }
                (state.id(gateway), state.snapshot, state.lock_timeout)
            };
            let patience = if wait == LockWait::Block { timer.patience(gateway, limit) } else { 0 };
            let evict_now = std::mem::take(&mut evict);
            let batch = keys[..count].iter().map(|key| Key::from_slice(key)).collect();
            let request = LockRequest { txn, storage, keys: batch, mode, snapshot, patience, evict: evict_now };
            match gateway.call(&route, &Operation::Lock(request), &mut trail).await? {
                Some(Answer::Locked { rows, at, is_newer }) => {
                    acquired.extend(rows.into_iter().map(|row| Held { mode, row, at }));
                    newer_at = newer_at.max(is_newer.then_some(at));
                    (keys, waiting, timer) = (&keys[count..], None, LockTimer::UNSTARTED);
                }
                Some(Answer::Blocked(blockers)) => {
                    let has_blockers = !blockers.is_empty();
                    evict = Box::pin(waiting.get_or_insert_with(|| Wait::new(gateway, txn)).examine(blockers)).await?;
                    if patience == 0 && has_blockers && evict.is_empty() {
                        return Err(if wait == LockWait::Block {
                            TxnError::LockTimeout
                        } else {
                            TxnError::LockNotAvailable
                        });
                    }
                }
                Some(other) => return Err(unexpected(other)),
                None => {}
            }
        }
        Ok((acquired, newer_at))
    }
}
