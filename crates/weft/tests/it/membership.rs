//! Nodes that come and go, the cluster's settings, and the commands that show and change them.

use tokio::process::Command;
use tokio_postgres::Client;
use weft_local::{Cluster, wait_for};

use crate::{WEFT, rows, sql_state, start, succeeded};

async fn until(client: &Client, query: &str, expected: &[&str]) {
    wait_for(query, async || Ok((rows(client, query).await == expected).then_some(()))).await.unwrap();
}

async fn command(cluster: &Cluster, arguments: &[&str]) -> std::process::Output {
    Command::new(WEFT).args(arguments).args(["--url", &cluster.url(1)]).output().await.unwrap()
}

const REPLICAS: &str = "SELECT DISTINCT replica_nodes FROM weft.splits WHERE table_name = 't'";

#[tokio::test]
async fn replicas_follow_the_settings_and_leave_nodes_that_go() {
    let mut cluster = start(3).await;
    let client = cluster.connect(1).await.unwrap();
    rows(&client, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 100)").await;
    rows(&client, "ALTER TABLE t SPLIT AT VALUES (50)").await;
    assert!(succeeded(command(&cluster, &["status"]).await).contains("The cluster is healthy"));
    assert_eq!(sql_state(&client, "ALTER SYSTEM SET weft.leaving_nodes = 1").await, "55000");
    assert_eq!(sql_state(&client, "ALTER SYSTEM SET weft.leaving_nodes = 9").await, "42704");
    assert_eq!(sql_state(&client, "ALTER SYSTEM SET weft.replicas = 4").await, "22023");

    rows(&client, "ALTER SYSTEM SET weft.leader_zone = 'zone-3'").await;
    until(&client, "SELECT node_id FROM weft.nodes WHERE leaders > 0", &["3"]).await;
    rows(&client, "ALTER SYSTEM RESET weft.leader_zone").await;

    cluster.add_node().await.unwrap();
    cluster.add_node().await.unwrap();
    rows(&client, "ALTER SYSTEM SET weft.replicas = 5").await;
    assert_eq!(rows(&client, "SELECT setting FROM weft.settings WHERE name = 'weft.replicas'").await, ["5"]);
    until(&client, REPLICAS, &["{1,2,3,4,5}"]).await;
    cluster.wait_for_replicas().await.unwrap();
    rows(&client, "ALTER SYSTEM SET weft.replicas = 3").await;
    until(&client, "SELECT sum(replicas) FROM weft.nodes", &["6"]).await;

    assert!(succeeded(command(&cluster, &["decommission", "1"]).await).contains("Node 1 has left"));
    assert!(wait_for("the node to exit", async || cluster.exit_status(0)).await.unwrap().success());
    cluster.kill(2).await.unwrap();
    until(&client, "SELECT nodes, nodes_down FROM weft.health", &["4|1"]).await;
    assert!(!command(&cluster, &["status"]).await.status.success());
    rows(&client, "ALTER SYSTEM SET weft.replace_after = '1s'").await;
    until(&client, REPLICAS, &["{2,4,5}"]).await;
    assert_eq!(rows(&client, "SELECT count(*) FROM t").await, ["100"]);
    assert_eq!(
        rows(&client, "SELECT DISTINCT reason FROM weft.decisions WHERE reason ~ 'lost'").await,
        ["node 3 is lost"]
    );
}
