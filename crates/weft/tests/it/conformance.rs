//! Our own sqllogictest files, on one node, on three, and on PostgreSQL.

use weft_conformance::{Options, find_files, run_file};
use weft_local::Postgres;

use crate::{postgres_programs, repository, start};

async fn passes(url: &str, folder: &str) {
    let (mut options, mut failures, mut passed) = (Options::new(url).unwrap(), Vec::new(), 0);
    options.checks_types = true;
    for file in find_files(&[repository().join(folder)]).unwrap() {
        let report = run_file(&file, &options).await.unwrap();
        passed += report.passed;
        failures.extend(report.failures);
    }
    assert!(failures.is_empty() && passed > 0, "{}", failures.join("\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn on_one_node() {
    passes(&start(1).await.url(0), "conformance/slt").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn through_a_follower_of_three() {
    passes(&start(3).await.url(2), "conformance/slt").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_compatible_part_on_postgresql() {
    let postgres = Postgres::start(postgres_programs(), &["fsync=off"]).await.unwrap();
    passes(postgres.url(), "conformance/slt/postgres").await;
}
