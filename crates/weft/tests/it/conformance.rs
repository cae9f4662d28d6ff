//! Our own sqllogictest files, on one node, on three, and on PostgreSQL; and the public corpora, if they are given.

use std::path::Path;

use weft_conformance::{Cause, FLOOR, Floor, Options, find_files, run_file};
use weft_local::Postgres;

use crate::{postgres_programs, repository, start};

async fn passes(url: &str, folder: &str) {
    let (mut options, mut failures, mut passed) = (Options::new(url).unwrap(), Vec::new(), 0);
    options.checks_types = true;
    for file in find_files(&[repository().join(folder)]).unwrap() {
        let report = run_file(&file, &options).await.unwrap();
        passed += report.passed;
        failures.extend(report.failures.into_iter().map(|failure| failure.text));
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

#[tokio::test(flavor = "multi_thread")]
async fn postgresql_regression_tests_pass_no_less_than_they_did() {
    holds_the_floor("pg-regress/", 1).await;
}

/// The files are much alike, and a debug build takes long over them.
#[tokio::test(flavor = "multi_thread")]
async fn a_sample_of_sqllogictest_passes_no_less_than_it_did() {
    holds_the_floor("sqlite/", 4).await;
}

async fn holds_the_floor(corpus: &str, one_file_in: usize) {
    let Some(corpora) = std::env::var_os("WEFT_CORPORA") else {
        return eprintln!("skipped: WEFT_CORPORA does not name the corpora's folder");
    };
    let (cluster, mut regressions) = (start(1).await, Vec::new());
    let options = Options::new(&cluster.url(0)).unwrap();
    let files = Floor::read(Path::new(FLOOR)).unwrap().0.into_iter().filter(|file| file.0.starts_with(corpus));
    for (name, least) in files.step_by(one_file_in) {
        let report = run_file(&Path::new(&corpora).join(&name), &options).await.unwrap();
        regressions.extend((report.passed < least).then(|| format!("{name}: {} pass, and {least} did", report.passed)));
        regressions.extend(
            report.failures.into_iter().filter(|failure| failure.cause == Cause::Lost).map(|failure| failure.text),
        );
    }
    assert!(regressions.is_empty(), "{}", regressions.join("\n"));
}
