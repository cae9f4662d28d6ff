//! TPC-H's 22 queries with their validation parameters. It is no audited run: there are no refresh streams.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use tokio_postgres::Client;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};

use super::{Queries, compare};
use crate::compare::clients::copy;
use crate::compare::contest::Contest;
use crate::compare::pgbench::{self, Workload};
use crate::compare::systems::System;

/// For each query, its parameters and the rows that it is to give.
const PARAMETERS: [(&str, Option<u32>); 22] = [
    ("90", None),
    ("15,BRASS,EUROPE", Some(100)),
    ("BUILDING,1995-03-15", Some(10)),
    ("1993-07-01", None),
    ("ASIA,1994-01-01", None),
    ("1994-01-01,0.06,24", None),
    ("FRANCE,GERMANY", None),
    ("BRAZIL,AMERICA,ECONOMY ANODIZED STEEL", None),
    ("green", None),
    ("1993-10-01", Some(20)),
    ("GERMANY,0.0001", None),
    ("MAIL,SHIP,1994-01-01", None),
    ("special,requests", None),
    ("1995-09-01", None),
    ("1996-01-01", None),
    ("Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9", None),
    ("Brand#23,MED BOX", None),
    ("300", Some(100)),
    ("Brand#12,Brand#23,Brand#34,1,10,20", None),
    ("forest,1994-01-01,CANADA", None),
    ("SAUDI ARABIA", Some(100)),
    ("13,31,23,29,30,18,17", None),
];

/// PostgreSQL gets an index for each foreign key and each date that is searched. Weft has only the primary keys.
const POSTGRES_INDEXES: &str = "CREATE INDEX ON lineitem (l_partkey, l_suppkey); CREATE INDEX ON lineitem (l_suppkey);
    CREATE INDEX ON lineitem (l_shipdate); CREATE INDEX ON orders (o_custkey); CREATE INDEX ON orders (o_orderdate);
    CREATE INDEX ON partsupp (ps_suppkey); CREATE INDEX ON customer (c_nationkey); CREATE INDEX ON supplier (s_nationkey)";

/// One row in twenty of the two large tables, spread evenly.
const UPDATES: &str = "UPDATE lineitem SET l_quantity = l_quantity + 1, l_discount = 0.05 WHERE l_partkey % 20 = 0;
    UPDATE orders SET o_totalprice = o_totalprice + 1 WHERE o_custkey % 20 = 0";

fn queries() -> Result<Queries> {
    let query = |(number, (parameters, limit)): (i32, (&str, Option<u32>))| {
        let template = tpchgen::q_and_a::queries::query(number).context("the generator lacks a query")?;
        // PostgreSQL's grammar has no precision for days.
        let mut text = template.replace("day (3)", "day").replace(":s", "0");
        for (position, value) in parameters.split(',').enumerate().collect::<Vec<_>>().into_iter().rev() {
            text = text.replace(&format!(":{}", position + 1), value);
        }
        let limit = limit.map_or(String::new(), |rows| format!(" limit {rows}"));
        Ok((format!("Q{number}"), format!("{}{limit}", text.trim_end_matches(';'))))
    };
    (1..).zip(PARAMETERS).map(query).collect()
}

async fn load_table(client: &Client, table: &str, rows: impl IntoIterator<Item = impl Display>) -> Result<()> {
    let line = |row: &dyn Display| row.to_string().trim_end_matches('|').replace('|', "\t");
    copy(client, table, rows.into_iter().map(|row| line(&row))).await.map(drop)
}

async fn load(system: &System, factor: f64) -> Result<()> {
    let client = &system.connect().await?;
    client.batch_execute(include_str!("tpch_schema.sql")).await?;
    load_table(client, "region", RegionGenerator::new(factor, 1, 1)).await?;
    load_table(client, "nation", NationGenerator::new(factor, 1, 1)).await?;
    load_table(client, "part", PartGenerator::new(factor, 1, 1)).await?;
    load_table(client, "supplier", SupplierGenerator::new(factor, 1, 1)).await?;
    load_table(client, "partsupp", PartSuppGenerator::new(factor, 1, 1)).await?;
    load_table(client, "customer", CustomerGenerator::new(factor, 1, 1)).await?;
    load_table(client, "orders", OrderGenerator::new(factor, 1, 1)).await?;
    load_table(client, "lineitem", LineItemGenerator::new(factor, 1, 1)).await?;
    if !system.is_weft {
        client.batch_execute(POSTGRES_INDEXES).await?;
    }
    Ok(client.batch_execute("VACUUM ANALYZE").await?)
}

pub async fn run(contest: &mut Contest<'_>) -> Result<()> {
    let (factor, queries) = (f64::from(contest.options.scale) / 10.0, queries()?);
    contest.on_both(async |system| load(system, factor).await).await?;
    let title = format!("TPC-H SF{factor}");
    let ratio = compare(contest, &title, &queries).await?;
    contest.ratios.push((title.clone(), ratio));
    beside_pgbench(contest, &queries).await?;
    contest.on_both(async |system| system.run(UPDATES).await.and(system.run("VACUUM ANALYZE").await).map(drop)).await?;
    compare(contest, &format!("{title}, 5% updated"), &queries).await.map(drop)
}

/// What is left of pgbench's throughput on Weft while one session runs the queries without pause.
async fn beside_pgbench(contest: &Contest<'_>, queries: &Queries) -> Result<()> {
    let (options, weft) = (contest.options, &contest.systems[0]);
    pgbench::load(options, weft, 10)?;
    let leaders = "SELECT DISTINCT split_id, leader_node FROM weft.splits WHERE table_name = 'lineitem' ORDER BY 1";
    let rate = || Workload::new(options, "tpcb-like").run(options, weft).map(|tally| tally.operations / tally.seconds);
    let (alone, before, is_done) = (rate()?, weft.run(leaders).await?, AtomicBool::new(false));
    let analyst = async || {
        let client = weft.connect().await?;
        for (_, sql) in queries.iter().cycle().take_while(|_| !is_done.load(Relaxed)) {
            client.batch_execute(sql).await?;
        }
        anyhow::Ok(())
    };
    let beside = std::thread::scope(|scope| {
        let analyst =
            scope.spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(analyst()));
        let beside = rate();
        is_done.store(true, Relaxed);
        analyst.join().ok().context("the analyst panicked")?.and(beside)
    })?;
    let moves = if before == weft.run(leaders).await? { "the same" } else { "other" };
    println!(
        "TPC-B on Weft: {alone:.0} a second alone and {beside:.0} beside the queries ({:.0}%), with {moves} leaders after.\n",
        100.0 * beside / alone
    );
    Ok(())
}
