//! What large queries ask beside rows.

use weft_kv::Timestamp;
use weft_store::SampleSpec;

use super::{Served, Visit};
use crate::protocol::{Answer, Read};

/// A row in a node's cache of columns costs about this much less to scan than one in a page.
const CACHED_ROWS_PER_SCANNED: usize = 16;

impl Visit<'_> {
    pub(super) async fn confirm(&self, reads: &[Read], to: Timestamp, rows: usize) -> Served {
        let answer = self.refresh(reads, to).await?;
        if let (Answer::Done, Some(Read { storage, span, .. })) = (&answer, reads.first()) {
            let ends = || (span.start.clone(), span.start.clone());
            self.replica.meter.lock().scan(*storage, rows / CACHED_ROWS_PER_SCANNED, ends);
        }
        Ok(answer)
    }

    pub(super) fn sample(&self, spec: &SampleSpec) -> Served {
        drop(self.enter()?);
        Ok(Answer::Sample(self.host.store.view().sample(spec)?))
    }
}
