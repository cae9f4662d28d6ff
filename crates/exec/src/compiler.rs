//! Turns a physical plan into programs. Each operator's own part of this is beside the operator.

use std::collections::HashMap;
use std::sync::Arc;

use weft_binder::{Op, Scalar};
use weft_catalog::{Relation, Table};
use weft_planner::{Node, Physical, Planned, PlannedSubplan};
use weft_table::{Compile, RowExpression, WriteKind, Writer};
use weft_txn::Access;
use weft_types::{Oid, SqlError, SqlResult, Type, Typmod};

use crate::effect::Subplan;
use crate::env::Surroundings;
use crate::expr::Expr;
use crate::operator::{CteProgram, Program};
use crate::scalar::{Layout, ScalarCompiler};
use crate::{Expression, Triggers};

const DEPTH_MAX: usize = 2000;
const LEVELS_PER_STACK_CHECK: usize = 16;

pub(crate) struct Compiler<'a> {
    pub surroundings: &'a Surroundings,
    pub planned: &'a Planned,
    pub scalars: ScalarCompiler,
    ctes: HashMap<usize, Arc<CteProgram>>,
    /// By the address of its node, each program that both the batch engine and its stand-in take rows from.
    shared: HashMap<usize, Arc<dyn Program>>,
    /// The tables that its writes may touch.
    pub objects: Vec<(Oid, Access)>,
    /// For EXPLAIN ANALYZE, the nodes whose rows are counted. A node's position is its cell.
    pub counted: Vec<&'a Physical>,
    /// Whether a trigger, or an expression that is stored with a table, may call a routine.
    pub has_stored_calls: std::cell::Cell<bool>,
    may_batch: bool,
    /// Whether the consumer may stop early, which the batch engine cannot exploit.
    is_limited: bool,
    depth: usize,
}

impl<'a> Compiler<'a> {
    pub(crate) fn new(surroundings: &'a Surroundings, planned: &'a Planned) -> Compiler<'a> {
        let scalars = ScalarCompiler::new(surroundings.clone(), !planned.lifted.is_empty());
        let (ctes, objects, counted) = Default::default();
        Compiler {
            surroundings,
            planned,
            scalars,
            ctes,
            shared: HashMap::new(),
            objects,
            counted,
            has_stored_calls: false.into(),
            may_batch: true,
            is_limited: false,
            depth: 0,
        }
    }

    fn scalar(&mut self, scalar: &Scalar, layout: Layout, keeps_constants: bool) -> SqlResult<Expr> {
        for node in scalar.nodes() {
            if let Op::Subquery(subquery) = node.op {
                self.subplan_run(subquery.subplan, subquery.is_varying)?;
            }
        }
        self.scalars.compile(scalar, layout, keeps_constants)
    }

    /// An expression that is evaluated for many rows.
    pub(crate) fn per_row(&mut self, scalar: &Scalar, layout: Layout) -> SqlResult<Expr> {
        self.scalar(scalar, layout, true)
    }

    /// An expression that gains nothing from keeping its constant parts.
    pub(crate) fn single_use(&mut self, scalar: &Scalar, layout: Layout) -> SqlResult<Expr> {
        self.scalar(scalar, layout, false)
    }

    pub(crate) fn per_row_all<'s>(
        &mut self,
        all: impl IntoIterator<Item = &'s Scalar>,
        layout: Layout,
    ) -> SqlResult<Vec<Expr>> {
        all.into_iter().map(|scalar| self.per_row(scalar, layout)).collect()
    }

    pub(crate) fn single_use_all<'s>(
        &mut self,
        all: impl IntoIterator<Item = &'s Scalar>,
        layout: Layout,
    ) -> SqlResult<Vec<Expr>> {
        all.into_iter().map(|scalar| self.single_use(scalar, layout)).collect()
    }

    pub(crate) fn condition(&mut self, condition: &Option<Scalar>, layout: Layout) -> SqlResult<Option<Expr>> {
        condition.as_ref().map(|condition| self.per_row(condition, layout)).transpose()
    }

    /// Compiles something of which no part may go to the batch engine.
    pub(crate) fn as_rows_only<T>(&mut self, compile: impl FnOnce(&mut Self) -> SqlResult<T>) -> SqlResult<T> {
        let may_batch = std::mem::replace(&mut self.may_batch, false);
        let compiled = compile(self);
        self.may_batch = may_batch;
        compiled
    }

    pub(crate) fn writer(&mut self, table: &Arc<Table>, kind: WriteKind) -> SqlResult<Writer> {
        let writer = Writer::new(&self.surroundings.catalog, table, kind, self)?;
        self.objects.extend(writer.objects());
        Ok(writer)
    }

    pub(crate) fn triggers(&mut self, relation: &Relation) -> SqlResult<Arc<Triggers>> {
        let triggers = Triggers::new(relation, &self.surroundings.request())?;
        self.has_stored_calls.update(|has| has || !triggers.is_empty());
        Ok(triggers)
    }

    pub(crate) fn planned_subplan(&self, number: usize) -> SqlResult<&'a PlannedSubplan> {
        self.planned.subplans[number].as_ref().ok_or_else(|| SqlError::internal("a subquery was not planned"))
    }

    pub(crate) fn subplan(&mut self, number: usize) -> SqlResult<Arc<Subplan>> {
        self.subplan_run(number, true)
    }

    pub(crate) fn subplan_run(&mut self, number: usize, is_repeated: bool) -> SqlResult<Arc<Subplan>> {
        if let Some(subplan) = self.scalars.subplans.get(&number) {
            return Ok(subplan.clone());
        }
        let PlannedSubplan { plan, parameters, ctes, test, .. } = self.planned_subplan(number)?;
        let is_limited = std::mem::replace(&mut self.is_limited, test.is_none());
        let program =
            if is_repeated { self.as_rows_only(|compiler| compiler.program(plan)) } else { self.program(plan) }?;
        self.is_limited = is_limited;
        let compile = |test: &weft_binder::Test| {
            self.single_use(&test.condition, Layout { left: &test.operands, right: &plan.outputs })
        };
        let subplan = Arc::new(Subplan {
            number,
            program,
            test: test.as_ref().map(compile).transpose()?,
            is_equality: test.as_ref().is_some_and(|test| test.is_equality),
            parameters: parameters.iter().map(|&slot| self.scalars.outer_cell(slot)).collect(),
            ctes: ctes.clone(),
        });
        self.scalars.subplans.insert(number, subplan.clone());
        Ok(subplan)
    }

    pub(crate) fn cte(&mut self, number: usize) -> SqlResult<Arc<dyn Program>> {
        if let Some(cte) = self.ctes.get(&number) {
            return Ok(cte.clone());
        }
        let planned =
            self.planned.ctes[number].as_ref().ok_or_else(|| SqlError::internal("a WITH query was not planned"))?;
        let cte = Arc::new(CteProgram { number, body: self.program(&planned.plan)? });
        self.ctes.insert(number, cte.clone());
        Ok(cte)
    }

    pub(crate) fn shared_program(&mut self, plan: &Physical) -> SqlResult<Arc<dyn Program>> {
        let program = self.program(plan)?;
        self.shared.insert(std::ptr::from_ref(plan).addr(), program.clone());
        Ok(program)
    }

    pub(crate) fn program(&mut self, plan: &Physical) -> SqlResult<Arc<dyn Program>> {
        if let Some(program) = self.shared.get(&std::ptr::from_ref(plan).addr()) {
            return Ok(program.clone());
        } else if self.depth == DEPTH_MAX {
            return Err(SqlError::too_deep());
        }
        let outer = (self.depth, self.is_limited);
        let reads_all = |plan: &Physical| matches!(plan.node, Node::Sort { .. } | Node::Aggregate { .. });
        let is_offered = match &plan.node {
            Node::Scan(_) => false,
            _ if self.planned.is_bulk => true,
            Node::Limit { input, .. } => reads_all(input),
            _ => reads_all(plan) || !self.is_limited,
        };
        self.is_limited = matches!(plan.node, Node::Limit { .. }) || (self.is_limited && !reads_all(plan));
        self.depth += 1;
        let batched = if self.may_batch && is_offered { self.batched(plan)? } else { None };
        let mut program = batched.map_or_else(|| self.node(plan), Ok)?;
        if let Some(cell) = self.counted.iter().position(|&counted| std::ptr::eq(counted, plan)) {
            program = self.counted(cell, program);
        }
        if self.depth.is_multiple_of(LEVELS_PER_STACK_CHECK) {
            program = self.deep(program);
        }
        (self.depth, self.is_limited) = outer;
        Ok(program)
    }

    pub(crate) fn node(&mut self, plan: &Physical) -> SqlResult<Arc<dyn Program>> {
        let outputs = &plan.outputs;
        match &plan.node {
            Node::Scan(scan) => self.scan(scan),
            Node::System { view, slots, key } => self.system_view(view, slots, key),
            Node::Sequence(sequence) => Ok(self.sequence(sequence)),
            Node::Values(rows) => self.values(rows, outputs.len()),
            Node::Cte(number) => self.cte(*number),
            Node::WorkTable(number) => Ok(self.work_table(*number)),
            Node::Filter { input, predicate } => self.filter(input, predicate),
            Node::Project { input, exprs } => self.project(input, exprs),
            Node::Expand { input, calls, has_ordinality } => self.expand(input, calls, *has_ordinality),
            Node::HashJoin(join) => self.hash_join(join, outputs),
            Node::LookupJoin(join) => self.lookup_join(join, outputs),
            Node::InterleavedJoin(join, orders) => self.interleaved_join(join, orders, outputs),
            Node::Apply { input, kind, subplan, arguments, residual } => {
                self.apply(input, *kind, *subplan, arguments, residual, outputs)
            }
            Node::Aggregate { input, groups, calls } => self.aggregate(input, groups, calls),
            Node::Window { input, window } => self.window(input, window),
            Node::Distinct { input, keys } => self.distinct(input, keys),
            Node::Supplied => Ok(self.supplied()),
            Node::Mutate { input, mutation } => self.mutate(input, mutation, outputs),
            Node::Sort { input, keys } => self.sort(input, keys),
            Node::Limit { input, limit } => self.limit(input, limit),
            Node::SingleRow(input) => self.single_row(input),
            Node::Union(inputs) => self.union(inputs),
            Node::SetOperation { inputs, is_except, keeps_duplicates } => {
                self.set_operation(inputs, *is_except, *keeps_duplicates)
            }
            Node::Recursive { inputs, work_table, keeps_duplicates, ctes } => {
                self.recursive(inputs, *work_table, *keeps_duplicates, ctes)
            }
            Node::Lock { input, locks } => self.lock(input, locks),
            Node::Modify { input, modify } => self.modify(input, modify, outputs),
        }
    }
}

impl Compile for Compiler<'_> {
    fn compile(&self, table: &Arc<Table>, sql: &str, target: (Type, Typmod)) -> SqlResult<RowExpression> {
        let expression = Expression::stored(table, sql, target, &self.surroundings.request())?;
        self.has_stored_calls.update(|has| has || expression.calls_routines());
        Ok(expression.for_rows())
    }
}
