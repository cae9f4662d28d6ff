//! This node's lease on definitions, and the catalog version that it vouches for.

use futures::future::BoxFuture;
use weft_kv::Timestamp;
use weft_replica::Nanos;
use weft_replica::protocol::{GatewayRequest, GatewayResponse, Incarnation};
use weft_replica::timing::{POLL, SECOND};

use crate::{Gateway, Isolation, LockMode, LockWait, Transaction, TxnError, TxnResult, system};

/// How long a schema change may have to wait for a dead node.
const LEASE: Nanos = 5 * SECOND;
/// A lease in use is renewed when this much is left, which outlasts a failover of the first split.
const RENEW_WITHIN: Nanos = 3 * SECOND;
/// A commit starts with at least this much left.
const COMMIT_MARGIN: Nanos = SECOND / 2;

#[derive(Clone, Copy, Default)]
pub(crate) struct CatalogView {
    pub version: Timestamp,
    /// That of the lease under which it was learned.
    pub epoch: u64,
}

impl Gateway {
    #[inline]
    pub(crate) async fn catalog_at(&self, at: Timestamp) -> TxnResult<CatalogView> {
        let cached = self.0.registry.lock().cached(at);
        match cached {
            Some(view) => Ok(view),
            None => self.look_up_catalog(at).await,
        }
    }

    /// It takes no lease, and so needs no leader if the past is old enough.
    pub(crate) async fn catalog_in_the_past(&self, at: Timestamp) -> TxnResult<CatalogView> {
        let cached = self.0.registry.lock().cached_without_renewal(at);
        match cached {
            Some(view) => Ok(view),
            None => Ok(CatalogView { version: self.read_version(at).await?, epoch: 0 }),
        }
    }

    fn look_up_catalog(&self, at: Timestamp) -> BoxFuture<'_, TxnResult<CatalogView>> {
        Box::pin(async move {
            self.extend_lease(at).await?;
            let (epoch, generation, is_worth_caching) = {
                let registry = self.0.registry.lock();
                (registry.epoch, registry.generation, registry.version.is_none() && !registry.is_announced())
            };
            if is_worth_caching {
                let version = self.read_version(self.time().await?.latest).await?;
                let mut registry = self.0.registry.lock();
                if registry.generation == generation {
                    registry.version = Some(version);
                }
            }
            let cached = self.0.registry.lock().cached(at);
            match cached {
                Some(view) => Ok(view),
                None => Ok(CatalogView { version: self.read_version(at).await?, epoch }),
            }
        })
    }

    async fn read_version(&self, at: Timestamp) -> TxnResult<Timestamp> {
        let rows = self.read_all(system::CATALOG_VERSION, system::span(), at).await?;
        Ok(rows.first().map_or(0, |(_, timestamp, _)| *timestamp))
    }

    /// The timestamp that a transaction begun in `epoch` must commit below.
    pub(crate) async fn lease_deadline(&self, epoch: u64) -> TxnResult<Timestamp> {
        let needed = self.time().await?.latest + COMMIT_MARGIN;
        loop {
            match self.lease() {
                (current, _) if current != epoch => return Err(TxnError::Conflict),
                (_, end) if end > needed => return Ok(end),
                _ => self.extend_lease(needed).await?,
            }
        }
    }

    /// It changes when this node learns that the others have taken it for dead.
    pub fn lease_epoch(&self) -> u64 {
        self.lease().0
    }

    /// Takes the lease if need be, and gives its epoch.
    pub async fn hold_lease(&self) -> TxnResult<u64> {
        self.extend_lease(self.time().await?.latest).await.map(|()| self.lease_epoch())
    }

    fn lease(&self) -> (u64, Timestamp) {
        let registry = self.0.registry.lock();
        (registry.epoch, registry.lease_end)
    }

    /// Makes the lease last beyond `until`. It is boxed because it commits, and a commit may need it.
    fn extend_lease(&self, until: Timestamp) -> BoxFuture<'_, TxnResult<()>> {
        Box::pin(async move {
            while self.lease().1 <= until {
                let _renewing = self.0.renewal.lock().await;
                if self.lease().1 <= until {
                    match self.renew().await {
                        Ok(()) | Err(TxnError::Conflict | TxnError::Restart) => {}
                        Err(TxnError::OutcomeUnknown) => return Err(TxnError::Unavailable),
                        Err(error) => return Err(error),
                    }
                }
            }
            Ok(())
        })
    }

    /// A lease that ran out but kept its row goes on as before: no schema change can have passed it by.
    async fn renew(&self) -> TxnResult<()> {
        let (txn, me) = (self.begin_own(), self.host().incarnation());
        let (statement, key) = (txn.statement().await?, system::lease_key(me));
        let row = statement.lock(system::LEASES, std::slice::from_ref(&key), LockMode::Update, LockWait::Block).await?;
        let now = self.time().await?.latest;
        if row[0].is_none() {
            self.0.registry.lock().lose_lease();
            // On a lone node, no commit of an earlier run can still be on its way.
            if self.host().directory().nodes.len() == 1 {
                for (earlier, ..) in self.read_all(system::LEASES, system::span(), now).await? {
                    statement.delete(system::LEASES, earlier)?;
                }
            }
        }
        let end = row[0].as_ref().map_or(0, system::lease_expiry).max(now + LEASE);
        statement.put(system::LEASES, key, system::lease_row(end))?;
        txn.commit().await?;
        let mut registry = self.0.registry.lock();
        (registry.lease_end, registry.is_lease_used) = (end, false);
        Ok(())
    }

    /// For a node that is about to stop, so that the next schema change need not wait for its lease to run out.
    pub async fn surrender_lease(&self) -> TxnResult<()> {
        let _renewing = self.0.renewal.lock().await;
        self.0.registry.lock().lose_lease();
        // A commit of unknown outcome may still be relying on the lease.
        if !self.0.commits.lock().is_empty() {
            return Ok(());
        }
        let txn = self.begin_own();
        txn.statement().await?.delete(system::LEASES, system::lease_key(self.host().incarnation()))?;
        txn.commit().await.map(drop)
    }

    /// Takes away the lease of a process that cannot be reached, if it has run out. Says whether it is gone.
    pub(super) fn revoke(&self, holder: Incarnation) -> BoxFuture<'_, TxnResult<bool>> {
        Box::pin(async move {
            let (txn, key) = (self.begin_own(), system::lease_key(holder));
            let statement = txn.statement().await?;
            let row =
                statement.lock(system::LEASES, std::slice::from_ref(&key), LockMode::Update, LockWait::Block).await?;
            let Some(row) = &row[0] else { return Ok(true) };
            if system::lease_expiry(row) > self.time().await?.earliest {
                return Ok(false);
            }
            statement.delete(system::LEASES, key)?;
            Ok(txn.commit().await.is_ok())
        })
    }

    pub(crate) fn begin_own(&self) -> Transaction {
        Transaction::new(self.clone(), Isolation::Serializable, false)
    }

    /// Renews a lease that is in use ahead of time, and ends the schema changes whose last word never came.
    pub(crate) async fn watch_schema(self) {
        let mut lingering = Vec::new();
        loop {
            self.host().env.sleep(POLL).await;
            let Some(time) = self.host().try_time() else { continue };
            let (is_used, changes) = {
                let registry = self.0.registry.lock();
                (registry.is_lease_used, registry.changes())
            };
            lingering.retain(|txn| changes.contains(txn));
            for txn in std::mem::replace(&mut lingering, changes) {
                match self.ask(txn.gateway, GatewayRequest::Probe(txn)).await {
                    Some(GatewayResponse::Ended) => self.0.registry.lock().end_change(txn),
                    None if !self.host().is_running(txn.gateway) => {
                        self.0.registry.lock().abandon_change(txn, time.earliest)
                    }
                    _ => {}
                }
            }
            if is_used {
                // A statement that needs the lease will try again, and report what went wrong.
                let _ = self.extend_lease(time.latest + RENEW_WITHIN).await;
            }
        }
    }
}
