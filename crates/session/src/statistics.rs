//! Counts and times statements, for `pg_stat_statements`, the metrics and the log of slow statements.
//!
//! A cached plan holds on to its counters, so a statement that hits the cache takes no lock and looks nothing up.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use weft_system::StatementStatus;
use weft_types::{Oid, TimestampTz};

use crate::query::{Query, Text};
use crate::session::Work;
use crate::{Session, Tag};

/// The upper bounds of a histogram's buckets. One more holds the rest.
pub const BUCKET_MICROS: [u64; 11] =
    [100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 300_000, 1_000_000, 10_000_000, 100_000_000];
const STATEMENTS_MAX: usize = 5_000;
const TEXT_BYTES_MAX: usize = 1_024;

/// Where a plan keeps the counters of its statement, from its first run on.
pub(crate) type TallySlot = OnceLock<Arc<Tally>>;

/// The database, the role, and the text without its constants.
type Key = (Oid, Oid, Arc<str>);

pub(crate) struct Tally {
    key: Key,
    calls: [AtomicU64; BUCKET_MICROS.len() + 1],
    micros: AtomicU64,
    rows: AtomicU64,
    least_micros: AtomicU64,
    most_micros: AtomicU64,
}

/// Of all statements since the node started.
#[derive(Clone, Default)]
pub struct Totals {
    pub calls: [u64; BUCKET_MICROS.len() + 1],
    pub micros: u64,
    pub rows: u64,
}

pub struct Statistics {
    /// Beside what the tallies that were reset or dropped had counted.
    tallies: Mutex<(HashMap<Key, Arc<Tally>>, Totals)>,
    pub errors: AtomicU64,
    slow_micros: u64,
}

impl Tally {
    #[inline]
    fn count(&self, micros: u64, rows: u64) {
        self.calls[BUCKET_MICROS.iter().take_while(|bound| micros > **bound).count()].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
        self.rows.fetch_add(rows, Relaxed);
        if micros < self.least_micros.load(Relaxed) {
            self.least_micros.fetch_min(micros, Relaxed);
        }
        if micros > self.most_micros.load(Relaxed) {
            self.most_micros.fetch_max(micros, Relaxed);
        }
    }

    fn all_calls(&self) -> u64 {
        self.calls.iter().map(|calls| calls.load(Relaxed)).sum()
    }

    fn add_to(&self, totals: &mut Totals, read: impl Fn(&AtomicU64) -> u64) {
        totals.calls.iter_mut().zip(&self.calls).for_each(|(total, own)| *total += read(own));
        (totals.micros, totals.rows) = (totals.micros + read(&self.micros), totals.rows + read(&self.rows));
    }

    fn reset_into(&self, totals: &mut Totals) {
        self.add_to(totals, |counter| counter.swap(0, Relaxed));
        self.least_micros.store(u64::MAX, Relaxed);
        self.most_micros.store(0, Relaxed);
    }
}

impl Statistics {
    /// A statement that takes `slow` or longer is logged.
    pub(crate) fn new(slow: Option<Duration>) -> Statistics {
        let slow_micros = slow.map_or(u64::MAX, |slow| slow.as_micros() as u64);
        Statistics { tallies: Mutex::default(), errors: AtomicU64::new(0), slow_micros }
    }

    fn tally(&self, database: Oid, role: Oid, text: &str) -> Arc<Tally> {
        let key = (database, role, weft_parser::without_constants(text, TEXT_BYTES_MAX).into());
        let (tallies, earlier) = &mut *self.tallies.lock();
        if tallies.len() >= STATEMENTS_MAX && tallies.len() == tallies.capacity() {
            let mut calls: Vec<_> = tallies.values().map(|tally| tally.all_calls()).collect();
            let median = *calls.select_nth_unstable(tallies.len() / 2).1;
            let is_dispensable =
                |_: &Key, tally: &mut Arc<Tally>| Arc::strong_count(tally) == 1 && tally.all_calls() <= median;
            tallies.extract_if(is_dispensable).for_each(|(_, tally)| tally.reset_into(earlier));
        }
        let new = |key: &Key| {
            let (calls, micros, rows, most_micros) = Default::default();
            Arc::new(Tally { key: key.clone(), calls, micros, rows, least_micros: u64::MAX.into(), most_micros })
        };
        tallies.entry(key).or_insert_with_key(new).clone()
    }

    pub fn totals(&self) -> Totals {
        let (tallies, earlier) = &*self.tallies.lock();
        let mut totals = earlier.clone();
        tallies.values().for_each(|tally| tally.add_to(&mut totals, |counter| counter.load(Relaxed)));
        totals
    }

    pub(crate) fn statuses(&self) -> Vec<StatementStatus> {
        let status = |tally: &Arc<Tally>| StatementStatus {
            database: tally.key.0,
            role: tally.key.1,
            text: String::from(&*tally.key.2),
            calls: tally.all_calls(),
            rows: tally.rows.load(Relaxed),
            micros: tally.micros.load(Relaxed),
            least_micros: tally.least_micros.load(Relaxed),
            most_micros: tally.most_micros.load(Relaxed),
        };
        self.tallies.lock().0.values().map(status).filter(|status| status.calls > 0).collect()
    }

    pub(crate) fn reset(&self) {
        let (tallies, earlier) = &mut *self.tallies.lock();
        tallies.values().for_each(|tally| tally.reset_into(earlier));
        tallies.retain(|_, tally| Arc::strong_count(tally) > 1);
    }
}

/// A session's part in this.
#[derive(Default)]
pub(crate) struct Timing {
    /// When its last statement ended, which is when the next one of the same query string began.
    ended: i64,
    /// Transaction commands have no plan, and are counted under their tags.
    controls: Vec<Arc<Tally>>,
}

impl Session {
    /// Counts a statement that has ended without an error.
    #[inline]
    pub(crate) fn count_statement(&mut self, work: &Work, text: &str, tag: Option<&Tag>) {
        let (statistics, timing, now) = (&*self.registration.engine.statistics, &mut self.timing, TimestampTz::now().0);
        let micros =
            (now - std::mem::replace(&mut timing.ended, now).max(self.context.statement_start.0)).max(0) as u64;
        let (database, role) = (self.scope.database, self.scope.role);
        let look_up = |text: &str| statistics.tally(database, role, text);
        let kept = match (work, tag) {
            (Work::Query(Query::Prepared(query, _)), _) => Some(query.origin.tally.get_or_init(|| look_up(text))),
            (Work::Query(Query::Text(Text { cached: Some(planned), .. })), _) => {
                Some(planned.tally.get_or_init(|| look_up(text)))
            }
            (Work::Control(_), Some(Tag { command, .. })) => {
                let known = timing.controls.iter().position(|tally| *tally.key.2 == **command && tally.key.1 == role);
                let position = known.unwrap_or(timing.controls.len());
                timing.controls.extend(known.is_none().then(|| look_up(command)));
                Some(&timing.controls[position])
            }
            (Work::Resume(_), _) => return,
            _ => None,
        };
        let looked_up;
        let tally = match kept.filter(|tally| tally.key.1 == role) {
            Some(tally) => tally,
            None => {
                looked_up = look_up(text);
                &looked_up
            }
        };
        tally.count(micros, tag.and_then(|tag| tag.rows).unwrap_or(0));
        if micros >= statistics.slow_micros {
            let (database, pid) = (&self.shared.database, self.shared.process_id);
            tracing::warn!(
                duration_ms = micros as f64 / 1e3,
                database,
                pid,
                statement = &*tally.key.2,
                "slow statement"
            );
        }
    }
}
