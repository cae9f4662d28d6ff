//! A node's folder: who it is, its secrets, and where its log and rows lie.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use weft_kv::NodeId;
use weft_replica::NodeInfo;

const FORMAT_VERSION: u32 = 1;
const IDENTITY: &str = "node.toml";
pub(crate) const ROWS: &str = "rows.redb";
pub(crate) const LOG: &str = "log";
pub(crate) const CLUSTER_KEY: &str = "cluster.key";
/// A file is written under this name and then renamed, so that a crash never leaves half of one.
const UNFINISHED: &str = "unfinished";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    format: u32,
    pub cluster: String,
    /// Tells a wrong cluster key from the right one without holding it.
    pub key_fingerprint: String,
    pub node: NodeId,
    pub boot: u32,
    /// Whom to ask first after a restart.
    pub nodes: Vec<NodeInfo>,
}

impl Identity {
    pub fn new(cluster: String, key_fingerprint: String, node: NodeId, nodes: Vec<NodeInfo>) -> Identity {
        Identity { format: FORMAT_VERSION, cluster, key_fingerprint, node, boot: 0, nodes }
    }
}

/// Locked against other processes for as long as it lives.
pub struct DataFolder {
    path: PathBuf,
    handle: File,
    was_created: bool,
}

impl DataFolder {
    pub(crate) fn open(path: &Path) -> Result<DataFolder> {
        let was_created = !path.exists();
        let failed = || format!("cannot use {} as the data folder", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(failed)?;
        let handle = File::open(path).with_context(failed)?;
        match handle.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("the data folder {} is in use by another process", path.display()),
            locked => locked.with_context(failed)?,
        }
        Ok(DataFolder { path: path.to_owned(), handle, was_created })
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// `None` if there is no such file.
    pub fn read(&self, name: &str) -> Result<Option<String>> {
        match fs::read_to_string(self.path_of(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).with_context(|| format!("cannot read {}", self.path_of(name).display())),
        }
    }

    /// Replaces a file atomically and durably. Only its owner may read it.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let write = || {
            let unfinished = self.path_of(UNFINISHED);
            let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(unfinished, self.path_of(name))?;
            self.sync()
        };
        write().with_context(|| format!("cannot write {}", self.path_of(name).display()))
    }

    pub(crate) fn sync(&self) -> std::io::Result<()> {
        self.handle.sync_all()
    }

    /// `None` for an empty folder.
    pub(crate) fn identity(&self) -> Result<Option<Identity>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let folder = self.path.display();
        let Some(text) = self.read(IDENTITY)? else {
            for entry in fs::read_dir(&self.path)? {
                let name = entry?.file_name();
                let is_harmless = [CLUSTER_KEY, UNFINISHED, "lost+found"].iter().any(|harmless| name == *harmless);
                ensure!(
                    is_harmless,
                    "the data folder {folder} has an unknown format: it holds {name:?} but no {IDENTITY}"
                );
            }
            return Ok(None);
        };
        let unreadable = || format!("the data folder {folder} has an unknown format: its {IDENTITY} does not parse");
        let Versioned { format } = toml::from_str(&text).with_context(unreadable)?;
        ensure!(
            format == FORMAT_VERSION,
            "the data folder {folder} has format version {format}, and this release reads version {FORMAT_VERSION}"
        );
        toml::from_str(&text).map(Some).with_context(unreadable)
    }

    pub(crate) fn save_identity(&self, identity: &Identity) -> Result<()> {
        self.write(IDENTITY, &toml::to_string(identity)?)
    }
}

impl Drop for DataFolder {
    /// A start that failed before writing anything leaves no folder behind. One with files in it cannot be removed.
    fn drop(&mut self) {
        if self.was_created {
            let _ = fs::remove_dir(&self.path);
        }
    }
}
