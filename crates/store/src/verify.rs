//! Finds damage before a query does: by reading pages back from the disk, and by digests that replicas compare.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use redb::Database;
use weft_kv::{Columns, Key, Span, StorageId, Timestamp};

use crate::{ScanSpec, StorageBackend, Store, StoreError, StoreResult, View};

thread_local! {
    /// Inside [`catch_damage`], whether the work has panicked.
    static HAS_PANICKED: Cell<Option<bool>> = const { Cell::new(None) };
}

/// redb trusts its file, so damage there can make it panic.
pub fn catch_damage<T>(work: impl FnOnce() -> StoreResult<T>) -> StoreResult<T> {
    let outer = HAS_PANICKED.replace(Some(false));
    let result = catch_unwind(AssertUnwindSafe(work));
    HAS_PANICKED.set(outer);
    result.unwrap_or_else(|_| Err(broken()))
}

fn broken() -> StoreError {
    StoreError::Damaged("the row file's structure is broken".into())
}

/// redb's destructors can panic again as [`catch_damage`] unwinds, which would abort the process without a word. This is
/// called first, and should end the process itself.
pub fn on_fatal_damage(last_words: impl Fn(StoreError) + Send + Sync + 'static) {
    let earlier = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match HAS_PANICKED.get() {
        Some(true) => last_words(broken()),
        Some(false) => {
            HAS_PANICKED.set(Some(true));
            earlier(panic);
        }
        None => earlier(panic),
    }));
}

/// Checks redb's own checksums, which cover the parts of the file that ours do not. It may write to `backend`.
pub fn check_structure(backend: impl StorageBackend) -> StoreResult<()> {
    catch_damage(|| {
        match Database::builder().set_cache_size(8 << 20).create_with_backend(backend)?.check_integrity()? {
            true => Ok(()),
            false => Err(StoreError::Damaged("the row file's structure fails its checksums".into())),
        }
    })
}

impl StoreError {
    /// Whether the files hold something other than what was written.
    pub fn is_damage(&self) -> bool {
        use std::io::ErrorKind::{InvalidData, UnexpectedEof};
        match self {
            StoreError::File(error) => {
                !matches!(&**error, redb::Error::Io(error) if ![InvalidData, UnexpectedEof].contains(&error.kind()))
                    && !matches!(**error, redb::Error::PreviousIo)
            }
            other => matches!(other, StoreError::Damaged(_)),
        }
    }
}

/// What a walk over the stored pages has found so far.
#[derive(Default)]
pub struct Verified {
    pub pages: u64,
    pub bytes: u64,
    pub damaged: Vec<(StorageId, StoreError)>,
    /// Page ids only rise, so a page that a merge writes meanwhile is still ahead.
    next_id: u64,
}

impl Store {
    /// Reads up to `pages` more pages from the disk, whether or not they are cached. False once there are no more.
    pub fn verify(&self, verified: &mut Verified, pages: usize) -> bool {
        let settled = self.view().settled.clone();
        let all = settled.layouts.iter().flat_map(|(storage, layout)| {
            layout.runs().iter().flat_map(|run| run.pages.iter()).map(|page| (*storage, page))
        });
        let mut ahead: Vec<_> = all.filter(|(_, page)| page.id >= verified.next_id).collect();
        let has_more = ahead.len() > pages;
        if has_more {
            ahead.select_nth_unstable_by_key(pages, |(_, page)| page.id);
            ahead.truncate(pages);
        }
        ahead.sort_unstable_by_key(|(_, page)| page.id);
        for (storage, page) in ahead {
            verified.damaged.extend(settled.reader.page_from_disk(page).err().map(|error| (storage, error)));
            (verified.pages, verified.bytes, verified.next_id) =
                (verified.pages + 1, verified.bytes + page.summary.packed_bytes, page.id + 1);
        }
        has_more
    }

    /// About how much of the row file is in use. redb gives each page a power of two of space.
    pub fn stored_bytes(&self) -> u64 {
        let view = self.view();
        let runs = view.settled.layouts.values().flat_map(|layout| layout.runs());
        runs.flat_map(|run| run.pages.iter()).map(|page| (page.summary.packed_bytes + 256).next_power_of_two()).sum()
    }
}

impl View {
    /// A checksum of the rows of each storage that has some and is `wanted`. It does not depend on how they are stored.
    pub fn digests(
        &self,
        span: &Span,
        at: Timestamp,
        wanted: impl Fn(StorageId) -> bool,
    ) -> StoreResult<BTreeMap<StorageId, u32>> {
        let (mut digests, mut key) = (BTreeMap::new(), Key::new());
        for storage in self.storages().into_iter().filter(|storage| wanted(*storage)) {
            let mut spec = ScanSpec {
                storage,
                span: span.clone(),
                at,
                columns: Columns::ALL,
                reverse: false,
                max_rows: usize::MAX,
            };
            while !spec.span.is_empty() {
                let chunk = self.scan(&spec)?;
                for (page, row) in
                    chunk.slices.iter().flat_map(|slice| slice.rows.clone().map(|row| (&slice.page, row)))
                {
                    let digest = digests.entry(storage).or_insert(0);
                    let mut hasher = crc32fast::Hasher::new_with_initial(*digest);
                    page.read_key(row, &mut key);
                    hasher.update(&key);
                    hasher.update(page.row(row, Columns::ALL).unwrap_or_default().as_bytes());
                    *digest = hasher.finalize();
                }
                spec.span = spec.remainder(&spec.span, &chunk.covered);
            }
        }
        Ok(digests)
    }
}
