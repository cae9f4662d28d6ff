//! Input that is too large gets a clear refusal, and other sessions go on.

use std::path::Path;

use itertools::Itertools;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::{Config, NoTls};
use weft_fuzz::Wire;
use weft_local::Cluster;

use crate::{WEFT, rows, sql_state};

async fn small_node() -> Cluster {
    let mut cluster = Cluster::empty(Path::new(WEFT)).unwrap();
    cluster.add_flags(["--memory", "512MB"]);
    cluster.grow(1).await.unwrap()
}

/// Logs in, and sends one message with the length that it claims.
async fn send(cluster: &Cluster, kind: u8, length: usize, body: &[u8]) -> TcpStream {
    let config: Config = cluster.url(0).parse().unwrap();
    let mut stream = TcpStream::connect(("127.0.0.1", config.get_ports()[0])).await.unwrap();
    drop(config.connect_raw(&mut stream, NoTls).await.unwrap());
    stream.write_all(&[&[kind][..], &(length as u32 + 4).to_be_bytes(), body].concat()).await.unwrap();
    stream
}

#[tokio::test]
async fn each_limit_has_its_error() {
    let cluster = small_node().await;
    let client = cluster.connect(0).await.unwrap();
    rows(&client, "CREATE TABLE t (a text PRIMARY KEY, b text); SET statement_timeout = '60s'").await;
    let endless = "SET LOCAL statement_timeout = '200ms';";
    for (sql, state) in [
        (format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000)), "54001"),
        (format!("SELECT 1 WHERE 1 IN ({})", (0..1_000_000).join(",")), "54000"),
        (format!("SELECT {}", ["1"; 1_665].join(",")), "54011"),
        (format!("CREATE TABLE wide ({})", (0..1_601).map(|column| format!("c{column} int")).join(",")), "54011"),
        ("SELECT repeat('x', 2000000000)".into(), "54000"),
        ("SELECT repeat('x', 900000000)".into(), "53200"),
        ("INSERT INTO t VALUES (repeat('x', 9000))".into(), "54000"),
        ("INSERT INTO t VALUES ('a', repeat('x', 70000000))".into(), "54000"),
        (format!("{endless} SELECT count(*) FROM generate_series(1, 1e15::bigint)"), "57014"),
        (
            format!("{endless} WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r"),
            "57014",
        ),
    ] {
        assert_eq!(sql_state(&client, &sql).await, state, "{sql:.80}");
    }
}

#[tokio::test]
async fn a_client_that_lies_or_never_reads_holds_up_nobody() {
    let cluster = small_node().await;
    let endless = b"SELECT generate_series(1, 1e15::bigint)\0";
    let _deaf = send(&cluster, b'Q', endless.len(), endless).await;
    let mut answer = Vec::new();
    send(&cluster, b'Q', 1 << 30, b"SELECT").await.read_to_end(&mut answer).await.unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("08P01"));
    assert_eq!(rows(&cluster.connect(0).await.unwrap(), "SELECT count(*) FROM pg_stat_activity").await, ["2"]);
}

#[tokio::test]
async fn mutated_messages_never_cause_an_internal_error() {
    let wire = Wire::start(Path::new(WEFT)).await.unwrap();
    for seed in 0..10 {
        wire.case(&mut rand::SeedableRng::seed_from_u64(seed)).await.unwrap();
    }
}
