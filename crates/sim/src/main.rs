//! Runs a range of simulation seeds.

use std::panic::catch_unwind;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(about)]
struct Options {
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 100)]
    seeds: u64,
    /// Prints each fault as it happens
    #[arg(long)]
    verbose: bool,
    /// Instead, runs the placement code alone on 500 nodes and 200,000 splits
    #[arg(long)]
    placement: bool,
}

fn main() -> ExitCode {
    let Options { first, seeds, verbose, placement } = Options::parse();
    if placement {
        let phases = weft_sim::placement::simulate(first, 500, 200_000).inspect_err(|error| println!("{error}"));
        phases.iter().flatten().for_each(|phase| println!("{phase:.2?}"));
        return if phases.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let (mut committed, mut failed) = (0, 0);
    for seed in first..first + seeds {
        match catch_unwind(|| weft_sim::simulate(seed, verbose)).unwrap_or_else(|_| Err(anyhow!("a node panicked"))) {
            Ok(summary) => committed += summary.committed,
            Err(error) => {
                println!("seed {seed} fails: {error:#}");
                failed += 1;
            }
        }
    }
    println!("{} seeds passed, with {committed} transactions committed; {failed} failed", seeds - failed);
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
