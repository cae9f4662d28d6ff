//! Backups of TPC-C's data: how fast they are beside pg_dump and pg_restore, and whether those taken under faults are sound.

use std::cell::Cell;
use std::ffi::OsStr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::process::Command;
use weft_local::Cluster;

use super::{check, load, transactions};
use crate::compare::clients::drive;
use crate::compare::contest::Contest;
use crate::compare::systems::System;
use crate::{Options, usage};

pub async fn run(contest: &Contest<'_>) -> Result<()> {
    let (options, [weft, postgres]) = (contest.options, contest.systems);
    contest.on_both(async |system| load::load(system, options.scale as i32).await).await?;
    let (place, dump) = (weft.data.with_extension("backup"), weft.data.with_extension("dump"));
    let (pg_dump, pg_restore) = (options.postgres.join("pg_dump"), options.postgres.join("pg_restore"));
    println!("| Round | weft backup | pg_dump -Fc | weft restore | pg_restore |\n|---|---|---|---|---|");
    for round in 1..=options.rounds {
        let target = Cluster::start(&options.weft, 1).await?;
        postgres.run("CREATE DATABASE restored").await?;
        let restored = format!("{}restored", postgres.url.trim_end_matches("postgres"));
        let mut cells = Vec::new();
        for (program, arguments, last) in [
            (&options.weft, &["backup", "--full", "--url", &weft.url, "--to"][..], &place),
            (&pg_dump, &["-Fc", "-d", &postgres.url, "-f"], &dump),
            (&options.weft, &["restore", "--url", &target.url(0), "--from"], &place),
            (&pg_restore, &["-d", &restored], &dump),
        ] {
            // Servers and commands alike are children of these two.
            let cpu_seconds = || usage::cpu_seconds_of(&[std::process::id(), postgres.processes[0]]);
            let (before, seconds) = (cpu_seconds()?, timed(program, arguments, last).await?);
            cells.push(format!("{seconds:.2} s, {:.2} s CPU", cpu_seconds()? - before));
        }
        println!("| {round} | {} |", cells.join(" | "));
        postgres.run("DROP DATABASE restored").await?;
    }
    let backups = place.read_dir()?.map(|entry| usage::disk_mb(&entry?.path())).sum::<Result<u64>>()?;
    let megabytes = [backups / u64::from(options.rounds), dump.metadata()?.len() / 1_000_000];
    println!("\nA backup takes {} MB, and a dump {} MB.", megabytes[0], megabytes[1]);
    under_faults(options, &place).await
}

/// Three nodes run TPC-C, and the one that a backup is reading through is killed. Each backup is restored to one node.
async fn under_faults(options: &Options, seed: &Path) -> Result<()> {
    let mut cluster = Cluster::start(&options.weft, 3).await?;
    let (system, place, is_done) = (first_node(&cluster), cluster.data(0).with_extension("backup"), Cell::new(false));
    timed(&options.weft, &["restore", "--url", &system.url, "--from"], seed).await?;
    let load = async {
        while !is_done.get() {
            // A fault may end a client, and they all start again.
            drop(drive(options, &system, async |session| transactions::any(session, options.scale as i32).await).await);
        }
    };
    let backups = async {
        for round in 0..options.rounds as usize {
            let victim = 1 + round % 2;
            tokio::time::sleep(Duration::from_secs(options.seconds.into())).await;
            let (url, has_ended) = (cluster.url(victim), Cell::new(false));
            let fault = async {
                let is_reading = "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'COPY weft.backup%'";
                while !has_ended.get() && system.run(is_reading).await?.is_empty() {}
                cluster.kill(victim).await?;
                cluster.spawn(victim)?;
                cluster.wait_until_healthy(victim).await
            };
            let backup = async {
                timed(&options.weft, &["backup", "--url", &url, "--to"], &place).await.inspect(|_| has_ended.set(true))
            };
            tokio::try_join!(backup, fault)?;
            let target = Cluster::start(&options.weft, 1).await?;
            timed(&options.weft, &["restore", "--url", &target.url(0), "--from"], &place).await?;
            check(&first_node(&target)).await?;
            let orders = first_node(&target).run("SELECT count(*) FROM orders").await?;
            println!("Backup {} under faults restores {} orders, and all conditions hold.", round + 1, orders[0]);
        }
        Ok(())
    };
    let backups = async {
        let outcome = backups.await;
        is_done.set(true);
        outcome
    };
    tokio::join!(load, backups).1
}

fn first_node(cluster: &Cluster) -> System {
    System { is_weft: true, url: cluster.url(0), processes: Vec::new(), data: cluster.data(0) }
}

async fn timed(program: &Path, arguments: &[&str], last: impl AsRef<OsStr>) -> Result<f64> {
    let started = Instant::now();
    let output = Command::new(program).args(arguments).arg(last).kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "{} failed: {}", program.display(), String::from_utf8_lossy(&output.stderr));
    let output = String::from_utf8_lossy(&output.stderr);
    output.lines().filter(|line| line.starts_with("Connecting again")).for_each(|line| println!("{line}"));
    Ok(started.elapsed().as_secs_f64())
}
