//! Three real processes under load and `kill -9`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use tokio::task::JoinHandle;
use weft_local::{Cluster, PGBENCH_SUMS, wait_for};

use crate::{postgres_tool, rows, start, succeeded};

#[tokio::test]
async fn pgbench_runs_through_every_node_with_accounts_on_all_three() {
    let cluster = start(3).await;
    succeeded(postgres_tool("pgbench").args(["-i", "-s", "1", &cluster.url(1)]).output().await.unwrap());
    let client = cluster.connect(2).await.unwrap();
    rows(&client, "ALTER TABLE pgbench_accounts SPLIT AT VALUES (33333), (66666)").await;
    rows(&client, "ALTER TABLE pgbench_accounts SCATTER").await;
    let leaders = "SELECT leader_node FROM weft.splits WHERE table_name = 'pgbench_accounts' ORDER BY 1";
    assert_eq!(rows(&client, leaders).await, ["1", "2", "3"]);
    for (node, protocol) in ["simple", "extended", "prepared"].into_iter().enumerate() {
        let arguments = ["-n", "-c", "16", "-t", "10", "-M", protocol, &cluster.url(node)];
        let report = succeeded(postgres_tool("pgbench").args(arguments).output().await.unwrap());
        assert!(report.contains("processed: 160/160") && report.contains("failed transactions: 0 "), "{report}");
    }
    assert_eq!(rows(&client, PGBENCH_SUMS).await.into_iter().collect::<BTreeSet<_>>().len(), 1);
    assert_eq!(rows(&client, "SELECT count(*) FROM pgbench_history").await, ["480"]);
}

/// Inserts 1, 2, 3... into all three splits at once, until its connection fails.
struct Writer {
    acknowledged: Arc<AtomicI64>,
    task: JoinHandle<()>,
}

impl Writer {
    async fn start(cluster: &Cluster, node: usize) -> Writer {
        let (client, acknowledged) = (cluster.connect(node).await.unwrap(), Arc::new(AtomicI64::new(0)));
        let progress = acknowledged.clone();
        let task = tokio::spawn(async move {
            for n in 1.. {
                let insert = format!("INSERT INTO log VALUES (0, {node}, {n}), (1, {node}, {n}), (2, {node}, {n})");
                match client.simple_query(&insert).await {
                    Ok(_) => progress.store(n, Ordering::Relaxed),
                    Err(error) => return assert!(error.code().is_none_or(|code| code.code() == "57P01"), "{error:?}"),
                }
            }
        });
        Writer { acknowledged, task }
    }

    async fn advances(&self) {
        let goal = self.acknowledged.load(Ordering::Relaxed) + 30;
        let reached = async || {
            anyhow::ensure!(!self.task.is_finished(), "the writer has failed");
            Ok((self.acknowledged.load(Ordering::Relaxed) >= goal).then_some(()))
        };
        wait_for("more commits", reached).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_acknowledged_commit_is_lost_when_nodes_die() {
    let mut cluster = start(3).await;
    let client = cluster.connect(0).await.unwrap();
    rows(&client, "CREATE TABLE log (part int, writer int, n bigint, PRIMARY KEY (part, writer, n))").await;
    rows(&client, "ALTER TABLE log SPLIT AT VALUES (1), (2)").await;
    rows(&client, "ALTER TABLE log SCATTER").await;
    let writers =
        [Writer::start(&cluster, 0).await, Writer::start(&cluster, 1).await, Writer::start(&cluster, 2).await];
    writers[0].advances().await;

    // The founder is the time master too.
    cluster.kill(0).await.unwrap();
    writers[1].advances().await;
    writers[2].advances().await;
    cluster.spawn(0).unwrap();
    cluster.wait_until_healthy(0).await.unwrap();
    // With the second node gone, nothing commits unless the first has caught up.
    assert!(cluster.terminate(1).await.unwrap().success());
    writers[2].advances().await;
    cluster.spawn(1).unwrap();
    cluster.wait_until_healthy(1).await.unwrap();

    for node in 0..3 {
        cluster.kill(node).await.unwrap();
    }
    (0..3).for_each(|node| cluster.spawn(node).unwrap());
    for (node, writer) in writers.into_iter().enumerate() {
        writer.task.await.unwrap();
        cluster.wait_until_healthy(node).await.unwrap();
        let query = format!("SELECT count(*), max(n) FROM log WHERE writer = {node} GROUP BY part");
        let found = rows(&cluster.connect(node).await.unwrap(), &query).await;
        // The commit that was in flight is there whole or not at all.
        let whole = |n: i64| found == [(); 3].map(|()| format!("{n}|{n}"));
        let acknowledged = writer.acknowledged.load(Ordering::Relaxed);
        assert!(whole(acknowledged) || whole(acknowledged + 1), "{acknowledged} acknowledged, but {found:?}");
    }
}

#[tokio::test]
async fn nodes_that_join_later_get_the_data_and_can_go_on_without_the_founder() {
    let mut cluster = start(1).await;
    let client = cluster.connect(0).await.unwrap();
    rows(&client, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 5000)").await;
    rows(&client, "ALTER TABLE t SPLIT AT VALUES (2500)").await;
    cluster.add_node().await.unwrap();
    cluster.add_node().await.unwrap();
    cluster.wait_for_replicas().await.unwrap();
    assert_eq!(rows(&client, "SELECT replica_nodes FROM weft.splits WHERE table_name = 't'").await, ["{1,2,3}"; 2]);
    assert_eq!(cluster.metric(2, "weft_snapshots_installed_total").await.unwrap(), 2);
    cluster.kill(0).await.unwrap();
    let client = cluster.connect(2).await.unwrap();
    assert_eq!(rows(&client, "SELECT count(*), sum(id) FROM t").await, ["5000|12502500"]);
    rows(&client, "INSERT INTO t VALUES (0)").await;
    let nodes = "SELECT node_id, zone, is_live FROM weft.nodes ORDER BY 1";
    assert_eq!(rows(&client, nodes).await, ["1|zone-1|f", "2|zone-2|t", "3|zone-3|t"]);
}
