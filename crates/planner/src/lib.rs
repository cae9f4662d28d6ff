//! Turns a bound statement into a [`Physical`] plan.
//!
//! DataFusion's optimizer moves filters down and reduces outer joins to inner ones. Its other rules are left out:
//! they fold constants and coerce types in ways that PostgreSQL does not. One pass from the top then folds constants,
//! drops unused columns, orders joins, picks indexes and key ranges, and leaves out the sorts that key order makes
//! needless.
//!
//! # Invariants
//! - A plan is right for all values of its arguments: key ranges are expressions, evaluated when it runs.
//! - A literal whose value shaped the plan is reported as pinned.
//!
//! A statement is first planned from guesses: all tables count as equally large, and the estimates favour the plans
//! whose cost follows the size of their result. If its tables turn out to be large, [`Revisable`] plans it again from
//! samples, once for the row program and once *in bulk*, for the batch engine.

mod access;
mod bulk;
mod cost;
mod estimate;
mod explain;
mod extremes;
mod fold;
mod join;
mod join_order;
mod join_rules;
mod order;
mod partial;
mod physical;
mod planner;
mod prune;
mod revise;
mod rules;
mod statistics;
mod unnest;
mod vector;

use std::sync::Arc;

use weft_binder::{BoundStatement, ColumnId, Command, Definitions, Test};
use weft_types::{SqlResult, Type, Value};

pub use crate::bulk::implied_term;
pub use crate::explain::{Described, explain};
pub use crate::physical::*;
use crate::planner::Planner;
pub use crate::revise::{LARGE_ROWS, Preference, Revisable};
pub use crate::statistics::{Evidence, TableStatistics};
pub use crate::vector::has_array;

/// A statement's plan, with all that it refers to by number.
pub struct Planned {
    pub root: Physical,
    /// `None` where nothing is left that would run it, as in `ctes`.
    pub subplans: Vec<Option<PlannedSubplan>>,
    pub ctes: Vec<Option<PlannedCte>>,
    pub definitions: Arc<Definitions>,
    /// Whether it was made for the batch engine, and relies on no order but that of its sorts.
    pub is_bulk: bool,
    /// What each argument is read from, for a statement without parameters.
    pub lifted: Vec<Lifted>,
    /// The literals that must be the same for the plan to serve another text.
    pub pinned: Vec<usize>,
}

pub struct PlannedSubplan {
    pub plan: Physical,
    pub parameters: Vec<ColumnId>,
    pub ctes: Vec<usize>,
    pub test: Option<Test>,
    /// Of one run, if it was planned from samples.
    price: f64,
}

pub struct PlannedCte {
    pub name: String,
    pub plan: Physical,
    pub is_write: bool,
}

#[derive(Clone, Debug)]
pub struct Lifted {
    pub literal: usize,
    pub is_negated: bool,
    pub ty: Type,
    /// Its value in the text that was planned.
    example: Value,
}

/// `literals` is how many literal tokens the statement was bound with. The root's outputs are the statement's results.
pub fn plan_statement(statement: BoundStatement, literals: usize) -> SqlResult<(Planned, Option<Revisable>)> {
    let results: Vec<ColumnId> = statement.results.iter().flatten().map(|result| result.0).collect();
    let kept = matches!(statement.command, Command::Select | Command::Insert).then(|| statement.plan.clone());
    let mut planner = Planner::new(Arc::new(statement.definitions), literals);
    let root = planner.plan_exactly(statement.plan, &results)?;
    let planned = planner.finish(root)?;
    let revisable = kept.and_then(|plan| Revisable::new(&planned, plan, results, literals));
    Ok((planned, revisable))
}
