//! Whether Weft slows down or grows under a long load.

use anyhow::Result;

use super::contest::Contest;
use super::pgbench::{Workload, check_balances, load};
use super::shapes::QUEUE;
use crate::usage::{disk_mb, resident_mb};

const PERIODS: u32 = 6;
const PERIOD_SECONDS: u32 = 300;
/// The end of each period.
const QUEUE_SECONDS: u32 = 10;

pub async fn run(contest: &Contest<'_>) -> Result<()> {
    let (options, weft) = (contest.options, &contest.systems[0]);
    load(options, weft, options.scale)?;
    weft.run("ALTER SYSTEM SET weft.retention = '5min'").await?;
    weft.run("CREATE TABLE jobs (id bigserial PRIMARY KEY, payload text)").await?;
    weft.run("INSERT INTO jobs (payload) SELECT 'job' FROM generate_series(1, 100)").await?;
    let queue = format!("{QUEUE};\n");
    let workloads = [
        Workload { seconds: PERIOD_SECONDS - QUEUE_SECONDS, ..Workload::new(options, "tpcb-like") },
        Workload { seconds: QUEUE_SECONDS, clients: 1, ..Workload::new(options, &queue) },
    ];
    println!("| Minutes | TPC-B a second | CPU µs | Jobs a second | CPU µs | Memory MB | Log MB | Row file MB |");
    println!("|---|---|---|---|---|---|---|---|");
    for period in 1..=PERIODS {
        let mut row = format!("| {} |", period * PERIOD_SECONDS / 60);
        for workload in workloads {
            let before = weft.cpu_seconds()?;
            let tally = workload.run(options, weft)?;
            let cpu = 1e6 * (weft.cpu_seconds()? - before) / tally.operations;
            row += &format!(" {:.0} | {cpu:.0} |", tally.operations / tally.seconds);
        }
        let [log, rows] = ["log", "rows.redb"].map(|name| disk_mb(&weft.data.join(name)));
        println!("{row} {} | {} | {} |", resident_mb(weft.processes[0], "VmRSS")?, log?, rows?);
    }
    check_balances(weft).await
}
