//! Damaged files, their repair, and recovery after losing a majority.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use tokio::process::Command;
use weft_local::{Cluster, wait_for};

use crate::{WEFT, failed, rows, sql_state, start, succeeded};

/// Nothing in it repeats, so its middle is stored as it is even in a compressed page.
const NEEDLE: &str = "qZ7#kW2@xJ9!vB4$";
const SUMMARY: &str = "SELECT count(*), sum(id), max(note) FROM t";

async fn check(data: &Path) -> Output {
    Command::new(WEFT).args(["check", "--data"]).arg(data).output().await.unwrap()
}

/// Flips a bit in every copy of the needle, and says whether there was one.
fn damage(path: &Path) -> bool {
    let mut bytes = fs::read(path).unwrap();
    let places = Vec::from_iter(memchr::memmem::find_iter(&bytes, &NEEDLE[3..13]));
    places.iter().for_each(|place| bytes[*place] ^= 1);
    fs::write(path, bytes).unwrap();
    !places.is_empty()
}

fn segments(data: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(data.join("log")).unwrap().map(|entry| entry.unwrap().path())
}

/// Its write buffers are small, so that the table reaches the row file soon.
async fn filled(nodes: usize) -> (Cluster, Vec<String>) {
    let mut cluster = Cluster::empty(Path::new(WEFT)).unwrap();
    cluster.add_flags(["--memory", "128MiB"]);
    let cluster = cluster.grow(nodes).await.unwrap();
    let client = cluster.connect(0).await.unwrap();
    rows(&client, "CREATE TABLE t (id int PRIMARY KEY, note text); CREATE TABLE filler (a text)").await;
    rows(
        &client,
        &format!("INSERT INTO t SELECT n, CASE n WHEN 50 THEN '{NEEDLE}' END FROM generate_series(1, 100) n"),
    )
    .await;
    for node in 0..nodes {
        let before = cluster.metric(node, "weft_checkpoints_total").await.unwrap();
        let saved = async || {
            rows(&client, "INSERT INTO filler VALUES (repeat('x', 1000000))").await;
            Ok((cluster.metric(node, "weft_checkpoints_total").await? > before + 1).then_some(()))
        };
        wait_for("a checkpoint", saved).await.unwrap();
    }
    let summary = rows(&client, SUMMARY).await;
    (cluster, summary)
}

#[tokio::test]
async fn damage_on_a_lone_node_is_an_error_that_names_it() {
    let (mut cluster, _) = filled(1).await;
    let data = cluster.data(0);
    assert!(failed(check(&data).await).contains("in use"));
    let client = cluster.connect(0).await.unwrap();
    rows(&client, &format!("INSERT INTO filler VALUES ('{NEEDLE}')")).await;
    rows(&client, "INSERT INTO filler VALUES ('later')").await;
    cluster.kill(0).await.unwrap();
    let before = fs::read(data.join("rows.redb")).unwrap();
    assert!(succeeded(check(&data).await).contains("is sound"));
    assert!(before == fs::read(data.join("rows.redb")).unwrap());

    let log: Vec<_> = segments(&data).map(|path| (fs::read(&path).unwrap(), path)).collect();
    assert!(log.iter().filter(|(_, path)| damage(path)).count() > 0);
    assert!(failed(check(&data).await).contains("log segment"));
    assert!(failed(cluster.command(0).output().await.unwrap()).contains("restore a backup"));
    log.into_iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());

    assert!(damage(&data.join("rows.redb")));
    let report = check(&data).await;
    assert!(
        !report.status.success() && String::from_utf8_lossy(&report.stdout).contains("In table \"t\""),
        "{report:?}"
    );
    cluster.spawn(0).unwrap();
    cluster.wait_until_healthy(0).await.unwrap();
    let client = cluster.connect(0).await.unwrap();
    assert_eq!(sql_state(&client, SUMMARY).await, "XX001");
    assert_eq!(rows(&client, "SELECT count(*) FROM filler WHERE a = 'later'").await, ["1"]);
    assert_eq!(cluster.metric(0, "weft_damaged").await.unwrap(), 1);
    let status = Command::new(WEFT).args(["status", "--url", &cluster.url(0)]).output().await.unwrap();
    assert!(failed(status).contains("node 1: stored data is damaged"));
}

#[tokio::test]
async fn a_damaged_node_is_rebuilt_from_its_peers() {
    let (mut cluster, summary) = filled(3).await;
    let client = cluster.connect(1).await.unwrap();
    for (node, is_in_log, replicas) in [(0, false, "{2,3,4}"), (2, true, "{2,4,5}")] {
        let data = cluster.data(node);
        cluster.kill(node).await.unwrap();
        match is_in_log {
            true => fs::remove_dir_all(data.join("log")).unwrap(),
            false => assert!(damage(&data.join("rows.redb"))),
        }
        cluster.spawn(node).unwrap();
        let is_rebuilt = async || {
            assert_eq!(rows(&client, SUMMARY).await, summary);
            let state =
                rows(&client, "SELECT DISTINCT replica_nodes, nodes, under_replicated FROM weft.splits, weft.health")
                    .await;
            Ok((state == [format!("{replicas}|3|0")]).then_some(()))
        };
        wait_for("three good replicas", is_rebuilt).await.unwrap();
        cluster.wait_until_healthy(node).await.unwrap();
        assert_eq!(rows(&cluster.connect(node).await.unwrap(), SUMMARY).await, summary);
    }
    cluster.kill(0).await.unwrap();
    succeeded(check(&cluster.data(0)).await);
}

#[tokio::test]
async fn the_newest_survivor_founds_a_cluster_with_the_data() {
    let mut cluster = start(3).await;
    let client = cluster.connect(1).await.unwrap();
    rows(&client, "CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t SELECT generate_series(1, 100)").await;
    rows(&client, "ALTER TABLE t SPLIT AT VALUES (50)").await;
    cluster.terminate(2).await.unwrap();
    rows(&client, "UPDATE t SET note = 'last'").await;
    for node in 0..2 {
        cluster.kill(node).await.unwrap();
    }
    fs::remove_dir_all(cluster.data(0)).unwrap();
    let mut recover = Command::new(WEFT);
    recover
        .args(["recover", "--from"])
        .arg(cluster.data(2))
        .arg("--from")
        .arg(cluster.data(1))
        .arg("--data")
        .arg(cluster.data(0));
    assert!(succeeded(recover.output().await.unwrap()).contains("node 4"));
    assert!(failed(recover.output().await.unwrap()).contains("not empty"));
    for node in 0..3 {
        if node > 0 {
            fs::remove_dir_all(cluster.data(node)).unwrap();
        }
        cluster.spawn(node).unwrap();
        cluster.wait_until_healthy(node).await.unwrap();
    }
    cluster.wait_for_replicas().await.unwrap();
    let client = cluster.connect(2).await.unwrap();
    rows(&client, "ALTER TABLE t SPLIT AT VALUES (70)").await;
    assert_eq!(
        rows(&client, "INSERT INTO t VALUES (0, 'last'); SELECT count(*), min(note) FROM t").await,
        ["101|last"]
    );
    assert_eq!(rows(&client, "SELECT node_id FROM weft.nodes ORDER BY 1").await, ["4", "5", "6"]);
}
