//! `weft check` and `weft recover`, which read the folders of nodes that are not running.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use weft_catalog::{Definitions, Object};
use weft_kv::{Columns, StorageId, Timestamp};
use weft_node::StoppedNode;
use weft_store::{ScanSpec, Verified};

const PAGES_AT_ONCE: usize = 1 << 16;

pub fn check(data: &Path) -> Result<()> {
    let node = open(data)?;
    println!("The log is sound.");
    let mut verified = Verified::default();
    while node.host().store().verify(&mut verified, PAGES_AT_ONCE) {
        eprintln!("Read {}", ByteSize(verified.bytes));
    }
    println!("Read {} pages, {}.", verified.pages, ByteSize(verified.bytes));
    // The definitions may be damaged too, or on other nodes.
    let names = storage_names(&node).unwrap_or_default();
    for (storage, damage) in &verified.damaged {
        println!("In {}: {damage}", names.get(storage).cloned().unwrap_or(format!("storage {}", storage.0)));
    }
    ensure!(verified.damaged.is_empty(), "{} is damaged (bad pages: {})", data.display(), verified.damaged.len());
    node.check_structure()?;
    println!("{} is sound.", data.display());
    Ok(())
}

pub fn recover(from: &[PathBuf], data: &Path) -> Result<()> {
    let survivors = from.iter().map(|path| open(path)).collect::<Result<Vec<_>>>()?;
    let node = weft_node::recover(&survivors, data).context("cannot recover")?;
    println!(
        "{} is now node {node}, the only one of a new cluster. Start it, and join empty nodes to it.",
        data.display()
    );
    println!("The last commits before the failure may be missing, or be there only in part.");
    Ok(())
}

fn open(data: &Path) -> Result<StoppedNode> {
    StoppedNode::open(data).with_context(|| format!("cannot read {}", data.display()))
}

fn storage_names(node: &StoppedNode) -> Result<BTreeMap<StorageId, String>> {
    let (storage, span) = (Definitions::STORAGE, Definitions::span());
    let mut spec =
        ScanSpec { storage, span, at: Timestamp::MAX, columns: Columns::ALL, reverse: false, max_rows: usize::MAX };
    let mut names = BTreeMap::new();
    while !spec.span.is_empty() {
        let chunk = node.host().store().view().scan(&spec)?;
        for row in
            chunk.slices.iter().flat_map(|slice| slice.rows.clone().filter_map(|row| slice.page.row(row, Columns::ALL)))
        {
            let object = Definitions::decode(&row)?;
            let name = format!("{} \"{}\"", object.kind(), object.name());
            names.extend(object.storages().into_iter().map(|(storage, _)| (storage, name.clone())));
            if let Object::Table(table) = &object {
                names.extend(
                    table.indexes.iter().map(|index| (index.storage, format!("index \"{}\" of {name}", index.name))),
                );
            }
        }
        spec.span = spec.remainder(&spec.span, &chunk.covered);
    }
    Ok(names)
}
