//! The pass from a logical plan to a physical one. Each step is told which columns are needed of it, and may give more.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion_common::JoinType;
use datafusion_expr::{LogicalPlan, Projection};
use weft_binder::{
    Action, AggregateCall, ColumnId, Definitions, Limit, Modify, Mutation, Op, Operator, Relational, RowLock, Scalar,
    SortKey, Window, column_ids,
};
use weft_txn::LockMode;
use weft_types::{SqlError, SqlResult};

use crate::estimate::{Samples, TABLE_ROWS};
use crate::fold::LiteralUse;
use crate::order::{Goal, Order};
use crate::{Evidence, JoinKind, Lifted, Node, Physical, Planned, PlannedCte, PlannedSubplan, rules};

/// A guess at the rows of a system view, a function or a recursion.
const FEW_ROWS: f64 = 100.0;

pub(crate) type ColumnSet = BTreeSet<ColumnId>;

pub(crate) fn with_columns<'a>(needed: &ColumnSet, scalars: impl IntoIterator<Item = &'a Scalar>) -> ColumnSet {
    with_ids(needed, scalars.into_iter().flat_map(Scalar::columns))
}

fn with_ids(needed: &ColumnSet, ids: impl IntoIterator<Item = ColumnId>) -> ColumnSet {
    let mut all = needed.clone();
    all.extend(ids);
    all
}

/// Policies come first, so that no other term sees a row which they hide, and then the terms that run no query.
pub(crate) fn conjunction(mut terms: Vec<Scalar>) -> Scalar {
    let is_costly = |node: &Scalar| match node.op {
        Op::Call(function) => matches!(function.body, weft_functions::Body::User { .. }),
        _ => matches!(node.op, Op::Subquery(_)),
    };
    terms.sort_by_cached_key(|term| (term.op != Op::Policy, term.op != Op::Policy && term.nodes().any(is_costly)));
    Scalar::all(terms)
}

pub(crate) fn project(mut input: Physical, values: Vec<(ColumnId, Scalar)>) -> Physical {
    let (outputs, exprs): (Vec<_>, Vec<_>) = values.into_iter().unzip();
    for (&output, expr) in outputs.iter().zip(&exprs) {
        expr.as_column().into_iter().for_each(|original| input.order.equate(original, output));
    }
    Physical { outputs, ..input.under(1.0, |input| Node::Project { input, exprs }) }
}

pub(crate) struct Planner<'a> {
    pub definitions: Arc<Definitions>,
    pub subplans: Vec<Option<PlannedSubplan>>,
    /// How many expressions run each subplan.
    pub subplan_uses: Vec<usize>,
    pub ctes: Vec<Option<PlannedCte>>,
    pub literals: Vec<LiteralUse>,
    pub lifted: Vec<Lifted>,
    pub evidence: Option<Evidence<'a>>,
    pub samples: Samples,
    /// Whether it plans for the batch engine, and whether it does so even where that costs more.
    pub is_bulk: bool,
    pub insists: bool,
}

impl Planner<'_> {
    pub(crate) fn new(definitions: Arc<Definitions>, literals: usize) -> Self {
        Planner {
            subplans: definitions.subplans.iter().map(|_| None).collect(),
            subplan_uses: vec![0; definitions.subplans.len()],
            ctes: definitions.ctes.iter().map(|_| None).collect(),
            literals: vec![LiteralUse::Unused; literals],
            lifted: Vec::new(),
            evidence: None,
            samples: Samples::default(),
            is_bulk: false,
            insists: false,
            definitions,
        }
    }

    pub(crate) fn finish(mut self, root: Physical) -> SqlResult<Planned> {
        for id in 0..self.ctes.len() {
            if self.definitions.ctes[id].is_write {
                self.plan_cte(id)?;
            }
        }
        let Planner { definitions, subplans, ctes, literals, lifted, is_bulk, .. } = self;
        let pinned = (0..literals.len()).filter(|&index| literals[index] != LiteralUse::Lifted).collect();
        Ok(Planned { root, subplans, ctes, definitions, is_bulk, lifted, pinned })
    }

    pub(crate) fn filter(&self, mut input: Physical, terms: Vec<Scalar>) -> Physical {
        if terms.is_empty() {
            return input;
        }
        if let Node::System { slots, key: key @ None, .. } = &mut input.node {
            let is_fixed =
                |value: &Scalar| value.columns().next().is_none() && !value.is_volatile() && !value.has_subquery();
            let slot =
                |column: &Scalar| Some(slots[input.outputs.iter().position(|&id| Some(id) == column.as_column())?]);
            let equalities =
                terms.iter().filter(|term| term.op == weft_binder::Op::Compare(weft_functions::Comparison::Eq));
            let sides = equalities.flat_map(|term| [(&term.args[0], &term.args[1]), (&term.args[1], &term.args[0])]);
            // The columns that tell rows apart best come first in PostgreSQL's catalogs.
            *key = sides
                .filter(|(_, value)| is_fixed(value))
                .filter_map(|(column, value)| Some((slot(column)?, value.clone())))
                .min_by_key(|key| key.0);
        }
        input.under(self.selectivity(&terms), |input| Node::Filter { input, predicate: conjunction(terms) })
    }

    pub(crate) fn column(&self, id: ColumnId) -> Scalar {
        Scalar::column(id, &self.definitions.columns)
    }

    /// Plans the root of a tree that the optimizer has not seen, to give just `outputs`.
    pub(crate) fn plan_exactly(&mut self, plan: LogicalPlan, outputs: &[ColumnId]) -> SqlResult<Physical> {
        let plan = rules::optimize(plan, &self.definitions)?;
        let planned = self.plan(&plan, &outputs.iter().copied().collect(), Goal::default())?;
        Ok(self.arrange(planned, outputs))
    }

    fn arrange(&self, mut plan: Physical, outputs: &[ColumnId]) -> Physical {
        let positions = outputs.iter().map(|id| plan.outputs.iter().position(|output| output == id));
        let positions: Vec<usize> = positions.map(|position| position.expect("needed columns are given")).collect();
        match &mut plan.node {
            _ if plan.outputs == outputs => return plan,
            Node::Scan(scan) => scan.slots = positions.iter().map(|&at| scan.slots[at]).collect(),
            Node::Project { exprs, .. }
                if itertools::Itertools::all_unique(&mut positions.iter())
                    && (0..exprs.len()).all(|at| positions.contains(&at) || !exprs[at].is_volatile()) =>
            {
                *exprs = positions.iter().map(|&at| exprs[at].clone()).collect();
            }
            _ => return project(plan, outputs.iter().map(|&id| (id, self.column(id))).collect()),
        }
        Physical { outputs: outputs.to_vec(), ..plan }
    }

    /// With `needed`, the subplan may leave out its other outputs.
    pub(crate) fn plan_subplan(&mut self, id: usize, needed: Option<&ColumnSet>) -> SqlResult<()> {
        if self.subplans[id].is_some() {
            return Ok(());
        }
        let subplan = &self.definitions.subplans[id];
        let outputs = subplan.outputs.iter().copied().filter(|id| needed.is_none_or(|needed| needed.contains(id)));
        let (parameters, ctes, mut test) = (subplan.parameters.clone(), subplan.ctes.clone(), subplan.test.clone());
        let (logical, outputs, was_bulk) = (subplan.plan.clone(), outputs.collect::<Vec<_>>(), self.is_bulk);
        // What runs once for each row is the row program's.
        self.is_bulk &= parameters.is_empty();
        let plan = self.plan_exactly(logical, &outputs)?;
        self.is_bulk = was_bulk;
        let price = if self.evidence.is_some() { self.price_of_rows(&plan).total() } else { 0.0 };
        self.prepare_all(test.iter_mut().map(|test| &mut test.condition))?;
        self.subplans[id] = Some(PlannedSubplan { plan, parameters, ctes, test, price });
        Ok(())
    }

    /// Gives about how many rows it has.
    fn plan_cte(&mut self, id: usize) -> SqlResult<f64> {
        if let Some(planned) = &self.ctes[id] {
            return Ok(planned.plan.rows);
        }
        let cte = &self.definitions.ctes[id];
        let (name, is_write, outputs) = (cte.name.clone(), cte.is_write, cte.outputs.clone());
        let plan = self.plan_exactly(cte.plan.clone(), &outputs)?;
        Ok(self.ctes[id].insert(PlannedCte { name, plan, is_write }).plan.rows)
    }

    pub(crate) fn plan(&mut self, plan: &LogicalPlan, needed: &ColumnSet, goal: Goal) -> SqlResult<Physical> {
        match (plan, Relational::of(plan)) {
            (_, Some(node)) if !matches!(*node.operator, Operator::Table { .. }) => {
                self.plan_operator(node, needed, goal)
            }
            (LogicalPlan::Join(join), _) if join.join_type != JoinType::Inner => {
                self.plan_fixed_join(join, needed, goal)
            }
            (LogicalPlan::Join(_) | LogicalPlan::Filter(_), _) | (_, Some(_)) => self.plan_block(plan, needed, goal),
            (LogicalPlan::Projection(projection), _) => {
                self.plan_projection(projection, &column_ids(plan), needed, goal)
            }
            (LogicalPlan::EmptyRelation(_), _) => Ok(Physical::new(Node::Values(vec![Vec::new()]), Vec::new(), 1.0)),
            (LogicalPlan::Union(union), _) => {
                let all = column_ids(plan);
                let pick = |ids: &[ColumnId]| -> Vec<ColumnId> {
                    ids.iter().zip(&all).filter(|(_, id)| needed.contains(id)).map(|pair| *pair.0).collect()
                };
                let mut inputs = Vec::new();
                for input in &union.inputs {
                    let outputs = pick(&column_ids(input));
                    let planned = self.plan(input, &outputs.iter().copied().collect(), Goal::default())?;
                    inputs.push(self.arrange(planned, &outputs));
                }
                let rows = inputs.iter().map(|input| input.rows).sum();
                Ok(Physical::new(Node::Union(inputs), pick(&all), rows))
            }
            _ => Err(SqlError::internal(format!("the optimizer produced an unexpected node: {}", plan.display()))),
        }
    }

    fn plan_projection(
        &mut self,
        projection: &Projection,
        ids: &[ColumnId],
        needed: &ColumnSet,
        goal: Goal,
    ) -> SqlResult<Physical> {
        let mut values = Vec::new();
        for (&id, expr) in ids.iter().zip(&projection.expr) {
            if needed.contains(&id) || expr.is_volatile() {
                values.push((id, self.raise(expr)?));
            }
        }
        let original = |key: &SortKey| {
            let (_, value) = values.iter().find(|value| value.0 == key.column)?;
            Some(SortKey { column: value.as_column()?, ..*key })
        };
        let order: Option<Vec<SortKey>> = goal.order.iter().map(original).collect();
        let goal = order.as_ref().map_or(Goal::default(), |order| Goal { order, ..goal });
        let mut input =
            self.plan(&projection.input, &with_columns(&ColumnSet::new(), values.iter().map(|v| &v.1)), goal)?;
        // A join would lose the order of a sort.
        if self.is_bulk && !input.is_sorted() {
            input = self.unnest(input, &mut Vec::from_iter(values.iter_mut().map(|value| &mut value.1)))?;
        }
        for (copy, value) in &values {
            value.as_column().into_iter().for_each(|original| self.note_copy(original, *copy));
        }
        Ok(if values.iter().all(|(id, value)| value.as_column() == Some(*id)) { input } else { project(input, values) })
    }

    pub(crate) fn input(&mut self, node: &Relational, needed: &ColumnSet, goal: Goal) -> SqlResult<Physical> {
        if node.shows_input() {
            return self.plan(&node.inputs[0], needed, goal);
        }
        let input = rules::optimize(node.inputs[0].clone(), &self.definitions)?;
        self.plan(&input, needed, goal)
    }

    fn both_inputs(&mut self, node: &Relational) -> SqlResult<Box<[Physical; 2]>> {
        let mut side = |at: usize| self.plan_exactly(node.inputs[at].clone(), &column_ids(&node.inputs[at]));
        Ok(Box::new([side(0)?, side(1)?]))
    }

    fn plan_operator(&mut self, node: &Relational, needed: &ColumnSet, goal: Goal) -> SqlResult<Physical> {
        let whole = |planned: Node, rows: f64| Physical::new(planned, node.outputs.clone(), rows);
        Ok(match &*node.operator {
            Operator::Table { .. } => return Err(SqlError::internal("a table is planned with its block")),
            Operator::System(view) => {
                let (slots, outputs) = node.outputs.iter().enumerate().filter(|(_, id)| needed.contains(id)).unzip();
                Physical::new(Node::System { view, slots, key: None }, outputs, TABLE_ROWS)
            }
            Operator::Sequence(sequence) => whole(Node::Sequence(sequence.clone()), 1.0),
            Operator::Cte(id) => whole(Node::Cte(*id), self.plan_cte(*id)?),
            Operator::WorkTable(id) => whole(Node::WorkTable(*id), FEW_ROWS),
            Operator::Supplied => whole(Node::Supplied, TABLE_ROWS),
            Operator::Values(rows) => {
                let mut rows = rows.clone();
                self.prepare_all(rows.iter_mut().flatten())?;
                let count = rows.len() as f64;
                whole(Node::Values(rows), count)
            }
            Operator::Guard(predicate) => {
                let terms = self.prepare(predicate.clone())?.conjuncts();
                let input = self.input(node, &with_columns(needed, &terms), goal)?;
                self.filter(input, terms)
            }
            Operator::Expand { calls, ordinality } => {
                let (added, mut calls): (Vec<ColumnId>, Vec<Scalar>) = calls.iter().cloned().unzip();
                self.prepare_all(&mut calls)?;
                let input = self.input(node, &with_columns(needed, &calls), goal)?;
                let has_ordinality = ordinality.is_some();
                let mut plan = input.under(FEW_ROWS, |input| Node::Expand { input, calls, has_ordinality });
                plan.outputs.extend(added.into_iter().chain(*ordinality));
                Physical { order: plan.order.repeated(), ..plan }
            }
            Operator::Apply { is_outer, subplan, arguments, condition } => {
                let (mut arguments, condition) = (arguments.clone(), self.prepare(condition.clone())?);
                self.prepare_all(&mut arguments)?;
                let all_needed = with_columns(needed, arguments.iter().chain([&condition]));
                self.plan_subplan(*subplan, Some(&all_needed))?;
                let input = self.input(node, &all_needed, goal)?;
                let rows = self.subplans[*subplan].as_ref().map_or(1.0, |planned| planned.plan.rows.max(1.0));
                let (kind, subplan) = (if *is_outer { JoinKind::Left } else { JoinKind::Inner }, *subplan);
                let residual = Some(condition).filter(|condition| *condition != Scalar::all(Vec::new()));
                let plan = input.under(rows, |input| Node::Apply { input, kind, subplan, arguments, residual });
                let outputs = node.outputs.iter().copied().filter(|id| needed.contains(id)).collect();
                Physical { outputs, order: plan.order.repeated(), ..plan }
            }
            Operator::Aggregate { groups, calls } => self.plan_aggregate(node, groups, calls, needed)?,
            Operator::Window(window) => self.plan_window(node, window.clone(), needed)?,
            Operator::Distinct(keys) => {
                let input = self.input(node, &with_ids(needed, keys.iter().copied()), Goal { limit: None, ..goal })?;
                // The batch engine takes it only if it has no column but its keys.
                let is_bare = self.is_bulk && needed.iter().all(|id| keys.contains(id));
                let kept = Vec::from_iter(input.outputs.iter().copied().filter(|id| !is_bare || keys.contains(id)));
                let input = self.arrange(input, &kept);
                let share =
                    if self.evidence.is_some() { self.groups(keys, input.rows) / input.rows.max(1.0) } else { 0.5 };
                input.under(share, |input| Node::Distinct { input, keys: keys.clone() })
            }
            Operator::Sort(keys) => {
                let needed = with_ids(needed, keys.iter().map(|key| key.column));
                let mut input = self.input(node, &needed, Goal { order: keys, ..goal })?;
                if input.order.satisfies(keys) {
                    input.rely_on_order();
                    return Ok(input);
                }
                let sort = input.under(1.0, |input| Node::Sort { input, keys: keys.clone() });
                Physical { order: Order::sorted(keys), ..sort }
            }
            Operator::Limit(limit) => self.plan_limit(node, limit.clone(), needed)?,
            Operator::SingleRow => {
                let input = self.input(node, needed, Goal::default())?;
                Physical { rows: 1.0, order: Order::default(), ..input.under(1.0, Node::SingleRow) }
            }
            &Operator::SetOperation { is_except, keeps_duplicates } => {
                let inputs = self.both_inputs(node)?;
                let rows = inputs[0].rows / 2.0;
                whole(Node::SetOperation { inputs, is_except, keeps_duplicates }, rows)
            }
            &Operator::Recursive { work_table, keeps_duplicates, ref ctes } => {
                let inputs = self.both_inputs(node)?;
                whole(Node::Recursive { inputs, work_table, keeps_duplicates, ctes: ctes.clone() }, FEW_ROWS)
            }
            Operator::Lock(locks) => self.plan_lock(node, locks, needed, goal)?,
            Operator::Modify(modify) => self.plan_modify(node, modify.clone(), needed)?,
            Operator::Mutate(mutation) => self.plan_mutation(node, mutation.clone(), needed)?,
        })
    }

    fn plan_limit(&mut self, node: &Relational, mut limit: Limit, needed: &ColumnSet) -> SqlResult<Physical> {
        self.prepare_all(limit.offset.iter_mut().chain(&mut limit.count))?;
        let known = |value: &Scalar| match value.op {
            Op::Argument(position) => self.evidence?.arguments.get(position).cloned(),
            _ => value.as_constant().cloned(),
        };
        let guess = |value: &Scalar| known(value).map_or(Some(FEW_ROWS), |value| Some(value.as_i64()? as f64));
        let count = limit.count.as_ref().and_then(guess);
        let taken = count.map(|count| count + limit.offset.as_ref().and_then(guess).unwrap_or(0.0));
        let input =
            self.input(node, &with_ids(needed, limit.ties.iter().copied()), Goal { order: &[], limit: taken })?;
        let rows = count.map_or(input.rows, |count| input.rows.min(count.max(1.0)));
        Ok(Physical { rows, ..input.under(1.0, |input| Node::Limit { input, limit }) })
    }

    fn plan_aggregate(
        &mut self,
        node: &Relational,
        groups: &[ColumnId],
        calls: &[AggregateCall],
        needed: &ColumnSet,
    ) -> SqlResult<Physical> {
        let mut calls: Vec<AggregateCall> =
            calls.iter().filter(|call| needed.contains(&call.output)).cloned().collect();
        self.prepare_all(calls.iter_mut().flat_map(AggregateCall::scalars_mut))?;
        let used = calls.iter_mut().flat_map(AggregateCall::scalars_mut).map(|scalar| &*scalar);
        let needed = with_columns(&groups.iter().copied().collect(), used);
        let input = match groups {
            [] => self.ungrouped_input(node, &calls, &needed)?,
            _ => self.input(node, &needed, Goal::default())?,
        };
        let rows = self.groups(groups, input.rows);
        let outputs = groups.iter().copied().chain(calls.iter().map(|call| call.output)).collect();
        Ok(Physical::new(Node::Aggregate { input: Box::new(input), groups: groups.to_vec(), calls }, outputs, rows))
    }

    fn plan_window(&mut self, node: &Relational, mut window: Window, needed: &ColumnSet) -> SqlResult<Physical> {
        window.calls.retain(|call| needed.contains(&call.output));
        self.prepare_all(window.calls.iter_mut().flat_map(|call| call.scalars_mut()))?;
        let keys = window.partition.iter().copied().chain(window.order.iter().map(|key| key.column));
        let used = window.calls.iter_mut().flat_map(|call| call.scalars_mut()).map(|scalar| &*scalar);
        let input = self.input(node, &with_columns(&with_ids(needed, keys), used), Goal::default())?;
        let outputs = input.outputs.iter().copied().chain(window.calls.iter().map(|call| call.output)).collect();
        let plan = Physical { outputs, ..input.under(1.0, |input| Node::Window { input, window }) };
        // In batches, each thread takes its own partitions.
        Ok(if self.is_bulk && plan.is_vectorizable(&self.subplans) {
            Physical { order: Order::default(), ..plan }
        } else {
            plan
        })
    }

    fn plan_lock(
        &mut self,
        node: &Relational,
        locks: &[RowLock],
        needed: &ColumnSet,
        goal: Goal,
    ) -> SqlResult<Physical> {
        let mut input =
            self.input(node, &with_ids(needed, locks.iter().flat_map(|lock| lock.key.columns().to_vec())), goal)?;
        // Reading a row by locking it waits for its writer, where reading it first would have to start again.
        if let (Node::Scan(scan), [lock @ RowLock { skips_locked: false, .. }]) = (&mut input.node, locks)
            && scan.index().is_primary
            && scan.is_lookup()
            && scan.lock.is_none()
            && !matches!(lock.mode, LockMode::KeyShare)
        {
            scan.lock = Some((lock.mode, lock.wait));
            return Ok(input);
        }
        Ok(input.under(1.0, |input| Node::Lock { input, locks: locks.to_vec() }))
    }

    fn plan_mutation(
        &mut self,
        node: &Relational,
        mut mutation: Box<Mutation>,
        needed: &ColumnSet,
    ) -> SqlResult<Physical> {
        self.prepare_all(mutation.scalars_mut())?;
        let mut wanted = with_columns(needed, mutation.scalars_mut().map(|scalar| &*scalar));
        match &mutation.locator {
            // The table's own columns come from the rows as they are once locked.
            Some(locator) => {
                wanted = with_columns(&wanted.into_iter().filter(|id| !mutation.old.contains(id)).collect(), locator)
            }
            None => wanted.extend(&mutation.old),
        }
        let input = self.input(node, &with_ids(&wanted, mutation.choice), Goal::default())?;
        let (outputs, rows) = (node.outputs.iter().copied().filter(|id| needed.contains(id)).collect(), input.rows);
        Ok(Physical::new(Node::Mutate { input: Box::new(input), mutation }, outputs, rows))
    }

    fn plan_modify(&mut self, node: &Relational, mut modify: Modify, needed: &ColumnSet) -> SqlResult<Physical> {
        let key = modify.table.primary.key.iter().map(|column| modify.old[column.slot]);
        let input = match &mut modify.action {
            Action::Insert(row) => {
                let passed = column_ids(&node.inputs[0]).into_iter().filter(|id| needed.contains(id));
                self.plan_exactly(
                    node.inputs[0].clone(),
                    &row.iter().filter_map(Scalar::as_column).chain(passed).collect::<Vec<_>>(),
                )?
            }
            action => {
                let assignments = if let Action::Update(assignments) = action { &mut assignments[..] } else { &mut [] };
                self.prepare_all(assignments.iter_mut().map(|assignment| &mut assignment.1))?;
                // The table's own columns come from the rows as they are once locked.
                let mut wanted = with_columns(needed, assignments.iter().map(|assignment| &assignment.1));
                wanted.retain(|id| !modify.old.contains(id));
                self.input(node, &with_ids(&wanted, key), Goal::default())?
            }
        };
        let (outputs, rows) = (node.outputs.iter().copied().filter(|id| needed.contains(id)).collect(), input.rows);
        Ok(Physical::new(Node::Modify { input: Box::new(input), modify: Box::new(modify) }, outputs, rows))
    }
}
