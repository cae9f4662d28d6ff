//! Counts a split's requests, and keeps a sample of their keys.

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};
use weft_kv::{Key, Span, StorageId};

use crate::Nanos;
use crate::protocol::Intent;
use crate::timing::SECOND;

/// A window keeps between half of this many samples and all of them.
const SAMPLES_MAX: usize = 192;
/// What requests cost beside a point read, which is one unit. A write includes its locks and its replication.
const WRITE_UNITS: u64 = 4;
const SCANNED_ROWS_PER_UNIT: usize = 256;
const KEYS_PER_UNIT: usize = 8;
/// A sample of a commit names no more storages or other splits than this.
const NAMED_MAX: usize = 8;

/// What a split's leader served in the last window of about a second. Rates are per second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    pub reads: f64,
    pub writes: f64,
    pub units: f64,
    /// In order of time. Each stands for an equal share of the units.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub kind: SampleKind,
    /// One key of each storage that the request used.
    pub keys: SmallVec<[(StorageId, Key); 1]>,
    /// The greatest key. A cut above the least and not above this one would divide the request.
    pub last: Key,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SampleKind {
    Read,
    Scan {
        rows: usize,
    },
    /// With the starts of the transaction's other splits.
    Write {
        partners: Vec<Key>,
    },
}

impl Sample {
    pub fn first(&self) -> &Key {
        self.keys.iter().map(|(_, key)| key).min().unwrap_or(&self.last)
    }
}

#[derive(Default)]
pub(crate) struct Meter {
    since: Nanos,
    reads: u64,
    writes: u64,
    units: u64,
    samples: Vec<Sample>,
    /// The mean number of units between samples, as a power of two.
    sparseness: u32,
    next_sample: u64,
    last: Option<Load>,
}

impl Meter {
    pub fn new(now: Nanos) -> Meter {
        Meter { since: now, ..Meter::default() }
    }

    #[inline]
    pub fn get(&mut self, storage: StorageId, keys: &[Key]) {
        self.reads += 1;
        self.count(1 + (keys.len() / KEYS_PER_UNIT) as u64, |luck| {
            let key = keys.get(luck % keys.len().max(1)).cloned().unwrap_or_default();
            Sample { kind: SampleKind::Read, keys: smallvec![(storage, key.clone())], last: key }
        });
    }

    /// `ends` gives the first and last key found.
    pub fn scan(&mut self, storage: StorageId, rows: usize, ends: impl Fn() -> (Key, Key)) {
        self.reads += 1;
        self.count(1 + (rows / SCANNED_ROWS_PER_UNIT) as u64, |_| {
            let (first, last) = ends();
            Sample { kind: SampleKind::Scan { rows }, keys: smallvec![(storage, first)], last }
        });
    }

    pub fn commit(&mut self, intent: &Intent, own: &Span) {
        let writes = &intent.writes;
        if writes.is_empty() {
            return;
        }
        self.writes += 1;
        self.count(WRITE_UNITS + (writes.len() / KEYS_PER_UNIT) as u64, |luck| {
            let picked = writes.storages().take(NAMED_MAX).map(|(_, rows)| writes.get(rows.start + luck % rows.len()));
            let keys = picked.map(|write| (write.storage, Key::from_slice(write.key))).collect();
            let last = writes.storages().map(|(_, rows)| writes.get(rows.end - 1).key).max().unwrap_or_default();
            let others = intent.participants.iter().filter(|span| !span.overlaps(own));
            let partners = others.take(NAMED_MAX).map(|span| span.start.clone()).collect();
            Sample { kind: SampleKind::Write { partners }, keys, last: Key::from_slice(last) }
        });
    }

    #[inline]
    fn count(&mut self, units: u64, sample: impl Fn(usize) -> Sample) {
        self.units += units;
        while self.units > self.next_sample {
            // Uneven steps, so that a workload's own rhythm cannot hide a part of it.
            let luck = (self.next_sample ^ self.since).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            self.next_sample += 1 + luck % ((2 << self.sparseness) - 1);
            self.keep(sample(luck as usize >> 8));
        }
    }

    fn keep(&mut self, sample: Sample) {
        self.samples.push(sample);
        if self.samples.len() == SAMPLES_MAX {
            self.samples = std::mem::take(&mut self.samples).into_iter().step_by(2).collect();
            self.sparseness += 1;
        }
    }

    pub fn last(&self) -> Option<&Load> {
        self.last.as_ref()
    }

    /// `None` until a whole window has passed.
    pub fn load(&mut self, now: Nanos) -> Option<Load> {
        let elapsed = now.saturating_sub(self.since);
        if elapsed >= SECOND {
            let rate = |count: u64| count as f64 * SECOND as f64 / elapsed as f64;
            let samples = std::mem::take(&mut self.samples);
            let last = Load { reads: rate(self.reads), writes: rate(self.writes), units: rate(self.units), samples };
            let sparseness = (self.units / SAMPLES_MAX as u64).checked_ilog2().unwrap_or(0);
            *self = Meter { sparseness, last: Some(last), ..Meter::new(now) };
        }
        self.last.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_follow_the_load_whatever_its_rhythm() {
        let mut meter = Meter::new(7);
        for request in 0..40_000u32 {
            meter.get(StorageId(20), &[Key::from_slice(&[(request % 4) as u8])]);
        }
        assert!(meter.load(SECOND / 2).is_none());
        let load = meter.load(2 * SECOND + 7).unwrap();
        assert_eq!(load.reads, 20_000.0);
        let share = load.samples.iter().filter(|sample| sample.last[0] == 0).count() as f64 / load.samples.len() as f64;
        assert!((0.15..0.35).contains(&share) && load.samples.len() >= SAMPLES_MAX / 2, "{share}");
    }
}
