//! `CREATE DATABASE ... TEMPLATE`: a restore whose rows come straight from a snapshot of this cluster.

use std::sync::Arc;

use weft_catalog::{CatalogStore, Database, Object, txn_error};
use weft_kv::{Columns, compact};
use weft_types::SqlResult;

use crate::read::statement;
use crate::relocation::Relocation;
use crate::{Load, Selection};

/// Commits `database`, under another OID, with a copy of all that `template` holds. Gives what the user should know.
pub async fn copy_database(store: &CatalogStore, template: &str, database: Database) -> SqlResult<Vec<String>> {
    let snapshot = statement(store.gateway(), None).await?;
    let selection = Selection::among(store.snapshot(&snapshot).await?.objects().cloned().collect(), Some(template))?;
    let storages = Vec::from_iter(selection.storages());
    let (name, boundaries) = (Some(database.name.clone()), store.gateway().pinned_boundaries());
    let mut relocation = Relocation::new(store, selection, name, boundaries).await?;
    relocation.objects[0] = Object::Database(Arc::new(Database { oid: relocation.objects[0].oid(), ..database }));
    relocation.role_defaults.iter_mut().for_each(|role| role.settings.clear());
    let mut load = Load::new(store.clone());
    load.begin(relocation).await?;
    for (storage, span) in storages {
        let mut scan = snapshot.scan(storage, span, Columns::ALL, false);
        while let Some(slices) = scan.next(usize::MAX).await.map_err(txn_error)? {
            load.add(storage, compact(&slices, Columns::ALL).collect()).await?;
        }
    }
    load.end().await?;
    load.finish().map(|(_, notices)| notices)
}
