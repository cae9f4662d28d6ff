//! Each cause in `weft.hotspots`, provoked, and its advice followed.

use std::time::{Duration, Instant};

use tokio_postgres::Client;
use weft_local::wait_for;

use crate::{rows, start};

const SCHEMA: &str = "
    CREATE TABLE events (id bigserial PRIMARY KEY, n int);
    CREATE TABLE visits (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), at timestamptz DEFAULT clock_timestamp());
    CREATE INDEX by_time ON visits (at);
    CREATE TABLE users (id int PRIMARY KEY, n int);
    CREATE TABLE posts (id int, post uuid DEFAULT gen_random_uuid(), PRIMARY KEY (id, post)) INTERLEAVE IN PARENT users;
    CREATE TABLE files (tenant int, name uuid DEFAULT gen_random_uuid(), PRIMARY KEY (tenant, name));
    INSERT INTO users SELECT generate_series(0, 4999), 0";
const HOT_SPOTS: &str = "SELECT cause, table_name, index_name FROM weft.hotspots";

/// Runs the statement for a little longer than the monitor's window, and gives the hot spots then.
async fn after(client: &Client, statement: impl Fn(u32) -> String, query: &str) -> Vec<String> {
    let (began, mut turns) = (Instant::now(), 0..);
    while began.elapsed() < Duration::from_millis(1_200) {
        let batch: Vec<_> = turns.by_ref().take(8).map(&statement).collect();
        futures::future::join_all(batch.iter().map(|sql| rows(client, sql))).await;
    }
    rows(client, query).await
}

#[tokio::test]
async fn each_cause_is_named_and_uniform_load_raises_none() {
    let cluster = start(1).await;
    let client = cluster.connect(0).await.unwrap();
    rows(&client, SCHEMA).await;
    let uniform = |turn: u32| format!("SELECT n FROM users WHERE id = {}", turn * 7_919 % 5_000);
    for _ in 0..2 {
        assert_eq!(after(&client, uniform, HOT_SPOTS).await, [""; 0]);
    }
    for (statement, expected) in [
        ("INSERT INTO visits DEFAULT VALUES", "moving_hot_spot|visits|by_time"),
        ("UPDATE users SET n = n + 1 WHERE id = 7", "hot_row|users|NULL"),
        ("INSERT INTO posts VALUES (7)", "hot_parent|posts|NULL"),
        ("INSERT INTO files VALUES (7)", "hot_prefix|files|NULL"),
        ("SELECT sum(n) FROM users", "large_scan|users|NULL"),
        ("INSERT INTO events (n) VALUES (1)", "moving_hot_spot|events|NULL"),
    ] {
        let is_named = async || Ok((after(&client, |_| statement.into(), HOT_SPOTS).await == [expected]).then_some(()));
        wait_for(expected, is_named).await.unwrap();
    }

    let insert = |_| "INSERT INTO events (n) VALUES (1)".to_owned();
    let advised =
        async || Ok(after(&client, insert, "SELECT substring(advice FROM 'ALTER .*;') FROM weft.hotspots").await.pop());
    rows(&client, &wait_for("advice", advised).await.unwrap()).await;
    after(&client, insert, HOT_SPOTS).await;
    assert_eq!(after(&client, insert, HOT_SPOTS).await, [""; 0]);
}
