//! The `weft` command.

mod client;
mod config;
mod decommission;
mod demo;
mod http;
mod metrics;
mod secrets;
mod start;
mod status;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The deepest statement that the parser lets through needs this much. Untouched pages cost nothing.
const STACK_BYTES: usize = 64 << 20;

/// A distributed SQL database that speaks PostgreSQL
#[derive(Parser)]
#[command(name = "weft", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node: found a cluster in an empty folder, join one, or restart
    Start(Box<config::StartFlags>),
    /// Run a temporary cluster with sample data on this machine
    Demo {
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=16))]
        nodes: u8,
    },
    /// Show a cluster's nodes and splits, and anything unhealthy; exits with 1 if there is any
    Status(client::Target),
    /// Move all replicas off a node, and remove it from the cluster for good
    Decommission {
        #[command(flatten)]
        cluster: client::Target,
        node_id: u32,
    },
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("weft: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let outcome = match command {
        Command::Start(flags) => {
            let config = flags.resolve()?;
            start_logging(config.log_level);
            runtime.block_on(start::run(config))
        }
        Command::Demo { nodes } => runtime.block_on(demo::run(nodes.into())),
        Command::Status(cluster) => runtime.block_on(status::run(cluster)),
        Command::Decommission { cluster, node_id } => runtime.block_on(decommission::run(cluster, node_id)),
    };
    // A merge that is still running can be abandoned: the log holds all that it would have saved.
    runtime.shutdown_background();
    outcome
}

fn start_logging(level: LevelFilter) {
    let output =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal());
    let targets = Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("weft", level);
    tracing_subscriber::registry().with(output.with_target(false)).with(targets).init();
}

/// Catches SIGTERM and SIGINT from this call on, and ends when one has come.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
