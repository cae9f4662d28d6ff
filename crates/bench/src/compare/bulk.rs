//! Loading rows whose keys are in random order, and indexing them. An operation is a row.

use std::time::Instant;

use anyhow::{Result, ensure};
use rand::Rng;
use rand::seq::SliceRandom;

use super::clients::{copy, letters, seeded};
use super::contest::{Contest, Tally};
use super::systems::System;

const TABLE: &str = "DROP TABLE IF EXISTS events; CREATE TABLE events (id bigint PRIMARY KEY, account int, note text)";

pub async fn run(contest: &mut Contest<'_>) -> Result<()> {
    let (count, random) = (100_000 * u64::from(contest.options.scale), &mut seeded());
    let line = |id| format!("{id}\t{}\t{}", random.random_range(0..count), letters(random, 10..=30));
    let mut lines: Vec<_> = (0..count).map(line).collect();
    lines.shuffle(random);
    let pieces: Vec<_> = lines.chunks(1_000).map(|piece| piece.join("\n")).collect();
    let tally = |began: Instant| Tally {
        operations: count as f64,
        seconds: began.elapsed().as_secs_f64(),
        latencies: vec![began.elapsed()],
    };

    let empty = async |system: &System| system.run(TABLE).await.map(drop);
    let load = async |system: &System, _| {
        let (client, began) = (system.connect().await?, Instant::now());
        copy(&client, "events", &pieces).await.map(|_| tally(began))
    };
    if contest.headline_prepared("COPY, keys in random order", empty, load).await?.is_none() {
        contest.on_both(async |system| empty(system).await.and(load(system, 0).await).map(drop)).await?;
    }

    let unindex = async |system: &System| system.run("DROP INDEX IF EXISTS by_account").await.map(drop);
    let index = async |system: &System, _| {
        let (client, began) = (system.connect().await?, Instant::now());
        client.batch_execute("CREATE INDEX by_account ON events (account)").await?;
        Ok(tally(began))
    };
    contest.headline_prepared("CREATE INDEX", unindex, index).await?;

    let check = "SELECT count(*), sum(id), sum(length(note)) FROM events
        UNION ALL SELECT count(*), sum(id), sum(account) FROM events WHERE account BETWEEN 100 AND 999 ORDER BY 1";
    let [ours, theirs] = [contest.systems[0].run(check).await?, contest.systems[1].run(check).await?];
    ensure!(ours == theirs, "the tables differ: {ours:?} against {theirs:?}");
    Ok(())
}
