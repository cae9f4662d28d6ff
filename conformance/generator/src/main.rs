use std::process::ExitCode;

use clap::Parser;
use futures::StreamExt;
use weft_generator::Servers;

const STATEMENTS_PER_SEED: usize = 500;

/// Runs random statements on Weft in several ways, and prints those whose answers differ.
#[derive(Parser)]
struct Arguments {
    /// A connection to Weft, such as postgres://postgres:password@127.0.0.1:5432.
    #[arg(long, env = "DATABASE_URL", hide_env_values = true, required_unless_present = "print_setup")]
    url: Option<tokio_postgres::Config>,
    /// A connection to a PostgreSQL 18 database with the C locale. Without it, Weft is compared with itself.
    #[arg(long)]
    postgres: Option<tokio_postgres::Config>,
    /// The first seed. Each seed has its own rows and 500 statements.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value_t = 2000)]
    statements: usize,
    /// Seeds to run at once.
    #[arg(long, default_value = "1")]
    jobs: std::num::NonZeroUsize,
    /// Only print the statements that create and fill the first seed's tables.
    #[arg(long)]
    print_setup: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let Arguments { url, postgres, seed, statements, jobs, print_setup } = Arguments::parse();
    let Some(weft) = url.filter(|_| !print_setup) else {
        println!("{}", weft_generator::setup(seed));
        return Ok(ExitCode::SUCCESS);
    };
    let servers = &Servers { weft, postgres };
    let counts = (0..statements).step_by(STATEMENTS_PER_SEED).map(|done| STATEMENTS_PER_SEED.min(statements - done));
    let runs = (seed..).zip(counts).map(|(seed, count)| weft_generator::run(servers, seed, count));
    let (mut reports, mut answered, mut differences) = (futures::stream::iter(runs).buffered(jobs.get()), 0, 0);
    while let Some(report) = reports.next().await.transpose()? {
        report.differences.iter().for_each(|difference| println!("{difference}\n"));
        (answered, differences) = (answered + report.answered, differences + report.differences.len());
    }
    println!("{statements} statements, {answered} answered without an error, {differences} differences");
    Ok(if differences == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
