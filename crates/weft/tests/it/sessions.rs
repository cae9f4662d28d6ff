//! What sessions on different nodes see of one another.

use futures::StreamExt;
use rustix::process::Signal;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, NoTls};
use weft_local::{Cluster, wait_for};

use crate::{rows, sql_state, start};

/// A session that listens on `news`, and the payloads that it hears.
async fn listen(cluster: &Cluster, node: usize) -> (Client, UnboundedReceiver<String>) {
    let (listener, mut connection) = tokio_postgres::connect(&cluster.url(node), NoTls).await.unwrap();
    let (sender, heard) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut messages = futures::stream::poll_fn(|context| connection.poll_message(context));
        while let Some(Ok(AsyncMessage::Notification(notification))) = messages.next().await {
            sender.send(notification.payload().to_owned()).unwrap();
        }
    });
    listener.batch_execute("LISTEN news").await.unwrap();
    (listener, heard)
}

#[tokio::test]
async fn sessions_reach_one_another_across_nodes() {
    let cluster = start(2).await;
    let (near, far) = (cluster.connect(0).await.unwrap(), cluster.connect(1).await.unwrap());

    let (_listener, mut heard) = listen(&cluster, 1).await;
    near.batch_execute("BEGIN; NOTIFY news, 'undone'; ROLLBACK; NOTIFY other, 'unheard'; NOTIFY news, 'sent'")
        .await
        .unwrap();
    assert_eq!(heard.recv().await.unwrap(), "sent");

    let holder = rows(&far, "SELECT pg_backend_pid() FROM pg_advisory_lock(7)").await.remove(0);
    assert_eq!(rows(&near, "SELECT pg_try_advisory_lock(7)").await, ["f"]);
    assert_eq!(sql_state(&near, "SET lock_timeout = 50; SELECT pg_advisory_lock(7)").await, "55P03");
    assert_eq!(rows(&near, "SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid)").await, [&*holder]);
    assert_eq!(rows(&near, &format!("SELECT pg_terminate_backend({holder})")).await, ["t"]);
    let take = async || Ok((rows(&near, "SELECT pg_try_advisory_lock(7)").await == ["t"]).then_some(()));
    wait_for("the lock of the ended session", take).await.unwrap();
}

#[tokio::test]
async fn every_listener_hears_notifications_in_commit_order() {
    const EACH: usize = 25;
    let cluster = start(2).await;
    let listeners = [listen(&cluster, 0).await, listen(&cluster, 1).await];
    let setup = "CREATE TABLE counter (n int); INSERT INTO counter VALUES (0)";
    listeners[0].0.batch_execute(setup).await.unwrap();
    let count = async |node| {
        let (client, next) =
            (cluster.connect(node).await.unwrap(), "UPDATE counter SET n = n + 1 RETURNING pg_notify('news', n::text)");
        for _ in 0..EACH {
            client.batch_execute(next).await.unwrap();
        }
    };
    futures::future::join_all([0, 1, 0, 1].map(count)).await;
    for (_listener, mut heard) in listeners {
        for expected in 1..=4 * EACH {
            assert_eq!(heard.recv().await.unwrap(), expected.to_string());
        }
    }
}

#[tokio::test]
async fn a_deadlock_of_an_advisory_lock_and_a_row_lock_has_one_victim() {
    let cluster = start(2).await;
    let (near, far) = (cluster.connect(0).await.unwrap(), cluster.connect(1).await.unwrap());
    near.batch_execute("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1)").await.unwrap();
    near.batch_execute("BEGIN; SELECT pg_advisory_xact_lock(1)").await.unwrap();
    far.batch_execute("BEGIN; SELECT FROM t FOR UPDATE").await.unwrap();
    let (first, second) = tokio::join!(
        near.batch_execute("SELECT FROM t FOR UPDATE; COMMIT"),
        far.batch_execute("SELECT pg_advisory_xact_lock(1); COMMIT")
    );
    let failures: Vec<_> = [first, second].into_iter().filter_map(|outcome| outcome.err()?.code().cloned()).collect();
    assert_eq!(failures, [SqlState::T_R_DEADLOCK_DETECTED]);
}

#[tokio::test]
async fn an_advisory_lock_outlives_its_leader() {
    let mut cluster = start(3).await;
    let (holder, rival) = (cluster.connect(1).await.unwrap(), cluster.connect(2).await.unwrap());
    holder.batch_execute("SELECT pg_advisory_lock(7)").await.unwrap();
    cluster.kill(0).await.unwrap();
    assert_eq!(rows(&rival, "SELECT pg_try_advisory_lock(7)").await, ["f"]);
    assert_eq!(sql_state(&rival, "SET lock_timeout = 1200; SELECT pg_advisory_lock(7)").await, "55P03");
    assert_eq!(rows(&holder, "SELECT pg_advisory_unlock(7)").await, ["t"]);
    rival.batch_execute("SELECT pg_advisory_lock(7)").await.unwrap();
}

#[tokio::test]
async fn a_session_whose_advisory_lock_went_to_another_commits_nothing_more() {
    let cluster = start(3).await;
    let (holder, rival) = (cluster.connect(2).await.unwrap(), cluster.connect(0).await.unwrap());
    holder.batch_execute("CREATE TABLE t (n int); SELECT pg_advisory_lock(7)").await.unwrap();
    cluster.signal(2, Signal::STOP).unwrap();
    rival.batch_execute("SELECT pg_advisory_lock(7); SELECT pg_advisory_unlock(7)").await.unwrap();
    cluster.signal(2, Signal::CONT).unwrap();
    assert!(holder.batch_execute("INSERT INTO t VALUES (1)").await.is_err());
    assert_eq!(rows(&rival, "SELECT count(*) FROM t").await, ["0"]);
}

#[tokio::test]
async fn an_exported_snapshot_is_read_by_another_session() {
    let cluster = start(1).await;
    let (leader, other) = (cluster.connect(0).await.unwrap(), cluster.connect(0).await.unwrap());
    rows(&other, "CREATE TABLE t AS SELECT 1 AS n").await;
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
    let name = rows(&leader, &format!("{begin}; SELECT pg_export_snapshot()")).await.concat();
    rows(&other, "UPDATE t SET n = 2").await;
    assert_eq!(rows(&other, &format!("{begin}; SET TRANSACTION SNAPSHOT '{name}'; TABLE t; COMMIT")).await, ["1"]);
    assert_eq!(crate::sql_state(&other, &format!("BEGIN; SET TRANSACTION SNAPSHOT '{name}'")).await, "0A000");
}
