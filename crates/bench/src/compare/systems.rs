//! The two contestants. Both sync every commit.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tokio_postgres::Client;
use weft_local::{Cluster, Postgres, connect, rows};

use crate::{Options, usage};

/// PostgreSQL does not checkpoint during a run.
const POSTGRES_SETTINGS: [&str; 6] = [
    "max_wal_size=8GB",
    "checkpoint_timeout=1h",
    "jit=off",
    "work_mem=64MB",
    "maintenance_work_mem=512MB",
    "random_page_cost=1.1",
];
const ROOMY: &str = "shared_buffers=2GB";

pub struct System {
    pub is_weft: bool,
    pub url: String,
    pub processes: Vec<u32>,
    /// Of the first server.
    pub data: PathBuf,
}

impl System {
    pub async fn connect(&self) -> Result<Client> {
        connect(&self.url).await
    }

    pub async fn run(&self, sql: &str) -> Result<Vec<String>> {
        rows(&self.connect().await?, sql).await
    }

    /// What is commented out in it is for Weft alone.
    pub fn schema(&self, sql: &str) -> String {
        if self.is_weft { sql.replace("-- ", "") } else { sql.into() }
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        usage::cpu_seconds_of(&self.processes)
    }
}

pub struct Systems {
    /// Weft, then PostgreSQL.
    pub both: [System; 2],
    _servers: (Cluster, Vec<Postgres>),
}

impl Systems {
    pub async fn single(options: &Options) -> Result<Systems> {
        Systems::of(Cluster::start(&options.weft, 1).await?, vec![primary(options, ROOMY).await?])
    }

    pub async fn replicated(options: &Options) -> Result<Systems> {
        let mut servers = vec![primary(options, ROOMY).await?];
        for _ in 0..2 {
            servers.push(servers[0].start_standby(&[&POSTGRES_SETTINGS[..], &[ROOMY]].concat()).await?);
        }
        Systems::of(Cluster::start(&options.weft, 3).await?, servers)
    }

    /// Both still have the kernel's cache.
    pub async fn with_memory(options: &Options, megabytes: u32) -> Result<Systems> {
        let mut weft = Cluster::empty(&options.weft)?;
        weft.add_flags(["--memory", &format!("{megabytes}MB")]);
        weft.add_node().await?;
        Systems::of(weft, vec![primary(options, &format!("shared_buffers={megabytes}MB")).await?])
    }

    fn of(weft: Cluster, postgres: Vec<Postgres>) -> Result<Systems> {
        let nodes = (0..weft.size()).map(|node| weft.process_id(node).context("a node is down"));
        let ours =
            System { is_weft: true, url: weft.url(0), processes: nodes.collect::<Result<_>>()?, data: weft.data(0) };
        let processes = postgres.iter().map(Postgres::process_id).collect();
        let theirs = System { is_weft: false, url: postgres[0].url().into(), processes, data: postgres[0].data() };
        Ok(Systems { both: [ours, theirs], _servers: (weft, postgres) })
    }

    pub async fn print_footprints(&self) -> Result<()> {
        let [ours, theirs] = &self.both;
        let database = &theirs.run("SELECT pg_database_size('postgres') / 1000000").await?[0];
        println!(
            "\nWeft: peak memory {} MB; row file {} MB, log {} MB. PostgreSQL: memory {} MB; database {database} MB, log {} MB.\n",
            usage::resident_mb(ours.processes[0], "VmHWM")?,
            usage::disk_mb(&ours.data.join("rows.redb"))?,
            usage::disk_mb(&ours.data.join("log"))?,
            usage::family_resident_mb(theirs.processes[0])?,
            usage::disk_mb(&theirs.data.join("pg_wal"))?,
        );
        Ok(())
    }
}

async fn primary(options: &Options, buffers: &str) -> Result<Postgres> {
    Postgres::start(&options.postgres, &[&POSTGRES_SETTINGS[..], &[buffers]].concat()).await
}
