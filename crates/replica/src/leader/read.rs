//! Snapshot reads, and locking reads.

use weft_kv::{Columns, Key, Row, Span, StorageId, Timestamp, key_after};
use weft_store::{ScanChunk, ScanSpec, StoreResult, VersionSpec, View};

use super::inherit::has_logged;
use super::locks::lock_name;
use super::{STALLED, Served, Shared, Visit, Watch};
use crate::command::Command;
use crate::counters::count;
use crate::protocol::{Answer, Intent, LockPurpose, LockRequest, Read, Rejection, Rows, TxnId};
use crate::staged::Shadow;
use crate::timing::{READ_AHEAD, TICK};
use crate::{Host, Nanos, within};

enum Acquired {
    /// In memory. These shadows of other transactions may still be in the way.
    All(Vec<(TxnId, Shadow)>),
    Blocked(Vec<TxnId>),
}

/// When a read can go ahead.
enum Admission {
    Now(Timestamp),
    /// Once the time is surely past the newest commit that it could see.
    Past {
        at: Timestamp,
        newest: Timestamp,
    },
    /// It has to ask again.
    AfterCommit(Watch),
    AfterPause(Nanos),
}

impl Visit<'_> {
    pub(super) async fn get(&self, storage: StorageId, keys: &[Key], at: Timestamp, columns: Columns) -> Served {
        self.begin_read(at, |intent| intent.changes_any(storage, keys, columns)).await?;
        Ok(self.get_begun(storage, keys, at, columns)?)
    }

    pub(super) async fn scan(&self, spec: &ScanSpec) -> Served {
        self.begin_read(spec.at, |intent| intent.changes(spec.storage, &spec.span, spec.columns)).await?;
        Ok(Answer::Chunk(self.scan_begun(spec)?))
    }

    /// Like [`Visit::get`] of one key, if that needs no wait and does not fail.
    #[inline]
    pub fn get_now(&self, storage: StorageId, key: &Key, at: Timestamp, columns: Columns) -> Option<Option<Row>> {
        let keys = std::slice::from_ref(key);
        self.begin_read_now(at, |intent| intent.changes_any(storage, keys, columns))?;
        self.replica.meter.lock().get(storage, keys);
        count_rows(self.host, storage, 1);
        self.host.store.view().row(storage, key, at, columns).ok()
    }

    pub fn get_all_now(&self, storage: StorageId, keys: &[Key], at: Timestamp, columns: Columns) -> Option<Answer> {
        self.begin_read_now(at, |intent| intent.changes_any(storage, keys, columns))?;
        self.get_begun(storage, keys, at, columns).ok()
    }

    fn get_begun(&self, storage: StorageId, keys: &[Key], at: Timestamp, columns: Columns) -> StoreResult<Answer> {
        self.replica.meter.lock().get(storage, keys);
        read_rows(self.host, &self.host.store.view(), storage, keys, at, columns)
    }

    pub fn scan_now(&self, spec: &ScanSpec) -> Option<ScanChunk> {
        self.begin_read_now(spec.at, |intent| intent.changes(spec.storage, &spec.span, spec.columns))?;
        self.scan_begun(spec).ok()
    }

    fn scan_begun(&self, spec: &ScanSpec) -> StoreResult<ScanChunk> {
        let chunk = read_chunk(self.host, &self.host.store.view(), spec)?;
        self.replica.meter.lock().scan(spec.storage, chunk.examined, || {
            let ends = || chunk.slices.first().into_iter().chain(chunk.slices.last());
            let first = ends().map(|slice| slice.page.key(slice.rows.start)).min();
            let last = ends().map(|slice| slice.page.key(slice.rows.end - 1)).max();
            first.zip(last).unwrap_or_else(|| (spec.span.start.clone(), spec.span.start.clone()))
        });
        Ok(chunk)
    }

    pub(super) async fn changes(&self, storage: StorageId, span: &Span, since: Timestamp, at: Timestamp) -> Served {
        self.begin_read(at, |intent| intent.changes(storage, span, Columns::ALL)).await?;
        let view = self.host.store.view();
        let rows = view.keys_changed_after(storage, span, since)?.into_iter().map(|key| {
            let row = view.row(storage, &key, at, Columns::ALL)?;
            Ok((key, row))
        });
        Ok(Answer::Changes(rows.collect::<StoreResult<_>>()?))
    }

    pub(super) async fn versions(&self, spec: &VersionSpec) -> Served {
        self.begin_read(spec.at, |intent| intent.changes(spec.storage, &spec.span, Columns::ALL)).await?;
        Ok(Answer::Chunk(self.host.store.view().versions(spec)?))
    }

    pub(super) async fn refresh(&self, reads: &[Read], to: Timestamp) -> Served {
        // A commit that changes nothing is not in the way of a read, but it is what an heir has to wait for.
        let is_inherited_from =
            |intent: &Intent| reads.iter().any(|read| read.is_inherited && read.at == intent.timestamp);
        self.begin_read(to, |intent| intent.changes_reads(reads) || is_inherited_from(intent)).await?;
        Ok(if reads_hold(&self.host.store.view(), reads, to, &[])? { Answer::Done } else { Answer::Invalid })
    }

    pub(super) async fn lock(&self, request: &LockRequest) -> Served {
        if request.purpose == LockPurpose::Probe {
            return Box::pin(self.probe(request)).await;
        }
        let shadows = match self.acquire(request).await? {
            Acquired::All(shadows) => shadows,
            Acquired::Blocked(blockers) => return Ok(Answer::Blocked(blockers)),
        };
        if !shadows.is_empty()
            && let Some(holder) = self.staged_blocker(request, shadows)?
        {
            if request.evict.contains(&holder) {
                self.replicate(Command::Unstage { txn: holder, has_ended: false }).await?;
                return Ok(Answer::Blocked(Vec::new()));
            }
            // Staged rows have no queue.
            self.host.env.sleep(request.patience.min(2 * TICK)).await;
            return Ok(Answer::Blocked(vec![holder]));
        }
        if let LockPurpose::Overwrite { shown } = request.purpose
            && let Some(answer) = self.inherit(request, shown)?
        {
            return Ok(answer);
        }
        let &LockRequest { storage, ref keys, snapshot, .. } = request;
        let columns = request.mode.columns();
        let at = self.begin_read_from(snapshot, true, |intent| intent.changes_any(storage, keys, columns)).await?;
        count_rows(self.host, storage, keys.len());
        let (view, mut rows, mut is_newer) = (self.host.store.view(), Rows::new(), false);
        for key in keys {
            let version = view.get(storage, key, at, columns)?;
            is_newer |= match &version {
                _ if at == snapshot => false,
                Some(version) if version.timestamp <= snapshot => false,
                Some(_) if columns == Columns::ALL => true,
                _ => view.differs(storage, &Span::point(key), columns, snapshot, at)?,
            };
            rows.push(version.and_then(|version| version.row));
        }
        Ok(Answer::Locked { rows, at, is_newer, is_inherited: false })
    }

    async fn probe(&self, request: &LockRequest) -> Served {
        let &LockRequest { txn, storage, ref keys, snapshot, .. } = request;
        let (Some(first), Some(last)) = (keys.first(), keys.last()) else { return Ok(Answer::Vacant(snapshot)) };
        let (span, columns) = (Span::new(first, &key_after(last)), Columns::EXISTENCE);
        let shadows = {
            let Shared { locks, state, .. } = &*self.enter()?.shared;
            locks
                .are_free(keys.iter().map(|key| lock_name(storage, key)), txn)
                .then(|| state.shadows_against(txn, storage))
        };
        let Some(shadows) = shadows else { return Ok(Answer::Blocked(Vec::new())) };
        if let Some(holder) = self.staged_blocker(request, shadows)? {
            return Ok(Answer::Blocked(vec![holder]));
        }
        let is_affected =
            |intent: &Intent| intent.changes(storage, &span, columns) && intent.changes_any(storage, keys, columns);
        let at = self.begin_read_from(snapshot, true, is_affected).await?;
        let view = self.host.store.view();
        // Most loads are into a range that is empty.
        let front = view.scan(&ScanSpec { storage, span: span.clone(), at, columns, reverse: false, max_rows: 1 })?;
        if front.rows() > 0 || front.covered != span {
            for key in keys {
                if view.row(storage, key, at, columns)?.is_some() {
                    return Ok(Answer::Blocked(Vec::new()));
                }
            }
        }
        Ok(Answer::Vacant(at))
    }

    /// Takes the locks in order. If one is not to be had in time, gives who is in the way.
    async fn acquire(&self, request: &LockRequest) -> Served<Acquired> {
        let &LockRequest { txn, storage, mode, .. } = request;
        // Only once: two waiters that took each other for dead would otherwise wake each other for ever.
        let (mut evict, mut looks_for_dead) = (&request.evict[..], true);
        let (mut keys, mut is_patient) = (&request.keys[..], request.patience > 0);
        loop {
            let turn = {
                let Shared { locks, state, logged, .. } = &mut *self.enter()?.shared;
                std::mem::take(&mut evict).iter().for_each(|ended| locks.release(*ended));
                keys = &keys
                    [keys.iter().take_while(|key| locks.try_acquire(lock_name(storage, key), txn, mode)).count()..];
                match keys.first().map(|key| lock_name(storage, key)) {
                    None => return Ok(Acquired::All(state.shadows_against(txn, storage))),
                    Some(name) if std::mem::take(&mut looks_for_dead) => {
                        let is_heir = matches!(request.purpose, LockPurpose::Overwrite { .. });
                        locks.release_holders(name, |holder| {
                            holder != txn
                                && (is_heir && has_logged(logged, holder) || !self.host.is_running(holder.gateway))
                        });
                        continue;
                    }
                    Some(name) if is_patient => locks.enqueue(name, txn, mode),
                    Some(name) => {
                        let blockers = locks.blockers(name, txn, mode);
                        if request.patience == 0 {
                            locks.leave_queue(name, txn);
                        }
                        return Ok(Acquired::Blocked(blockers));
                    }
                }
            };
            is_patient = within(&*self.host.env, request.patience, turn).await.is_some();
        }
    }

    async fn begin_read(&self, at: Timestamp, is_affected: impl Fn(&Intent) -> bool) -> Served<Timestamp> {
        self.begin_read_from(at, false, is_affected).await
    }

    /// Makes the rows that `is_affected` describes final as of a timestamp, and safe to show. That is `from`, or with
    /// `wants_latest` one that no commit of those rows is above.
    async fn begin_read_from(
        &self,
        from: Timestamp,
        wants_latest: bool,
        is_affected: impl Fn(&Intent) -> bool,
    ) -> Served<Timestamp> {
        let (at, newest) = loop {
            match self.admit_read(from, wants_latest, &is_affected)? {
                Admission::Now(at) => return Ok(at),
                Admission::Past { at, newest } => break (at, newest),
                Admission::AfterCommit(watch) => self.wait_for(watch, STALLED).await?,
                Admission::AfterPause(duration) => self.host.env.sleep(duration).await,
            }
        };
        // The rows may have moved away during the wait.
        self.host.wait_until_past(newest).await.ok_or(Rejection::Redirect(Vec::new()))?;
        self.enter()?;
        Ok(at)
    }

    #[inline]
    fn begin_read_now(&self, at: Timestamp, is_affected: impl Fn(&Intent) -> bool) -> Option<()> {
        matches!(self.admit_read(at, false, is_affected), Ok(Admission::Now(_))).then_some(())
    }

    #[inline]
    fn admit_read(
        &self,
        from: Timestamp,
        wants_latest: bool,
        is_affected: impl Fn(&Intent) -> bool,
    ) -> Served<Admission> {
        let (mut serving, time) = self.enter_timed()?;
        if from > time.earliest + READ_AHEAD {
            return Ok(Admission::AfterPause(from - time.earliest - READ_AHEAD));
        }
        let last_commit = serving.shared.state.last_commit;
        let (at, horizon) = if wants_latest { (from.max(last_commit), Timestamp::MAX) } else { (from, from) };
        // Raised first, so that commits admitted during a wait cannot prolong it.
        let mark = serving.read_mark(time);
        *mark = at.max(*mark);
        let blocker =
            serving.shared.intents().find(|intent| intent.timestamp <= horizon && is_affected(intent)).cloned();
        Ok(match blocker {
            Some(intent) => Admission::AfterCommit(serving.shared.watch(intent)),
            None if at.min(last_commit) <= time.earliest => Admission::Now(at),
            None => Admission::Past { at, newest: at.min(last_commit) },
        })
    }
}

#[inline]
pub(super) fn read_rows(
    host: &Host,
    view: &View,
    storage: StorageId,
    keys: &[Key],
    at: Timestamp,
    columns: Columns,
) -> StoreResult<Answer> {
    count_rows(host, storage, keys.len());
    Ok(Answer::Rows(keys.iter().map(|key| view.row(storage, key, at, columns)).collect::<StoreResult<_>>()?))
}

pub(super) fn read_chunk(host: &Host, view: &View, spec: &ScanSpec) -> StoreResult<ScanChunk> {
    view.scan(spec).inspect(|chunk| count_rows(host, spec.storage, chunk.examined))
}

fn count_rows(host: &Host, storage: StorageId, rows: usize) {
    if storage >= StorageId::FIRST_FREE {
        count(&host.counters.rows_read, rows);
    }
}

/// The commits at the `logged` timestamps are taken to succeed.
pub(super) fn reads_hold(view: &View, reads: &[Read], at: Timestamp, logged: &[Timestamp]) -> StoreResult<bool> {
    for read in reads.iter().filter(|read| read.is_inherited && !logged.contains(&read.at)) {
        let stored = view.get(read.storage, &read.span.start, read.at, Columns::EXISTENCE)?;
        if stored.is_none_or(|version| version.timestamp != read.at) {
            return Ok(false);
        }
    }
    for read in reads.iter().filter(|read| read.at < at) {
        let counts = |row: Option<&Row>| read.sought.as_ref().is_none_or(|sought| sought.matches(row));
        if view.differs_where(read.storage, &read.span, read.columns, read.at..at, counts)? {
            return Ok(false);
        }
    }
    Ok(true)
}
