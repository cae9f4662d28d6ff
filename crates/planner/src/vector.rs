//! Which expressions and nodes the batch engine can run. The planner prices by these rules, and the engine accepts by them.

use weft_binder::{AggregateCall, Op, Scalar, SubqueryKind};
use weft_functions::{Body, Volatility};

use crate::{Node, Physical, PlannedSubplan};

const DEPTH_MAX: usize = 64;

/// The aggregates whose result does not depend on the order of their input, but for the rounding of floats.
const UNORDERED_AGGREGATES: &str = "avg bit_and bit_or bit_xor bool_and bool_or corr count covar_pop covar_samp every max \
                                    min stddev stddev_pop stddev_samp sum var_pop var_samp variance";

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
        is_known && depth < DEPTH_MAX && scalar.args.iter().all(|argument| within(argument, subplans, depth + 1))
    }
    within(scalar, subplans, 0)
}

fn is_mergeable(call: &AggregateCall) -> bool {
    let is_unordered = UNORDERED_AGGREGATES.split(' ').any(|name| name == call.function.name);
    is_unordered && matches!(call.function.body, Body::Aggregate(_)) && call.order.is_empty()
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
            Node::Aggregate { calls, .. } => !self.outputs.is_empty() && calls.iter().all(is_mergeable),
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
