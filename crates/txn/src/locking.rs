//! Row locks, as a statement takes them.

use std::borrow::Cow;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::future::try_join_all;
use indexmap::map::Entry;
use smallvec::SmallVec;
use weft_kv::{Columns, Key, Row, StorageId, Timestamp, compare_keys};
use weft_replica::protocol::{Answer, LockMode, LockPurpose, LockRequest, Operation};
use weft_replica::timing::POLL;
use weft_replica::{Nanos, Route};

use crate::buffer::{Buffer, Held, Sequence, check_key};
use crate::deadlock::Wait;
use crate::router::{Trail, unexpected};
use crate::statement::KEYS_PER_REQUEST;
use crate::{Gateway, Statement, Transaction, TxnError, TxnResult};

const SPLITS_AT_ONCE: usize = 256;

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

#[derive(Clone, Copy)]
struct Demand {
    mode: LockMode,
    wait: LockWait,
    purpose: LockPurpose,
}

type Wanted<'a> = SmallVec<[&'a Key; 1]>;
type Acquired = SmallVec<[Held; 1]>;

impl Statement {
    /// Locks the keys, present or not, and gives their current rows, this statement's own writes included. Under
    /// `KeyShare` only their existence is given.
    ///
    /// If a row is newer than the snapshot, the snapshot moves forward, which may end in `Restart` or `Conflict`. The
    /// locks are kept even then, so a statement that locks all its rows in one call restarts at most once for them.
    pub fn lock<'a>(
        &'a self,
        storage: StorageId,
        keys: &'a [Key],
        mode: LockMode,
        wait: LockWait,
    ) -> BoxFuture<'a, TxnResult<Vec<Option<Row>>>> {
        self.lock_for(storage, keys, Demand { mode, wait, purpose: LockPurpose::Read })
    }

    /// Like [`Statement::lock`], but the row may come from a commit that is not durable yet, and that this transaction
    /// then depends on. Only its existence and the `shown` columns may reach the client, even in an error, before
    /// [`Transaction::confirm_inherited`]. Later reads see to that themselves.
    pub fn lock_to_overwrite<'a>(
        &'a self,
        storage: StorageId,
        key: &'a Key,
        mode: LockMode,
        shown: Columns,
    ) -> BoxFuture<'a, TxnResult<Vec<Option<Row>>>> {
        let purpose = LockPurpose::Overwrite { shown: shown.union(Columns::EXISTENCE) };
        self.lock_for(storage, std::slice::from_ref(key), Demand { mode, wait: LockWait::Block, purpose })
    }

    fn lock_for<'a>(
        &'a self,
        storage: StorageId,
        keys: &'a [Key],
        demand: Demand,
    ) -> BoxFuture<'a, TxnResult<Vec<Option<Row>>>> {
        Box::pin(async move {
            match self.unheld(storage, keys, demand.mode, false)? {
                Some(wanted) => self.lock_unheld(storage, keys, wanted, demand).await,
                None => Box::pin(self.lock_with_staging(storage, keys, demand)).await,
            }
        })
    }

    /// For a statement that has to restart and has more rows than memory could hold locks for. They stay locked, so that
    /// it need not restart again for them.
    pub async fn reserve(&self, storage: StorageId, keys: &[Key], mode: LockMode) -> TxnResult<()> {
        let rows = match self.lock(storage, keys, mode, LockWait::Block).await {
            Err(TxnError::Restart) => self.lock(storage, keys, mode, LockWait::Block).await?,
            locked => locked?,
        };
        keys.iter().zip(rows).try_for_each(|(key, row)| row.map_or(Ok(()), |row| self.put(storage, key.clone(), row)))
    }

    /// A row that is staged is locked already.
    async fn lock_with_staging(&self, storage: StorageId, keys: &[Key], demand: Demand) -> TxnResult<Vec<Option<Row>>> {
        self.spill().await?;
        let own = self.own_rows(storage, keys, Sequence::MAX).await?;
        let others: Cow<'_, [Key]> = match own.iter().any(Option::is_some) {
            true => keys.iter().zip(&own).filter(|(_, own)| own.is_none()).map(|(key, _)| key.clone()).collect(),
            false => keys.into(),
        };
        let wanted = self.unheld(storage, &others, demand.mode, true)?.unwrap_or_default();
        let mut locked = self.lock_unheld(storage, &others, wanted, demand).await?.into_iter();
        Ok(own.into_iter().map(|own| own.or_else(|| locked.next()).flatten()).collect())
    }

    #[inline]
    async fn lock_unheld(
        &self,
        storage: StorageId,
        keys: &[Key],
        wanted: Wanted<'_>,
        demand: Demand,
    ) -> TxnResult<Vec<Option<Row>>> {
        if !wanted.is_empty() {
            let (acquired, newer_at) = self.acquire(storage, &wanted, demand).await?;
            let moved = match newer_at {
                Some(at) => Box::pin(self.transaction().move_snapshot(at)).await,
                None => Ok(()),
            };
            // Locked rows are read from here on, so they must not be newer than the snapshot.
            if matches!(moved, Ok(()) | Err(TxnError::Restart)) {
                let mut state = self.transaction().state();
                state.buffer.inherited.extend(acquired[0].is_inherited.then(|| (storage, wanted[0].clone())));
                let buffer = state.buffer.storages.entry(storage).or_default();
                for (key, held) in wanted.into_iter().zip(acquired) {
                    match buffer.locks.entry(key.clone()) {
                        Entry::Vacant(entry) => drop(entry.insert(held)),
                        // The weaker lock was lost. Once it is replaced, the commit could not tell.
                        Entry::Occupied(weaker) if weaker.get().is_contradicted_by(&held) => {
                            return Err(TxnError::Conflict);
                        }
                        Entry::Occupied(mut weaker) => drop(weaker.insert(held)),
                    }
                }
                buffer.check_lock_count()?;
            }
            moved?;
        }
        let state = self.transaction().state();
        let Some(buffer) = state.buffer.storages.get(&storage) else { return Ok(vec![None; keys.len()]) };
        let current =
            |key: &Key| buffer.written(key, Sequence::MAX).or_else(|| Some(buffer.locks.get(key)?.row.clone()))?;
        Ok(keys.iter().map(current).collect())
    }

    /// Sorted, so that statements on the same rows cannot deadlock. `None` if staged or inherited rows have yet to be seen to.
    fn unheld<'a>(
        &self,
        storage: StorageId,
        keys: &'a [Key],
        mode: LockMode,
        is_seen_to: bool,
    ) -> TxnResult<Option<Wanted<'a>>> {
        keys.iter().try_for_each(|key| check_key(key))?;
        let mut state = self.transaction().state();
        let is_large =
            state.buffer.staging.is_some() || state.buffer.bytes() >= self.gateway().host().options.stage_bytes;
        if (is_large || state.buffer.inherits(storage)) && !is_seen_to {
            return Ok(None);
        }
        let mut wanted: Wanted<'a> = match state.buffer.storages.get(&storage) {
            Some(buffer) if buffer.is_private => Wanted::new(),
            Some(buffer) => {
                keys.iter().filter(|key| buffer.locks.get(*key).is_none_or(|held| held.mode < mode)).collect()
            }
            None => keys.iter().collect(),
        };
        wanted.sort_unstable_by(|left, right| compare_keys(left, right));
        wanted.dedup();
        state.note_claims(storage, &wanted);
        Ok(Some(wanted))
    }

    /// For the first of the keys that are in the split, with no patience. Also gives the lock timeout.
    #[inline]
    fn lock_request(
        &self,
        route: &Route,
        storage: StorageId,
        keys: &[&Key],
        Demand { mode, purpose, .. }: Demand,
    ) -> (LockRequest, Option<Duration>) {
        let count = keys.partition_point(|key| route.span().contains(key)).min(KEYS_PER_REQUEST);
        let keys = keys[..count].iter().map(|key| Key::from_slice(key)).collect();
        let mut state = self.transaction().state();
        if !state.footprint.locked.contains(route.span()) {
            state.footprint.locked.push(route.span().clone());
        }
        let (txn, snapshot) = (state.id(self.gateway()), state.snapshot.max(state.filled_at(storage)));
        (
            LockRequest { txn, storage, keys, mode, purpose, snapshot, patience: 0, evict: Vec::new() },
            state.lock_timeout,
        )
    }

    /// Asks all the splits in one round trip, if that saves any, and keeps the locks up to the first that is not free.
    /// Those after it are given back, because waiting for locks out of order invites deadlocks.
    async fn acquire_at_once(
        &self,
        storage: StorageId,
        keys: &[&Key],
        demand: Demand,
        acquired: &mut Acquired,
    ) -> TxnResult<Option<Timestamp>> {
        let gateway = self.gateway();
        let (mut rest, mut routes) = (keys, Vec::new());
        while let Some(first) = rest.first().filter(|_| routes.len() < SPLITS_AT_ONCE) {
            let route = gateway.route(first);
            let count = rest.partition_point(|key| route.span().contains(key)).min(KEYS_PER_REQUEST);
            routes.push((route, rest.split_off(..count).unwrap_or_default()));
        }
        if routes.iter().filter(|(route, _)| route.leader() != Some(gateway.node_id())).count() < 2 {
            return Ok(None);
        }
        let mut calls = Vec::new();
        for (route, keys) in &routes {
            let operation = Operation::Lock(self.lock_request(route, storage, keys, demand).0);
            calls.push(async move { gateway.call(route, &operation, &mut Trail::default()).await });
        }
        let (mut answers, mut newer_at) = (try_join_all(calls).await?.into_iter(), None);
        while let Some(Some(Answer::Locked { rows, at, is_newer, is_inherited })) = answers.next() {
            acquired.extend(rows.into_iter().map(|row| Held { mode: demand.mode, row, at, is_inherited }));
            newer_at = newer_at.max(is_newer.then_some(at));
        }
        let given_back: Vec<_> = {
            let state = self.transaction().state();
            let before = |key: &Key| Some(state.buffer.storages.get(&storage)?.locks.get(key)?.mode);
            keys[acquired.len()..keys.len() - rest.len()]
                .iter()
                .map(|&key| (storage, key.clone(), before(key)))
                .collect()
        };
        self.transaction().weaken(given_back).await;
        Ok(newer_at)
    }

    /// Locks keys that stand for something else, and so have no rows to validate. They ascend.
    pub(crate) fn lock_names<'a>(
        &'a self,
        storage: StorageId,
        keys: &'a [Key],
        mode: LockMode,
        wait: LockWait,
    ) -> BoxFuture<'a, TxnResult<()>> {
        let demand = Demand { mode, wait, purpose: LockPurpose::Read };
        Box::pin(async move { self.acquire(storage, &Vec::from_iter(keys), demand).await.map(drop) })
    }

    /// Also gives the timestamp that the snapshot has to move to, if any.
    async fn acquire(
        &self,
        storage: StorageId,
        mut keys: &[&Key],
        demand: Demand,
    ) -> TxnResult<(Acquired, Option<Timestamp>)> {
        let (gateway, wait) = (self.gateway(), demand.wait);
        let (mut acquired, mut newer_at, mut trail) = (Acquired::with_capacity(keys.len()), None, Trail::default());
        let (mut waiting, mut evict, mut timer) = (None, Vec::new(), LockTimer::UNSTARTED);
        if keys.len() > 1 {
            newer_at = Box::pin(self.acquire_at_once(storage, keys, demand, &mut acquired)).await?;
            keys = &keys[acquired.len()..];
        }
        while let Some(first) = keys.first() {
            let route = gateway.route(first);
            let (mut request, limit) = self.lock_request(&route, storage, keys, demand);
            let patience = if wait == LockWait::Block { timer.patience(gateway, limit) } else { 0 };
            (request.patience, request.evict) = (patience, std::mem::take(&mut evict));
            let (txn, count) = (request.txn, request.keys.len());
            match gateway.call(&route, &Operation::Lock(request), &mut trail).await? {
                Some(Answer::Locked { rows, at, is_newer, is_inherited }) => {
                    acquired.extend(rows.into_iter().map(|row| Held { mode: demand.mode, row, at, is_inherited }));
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

impl Transaction {
    /// Waits for the commits that it has inherited rows from, and fails with `Conflict` if one of them has failed.
    pub fn confirm_inherited(&self) -> BoxFuture<'_, TxnResult<()>> {
        Box::pin(async move {
            let reads: Vec<_> = {
                let Buffer { inherited, storages, .. } = &self.state().buffer;
                let read = |(storage, key): &(StorageId, Key)| {
                    Some(storages.get(storage)?.locks.get(key)?.read(*storage, key))
                };
                inherited.iter().filter_map(read).collect()
            };
            let newest = reads.iter().map(|read| read.at).max().unwrap_or_default();
            if !self.gateway().reads_hold(&reads, newest).await? {
                return Err(TxnError::Conflict);
            }
            self.state().buffer.inherited.clear();
            Ok(())
        })
    }
}
