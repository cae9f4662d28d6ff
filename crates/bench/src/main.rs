//! Runs pgbench on Weft and on PostgreSQL in alternating rounds, and prints how they compare. Or runs one of the
//! experiments on a cluster.

mod cluster;
mod pgbench;
mod usage;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use weft_local::{Cluster, Postgres, connect, rows};

use pgbench::{Pgbench, Round, WORKLOADS};

/// Both systems sync every commit. PostgreSQL keeps the data in memory and does not checkpoint during a run.
const POSTGRES_SETTINGS: &[&str] = &["shared_buffers=2GB", "max_wal_size=8GB", "checkpoint_timeout=1h", "jit=off"];

#[derive(Parser)]
#[command(about)]
struct Options {
    /// The weft binary
    #[arg(long)]
    weft: PathBuf,
    /// The folder of PostgreSQL's programs
    #[arg(long)]
    postgres: PathBuf,
    #[arg(long, default_value_t = 10)]
    scale: u32,
    #[arg(long, default_value_t = 16)]
    clients: u32,
    /// Rounds of each workload on each system
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of a round
    #[arg(long, default_value_t = 5)]
    seconds: u32,
    /// Runs only the workloads whose names hold this
    #[arg(long, default_value = "")]
    only: String,
    /// Instead of the comparison with PostgreSQL
    #[arg(long, value_name = "EXPERIMENT")]
    cluster: Option<cluster::Experiment>,
}

struct System {
    url: String,
    process: u32,
}

#[tokio::main(worker_threads = 1)]
async fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(experiment) = options.cluster {
        return cluster::run(experiment, &options.weft).await;
    }
    let postgres = Postgres::start(&options.postgres, POSTGRES_SETTINGS).await?;
    let started = Instant::now();
    let weft = Cluster::start(&options.weft, 1).await?;
    let process = weft.process_id(0).context("the node is down")?;
    println!(
        "Weft starts in {:.2} s, and idle holds {} MB",
        started.elapsed().as_secs_f64(),
        usage::resident_mb(process, "VmRSS")?
    );
    let systems =
        [System { url: weft.url(0), process }, System { url: postgres.url().into(), process: postgres.process_id() }];

    let pgbench =
        Pgbench { program: options.postgres.join("pgbench"), clients: options.clients, seconds: options.seconds };
    let [ours, theirs] = [pgbench.load(&systems[0].url, options.scale)?, pgbench.load(&systems[1].url, options.scale)?];
    println!(
        "Loading scale {}: Weft {ours:.2} s, PostgreSQL {theirs:.2} s, ratio {:.2}\n",
        options.scale,
        theirs / ours
    );
    println!(
        "| Workload, {} clients | Weft /s | PostgreSQL /s | Ratio (range) | Weft CPU µs | PostgreSQL CPU µs |",
        options.clients
    );
    println!("|---|---|---|---|---|---|");
    for workload in WORKLOADS.iter().filter(|workload| workload.name.contains(&options.only)) {
        let mut rounds = Vec::new();
        for round in 0..options.rounds as usize {
            let mut pair = [Round::default(); 2];
            for system in [round % 2, 1 - round % 2] {
                pair[system] = pgbench.run(workload, &systems[system].url, systems[system].process)?;
            }
            rounds.push(pair);
        }
        let sorted = |figure: &dyn Fn(&[Round; 2]) -> f64| {
            let mut figures: Vec<_> = rounds.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            figures
        };
        let (middle, ratios) = (rounds.len() / 2, sorted(&|[ours, theirs]| ours.per_second / theirs.per_second));
        let rates = [0, 1].map(|system| sorted(&|pair| pair[system].per_second)[middle]);
        let costs = [0, 1].map(|system| sorted(&|pair| pair[system].cpu_microseconds)[middle]);
        let ratio = format!("{:.2} ({:.2} to {:.2})", ratios[middle], ratios[0], ratios[ratios.len() - 1]);
        println!(
            "| {} | {:.0} | {:.0} | {ratio} | {:.1} | {:.1} |",
            workload.name, rates[0], rates[1], costs[0], costs[1]
        );
    }
    for system in &systems {
        let sums = rows(&connect(&system.url).await?, weft_local::PGBENCH_SUMS).await?;
        ensure!(sums.iter().all(|sum| *sum == sums[0]), "the balances do not add up: {sums:?}");
    }
    println!("\nThe balances add up on both. Weft's peak memory was {} MB.", usage::resident_mb(process, "VmHWM")?);
    Ok(())
}
