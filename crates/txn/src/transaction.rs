//! A transaction's state, its snapshot, and its end.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use weft_kv::{Span, Stamp, StorageId, Timestamp};
use weft_replica::Pin;
use weft_replica::protocol::{Answer, Incarnation, Operation, Read, Recall, TxnId};

use crate::buffer::{Buffer, Sequence};
use crate::router::Trail;
use crate::savepoint::Claim;
use crate::schema::{Access, CatalogView};
use crate::{Gateway, Statement, TxnError, TxnResult};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    ReadCommitted,
    RepeatableRead,
    #[default]
    Serializable,
}

/// How far in the past a read-only transaction takes its snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Staleness {
    #[default]
    None,
    Exact(Duration),
    /// The latest time within this age that this node's replicas can serve by themselves.
    AtMost(Duration),
    At(Timestamp),
}

/// Cloning it is cheap. Dropping the last handle, statements' included, rolls it back.
#[derive(Clone)]
pub struct Transaction(Arc<Core>);

struct Core {
    gateway: Gateway,
    state: Mutex<State>,
}

pub(crate) struct TrackedRead {
    pub read: Read,
    /// The statement that made it.
    pub statement: Sequence,
}

#[derive(Default)]
pub(crate) struct State {
    pub isolation: Isolation,
    pub is_read_only: bool,
    pub staleness: Staleness,
    /// False for the transaction layer's own transactions, which need no definitions and so no lease.
    pub uses_catalog: bool,
    /// 0 before the first statement.
    pub snapshot: Timestamp,
    pin: Option<Pin>,
    /// As of the snapshot. The epoch stays that of the first statement.
    pub catalog: CatalogView,
    /// Tags the writes made now.
    pub sequence: Sequence,
    /// The sequence number at which the newest statement began.
    pub statement: Sequence,
    pub buffer: Buffer,
    pub reads: Vec<TrackedRead>,
    /// The reads that a constraint depends on. They have timestamps of their own, and are validated at every level.
    pub checks: Vec<TrackedRead>,
    /// See [`Statement::set_skimming`].
    pub is_skimming: bool,
    pub skimmed: Vec<Read>,
    /// Oldest first. Kept from the first savepoint on.
    pub claims: Option<Vec<Claim>>,
    pub lock_timeout: Option<Duration>,
    session: Option<i32>,
    pub objects: SmallVec<[(u32, Access); 4]>,
    pub recalled: Vec<(u32, Recall)>,
    pub changes_catalog: bool,
    /// It has used something that it can never be validated against, so it must not write.
    pub is_doomed: bool,
    pub stamps: Vec<Stamp>,
    /// The storages that it has had filled after its snapshot, and when. See [`Statement::begin_filling`].
    pub filled: Vec<(StorageId, Timestamp)>,
    pub partition: Option<Box<(StorageId, Span)>>,
    pub footprint: Footprint,
}

/// What a transaction holds outside itself, and has to give back.
#[derive(Default)]
pub(crate) struct Footprint {
    /// Set once it holds or waits for anything.
    pub id: Option<TxnId>,
    /// The splits that were asked for locks, as they were then.
    pub locked: SmallVec<[Span; 1]>,
    /// Cover its staged writes.
    pub staged: Vec<Span>,
    /// The processes that were told of its schema change.
    pub notified: Vec<Incarnation>,
}

impl Drop for Core {
    fn drop(&mut self) {
        self.gateway.release(std::mem::take(&mut self.state.get_mut().footprint));
    }
}

impl Transaction {
    pub(crate) fn new(gateway: Gateway, isolation: Isolation, uses_catalog: bool) -> Transaction {
        let state = Mutex::new(State { isolation, uses_catalog, ..State::default() });
        Transaction(Arc::new(Core { gateway, state }))
    }

    /// The transactions of one session on this node count as one in the search for deadlocks: while any of them waits,
    /// none can give up a lock.
    #[inline]
    pub fn set_session(&self, session: i32) {
        self.state().session = Some(session);
    }

    /// Promises that it will write and lock nothing more. If it has not yet, its reads need no tracking.
    pub fn set_read_only(&self) {
        let mut state = self.state();
        state.is_read_only = state.footprint.locked.is_empty() && !state.buffer.has_writes();
    }

    /// For a transaction that has read nothing. It becomes read-only, with the one snapshot that its next statement takes.
    pub fn set_staleness(&self, staleness: Staleness) {
        let mut state = self.state();
        (state.staleness, state.snapshot) = (staleness, 0);
        (state.isolation, state.is_read_only) = (Isolation::Serializable, true);
    }

    /// Takes the snapshot: each time under READ COMMITTED, and otherwise once.
    pub async fn statement(&self) -> TxnResult<Statement> {
        let (uses_catalog, staleness) = {
            let mut state = self.state();
            if state.snapshot != 0 && state.isolation != Isolation::ReadCommitted {
                return Ok(Statement::begin(self, &mut state));
            }
            if state.uses_catalog {
                state.pin.get_or_insert_with(|| self.gateway().host().pin_present());
            }
            (state.uses_catalog, state.staleness)
        };
        if staleness != Staleness::None {
            return Box::pin(self.statement_in_the_past(staleness)).await;
        }
        let snapshot = self.gateway().time().await?.latest;
        let catalog = if uses_catalog { self.gateway().catalog_at(snapshot).await? } else { CatalogView::default() };
        let mut state = self.state();
        if state.snapshot == 0 {
            state.catalog = catalog;
        }
        if snapshot > state.snapshot {
            (state.snapshot, state.catalog.version) = (snapshot, catalog.version);
        }
        state.reads.clear();
        Ok(Statement::begin(self, &mut state))
    }

    async fn statement_in_the_past(&self, staleness: Staleness) -> TxnResult<Statement> {
        let (gateway, host) = (self.gateway(), self.gateway().host());
        let now = match host.try_time().map(|time| time.latest).or(host.estimate_time()) {
            Some(now) => now,
            None => gateway.time().await?.latest,
        };
        let ago = |age: Duration| now.saturating_sub(age.as_nanos() as u64);
        let snapshot = match staleness {
            Staleness::Exact(age) => ago(age),
            Staleness::AtMost(age) => host.closed_timestamp().clamp(ago(age), now),
            Staleness::At(at) if at > now => return Err(TxnError::SnapshotInFuture),
            Staleness::At(at) => at,
            Staleness::None => now,
        };
        let (snapshot, pin) = (snapshot.max(1), host.pin(snapshot));
        let catalog = gateway.catalog_in_the_past(snapshot).await?;
        let mut state = self.state();
        (state.snapshot, state.catalog, state.pin) = (snapshot, catalog, Some(pin));
        Ok(Statement::begin(self, &mut state))
    }

    /// Confines its UPDATE or DELETE of the storage to a span. See [`Statement::partition`].
    pub fn set_partition(&self, storage: StorageId, span: Span) {
        self.state().partition = Some(Box::new((storage, span)));
    }

    pub fn has_written(&self) -> bool {
        self.state().buffer.has_writes()
    }

    /// Limits each wait for a row or a table from now on.
    #[inline]
    pub fn set_lock_timeout(&self, limit: Option<Duration>) {
        self.state().lock_timeout = limit;
    }

    pub fn rollback(&self) {
        let footprint = self.end().footprint;
        self.gateway().release(footprint);
    }

    #[inline]
    pub(crate) fn gateway(&self) -> &Gateway {
        &self.0.gateway
    }

    #[inline]
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    /// Leaves a state in which handles that are still about can read, but nothing can commit.
    pub(crate) fn end(&self) -> State {
        let mut state = self.state();
        let ended = State {
            snapshot: state.snapshot,
            pin: state.pin.clone(),
            is_read_only: true,
            is_doomed: true,
            ..State::default()
        };
        std::mem::replace(&mut *state, ended)
    }

    /// Moves the snapshot to `to` if the reads of earlier statements hold there; fails with `Conflict` if not. If this
    /// statement's own reads or definitions do not, it moves all the same and gives `Restart`.
    pub(crate) async fn move_snapshot(&self, to: Timestamp) -> TxnResult<()> {
        let (earlier, current, uses_catalog) = {
            let state = self.state();
            let is_current = |tracked: &&TrackedRead| tracked.statement == state.statement;
            let stale = || state.reads.iter().filter(|tracked| tracked.read.at < to);
            let earlier = stale().filter(|tracked| !is_current(tracked));
            let earlier: Vec<_> = earlier.map(|tracked| tracked.read.clone()).collect();
            // A check of this statement that no longer holds would fail the commit, so it is made again now.
            let checks = state.checks.iter().rev().take_while(is_current).filter(|tracked| tracked.read.at < to);
            let current = stale().filter(is_current).chain(checks).map(|tracked| &tracked.read);
            let current: Vec<_> = current.chain(state.skimmed.iter().filter(|read| read.at < to)).cloned().collect();
            (earlier, current, state.uses_catalog)
        };
        if !self.gateway().reads_hold(&earlier, to).await? {
            return Err(TxnError::Conflict);
        }
        let current_hold = self.gateway().reads_hold(&current, to).await?;
        let version = if uses_catalog { self.gateway().catalog_at(to).await?.version } else { 0 };
        let state = &mut *self.state();
        let must_restart = !current_hold || version != state.catalog.version;
        if must_restart {
            state.reads.retain(|tracked| tracked.statement != state.statement);
        }
        for tracked in &mut state.reads {
            tracked.read.at = to.max(tracked.read.at);
        }
        if to > state.snapshot {
            (state.snapshot, state.catalog.version) = (to, version);
        }
        if must_restart { Err(TxnError::Restart) } else { Ok(()) }
    }
}

impl State {
    /// Registers the transaction on first use, so that others can ask after it.
    pub fn id(&mut self, gateway: &Gateway) -> TxnId {
        *self.footprint.id.get_or_insert_with(|| {
            let id = gateway.new_txn_id(self.snapshot);
            gateway.0.registry.lock().register(id, self.session);
            id
        })
    }
}

impl Gateway {
    pub(crate) async fn reads_hold(&self, reads: &[Read], to: Timestamp) -> TxnResult<bool> {
        if reads.is_empty() {
            return Ok(true);
        }
        let refresh = |span: Span| async move {
            let operation = |part: &Span| Operation::Refresh { reads: Read::clip_all(reads, part), to };
            self.call_each(&span, &mut Trail::default(), operation).await
        };
        let spans = self.spans_touched(std::iter::empty(), reads.iter().map(|read| &read.span));
        let answers = try_join_all(spans.into_iter().map(refresh)).await?;
        Ok(answers.iter().flatten().all(|answer| matches!(answer, Answer::Done)))
    }

    /// The spans of the splits, as far as they are known, that hold any of the keys or ranges. In key order.
    pub(crate) fn spans_touched<'a>(
        &self,
        keys: impl Iterator<Item = &'a [u8]>,
        ranges: impl Iterator<Item = &'a Span>,
    ) -> Vec<Span> {
        let directory = self.host().directory();
        let mut spans: Vec<&Span> = Vec::new();
        let mut add = |span| {
            if let Err(position) = spans.binary_search_by(|known: &&Span| known.start.cmp(&(span as &Span).start)) {
                spans.insert(position, span);
            }
        };
        keys.for_each(|key| add(directory.route(key).span()));
        ranges.flat_map(|range| directory.overlapping(range)).for_each(|route| add(route.span()));
        spans.into_iter().cloned().collect()
    }

    /// Gives back what an ended transaction held. What does not arrive is found out by those who wait for it.
    pub(crate) fn release(&self, footprint: Footprint) {
        let Footprint { id: Some(id), locked, staged, notified } = footprint else { return };
        self.0.registry.lock().unregister(id);
        for span in locked {
            let gateway = self.clone();
            self.spawn(async move {
                let _ = gateway.call_each(&span, &mut Trail::default(), |_| Operation::Unlock(id)).await;
            });
        }
        if !staged.is_empty() {
            let gateway = self.clone();
            self.spawn(async move { gateway.unstage(id, &staged, true).await });
        }
        self.finish_change(id, notified);
    }
}
