//! Sorted rows in memory, with every version of each. A transaction's writes and a node's write buffer are both one.
//!
//! Rows are kept one by one in a tree, which takes about as much room again as they do. So a long stretch that arrives
//! in order, as in a bulk load, stays packed in its batch.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;

use itertools::{Either, EitherOrBoth, Itertools};
use smallvec::{SmallVec, smallvec};

use crate::run::{Level, Number, Packed, Run, Version};
use crate::{Columns, Key, Row, Span, StorageId, Write, WriteBatch, compare_keys};

/// Fewer rows than this are not worth keeping packed.
const RUN_ROWS_MIN: usize = 2_048;
/// A point read looks in every level, so only a long run may start one.
const LEVEL_ROWS_MIN: usize = 2 * RUN_ROWS_MIN;
const LEVELS_MAX: usize = 32;

/// Oldest first; `None` is a deletion.
type Versions = SmallVec<[(Number, Option<Row>); 1]>;

#[derive(Default)]
pub struct VersionMap {
    /// Newer than the packed versions of the same key.
    tree: BTreeMap<Key, Versions>,
    /// Oldest first.
    levels: Vec<Level>,
}

/// All the versions of one key. Rows are encoded, and `None` is a deletion.
pub struct Entry<'a> {
    pub key: &'a [u8],
    /// Newest first.
    packed: SmallVec<[Version<'a>; 1]>,
    newer: &'a [(Number, Option<Row>)],
}

impl<'a> Entry<'a> {
    /// Newest first.
    #[inline]
    pub fn versions(&self) -> impl Iterator<Item = Version<'a>> {
        self.with_newer(self.newer)
    }

    /// The newest version not above `number`.
    #[inline]
    pub fn at(&self, number: Number) -> Option<Version<'a>> {
        self.with_newer(up_to(self.newer, number)).find(|(found, _)| *found <= number)
    }

    #[inline]
    fn with_newer(&self, newer: &'a [(Number, Option<Row>)]) -> impl Iterator<Item = Version<'a>> {
        let newer = newer.iter().rev().map(|(number, row)| (*number, row.as_ref().map(Row::as_bytes)));
        newer.chain(self.packed.iter().copied())
    }
}

#[inline]
fn up_to(versions: &[(Number, Option<Row>)], number: Number) -> &[(Number, Option<Row>)] {
    match versions.last() {
        Some((newest, _)) if *newest > number => &versions[..versions.partition_point(|(own, _)| *own <= number)],
        _ => versions,
    }
}

impl VersionMap {
    pub fn is_empty(&self) -> bool {
        self.tree.is_empty() && self.levels.is_empty()
    }

    /// Replaces a version of the same number, unless that is packed.
    #[inline]
    pub fn insert(&mut self, key: Key, number: Number, row: Option<Row>) {
        let versions = self.tree.entry(key).or_default();
        match versions.last_mut() {
            Some(last) if last.0 == number => last.1 = row,
            _ => versions.push((number, row)),
        }
    }

    /// Keeps a stretch of one storage's writes packed, if it is long and none of its keys is in the tree.
    pub fn try_insert_run(&mut self, number: Number, batch: &WriteBatch, writes: Range<usize>) -> bool {
        let count = writes.len();
        if count < RUN_ROWS_MIN {
            return false;
        }
        let run = Run { number, batch: batch.clone(), writes };
        let place = self.levels.last().and_then(|level| level.place_for(&run));
        let may_add_level = self.levels.is_empty() || count >= LEVEL_ROWS_MIN && self.levels.len() < LEVELS_MAX;
        let among = self.tree.range(Key::from(run.first_key())..=Key::from(run.last_key()));
        if place.is_none() && !may_add_level
            || among.enumerate().any(|(seen, (key, _))| seen == count || run.get(key).is_some())
        {
            return false;
        }
        match self.levels.last_mut().zip(place) {
            Some((level, place)) => level.0.insert(place, run),
            None => self.levels.push(Level(vec![run])),
        }
        true
    }

    /// Packs the tree if it has just reached a run's worth of rows, all of one number and apart from the newest runs.
    #[inline]
    pub fn pack_if_appended(&mut self) {
        if self.tree.len() == RUN_ROWS_MIN {
            self.pack();
        }
    }

    fn pack(&mut self) {
        let Ok(Some(number)) = self.tree.values().map(|all| (all.len() == 1).then(|| all[0].0)).all_equal_value()
        else {
            return;
        };
        let tree = std::mem::take(&mut self.tree);
        let writes = tree.iter().map(|(key, versions)| Write {
            storage: StorageId(0),
            key,
            changed: Columns::ALL,
            row: versions[0].1.as_ref().map(Row::as_bytes),
        });
        if !self.try_insert_run(number, &writes.collect(), 0..tree.len()) {
            self.tree = tree;
        }
    }

    /// The newest version not above `number`.
    #[inline]
    pub fn get(&self, key: &[u8], number: Number) -> Option<(Number, Option<Row>)> {
        let versions = if self.tree.is_empty() { None } else { self.tree.get(&Key::from_slice(key)) };
        if let Some(version) = versions.and_then(|versions| up_to(versions, number).last()) {
            return Some(version.clone());
        }
        let runs = self.levels.iter().rev().filter_map(|level| level.run_for(key));
        runs.filter(|run| run.number <= number).find_map(|run| Some((run.number, run.get(key)?)))
    }

    pub fn ascending(&self, span: &Span) -> impl Iterator<Item = Entry<'_>> + use<'_> {
        match &self.levels[..] {
            [] => Either::Left(Either::Left(self.tree_in(span))),
            [only] if self.tree.is_empty() => {
                Either::Left(Either::Right(only.within(span).map(|(key, version)| Entry {
                    key,
                    packed: SmallVec::from_buf([version]),
                    newer: &[],
                })))
            }
            levels => Either::Right(merge(
                Vec::from_iter(levels.iter().map(|level| Box::new(level.within(span)))),
                self.tree_in(span),
                compare_keys,
            )),
        }
    }

    pub fn descending(&self, span: &Span) -> impl Iterator<Item = Entry<'_>> + use<'_> {
        let levels: Vec<_> = self.levels.iter().map(|level| Box::new(level.within(span).rev())).collect();
        merge(levels, self.tree_in(span).rev(), |left, right| compare_keys(right, left))
    }

    /// The batch that it was given, if it holds all of that and nothing else.
    pub fn as_batch(&self) -> Option<&WriteBatch> {
        let run = self.levels.iter().flat_map(|level| &level.0).exactly_one().ok()?;
        (self.tree.is_empty() && run.writes.len() == run.batch.len()).then_some(&run.batch)
    }

    /// Drops the versions from `number` on.
    pub fn truncate(&mut self, number: Number) {
        self.levels.retain_mut(|level| {
            level.0.retain(|run| run.number < number);
            !level.0.is_empty()
        });
        self.tree.retain(|_, versions| {
            versions.retain(|(own, _)| *own < number);
            !versions.is_empty()
        });
    }

    fn tree_in(&self, span: &Span) -> impl DoubleEndedIterator<Item = Entry<'_>> + use<'_> {
        let [start, end] = [&span.start, (&span.end).max(&span.start)].map(|key| Key::from_slice(key));
        self.tree.range(start..end).map(|(key, newer)| Entry { key, packed: SmallVec::new(), newer })
    }
}

/// Each of the inputs is in the given order of keys.
fn merge<'a, Rows, Tree, Order>(
    levels: Vec<Rows>,
    tree: Tree,
    order: Order,
) -> impl Iterator<Item = Entry<'a>> + use<'a, Rows, Tree, Order>
where
    Rows: Iterator<Item = Packed<'a>>,
    Tree: Iterator<Item = Entry<'a>>,
    Order: Fn(&[u8], &[u8]) -> Ordering + Copy,
{
    let ranked = levels.into_iter().enumerate().map(|(rank, rows)| std::iter::repeat(rank).zip(rows));
    let packed = ranked.kmerge_by(move |(left_rank, left), (right_rank, right)| {
        order(left.0, right.0).then(right_rank.cmp(left_rank)).is_lt()
    });
    let entries = packed.peekable().batching(move |rest| {
        let (_, (key, newest)) = rest.next()?;
        let mut packed = smallvec![newest];
        while let Some((_, (_, older))) = rest.next_if(|(_, next)| order(next.0, key).is_eq()) {
            packed.push(older);
        }
        Some(Entry { key, packed, newer: &[] })
    });
    let join = |both: EitherOrBoth<Entry<'a>>| both.reduce(|old, new| Entry { packed: old.packed, ..new });
    entries.merge_join_by(tree, move |old, new| order(old.key, new.key)).map(join)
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
                    (rng.random_range(0..20_000), if number == 1 || rng.random() { 4_096 } else { 30 });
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
            assert!(map.levels.iter().map(|level| level.0.len()).sum::<usize>() >= 2);
        }
    }
}
