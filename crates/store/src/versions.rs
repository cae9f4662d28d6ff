//! Reads every version that was written in a stretch of time, which is what a backup keeps beside the current rows.

use serde::{Deserialize, Serialize};
use weft_kv::{Columns, PageSlice, Span, StorageId, Timestamp, key_after};

use crate::layout::Place;
use crate::merge::{PageCutter, merge, slice};
use crate::{ScanChunk, ScanSpec, StoreResult, View};

/// One call returns once it has looked at about this much.
const CHUNK_BYTES: usize = 2 << 20;
const PAGE_BYTES: usize = 64 << 10;
/// A window takes at most this many keys from a write buffer, whose lock it holds meanwhile.
const BUFFERED_KEYS_MAX: usize = 1_024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VersionSpec {
    pub storage: StorageId,
    pub span: Span,
    pub since: Timestamp,
    pub at: Timestamp,
    /// Unset, the versions lead from the rows at `since` to any later time. Set, they lead back from the rows at `at`:
    /// those rows are left out, and the ones at `since` that were replaced are included.
    pub leads_back: bool,
}

impl View {
    /// The pages hold deletions too, and the versions of a key from new to old.
    pub fn versions(&self, spec: &VersionSpec) -> StoreResult<ScanChunk> {
        self.check_retained(spec.since)?;
        let (mut rest, mut cutter) = (spec.span.clone(), PageCutter::new(PAGE_BYTES));
        let (mut slices, mut bytes) = (Vec::<PageSlice>::new(), 0);
        while !rest.is_empty() && bytes < CHUNK_BYTES {
            let mut window = rest.clone();
            let layers = self.version_layers(spec, &mut window)?;
            bytes +=
                layers.iter().map(|rows| rows.page.as_bytes().len() * rows.rows.len() / rows.page.len()).sum::<usize>();
            merge(&layers, |key, versions| {
                let versions = &versions[versions.partition_point(|found| found.timestamp > spec.at)..];
                let recent = versions.partition_point(|found| found.timestamp > spec.since);
                let kept = match spec.leads_back && recent > 0 {
                    true => usize::from(!versions[0].is_deletion())..versions.len().min(recent + 1),
                    false => 0..recent,
                };
                versions[kept].iter().for_each(|found| found.copy_to(key, &mut cutter.builder));
                slices.extend(cutter.cut_if_full().map(PageSlice::from));
                Ok(())
            })?;
            rest.start = window.end;
        }
        slices.extend(cutter.cut().map(PageSlice::from));
        Ok(ScanChunk { slices, covered: Span::new(&spec.span.start, &rest.start), examined: 0 })
    }

    /// Narrows `window` to one page of each run, and gives the layers there, or none if they hold nothing wanted.
    fn version_layers(&self, spec: &VersionSpec, window: &mut Span) -> StoreResult<Vec<PageSlice>> {
        let layout = self.settled.layouts.get(&spec.storage);
        let mut stored = Vec::new();
        for run in layout.into_iter().flat_map(|layout| layout.current().iter().chain(layout.history_after(spec.since)))
        {
            let pages = run.overlapping(window);
            if let [first, _, ..] = pages {
                window.end = key_after(&first.summary.last);
            }
            stored.extend(pages.first().map(|page| (run.place, page)));
        }
        let (storage, span, at) = (spec.storage, window.clone(), spec.at);
        let keys =
            ScanSpec { storage, span, at, columns: Columns::EXISTENCE, reverse: false, max_rows: BUFFERED_KEYS_MAX };
        for buffer in self.buffers() {
            buffer
                .page(&keys, window, keys.max_rows)
                .into_iter()
                .for_each(|page| keys.narrow(window, &page.into(), keys.max_rows));
        }
        stored.retain(|(_, page)| {
            page.summary.first < window.end && (spec.leads_back || page.summary.newest > spec.since)
        });
        let mut layers = Vec::new();
        for buffer in self.buffers() {
            let packed = buffer.pack(spec.storage, window, PAGE_BYTES);
            layers.extend(packed.current.into_iter().chain(packed.history).map(PageSlice::from));
        }
        let is_unchanged = stored.iter().all(|(_, page)| page.summary.newest <= spec.since);
        let has_only_current_rows =
            matches!(stored[..], [(Place::Blocks | Place::Delta { .. }, page)] if !page.summary.has_deletions);
        if layers.is_empty() && (is_unchanged || spec.leads_back && has_only_current_rows) {
            return Ok(layers);
        }
        for (_, page) in stored {
            layers.push(slice(self.settled.reader.page_once(page)?, window));
        }
        Ok(layers)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};
    use redb::backends::InMemoryBackend;
    use weft_kv::{Key, Row, Write};

    use super::*;
    use crate::{Checkpoint, Store, StoreOptions};

    #[test]
    fn the_versions_lead_to_every_time_between() {
        const STORAGE: StorageId = StorageId(20);
        for seed in 0..12 {
            let mut rng = SmallRng::seed_from_u64(seed);
            let options = StoreOptions { page_bytes: 200, ..StoreOptions::default() };
            let (store, _) = Store::open(InMemoryBackend::new(), options).unwrap();
            for timestamp in 1..200u64 {
                let (key, row) = ([rng.random_range(0..50u8)], Row::from_cells([Some(&timestamp.to_le_bytes()[..])]));
                let row = rng.random_bool(0.8).then(|| row.as_bytes());
                store.apply(
                    &[Write { storage: STORAGE, key: &key, changed: Columns::ALL, row }].into_iter().collect(),
                    timestamp,
                );
                if rng.random_bool(0.05) {
                    store.freeze();
                    store.checkpoint(Checkpoint::default()).unwrap();
                    store.merge().unwrap();
                }
            }
            let (view, since, at) = (store.view(), rng.random_range(0..100), rng.random_range(100..220));
            let keys = || (0..50u8).map(|key| Key::from_slice(&[key]));
            for leads_back in [false, true] {
                let start = |key: Key| {
                    view.get(STORAGE, &key, if leads_back { at } else { since }, Columns::ALL)
                        .unwrap()
                        .filter(|found| found.row.is_some())
                        .map(|found| ((key, found.timestamp), found.row))
                };
                let mut known: BTreeMap<_, _> = keys().filter_map(start).collect();
                let chunk =
                    view.versions(&VersionSpec { storage: STORAGE, span: Span::all(), since, at, leads_back }).unwrap();
                for (page, row) in
                    chunk.slices.iter().flat_map(|slice| slice.rows.clone().map(|row| (&slice.page, row)))
                {
                    assert!(
                        known.insert((page.key(row), page.timestamp(row)), page.row(row, Columns::ALL)).is_none(),
                        "seed {seed}"
                    );
                }
                for (key, time) in keys().flat_map(|key| (since..=at).map(move |time| (key.clone(), time))) {
                    let found = known
                        .range((key.clone(), 0)..=(key.clone(), time))
                        .next_back()
                        .and_then(|(_, row)| row.clone());
                    assert_eq!(found, view.row(STORAGE, &key, time, Columns::ALL).unwrap(), "seed {seed}");
                }
            }
        }
    }
}
