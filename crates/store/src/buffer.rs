//! The write buffer: every version applied since the last checkpoint, sorted, in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::{RwLock, RwLockWriteGuard};
use weft_kv::{Entry, Key, Page, PageBuilder, Span, StorageId, Timestamp, VersionMap, WriteBatch};

use crate::merge::PageCutter;
use crate::{ScanSpec, Version};

/// What an entry costs beyond its bytes in the batch.
const ENTRY_OVERHEAD_BYTES: usize = 96;
/// A large batch lets readers in after this many writes.
const WRITES_PER_LOCK: usize = 512;

const STRIPES: usize = 32;

#[derive(Default)]
pub(crate) struct Buffer {
    storages: RwLock<BTreeMap<StorageId, VersionMap>>,
    /// The system's own writes in the order of time. Every schema change asks which few of all its rows are new.
    journal: RwLock<BTreeSet<(StorageId, Timestamp, Key)>>,
    bytes: AtomicUsize,
    /// For the storages of each remainder, no version is newer. It spares most validations a search.
    newest: [AtomicU64; STRIPES],
}

/// A buffer's rows of one storage, as the pages of a delta run and of a history run.
#[derive(Default)]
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

    /// Shadows have their own stripe, since their timestamps are above all others.
    #[inline]
    fn newest(&self, storage: StorageId) -> &AtomicU64 {
        &self.newest[if storage.is_shadow() { 0 } else { 1 + storage.0 as usize % (STRIPES - 1) }]
    }

    #[inline]
    pub fn may_be_newer(&self, storage: StorageId, since: Timestamp) -> bool {
        self.newest(storage).load(Ordering::Acquire) > since
    }

    pub fn apply(&self, batch: &WriteBatch, timestamp: Timestamp) {
        let mut bytes = batch.as_bytes().len();
        let mut storages = self.storages.write();
        for (storage, writes) in batch.storages() {
            self.newest(storage).fetch_max(timestamp, Ordering::Release);
            if storage < StorageId::FIRST_TABLE {
                let keys = writes.clone().map(|index| (storage, timestamp, Key::from_slice(batch.get(index).key)));
                self.journal.write().extend(keys);
                bytes += writes.len() * ENTRY_OVERHEAD_BYTES;
            }
            if storages.entry(storage).or_default().try_insert_run(timestamp, batch, writes.clone()) {
                continue;
            }
            bytes += writes.len() * ENTRY_OVERHEAD_BYTES;
            for start in writes.clone().step_by(WRITES_PER_LOCK) {
                let rows = storages.entry(storage).or_default();
                for write in (start..writes.end).take(WRITES_PER_LOCK).map(|index| batch.get(index)) {
                    // A stray copy of a flush can land on a dropped shadow, which the next checkpoint clears.
                    debug_assert!(
                        storage.is_shadow()
                            || rows.get(write.key, Timestamp::MAX).is_none_or(|(last, _)| last < timestamp)
                    );
                    rows.insert(Key::from_slice(write.key), timestamp, batch.row(&write));
                }
                RwLockWriteGuard::bump(&mut storages);
            }
        }
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn get(&self, storage: StorageId, key: &[u8], at: Timestamp) -> Option<Version> {
        let storages = self.may_be_newer(storage, 0).then(|| self.storages.read())?;
        storages.get(&storage)?.get(key, at).map(|(timestamp, row)| Version { timestamp, row })
    }

    /// The first `limit` visible versions in `span`, deletions included, as a page; `None` if there is none.
    pub fn page(&self, spec: &ScanSpec, span: &Span, limit: usize) -> Option<Page> {
        let storages = self.may_be_newer(spec.storage, 0).then(|| self.storages.read())?;
        let (rows, mut builder) = (storages.get(&spec.storage)?, None);
        let visible = |entry| Entry::at(&entry, spec.at).map(|(timestamp, row)| (entry.key, timestamp, row));
        let push = |(key, timestamp, row)| {
            builder.get_or_insert_with(|| PageBuilder::new(spec.columns)).push(key, timestamp, row)
        };
        if spec.reverse {
            rows.descending(span).filter_map(visible).take(limit).collect::<Vec<_>>().into_iter().rev().for_each(push);
        } else {
            rows.ascending(span).filter_map(visible).take(limit).for_each(push);
        }
        builder.map(|mut builder| builder.finish())
    }

    pub fn keys_changed_after(&self, storage: StorageId, span: &Span, since: Timestamp, keys: &mut Vec<Key>) {
        if span.is_point() {
            let newest = self.get(storage, &span.start, Timestamp::MAX);
            return keys.extend(newest.filter(|newest| newest.timestamp > since).map(|_| span.start.clone()));
        } else if storage < StorageId::FIRST_TABLE {
            let journal = self.journal.read();
            let later =
                journal.range((storage, since.saturating_add(1), Key::new())..).take_while(|own| own.0 == storage);
            return keys.extend(later.map(|own| &own.2).filter(|key| span.contains(key)).cloned());
        }
        self.visit(storage, span, |entry| {
            let newest = entry.versions().next();
            keys.extend(newest.filter(|(timestamp, _)| *timestamp > since).map(|_| Key::from_slice(entry.key)));
        });
    }

    /// The bytes of the newest rows in `span`. Writers are let in along the way.
    pub fn row_bytes(&self, storage: StorageId, span: &Span) -> u64 {
        let (mut bytes, mut rest) = (0, span.clone());
        while let Some(rows) = self.storages.read().get(&storage) {
            let mut entries = rows.ascending(&rest);
            for entry in entries.by_ref().take(WRITES_PER_LOCK) {
                bytes += entry.versions().next().and_then(|(_, row)| row).map_or(0, |row| entry.key.len() + row.len());
            }
            let Some(next) = entries.next() else { break };
            rest.start = Key::from_slice(next.key);
        }
        bytes as u64
    }

    pub fn pack(&self, storage: StorageId, span: &Span, page_bytes: usize) -> Packed {
        let mut packed = Packed::default();
        let (mut current, mut history) = (PageCutter::new(page_bytes), PageCutter::new(page_bytes));
        self.visit(storage, span, |entry| {
            let mut versions = entry.versions();
            let (newest, row) = versions.next().expect("a buffered key has a version");
            current.builder.push(entry.key, newest, row);
            packed.current.extend(current.cut_if_full());
            if versions.map(|(timestamp, row)| history.builder.push(entry.key, timestamp, row)).count() > 0 {
                packed.history.extend(history.cut_if_full());
                packed.until = packed.until.max(newest);
            }
        });
        packed.current.extend(current.cut());
        packed.history.extend(history.cut());
        packed
    }

    fn visit(&self, storage: StorageId, span: &Span, visit: impl FnMut(Entry<'_>)) {
        if let Some(rows) = self.storages.read().get(&storage) {
            rows.ascending(span).for_each(visit);
        }
    }
}
