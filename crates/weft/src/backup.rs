//! `weft backup`, `weft backups` and `weft restore`.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use weft_archive::{BackupOptions, Manifest, Place, print_time};

use crate::client::Target;

const PLACES: &str = "A place is a folder on this machine, or s3://BUCKET/PREFIX with these in the environment:
  AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, and if needed AWS_SESSION_TOKEN, AWS_REGION and AWS_ENDPOINT_URL";

#[derive(Args)]
#[command(after_help = PLACES)]
pub struct Backup {
    #[command(flatten)]
    cluster: Target,
    /// The place. If it has a backup of this cluster that is recent enough, only the changes since are added
    #[arg(long, value_name = "PATH_OR_URL")]
    to: String,
    /// Take a backup that needs no earlier one
    #[arg(long)]
    full: bool,
    /// How far into the past a full backup reaches, such as 10min or 0s [default: nearly all of weft.retention]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    history: Option<Duration>,
}

#[derive(Args)]
#[command(after_help = PLACES)]
pub struct Backups {
    /// The place
    #[arg(long, value_name = "PATH_OR_URL")]
    from: String,
    /// Also read every backup through, and check it against its checksums
    #[arg(long)]
    verify: bool,
}

#[derive(Args)]
#[command(after_help = PLACES)]
pub struct Restore {
    #[command(flatten)]
    cluster: Target,
    /// The place
    #[arg(long, value_name = "PATH_OR_URL")]
    from: String,
    /// The time to restore, such as '2027-01-02 13:04:05+00' [default: that of the newest backup]
    #[arg(long, value_name = "TIMESTAMP")]
    at: Option<String>,
    /// Restore only the database OLD, under a name that is free. The cluster then need not be empty
    #[arg(long, value_name = "OLD=NEW", value_parser = old_and_new)]
    database: Option<(String, String)>,
}

fn old_and_new(text: &str) -> Result<(String, String)> {
    text.split_once('=').map(|(old, new)| (old.into(), new.into())).context("it takes OLD=NEW")
}

fn describe(manifest: &Manifest) -> String {
    let kind = if manifest.previous.is_some() { "incremental" } else { "full" };
    let (since, at) = (print_time(manifest.since), print_time(manifest.moment.at));
    format!("{}: {kind}, {}, covers {since} to {at}", manifest.name, ByteSize(manifest.stored_bytes()))
}

impl Backup {
    pub async fn run(self) -> Result<()> {
        let (place, started) = (Place::open(&self.to)?, Instant::now());
        let options = BackupOptions { is_full: self.full, history: self.history };
        let manifest = weft_archive::take(async || Ok(self.cluster.connect().await?.0), &place, options).await;
        println!("Took backup {} ({:.1?}).", describe(&manifest.context("no backup was taken")?), started.elapsed());
        Ok(())
    }
}

impl Backups {
    pub async fn run(self) -> Result<()> {
        let place = Place::open(&self.from)?;
        let (names, mut unusable) = (Manifest::names(&place).await?, Vec::new());
        ensure!(!names.is_empty(), "there is no complete backup in {}", place.name());
        for name in &names {
            let examine = async {
                let manifest = Manifest::read(&place, name).await?;
                if let Some(previous) = &manifest.previous {
                    ensure!(names.contains(previous) && !unusable.contains(&previous), "it needs backup {previous}");
                }
                if self.verify {
                    weft_archive::verify(&place, &manifest).await?;
                }
                Ok(manifest)
            };
            match examine.await {
                Ok(manifest) => println!("{}", describe(&manifest)),
                Err(error) => {
                    println!("{name}: unusable: {error:#}");
                    unusable.push(name);
                }
            }
        }
        ensure!(unusable.is_empty(), "{} of {} backups cannot be restored", unusable.len(), names.len());
        Ok(())
    }
}

impl Restore {
    pub async fn run(self) -> Result<()> {
        let (place, started) = (Place::open(&self.from)?, Instant::now());
        let client = self.cluster.connect().await?.0;
        let mut micros = None;
        if let Some(at) = &self.at {
            let time = client
                .query_one("SELECT $1::text::timestamptz", &[at])
                .await
                .context("bad --at")?
                .try_get::<_, SystemTime>(0)?;
            micros = Some(
                time.duration_since(SystemTime::UNIX_EPOCH)
                    .unwrap_or_default()
                    .as_micros()
                    .try_into()
                    .unwrap_or(u64::MAX),
            );
        }
        let restored = weft_archive::restore(&client, &place, micros, self.database)
            .await
            .context("the restore did not finish")?;
        println!(
            "Restored {} rows and index entries as of {} ({:.1?}).",
            restored.rows,
            print_time(restored.at),
            started.elapsed()
        );
        Ok(())
    }
}
