//! Small helpers for reading, building and printing trees.

use weft_types::{SqlError, SqlResult, quote_identifier};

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
    NodeEnum::SelectStmt(Box::new(query)).deparse(Default::default()).map_err(|error| match error.to_string() {
        message if message.contains("stack depth") => SqlError::too_deep(),
        message => SqlError::internal(message),
    })
}

/// Replaces each token for whose offset `replacement` gives a text.
pub fn replace_tokens(sql: &str, replacement: impl Fn(i32) -> SqlResult<Option<String>>) -> SqlResult<String> {
    let (mut replaced, mut copied) = (String::new(), 0);
    for token in tokens::scan(sql).unwrap_or_default() {
        if let Some(text) = replacement(token.start)? {
            replaced += &sql[copied..token.start as usize];
            replaced += &text;
            copied = token.end as usize;
        }
    }
    Ok(replaced + &sql[copied..])
}

/// Renames a column, or with `is_qualifier` its table, in a printed expression that has no subquery.
pub fn rename_identifier(expression: &str, old: &str, new: &str, is_qualifier: bool) -> String {
    let tokens = tokens::scan(expression).unwrap_or_default();
    let (mut renamed, mut copied, mut is_type) = (String::new(), 0, false);
    for position in 0..tokens.len() {
        let mut cursor = Cursor::new(expression, &tokens[position..]);
        let start = cursor;
        let is_old = !is_type && cursor.identifier().is_ok_and(|name| name == old);
        if is_old && cursor.is_at(&["."]) == is_qualifier && !cursor.is_at(&["("]) {
            let range = cursor.since(start);
            renamed += &expression[copied..range.start];
            renamed += &quote_identifier(new);
            copied = range.end;
        }
        is_type = start.is_at(&["::"]) || start.is_at(&["as"]);
    }
    renamed + &expression[copied..]
}
