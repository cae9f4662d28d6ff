//! Locks on names that mean nothing to the database. Like row locks, they are lost if their split's leader dies, until
//! their owner regains them.

use std::time::Duration;

use weft_kv::Key;
use weft_replica::protocol::Operation;

use crate::{Gateway, Isolation, LockMode, LockWait, Transaction, TxnResult, system};

/// One owner's locks. Dropping it frees them all.
pub struct AdvisoryLocks(Transaction);

impl Gateway {
    /// See [`Transaction::set_session`].
    pub fn advisory_locks(&self, session: i32) -> AdvisoryLocks {
        let transaction = Transaction::new(self.clone(), Isolation::ReadCommitted, false);
        transaction.set_session(session);
        AdvisoryLocks(transaction)
    }
}

fn key(name: &[u8]) -> Key {
    system::key(&[]).iter().chain(name).copied().collect()
}

fn mode(is_shared: bool) -> LockMode {
    if is_shared { LockMode::Share } else { LockMode::Update }
}

impl AdvisoryLocks {
    /// After a wait that was cancelled, call [`AdvisoryLocks::unlock`] to leave the queue.
    pub async fn lock(&self, names: &[Vec<u8>], is_shared: bool, wait: LockWait) -> TxnResult<()> {
        let mut keys: Vec<Key> = names.iter().map(|name| key(name)).collect();
        keys.sort_unstable();
        keys.dedup();
        let statement = self.0.statement().await?;
        statement.lock_names(system::ADVISORY, &keys, mode(is_shared), wait).await
    }

    /// Asks again for locks that are held, in case their leader has changed. It must not be cancelled.
    pub async fn regain(&self, names: &[Vec<u8>], is_shared: bool, patience: Duration) -> TxnResult<()> {
        self.0.set_lock_timeout(Some(patience));
        let outcome = self.lock(names, is_shared, LockWait::Block).await;
        self.0.set_lock_timeout(None);
        outcome
    }

    /// `keep` says whether what remains of the lock, if anything, is shared.
    pub async fn unlock(&self, name: &[u8], keep: Option<bool>) -> TxnResult<()> {
        let Some(txn) = self.0.state().footprint.id else { return Ok(()) };
        let operation = Operation::Weaken { txn, locks: vec![(system::ADVISORY, key(name), keep.map(mode))] };
        self.0.gateway().call_at(&key(name), &operation).await.map(drop)
    }
}
