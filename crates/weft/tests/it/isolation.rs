//! Concurrent transactions, step by step, at every isolation level. `docs/transactions.md` sums up the results.
//!
//! The scripts are in `isolation/`. `== title` starts a scenario, with `t (id, v)` holding (1, 100) and (2, 200). A step
//! is `connection: statement -> outcome`, where the outcome is one of:
//! - the rows, as `1|100, 2|200`; or `ok` for none, which is the default;
//! - `!` and a SQLSTATE;
//! - `waits`: it must still be running at each later step, until one with no statement gives its outcome.
//!
//! Three outcomes divided by ` / ` are for READ COMMITTED, REPEATABLE READ and SERIALIZABLE.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;
use weft_local::Cluster;

use crate::{rows, sql_state, start};

const LEVELS: [&str; 3] = ["read committed", "repeatable read", "serializable"];
/// Time for a statement to reach the lock that it should wait for.
const SETTLE: Duration = Duration::from_millis(120);
const PATIENCE: Duration = Duration::from_secs(30);

enum Connection {
    Idle(Client),
    Running(JoinHandle<(Client, String)>),
}

async fn outcome(client: &Client, sql: &str) -> String {
    match weft_local::rows(client, sql).await {
        Ok(rows) if rows.is_empty() => "ok".into(),
        Ok(rows) => rows.join(", "),
        Err(error) => format!("!{}", weft_local::sql_state(&error).unwrap_or("disconnected")),
    }
}

async fn connect(cluster: &Cluster, node: usize, level: usize) -> Client {
    let client = cluster.connect(node % cluster.size()).await.unwrap();
    rows(&client, &format!("SET default_transaction_isolation = '{}'", LEVELS[level])).await;
    client
}

/// The connections of one scenario. Each is to another node, if there are several.
struct Stage<'a> {
    cluster: &'a Cluster,
    level: usize,
    connections: BTreeMap<&'a str, Connection>,
}

impl<'a> Stage<'a> {
    async fn step(&mut self, step: &'a str) -> Result<()> {
        let (name, rest) = step.split_once(':').context("the step names no connection")?;
        let (sql, outcomes) = rest.split_once(" -> ").unwrap_or((rest, "ok"));
        let expected = outcomes.split(" / ").nth(self.level).unwrap_or(outcomes);
        let connection = match self.connections.remove(name) {
            Some(connection) => connection,
            None => Connection::Idle(connect(self.cluster, self.connections.len(), self.level).await),
        };
        let running = match connection {
            Connection::Running(running) if sql.is_empty() => running,
            Connection::Running(_) => anyhow::bail!("the connection is busy"),
            Connection::Idle(client) => {
                let sql = sql.to_owned();
                tokio::spawn(async move {
                    let outcome = outcome(&client, &sql).await;
                    (client, outcome)
                })
            }
        };
        if expected == "waits" {
            sleep(SETTLE).await;
            if !running.is_finished() {
                self.connections.insert(name, Connection::Running(running));
                return Ok(());
            }
        }
        let (client, outcome) = timeout(PATIENCE, running).await.context("it waits")??;
        ensure!(outcome == expected, "it gave {outcome}");
        self.connections.insert(name, Connection::Idle(client));
        Ok(())
    }
}

/// Runs a script on one split, and again with each row on a split and a node of its own.
async fn play(script: &str) {
    for nodes in [1, 3] {
        let cluster = start(nodes).await;
        let owner = cluster.connect(0).await.unwrap();
        rows(&owner, "CREATE TABLE t (id int PRIMARY KEY, v int)").await;
        if nodes > 1 {
            rows(&owner, "ALTER TABLE t SPLIT AT VALUES (2), (3)").await;
            rows(&owner, "ALTER TABLE t SCATTER").await;
        }
        for (scenario, level) in itertools::iproduct!(script.split("== ").skip(1), 0..LEVELS.len()) {
            rows(&owner, "DELETE FROM t; INSERT INTO t VALUES (1, 100), (2, 200)").await;
            let (title, steps) = scenario.split_once('\n').unwrap();
            let mut stage = Stage { cluster: &cluster, level, connections: BTreeMap::new() };
            for step in steps.lines().filter(|line| !line.is_empty()) {
                if let Err(error) = stage.step(step).await {
                    panic!("{title} ({}, {nodes} nodes)\n    {step}\n    {error}", LEVELS[level]);
                }
            }
        }
    }
}

#[tokio::test]
async fn each_level_prevents_its_anomalies() {
    play(include_str!("isolation/anomalies.txt")).await;
}

#[tokio::test]
async fn locks_are_awaited_refused_and_given_back() {
    play(include_str!("isolation/locks.txt")).await;
}

#[tokio::test]
async fn constraints_and_schema_changes_hold_against_open_transactions() {
    play(include_str!("isolation/schema.txt")).await;
}

#[tokio::test]
async fn a_stale_read_sees_the_rows_and_definitions_of_its_time() {
    let cluster = start(1).await;
    let client = cluster.connect(0).await.unwrap();
    let set = async |value: &str| outcome(&client, &format!("SET weft.read_only_staleness = '{value}'")).await;
    rows(&client, "CREATE TABLE t (v int); INSERT INTO t VALUES (1)").await;
    let then = outcome(&client, "SHOW weft.commit_timestamp").await;
    rows(&client, "UPDATE t SET v = 2; ALTER TABLE t ADD w int DEFAULT 0").await;
    assert_eq!(set(&format!("READ_TIMESTAMP {then}")).await, "ok");
    assert_eq!(rows(&client, "SELECT * FROM t").await, ["1"]);
    assert_eq!(outcome(&client, "SHOW weft.read_timestamp").await, then);
    assert_eq!(rows(&client, "UPDATE t SET v = v + 1 RETURNING *").await, ["3|0"]);
    assert_eq!(rows(&client, "BEGIN; SELECT v FROM t; DROP TABLE t; COMMIT").await, ["3"]);
    let twice = "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; SELECT * FROM t; SELECT * FROM t; COMMIT";
    assert_eq!(rows(&client, twice).await, ["1", "1"]);
    for (value, expected) in
        [("EXACT_STALENESS 1800s", "!3D000"), ("READ_TIMESTAMP 2400-01-01", "!22023"), ("max_staleness 5ms", "1")]
    {
        assert_eq!(set(value).await, "ok");
        assert_eq!(outcome(&client, "SELECT 1").await, expected, "{value}");
    }
    assert_eq!(sql_state(&client, "SET weft.read_only_staleness = 'EXACT_STALENESS 10'").await, "22023");
}

#[tokio::test]
async fn workers_take_each_job_of_a_queue_once_and_never_fail() {
    let cluster = start(1).await;
    let owner = cluster.connect(0).await.unwrap();
    rows(&owner, "CREATE TABLE jobs (id int PRIMARY KEY, rank int, runs int)").await;
    for (level, order) in itertools::iproduct!(0..LEVELS.len(), ["id", "rank"]) {
        rows(&owner, "DELETE FROM jobs; INSERT INTO jobs SELECT n, n % 7, 0 FROM generate_series(1, 60) n").await;
        let next = format!("SELECT id FROM jobs WHERE runs = 0 ORDER BY {order} LIMIT 1 FOR UPDATE SKIP LOCKED");
        let work = async |worker: usize| {
            let client = connect(&cluster, worker, level).await;
            while let [id] = &rows(&client, &format!("BEGIN; {next}")).await[..] {
                rows(&client, &format!("UPDATE jobs SET runs = runs + 1 WHERE id = {id}")).await;
                rows(&client, "COMMIT").await;
            }
        };
        join_all((0..6).map(work)).await;
        assert_eq!(rows(&owner, "SELECT runs, count(*) FROM jobs GROUP BY 1").await, ["1|60"]);
    }
}
