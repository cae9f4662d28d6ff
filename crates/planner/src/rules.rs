//! The part of planning that DataFusion's optimizer does.

use std::sync::{Arc, LazyLock};

use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_expr::LogicalPlan;
use datafusion_optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion_optimizer::push_down_filter::PushDownFilter;
use datafusion_optimizer::{Optimizer, OptimizerContext};
use weft_binder::{Cte, Definitions, Operator, Relational, Scalar, plan_error};
use weft_types::SqlResult;

use crate::join_rules::{postpone_outer_joins, share_constants};

/// A filter grows with each query that it is moved into, so only the first few of a statement are inlined.
const INLINED_CTES_MAX: usize = 64;

static OPTIMIZER: LazyLock<Optimizer> =
    LazyLock::new(|| Optimizer::with_rules(vec![Arc::new(EliminateOuterJoin::new()), Arc::new(PushDownFilter::new())]));
static ONE_PASS: LazyLock<OptimizerContext> = LazyLock::new(|| OptimizerContext::new().with_max_passes(1));
/// A filter has to reach an outer join to reduce it, and can only then move further down.
static SEVERAL_PASSES: LazyLock<OptimizerContext> = LazyLock::new(|| OptimizerContext::new().with_max_passes(4));

/// Optimizes `plan` down to the nodes that hide their inputs.
pub(crate) fn optimize(plan: LogicalPlan, definitions: &Definitions) -> SqlResult<LogicalPlan> {
    let plan = if definitions.ctes.is_empty() { plan } else { inline_ctes(plan, definitions)? };
    let has = |test: fn(&LogicalPlan) -> bool| plan.exists(|node| Ok(test(node))).map_err(plan_error);
    let can_move_filter = |node: &LogicalPlan| match node {
        LogicalPlan::Filter(filter) => !filter.input.inputs().is_empty(),
        LogicalPlan::Join(join) => join.filter.is_some(),
        _ => false,
    };
    if !has(can_move_filter)? {
        return Ok(plan);
    }
    let has_outer_join = has(|node| matches!(node, LogicalPlan::Join(join) if join.join_type.is_outer()))?;
    let context: &OptimizerContext = if has_outer_join { &SEVERAL_PASSES } else { &ONE_PASS };
    let push_filters = |plan| OPTIMIZER.optimize(plan, context, |_, _| {});
    let rewrite = || {
        let shared = push_filters(plan)?.transform_down(share_constants)?;
        let plan = if shared.transformed { push_filters(shared.data)? } else { shared.data };
        if has_outer_join { plan.transform_up(postpone_outer_joins).data() } else { Ok(plan) }
    };
    rewrite().map_err(plan_error)
}

fn inline_ctes(plan: LogicalPlan, definitions: &Definitions) -> SqlResult<LogicalPlan> {
    let inline = |node: LogicalPlan| {
        if let Some(reference) = Relational::of(&node)
            && let Operator::Cte(id @ ..INLINED_CTES_MAX) = *reference.operator
            && let cte @ Cte { may_inline: true, references: 1, .. } = &definitions.ctes[id]
        {
            let columns = &definitions.columns;
            let values =
                reference.outputs.iter().zip(&cte.outputs).map(|(&to, &from)| (to, Scalar::column(from, columns)));
            let renamed = columns.project(cte.plan.clone(), values.collect());
            return renamed
                .map(Transformed::yes)
                .map_err(|error| datafusion_common::DataFusionError::External(error.into()));
        }
        Ok(Transformed::no(node))
    };
    Ok(plan.transform_down(inline).map_err(plan_error)?.data)
}
