//! The write buffer: every version applied since the last checkpoint, sorted, in memory.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;
use smallvec::SmallVec;
use weft_kv::{Key, Page, PageBuilder, Span, StorageId, Timestamp, WriteBatch};

use crate::merge::PageCutter;
use crate::{ScanSpec, Version};

/// What an entry costs beyond its bytes in the batch.
const ENTRY_OVERHEAD_BYTES: usize = 96;
/// A large batch lets readers in after this many writes.
const WRITES_PER_LOCK: usize = 512;

/// Oldest first.
type Versions = SmallVec<[Version; 1]>;
type Rows = BTreeMap<Key, Versions>;

#[derive(Default)]
pub(crate) struct Buffer {
    storages: RwLock<BTreeMap<StorageId, Rows>>,
    bytes: AtomicUsize,
}

/// A buffer's rows of one storage, as the pages of a delta run and of a history run.
pub(crate) struct Packed {
    pub current: Vec<Page>,
    pub history: Vec<Page>,
    /// When the last of the versions in `history` was replaced.
    pub until: Timestamp,
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    pub fn storages(&self) -> Vec<StorageId> {
        self.storages.read().keys().copied().collect()
    }

    pub fn apply(&self, writes: &WriteBatch, timestamp: Timestamp) {
        let mut remaining = writes.iter().peekable();
        while remaining.peek().is_some() {
            let mut storages = self.storages.write();
            for write in remaining.by_ref().take(WRITES_PER_LOCK) {
                let rows = storages.entry(write.storage).or_default();
                let versions = rows.entry(Key::from_slice(write.key)).or_default();
                debug_assert!(versions.last().is_none_or(|last| last.timestamp < timestamp));
                versions.push(Version { timestamp, row: writes.row(&write) });
            }
        }
        self.bytes.fetch_add(writes.bytes() + writes.len() * ENTRY_OVERHEAD_BYTES, Ordering::Relaxed);
    }

    pub fn get(&self, storage: StorageId, key: &[u8], at: Timestamp) -> Option<Version> {
        visible(self.storages.read().get(&storage)?.get(key)?, at).cloned()
    }

    /// The first `limit` visible versions in `span`, deletions included, as a page; `None` if there is none.
    pub fn page(&self, spec: &ScanSpec, span: &Span, limit: usize) -> Option<Page> {
        let storages = self.storages.read();
        let found = range(storages.get(&spec.storage)?, span)
            .filter_map(|(key, versions)| Some((key, visible(versions, spec.at)?)));
        let mut builder = PageBuilder::new(spec.columns);
        let push = |(key, version): (&Key, &Version)| builder.push(key, version.timestamp, version.row.as_ref());
        if spec.reverse {
            found.rev().take(limit).collect::<Vec<_>>().into_iter().rev().for_each(push);
        } else {
            found.take(limit).for_each(push);
        }
        (!builder.is_empty()).then(|| builder.finish())
    }

    pub fn keys_changed_after(&self, storage: StorageId, span: &Span, since: Timestamp, keys: &mut Vec<Key>) {
        let storages = self.storages.read();
        let Some(rows) = storages.get(&storage) else { return };
        let is_changed = |versions: &Versions| versions.last().is_some_and(|last| last.timestamp > since);
        if span.is_point() {
            keys.extend(rows.get(&span.start[..]).is_some_and(is_changed).then(|| span.start.clone()));
        } else {
            keys.extend(range(rows, span).filter(|(_, versions)| is_changed(versions)).map(|(key, _)| key.clone()));
        }
    }

    /// The bytes of the newest rows in `span`.
    pub fn row_bytes(&self, storage: StorageId, span: &Span) -> u64 {
        let storages = self.storages.read();
        let rows = storages.get(&storage).into_iter().flat_map(|rows| range(rows, span));
        rows.filter_map(|(key, versions)| Some((key.len() + versions.last()?.row.as_ref()?.as_bytes().len()) as u64))
            .sum()
    }

    pub fn pack(&self, storage: StorageId, span: &Span, page_bytes: usize) -> Packed {
        let (mut current, mut history) = (PageCutter::new(page_bytes), PageCutter::new(page_bytes));
        let mut packed = Packed { current: Vec::new(), history: Vec::new(), until: 0 };
        let storages = self.storages.read();
        for (key, versions) in storages.get(&storage).into_iter().flat_map(|rows| range(rows, span)) {
            let (newest, older) = versions.split_last().expect("a buffered key has a version");
            current.builder.push(key, newest.timestamp, newest.row.as_ref());
            packed.current.extend(current.cut_if_full());
            if !older.is_empty() {
                older.iter().rev().for_each(|old| history.builder.push(key, old.timestamp, old.row.as_ref()));
                packed.history.extend(history.cut_if_full());
                packed.until = packed.until.max(newest.timestamp);
            }
        }
        packed.current.extend(current.cut());
        packed.history.extend(history.cut());
        packed
    }
}

fn visible(versions: &Versions, at: Timestamp) -> Option<&Version> {
    let newest = versions.last().filter(|newest| newest.timestamp <= at);
    newest.or_else(|| versions[..versions.partition_point(|version| version.timestamp <= at)].last())
}

fn range<'a>(rows: &'a Rows, span: &Span) -> impl DoubleEndedIterator<Item = (&'a Key, &'a Versions)> + use<'a> {
    let end = (&span.end).max(&span.start);
    rows.range::<[u8], _>((Bound::Included(&span.start[..]), Bound::Excluded(&end[..])))
}
