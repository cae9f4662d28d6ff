//! Compiles a [`Scalar`] to an [`Expr`].

use std::collections::HashMap;
use std::sync::Arc;

use weft_binder::{ColumnId, Op, Scalar};
use weft_functions::{Body, Volatility};
use weft_types::{SqlError, SqlResult, Type};

use crate::CallSite;
use crate::effect::{Effect, Subplan};
use crate::env::Surroundings;
use crate::expr::Expr;
use crate::integer::{Arithmetic, are_integers};

const DEPTH_MAX: usize = 2000;
const LEVELS_PER_STACK_CHECK: usize = 32;
/// Up to this many items, an IN list is searched rather than hashed.
const SEARCHED_ITEMS_MAX: usize = 3;

/// The columns of the row, or pair of rows, that an expression sees. The left hides the right.
#[derive(Clone, Copy, Default)]
pub(crate) struct Layout<'a> {
    pub left: &'a [ColumnId],
    pub right: &'a [ColumnId],
}

impl<'a> Layout<'a> {
    pub(crate) fn row(left: &'a [ColumnId]) -> Layout<'a> {
        Layout { left, right: &[] }
    }

    pub(crate) fn find(self, id: ColumnId) -> SqlResult<Expr> {
        position(self.left, id).map(Expr::Left).or_else(|_| position(self.right, id).map(Expr::Right))
    }
}

pub(crate) fn position(columns: &[ColumnId], id: ColumnId) -> SqlResult<usize> {
    let position = columns.iter().position(|&column| column == id);
    position.ok_or_else(|| SqlError::internal(format!("the plan lacks column {}", id.0)))
}

pub(crate) fn positions(columns: &[ColumnId], ids: &[ColumnId]) -> SqlResult<Vec<usize>> {
    ids.iter().map(|&id| position(columns, id)).collect()
}

pub(crate) fn waits(node: &Scalar) -> bool {
    match node.op {
        Op::Call(function) => matches!(function.body, Body::Host(_) | Body::User { .. }),
        _ => matches!(node.op, Op::Subquery(_)),
    }
}

/// How often an expression has to be evaluated in one run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Constancy {
    EachTime,
    Once,
    /// Once, before any row is read: PostgreSQL would have computed it, and raised its errors, while planning.
    AtStart,
}

/// Numbers the cells of a plan's expressions.
pub(crate) struct ScalarCompiler {
    surroundings: Surroundings,
    pub calls_routines: bool,
    /// Whether the arguments are lifted literals rather than parameters.
    arguments_are_literals: bool,
    /// Compiled before the expressions that run them.
    pub subplans: HashMap<usize, Arc<Subplan>>,
    pub at_start: Vec<Expr>,
    outer_cells: HashMap<ColumnId, usize>,
    cells: usize,
}

#[derive(Clone, Copy)]
struct Mode<'a> {
    layout: Layout<'a>,
    keeps_constants: bool,
    /// Whether evaluation may start again, so that a volatile call must be remembered rather than repeated.
    may_restart: bool,
}

impl ScalarCompiler {
    pub(crate) fn new(surroundings: Surroundings, arguments_are_literals: bool) -> ScalarCompiler {
        let (subplans, at_start, outer_cells) = Default::default();
        ScalarCompiler {
            surroundings,
            calls_routines: false,
            arguments_are_literals,
            subplans,
            at_start,
            outer_cells,
            cells: 0,
        }
    }

    pub(crate) fn call_site(&mut self, function: &'static weft_functions::Function) -> SqlResult<Box<CallSite>> {
        self.calls_routines = true;
        CallSite::new(function, &self.surroundings).map(Box::new)
    }

    fn cell(&mut self) -> usize {
        self.cells += 1;
        self.cells - 1
    }

    pub(crate) fn outer_cell(&mut self, slot: ColumnId) -> usize {
        let cell = self.outer_cells.get(&slot).copied().unwrap_or_else(|| self.cell());
        *self.outer_cells.entry(slot).or_insert(cell)
    }

    /// With `keeps_constants`, the parts that are the same for every row are evaluated once in a run.
    pub(crate) fn compile(&mut self, scalar: &Scalar, layout: Layout, keeps_constants: bool) -> SqlResult<Expr> {
        let mode = Mode { layout, keeps_constants, may_restart: scalar.nodes().any(waits) };
        let (expr, constancy) = self.node(scalar, mode, 1)?;
        Ok(self.keep(expr, constancy, Constancy::EachTime, mode))
    }

    fn keep(&mut self, expr: Expr, constancy: Constancy, parent: Constancy, mode: Mode) -> Expr {
        if !mode.keeps_constants || constancy <= parent || matches!(expr, Expr::Constant(_) | Expr::Argument(_)) {
            return expr;
        }
        let (cell, expr) = (self.cell(), Arc::new(expr));
        if constancy == Constancy::AtStart {
            self.at_start.push(Expr::Once(cell, expr.clone()));
        }
        Expr::Once(cell, expr)
    }

    fn constancy(&self, scalar: &Scalar) -> Constancy {
        match &scalar.op {
            Op::Column(_) | Op::Outer(_) | Op::Operand | Op::Subquery(_) => Constancy::EachTime,
            Op::Argument(_) if !self.arguments_are_literals => Constancy::Once,
            Op::Call(function) => match (function.body, function.volatility) {
                (Body::Scalar(_), Volatility::Immutable) => Constancy::AtStart,
                (Body::Scalar(_), Volatility::Stable)
                    if !scalar.ty.is_domain() && scalar.args.iter().any(|arg| arg.ty == Type::Unknown) =>
                {
                    Constancy::AtStart
                }
                (Body::Scalar(_), Volatility::Stable) => Constancy::Once,
                _ => Constancy::EachTime,
            },
            op if op.volatility() != Volatility::Immutable => Constancy::EachTime,
            _ => Constancy::AtStart,
        }
    }

    fn node(&mut self, scalar: &Scalar, mode: Mode, depth: usize) -> SqlResult<(Expr, Constancy)> {
        if depth > DEPTH_MAX {
            return Err(SqlError::too_deep());
        }
        let parts = scalar.args.iter().map(|arg| self.node(arg, mode, depth + 1)).collect::<SqlResult<Vec<_>>>()?;
        let constancy = parts.iter().map(|part| part.1).fold(self.constancy(scalar), Constancy::min);
        let is_fixed_list = parts.iter().skip(1).all(|part| part.1 > Constancy::EachTime);
        let args: Box<[Expr]> = parts.into_iter().map(|(arg, own)| self.keep(arg, own, constancy, mode)).collect();
        let pair = |args: Box<[Expr]>| args.try_into().map_err(|_| SqlError::internal("expected two operands"));
        let expr = match &scalar.op {
            Op::Column(id) => mode.layout.find(*id)?,
            Op::Outer(slot) => Expr::Outer(self.outer_cell(*slot)),
            Op::Constant(value) | Op::Literal { value, .. } => Expr::Constant(value.0.clone()),
            Op::Argument(position) => Expr::Argument(*position),
            Op::Operand => Expr::Operand,
            Op::Call(function) => match function.body {
                Body::Scalar(call) if mode.may_restart && function.volatility == Volatility::Volatile => {
                    Expr::Effect(Effect::Volatile(call), args)
                }
                Body::Scalar(call) if let Some(arithmetic) = Arithmetic::of(scalar) => {
                    Expr::Arithmetic(arithmetic, call, pair(args)?)
                }
                Body::Scalar(call) => Expr::Call(call, args),
                Body::Host(host) => Expr::Effect(Effect::Host(host), args),
                Body::User { .. } => Expr::Effect(Effect::Routine(self.call_site(function)?), args),
                _ => return Err(SqlError::internal(format!("{} is not a scalar function", function.name))),
            },
            Op::Compare(comparison) if are_integers(&scalar.args) => Expr::CompareIntegers(*comparison, pair(args)?),
            Op::Compare(comparison) => Expr::Compare(*comparison, pair(args)?),
            Op::InList if mode.keeps_constants && is_fixed_list && args.len() > SEARCHED_ITEMS_MAX + 1 => {
                Expr::InSet { cell: self.cell(), is_array: false, args }
            }
            Op::InArray if mode.keeps_constants && is_fixed_list => {
                Expr::InSet { cell: self.cell(), is_array: true, args }
            }
            Op::And | Op::Or => Expr::Junction(scalar.op == Op::Or, args),
            Op::Case => Expr::Case(args),
            Op::Coalesce => Expr::Coalesce(args),
            Op::Share => Expr::Share(pair(args)?),
            Op::Subquery(subquery) => {
                let subplan =
                    self.subplans.get(&subquery.subplan).ok_or_else(|| SqlError::unsupported("a subquery here"));
                Expr::Effect(Effect::Subquery(*subquery, subplan?.clone()), args)
            }
            op => Expr::Apply(op.clone(), args),
        };
        let is_deep = depth.is_multiple_of(LEVELS_PER_STACK_CHECK) && !scalar.args.is_empty();
        Ok((if is_deep { Expr::Deep(Box::new(expr)) } else { expr }, constancy))
    }
}
