use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_sees_earlier_writes_and_savepoints_undo_them() {
    let cluster = Cluster::start(1).await;
    let gateway = cluster.gateway(0);
    add_all(&gateway, (0..40).step_by(2).map(|id| (id, id.into()))).await.unwrap();
    gateway.split_at(&key(21)).await.unwrap();
    let txn = gateway.begin(Isolation::Serializable);
    let (before, savepoint) = (txn.statement().await.unwrap(), txn.savepoint());
    let writer = txn.statement().await.unwrap();
    (1..40).step_by(2).for_each(|id| writer.put(TABLE, key(id), row(id.into())).unwrap());
    (10..30).for_each(|id| writer.delete(TABLE, key(id)).unwrap());
    let evens: Vec<_> = (0..40).step_by(2).collect();
    let changed: Vec<_> = (0..10).chain(30..40).collect();
    assert_eq!(scan(&writer, false).await.unwrap(), evens);
    assert_eq!(scan(&writer.step(), false).await.unwrap(), changed);
    assert!(scan(&writer.step(), true).await.unwrap().iter().eq(changed.iter().rev()));
    assert_eq!(scan(&before, false).await.unwrap(), evens);
    let found = writer.step().get_many(TABLE, &[key(38), key(12), key(1), key(0)], Columns::ALL).await.unwrap();
    assert_eq!(found, [Some(row(38)), None, Some(row(1)), Some(row(0))]);
    txn.rollback_to(savepoint).await;
    assert_eq!(txn.commit().await, Ok(None));
    assert_eq!(all_values(&gateway).await, evens);
}

#[tokio::test(flavor = "multi_thread")]
async fn write_skew_fails_only_under_serializable_within_and_across_splits() {
    let cluster = Cluster::start(1).await;
    let gateway = cluster.gateway(0);
    gateway.split_at(&key(100)).await.unwrap();
    for (one, other) in [(1, 2), (1, 200)] {
        for (isolation, expected) in
            [(Isolation::Serializable, Err(TxnError::Conflict)), (Isolation::RepeatableRead, Ok(()))]
        {
            let (first, second) = (gateway.begin(isolation), gateway.begin(isolation));
            read(&first, other).await;
            read(&second, one).await;
            add(&first, one, 1).await.unwrap();
            add(&second, other, 1).await.unwrap();
            first.commit().await.unwrap();
            assert_eq!(second.commit().await.map(drop), expected);
        }
    }
    assert_eq!(all_values(&gateway).await, [4, 1, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_phantom_fails_a_writer_but_not_a_reader() {
    let cluster = Cluster::start(1).await;
    let gateway = cluster.gateway(0);
    let (reader, writer) = (gateway.begin(Isolation::Serializable), gateway.begin(Isolation::Serializable));
    for txn in [&reader, &writer] {
        assert_eq!(scan(&txn.statement().await.unwrap(), false).await.unwrap(), []);
    }
    add_all(&gateway, [(1, 1)]).await.unwrap();
    assert_eq!(read(&reader, 1).await, None);
    assert_eq!(reader.commit().await, Ok(None));
    add(&writer, 2, 1).await.unwrap();
    assert_eq!(writer.commit().await, Err(TxnError::Conflict));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blocked_update_waits_and_fails_only_if_it_had_read_the_row() {
    let cluster = Cluster::start(1).await;
    let gateway = cluster.gateway(0);
    let [holder, blind, informed] = [(); 3].map(|()| gateway.begin(Isolation::Serializable));
    add(&holder, 1, 1).await.unwrap();
    assert_eq!(read(&informed, 1).await, None);
    let no_wait = blind.statement().await.unwrap().lock(TABLE, &[key(1)], LockMode::Share, LockWait::NoWait).await;
    assert_eq!(no_wait, Err(TxnError::LockNotAvailable));
    let mut update = Box::pin(add(&blind, 1, 10));
    assert!(is_waiting(&mut update).await);
    holder.commit().await.unwrap();
    update.await.unwrap();
    blind.commit().await.unwrap();
    assert_eq!(add(&informed, 1, 100).await, Err(TxnError::Conflict));
    assert_eq!(all_values(&gateway).await, [11]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deadlock_across_nodes_has_one_victim() {
    let cluster = Cluster::start(3).await;
    let [older, younger] = [1, 2].map(|node| cluster.gateway(node).begin(Isolation::Serializable));
    add(&older, 1, 1).await.unwrap();
    add(&younger, 2, 1).await.unwrap();
    let loser = async {
        let result = add(&younger, 1, 1).await;
        younger.rollback();
        result
    };
    assert_eq!(tokio::join!(add(&older, 2, 1), loser), (Ok(()), Err(TxnError::Deadlock)));
    older.commit().await.unwrap();
    assert_eq!(all_values(&cluster.gateway(0)).await, [1, 1]);
}
