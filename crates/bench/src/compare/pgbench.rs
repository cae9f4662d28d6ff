//! The workloads that pgbench runs.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::contest::{Contest, Tally};
use super::systems::System;
use crate::Options;

pub const CRAMPED_MB: u32 = 256;
/// What one unit of scale takes in PostgreSQL.
const SCALE_MB: u32 = 15;
const PIPELINED: u32 = 20;

#[derive(Clone, Copy)]
pub struct Workload<'a> {
    /// One of pgbench's own by name, or else the text of one.
    pub script: &'a str,
    pub protocol: &'a str,
    pub clients: u32,
    pub seconds: u32,
    pub per_second: Option<f64>,
}

impl<'a> Workload<'a> {
    pub fn new(options: &Options, script: &'a str) -> Workload<'a> {
        Workload { script, protocol: "prepared", clients: options.clients, seconds: options.seconds, per_second: None }
    }

    pub fn run(&self, options: &Options, system: &System) -> Result<Tally> {
        let folder = tempfile::tempdir()?;
        let mut command = pgbench(options, system);
        command.current_dir(&folder).args([
            "--no-vacuum",
            "--jobs=2",
            "--log",
            "--sampling-rate=0.1",
            "-M",
            self.protocol,
        ]);
        command.args([format!("--client={}", self.clients), format!("--time={}", self.seconds)]);
        command.args(self.per_second.map(|rate| format!("--rate={rate}")));
        if self.script.contains('\n') {
            std::fs::write(folder.path().join("script"), self.script)?;
            command.args(["--file=script", &format!("--scale={}", options.scale)]);
        } else {
            command.args(["--builtin", self.script]);
        }
        let output = output(command)?;
        let figure = |label: &str| -> Result<f64> {
            let figure = output.lines().find_map(|line| line.strip_prefix(label)?.split(' ').next());
            Ok(figure.with_context(|| format!("pgbench printed no {label:?}"))?.parse()?)
        };
        ensure!(figure("number of failed transactions: ")? == 0.0, "transactions failed:\n{output}");
        let (operations, mut latencies) = (figure("number of transactions actually processed: ")?, Vec::new());
        for log in
            std::fs::read_dir(&folder)?.filter(|entry| !entry.as_ref().is_ok_and(|own| own.file_name() == "script"))
        {
            for line in std::fs::read_to_string(log?.path())?.lines() {
                latencies.push(Duration::from_micros(line.split(' ').nth(2).context("a short log line")?.parse()?));
            }
        }
        Ok(Tally { operations, seconds: operations / figure("tps = ")?, latencies })
    }
}

/// Without TLS, which PostgreSQL is not set up for here.
fn pgbench(options: &Options, system: &System) -> Command {
    let mut command = Command::new(options.postgres.join("pgbench"));
    command.arg(&system.url).env("PGSSLMODE", "disable");
    command
}

fn output(mut command: Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "pgbench failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Gives the seconds that it took.
pub fn load(options: &Options, system: &System, scale: u32) -> Result<f64> {
    let (began, mut command) = (Instant::now(), pgbench(options, system));
    command.args(["--initialize", "--quiet", &format!("--scale={scale}")]);
    output(command).map(|_| began.elapsed().as_secs_f64())
}

fn load_both(contest: &Contest<'_>, scale: u32) -> Result<()> {
    let [ours, theirs] = contest.systems.each_ref().map(|system| load(contest.options, system, scale));
    println!("Loading scale {scale} takes Weft {:.2} s and PostgreSQL {:.2} s.\n", ours?, theirs?);
    Ok(())
}

pub async fn check_balances(system: &System) -> Result<()> {
    let sums = system.run(weft_local::PGBENCH_SUMS).await?;
    ensure!(sums.iter().all(|sum| *sum == sums[0]), "the balances do not add up: {sums:?}");
    Ok(())
}

pub async fn one_node(contest: &mut Contest<'_>) -> Result<()> {
    let options = contest.options;
    load_both(contest, options.scale)?;
    for (name, script) in [("Select", "select-only"), ("TPC-B", "tpcb-like")] {
        let run = |workload: Workload<'static>| async move |system: &System, _| workload.run(options, system);
        let usual = Workload::new(options, script);
        let score = contest.headline(&format!("{name}, prepared"), run(usual)).await?;
        contest.headline(&format!("{name}, plain text"), run(Workload { protocol: "simple", ..usual })).await?;
        contest.measure(&format!("{name}, one client"), run(Workload { clients: 1, ..usual })).await?;
        if let Some(score) = score {
            let paced = Workload { per_second: Some(score.postgres_per_second / 2.0), ..usual };
            contest.measure(&format!("{name}, prepared, at half of PostgreSQL's rate"), run(paced)).await?;
        }
    }
    let select = "\\set aid random(1, 100000 * :scale)\nSELECT abalance FROM pgbench_accounts WHERE aid = :aid;\n";
    let pipeline = format!("\\startpipeline\n{}\\endpipeline\n", select.repeat(PIPELINED as usize));
    let name = format!("Select, {PIPELINED} to a pipeline");
    contest.headline(&name, async |system, _| Workload::new(options, &pipeline).run(options, system)).await?;
    contest.on_both(check_balances).await?;
    contest.on_both(async |system| load(options, system, 1).map(drop)).await?;
    transfers(contest, "TPC-B, one hot row").await
}

pub async fn replicated(contest: &mut Contest<'_>) -> Result<()> {
    load_both(contest, contest.options.scale)?;
    transfers(contest, "TPC-B on three nodes").await
}

pub async fn cramped(contest: &mut Contest<'_>) -> Result<()> {
    let options = contest.options;
    load_both(contest, 10 * CRAMPED_MB / SCALE_MB)?;
    let name = format!("Select in {CRAMPED_MB} MB");
    contest.measure(&name, async |system, _| Workload::new(options, "select-only").run(options, system)).await?;
    transfers(contest, &format!("TPC-B in {CRAMPED_MB} MB")).await
}

async fn transfers(contest: &mut Contest<'_>, name: &str) -> Result<()> {
    let options = contest.options;
    contest.headline(name, async |system, _| Workload::new(options, "tpcb-like").run(options, system)).await?;
    contest.on_both(check_balances).await
}
