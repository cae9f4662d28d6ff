//! `weft decommission`: starts a node's leaving, and follows it to the end.

use std::time::Duration;

use anyhow::Result;

use crate::client::Target;

pub async fn run(cluster: Target, node: u32) -> Result<()> {
    let connection = cluster.connect().await?;
    let others = connection.rows("SELECT node_id FROM weft.nodes WHERE is_leaving").await?;
    let leaving: Vec<_> =
        others.iter().map(|row| row.get(0)).chain([i64::from(node)]).map(|id| id.to_string()).collect();
    connection.rows(&format!("ALTER SYSTEM SET weft.leaving_nodes = {}", leaving.join(", "))).await?;
    let mut last_count = None;
    loop {
        let count = match connection.rows(&format!("SELECT replicas FROM weft.nodes WHERE node_id = {node}")).await {
            Ok(rows) => rows.first().map(|row| row.get::<_, i64>(0)),
            // The node that was asked may be the one that has left.
            Err(_) if connection.is_closed() && last_count == Some(0) => None,
            Err(error) => return Err(error.context("the node goes on leaving, which `weft status` shows")),
        };
        let Some(count) = count else {
            println!("Node {node} has left the cluster. Its data folder can be deleted.");
            return Ok(());
        };
        if last_count.replace(count) != Some(count) {
            println!("Replicas still on node {node}: {count}");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
