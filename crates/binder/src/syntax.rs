//! Small questions about the syntax tree.

use weft_parser::ast::{self, a_const};
use weft_parser::{NodeEnum, name_parts};
use weft_types::{SqlError, SqlResult, sql_error};

fn incomplete() -> SqlError {
    SqlError::internal("the syntax tree lacks a required node")
}

pub(crate) fn kind(node: &ast::Node) -> SqlResult<&NodeEnum> {
    node.node.as_ref().ok_or_else(incomplete)
}

/// A child that the grammar always supplies.
pub(crate) fn required<T>(child: &Option<T>) -> SqlResult<&T> {
    child.as_ref().ok_or_else(incomplete)
}

/// The node as the variant that the grammar always puts there.
macro_rules! expect_node {
    ($node:expr, $variant:ident) => {
        match $crate::syntax::kind($node)? {
            weft_parser::NodeEnum::$variant(inner) => inner,
            _ => return Err(weft_types::SqlError::internal(concat!("expected a ", stringify!($variant), " node"))),
        }
    };
}
pub(crate) use expect_node;

/// The name of a built-in function, operator or type, which may be qualified by `pg_catalog`.
pub(crate) fn builtin_name(name: &[ast::Node]) -> Option<&str> {
    match name_parts(name)[..] {
        [name] | ["pg_catalog", name] => Some(name),
        _ => None,
    }
}

pub(crate) fn constant(node: &ast::Node) -> Option<&ast::AConst> {
    if let Some(NodeEnum::AConst(constant)) = &node.node { Some(constant) } else { None }
}

pub(crate) fn integer(node: &ast::Node) -> Option<i32> {
    if let Some(a_const::Val::Ival(integer)) = &constant(node)?.val { Some(integer.ival) } else { None }
}

/// An unqualified column name, and where it stands.
pub(crate) fn bare_name(node: &ast::Node) -> Option<(&str, i32)> {
    let Some(NodeEnum::ColumnRef(column)) = &node.node else { return None };
    match &column.fields[..] {
        [ast::Node { node: Some(NodeEnum::String(name)) }] => Some((&name.sval, column.location)),
        _ => None,
    }
}

pub(crate) fn is_star(column: &ast::ColumnRef) -> bool {
    matches!(column.fields.last(), Some(ast::Node { node: Some(NodeEnum::AStar(_)) }))
}

pub(crate) fn is_default(node: &ast::Node) -> bool {
    matches!(node.node, Some(NodeEnum::SetToDefault(_)))
}

pub(crate) fn syntax_error(message: impl std::fmt::Display, location: i32) -> SqlError {
    sql_error!(SYNTAX_ERROR, "{message}").at(location)
}

/// The name that PostgreSQL gives a result column without an alias.
pub fn column_name(mut node: &ast::Node) -> &str {
    // The outermost cast or CASE names the column only if nothing inside has a better name.
    let mut fallback = None;
    loop {
        let (name, inner) = match &node.node {
            Some(NodeEnum::ColumnRef(column)) => (name_parts(&column.fields).pop(), None),
            Some(NodeEnum::FuncCall(call)) => (name_parts(&call.funcname).pop(), None),
            Some(NodeEnum::AExpr(call)) if call.kind() == ast::AExprKind::AexprNullif => (Some("nullif"), None),
            Some(NodeEnum::CoalesceExpr(_)) => (Some("coalesce"), None),
            Some(NodeEnum::AArrayExpr(_)) => (Some("array"), None),
            Some(NodeEnum::AIndirection(path)) => match name_parts(&path.indirection).pop() {
                None => (None, path.arg.as_deref()),
                field => (field, None),
            },
            Some(NodeEnum::RowExpr(_)) => (Some("row"), None),
            Some(NodeEnum::MergeSupportFunc(_)) => (Some("merge_action"), None),
            Some(NodeEnum::GroupingFunc(_)) => (Some("grouping"), None),
            Some(NodeEnum::MinMaxExpr(call)) if call.op() == ast::MinMaxOp::IsGreatest => (Some("greatest"), None),
            Some(NodeEnum::MinMaxExpr(_)) => (Some("least"), None),
            Some(NodeEnum::SqlvalueFunction(call)) => (Some(value_function(call.op()).0), None),
            Some(NodeEnum::CollateClause(collate)) => (None, collate.arg.as_deref()),
            Some(NodeEnum::TypeCast(cast)) => {
                fallback = fallback.or(cast.type_name.as_ref().and_then(|name| name_parts(&name.names).pop()));
                (None, cast.arg.as_deref())
            }
            Some(NodeEnum::CaseExpr(case)) => {
                fallback = fallback.or(Some("case"));
                (None, case.defresult.as_deref())
            }
            Some(NodeEnum::SubLink(link)) => match link.sub_link_type() {
                ast::SubLinkType::ExistsSublink => (Some("exists"), None),
                ast::SubLinkType::ArraySublink => (Some("array"), None),
                ast::SubLinkType::ExprSublink => (link.subselect.as_deref().map(first_column_name), None),
                _ => (None, None),
            },
            other => (other.as_ref().and_then(crate::json::construct_name), None),
        };
        match inner {
            Some(inner) => node = inner,
            None => return name.or(fallback).unwrap_or("?column?"),
        }
    }
}

fn first_column_name(query: &ast::Node) -> &str {
    let Some(NodeEnum::SelectStmt(select)) = &query.node else { return "?column?" };
    let leftmost = std::iter::successors(Some(&**select), |select| select.larg.as_deref()).last().unwrap_or(select);
    match leftmost.target_list.first().and_then(|target| target.node.as_ref()) {
        Some(NodeEnum::ResTarget(target)) if !target.name.is_empty() => &target.name,
        Some(NodeEnum::ResTarget(target)) => target.val.as_deref().map_or("?column?", column_name),
        _ => "column1",
    }
}

/// The keyword of a function that is called without parentheses, and the function behind it.
pub(crate) fn value_function(op: ast::SqlValueFunctionOp) -> (&'static str, &'static str) {
    use ast::SqlValueFunctionOp::*;
    match op {
        SvfopCurrentDate => ("current_date", "current_date"),
        SvfopCurrentTime | SvfopCurrentTimeN => ("current_time", "current_time"),
        SvfopCurrentTimestamp | SvfopCurrentTimestampN => ("current_timestamp", "now"),
        SvfopLocaltime | SvfopLocaltimeN => ("localtime", "localtime"),
        SvfopLocaltimestamp | SvfopLocaltimestampN => ("localtimestamp", "localtimestamp"),
        SvfopCurrentRole => ("current_role", "current_user"),
        SvfopCurrentUser | SqlvalueFunctionOpUndefined => ("current_user", "current_user"),
        SvfopUser => ("user", "current_user"),
        SvfopSessionUser => ("session_user", "session_user"),
        SvfopCurrentCatalog => ("current_catalog", "current_database"),
        SvfopCurrentSchema => ("current_schema", "current_schema"),
    }
}
