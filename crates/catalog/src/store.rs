//! A node's cache of catalog snapshots, and its source of new ids.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use weft_kv::Timestamp;
use weft_txn::{Gateway, Isolation, Statement, TxnError};
use weft_types::{Oid, SqlResult, sql_error};

use crate::error::is_transient;
use crate::sequences::Reservations;
use crate::{Catalog, Editor, Overlay, counter, rows, system, txn_error};

/// Older versions serve the transactions that began before a schema change.
const VERSIONS_KEPT: usize = 32;
/// As in PostgreSQL.
pub const FIRST_USER_OID: Oid = 16384;
/// They end where family ids do.
const IDS: Range<Oid> = FIRST_USER_OID..0xff00_0000;
const IDS_PER_BLOCK: Oid = 2048;
const BOOTSTRAP_PAUSE: Duration = Duration::from_millis(20);

/// One per node. Clones share everything.
#[derive(Clone)]
pub struct CatalogStore(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub gateway: Gateway,
    pub reservations: Reservations,
    newest: ArcSwap<Catalog>,
    versions: Mutex<BTreeMap<Timestamp, Arc<Catalog>>>,
    free_ids: tokio::sync::Mutex<Range<Oid>>,
}

impl CatalogStore {
    /// Creates the superuser and the first database, unless the cluster has them. Without the superuser's verifier it
    /// waits for the node that has it.
    pub async fn open(gateway: Gateway, superuser_verifier: Option<String>) -> SqlResult<CatalogStore> {
        let (reservations, newest, versions, free_ids) = Default::default();
        let store = CatalogStore(Arc::new(Shared { gateway, reservations, newest, versions, free_ids }));
        loop {
            match store.bootstrap(superuser_verifier.clone()).await {
                Ok(true) => return Ok(store),
                Err(error) if !is_transient(&error) => return Err(error),
                _ => tokio::time::sleep(BOOTSTRAP_PAUSE).await,
            }
        }
    }

    /// Says whether the catalog exists now.
    async fn bootstrap(&self, superuser_verifier: Option<String>) -> SqlResult<bool> {
        let transaction = self.0.gateway.begin(Isolation::Serializable);
        let statement = transaction.statement().await.map_err(txn_error)?;
        let catalog = self.snapshot(&statement).await?;
        if catalog.version != 0 || superuser_verifier.is_none() {
            return Ok(catalog.version != 0);
        }
        let mut editor = Editor::new(catalog);
        system::first_objects(superuser_verifier).into_iter().for_each(|object| editor.put(object));
        editor.write(&statement, &mut Overlay::default()).await?;
        transaction.commit().await.map_err(txn_error)?;
        Ok(true)
    }

    /// The committed catalog as of the statement's snapshot.
    #[inline]
    pub async fn snapshot(&self, statement: &Statement) -> SqlResult<Arc<Catalog>> {
        let newest = self.0.newest.load_full();
        // Boxed, so that every statement's future need not have room for a load.
        if newest.version == statement.catalog_version() { Ok(newest) } else { Box::pin(self.load(statement)).await }
    }

    pub fn gateway(&self) -> &Gateway {
        &self.0.gateway
    }

    /// The catalog as it is now, read in a transaction of its own.
    pub async fn latest(&self) -> SqlResult<Arc<Catalog>> {
        let transaction = self.0.gateway.begin(Isolation::Serializable);
        transaction.set_read_only();
        self.snapshot(&transaction.statement().await.map_err(txn_error)?).await
    }

    async fn load(&self, statement: &Statement) -> SqlResult<Arc<Catalog>> {
        let version = statement.catalog_version();
        let nearest = self.0.versions.lock().range(..=version).next_back().map(|(_, catalog)| catalog.clone());
        let mut catalog = match nearest {
            Some(nearest) if nearest.version == version => return Ok(nearest),
            Some(nearest) => Catalog::clone(&nearest),
            None => Catalog::default(),
        };
        let changes_since = |since| statement.changes(rows::OBJECTS, rows::object_span(), since);
        let mut changed_rows = changes_since(catalog.version).await;
        if matches!(changed_rows, Err(TxnError::SnapshotTooOld)) {
            (catalog, changed_rows) = (Catalog::default(), changes_since(0).await);
        }
        let changed_rows = changed_rows.map_err(txn_error)?.into_iter();
        let changes =
            changed_rows.map(|(key, row)| Ok((rows::oid_in(&key)?, row.as_ref().map(rows::decode).transpose()?)));
        catalog.apply(&changes.collect::<SqlResult<Vec<_>>>()?);
        catalog.version = version;

        let mut versions = self.0.versions.lock();
        let catalog = versions.entry(version).or_insert_with(|| Arc::new(catalog)).clone();
        if versions.len() > VERSIONS_KEPT {
            versions.pop_first();
        }
        if version > self.0.newest.load().version {
            self.0.newest.store(catalog.clone());
        }
        Ok(catalog)
    }

    /// A number that was never an OID, a storage id or a family id.
    pub async fn new_id(&self) -> SqlResult<Oid> {
        let mut free = self.0.free_ids.lock().await;
        loop {
            // A restore brings its own OIDs, which may lie in a block that was reserved before it.
            match free.find(|id| self.0.newest.load().whole_object(*id).is_none()) {
                Some(id) => return Ok(id),
                None => *free = self.reserve_ids(IDS.start, IDS_PER_BLOCK).await?,
            }
        }
    }

    /// Consecutive new ids, none below `least`.
    pub async fn reserve_ids(&self, least: Oid, count: Oid) -> SqlResult<Range<Oid>> {
        let reserve = |next: Option<Oid>| {
            let start = next.unwrap_or(IDS.start).max(least);
            match start.checked_add(count).filter(|end| *end <= IDS.end) {
                Some(end) => Ok((Some(end), start..end)),
                None => Err(sql_error!(PROGRAM_LIMIT_EXCEEDED, "the cluster has run out of object identifiers")),
            }
        };
        counter::update(&self.0.gateway, rows::IDS, reserve).await
    }
}
