//! Where backups are kept.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::TryFutureExt;
use object_store::{GetOptions, GetResult, ObjectStore, ObjectStoreExt};
use tokio::task::spawn_blocking;

use crate::bucket::{bucket_error, open_bucket};

#[derive(Clone)]
pub struct Place {
    name: Arc<str>,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    /// Not object_store's own folders: those neither sync a file nor keep it from other users.
    Folder(PathBuf),
    Bucket(Arc<dyn ObjectStore>),
}

impl Place {
    /// A path, or `s3://BUCKET/PREFIX`.
    pub fn open(name: &str) -> Result<Place> {
        let kind = match name.split_once("://") {
            None => Kind::Folder(name.into()),
            Some(("file", path)) => Kind::Folder(path.into()),
            Some(("s3", path)) => Kind::Bucket(open_bucket(path)?),
            Some((scheme, _)) => bail!("backups go to a folder or to s3://BUCKET/PREFIX, not to {scheme}://"),
        };
        Ok(Place { name: name.trim_end_matches('/').into(), kind })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file appears whole or not at all, and is durable when this returns.
    pub(crate) async fn write(&self, file: &str, bytes: Bytes) -> Result<()> {
        let written = match &self.kind {
            Kind::Bucket(bucket) => bucket.put(&file.into(), bytes.into()).await.map(drop).map_err(bucket_error),
            Kind::Folder(folder) => {
                let path = std::path::absolute(folder.join(file))?;
                Ok(spawn_blocking(move || write_durably(&path, &bytes)).await?).and_then(|written| Ok(written?))
            }
        };
        written.with_context(|| format!("cannot write {}/{file}", self.name))
    }

    /// `None` reads all of it.
    pub(crate) async fn read(&self, file: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        let read = match &self.kind {
            Kind::Bucket(bucket) => {
                let (path, options) = (file.into(), GetOptions::new().with_range(range));
                bucket.get_opts(&path, options).and_then(GetResult::bytes).await.map_err(bucket_error)
            }
            Kind::Folder(folder) => {
                let path = folder.join(file);
                spawn_blocking(move || read_range(&path, range)).await?.map(Bytes::from).map_err(Into::into)
            }
        };
        read.with_context(|| format!("cannot read {}/{file}", self.name))
    }

    /// The files at its top.
    pub(crate) async fn list(&self) -> Result<Vec<String>> {
        let listed = match &self.kind {
            Kind::Bucket(bucket) => bucket
                .list_with_delimiter(None)
                .await
                .map(|listed| listed.objects.iter().map(|object| object.location.to_string()).collect())
                .map_err(bucket_error),
            Kind::Folder(folder) => match fs::read_dir(folder) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
                entries => entries
                    .and_then(|entries| {
                        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
                    })
                    .map_err(Into::into),
            },
        };
        listed.with_context(|| format!("cannot list {}", self.name))
    }
}

/// Only its owner may read it, since a backup holds all rows and the verifiers of passwords.
fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folders: Vec<_> = path.ancestors().skip(1).collect();
    let missing = folders.iter().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(folders[0])?;
    let unfinished = path.with_added_extension("unfinished");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(unfinished, path)?;
    folders.iter().take(missing + 1).try_for_each(|folder| File::open(folder)?.sync_all())
}

fn read_range(path: &Path, range: Option<Range<u64>>) -> io::Result<Vec<u8>> {
    let Some(range) = range else { return fs::read(path) };
    let mut bytes = vec![0; (range.end - range.start) as usize];
    File::open(path)?.read_exact_at(&mut bytes, range.start).map(|()| bytes)
}
