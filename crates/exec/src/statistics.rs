//! The node's statistics of tables. They are gathered when a statement first needs them, and again as tables change.
//! Nothing is stored: a sample takes a few milliseconds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use weft_catalog::{Table, txn_error};
use weft_kv::StorageId;
use weft_planner::TableStatistics;
use weft_table::Decoder;
use weft_txn::{Gateway, SampleSpec};
use weft_types::SqlResult;

const SAMPLE_RUNS: u64 = 128;
const RUN_ROWS: usize = 16;
/// A count is good for at least this long, and for this many times what it took to get.
const COUNT_LIFE: Duration = Duration::from_secs(1);
const LIFE_PER_COST: u32 = 200;
/// A sample is taken again after this long, or once the count has moved by this share.
const SAMPLE_LIFE: Duration = Duration::from_secs(300);
const DRIFT_MAX: f64 = 0.2;
const BYTES_MAX: usize = 32 << 20;
const ENTRY_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub(crate) struct Count {
    pub rows: f64,
    pub expires: Instant,
}

struct Sample {
    /// The sample has this definition's columns.
    table: Arc<Table>,
    statistics: Arc<TableStatistics>,
    counted: f64,
    expires: Instant,
}

#[derive(Default)]
struct Known {
    counts: HashMap<StorageId, Count>,
    samples: HashMap<StorageId, Sample>,
    /// Of all that was added since it was last cleared.
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Statistics {
    known: Mutex<Known>,
    /// Rises with each ANALYZE.
    pub generation: std::sync::atomic::AtomicU64,
}

fn spec(table: &Table, stride: u64, run_rows: usize) -> SampleSpec {
    SampleSpec { storage: table.primary.storage, span: table.primary.placement.span(), stride, run_rows }
}

impl Statistics {
    pub fn forget(&self) {
        *self.known.lock() = Known::default();
        self.generation.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    }

    /// It starts afresh when it is full: what is in use comes straight back.
    fn add(&self, bytes: usize, insert: impl FnOnce(&mut Known)) {
        let mut known = self.known.lock();
        if known.bytes > BYTES_MAX {
            *known = Known::default();
        }
        known.bytes += bytes;
        insert(&mut known);
    }

    pub async fn count(&self, table: &Table, gateway: &Gateway) -> SqlResult<Count> {
        let (storage, started) = (table.primary.storage, Instant::now());
        if let Some(count) = self.known.lock().counts.get(&storage).filter(|count| started < count.expires) {
            return Ok(*count);
        }
        let rows = gateway.sample(&spec(table, u64::MAX, 0)).await.map_err(txn_error)?.rows as f64;
        let life = (started.elapsed() * LIFE_PER_COST).clamp(COUNT_LIFE, SAMPLE_LIFE / 10);
        let count = Count { rows, expires: started + life };
        self.add(ENTRY_BYTES, |known| _ = known.counts.insert(storage, count));
        Ok(count)
    }

    pub async fn sample(&self, table: &Arc<Table>, counted: f64, gateway: &Gateway) -> SqlResult<Arc<TableStatistics>> {
        let (storage, now) = (table.primary.storage, Instant::now());
        let is_good = |sample: &&Sample| {
            now < sample.expires
                && (counted - sample.counted).abs() <= sample.counted * DRIFT_MAX
                && sample.table.columns == table.columns
        };
        if let Some(sample) = self.known.lock().samples.get(&storage).filter(is_good) {
            return Ok(sample.statistics.clone());
        }
        let stride = (counted as u64 / SAMPLE_RUNS).max(RUN_ROWS as u64);
        let sample = gateway.sample(&spec(table, stride, RUN_ROWS)).await.map_err(txn_error)?;
        let decoder = Decoder::new(table, &table.primary, &Vec::from_iter(0..table.columns.len()));
        // A row is left out if it has a value that this snapshot does not know, such as a new label of an enum.
        let runs = Vec::from_iter(
            sample.runs.iter().map(|run| run.iter().filter_map(|row| decoder.values(row).ok()).collect()),
        );
        let statistics = Arc::new(TableStatistics::new(counted, table.columns.len(), &runs));
        let sample =
            Sample { table: table.clone(), statistics: statistics.clone(), counted, expires: now + SAMPLE_LIFE };
        self.add(statistics.bytes(), |known| drop(known.samples.insert(storage, sample)));
        Ok(statistics)
    }
}
