//! `weft.hotspots`: load that stays in one place however its splits are cut and moved, and what to do about it.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use weft_catalog::{Catalog, Index, Relation, Table};
use weft_kv::{SplitId, StorageId};
use weft_txn::{SampleKind, SplitStatus};
use weft_types::{Oid, Value, quote_identifier};

use super::bigint;
use super::directories::{directory_length, prefix_length};
use crate::keys::print_boundary;

/// A cause is named when it makes this share of the cluster's load, or more than a node's share if that is less.
const SHARE_MIN: f64 = 0.25;
/// In the load monitor's units per second, where a point read is one.
const LOAD_MIN: f64 = 100.0;
const SAMPLES_MIN: usize = 32;
const LARGE_SCAN_ROWS: usize = 512;
/// Keys move if this share of a window's earlier ones lie on one side of its median.
const ONE_SIDED: f64 = 0.8;
const STALE_READS: &str = "SET weft.read_only_staleness = 'MAX_STALENESS 10s';";

/// One sampled request's use of an index.
#[derive(Clone, Copy)]
struct Touch<'a> {
    split: SplitId,
    key: &'a [u8],
    kind: &'a SampleKind,
    load: f64,
}

impl Touch<'_> {
    fn is_write(&self) -> bool {
        matches!(self.kind, SampleKind::Write { .. })
    }

    fn is_large_scan(&self) -> bool {
        matches!(self.kind, SampleKind::Scan { rows } if *rows >= LARGE_SCAN_ROWS)
    }
}

struct Finding<'a> {
    cause: &'static str,
    touches: Vec<Touch<'a>>,
    advice: String,
}

struct Suspect<'a> {
    catalog: &'a Catalog,
    table: &'a Arc<Table>,
    index: &'a Index,
    /// In order of time within each split.
    touches: &'a [Touch<'a>],
    threshold: f64,
}

pub(super) fn rows(catalog: &Catalog, database: Oid, splits: &[SplitStatus], nodes: usize) -> Vec<Vec<Value>> {
    let total: f64 = splits.iter().map(|split| split.load.units).sum();
    let threshold = LOAD_MIN.max(total * SHARE_MIN.min(1.0 / nodes as f64));
    let mut touches = HashMap::<StorageId, Vec<Touch<'_>>>::default();
    for split in splits {
        let load = split.load.units / split.load.samples.len() as f64;
        for (sample, (storage, key)) in
            split.load.samples.iter().flat_map(|sample| sample.keys.iter().map(move |key| (sample, key)))
        {
            touches.entry(*storage).or_default().push(Touch { split: split.id, key, kind: &sample.kind, load });
        }
    }
    let mut rows = Vec::new();
    for relation in catalog.relations(database) {
        let Relation::Table(table) = &relation else { continue };
        for index in table.all_indexes() {
            let Some(touches) = touches.get(&index.storage) else { continue };
            for Finding { cause, touches, advice } in (Suspect { catalog, table, index, touches, threshold }).findings()
            {
                rows.push(vec![
                    bigint(touches[0].split),
                    table.name.as_str().into(),
                    (!index.is_primary).then_some(index.name.as_str()).into(),
                    cause.into(),
                    advice.into(),
                    (touches.iter().map(|touch| touch.load).sum::<f64>() / total).into(),
                    catalog.schema_name(table.schema).into(),
                ]);
            }
        }
    }
    rows
}

impl<'a> Suspect<'a> {
    /// A hot row makes its parent and its prefix hot too, so only the narrowest cause is named.
    fn findings(&self) -> impl Iterator<Item = Finding<'a>> + use<'a> {
        let by_key =
            self.hot_row().or_else(|| self.hot_parent()).or_else(|| self.hot_prefix()).or_else(|| self.moving());
        by_key.into_iter().chain(self.large_scan())
    }

    fn is_hot(&self, touches: &[Touch<'_>]) -> bool {
        touches.len() >= SAMPLES_MIN && touches.iter().map(|touch| touch.load).sum::<f64>() >= self.threshold
    }

    /// The busiest group of keys that agree in a prefix, if it is hot, and that prefix in print.
    fn hot_group(&self, length: impl Fn(&[u8]) -> Option<usize>) -> Option<(String, Vec<Touch<'a>>)> {
        let small = self.touches.iter().filter(|touch| !touch.is_large_scan());
        let groups = small.filter_map(|touch| Some((&touch.key[..length(touch.key)?], *touch))).into_group_map();
        let (prefix, touches) =
            groups.into_iter().filter(|(_, touches)| self.is_hot(touches)).max_by_key(|(_, touches)| touches.len())?;
        Some((print_boundary(self.index, prefix).unwrap_or_default(), touches))
    }

    fn name(&self) -> String {
        let own = if self.index.is_primary { &self.table.name } else { &self.index.name };
        format!("{}.{}", quote_identifier(self.catalog.schema_name(self.table.schema)), quote_identifier(own))
    }

    fn sharding(&self) -> String {
        let shards = self.index.placement.shards.map_or(16, |shards| (shards.count * 4).min(256));
        format!(
            "ALTER {} {} SET (shards = {shards});",
            if self.index.is_primary { "TABLE" } else { "INDEX" },
            self.name()
        )
    }

    fn hot_row(&self) -> Option<Finding<'a>> {
        let (key, mut touches) = self.hot_group(|key| Some(key.len()))?;
        // A scan is known by its first key, but is about more than that row.
        touches.retain(|touch| !matches!(touch.kind, SampleKind::Scan { rows } if *rows > 1));
        let advice = match touches.iter().filter(|touch| touch.is_write()).count() * 2 > touches.len() {
            true => format!(
                "Writes queue for the row {key}. Spread its value over several rows, and add them up when reading."
            ),
            false => format!("The row {key} is read very often. Let every replica serve it: {STALE_READS}"),
        };
        self.is_hot(&touches).then_some(Finding { cause: "hot_row", touches, advice })
    }

    fn hot_parent(&self) -> Option<Finding<'a>> {
        let (key, touches) = self.hot_group(|key| directory_length(self.index, key))?;
        let table = format!(
            "{}.{}",
            quote_identifier(self.catalog.schema_name(self.table.schema)),
            quote_identifier(&self.table.name)
        );
        let remedy = match self.index.is_primary {
            true => {
                format!("store them apart: ALTER TABLE {table} DROP INTERLEAVE; ALTER TABLE {table} SET (shards = 16);")
            }
            false => "create the index again without INTERLEAVE IN.".to_owned(),
        };
        Some(Finding {
            cause: "hot_parent",
            touches,
            advice: format!("The load is on the children of {key}. Divide that parent into several, or {remedy}"),
        })
    }

    fn hot_prefix(&self) -> Option<Finding<'a>> {
        let has_prefix = self.index.key.len() > 1 && self.index.placement.levels.is_empty();
        let (key, touches) = self.hot_group(|key| prefix_length(self.index, key, 1).filter(|_| has_prefix))?;
        let remedy = match self.index.declared {
            1 => {
                "Put a column with many values first in the index, or leave that value out of it with WHERE.".to_owned()
            }
            _ => format!("Put a column with many values first, or spread them: {}", self.sharding()),
        };
        Some(Finding {
            cause: "hot_prefix",
            touches,
            advice: format!("The load is on the keys that start with {key}. {remedy}"),
        })
    }

    fn moving(&self) -> Option<Finding<'a>> {
        let by_split =
            self.touches.iter().filter(|touch| touch.is_write()).copied().into_group_map_by(|touch| touch.split);
        let touches = by_split.into_values().find(|touches| self.is_hot(touches) && is_moving(touches))?;
        let other_cure = if self.index.is_primary {
            "Use gen_random_uuid() or a BIT_REVERSED_POSITIVE sequence"
        } else {
            "Put another column first"
        };
        let advice = format!(
            "New keys all land at one end, so no cut can share them out. {other_cure}, or spread them: {}",
            self.sharding()
        );
        Some(Finding { cause: "moving_hot_spot", touches, advice })
    }

    fn large_scan(&self) -> Option<Finding<'a>> {
        let touches: Vec<_> = self.touches.iter().filter(|touch| touch.is_large_scan()).copied().collect();
        let advice = format!(
            "Queries read much of {}. Add an index that narrows them, or let every replica serve them: {STALE_READS}",
            self.name()
        );
        self.is_hot(&touches).then_some(Finding { cause: "large_scan", touches, advice })
    }
}

fn is_moving(touches: &[Touch<'_>]) -> bool {
    let Some(median) = touches.iter().map(|touch| touch.key).sorted().nth(touches.len() / 2) else { return false };
    let (earlier, later) = touches.split_at(touches.len() / 2);
    let is_below = |part: &[Touch<'_>]| {
        part.iter().filter(|touch| touch.key < median).count() as f64 >= ONE_SIDED * part.len() as f64
    };
    is_below(earlier) || is_below(later)
}
