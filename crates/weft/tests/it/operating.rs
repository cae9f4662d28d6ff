//! What an operator sees of a running node: statistics, lock waits, the console, the log and the certificate.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use weft_local::{Cluster, wait_for};

use crate::{WEFT, failed, rows, sql_state, start, succeeded};

/// Gives the status and the body.
async fn http(cluster: &Cluster, request: &str, token: &str, body: &str) -> (u16, String) {
    let (mut stream, mut response) = (TcpStream::connect(cluster.http_address(0)).await.unwrap(), String::new());
    let headers =
        format!("Authorization: Bearer {token}\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes()).await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

async fn log_in(cluster: &Cluster, user: &str, password: &str) -> (u16, String) {
    http(
        cluster,
        "POST /api/session",
        "",
        &format!(r#"{{"user": "{user}", "password": "{password}", "database": "postgres"}}"#),
    )
    .await
}

#[tokio::test]
async fn statements_and_lock_waits_are_seen_from_every_node() {
    let cluster = start(2).await;
    let (first, second, watcher) =
        (cluster.connect(0).await.unwrap(), cluster.connect(1).await.unwrap(), cluster.connect(0).await.unwrap());
    rows(&first, "CREATE EXTENSION pg_stat_statements; CREATE ROLE guest; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)").await;
    for (client, bound) in [(&first, 1), (&first, 2), (&second, 2)] {
        rows(client, &format!("SELECT id FROM t WHERE id <= {bound}")).await;
    }
    second.query("SELECT id FROM t WHERE id <= $1", &[&0]).await.unwrap();
    let counted = "SELECT calls, rows, min_exec_time <= max_exec_time FROM pg_stat_statements WHERE query = 'SELECT id FROM t WHERE id <= $1'";
    assert_eq!(rows(&watcher, counted).await, ["4|5|t"]);
    let total = cluster.metric(0, "weft_statements_total").await.unwrap();
    rows(&second, "SET ROLE guest").await;
    assert!(rows(&second, counted).await.is_empty());
    assert_eq!(sql_state(&second, "SELECT pg_stat_statements_reset()").await, "42501");
    rows(&second, "RESET ROLE; SELECT pg_stat_statements_reset()").await;
    assert!(rows(&watcher, counted).await.is_empty());
    assert_eq!(cluster.metric(0, "weft_statements_total").await.unwrap(), total + 1);
    assert_eq!(cluster.metric(1, "weft_statement_errors_total").await.unwrap(), 1);

    let holder = rows(&first, "BEGIN; DELETE FROM t; SELECT pg_backend_pid()").await;
    let waiting = tokio::spawn(async move { rows(&second, "DELETE FROM t").await });
    let blockers = "SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
    wait_for("the wait to show", async || Ok((rows(&watcher, blockers).await == holder).then_some(()))).await.unwrap();
    rows(&first, "COMMIT").await;
    waiting.await.unwrap();
}

#[tokio::test]
async fn the_console_shows_a_role_only_what_it_may_read() {
    let cluster = start(1).await;
    let client = cluster.connect(0).await.unwrap();
    rows(&client, "CREATE ROLE guest LOGIN PASSWORD 'p'; CREATE ROLE monitor LOGIN PASSWORD 'p' IN ROLE pg_monitor")
        .await;
    rows(&client, "CREATE TABLE t (name text PRIMARY KEY); INSERT INTO t VALUES ('secret')").await;
    rows(&client, "ALTER TABLE t SPLIT AT VALUES ('secret')").await;
    let is_warm = async || {
        Ok(rows(&client, "SELECT FROM t WHERE name = 'secret'; SELECT start_key FROM weft.heat")
            .await
            .into_iter()
            .find(|key| key == "('secret')"))
    };
    wait_for("some heat", is_warm).await.unwrap();

    assert_eq!(http(&cluster, "GET /", "", "").await.0, 200);
    assert_eq!(http(&cluster, "GET /api/panels/nodes", "guess", "").await.0, 401);
    assert_eq!(log_in(&cluster, "guest", "wrong").await.0, 401);
    for (user, password, status, sees_keys) in
        [("postgres", cluster.password(), 200, true), ("monitor", "p", 200, false), ("guest", "p", 403, false)]
    {
        let (_, token) = log_in(&cluster, user, password).await;
        for panel in ["health", "nodes", "moves", "hotspots", "splits", "heat"] {
            let answer = http(&cluster, &format!("GET /api/panels/{panel}"), &token, "").await;
            assert_eq!(
                (answer.0, answer.1.contains("secret")),
                (status, sees_keys && ["splits", "heat"].contains(&panel)),
                "{user}, {panel}: {answer:?}"
            );
        }
        let (_, statements) = http(&cluster, "GET /api/panels/statements", &token, "").await;
        assert_eq!(
            (statements.contains("FROM weft.heat"), statements.contains("secret")),
            (status == 200, false),
            "{statements}"
        );
        assert_eq!(http(&cluster, "GET /api/panels/transactions", &token, "").await.0, 200);
        http(&cluster, "DELETE /api/session", &token, "").await;
        assert_eq!(http(&cluster, "GET /api/panels/statements", &token, "").await.0, 401);
    }
}

#[tokio::test]
async fn the_log_holds_no_values_and_the_certificate_reloads() {
    let (mut cluster, folder) = (Cluster::empty(Path::new(WEFT)).unwrap(), tempfile::tempdir().unwrap());
    let [chain, key, old] =
        ["chain.pem", "key.pem", "old.pem"].map(|name| folder.path().join(name).display().to_string());
    let renew = || {
        let generated = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(&chain, generated.cert.pem()).unwrap();
        fs::write(&key, generated.signing_key.serialize_pem()).unwrap();
    };
    renew();
    fs::copy(&chain, &old).unwrap();
    cluster.add_flags(["--log-format", "json", "--slow-statement", "0s", "--tls-cert", &chain, "--tls-key", &key]);
    let cluster = cluster.grow(1).await.unwrap();
    let client = cluster.connect(0).await.unwrap();
    rows(&client, "CREATE ROLE r PASSWORD 'hunter2'").await;
    let status = async |authority: &str| {
        Command::new(WEFT).args(["status", "--url", &cluster.url(0), "--ca-cert", authority]).output().await.unwrap()
    };
    let reload = async |outcome: &str| {
        cluster.signal(0, Signal::HUP).unwrap();
        wait_for(outcome, async || Ok(cluster.log(0)?.contains(outcome).then_some(()))).await.unwrap();
    };
    fs::write(&key, "").unwrap();
    reload("stays in use").await;
    succeeded(status(&old).await);
    renew();
    reload("reloaded").await;
    succeeded(status(&chain).await);
    assert!(failed(status(&old).await).contains("certificate"));

    let log = cluster.log(0).unwrap();
    assert!(
        log.contains(r#""statement":"CREATE ROLE r PASSWORD $1""#)
            && !log.contains("hunter2")
            && !log.contains(cluster.password()),
        "{log}"
    );
    assert_eq!(rows(&client, "SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn completions_name_the_commands() {
    let script = succeeded(Command::new(WEFT).args(["completions", "bash"]).output().await.unwrap());
    assert!(script.contains("--peer-listen") && script.contains("restore"));
}
