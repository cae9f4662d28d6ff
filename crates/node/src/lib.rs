//! The threads, sockets and files that run a node: all the I/O that the replication and transaction crates leave out.
//!
//! Requests run on the caller's tokio runtime. The Raft driver has a thread, since it waits on the log. Heartbeats and
//! clock samples have another, so that a busy node keeps its leases.

mod data_folder;
mod disk;
mod driving;
mod env;
mod node;
mod offline;
mod peer;
mod repair;
#[cfg(test)]
mod tests;

pub use data_folder::DataFolder;
pub use node::{Node, NodeConfig, listen};
pub use offline::{StoppedNode, recover};
pub use peer::generate_secret;
