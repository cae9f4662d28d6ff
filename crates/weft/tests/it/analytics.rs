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

const FAMILY: &str = "
    CREATE TABLE kind (id int PRIMARY KEY, name text);
    CREATE TABLE basket (id int PRIMARY KEY, kind int, at timestamptz);
    CREATE TABLE item (id int, line int, price numeric(8, 2), PRIMARY KEY (id, line)) INTERLEAVE IN basket;
    INSERT INTO kind SELECT i, 'kind ' || i FROM generate_series(0, 4) i;
    INSERT INTO basket SELECT i, i % 6, timestamptz '2024-01-01Z' + i * interval '1 hour' FROM generate_series(1, 900) i;
    INSERT INTO item SELECT i, line, i * line % 97 FROM generate_series(1, 890) i, generate_series(1, 3) line";
/// The second cut divides a basket's items.
const CUTS: &str =
    "ALTER TABLE basket SPLIT AT VALUES (300); ALTER TABLE item SPLIT AT VALUES (600, 2); ALTER TABLE basket SCATTER";
const STAGED: [&str; 6] = [
    "SELECT count(*), avg(price), stddev(price), max(line) FROM item WHERE price > 3",
    "SELECT k.name, sum(price) FROM item JOIN basket b USING (id) JOIN kind k ON k.id = b.kind GROUP BY 1 ORDER BY 1",
    "SELECT kind, count(*), count(line) FROM basket LEFT JOIN item USING (id) GROUP BY 1 ORDER BY 1",
    "SELECT count(*) FROM item JOIN (SELECT id, sum(price) total FROM item GROUP BY id) t USING (id) WHERE total > 2 * price",
    "SELECT id, line FROM item ORDER BY price DESC, id, line LIMIT 7 OFFSET 2",
    "SELECT at::date, count(*) FROM basket WHERE at < now() GROUP BY 1 ORDER BY 1",
];

#[tokio::test]
async fn stages_give_each_row_once_and_outlive_a_node() {
    let mut cluster = start(3).await;
    let client = cluster.connect(0).await.unwrap();
    for sql in [FAMILY, CUTS, "SET TIME ZONE 'Asia/Tokyo'; SET weft.engine = 'row'"] {
        client.batch_execute(sql).await.unwrap();
    }
    let mut answers = Vec::new();
    for query in STAGED {
        answers.push(rows(&client, query).await);
    }
    client.batch_execute("SET weft.engine = 'batch'").await.unwrap();
    for (query, answer) in STAGED.iter().zip(&answers) {
        let plan = explained(&client, query).await;
        assert!(plan.contains("Nodes: "), "{plan}");
        assert_eq!(&rows(&client, query).await, answer, "{query}");
    }
    assert_eq!(sql_state(&client, "SELECT sum(1 / (id - 800)), sum(1 / (id - 400)) FROM basket").await, "22012");
    let total = "SELECT count(*) FROM item";
    assert_eq!(rows(&client, &format!("BEGIN; DELETE FROM item WHERE line = 3; {total}; ROLLBACK")).await, ["1780"]);

    // What other nodes have read for it counts as read.
    for id in [1, 400, 800] {
        client.batch_execute("BEGIN; SELECT sum(price) FROM item").await.unwrap();
        let change = format!("UPDATE item SET price = price + 1 WHERE id = {id}");
        cluster.connect(1).await.unwrap().batch_execute(&change).await.unwrap();
        assert_eq!(sql_state(&client, "UPDATE kind SET name = '' WHERE id = 0; COMMIT").await, "40001");
        client.batch_execute("ROLLBACK").await.unwrap();
    }

    cluster.kill(2).await.unwrap();
    assert_eq!(rows(&client, STAGED[2]).await, answers[2]);
}
