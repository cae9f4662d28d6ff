//! The wire protocol, through a driver and message by message.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::future::join_all;
use futures::{SinkExt, TryStreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::binary_copy::{BinaryCopyInWriter, BinaryCopyOutStream};
use tokio_postgres::config::Host;
use tokio_postgres::types::Type;
use tokio_postgres::{Config, NoTls};

use crate::{postgres_tool, rows, sql_state, start, succeeded};

async fn dial(config: &Config) -> TcpStream {
    let Host::Tcp(host) = &config.get_hosts()[0] else { panic!("the server has a TCP address") };
    TcpStream::connect((host.as_str(), config.get_ports()[0])).await.unwrap()
}

/// An authenticated connection on which the test writes the messages itself.
struct Raw(TcpStream);

impl Raw {
    async fn connect(url: &str) -> Raw {
        let config: Config = url.parse().unwrap();
        let mut stream = dial(&config).await;
        drop(config.connect_raw(&mut stream, NoTls).await.unwrap());
        Raw(stream)
    }

    /// Sends the messages in one write, and checks the answers, which `expected` lists with commas between them.
    async fn check(&mut self, messages: &[Vec<u8>], expected: &str) {
        self.0.write_all(&messages.concat()).await.unwrap();
        for (index, wanted) in expected.split(", ").enumerate() {
            let answer = tokio::time::timeout(Duration::from_secs(60), self.receive()).await;
            assert_eq!(answer.as_deref(), Ok(wanted), "answer {index} of: {expected}");
        }
    }

    async fn receive(&mut self) -> String {
        let Ok(kind) = self.0.read_u8().await else { return "closed".into() };
        let mut body = vec![0; self.0.read_u32().await.unwrap() as usize - 4];
        self.0.read_exact(&mut body).await.unwrap();
        let text = String::from_utf8_lossy(&body);
        let field = |code| text.split('\0').find_map(|field: &str| field.strip_prefix(code));
        match kind {
            b'1' => "parsed".into(),
            b'2' => "bound".into(),
            b'3' => "released".into(),
            b'I' => "empty".into(),
            b'n' => "no rows".into(),
            b's' => "suspended".into(),
            b'G' => "copy in".into(),
            b'T' => format!("{} columns", body[1]),
            b't' => format!("{} parameters", body[1]),
            b'D' => format!("row {}", &text[6..]),
            b'Z' => format!("ready {text}"),
            b'C' | b'S' => text.trim_end_matches('\0').replace('\0', "="),
            b'E' | b'N' => {
                [field('S'), field('C'), field('P'), field('R').filter(|name| name.starts_with("Revalidate"))]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join(" ")
            }
            other => panic!("unexpected message {}", char::from(other)),
        }
    }
}

fn message(kind: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    [&[kind][..], &(body.as_ref().len() as u32 + 4).to_be_bytes(), body.as_ref()].concat()
}

fn query(text: &str) -> Vec<u8> {
    message(b'Q', format!("{text}\0"))
}

fn parse(name: &str, text: &str) -> Vec<u8> {
    message(b'P', format!("{name}\0{text}\0\0\0"))
}

/// The arguments must be short.
fn bind(portal: &str, statement: &str, arguments: &[&str]) -> Vec<u8> {
    let values: String = arguments.iter().map(|text| format!("\0\0\0{}{text}", text.len() as u8 as char)).collect();
    message(b'B', format!("{portal}\0{statement}\0\0\0\0{}{values}\0\0", arguments.len() as u8 as char))
}

fn execute(portal: &str, max_rows: u32) -> Vec<u8> {
    message(b'E', [portal.as_bytes(), &[0], &max_rows.to_be_bytes()].concat())
}

fn run(text: &str) -> Vec<u8> {
    [parse("", text), bind("", "", &[]), execute("", 0)].concat()
}

fn sync() -> Vec<u8> {
    message(b'S', "")
}

#[tokio::test]
async fn a_pipeline_is_one_transaction_and_skips_to_sync_after_an_error() {
    let cluster = start(1).await;
    let mut raw = Raw::connect(&cluster.url(0)).await;
    raw.check(&[query("CREATE TABLE t (a int PRIMARY KEY)")], "CREATE TABLE, ready I").await;
    let (insert, count) = (run("INSERT INTO t VALUES (1)"), query("SELECT count(*) FROM t"));
    let failing = [insert.clone(), insert.clone(), run("SELECT 1"), query("SELECT 1"), sync()];
    raw.check(&failing, "parsed, bound, INSERT 0 1, parsed, bound, ERROR 23505, ready I").await;
    raw.check(std::slice::from_ref(&count), "1 columns, row 0, SELECT 1, ready I").await;
    raw.check(
        &[run("SELECT 7"), insert, message(b'H', "")],
        "parsed, bound, row 7, SELECT 1, parsed, bound, INSERT 0 1",
    )
    .await;
    raw.check(&[sync(), count.clone()], "ready I, 1 columns, row 1, SELECT 1, ready I").await;
    raw.check(&[query("DELETE FROM t; SELECT 'é', nothing")], "DELETE 1, ERROR 42703 28, ready I").await;
    raw.check(&[query("BEGIN; DELETE FROM t; SELECT 1 / 0")], "BEGIN, DELETE 1, ERROR 22012, ready E").await;
    raw.check(&[parse("", "SELECT 1"), sync(), query("COMMIT")], "ERROR 25P02, ready E, ROLLBACK, ready I").await;
    raw.check(&[count, query("COMMIT")], "1 columns, row 1, SELECT 1, ready I, WARNING 25P01, COMMIT, ready I").await;
    raw.check(&[query(" ;"), run(""), sync()], "empty, ready I, parsed, bound, empty, ready I").await;
}

#[tokio::test]
async fn portals_suspend_and_end_with_their_transaction() {
    let cluster = start(1).await;
    let mut raw = Raw::connect(&cluster.url(0)).await;
    let series = [parse("s", "SELECT generate_series(1, $1::int)"), message(b'D', "Ss\0"), query("BEGIN")];
    raw.check(&series, "parsed, 1 parameters, 1 columns, BEGIN, ready T").await;
    let open = [bind("p", "s", &["3"]), bind("q", "s", &["2000000000"]), execute("p", 2), execute("q", 1), sync()];
    raw.check(&open, "bound, bound, row 1, row 2, suspended, row 1, suspended, ready T").await;
    raw.check(&[execute("p", 2), execute("p", 0), sync()], "row 3, SELECT 1, SELECT 0, ready T").await;
    raw.check(&[query("COMMIT"), execute("q", 1), sync()], "COMMIT, ready I, ERROR 34000, ready I").await;
    raw.check(
        &[parse("s", "SELECT 1"), sync(), bind("", "s", &[]), sync()],
        "ERROR 42P05, ready I, ERROR 08P01, ready I",
    )
    .await;
    raw.check(&[bind("", "s", &["x"]), sync()], "ERROR 22P02, ready I").await;
    raw.check(&[message(b'C', "Ss\0"), bind("", "s", &["1"]), sync()], "released, ERROR 26000, ready I").await;
    raw.check(&[parse("", "SELECT 1; SELECT 2"), sync()], "ERROR 42601, ready I").await;

    // A row limit does not stop a write short.
    raw.check(&[query("CREATE TABLE t (a int)")], "CREATE TABLE, ready I").await;
    let limited =
        [parse("", "INSERT INTO t VALUES (1), (2), (3) RETURNING a"), bind("", "", &[]), execute("", 1), sync()];
    raw.check(&limited, "parsed, bound, row 1, suspended, ready I").await;
    raw.check(&[query("SELECT count(*) FROM t")], "1 columns, row 3, SELECT 1, ready I").await;
}

#[tokio::test]
async fn plans_follow_the_catalog_and_the_search_path() {
    let cluster = start(1).await;
    let (mut raw, other) = (Raw::connect(&cluster.url(0)).await, cluster.connect(0).await.unwrap());
    other
        .batch_execute("CREATE TABLE t AS SELECT 1 AS a; CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 2 AS a")
        .await
        .unwrap();
    let read = [bind("", "all", &[]), execute("", 0), sync()];
    raw.check(&[parse("all", "SELECT * FROM t"), read.concat()], "parsed, bound, row 1, SELECT 1, ready I").await;
    raw.check(&[query("SET search_path = s")], "SET, search_path=s, ready I").await;
    raw.check(&read, "bound, row 2, SELECT 1, ready I").await;
    assert_eq!(rows(&other, "SELECT a + 10 FROM t").await, ["11"]);
    raw.check(&[query("SELECT a + 20 FROM t")], "1 columns, row 22, SELECT 1, ready I").await;
    other.batch_execute("ALTER TABLE s.t ADD b int").await.unwrap();
    raw.check(&read, "bound, ERROR 0A000 RevalidateCachedQuery, ready I").await;
}

#[tokio::test]
async fn flush_without_sync_pins_no_snapshot_and_makes_no_block() {
    let cluster = start(1).await;
    let (mut raw, other) = (Raw::connect(&cluster.url(0)).await, cluster.connect(0).await.unwrap());
    other.batch_execute("CREATE TABLE t (a int)").await.unwrap();
    raw.check(&[parse("count", "SELECT count(*) FROM t"), message(b'H', "")], "parsed").await;
    other.batch_execute("INSERT INTO t VALUES (1)").await.unwrap();
    raw.check(&[bind("", "count", &[]), execute("", 0), sync()], "bound, row 1, SELECT 1, ready I").await;
    raw.check(&[run("CREATE DATABASE d"), message(b'H', "")], "parsed, bound, CREATE DATABASE").await;
    raw.check(
        &[run("SELECT 1"), run("DROP DATABASE d"), sync()],
        "parsed, bound, row 1, SELECT 1, parsed, bound, ERROR 25001, ready I",
    )
    .await;
}

#[tokio::test]
async fn bad_messages_are_refused() {
    let cluster = start(1).await;
    let mut raw = Raw::connect(&cluster.url(0)).await;
    raw.check(&[message(b'Q', b"SELECT '\xff'\0")], "ERROR 22021, ready I").await;
    raw.check(&[message(b'B', "\0\0\0\x09"), sync()], "ERROR 08P01, ready I").await;
    raw.check(&[message(b'd', "stray"), query("SELECT 1")], "1 columns, row 1, SELECT 1, ready I").await;
    raw.check(&[message(b'?', "")], "FATAL 08P01, closed").await;
    for length in [3u32, u32::MAX] {
        let header = [&b"Q"[..], &length.to_be_bytes()].concat();
        Raw::connect(&cluster.url(0)).await.check(&[header], "FATAL 08P01, closed").await;
    }
}

#[tokio::test]
async fn copy_takes_rows_split_anywhere_and_loads_all_or_nothing() {
    let cluster = start(1).await;
    let (mut raw, client) = (Raw::connect(&cluster.url(0)).await, cluster.connect(0).await.unwrap());
    client.batch_execute("CREATE TABLE t (id serial, a int CHECK (a > 0), b text)").await.unwrap();
    let (copy, data, done) = ("COPY t (a, b) FROM STDIN (FORMAT csv)", |text| message(b'd', text), message(b'c', ""));
    raw.check(&[query(&format!("{copy}; SELECT count(*) FROM t"))], "copy in").await;
    raw.check(
        &[data("1,\"x"), data("\ny\"\n2"), data(",\n"), done.clone()],
        "COPY 2, 1 columns, row 2, SELECT 1, ready I",
    )
    .await;
    raw.check(&[query(copy), data("3,z\n"), message(b'f', "no\0")], "copy in, ERROR 57014, ready I").await;
    let invalid = [run(copy), sync(), data("4,z\n0,z\n"), done, sync()];
    raw.check(&invalid, "parsed, bound, copy in, ERROR 23514, ready I").await;
    let text: Vec<Bytes> = client.copy_out("COPY t TO STDOUT").await.unwrap().try_collect().await.unwrap();
    assert_eq!(text, ["1\t1\tx\\ny\n", "2\t2\t\\N\n"]);

    let mut sink = Box::pin(client.copy_in("COPY t (a) FROM STDIN").await.unwrap());
    sink.send(Bytes::from("5\nfive\n")).await.unwrap();
    let error = sink.as_mut().finish().await.unwrap_err();
    assert_eq!(error.as_db_error().unwrap().where_(), Some("COPY t, line 2, column a: \"five\""));

    let types = [Type::INT4, Type::TEXT];
    let sink = client.copy_in("COPY t (a, b) FROM STDIN (FORMAT binary)").await.unwrap();
    let mut writer = Box::pin(BinaryCopyInWriter::new(sink, &types));
    writer.as_mut().write(&[&9, &"é"]).await.unwrap();
    assert_eq!(writer.as_mut().finish().await.unwrap(), 1);
    let stream = client.copy_out("COPY (SELECT a, b FROM t WHERE a > 2) TO STDOUT (FORMAT binary)").await.unwrap();
    let read: Vec<_> = BinaryCopyOutStream::new(stream, &types).try_collect().await.unwrap();
    assert_eq!(read.iter().map(|row| (row.get(0), row.get(1))).collect::<Vec<(i32, &str)>>(), [(9, "é")]);
}

#[tokio::test]
async fn binary_values_go_both_ways() {
    let cluster = start(1).await;
    let client = cluster.connect(0).await.unwrap();
    let columns = "a bool, b int2, c int8, d float4, e varchar(5), f bytea, g timestamptz, h int4[], i text";
    client.batch_execute(&format!("CREATE TABLE t ({columns})")).await.unwrap();
    let insert =
        client.prepare("INSERT INTO t VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) RETURNING *, g::text").await.unwrap();
    let (at, list) = (SystemTime::UNIX_EPOCH + Duration::from_millis(1500), vec![Some(1), None]);
    let arguments = [
        &true as _,
        &-2i16 as _,
        &i64::MIN as _,
        &0.5f32 as _,
        &"é" as _,
        &vec![0u8, 255] as _,
        &at as _,
        &list as _,
        &None::<&str> as _,
    ];
    let row = client.query_one(&insert, &arguments).await.unwrap();
    assert_eq!((row.get(0), row.get(1), row.get(2), row.get(3), row.get(4)), (true, -2i16, i64::MIN, 0.5f32, "é"));
    assert_eq!((row.get(5), row.get(6), row.get(7), row.get(8)), (vec![0u8, 255], at, list, None::<&str>));
    assert_eq!(row.get::<_, &str>(9), "1970-01-01 00:00:01.5+00");
    let varchar = &insert.columns()[4];
    assert_eq!((varchar.type_(), varchar.type_modifier(), varchar.column_id()), (&Type::VARCHAR, 9, Some(5)));
}

#[tokio::test]
async fn a_statement_is_cancelled_through_any_node_or_by_its_timeout() {
    let cluster = start(3).await;
    let client = cluster.connect(0).await.unwrap();
    for (node, sql) in [(0, "SELECT count(*) FROM generate_series(1, 1e15::int8)"), (2, "SELECT pg_sleep(1000)")] {
        let cancelling = async {
            loop {
                let stream = dial(&cluster.url(node).parse().unwrap()).await;
                client.cancel_token().cancel_query_raw(stream, NoTls).await.unwrap();
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let state = tokio::select! { state = sql_state(&client, sql) => state, never = cancelling => never };
        assert_eq!(state, "57014");
    }
    let client = cluster.connect(1).await.unwrap();
    assert_eq!(sql_state(&client, "SET statement_timeout = 20; SELECT pg_sleep(1000)").await, "57014");
    assert_eq!(rows(&client, "SHOW statement_timeout").await, ["0"]);
}

#[tokio::test]
async fn a_lone_statement_is_retried_until_it_commits() {
    let cluster = start(1).await;
    let client = cluster.connect(0).await.unwrap();
    client.batch_execute("CREATE TABLE t (id serial PRIMARY KEY, seen int8)").await.unwrap();
    // Each insert invalidates what all the others have read.
    let insert = "INSERT INTO t (seen) SELECT count(*) FROM t RETURNING seen";
    let writers = (0..4).map(|_| async {
        let client = cluster.connect(0).await.unwrap();
        for _ in 0..10 {
            assert_eq!(rows(&client, insert).await.len(), 1);
            client.query_one(insert, &[]).await.unwrap();
        }
    });
    join_all(writers).await;
    assert_eq!(rows(&client, "SELECT count(DISTINCT seen) FROM t").await, ["80"]);
}

#[tokio::test]
async fn idle_sessions_are_told_why_they_end() {
    let mut cluster = start(1).await;
    let limited = [query("SET idle_in_transaction_session_timeout = 20; BEGIN")];
    Raw::connect(&cluster.url(0)).await.check(&limited, "SET, BEGIN, ready T, FATAL 25P03, closed").await;
    let (mut idle, mut busy) = (Raw::connect(&cluster.url(0)).await, Raw::connect(&cluster.url(0)).await);
    busy.check(&[query("BEGIN; CREATE TABLE t (a int)")], "BEGIN, CREATE TABLE, ready T").await;
    let clients = async {
        idle.check(&[], "FATAL 57P01, closed").await;
        busy.check(&[query("COMMIT")], "COMMIT, ready I, FATAL 57P01, closed").await;
    };
    assert!(tokio::join!(cluster.terminate(0), clients).0.unwrap().success());
}

#[tokio::test]
async fn libpq_connects_in_each_of_its_ways() {
    let cluster = start(1).await;
    for options in [
        "sslmode=disable",
        "sslmode=require&channel_binding=require",
        "sslmode=require&sslnegotiation=direct",
        "min_protocol_version=3.2&max_protocol_version=3.2",
    ] {
        let url = format!("{}?{options}&options=-c%20TimeZone%3Dasia/tokyo", cluster.url(0));
        let output = postgres_tool("psql").args([&url, "-XAtc", "SHOW timezone"]).output().await.unwrap();
        assert_eq!(succeeded(output), "Asia/Tokyo\n", "{options}");
    }
    let mut stranger: Config = cluster.url(0).parse().unwrap();
    let error = stranger.user("nobody").connect(NoTls).await.err().unwrap();
    assert_eq!(error.as_db_error().unwrap().message(), "password authentication failed for user \"nobody\"");
}
