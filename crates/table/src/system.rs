use std::sync::Arc;

use weft_catalog::{Catalog, SystemRows, SystemTable, SystemView};
use weft_txn::Gateway;
use weft_types::{Oid, SqlResult, Style};

use crate::cluster::cluster_rows;

pub async fn system_rows(
    view: &'static SystemView,
    catalog: &Catalog,
    database: Oid,
    gateway: &Gateway,
    style: &Style,
) -> SqlResult<Arc<SystemRows>> {
    match view.table {
        SystemTable::Provided(rows) => rows(view, style).await,
        SystemTable::Troubles => {
            let rows =
                gateway.troubles().await.into_iter().flat_map(|(node, trouble)| [(node as i64).into(), trouble.into()]);
            Ok(Arc::new(SystemRows::new(view.columns.len(), rows.collect())))
        }
        table => Ok(Arc::new(SystemRows::new(
            view.columns.len(),
            cluster_rows(table, catalog, database, gateway).await?.concat(),
        ))),
    }
}
