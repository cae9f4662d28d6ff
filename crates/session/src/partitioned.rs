//! Partitioned DML: one UPDATE or DELETE as many small transactions, each for a range of its table's keys.

use std::sync::Arc;
use std::time::Duration;

use weft_catalog::{Catalog, Object, Table, txn_error};
use weft_exec::Plan;
use weft_kv::{Span, StorageId};
use weft_types::{SqlError, SqlResult, SqlState, sql_error};

use crate::Session;
use crate::query::Query;
use crate::results::{Results, tag};
use crate::transaction::restart;

const PARTITION_ROWS: usize = 4_096;
const PAUSE_MAX_MILLISECONDS: u64 = 100;

impl Session {
    pub(crate) async fn run_partitioned(&mut self, query: &Query<'_>, plan: Arc<Plan>) -> SqlResult<Results> {
        if plan.calls_routines() {
            return Err(SqlError::unsupported("partitioned DML with a statement that calls a routine"));
        }
        let ((storage, mut rest), mut rows, mut failures) = (plan.partitionable_target()?, 0, 0);
        while !rest.is_empty() {
            self.rollback();
            self.open_transaction();
            let part = self.engine().gateway.front(storage, rest.clone(), PARTITION_ROWS).await.map_err(txn_error)?;
            match self.run_partition(query, storage, &part).await {
                Ok(count) => (rest.start, rows, failures) = (part.end, rows + count, 0),
                // The client could not run the statement again without changing some rows twice.
                Err(error) if [SqlState::SERIALIZATION_FAILURE, SqlState::DEADLOCK_DETECTED].contains(&error.state) => {
                    failures += 1;
                    self.rollback();
                    tokio::time::sleep(Duration::from_millis(rand::random_range(
                        0..PAUSE_MAX_MILLISECONDS.min(failures),
                    )))
                    .await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Results::counted(tag(&plan, rows)))
    }

    async fn run_partition(&mut self, query: &Query<'_>, storage: StorageId, part: &Span) -> SqlResult<u64> {
        self.inner_transaction().set_partition(storage, part.clone());
        let mut statement = self.begin_statement().await?;
        loop {
            let catalog = self.catalog(&statement).await?;
            let (plan, arguments) = self.plan_query(query, &with_indexes_unread(&catalog, storage))?;
            if plan.partitionable_target()?.0 != storage {
                return Err(sql_error!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "the table was rewritten during partitioned DML"
                ));
            }
            let run = async {
                statement.use_objects(plan.objects()).await.map_err(txn_error)?;
                let mut cursor = plan.run(statement.clone(), arguments);
                cursor.next(&self.context, 1).await.map(|_| cursor.rows_affected())
            };
            match run.await {
                Ok(count) => return self.commit().await.map(|()| count),
                Err(error) => restart(&mut statement, error).await?,
            }
        }
    }
}

/// Only a scan of the table itself can be kept to a partition. So its indexes are shown as they are while being built:
/// kept up to date, but never read.
fn with_indexes_unread(catalog: &Catalog, storage: StorageId) -> Arc<Catalog> {
    let hidden = catalog.objects().filter_map(|object| match object {
        Object::Table(table) if table.primary.storage == storage => {
            let mut table = Table::clone(table);
            for index in table.indexes.iter_mut().filter(|index| index.is_valid) {
                (index.is_valid, index.builder) = (false, Some(0));
            }
            Some((table.oid, Some(table.into())))
        }
        _ => None,
    });
    let mut changed = catalog.clone();
    changed.apply(&hidden.collect::<Vec<_>>());
    Arc::new(changed)
}
