//! Plans a block of inner joins and filters: takes it apart into leaves and terms, then joins the leaves one at a time.

use std::collections::HashMap;

use datafusion_common::JoinType;
use datafusion_expr::{Expr, LogicalPlan, Projection};
use weft_binder::{ColumnId, Op, Operator, Relational, Scalar, column_ids, raise};
use weft_functions::Comparison;
use weft_types::{SqlResult, sql_error};

use crate::access::TableLeaf;
use crate::bulk::{BULK_LEAVES_MAX, implied_term};
use crate::estimate::{BUILD_COST, SORT_COST};
use crate::join::{Input, Leaf};
use crate::order::Goal;
use crate::planner::{ColumnSet, Planner, with_columns};
use crate::vector::is_vectorizable;
use crate::{JoinKind, Node, Physical};

/// Choosing an order takes time cubic in the number of leaves.
const LEAVES_MAX: usize = 500;
/// With more leaves than this, only the smallest is tried as the first.
const FIRST_LEAF_TRIALS_MAX: usize = 8;
/// The most nested projections that are moved above the joins. Each can multiply the size of an expression.
const HOISTED_DEPTH_MAX: usize = 3;

/// Inner joins and filters, with their order forgotten.
#[derive(Default)]
struct Block<'p> {
    leaves: Vec<&'p LogicalPlan>,
    terms: Vec<Scalar>,
    /// The columns that are computed inside and wanted above.
    computed: Vec<(ColumnId, Scalar)>,
}

/// A term that needs several leaves.
pub(crate) struct Link {
    pub term: Scalar,
    pub leaves: Vec<usize>,
}

fn is_inner_join(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Filter(filter) => is_inner_join(&filter.input),
        LogicalPlan::Join(join) => join.join_type == JoinType::Inner,
        _ => false,
    }
}

fn table_leaf(plan: &LogicalPlan) -> Option<TableLeaf> {
    let node = Relational::of(plan)?;
    let Operator::Table { table, alias, derived, bounds } = &*node.operator else { return None };
    let bounds = bounds.iter().map(|(slot, bound)| (node.outputs[*slot], bound.clone())).collect();
    Some(TableLeaf {
        table: table.clone(),
        alias: alias.clone(),
        row: node.outputs.clone(),
        derived: derived.clone(),
        partial: Vec::new(),
        bounds,
    })
}

/// The terms that become checkable when `next` is joined to the leaves marked in `joined`.
fn linking<'a>(links: &'a [Link], joined: &'a [bool], next: usize) -> impl Iterator<Item = &'a Scalar> {
    let applies =
        move |link: &&Link| link.leaves.contains(&next) && link.leaves.iter().all(|&at| at == next || joined[at]);
    links.iter().filter(applies).map(|link| &link.term)
}

impl Planner<'_> {
    /// `hoistable` is how many nested projections may still be moved above the block.
    fn flatten<'p>(
        &mut self,
        plan: &'p LogicalPlan,
        needed: &ColumnSet,
        hoistable: usize,
        block: &mut Block<'p>,
    ) -> SqlResult<()> {
        match plan {
            LogicalPlan::Filter(filter) => {
                block.terms.extend(self.raise(&filter.predicate)?.conjuncts());
                self.flatten(&filter.input, needed, hoistable, block)
            }
            LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
                if let Some(condition) = &join.filter {
                    block.terms.extend(self.raise(condition)?.conjuncts());
                }
                self.flatten(&join.left, needed, hoistable, block)?;
                self.flatten(&join.right, needed, hoistable, block)
            }
            LogicalPlan::Projection(projection) => {
                let values = self.wanted_values(plan, projection, needed, block)?;
                let is_movable = |value: &Scalar| hoistable > 0 && !value.is_volatile() && !value.has_subquery();
                if !values.iter().all(|value| is_movable(&value.1)) {
                    block.leaves.push(plan);
                    return Ok(());
                }
                let hoistable = hoistable - usize::from(!values.is_empty());
                for (id, value) in values {
                    let value = self.prepare(value)?;
                    for user in block.terms.iter_mut().chain(block.computed.iter_mut().map(|computed| &mut computed.1))
                    {
                        user.substitute(&mut |node| (node.as_column() == Some(id)).then(|| value.clone()));
                    }
                    block.computed.extend(needed.contains(&id).then_some((id, value)));
                }
                self.flatten(&projection.input, needed, hoistable, block)
            }
            _ => {
                block.leaves.push(plan);
                Ok(())
            }
        }
    }

    /// The columns that `projection` computes and something above it uses.
    fn wanted_values(
        &self,
        plan: &LogicalPlan,
        projection: &Projection,
        needed: &ColumnSet,
        block: &Block,
    ) -> SqlResult<Vec<(ColumnId, Scalar)>> {
        let wanted = with_columns(needed, block.terms.iter().chain(block.computed.iter().map(|computed| &computed.1)));
        let values = column_ids(plan).into_iter().zip(&projection.expr);
        let values = values.filter(|(id, expr)| wanted.contains(id) && !matches!(expr, Expr::Column(_)));
        values.map(|(id, expr)| Ok((id, raise(expr, &self.definitions.columns)?))).collect()
    }

    /// The right side of a join that cannot be reordered. It is left as a table if it is one, to be looked up.
    pub(crate) fn fixed_leaf(&mut self, plan: &LogicalPlan, needed: &ColumnSet) -> SqlResult<Leaf> {
        let mut inner = plan;
        while let LogicalPlan::Filter(_) | LogicalPlan::Projection(_) = inner {
            inner = inner.inputs()[0];
        }
        let mut block = Block::default();
        if table_leaf(inner).is_some() {
            self.flatten(plan, needed, 0, &mut block)?;
        }
        Ok(match block.leaves.first().and_then(|leaf| table_leaf(leaf)) {
            Some(table) => self.table_input(table, block.terms)?,
            None => Leaf { input: Input::Planned(self.plan(plan, needed, Goal::default())?.into()), terms: Vec::new() },
        })
    }

    pub(crate) fn plan_block(&mut self, plan: &LogicalPlan, needed: &ColumnSet, goal: Goal) -> SqlResult<Physical> {
        let mut block = Block::default();
        self.flatten(plan, needed, if is_inner_join(plan) { HOISTED_DEPTH_MAX } else { 0 }, &mut block)?;
        let Block { leaves: plans, mut terms, computed } = block;
        if plans.len() > LEAVES_MAX {
            return Err(sql_error!(STATEMENT_TOO_COMPLEX, "a query can join at most {LEAVES_MAX} relations"));
        }
        let outputs = || column_ids(plan).into_iter().filter(|id| needed.contains(id));
        if terms.iter().any(|term| term.as_constant().is_some()) {
            return Ok(Physical::new(Node::Values(Vec::new()), outputs().collect(), 0.0));
        }
        let inner_needed = with_columns(needed, computed.iter().map(|computed| &computed.1));
        let joined = if self.is_bulk && plans.len() <= BULK_LEAVES_MAX {
            // What only the row program can evaluate waits for the rows that are left after the joins.
            let mut late: Vec<Scalar> = terms.extract_if(.., |term| !is_vectorizable(term, &self.subplans)).collect();
            let inner_needed = with_columns(&inner_needed, &late);
            let (leaves, links) = self.leaves(&plans, terms, &inner_needed, Goal::default())?;
            let mut joined = self.join_in_bulk(leaves, links, &inner_needed);
            if !joined.is_sorted() {
                joined = self.unnest(joined, &mut Vec::from_iter(&mut late))?;
            }
            let (unnested, late) = late.into_iter().partition(|term| is_vectorizable(term, &self.subplans));
            self.filter(self.filter(joined, unnested), late)
        } else {
            let was_bulk = std::mem::take(&mut self.is_bulk);
            let (leaves, links) = self.leaves(&plans, terms, &inner_needed, goal)?;
            self.is_bulk = was_bulk;
            let joined = self.join_all(leaves, links, &inner_needed, goal);
            if was_bulk { Physical { order: Default::default(), ..joined } } else { joined }
        };
        if computed.is_empty() {
            return Ok(joined);
        }
        let mut computed: HashMap<_, _> = computed.into_iter().collect();
        let values = outputs().map(|id| (id, computed.remove(&id).unwrap_or_else(|| self.column(id))));
        Ok(crate::planner::project(joined, values.collect()))
    }

    /// Gives each term to the one leaf that it needs, or makes it a link.
    fn leaves(
        &mut self,
        plans: &[&LogicalPlan],
        terms: Vec<Scalar>,
        needed: &ColumnSet,
        goal: Goal,
    ) -> SqlResult<(Vec<Leaf>, Vec<Link>)> {
        let needed = with_columns(needed, &terms);
        let (mut local, mut links) = (vec![Vec::new(); plans.len()], Vec::new());
        if let [only] = &mut local[..] {
            *only = terms;
        } else {
            let columns =
                plans.iter().enumerate().flat_map(|(at, plan)| column_ids(plan).into_iter().map(move |id| (id, at)));
            let owners: HashMap<ColumnId, usize> = columns.collect();
            for term in terms {
                let mut leaves: Vec<usize> = term.columns().map(|id| owners[&id]).collect();
                leaves.sort_unstable();
                leaves.dedup();
                match leaves[..] {
                    [] => local[0].push(term),
                    [only] => local[only].push(term),
                    _ => {
                        for &leaf in leaves.iter().filter(|_| self.is_bulk) {
                            local[leaf]
                                .extend(implied_term(&term, |part| part.columns().all(|id| owners[&id] == leaf)));
                        }
                        links.push(Link { term, leaves });
                    }
                }
            }
        }
        let goal = if plans.len() == 1 { goal } else { Goal::default() };
        let leaves = plans.iter().zip(local).map(|(plan, terms)| {
            Ok(match table_leaf(plan) {
                Some(table) => self.table_input(table, terms)?,
                None => {
                    let planned = self.plan(plan, &needed, goal)?;
                    Leaf { input: Input::Planned(self.filter(planned, terms).into()), terms: Vec::new() }
                }
            })
        });
        Ok((leaves.collect::<SqlResult<_>>()?, links))
    }

    fn join_all(&self, mut leaves: Vec<Leaf>, mut links: Vec<Link>, needed: &ColumnSet, goal: Goal) -> Physical {
        if leaves.len() == 1 {
            return self.read(leaves.remove(0), needed, goal);
        }
        let all_needed = with_columns(needed, links.iter().map(|link| &link.term));
        let (sequence, goal) = self.choose_sequence(&leaves, &links, &all_needed, goal);
        let mut leaves: Vec<Option<Leaf>> = leaves.into_iter().map(Some).collect();
        let mut plan = self.read(leaves[sequence[0]].take().expect("each leaf is joined once"), &all_needed, goal);
        for &next in &sequence[1..] {
            let leaf = leaves[next].take().expect("each leaf is joined once");
            let ready = links.extract_if(.., |link| link.leaves.iter().all(|&at| leaves[at].is_none()));
            let terms = ready.map(|link| link.term).collect();
            let needed = with_columns(needed, links.iter().map(|link| &link.term));
            plan = self.join(JoinKind::Inner, plan, leaf, terms, &needed, goal);
        }
        plan
    }

    /// The order in which to join the leaves, and the goal that the first of them can meet.
    fn choose_sequence<'g>(
        &self,
        leaves: &[Leaf],
        links: &[Link],
        needed: &ColumnSet,
        goal: Goal<'g>,
    ) -> (Vec<usize>, Goal<'g>) {
        let alone: Vec<Estimate> =
            leaves.iter().map(|leaf| self.estimate(leaf, &[], needed, Goal::default())).collect();
        let mut firsts: Vec<usize> = (0..leaves.len()).collect();
        if leaves.len() > FIRST_LEAF_TRIALS_MAX {
            firsts.sort_by(|&a, &b| alone[a].rows.total_cmp(&alone[b].rows));
            firsts.truncate(1);
        }
        let mut trials = Vec::new();
        for first in firsts {
            let (sequence, whole) = self.greedy(leaves, links, &alone, first, alone[first], needed);
            let sort_cost = if goal.order.is_empty() { 0.0 } else { whole.rows * SORT_COST };
            trials.push((whole.cost + sort_cost, sequence, Goal::default()));
            // Rows that start out in order need no sort, and a limit then ends the work early.
            let mut ordered = self.estimate(&leaves[first], &[], needed, goal);
            if ordered.is_ordered && (goal.limit.is_some() || !goal.order.is_empty()) {
                ordered.rows =
                    goal.limit.map_or(ordered.rows, |limit| ordered.rows * (limit.max(1.0) / whole.rows).min(1.0));
                let (sequence, whole) = self.greedy(leaves, links, &alone, first, ordered, needed);
                trials.push((whole.cost, sequence, goal));
            }
        }
        let (_, sequence, goal) = trials.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("a block has leaves");
        (sequence, goal)
    }

    /// Keeps joining the leaf that adds the fewest rows. One that no term links comes only when there is no other.
    fn greedy(
        &self,
        leaves: &[Leaf],
        links: &[Link],
        alone: &[Estimate],
        first: usize,
        mut total: Estimate,
        needed: &ColumnSet,
    ) -> (Vec<usize>, Estimate) {
        let (mut sequence, mut joined) = (vec![first], vec![false; leaves.len()]);
        joined[first] = true;
        while sequence.len() < leaves.len() {
            let steps = (0..leaves.len()).filter(|&next| !joined[next]).map(|next| {
                let terms: Vec<&Scalar> = linking(links, &joined, next).collect();
                let each = if terms.is_empty() {
                    alone[next]
                } else {
                    self.estimate(&leaves[next], &terms, needed, Goal::default())
                };
                let is_hashable = terms.iter().any(|term| term.op == Op::Compare(Comparison::Eq));
                let compared = if is_hashable { each.rows } else { alone[next].rows };
                let held =
                    alone[next].cost + alone[next].rows.min(total.rows) * BUILD_COST + total.rows * compared.max(1.0);
                (terms.is_empty(), each.rows, held.min(total.rows * each.cost), next)
            });
            let by_merit = |a: &(bool, f64, f64, usize), b: &(bool, f64, f64, usize)| {
                a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.total_cmp(&b.2))
            };
            let (_, fanout, cost, next) = steps.min_by(by_merit).expect("a leaf is left");
            (total.rows, total.cost) = ((total.rows * fanout).clamp(1.0, f64::from(f32::MAX)), total.cost + cost);
            sequence.push(next);
            joined[next] = true;
        }
        (sequence, total)
    }

    /// Reading `leaf` once, with `links` as further conditions.
    fn estimate(&self, leaf: &Leaf, links: &[&Scalar], needed: &ColumnSet, goal: Goal) -> Estimate {
        match &leaf.input {
            Input::Table(table) => {
                let terms: Vec<&Scalar> = leaf.terms.iter().chain(links.iter().copied()).collect();
                let access = self.best_access(table, &terms, needed, goal);
                Estimate { rows: access.rows, cost: access.cost, is_ordered: access.is_ordered }
            }
            Input::Planned(plan) => Estimate {
                rows: plan.rows * self.selectivity(links.iter().copied()),
                cost: plan.rows,
                is_ordered: plan.order.satisfies(goal.order),
            },
        }
    }
}

#[derive(Clone, Copy)]
struct Estimate {
    rows: f64,
    cost: f64,
    is_ordered: bool,
}
