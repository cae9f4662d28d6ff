//! The cluster as SQL sees it: the `weft` views, the cluster's settings, and what the load monitor needs to know of keys.

mod directories;
mod heat;
mod hotspots;
mod nodes;
mod settings;
mod splits;

use weft_catalog::{Catalog, SystemTable};
use weft_txn::{Decision, Gateway};
use weft_types::{Oid, SqlError, SqlResult, TimestampTz, Value};

pub use directories::{describe_directories, directory_columns, whole_directories};
pub use settings::change_cluster_setting;

/// In the order of the columns that the catalog declares.
pub async fn cluster_rows(
    view: SystemTable,
    catalog: &Catalog,
    database: Oid,
    gateway: &Gateway,
) -> SqlResult<Vec<Vec<Value>>> {
    Ok(match view {
        SystemTable::Nodes => nodes::rows(gateway, &gateway.splits().await),
        SystemTable::Health => vec![nodes::health(gateway, &gateway.splits_as_saved().await)],
        SystemTable::Splits => splits::rows(catalog, database, &gateway.splits().await),
        SystemTable::Hotspots => {
            hotspots::rows(catalog, database, &gateway.splits_as_saved().await, gateway.nodes().len())
        }
        SystemTable::Heat => heat::rows(catalog, database, &gateway.heat().await),
        SystemTable::Decisions => gateway.decisions().await.into_iter().map(decision_row).collect(),
        SystemTable::ClusterSettings => settings::rows(&gateway.policy()),
        other => return Err(SqlError::internal(format!("{other:?} is no view of the cluster"))),
    })
}

fn decision_row(Decision { time, split, action, reason }: Decision) -> Vec<Value> {
    vec![TimestampTz::from_unix_nanos(time).into(), bigint(split), action.into(), reason.into()]
}

fn bigint(number: u64) -> Value {
    Value::Int8(number as i64)
}
