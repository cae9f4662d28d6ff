//! Counters change in transactions of their own, so that users never wait for each other's commits.

use serde::Serialize;
use serde::de::DeserializeOwned;
use weft_kv::{Columns, StorageId};
use weft_txn::{Gateway, Isolation, LockMode, LockWait};
use weft_types::SqlResult;

use crate::error::is_transient;
use crate::{rows, txn_error};

/// Replaces the counter in `storage` if `change` gives a new one, and returns what else it gives. `change` may run more
/// than once, and an earlier run may have taken effect.
pub(crate) async fn update<C: Serialize + DeserializeOwned, T>(
    gateway: &Gateway,
    storage: StorageId,
    change: impl Fn(Option<C>) -> SqlResult<(Option<C>, T)>,
) -> SqlResult<T> {
    loop {
        let attempt = async {
            let transaction = gateway.begin(Isolation::ReadCommitted);
            let statement = transaction.statement().await.map_err(txn_error)?;
            let keys = [rows::counter_key(storage)];
            let found = statement.lock(storage, &keys, LockMode::Update, LockWait::Block).await.map_err(txn_error)?;
            let (counter, result) = change(found[0].as_ref().map(rows::decode).transpose()?)?;
            if let Some(counter) = counter {
                statement.put(storage, rows::counter_key(storage), rows::encode(&counter)).map_err(txn_error)?;
            }
            transaction.commit().await.map_err(txn_error)?;
            Ok(result)
        };
        match attempt.await {
            Err(error) if is_transient(&error) => tokio::task::yield_now().await,
            result => return result,
        }
    }
}

pub(crate) async fn read<C: DeserializeOwned>(gateway: &Gateway, storage: StorageId) -> SqlResult<Option<C>> {
    let transaction = gateway.begin(Isolation::ReadCommitted);
    transaction.set_read_only();
    let statement = transaction.statement().await.map_err(txn_error)?;
    let row = statement.get(storage, &rows::counter_key(storage), Columns::ALL).await.map_err(txn_error)?;
    row.as_ref().map(rows::decode).transpose()
}
