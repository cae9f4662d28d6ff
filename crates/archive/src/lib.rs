//! Backups in a folder or a bucket: taking, checking and restoring them. It runs in the `weft` command, not in a node.
//!
//! A [`Place`] holds any number of backups. Each is a folder of data files and a manifest beside it, which lists the
//! compressed *sections* of those files with their checksums. An incremental backup names the one before it, and a
//! restore merges such a chain key by key. `docs/backup.md` describes the files.
//!
//! # Invariants
//! - The manifest is written last, once all that it lists is durable. Without one there is no backup.
//! - No byte is used before its checksum has been verified.
//! - Memory holds a few sections for each backup of the chain, whatever the size of the data.

mod bucket;
mod manifest;
mod merge;
mod place;
mod progress;
mod restore;
mod section;
mod take;

pub use manifest::{Manifest, print_time};
pub use place::Place;
pub use restore::{Restored, restore, verify};
pub use take::{BackupOptions, take};
