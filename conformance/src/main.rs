use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::{Parser, ValueEnum};
use futures::StreamExt;
use weft_conformance::{Cause, FLOOR, Floor, Options, Report, find_files, run_file};
use weft_local::Cluster;

const TINY_SPLITS: &str = "ALTER SYSTEM SET weft.balancing = eager";

/// Runs sqllogictest files against a server that speaks PostgreSQL's protocol, and prints how many records pass.
#[derive(Parser)]
struct Arguments {
    /// Files, and folders to search for .slt files.
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// A superuser's connection, such as postgres://postgres:password@127.0.0.1:5432.
    #[arg(long, env = "DATABASE_URL", hide_env_values = true, required_unless_present = "start")]
    url: Option<String>,
    /// Start a cluster of this weft binary, and run against its last node.
    #[arg(long, value_name = "BINARY")]
    start: Option<PathBuf>,
    /// How many nodes to start.
    #[arg(long, default_value = "1", requires = "start")]
    nodes: NonZeroUsize,
    /// Make the started cluster cut, move and merge splits at the slightest load.
    #[arg(long, requires = "start")]
    tiny_splits: bool,
    /// Print only the failures of these causes.
    #[arg(long, value_delimiter = ',')]
    cause: Vec<Cause>,
    /// Write the files' pass counts to conformance/floor.txt, by their paths within this folder.
    #[arg(long, value_name = "CORPORA")]
    record_floor: Option<PathBuf>,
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

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: BTreeMap<Cause, usize>,
}

impl Tally {
    fn add(&mut self, report: &Report) {
        self.passed += report.passed;
        report.failures.iter().for_each(|failure| *self.failed.entry(failure.cause).or_default() += 1);
    }

    fn print(&self, since: Instant, name: &str) {
        let (passed, total) = (self.passed, self.passed + self.failed.values().sum::<usize>());
        // Rounded down, so that 100% means all.
        let percent = (passed * 10_000).checked_div(total).map_or(0.0, |hundredths| hundredths as f64 / 100.0);
        let cause = |(cause, count): (&Cause, _)| Some(format!("  {} {count}", cause.to_possible_value()?.get_name()));
        let causes: String = self.failed.iter().filter_map(cause).collect();
        println!("{passed:>6} / {total:<6} {percent:>6.2}% {:>7.1}s  {name}{causes}", since.elapsed().as_secs_f64());
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let arguments = Arguments::parse();
    let mut cluster = None;
    if let Some(binary) = &arguments.start {
        cluster = Some(Cluster::start(binary, arguments.nodes.get()).await?);
    }
    let url = cluster
        .as_ref()
        .map(|cluster| cluster.url(cluster.size() - 1))
        .or(arguments.url)
        .context("no server was given")?;
    if arguments.tiny_splits {
        weft_local::connect(&url).await?.batch_execute(TINY_SPLITS).await.context("cannot make the splits tiny")?;
    }
    let options = &Options {
        timeout: Duration::from_secs(arguments.timeout),
        setup: arguments.setup,
        checks_types: arguments.types,
        records: arguments.record,
        ..Options::new(&url)?
    };
    let mut floor = arguments.record_floor.as_ref().map(|_| Floor::read(Path::new(FLOOR))).transpose()?;
    let files = futures::stream::iter(find_files(&arguments.paths)?);
    let runs = files.map(|path| async move { (Instant::now(), run_file(&path, options).await, path) });
    let mut runs = runs.buffer_unordered(arguments.jobs.get());
    let (start, mut all, mut files_not_run) = (Instant::now(), Tally::default(), 0);
    while let Some((file_start, report, path)) = runs.next().await {
        let (name, mut own) = (path.display().to_string(), Tally::default());
        let Ok(report) = report.inspect_err(|error| eprintln!("{name} did not run: {error:#}")) else {
            files_not_run += 1;
            continue;
        };
        let shown = report
            .failures
            .iter()
            .filter(|failure| arguments.cause.is_empty() || arguments.cause.contains(&failure.cause));
        shown.take(arguments.failures.unwrap_or(0)).for_each(|failure| println!("{}\n", failure.text));
        own.add(&report);
        own.print(file_start, &name);
        all.add(&report);
        if let Some((floor, corpora)) = floor.as_mut().zip(arguments.record_floor.as_ref()) {
            floor.record(corpora, &path, report.passed)?;
        }
    }
    floor.map_or(Ok(()), |floor| floor.write(Path::new(FLOOR)))?;
    all.print(
        start,
        &if files_not_run == 0 { "total".into() } else { format!("total, without {files_not_run} that did not run") },
    );
    let is_success = files_not_run == 0 && (all.failed.is_empty() || options.records);
    Ok(if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
