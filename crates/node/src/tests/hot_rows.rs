use weft_replica::FIRST_SPLIT;
use weft_replica::protocol::{Answer, Operation, Read};

use super::*;

/// Gives the value that it wrote, as a read of its own row shows it.
async fn increment(gateway: &Gateway, reads_back: bool) -> Option<i64> {
    let txn = gateway.begin(Isolation::Serializable);
    let (statement, hot) = (txn.statement().await.unwrap(), key(1));
    let before = statement.lock_to_overwrite(TABLE, &hot, LockMode::NoKeyUpdate, Columns::EXISTENCE).await.unwrap();
    statement.put(TABLE, hot, row(before.into_iter().flatten().map(value).sum::<i64>() + 1)).unwrap();
    let own = if reads_back { read(&txn, 1).await } else { None };
    if let Some(own) = own {
        assert_eq!(all_values(gateway).await, [own - 1], "what it was made from is committed");
    }
    txn.commit().await.unwrap();
    own
}

#[tokio::test(flavor = "multi_thread")]
async fn heirs_of_a_hot_row_lose_no_update_and_show_only_what_is_committed() {
    let cluster = Cluster::start(3).await;
    add_all(&cluster.gateway(0), [(1, 0)]).await.unwrap();
    let clients = (0..9).map(|client| {
        let gateway = cluster.gateway(client % 3);
        tokio::spawn(async move {
            for turn in 0..20 {
                increment(&gateway, turn % 5 == 0).await;
            }
        })
    });
    futures::future::try_join_all(clients).await.unwrap();
    assert_eq!(all_values(&cluster.gateway(1)).await, [180]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_inherited_row_holds_only_if_that_very_commit_was_made() {
    let cluster = Cluster::start(1).await;
    let (gateway, txn) = (cluster.gateway(0), cluster.gateway(0).begin(Isolation::Serializable));
    add(&txn, 1, 5).await.unwrap();
    let committed = txn.commit().await.unwrap().unwrap();
    for (at, holds) in [(committed, true), (committed + 1, false)] {
        let read = Read { is_inherited: true, ..Read::new(TABLE, Span::point(&key(1)), Columns::ALL, at) };
        let refresh = Operation::Refresh { reads: [read].into(), to: committed + 2 };
        let answer = gateway.host().serve(FIRST_SPLIT, &Span::all(), &refresh).await.unwrap();
        assert_eq!(matches!(answer, Answer::Done), holds);
    }
}
