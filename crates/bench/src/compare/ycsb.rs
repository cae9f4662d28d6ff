//! The six core workloads of the Yahoo! Cloud Serving Benchmark, on records of ten fields of 100 bytes.

use std::cell::Cell;

use anyhow::{Result, ensure};
use rand::Rng;

use super::clients::{Session, copy, drive, letters, seeded};
use super::contest::Contest;
use super::systems::System;

/// A record is ten times the size of the other suites' rows.
const RECORDS_PER_SCALE: u64 = 10_000;
const SKEW: f64 = 0.99;
const SCAN_MAX: i64 = 100;

macro_rules! updates {
    ($($field:literal)*) => { [$(concat!("UPDATE usertable SET field", $field, " = $2 WHERE key = $1")),*] };
}
const UPDATES: [&str; 10] = updates!(0 1 2 3 4 5 6 7 8 9);

#[derive(Clone, Copy)]
enum Operation {
    Read,
    ReadLatest,
    Update,
    Insert,
    Scan,
    ReadModifyWrite,
}

/// Each with the share of its first operation.
const WORKLOADS: [(&str, f64, [Operation; 2]); 6] = {
    use Operation::*;
    [
        ("YCSB A", 0.5, [Read, Update]),
        ("YCSB B", 0.95, [Read, Update]),
        ("YCSB C", 1.0, [Read, Read]),
        ("YCSB D", 0.95, [ReadLatest, Insert]),
        ("YCSB E", 0.95, [Scan, Insert]),
        ("YCSB F", 0.5, [Read, ReadModifyWrite]),
    ]
};

/// Ranks from 0, by the method of Gray and others (1994).
struct Zipfian {
    count: f64,
    zeta: f64,
    eta: f64,
}

impl Zipfian {
    fn new(count: u64) -> Zipfian {
        let zeta = |count| (1..=count).map(|rank| (rank as f64).powf(-SKEW)).sum::<f64>();
        let eta = (1.0 - (2.0 / count as f64).powf(1.0 - SKEW)) / (1.0 - zeta(2) / zeta(count));
        Zipfian { count: count as f64, zeta: zeta(count), eta }
    }

    fn rank(&self, uniform: f64) -> u64 {
        match uniform * self.zeta {
            ..1.0 => 0,
            mass if mass < 1.0 + 0.5f64.powf(SKEW) => 1,
            _ => (self.count * (self.eta * uniform - self.eta + 1.0).powf(1.0 / (1.0 - SKEW))) as u64,
        }
    }
}

/// Scrambled, so that neither the popular records nor the new ones lie together.
fn key(record: u64) -> String {
    format!("user{}", record.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

pub async fn run(contest: &mut Contest<'_>) -> Result<()> {
    let (options, records) = (contest.options, RECORDS_PER_SCALE * u64::from(contest.options.scale));
    contest.on_both(async |system| load(system, records).await).await?;
    let (popularity, counts, mut ratios) = (Zipfian::new(records), [records; 2].map(Cell::new), Vec::new());
    for (name, share, operations) in WORKLOADS {
        let round = async |system: &System, _| {
            let transact = async |session: &mut Session| {
                let operation = operations[usize::from(!session.random.random_bool(share))];
                let rank = popularity.rank(session.random.random());
                perform(session, operation, rank, &counts[usize::from(system.is_weft)]).await
            };
            drive(options, system, transact).await
        };
        ratios.extend(contest.measure(name, round).await?.map(|score| score.ratio));
    }
    for system in contest.systems {
        let (found, expected) =
            (system.run("SELECT count(*) FROM usertable").await?, counts[usize::from(system.is_weft)].get());
        ensure!(found == [expected.to_string()], "{found:?} records of {expected} are there");
    }
    if ratios.len() == WORKLOADS.len() {
        let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
        println!("\nThe geometric mean of YCSB's ratios is {mean:.2}.");
        contest.ratios.push(("YCSB A to F, geometric mean".into(), mean));
    }
    Ok(())
}

async fn load(system: &System, records: u64) -> Result<()> {
    let (client, random) = (system.connect().await?, &mut seeded());
    let fields: String = (0..UPDATES.len()).map(|field| format!(", field{field} text")).collect();
    client.batch_execute(&format!("CREATE TABLE usertable (key text PRIMARY KEY{fields})")).await?;
    let line = |record| format!("{}\t{}", key(record), UPDATES.map(|_| letters(random, 100..=100)).join("\t"));
    copy(&client, "usertable", (0..records).map(line)).await?;
    Ok(client.batch_execute("VACUUM ANALYZE").await?)
}

/// `count` includes the records that are being inserted.
async fn perform(session: &mut Session, operation: Operation, rank: u64, count: &Cell<u64>) -> Result<()> {
    const READ: &str = "SELECT * FROM usertable WHERE key = $1";
    match operation {
        Operation::Read => drop(session.one(READ, &[&key(rank)]).await?),
        Operation::ReadLatest => drop(session.query(READ, &[&key(count.get().saturating_sub(rank + 1))]).await?),
        Operation::Scan => {
            let length = session.random.random_range(1..=SCAN_MAX);
            session
                .one("SELECT * FROM usertable WHERE key >= $1 ORDER BY key LIMIT $2", &[&key(rank), &length])
                .await?;
        }
        Operation::Insert => {
            let (key, value) = (key(count.replace(count.get() + 1)), letters(&mut session.random, 100..=100));
            session
                .query("INSERT INTO usertable VALUES ($1, $2, $2, $2, $2, $2, $2, $2, $2, $2, $2)", &[&key, &value])
                .await?;
        }
        Operation::Update | Operation::ReadModifyWrite => {
            if let Operation::ReadModifyWrite = operation {
                session.one(READ, &[&key(rank)]).await?;
            }
            let (field, value) =
                (session.random.random_range(0..UPDATES.len()), letters(&mut session.random, 100..=100));
            session.query(UPDATES[field], &[&key(rank), &value]).await?;
        }
    }
    Ok(())
}
