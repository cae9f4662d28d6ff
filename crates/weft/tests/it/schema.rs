//! Schema work that outlives a statement: index builds under writes, and the clearing of temporary tables.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio_postgres::Client;
use weft_local::wait_for;

use crate::{rows, sql_state, start};

const ROWS: u64 = 6000;

async fn until(client: &Client, sql: &str, expected: &str) {
    let is_met = async || Ok(weft_local::rows(client, sql).await.is_ok_and(|rows| rows == [expected]).then_some(()));
    wait_for(sql, is_met).await.unwrap();
}

/// Inserts, changes, rekeys and deletes rows, keeping `n` unique. A statement may fail while a node dies.
async fn write(client: Client, is_done: Arc<AtomicBool>) {
    for fresh in (ROWS + 1..).take_while(|_| !is_done.load(Relaxed)) {
        let id = fresh * 7919 % (ROWS - 1);
        let sql = match fresh % 4 {
            0 => format!("INSERT INTO t VALUES ({fresh}, {fresh})"),
            1 => format!("UPDATE t SET n = {fresh} WHERE id = {id}"),
            2 => format!("UPDATE t SET id = {fresh} WHERE id = {id}"),
            _ => format!("DELETE FROM t WHERE id = {id}"),
        };
        let _ = client.batch_execute(&sql).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_build_under_writes_outlives_its_node_and_its_temporary_tables_do_not() {
    let mut cluster = start(3).await;
    let (builder, client) = (cluster.connect(2).await.unwrap(), cluster.connect(0).await.unwrap());
    rows(&client, "CREATE TABLE t (id int PRIMARY KEY, n int)").await;
    rows(&client, &format!("INSERT INTO t SELECT n, n FROM generate_series(1, {ROWS}) n")).await;
    rows(&client, "ALTER TABLE t SPLIT AT VALUES (2000), (4000); ALTER TABLE t SCATTER").await;
    rows(&builder, "CREATE TEMP TABLE scratch (a int)").await;

    let is_done = Arc::new(AtomicBool::new(false));
    let writer = tokio::spawn(write(cluster.connect(1).await.unwrap(), is_done.clone()));
    tokio::spawn(async move { builder.batch_execute("CREATE UNIQUE INDEX CONCURRENTLY by_n ON t (n)").await });
    until(&client, "SELECT count(*) FROM pg_class WHERE relname = 'by_n'", "1").await;
    cluster.kill(2).await.unwrap();
    until(&client, "SELECT indisvalid FROM pg_index WHERE indexrelid = 'by_n'::regclass", "t").await;
    is_done.store(true, Relaxed);
    writer.await.unwrap();

    let by_index = "SELECT id, n FROM t WHERE n > 0 ORDER BY n";
    assert!(rows(&client, &format!("EXPLAIN {by_index}")).await.concat().contains("by_n"));
    assert_eq!(rows(&client, by_index).await, rows(&client, "SELECT id, n FROM t ORDER BY n + 0").await);
    until(&client, "SELECT count(*) FROM pg_class WHERE relname = 'scratch'", "0").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn temporary_tables_go_with_their_session_and_with_a_restart() {
    let mut cluster = start(1).await;
    let count = "SELECT count(*) FROM pg_class WHERE relname = 'scratch'";
    let (first, second) = (cluster.connect(0).await.unwrap(), cluster.connect(0).await.unwrap());
    for client in [&first, &second] {
        rows(client, "CREATE TEMP TABLE scratch (a serial)").await;
    }
    drop(first);
    until(&second, count, "1").await;

    cluster.kill(0).await.unwrap();
    cluster.spawn(0).unwrap();
    cluster.wait_until_healthy(0).await.unwrap();
    assert_eq!(rows(&cluster.connect(0).await.unwrap(), count).await, ["0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_transactions_with_one_deferred_key_only_the_first_commits() {
    let cluster = start(1).await;
    let (first, second) = (cluster.connect(0).await.unwrap(), cluster.connect(0).await.unwrap());
    rows(&first, "CREATE TABLE seats (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)").await;
    for client in [&first, &second] {
        rows(client, "BEGIN ISOLATION LEVEL READ COMMITTED; INSERT INTO seats VALUES (1)").await;
    }
    rows(&first, "COMMIT").await;
    assert_eq!(sql_state(&second, "COMMIT").await, "23505");
}

#[tokio::test]
async fn a_large_index_is_written_in_runs_that_only_its_transaction_sees() {
    let mut cluster = weft_local::Cluster::empty(std::path::Path::new(crate::WEFT)).unwrap();
    // A run is then a few hundred kilobytes.
    cluster.add_flags(["--memory", "128MiB"]);
    cluster.add_node().await.unwrap();
    let client = cluster.connect(0).await.unwrap();
    rows(&client, "CREATE TABLE t AS SELECT i AS id, i * 7919 % 40000 AS n FROM generate_series(1, 40001) i").await;
    assert_eq!(sql_state(&client, "CREATE UNIQUE INDEX by_n ON t (n)").await, "23505");

    rows(&client, "BEGIN; DELETE FROM t WHERE id = 40001; SAVEPOINT s; CREATE INDEX gone ON t (n); ROLLBACK TO s")
        .await;
    rows(&client, "ALTER TABLE t ADD PRIMARY KEY (id); CREATE UNIQUE INDEX by_n ON t (n); SAVEPOINT s").await;
    assert_eq!(sql_state(&client, "INSERT INTO t VALUES (0, 7919)").await, "23505");
    let lookup = "SELECT id FROM t WHERE n IN (-1, 7919, 15838) ORDER BY n";
    assert_eq!(rows(&client, &format!("ROLLBACK TO s; UPDATE t SET n = -1 WHERE id = 2; {lookup}")).await, ["2", "1"]);
    rows(&client, "COMMIT").await;

    cluster.kill(0).await.unwrap();
    cluster.spawn(0).unwrap();
    cluster.wait_until_healthy(0).await.unwrap();
    let client = cluster.connect(0).await.unwrap();
    assert_eq!(rows(&client, lookup).await, ["2", "1"]);
    assert_eq!(rows(&client, "SELECT count(*) FROM t WHERE n >= -1").await, ["40000"]);
}
