//! Decides which subplans this engine runs, and keeps its own copy of each.
//!
//! Only a subplan that reads all its input before its first row is taken: an aggregate, a DISTINCT or a sort. Below
//! such a root, rows flow through several threads in no order.

use std::sync::Arc;

use weft_binder::{AggregateCall, ColumnId, Columns, Limit, Scalar, SortKey};
use weft_planner::{JoinKind, Node, Physical};

use crate::evaluate::can_evaluate;
use crate::scan::Source;

const DEPTH_MAX: usize = 48;

/// The aggregates whose result does not depend on the order of their input, but for the rounding of floats.
const UNORDERED_AGGREGATES: [&str; 17] = [
    "avg",
    "bit_and",
    "bit_or",
    "bit_xor",
    "bool_and",
    "bool_or",
    "count",
    "every",
    "max",
    "min",
    "stddev",
    "stddev_pop",
    "stddev_samp",
    "sum",
    "var_pop",
    "var_samp",
    "variance",
];

pub(crate) struct Step {
    pub operation: Operation,
    pub inputs: Vec<Step>,
    /// Each as a reference to its column.
    pub outputs: Vec<Scalar>,
}

pub(crate) enum Operation {
    Scan(Arc<Source>),
    Filter(Scalar),
    Project(Vec<Scalar>),
    Join {
        kind: JoinKind,
        keys: Vec<(Scalar, Scalar)>,
        residual: Option<Scalar>,
    },
    /// The groups are the first outputs.
    Aggregate(Vec<AggregateCall>),
    Union,
    Sort(Vec<SortKey>),
    /// Over a sort, perhaps with a projection between.
    Limit(Limit),
}

fn evaluable<'a>(scalars: impl IntoIterator<Item = &'a Scalar>) -> Option<()> {
    scalars.into_iter().all(can_evaluate).then_some(())
}

fn keeps_order(plan: &Physical) -> bool {
    matches!(&plan.node, Node::Scan(scan) if scan.keeps_order) || plan.inputs().into_iter().any(keeps_order)
}

impl Step {
    pub fn accept(plan: &Physical, columns: &Columns) -> Option<Step> {
        match &plan.node {
            Node::Aggregate { .. } => Step::unordered(plan, columns, 0),
            Node::Distinct { .. } => Step::unordered(plan, columns, 0).filter(|_| !keeps_order(plan)),
            Node::Sort { .. } => Step::sorted(plan, columns),
            Node::Limit { input, limit } if limit.ties.is_empty() => {
                evaluable(limit.offset.iter().chain(&limit.count))?;
                Some(Step::new(plan, columns, Operation::Limit(limit.clone()), vec![Step::sorted(input, columns)?]))
            }
            _ => None,
        }
    }

    fn new(plan: &Physical, columns: &Columns, operation: Operation, inputs: Vec<Step>) -> Step {
        Step { operation, inputs, outputs: plan.outputs.iter().map(|&id| Scalar::column(id, columns)).collect() }
    }

    fn sorted(plan: &Physical, columns: &Columns) -> Option<Step> {
        let (operation, input) = match &plan.node {
            Node::Sort { input, keys } if !keys.is_empty() => {
                (Operation::Sort(keys.clone()), Step::unordered(input, columns, 0)?)
            }
            Node::Project { input, exprs } if matches!(input.node, Node::Sort { .. }) => {
                evaluable(exprs)?;
                (Operation::Project(exprs.clone()), Step::sorted(input, columns)?)
            }
            _ => return None,
        };
        Some(Step::new(plan, columns, operation, vec![input]))
    }

    fn unordered(plan: &Physical, columns: &Columns, depth: usize) -> Option<Step> {
        let operation = match &plan.node {
            _ if depth > DEPTH_MAX => return None,
            Node::Scan(scan) if scan.is_whole() && scan.lock.is_none() => {
                Operation::Scan(Arc::new(Source::new(&scan.table, scan.index(), &scan.slots)?))
            }
            Node::Filter { predicate, .. } => evaluable([predicate]).map(|()| Operation::Filter(predicate.clone()))?,
            Node::Project { exprs, .. } => evaluable(exprs).map(|()| Operation::Project(exprs.clone()))?,
            Node::HashJoin(join) | Node::InterleavedJoin(join, _) if !join.keys.is_empty() => {
                evaluable(join.keys.iter().flat_map(|(left, right)| [left, right]).chain(&join.residual))?;
                Operation::Join { kind: join.kind, keys: join.keys.clone(), residual: join.residual.clone() }
            }
            Node::Aggregate { calls, .. } if !plan.outputs.is_empty() && calls.iter().all(is_mergeable) => {
                Operation::Aggregate(calls.clone())
            }
            Node::Distinct { keys, .. } if is_same_set(keys, &plan.outputs) => Operation::Aggregate(Vec::new()),
            Node::Union(_) => Operation::Union,
            _ => return None,
        };
        let inputs = plan.inputs().into_iter().map(|input| Step::unordered(input, columns, depth + 1));
        Some(Step::new(plan, columns, operation, inputs.collect::<Option<_>>()?))
    }

    pub fn ids(&self) -> Vec<ColumnId> {
        self.outputs.iter().filter_map(Scalar::as_column).collect()
    }

    pub fn sources(&self) -> Vec<&Source> {
        match &self.operation {
            Operation::Scan(source) => vec![source],
            _ => self.inputs.iter().flat_map(Step::sources).collect(),
        }
    }
}

fn is_same_set(keys: &[ColumnId], outputs: &[ColumnId]) -> bool {
    !keys.is_empty()
        && keys.iter().all(|key| outputs.contains(key))
        && outputs.iter().all(|output| keys.contains(output))
}

fn is_mergeable(call: &AggregateCall) -> bool {
    let is_plain = !call.is_distinct && call.order.is_empty() && UNORDERED_AGGREGATES.contains(&call.function.name);
    is_plain && evaluable(call.args.iter().chain(&call.filter)).is_some()
}
