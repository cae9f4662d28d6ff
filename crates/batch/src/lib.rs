//! Runs large subplans on DataFusion's operators, over Arrow batches cut from the stored pages.
//!
//! DataFusion supplies the hash tables, the sorts, the exchange between threads and the accounting of memory. Every
//! expression and aggregate is ours, so both engines compute with the same functions.
//!
//! # Invariants
//! - A subplan is accepted only if its rows, and their order where anything relies on it, are those of the row program.
//! - DataFusion never compares values whose bytes do not order as SQL does: it is given their keys instead.
//! - No work runs on the threads that serve connections and Raft.
//!
//! The setting `weft.engine` is `auto`, `row` or `batch`. Under `auto`, small tables are left to the row program.

mod aggregate;
mod build;
mod compare;
mod engine;
mod error;
mod evaluate;
mod kernel;
mod scan;
mod step;

pub use engine::DataFusionEngine;
