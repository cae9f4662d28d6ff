//! The `weft` command.

mod allocator;
mod backup;
mod certificate;
mod check;
mod client;
mod config;
mod decommission;
mod demo;
mod http;
mod logging;
mod metrics;
mod secrets;
mod start;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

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
        /// How many nodes to start
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=16))]
        nodes: u8,
        /// Keep the cluster busy, so that the console shows splits being cut and moved
        #[arg(long)]
        load: bool,
    },
    /// Show a cluster's nodes and splits, and anything unhealthy; exits with 1 if there is any
    Status(client::Target),
    /// Move all replicas off a node, and remove it from the cluster for good
    Decommission {
        #[command(flatten)]
        cluster: client::Target,
        node_id: u32,
    },
    /// Back up the whole cluster while it runs
    Backup(backup::Backup),
    /// List the backups in a place, and the times that they cover
    Backups(backup::Backups),
    /// Restore a backup into an empty cluster, or one of its databases into any
    Restore(backup::Restore),
    /// Check the folder of a stopped node for damage, without changing it; exits with 1 if there is any
    Check {
        /// The node's data folder
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
    },
    /// Found a new cluster on what is left of one that has lost a majority for good. The last commits may be lost
    Recover {
        /// The folder of a stopped node that survives, which is not changed. Give all of them
        #[arg(long, value_name = "DIR", required = true)]
        from: Vec<PathBuf>,
        /// An empty folder for the first node of the new cluster
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
    },
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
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
            logging::start(config.log_level, config.log_format);
            runtime.block_on(start::run(config))
        }
        Command::Demo { nodes, load } => runtime.block_on(demo::run(nodes.into(), load)),
        Command::Status(cluster) => runtime.block_on(status::run(cluster)),
        Command::Decommission { cluster, node_id } => runtime.block_on(decommission::run(cluster, node_id)),
        Command::Backup(backup) => runtime.block_on(backup.run()),
        Command::Backups(backups) => runtime.block_on(backups.run()),
        Command::Restore(restore) => runtime.block_on(restore.run()),
        Command::Check { data } => check::check(&data),
        Command::Recover { from, data } => check::recover(&from, &data),
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "weft", &mut std::io::stdout());
            Ok(())
        }
    };
    // A merge that is still running can be abandoned: the log holds all that it would have saved.
    runtime.shutdown_background();
    outcome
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
