//! Fills a new storage by commits of its own, so that its rows are written once and never staged.
//!
//! Nobody else knows of the storage until the transaction that made it commits. Meanwhile it is listed as retired, and
//! that transaction takes the entry back: so if it fails, or is rolled back to a savepoint, the rows are destroyed.

use weft_kv::{Span, StorageId, Timestamp, WriteBatch};

use crate::transaction::State;
use crate::{Gateway, Statement, TxnError, TxnResult, system};

impl State {
    /// It reads the storage no earlier than this, whatever its snapshot.
    #[inline]
    pub(crate) fn filled_at(&self, storage: StorageId) -> Timestamp {
        self.filled.iter().rfind(|filled| filled.0 == storage).map_or(0, |filled| filled.1)
    }
}

impl Statement {
    /// For a storage that this statement has created, and not yet written to. All its keys are inside `span`.
    pub async fn begin_filling(&self, storage: StorageId, span: Span) -> TxnResult<()> {
        let own = self.gateway().begin_own();
        own.statement().await?.retire_storage(storage, span)?;
        let listed_at = own.commit().await.map_err(abandoned)?.unwrap_or_default();
        self.note_filled(system::RETIRED, listed_at);
        self.reprieve_storages(&[storage]).await
    }

    /// Lets the transaction see what [`Gateway::fill`] has written up to this timestamp.
    pub fn note_filled(&self, storage: StorageId, at: Timestamp) {
        let mut state = self.transaction().state();
        let at = at.max(state.filled_at(storage));
        state.filled.retain(|filled| filled.0 != storage);
        state.filled.push((storage, at));
        state.buffer.storages.entry(storage).or_default().is_private = false;
    }
}

impl Gateway {
    /// Commits rows of a storage that no definition names yet, and gives the timestamp.
    pub async fn fill(&self, storage: StorageId, rows: &WriteBatch) -> TxnResult<Timestamp> {
        let own = self.begin_own();
        let statement = own.statement().await?;
        statement.create_storage(storage);
        statement.put_all(storage, rows).await?;
        Ok(own.commit().await.map_err(abandoned)?.unwrap_or_default())
    }
}

/// Whatever became of such a commit, the transaction that it was for has not committed.
fn abandoned(error: TxnError) -> TxnError {
    if error == TxnError::OutcomeUnknown { TxnError::Conflict } else { error }
}
