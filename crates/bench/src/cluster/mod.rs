//! Experiments on clusters of real processes with default settings. They share the machine's cores, so they report
//! shares, times and CPU rather than throughput.

mod balance;
mod commit;
mod interleave;
mod keys;
mod load;
mod resources;
mod restart;

use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use tokio_postgres::Client;
use weft_local::rows;

#[derive(Clone, Copy, ValueEnum)]
pub enum Experiment {
    /// Commit latency across 1, 2 and 50 splits, with a 10 ms round trip between three nodes
    Commit,
    /// Transactions that fail during a rolling restart
    Restart,
    /// Elections while the cores are kept full for ten minutes
    Overload,
    /// One transaction that updates 10 million rows on a node with 1 GB
    Large,
    /// How soon reads on 2% of a table are spread over three nodes
    HotRange,
    /// Growing from three nodes to six under load, then holding still, then cooling down
    Grow,
    /// Inserts on five nodes with serial, random, bit-reversed and sharded keys
    Keys,
    /// What 5,000 idle splits cost
    Idle,
    /// What 5,000 idle connections cost
    Connections,
    /// Interleaved tables against flat ones, on three nodes
    Interleave,
}

pub async fn run(experiment: Experiment, weft: &Path) -> Result<()> {
    match experiment {
        Experiment::Commit => commit::run(weft).await,
        Experiment::Restart => restart::rolling(weft).await,
        Experiment::Overload => restart::overload(weft).await,
        Experiment::Large => resources::large_transaction(weft).await,
        Experiment::HotRange => balance::hot_range(weft).await,
        Experiment::Grow => balance::grow(weft).await,
        Experiment::Keys => keys::run(weft).await,
        Experiment::Idle => resources::idle_splits(weft).await,
        Experiment::Connections => resources::idle_connections(weft).await,
        Experiment::Interleave => interleave::run(weft).await,
    }
}

/// The one column of a query's rows.
async fn numbers(client: &Client, sql: &str) -> Result<Vec<f64>> {
    rows(client, sql).await?.iter().map(|row| row.parse().with_context(|| format!("{sql} gave {row}"))).collect()
}

async fn number(client: &Client, sql: &str) -> Result<f64> {
    numbers(client, sql).await?.pop().with_context(|| format!("{sql} gave no row"))
}

/// The greatest value over their mean.
fn imbalance(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max) * values.len() as f64 / values.iter().sum::<f64>()
}

fn split_at(table: &str, keys: impl Iterator<Item = u64>) -> String {
    format!("ALTER TABLE {table} SPLIT AT VALUES {}", keys.map(|key| format!("({key})")).collect::<Vec<_>>().join(", "))
}
