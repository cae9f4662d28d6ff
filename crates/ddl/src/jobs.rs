//! Schema work that belongs to no session's transaction, and that another node takes over if this one dies.

use std::sync::Arc;
use std::time::Duration;

use weft_catalog::{CatalogStore, Object, Overlay, Scope, SessionId, is_transient, txn_error};
use weft_exec::Engine;
use weft_kv::NodeId;
use weft_routine::{Link, Standing};
use weft_txn::{Isolation, Recall};
use weft_types::{Oid, SqlError, SqlResult, SqlState};

use crate::Context;
use crate::ddl::Ddl;

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Jobs {
    pub store: CatalogStore,
    pub engine: Engine,
}

/// One transaction of a job. It may run more than once, and an earlier run may have taken effect.
pub(crate) trait Step: Sync {
    type Output: Send;

    fn run(&self, ddl: &mut Ddl<'_>) -> impl Future<Output = SqlResult<Self::Output>> + Send;
}

struct DropTemporarySchema(Oid);

impl Step for DropTemporarySchema {
    type Output = ();

    async fn run(&self, ddl: &mut Ddl<'_>) -> SqlResult<()> {
        if ddl.catalog().contains(self.0) {
            ddl.lock(self.0, Recall::Everyone).await?;
            ddl.drop_quietly(&[self.0.into()]).await?;
        }
        Ok(())
    }
}

impl Jobs {
    /// Runs a step as a transaction of its own, until that commits or fails for good.
    pub(crate) async fn commit<S: Step>(
        &self,
        step: &S,
        scope: &Scope,
        functions: &weft_functions::Context,
    ) -> SqlResult<S::Output> {
        loop {
            match Box::pin(self.attempt(step, scope, functions)).await {
                Err(error) if is_transient(&error) || error.state == SqlState::DEADLOCK_DETECTED => {
                    tokio::time::sleep(RETRY_PAUSE).await
                }
                result => return result,
            }
        }
    }

    async fn attempt<S: Step>(
        &self,
        step: &S,
        scope: &Scope,
        functions: &weft_functions::Context,
    ) -> SqlResult<S::Output> {
        let Jobs { store, engine } = self;
        let transaction = store.gateway().begin(Isolation::ReadCommitted);
        let statement = &transaction.statement().await.map_err(txn_error)?;
        let (catalog, overlay) = (store.snapshot(statement).await?, &mut Overlay::default());
        let hash_password = |_: &str| Err(SqlError::internal("a job sets no password"));
        let standing = Standing {
            statement: statement.clone(),
            catalog: catalog.clone(),
            scope: Arc::new(scope.clone()),
            context: Arc::new(functions.clone()),
            is_read_only: false,
        };
        let context =
            Context { statement, store, catalog, overlay, scope, engine, functions, prepared: None, hash_password };
        let mut ddl = Ddl::new(&context).await?;
        let output = Link::new(standing, None, true).serving(step.run(&mut ddl)).await?;
        ddl.finish(context.overlay).await?;
        transaction.commit().await.map_err(txn_error).map(|_| output)
    }

    /// Drops a temporary schema with all that it holds.
    pub async fn drop_temporary_schema(&self, schema: Oid) -> SqlResult<()> {
        self.commit(&DropTemporarySchema(schema), &Scope::of_system(0), &Default::default()).await
    }

    /// Finishes what nodes that are gone have left: it drops their sessions' temporary schemas, and takes over their
    /// index builds.
    pub async fn sweep(&self, is_gone: impl Fn(NodeId) -> bool) -> SqlResult<()> {
        let (catalog, mut schemas) = (self.store.latest().await?, Vec::new());
        for object in catalog.objects() {
            match object {
                Object::Schema(schema) if schema.session.is_some_and(|SessionId { node, .. }| is_gone(node)) => {
                    schemas.push(schema.oid)
                }
                Object::Table(table) => {
                    let abandoned = table.indexes.iter().filter(|index| index.builder.is_some_and(&is_gone));
                    abandoned.for_each(|index| drop(self.spawn_build(index.oid)));
                }
                _ => {}
            }
        }
        for schema in schemas {
            self.drop_temporary_schema(schema).await?;
        }
        Ok(())
    }

    /// Sweeps up after the nodes that are down, if this is the first of those that are up. It never returns.
    pub async fn watch(self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let gateway = self.store.gateway();
            let nodes = gateway.nodes();
            let live: Vec<NodeId> = nodes.iter().filter(|node| node.is_live).map(|node| node.id).collect();
            if live.len() < nodes.len()
                && live.iter().min() == Some(&gateway.node_id())
                && let Err(error) = self.sweep(|node| !live.contains(&node)).await
            {
                tracing::warn!(%error, "could not clean up after a node that is down");
            }
        }
    }
}
