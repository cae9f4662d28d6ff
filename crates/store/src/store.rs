use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::{ArcSwap, Guard};
use bytes::Bytes;
use weft_kv::{SplitId, Timestamp, WriteBatch};

use crate::file::File;
use crate::view::Settled;
use crate::{StorageBackend, StoreResult, View};

#[derive(Clone, Copy, Debug)]
pub struct StoreOptions {
    pub cache_bytes: usize,
    pub page_bytes: usize,
}

impl Default for StoreOptions {
    fn default() -> StoreOptions {
        // redb gives a value a power of two of space, so a page is cut a little short of one.
        StoreOptions { cache_bytes: 256 << 20, page_bytes: 31_000 }
    }
}

/// One thread applies and freezes, one runs checkpoints and merges, and any may read.
pub struct Store {
    pub(crate) view: ArcSwap<View>,
    pub(crate) file: File,
    pub(crate) page_bytes: usize,
    pub(crate) room_bytes: AtomicU64,
}

impl Store {
    /// Also gives the state of each split as of the last checkpoint.
    pub fn open(backend: impl StorageBackend, options: StoreOptions) -> StoreResult<(Store, BTreeMap<SplitId, Bytes>)> {
        let (file, contents) = File::open(backend, options.cache_bytes)?;
        let settled = Arc::new(Settled { layouts: contents.layouts, horizon: contents.horizon, reader: file.read()? });
        let view = ArcSwap::from_pointee(View { active: Arc::default(), frozen: None, settled });
        Ok((Store { view, file, page_bytes: options.page_bytes, room_bytes: u64::MAX.into() }, contents.splits))
    }

    /// Holds everything applied before this call.
    #[inline]
    pub fn view(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    pub fn apply(&self, writes: &WriteBatch, timestamp: Timestamp) {
        self.view().active.apply(writes, timestamp);
    }

    /// The memory taken by writes that no checkpoint has begun to save.
    pub fn buffered_bytes(&self) -> usize {
        self.view().active.bytes()
    }

    /// A merge that would write more than this is put off.
    pub fn set_room(&self, bytes: u64) {
        self.room_bytes.store(bytes, Ordering::Relaxed);
    }

    /// Sets aside the writes applied so far for the next [`Store::checkpoint`]. The one before must have finished.
    pub fn freeze(&self) {
        assert!(self.view().frozen.is_none(), "a checkpoint is still running");
        self.view.rcu(|view| View {
            active: Arc::default(),
            frozen: Some(view.active.clone()),
            settled: view.settled.clone(),
        });
    }
}
