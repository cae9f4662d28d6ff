//! What a backup reads and a restore writes: whole storages, outside any SQL transaction.

use weft_kv::{Key, Span, StorageId, Timestamp};
use weft_replica::protocol::{Answer, LockMode, Operation};
use weft_store::{ScanChunk, VersionSpec};

use crate::router::{Trail, unexpected};
use crate::{Gateway, LockWait, Statement, TxnError, TxnResult, system};

impl Gateway {
    /// The versions at the front of the span, no further than the end of one split.
    pub async fn versions(&self, spec: &VersionSpec) -> TxnResult<ScanChunk> {
        let mut trail = Trail::default();
        loop {
            let route = self.route(&spec.span.start);
            let operation = Operation::Versions(VersionSpec { span: spec.span.intersect(route.span()), ..*spec });
            match self.call(&route, &operation, &mut trail).await? {
                Some(Answer::Chunk(chunk)) => return Ok(chunk),
                Some(other) => return Err(unexpected(other)),
                None => {}
            }
        }
    }

    /// Whether every split still has the versions from `since` on.
    pub async fn retains(&self, since: Timestamp) -> TxnResult<bool> {
        let probe = |part: &Span| {
            Operation::Versions(VersionSpec {
                storage: StorageId(0),
                span: part.clone(),
                since,
                at: since,
                leads_back: false,
            })
        };
        match self.call_each(&Span::all(), &mut Trail::default(), probe).await {
            Err(TxnError::SnapshotTooOld) => Ok(false),
            answers => answers.map(|_| true),
        }
    }

    /// The boundaries that users have asked for.
    pub fn pinned_boundaries(&self) -> Vec<Key> {
        let directory = self.host().directory();
        let pinned = directory.overlapping(&Span::all()).iter().filter(|route| route.descriptor.is_pinned);
        pinned.map(|route| route.span().start.clone()).collect()
    }
}

impl Statement {
    /// Takes back [`Statement::retire_storage`]. It is too old for that if any of them has been destroyed.
    pub async fn reprieve_storages(&self, storages: &[StorageId]) -> TxnResult<()> {
        let keys: Vec<_> = storages.iter().map(|storage| system::key(&[storage.0])).collect();
        if self.lock(system::RETIRED, &keys, LockMode::Update, LockWait::Block).await?.contains(&None) {
            return Err(TxnError::SnapshotTooOld);
        }
        keys.into_iter().try_for_each(|key| self.delete(system::RETIRED, key))
    }
}
