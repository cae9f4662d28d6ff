//! Which expressions and nodes the batch engine can run. The planner prices by these rules, and the engine accepts by them.

use weft_binder::{
    Frame, FrameBound, FrameExclusion, FrameUnit, Op, Scalar, SubqueryKind, Window, WindowCall, WindowFunction,
};
use weft_functions::{Body, Function, Volatility};
use weft_types::Type;

use crate::{Node, Physical, PlannedSubplan};

const DEPTH_MAX: usize = 64;

/// The aggregates whose result does not depend on the order of their input, but for the rounding of floats.
const UNORDERED_AGGREGATES: &str = "avg bit_and bit_or bit_xor bool_and bool_or corr count covar_pop covar_samp every max \
                                    min stddev stddev_pop stddev_samp sum var_pop var_samp variance";

/// Whether an array of cells can hold every value of the type. Those of a `record` have shapes of their own.
pub fn has_array(ty: Type) -> bool {
    ty.scalar().oid() != Type::Record.oid() && !ty.is_polymorphic()
}

/// Whether it can be computed on any thread, and in any order of rows.
pub(crate) fn is_vectorizable(scalar: &Scalar, subplans: &[Option<PlannedSubplan>]) -> bool {
    fn within(scalar: &Scalar, subplans: &[Option<PlannedSubplan>], depth: usize) -> bool {
        let is_known = match &scalar.op {
            Op::Call(function) => {
                matches!(function.body, Body::Scalar(_)) && function.volatility != Volatility::Volatile
            }
            // One that is the same for all rows is run beforehand.
            Op::Subquery(subquery) if subquery.kind == SubqueryKind::Any => {
                let test = subplans[subquery.subplan].as_ref().and_then(|subplan| subplan.test.as_ref());
                !subquery.is_varying && scalar.args.len() == 1 && test.is_some_and(|test| test.is_equality)
            }
            Op::Subquery(subquery) => !subquery.is_varying,
            Op::Outer(_) | Op::Policy => false,
            op => op.volatility() != Volatility::Volatile,
        };
        is_known
            && has_array(scalar.ty)
            && depth < DEPTH_MAX
            && scalar.args.iter().all(|argument| within(argument, subplans, depth + 1))
    }
    within(scalar, subplans, 0)
}

fn is_mergeable(function: &Function) -> bool {
    let is_unordered = UNORDERED_AGGREGATES.split(' ').any(|name| name == function.name);
    is_unordered && matches!(function.body, Body::Aggregate(_)) && has_array(function.returns)
}

/// It ranks, or looks a number of rows away, or aggregates the whole partition.
fn has_kernel(call: &WindowCall, window: &Window) -> bool {
    let Frame { unit, start, end, exclusion } = &call.frame;
    let all_are_peers = window.order.is_empty() && *unit != FrameUnit::Rows && *end == FrameBound::Current;
    let is_whole = *start == FrameBound::Unbounded && (*end == FrameBound::Unbounded || all_are_peers);
    let is_plain = [start, end].iter().all(|bound| matches!(bound, FrameBound::Unbounded | FrameBound::Current));
    match call.function {
        WindowFunction::RowNumber
        | WindowFunction::Rank
        | WindowFunction::DenseRank
        | WindowFunction::Lag
        | WindowFunction::Lead => is_plain,
        WindowFunction::Aggregate(function) => {
            is_mergeable(function) && is_whole && *exclusion == FrameExclusion::Nothing && call.filter.is_none()
        }
        _ => false,
    }
}

impl Physical {
    /// The expressions that the node itself evaluates, if it only reads.
    pub fn scalars(&self) -> Vec<&Scalar> {
        match &self.node {
            Node::Scan(scan) => scan.conditions.iter().collect(),
            Node::Filter { predicate, .. } => vec![predicate],
            Node::Project { exprs, .. } | Node::Expand { calls: exprs, .. } => exprs.iter().collect(),
            Node::HashJoin(join) | Node::LookupJoin(join) | Node::InterleavedJoin(join, _) => {
                join.keys.iter().flat_map(|(left, right)| [left, right]).chain(&join.residual).collect()
            }
            Node::Aggregate { calls, .. } => {
                calls.iter().flat_map(|call| call.args.iter().chain(&call.filter)).collect()
            }
            Node::Window { window, .. } => window.calls.iter().flat_map(|call| &call.args).collect(),
            Node::Limit { limit, .. } => limit.offset.iter().chain(&limit.count).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether the node can take its input, and give its rows, in batches and in no order.
    pub fn is_vectorizable(&self, subplans: &[Option<PlannedSubplan>]) -> bool {
        let is_known = match &self.node {
            Node::Scan(scan) => {
                let is_plain = scan.is_whole() && scan.is_covering() && !scan.keeps_order && scan.lock.is_none();
                return scan.is_bulk || is_plain;
            }
            Node::Filter { .. } | Node::Project { .. } | Node::Union(_) => true,
            Node::HashJoin(join) => !join.keys.is_empty(),
            Node::Aggregate { calls, .. } => {
                !self.outputs.is_empty()
                    && calls.iter().all(|call| is_mergeable(call.function) && call.order.is_empty())
            }
            Node::Window { input, window } if let Node::Sort { keys, .. } = &input.node => {
                let is_sorted_by = |id| keys.iter().any(|key| key.column == id);
                let has_keys =
                    window.partition.iter().copied().chain(window.order.iter().map(|key| key.column)).all(is_sorted_by);
                has_keys && !keys.is_empty() && window.calls.iter().all(|call| has_kernel(call, window))
            }
            Node::Distinct { keys, .. } => {
                let is_same_set = keys.iter().all(|key| self.outputs.contains(key));
                is_same_set && !keys.is_empty() && self.outputs.iter().all(|output| keys.contains(output))
            }
            _ => false,
        };
        is_known && self.has_vectorizable_scalars(subplans)
    }

    pub fn has_vectorizable_scalars(&self, subplans: &[Option<PlannedSubplan>]) -> bool {
        self.scalars().into_iter().all(|scalar| is_vectorizable(scalar, subplans))
    }
}
