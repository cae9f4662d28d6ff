//! Expressions that are evaluated outside a plan: defaults, checks and index keys.

use std::sync::Arc;

use weft_binder::{BoundExpression, ExpressionKind, Loose, Op, Scalar};
use weft_catalog::{Relation, Table};
use weft_functions::{Context, Syntax, Volatility};
use weft_parser::ast;
use weft_table::{Compile, RowExpression};
use weft_txn::Statement;
use weft_types::{Oid, SqlResult, Type, Typmod, Value};

use crate::Request;
use crate::env::{Env, Memory, Surroundings};
use crate::expr::{Expr, Frame, Input};
use crate::plan::with_stack_for;
use crate::scalar::{Layout, ScalarCompiler};

/// An expression over a table's row, given by slot. The row is also its arguments, which a domain's check reads.
pub struct Expression {
    /// It fails for one with a subquery, which can only be examined.
    expr: SqlResult<Expr>,
    ty: Type,
    typmod: Typmod,
    volatility: Volatility,
    waits: bool,
    calls_routines: bool,
    columns: Vec<usize>,
    usage: weft_binder::Usage,
    surroundings: Surroundings,
}

/// Binds an expression that may name the columns of `table`, and converts it to `target` as an assignment would.
pub fn expression(
    node: &ast::Node,
    kind: ExpressionKind,
    table: Option<&Arc<Table>>,
    target: Option<(Type, Typmod)>,
    request: &Request,
) -> SqlResult<Expression> {
    Expression::new(weft_binder::bind_expression(node, kind, table, target, request.environment())?, request)
}

/// What INSERT puts in `slot` when it is given no value.
pub fn column_default(table: &Arc<Table>, slot: usize, request: &Request) -> SqlResult<Expression> {
    Expression::new(weft_binder::bind_default(table, slot, request.environment())?, request)
}

/// A trigger's WHEN condition. Its row is the slots of the old row, and then those of the new.
pub fn trigger_condition(node: &ast::Node, relation: &Relation, request: &Request) -> SqlResult<Expression> {
    let bound = weft_binder::bind_trigger_condition(node, relation, request.environment())?;
    let columns = bound.scalar.columns().filter_map(|id| bound.row.iter().position(|&own| own == id)).collect();
    Ok(Expression { columns, ..Expression::new(bound, request)? })
}

impl Compile for Request<'_> {
    fn compile(&self, table: &Arc<Table>, sql: &str, target: (Type, Typmod)) -> SqlResult<RowExpression> {
        Expression::stored(table, sql, target, self).map(Expression::for_rows)
    }
}

impl Expression {
    pub(crate) fn stored(
        table: &Arc<Table>,
        sql: &str,
        target: (Type, Typmod),
        request: &Request,
    ) -> SqlResult<Expression> {
        let bound =
            expression(&weft_parser::parse_expression(sql)?, ExpressionKind::Check, Some(table), Some(target), request);
        bound.map_err(|mut error| {
            // It would point into the stored text, not the statement's.
            error.position = None;
            error
        })
    }

    pub(crate) fn for_rows(self) -> RowExpression {
        Box::new(move |row, context| self.evaluate_now(row, context))
    }

    /// Constants are not folded: a default of `1 / 0` is an error only when it is used.
    fn new(bound: BoundExpression, request: &Request) -> SqlResult<Expression> {
        let BoundExpression { scalar, row, definitions } = bound;
        let mut compiler = ScalarCompiler::new(request.surroundings(), false);
        let expr = with_stack_for(definitions.size, || compiler.compile(&scalar, Layout::row(&row), false));
        let volatility = scalar.nodes().map(declared_volatility).max();
        Ok(Expression {
            expr: definitions.usage.refusal.clone().map_or(expr, Err),
            ty: scalar.ty,
            typmod: scalar.typmod,
            volatility: volatility.unwrap_or(Volatility::Immutable),
            waits: scalar.nodes().any(crate::scalar::waits),
            calls_routines: compiler.calls_routines,
            columns: definitions.usage.columns.iter().map(|column| column.1).collect(),
            usage: definitions.usage,
            surroundings: request.surroundings(),
        })
    }

    pub fn typmod(&self) -> Typmod {
        self.typmod
    }

    pub fn calls_routines(&self) -> bool {
        self.calls_routines
    }

    /// The relations and slots of the columns that it names, in subqueries too.
    pub fn columns_used(&self) -> &[(Oid, usize)] {
        &self.usage.columns
    }

    pub fn ty(&self) -> Type {
        self.ty
    }

    pub fn volatility(&self) -> Volatility {
        self.volatility
    }

    /// The slots that it reads.
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// The relations, types, routines, operators and collations that it names.
    pub fn relations(&self) -> &[Oid] {
        &self.usage.relations
    }

    pub fn loose_tokens(&self) -> &[(i32, Loose)] {
        &self.usage.loose_tokens
    }

    #[inline]
    fn expr(&self) -> SqlResult<&Expr> {
        self.expr.as_ref().map_err(Clone::clone)
    }

    async fn run(
        &self,
        row: &[Value],
        arguments: &[Value],
        statement: &Statement,
        context: &Context,
    ) -> SqlResult<Value> {
        let (surroundings, memory) = (&self.surroundings, &mut Memory::default());
        self.expr()?.evaluate(Input::row(row), &mut Env { surroundings, statement, context, arguments, memory }).await
    }

    #[inline]
    fn run_now(&self, row: &[Value], arguments: &[Value], context: &Context) -> SqlResult<Value> {
        let mut frame = Frame { arguments, context, memory: &mut Memory::default(), answers: &[] };
        self.expr()?.evaluate_now(Input::row(row), &mut frame)
    }

    pub async fn evaluate(&self, row: &[Value], statement: &Statement, context: &Context) -> SqlResult<Value> {
        self.run(row, row, statement, context).await
    }

    /// Fails if the expression has to wait, as for `nextval`.
    pub fn evaluate_now(&self, row: &[Value], context: &Context) -> SqlResult<Value> {
        self.run_now(row, row, context)
    }

    /// For an expression over a routine's variables.
    pub async fn of_arguments(
        &self,
        arguments: &[Value],
        statement: Option<&Statement>,
        context: &Context,
    ) -> SqlResult<Value> {
        match statement {
            Some(statement) => self.run(&[], arguments, statement, context).await,
            None => self.run_now(&[], arguments, context),
        }
    }

    /// The value of plain integer arithmetic over a routine's variables, or of a variable or a constant.
    #[inline]
    pub fn of_arguments_at_once(&self, arguments: &[Value]) -> Option<Value> {
        self.expr.as_ref().ok()?.at_once(Input::none(), arguments)
    }

    /// `None` if it may have to wait.
    #[inline]
    pub fn of_arguments_now(&self, arguments: &[Value], context: &Context) -> Option<SqlResult<Value>> {
        (!self.waits).then(|| self.run_now(&[], arguments, context))
    }
}

/// What a definition has to count with. Some calls need a session, and yet give the same in every one.
fn declared_volatility(node: &Scalar) -> Volatility {
    let is_plain = |ty: Type| !ty.base().has_stable_input();
    let is_fixed = match (&node.op, &node.args[..]) {
        // Reading a date from a literal depends on the session only until the literal is spelled in full.
        (_, [literal]) if literal.ty == Type::Unknown => true,
        (Op::Call(function), [value]) if function.syntax == Syntax::Cast && node.ty.is_domain() => {
            let cast = weft_functions::cast(value.ty.base(), node.ty.base()).and_then(|cast| cast.function);
            cast.is_none_or(|own| own.volatility == Volatility::Immutable)
        }
        (Op::Call(function), [left, right]) => function.name == "||" && is_plain(left.ty) && is_plain(right.ty),
        // A JSON query depends on the session only through the time zone of the times that it compares.
        (Op::Call(function), [_, path, rest @ ..]) if function.name == "JSON_QUERY()" => {
            let has_times = |path: &Value| [".date", ".time"].iter().any(|method| path.to_string().contains(method));
            path.as_constant().is_some_and(|path| !has_times(path)) && rest.iter().all(|own| is_plain(own.ty))
        }
        _ => false,
    };
    if is_fixed { Volatility::Immutable } else { node.op.volatility() }
}
