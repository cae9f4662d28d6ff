//! `weft demo`: a cluster of real processes that lasts until it is interrupted.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::join_all;
use tokio::time::{MissedTickBehavior, interval, sleep};
use weft_local::{Cluster, rows};

const CLIENTS: usize = 12;
/// Together, a few times what the load monitor takes for busy, and little for the machine.
const PACE: Duration = Duration::from_millis(6);
const SINGERS: i64 = 300;
/// How long a singer is in fashion.
const FASHION: Duration = Duration::from_millis(400);

pub async fn run(nodes: usize, has_load: bool) -> Result<()> {
    let mut stop = pin!(crate::stop_signal()?);
    println!("Starting {nodes} node(s)...");
    let cluster = tokio::select! {
        cluster = start(nodes) => cluster?,
        () = &mut stop => return Ok(()),
    };
    for node in 0..nodes {
        let process = cluster.process_id(node).unwrap_or_default();
        println!(
            "Node {} (process {process}): {}  http://{}/",
            node + 1,
            cluster.url(node),
            cluster.http_address(node)
        );
    }
    println!(
        "\nThe console is at http://{}/ with the role postgres and the password {}",
        cluster.http_address(0),
        cluster.password()
    );
    println!("\nTry:\n  psql {}", cluster.url(0));
    println!("  SELECT table_name, index_name, start_key, leader_node, replica_nodes FROM weft.splits;");
    println!("  SELECT name, title FROM singers JOIN albums USING (singer_id) WHERE singer_id = 7;");
    println!("\nCtrl-C stops the cluster and deletes its data.");
    let clients = (0..CLIENTS).filter(|_| has_load).map(|client| keep_listening(&cluster, client % nodes));
    tokio::select! {
        _ = join_all(clients), if has_load => {}
        () = stop => {}
    }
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

/// The user may kill nodes or drop tables, so no error ends it.
async fn keep_listening(cluster: &Cluster, node: usize) {
    let started = Instant::now();
    while listen(cluster, node, started).await.is_err() {
        sleep(Duration::from_secs(1)).await;
    }
}

/// Most reads go to a few singers, who change with time, so the load monitor never runs out of work. Plays have a rising
/// key, which it can only give advice on.
async fn listen(cluster: &Cluster, node: usize, started: Instant) -> Result<()> {
    let client = cluster.connect(node).await?;
    let albums = client.prepare("SELECT title, year FROM albums WHERE singer_id = $1").await?;
    let play = client.prepare("INSERT INTO plays (singer_id) VALUES ($1)").await?;
    let mut ticks = interval(PACE);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let in_fashion = started.elapsed().div_duration_f64(FASHION) as i64;
        let singer =
            1 + (in_fashion + rand::random_range(0..if rand::random_bool(0.7) { 40 } else { SINGERS })) % SINGERS;
        client.query(if rand::random_bool(0.15) { &play } else { &albums }, &[&singer]).await?;
    }
}
