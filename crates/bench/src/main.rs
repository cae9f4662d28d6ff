//! Runs workloads on Weft and on PostgreSQL in alternating rounds, and prints how they compare. Or runs one of the
//! experiments on Weft alone.

mod cluster;
mod compare;
mod usage;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use tokio::runtime::Builder;

#[derive(Parser)]
#[command(about)]
struct Options {
    /// The weft binary
    #[arg(long)]
    weft: PathBuf,
    /// The folder of PostgreSQL's programs
    #[arg(long)]
    postgres: PathBuf,
    /// What to compare
    #[arg(value_name = "SUITE", default_values = ["pgbench", "tpcc", "ycsb", "web", "bulk", "replicated"])]
    suites: Vec<compare::Suite>,
    /// pgbench's scale, TPC-C's warehouses, and for the others the rows in units of 100,000
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    scale: u32,
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..))]
    clients: u32,
    /// Rounds of each workload on each system
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of a round
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Runs only the workloads whose names hold this
    #[arg(long, default_value = "")]
    only: String,
    /// Draws the ratios into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// DuckDB's command-line program, to time TPC-H there too
    #[arg(long)]
    duckdb: Option<PathBuf>,
    /// Instead of the comparison with PostgreSQL
    #[arg(long, value_name = "EXPERIMENT")]
    cluster: Option<cluster::Experiment>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    match options.cluster {
        Some(experiment) => {
            let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
            runtime.block_on(cluster::run(experiment, &options.weft))
        }
        // The clients share the machine with the servers, and cost least on one thread.
        None => Builder::new_current_thread().enable_all().build()?.block_on(compare::run(&options)),
    }
}
