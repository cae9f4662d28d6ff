//! Checks a history of list reads and appends for strict serializability.
//!
//! Items are unique, so the longest read of a list gives the order of its writes, and every read tells which write it
//! saw and which it missed. Those dependencies and the real-time order must form no cycle.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

#[derive(Clone, Debug)]
pub enum Action {
    Read(u64, Vec<u64>),
    Append(u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// With the time at which the client knew.
    Committed(u64),
    Aborted,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub began: u64,
    pub fate: Fate,
    pub actions: Vec<Action>,
}

#[derive(Default)]
pub struct History(Vec<Record>);

impl Record {
    fn appends(&self) -> impl Iterator<Item = (u64, u64)> {
        self.actions
            .iter()
            .filter_map(|action| if let Action::Append(list, item) = action { Some((*list, *item)) } else { None })
    }

    fn reads(&self) -> impl Iterator<Item = (u64, &[u64])> {
        self.actions
            .iter()
            .filter_map(|action| if let Action::Read(list, items) = action { Some((*list, &items[..])) } else { None })
    }
}

impl History {
    pub fn push(&mut self, record: Record) {
        self.0.push(record);
    }

    /// The history must end with a committed read of every list. Gives how many transactions took effect.
    pub fn check(&self) -> Result<usize> {
        let acknowledged = self.0.iter().filter(|record| matches!(record.fate, Fate::Committed(_)));
        let mut longest = BTreeMap::<u64, &[u64]>::new();
        for (list, items) in acknowledged.flat_map(Record::reads) {
            let known = longest.entry(list).or_default();
            *known = if items.len() > known.len() { items } else { known };
        }
        let present: BTreeSet<_> = longest.values().copied().flatten().collect();
        ensure!(present.len() == longest.values().map(|items| items.len()).sum(), "an append was applied twice");
        let mut effective = Vec::new();
        for record in &self.0 {
            let (found, all) =
                (record.appends().filter(|(_, item)| present.contains(item)).count(), record.appends().count());
            match record.fate {
                Fate::Committed(_) | Fate::Unknown if found == all => effective.push(record),
                Fate::Aborted | Fate::Unknown if found == 0 => {}
                _ => bail!("{found} of the {all} appends of this transaction are there: {record:?}"),
            }
        }
        ensure_acyclic(&dependencies(&effective, &longest)?, &effective)?;
        Ok(effective.len())
    }
}

/// The transactions that must come after each. Vertices from `records.len()` on are moments, in order.
fn dependencies(records: &[&Record], longest: &BTreeMap<u64, &[u64]>) -> Result<Vec<Vec<usize>>> {
    let appends =
        records.iter().enumerate().flat_map(|(index, record)| record.appends().map(move |(_, item)| (item, index)));
    let writers: BTreeMap<_, _> = appends.collect();
    let writer = |item: &u64| writers.get(item).copied().with_context(|| format!("nobody appended {item}"));
    let mut moments: Vec<_> = records.iter().map(|record| record.began).collect();
    moments.sort_unstable();
    let mut after = vec![Vec::new(); 2 * records.len() + 1];
    let mut order = |first: usize, second: usize| after[first].extend((first != second).then_some(second));
    for pair in longest.values().flat_map(|items| items.windows(2)) {
        order(writer(&pair[0])?, writer(&pair[1])?);
    }
    for (index, record) in records.iter().enumerate() {
        for (list, items) in record.reads() {
            let all = longest.get(&list).filter(|all| all.starts_with(items));
            let all =
                all.with_context(|| format!("a read of list {list} is no prefix of its end state: {record:?}"))?;
            items.last().map(writer).transpose()?.into_iter().for_each(|seen| order(seen, index));
            all.get(items.len()).map(writer).transpose()?.into_iter().for_each(|missed| order(index, missed));
        }
        order(records.len() + index, records.len() + index + 1);
        order(records.len() + moments.partition_point(|moment| *moment < record.began), index);
        if let Fate::Committed(ended) = record.fate {
            order(index, records.len() + moments.partition_point(|moment| *moment <= ended));
        }
    }
    Ok(after)
}

fn ensure_acyclic(after: &[Vec<usize>], records: &[&Record]) -> Result<()> {
    let mut waiting = vec![0; after.len()];
    after.iter().flatten().for_each(|&later| waiting[later] += 1);
    let mut free: Vec<_> = (0..after.len()).filter(|&vertex| waiting[vertex] == 0).collect();
    while let Some(vertex) = free.pop() {
        for &later in &after[vertex] {
            waiting[later] -= 1;
            free.extend((waiting[later] == 0).then_some(later));
        }
    }
    let stuck = records.iter().zip(waiting).filter(|(_, count)| *count > 0).map(|(record, _)| record);
    match stuck.min_by_key(|record| record.began) {
        Some(record) => bail!("no serial order agrees with the reads and with real time, from about {record:?}"),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::Action::{Append, Read};
    use super::*;

    /// Each transaction is its start, its end and its actions. A read of the lists 0 and 1 follows them.
    fn check(transactions: Vec<(u64, u64, Vec<Action>)>, end: [&[u64]; 2]) -> Result<usize> {
        let last = (100, 101, vec![Read(0, end[0].to_vec()), Read(1, end[1].to_vec())]);
        let records = transactions.into_iter().chain([last]);
        History(
            records.map(|(began, ended, actions)| Record { began, fate: Fate::Committed(ended), actions }).collect(),
        )
        .check()
    }

    #[test]
    fn a_stale_read_is_allowed_only_while_the_write_is_unacknowledged() {
        let history = |read_began| vec![(1, 5, vec![Append(0, 7)]), (read_began, 9, vec![Read(0, vec![])])];
        assert_eq!(check(history(4), [&[7], &[]]).unwrap(), 3);
        assert!(check(history(6), [&[7], &[]]).is_err());
    }

    #[test]
    fn write_skew_and_lost_or_doubled_writes_are_found() {
        let skew = vec![(1, 5, vec![Read(1, vec![]), Append(0, 7)]), (1, 5, vec![Read(0, vec![]), Append(1, 8)])];
        assert!(check(skew, [&[7], &[8]]).is_err());
        for end in [&[][..], &[7, 7]] {
            assert!(check(vec![(1, 5, vec![Append(0, 7)])], [end, &[]]).is_err());
        }
    }
}
