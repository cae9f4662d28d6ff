//! Storage and split boundaries that a schema change has given up. They go once no snapshot can need them.

use weft_kv::{Span, StorageId};
use weft_replica::protocol::Operation;
use weft_replica::timing::SECOND;

use crate::router::Trail;
use crate::{Gateway, LockMode, LockWait, Statement, TxnResult, system};

/// Stands in a record for the boundaries, which belong to no storage.
const BOUNDARIES: StorageId = StorageId(0);

impl Statement {
    /// If the transaction commits, the storage's rows, all inside `span`, are destroyed after the retention window.
    pub fn retire_storage(&self, storage: StorageId, span: Span) -> TxnResult<()> {
        self.put(system::RETIRED, system::key(&[storage.0]), system::retired_row(&span))
    }

    /// Likewise frees the boundaries that were asked for inside `span`.
    pub fn retire_boundaries(&self, span: Span) -> TxnResult<()> {
        let mut key = system::key(&[BOUNDARIES.0]);
        key.extend_from_slice(&span.start);
        self.put(system::RETIRED, key, system::retired_row(&span))
    }
}

impl Gateway {
    pub(crate) async fn destroy_retired(self) {
        let host = self.host();
        loop {
            host.env.sleep(host.directory().policy.retention.min(30 * SECOND)).await;
            if host.is_time_master()
                && let Err(error) = self.destroy_due().await
            {
                tracing::warn!(%error, "could not destroy retired storage; will try again");
            }
        }
    }

    async fn destroy_due(&self) -> TxnResult<()> {
        let (txn, time, horizon) = (self.begin_own(), self.time().await?, self.host().horizon());
        let statement = txn.statement().await?;
        for (key, retired, row) in self.read_all(system::RETIRED, system::span(), time.latest).await? {
            if retired >= horizon {
                continue;
            }
            // A restore may be about to take the storage back.
            statement.lock(system::RETIRED, std::slice::from_ref(&key), LockMode::Update, LockWait::Block).await?;
            match (StorageId(system::number(&key, 0)), system::retired_span(&row)) {
                (BOUNDARIES, span) => self.unsplit(&span).await?,
                (storage, span) => {
                    drop(self.call_each(&span, &mut Trail::default(), |_| Operation::Destroy(storage)).await?)
                }
            }
            statement.delete(system::RETIRED, key)?;
        }
        txn.commit().await.map(drop)
    }
}
