//! Times queries in DuckDB's command-line program, over tables in its memory.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::Queries;

/// The best milliseconds of each query. The timer prints one line for each statement.
pub fn time(program: &Path, setup: &str, queries: &Queries, rounds: u32) -> Result<Vec<f64>> {
    let runs = queries
        .iter()
        .map(|(_, sql)| format!(".print query\n{}", format!(".print run\n{sql};\n").repeat(rounds as usize + 1)));
    let script = tempfile::NamedTempFile::new()?;
    std::fs::write(&script, format!("{setup}\n.mode trash\n.timer on\n{}", runs.collect::<String>()))?;
    let output = Command::new(program).arg("-bail").stdin(script.reopen()?).output()?;
    ensure!(output.status.success(), "DuckDB failed: {}", String::from_utf8_lossy(&output.stderr));
    let seconds = |line: &str| line.strip_prefix("Run Time (s): real ")?.split(' ').next()?.parse::<f64>().ok();
    let best = |query: &str| {
        query
            .split("run\n")
            .skip(1)
            .map(|run| 1e3 * run.lines().filter_map(seconds).sum::<f64>())
            .fold(f64::MAX, f64::min)
    };
    Ok(String::from_utf8(output.stdout)?.split("query\n").skip(1).map(best).collect())
}
