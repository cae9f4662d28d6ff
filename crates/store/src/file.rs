//! The redb file: its tables, and the checksum on every value, since redb verifies none when it reads.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use redb::{
    Database, Durability, ReadOnlyTable, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition,
    WriteTransaction,
};
use serde::{Deserialize, Serialize};
use weft_kv::{Page, SplitId, StorageId, Timestamp};

use crate::cache::{Cache, CacheSlot};
use crate::layout::{Layout, Layouts, PageSummary, Place, StoredPage};
use crate::{StorageBackend, StoreError, StoreResult, catch_damage};

/// Covers this file's tables, and the layout of pages and rows.
const FORMAT_VERSION: u32 = 1;
/// Pages are cached above redb, which needs room only for its tree and the writes in progress.
const REDB_CACHE_BYTES: usize = 8 << 20;

type Table = TableDefinition<'static, &'static [u8], &'static [u8]>;
const META: Table = TableDefinition::new("meta");
const PAGES: Table = TableDefinition::new("pages");
const TAILS: Table = TableDefinition::new("tails");
const INDEX: Table = TableDefinition::new("index");
const SPLITS: Table = TableDefinition::new("splits");
const FORMAT_KEY: &[u8] = b"format";
const HORIZON_KEY: &[u8] = b"horizon";

#[derive(Serialize, Deserialize)]
struct IndexRecord {
    summary: PageSummary,
    /// `None` while the page belongs to a snapshot that is still arriving.
    home: Option<(StorageId, Place)>,
}

pub(crate) struct File {
    database: Database,
    next_id: AtomicU64,
    pub cache: Arc<Cache>,
}

#[derive(Default)]
pub(crate) struct Contents {
    pub layouts: Layouts,
    pub horizon: Timestamp,
    pub splits: BTreeMap<SplitId, Bytes>,
}

impl File {
    pub fn open(backend: impl StorageBackend, cache_bytes: usize) -> StoreResult<(File, Contents)> {
        let database = Database::builder().set_cache_size(REDB_CACHE_BYTES).create_with_backend(backend)?;
        let file = File { database, next_id: AtomicU64::new(1), cache: Arc::new(Cache::new(cache_bytes)) };
        let writer = file.write()?;
        let contents = writer.load()?;
        writer.commit()?;
        Ok((file, contents))
    }

    pub fn read(&self) -> StoreResult<FileReader> {
        let transaction = self.database.begin_read()?;
        Ok(FileReader {
            pages: transaction.open_table(PAGES)?,
            tails: transaction.open_table(TAILS)?,
            cache: self.cache.clone(),
        })
    }

    /// Waits for the writer before it.
    pub fn write(&self) -> StoreResult<FileWriter<'_>> {
        Ok(FileWriter { file: self, transaction: self.database.begin_write()? })
    }

    /// A number for a page or a run, above all in use.
    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }
}

/// The pages as of one commit.
pub(crate) struct FileReader {
    pages: ReadOnlyTable<&'static [u8], &'static [u8]>,
    tails: ReadOnlyTable<&'static [u8], &'static [u8]>,
    cache: Arc<Cache>,
}

impl FileReader {
    #[inline]
    pub fn page(&self, stored: &Arc<StoredPage>) -> StoreResult<Page> {
        if let Some(page) = stored.slot.get() {
            return Ok(page);
        }
        let page = read_page([&self.pages, &self.tails], stored)?;
        self.cache.insert(stored, page.clone());
        Ok(page)
    }

    /// For one pass over much data, which must not push the working set out of the cache.
    pub fn page_once(&self, stored: &StoredPage) -> StoreResult<Page> {
        stored.slot.get().map_or_else(|| self.page_from_disk(stored), Ok)
    }

    pub fn page_from_disk(&self, stored: &StoredPage) -> StoreResult<Page> {
        read_page([&self.pages, &self.tails], stored)
    }
}

pub(crate) struct FileWriter<'a> {
    file: &'a File,
    transaction: WriteTransaction,
}

impl FileWriter<'_> {
    pub fn next_id(&self) -> u64 {
        self.file.next_id()
    }

    /// Also finds the pages that this transaction has added.
    pub fn page(&self, stored: &StoredPage) -> StoreResult<Page> {
        stored.slot.get().map_or_else(
            || read_page([&self.transaction.open_table(PAGES)?, &self.transaction.open_table(TAILS)?], stored),
            Ok,
        )
    }

    pub fn add_page(&self, page: Page, home: Option<(StorageId, Place)>) -> StoreResult<Arc<StoredPage>> {
        let slot = CacheSlot::new(home.map(|(storage, _)| storage));
        let packed = lz4_flex::block::compress(page.as_bytes());
        let stored = StoredPage { id: self.next_id(), summary: PageSummary::of(&page, packed.len()), slot };
        let stored = Arc::new(stored);
        let (head, tail) = packed.split_at(head_bytes(packed.len()));
        self.put(PAGES, &stored.id.to_be_bytes(), head)?;
        if !tail.is_empty() {
            self.put(TAILS, &stored.id.to_be_bytes(), tail)?;
        }
        self.set_home(&stored, home)?;
        if let Some((_, Place::Blocks | Place::Delta { .. })) = home {
            self.file.cache.insert(&stored, page);
        }
        Ok(stored)
    }

    pub fn set_home(&self, stored: &StoredPage, home: Option<(StorageId, Place)>) -> StoreResult<()> {
        let record = postcard::to_stdvec(&IndexRecord { summary: stored.summary.clone(), home })?;
        self.put(INDEX, &stored.id.to_be_bytes(), &record)
    }

    pub fn remove_page(&self, id: u64) -> StoreResult<()> {
        for table in [PAGES, TAILS, INDEX] {
            self.transaction.open_table(table)?.remove(&id.to_be_bytes()[..])?;
        }
        Ok(())
    }

    pub fn set_split(&self, split: SplitId, state: &[u8]) -> StoreResult<()> {
        self.put(SPLITS, &split.to_be_bytes(), state)
    }

    pub fn set_horizon(&self, horizon: Timestamp) -> StoreResult<()> {
        self.put(META, HORIZON_KEY, &postcard::to_stdvec(&horizon)?)
    }

    pub fn commit(mut self) -> StoreResult<()> {
        // Without it, opening after a crash walks the whole file.
        self.transaction.set_quick_repair(true);
        Ok(self.transaction.commit()?)
    }

    /// What this wrote becomes durable with the next [`FileWriter::commit`].
    pub fn commit_lazily(mut self) -> StoreResult<()> {
        self.transaction.set_durability(Durability::None)?;
        Ok(self.transaction.commit()?)
    }

    fn put(&self, table: Table, key: &[u8], value: &[u8]) -> StoreResult<()> {
        let mut table = self.transaction.open_table(table)?;
        let mut reserved = table.insert_reserve(key, value.len() + 4)?;
        let (body, sum) = reserved.as_mut().split_at_mut(value.len());
        body.copy_from_slice(value);
        sum.copy_from_slice(&checksum(key, value));
        Ok(())
    }

    fn entries(&self, table: Table) -> StoreResult<BTreeMap<Vec<u8>, Bytes>> {
        let table = self.transaction.open_table(table)?;
        let entries = table.iter()?.map(|entry| {
            let (key, value) = entry?;
            Ok((key.value().to_vec(), Bytes::copy_from_slice(verified(key.value(), value.value())?)))
        });
        let entries: BTreeMap<_, _> = entries.collect::<StoreResult<_>>()?;
        // No checksum of an entry can tell that another is gone.
        match entries.len() as u64 == table.len()? {
            true => Ok(entries),
            false => Err(StoreError::Damaged("entries of the row file are missing".into())),
        }
    }

    fn load(&self) -> StoreResult<Contents> {
        let meta = self.entries(META)?;
        match meta.get(FORMAT_KEY).map(|version| postcard::from_bytes(version)).transpose()? {
            None => self.put(META, FORMAT_KEY, &postcard::to_stdvec(&FORMAT_VERSION)?)?,
            Some(FORMAT_VERSION) => {}
            Some(found) => return Err(StoreError::UnknownFormat { what: "row file", found, known: FORMAT_VERSION }),
        }
        if self.transaction.open_table(PAGES)?.len()? != self.transaction.open_table(INDEX)?.len()? {
            return Err(StoreError::Damaged("the row file's index does not match its pages".into()));
        }
        let mut contents = Contents::default();
        if let Some(horizon) = meta.get(HORIZON_KEY) {
            contents.horizon = postcard::from_bytes(horizon)?;
        }
        for (key, state) in self.entries(SPLITS)? {
            contents.splits.insert(number(&key)?, state);
        }
        self.transaction.open_table(TAILS)?;
        // A table whose name is damaged has just been made anew, and is empty.
        if self.transaction.list_tables()?.count() != [META, PAGES, TAILS, INDEX, SPLITS].len() {
            return Err(StoreError::Damaged("the row file has a table of an unknown name".into()));
        }
        let mut runs = BTreeMap::<_, Vec<_>>::new();
        for (key, record) in self.entries(INDEX)? {
            let (id, IndexRecord { summary, home }) = (number(&key)?, postcard::from_bytes(&record)?);
            let run = match home {
                Some((_, Place::Delta { run } | Place::History { run, .. })) => run,
                _ => 0,
            };
            self.file.next_id.fetch_max(id.max(run) + 1, Ordering::Relaxed);
            match home {
                Some(home) => {
                    runs.entry(home).or_default().push(Arc::new(StoredPage {
                        id,
                        summary,
                        slot: CacheSlot::new(Some(home.0)),
                    }));
                }
                None => self.remove_page(id)?,
            }
        }
        for ((storage, place), pages) in runs {
            Arc::<Layout>::make_mut(contents.layouts.entry(storage).or_default()).add(place, pages);
        }
        Ok(contents)
    }
}

/// redb gives a large value a power of two of space. So a page is cut in two, where the parts then take less.
fn head_bytes(bytes: usize) -> usize {
    const OVERHEAD_BYTES: usize = 64;
    const LEAF_BYTES: usize = 4096;
    let half = (bytes + OVERHEAD_BYTES).next_power_of_two() / 2;
    let saves = half >= LEAF_BYTES && bytes + 2 * OVERHEAD_BYTES <= half + half / 2;
    if saves { half - OVERHEAD_BYTES } else { bytes }
}

fn read_page(
    [heads, tails]: [&impl ReadableTable<&'static [u8], &'static [u8]>; 2],
    stored: &StoredPage,
) -> StoreResult<Page> {
    let key = stored.id.to_be_bytes();
    let damaged = |fault| StoreError::Damaged(format!("page {} of the row file {fault}", stored.id));
    catch_damage(|| {
        let head = heads.get(&key[..])?.ok_or_else(|| damaged("is missing"))?;
        let mut packed = Cow::from(verified(&key, head.value()).map_err(|_| damaged("fails its checksum"))?);
        if (packed.len() as u64) < stored.summary.packed_bytes {
            let tail = tails.get(&key[..])?.ok_or_else(|| damaged("is cut short"))?;
            packed =
                [&packed, verified(&key, tail.value()).map_err(|_| damaged("fails its checksum"))?].concat().into();
        }
        let bytes = lz4_flex::block::decompress(&packed, stored.summary.bytes as usize);
        Ok(Page::from_encoded(bytes.map_err(|_| damaged("does not unpack"))?.into()))
    })
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().to_le_bytes()
}

fn verified<'a>(key: &[u8], stored: &'a [u8]) -> StoreResult<&'a [u8]> {
    match stored.split_last_chunk() {
        Some((value, sum)) if *sum == checksum(key, value) => Ok(value),
        _ => Err(StoreError::Damaged(format!("entry {key:02x?} of the row file fails its checksum"))),
    }
}

fn number(key: &[u8]) -> StoreResult<u64> {
    let bytes = key.try_into().map_err(|_| StoreError::Damaged(format!("{key:02x?} is not a key of the row file")))?;
    Ok(u64::from_be_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FileBackend;

    #[test]
    fn a_table_that_has_lost_its_name_is_damage() {
        let disk = tempfile::NamedTempFile::new().unwrap();
        let open = || File::open(FileBackend::new(disk.reopen().unwrap()), 0);
        {
            let (file, _) = open().unwrap();
            let writer = file.write().unwrap();
            writer.set_split(1, b"state").unwrap();
            writer.transaction.rename_table(SPLITS, Table::new("splitz")).unwrap();
            writer.commit().unwrap();
        }
        assert!(matches!(open(), Err(StoreError::Damaged(_))));
    }
}
