//! Times many shapes of statement from one client, as plain text. Both systems run the same turns, and must agree.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio_postgres::{Client, SimpleQueryMessage};

use super::contest::{Contest, Tally};
use super::shapes::{SHAPES, Shape, TABLES};
use super::systems::System;

/// About how long a round of one shape takes the slower system.
const ROUND_SECONDS: f64 = 0.2;
const WARM_UP_TURNS: u64 = 2;
const CONNECTIONS: u64 = 20;

pub async fn run(contest: &mut Contest<'_>) -> Result<()> {
    contest.on_both(async |system| system.run(TABLES).await.and(system.run("VACUUM ANALYZE").await).map(drop)).await?;
    let clients = [contest.systems[0].connect().await?, contest.systems[1].connect().await?];
    for shape in SHAPES.iter().filter(|shape| shape.0.contains(&contest.options.only)) {
        time_shape(contest, &clients, shape).await.context(shape.0)?;
    }
    let connect =
        async |system: &System, _| timed(0..CONNECTIONS, async |_| system.run("SELECT 1").await.map(drop)).await;
    contest.measure("New connection", connect).await.map(drop)
}

async fn time_shape(contest: &mut Contest<'_>, clients: &[Client; 2], &(name, most, statement): &Shape) -> Result<()> {
    let answers = [(); 2].map(|()| RefCell::new(DefaultHasher::new()));
    let run = async |side: usize, turns| {
        let turn = async |turn| {
            for message in clients[side].simple_query(&statement(turn)).await? {
                let answer = &mut *answers[side].borrow_mut();
                match message {
                    SimpleQueryMessage::Row(row) => (0..row.len()).for_each(|column| row.get(column).hash(answer)),
                    SimpleQueryMessage::CommandComplete(count) => count.hash(answer),
                    _ => {}
                }
            }
            Ok(())
        };
        timed(turns, turn).await
    };
    let warm = [run(0, 0..WARM_UP_TURNS).await?, run(1, 0..WARM_UP_TURNS).await?];
    let slowest = warm.iter().filter_map(|tally| tally.latencies.last()).max().context("no warm-up")?;
    let most = (most - WARM_UP_TURNS) / u64::from(contest.options.rounds);
    let count = ((ROUND_SECONDS / slowest.as_secs_f64()) as u64).min(most).max(1);
    let round = async |system: &System, number| {
        let first = WARM_UP_TURNS + u64::from(number) * count;
        run(usize::from(!system.is_weft), first..first + count).await
    };
    contest.measure(name, round).await?;
    let [ours, theirs] = answers.map(|answer| answer.into_inner().finish());
    ensure!(ours == theirs, "the answers differ");
    Ok(())
}

async fn timed(turns: std::ops::Range<u64>, work: impl AsyncFn(u64) -> Result<()>) -> Result<Tally> {
    let mut tally = Tally::default();
    for turn in turns {
        let began = Instant::now();
        work(turn).await?;
        tally.latencies.push(began.elapsed());
    }
    tally.operations = tally.latencies.len() as f64;
    tally.seconds = tally.latencies.iter().map(std::time::Duration::as_secs_f64).sum();
    Ok(tally)
}
