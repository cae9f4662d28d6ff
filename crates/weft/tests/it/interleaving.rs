//! What interleaving promises about cost, shown by the node's counters.

use weft_local::Cluster;

use crate::{rows, sql_state, start};

const SCHEMA: &str = "
    CREATE TABLE player (player_id INT64 NOT NULL, name STRING(64), info BYTES(MAX)) PRIMARY KEY (player_id);
    CREATE TABLE player_rank (player_id INT64 NOT NULL, rule INT64 NOT NULL, score INT64)
      PRIMARY KEY (player_id, rule), INTERLEAVE IN PARENT player ON DELETE CASCADE;
    CREATE INDEX by_score ON player_rank (player_id, score) INTERLEAVE IN player;";

async fn counts(cluster: &Cluster) -> [u64; 3] {
    let metric = async |name| cluster.metric(0, name).await.unwrap();
    [
        metric(r#"weft_raft_entries_total{kind="commit"}"#).await,
        metric(r#"weft_raft_entries_total{kind="prepare"}"#).await,
        metric("weft_rows_read_total").await,
    ]
}

/// The one-split commits, the prepares and the rows read that `sql` takes.
async fn cost(cluster: &Cluster, sql: &str) -> [u64; 3] {
    let (client, before) = (cluster.connect(0).await.unwrap(), counts(cluster).await);
    rows(&client, sql).await;
    let after = counts(cluster).await;
    [0, 1, 2].map(|index| after[index] - before[index])
}

#[tokio::test]
async fn a_family_is_one_entry_and_a_parent_scan_reads_no_children() {
    let cluster = start(1).await;
    let client = cluster.connect(0).await.unwrap();
    rows(&client, SCHEMA).await;
    rows(&client, "INSERT INTO player SELECT n, 'p' || n FROM generate_series(1, 100) n").await;
    rows(
        &client,
        "INSERT INTO player_rank SELECT p, r, p * r FROM generate_series(1, 100) p, generate_series(1, 50) r",
    )
    .await;
    rows(&client, "ALTER TABLE player SPLIT AT VALUES (50), (101), (102)").await;

    let family = "BEGIN; INSERT INTO player VALUES (101, 'new'); INSERT INTO player_rank VALUES (101, 1, 5), (101, 2, 6); COMMIT";
    assert_eq!(cost(&cluster, family).await[..2], [1, 0]);
    assert_eq!(cost(&cluster, "DELETE FROM player WHERE player_id = 101").await[..2], [1, 0]);
    assert_eq!(cost(&cluster, "UPDATE player SET name = 'far' WHERE player_id IN (1, 99)").await[..2], [0, 2]);
    // The deleted parent is looked at too.
    assert_eq!(cost(&cluster, "SELECT name FROM player").await, [0, 0, 101]);
}

#[tokio::test]
async fn deleting_a_parent_deletes_its_children_and_all_index_entries() {
    let cluster = start(1).await;
    let client = cluster.connect(0).await.unwrap();
    rows(&client, &format!("{SCHEMA} CREATE INDEX by_name ON player (name) STORING (info);")).await;
    assert_eq!(sql_state(&client, "INSERT INTO player_rank VALUES (1, 1, 10)").await, "23503");
    rows(&client, "INSERT INTO player VALUES (1, 'ann', 'x'), (2, 'bo', 'y'); INSERT INTO player_rank VALUES (1, 1, 10), (2, 1, 20)").await;
    let by_name = "SELECT name, info FROM player WHERE name = 'ann'";
    let by_score = "SELECT score FROM player_rank WHERE player_id = 1 AND score = 10";
    for (query, index) in [(by_name, "by_name"), (by_score, "by_score")] {
        assert!(rows(&client, &format!("EXPLAIN {query}")).await.concat().contains(index));
        assert_eq!(cost(&cluster, query).await[2], 1, "the index covers {query}");
    }
    rows(&client, "DELETE FROM player WHERE player_id = 1").await;
    assert_eq!([rows(&client, by_name).await, rows(&client, by_score).await], [[""; 0], []]);
    assert_eq!(rows(&client, "SELECT * FROM player_rank").await, ["2|1|20"]);
}
