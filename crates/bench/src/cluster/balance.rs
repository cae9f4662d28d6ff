//! How soon the load monitor acts, and whether it then keeps still.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;
use tokio_postgres::Client;
use weft_local::{Cluster, rows, wait_for};

use super::load::Load;
use super::{imbalance, number, numbers};

const ROWS: u64 = 500_000;
const HOT: std::ops::Range<u64> = 200_000..210_000;

async fn start(weft: &Path) -> Result<(Cluster, Client)> {
    let cluster = Cluster::start(weft, 3).await?;
    let client = cluster.connect(0).await?;
    rows(&client, "CREATE TABLE t (id int PRIMARY KEY, n int, filler text)").await?;
    rows(&client, &format!("INSERT INTO t SELECT generate_series(1, {ROWS}), 0, repeat('x', 200)")).await?;
    Ok((cluster, client))
}

/// One in twenty writes, to show that a move fails no transaction.
fn touch(id: u64) -> Vec<String> {
    match rand::random_ratio(1, 20) {
        true => vec![format!("BEGIN; UPDATE t SET n = n + 1 WHERE id = {id}"), "COMMIT".into()],
        false => vec![format!("SELECT n FROM t WHERE id = {id}")],
    }
}

pub async fn hot_range(weft: &Path) -> Result<()> {
    let (cluster, client) = start(weft).await?;
    let load = Load::start(&cluster, &[0, 1, 2], 2_500.0, || touch(rand::random_range(HOT))).await?;
    let busy_leaders = "SELECT count(*) FROM weft.nodes WHERE reads_per_second > 200";
    let is_spread = async || {
        sleep(Duration::from_millis(500)).await;
        Ok((number(&client, busy_leaders).await? == 3.0).then_some(()))
    };
    wait_for("all three nodes to lead a part", is_spread).await?;
    println!("All three nodes lead a part after {:.1} s", load.seconds());
    sleep(Duration::from_secs(20)).await;
    let splits =
        "SELECT start_key, end_key, leader_node, round(reads_per_second) FROM weft.splits WHERE table_name = 't'";
    println!("{}\nClients: {}", rows(&client, splits).await?.join("\n"), load.summary());
    Ok(())
}

pub async fn grow(weft: &Path) -> Result<()> {
    let (mut cluster, client) = start(weft).await?;
    let load = Load::start(&cluster, &[0, 1, 2], 2_500.0, || touch(rand::random_range(1..ROWS))).await?;
    sleep(Duration::from_secs(30)).await;
    let began = Instant::now();
    for _ in 0..3 {
        cluster.add_node().await?;
    }
    for seconds in [15, 30, 45, 60] {
        tokio::time::sleep_until((began + Duration::from_secs(seconds - 4)).into()).await;
        println!("After {seconds} s: {}", shares(&client).await?);
    }
    let (decisions, splits) = ("SELECT count(*) FROM weft.decisions", "SELECT splits FROM weft.health");
    let before = number(&client, decisions).await?;
    sleep(Duration::from_secs(300)).await;
    println!(
        "Five minutes later: {}, after {} more decisions",
        shares(&client).await?,
        number(&client, decisions).await? - before
    );
    println!("Clients: {}", load.summary());
    drop(load);
    let warm = number(&client, splits).await?;
    sleep(Duration::from_secs(120)).await;
    println!("Splits: {warm} under load, {} after two idle minutes", number(&client, splits).await?);
    Ok(())
}

/// Over four seconds.
async fn shares(client: &Client) -> Result<String> {
    let mut loads = vec![0.0; 6];
    for _ in 0..4 {
        sleep(Duration::from_secs(1)).await;
        let now =
            numbers(client, "SELECT reads_per_second + writes_per_second FROM weft.nodes ORDER BY node_id").await?;
        loads.iter_mut().zip(now).for_each(|(sum, load)| *sum += load);
    }
    let bytes = imbalance(&numbers(client, "SELECT size_bytes FROM weft.nodes").await?);
    Ok(format!(
        "the busiest node leads {:.2} times its share, and the fullest holds {bytes:.2} times",
        imbalance(&loads)
    ))
}
