//! Everything that changes the redb file: saving the write buffer, clearing ranges, merging and collecting.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use weft_kv::{Columns, Page, PageSlice, Span, SplitId, StorageId, Timestamp, key_after, repack};

use crate::buffer::{Buffer, Packed};
use crate::file::FileWriter;
use crate::layout::{Layout, Layouts, Place, Run, StoredPage};
use crate::merge::{PageCutter, merge, slice};
use crate::view::Settled;
use crate::{Staged, Store, StoreResult, View};

/// A point read looks in every delta run, so there are kept few.
const DELTA_RUNS_MAX: usize = 3;
/// Delta runs are folded into the blocks once those are less than this many times their size.
const FOLD_RATIO: u64 = 4;

/// What to save atomically with the frozen write buffer.
#[derive(Default)]
pub struct Checkpoint {
    /// Done in order, after the buffer is written.
    pub edits: Vec<Edit>,
    pub splits: Vec<(SplitId, Bytes)>,
    /// Versions replaced before this may be dropped.
    pub horizon: Timestamp,
}

pub enum Edit {
    /// Removes every version in `span`, of one storage or of all.
    Clear {
        storage: Option<StorageId>,
        span: Span,
    },
    /// Adds a snapshot's pages, whose span must be clear.
    Attach(Staged),
    Discard(Staged),
}

impl Checkpoint {
    /// In order, the parts of a storage that no edit of it alone clears.
    fn spans_kept(&self, of: StorageId) -> Vec<Span> {
        let cleared = self.edits.iter().filter_map(|edit| match edit {
            Edit::Clear { storage, span } if *storage == Some(of) => Some(span),
            _ => None,
        });
        let around = |kept: Vec<Span>, gone: &Span| {
            let sides = [Span::new(&[], &gone.start), Span::new((&gone.end).max(&gone.start), &Span::all().end)];
            let parts = kept.iter().flat_map(|span| sides.iter().map(|side| span.intersect(side)));
            parts.filter(|part| !part.is_empty()).collect()
        };
        cleared.fold(vec![Span::all()], around)
    }
}

impl Store {
    pub fn checkpoint(&self, checkpoint: Checkpoint) -> StoreResult<()> {
        let frozen = self.view().frozen.clone().expect("a checkpoint follows a freeze");
        // Such a checkpoint is on a timer, which is how a quiet node comes to give its memory back.
        if frozen.bytes() < self.page_bytes && checkpoint.edits.is_empty() {
            self.file.cache.shed_unused();
        }
        let mut change = Change::begin(self)?;
        for storage in frozen.storages() {
            let mut packed = Packed::default();
            for span in checkpoint.spans_kept(storage) {
                let part = frozen.pack(storage, &span, self.page_bytes);
                packed.current.extend(part.current);
                packed.history.extend(part.history);
                packed.until = packed.until.max(part.until);
            }
            change.add_run(storage, Place::Delta { run: self.file.next_id() }, packed.current)?;
            let place = change.layout(storage).next_history(packed.until, self.file.next_id());
            change.add_run(storage, place, packed.history)?;
        }
        for edit in checkpoint.edits {
            match edit {
                Edit::Clear { storage: Some(storage), span } => change.clear(storage, &span)?,
                Edit::Clear { storage: None, span } => {
                    change.storages().into_iter().try_for_each(|storage| change.clear(storage, &span))?;
                }
                Edit::Attach(staged) => change.attach(staged)?,
                Edit::Discard(staged) => {
                    staged.runs.values().flatten().try_for_each(|page| change.writer.remove_page(page.id))?;
                }
            }
        }
        change.collect(checkpoint.horizon)?;
        checkpoint.splits.iter().try_for_each(|(split, state)| change.writer.set_split(*split, state))?;
        change.commit(|_| None)
    }

    /// Merges the delta runs of the storages that have too many or too large ones.
    pub fn merge(&self) -> StoreResult<()> {
        let mut change = Change::begin(self)?;
        let (mut is_changed, mut room) = (false, self.room_bytes.load(Ordering::Relaxed));
        for storage in change.storages() {
            let layout = change.layouts[&storage].clone();
            let bytes = |runs: &[Run]| runs.iter().map(Run::bytes).sum::<u64>();
            let deltas = layout.deltas();
            let mut takes_room = |runs| room.checked_sub(bytes(runs)).map(|left| room = left).is_some();
            if deltas.is_empty() {
                continue;
            } else if bytes(deltas) * (FOLD_RATIO + 1) >= bytes(layout.current()) && takes_room(layout.current()) {
                change.merge_runs(storage, layout.current(), Place::Blocks)?;
            } else if deltas.len() > DELTA_RUNS_MAX && takes_room(deltas) {
                // A run much larger than the newer ones together waits, so that it is rewritten seldom.
                let start = (0..deltas.len() - 2).find(|&run| deltas[run].bytes() <= 2 * bytes(&deltas[run + 1..]));
                let newest = &deltas[start.unwrap_or(deltas.len() - 2)..];
                change.merge_runs(storage, newest, Place::Delta { run: self.file.next_id() })?;
            } else {
                continue;
            }
            is_changed = true;
        }
        if is_changed { change.commit(|view| view.frozen.clone()) } else { Ok(()) }
    }
}

/// A redb transaction, and the layouts that it will leave.
struct Change<'a> {
    store: &'a Store,
    writer: FileWriter<'a>,
    layouts: Layouts,
    horizon: Timestamp,
}

impl<'a> Change<'a> {
    fn begin(store: &'a Store) -> StoreResult<Change<'a>> {
        let settled = store.view().settled.clone();
        Ok(Change { store, writer: store.file.write()?, layouts: settled.layouts.clone(), horizon: settled.horizon })
    }

    fn commit(mut self, frozen: impl Fn(&View) -> Option<Arc<Buffer>>) -> StoreResult<()> {
        self.layouts.retain(|_, layout| !layout.runs().is_empty());
        self.writer.set_horizon(self.horizon)?;
        self.writer.commit()?;
        let settled =
            Arc::new(Settled { layouts: self.layouts, horizon: self.horizon, reader: self.store.file.read()? });
        self.store.view.rcu(|view| View {
            active: view.active.clone(),
            frozen: frozen(view),
            settled: settled.clone(),
        });
        self.store.file.cache.prune();
        Ok(())
    }

    fn storages(&self) -> Vec<StorageId> {
        self.layouts.keys().copied().collect()
    }

    fn layout(&mut self, storage: StorageId) -> &mut Layout {
        Arc::make_mut(self.layouts.entry(storage).or_default())
    }

    fn add_run(&mut self, storage: StorageId, place: Place, pages: Vec<Page>) -> StoreResult<()> {
        let stored = pages.into_iter().map(|page| self.writer.add_page(page, Some((storage, place))));
        let stored = stored.collect::<StoreResult<_>>()?;
        self.layout(storage).add(place, stored);
        Ok(())
    }

    fn adopt(&mut self, storage: StorageId, place: Place, pages: Vec<Arc<StoredPage>>) -> StoreResult<()> {
        pages.iter().try_for_each(|page| self.writer.set_home(page, Some((storage, place))))?;
        self.layout(storage).add(place, pages);
        Ok(())
    }

    fn attach(&mut self, staged: Staged) -> StoreResult<()> {
        self.horizon = self.horizon.max(staged.horizon);
        for ((storage, place), pages) in staged.runs {
            // The sender's run numbers give only their order.
            let place = match place {
                Place::Blocks => Place::Blocks,
                Place::Delta { .. } => Place::Delta { run: self.writer.next_id() },
                Place::History { until, .. } => Place::History { until, run: self.writer.next_id() },
            };
            self.adopt(storage, place, pages)?;
        }
        Ok(())
    }

    fn clear(&mut self, storage: StorageId, span: &Span) -> StoreResult<()> {
        let Some(layout) = self.layouts.get(&storage).cloned() else { return Ok(()) };
        for run in layout.runs().iter().filter(|run| !run.overlapping(span).is_empty()) {
            let mut remnants = Vec::new();
            for stored in run.overlapping(span) {
                if !stored.summary.is_inside(span) {
                    let PageSlice { page, rows } = slice(self.writer.page(stored)?, span);
                    let outside =
                        [0..rows.start, rows.end..page.len()].map(|rows| PageSlice { page: page.clone(), rows });
                    remnants.extend(outside.into_iter().filter_map(|rows| repack(&[rows], Columns::ALL)));
                }
                self.writer.remove_page(stored.id)?;
            }
            let kept = run.pages.iter().filter(|page| page.summary.last < span.start || page.summary.first >= span.end);
            self.layout(storage).take(run.place);
            self.layout(storage).add(run.place, kept.cloned().collect());
            self.add_run(storage, run.place, remnants)?;
        }
        Ok(())
    }

    fn collect(&mut self, horizon: Timestamp) -> StoreResult<()> {
        self.horizon = self.horizon.max(horizon);
        for storage in self.storages() {
            let layout = self.layouts[&storage].clone();
            let history = &layout.runs()[layout.current().len()..];
            for run in &history[..history.len() - layout.history_after(self.horizon).len()] {
                run.pages.iter().try_for_each(|page| self.writer.remove_page(page.id))?;
                self.layout(storage).take(run.place);
            }
        }
        Ok(())
    }

    /// Replaces `runs`, the newest of the storage, by one at `place`. Superseded versions become a history run.
    fn merge_runs(&mut self, storage: StorageId, runs: &[Run], place: Place) -> StoreResult<()> {
        let (writer, page_bytes) = (&self.writer, self.store.page_bytes);
        let mut inputs: Vec<_> =
            runs.iter().map(|run| Input { place: run.place, pages: &run.pages, open: None }).collect();
        let (mut current, mut history) = (PageCutter::new(page_bytes), PageCutter::new(page_bytes));
        let (mut current_pages, mut history_pages, mut until) = (Vec::new(), Vec::new(), 0);
        let add = |page: Option<Page>, home, pages: &mut Vec<_>| -> StoreResult<()> {
            pages.extend(page.map(|page| writer.add_page(page, home)).transpose()?);
            Ok(())
        };
        let home = Some((storage, place));
        while let Some(end) = inputs.iter().filter_map(|input| input.pages.first()).map(|page| &page.summary.last).min()
        {
            let end = key_after(end);
            let mut due: Vec<_> = inputs.iter_mut().filter(|input| input.starts_below(&end)).collect();
            // A well-filled page that no other run reaches into stays as it is, unread.
            if let [only @ Input { open: None, .. }] = &mut due[..] {
                let summary = &only.pages[0].summary;
                if summary.bytes * 4 >= page_bytes as u64 && !(summary.has_deletions && place == Place::Blocks) {
                    add(current.cut(), home, &mut current_pages)?;
                    let page = only.pages.split_off_first().expect("a page is due");
                    if only.place != place {
                        writer.set_home(page, home)?;
                    }
                    current_pages.push(page.clone());
                    continue;
                }
            }
            let slices =
                due.into_iter().map(|input| input.take_below(&end, writer)).collect::<StoreResult<Vec<_>>>()?;
            merge(&slices, |key, versions| {
                // Below the blocks there is nothing left for a deletion to hide.
                let kept = usize::from(place != Place::Blocks || !versions[0].is_deletion());
                versions[..kept].iter().for_each(|found| found.copy_to(key, &mut current.builder));
                if kept < versions.len() {
                    versions[kept..].iter().for_each(|found| found.copy_to(key, &mut history.builder));
                    until = until.max(versions[0].timestamp);
                    add(history.cut_if_full(), None, &mut history_pages)?;
                }
                add(current.cut_if_full(), home, &mut current_pages)
            })?;
        }
        add(current.cut(), home, &mut current_pages)?;
        add(history.cut(), None, &mut history_pages)?;
        let run = writer.next_id();
        let layout = self.layout(storage);
        runs.iter().for_each(|run| drop(layout.take(run.place)));
        layout.add(place, current_pages);
        let history_place = layout.next_history(until, run);
        self.adopt(storage, history_place, history_pages)
    }
}

/// What is left of one run in a merge.
struct Input<'a> {
    place: Place,
    pages: &'a [Arc<StoredPage>],
    /// The rest of the first page, once it has been read.
    open: Option<PageSlice>,
}

impl Input<'_> {
    fn starts_below(&self, end: &[u8]) -> bool {
        match &self.open {
            Some(open) => &open.page.key(open.rows.start)[..] < end,
            None => self.pages.first().is_some_and(|page| &page.summary.first[..] < end),
        }
    }

    /// Takes the first page's rows below `end`, and removes the page from the file once it is used up.
    fn take_below(&mut self, end: &[u8], writer: &FileWriter<'_>) -> StoreResult<PageSlice> {
        let PageSlice { page, rows } = match self.open.take() {
            Some(open) => open,
            None => writer.page(&self.pages[0])?.into(),
        };
        let cut = page.lower_bound(end);
        if cut < rows.end {
            self.open = Some(PageSlice { page: page.clone(), rows: cut..rows.end });
        } else {
            writer.remove_page(self.pages.split_off_first().expect("a page is open").id)?;
        }
        Ok(PageSlice { page, rows: rows.start..cut })
    }
}
