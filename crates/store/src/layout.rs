//! Which pages make up each storage. The whole index is kept in memory, and replaced rather than changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_kv::{Key, Page, Span, StorageId, Timestamp, compare_keys, key_head};

use crate::cache::CacheSlot;

pub(crate) type Layouts = BTreeMap<StorageId, Arc<Layout>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PageSummary {
    pub first: Key,
    pub last: Key,
    pub newest: Timestamp,
    pub bytes: u64,
    /// As it lies in the file.
    pub packed_bytes: u64,
    pub has_deletions: bool,
}

impl PageSummary {
    pub fn of(page: &Page, packed_bytes: usize) -> PageSummary {
        let rows = 0..page.len();
        PageSummary {
            first: page.key(0),
            last: page.key(page.len() - 1),
            newest: rows.clone().map(|row| page.timestamp(row)).max().unwrap_or(0),
            bytes: page.as_bytes().len() as u64,
            packed_bytes: packed_bytes as u64,
            has_deletions: !page.is_uniform() && rows.into_iter().any(|row| page.cell_count(row).is_none()),
        }
    }

    pub fn is_inside(&self, span: &Span) -> bool {
        span.start <= self.first && self.last < span.end
    }
}

pub(crate) struct StoredPage {
    pub id: u64,
    pub summary: PageSummary,
    pub slot: CacheSlot,
}

/// The run that a page belongs to. Runs of one kind sort from old to new.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Place {
    Blocks,
    Delta { run: u64 },
    History { until: Timestamp, run: u64 },
}

/// Pages in key order. No key is in two of them.
#[derive(Clone)]
pub(crate) struct Run {
    pub place: Place,
    pub pages: Arc<[Arc<StoredPage>]>,
    /// How many bytes all its keys start with.
    shared_bytes: usize,
    /// For each page, the head of the rest of its last key. A search of these follows no pointers.
    heads: Arc<[u128]>,
}

impl Run {
    fn new(place: Place, pages: Vec<Arc<StoredPage>>) -> Run {
        let (first, last) = (&pages[0].summary.first, &pages[pages.len() - 1].summary.last);
        let shared_bytes = first.iter().zip(last.iter()).take_while(|(first, last)| first == last).count();
        let heads = pages.iter().map(|page| key_head(&page.summary.last[shared_bytes..])).collect();
        Run { place, pages: pages.into(), shared_bytes, heads }
    }

    /// The position of the first page whose last key is not below `key`.
    #[inline]
    fn first_reaching(&self, key: &[u8]) -> usize {
        let shared = &self.pages[0].summary.first[..self.shared_bytes];
        let Some(head) = key.strip_prefix(shared).map(key_head) else {
            return if key < shared { 0 } else { self.pages.len() };
        };
        let start = self.heads.partition_point(|own| *own < head);
        if self.heads.get(start) != Some(&head) {
            return start;
        }
        let tied = &self.pages[start..start + self.heads[start..].partition_point(|own| *own == head)];
        start + tied.partition_point(|page| compare_keys(&page.summary.last, key).is_lt())
    }

    #[inline]
    pub fn page_for(&self, key: &[u8]) -> Option<&Arc<StoredPage>> {
        self.pages.get(self.first_reaching(key)).filter(|page| compare_keys(&page.summary.first, key).is_le())
    }

    pub fn overlapping(&self, span: &Span) -> &[Arc<StoredPage>] {
        let (start, last) = (self.first_reaching(&span.start), self.first_reaching(&span.end));
        let end = last + usize::from(self.pages.get(last).is_some_and(|page| page.summary.first < span.end));
        &self.pages[start..end.max(start)]
    }

    pub fn bytes(&self) -> u64 {
        self.pages.iter().map(|page| page.summary.bytes).sum()
    }
}

/// The runs of one storage, none of them empty.
#[derive(Clone, Default)]
pub(crate) struct Layout {
    /// Sorted by place: the blocks, the delta runs, then history.
    runs: Vec<Run>,
    current_runs: usize,
    /// No version in any run is newer.
    pub newest: Timestamp,
}

impl Layout {
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The blocks and delta runs, oldest first.
    pub fn current(&self) -> &[Run] {
        &self.runs[..self.current_runs]
    }

    pub fn deltas(&self) -> &[Run] {
        let current = self.current();
        &current[current.partition_point(|run| run.place == Place::Blocks)..]
    }

    /// The history runs that may hold a version replaced after `timestamp`.
    pub fn history_after(&self, timestamp: Timestamp) -> &[Run] {
        let history = &self.runs[self.current_runs..];
        let bound = Place::History { until: timestamp, run: u64::MAX };
        &history[history.partition_point(|run| run.place <= bound)..]
    }

    /// The place of a new history run, whose versions were all replaced by `until`.
    pub fn next_history(&self, until: Timestamp, run: u64) -> Place {
        match self.runs.last().map(|last| last.place) {
            Some(Place::History { until: before, .. }) => Place::History { until: until.max(before), run },
            _ => Place::History { until, run },
        }
    }

    /// Adds pages to a run, which holds none of their keys and may be new.
    pub fn add(&mut self, place: Place, mut pages: Vec<Arc<StoredPage>>) {
        if pages.is_empty() {
            return;
        }
        self.newest = pages.iter().map(|page| page.summary.newest).fold(self.newest, Timestamp::max);
        if let Some(run) = self.take(place) {
            pages.extend(run.pages.iter().cloned());
        }
        pages.sort_by(|left, right| left.summary.first.cmp(&right.summary.first));
        let index = self.runs.partition_point(|run| run.place < place);
        self.runs.insert(index, Run::new(place, pages));
        self.current_runs += usize::from(!matches!(place, Place::History { .. }));
    }

    pub fn take(&mut self, place: Place) -> Option<Run> {
        let index = self.runs.binary_search_by_key(&place, |run| run.place).ok()?;
        self.current_runs -= usize::from(index < self.current_runs);
        Some(self.runs.remove(index))
    }
}
