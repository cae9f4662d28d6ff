//! A fault test on real processes. Clients on every node append to lists and move money while the schema changes, over scattered splits, while a
//! minority of the nodes is killed, paused or cut off. Then the cluster is healed, and what the clients were told is
//! checked against what it holds.
//!
//! The seed fixes the faults and each client's choices, but not their timing: only `weft-sim` replays exactly.

mod bank;
mod client;
mod lists;
mod nemesis;
mod pulse;
mod schema;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::timeout;
use weft_local::rows;

use bank::Bank;
use client::{Client, Run};
use lists::Lists;
use nemesis::{Fault, Nemesis};
use pulse::Pulse;

/// Each table's first key column is below this, and each of its values has a split.
const SLOTS: u64 = 5;
const SETUP_PATIENCE: Duration = Duration::from_secs(60);
const LOG_LINES: usize = 15;

#[derive(Parser)]
#[command(about)]
struct Options {
    /// The binary to test [default: the weft beside this one]
    #[arg(long, value_name = "PATH")]
    weft: Option<PathBuf>,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(3..=9))]
    nodes: u8,
    /// How long the faults go on
    #[arg(long, default_value_t = 60)]
    seconds: u64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// On each node
    #[arg(long, default_value_t = 2)]
    clients: usize,
    /// To pick from. One that is repeated comes more often
    #[arg(long, value_delimiter = ',', default_value = "kill,kill,kill,kill-all,pause,pause,isolate,mute,sever")]
    faults: Vec<Fault>,
    /// Has the load monitor cut, merge and move splits all the time
    #[arg(long)]
    eager: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    // Dropping the test kills its nodes, paused ones too, and deletes their data.
    tokio::select! {
        verdict = test(Options::parse()) => verdict,
        _ = tokio::signal::ctrl_c() => Ok(ExitCode::FAILURE),
    }
}

async fn test(Options { weft, nodes, seconds, seed, clients, faults, eager }: Options) -> Result<ExitCode> {
    let (weft, nodes) = (weft.unwrap_or(std::env::current_exe()?.with_file_name("weft")), usize::from(nodes));
    let mut nemesis = Nemesis::start(&weft, nodes).await?;
    let urls: Vec<_> = (0..nodes).map(|node| nemesis.cluster.url(node)).collect();
    timeout(SETUP_PATIENCE, create_tables(&urls[0]))
        .await
        .context("the tables could not be spread over the nodes")??;
    nemesis.cluster.wait_for_replicas().await?;
    if eager {
        let owner = weft_local::connect(&urls[0]).await?;
        for statement in [
            "ALTER SYSTEM SET weft.balancing = eager",
            "ALTER TABLE lists UNSPLIT ALL",
            "ALTER TABLE accounts UNSPLIT ALL",
        ] {
            rows(&owner, statement).await?;
        }
    }

    let (run, mut random) = (Run::new(), StdRng::seed_from_u64(seed));
    let (lists, bank, pulse) = (Lists::default(), Bank::default(), Pulse::default());
    let seeds: Vec<u64> = (0..nodes * clients).map(|_| random.random()).collect();
    let work = async |(number, seed): (usize, u64)| {
        let (mut client, mut random) = (Client::new(&run, &urls[number % nodes]), StdRng::seed_from_u64(seed));
        while !run.is_over() {
            match random.random_range(0..10) {
                0..6 => lists.transact(&mut client, &mut random).await,
                6..9 => bank.transfer(&mut client, &mut random).await,
                _ => bank.audit(&mut client).await,
            }
        }
    };
    let beat = |node: usize| pulse.beat(Client::new(&run, &urls[node]), node);
    let trouble = async {
        let outages = nemesis.inflict(&run, &faults, Instant::now() + Duration::from_secs(seconds), &mut random).await;
        run.end();
        outages
    };
    let mut changers: Vec<_> = urls.iter().map(|url| Client::new(&run, url)).collect();
    let (outages, comparisons, ..) = tokio::join!(
        trouble,
        schema::churn(&mut changers),
        join_all(seeds.into_iter().enumerate().map(work)),
        join_all((0..nodes).map(beat))
    );

    let checked = async {
        let (outages, judge) = (outages?, weft_local::connect(&urls[0]).await?);
        match lists.check(&judge, &run).await {
            Ok(count) => println!("lists: {count} transactions, strictly serializable, no append lost or doubled"),
            Err(error) => run.report(format!("lists: {error:#}")),
        }
        match bank.check(&judge).await {
            Ok(count) => println!("bank: {count} transfers, none lost or doubled"),
            Err(error) => run.report(format!("bank: {error:#}")),
        }
        println!("schema: the index was compared with its table {comparisons} times");
        let mut gaps = BTreeMap::<_, Duration>::new();
        for outage in &outages {
            let longest = gaps.entry(outage.fault).or_default();
            *longest = pulse.longest_gap(outage).max(*longest);
        }
        println!("longest gap in writes on the other nodes: {gaps:.2?}");
        anyhow::Ok(())
    };
    if let Err(error) = checked.await {
        run.report(format!("{error:#}"));
    }
    nemesis.note_exits(&run)?;
    if run.summarize() {
        return Ok(ExitCode::SUCCESS);
    }
    for node in 0..nodes {
        let log = nemesis.cluster.log(node)?;
        let lines: Vec<_> = log.lines().collect();
        println!(
            "\nnode {} ended its log with:\n{}",
            node + 1,
            lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
        );
    }
    Ok(ExitCode::FAILURE)
}

async fn create_tables(url: &str) -> Result<()> {
    let owner = weft_local::connect(url).await?;
    let bounds: Vec<_> = (1..SLOTS).map(|slot| format!("({slot})")).collect();
    rows(&owner, &[lists::SCHEMA, &bank::schema(), pulse::SCHEMA].join(";")).await?;
    for table in ["lists", "accounts", "pulse"] {
        rows(&owner, &format!("ALTER TABLE {table} SPLIT AT VALUES {}", bounds.join(", "))).await?;
        rows(&owner, &format!("ALTER TABLE {table} SCATTER")).await?;
    }
    Ok(())
}

/// The numbers in a row, whether they are in columns of their own or divided by spaces.
fn numbers<T: std::str::FromStr>(row: &str) -> Result<Vec<T>> {
    let words = row.split(['|', ' ']).filter(|word| !word.is_empty());
    words.map(|word| word.parse().ok().with_context(|| format!("{row} holds something other than numbers"))).collect()
}
