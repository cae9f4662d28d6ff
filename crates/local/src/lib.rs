//! Starts Weft clusters and PostgreSQL servers as real processes on this machine's loopback, in temporary folders.
//! Dropping one kills its processes and deletes its data.

mod cluster;
mod network;
mod postgres;

use std::net::TcpListener;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

pub use cluster::Cluster;
pub use network::{Link, Network};
pub use postgres::Postgres;

/// Four sums that pgbench's transfers keep equal, as long as no run has cleared the history.
pub const PGBENCH_SUMS: &str = "SELECT coalesce(sum(abalance), 0) FROM pgbench_accounts
    UNION ALL SELECT coalesce(sum(tbalance), 0) FROM pgbench_tellers
    UNION ALL SELECT coalesce(sum(bbalance), 0) FROM pgbench_branches
    UNION ALL SELECT coalesce(sum(delta), 0) FROM pgbench_history";

const PATIENCE: Duration = Duration::from_secs(90);

/// A port below the ephemeral range, so that no outgoing connection takes it while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| rand::random_range(0..12_000).into());
    let ports = std::iter::repeat_with(|| 20_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 12_000) as u16);
    ports.take(12_000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}

pub async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// Runs statements over the simple protocol, and gives each row as its values joined by `|`.
pub async fn rows(client: &Client, sql: &str) -> Result<Vec<String>> {
    let messages = client.simple_query(sql).await.with_context(|| format!("running {sql:.300}"))?;
    let rows = messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|column| row.get(column).unwrap_or("NULL"))),
        _ => None,
    });
    Ok(rows.map(|values| values.collect::<Vec<_>>().join("|")).collect())
}

/// The SQLSTATE of an error from [`rows`], if the server sent one.
pub fn sql_state(error: &anyhow::Error) -> Option<&str> {
    Some(error.downcast_ref::<tokio_postgres::Error>()?.code()?.code())
}

/// Tries until `attempt` gives a value or an error. `what` says what was awaited, should it never come.
pub async fn wait_for<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt().await? {
            return Ok(value);
        }
        anyhow::ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn secret() -> String {
    format!("{:032x}", rand::random::<u128>())
}

fn url(password: &str, port: u16) -> String {
    format!("postgres://postgres:{password}@127.0.0.1:{port}/postgres")
}
