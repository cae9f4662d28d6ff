//! Hides the shard byte that follows the family in the keys of a sharded table or index.
//!
//! A span leaves the byte out, so spans sort and intersect as their values do. A scan reads the span in each shard that
//! can hold part of it, and merges what they give.

use std::collections::VecDeque;

use weft_catalog::{Index, Shards};
use weft_kv::{Columns, Key, PageSlice, Span, prefix_end};
use weft_txn::{Scan, Statement, TxnResult};
use weft_types::skip_key;

const FAMILY_BYTES: usize = size_of::<u32>();

/// The encoded columns that decide the shard, if the key has them all.
fn hashed_part<'a>(index: &Index, shards: Shards, key: &'a [u8]) -> Option<&'a [u8]> {
    let columns = key.strip_prefix(&index.placement.family.to_be_bytes())?;
    let mut rest = columns;
    index.key[..shards.columns].iter().try_for_each(|column| skip_key(column.ty, column.order(), &mut rest)).ok()?;
    Some(&columns[..columns.len() - rest.len()])
}

pub(crate) fn shard_of(shards: Shards, hashed: &[u8]) -> u8 {
    // A CRC is linear, so the product is what spreads keys that count up in steps.
    let hash = crc32fast::hash(hashed).wrapping_mul(0x9e37_79b1);
    ((u64::from(hash) * u64::from(shards.count)) >> 32) as u8
}

pub(crate) fn in_shard(key: &[u8], shard: u8) -> Key {
    key[..FAMILY_BYTES].iter().copied().chain([shard]).chain(key[FAMILY_BYTES..].iter().copied()).collect()
}

/// The key of the row that a point span stands for.
#[inline]
pub fn point_key(index: &Index, span: Span) -> Key {
    match index.placement.shards {
        None => span.start,
        Some(shards) => {
            in_shard(&span.start, shard_of(shards, hashed_part(index, shards, &span.start).unwrap_or_default()))
        }
    }
}

fn shard_spans(index: &Index, shards: Shards, span: &Span) -> Vec<Span> {
    let family = index.placement.span();
    let span = span.intersect(&family);
    let within = |shard| Span {
        start: in_shard(&span.start, shard),
        end: if span.end < family.end {
            in_shard(&span.end, shard)
        } else {
            prefix_end(&in_shard(&family.start, shard))
        },
    };
    match hashed_part(index, shards, &span.start) {
        _ if span.is_empty() => Vec::new(),
        Some(hashed) if span.end <= prefix_end(&span.start[..FAMILY_BYTES + hashed.len()]) => {
            vec![within(shard_of(shards, hashed))]
        }
        _ => (0..shards.count).map(|shard| within(shard as u8)).collect(),
    }
}

/// Reads a span of an index in the order of its values, as [`Scan`] does.
pub struct IndexScan(Source);

enum Source {
    Single(Scan),
    Merged(Box<Merge>),
}

struct Merge {
    /// Each with the slices that it has given and that are yet to be passed on. None of them is empty.
    shards: Vec<(Scan, VecDeque<PageSlice>)>,
    is_reverse: bool,
}

impl IndexScan {
    #[inline]
    pub fn new(statement: &Statement, index: &Index, span: Span, columns: Columns, is_reverse: bool) -> IndexScan {
        let scan = |span| statement.scan(index.storage, span, columns, is_reverse);
        let Some(shards) = index.placement.shards else { return IndexScan(Source::Single(scan(span))) };
        let shards = shard_spans(index, shards, &span).into_iter().map(|span| (scan(span), VecDeque::new())).collect();
        IndexScan(Source::Merged(Box::new(Merge { shards, is_reverse })))
    }

    #[inline]
    pub async fn next(&mut self, max_rows: usize) -> TxnResult<Option<Vec<PageSlice>>> {
        match &mut self.0 {
            Source::Single(scan) => scan.next(max_rows).await,
            Source::Merged(merge) => Box::pin(merge.next(max_rows)).await,
        }
    }
}

async fn refill(scan: &mut Scan, slices: &mut VecDeque<PageSlice>, max_rows: usize) -> TxnResult<()> {
    while slices.is_empty()
        && let Some(more) = scan.next(max_rows).await?
    {
        slices.extend(more.into_iter().filter(|slice| !slice.rows.is_empty()));
    }
    Ok(())
}

impl Merge {
    async fn next(&mut self, max_rows: usize) -> TxnResult<Option<Vec<PageSlice>>> {
        let refills: Vec<_> = self.shards.iter_mut().map(|(scan, slices)| refill(scan, slices, max_rows)).collect();
        futures::future::try_join_all(refills).await?;
        self.shards.retain(|(_, slices)| !slices.is_empty());
        let mut merged = Vec::new();
        while merged.len() < max_rows
            && let Some(first) = self.first_shard()
        {
            let slices = &mut self.shards[first].1;
            let rows = &mut slices[0].rows;
            let row = if self.is_reverse { rows.next_back() } else { rows.next() }.unwrap_or_default();
            merged.push(PageSlice { page: slices[0].page.clone(), rows: row..row + 1 });
            slices.pop_front_if(|slice| slice.rows.is_empty());
            if slices.is_empty() {
                // The shard's next row, which is not here yet, may come before all the others.
                break;
            }
        }
        Ok(Some(merged).filter(|merged| !merged.is_empty()))
    }

    fn first_shard(&self) -> Option<usize> {
        let heads = self.shards.iter().enumerate().map(|(shard, (_, slices))| {
            let PageSlice { page, rows } = &slices[0];
            let mut key = page.key(if self.is_reverse { rows.end - 1 } else { rows.start });
            key[FAMILY_BYTES] = 0;
            (key, shard)
        });
        if self.is_reverse { heads.max() } else { heads.min() }.map(|(_, shard)| shard)
    }
}
