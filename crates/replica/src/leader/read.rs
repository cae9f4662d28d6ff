//! Snapshot reads, and locking reads.

use weft_kv::{Columns, Key, Row, Span, StorageId, Timestamp, WriteBatch};
use weft_store::{ScanSpec, StoreResult, View};

use super::locks::lock_name;
use super::{STALLED, Served, Visit, Watch};
use crate::counters::count;
use crate::protocol::{Answer, LockRequest, Read, Rejection, Rows, TxnId};
use crate::timing::READ_AHEAD;
use crate::{Nanos, within};

/// Why a read cannot go ahead yet.
enum Delay {
    Commit(Watch),
    Clock(Nanos),
}

impl Visit<'_> {
    pub(super) async fn get(&self, storage: StorageId, keys: &[Key], at: Timestamp, columns: Columns) -> Served {
        self.begin_read(at, |writes| changes_any(writes, storage, keys, columns)).await?;
        self.count_rows(storage, keys.len());
        let view = self.host.store.view();
        Ok(Answer::Rows(keys.iter().map(|key| view.row(storage, key, at, columns)).collect::<StoreResult<_>>()?))
    }

    pub(super) async fn scan(&self, spec: &ScanSpec) -> Served {
        self.begin_read(spec.at, |writes| writes.changes(spec.storage, &spec.span, spec.columns)).await?;
        let chunk = self.host.store.view().scan(spec)?;
        self.count_rows(spec.storage, chunk.examined);
        Ok(Answer::Chunk(chunk))
    }

    pub(super) async fn changes(&self, storage: StorageId, span: &Span, since: Timestamp, at: Timestamp) -> Served {
        self.begin_read(at, |writes| writes.changes(storage, span, Columns::ALL)).await?;
        let view = self.host.store.view();
        let rows = view.keys_changed_after(storage, span, since)?.into_iter().map(|key| {
            let row = view.row(storage, &key, at, Columns::ALL)?;
            Ok((key, row))
        });
        Ok(Answer::Changes(rows.collect::<StoreResult<_>>()?))
    }

    pub(super) async fn refresh(&self, reads: &[Read], to: Timestamp) -> Served {
        self.begin_read(to, |writes| changes_reads(writes, reads)).await?;
        Ok(if reads_hold(&self.host.store.view(), reads, to)? { Answer::Done } else { Answer::Invalid })
    }

    pub(super) async fn lock(&self, request: &LockRequest) -> Served {
        if let Some(blockers) = self.acquire(request).await? {
            return Ok(Answer::Blocked(blockers));
        }
        let &LockRequest { storage, ref keys, snapshot, .. } = request;
        let columns = request.mode.columns();
        let at = self.begin_read_from(snapshot, true, |writes| changes_any(writes, storage, keys, columns)).await?;
        self.count_rows(storage, keys.len());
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
        Ok(Answer::Locked { rows, at, is_newer })
    }

    fn count_rows(&self, storage: StorageId, rows: usize) {
        if storage >= StorageId::FIRST_FREE {
            count(&self.host.counters.rows_read, rows);
        }
    }

    /// Takes the locks in order. If one is not to be had in time, gives who is in the way.
    async fn acquire(&self, request: &LockRequest) -> Served<Option<Vec<TxnId>>> {
        let &LockRequest { txn, storage, mode, .. } = request;
        // Only once: two waiters that took each other for dead would otherwise wake each other for ever.
        let mut evict = &request.evict[..];
        let (mut keys, mut is_patient) = (&request.keys[..], request.patience > 0);
        loop {
            let turn = {
                let locks = &mut self.enter()?.shared.locks;
                std::mem::take(&mut evict).iter().for_each(|ended| locks.release(*ended));
                keys = &keys
                    [keys.iter().take_while(|key| locks.try_acquire(lock_name(storage, key), txn, mode)).count()..];
                match keys.first().map(|key| lock_name(storage, key)) {
                    None => return Ok(None),
                    Some(name) if is_patient => locks.enqueue(name, txn, mode),
                    Some(name) => {
                        let blockers = locks.blockers(name, txn, mode);
                        if request.patience == 0 {
                            locks.leave_queue(name, txn);
                        }
                        return Ok(Some(blockers));
                    }
                }
            };
            is_patient = within(&*self.host.env, request.patience, turn).await.is_some();
        }
    }

    async fn begin_read(&self, at: Timestamp, is_affected: impl Fn(&WriteBatch) -> bool) -> Served<Timestamp> {
        self.begin_read_from(at, false, is_affected).await
    }

    /// Makes the rows that `is_affected` describes final as of a timestamp, and safe to show. That is `from`, or with
    /// `wants_latest` one that no commit of those rows is above.
    async fn begin_read_from(
        &self,
        from: Timestamp,
        wants_latest: bool,
        is_affected: impl Fn(&WriteBatch) -> bool,
    ) -> Served<Timestamp> {
        let (at, newest) = loop {
            let delay = {
                let (mut serving, time) = self.enter_timed()?;
                let last_commit = serving.shared.state.last_commit;
                let (at, horizon) = if wants_latest { (from.max(last_commit), Timestamp::MAX) } else { (from, from) };
                if from > time.earliest + READ_AHEAD {
                    Delay::Clock(from - time.earliest - READ_AHEAD)
                } else {
                    // Raised first, so that commits admitted during a wait cannot prolong it.
                    let mark = serving.read_mark(time);
                    *mark = at.max(*mark);
                    let in_flight = serving.shared.intents();
                    let blocker =
                        { in_flight }.find(|intent| intent.timestamp <= horizon && is_affected(&intent.writes));
                    match blocker.cloned() {
                        Some(intent) => Delay::Commit(serving.shared.watch(intent)),
                        None => {
                            serving.shared.load.reads += 1;
                            match at.min(last_commit) {
                                newest if newest <= time.earliest => return Ok(at),
                                newest => break (at, newest),
                            }
                        }
                    }
                }
            };
            match delay {
                Delay::Commit(watch) => self.wait_for(watch, STALLED).await?,
                Delay::Clock(duration) => self.host.env.sleep(duration).await,
            }
        };
        // The rows may have moved away during the wait.
        self.host.wait_until_past(newest).await.ok_or(Rejection::Redirect(Vec::new()))?;
        self.enter()?;
        Ok(at)
    }
}

fn changes_any(writes: &WriteBatch, storage: StorageId, keys: &[Key], columns: Columns) -> bool {
    keys.iter().any(|key| writes.find(storage, key).is_some_and(|write| write.changed.intersects(columns)))
}

pub(super) fn changes_reads(writes: &WriteBatch, reads: &[Read]) -> bool {
    !writes.is_empty() && reads.iter().any(|read| writes.changes(read.storage, &read.span, read.columns))
}

pub(super) fn reads_hold(view: &View, reads: &[Read], at: Timestamp) -> StoreResult<bool> {
    for read in reads.iter().filter(|read| read.at < at) {
        let counts = |row: Option<&Row>| read.sought.as_ref().is_none_or(|sought| sought.matches(row));
        if view.differs_where(read.storage, &read.span, read.columns, read.at..at, counts)? {
            return Ok(false);
        }
    }
    Ok(true)
}
