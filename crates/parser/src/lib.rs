//! Parses SQL with PostgreSQL's own grammar, and layers Weft's clauses on top without forking it.
//!
//! Text that PostgreSQL accepts is never touched. Otherwise Weft's clauses are cut out by hand and overwritten with
//! as many spaces as they had bytes, and the rest is parsed again.
//!
//! # Invariants
//! - Every `location` in a tree, and every error position, is a byte offset into the text that was passed in.
//! - No tree is deeper than [`DEPTH_MAX`] messages, so cloning and dropping one take bounded stack.
//!
//! This crate knows no catalog: names and types are left as they were written.

mod bit_reversal;
mod clause;
mod google;
mod grammar;
mod mentions;
mod nodes;
mod options;
mod outline;
mod shape;
mod tokens;

use std::ops::Range;

pub use bit_reversal::BIT_REVERSED;
pub use clause::{Clause, InterleaveClause, ParentRule};
pub use grammar::DEPTH_MAX;
pub use mentions::{Mention, MentionKind, mentions, splice};
pub use nodes::{deparse_expression, deparse_query, deparse_statement, name_parts, replace_tokens, string_node};
pub use options::{OptionList, OptionValue};
pub use outline::{limit_memory, without_constants};
pub use pg_query::{NodeEnum, protobuf as ast};
pub use shape::{Literal, LiteralKind, Shape};
use weft_types::{SqlError, SqlResult, SqlState, sql_error};

/// One statement of a text.
#[derive(Clone, Debug)]
pub struct Parsed {
    pub node: ast::Node,
    pub clause: Option<Clause>,
    /// Where the statement lies in the text, without its semicolon.
    pub range: Range<usize>,
}

/// Parses any number of statements. A syntax error in one fails them all, as in PostgreSQL.
pub fn parse(sql: &str) -> SqlResult<Vec<Parsed>> {
    outline::check_size(sql)?;
    let mut statements = match parse_standard(sql) {
        Err(error) if error.state == SqlState::SYNTAX_ERROR => parse_extended(sql, error)?,
        result => result?,
    };
    for statement in &mut statements {
        clause::mark_drop_interleave(sql, statement);
        google::translate_types(statement)?;
    }
    Ok(statements)
}

fn parse_standard(sql: &str) -> SqlResult<Vec<Parsed>> {
    let parsed = grammar::parse(sql)?.into_iter().map(|raw| {
        let start = raw.stmt_location as usize;
        let end = if raw.stmt_len == 0 { sql.len() } else { start + raw.stmt_len as usize };
        Parsed { node: raw.stmt.map(|node| *node).unwrap_or_default(), clause: None, range: start..end }
    });
    Ok(parsed.collect())
}

fn parse_extended(sql: &str, standard_error: SqlError) -> SqlResult<Vec<Parsed>> {
    let Some((standard, cuts)) = clause::cut_clauses(sql)? else { return Err(standard_error) };
    let mut statements = parse_standard(&standard)?;
    for cut in cuts {
        let after = statements.partition_point(|statement| statement.range.start <= cut.statement_start);
        if let Some(statement) = statements[..after].last_mut() {
            cut.restore(statement);
        }
    }
    Ok(statements)
}

/// Parses the text of one statement that has none of Weft's clauses.
pub fn parse_statement(sql: &str) -> SqlResult<ast::Node> {
    let only = <[Parsed; 1]>::try_from(parse_standard(sql)?).map(|[parsed]| parsed.node);
    only.map_err(|_| sql_error!(SYNTAX_ERROR, "\"{sql}\" is not one statement"))
}

/// Parses the text of one query, such as a view's.
pub fn parse_query(sql: &str) -> SqlResult<ast::SelectStmt> {
    match parse_statement(sql)?.node {
        Some(NodeEnum::SelectStmt(query)) => Ok(*query),
        _ => Err(sql_error!(SYNTAX_ERROR, "\"{sql}\" is not one query")),
    }
}

/// The location that [`parse_expression`] gives to the first byte of its text.
pub const EXPRESSION_START: i32 = "SELECT ".len() as i32;

/// Parses the text of one expression, such as a default's.
pub fn parse_expression(sql: &str) -> SqlResult<ast::Node> {
    let target = parse_query(&format!("SELECT {sql}"))?.target_list.pop().and_then(|target| match target.node {
        Some(NodeEnum::ResTarget(target)) => target.val,
        _ => None,
    });
    target.map(|node| *node).ok_or_else(|| sql_error!(SYNTAX_ERROR, "\"{sql}\" is not an expression"))
}

#[cfg(test)]
mod tests;
