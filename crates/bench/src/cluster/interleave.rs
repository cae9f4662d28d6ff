//! The same parents and children, stored together and apart, over scattered splits.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio_postgres::Client;
use weft_local::{Cluster, Network, rows};

use super::split_at;

/// As between the zones of a region.
const ROUND_TRIP: Duration = Duration::from_millis(2);
const PARENTS: u64 = 30_000;
const CHILDREN: u64 = 10;
const LAYOUTS: [(&str, &str); 2] = [
    ("flat", ", FOREIGN KEY (id) REFERENCES parents ON DELETE CASCADE)"),
    ("interleaved", ") INTERLEAVE IN PARENT parents ON DELETE CASCADE"),
];

/// Its name, how often it runs, and its statement for each turn.
type Operation = (&'static str, u64, fn(u64) -> String);

const OPERATIONS: [Operation; 4] = [
    ("family read", 600, |id| format!("SELECT * FROM parents p JOIN children c ON c.id = p.id WHERE p.id = {id}")),
    ("family write", 300, |id| {
        format!(
            "UPDATE parents SET n = n + 1 WHERE id = {id}; UPDATE children SET n = n + 1 WHERE id = {id} AND child < 4"
        )
    }),
    ("parent scan", 30, |_| "SELECT sum(n) FROM parents".into()),
    ("cascade", 300, |id| format!("DELETE FROM parents WHERE id = {id}")),
];

pub async fn run(weft: &Path) -> Result<()> {
    let cluster = Cluster::start_behind(weft, 3, &Network::with_delay(ROUND_TRIP / 2)).await?;
    rows(&cluster.connect(0).await?, "ALTER SYSTEM SET weft.balancing = off").await?;
    let mut clients = Vec::new();
    for (schema, link) in LAYOUTS {
        clients.push(cluster.connect(0).await?);
        create(&clients[clients.len() - 1], schema, link).await?;
    }
    // Means, since each figure is a mix of near and far leaders.
    println!("| Mean µs | Flat | Interleaved | Ratio |\n|---|---|---|---|");
    for (name, turns, statement) in OPERATIONS {
        let mut times = [Vec::new(), Vec::new()];
        for turn in 0..turns {
            for (client, times) in clients.iter().zip(&mut times) {
                let began = Instant::now();
                rows(client, &statement(turn * 7_919 % PARENTS)).await?;
                times.push(1e6 * began.elapsed().as_secs_f64());
            }
        }
        let [flat, interleaved] = times.map(|times| times.iter().sum::<f64>() / turns as f64);
        println!("| {name} | {flat:.0} | {interleaved:.0} | {:.2} |", flat / interleaved);
    }
    Ok(())
}

async fn create(client: &Client, schema: &str, link: &str) -> Result<()> {
    let statements = [
        format!("CREATE SCHEMA {schema}; SET search_path = {schema}"),
        "CREATE TABLE parents (id int PRIMARY KEY, n int, name text)".into(),
        format!("CREATE TABLE children (id int, child int, n int, note text, PRIMARY KEY (id, child){link}"),
        format!("INSERT INTO parents SELECT generate_series(0, {PARENTS} - 1), 0, repeat('p', 50)"),
        format!("INSERT INTO children SELECT id, generate_series(1, {CHILDREN}), 0, repeat('c', 100) FROM parents"),
        split_at("parents", (0..PARENTS).step_by(PARENTS as usize / 6)),
        "ALTER TABLE parents SCATTER".into(),
    ];
    // A flat child's splits have no reason to end where its parent's do.
    let apart =
        [split_at("children", (0..PARENTS).step_by(PARENTS as usize / 10)), "ALTER TABLE children SCATTER".into()];
    for statement in statements.iter().chain(apart.iter().filter(|_| schema == LAYOUTS[0].0)) {
        rows(client, statement).await?;
    }
    Ok(())
}
