//! A session's advisory locks. The cluster knows only how strongly it holds each key; the counts are kept here.

use std::sync::Arc;

use parking_lot::Mutex;
use weft_catalog::txn_error;
use weft_system::{AdvisoryKey, HeldLock};
use weft_txn::{AdvisoryLocks, Gateway, LockWait};
use weft_types::{SqlResult, SqlState};

use crate::presence::Presence;

pub(crate) struct Advisory {
    /// Requests to the cluster take turns, so that a late release cannot undo a later lock.
    cluster: tokio::sync::Mutex<AdvisoryLocks>,
    /// Has each hold, in its activity.
    presence: Arc<Presence>,
    /// The keys that the cluster may hold more strongly than the session does.
    unsettled: Mutex<Vec<AdvisoryKey>>,
}

/// Leaves the queue if the wait is cancelled.
struct Waiting<'a>(&'a Arc<Advisory>, Option<AdvisoryKey>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.presence.activity.lock().awaited_lock = None;
        if let Some(key) = self.1 {
            self.0.unsettled.lock().push(key);
            self.0.settle_soon();
        }
    }
}

impl Advisory {
    pub fn new(gateway: &Gateway, presence: Arc<Presence>) -> Arc<Advisory> {
        Arc::new(Advisory { cluster: gateway.advisory_locks().into(), presence, unsettled: Mutex::default() })
    }

    fn name(&self, key: AdvisoryKey) -> Vec<u8> {
        [&self.presence.activity.lock().database.to_be_bytes()[..], &key.number.to_be_bytes(), &[key.is_pair.into()]]
            .concat()
    }

    pub async fn lock(self: &Arc<Self>, lock: HeldLock, waits: bool) -> SqlResult<bool> {
        let cluster = self.cluster.lock().await;
        self.weaken(&cluster).await?;
        let mut waiting = Waiting(self, Some(lock.key));
        self.presence.activity.lock().awaited_lock = Some(lock);
        let wait = if waits { LockWait::Block } else { LockWait::NoWait };
        match cluster.lock(&self.name(lock.key), lock.is_shared, wait).await.map_err(txn_error) {
            Ok(()) => self.presence.activity.lock().locks.push(lock),
            Err(error) if !waits && error.state == SqlState::LOCK_NOT_AVAILABLE => return Ok(false),
            Err(error) => return Err(error),
        }
        waiting.1 = None;
        Ok(true)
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
