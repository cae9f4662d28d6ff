//! Opens the folder of a node that is not running, without changing it: to check it, or to salvage its replicas.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::future::{BoxFuture, pending};
use parking_lot::Mutex;
use weft_kv::{NodeId, Timestamp};
use weft_replica::protocol::{GroupMessage, Request, Response};
use weft_replica::{CallError, Directory, Driver, Env, Host, HostOptions, Nanos, NodeInfo};
use weft_store::log::{Log, SegmentFiles, SegmentFolder};
use weft_store::{BackendError, FileBackend, StorageBackend, Store, StoreOptions, catch_damage, check_structure};

use crate::data_folder::{CLUSTER_KEY, DataFolder, Identity, LOG, ROWS};
use crate::generate_secret;
use crate::node::{SEGMENT_BYTES, require_files};

const BLOCK_BYTES: u64 = 4096;

/// A node's replicas with all of their logs applied, in memory. Its folder stays locked meanwhile.
pub struct StoppedNode {
    driver: Driver,
    identity: Identity,
    folder: DataFolder,
}

impl StoppedNode {
    pub fn open(path: &Path) -> Result<StoppedNode> {
        ensure!(path.is_dir(), "there is no folder {}", path.display());
        let folder = DataFolder::open(path)?;
        let identity = folder.identity()?.with_context(|| format!("{} is not a node's data folder", path.display()))?;
        require_files(&folder)?;
        let rows = Overlay::over(&folder.path_of(ROWS))?;
        let store = catch_damage(|| Store::open(rows, StoreOptions::default()))?;
        let (log, mut groups) =
            Log::open(Box::new(Unwritten(SegmentFolder::new(folder.path_of(LOG))?)), SEGMENT_BYTES)?;
        // A follower hears late that an entry is committed, and a client may have heard before it.
        groups.values_mut().for_each(|group| group.hard_state.commit = u64::MAX);
        let (zone, sql_address, peer_address) = Default::default();
        let info = NodeInfo { id: identity.node, boot: identity.boot, zone, sql_address, peer_address };
        let known = Directory::new(identity.nodes.clone());
        let driver = Driver::open(Arc::new(Nowhere), info, known, HostOptions::default(), store, (log, groups))?;
        Ok(StoppedNode { driver, identity, folder })
    }

    pub fn host(&self) -> &Host {
        self.driver.host()
    }

    /// Checks the parts of the row file that hold no rows.
    pub fn check_structure(&self) -> Result<()> {
        Ok(check_structure(Overlay::over(&self.folder.path_of(ROWS))?)?)
    }
}

/// Makes `path` the folder of the only node of a new cluster, which has the survivors' data and cluster key.
pub fn recover(survivors: &[StoppedNode], path: &Path) -> Result<NodeId> {
    let first = survivors.first().context("there is no folder to recover from")?;
    ensure!(
        survivors.iter().all(|other| other.identity.cluster == first.identity.cluster),
        "the folders belong to different clusters"
    );
    let folder = DataFolder::open(path)?;
    ensure!(folder.identity()?.is_none(), "{} is not empty", path.display());
    let (store, _) = Store::open(FileBackend::new(File::create_new(folder.path_of(ROWS))?), StoreOptions::default())?;
    let hosts: Vec<_> = survivors.iter().map(StoppedNode::host).collect();
    let (node, known) = weft_replica::salvage(&hosts, &store, NodeInfo { boot: 0, ..first.host().info.clone() })?;
    for survivor in survivors {
        survivor.folder.read(CLUSTER_KEY)?.map_or(Ok(()), |key| folder.write(CLUSTER_KEY, &key))?;
    }
    // Under another id, so that a node of the old cluster that comes back is turned away.
    let fingerprint = first.identity.key_fingerprint.clone();
    folder.save_identity(&Identity::new(generate_secret(), fingerprint, node, known.nodes.into_values().collect()))?;
    Ok(node)
}

/// No time passes and nobody answers.
struct Nowhere;

impl Env for Nowhere {
    fn now(&self) -> Nanos {
        0
    }

    fn wall_clock(&self) -> Timestamp {
        0
    }

    fn random(&self) -> u64 {
        0
    }

    fn disk_use(&self) -> f64 {
        0.0
    }

    fn sleep(&self, _: Nanos) -> BoxFuture<'static, ()> {
        Box::pin(pending())
    }

    fn spawn(&self, _: BoxFuture<'static, ()>) {}

    fn spawn_urgent(&self, _: BoxFuture<'static, ()>) {}

    fn spawn_blocking(&self, _: Box<dyn FnOnce() + Send>) {}

    fn call(&self, _: &NodeInfo, _: Request) -> BoxFuture<'static, Result<Response, CallError>> {
        Box::pin(pending())
    }

    fn send(&self, _: &NodeInfo, _: Vec<GroupMessage>) {}

    fn wake_driver(&self) {}
}

/// A log that drops what is written to it.
struct Unwritten(SegmentFolder);

impl SegmentFiles for Unwritten {
    fn list(&self) -> io::Result<Vec<u64>> {
        self.0.list()
    }

    fn read(&self, segment: u64) -> io::Result<Vec<u8>> {
        self.0.read(segment)
    }

    fn start(&mut self, _: u64, _: u64, _: Option<u64>) -> io::Result<()> {
        Ok(())
    }

    fn write(&mut self, _: u64, _: &[&[u8]]) -> io::Result<()> {
        Ok(())
    }

    fn remove(&mut self, _: u64) -> io::Result<()> {
        Ok(())
    }
}

/// A file whose changes stay in memory. redb writes even when it is only opened.
#[derive(Debug)]
struct Overlay {
    file: File,
    changes: Mutex<Changes>,
}

#[derive(Debug)]
struct Changes {
    length: u64,
    /// The file's own bytes count up to here.
    kept: u64,
    blocks: BTreeMap<u64, Vec<u8>>,
}

impl Overlay {
    fn over(path: &Path) -> io::Result<Overlay> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        Ok(Overlay { file, changes: Mutex::new(Changes { length, kept: length, blocks: BTreeMap::new() }) })
    }

    fn read_own(&self, kept: u64, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let (stored, beyond) = out.split_at_mut(kept.saturating_sub(offset).min(out.len() as u64) as usize);
        beyond.fill(0);
        self.file.read_exact_at(stored, offset)
    }
}

/// Where the block meets `length` bytes from `offset`: in the block, and in those bytes.
fn overlap(block: u64, offset: u64, length: usize) -> [std::ops::Range<usize>; 2] {
    let start = block * BLOCK_BYTES;
    let (low, high) = (start.max(offset), (start + BLOCK_BYTES).min(offset + length as u64));
    [start, offset].map(|origin| (low - origin) as usize..(high - origin) as usize)
}

fn blocks(offset: u64, length: usize) -> std::ops::Range<u64> {
    offset / BLOCK_BYTES..(offset + length as u64).div_ceil(BLOCK_BYTES)
}

impl StorageBackend for Overlay {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.changes.lock().length)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let changes = self.changes.lock();
        if offset.saturating_add(out.len() as u64) > changes.length {
            return Err(BackendError::Io(io::ErrorKind::UnexpectedEof.into()));
        }
        self.read_own(changes.kept, offset, out)?;
        for (block, bytes) in changes.blocks.range(blocks(offset, out.len())) {
            let [inside, outside] = overlap(*block, offset, out.len());
            out[outside].copy_from_slice(&bytes[inside]);
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut changes = self.changes.lock();
        (changes.length, changes.kept) = (length, changes.kept.min(length));
        changes.blocks.split_off(&length.div_ceil(BLOCK_BYTES));
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let changes = &mut *self.changes.lock();
        for block in blocks(offset, data.len()) {
            let mut bytes = changes.blocks.remove(&block).unwrap_or_default();
            if bytes.is_empty() {
                bytes.resize(BLOCK_BYTES as usize, 0);
                self.read_own(changes.kept, block * BLOCK_BYTES, &mut bytes)?;
            }
            let [inside, outside] = overlap(block, offset, data.len());
            bytes[inside].copy_from_slice(&data[outside]);
            changes.blocks.insert(block, bytes);
        }
        Ok(())
    }
}
