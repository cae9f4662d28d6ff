//! Data folders and backups in the formats of every release. `tests/fixtures/make` adds one; none is ever replaced.

use std::fs;
use std::path::Path;

use tokio::process::Command;
use weft_local::{Cluster, connect, wait_for};

use crate::backup::assert_works;
use crate::{WEFT, rows, start, succeeded};

const SUMMARY: &str =
    "SELECT count(*), count(*) FILTER (WHERE mood = 'sad'), max(review), (SELECT count(*) FROM albums) FROM singers";
const EXPECTED: [&str; 1] = ["30|15|(5,\"{ok,sad}\")|90"];

#[tokio::test]
async fn what_earlier_releases_stored_still_opens() {
    let fixtures = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")).unwrap();
    let archives: Vec<_> = fixtures
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "gz"))
        .collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let (folder, mut old) = (tempfile::tempdir().unwrap(), Cluster::empty(Path::new(WEFT)).unwrap());
        succeeded(Command::new("tar").arg("-xzf").arg(archive).current_dir(folder.path()).output().await.unwrap());
        let (node, data) = (old.declare_node(), folder.path().join("node"));
        succeeded(Command::new(WEFT).args(["check", "--data"]).arg(&data).output().await.unwrap());
        let _process = old
            .command(node)
            .arg("--data")
            .arg(&data)
            .env("WEFT_CLUSTER_KEY", "the-key-of-a-cluster-that-is-a-fixture")
            .spawn()
            .unwrap();
        let url = old.url(node).replace(old.password(), "fixture");
        let opened = wait_for("the node to serve", async || Ok(connect(&url).await.ok())).await.unwrap();

        let new = start(1).await;
        let mut restore = Command::new(WEFT);
        succeeded(
            restore
                .args(["restore", "--url", &new.url(0), "--from"])
                .arg(folder.path().join("backups"))
                .output()
                .await
                .unwrap(),
        );
        for client in [opened, new.connect(0).await.unwrap()] {
            assert_eq!(rows(&client, SUMMARY).await, EXPECTED);
            assert_works(&client).await;
        }
    }
}
