//! Walks several pages together in key order. Scans and background merges both build on it.

use smallvec::SmallVec;
use weft_kv::{Columns, Key, Page, PageBuilder, PageSlice, Span, Timestamp, compare_keys};

use crate::StoreResult;

/// One stored version of a key.
#[derive(Clone, Copy)]
pub(crate) struct Found<'a> {
    pub page: &'a Page,
    pub row: usize,
    pub timestamp: Timestamp,
}

impl Found<'_> {
    pub fn is_deletion(&self) -> bool {
        self.page.cell_count(self.row).is_none()
    }

    pub fn copy_to(&self, key: &[u8], builder: &mut PageBuilder) {
        builder.push_from(key, self.page, self.row);
    }
}

/// Calls `visit` for each key in ascending order, with its versions from newest to oldest.
pub(crate) fn merge(
    slices: &[PageSlice],
    mut visit: impl FnMut(&[u8], &[Found<'_>]) -> StoreResult<()>,
) -> StoreResult<()> {
    let mut cursors: SmallVec<[(Key, usize, &PageSlice); 4]> = (slices.iter().filter(|slice| !slice.rows.is_empty()))
        .map(|slice| (slice.page.key(slice.rows.start), slice.rows.start, slice))
        .collect();
    let (mut key, mut versions) = (Key::new(), SmallVec::<[Found<'_>; 4]>::new());
    while let Some(least) = cursors.iter().map(|(key, ..)| key).min_by(|left, right| compare_keys(left, right)) {
        key.clear();
        key.extend_from_slice(least);
        versions.clear();
        cursors.retain(|(next_key, row, slice)| {
            while compare_keys(next_key, &key).is_eq() {
                versions.push(Found { page: &slice.page, row: *row, timestamp: slice.page.timestamp(*row) });
                *row += 1;
                if *row == slice.rows.end {
                    return false;
                }
                slice.page.read_key(*row, next_key);
            }
            true
        });
        versions.sort_unstable_by_key(|found| std::cmp::Reverse(found.timestamp));
        visit(&key, &versions)?;
    }
    Ok(())
}

/// The rows of `page` inside `span`.
pub(crate) fn slice(page: Page, span: &Span) -> PageSlice {
    let start = page.lower_bound(&span.start);
    PageSlice { rows: start..page.lower_bound(&span.end).max(start), page }
}

/// Divides a stream of rows into pages. Cut only between keys.
pub(crate) struct PageCutter {
    pub builder: PageBuilder,
    page_bytes: usize,
}

impl PageCutter {
    pub fn new(page_bytes: usize) -> PageCutter {
        PageCutter { builder: PageBuilder::new(Columns::ALL), page_bytes }
    }

    pub fn cut_if_full(&mut self) -> Option<Page> {
        (self.builder.bytes() >= self.page_bytes).then(|| self.builder.finish())
    }

    pub fn cut(&mut self) -> Option<Page> {
        (!self.builder.is_empty()).then(|| self.builder.finish())
    }
}
