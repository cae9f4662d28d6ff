//! Keeps checked pages in memory. A page hangs on its own index entry, so a hit costs no lookup; the cache only
//! decides, by the CLOCK rule, which to let go.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use weft_kv::{Page, StorageId};

use crate::layout::StoredPage;

/// Staged rows are read once or twice and then dropped, so they are kept apart, in little room.
const STAGED_BYTES_MAX: usize = 16 << 20;

pub(crate) struct Cache {
    settled: Pool,
    staged: Pool,
}

struct Pool {
    capacity_bytes: usize,
    used_bytes: Arc<AtomicUsize>,
    clock: Mutex<VecDeque<Weak<StoredPage>>>,
}

#[derive(Default)]
pub(crate) struct CacheSlot {
    resident: Mutex<Option<Resident>>,
    was_used: AtomicBool,
    is_staged: bool,
}

struct Resident {
    page: Page,
    used_bytes: Arc<AtomicUsize>,
}

impl Drop for Resident {
    fn drop(&mut self) {
        self.used_bytes.fetch_sub(self.page.as_bytes().len(), Ordering::Relaxed);
    }
}

impl CacheSlot {
    pub fn new(storage: Option<StorageId>) -> CacheSlot {
        CacheSlot { is_staged: storage.is_some_and(StorageId::is_shadow), ..CacheSlot::default() }
    }

    #[inline]
    pub fn get(&self) -> Option<Page> {
        let page = self.resident.lock().as_ref()?.page.clone();
        self.was_used.store(true, Ordering::Relaxed);
        Some(page)
    }

    /// Drops the page, unless it has been read since it was last spared.
    fn is_spared(&self) -> bool {
        let was_used = self.was_used.swap(false, Ordering::Relaxed);
        if !was_used {
            self.resident.lock().take();
        }
        was_used
    }
}

impl Cache {
    pub fn new(capacity_bytes: usize) -> Cache {
        let pool = |capacity_bytes| Pool { capacity_bytes, used_bytes: Arc::default(), clock: Mutex::default() };
        Cache { settled: pool(capacity_bytes), staged: pool(STAGED_BYTES_MAX.min(capacity_bytes / 4)) }
    }

    pub fn insert(&self, stored: &Arc<StoredPage>, page: Page) {
        if stored.slot.is_staged { &self.staged } else { &self.settled }.insert(stored, page);
    }

    /// Lets go of the pages that have not been read since the last call.
    pub fn shed_unused(&self) {
        self.retain(|page| page.upgrade().is_some_and(|page| page.slot.is_spared()));
    }

    /// Forgets the pages that merges have replaced.
    pub fn prune(&self) {
        self.retain(|page| page.strong_count() > 0);
    }

    fn retain(&self, keeps: impl Fn(&Weak<StoredPage>) -> bool) {
        [&self.settled, &self.staged].iter().for_each(|pool| pool.clock.lock().retain(&keeps));
    }
}

impl Pool {
    fn insert(&self, stored: &Arc<StoredPage>, page: Page) {
        self.used_bytes.fetch_add(page.as_bytes().len(), Ordering::Relaxed);
        let previous = stored.slot.resident.lock().replace(Resident { page, used_bytes: self.used_bytes.clone() });
        let mut clock = self.clock.lock();
        if previous.is_none() {
            clock.push_back(Arc::downgrade(stored));
        }
        while self.used_bytes.load(Ordering::Relaxed) > self.capacity_bytes {
            let Some(next) = clock.pop_front() else { break };
            if next.upgrade().is_some_and(|candidate| candidate.slot.is_spared()) {
                clock.push_back(next);
            }
        }
    }
}
