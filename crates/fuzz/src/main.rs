//! Runs one fuzz target for a time.

use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Parser;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use weft_fuzz::{TARGETS, Wire};

/// As much as a node gives its statements.
const STACK_BYTES: usize = 64 << 20;

static SEED: AtomicU64 = AtomicU64::new(0);

#[derive(Parser)]
struct Cli {
    /// sql, types, copy, peer, log, rows or wire
    target: String,
    /// How long to run. With 0 it runs just the first case
    #[arg(long, default_value_t = 600.0)]
    seconds: f64,
    /// That of the first case [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// The server that the target `wire` starts
    #[arg(long, default_value = "target/release/weft")]
    weft: PathBuf,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(|| run(cli))?
        .join()
        .ok()
        .context("the fuzzer panicked")?
}

fn run(cli: Cli) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let mut case: Box<dyn FnMut(&mut SmallRng)> = match TARGETS.iter().find(|(name, _)| *name == cli.target) {
        Some((_, case)) => Box::new(case),
        None if cli.target == "wire" => {
            let (wire, runtime) = (runtime.block_on(Wire::start(&cli.weft))?, &runtime);
            Box::new(move |rng| runtime.block_on(wire.case(rng)).unwrap())
        }
        None => bail!("there is no target {}", cli.target),
    };
    let (first, started) = (cli.seed.unwrap_or_else(|| rand::random::<u32>().into()), Instant::now());
    println!("{}: starting at seed {first}", cli.target);
    let (target, seconds) = (cli.target.clone(), cli.seconds);
    // That is how a node reports some damage, so it counts as an error and the run goes on in a new process.
    weft_store::on_fatal_damage(move |_| {
        let (left, next) = ((seconds - started.elapsed().as_secs_f64()).max(0.0), SEED.load(Relaxed) + 1);
        if left == 0.0 {
            println!("{target}: the cases up to seed {next} passed");
            std::process::exit(0);
        }
        let arguments = [target.clone(), format!("--seed={next}"), format!("--seconds={left}")];
        let error = std::env::current_exe().map_or_else(|error| error, |own| Command::new(own).args(arguments).exec());
        eprintln!("cannot go on: {error}");
    });
    for seed in first.. {
        SEED.store(seed, Relaxed);
        if catch_unwind(AssertUnwindSafe(|| case(&mut SmallRng::seed_from_u64(seed)))).is_err() {
            bail!("a case failed; run it again with: weft-fuzz {} --seed {seed} --seconds 0", cli.target);
        } else if started.elapsed() >= Duration::from_secs_f64(cli.seconds) {
            println!("{}: {} cases passed", cli.target, seed - first + 1);
            break;
        }
    }
    Ok(())
}
