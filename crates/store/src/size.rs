//! How much a span holds, and where it would be cut in two.

use serde::{Deserialize, Serialize};
use weft_kv::{Key, Span, StorageId};

use crate::merge::slice;
use crate::{StoreResult, View};

/// Estimates, which count current rows and no history.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Size {
    pub storages: Vec<(StorageId, u64)>,
    /// About half of the bytes in the row file lie below it.
    pub middle: Option<Key>,
}

impl Size {
    pub fn bytes(&self) -> u64 {
        self.storages.iter().map(|(_, bytes)| bytes).sum()
    }
}

impl View {
    /// Counting the write buffers holds up writers, while the row file is measured mostly from its index.
    pub fn size(&self, span: &Span, with_buffers: bool) -> StoreResult<Size> {
        let (mut size, mut pages) = (Size::default(), Vec::new());
        for storage in self.storages() {
            let mut total = self.buffers().filter(|_| with_buffers).map(|buffer| buffer.row_bytes(storage, span)).sum();
            let runs = self.settled.layouts.get(&storage).into_iter().flat_map(|layout| layout.current());
            for stored in runs.flat_map(|run| run.overlapping(span)) {
                let bytes = if stored.summary.is_inside(span) {
                    stored.summary.bytes
                } else {
                    let part = slice(self.settled.reader.page(stored)?, span);
                    stored.summary.bytes * part.rows.len() as u64 / part.page.len() as u64
                };
                pages.push((&stored.summary.first, bytes));
                total += bytes;
            }
            size.storages.extend((total > 0).then_some((storage, total)));
        }
        pages.sort_unstable();
        let mut remaining = pages.iter().map(|(_, bytes)| bytes).sum::<u64>() / 2;
        let upper_half = pages.iter().skip_while(|(_, bytes)| {
            let is_below = remaining > 0;
            remaining = remaining.saturating_sub(*bytes);
            is_below
        });
        size.middle = upper_half.map(|(first, _)| *first).find(|first| **first > span.start).cloned();
        Ok(size)
    }
}
