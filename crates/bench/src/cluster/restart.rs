//! What must not disturb a cluster: planned restarts, and having no CPU to spare.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;
use weft_local::{Cluster, rows};

use super::load::Load;
use super::{number, split_at};

const ACCOUNTS: u64 = 300;

async fn start_bank(weft: &Path) -> Result<Cluster> {
    let cluster = Cluster::start(weft, 3).await?;
    let client = cluster.connect(0).await?;
    rows(&client, "CREATE TABLE accounts (id int PRIMARY KEY, balance bigint)").await?;
    rows(&client, &format!("INSERT INTO accounts SELECT generate_series(0, {ACCOUNTS}), 0")).await?;
    rows(&client, &split_at("accounts", (0..ACCOUNTS).step_by(50))).await?;
    rows(&client, "ALTER TABLE accounts SCATTER").await?;
    Ok(cluster)
}

/// It holds locks from one message to the next, and takes them in order, so that only a fault can fail it.
fn transfer() -> Vec<String> {
    let from = rand::random_range(0..ACCOUNTS);
    let update = |id, amount| format!("UPDATE accounts SET balance = balance + {amount} WHERE id = {id}");
    vec![format!("BEGIN; {}", update(from, -1)), update(rand::random_range(from + 1..=ACCOUNTS), 1), "COMMIT".into()]
}

async fn check_balances(cluster: &Cluster) -> Result<()> {
    let sum = number(&cluster.connect(0).await?, "SELECT sum(balance) FROM accounts").await?;
    ensure!(sum == 0.0, "the balances add up to {sum}");
    Ok(())
}

pub async fn rolling(weft: &Path) -> Result<()> {
    let mut cluster = start_bank(weft).await?;
    for node in (0..3).cycle().take(9) {
        let load = Load::start(&cluster, &[(node + 1) % 3, (node + 2) % 3], 600.0, transfer).await?;
        sleep(Duration::from_secs(1)).await;
        ensure!(cluster.terminate(node).await?.success(), "the node did not exit cleanly");
        sleep(Duration::from_secs(1)).await;
        cluster.spawn(node)?;
        cluster.wait_until_healthy(node).await?;
        sleep(Duration::from_secs(2)).await;
        println!("Restarting node {}: {}", node + 1, load.summary());
    }
    check_balances(&cluster).await
}

pub async fn overload(weft: &Path) -> Result<()> {
    let cluster = start_bank(weft).await?;
    // Moving a leader on purpose is an election too.
    rows(&cluster.connect(0).await?, "ALTER SYSTEM SET weft.balancing = off").await?;
    let elections = async || {
        let mut count = 0;
        for node in 0..3 {
            count += cluster.metric(node, "weft_elections_won_total").await?;
        }
        anyhow::Ok(count)
    };
    let (before, load) = (elections().await?, Load::start(&cluster, &[0, 1, 2], 1e6, transfer).await?);
    sleep(Duration::from_secs(600)).await;
    println!("Elections: {}. Transfers: {}", elections().await? - before, load.summary());
    check_balances(&cluster).await
}
