//! The node's cache of columns. It only stores: whoever takes a column has to confirm that it still holds.
//!
//! A storage's keys are divided into segments, which do not overlap. Each column of a segment is what a read of that
//! span gave at some timestamp, so columns that hold at one timestamp have the same rows.
//!
//! A full cache takes a column only in place of those that have not been used since it last turned that column away. If
//! it gave up the oldest for any newcomer, a scan larger than the cache would drop each column just before its next use.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use weft_exec::Budget;
use weft_kv::{Key, Span, StorageId, Timestamp};

use super::column::Column;
use super::source::Field;

/// How long a storage that nobody scans is remembered, since it may have been dropped.
const FORGOTTEN: Duration = Duration::from_secs(1800);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Entry {
    pub field: Field,
    pub column: Arc<Column>,
    /// When it is known to have held.
    pub at: Timestamp,
    used: Instant,
}

struct Segment {
    end: Key,
    entries: Vec<Entry>,
    /// When each column was last turned away.
    refused: Vec<(Field, Instant)>,
}

struct Storage {
    /// By their starts.
    segments: BTreeMap<Key, Segment>,
    used: Instant,
}

#[derive(Default)]
struct State {
    storages: HashMap<StorageId, Storage>,
    bytes: usize,
    swept: Option<Instant>,
    /// No entry was last used before this.
    oldest_use: Option<Instant>,
}

pub(crate) struct Cache {
    budget: Arc<Budget>,
    state: Mutex<State>,
}

/// What lies at the front of a span.
pub(crate) enum Front {
    Segment(Span),
    /// Keys that are in no segment.
    Gap(Span),
    /// A part of a segment.
    Part(Span),
}

impl Cache {
    pub fn new(budget: Arc<Budget>) -> Arc<Cache> {
        let cache = Arc::new(Cache { budget, state: Mutex::default() });
        let weak = Arc::downgrade(&cache);
        cache.budget.on_shortage(move |bytes| {
            weak.upgrade().iter().for_each(|cache| cache.shed(&mut cache.state.lock(), bytes, None))
        });
        cache
    }

    pub fn front(&self, storage: StorageId, span: &Span) -> Front {
        let state = self.state.lock();
        let Some(Storage { segments, .. }) = state.storages.get(&storage) else { return Front::Gap(span.clone()) };
        let until = |end: &Key| Span::new(&span.start, end.min(&span.end));
        match segments.range::<Key, _>(..=&span.start).next_back().filter(|(_, segment)| segment.end > span.start) {
            Some((start, segment)) if *start == span.start && segment.end <= span.end => {
                Front::Segment(until(&segment.end))
            }
            Some((_, segment)) => Front::Part(until(&segment.end)),
            None => Front::Gap(until(segments.range::<Key, _>(&span.start..).next().map_or(&span.end, |next| next.0))),
        }
    }

    pub fn get(&self, storage: StorageId, span: &Span, fields: &[Field]) -> Vec<Option<Entry>> {
        let mut state = self.state.lock();
        let entries = state.segment(storage, span).map_or(&[][..], |segment| &segment.entries);
        fields.iter().map(|field| entries.iter().find(|entry| entry.field == *field).cloned()).collect()
    }

    /// Makes the span a segment, unless it overlaps another.
    pub fn divide(&self, storage: StorageId, span: &Span) {
        let (mut state, used) = (self.state.lock(), Instant::now());
        let segments =
            &mut state.storages.entry(storage).or_insert_with(|| Storage { segments: BTreeMap::new(), used }).segments;
        let before = segments.range::<Key, _>((Bound::Unbounded, Bound::Excluded(&span.end))).next_back();
        if before.is_none_or(|(_, segment)| segment.end <= span.start) {
            segments.insert(
                span.start.clone(),
                Segment { end: span.end.clone(), entries: Vec::new(), refused: Vec::new() },
            );
        }
    }

    pub fn remove(&self, storage: StorageId, span: &Span) {
        let mut state = self.state.lock();
        let Some(segment) = state.segment(storage, span) else { return };
        let bytes = segment.entries.iter().map(|entry| entry.column.bytes()).sum();
        state.storages.get_mut(&storage).and_then(|own| own.segments.remove(&span.start));
        self.refund(&mut state, bytes);
    }

    /// Whether it would take this column, of at most so many bytes. It may make room for it.
    pub fn admits(&self, storage: StorageId, span: &Span, field: &Field, bytes: usize) -> bool {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let fits = |state: &State| state.bytes + bytes <= self.budget.limit() / 3 * 2 && self.budget.has_spare(bytes);
        if state.swept.is_none_or(|swept| now - swept > SWEEP_INTERVAL) {
            self.evict(&mut state, |entry| now - entry.used > FORGOTTEN);
            state.storages.retain(|_, own| {
                now - own.used <= FORGOTTEN || own.segments.values().any(|own| !own.entries.is_empty())
            });
            state.swept = Some(now);
        }
        let Some(Segment { refused, .. }) = state.segment(storage, span) else { return false };
        let last_refused = refused.extract_if(.., |(own, _)| own == field).next().map(|(_, when)| when);
        if !fits(&state) && last_refused > state.oldest_use {
            self.shed(&mut state, bytes, last_refused);
        }
        let is_admitted = fits(&state);
        if let Some(segment) = state.segment(storage, span).filter(|_| !is_admitted) {
            segment.refused.push((field.clone(), now));
        }
        is_admitted
    }

    /// Notes that the columns hold at `at`, unless the cache has later ones or no such segment.
    pub fn put<'a>(
        &self,
        storage: StorageId,
        span: &Span,
        at: Timestamp,
        columns: impl Iterator<Item = (&'a Field, &'a Arc<Column>)>,
    ) {
        let (mut added, mut dropped, used) = (0, 0, Instant::now());
        {
            let mut state = self.state.lock();
            let Some(Segment { entries, .. }) = state.segment(storage, span) else { return };
            for (field, column) in columns {
                let entry = Entry { field: field.clone(), column: column.clone(), at, used };
                match entries.iter_mut().find(|old| old.field == *field) {
                    Some(old) if old.at > at => continue,
                    Some(old) => dropped += std::mem::replace(old, entry).column.bytes(),
                    None => entries.push(entry),
                }
                added += column.bytes();
            }
            state.bytes = state.bytes + added - dropped;
            state.storages.entry(storage).and_modify(|own| own.used = used);
            self.budget.exchange(dropped, added);
        }
    }

    fn refund(&self, state: &mut State, bytes: usize) {
        state.bytes -= bytes;
        self.budget.refund(bytes);
    }

    fn evict(&self, state: &mut State, mut is_unwanted: impl FnMut(&Entry) -> bool) {
        let segments = state.storages.values_mut().flat_map(|own| own.segments.values_mut());
        let bytes = segments
            .map(|own| {
                own.entries.extract_if(.., |entry| is_unwanted(entry)).map(|entry| entry.column.bytes()).sum::<usize>()
            })
            .sum();
        self.refund(state, bytes);
    }

    /// Gives up the columns that were used longest ago, and a few more than asked so that it is asked seldom.
    fn shed(&self, state: &mut State, bytes: usize, unused_since: Option<Instant>) {
        let entries = state.storages.values().flat_map(|own| own.segments.values()).flat_map(|own| &own.entries);
        let mut ages: Vec<(Instant, usize)> = entries.map(|entry| (entry.used, entry.column.bytes())).collect();
        ages.sort_unstable();
        let (wanted, mut freed) = (bytes + self.budget.limit() / 32, 0);
        let is_kept = |&(used, bytes): &(Instant, usize)| {
            freed += bytes;
            freed - bytes >= wanted || unused_since.is_some_and(|since| used >= since)
        };
        let oldest_kept = ages.into_iter().find(is_kept).map(|(used, _)| used);
        self.evict(state, |entry| oldest_kept.is_none_or(|kept| entry.used < kept));
        state.oldest_use = oldest_kept;
    }
}

impl State {
    fn segment(&mut self, storage: StorageId, span: &Span) -> Option<&mut Segment> {
        self.storages.get_mut(&storage)?.segments.get_mut(&span.start).filter(|segment| segment.end == span.end)
    }
}
