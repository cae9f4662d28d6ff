//! A session's transaction: where it stands, and how it starts and ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use weft_catalog::{Catalog, Overlay, is_restart, txn_error};
use weft_txn::Statement;
use weft_types::{SqlError, SqlResult, TimestampTz, sql_error};

use crate::advisory::Advisory;
use crate::notify::Action;
use crate::settings::Changes;
use crate::{Session, staleness};

/// Whether the client is between BEGIN and COMMIT.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Block {
    #[default]
    None,
    Open,
    /// A statement has failed, and only a rollback can follow.
    Failed,
}

#[derive(Default)]
pub(crate) struct Transaction {
    pub block: Block,
    /// It has a start time. An implicit transaction is open with no block.
    pub is_open: bool,
    pub has_run: bool,
    /// Its snapshot is stale on purpose.
    pub is_past: bool,
    /// A routine has begun it by ending the last, and has run no query since.
    pub is_fresh: bool,
    pub changes_settings: bool,
    /// Made on first use, so that its isolation level can be set until then.
    pub inner: Option<weft_txn::Transaction>,
    pub overlay: Overlay,
    pub savepoints: Vec<Savepoint>,
    /// The modes of a block that has failed and been rolled back, for `AND CHAIN`.
    pub failed_modes: Option<Vec<(String, String)>>,
}

pub(crate) struct Savepoint {
    pub name: String,
    pub writes: weft_txn::Savepoint,
    pub overlay: Overlay,
    pub settings: Changes,
    /// How many actions were waiting for the commit.
    pub actions: usize,
    pub deferred: weft_table::DeferredMark,
}

impl Session {
    #[inline]
    pub(crate) fn open_transaction(&mut self) {
        if !std::mem::replace(&mut self.transaction.is_open, true) {
            self.context.style.now = self.context.statement_start;
        }
    }

    #[inline]
    pub(crate) fn check_not_failed(&self, ends_failure: bool) -> SqlResult<()> {
        if self.transaction.block == Block::Failed && !ends_failure {
            let message = "current transaction is aborted, commands ignored until end of transaction block";
            return Err(sql_error!(IN_FAILED_SQL_TRANSACTION, "{message}"));
        }
        Ok(())
    }

    pub(crate) fn check_writable(&self, command: &str) -> SqlResult<()> {
        if self.active.is_read_only {
            return Err(sql_error!(READ_ONLY_SQL_TRANSACTION, "cannot execute {command} in a read-only transaction"));
        }
        Ok(())
    }

    fn check_advisory_locks(&self) -> SqlResult<()> {
        self.shared.advisory.get().map_or(Ok(()), |advisory| advisory.check_held())
    }

    pub(crate) fn inner_transaction(&mut self) -> &weft_txn::Transaction {
        self.transaction.inner.get_or_insert_with(|| {
            let inner = self.registration.engine.gateway.begin(self.active.isolation);
            inner.set_session(self.shared.process_id);
            if self.active.is_read_only {
                inner.set_read_only();
                self.transaction.is_past = staleness::apply(self.active.staleness, &inner);
            }
            inner
        })
    }

    pub(crate) async fn begin_statement(&mut self) -> SqlResult<Statement> {
        let lock_timeout = self.active.lock_timeout;
        let inner = self.inner_transaction();
        inner.set_lock_timeout(lock_timeout);
        inner.statement().await.map_err(txn_error)
    }

    /// The catalog as `statement` sees it, with the transaction's own changes.
    pub(crate) async fn catalog(&mut self, statement: &Statement) -> SqlResult<Arc<Catalog>> {
        self.check_advisory_locks()?;
        let committed = self.engine().store.snapshot(statement).await?;
        let catalog = self.transaction.overlay.over(committed);
        if catalog.stamp() != self.catalog_stamp {
            if !catalog.contains(self.scope.database) {
                let name = &self.shared.database;
                return Err(match self.transaction.is_past {
                    true => sql_error!(INVALID_CATALOG_NAME, "database \"{name}\" did not exist at the read timestamp"),
                    false => sql_error!(DATABASE_DROPPED, "database \"{name}\" has been dropped"),
                });
            }
            self.catalog_stamp = catalog.stamp();
            self.find_temp_schema(&catalog);
            self.shared.change().catalog = catalog.clone();
            self.absorb_news();
        }
        Ok(catalog)
    }

    /// Starts a statement only for its catalog.
    pub(crate) async fn current_catalog(&mut self) -> SqlResult<Arc<Catalog>> {
        let statement = self.begin_statement().await?;
        self.catalog(&statement).await
    }

    /// Ends an implicit transaction that has only planned. Otherwise a statement that a driver prepares now and runs
    /// later, with no Sync between, would read from a snapshot as old as its plan.
    pub(crate) fn forget_unused_transaction(&mut self) {
        let has_portals = self.portals.unnamed.is_some() || !self.portals.named.is_empty();
        if self.transaction.block == Block::None && !self.transaction.has_run && !has_portals {
            self.rollback();
        }
    }

    /// The transaction ends whether or not it commits.
    pub(crate) async fn commit(&mut self) -> SqlResult<()> {
        if (self.scope.temp_schema.is_some() || !self.shared.deferred.is_empty())
            && let Err(error) = Box::pin(self.before_commit()).await
        {
            self.rollback();
            return Err(error);
        }
        let has_loose_ends = self.shared.has_loose_ends.load(Acquire);
        let turn = if has_loose_ends { Box::pin(self.shared.turn_to_notify()).await } else { Ok(None) };
        let _turn = self.check_advisory_locks().and(turn).inspect_err(|_| self.rollback())?;
        let result = match &self.transaction.inner {
            Some(inner) => inner.commit().await,
            None => Ok(None),
        };
        if let Ok(Some(timestamp)) = result {
            self.shared.state.lock().settings.commit_timestamp = Some(TimestampTz::from_unix_nanos(timestamp));
        }
        let actions = if has_loose_ends { std::mem::take(&mut self.shared.state.lock().actions) } else { Vec::new() };
        self.end_transaction(result.is_ok());
        if has_loose_ends {
            Box::pin(self.tie_loose_ends(actions.into_iter().filter(|_| result.is_ok()).collect())).await;
        }
        result.map(drop).map_err(txn_error)
    }

    /// The client hears that its transaction has ended only once others can take its locks.
    pub(crate) async fn tie_loose_ends(&mut self, actions: Vec<Action>) {
        self.shared.perform(actions).await;
        if let Some(advisory) = self.shared.advisory.get() {
            // If this fails, the next request tries again.
            _ = advisory.settle().await;
        }
    }

    pub(crate) fn rollback(&mut self) {
        self.transaction.inner.iter().for_each(weft_txn::Transaction::rollback);
        self.end_transaction(false);
    }

    /// Gives up at once what no savepoint could bring back, so that a failed block holds no locks.
    pub(crate) fn abort(&mut self) {
        let was_in_block = self.transaction.block != Block::None;
        if self.transaction.savepoints.is_empty() {
            let modes = self.transaction.failed_modes.take().or_else(|| was_in_block.then(|| self.transaction_modes()));
            self.rollback();
            self.transaction.failed_modes = modes;
        }
        if was_in_block {
            (self.transaction.block, self.transaction.is_open) = (Block::Failed, true);
        }
    }

    fn end_transaction(&mut self, is_committed: bool) {
        self.absorb_news();
        self.shared.deferred.end_transaction();
        if std::mem::take(&mut self.transaction).changes_settings {
            self.shared.change().settings.end_transaction(is_committed);
            self.absorb_news();
        }
        if self.shared.has_loose_ends.load(Acquire) {
            self.shared.has_loose_ends.store(false, Release);
            self.shared.state.lock().actions.clear();
            self.shared
                .advisory
                .get()
                .filter(|own| own.release(usize::MAX, |lock| lock.is_transactional))
                .into_iter()
                .for_each(Advisory::settle_soon);
        }
        self.portals.unnamed = None;
        self.portals.named.clear();
        self.cursors.retain(|_, cursor| cursor.outlives_transaction(is_committed));
    }
}

/// Makes `statement` ready to run again if that is what `error` asks for, and otherwise fails with it.
pub(crate) async fn restart(statement: &mut Statement, error: SqlError) -> SqlResult<()> {
    if !is_restart(&error) {
        return Err(error);
    }
    // A statement that keeps restarting must stay open to cancellation.
    tokio::task::coop::consume_budget().await;
    *statement = Box::pin(statement.restart()).await.map_err(txn_error)?;
    Ok(())
}
