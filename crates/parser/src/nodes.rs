//! Small helpers for reading, building and printing trees.

use weft_types::{SqlError, SqlResult};

use crate::tokens::{self, Cursor};
use crate::{NodeEnum, ast};

/// The identifiers in a list, such as a qualified name or a list of columns.
pub fn name_parts(nodes: &[ast::Node]) -> Vec<&str> {
    let parts = nodes.iter().filter_map(|node| match &node.node {
        Some(NodeEnum::String(part)) => Some(part.sval.as_str()),
        _ => None,
    });
    parts.collect()
}

pub fn string_node(text: &str) -> ast::Node {
    ast::Node { node: Some(NodeEnum::String(ast::String { sval: text.into() })) }
}

/// Prints a query so that [`crate::parse_query`] gives it back.
pub fn deparse_query(query: &ast::SelectStmt) -> SqlResult<String> {
    deparse(query.clone())
}

/// Prints an expression so that [`crate::parse_expression`] gives it back.
pub fn deparse_expression(expression: &ast::Node) -> SqlResult<String> {
    let target = ast::ResTarget { val: Some(Box::new(expression.clone())), ..Default::default() };
    let text = deparse(ast::SelectStmt {
        target_list: vec![ast::Node { node: Some(NodeEnum::ResTarget(Box::new(target))) }],
        op: ast::SetOperation::SetopNone.into(),
        limit_option: ast::LimitOption::Default.into(),
        ..Default::default()
    })?;
    Ok(text["SELECT ".len()..].into())
}

fn deparse(query: ast::SelectStmt) -> SqlResult<String> {
    deparse_statement(NodeEnum::SelectStmt(Box::new(query)))
}

pub fn deparse_statement(statement: NodeEnum) -> SqlResult<String> {
    statement.deparse(Default::default()).map_err(|error| match error.to_string() {
        message if message.contains("stack depth") => SqlError::too_deep(),
        message => SqlError::internal(message),
    })
}

/// Replaces each token for whose offset `replacement` gives a text. A name that ends in `.*` counts as one token.
pub fn replace_tokens(sql: &str, replacement: impl Fn(i32) -> SqlResult<Option<String>>) -> SqlResult<String> {
    let (tokens, mut edits) = (tokens::scan(sql).unwrap_or_default(), Vec::new());
    for (position, token) in tokens.iter().enumerate() {
        let Some(text) = replacement(token.start)? else { continue };
        let start = Cursor::new(sql, &tokens[position..]);
        let mut cursor = start;
        while cursor.label().is_some() && cursor.eat(&["."]) {}
        let end = if cursor.offset() > start.offset() && sql[..cursor.offset()].ends_with('.') && cursor.eat(&["*"]) {
            cursor.since(start).end
        } else {
            token.end as usize
        };
        edits.push((token.start as usize..end, text));
    }
    Ok(crate::splice(sql, edits))
}
