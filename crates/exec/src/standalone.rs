//! Expressions that are evaluated outside a plan: defaults, checks and index keys.

use std::sync::Arc;

use weft_binder::{BoundExpression, ExpressionKind, Loose, Scalar};
use weft_catalog::Table;
use weft_functions::{Context, Volatility};
use weft_parser::ast;
use weft_table::{Compile, RowExpression};
use weft_txn::Statement;
use weft_types::{Oid, SqlResult, Type, Typmod, Value};

use crate::Request;
use crate::env::{Env, Memory, Surroundings};
use crate::expr::{Expr, Frame, Input};
use crate::plan::with_stack_for;
use crate::scalar::{Layout, ScalarCompiler};

/// An expression over a table's row, given by slot.
pub struct Expression {
    expr: Expr,
    ty: Type,
    volatility: Volatility,
    columns: Vec<usize>,
    columns_used: Vec<(Oid, usize)>,
    relations: Vec<Oid>,
    loose_tokens: Vec<(i32, Loose)>,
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

impl Compile for Request<'_> {
    fn compile(&self, table: &Arc<Table>, sql: &str, target: (Type, Typmod)) -> SqlResult<RowExpression> {
        let bound =
            expression(&weft_parser::parse_expression(sql)?, ExpressionKind::Index, Some(table), Some(target), self);
        let expression = bound.map_err(|mut error| {
            // It would point into the stored text, not the statement's.
            error.position = None;
            error
        })?;
        Ok(Box::new(move |row, context| expression.evaluate_now(row, context)))
    }
}

impl Expression {
    /// Constants are not folded: a default of `1 / 0` is an error only when it is used.
    fn new(bound: BoundExpression, request: &Request) -> SqlResult<Expression> {
        let BoundExpression { scalar, row, definitions } = bound;
        let expr =
            with_stack_for(definitions.size, || ScalarCompiler::default().compile(&scalar, Layout::row(&row), false))?;
        // Reading a date from a literal depends on the session only until the literal is spelled in full.
        let reads_literal = |node: &Scalar| matches!(&node.args[..], [literal] if literal.ty == Type::Unknown);
        let volatility = scalar.nodes().filter(|node| !reads_literal(node)).map(|node| node.op.volatility()).max();
        Ok(Expression {
            expr,
            ty: scalar.ty,
            volatility: volatility.unwrap_or(Volatility::Immutable),
            columns: definitions.usage.columns.iter().map(|column| column.1).collect(),
            columns_used: definitions.usage.columns,
            relations: definitions.usage.relations,
            loose_tokens: definitions.usage.loose_tokens,
            surroundings: request.surroundings(),
        })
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

    pub fn columns_used(&self) -> &[(Oid, usize)] {
        &self.columns_used
    }

    /// The relations that its `regclass` constants name.
    pub fn relations(&self) -> &[Oid] {
        &self.relations
    }

    pub fn loose_tokens(&self) -> &[(i32, Loose)] {
        &self.loose_tokens
    }

    pub async fn evaluate(&self, row: &[Value], statement: &Statement, context: &Context) -> SqlResult<Value> {
        let (surroundings, memory) = (&self.surroundings, &mut Memory::default());
        self.expr.evaluate(Input::row(row), &mut Env { surroundings, statement, context, arguments: &[], memory }).await
    }

    /// Fails if the expression has to wait, as for `nextval`.
    pub fn evaluate_now(&self, row: &[Value], context: &Context) -> SqlResult<Value> {
        let mut frame = Frame { arguments: &[], context, memory: &mut Memory::default(), answers: &[] };
        self.expr.evaluate_now(Input::row(row), &mut frame)
    }
}
