//! Locks on names that mean nothing to the database. Like row locks, they are lost if their split's leader dies.

use weft_kv::Key;
use weft_replica::protocol::Operation;

use crate::{Gateway, Isolation, LockMode, LockWait, Transaction, TxnResult, system};

/// One owner's locks. Dropping it frees them all.
pub struct AdvisoryLocks(Transaction);

impl Gateway {
    pub fn advisory_locks(&self) -> AdvisoryLocks {
        AdvisoryLocks(Transaction::new(self.clone(), Isolation::ReadCommitted, false))
    }
}

fn key(name: &[u8]) -> Key {
    system::key(&[]).into_iter().chain(name.iter().copied()).collect()
}

fn mode(is_shared: bool) -> LockMode {
    if is_shared { LockMode::Share } else { LockMode::Update }
}

impl AdvisoryLocks {
    /// After a wait that was cancelled, call [`AdvisoryLocks::unlock`] to leave the queue.
    pub async fn lock(&self, name: &[u8], is_shared: bool, wait: LockWait) -> TxnResult<()> {
        self.0.statement().await?.acquire(system::ADVISORY, &[&key(name)], mode(is_shared), wait).await.map(drop)
    }

    /// `keep` says whether what remains of the lock, if anything, is shared.
    pub async fn unlock(&self, name: &[u8], keep: Option<bool>) -> TxnResult<()> {
        let Some(txn) = self.0.state().footprint.id else { return Ok(()) };
        let operation = Operation::Weaken { txn, locks: vec![(system::ADVISORY, key(name), keep.map(mode))] };
        self.0.gateway().call_at(&key(name), &operation).await.map(drop)
    }
}
