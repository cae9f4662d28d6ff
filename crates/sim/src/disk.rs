//! A node's files, in memory. A crash keeps what was synced, and any mix of the sectors that were not.

use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use redb::BackendError;
use weft_store::StorageBackend;
use weft_store::log::SegmentFiles;

use crate::world::World;

const SECTOR_BYTES: usize = 512;

/// One mount of the disk. After a crash it fails, and the next run of the node takes a new one.
#[derive(Clone)]
pub struct Disk {
    world: Arc<World>,
    files: Arc<Mutex<Files>>,
    mount: u64,
}

#[derive(Default)]
struct Files {
    mount: u64,
    /// The power fails during the sync that counts this down to 0.
    syncs_left: Option<u64>,
    rows: File,
    segments: BTreeMap<u64, File>,
    open_segment: u64,
}

#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    /// What each sector held at the last sync, if it has been written since.
    synced: BTreeMap<usize, Vec<u8>>,
}

impl File {
    fn write(&mut self, offset: usize, data: &[u8]) {
        let end = offset + data.len();
        self.bytes.resize(self.bytes.len().max(end.next_multiple_of(SECTOR_BYTES)), 0);
        for start in (offset - offset % SECTOR_BYTES..end).step_by(SECTOR_BYTES) {
            self.synced.entry(start).or_insert_with(|| self.bytes[start..start + SECTOR_BYTES].to_vec());
        }
        self.bytes[offset..end].copy_from_slice(data);
    }

    fn lose_power(&mut self, world: &World) {
        let lost_percent = world.pick(&[0, 50, 100]);
        for (start, before) in std::mem::take(&mut self.synced) {
            if let Some(sector) = self.bytes.get_mut(start..start + SECTOR_BYTES).filter(|_| world.chance(lost_percent))
            {
                sector.copy_from_slice(&before);
            }
        }
    }
}

impl Disk {
    pub fn new(world: &Arc<World>) -> Disk {
        Disk { world: world.clone(), files: Arc::default(), mount: 0 }
    }

    /// Cuts the power, and gives the next mount.
    pub fn crash(&self) -> Disk {
        let files = &mut *self.files.lock();
        files.segments.values_mut().chain([&mut files.rows]).for_each(|file| file.lose_power(&self.world));
        (files.mount, files.syncs_left) = (files.mount + 1, None);
        Disk { mount: files.mount, ..self.clone() }
    }

    pub fn fail_after(&self, syncs: u64) {
        self.files.lock().syncs_left = Some(syncs);
    }

    /// Whether it has failed, or is going to.
    pub fn is_failing(&self) -> bool {
        self.files.lock().syncs_left.is_some()
    }

    fn mounted(&self) -> io::Result<MutexGuard<'_, Files>> {
        Some(self.files.lock()).filter(|files| files.mount == self.mount).ok_or(io::Error::other("the power is off"))
    }

    fn rows(&self) -> io::Result<MappedMutexGuard<'_, File>> {
        Ok(MutexGuard::map(self.mounted()?, |files| &mut files.rows))
    }

    fn sync(&self, file: impl FnOnce(&mut Files) -> &mut File) -> io::Result<()> {
        let mut files = self.mounted()?;
        if files.syncs_left == Some(0) {
            files.mount += 1;
            return Err(io::Error::other("the power is off"));
        }
        files.syncs_left = files.syncs_left.map(|left| left - 1);
        file(&mut files).synced.clear();
        Ok(())
    }
}

impl SegmentFiles for Disk {
    fn list(&self) -> io::Result<Vec<u64>> {
        Ok(self.mounted()?.segments.keys().copied().collect())
    }

    fn read(&self, segment: u64) -> io::Result<Vec<u8>> {
        Ok(self.mounted()?.segments[&segment].bytes.clone())
    }

    fn start(&mut self, segment: u64, _bytes: u64, recycled: Option<u64>) -> io::Result<()> {
        let mut files = self.mounted()?;
        let file = recycled.and_then(|old| files.segments.remove(&old)).unwrap_or_default();
        files.segments.insert(segment, file);
        files.open_segment = segment;
        Ok(())
    }

    fn write(&mut self, offset: u64, pieces: &[&[u8]]) -> io::Result<()> {
        fn open(files: &mut Files) -> &mut File {
            files.segments.entry(files.open_segment).or_default()
        }
        open(&mut *self.mounted()?).write(offset as usize, &pieces.concat());
        self.sync(open)
    }

    fn remove(&mut self, segment: u64) -> io::Result<()> {
        self.mounted()?.segments.remove(&segment);
        Ok(())
    }
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.rows()?.bytes.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        out.copy_from_slice(&self.rows()?.bytes[offset as usize..][..out.len()]);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.rows()?.bytes.resize(len as usize, 0);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.sync(|files| &mut files.rows)?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.rows()?.write(offset as usize, data);
        Ok(())
    }
}

impl fmt::Debug for Disk {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "mount {}", self.mount)
    }
}
