//! Analytic queries, one at a time. Both systems must give the same rows.

mod duckdb;
pub mod scripted;
pub mod tpch;

use std::time::Instant;

use anyhow::{Result, ensure};
use tokio_postgres::Client;
use weft_local::rows;

use super::contest::Contest;
use super::systems::System;

/// Each query's name and text.
type Queries = Vec<(String, String)>;

/// The milliseconds that a query took the first time, and at best. Those of the servers' CPU are a run's average.
#[derive(Clone, Copy)]
struct Timing {
    first: f64,
    best: f64,
    cpu: f64,
}

async fn time(system: &System, client: &Client, sql: &str, rounds: u32) -> Result<(Timing, Vec<String>)> {
    let run = async || {
        let began = Instant::now();
        rows(client, sql).await.map(|answer| (began.elapsed().as_secs_f64() * 1e3, answer))
    };
    let ((first, answer), before) = (run().await?, system.cpu_seconds()?);
    let mut best = first;
    for _ in 0..rounds {
        best = best.min(run().await?.0);
    }
    Ok((Timing { first, best, cpu: (system.cpu_seconds()? - before) * 1e3 / f64::from(rounds) }, answer))
}

fn geometric_mean(figures: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = figures.len() as f64;
    (figures.map(|figure| figure.max(0.1).ln()).sum::<f64>() / count).exp()
}

fn print_row(name: &str, [ours, theirs]: [Timing; 2]) {
    let both = |figure: fn(Timing) -> f64| format!("{:.0} / {:.0}", figure(ours), figure(theirs));
    let (best, first, cpu) = (both(|own| own.best), both(|own| own.first), both(|own| own.cpu));
    println!("| {name} | **{:.1}** | {best} | {first} | {cpu} |", theirs.best / ours.best);
}

/// Prints a table, and gives the ratio of the geometric means.
async fn compare(contest: &Contest<'_>, title: &str, queries: &Queries) -> Result<f64> {
    println!("| {title} (Weft / PostgreSQL) | Ratio | Best ms | First run ms | Server CPU ms |\n|---|---|---|---|---|");
    let ([weft, postgres], rounds) = (contest.systems, contest.options.rounds);
    let (clients, mut timings) = ([weft.connect().await?, postgres.connect().await?], Vec::new());
    for (name, sql) in queries.iter().filter(|query| query.0.contains(&contest.options.only)) {
        let (ours, our_answer) = time(weft, &clients[0], sql, rounds).await?;
        let (theirs, their_answer) = time(postgres, &clients[1], sql, rounds).await?;
        let difference = our_answer.iter().zip(&their_answer).find(|(a, b)| a != b);
        ensure!(our_answer == their_answer, "{name} gives other rows than PostgreSQL, first {difference:?}");
        print_row(name, [ours, theirs]);
        timings.push([ours, theirs]);
    }
    let summary = |combine: fn(Vec<f64>) -> f64| {
        let of = |system: usize, figure: fn(Timing) -> f64| {
            combine(timings.iter().map(|pair| figure(pair[system])).collect())
        };
        [0, 1].map(|system| Timing {
            first: of(system, |own| own.first),
            best: of(system, |own| own.best),
            cpu: of(system, |own| own.cpu),
        })
    };
    let means = summary(|figures| geometric_mean(figures.into_iter()));
    print_row("Geometric mean", means);
    print_row("Total", summary(|figures| figures.iter().sum()));
    println!();
    Ok(means[1].best / means[0].best)
}
