//! A single SELECT, from its FROM clause to its LIMIT.

use datafusion_expr::LogicalPlan;
use itertools::Itertools;
use weft_catalog::Privileges;
use weft_parser::ast;
use weft_txn::{Access, LockMode, LockWait};
use weft_types::{KeyOrder, SqlError, SqlResult, sql_error};

use crate::binder::{Binder, Clause, Level};
use crate::names::Entry;
use crate::query::{Output, Query, has_tail, sort_order};
use crate::syntax::{self, bare_name, expect_node, required, syntax_error};
use crate::{ColumnId, LockKey, Operator, RowLock, Scalar, raise};

const OUTPUTS_MAX: usize = 1664;

/// The output that `node` names by its alias or position, if it does.
pub(crate) fn find_output(node: &ast::Node, outputs: &[Output], clause: &str) -> SqlResult<Option<usize>> {
    if let Some((name, location)) = bare_name(node) {
        let matches: Vec<usize> = outputs.iter().positions(|output| output.name == name).collect();
        if !matches.iter().map(|&at| &outputs[at].value).all_equal() {
            return Err(sql_error!(AMBIGUOUS_COLUMN, "{clause} \"{name}\" is ambiguous").at(location));
        }
        return Ok(matches.first().copied());
    }
    let Some(location) = syntax::constant(node).map(|constant| constant.location) else { return Ok(None) };
    let position = syntax::integer(node);
    let position = position.ok_or_else(|| syntax_error(format!("non-integer constant in {clause}"), location))?;
    match usize::try_from(position).ok().filter(|position| (1..=outputs.len()).contains(position)) {
        Some(position) => Ok(Some(position - 1)),
        None => {
            Err(sql_error!(INVALID_COLUMN_REFERENCE, "{clause} position {position} is not in select list").at(location))
        }
    }
}

fn lock_strength(clause: &ast::LockingClause) -> (LockMode, &'static str) {
    match clause.strength() {
        ast::LockClauseStrength::LcsForkeyshare => (LockMode::KeyShare, "FOR KEY SHARE"),
        ast::LockClauseStrength::LcsForshare => (LockMode::Share, "FOR SHARE"),
        ast::LockClauseStrength::LcsFornokeyupdate => (LockMode::NoKeyUpdate, "FOR NO KEY UPDATE"),
        _ => (LockMode::Update, "FOR UPDATE"),
    }
}

pub(crate) fn lock_refusal(clause: &ast::LockingClause, obstacle: &str) -> SqlError {
    let strength = lock_strength(clause).1;
    sql_error!(FEATURE_NOT_SUPPORTED, "{strength} is not allowed with {obstacle}")
}

enum Distinct {
    No,
    Rows,
    /// Positions among the outputs.
    On(Vec<usize>),
}

impl Binder<'_> {
    pub(crate) fn select(&mut self, select: &ast::SelectStmt) -> SqlResult<Query> {
        let outer_uses = |binder: &Self| binder.correlations.last().map(|correlation| correlation.uses);
        let was_locking = std::mem::replace(&mut self.is_locking, !select.locking_clause.is_empty());
        let (from, namespace) = self.from_clause(&select.from_clause)?;
        self.is_locking = was_locking;
        let has_plain_from = outer_uses(self) == Some(0) && select.with_clause.is_none();
        let compares_outputs = [&select.group_clause, &select.sort_clause, &select.distinct_clause];
        let lifts_outputs = compares_outputs.iter().all(|clause| clause.is_empty());
        let level = Level { lifts_outputs, ..Level::new(namespace, Clause::Select) };

        let bind = |binder: &mut Self| {
            binder.window_clause(&select.window_clause)?;
            let mut outputs = binder.outputs(&select.target_list)?;
            let width = outputs.len();
            let plan = binder.where_clause(from, select.where_clause.as_deref())?;
            binder.level().clause = Clause::Having;
            let having = select.having_clause.as_ref().map(|node| binder.condition(node, "HAVING")).transpose()?;
            binder.level().clause = Clause::Order;
            let order = binder.order_clause(&select.sort_clause, &mut outputs, width)?;
            let distinct = binder.distinct_clause(&select.distinct_clause, &mut outputs, width, &order)?;
            let grouping = binder.group_clause(select, &mut outputs[..width])?;
            Ok((plan, outputs, width, having, order, distinct, grouping, binder.limit_clause(select)?))
        };
        let ((mut plan, mut outputs, width, mut having, order, distinct, grouping, limit), mut level) =
            self.within(level, bind)?;

        let obstacles = [
            (!select.distinct_clause.is_empty(), "DISTINCT clause"),
            (!select.group_clause.is_empty(), "GROUP BY clause"),
            (having.is_some(), "HAVING clause"),
            (!level.aggregates.is_empty() || !level.groupings.is_empty(), "aggregate functions"),
            (!level.window_calls.is_empty(), "window functions"),
            (!level.set_calls.is_empty(), "set-returning functions in the target list"),
        ];
        let lock_obstacle = obstacles.iter().find(|obstacle| obstacle.0).map(|obstacle| obstacle.1);
        let plain_filter = match &plan {
            LogicalPlan::Filter(filter) if has_plain_from && lock_obstacle.is_none() && !has_tail(select) => {
                // A semi-join made from this query's own WHERE clause may refer to the enclosing query.
                let is_from = !matches!(&*filter.input, LogicalPlan::Join(join) if is_semi(join.join_type));
                let condition = raise(&filter.predicate, &self.definitions.columns)?;
                is_from.then(|| ((*filter.input).clone(), condition))
            }
            _ => None,
        };

        if obstacles[1..4].iter().any(|obstacle| obstacle.0) {
            let consumers = outputs.iter_mut().map(|output| &mut output.value).chain(&mut having).collect();
            plan = self.aggregate(plan, grouping, &mut level, consumers)?;
            plan = self.columns().filter(plan, having.map(Scalar::conjuncts).unwrap_or_default())?;
        }
        plan = self.apply_windows(plan, level.window_calls)?;
        plan = self.expand_sets(plan, level.set_calls)?;
        let (plan, keys) = self.sort_keys(plan, &mut outputs, &order)?;
        let mut plan = match distinct {
            Distinct::No => self.sort(plan, keys.clone())?,
            Distinct::Rows => {
                let plan = self.distinct(plan, &mut outputs, &(0..width).collect::<Vec<_>>())?;
                self.sort(plan, keys.clone())?
            }
            Distinct::On(positions) => {
                let plan = self.sort(plan, keys.clone())?;
                self.distinct(plan, &mut outputs, &positions)?
            }
        };
        plan = self.locking_clauses(plan, &select.locking_clause, &level.namespace, lock_obstacle)?;
        outputs.truncate(width);
        // Outputs are computed after sorting and, but for those with effects, only for the rows within the limit.
        let with_effects = outputs.iter_mut().filter(|output| output.value.is_volatile());
        plan = self.materialize(plan, with_effects.map(|output| (output.name.as_str(), &mut output.value)))?;
        plan = self.limit(plan, limit, select, &keys)?;

        let lock_obstacle = lock_obstacle.or(level.namespace.iter().find_map(|entry| entry.lock_obstacle));
        let sources = level.namespace.into_iter().flat_map(|entry| entry.sources).filter(|_| lock_obstacle.is_none());
        Ok(Query { plan, outputs, sources: sources.collect(), lock_obstacle, plain_filter })
    }

    pub(crate) fn outputs(&mut self, targets: &[ast::Node]) -> SqlResult<Vec<Output>> {
        let mut outputs = Vec::with_capacity(targets.len());
        for target in targets {
            let target = expect_node!(target, ResTarget);
            let (node, first) = (required(&target.val)?, outputs.len());
            outputs.extend(self.expand(node)?);
            if !target.name.is_empty() && !crate::is_expanded(node) {
                outputs[first].name = target.name.clone();
            }
            if outputs.len() > OUTPUTS_MAX {
                return Err(sql_error!(TOO_MANY_COLUMNS, "target lists can have at most {OUTPUTS_MAX} entries"));
            }
        }
        Ok(outputs)
    }

    /// The position of what `node` sorts or compares by. It is added after the first `width` outputs if it is new.
    fn output_position(
        &mut self,
        node: &ast::Node,
        outputs: &mut Vec<Output>,
        width: usize,
        clause: &str,
    ) -> SqlResult<usize> {
        let position = match find_output(node, &outputs[..width], clause)? {
            Some(position) => position,
            None => {
                let value = self.expression(node)?;
                outputs.iter().position(|output| output.value == value).unwrap_or_else(|| {
                    outputs.push(Output { name: String::new(), value });
                    outputs.len() - 1
                })
            }
        };
        outputs[position].value = self.comparable(outputs[position].value.clone(), "ordering")?;
        Ok(position)
    }

    pub(crate) fn order_clause(
        &mut self,
        keys: &[ast::Node],
        outputs: &mut Vec<Output>,
        width: usize,
    ) -> SqlResult<Vec<(usize, KeyOrder)>> {
        let keys = keys.iter().map(|key| {
            let key = expect_node!(key, SortBy);
            Ok((self.output_position(required(&key.node)?, outputs, width, "ORDER BY")?, sort_order(key)?))
        });
        keys.collect()
    }

    fn distinct_clause(
        &mut self,
        clause: &[ast::Node],
        outputs: &mut Vec<Output>,
        width: usize,
        order: &[(usize, KeyOrder)],
    ) -> SqlResult<Distinct> {
        match clause {
            [] => Ok(Distinct::No),
            [ast::Node { node: None }] => {
                if let Some(extra) = outputs.get(width) {
                    let message = "for SELECT DISTINCT, ORDER BY expressions must appear in select list";
                    return Err(sql_error!(INVALID_COLUMN_REFERENCE, "{message}").at(extra.value.location));
                }
                if width == 0 {
                    return Err(syntax_error("SELECT DISTINCT must have at least one column", -1));
                }
                for output in outputs {
                    output.value = self.comparable(output.value.clone(), "equality")?;
                }
                Ok(Distinct::Rows)
            }
            _ => {
                let positions = clause.iter().map(|node| self.output_position(node, outputs, width, "DISTINCT ON"));
                let positions = positions.collect::<SqlResult<Vec<_>>>()?;
                let leading: Vec<usize> =
                    order.iter().map(|key| key.0).take_while(|at| positions.contains(at)).collect();
                match positions.iter().find(|at| leading.len() < order.len() && !leading.contains(at)) {
                    None => Ok(Distinct::On(positions)),
                    Some(&stray) => {
                        let message = "SELECT DISTINCT ON expressions must match initial ORDER BY expressions";
                        Err(sql_error!(INVALID_COLUMN_REFERENCE, "{message}").at(outputs[stray].value.location))
                    }
                }
            }
        }
    }

    fn distinct(&mut self, plan: LogicalPlan, outputs: &mut [Output], positions: &[usize]) -> SqlResult<LogicalPlan> {
        let order: Vec<_> = positions.iter().map(|&position| (position, KeyOrder::ASC)).collect();
        let (plan, keys) = self.sort_keys(plan, outputs, &order)?;
        self.columns().over(Operator::Distinct(keys.iter().map(|key| key.column).collect()), plan, &[])
    }

    /// Runs set-returning calls side by side, except that one waits for those among its arguments.
    pub(crate) fn expand_sets(
        &mut self,
        mut plan: LogicalPlan,
        mut waiting: Vec<(ColumnId, Scalar)>,
    ) -> SqlResult<LogicalPlan> {
        while !waiting.is_empty() {
            let pending: Vec<ColumnId> = waiting.iter().map(|call| call.0).collect();
            let calls: Vec<_> =
                waiting.extract_if(.., |call| !call.1.columns().any(|id| pending.contains(&id))).collect();
            let outputs: Vec<ColumnId> = calls.iter().map(|call| call.0).collect();
            plan = self.columns().over(Operator::Expand { calls, ordinality: None }, plan, &outputs)?;
        }
        Ok(plan)
    }

    fn locking_clauses(
        &mut self,
        plan: LogicalPlan,
        clauses: &[ast::Node],
        namespace: &[Entry],
        obstacle: Option<&str>,
    ) -> SqlResult<LogicalPlan> {
        let mut locks = Vec::new();
        for clause in clauses {
            let clause = expect_node!(clause, LockingClause);
            let (mode, strength) = lock_strength(clause);
            let mut entries: Vec<&Entry> = namespace.iter().filter(|_| clause.locked_rels.is_empty()).collect();
            for relation in &clause.locked_rels {
                let ast::RangeVar { schemaname, relname, location, .. } = expect_node!(relation, RangeVar);
                if !schemaname.is_empty() {
                    return Err(syntax_error(format!("{strength} must specify unqualified relation names"), *location));
                }
                entries.push(namespace.iter().find(|entry| entry.name.as_ref() == Some(relname)).ok_or_else(|| {
                    let message = format!("relation \"{relname}\" in {strength} clause not found in FROM clause");
                    sql_error!(UNDEFINED_TABLE, "{message}").at(*location)
                })?);
            }
            if let Some(obstacle) = obstacle.or(entries.iter().find_map(|entry| entry.lock_obstacle)) {
                return Err(lock_refusal(clause, obstacle));
            }
            for source in entries.iter().flat_map(|entry| &entry.sources) {
                if source.is_nullable {
                    let message = format!("{strength} cannot be applied to the nullable side of an outer join");
                    return Err(sql_error!(FEATURE_NOT_SUPPORTED, "{message}"));
                }
                let policy = clause.wait_policy();
                let skips_locked = policy == ast::LockWaitPolicy::LockWaitSkip;
                let wait =
                    if policy == ast::LockWaitPolicy::LockWaitBlock { LockWait::Block } else { LockWait::NoWait };
                if source.table.is_materialized() {
                    return Err(sql_error!(
                        WRONG_OBJECT_TYPE,
                        "cannot lock rows in materialized view \"{}\"",
                        source.table.name
                    ));
                }
                let (tables, key) = match &source.family {
                    Some((tables, locator)) => (tables.clone(), LockKey::Located(*locator)),
                    None => (vec![source.table.clone()], LockKey::Columns(source.key())),
                };
                tables.iter().for_each(|table| self.use_object(table.oid, Access::Write));
                for (relation, role) in &source.lockers {
                    self.need(relation, *role, Privileges::UPDATE, Some(Vec::new()));
                }
                locks.push(RowLock { tables, key, mode, wait, skips_locked });
            }
        }
        if locks.is_empty() {
            return Ok(plan);
        }
        self.definitions.usage.has_effects = true;
        self.volatile_calls += 1;
        self.columns().over(Operator::Lock(locks), plan, &[])
    }
}

fn is_semi(kind: datafusion_common::JoinType) -> bool {
    matches!(kind, datafusion_common::JoinType::LeftSemi | datafusion_common::JoinType::LeftAnti)
}
