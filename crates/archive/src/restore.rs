//! Restores a backup, or only reads it through.

use std::pin::pin;
use std::sync::Mutex;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use tokio_postgres::Client;
use weft_backup::Selection;
use weft_backup::protocol::{self, Contents, Part, Wanted};
use weft_kv::{Columns, Page, StorageId, Timestamp};

use crate::merge::{Merge, Versions};
use crate::progress::Progress;
use crate::section::Section;
use crate::{Manifest, Place};

const COPY: &str = "COPY weft.restore FROM STDIN";
const SECTIONS_AHEAD: usize = 2;

pub struct Restored {
    pub at: Timestamp,
    pub rows: u64,
}

/// `micros` counts from 1970, and `database` is an old name and a new one.
pub async fn restore(
    client: &Client,
    place: &Place,
    micros: Option<u64>,
    database: Option<(String, String)>,
) -> Result<Restored> {
    let (manifest, at) = Manifest::covering(place, micros).await?;
    let boundaries = manifest.boundaries.clone();
    let mut chain =
        Chain { place, manifests: manifest.chain(place).await?, at, progress: Progress::new("Restored", 0).into() };
    let mut wanted = Wanted { definitions: Vec::new(), database, boundaries };
    let mut definitions = chain.rows(Selection::DEFINITIONS).await?;
    while let pages @ [_, ..] = &definitions.next().await?[..] {
        wanted
            .definitions
            .extend(pages.iter().flat_map(|page| (0..page.len()).filter_map(|row| page.row(row, Columns::ALL))));
    }
    drop(definitions);
    let storages: Vec<_> = Selection::new(&wanted)?.storages().map(|(storage, _)| storage).collect();
    let streams = storages.iter().map(|storage| chain.streams(*storage)).collect::<Result<Vec<_>>>()?;
    let total = streams.iter().flatten().flat_map(|(_, sections)| *sections).map(|section| section.bytes).sum();
    chain.progress = Progress::new("Restored", total).into();

    // A refusal is heard only when a COPY ends, so a short one goes first.
    let mut check = pin!(client.copy_in(COPY).await?);
    check.send(frame(&Part::Check(wanted.clone()), &[])).await?;
    check.finish().await?;

    let mut input = pin!(client.copy_in(COPY).await?);
    input.send(frame(&Part::Begin(wanted), &[])).await?;
    for storage in storages {
        let mut rows = chain.rows(storage).await?;
        while let Some(pages) = Some(rows.next().await?).filter(|pages| !pages.is_empty()) {
            input.send(frame(&Part::Rows(storage), &pages)).await?;
        }
    }
    input.send(frame(&Part::End, &[])).await?;
    Ok(Restored { at, rows: input.finish().await? })
}

/// Reads all of one backup's files.
pub async fn verify(place: &Place, manifest: &Manifest) -> Result<()> {
    let (sections, progress) =
        (Vec::from_iter(manifest.sections().cloned()), Progress::new("Verified", manifest.stored_bytes()).into());
    read(place, manifest, &sections, &progress).try_for_each(async |_| Ok(())).await
}

fn frame(part: &Part, pages: &[Page]) -> Bytes {
    let mut frame = protocol::encode(part, pages, vec![0; size_of::<u32>()]);
    let (length, message) = frame.split_at_mut(size_of::<u32>());
    length.copy_from_slice(&(message.len() as u32).to_be_bytes());
    frame.into()
}

fn read<'a>(
    place: &'a Place,
    manifest: &'a Manifest,
    sections: &'a [Section],
    progress: &'a Mutex<Progress>,
) -> Versions<'a> {
    let start = move |section: &Section| {
        progress.lock().expect("progress never panics").advance(section.bytes);
        tokio::spawn(section.clone().read(place.clone(), manifest.name.clone()))
    };
    stream::iter(sections).map(start).buffered(SECTIONS_AHEAD).map(|ended| ended?).boxed()
}

struct Chain<'a> {
    place: &'a Place,
    /// Oldest first. The last covers `at`.
    manifests: Vec<Manifest>,
    at: Timestamp,
    progress: Mutex<Progress>,
}

impl Chain<'_> {
    /// From the last backup that has all of the storage's rows on.
    fn streams(&self, storage: StorageId) -> Result<Vec<(&Manifest, &[Section])>> {
        let mut streams = Vec::new();
        for manifest in self.manifests.iter().rev() {
            let own = manifest
                .storages
                .get(&storage.0)
                .with_context(|| format!("backup {} lacks storage {}", manifest.name, storage.0))?;
            let needed =
                own.iter().filter(|(contents, _)| **contents != Contents::History || self.at < manifest.moment.at);
            streams.extend(needed.map(|(_, sections)| (manifest, &sections[..])));
            if own.contains_key(&Contents::Rows) {
                break;
            }
        }
        Ok(streams)
    }

    async fn rows(&self, storage: StorageId) -> Result<Merge<'_>> {
        let streams = self.streams(storage)?.into_iter();
        Merge::new(
            streams.map(|(manifest, sections)| read(self.place, manifest, sections, &self.progress)).collect(),
            self.at,
        )
        .await
    }
}
