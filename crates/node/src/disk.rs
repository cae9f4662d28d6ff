//! Keeps a node alive on a disk that fills up.
//!
//! Below a margin of free space, leaders refuse to add rows. If the disk fills all the same, a write takes its room from
//! a file that was set aside for that, and once that is used up it waits. So running out of space never fails a write.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use tokio_util::sync::CancellationToken;
use weft_replica::Host;
use weft_store::log::SegmentFiles;
use weft_store::{BackendError, StorageBackend};

const RESERVE: &str = "reserve";
/// Room for the log, for checkpoints and for deleting. A small disk gives a quarter of itself.
const MARGIN_BYTES: u64 = 256 << 20;
const RESERVE_BYTES: u64 = 32 << 20;
const RELEASED_AT_ONCE_BYTES: u64 = 1 << 20;
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct Disk {
    reserve: File,
    stop: CancellationToken,
}

impl Disk {
    pub fn open(folder: &Path, stop: CancellationToken) -> io::Result<Arc<Disk>> {
        let reserve = File::options().write(true).create(true).truncate(false).open(folder.join(RESERVE))?;
        Ok(Arc::new(Disk { reserve, stop }))
    }

    /// The bytes that are free, and the margin.
    fn space(&self) -> io::Result<(u64, u64)> {
        let disk = fstatvfs(&self.reserve)?;
        Ok((disk.f_bavail * disk.f_frsize, MARGIN_BYTES.min(disk.f_blocks * disk.f_frsize / 4)))
    }

    /// False if the reserve is used up.
    fn release(&self) -> io::Result<bool> {
        let bytes = self.reserve.metadata()?.len();
        self.reserve.set_len(bytes.saturating_sub(RELEASED_AT_ONCE_BYTES)).map(|()| bytes > 0)
    }

    pub fn with_room(&self, mut write: impl FnMut() -> io::Result<()>) -> io::Result<()> {
        let mut has_waited = false;
        loop {
            match write() {
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
                        && !self.stop.is_cancelled() => {}
                done => return done,
            }
            if !self.release()? {
                if !std::mem::replace(&mut has_waited, true) {
                    tracing::error!("the disk is full, and the node is waiting for room");
                }
                std::thread::sleep(PAUSE);
            }
        }
    }

    /// Tells the host how much room there is. It never returns.
    pub async fn watch(self: Arc<Disk>, host: Arc<Host>, row_file: PathBuf) {
        loop {
            let (disk, host, row_file) = (self.clone(), host.clone(), row_file.clone());
            let is_ample = tokio::task::spawn_blocking(move || disk.measure(&host, &row_file)).await;
            tokio::time::sleep(if matches!(is_ample, Ok(Ok(true))) { 20 * PAUSE } else { PAUSE }).await;
        }
    }

    /// Says whether the margin is far off.
    fn measure(&self, host: &Host, row_file: &Path) -> io::Result<bool> {
        let (free, margin) = self.space()?;
        let is_ample = free > 16 * MARGIN_BYTES;
        // The row file keeps the space of what was deleted, and uses it again.
        let reusable = if is_ample {
            0
        } else {
            (row_file.metadata()?.blocks() * 512).saturating_sub(host.store().stored_bytes())
        };
        let is_full = free < margin / 4 || free + reusable < margin + host.buffered_bytes() as u64;
        host.store().set_room((free + reusable).saturating_sub(margin / 4));
        match (host.health.is_disk_full.swap(is_full, Ordering::Relaxed), is_full) {
            (false, true) => {
                tracing::error!(free_bytes = free, "the disk is nearly full, so writes that add rows are refused")
            }
            (true, false) => tracing::info!(free_bytes = free, "the disk has room again"),
            _ => {}
        }
        let wanted = RESERVE_BYTES.min(margin / 2);
        if free > margin + wanted && self.reserve.metadata()?.len() < wanted {
            // A file system that cannot set space aside goes without.
            let _ = fallocate(&self.reserve, FallocateFlags::empty(), 0, wanted);
        }
        Ok(is_ample)
    }
}

/// Files whose writes wait for room.
#[derive(Debug)]
pub(crate) struct Patient<F>(pub F, pub Arc<Disk>);

impl<F: StorageBackend> StorageBackend for Patient<F> {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        Ok(self.1.with_room(|| Ok(self.0.set_len(len)?))?)
    }

    /// A failed sync may have dropped what it was to write, so it is never tried again.
    fn sync_data(&self) -> Result<(), BackendError> {
        self.0.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.1.with_room(|| Ok(self.0.write(offset, data)?))?)
    }
}

impl<F: SegmentFiles> SegmentFiles for Patient<F> {
    fn list(&self) -> io::Result<Vec<u64>> {
        self.0.list()
    }

    fn read(&self, segment: u64) -> io::Result<Vec<u8>> {
        self.0.read(segment)
    }

    fn start(&mut self, segment: u64, bytes: u64, recycled: Option<u64>) -> io::Result<()> {
        self.1.with_room(|| self.0.start(segment, bytes, recycled))
    }

    fn write(&mut self, offset: u64, pieces: &[&[u8]]) -> io::Result<()> {
        self.1.with_room(|| self.0.write(offset, pieces))
    }

    fn remove(&mut self, segment: u64) -> io::Result<()> {
        self.0.remove(segment)
    }
}
