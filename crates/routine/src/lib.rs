//! Runs functions, procedures, trigger functions and `DO` blocks.
//!
//! A body in either language is compiled to a `Program`: a flat list of steps over numbered variables. The SQL in a
//! step is planned when it is first reached, with the variables as the plan's arguments, and again if the catalog, the
//! scope or the shape of a record has changed. An expression with no query in it skips planning altogether.
//!
//! Queries run as further steps of the calling statement. What only a session can do, such as DDL, cursors and COMMIT,
//! is asked of it through a [`Link`], which the session serves while the statement runs.
//!
//! # Invariants
//! - A volatile routine sees all earlier writes of its transaction. Any other sees what its caller sees, and writes nothing.
//! - No handler catches a restart: the whole calling statement runs again, unless it has committed.
//! - Every loop checks for a cancel, and calls nest only so deep.

mod caller;
mod control;
mod convert;
mod cursor;
mod frame;
mod library;
mod link;
mod names;
mod plpgsql;
mod program;
mod raise;
mod rows;
mod sql;
mod sql_function;

pub use library::{Library, run_block, run_event_triggers, validate};
pub use link::{Demand, Link, Outcome, Reply, Standing};
pub use sql_function::BODY_PREFIX;
