//! A statement's reads and writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use weft_kv::{Cells, Columns, Key, PENDING_COMMIT_CELL, Row, Span, Stamp, StorageId, Timestamp};
use weft_replica::protocol::{Answer, Keys, LockMode, Operation, Read, Rows, Sought};

use crate::buffer::Sequence;
use crate::router::{Trail, unexpected};
use crate::transaction::{State, TrackedRead};
use crate::{Gateway, Isolation, Transaction, TxnError, TxnResult};

/// One request carries at most this many keys, so that it does not hold its leader for long.
pub(crate) const KEYS_PER_REQUEST: usize = 2_048;
/// So few keys are not worth sorting into requests.
const KEYS_ONE_BY_ONE: usize = 4;

/// Reads see the snapshot and the writes of earlier statements, never this one's. A handle stays good while later
/// statements run. Cloning it is cheap.
#[derive(Clone)]
pub struct Statement {
    txn: Transaction,
    /// Where the statement began.
    pub(crate) start: Sequence,
    /// It sees the writes before this.
    pub(crate) sees: Sequence,
    /// The snapshot when it began. The newest statement follows the transaction's instead.
    snapshot: Timestamp,
    catalog_version: Timestamp,
    /// It reads at `snapshot`, which is its own, for a constraint.
    is_check: bool,
    sought: Option<Arc<Sought>>,
}

impl Statement {
    pub(crate) fn begin(txn: &Transaction, state: &mut State) -> Statement {
        state.sequence += 1;
        (state.statement, state.is_skimming) = (state.sequence, false);
        state.skimmed.clear();
        let (start, snapshot, catalog_version) = (state.sequence, state.snapshot, state.catalog.version);
        Statement { txn: txn.clone(), start, sees: start, snapshot, catalog_version, is_check: false, sought: None }
    }

    /// The timestamp of the last commit, as of this statement's snapshot, that changed the catalog; or 0.
    #[inline]
    pub fn catalog_version(&self) -> Timestamp {
        self.catalog_version
    }

    /// As it was when the statement began.
    #[inline]
    pub fn snapshot(&self) -> Timestamp {
        self.snapshot
    }

    #[inline]
    pub fn transaction(&self) -> &Transaction {
        &self.txn
    }

    #[inline]
    pub fn gateway(&self) -> &Gateway {
        self.txn.gateway()
    }

    /// A handle that also sees all the writes made so far.
    pub fn step(&self) -> Statement {
        let mut state = self.txn.state();
        state.sequence += 1;
        Statement { sees: state.sequence, ..self.clone() }
    }

    /// A step that reads the latest committed rows, for a constraint. Its reads are validated at every isolation level.
    pub async fn checks(&self) -> TxnResult<Statement> {
        let now = self.gateway().time().await?.latest;
        let step = self.step();
        Ok(Statement { snapshot: now.max(self.txn.state().snapshot), is_check: true, ..step })
    }

    /// A handle for a check that reads many rows to find a few, and that changes to the others should not fail.
    pub fn seeking(&self, sought: Option<Sought>) -> Statement {
        Statement { sought: sought.map(Arc::new), ..self.clone() }
    }

    /// While this is set, reads only find candidates for SKIP LOCKED. They can restart this statement, but need not
    /// hold after it: the rows that were passed over are being changed by others, and those taken are locked.
    pub fn set_skimming(&self, is_skimming: bool) -> bool {
        std::mem::replace(&mut self.txn.state().is_skimming, is_skimming)
    }

    /// After [`crate::TxnError::Restart`]: undoes this statement's writes, keeps its locks, and gives a new handle.
    pub async fn restart(&self) -> TxnResult<Statement> {
        {
            let mut state = self.txn.state();
            state.buffer.undo(self.start);
            state.reads.retain(|tracked| tracked.statement != self.start);
            state.checks.retain(|tracked| tracked.statement != self.start);
        }
        self.txn.statement().await
    }

    /// Cells outside `columns` may come back as NULL.
    #[inline]
    pub async fn get(&self, storage: StorageId, key: &[u8], columns: Columns) -> TxnResult<Option<Row>> {
        match self.get_now(storage, key, columns) {
            Some(row) => Ok(row),
            None => Ok(Box::pin(self.get_all(storage, &[key.into()], columns)).await?.remove(0)),
        }
    }

    /// The row, if the transaction or this node has it at hand.
    fn get_now(&self, storage: StorageId, key: &[u8], columns: Columns) -> Option<Option<Row>> {
        let mut state = self.txn.state();
        if state.buffer.staging.is_some() || !state.stamps.is_empty() || state.buffer.inherits(storage) {
            return None;
        } else if let Some(row) = self.written(&state, storage, key).or_else(|| self.known(&state, storage, key)) {
            return Some(row);
        }
        let at = self.track(&mut state, storage, || Span::point(key), columns);
        drop(state);
        self.gateway().host().get_now(storage, &key.into(), at, columns)
    }

    /// The keys may come in any order. The splits are asked in parallel.
    pub async fn get_many(&self, storage: StorageId, keys: &[Key], columns: Columns) -> TxnResult<Vec<Option<Row>>> {
        let mut found = Vec::with_capacity(keys.len());
        if keys.len() <= KEYS_ONE_BY_ONE {
            found.extend(keys.iter().map_while(|key| self.get_now(storage, key, columns)));
        } else if let Some(answer) = self.get_unwritten_now(storage, keys, columns) {
            found.extend(rows(answer)?);
        }
        if found.len() < keys.len() {
            found.append(&mut Box::pin(self.get_all(storage, &keys[found.len()..], columns)).await?);
        }
        Ok(found)
    }

    /// The rows, if the transaction has not touched their storage and this node has them all at hand.
    fn get_unwritten_now(&self, storage: StorageId, keys: &[Key], columns: Columns) -> Option<Answer> {
        let mut state = self.txn.state();
        if keys.len() > KEYS_PER_REQUEST || state.buffer.storages.contains_key(&storage) {
            return None;
        }
        let at = self.read_timestamp(&state, storage);
        drop(state);
        let answer = self.gateway().host().get_all_now(storage, keys, at, columns)?;
        state = self.txn.state();
        if !state.is_read_only {
            keys.iter().for_each(|key| self.track_at(&mut state, Read::new(storage, Span::point(key), columns, at)));
        }
        Some(answer)
    }

    /// What the transaction wrote under each key before the sequence number, in memory or staged.
    pub(crate) async fn own_rows(
        &self,
        storage: StorageId,
        keys: &[Key],
        before: Sequence,
    ) -> TxnResult<Vec<Option<Option<Row>>>> {
        if self.txn.state().buffer.inherits(storage) {
            self.txn.confirm_inherited().await?;
        }
        let (mut own, mut suspects, reader): (Vec<_>, Vec<_>, _) = {
            let state = self.txn.state();
            let Some(buffer) = state.buffer.storages.get(&storage) else { return Ok(vec![None; keys.len()]) };
            let suspects: Vec<_> = keys.iter().filter(|key| buffer.may_have_staged(key)).cloned().collect();
            let reader = suspects.iter().min().zip(suspects.iter().max()).and_then(|(first, last)| {
                state.shadow_reader(storage, &Span::point(first).hull(&Span::point(last)), before)
            });
            (keys.iter().map(|key| buffer.written(key, before)).collect(), suspects, reader)
        };
        if let Some(reader) = reader {
            suspects.sort_unstable();
            suspects.dedup();
            let staged = Box::pin(reader.get(self.gateway(), &suspects)).await?;
            for (own, key) in own.iter_mut().zip(keys).filter(|(own, _)| own.is_none()) {
                *own = staged.find(storage, key).map(|write| staged.row(&write));
            }
        }
        Ok(own)
    }

    async fn get_all(&self, storage: StorageId, keys: &[Key], columns: Columns) -> TxnResult<Vec<Option<Row>>> {
        let own = self.own_rows(storage, keys, self.sees).await?;
        let (mut found, mut missing, mut at) = (Vec::with_capacity(keys.len()), Vec::new(), 0);
        {
            let mut state = self.txn.state();
            state.check_stamps(storage, columns, own.iter().flatten().flatten().map(Row::as_bytes))?;
            for (position, (key, own)) in keys.iter().zip(own).enumerate() {
                found.push(own.or_else(|| self.known(&state, storage, key)).unwrap_or_else(|| {
                    missing.push(position);
                    at = self.track(&mut state, storage, || Span::point(key), columns);
                    None
                }));
            }
        }
        let gateway = self.gateway();
        while !missing.is_empty() {
            let mut by_split = BTreeMap::new();
            let directory = Arc::clone(&gateway.host().directory());
            for position in missing.split_off(missing.len().saturating_sub(KEYS_PER_REQUEST)) {
                let route = directory.route(&keys[position]);
                by_split.entry(&route.span().start).or_insert_with(|| (route.clone(), Vec::new())).1.push(position);
            }
            let mut requests = Vec::new();
            for (route, positions) in by_split.into_values() {
                let keys: Keys = positions.iter().map(|&position| keys[position].clone()).collect();
                requests.push(async move {
                    let operation = Operation::Get { storage, keys, at, columns };
                    gateway.call(&route, &operation, &mut Trail::default()).await.map(|answer| (positions, answer))
                });
            }
            for (positions, answer) in try_join_all(requests).await? {
                match answer {
                    Some(answer) => positions.into_iter().zip(rows(answer)?).for_each(|(at, row)| found[at] = row),
                    None => missing.extend(positions),
                }
            }
        }
        Ok(found)
    }

    /// Lock the key first, unless no other transaction can write it.
    pub fn put(&self, storage: StorageId, key: Key, row: Row) -> TxnResult<()> {
        self.write(storage, key, Some(row))
    }

    pub fn delete(&self, storage: StorageId, key: Key) -> TxnResult<()> {
        self.write(storage, key, None)
    }

    /// Declares a never-used storage to be this transaction's own. Its reads and locks then cost no trip.
    pub fn create_storage(&self, storage: StorageId) {
        self.txn.state().buffer.storages.entry(storage).or_default().is_private = true;
    }

    /// The part of a table that a partitioned UPDATE or DELETE is to change in this transaction.
    pub fn partition(&self) -> Option<(StorageId, Span)> {
        self.txn.state().partition.as_deref().cloned()
    }

    /// Has the commit put its time wherever this slot holds [`PENDING_COMMIT_CELL`].
    pub fn stamp_at_commit(&self, storage: StorageId, slot: usize) {
        let (stamps, stamp) = (&mut self.txn.state().stamps, Stamp { storage, slot });
        stamps.extend((!stamps.contains(&stamp)).then_some(stamp));
    }

    /// The committed rows, as of [`Statement::catalog_version`], of the keys written after `since`; with 0, all rows.
    /// It ignores this transaction's writes and is not validated.
    pub async fn changes(
        &self,
        storage: StorageId,
        span: Span,
        since: Timestamp,
    ) -> TxnResult<Vec<(Key, Option<Row>)>> {
        // The rows are the same at the snapshot, which unlike the version is always within the retention window.
        let (gateway, at) = (self.gateway(), self.snapshot);
        if since == 0 {
            let rows = gateway.read_all(storage, span, at).await?;
            return Ok(rows.into_iter().map(|(key, _, row)| (key, Some(row))).collect());
        }
        let operation = |part: &Span| Operation::Changes { storage, span: part.intersect(&span), since, at };
        let mut changes = Vec::new();
        for answer in gateway.call_each(&span, &mut Trail::default(), operation).await? {
            let Answer::Changes(more) = answer else { return Err(unexpected(answer)) };
            changes.extend(more);
        }
        Ok(changes)
    }

    fn write(&self, storage: StorageId, key: Key, row: Option<Row>) -> TxnResult<()> {
        let state = &mut *self.txn.state();
        // Its reads were not tracked.
        state.is_doomed |= state.is_read_only;
        state.buffer.write(storage, key, row, state.sequence)
    }

    #[inline]
    pub(crate) fn read_timestamp(&self, state: &State, storage: StorageId) -> Timestamp {
        let snapshot = if self.start == state.statement && !self.is_check { state.snapshot } else { self.snapshot };
        snapshot.max(state.filled_at(storage))
    }

    #[inline]
    fn written(&self, state: &State, storage: StorageId, key: &[u8]) -> Option<Option<Row>> {
        state.buffer.storages.get(&storage)?.written(key, self.sees)
    }

    /// The committed row, if the transaction can tell without asking.
    #[inline]
    fn known(&self, state: &State, storage: StorageId, key: &[u8]) -> Option<Option<Row>> {
        let buffer = state.buffer.storages.get(&storage)?;
        let locked = || {
            let held =
                buffer.locks.get(key).filter(|held| held.mode != LockMode::KeyShare && self.start == state.statement);
            held.map(|held| held.row.clone())
        };
        locked().or(buffer.is_private.then_some(None))
    }

    /// Notes a read for validation, and gives the timestamp to make it at.
    #[inline]
    fn track(&self, state: &mut State, storage: StorageId, span: impl FnOnce() -> Span, columns: Columns) -> Timestamp {
        let at = self.read_timestamp(state, storage);
        if !state.is_read_only {
            self.track_at(state, Read::new(storage, span(), columns, at));
        }
        at
    }

    pub(crate) fn track_at(&self, state: &mut State, read: Read) {
        let is_forgotten = state.isolation == Isolation::ReadCommitted && self.start != state.statement;
        if state.is_read_only || is_forgotten && !self.is_check {
            return;
        }
        let read = Read { columns: read.columns.union(Columns::EXISTENCE), sought: self.sought.clone(), ..read };
        if state.is_skimming && !self.is_check {
            return state.skimmed.push(read);
        }
        let is_alike = |last: &&mut TrackedRead| {
            (last.statement, last.read.storage, last.read.columns, last.read.at)
                == (self.start, read.storage, read.columns, read.at)
                && last.read.sought == read.sought
        };
        let reads = if self.is_check { &mut state.checks } else { &mut state.reads };
        match reads.last_mut().filter(is_alike) {
            Some(last) if last.read.span.start <= read.span.end && read.span.start <= last.read.span.end => {
                last.read.span = last.read.span.hull(&read.span);
            }
            _ => reads.push(TrackedRead { read, statement: self.start }),
        }
    }
}

impl State {
    /// Fails if one of the transaction's own rows is waiting for the commit's time in one of the columns.
    pub(crate) fn check_stamps<'a>(
        &self,
        storage: StorageId,
        columns: Columns,
        mut rows: impl Iterator<Item = &'a [u8]>,
    ) -> TxnResult<()> {
        let stamps = || self.stamps.iter().filter(|stamp| stamp.storage == storage && columns.contains(stamp.slot));
        let is_pending = |row| stamps().any(|stamp| Cells::of(row).nth(stamp.slot) == Some(Some(&PENDING_COMMIT_CELL)));
        if !self.stamps.is_empty() && rows.any(is_pending) { Err(TxnError::PendingTimestamp) } else { Ok(()) }
    }
}

fn rows(answer: Answer) -> TxnResult<Rows> {
    match answer {
        Answer::Rows(rows) => Ok(rows),
        other => Err(unexpected(other)),
    }
}
