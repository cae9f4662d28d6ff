//! Sorted rows in memory, with every version of each. A transaction's writes and a node's write buffer are both one.
//!
//! Rows are kept one by one in a tree, which takes about as much room again as they do. So a long stretch that arrives
//! in order, as in a bulk load, stays packed in its batch.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use itertools::{EitherOrBoth, Itertools};
use smallvec::SmallVec;

use crate::{Columns, Key, Row, Span, StorageId, Write, WriteBatch};

/// Fewer rows than this are not worth keeping packed.
const RUN_ROWS_MIN: usize = 2_048;

/// A timestamp or a sequence number. Those of one key must not fall.
type Number = u64;

/// Oldest first; `None` is a deletion.
type Versions = SmallVec<[(Number, Option<Row>); 1]>;

#[derive(Default)]
pub struct VersionMap {
    /// Newer than the packed version of the same key.
    tree: BTreeMap<Key, Versions>,
    /// In key order, and apart.
    runs: Vec<Run>,
}

struct Run {
    number: Number,
    batch: WriteBatch,
    writes: Range<usize>,
}

/// All the versions of one key. Rows are encoded, and `None` is a deletion.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    packed: Option<(Number, Option<&'a [u8]>)>,
    newer: &'a [(Number, Option<Row>)],
}

impl<'a> Entry<'a> {
    /// Newest first.
    #[inline]
    pub fn versions(self) -> impl Iterator<Item = (Number, Option<&'a [u8]>)> {
        self.newer.iter().rev().map(|(number, row)| (*number, row.as_ref().map(Row::as_bytes))).chain(self.packed)
    }

    /// The newest version not above `number`.
    #[inline]
    pub fn at(self, number: Number) -> Option<(Number, Option<&'a [u8]>)> {
        Entry { newer: up_to(self.newer, number), ..self }.versions().next().filter(|(found, _)| *found <= number)
    }
}

#[inline]
fn up_to(versions: &[(Number, Option<Row>)], number: Number) -> &[(Number, Option<Row>)] {
    match versions.last() {
        Some((newest, _)) if *newest > number => &versions[..versions.partition_point(|(own, _)| *own <= number)],
        _ => versions,
    }
}

impl Run {
    fn last_key(&self) -> &[u8] {
        self.batch.get(self.writes.end - 1).key
    }

    fn position(&self, key: &[u8]) -> usize {
        let storage = self.batch.get(self.writes.start).storage;
        self.batch.position(storage, key).clamp(self.writes.start, self.writes.end)
    }
}

impl VersionMap {
    /// Replaces a version of the same number.
    #[inline]
    pub fn insert(&mut self, key: Key, number: Number, row: Option<Row>) {
        let versions = self.tree.entry(key).or_default();
        match versions.last_mut() {
            Some(last) if last.0 == number => last.1 = row,
            _ => versions.push((number, row)),
        }
    }

    /// Keeps a stretch of one storage's writes packed, if it is long and no key here lies within it.
    pub fn try_insert_run(&mut self, number: Number, batch: &WriteBatch, writes: Range<usize>) -> bool {
        if writes.len() < RUN_ROWS_MIN {
            return false;
        }
        let (first, last) = (batch.get(writes.start).key, batch.get(writes.end - 1).key);
        let place = self.runs.partition_point(|run| run.last_key() < first);
        let is_apart = self.runs.get(place).is_none_or(|next| last < next.batch.get(next.writes.start).key)
            && self.tree.range::<[u8], _>((Bound::Included(first), Bound::Included(last))).next().is_none();
        if is_apart {
            self.runs.insert(place, Run { number, batch: batch.clone(), writes });
        }
        is_apart
    }

    /// Packs the tree if it has just reached a run's worth of rows, all of one number and above every run.
    #[inline]
    pub fn pack_if_appended(&mut self) {
        if self.tree.len() == RUN_ROWS_MIN {
            self.pack();
        }
    }

    fn pack(&mut self) {
        let Some((first, versions)) = self.tree.first_key_value() else { return };
        let (number, is_above) = (versions[0].0, self.runs.last().is_none_or(|run| run.last_key() < &first[..]));
        if is_above && self.tree.values().all(|versions| matches!(versions[..], [(own, _)] if own == number)) {
            let writes = self.tree.iter().map(|(key, versions)| Write {
                storage: StorageId(0),
                key,
                changed: Columns::ALL,
                row: versions[0].1.as_ref().map(Row::as_bytes),
            });
            self.runs.push(Run { number, batch: writes.collect(), writes: 0..self.tree.len() });
            self.tree.clear();
        }
    }

    /// The newest version not above `number`.
    #[inline]
    pub fn get(&self, key: &[u8], number: Number) -> Option<(Number, Option<Row>)> {
        if let Some(version) = self.tree.get(key).and_then(|versions| up_to(versions, number).last()) {
            return Some(version.clone());
        }
        self.runs.last().filter(|last| key <= last.last_key())?;
        let run = &self.runs[self.runs.partition_point(|run| run.last_key() < key)];
        let write = run.batch.get(run.position(key));
        (write.key == key && run.number <= number).then(|| (run.number, run.batch.row(&write)))
    }

    pub fn ascending(&self, span: &Span) -> impl Iterator<Item = Entry<'_>> + use<'_> {
        self.packed_in(span).merge_join_by(self.tree_in(span), |old, new| old.key.cmp(new.key)).map(join)
    }

    pub fn descending(&self, span: &Span) -> impl Iterator<Item = Entry<'_>> + use<'_> {
        self.packed_in(span).rev().merge_join_by(self.tree_in(span).rev(), |old, new| new.key.cmp(old.key)).map(join)
    }

    /// Drops the versions from `number` on.
    pub fn truncate(&mut self, number: Number) {
        self.runs.retain(|run| run.number < number);
        self.tree.retain(|_, versions| {
            versions.retain(|(own, _)| *own < number);
            !versions.is_empty()
        });
    }

    fn tree_in(&self, span: &Span) -> impl DoubleEndedIterator<Item = Entry<'_>> + use<'_> {
        let bounds = (Bound::Included(&span.start[..]), Bound::Excluded(&(&span.end).max(&span.start)[..]));
        self.tree.range::<[u8], _>(bounds).map(|(key, newer)| Entry { key, packed: None, newer })
    }

    fn packed_in(&self, span: &Span) -> impl DoubleEndedIterator<Item = Entry<'_>> + use<'_> {
        let [first, last] =
            [&span.start, &span.end].map(|key| self.runs.partition_point(|run| run.last_key() < &key[..]));
        let bound = |index: usize, key| self.runs.get(index).map_or(0, |run| run.position(key));
        let (start, end) = (bound(first, &span.start), bound(last, &span.end));
        (first..self.runs.len().min(last + 1)).flat_map(move |index| {
            let Run { number, batch, writes } = &self.runs[index];
            let inside =
                if index == first { start } else { writes.start }..if index == last { end } else { writes.end };
            inside.map(|index| batch.get(index)).map(|write| Entry {
                key: write.key,
                packed: Some((*number, write.row)),
                newer: &[],
            })
        })
    }
}

#[inline]
fn join<'a>(entries: EitherOrBoth<Entry<'a>>) -> Entry<'a> {
    entries.reduce(|old, new| Entry { packed: old.packed, ..new })
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn packed_and_single_rows_read_alike() {
        let key = |id: u32| Key::from_slice(&id.to_be_bytes());
        for seed in 0..4 {
            let (mut rng, mut map, mut plain) =
                (SmallRng::seed_from_u64(seed), VersionMap::default(), VersionMap::default());
            for number in 1..12 {
                let (first, count) =
                    (rng.random_range(0..40_000), if number == 1 || rng.random() { 4_096 } else { 30 });
                let row = Row::from_cells([Some(&[number as u8][..])]);
                let rows: Vec<_> =
                    (0..count).map(|step| (key(first + 2 * step), (step % 9 > 0).then(|| row.clone()))).collect();
                let batch = rows.iter().map(|(key, row)| Write {
                    storage: StorageId(5),
                    key,
                    changed: Columns::ALL,
                    row: row.as_ref().map(Row::as_bytes),
                });
                let is_packed = number > 1 && map.try_insert_run(number, &batch.collect(), 0..rows.len());
                for (key, row) in rows {
                    plain.insert(key.clone(), number, row.clone());
                    if !is_packed {
                        map.insert(key, number, row);
                        map.pack_if_appended();
                    }
                }
                if number == 8 {
                    [&mut map, &mut plain].into_iter().for_each(|map| map.truncate(6));
                }
                let span = Span::new(&key(rng.random_range(0..30_000)), &key(rng.random_range(10_000..50_000)));
                let listed = |entry: Entry<'_>| {
                    (
                        entry.key.to_vec(),
                        entry.versions().map(|(number, row)| (number, row.map(Vec::from))).collect::<Vec<_>>(),
                    )
                };
                assert!(map.ascending(&span).map(listed).eq(plain.ascending(&span).map(listed)), "seed {seed}");
                assert!(map.descending(&span).map(listed).eq(plain.descending(&span).map(listed)), "seed {seed}");
                for (id, at) in (0..200).map(|_| (rng.random_range(0..50_000), rng.random_range(0..=number))) {
                    assert_eq!(map.get(&key(id), at), plain.get(&key(id), at), "seed {seed}");
                }
            }
            assert!(map.runs.len() >= 2);
        }
    }
}
