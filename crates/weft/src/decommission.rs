//! `weft decommission`: starts a node's leaving, and follows it to the end.

use std::time::Duration;

use anyhow::Result;

use crate::client::Target;

pub async fn run(cluster: Target, node: u32) -> Result<()> {
    let connection = cluster.connect().await?;
    connection.rows(&format!("CALL weft.decommission({node})")).await?;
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
