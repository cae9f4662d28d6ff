//! Random statements give the same answers however the tables are laid out and the plan is run.

use weft_generator::{Servers, run};

use crate::start;

const STATEMENTS_PER_SEED: usize = 60;

#[tokio::test(flavor = "multi_thread")]
async fn every_variant_agrees() {
    let cluster = start(1).await;
    let servers = Servers { weft: cluster.url(0).parse().unwrap(), postgres: None };
    for seed in 1..=7 {
        let report = run(&servers, seed, STATEMENTS_PER_SEED).await.unwrap();
        assert!(report.differences.is_empty(), "{}", report.differences.join("\n\n"));
        assert!(report.answered > STATEMENTS_PER_SEED * 9 / 10, "only {} statements ran", report.answered);
    }
}
