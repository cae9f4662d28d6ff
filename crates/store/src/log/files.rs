use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// The log's segment files, by number. Tests and the simulator supply their own.
pub trait SegmentFiles: Send {
    fn list(&self) -> io::Result<Vec<u64>>;
    fn read(&self, segment: u64) -> io::Result<Vec<u8>>;
    /// Durably makes `segment` the one that is written to: a new file of `bytes`, or the file of `recycled`.
    fn start(&mut self, segment: u64, bytes: u64, recycled: Option<u64>) -> io::Result<()>;
    /// Writes the pieces end to end, and returns once they are durable.
    fn write(&mut self, offset: u64, pieces: &[&[u8]]) -> io::Result<()>;
    fn remove(&mut self, segment: u64) -> io::Result<()>;
}

/// Segments in a folder of their own.
pub struct SegmentFolder {
    path: PathBuf,
    open: Option<File>,
}

impl SegmentFolder {
    pub fn new(path: PathBuf) -> io::Result<SegmentFolder> {
        fs::create_dir_all(&path)?;
        Ok(SegmentFolder { path, open: None })
    }

    fn path_of(&self, segment: u64) -> PathBuf {
        self.path.join(format!("{segment:016}.log"))
    }

    fn sync_folder(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }
}

impl SegmentFiles for SegmentFolder {
    fn list(&self) -> io::Result<Vec<u64>> {
        let names = fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        Ok(names.iter().filter_map(|name| name.to_str()?.strip_suffix(".log")?.parse().ok()).collect())
    }

    fn read(&self, segment: u64) -> io::Result<Vec<u8>> {
        fs::read(self.path_of(segment))
    }

    fn start(&mut self, segment: u64, bytes: u64, recycled: Option<u64>) -> io::Result<()> {
        let path = self.path_of(segment);
        if let Some(old) = recycled {
            fs::rename(self.path_of(old), &path)?;
        }
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        if recycled.is_none() {
            // With its blocks written once, syncing the file never waits for the file system's journal. Small
            // writes keep the page cache in small units, which is how much each later sync has to write.
            for _ in 0..bytes.div_ceil(4096) {
                file.write_all(&[0; 4096])?;
            }
        } else {
            file.set_len(bytes)?;
        }
        file.sync_all()?;
        self.open = Some(file);
        self.sync_folder()
    }

    fn write(&mut self, mut offset: u64, pieces: &[&[u8]]) -> io::Result<()> {
        let file = self.open.as_ref().expect("a segment was started");
        for piece in pieces {
            file.write_all_at(piece, offset)?;
            offset += piece.len() as u64;
        }
        file.sync_data()
    }

    fn remove(&mut self, segment: u64) -> io::Result<()> {
        fs::remove_file(self.path_of(segment))?;
        self.sync_folder()
    }
}
