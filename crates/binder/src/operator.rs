//! The relational operators that are ours rather than DataFusion's.

use std::sync::Arc;

use datafusion_expr::LogicalPlan;
use serde::{Deserialize, Serialize};
use weft_catalog::{Relation, Sequence, SystemView, Table};
use weft_functions::Function;
use weft_txn::{LockMode, LockWait};
use weft_types::{KeyOrder, Oid, SqlError};

use crate::{ColumnId, Scalar};

pub enum Operator {
    /// Its outputs are the table's columns, by slot.
    Table {
        table: Arc<Table>,
        alias: String,
        /// The slots that indexes derive, with their expressions.
        derived: Vec<(usize, Scalar)>,
        /// For a partition, what its bound and those above it say of single slots.
        bounds: Vec<(usize, weft_catalog::Bound)>,
    },
    System(&'static SystemView),
    /// One row: the last value, a zero, and whether the value was handed out.
    Sequence(Arc<Sequence>),
    Values(Vec<Vec<Scalar>>),
    /// The rows that whoever runs the plan gives it.
    Supplied,
    /// The rows of a common table expression.
    Cte(usize),
    /// The rows that the last round of a recursive query added.
    WorkTable(usize),
    /// A condition that has to be evaluated where it was written. No other passes below it.
    Guard(Scalar),
    /// Adds columns from set-returning calls to each input row. The sets run side by side, padded with NULL.
    Expand {
        calls: Vec<(ColumnId, Scalar)>,
        ordinality: Option<ColumnId>,
    },
    /// Runs a subplan for each input row and joins the two.
    Apply {
        is_outer: bool,
        subplan: usize,
        arguments: Vec<Scalar>,
        condition: Scalar,
    },
    Aggregate {
        groups: Vec<ColumnId>,
        calls: Vec<AggregateCall>,
    },
    /// Its input is sorted by partition, then by order.
    Window(Window),
    /// Keeps the first row for each value of the columns.
    Distinct(Vec<ColumnId>),
    Sort(Vec<SortKey>),
    Limit(Limit),
    /// The only row of its input, or a row of NULL if there is none. A second row is an error.
    SingleRow,
    /// INTERSECT or EXCEPT of two inputs, matched by position.
    SetOperation {
        is_except: bool,
        keeps_duplicates: bool,
    },
    /// The first input, then the second over [`Operator::WorkTable`] until it adds nothing.
    Recursive {
        work_table: usize,
        keeps_duplicates: bool,
        /// The common table expressions to compute afresh in each round.
        ctes: Vec<usize>,
    },
    Lock(Vec<RowLock>),
    Modify(Modify),
    Mutate(Box<Mutation>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortKey {
    pub column: ColumnId,
    pub order: KeyOrder,
}

#[derive(Clone, Debug)]
pub struct Limit {
    pub offset: Option<Scalar>,
    pub count: Option<Scalar>,
    /// For WITH TIES, the columns of the ORDER BY.
    pub ties: Vec<ColumnId>,
}

#[derive(Clone, Debug)]
pub struct AggregateCall {
    pub output: ColumnId,
    pub function: &'static Function,
    pub args: Vec<Scalar>,
    pub is_distinct: bool,
    pub filter: Option<Scalar>,
    pub order: Vec<(Scalar, KeyOrder)>,
}

impl AggregateCall {
    pub fn scalars_mut(&mut self) -> impl Iterator<Item = &mut Scalar> {
        self.args.iter_mut().chain(&mut self.filter).chain(self.order.iter_mut().map(|key| &mut key.0))
    }
}

#[derive(Clone, Debug)]
pub struct Window {
    pub partition: Vec<ColumnId>,
    pub order: Vec<SortKey>,
    pub calls: Vec<WindowCall>,
}

#[derive(Clone, Debug)]
pub struct WindowCall {
    pub output: ColumnId,
    pub function: WindowFunction,
    pub args: Vec<Scalar>,
    pub filter: Option<Scalar>,
    pub frame: Frame<Scalar>,
}

impl WindowCall {
    pub fn scalars_mut(&mut self) -> impl Iterator<Item = &mut Scalar> {
        let bounds = [&mut self.frame.start, &mut self.frame.end].into_iter().flat_map(|bound| match bound {
            FrameBound::Unbounded | FrameBound::Current => Vec::new(),
            FrameBound::Count { offset, .. } => vec![offset],
            FrameBound::Distance { is_negative, key, limit } => vec![is_negative, key, limit],
        });
        self.args.iter_mut().chain(&mut self.filter).chain(bounds)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile,
    /// Takes a value, a distance and a default, as does `Lead`.
    Lag,
    Lead,
    FirstValue,
    LastValue,
    NthValue,
    Aggregate(&'static Function),
}

/// The rows around the current one that a window function sees. `E` is the form that its expressions have.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame<E> {
    pub unit: FrameUnit,
    pub start: FrameBound<E>,
    pub end: FrameBound<E>,
    pub exclusion: FrameExclusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameUnit {
    Rows,
    Range,
    Groups,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FrameBound<E> {
    Unbounded,
    Current,
    /// So many rows or groups away.
    Count {
        offset: E,
        is_preceding: bool,
    },
    /// Where `key` reaches the current row's `limit`. `is_negative` tests the offset, and is NULL if that is.
    Distance {
        is_negative: E,
        key: E,
        limit: E,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameExclusion {
    Nothing,
    CurrentRow,
    Group,
    Ties,
}

#[derive(Clone)]
pub struct RowLock {
    pub tables: Vec<Arc<Table>>,
    pub key: LockKey,
    pub mode: LockMode,
    pub wait: LockWait,
    pub skips_locked: bool,
}

#[derive(Clone)]
pub enum LockKey {
    /// The columns that hold the primary key of the only table.
    Columns(Vec<ColumnId>),
    /// The columns that hold each row's table and its encoded key.
    Located([ColumnId; 2]),
}

impl LockKey {
    pub fn columns(&self) -> &[ColumnId] {
        match self {
            LockKey::Columns(columns) => columns,
            LockKey::Located(columns) => columns,
        }
    }
}

/// A plain write to one table. Its outputs are the input's columns and those of `old` and `new`, for each row written.
#[derive(Clone)]
pub struct Modify {
    pub table: Arc<Table>,
    pub action: Action,
    /// By slot, the row as it was. For UPDATE and DELETE these are the input's own columns of the table.
    pub old: Vec<ColumnId>,
    /// By slot, the row as it becomes.
    pub new: Vec<ColumnId>,
    /// Whether the rows it writes are the count that the statement reports.
    pub is_counted: bool,
    /// Whether the input can have the same row of the table twice.
    pub may_repeat: bool,
}

#[derive(Clone)]
pub enum Action {
    /// A value for each slot.
    Insert(Vec<Scalar>),
    /// Slots and their new values.
    Update(Vec<(usize, Scalar)>),
    Delete,
}

/// Any write, taken row by row. Its outputs are those of a [`Modify`].
#[derive(Clone)]
pub struct Mutation {
    /// A table, or a view whose triggers do the writing. All slots are its own.
    pub relation: Relation,
    /// The tables that the input's rows are from, if they are not all the relation's own.
    pub family: Vec<Arc<Table>>,
    /// The table and the key of the row that an input row stands for. A view's old row is in the input.
    pub locator: Option<[Scalar; 2]>,
    /// For MERGE, the column that has the number of each row's step. Otherwise that is the first.
    pub choice: Option<ColumnId>,
    pub may_repeat: bool,
    pub steps: Vec<Step>,
    /// Its update is the second step. That sees the proposed row in `new` until it has made its own.
    pub conflict: Option<Conflict>,
    /// Each is the slots, then the OID of the row's table.
    pub old: Vec<ColumnId>,
    pub new: Vec<ColumnId>,
    pub is_counted: bool,
}

#[derive(Clone)]
pub struct Step {
    pub action: Action,
    pub checks: Vec<RowCheck>,
}

#[derive(Clone)]
pub struct RowCheck {
    pub condition: Scalar,
    pub moment: Moment,
    /// Raised unless the condition is true.
    pub error: SqlError,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// Before anything is done to the old row.
    Existing,
    /// After the BEFORE triggers, and before the table's constraints.
    Proposed,
    Written,
}

#[derive(Clone)]
pub struct Conflict {
    /// The unique indexes whose conflicts are handled, or `None` for all.
    pub arbiters: Option<Vec<Oid>>,
    pub condition: Option<Scalar>,
}

impl Action {
    pub fn scalars_mut(&mut self) -> Vec<&mut Scalar> {
        match self {
            Action::Insert(values) => values.iter_mut().collect(),
            Action::Update(assignments) => assignments.iter_mut().map(|assignment| &mut assignment.1).collect(),
            Action::Delete => Vec::new(),
        }
    }
}

impl Mutation {
    pub fn scalars_mut(&mut self) -> impl Iterator<Item = &mut Scalar> {
        let steps = self.steps.iter_mut().flat_map(|Step { action, checks }| {
            action.scalars_mut().into_iter().chain(checks.iter_mut().map(|check| &mut check.condition))
        });
        steps
            .chain(self.locator.iter_mut().flatten())
            .chain(self.conflict.iter_mut().flat_map(|own| &mut own.condition))
    }
}

/// A query that an expression or an `Apply` node runs.
pub struct Subplan {
    pub plan: LogicalPlan,
    pub outputs: Vec<ColumnId>,
    /// The [`crate::Op::Outer`] slots that its caller fills.
    pub parameters: Vec<ColumnId>,
    /// The common table expressions to compute afresh for each run.
    pub ctes: Vec<usize>,
    pub test: Option<Test>,
}

/// The comparison of `x op ANY (subquery)`.
#[derive(Clone)]
pub struct Test {
    /// The columns that stand for the left side.
    pub operands: Vec<ColumnId>,
    /// Over `operands` and the subplan's outputs.
    pub condition: Scalar,
    /// Whether the condition is just that each operand equals its output, by the values' own order.
    pub is_equality: bool,
}

pub struct Cte {
    pub name: String,
    pub plan: LogicalPlan,
    pub outputs: Vec<ColumnId>,
    pub references: usize,
    /// Whether it may be planned as part of the query that refers to it.
    pub may_inline: bool,
    /// Whether it writes, and so must run even if nothing reads it.
    pub is_write: bool,
}
