//! Each mistake gets a message that names its cause, and changes nothing.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use tokio::process::Command;
use tokio_postgres::error::ErrorPosition;
use weft_local::free_port;

use crate::{WEFT, failed, postgres_tool, rows, start};

#[track_caller]
fn assert_names(message: String, cause: &str) {
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

/// `weft start` on free ports. Later flags override these.
fn start_in(data: &Path) -> Command {
    let mut command = Command::new(WEFT);
    command.arg("start").arg("--data").arg(data).env_remove("WEFT_CLUSTER_KEY").kill_on_drop(true);
    for flag in ["--listen", "--peer-listen", "--http-listen"] {
        command.args([flag, &format!("127.0.0.1:{}", free_port())]);
    }
    command
}

async fn refusal(command: &mut Command) -> String {
    failed(command.output().await.unwrap())
}

fn files(folder: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap());
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap_or_default())).collect()
}

#[tokio::test]
async fn a_refused_start_leaves_no_folder() {
    let (cluster, scratch) = (start(1).await, tempfile::tempdir().unwrap());
    let (data, config, peer) = (scratch.path().join("data"), scratch.path().join("weft.toml"), cluster.peer_address(0));
    fs::write(&config, "lisen = \"127.0.0.1:1\"").unwrap();
    for (flags, cause) in [
        (&["--lisen", "x"][..], "--lisen"),
        (&["--listen", "5432"], "--listen takes HOST:PORT"),
        (&["--memory", "lots"], "--memory"),
        (&["--memory", "1MB"], "--memory"),
        (&["--config", config.to_str().unwrap()], "unknown field `lisen`"),
        (&["--listen", &peer], "already in use"),
        (&["--peer-listen", &peer], "already in use"),
        (&["--http-listen", &peer], &peer),
        (&["--join", &peer], "WEFT_CLUSTER_KEY is not set"),
    ] {
        assert_names(refusal(start_in(&data).args(flags)).await, cause);
    }
    assert_names(refusal(start_in(&data).env("WEFT_CLUSTER_KEY", "short")).await, "32 or more");
    assert_names(refusal(start_in(&data).env("WEFT_PASSWORD", "")).await, "WEFT_PASSWORD");
    let wrong_key = refusal(start_in(&data).args(["--join", &peer]).env("WEFT_CLUSTER_KEY", "x".repeat(32))).await;
    assert_names(wrong_key, "different cluster key");
    assert!(!data.exists());
    assert_eq!(rows(&cluster.connect(0).await.unwrap(), "SELECT count(*) FROM weft.nodes").await, ["1"]);
}

#[tokio::test]
async fn a_folder_that_cannot_be_used_is_left_as_it_is() {
    let mut cluster = start(1).await;
    let (data, identity) = (cluster.data(0), cluster.data(0).join("node.toml"));
    assert_names(refusal(&mut start_in(&data)).await, "in use by another process");
    cluster.kill(0).await.unwrap();

    let (before, original) = (files(&data), fs::read_to_string(&identity).unwrap());
    assert_names(refusal(cluster.command(0).env("WEFT_CLUSTER_KEY", "x".repeat(32))).await, "wrong cluster key");
    fs::write(&identity, original.replace("format = 1", "format = 99")).unwrap();
    assert_names(refusal(&mut cluster.command(0)).await, "format version 99");
    fs::remove_file(&identity).unwrap();
    assert_names(refusal(&mut cluster.command(0)).await, "unknown format");
    fs::write(&identity, original).unwrap();
    assert!(files(&data) == before);
}

#[tokio::test]
async fn a_wrong_password_and_a_syntax_error_say_what_is_wrong() {
    let cluster = start(1).await;
    let wrong = cluster.url(0).replace('@', "x@");
    assert_names(
        refusal(postgres_tool("psql").args(["-Xc", "SELECT 1", &wrong])).await,
        "password authentication failed",
    );
    let error = cluster.connect(0).await.unwrap().simple_query("SELECT 'é' FORM t").await.unwrap_err();
    let error = error.as_db_error().unwrap();
    assert_eq!((error.code().code(), error.position()), ("42601", Some(&ErrorPosition::Original(17))));
}
