use weft_txn::{Access, Recall};

use super::*;

async fn change(gateway: &Gateway) -> TxnResult<u64> {
    let txn = gateway.begin(Isolation::Serializable);
    let statement = txn.statement().await?;
    statement.recall_object(7, Recall::Everyone).await?;
    statement.change_catalog();
    Ok(txn.commit().await?.unwrap())
}

async fn version(gateway: &Gateway) -> u64 {
    gateway.begin(Isolation::Serializable).statement().await.unwrap().catalog_version()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schema_change_waits_for_users_and_is_seen_on_every_node_at_once() {
    let cluster = Cluster::start(3).await;
    let [changing, using, late] = [0, 1, 2].map(|node| cluster.gateway(node));
    let user = using.begin(Isolation::Serializable);
    user.statement().await.unwrap().use_objects(&[(7, Access::Write)]).await.unwrap();
    let planned = late.begin(Isolation::Serializable).statement().await.unwrap();
    let mut changed = Box::pin(change(&changing));
    assert!(is_waiting(&mut changed).await);
    add(&user, 1, 1).await.unwrap();
    let written = user.commit().await.unwrap().unwrap();
    let changed = changed.await.unwrap();
    assert!(written < changed);
    assert_eq!([version(&changing).await, version(&using).await, version(&late).await], [changed; 3]);
    assert_eq!(planned.use_objects(&[(7, Access::Write)]).await, Err(TxnError::Restart));
    assert_eq!(planned.restart().await.unwrap().catalog_version(), changed);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_node_loses_its_lease_and_its_locks() {
    let mut cluster = Cluster::start(3).await;
    let user = cluster.gateway(2).begin(Isolation::Serializable);
    user.statement().await.unwrap().use_objects(&[(7, Access::Write)]).await.unwrap();
    add(&user, 1, 1).await.unwrap();
    cluster.stop(2);
    add_all(&cluster.gateway(1), [(1, 5)]).await.unwrap();
    let changed = change(&cluster.gateway(0)).await.unwrap();
    assert_eq!(version(&cluster.gateway(1)).await, changed);
    assert_eq!(all_values(&cluster.gateway(0)).await, [5]);
}
