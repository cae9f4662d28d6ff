//! Drives the built binary as its users do: real processes, psql, pgbench and the wire protocol.

mod analytics;
mod backup;
mod bad_input;
mod cluster;
mod conformance;
mod dump;
mod fixtures;
mod generated;
mod hotspots;
mod integrity;
mod interleaving;
mod isolation;
mod layering;
mod limits;
mod membership;
mod operating;
mod protocol;
mod schema;
mod sessions;
mod start;

use std::path::{Path, PathBuf};
use std::process::Output;
use std::sync::LazyLock;

use tokio::process::Command;
use tokio_postgres::Client;
use weft_local::Cluster;

const WEFT: &str = env!("CARGO_BIN_EXE_weft");

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn postgres_programs() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        succeeded(std::process::Command::new(repository().join("bin/setup-postgres")).output().unwrap()).trim().into()
    });
    &FOLDER
}

fn postgres_tool(name: &str) -> Command {
    let mut command = Command::new(postgres_programs().join(name));
    command.kill_on_drop(true);
    command
}

async fn start(nodes: usize) -> Cluster {
    Cluster::start(Path::new(WEFT), nodes).await.unwrap()
}

async fn rows(client: &Client, sql: &str) -> Vec<String> {
    weft_local::rows(client, sql).await.unwrap()
}

async fn sql_state(client: &Client, sql: &str) -> String {
    client.simple_query(sql).await.unwrap_err().code().unwrap().code().to_owned()
}

/// Gives standard output.
#[track_caller]
fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Gives standard error.
#[track_caller]
fn failed(output: Output) -> String {
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}
