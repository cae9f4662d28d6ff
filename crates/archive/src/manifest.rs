//! What a backup consists of, and which backups a restore needs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use weft_backup::protocol::{Contents, Moment, VERSION};
use weft_kv::{Key, Timestamp};
use weft_types::{TimestampTz, Value};

use crate::Place;
use crate::section::{Section, checksum};

const SUFFIX: &str = ".manifest";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub(crate) format: u32,
    pub(crate) release: String,
    /// Names sort by time.
    pub name: String,
    /// The backup that this one adds to.
    pub previous: Option<String>,
    /// It can restore any time from here to its moment.
    pub since: Timestamp,
    pub moment: Moment,
    pub(crate) boundaries: Vec<Key>,
    /// By storage id. One without `Rows` goes on from the previous backup.
    pub(crate) storages: BTreeMap<u64, BTreeMap<Contents, Vec<Section>>>,
}

/// As `--at` takes it.
pub fn print_time(time: Timestamp) -> String {
    Value::from(TimestampTz::from_unix_nanos(time)).to_string()
}

impl Manifest {
    pub(crate) fn name_for(at: Timestamp) -> Result<String> {
        Ok(jiff::Timestamp::from_nanosecond(at.into())?.strftime("%Y%m%dT%H%M%S%.6fZ").to_string())
    }

    /// Of the complete backups, oldest first.
    pub async fn names(place: &Place) -> Result<Vec<String>> {
        let mut names: Vec<_> =
            place.list().await?.iter().filter_map(|file| file.strip_suffix(SUFFIX)).map(String::from).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// The file is a line of JSON, and a line with that line's checksum.
    pub async fn read(place: &Place, name: &str) -> Result<Manifest> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
            release: String,
        }
        let file = place.read(&format!("{name}{SUFFIX}"), None).await?;
        let lines = str::from_utf8(&file).ok().and_then(|text| text.trim_end().split_once('\n'));
        let Some((json, _)) = lines.filter(|(json, sum)| checksum(json.as_bytes()) == *sum) else {
            bail!("{}/{name}{SUFFIX} is damaged: it fails its checksum", place.name());
        };
        let Versioned { format, release } = serde_json::from_str(json)?;
        ensure!(
            format == VERSION,
            "backup {name} was taken by Weft {release} in format {format}, and this release reads format {VERSION}"
        );
        Ok(serde_json::from_str(json)?)
    }

    pub(crate) async fn write(&self, place: &Place) -> Result<()> {
        let json = serde_json::to_string(self)?;
        place.write(&format!("{}{SUFFIX}", self.name), format!("{json}\n{}\n", checksum(json.as_bytes())).into()).await
    }

    /// This backup, after those that it needs.
    pub async fn chain(self, place: &Place) -> Result<Vec<Manifest>> {
        let mut chain = vec![self];
        while let Some(Manifest { name, previous: Some(previous), .. }) = chain.last() {
            ensure!(previous < name, "backup {name} adds to {previous}, which is not older");
            let earlier = Manifest::read(place, previous)
                .await
                .with_context(|| format!("backup {name} needs backup {previous}"))?;
            chain.push(earlier);
        }
        chain.reverse();
        Ok(chain)
    }

    /// The newest backup that covers a time, which is in microseconds as SQL's are. `None` is the latest time of all.
    pub(crate) async fn covering(place: &Place, micros: Option<u64>) -> Result<(Manifest, Timestamp)> {
        let mut covered: Vec<(Timestamp, Timestamp)> = Vec::new();
        for name in Manifest::names(place).await?.iter().rev() {
            let manifest = Manifest::read(place, name).await?;
            let (since, at) = (manifest.since, manifest.moment.at);
            match micros {
                None => return Ok((manifest, at)),
                Some(micros) if (since / 1_000..=at / 1_000).contains(&micros) => {
                    return Ok((manifest, at.min(micros * 1_000 + 999)));
                }
                _ => {}
            }
            match covered.last_mut().filter(|later| later.0 <= at) {
                Some(later) => later.0 = later.0.min(since),
                None => covered.push((since, at)),
            }
        }
        ensure!(!covered.is_empty(), "there is no complete backup in {}", place.name());
        let covered: Vec<_> =
            covered.iter().rev().map(|(since, at)| format!("{} to {}", print_time(*since), print_time(*at))).collect();
        bail!("no backup covers that time; they cover {}", covered.join(", and "))
    }

    pub(crate) fn sections(&self) -> impl Iterator<Item = &Section> {
        self.storages.values().flat_map(BTreeMap::values).flatten()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.sections().map(|section| section.bytes).sum()
    }
}
