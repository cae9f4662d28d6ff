//! The log and the row file, with bytes changed as a bad disk would change them.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use parking_lot::Mutex;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use weft_kv::{Columns, Row, Span, StorageId, Write};
use weft_store::log::{Log, LogEntry, SegmentFiles};
use weft_store::{BackendError, Checkpoint, ScanSpec, StorageBackend, Store, StoreOptions, StoreResult, catch_damage};

const SEGMENT_BYTES: u64 = 512;
const STORAGE: StorageId = StorageId(20);
const OPTIONS: StoreOptions = StoreOptions { cache_bytes: 1 << 20, page_bytes: 600 };

#[derive(Clone, Default)]
struct Segments(Arc<Mutex<BTreeMap<u64, Vec<u8>>>>);

impl SegmentFiles for Segments {
    fn list(&self) -> io::Result<Vec<u64>> {
        Ok(self.0.lock().keys().copied().collect())
    }

    fn read(&self, segment: u64) -> io::Result<Vec<u8>> {
        Ok(self.0.lock()[&segment].clone())
    }

    fn start(&mut self, segment: u64, _: u64, recycled: Option<u64>) -> io::Result<()> {
        self.0.lock().insert(segment, Vec::new());
        recycled.map_or(Ok(()), |old| self.remove(old))
    }

    fn write(&mut self, _: u64, pieces: &[&[u8]]) -> io::Result<()> {
        self.0.lock().values_mut().next_back().ok_or(io::ErrorKind::NotFound)?.extend(pieces.concat());
        Ok(())
    }

    fn remove(&mut self, segment: u64) -> io::Result<()> {
        self.0.lock().remove(&segment);
        Ok(())
    }
}

/// Damage is reported, unless it is in the last frame, where it cannot be told from a write that a crash tore.
pub fn log(rng: &mut SmallRng) {
    let files = Segments::default();
    let (mut log, _) = Log::open(Box::new(files.clone()), SEGMENT_BYTES).expect("an empty log opens");
    let entry = |index| LogEntry {
        index,
        term: 1,
        is_membership_change: false,
        data: vec![index as u8; index as usize % 40].into(),
        writes: Bytes::new(),
    };
    let entries: Vec<_> = (1..rng.random_range(3..60)).map(entry).collect();
    for entry in &entries {
        log.append(1, entry.clone());
        log.sync().expect("memory takes any write");
    }
    let segment = *files.list().expect("a list").choose(rng).expect("a segment");
    files.0.lock().entry(segment).and_modify(|bytes| {
        let place = rng.random_range(0..bytes.len());
        bytes[place] ^= rng.random_range(1..=255u8);
    });
    if let Ok((_, mut groups)) = Log::open(Box::new(files), SEGMENT_BYTES) {
        let found = Vec::from(groups.remove(&1).unwrap_or_default().entries);
        assert!(
            entries.starts_with(&found) && found.len() + 1 >= entries.len(),
            "{} of {} entries",
            found.len(),
            entries.len()
        );
    }
}

#[derive(Clone, Debug, Default)]
struct Memory(Arc<Mutex<Vec<u8>>>);

impl Memory {
    fn with(&self, offset: u64, length: usize, act: impl FnOnce(&mut [u8])) -> Result<(), BackendError> {
        let mut bytes = self.0.lock();
        let part = bytes.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..length));
        part.map(act).ok_or(BackendError::Io(io::ErrorKind::UnexpectedEof.into()))
    }
}

impl StorageBackend for Memory {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.with(offset, out.len(), |part| out.copy_from_slice(part))
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        const LENGTH_MAX: u64 = 64 << 20;
        (length <= LENGTH_MAX)
            .then(|| self.0.lock().resize(length as usize, 0))
            .ok_or(BackendError::Io(io::ErrorKind::StorageFull.into()))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.with(offset, data.len(), |part| part.copy_from_slice(data))
    }
}

type Rows = Vec<(Vec<u8>, Option<Row>)>;

struct Image {
    bytes: Vec<u8>,
    /// Most of the file is empty, and nothing is learned there.
    used: Vec<usize>,
    /// As of each checkpoint, which a split's state names.
    rows: Vec<Rows>,
}

fn all_rows(store: &Store) -> StoreResult<Rows> {
    let spec = ScanSpec {
        storage: STORAGE,
        span: Span::all(),
        at: u64::MAX,
        columns: Columns::ALL,
        reverse: false,
        max_rows: usize::MAX,
    };
    let slices = store.view().scan(&spec)?.slices;
    Ok(slices
        .iter()
        .flat_map(|slice| {
            slice.rows.clone().map(|row| (slice.page.key(row).to_vec(), slice.page.row(row, Columns::ALL)))
        })
        .collect())
}

fn image() -> StoreResult<Image> {
    let file = Memory::default();
    let ((store, _), mut rows) = (Store::open(file.clone(), OPTIONS)?, vec![Rows::new()]);
    for checkpoint in 1..=3u8 {
        for number in (0..900u16).step_by(usize::from(checkpoint).pow(3)) {
            let (key, row) = (number.to_be_bytes(), Row::from_cells([Some(&[checkpoint; 9][..]), None]));
            let write = Write {
                storage: STORAGE,
                key: &key,
                changed: Columns::ALL,
                row: (number % 7 != u16::from(checkpoint)).then(|| row.as_bytes()),
            };
            store.apply(&[write].into_iter().collect(), checkpoint.into());
        }
        store.freeze();
        store.checkpoint(Checkpoint { splits: vec![(1, vec![checkpoint].into())], ..Checkpoint::default() })?;
        store.merge()?;
        rows.push(all_rows(&store)?);
    }
    let bytes = file.0.lock().clone();
    let used = (0..bytes.len())
        .filter(|place| bytes[place / 8 * 8..][..8].iter().any(|byte| ![0, 0xff].contains(byte)))
        .collect();
    Ok(Image { bytes, used, rows })
}

/// There is an error, or else the rows are those of the checkpoint that the log would be replayed from.
pub fn rows(rng: &mut SmallRng) {
    static IMAGE: LazyLock<Image> = LazyLock::new(|| image().expect("memory takes any write"));
    let mut bytes = IMAGE.bytes.clone();
    for _ in 0..rng.random_range(1..4) {
        bytes[*IMAGE.used.choose(rng).expect("the file is not empty")] ^= rng.random_range(1..=255u8);
    }
    let read = catch_damage(|| {
        let (store, splits) = Store::open(Memory(Arc::new(bytes.into())), OPTIONS)?;
        Ok((all_rows(&store)?, splits.get(&1).map_or(0, |state| state[0])))
    });
    if let Ok((rows, checkpoint)) = read {
        assert!(
            rows == IMAGE.rows[usize::from(checkpoint)],
            "{} rows are not those of checkpoint {checkpoint}",
            rows.len()
        );
    }
}
