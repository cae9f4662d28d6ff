//! A session's advisory locks. The cluster knows only how strongly it holds each key; the counts are kept here.
//!
//! The lock table is in a leader's memory, and dies with it. Three rules keep a lock exclusive all the same:
//! - Whoever is granted a lock first shows it in its activity, then asks every node for a session that holds it in a
//!   conflicting mode, and gives it back if there is one. Of two holders, at least one sees the other.
//! - A node that cannot be asked loses its lease instead, which fences its commits and ends its sessions that hold locks.
//! - A holder asks for its locks again at intervals, which restores them under a new leader.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use weft_catalog::txn_error;
use weft_system::{AdvisoryKey, HeldLock};
use weft_txn::{AdvisoryLocks, Gateway, LockWait, TxnError};
use weft_types::{Oid, SqlResult};

use crate::presence::{Message, Presence};

const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Advisory {
    gateway: Gateway,
    database: Oid,
    process_id: i32,
    /// Requests to the cluster take turns, so that a late release cannot undo a later lock.
    cluster: tokio::sync::Mutex<AdvisoryLocks>,
    /// Has each hold, in its activity.
    presence: Arc<Presence>,
    /// The keys that the cluster may hold more strongly than the session does.
    unsettled: Mutex<Vec<AdvisoryKey>>,
    /// That of the node's lease when the locks were taken.
    epoch: AtomicU64,
}

/// Takes back a request that is refused or cancelled.
struct Attempt<'a> {
    advisory: &'a Arc<Advisory>,
    lock: HeldLock,
    is_shown: bool,
    is_granted: bool,
}

impl Attempt<'_> {
    fn take_back(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            self.advisory.release(1, |own| *own == self.lock);
        } else {
            self.advisory.unsettled.lock().push(self.lock.key);
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.advisory.presence.activity.lock().awaited_lock = None;
        if !self.is_granted {
            self.take_back();
            self.advisory.settle_soon();
        }
    }
}

impl Advisory {
    pub fn new(gateway: &Gateway, presence: Arc<Presence>, database: Oid, process_id: i32) -> Arc<Advisory> {
        let (cluster, (unsettled, epoch)) = (gateway.advisory_locks(process_id).into(), Default::default());
        let advisory =
            Arc::new(Advisory { gateway: gateway.clone(), database, process_id, cluster, presence, unsettled, epoch });
        tokio::spawn(keep_renewed(Arc::downgrade(&advisory)));
        advisory
    }

    fn name(&self, key: AdvisoryKey) -> Vec<u8> {
        [&self.database.to_be_bytes()[..], &key.number.to_be_bytes(), &[key.is_pair.into()]].concat()
    }

    pub async fn lock(self: &Arc<Self>, lock: HeldLock, waits: bool) -> SqlResult<bool> {
        let cluster = self.cluster.lock().await;
        self.weaken(&cluster).await?;
        let mut attempt = Attempt { advisory: self, lock, is_shown: false, is_granted: false };
        let wait = if waits { LockWait::Block } else { LockWait::NoWait };
        loop {
            self.presence.activity.lock().awaited_lock = Some(lock);
            match cluster.lock(&[self.name(lock.key)], lock.is_shared, wait).await {
                Err(TxnError::LockNotAvailable) => return Ok(false),
                outcome => outcome.map_err(txn_error)?,
            }
            let epoch = self.gateway.hold_lease().await.map_err(txn_error)?;
            self.check_held()?;
            self.epoch.store(epoch, Relaxed);
            {
                let mut activity = self.presence.activity.lock();
                activity.awaited_lock = None;
                activity.locks.push(lock);
            }
            attempt.is_shown = true;
            let rivals = Message::Rivals { database: self.database, process_id: self.process_id, lock };
            attempt.is_granted = rivals.broadcast_or_depose::<()>(&self.gateway).await?.is_empty();
            if attempt.is_granted || !waits {
                return Ok(attempt.is_granted);
            }
            attempt.take_back();
            self.weaken(&cluster).await?;
            tokio::time::sleep(RENEWAL_INTERVAL).await;
        }
    }

    /// Ends the session if others may have been granted its locks.
    pub fn check_held(&self) -> SqlResult<()> {
        if self.gateway.lease_epoch() == self.epoch.load(Relaxed) || self.presence.activity.lock().locks.is_empty() {
            return Ok(());
        }
        self.presence.interrupt.note_lost_lock();
        self.presence.interrupt.check()
    }

    async fn renew(&self) -> Result<(), TxnError> {
        let cluster = self.cluster.lock().await;
        let held = self.presence.activity.lock().locks.clone();
        let names = held.iter().map(|lock| (lock.is_shared, self.name(lock.key))).into_group_map();
        for (is_shared, names) in names {
            self.gateway.hold_lease().await?;
            cluster.regain(&names, is_shared, RENEWAL_INTERVAL).await?;
        }
        Ok(())
    }

    /// Forgets at most `most` of the holds that `is_released` accepts, and tells whether there were any.
    pub fn release(&self, most: usize, is_released: impl Fn(&HeldLock) -> bool) -> bool {
        let released: Vec<_> =
            self.presence.activity.lock().locks.extract_if(.., |lock| is_released(lock)).take(most).collect();
        self.unsettled.lock().extend(released.iter().map(|lock| lock.key));
        !released.is_empty()
    }

    /// Tells the cluster of what has been released.
    pub async fn settle(&self) -> SqlResult<()> {
        if self.unsettled.lock().is_empty() { Ok(()) } else { self.weaken(&*self.cluster.lock().await).await }
    }

    pub fn settle_soon(self: &Arc<Self>) {
        let advisory = self.clone();
        tokio::spawn(async move { advisory.settle().await });
    }

    async fn weaken(&self, cluster: &AdvisoryLocks) -> SqlResult<()> {
        while let Some(key) = { self.unsettled.lock().first().copied() } {
            let keep = self
                .presence
                .activity
                .lock()
                .locks
                .iter()
                .filter(|lock| lock.key == key)
                .map(|lock| lock.is_shared)
                .min();
            cluster.unlock(&self.name(key), keep).await.map_err(txn_error)?;
            self.unsettled.lock().remove(0);
        }
        Ok(())
    }
}

async fn keep_renewed(advisory: Weak<Advisory>) {
    loop {
        tokio::time::sleep(RENEWAL_INTERVAL).await;
        let Some(advisory) = advisory.upgrade() else { return };
        // A failure passes: whoever has one of the locks meanwhile finds this session, and gives it back.
        _ = advisory.renew().await;
        if advisory.check_held().is_err() {
            return;
        }
    }
}
