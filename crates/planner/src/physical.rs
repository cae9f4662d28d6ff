//! The plan that is run: a plain tree that names no DataFusion type.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_binder::{AggregateCall, ColumnId, Limit, Modify, Mutation, RowLock, Scalar, SortKey, Window};
use weft_catalog::{Index, Sequence, SystemView, Table};
use weft_functions::Comparison;
use weft_txn::{LockMode, LockWait};
use weft_types::{KeyOrder, Oid};

use crate::order::Order;

pub struct Physical {
    pub node: Node,
    /// The columns of its rows, in order.
    pub outputs: Vec<ColumnId>,
    /// An estimate.
    pub rows: f64,
    pub(crate) order: Order,
}

/// Unless a node says otherwise, its outputs are those of its input.
pub enum Node {
    Scan(Scan),
    System {
        view: &'static SystemView,
        /// The column of each output.
        slots: Vec<usize>,
        /// A column, and the value that the rows have in it.
        key: Option<(usize, Scalar)>,
    },
    Sequence(Arc<Sequence>),
    Values(Vec<Vec<Scalar>>),
    Supplied,
    Cte(usize),
    WorkTable(usize),
    Filter {
        input: Box<Physical>,
        predicate: Scalar,
    },
    /// One expression for each output.
    Project {
        input: Box<Physical>,
        exprs: Vec<Scalar>,
    },
    /// Gives the input's columns, a column for each call, and perhaps the row's number within its set.
    Expand {
        input: Box<Physical>,
        calls: Vec<Scalar>,
        has_ordinality: bool,
    },
    /// Holds the right side in memory. Without keys it is a nested loop.
    HashJoin(Join),
    /// The right side is a [`Scan`] whose ranges name columns of the left. There are no keys.
    LookupJoin(Join),
    /// Merges sides that lie together in the key space, and so arrive in this order of the keys.
    InterleavedJoin(Join, Vec<KeyOrder>),
    /// Its outputs are drawn from the input and the subplan.
    Apply {
        input: Box<Physical>,
        kind: JoinKind,
        subplan: usize,
        arguments: Vec<Scalar>,
        residual: Option<Scalar>,
    },
    /// Gives the groups, then the calls.
    Aggregate {
        input: Box<Physical>,
        groups: Vec<ColumnId>,
        calls: Vec<AggregateCall>,
    },
    /// Gives the input's columns, then the calls.
    Window {
        input: Box<Physical>,
        window: Window,
    },
    /// Keeps the first row for each value of the keys.
    Distinct {
        input: Box<Physical>,
        keys: Vec<ColumnId>,
    },
    Sort {
        input: Box<Physical>,
        keys: Vec<SortKey>,
    },
    Limit {
        input: Box<Physical>,
        limit: Limit,
    },
    SingleRow(Box<Physical>),
    /// The inputs of this node and of the next two match its outputs by position.
    Union(Vec<Physical>),
    SetOperation {
        inputs: Box<[Physical; 2]>,
        is_except: bool,
        keeps_duplicates: bool,
    },
    Recursive {
        inputs: Box<[Physical; 2]>,
        work_table: usize,
        keeps_duplicates: bool,
        ctes: Vec<usize>,
    },
    Lock {
        input: Box<Physical>,
        locks: Vec<RowLock>,
    },
    /// Its outputs are drawn from the input and from the old and new rows. An insert's input starts with its row.
    Modify {
        input: Box<Physical>,
        modify: Box<Modify>,
    },
    Mutate {
        input: Box<Physical>,
        mutation: Box<Mutation>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
}

/// A join's outputs are drawn from both sides. It keeps the order of the left, unless it is a full join.
pub struct Join {
    pub kind: JoinKind,
    pub left: Box<Physical>,
    pub right: Box<Physical>,
    /// Pairs that must be equal by the values' own order, and not NULL.
    pub keys: Vec<(Scalar, Scalar)>,
    pub residual: Option<Scalar>,
}

pub struct Scan {
    pub table: Arc<Table>,
    pub alias: String,
    pub index: Oid,
    /// It reads the rows that lie in any of these, once each and in key order.
    pub ranges: Vec<KeyRange>,
    /// The terms from which the ranges were made.
    pub conditions: Vec<Scalar>,
    /// The table's slot for each output.
    pub slots: Vec<usize>,
    pub is_reverse: bool,
    /// Whether a node above relies on the order of the rows.
    pub keeps_order: bool,
    /// Whether it is meant for the batch engine. It then reads a few ranges of the primary index.
    pub is_bulk: bool,
    /// Set only on a lookup of primary keys, which then reads its rows by locking them.
    pub lock: Option<(LockMode, LockWait)>,
    /// Set only on a scan of a whole table, which may then skip rows that a filter above it would refuse.
    pub narrowing: Option<Box<Narrowing>>,
}

/// A search of an inverted index.
pub struct Narrowing {
    pub index: Oid,
    /// The position in the index's key.
    pub column: usize,
    pub operator: &'static str,
    pub operand: Scalar,
}

/// The default is the whole index.
#[derive(Clone, Default)]
pub struct KeyRange {
    /// For each leading key column, the values that it may have.
    pub prefix: Vec<KeyChoice>,
    /// How the next key column compares with these values.
    pub bounds: Vec<(Comparison, Scalar)>,
    /// LIKE patterns for that column. What comes before the first wildcard bounds it too.
    pub patterns: Vec<Scalar>,
}

#[derive(Clone)]
pub enum KeyChoice {
    /// Any of these that is not NULL.
    Values(Vec<Scalar>),
    Null,
    /// Any element of this array but NULL.
    Elements(Scalar),
    /// Any value but NULL that an uncorrelated subplan gives.
    Subplan(usize),
}

impl KeyRange {
    /// Whether it is a list of whole keys of `index`.
    pub(crate) fn is_points(&self, index: &Index) -> bool {
        let has_null = self.prefix.iter().any(|choice| matches!(choice, KeyChoice::Null));
        (index.is_unique || index.is_primary) && self.prefix.len() == index.declared && !has_null
    }

    /// The values of the prefix, if it has just one for each column.
    pub fn single_prefix(&self) -> Option<Vec<&Scalar>> {
        let single = self.prefix.iter().map(|choice| match choice {
            KeyChoice::Values(values) if values.len() == 1 => values.first(),
            _ => None,
        });
        single.collect()
    }
}

impl Scan {
    pub fn index(&self) -> &Index {
        self.table.index(self.index).expect("the planner chose one of the table's indexes")
    }

    /// Whether the index has all that is read, so that the table's own rows are left alone.
    pub fn is_covering(&self) -> bool {
        let index = self.index();
        self.slots.iter().all(|&slot| index.covers(slot))
    }

    pub fn is_whole(&self) -> bool {
        self.conditions.is_empty() && self.narrowing.is_none() && self.index().predicate.is_none()
    }

    /// Whether it reads only whole keys.
    pub fn is_lookup(&self) -> bool {
        self.ranges.iter().all(|range| range.is_points(self.index()))
    }

    /// The key, if it reads just one.
    pub fn point(&self) -> Option<Vec<&Scalar>> {
        if let ([range], true) = (&self.ranges[..], self.is_lookup()) { range.single_prefix() } else { None }
    }
}

impl Physical {
    pub(crate) fn new(node: Node, outputs: Vec<ColumnId>, rows: f64) -> Physical {
        Physical { node, outputs, rows, order: Order::default() }
    }

    /// Puts a node on top that keeps the columns and the order, and about `fraction` of the rows.
    pub(crate) fn under(mut self, fraction: f64, node: impl FnOnce(Box<Physical>) -> Node) -> Physical {
        let (outputs, order) = (self.outputs.clone(), std::mem::take(&mut self.order));
        Physical { outputs, order, rows: self.rows * fraction, node: node(Box::new(self)) }
    }

    pub fn inputs(&self) -> Vec<&Physical> {
        match &self.node {
            Node::Scan(_) | Node::System { .. } | Node::Sequence(_) | Node::Values(_) => Vec::new(),
            Node::Cte(_) | Node::WorkTable(_) | Node::Supplied => Vec::new(),
            Node::HashJoin(join) | Node::LookupJoin(join) | Node::InterleavedJoin(join, _) => {
                vec![&join.left, &join.right]
            }
            Node::Union(inputs) => inputs.iter().collect(),
            Node::SetOperation { inputs, .. } | Node::Recursive { inputs, .. } => inputs.iter().collect(),
            Node::Filter { input, .. }
            | Node::Project { input, .. }
            | Node::Expand { input, .. }
            | Node::Apply { input, .. }
            | Node::Aggregate { input, .. }
            | Node::Window { input, .. }
            | Node::Distinct { input, .. }
            | Node::Mutate { input, .. }
            | Node::Sort { input, .. }
            | Node::Limit { input, .. }
            | Node::SingleRow(input)
            | Node::Lock { input, .. }
            | Node::Modify { input, .. } => vec![input],
        }
    }

    /// Whether its rows come in an order that a sort gave them.
    pub(crate) fn is_sorted(&self) -> bool {
        !self.order.keys.is_empty() && self.order.source.is_none()
    }

    /// Marks the scan from which this node's order comes.
    pub(crate) fn rely_on_order(&mut self) {
        match &mut self.node {
            Node::Scan(scan) => scan.keeps_order = true,
            Node::HashJoin(join) | Node::LookupJoin(join) | Node::InterleavedJoin(join, _) => join.left.rely_on_order(),
            Node::Filter { input, .. }
            | Node::Project { input, .. }
            | Node::Expand { input, .. }
            | Node::Apply { input, .. }
            | Node::Window { input, .. }
            | Node::Distinct { input, .. }
            | Node::Limit { input, .. }
            | Node::Lock { input, .. } => input.rely_on_order(),
            _ => {}
        }
    }
}
