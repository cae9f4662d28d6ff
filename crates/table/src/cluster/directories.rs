//! Tells the load monitor where directories end, which only the types of a root's key can say.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use weft_catalog::{Catalog, CatalogStore, Index, Object};
use weft_kv::Span;
use weft_txn::{Isolation, Staleness};
use weft_types::Value;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// The length of the key up to the end of its first `columns` columns, none of which may lie below an interleaving.
pub(super) fn prefix_length(index: &Index, key: &[u8], columns: usize) -> Option<usize> {
    let mut rest = key.get(size_of::<u32>() + usize::from(index.placement.shards.is_some())..)?;
    for column in &index.key[..columns] {
        Value::read_key(column.ty, column.order(), &mut rest).ok()?;
    }
    Some(key.len() - rest.len())
}

/// The length of the key of the root row that `key`, a key of `index`, lies under.
pub(super) fn directory_length(index: &Index, key: &[u8]) -> Option<usize> {
    prefix_length(index, key, index.placement.levels.first()?.columns)
}

/// How many leading key columns name the root row that an entry lies under, if it lies under one or is one.
pub fn directory_columns(index: &Index) -> Option<usize> {
    index.placement.levels.first().map(|level| level.columns).or(index.is_primary.then_some(index.declared))
}

/// The span, widened to hold all of each directory that it holds a part of.
pub fn whole_directories(index: &Index, span: &Span) -> Span {
    let root = |key: &[u8]| {
        let length = prefix_length(index, key, directory_columns(index)?)?;
        (length < key.len()).then(|| Span::prefix(&key[..length]))
    };
    [root(&span.start), root(&span.end)].iter().flatten().fold(span.clone(), |span, directory| span.hull(directory))
}

/// One interleaved index for each family that has any. All have the same idea of the root's key.
fn children(catalog: &Catalog) -> HashMap<u32, Index> {
    let tables =
        catalog.objects().filter_map(|object| if let Object::Table(table) = object { Some(table) } else { None });
    let interleaved = tables.flat_map(|table| table.all_indexes()).filter(|index| !index.placement.levels.is_empty());
    interleaved.map(|index| (index.placement.family, index.clone())).collect()
}

/// Runs for as long as the node does, and works only while the monitor runs here.
pub async fn describe_directories(store: CatalogStore) {
    let (gateway, mut described) = (store.gateway(), None);
    loop {
        tokio::time::sleep(REFRESH_INTERVAL).await;
        if !gateway.host().is_time_master() {
            continue;
        }
        // A read in the past takes no lease on definitions, which an idle node should not hold.
        let transaction = gateway.begin(Isolation::Serializable);
        transaction.set_staleness(Staleness::Exact(Duration::ZERO));
        let Ok(statement) = transaction.statement().await else { continue };
        if described != Some(statement.catalog_version())
            && let Ok(catalog) = store.snapshot(&statement).await
        {
            let children = children(&catalog);
            let child =
                move |key: &[u8]| directory_length(children.get(&u32::from_be_bytes(*key.first_chunk()?))?, key);
            gateway.set_directory_of(Arc::new(move |key| child(key).unwrap_or(key.len())));
            described = Some(statement.catalog_version());
        }
    }
}
