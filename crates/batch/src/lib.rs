//! Runs large subplans on DataFusion's operators, over Arrow batches.
//!
//! DataFusion supplies the hash tables, the sorts, the spilling and the exchange between threads. The scans, the
//! expressions and the aggregates are ours, so both engines give the same values and the same errors.
//!
//! A scan takes a table by *segments* of some 60,000 rows. It keeps their columns in a cache, encoded by dictionary
//! where that pays, and uses them again once the split's leader confirms that they have not changed. What the engine
//! cannot run itself, such as a function in FROM or an index scan, the row program runs first and feeds to it.
//!
//! # Invariants
//! - A subplan is accepted only if its rows, and their order where anything relies on it, are those of the row program.
//! - A cached column gives exactly what a scan at the statement's snapshot would, and is validated at commit like one.
//! - DataFusion never compares values whose bytes do not order as SQL does: it is given their keys instead.
//! - Operators and the cache draw on the node's one budget, and the cache gives way.
//! - No operator runs on the threads that serve connections and Raft.
//!
//! The setting `weft.engine` is `auto`, `row` or `batch`. Under `auto`, small tables are left to the row program.

mod aggregate;
mod build;
mod compare;
mod decimal;
mod engine;
mod error;
mod evaluate;
mod kernel;
mod members;
mod pool;
mod scan;
mod shortcut;
mod stage;
mod step;
#[cfg(test)]
mod tests;
mod window;

pub use engine::DataFusionEngine;

const BATCH_ROWS: usize = 8192;
