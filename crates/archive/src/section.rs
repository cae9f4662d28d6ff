//! A section is some consecutive pages of one stream, compressed. A data file is sections end to end.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::task::{JoinHandle, spawn_blocking};
use weft_backup::protocol;
use weft_kv::Page;

use crate::Place;

const FILE_BYTES: usize = 16 << 20;
const COMPRESSION_LEVEL: i32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Section {
    file: u64,
    offset: u64,
    pub bytes: u64,
    sha256: String,
}

pub(crate) fn checksum(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn file_name(backup: &str, file: u64) -> String {
    format!("{backup}/{file:06}.data")
}

impl Section {
    pub async fn read(self, place: Place, backup: String) -> Result<Vec<Page>> {
        let file = file_name(&backup, self.file);
        let bytes = place.read(&file, Some(self.offset..self.offset + self.bytes)).await?;
        spawn_blocking(move || {
            ensure!(
                checksum(&bytes) == self.sha256,
                "{}/{file} is damaged: the section at byte {} fails its checksum",
                place.name(),
                self.offset
            );
            let size = zstd::zstd_safe::get_frame_content_size(&bytes)
                .ok()
                .flatten()
                .context("a section does not state its size")?;
            Ok(protocol::decode::<()>(zstd::bulk::decompress(&bytes, size as usize)?.into())?.1)
        })
        .await?
    }
}

/// Compresses one section and writes one file while the caller gathers the next. `K` says what a section is part of.
pub(crate) struct SectionWriter<K> {
    place: Place,
    backup: String,
    compressing: Option<(K, JoinHandle<Result<Compressed>>)>,
    file: Vec<u8>,
    files: u64,
    writing: Option<JoinHandle<Result<()>>>,
    sections: Vec<(K, Section)>,
}

type Compressed = (Vec<u8>, String);

impl<K> SectionWriter<K> {
    pub fn new(place: Place, backup: String) -> SectionWriter<K> {
        SectionWriter {
            place,
            backup,
            compressing: None,
            file: Vec::new(),
            files: 0,
            writing: None,
            sections: Vec::new(),
        }
    }

    pub async fn add(&mut self, key: K, pages: Vec<Page>) -> Result<()> {
        self.append_compressed().await?;
        let compress = move || {
            let bytes = zstd::bulk::compress(&protocol::encode(&(), &pages, Vec::new()), COMPRESSION_LEVEL)?;
            let sum = checksum(&bytes);
            Ok((bytes, sum))
        };
        self.compressing = Some((key, spawn_blocking(compress)));
        if self.file.len() >= FILE_BYTES { self.start_writing().await } else { Ok(()) }
    }

    /// Gives the sections in the order that they were added, once all are durable.
    pub async fn finish(mut self) -> Result<Vec<(K, Section)>> {
        self.append_compressed().await?;
        if !self.file.is_empty() {
            self.start_writing().await?;
        }
        self.finish_writing().await.map(|()| self.sections)
    }

    async fn append_compressed(&mut self) -> Result<()> {
        if let Some((key, compressing)) = self.compressing.take() {
            let (bytes, sha256) = compressing.await??;
            self.sections.push((
                key,
                Section { file: self.files, offset: self.file.len() as u64, bytes: bytes.len() as u64, sha256 },
            ));
            self.file.extend_from_slice(&bytes);
        }
        Ok(())
    }

    async fn start_writing(&mut self) -> Result<()> {
        self.finish_writing().await?;
        let (place, name, bytes) =
            (self.place.clone(), file_name(&self.backup, self.files), std::mem::take(&mut self.file));
        self.writing = Some(tokio::spawn(async move { place.write(&name, bytes.into()).await }));
        self.files += 1;
        Ok(())
    }

    async fn finish_writing(&mut self) -> Result<()> {
        match self.writing.take() {
            Some(writing) => writing.await?,
            None => Ok(()),
        }
    }
}
