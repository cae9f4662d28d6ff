//! Finds the rows at one time among several streams of versions.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use anyhow::Result;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use weft_kv::{Columns, Key, Page, PageBuilder, Timestamp};

/// Each becomes one commit.
const BATCH_BYTES: usize = 1 << 20;
const PAGE_BYTES: usize = 64 << 10;

/// Sections of pages in key order, with the versions of a key from new to old.
pub(crate) type Versions<'a> = BoxStream<'a, Result<Vec<Page>>>;

struct Source<'a> {
    sections: Versions<'a>,
    pages: VecDeque<Page>,
    /// In the first page.
    row: usize,
}

impl Source<'_> {
    /// The page of the next row.
    async fn page(&mut self) -> Result<Option<&Page>> {
        loop {
            match self.pages.front() {
                Some(page) if self.row < page.len() => return Ok(self.pages.front()),
                Some(_) => (_, self.row) = (self.pages.pop_front(), 0),
                None => match self.sections.try_next().await? {
                    Some(pages) => self.pages = pages.into(),
                    None => return Ok(None),
                },
            }
        }
    }
}

pub(crate) struct Merge<'a> {
    sources: Vec<Source<'a>>,
    at: Timestamp,
    /// The next version of each source, by key and then from new to old.
    heads: BinaryHeap<Reverse<(Key, Reverse<Timestamp>, usize)>>,
    /// The last key whose visible version has been seen.
    decided: Option<Key>,
}

impl<'a> Merge<'a> {
    pub async fn new(streams: Vec<Versions<'a>>, at: Timestamp) -> Result<Merge<'a>> {
        let sources = streams.into_iter().map(|sections| Source { sections, pages: VecDeque::new(), row: 0 }).collect();
        let mut merge = Merge { sources, at, heads: BinaryHeap::new(), decided: None };
        for source in 0..merge.sources.len() {
            merge.queue(source).await?;
        }
        Ok(merge)
    }

    /// The next rows, or none at the end.
    pub async fn next(&mut self) -> Result<Vec<Page>> {
        let (mut pages, mut bytes, mut builder) = (Vec::new(), 0, PageBuilder::new(Columns::ALL));
        while bytes < BATCH_BYTES
            && let Some(Reverse((key, Reverse(timestamp), number))) = self.heads.pop()
        {
            let Source { pages: own, row, .. } = &mut self.sources[number];
            let (page, is_new) = (&own[0], self.decided.as_ref() != Some(&key));
            let is_alone = || self.heads.peek().is_none_or(|Reverse((next, ..))| *next > page.key(page.len() - 1));
            let is_whole = *row == 0 && is_new && is_alone() && are_rows(page, self.at);
            let before = pages.len();
            if is_whole {
                pages.extend((!builder.is_empty()).then(|| builder.finish()).into_iter().chain([page.clone()]));
                (*row, self.decided) = (page.len(), Some(page.key(page.len() - 1)));
            } else {
                if is_new && timestamp <= self.at {
                    page.cell_count(*row).into_iter().for_each(|_| builder.push_from(&key, page, *row));
                    self.decided = Some(key);
                }
                *row += 1;
                pages.extend((builder.bytes() >= PAGE_BYTES).then(|| builder.finish()));
            }
            bytes += pages[before..].iter().map(|page| page.as_bytes().len()).sum::<usize>();
            self.queue(number).await?;
        }
        pages.extend((!builder.is_empty()).then(|| builder.finish()));
        Ok(pages)
    }

    async fn queue(&mut self, number: usize) -> Result<()> {
        let source = &mut self.sources[number];
        if source.page().await?.is_some() {
            let page = &source.pages[0];
            self.heads.push(Reverse((page.key(source.row), Reverse(page.timestamp(source.row)), number)));
        }
        Ok(())
    }
}

/// Whether the page holds just one version of each key, and each is a row at that time.
fn are_rows(page: &Page, at: Timestamp) -> bool {
    let mut key = Key::new();
    (0..page.len()).all(|row| {
        let is_repeated = row > 0 && page.has_key(row, &key);
        page.read_key(row, &mut key);
        !is_repeated && page.timestamp(row) <= at && page.cell_count(row).is_some()
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use futures::StreamExt;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};
    use weft_kv::Row;

    use super::*;

    #[tokio::test]
    async fn the_newest_version_at_the_time_wins() {
        for seed in 0..300 {
            let mut rng = SmallRng::seed_from_u64(seed);
            let (at, mut expected) = (rng.random_range(0..80), BTreeMap::new());
            let mut sources = vec![BTreeMap::new(); rng.random_range(1..4)];
            for timestamp in 1..60u64 {
                let (key, source) = ([rng.random_range(0..40u8)], rng.random_range(0..sources.len()));
                let row = rng.random_bool(0.8).then(|| Row::from_cells([Some(&timestamp.to_le_bytes()[..])]));
                sources[source].insert((key, Reverse(timestamp)), row.clone());
                expected.extend((timestamp <= at).then_some((Key::from_slice(&key), row)));
            }
            let stream = |versions: BTreeMap<([u8; 1], Reverse<u64>), Option<Row>>| {
                let (mut builder, mut sections) = (PageBuilder::new(Columns::ALL), Vec::new());
                for ((key, Reverse(timestamp)), row) in versions {
                    builder.push(&key, timestamp, row.as_ref().map(Row::as_bytes));
                    sections.extend(rng.random_bool(0.4).then(|| Ok(vec![builder.finish()])));
                }
                futures::stream::iter(sections.into_iter().chain([Ok(vec![builder.finish()])])).boxed()
            };
            let pages = Merge::new(sources.into_iter().map(stream).collect(), at).await.unwrap().next().await.unwrap();
            let found =
                pages.iter().flat_map(|page| (0..page.len()).map(|row| (page.key(row), page.row(row, Columns::ALL))));
            assert!(found.eq(expected.into_iter().filter(|(_, row)| row.is_some())), "seed {seed}");
        }
    }
}
