//! What a node needs for a very large transaction, and for very many splits or connections.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::sleep;
use weft_local::{Cluster, rows};

use super::{number, split_at};
use crate::usage::{cpu_seconds, reset_peak_memory, resident_mb};

const ROWS: u64 = 10_000_000;
const CONNECTIONS: u64 = 5_000;
const SPLITS: u64 = 5_000;

pub async fn large_transaction(weft: &Path) -> Result<()> {
    let mut cluster = Cluster::empty(weft)?;
    cluster.add_flags(["--memory", "1GB"]);
    cluster.add_node().await?;
    let (client, process) = (cluster.connect(0).await?, cluster.process_id(0).context("the node is down")?);
    rows(&client, "CREATE TABLE t (id bigint PRIMARY KEY, n bigint, filler char(84))").await?;
    for (sql, expected) in [
        (&*format!("INSERT INTO t SELECT generate_series(1, {ROWS}), 1, ''"), 1),
        ("BEGIN; UPDATE t SET n = n + 1; ROLLBACK", 1),
        ("BEGIN; UPDATE t SET n = n + 1; COMMIT", 2),
    ] {
        reset_peak_memory(process)?;
        let began = Instant::now();
        rows(&client, sql).await?;
        println!("{:.1} s, peak memory {} MB: {sql}", began.elapsed().as_secs_f64(), resident_mb(process, "VmHWM")?);
        let sum = number(&client, "SELECT sum(n) FROM t").await?;
        ensure!(sum == (expected * ROWS) as f64, "the rows add up to {sum}");
    }
    Ok(())
}

pub async fn idle_connections(weft: &Path) -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let cluster = Cluster::start(weft, 1).await?;
    let (process, mut clients) = (cluster.process_id(0).context("the node is down")?, Vec::new());
    rows(&cluster.connect(0).await?, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await?;
    let before = resident_mb(process, "VmRSS")?;
    for _ in 0..CONNECTIONS {
        let client = cluster.connect(0).await?;
        client.query_one("SELECT id FROM t WHERE id = $1", &[&1]).await?;
        clients.push(client);
    }
    let each = (resident_mb(process, "VmRSS")? - before) * 1_000 / CONNECTIONS;
    println!("{} connections that have run a query take {each} kB each", clients.len());
    Ok(())
}

pub async fn idle_splits(weft: &Path) -> Result<()> {
    let cluster = Cluster::start(weft, 3).await?;
    let client = cluster.connect(0).await?;
    rows(&client, &format!("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(0, {SPLITS})"))
        .await?;
    report_idle(&cluster, "1 split").await?;
    let began = Instant::now();
    rows(&client, &split_at("t", 1..SPLITS)).await?;
    rows(&client, "ALTER TABLE t SCATTER").await?;
    let count = number(&client, "SELECT splits FROM weft.health").await?;
    report_idle(&cluster, &format!("{count} splits, made and scattered in {:.0} s", began.elapsed().as_secs_f64()))
        .await
}

async fn report_idle(cluster: &Cluster, what: &str) -> Result<()> {
    const SECONDS: u64 = 30;
    sleep(Duration::from_secs(SECONDS / 2)).await;
    let processes: Vec<_> = (0..cluster.size()).filter_map(|node| cluster.process_id(node)).collect();
    let before = processes.iter().map(|process| cpu_seconds(*process)).collect::<Result<Vec<_>>>()?;
    sleep(Duration::from_secs(SECONDS)).await;
    for (node, (process, before)) in processes.into_iter().zip(before).enumerate() {
        let percent = 100.0 * (cpu_seconds(process)? - before) / SECONDS as f64;
        println!("{what}: node {} uses {percent:.2}% of a core and {} MB", node + 1, resident_mb(process, "VmRSS")?);
    }
    Ok(())
}
