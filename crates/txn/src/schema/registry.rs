//! What a node knows of its running transactions, of the schema changes under way, and of the catalog version.

use std::collections::BTreeMap;

use smallvec::SmallVec;
use tokio::sync::oneshot;
use weft_kv::Timestamp;
use weft_replica::inspection::RunningTransaction;
use weft_replica::protocol::{Incarnation, Recall, TxnId};

use super::CatalogView;

/// How a statement uses a table: PostgreSQL's ACCESS SHARE and ROW EXCLUSIVE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

fn is_hit(uses: &[(u32, Access)], object: u32, recall: Recall) -> bool {
    uses.iter().any(|&(used, access)| used == object && (access == Access::Write || recall == Recall::Everyone))
}

#[derive(Default)]
struct Running {
    objects: SmallVec<[(u32, Access); 4]>,
    waits_for: Vec<TxnId>,
    session: Option<i32>,
}

#[derive(Default)]
struct Change {
    recalls: Vec<(u32, Recall)>,
    /// Set once it has announced that it will commit, below this timestamp.
    deadline: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct Registry {
    /// By number.
    running: foldhash::HashMap<u64, Running>,
    changes: BTreeMap<TxnId, Change>,
    /// Rises each time the lease is found to have been taken away.
    pub(super) epoch: u64,
    pub(super) lease_end: Timestamp,
    /// The lease has been relied on since it was last renewed.
    pub(super) is_lease_used: bool,
    /// The newest catalog version, while it is known.
    pub(super) version: Option<Timestamp>,
    /// Rises whenever `version` is forgotten.
    pub(super) generation: u64,
    /// The highest snapshot that `version` was given out for.
    vouched: Timestamp,
    /// Dropping a sender wakes someone who waits for a table.
    watchers: Vec<oneshot::Sender<()>>,
}

impl Registry {
    pub fn register(&mut self, txn: TxnId, session: Option<i32>) {
        self.running.insert(txn.number, Running { session, ..Running::default() });
    }

    pub fn unregister(&mut self, txn: TxnId) {
        self.running.remove(&txn.number);
        self.watchers.clear();
    }

    /// The transaction, and the others of its session.
    pub fn companions(&self, txn: TxnId) -> Vec<TxnId> {
        let Some(session) = self.running.get(&txn.number).and_then(|own| own.session) else { return vec![txn] };
        let same = self.running.iter().filter(|(_, other)| other.session == Some(session));
        same.map(|(&number, _)| TxnId { number, ..txn }).collect()
    }

    /// Whom it or its companions wait for. `None` if it has ended.
    pub fn waits_for(&self, txn: TxnId) -> Option<Vec<TxnId>> {
        let waits = |own: &TxnId| self.running.get(&own.number).map(|running| running.waits_for.clone());
        Some(self.companions(txn).iter().map(waits).collect::<Option<Vec<_>>>()?.concat())
    }

    /// Those that belong to a session.
    pub fn running(&self, gateway: Incarnation) -> Vec<RunningTransaction> {
        let describe = |(&number, own): (&u64, &Running)| {
            Some(RunningTransaction {
                id: TxnId { number, gateway },
                session: own.session?,
                waits_for: own.waits_for.clone(),
            })
        };
        self.running.iter().filter_map(describe).collect()
    }

    pub fn set_waits_for(&mut self, txn: TxnId, others: Vec<TxnId>) {
        self.running.entry(txn.number).and_modify(|running| running.waits_for = others);
    }

    /// The catalog version at `at`, if this node can vouch for it.
    #[inline]
    pub(super) fn cached(&mut self, at: Timestamp) -> Option<CatalogView> {
        self.is_lease_used = true;
        self.cached_without_renewal(at)
    }

    #[inline]
    pub(super) fn cached_without_renewal(&mut self, at: Timestamp) -> Option<CatalogView> {
        let version = self.version.filter(|version| *version <= at && at < self.lease_end)?;
        self.vouched = self.vouched.max(at);
        Some(CatalogView { version, epoch: self.epoch })
    }

    pub(super) fn is_announced(&self) -> bool {
        self.changes.values().any(|change| change.deadline.is_some())
    }

    pub(super) fn lose_lease(&mut self) {
        (self.epoch, self.lease_end, self.is_lease_used) = (self.epoch + 1, 0, false);
        self.forget_version();
    }

    fn forget_version(&mut self) {
        self.version = None;
        self.generation += 1;
    }

    /// The schema changes that keep a transaction, which already uses `held`, from `wanted`.
    #[inline]
    pub(super) fn changes_against(
        &self,
        txn: Option<TxnId>,
        held: &[(u32, Access)],
        wanted: &[(u32, Access)],
    ) -> Vec<TxnId> {
        // A recall that is still waiting for this transaction is not in its way: that would be a needless deadlock.
        let blocks =
            |&(object, recall): &(u32, Recall)| is_hit(wanted, object, recall) && !is_hit(held, object, recall);
        let against = self.changes.iter().filter(|(id, change)| Some(**id) != txn && change.recalls.iter().any(blocks));
        against.map(|(id, _)| *id).collect()
    }

    pub(super) fn set_objects(&mut self, txn: TxnId, objects: &[(u32, Access)]) {
        self.running.entry(txn.number).and_modify(|running| running.objects = SmallVec::from_slice(objects));
    }

    /// Keeps new users off the object, and gives the numbers of the present ones.
    pub(super) fn recall(&mut self, txn: TxnId, object: u32, recall: Recall) -> Vec<u64> {
        let recalls = &mut self.changes.entry(txn).or_default().recalls;
        if !recalls.contains(&(object, recall)) {
            recalls.push((object, recall));
        }
        let mut users: Vec<_> = self
            .running
            .iter()
            .filter(|(_, running)| is_hit(&running.objects, object, recall))
            .map(|(number, _)| *number)
            .collect();
        users.sort_unstable();
        users
    }

    /// Gives the timestamp that the change must commit above; `None` if this node has not kept users off its objects.
    pub fn announce(&mut self, txn: TxnId, objects: &[(u32, Recall)], deadline: Timestamp) -> Option<Timestamp> {
        let change = self.changes.entry(txn).or_default();
        if !objects.iter().all(|object| change.recalls.contains(object)) {
            return None;
        }
        change.deadline = change.deadline.max(Some(deadline));
        self.forget_version();
        Some(self.vouched)
    }

    pub fn end_change(&mut self, txn: TxnId) {
        if self.changes.remove(&txn).is_some_and(|change| change.deadline.is_some()) {
            self.forget_version();
        }
        self.watchers.clear();
    }

    /// Ends a change whose gateway is gone, unless its commit could still arrive.
    pub(super) fn abandon_change(&mut self, txn: TxnId, earliest: Timestamp) {
        if self.changes.get(&txn).is_some_and(|change| change.deadline.is_none_or(|deadline| deadline <= earliest)) {
            self.end_change(txn);
        }
    }

    pub(super) fn changes(&self) -> Vec<TxnId> {
        self.changes.keys().copied().collect()
    }

    /// Ends when a transaction or a schema change does.
    pub(super) fn watch(&mut self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.watchers.retain(|watcher| !watcher.is_closed());
        self.watchers.push(sender);
        receiver
    }
}
