//! Plans statements and runs them as row programs.
//!
//! A [`Plan`] is compiled once and shared between sessions. Running it opens a tree of operators, from which a
//! [`Cursor`] pulls batches of rows. A read of one key skips the tree altogether.
//!
//! # Invariants
//! - A program is immutable. All that changes during a run is in its operators or its cursor.
//! - An operator computes few more rows than it is asked for, so LIMIT bounds what is read, locked and validated.
//! - No loop runs long without passing through `Env::pause`, so a statement can always be cancelled.
//! - What sorts and hash tables hold is counted against the node's budget. They do not spill: past it they fail.

mod accumulate;
mod budget;
mod builtin_trigger;
mod cascade;
mod compiler;
mod cursor;
mod describe;
mod effect;
mod engine;
mod env;
mod explain;
mod expr;
mod integer;
mod operator;
mod plan;
mod revision;
mod routine;
mod rows;
mod scalar;
mod standalone;
mod statistics;
#[cfg(test)]
mod tests;
mod trigger;

pub use weft_binder::{
    Command, ExpressionKind, Loose, POSITION_COLUMN, ResultColumn, cursor_statement, is_set, routine_function,
};
pub use weft_parser::{Literal, LiteralKind};

pub use crate::budget::Budget;
pub use crate::builtin_trigger::BUILT_IN_TRIGGERS;
pub use crate::cursor::Cursor;
pub use crate::describe::{Description, describe};
pub use crate::engine::{BatchEngine, BatchPlan, BatchRun, Engine, Need, Offer, Reservation, Supply};
pub use crate::explain::{Actual, explain_column};
pub use crate::plan::{Plan, Request, plan, plan_load};
pub use crate::routine::{CallSite, Firing, Invocation, Routines};
pub use crate::rows::Rows;
pub use crate::standalone::{Expression, column_default, expression, trigger_condition};
pub use crate::trigger::{Due, Operation, Triggers, trigger_depth};
