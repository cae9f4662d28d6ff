//! The comparison with PostgreSQL. Each suite starts both systems afresh, and checks their answers.

mod analytics;
mod bulk;
mod chart;
mod clients;
mod contest;
mod endurance;
mod pgbench;
mod shapes;
mod sweep;
mod systems;
mod tpcc;
mod web;
mod ycsb;

use anyhow::Result;
use clap::ValueEnum;

use crate::Options;
use contest::Contest;
use systems::Systems;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Suite {
    /// Point reads and TPC-B, through each protocol, and the latency of one client and at equal load
    Pgbench,
    /// TPC-C with no think time, interleaved on Weft
    Tpcc,
    /// YCSB A to F
    Ycsb,
    /// A web application's reads and writes
    Web,
    /// COPY and CREATE INDEX
    Bulk,
    /// TPC-B on three nodes, against a primary with two standbys
    Replicated,
    /// TPC-H at a tenth of the scale, beside pgbench, and after updates
    Tpch,
    /// The same with three nodes of Weft
    TpchCluster,
    /// TPC-H on Weft alone, with 2 GB of memory
    TpchCramped,
    /// Star joins, DISTINCT counts, LIKE, windows, top-N and jsonb, on a shop's page views
    Visits,
    /// More of those, on taxi trips
    Trips,
    /// Many other statements, from one client
    Sweep,
    /// pgbench on ten times as much data as the systems have memory for
    Cramped,
    /// Half an hour of TPC-B and of a queue on Weft alone, with five minutes of retention
    Endurance,
    /// Backup and restore of TPC-C's data against pg_dump and pg_restore, then under load and faults
    Backup,
}

pub async fn run(options: &Options) -> Result<()> {
    let mut ratios = Vec::new();
    for &suite in &options.suites {
        let systems = match suite {
            Suite::Replicated | Suite::TpchCluster => Systems::replicated(options).await?,
            Suite::Cramped => Systems::with_memory(options, pgbench::CRAMPED_MB).await?,
            Suite::TpchCramped => Systems::with_memory(options, 2_000).await?,
            _ => Systems::single(options).await?,
        };
        let mut contest = Contest::new(options, &systems);
        match suite {
            Suite::Pgbench => pgbench::one_node(&mut contest).await,
            Suite::Tpcc => tpcc::run(&mut contest).await,
            Suite::Ycsb => ycsb::run(&mut contest).await,
            Suite::Web => web::run(&mut contest).await,
            Suite::Bulk => bulk::run(&mut contest).await,
            Suite::Replicated => pgbench::replicated(&mut contest).await,
            Suite::Tpch | Suite::TpchCluster => analytics::tpch::run(&mut contest).await,
            Suite::TpchCramped => analytics::tpch::cramped(&contest).await,
            Suite::Visits => analytics::scripted::run(&mut contest, analytics::scripted::VISITS).await,
            Suite::Trips => analytics::scripted::run(&mut contest, analytics::scripted::TRIPS).await,
            Suite::Sweep => sweep::run(&mut contest).await,
            Suite::Cramped => pgbench::cramped(&mut contest).await,
            Suite::Backup => tpcc::backup::run(&contest).await,
            Suite::Endurance => endurance::run(&contest).await,
        }?;
        ratios.append(&mut contest.ratios);
        systems.print_footprints().await?;
    }
    options.chart.as_ref().map_or(Ok(()), |path| Ok(std::fs::write(path, chart::draw(&ratios))?))
}
