//! What a node does for a backup or a restore. The files are `weft-archive`'s, on the client: no node touches them.
//!
//! A backup is the pages of every storage, the catalog's included, read at one timestamp, with the versions that lead
//! back from there or forward from the backup before. It travels as `COPY weft.backup TO STDOUT`, and returns as
//! `COPY weft.restore FROM STDIN`.
//!
//! # Invariants
//! - A read keeps no state but a pin on the versions that it needs, so it can go on through any node.
//! - A restore fills storages that nothing refers to, and that are marked to be destroyed. One transaction then adds the
//!   definitions and takes the marks off. So one that is interrupted leaves nothing that SQL can see.
//! - Rows are never decoded: a restore changes only the ids at the front of their keys.

mod load;
pub mod protocol;
mod read;
mod relocation;
mod selection;
mod template;

pub use load::Load;
pub use read::Read;
pub use selection::Selection;
pub use template::copy_database;
