use super::*;

/// Several times what a test's transaction keeps in memory.
const ROWS: u32 = 12_000;

async fn set_all(txn: &Transaction, ids: impl Iterator<Item = u32>, value: Option<i64>) {
    let (statement, keys): (_, Vec<_>) = (txn.statement().await.unwrap(), ids.map(key).collect());
    for batch in keys.chunks(500) {
        statement.lock(TABLE, batch, LockMode::Update, LockWait::Block).await.unwrap();
        for key in batch {
            value
                .map_or_else(
                    || statement.delete(TABLE, key.clone()),
                    |value| statement.put(TABLE, key.clone(), row(value)),
                )
                .unwrap();
        }
    }
}

async fn sum(txn: &Transaction, reverse: bool) -> i64 {
    scan(&txn.statement().await.unwrap(), reverse).await.unwrap().iter().sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn staged_writes_follow_savepoints_and_splits_and_appear_all_at_once() {
    let cluster = Cluster::start(3).await;
    let (txn, other) = (cluster.gateway(1).begin(Isolation::Serializable), cluster.gateway(2));
    set_all(&txn, 0..ROWS, Some(1)).await;
    let savepoint = txn.savepoint();
    set_all(&txn, (0..ROWS).rev(), Some(7)).await;
    assert_eq!(read(&txn, 3).await, Some(7));
    txn.rollback_to(savepoint).await;
    other.split_at(&key(ROWS / 3)).await.unwrap();
    other.scatter(&Span::all()).await.unwrap();
    set_all(&txn, (0..ROWS).step_by(2), None).await;
    assert_eq!([read(&txn, 2).await, read(&txn, 3).await], [None, Some(1)]);
    assert_eq!([sum(&txn, false).await, sum(&txn, true).await], [i64::from(ROWS / 2); 2]);
    assert!(
        all_values(&other).await.is_empty()
            && !other.splits().await[0].storage_bytes.iter().any(|(storage, _)| *storage == TABLE)
    );
    txn.commit().await.unwrap();
    assert_eq!(all_values(&other).await, vec![1; ROWS as usize / 2]);
    eventually(async || {
        (0..3).all(|node| cluster.gateway(node).host().staging_transactions().is_empty()).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_staged_row_is_locked_until_its_transaction_or_its_node_ends() {
    let mut cluster = Cluster::start(3).await;
    let other = cluster.gateway(0);
    for (round, dies) in [false, true].into_iter().enumerate() {
        let txn = cluster.gateway(1).begin(Isolation::Serializable);
        set_all(&txn, 0..ROWS, Some(100)).await;
        add_all(&other, [(ROWS + 1, 0)]).await.unwrap();
        let mut waiter = Box::pin(add_all(&other, [(5, 1)]));
        assert!(is_waiting(&mut waiter).await);
        if dies {
            cluster.stop(1)
        } else {
            txn.rollback()
        }
        waiter.await.unwrap();
        assert_eq!(all_values(&other).await, [round as i64 + 1, 0]);
    }
}

async fn try_load(txn: &Transaction, ids: std::ops::Range<u32>) -> bool {
    let (keys, one): (Vec<_>, _) = (ids.map(key).collect(), row(1));
    let write = |key| weft_kv::Write { storage: TABLE, key, changed: Columns::ALL, row: Some(one.as_bytes()) };
    let rows = keys.iter().map(|key| write(key)).collect();
    txn.statement().await.unwrap().try_insert_all(TABLE, &rows).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_takes_only_vacant_keys_and_then_holds_them() {
    let cluster = Cluster::start(3).await;
    let begin = |node| cluster.gateway(node).begin(Isolation::Serializable);
    cluster.gateway(0).split_at(&key(150)).await.unwrap();
    add_all(&cluster.gateway(0), [(50, 1)]).await.unwrap();
    let (loader, locker, rival) = (begin(1), begin(2), begin(0));
    add(&locker, 350, 1).await.unwrap();
    assert!(try_load(&loader, 100..200).await);
    for taken in [0..100, 190..300, 300..400] {
        assert!(!try_load(&loader, taken.clone()).await, "{taken:?}");
    }
    assert_eq!([read(&loader, 199).await, read(&loader, 200).await], [Some(1), None]);
    assert!(!try_load(&rival, 60..160).await);
    let mut waiting = Box::pin(add(&rival, 170, 1));
    assert!(is_waiting(&mut waiting).await);
    loader.commit().await.unwrap();
    waiting.await.unwrap();
    assert_eq!(read(&rival, 170).await, Some(2));
}
