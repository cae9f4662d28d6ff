//! What a new user does first.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use weft_local::{connect, free_port};

use crate::{WEFT, postgres_programs, repository, rows, succeeded};

/// Starts the command and gives the first line that holds `psql`. Its output stays open for as long as the lines do.
async fn psql_line(command: &mut Command) -> (Child, String, Lines<BufReader<ChildStdout>>) {
    command.env_remove("WEFT_PASSWORD").env_remove("WEFT_CLUSTER_KEY").stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    loop {
        let line = lines.next_line().await.unwrap().expect("a way to connect");
        if line.contains("psql") {
            return (child, line, lines);
        }
    }
}

async fn terminate(mut child: Child) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    assert!(child.wait().await.unwrap().success());
}

#[tokio::test]
async fn the_printed_command_connects_over_tls_before_and_after_a_restart() {
    let scratch = tempfile::tempdir().unwrap();
    let mut start = Command::new(WEFT);
    start.current_dir(scratch.path()).args(["start", "--config"]).arg(repository().join("config/weft.toml"));
    for flag in ["--listen", "--peer-listen", "--http-listen"] {
        start.args([flag, &format!("127.0.0.1:{}", free_port())]);
    }
    let path = format!("{}:{}", postgres_programs().display(), std::env::var("PATH").unwrap());
    for sql in ["CREATE TABLE t (a int); INSERT INTO t VALUES (42) RETURNING a", "SELECT a FROM t"] {
        let (node, psql, _output) = psql_line(&mut start).await;
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("{psql} -XqAtc '{sql}'")).env("PATH", &path).env("PGSSLMODE", "require");
        assert_eq!(succeeded(shell.output().await.unwrap()), "42\n");
        terminate(node).await;
    }
    for secret in ["password", "cluster.key", "server.key"] {
        let mode = scratch.path().join("weft-data").join(secret).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{secret}");
    }
}

#[tokio::test]
async fn the_demo_spreads_its_sample_data_over_three_nodes() {
    let (demo, psql, _output) = psql_line(Command::new(WEFT).arg("demo")).await;
    let client = connect(psql.trim().strip_prefix("psql ").unwrap()).await.unwrap();
    let leaders = rows(&client, "SELECT leader_node FROM weft.splits WHERE table_name = 'songs' ORDER BY 1").await;
    let songs = rows(&client, "SELECT count(*) FROM singers JOIN songs USING (singer_id)").await;
    terminate(demo).await;
    assert_eq!([leaders, songs], [vec!["1", "2", "3"], vec!["9600"]]);
}
