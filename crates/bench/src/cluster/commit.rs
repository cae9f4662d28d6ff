//! Commit latency by the number of splits.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::seq::index::sample;
use tokio_postgres::Client;
use weft_local::{Cluster, Network, rows};

use super::split_at;

const ROUND_TRIP: Duration = Duration::from_millis(10);
const SPLITS: usize = 50;
const COMMITS: usize = 150;

pub async fn run(weft: &Path) -> Result<()> {
    let cluster = Cluster::start_behind(weft, 3, &Network::with_delay(ROUND_TRIP / 2)).await?;
    let client = cluster.connect(0).await?;
    rows(&client, "ALTER SYSTEM SET weft.balancing = off").await?;
    rows(&client, "CREATE TABLE t (id int PRIMARY KEY, n int)").await?;
    rows(&client, &format!("INSERT INTO t SELECT generate_series(0, {SPLITS} - 1), 0")).await?;
    rows(&client, &split_at("t", 0..SPLITS as u64)).await?;
    println!("| Leaders | Splits | COMMIT, ms | Ratio | Whole transaction, ms | Ratio |\n|---|---|---|---|---|---|");
    measure("on the client's node", &client).await?;
    measure("on one other node", &cluster.connect(1).await?).await?;
    rows(&client, "ALTER TABLE t SCATTER").await?;
    measure("scattered", &client).await
}

/// Means, since with scattered leaders each figure is a mix of near and far ones.
async fn measure(leaders: &str, client: &Client) -> Result<()> {
    let mut one_split = None;
    for count in [1, 2, SPLITS] {
        let mut sums = [0.0; 2];
        for _ in 0..COMMITS {
            let ids: Vec<_> = sample(&mut rand::rng(), SPLITS, count).iter().map(|id| id.to_string()).collect();
            let began = Instant::now();
            rows(client, &format!("BEGIN; UPDATE t SET n = n + 1 WHERE id IN ({})", ids.join(", "))).await?;
            let committing = Instant::now();
            rows(client, "COMMIT").await?;
            sums = [sums[0] + committing.elapsed().as_secs_f64(), sums[1] + began.elapsed().as_secs_f64()];
            // The next transaction is not to wait for this one's locks.
            tokio::time::sleep(3 * ROUND_TRIP).await;
        }
        let [commit, whole] = sums.map(|seconds| 1e3 * seconds / COMMITS as f64);
        let base = one_split.get_or_insert([commit, whole]);
        println!(
            "| {leaders} | {count} | {commit:.1} | {:.2} | {whole:.1} | {:.2} |",
            commit / base[0],
            whole / base[1]
        );
    }
    Ok(())
}
