//! Gives meaning to syntax: PostgreSQL's rules for names, types, casts, overloads and parameters. The result is a
//! DataFusion `LogicalPlan` whose expressions convert to and from [`Scalar`].
//!
//! # Invariants
//! - Binding is a pure function of the syntax and the catalog. It reads no rows and no settings.
//! - A column is known by its [`ColumnId`], never by its name, so DataFusion resolves nothing.
//! - Every operand already has the type that its operator takes, so DataFusion coerces nothing.
//! - A subquery is a separate [`Subplan`]. It sees the enclosing query only through [`Op::Outer`] slots, which are
//!   filled from the arguments of the expression or `Apply` node that runs it.

mod array;
mod assignment;
mod binder;
mod bridge;
mod call;
mod coerce;
mod collation;
mod columns;
mod commit_time;
mod cte;
mod cursor;
mod expression;
mod from;
mod function_item;
mod grouping;
mod implication;
mod insert;
mod json;
mod json_table;
mod literal;
mod logical;
mod merge;
mod modify;
mod names;
mod operator;
mod ordered_set;
mod overload;
mod policy;
mod predicate;
mod query;
mod record;
mod relation;
mod routine;
mod rule;
mod scalar;
mod search;
mod select;
mod subquery;
mod syntax;
mod target;
mod variables;
mod window;

use std::sync::Arc;

use datafusion_expr::LogicalPlan;
use weft_catalog::{Catalog, Relation, Scope, Table};
use weft_parser::{Literal, NodeEnum, ast};
use weft_txn::Access;
use weft_types::{Oid, SqlError, SqlResult, Type, Typmod};

pub use crate::array::build_array;
use crate::binder::{Binder, Clause, Level};
pub use crate::bridge::raise;
pub use crate::columns::{ColumnId, ColumnInfo, Columns};
pub use crate::cursor::{POSITION_COLUMN, cursor_statement};
pub use crate::implication::{implies, is_same};
pub use crate::insert::is_arbiter;
pub use crate::logical::{Relational, column_ids, plan_error};
pub use crate::operator::*;
pub use crate::ordered_set::OrderedSet;
pub use crate::record::is_expanded;
pub use crate::relation::{row_type, triggers_of, visible_slots};
pub use crate::routine::{UserAggregate, callee_function, is_set, routine_function};
pub use crate::scalar::{Constant, Op, Scalar, Subquery, SubqueryKind};
pub use crate::syntax::column_name;
pub use crate::target::SimpleView;
pub use crate::variables::{Precedence, Variable, Variables};

/// What a statement is bound against.
#[derive(Clone, Copy)]
pub struct Environment<'a> {
    pub catalog: &'a Arc<Catalog>,
    pub scope: &'a Scope,
    /// The declared types of `$n`; the others are inferred. `None` if the statement may have no parameters.
    pub parameter_types: Option<&'a [Option<Type>]>,
    /// The literal tokens that may be lifted out of a statement without parameters, in order.
    pub literals: &'a [Literal<'a>],
    /// Inside a routine, its variables.
    pub variables: Option<&'a dyn Variables>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Select,
    Insert,
    Update,
    Delete,
    Merge,
    Call,
    Explain,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResultColumn {
    pub name: String,
    pub ty: Type,
    pub typmod: Typmod,
    pub collation: weft_types::Collation,
    /// Zero, like `attnum`, unless this is a table's column.
    pub table_oid: Oid,
    pub attnum: i16,
}

/// What binding found besides the main plan or expression.
#[derive(Default)]
pub struct Definitions {
    pub columns: Columns,
    pub subplans: Vec<Subplan>,
    pub ctes: Vec<Cte>,
    pub aggregates: Vec<UserAggregate>,
    /// How many recursive queries there are.
    pub work_tables: usize,
    pub usage: Usage,
    /// Expressions and relations bound, which limits how deep any rewrite of the plan can be.
    pub size: usize,
}

#[derive(Clone, Default)]
pub struct Usage {
    /// Every table and view that is read or written, those behind views included.
    pub objects: Vec<(Oid, Access)>,
    /// The relations, types, routines, operators and collations that the text itself names.
    pub relations: Vec<Oid>,
    /// The tables and slots of the columns that the text itself names.
    pub columns: Vec<(Oid, usize)>,
    /// Whether the statement writes, locks or advances a sequence.
    pub has_effects: bool,
    /// Whether it calls a volatile routine, which may do any of that.
    pub may_write: bool,
    /// Whether it makes a value of a domain whose check calls a routine.
    pub checks_with_routines: bool,
    /// Why it may be described but not run, such as a missing privilege.
    pub refusal: Option<SqlError>,
    /// The tables and slots that are given the commit's time.
    pub stamped: Vec<(Oid, usize)>,
    /// If rules fire, the WITH queries that are their actions, in order. `None` is the place of the statement itself.
    pub stages: Vec<Option<usize>>,
    /// A table whose policies apply.
    pub secured: Option<String>,
    /// For a CALL, the argument that each output parameter was given as, if it was one or a field of one.
    pub output_arguments: Vec<Option<(usize, Option<String>)>>,
    /// Each with its location in the text.
    pub loose_tokens: Vec<(i32, Loose)>,
}

/// A token whose meaning depends on the session or the moment, so that text to be stored must spell it otherwise.
#[derive(Clone, Debug, PartialEq)]
pub enum Loose {
    /// A relation, type or routine that was found along the search path.
    Name {
        schema: Oid,
        name: String,
    },
    RegClass(Oid),
    /// The qualifier, which may be empty, and the name of each column that a `*` stands for.
    Star(Vec<(String, String)>),
    /// A name that stands for a column of a table or view.
    Column {
        relation: Oid,
        slot: usize,
    },
    /// A date, time or interval, such as `'01/02/2020'` or `'now'`.
    Literal(Type, String),
}

pub struct BoundStatement {
    pub command: Command,
    pub plan: LogicalPlan,
    /// `None` for a write without RETURNING.
    pub results: Option<Vec<(ColumnId, ResultColumn)>>,
    pub parameter_types: Vec<Type>,
    pub definitions: Definitions,
}

/// Binds a SELECT, INSERT, UPDATE, DELETE, MERGE or CALL.
pub fn bind_statement(node: &ast::Node, environment: Environment) -> SqlResult<BoundStatement> {
    let mut binder = Binder::new(environment);
    let (command, query) = match syntax::kind(node)? {
        NodeEnum::CallStmt(call) => (Command::Call, binder.procedure_call(call)),
        NodeEnum::DeclareCursorStmt(declare) => (Command::Select, binder.cursor_query(declare)),
        NodeEnum::RuleStmt(rule) => (Command::Select, binder.rule_definition(rule)),
        NodeEnum::InsertStmt(_) => (Command::Insert, binder.statement(node)),
        NodeEnum::UpdateStmt(_) => (Command::Update, binder.statement(node)),
        NodeEnum::DeleteStmt(_) => (Command::Delete, binder.statement(node)),
        NodeEnum::MergeStmt(_) => (Command::Merge, binder.statement(node)),
        _ => (Command::Select, binder.statement(node)),
    };
    conclude(binder, command, query?)
}

/// Binds an INSERT of rows that whoever runs it supplies, with a value for each of `columns`.
pub fn bind_load(relation: &ast::RangeVar, columns: &[&str], environment: Environment) -> SqlResult<BoundStatement> {
    let item = |&name: &&str| ast::Node {
        node: Some(NodeEnum::ResTarget(Box::new(ast::ResTarget { name: name.into(), ..Default::default() }))),
    };
    let (relation, cols) = (Some(relation.clone()), columns.iter().map(item).collect());
    let insert = ast::InsertStmt {
        relation,
        cols,
        r#override: ast::OverridingKind::OverridingSystemValue.into(),
        ..Default::default()
    };
    let mut binder = Binder::new(environment);
    let query = binder.with(None, |binder| {
        let target = binder.target(&insert.relation, &[Command::Insert], false)?;
        binder.writing(target, |binder, target| binder.insert_into(target, &insert, true))
    })?;
    conclude(binder, Command::Insert, query)
}

/// What a view's query is made of if it can be written through. If not, the words for why, after "Views".
pub fn simple_view(query: &ast::SelectStmt, environment: Environment) -> SqlResult<Result<SimpleView, &'static str>> {
    Binder::new(environment).simple_view(query)
}

pub fn resolve_type(name: &ast::TypeName, environment: Environment) -> SqlResult<(Type, Typmod)> {
    Binder::new(environment).type_named(name)
}

fn conclude(mut binder: Binder, command: Command, query: query::Query) -> SqlResult<BoundStatement> {
    binder.check_commit_times_placed()?;
    let (plan, fields) = binder.settle(query)?;
    let returns_rows = command == Command::Select || !fields.is_empty();
    let results = fields.into_iter().map(|field| {
        let info = &binder.definitions.columns[field.id];
        let (table_oid, attnum) = info.origin.map_or((0, 0), |origin| (origin.table, origin.number));
        (
            field.id,
            ResultColumn {
                name: field.name,
                ty: info.ty,
                typmod: info.typmod,
                collation: info.collation,
                table_oid,
                attnum,
            },
        )
    });
    let results = returns_rows.then(|| results.collect());
    let parameter_types = binder.parameter_types()?;
    Ok(BoundStatement { command, plan, results, parameter_types, definitions: binder.finish() })
}

/// Where an expression outside a query stands, which decides what it may contain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpressionKind {
    Default,
    Check,
    Index,
    Using,
    Generated,
    PartitionKey,
    /// It may have subqueries, and then cannot be evaluated alone.
    Policy,
    Trigger,
    Constant,
    /// A domain's check. `VALUE` is the first argument, of this type.
    Domain(Type, Typmod),
}

pub struct BoundExpression {
    pub scalar: Scalar,
    /// The table's columns, by slot.
    pub row: Vec<ColumnId>,
    pub definitions: Definitions,
}

/// Binds an expression over a row of `table`, if there is one, and converts it to `target` as an assignment would.
pub fn bind_expression(
    node: &ast::Node,
    kind: ExpressionKind,
    table: Option<&Arc<Table>>,
    target: Option<(Type, Typmod)>,
    environment: Environment,
) -> SqlResult<BoundExpression> {
    let value = match kind {
        ExpressionKind::Domain(ty, typmod) => Some(variables::DomainValue(ty, typmod)),
        _ => None,
    };
    let variables = value.as_ref().map(|value| value as &dyn Variables).or(environment.variables);
    let mut binder = Binder::new(Environment { variables, ..environment });
    let relation = table.cloned().map(Relation::Table);
    let row = relation.as_ref().map(|relation| binder.stored_columns(relation, relation.name())).unwrap_or_default();
    let level = binder.standalone_level(kind, relation.as_ref().map(|relation| (relation, &row[..])));
    let scalar = binder.within(level, |binder| binder.expression(node))?.0;
    let scalar = match (kind, target) {
        (ExpressionKind::Check | ExpressionKind::Domain(..), None | Some((Type::Bool, _))) => {
            binder.boolean(scalar, "CHECK")?
        }
        (ExpressionKind::Policy, _) => binder.boolean(scalar, "POLICY")?,
        (_, Some((ty, typmod))) => binder.assign(scalar, ty, typmod, |found| {
            let what = if kind == ExpressionKind::Default { "default expression" } else { "expression" };
            SqlError::new(
                weft_types::SqlState::DATATYPE_MISMATCH,
                format!("column is of type {ty} but {what} is of type {found}"),
            )
        })?,
        (_, None) => binder.known(scalar)?,
    };
    Ok(BoundExpression { scalar, row, definitions: binder.finish() })
}

/// Binds what INSERT puts in a column that is given no value.
pub fn bind_default(table: &Table, slot: usize, environment: Environment) -> SqlResult<BoundExpression> {
    let mut binder = Binder::new(environment);
    let scalar = binder.column_default(&table.columns[slot])?;
    Ok(BoundExpression { scalar, row: Vec::new(), definitions: binder.finish() })
}

/// Binds a trigger's WHEN condition. Its row is the old one's slots and then the new one's.
pub fn bind_trigger_condition(
    node: &ast::Node,
    relation: &Relation,
    environment: Environment,
) -> SqlResult<BoundExpression> {
    let (mut binder, mut row) = (Binder::new(environment), Vec::new());
    let entries = ["old", "new"].map(|name| {
        let (columns, need) = (binder.stored_columns(relation, name), binder.no_need(relation));
        row.extend(&columns);
        names::Entry { name: Some(name.to_owned()), schema: None, ..binder.stored_entry(relation, &columns, need) }
    });
    let level = Level::new(entries.into(), Clause::Standalone(ExpressionKind::Trigger));
    let scalar = binder.within(level, |binder| binder.condition(node, "WHEN"))?.0;
    Ok(BoundExpression { scalar, row, definitions: binder.finish() })
}
