//! Serving a split: the state that requests share with the driver, and the checks that every request passes.

mod analysis;
mod commit;
mod inherit;
mod locks;
mod read;
mod stage;
mod stale;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;
use weft_kv::{NodeId, Span, SplitId, Timestamp};
use weft_store::Size;

use crate::command::Command;
use crate::driver::Event;
use crate::liveness::Pledges;
use crate::load::Meter;
use crate::protocol::{Answer, CommitId, Intent, Operation, Rejection, Reshape, TxnId};
use crate::staged::Piece;
use crate::state::SplitState;
use crate::timing::{MILLISECOND, POLL, READ_AHEAD, SECOND};
use crate::{Host, Interval, Nanos, within};
pub(crate) use locks::LockTable;

/// After this long, whoever waits for a prepared commit goes and settles it.
const STALLED: Nanos = 2 * POLL;

pub(crate) type Served<T = Answer> = Result<T, Rejection>;

/// A replica that has its split's state.
pub(crate) struct Replica {
    pub id: SplitId,
    pub shared: Mutex<Shared>,
    pub meter: Mutex<Meter>,
}

pub(crate) struct Shared {
    pub state: SplitState,
    pub leader: Option<NodeId>,
    /// Set once this replica leads and has applied all that earlier leaders committed.
    pub tenure: Option<Tenure>,
    pub locks: LockTable,
    pub closed: stale::Closed,
    pub next_piece: Option<Box<Piece>>,
    pub size: Size,
    pub is_size_stale: bool,
    /// The commits and prepares that have a timestamp but are not applied yet.
    proposed: Vec<Arc<Intent>>,
    /// Those of them whose locks may be passed on.
    logged: Vec<(Timestamp, TxnId)>,
    /// The commits whose refusal is proposed, and so may be applied before they are.
    pub refusing: Vec<CommitId>,
    /// Dropping a sender wakes a request that waits for that commit.
    watchers: Vec<(CommitId, oneshot::Sender<()>)>,
}

pub(crate) struct Tenure {
    pub term: u64,
    pub since: Nanos,
    pub pledges: Pledges,
    /// A cached lower bound.
    pub lease_end: Nanos,
    /// No read was served above it. Unknown until the clock is first read, unless it was handed over.
    pub read_mark: Option<Timestamp>,
    /// A split, a merge or a transfer is under way.
    pub is_paused: bool,
}

impl Tenure {
    /// Earlier leaders are bounded by the present time. It cannot be counted back to when this tenure began, because
    /// cluster time stands still between two time masters.
    pub fn read_mark(&mut self, time: Interval) -> &mut Timestamp {
        self.read_mark.get_or_insert(time.latest + READ_AHEAD)
    }

    /// For a successor, once the tenure is paused. `None` if it cannot be known without the time.
    pub fn final_read_mark(&mut self, host: &Host) -> Option<Timestamp> {
        host.try_time().map(|time| *self.read_mark(time)).or(self.read_mark)
    }
}

impl Replica {
    pub fn new(state: SplitState) -> Arc<Replica> {
        let id = state.descriptor.id;
        let shared = Shared {
            state,
            leader: None,
            tenure: None,
            locks: LockTable::default(),
            closed: stale::Closed::default(),
            next_piece: None,
            size: Size::default(),
            is_size_stale: true,
            proposed: Vec::new(),
            logged: Vec::new(),
            refusing: Vec::new(),
            watchers: Vec::new(),
        };
        Arc::new(Replica { id, shared: Mutex::new(shared), meter: Mutex::default() })
    }

    pub fn note_new_span(&self, host: &Host, shared: &mut Shared) {
        *self.meter.lock() = Meter::new(host.env.now());
        shared.is_size_stale = true;
        shared.wake_all();
    }
}

impl Shared {
    /// The commit is no longer on its way into the log: it was applied, or given up.
    pub fn withdraw(&mut self, id: CommitId) {
        for intent in self.proposed.extract_if(.., |intent| intent.id == id) {
            self.logged.retain(|(timestamp, _)| *timestamp != intent.timestamp);
        }
        self.watchers.retain(|(watched, _)| *watched != id);
    }

    /// Has every waiting request look again.
    pub fn wake_all(&mut self) {
        self.watchers.clear();
        self.locks.dismiss_waiters();
    }

    /// Drops all that only a leader has, which sends the waiting requests elsewhere.
    pub fn resign(&mut self) {
        self.tenure = None;
        self.locks = LockTable::default();
        self.next_piece = None;
        self.proposed.clear();
        self.logged.clear();
        self.refusing.clear();
        self.watchers.clear();
    }

    /// The tenure, while its lease holds and it is not paused.
    pub fn leased(&mut self, host: &Host, now: Nanos) -> Option<&mut Tenure> {
        let tenure = self.tenure.as_mut().filter(|tenure| !tenure.is_paused && self.state.frozen.is_none())?;
        if now >= tenure.lease_end {
            tenure.lease_end = host.liveness.lock().lease_end(host.id(), &self.state.descriptor, &tenure.pledges);
        }
        (now < tenure.lease_end).then_some(tenure)
    }

    fn leads_in(&self, term: u64) -> bool {
        self.tenure.as_ref().is_some_and(|tenure| tenure.term == term)
    }

    fn intents(&self) -> impl Iterator<Item = &Arc<Intent>> {
        self.proposed.iter().chain(self.state.prepared.values())
    }

    fn watch(&mut self, intent: Arc<Intent>) -> Watch {
        let (sender, changed) = oneshot::channel();
        self.watchers.retain(|(_, watcher)| !watcher.is_closed());
        self.watchers.push((intent.id, sender));
        Watch { intent, changed }
    }
}

/// A commit in flight that a request has to wait for.
struct Watch {
    intent: Arc<Intent>,
    changed: oneshot::Receiver<()>,
}

/// One request at the replica that it was addressed to.
pub(crate) struct Visit<'a> {
    pub host: &'a Host,
    pub replica: &'a Replica,
    /// What the caller takes the split to be. All its keys are inside.
    pub span: &'a Span,
}

/// The shared state, locked, of a leader that may serve now.
struct Serving<'a> {
    shared: MutexGuard<'a, Shared>,
    now: Nanos,
}

impl Serving<'_> {
    fn tenure(&mut self) -> &mut Tenure {
        self.shared.tenure.as_mut().expect("a serving replica has a tenure")
    }

    fn read_mark(&mut self, time: Interval) -> &mut Timestamp {
        self.tenure().read_mark(time)
    }
}

impl<'a> Visit<'a> {
    pub async fn serve(&self, operation: &Operation) -> Served {
        match operation {
            Operation::Get { storage, keys, at, columns } => self.get(*storage, keys, *at, *columns).await,
            Operation::Scan(spec) => self.scan(spec).await,
            Operation::Versions(spec) => self.versions(spec).await,
            Operation::Changes { storage, span, since, at } => self.changes(*storage, span, *since, *at).await,
            Operation::Refresh { reads, to } => self.refresh(reads, *to).await,
            Operation::Confirm { reads, to, rows } => self.confirm(reads, *to, *rows).await,
            Operation::Sample(spec) => self.sample(spec),
            Operation::Lock(request) => self.lock(request).await,
            Operation::Unlock(txn) => {
                self.enter()?.shared.locks.release(*txn);
                Ok(Answer::Done)
            }
            Operation::Weaken { txn, locks } => {
                let table = &mut self.enter()?.shared.locks;
                locks
                    .iter()
                    .for_each(|(storage, key, mode)| table.weaken(locks::lock_name(*storage, key), *txn, *mode));
                Ok(Answer::Done)
            }
            Operation::Commit { intent, deadline, settled } => self.commit(intent, *deadline, settled).await,
            Operation::Inquire(id) => self.inquire(*id).await,
            Operation::Decide(id, outcome) => self.decide(*id, *outcome).await,
            Operation::Stage(flush) => self.stage(flush).await,
            Operation::ReadStaged { txn, shadow, keys, visibility } => self.read_staged(*txn, shadow, keys, visibility),
            Operation::Unstage { txn, .. } if !self.enter()?.shared.state.stages.contains_key(txn) => Ok(Answer::Done),
            &Operation::Unstage { txn, has_ended } => self.replicate(Command::Unstage { txn, has_ended }).await,
            Operation::Destroy(storage) => self.replicate(Command::Destroy(*storage)).await,
            Operation::Cluster(change) => self.replicate(Command::Cluster(change.clone())).await,
            Operation::Reshape(change) => self.reshape(change).await,
            Operation::Place(step) => {
                self.enter()?;
                self.host.notify(Event::Place(self.replica.id, step.clone()));
                Ok(Answer::Done)
            }
        }
    }

    /// The redirect is left empty, for the host to fill in once this replica is unlocked.
    fn enter(&self) -> Served<Serving<'a>> {
        let mut shared = self.replica.shared.lock();
        let now = self.host.env.now();
        if shared.leased(self.host, now).is_none() || shared.state.descriptor.span != *self.span {
            return Err(Rejection::Redirect(Vec::new()));
        }
        Ok(Serving { shared, now })
    }

    /// Also gives the cluster time, which a node without it cannot serve.
    fn enter_timed(&self) -> Served<(Serving<'a>, Interval)> {
        let serving = self.enter()?;
        let time = self.host.clock.lock().read(serving.now).ok_or(Rejection::Redirect(Vec::new()))?;
        Ok((serving, time))
    }

    async fn wait_for(&self, watch: Watch, patience: Nanos) -> Served<()> {
        // Nobody will bring the outcome of a prepare whose gateway is gone.
        let is_orphan = watch.intent.is_prepare() && !self.host.is_running(watch.intent.id.gateway);
        match within(&*self.host.env, if is_orphan { MILLISECOND } else { patience }, watch.changed).await {
            None if watch.intent.is_prepare() => {
                Err(Rejection::Stalled { id: watch.intent.id, participants: watch.intent.participants.clone() })
            }
            _ => Ok(()),
        }
    }

    async fn replicate(&self, command: Command) -> Served {
        let applied = self.propose(&mut self.enter()?, command);
        self.applied(applied).await
    }

    async fn reshape(&self, change: &Reshape) -> Served {
        let applied = match change {
            Reshape::Thaw { .. } => {
                let shared = Some(self.replica.shared.lock()).filter(|shared| shared.tenure.is_some());
                let mut serving = Serving { shared: shared.ok_or(Rejection::Redirect(Vec::new()))?, now: 0 };
                self.propose(&mut serving, Command::Reshape(change.clone(), 0))
            }
            _ => {
                let (mut serving, time) = self.enter_timed()?;
                // Others may serve the keys, or come to share them, before this replica has applied the change.
                serving.tenure().is_paused = !matches!(change, Reshape::Unpin(_) | Reshape::Release { .. });
                let read_mark = *serving.read_mark(time);
                self.propose(&mut serving, Command::Reshape(change.clone(), read_mark))
            }
        };
        self.applied(applied).await
    }

    /// Proposals keep the order in which the leader admitted them, because it is still locked.
    fn propose(&self, serving: &mut Serving<'_>, command: Command) -> oneshot::Receiver<Answer> {
        let (reply, applied) = oneshot::channel();
        self.host.notify(Event::Propose { split: self.replica.id, term: serving.tenure().term, command, reply });
        applied
    }

    async fn applied(&self, applied: oneshot::Receiver<Answer>) -> Served {
        applied.await.map_err(|_| Rejection::Uncertain)
    }

    /// Holds writers back while checkpoints are behind: a little at first, and fully at three times the usual buffer.
    async fn admit_write(&self) {
        let usual = self.host.options.buffer_bytes;
        for _ in 0..10 * SECOND / (10 * MILLISECOND) {
            let excess = self.host.store.buffered_bytes().saturating_sub(2 * usual).min(usual);
            if excess > 0 {
                self.host.env.sleep(10 * MILLISECOND * excess as u64 / usual as u64).await;
            }
            if excess < usual {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenure_that_waited_for_a_new_time_master_commits_above_all_that_the_old_one_told() {
        let pledges = Pledges::new();
        let mut tenure = Tenure { term: 2, since: 0, pledges, lease_end: 0, read_mark: None, is_paused: false };
        let last_told = 9 * SECOND;
        let resumed = Interval { earliest: last_told + 1, latest: last_told + 1 };
        assert!(*tenure.read_mark(resumed) > last_told + READ_AHEAD);
    }
}
