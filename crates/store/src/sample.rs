//! About how many rows a span has, and some of them, for the planner. Only a few pages are read.

use serde::{Deserialize, Serialize};
use weft_kv::{Columns, Key, Row, Span, StorageId, Timestamp};

use crate::{ScanSpec, StoreResult, View};

/// So many pages of each run tell how large its rows are.
const MEASURED_PAGES: usize = 8;
/// A longer cell is given as NULL.
const CELL_BYTES_MAX: usize = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SampleSpec {
    pub storage: StorageId,
    pub span: Span,
    /// Of every `stride` rows, `run_rows` neighbours are taken.
    pub stride: u64,
    pub run_rows: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RowSample {
    /// A row that has changed since the last merge may count twice.
    pub rows: u64,
    pub runs: Vec<Vec<Row>>,
}

impl View {
    pub fn sample(&self, spec: &SampleSpec) -> StoreResult<RowSample> {
        let &SampleSpec { storage, ref span, stride, run_rows } = spec;
        let mut buffered = Vec::new();
        self.buffers().for_each(|buffer| buffer.keys_changed_after(storage, span, 0, &mut buffered));
        let (mut rows, stride) = (buffered.len() as f64, stride.max(1) as f64);
        let mut starts: Vec<Key> = buffered.into_iter().step_by(stride as usize).collect();
        for run in self.settled.layouts.get(&storage).into_iter().flat_map(|layout| layout.current()) {
            let pages = run.overlapping(span);
            let (mut live, mut bytes) = (0, 1);
            for stored in pages.iter().step_by(pages.len().div_ceil(MEASURED_PAGES).max(1)) {
                let page = self.settled.reader.page(stored)?;
                live += (0..page.len()).filter(|&row| page.cell_count(row).is_some()).count();
                bytes += stored.summary.bytes;
            }
            let mut next = rows;
            for stored in pages {
                let own = (stored.summary.bytes as f64 * live as f64 / bytes as f64).round();
                while run_rows > 0 && next < rows + own {
                    let page = self.settled.reader.page(stored)?;
                    starts.push(page.key(((next - rows) / own * page.len() as f64) as usize));
                    next += stride;
                }
                rows += own;
            }
        }
        starts.sort_unstable();
        let (mut runs, mut rest) = (Vec::new(), span.clone());
        for start in starts.into_iter().filter(|_| run_rows > 0) {
            rest.start = rest.start.max(start);
            if rest.is_empty() {
                break;
            }
            let (at, columns) = (Timestamp::MAX, Columns::ALL);
            let chunk =
                self.scan(&ScanSpec { storage, span: rest.clone(), at, columns, reverse: false, max_rows: run_rows })?;
            let found =
                chunk.slices.iter().flat_map(|slice| slice.rows.clone().filter_map(|row| slice.page.row(row, columns)));
            runs.push(
                found
                    .map(|row| {
                        Row::from_cells(row.cells().map(|cell| cell.filter(|cell| cell.len() <= CELL_BYTES_MAX)))
                    })
                    .collect(),
            );
            rest.start = chunk.covered.end;
        }
        Ok(RowSample { rows: rows as u64, runs })
    }
}
