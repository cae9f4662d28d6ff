//! Declares the system relations, finds what fills each, and keeps their rows.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use weft_catalog::{INFORMATION_SCHEMA, PG_CATALOG, Pending, SystemRows, SystemTable, SystemView};
use weft_types::{Oid, Style, Type, sql_error};

use crate::lookup::{Lookup, Viewpoint};
use crate::table::Table;
use crate::{information, pg};

const CACHED_MAX: usize = 1024;

pub(crate) type Fill = fn(&Viewpoint, &mut Table);

/// A relation, a database and, if the rows depend on them, a role and a search path.
type Key = (Oid, Oid, Option<(Oid, Vec<Oid>)>);

/// Rows, with the stamp of the catalog that they describe.
#[derive(Default)]
pub(crate) struct Cache(Mutex<HashMap<Key, (u64, Arc<SystemRows>)>>);

pub(crate) fn views() -> Vec<SystemView> {
    let lines = include_str!("relations.txt").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| declare(line).expect("relations.txt is well formed")).collect()
}

fn declare(line: &'static str) -> Option<SystemView> {
    let mut words = line.split(' ');
    let ((schema, name), oid, kind) = (words.next()?.split_once('.')?, words.next()?.parse().ok()?, words.next()?);
    let not_null = words.clone().enumerate().filter(|(_, word)| word.ends_with('!')).map(|(slot, _)| slot).collect();
    let column = |word: &'static str| {
        word.split_once(':').and_then(|(name, ty)| Some((name, Type::from_name(ty.trim_end_matches('!'))?)))
    };
    Some(SystemView {
        table: SystemTable::Provided(rows),
        oid,
        schema: if schema == "pg_catalog" { PG_CATALOG } else { INFORMATION_SCHEMA },
        name,
        columns: words.map(column).collect::<Option<_>>()?,
        not_null,
        is_catalog: kind == "r",
        is_restricted: false,
    })
}

fn rows<'a>(relation: &'static SystemView, style: &'a Style) -> Pending<'a> {
    Box::pin(async move {
        let lookup = Lookup::of(style)?;
        let view = lookup.viewpoint(style);
        if matches!(relation.name, "pg_authid" | "pg_shadow") && !view.is_superuser(view.scope.role) {
            let kind = if relation.is_catalog { "table" } else { "view" };
            return Err(sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied for {kind} {}", relation.name));
        }
        let finish = |table: Table| Arc::new(SystemRows::new(relation.columns.len(), table.values));
        let fill =
            if relation.schema == PG_CATALOG { pg::filler(relation.name) } else { information::filler(relation.name) };
        let Some(fill) = fill else {
            let mut table = Table::new(relation);
            pg::fill_with_state(relation.name, lookup, &view, &mut table).await?;
            return Ok(finish(table));
        };
        let viewer = (!relation.is_catalog).then(|| (view.scope.role, view.search_schemas(&view.scope)));
        let (key, cache) = ((relation.oid, view.scope.database, viewer), &lookup.system.cache.0);
        if let Some((_, rows)) = cache.lock().get(&key).filter(|(stamp, _)| *stamp == view.stamp()) {
            return Ok(rows.clone());
        }
        let mut table = Table::new(relation);
        fill(&view, &mut table);
        let (rows, mut cache) = (finish(table), cache.lock());
        if cache.len() >= CACHED_MAX {
            cache.clear();
        }
        cache.insert(key, (view.stamp(), rows.clone()));
        Ok(rows)
    })
}
