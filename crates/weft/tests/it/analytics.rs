//! Large queries on live data: the cache of columns never shows, and what does not fit in memory spills.

use std::path::Path;

use tokio_postgres::Client;
use weft_local::Cluster;

use crate::{WEFT, rows, sql_state, start};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int, other int); INSERT INTO t SELECT i, 1, 0 FROM generate_series(1, 20000) i";
const TOTAL: &str = "SELECT count(*), sum(n) FROM t";

async fn explained(client: &Client, sql: &str) -> String {
    rows(client, &format!("EXPLAIN ANALYZE {sql}")).await.join("\n")
}

#[tokio::test]
async fn cached_columns_follow_writes_snapshots_and_splits() {
    let cluster = start(2).await;
    let (writer, reader, old) =
        (cluster.connect(0).await.unwrap(), cluster.connect(1).await.unwrap(), cluster.connect(1).await.unwrap());
    writer.batch_execute(TABLE).await.unwrap();
    assert_eq!(rows(&reader, TOTAL).await, ["20000|20000"]);
    writer.batch_execute("UPDATE t SET other = 1 WHERE id = 5; ALTER TABLE t SPLIT AT VALUES (9000)").await.unwrap();
    let plan = explained(&reader, TOTAL).await;
    assert!(plan.contains("cached=1 read=0"), "{plan}");

    assert_eq!(rows(&old, "BEGIN; SELECT n FROM t WHERE id = 1").await, ["1"]);
    let changes = [
        ("UPDATE t SET n = 11 WHERE id = 15000", "20000|20010"),
        ("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (-1, 2, 0)", "20000|20011"),
        ("INSERT INTO t VALUES (30000, 4, 0)", "20001|20015"),
    ];
    for (change, total) in changes {
        writer.batch_execute(change).await.unwrap();
        assert_eq!(rows(&reader, TOTAL).await, [total]);
        assert_eq!(rows(&old, TOTAL).await, ["20000|20000"]);
    }
    assert_eq!(
        rows(&reader, &format!("BEGIN; DELETE FROM t WHERE id = 30000; {TOTAL}; ROLLBACK")).await,
        ["20000|20011"]
    );
    assert_eq!(rows(&reader, TOTAL).await, ["20001|20015"]);

    // What came from the cache counts as read.
    reader.batch_execute(&format!("BEGIN; {TOTAL}")).await.unwrap();
    writer.batch_execute("UPDATE t SET n = 0 WHERE id = 2").await.unwrap();
    assert_eq!(sql_state(&reader, "UPDATE t SET other = 2 WHERE id = 3; COMMIT").await, "40001");
}

#[tokio::test]
async fn statistics_choose_between_an_index_and_a_scan_for_each_value() {
    let cluster = start(1).await;
    let client = cluster.connect(0).await.unwrap();
    client
        .batch_execute(&format!("{TABLE}; UPDATE t SET n = 2 WHERE id = 7; CREATE INDEX by_n ON t (n); ANALYZE t"))
        .await
        .unwrap();
    for (value, access, answer) in [(2, "IndexScan using by_n", "1|0"), (1, "TableScan", "19999|0")] {
        let query = format!("SELECT count(*), sum(other) FROM t WHERE n = {value}");
        let plan = explained(&client, &query).await;
        assert!(plan.contains(access), "{plan}");
        assert_eq!(rows(&client, &query).await, [answer]);
    }
}

#[tokio::test]
async fn a_join_that_does_not_fit_spills() {
    let mut cluster = Cluster::empty(Path::new(WEFT)).unwrap();
    cluster.add_flags(["--memory", "128MiB"]);
    cluster.add_node().await.unwrap();
    let client = cluster.connect(0).await.unwrap();
    client.batch_execute("CREATE TABLE t AS SELECT i AS id, 1 AS n FROM generate_series(1, 200000) i").await.unwrap();
    let wide = "(SELECT id, repeat(n::text, 400) AS text FROM t UNION ALL SELECT 0, '' FROM t WHERE n = 0)";
    let query = format!("SELECT count(*) FROM {wide} a JOIN {wide} b ON a.id = b.id AND a.text >= b.text");
    let plan = explained(&client, &query).await;
    assert!(plan.contains("Spilled") && plan.contains("rows=200000 loops=1"), "{plan}");
}
