//! TPC-H's 22 queries with their validation parameters. It is no audited run: there are no refresh streams.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result};
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};

use super::{Queries, compare, duckdb, geometric_mean, time};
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

const SCHEMA: &str = include_str!("tpch_schema.sql");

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

/// Each table's name, and its rows in COPY's text format.
fn tables(factor: f64) -> [(&'static str, Box<dyn Iterator<Item = String>>); 8] {
    fn lines(rows: impl IntoIterator<Item: Display, IntoIter: 'static>) -> Box<dyn Iterator<Item = String>> {
        Box::new(rows.into_iter().map(|row| row.to_string().trim_end_matches('|').replace('|', "\t")))
    }
    [
        ("region", lines(RegionGenerator::new(factor, 1, 1))),
        ("nation", lines(NationGenerator::new(factor, 1, 1))),
        ("part", lines(PartGenerator::new(factor, 1, 1))),
        ("supplier", lines(SupplierGenerator::new(factor, 1, 1))),
        ("partsupp", lines(PartSuppGenerator::new(factor, 1, 1))),
        ("customer", lines(CustomerGenerator::new(factor, 1, 1))),
        ("orders", lines(OrderGenerator::new(factor, 1, 1))),
        ("lineitem", lines(LineItemGenerator::new(factor, 1, 1))),
    ]
}

async fn load(system: &System, factor: f64) -> Result<()> {
    let (client, began) = (&system.connect().await?, Instant::now());
    client.batch_execute(&system.schema(SCHEMA)).await?;
    if system.is_weft && system.processes.len() > 1 {
        // An order's key is below six million times the factor.
        let cuts = (1..6).map(|sixth| format!("({})", (f64::from(sixth) * 1e6 * factor) as i64)).collect::<Vec<_>>();
        client.batch_execute(&format!("ALTER TABLE orders SPLIT AT VALUES {}", cuts.join(", "))).await?;
    }
    for (table, lines) in tables(factor) {
        copy(client, table, lines).await?;
    }
    client.batch_execute(if system.is_weft { "ALTER TABLE orders SCATTER" } else { POSTGRES_INDEXES }).await?;
    client.batch_execute("VACUUM ANALYZE").await?;
    println!(
        "Loading takes {} {:.0} s.\n",
        if system.is_weft { "Weft" } else { "PostgreSQL" },
        began.elapsed().as_secs_f64()
    );
    Ok(())
}

fn factor(contest: &Contest<'_>) -> f64 {
    f64::from(contest.options.scale) / 10.0
}

pub async fn run(contest: &mut Contest<'_>) -> Result<()> {
    let (factor, queries) = (factor(contest), queries()?);
    contest.on_both(async |system| load(system, factor).await).await?;
    let title = format!("TPC-H SF{factor}");
    let ratio = compare(contest, &title, &queries).await?;
    contest.ratios.push((title.clone(), ratio));
    if contest.systems[0].processes.len() > 1 {
        return print_stages(&contest.systems[0], &queries).await;
    } else if let Some(program) = &contest.options.duckdb {
        print_times("DuckDB", &queries, &duckdb_times(program, factor, &queries, contest.options.rounds)?);
    }
    beside_pgbench(contest, &queries).await?;
    contest.on_both(async |system| system.run(UPDATES).await.and(system.run("VACUUM ANALYZE").await).map(drop)).await?;
    compare(contest, &format!("{title}, 5% updated"), &queries).await.map(drop)
}

/// Weft alone, for data that outgrows its memory.
pub async fn cramped(contest: &Contest<'_>) -> Result<()> {
    let (weft, queries, mut times) = (&contest.systems[0], queries()?, Vec::new());
    load(weft, factor(contest)).await?;
    let client = weft.connect().await?;
    for (_, sql) in &queries {
        times.push(time(weft, &client, sql, contest.options.rounds).await?.0.best);
    }
    print_times("Weft", &queries, &times);
    Ok(())
}

fn print_times(system: &str, queries: &Queries, times: &[f64]) {
    let each = queries.iter().zip(times).map(|((name, _), time)| format!("{name} {time:.0}")).collect::<Vec<_>>();
    let (mean, total) = (geometric_mean(times.iter().copied()), times.iter().sum::<f64>());
    println!("{system}, best ms: {}. Geometric mean {mean:.0}, total {total:.0}.\n", each.join(", "));
}

fn duckdb_times(program: &Path, factor: f64, queries: &Queries, rounds: u32) -> Result<Vec<f64>> {
    let (folder, mut setup) = (tempfile::tempdir()?, String::new());
    for (table, lines) in tables(factor) {
        let path = folder.path().join(table);
        let mut file = BufWriter::new(File::create(&path)?);
        { lines }.try_for_each(|line| writeln!(file, "{line}")).and_then(|()| file.flush())?;
        setup += &format!("COPY {table} FROM '{}' (FORMAT csv, DELIMITER '\t', HEADER false);\n", path.display());
    }
    duckdb::time(program, &format!("{SCHEMA}\n{setup}"), queries, rounds)
}

/// What each node scans and sends for a plain aggregate, a selective one, and an interleaved join.
async fn print_stages(weft: &System, queries: &Queries) -> Result<()> {
    for (name, sql) in [1, 6, 12].map(|number| &queries[number - 1]) {
        let plan = weft.run(&format!("EXPLAIN ANALYZE {sql}")).await?;
        let nodes = plan.iter().find_map(|line| line.trim().strip_prefix("Nodes: "));
        println!("{name} runs on {}.", nodes.unwrap_or("one node"));
    }
    Ok(())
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
