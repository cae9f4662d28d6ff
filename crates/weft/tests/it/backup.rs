//! `weft backup` and `weft restore`.

use std::fs;
use std::path::Path;
use std::process::Output;

use tokio::process::Command;
use tokio_postgres::Client;
use weft_local::{Cluster, connect};

use crate::{WEFT, failed, rows, sql_state, start, succeeded};

const SCHEMA: &str = include_str!("backup.sql");
const CONTENTS: &str =
    "SELECT s::text FROM singers s UNION ALL SELECT a::text FROM albums a UNION ALL SELECT l::text FROM log l
    UNION ALL SELECT p::text FROM parts p UNION ALL SELECT v::text FROM happy v ORDER BY 1";

async fn weft(cluster: &Cluster, arguments: &[&str], place: &Path) -> Output {
    let flag = if arguments[0] == "backup" { "--to" } else { "--from" };
    Command::new(WEFT).args(arguments).arg(flag).arg(place).env("WEFT_URL", cluster.url(0)).output().await.unwrap()
}

/// Gives the commit's time.
async fn commit(client: &Client, sql: &str) -> String {
    rows(client, sql).await;
    rows(client, "SHOW weft.commit_timestamp").await.remove(0)
}

async fn connect_to(cluster: &Cluster, database: &str) -> Client {
    connect(&format!("{}{database}", cluster.url(0).strip_suffix("postgres").unwrap())).await.unwrap()
}

/// Every index, constraint, sequence, type and trigger has to work on the restored rows.
pub async fn assert_works(client: &Client) {
    assert_eq!(rows(client, "SELECT id FROM singers WHERE tags @> '{t7}'").await, ["7"]);
    assert_eq!(rows(client, "SELECT id FROM singers WHERE to_tsvector('simple', id::text) @@ '17'").await, ["17"]);
    assert_eq!(rows(client, "SELECT count(*) FROM albums WHERE id = 7 AND title = 'a2'").await, ["1"]);
    assert_eq!(sql_state(client, "INSERT INTO singers (id, name) VALUES (0, 's7')").await, "23505");
    assert_eq!(sql_state(client, "INSERT INTO albums VALUES (999, 1, 'x')").await, "23503");
    assert_eq!(rows(client, "INSERT INTO singers (name, mood) VALUES ('new', 'ok') RETURNING id > 40").await, ["t"]);
    assert_eq!(rows(client, "DELETE FROM singers WHERE id = 7; SELECT count(*) FROM albums WHERE id = 7").await, ["0"]);
    assert_eq!(rows(client, "SELECT count(*) FROM log WHERE what = 'new'").await, ["1"]);
    assert_eq!(rows(client, "SELECT has_table_privilege('fan', 'albums', 'SELECT')").await, ["t"]);
    assert_eq!(rows(client, "SELECT start_key FROM weft.splits WHERE table_name = 'singers' AND index_name IS NULL AND start_key IS NOT NULL").await, ["(20)"]);
    rows(client, "CREATE TABLE later (m mood); INSERT INTO later VALUES ('sad'); DROP TYPE mood CASCADE").await;
}

#[tokio::test]
async fn a_chain_restores_any_moment_into_a_cluster_of_another_size() {
    let (source, place) = (start(1).await, tempfile::tempdir().unwrap());
    let (client, place) = (source.connect(0).await.unwrap(), place.path());
    rows(&client, SCHEMA).await;
    rows(&client, "ALTER TABLE singers SPLIT AT VALUES (20)").await;
    rows(&client, "CREATE TEMP TABLE scratch AS SELECT 1").await;
    let mut moments = Vec::new();
    for (change, backup) in [
        ("CREATE TABLE doomed AS SELECT 42 AS answer", None),
        ("DROP TABLE doomed; UPDATE singers SET mood = 'sad' WHERE id % 2 = 0", Some("full")),
        ("DELETE FROM singers WHERE id > 30; TRUNCATE parts; INSERT INTO parts VALUES (3)", None),
        (
            "ALTER TABLE log ADD n int DEFAULT 5; INSERT INTO singers (id, name) VALUES (31, 'back')",
            Some("incremental"),
        ),
        ("UPDATE albums SET title = 'z' WHERE id = 3", Some("incremental")),
    ] {
        moments.push((commit(&client, change).await, rows(&client, CONTENTS).await));
        if let Some(kind) = backup {
            assert!(succeeded(weft(&source, &["backup"], place).await).contains(&format!(": {kind},")));
        }
    }
    assert_eq!(succeeded(weft(&source, &["backups", "--verify"], place).await).lines().count(), 3);

    let target = start(3).await;
    let restored = target.connect(2).await.unwrap();
    // This leaves the node holding ids that the backup uses too.
    rows(&restored, "CREATE TABLE t (a int); INSERT INTO t VALUES (1)").await;
    assert!(failed(weft(&target, &["restore"], place).await).contains("not empty: it has table \"t\""));
    rows(&restored, "DROP TABLE t").await;
    succeeded(weft(&target, &["restore"], place).await);
    assert_eq!(rows(&restored, CONTENTS).await, moments[4].1);
    assert_eq!(rows(&restored, "SELECT count(*) FROM pg_class WHERE relname = 'scratch'").await, ["0"]);
    assert_works(&restored).await;
    assert!(String::from_utf8_lossy(&weft(&target, &["backup"], place).await.stderr).contains("of another cluster"));

    for (number, (at, contents)) in moments.iter().enumerate() {
        succeeded(weft(&source, &["restore", "--at", at, "--database", &format!("postgres=at{number}")], place).await);
        assert_eq!(&rows(&connect_to(&source, &format!("at{number}")).await, CONTENTS).await, contents, "{at}");
    }
    let first = connect_to(&source, "at0").await;
    assert_eq!(rows(&first, "TABLE doomed").await, ["42"]);
    assert_works(&first).await;
    assert_eq!(rows(&client, CONTENTS).await, moments[4].1);
    assert!(failed(weft(&source, &["restore", "--at", "2001-01-01"], place).await).contains("they cover"));
    assert!(failed(weft(&source, &["restore", "--database", "postgres=at1"], place).await).contains("already exists"));
}

#[tokio::test]
async fn a_template_is_copied_whole_by_those_who_may() {
    let cluster = start(1).await;
    let client = cluster.connect(0).await.unwrap();
    rows(&client, SCHEMA).await;
    rows(&client, "ALTER TABLE singers SPLIT AT VALUES (20); CREATE ROLE maker CREATEDB").await;
    let contents = rows(&client, CONTENTS).await;
    rows(&client, "CREATE DATABASE twin TEMPLATE postgres OWNER maker").await;
    let twin = connect_to(&cluster, "twin").await;
    assert_eq!(rows(&twin, CONTENTS).await, contents);
    assert_works(&twin).await;
    assert_eq!(rows(&client, CONTENTS).await, contents);
    rows(&client, "SET ROLE maker").await;
    assert_eq!(sql_state(&client, "CREATE DATABASE other TEMPLATE postgres").await, "42501");
    assert_eq!(sql_state(&client, "CREATE DATABASE other TEMPLATE nowhere").await, "3D000");
    rows(&client, "CREATE DATABASE other TEMPLATE twin").await;
}

#[tokio::test]
async fn a_damaged_or_unfinished_backup_restores_nothing() {
    let (cluster, place) = (start(1).await, tempfile::tempdir().unwrap());
    let (client, place) = (cluster.connect(0).await.unwrap(), place.path());
    rows(&client, "CREATE ROLE clerk LOGIN PASSWORD 'p'; CREATE TABLE t AS SELECT n, md5(n::text) FROM generate_series(1, 2000) n").await;
    succeeded(weft(&cluster, &["backup"], place).await);
    let mut files: Vec<_> = fs::read_dir(place).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let (data, manifest) = (files[0].join("000000.data"), &files[1]);
    let restore = async || weft(&cluster, &["restore", "--database", "postgres=copy"], place).await;
    for path in [&data, manifest] {
        let mut bytes = fs::read(path).unwrap();
        let (original, middle) = (bytes.clone(), bytes.len() / 2);
        bytes[middle] ^= 1;
        fs::write(path, bytes).unwrap();
        assert!(failed(restore().await).contains("fails its checksum"));
        failed(weft(&cluster, &["backups", "--verify"], place).await);
        fs::write(path, original).unwrap();
    }
    fs::rename(manifest, place.join("aside")).unwrap();
    assert!(failed(restore().await).contains("no complete backup"));
    fs::rename(place.join("aside"), manifest).unwrap();
    assert_eq!(rows(&client, "SELECT count(*) FROM pg_database WHERE datname = 'copy'").await, ["0"]);

    rows(&client, "ALTER SYSTEM SET weft.retention = '1s'").await;
    succeeded(restore().await);
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert!(succeeded(weft(&cluster, &["backup"], place).await).contains(": full,"));
    assert_eq!(rows(&connect_to(&cluster, "copy").await, "SELECT count(*) FROM t").await, ["2000"]);

    rows(&client, "SET ROLE clerk").await;
    assert_eq!(sql_state(&client, "COPY weft.backup TO STDOUT (request '00')").await, "42501");
    assert_eq!(sql_state(&client, "COPY weft.restore FROM STDIN").await, "42501");
}
