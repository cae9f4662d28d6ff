use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use futures::StreamExt;
use weft_conformance::{Options, find_files, run_file};

/// Runs sqllogictest files against a server that speaks PostgreSQL's protocol, and prints how many records pass.
#[derive(Parser)]
struct Arguments {
    /// Files, and folders to search for .slt files.
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// A superuser's connection, such as postgres://postgres:password@127.0.0.1:5432.
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    url: String,
    /// Print the records that fail, up to this many for each file.
    #[arg(long, value_name = "COUNT", num_args = 0..=1, require_equals = true, default_missing_value = "1000000")]
    failures: Option<usize>,
    /// Seconds that one record may take.
    #[arg(long, default_value_t = 60)]
    timeout: u64,
    /// A statement to run on every connection. May be given several times.
    #[arg(long, value_name = "SQL")]
    setup: Vec<String>,
    /// Also compare each query's type letters with the types of its columns.
    #[arg(long)]
    types: bool,
    /// Rewrite the files with the server's answers.
    #[arg(long)]
    record: bool,
    /// Files to run at once. Keep it at 1 for files that create roles.
    #[arg(long, default_value = "1")]
    jobs: NonZeroUsize,
}

fn print_rate(passed: usize, total: usize, since: Instant, name: &str) {
    // Rounded down, so that 100% means all.
    let percent = (passed * 10_000).checked_div(total).map_or(0.0, |hundredths| hundredths as f64 / 100.0);
    println!("{passed:>6} / {total:<6} {percent:>6.2}% {:>7.1}s  {name}", since.elapsed().as_secs_f64());
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let arguments = Arguments::parse();
    let options = &Options {
        timeout: Duration::from_secs(arguments.timeout),
        setup: arguments.setup,
        checks_types: arguments.types,
        records: arguments.record,
        ..Options::new(&arguments.url)?
    };
    let files = futures::stream::iter(find_files(&arguments.paths)?);
    let runs = files.map(|path| async move { (Instant::now(), run_file(&path, options).await, path) });
    let mut runs = runs.buffer_unordered(arguments.jobs.get());
    let (start, mut passed, mut failed, mut files_not_run) = (Instant::now(), 0, 0, 0);
    while let Some((file_start, report, path)) = runs.next().await {
        let name = path.display().to_string();
        match report {
            Ok(report) => {
                report
                    .failures
                    .iter()
                    .take(arguments.failures.unwrap_or(0))
                    .for_each(|failure| println!("{failure}\n"));
                print_rate(report.passed, report.passed + report.failures.len(), file_start, &name);
                (passed, failed) = (passed + report.passed, failed + report.failures.len());
            }
            Err(error) => {
                eprintln!("{name} did not run: {error:#}");
                files_not_run += 1;
            }
        }
    }
    let total =
        if files_not_run == 0 { "total".into() } else { format!("total, without {files_not_run} that did not run") };
    print_rate(passed, passed + failed, start, &total);
    let is_success = files_not_run == 0 && (failed == 0 || options.records);
    Ok(if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
