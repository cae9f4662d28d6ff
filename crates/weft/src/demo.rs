//! `weft demo`: a cluster of real processes that lasts until it is interrupted.

use std::pin::pin;

use anyhow::Result;
use weft_local::{Cluster, rows};

pub async fn run(nodes: usize) -> Result<()> {
    let mut stop = pin!(crate::stop_signal()?);
    println!("Starting {nodes} node(s)...");
    let cluster = tokio::select! {
        cluster = start(nodes) => cluster?,
        () = &mut stop => return Ok(()),
    };
    for node in 0..nodes {
        let process = cluster.process_id(node).unwrap_or_default();
        println!(
            "Node {} (process {process}): {}  http://{}/metrics",
            node + 1,
            cluster.url(node),
            cluster.http_address(node)
        );
    }
    println!("\nTry:\n  psql {}", cluster.url(0));
    println!("  SELECT table_name, index_name, start_key, leader_node, replica_nodes FROM weft.splits;");
    println!("  SELECT name, title FROM singers JOIN albums USING (singer_id) WHERE singer_id = 7;");
    println!("\nCtrl-C stops the cluster and deletes its data.");
    stop.await;
    Ok(())
}

async fn start(nodes: usize) -> Result<Cluster> {
    let cluster = Cluster::start(&std::env::current_exe()?, nodes).await?;
    let client = cluster.connect(0).await?;
    for statement in include_str!("demo.sql").split_terminator(";\n") {
        rows(&client, statement).await?;
    }
    Ok(cluster)
}
