use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::usage;

pub struct Workload {
    pub name: &'static str,
    script: &'static str,
    protocol: &'static str,
}

pub const WORKLOADS: [Workload; 4] = [
    Workload { name: "select, prepared", script: "select-only", protocol: "prepared" },
    Workload { name: "select, plain text", script: "select-only", protocol: "simple" },
    Workload { name: "TPC-B, prepared", script: "tpcb-like", protocol: "prepared" },
    Workload { name: "TPC-B, plain text", script: "tpcb-like", protocol: "simple" },
];

#[derive(Clone, Copy, Default)]
pub struct Round {
    pub per_second: f64,
    /// The server's, for each transaction.
    pub cpu_microseconds: f64,
}

pub struct Pgbench {
    pub program: PathBuf,
    pub clients: u32,
    pub seconds: u32,
}

impl Pgbench {
    /// Gives the seconds that it took.
    pub fn load(&self, url: &str, scale: u32) -> Result<f64> {
        let started = Instant::now();
        self.output(url, &["--initialize", "--quiet", &format!("--scale={scale}")])?;
        Ok(started.elapsed().as_secs_f64())
    }

    pub fn run(&self, workload: &Workload, url: &str, server: u32) -> Result<Round> {
        let (clients, time) = (format!("--client={}", self.clients), format!("--time={}", self.seconds));
        let before = usage::cpu_seconds(server)?;
        let output = self.output(
            url,
            &["--no-vacuum", "--jobs=2", &clients, &time, "-b", workload.script, "-M", workload.protocol],
        )?;
        let cpu_seconds = usage::cpu_seconds(server)? - before;
        let figure = |label: &str| -> Result<f64> {
            let rest = output.lines().find_map(|line| line.strip_prefix(label));
            Ok(rest
                .and_then(|rest| rest.split(' ').next())
                .with_context(|| format!("pgbench printed no {label:?}"))?
                .parse()?)
        };
        ensure!(figure("number of failed transactions: ")? == 0.0, "transactions failed:\n{output}");
        let transactions = figure("number of transactions actually processed: ")?;
        Ok(Round { per_second: figure("tps = ")?, cpu_microseconds: 1e6 * cpu_seconds / transactions })
    }

    /// Without TLS, which PostgreSQL is not set up for here.
    fn output(&self, url: &str, arguments: &[&str]) -> Result<String> {
        let output = Command::new(&self.program).args(arguments).arg(url).env("PGSSLMODE", "disable").output()?;
        ensure!(output.status.success(), "pgbench failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}
