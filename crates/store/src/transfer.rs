//! Copies a span between stores, history included, page by page. The receiver stages the pages out of sight, and a
//! checkpoint attaches them all at once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_kv::{Columns, Page, Span, StorageId, Timestamp, repack};

use crate::layout::{Place, StoredPage};
use crate::merge::slice;
use crate::view::Settled;
use crate::{Store, StoreResult};

#[derive(Debug, Serialize, Deserialize)]
pub struct ExportedPage {
    storage: StorageId,
    place: Place,
    page: Page,
}

/// A span as it was at one moment.
pub struct Export {
    span: Span,
    settled: Arc<Settled>,
    stored: VecDeque<(StorageId, Place, Arc<StoredPage>)>,
    buffered: Vec<ExportedPage>,
}

/// The pages received so far.
pub struct Staged {
    pub(crate) runs: BTreeMap<(StorageId, Place), Vec<Arc<StoredPage>>>,
    pub(crate) horizon: Timestamp,
}

impl Staged {
    /// `horizon` is the [`Export::horizon`] of the sender.
    pub fn new(horizon: Timestamp) -> Staged {
        Staged { runs: BTreeMap::new(), horizon }
    }
}

impl Export {
    pub fn horizon(&self) -> Timestamp {
        self.settled.horizon
    }

    /// About `bytes` more of the pages, or none at the end.
    pub fn next(&mut self, bytes: usize) -> StoreResult<Vec<ExportedPage>> {
        let (mut pages, mut total) = (Vec::new(), 0);
        while total < bytes {
            let next = if let Some((storage, place, stored)) = self.stored.pop_front() {
                let page = self.settled.reader.page_once(&stored)?;
                let is_whole = stored.summary.is_inside(&self.span);
                let page = if is_whole { Some(page) } else { repack(&[slice(page, &self.span)], Columns::ALL) };
                let Some(page) = page else { continue };
                ExportedPage { storage, place, page }
            } else if let Some(page) = self.buffered.pop() {
                page
            } else {
                break;
            };
            total += next.page.as_bytes().len();
            pages.push(next);
        }
        Ok(pages)
    }
}

impl Store {
    /// Call it on the applying thread, so that it holds exactly what has been applied.
    pub fn export(&self, span: &Span, is_wanted: impl Fn(StorageId) -> bool) -> Export {
        let view = self.view();
        let (mut stored, mut buffered) = (VecDeque::new(), Vec::new());
        for storage in view.storages().into_iter().filter(|storage| is_wanted(*storage)) {
            let layout = view.settled.layouts.get(&storage).cloned().unwrap_or_default();
            for run in layout.runs() {
                stored.extend(run.overlapping(span).iter().map(|page| (storage, run.place, page.clone())));
            }
            let mut until = 0;
            for buffer in view.buffers().rev() {
                let packed = buffer.pack(storage, span, self.page_bytes);
                let run = self.file.next_id();
                until = packed.until.max(until);
                let runs = [(Place::Delta { run }, packed.current), (layout.next_history(until, run), packed.history)];
                for (place, pages) in runs {
                    buffered.extend(pages.into_iter().map(|page| ExportedPage { storage, place, page }));
                }
            }
        }
        Export { span: span.clone(), settled: view.settled.clone(), stored, buffered }
    }

    /// Blocks while a checkpoint or a merge runs. Pages that are never attached go when the store is next opened.
    pub fn stage(&self, staged: &mut Staged, pages: Vec<ExportedPage>) -> StoreResult<()> {
        let writer = self.file.write()?;
        for ExportedPage { storage, place, page } in pages {
            staged.runs.entry((storage, place)).or_default().push(writer.add_page(page, None)?);
        }
        writer.commit_lazily()
    }
}
