//! A min or max is the first value in an index that has the column in order.

use datafusion_expr::LogicalPlan;
use weft_binder::{AggregateCall, Limit, Relational, Scalar, SortKey};
use weft_functions::Body;
use weft_types::{KeyOrder, SqlResult, Type};

use crate::order::Goal;
use crate::physical::{Node, Physical};
use crate::planner::{ColumnSet, Planner};

fn extreme(AggregateCall { function, args, filter, .. }: &AggregateCall) -> Option<SortKey> {
    let (_, order) =
        [("min", KeyOrder::ASC), ("max", KeyOrder::DESC)].into_iter().find(|key| key.0 == function.name)?;
    let is_plain = filter.is_none() && function.id == function.origin && matches!(function.body, Body::Aggregate(_));
    Some(SortKey { column: args.first().filter(|_| is_plain)?.as_column()?, order })
}

/// Planning a deep input once for each call, at every level, would take for ever.
fn is_shallow(plan: &LogicalPlan, levels: usize) -> bool {
    levels > 0 && plan.inputs().into_iter().all(|input| is_shallow(input, levels - 1))
}

impl Planner<'_> {
    /// The input of an aggregate without groups: if it can be, just one row for each of the calls.
    pub(crate) fn ungrouped_input(
        &mut self,
        node: &Relational,
        calls: &[AggregateCall],
        needed: &ColumnSet,
    ) -> SqlResult<Physical> {
        let keys = calls.iter().map(extreme).collect::<Option<Vec<_>>>();
        let keys = keys.filter(|keys| keys.len() == 1 || is_shallow(&node.inputs[0], 3)).unwrap_or_default();
        let mut ends = Vec::new();
        for &key in &keys {
            let mut input = self.input(node, needed, Goal { order: &[key], limit: Some(1.0) })?;
            let is_ordered = input.order.satisfies(&[key]);
            // Anything more than a scan might give other rows the second time.
            if keys.len() > 1 && !(is_ordered && matches!(input.node, Node::Scan(_))) {
                return self.input(node, needed, Goal::default());
            } else if !is_ordered {
                return Ok(input);
            }
            input.rely_on_order();
            let first = Limit { offset: None, count: Some(Scalar::constant(1i64, Type::Int8)), ties: Vec::new() };
            let present = self.filter(input, vec![self.column(key.column).is_null().negated()]);
            ends.push(Physical { rows: 1.0, ..present.under(1.0, |input| Node::Limit { input, limit: first }) });
        }
        Ok(match ends.len() {
            0 => self.input(node, needed, Goal::default())?,
            1 => ends.remove(0),
            count => {
                let outputs = ends[0].outputs.clone();
                Physical::new(Node::Union(ends), outputs, count as f64)
            }
        })
    }
}
